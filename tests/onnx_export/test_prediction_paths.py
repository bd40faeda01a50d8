"""Pickling, lazy tables, ONNX and `explain` all agree with `predict_proba`.

A case combines an entry of LEARNERS with one of WRAPPERS, on a table with a column for
each entry of COLUMNS. To cover a new kind of column, model or row, add an entry.
"""

import pickle
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pytest
from lightgbm import LGBMClassifier
from manual import serve
from models import make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

import imbweight as iw
from imbweight._encoding import combination_search
from imbweight._inspection import explanation

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.requires("onnxruntime"),
    pytest.mark.slow,
]
N_ROWS = 600
N_NEW = 40
N_CASES = 42

# Each maps integers from 0 to 11, on which the probability depends, to a column. So
# test rows repeat training values, which are XGBoost's thresholds.
COLUMNS = {
    "amount": lambda k: k * 0.7,
    "ratio": lambda k: np.where(k == 5, np.nan, k / 3),
    "shop": lambda k: [f"Shop {number}" for number in k],
    "channel": lambda k: np.array(["web", "WEB", "store"])[k // 4],
    "at": lambda k: pd.Timestamp("2024-01-01") + pd.to_timedelta(k * 55, "h"),
    "wait": lambda k: pd.to_timedelta(k, "min"),
    "row": lambda k: np.arange(len(k)),
}
NON_TEXT_COLUMNS = list(COLUMNS)
COLUMNS["note"] = lambda k: [f"w{n // 3} ref{n}x{index}" for index, n in enumerate(k)]
NUMBERS = ["amount", "ratio"]
LEVELS = ["shop", "channel"]


class Learner(NamedTuple):
    model: object
    columns: list = NON_TEXT_COLUMNS
    # The expected error message, if the model cannot be exported.
    export_error: str | None = None
    n_classes: int | None = None


def make_encoded_learner(model):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    levels = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((numbers, NUMBERS), (levels, LEVELS))
    return Learner(make_pipeline(columns, model), NUMBERS + LEVELS)


xgboost = XGBClassifier(n_estimators=4, max_depth=3, n_jobs=1)
lightgbm = LGBMClassifier(n_estimators=4, min_child_samples=5, verbose=-1, n_jobs=1)
members = {"trees": None, "boosters": xgboost, "linear": LogisticRegression()}
LEARNERS = {
    "default": Learner(make_bagger()),
    "rate": Learner(make_bagger(calibration="rate")),
    "per member": Learner(make_bagger(None, 3, calibration="rate_per_member")),
    "stack": Learner(
        iw.StackedUnderBaggingClassifier(
            [(name, make_bagger(estimator, 5)) for name, estimator in members.items()],
            random_state=0,
        )
    ),
    "text": Learner(
        make_bagger(encoder=iw.TableEncoder({"note": "text"})),
        ["note", *NUMBERS],
        export_error="'note' cannot be exported",
    ),
    "constrained": Learner(
        make_bagger(monotonic_cst={"ratio": 1, "at": 1}), n_classes=2
    ),
    "own encoder": Learner(
        make_bagger(GaussianNB(var_smoothing=0.1), 5, encoder=iw.TableEncoder())
    ),
    "encoder first": Learner(
        make_pipeline(iw.TableEncoder(), StandardScaler(), LogisticRegression())
    ),
    "forests": Learner(make_bagger(RandomForestClassifier(2), 5), NUMBERS),
    "lightgbm": Learner(make_bagger(lightgbm, 5), NUMBERS),
    "linear leaves": Learner(
        make_bagger(clone(lightgbm).set_params(linear_tree=True), 5),
        NUMBERS,
        export_error="LGBMClassifier cannot be exported",
    ),
    "encoded xgboost": make_encoded_learner(make_bagger(xgboost, 5)),
    "encoded bayes": make_encoded_learner(
        make_bagger(GaussianNB(var_smoothing=0.1), 5)
    ),
    "encoded logistic": make_encoded_learner(LogisticRegression()),
}


def make_recalibrator(method, wrap_inner=lambda model: model):
    def wrap(model, X, y):
        inner = wrap_inner(model).fit(X[::2], y[::2])
        return CalibratedClassifierCV(FrozenEstimator(inner), method=method).fit(X, y)

    return wrap


def make_wrapper(wrapper, **params):
    return lambda model, X, y: wrapper(model, **params).fit(X, y)


WRAPPERS: dict[str, Callable] = {
    "bare": lambda model, X, y: model.fit(X, y),
    "costs": make_wrapper(iw.MinimumCostClassifier, costs={"b": 5}),
    "shift": make_wrapper(iw.PriorShiftClassifier, sampling_rates={"a": 0.3}),
    "sigmoid": make_recalibrator("sigmoid"),
    "isotonic": make_recalibrator("isotonic"),
    "recalibrated rule": make_recalibrator("sigmoid", iw.MinimumCostClassifier),
    "rule on isotonic": lambda model, X, y: iw.MinimumCostClassifier(
        FrozenEstimator(make_recalibrator("isotonic")(model, X, y)), costs={"b": 3.1}
    ).fit(X, y),
}

# Each perturbs a column of the test rows, and is applied to a tenth of the cells.
PERTURBATIONS = [
    lambda column: column.where(np.zeros(len(column), bool)),
    lambda column: column + " (new)" if column.name in LEVELS else column,
    lambda column: column.str.swapcase() if column.name in LEVELS else column,
    lambda column: " " + column + "  " if column.name in LEVELS else column,
    lambda column: np.nextafter(column, 0) if column.name in NUMBERS else column,
]


def draw_table(rng, n_rows, columns, n_classes):
    codes = rng.integers(12, size=(len(columns), n_rows))
    X = pd.DataFrame({c: COLUMNS[c](k) for c, k in zip(columns, codes, strict=True)})
    level = (codes - 5.5).sum(axis=0) / codes.sum(axis=0).std() + rng.normal(
        size=n_rows
    )
    return X, np.array(["a", "b", "c"])[np.digitize(level, [1.2, 2][: n_classes - 1])]


def make_cases():
    """Pair the entries at random, so that all occur about equally often."""
    rng = np.random.default_rng(0)
    n_cases = max(N_CASES, len(LEARNERS), len(WRAPPERS))
    choices = list(LEARNERS), list(WRAPPERS), [2, 3]
    drawn = (rng.permutation(np.resize(values, n_cases)).tolist() for values in choices)
    return list(zip(range(n_cases), *drawn, strict=True))


@pytest.mark.parametrize(("seed", "learner", "wrapper", "n_classes"), make_cases())
def test_all_prediction_paths_agree(seed, learner, wrapper, n_classes, monkeypatch):
    import onnxruntime

    monkeypatch.setattr(
        explanation, "_absorb_rounding", lambda onnx_proba, _: onnx_proba
    )
    rng = np.random.default_rng(seed)
    learner = LEARNERS[learner]
    n_classes = learner.n_classes or n_classes
    if seed % 2:
        monkeypatch.setattr(
            combination_search, "_compute_z_threshold", lambda *_: -np.inf
        )
        monkeypatch.setattr(
            combination_search, "_MAX_SELECTED", 4
        )  # Forces combinations.
    X, y = draw_table(rng, N_ROWS, learner.columns, n_classes)
    model = WRAPPERS[wrapper](clone(learner.model), X, y)
    new = draw_table(rng, N_NEW, learner.columns, n_classes)[0]
    for perturb in PERTURBATIONS:
        new = new.mask(rng.random(new.shape) < 0.1, new.apply(perturb))
    proba = model.predict_proba(new)
    labels = model.predict(new)
    # Rounding may break a tie, which an isotonic curve often has, either way.
    is_untied = np.diff(np.sort(proba))[:, -1] > 1e-3
    batches = slice(None), slice(1), slice(0)

    assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(new), proba)

    for rows in batches:
        scored = iw.predict_table(model, pl.from_pandas(new)[rows].lazy()).collect()
        assert_allclose(scored[:, :-1].to_numpy(), proba[rows], 1e-6, 1e-12)
        assert scored["decision"].to_list() == labels[rows].tolist()

    if learner.export_error:
        with pytest.raises(ValueError, match=learner.export_error):
            iw.to_onnx(model, X[:5])
    else:
        graph = iw.to_onnx(model, X[:5]).SerializeToString()
        session = onnxruntime.InferenceSession(graph)
        for rows in batches:
            onnx_labels, onnx_proba = serve(session, new[rows])
            assert_allclose(onnx_proba, proba[rows], 1e-3, 1e-5)
            assert np.all(onnx_labels == labels[rows], where=is_untied[rows])

    attributions = iw.explain(model, new[:8], pos_label="b", background=X[:10])
    totals = attributions.base_values + attributions.values.sum(axis=1)
    assert_allclose(expit(totals), proba[:8, 1], 1e-3, 1e-5)
    # Naive Bayes reaches log-odds of several hundred; a bug gives millions.
    assert np.abs(attributions.values).max() < 1000
    single_row = iw.explain(model, new[3:4], pos_label="b", background=X[:10])
    assert_allclose(single_row.values[0], attributions.values[3], atol=1e-4)
    with pytest.raises(ValueError, match="at least one row"):
        iw.explain(model, new[:0])
