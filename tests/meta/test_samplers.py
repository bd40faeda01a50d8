"""Samplers work on every container, whether or not they come from imbalanced-learn."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from models import LEARNERS, Recorder, make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

from imbweight import SampleWeightedClassifier
from imbweight._meta import ResampledClassifier, apply_sampler

requires_imblearn = pytest.mark.requires("imblearn")


class NoiseSampler(BaseEstimator):
    """Selects every other row and adds `shift` to the first column."""

    def __init__(self, shift=0):
        self.shift = shift

    def fit_resample(self, X, y):
        self.sample_indices_ = np.arange(0, len(y), 2)
        X = pd.DataFrame(X).iloc[self.sample_indices_].copy()
        X.iloc[:, 0] += self.shift
        return X, y[self.sample_indices_]


@pytest.mark.parametrize("shift", [0, 10])
def test_polars_is_resampled_without_pyarrow(shift, monkeypatch):
    X = pl.DataFrame(
        {
            "amount": [1.0, 2.0, 3.0, 4.0],
            "kind": pl.Series(["a", "b", None, "b"], dtype=pl.Enum(["b", "a"])),
        }
    )
    # These two conversions are the ones that import pyarrow.
    monkeypatch.setattr(pl.DataFrame, "to_arrow", None)
    monkeypatch.setattr(pl.DataFrame, "to_pandas", None)
    X_resampled, _ = apply_sampler(NoiseSampler(shift), X, np.arange(4))
    assert X_resampled.equals(X[::2].with_columns(pl.col("amount") + shift))
    assert X_resampled.schema == X.schema


def test_resampled_classifier_resamples_only_in_fit(data):
    X, y = data
    model = ResampledClassifier(LogisticRegression(), NoiseSampler()).fit(X, y)
    expected = LogisticRegression().fit(X[::2], y[::2])
    assert_allclose(model.predict_proba(X), expected.predict_proba(X))
    assert_array_equal(model.predict(X), expected.predict(X))
    assert not hasattr(ResampledClassifier(GaussianNB(), None), "decision_function")


@requires_imblearn
@pytest.mark.parametrize("make_table", [pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("RandomUnderSampler", {}),
        ("SMOTE", {}),
        ("RandomOverSampler", {"shrinkage": 3}),
    ],
)
def test_members_receive_the_same_rows_for_any_table(make_table, name, params, data):
    from imblearn import over_sampling, under_sampling

    sampler_class = getattr(over_sampling, name, None) or getattr(under_sampling, name)
    X, y = data
    table = make_table(dict(zip("abcde", X.T, strict=True)))
    model = make_bagger(Recorder(), 5, sampler=sampler_class(**params))
    actual = model.fit(table, y).estimators_[0].X_
    expected = model.fit(X, y).estimators_[0].X_
    assert type(actual) is type(table)
    assert_allclose(np.asarray(actual["e"]), expected[:, 4])


@requires_imblearn
@pytest.mark.parametrize("wrap", LEARNERS.values(), ids=LEARNERS)
def test_sampler_step_or_balanced_ensemble_raises(wrap, data):
    from imblearn.ensemble import BalancedRandomForestClassifier
    from imblearn.pipeline import make_pipeline
    from imblearn.under_sampling import RandomUnderSampler

    with pytest.raises(ValueError, match=r"already rebalances.*sampler"):
        wrap(make_pipeline(RandomUnderSampler(), GaussianNB())).fit(*data)
    with pytest.raises(ValueError, match=r"already rebalances.*sampling_strategy"):
        wrap(BalancedRandomForestClassifier()).fit(*data)


@requires_imblearn
def test_class_weights_are_computed_after_a_sampler_step(data):
    from imblearn.pipeline import make_pipeline
    from imblearn.under_sampling import RandomUnderSampler

    sampler = RandomUnderSampler(sampling_strategy=0.5)
    model = make_pipeline(sampler, SampleWeightedClassifier()).fit(*data)
    assert model[-1].class_weight_ == pytest.approx({0: 0.75, 1: 1.5})
