"""Validation and encoding of labels, weights and groups."""

from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from known_models import draw_logistic, draw_three_classes
from models import LEARNERS, WRAPPERS, make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import DataConversionWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, make_scorer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from imbweight._data import encode_groups, factorize, make_target

parametrize_wrappers = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


@given(
    st.one_of(
        *(
            arrays(kind, st.integers(1, 3000))
            for kind in ("?", "i1", "u1", "i8", "u8", "U2")
        )
    )
)
def test_factorize_equals_numpy(values):
    uniques, codes = factorize(values, "y")
    expected = np.unique(values, return_inverse=True)
    assert_array_equal(uniques, expected[0], strict=True)
    assert_array_equal(codes, expected[1])


@parametrize_wrappers
@pytest.mark.parametrize(
    "labels", [["no", "yes"], [False, True], [-1, 1], [1, 2], [0.0, 1.0]], ids=str
)
def test_xgboost_accepts_any_label_dtype(wrap, labels, data):
    X, y = data
    labels = np.array(labels)
    estimator = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=3))
    model = wrap(estimator).fit(X, labels[y])
    reference = wrap(estimator).fit(X, y)
    assert_array_equal(model.classes_, labels, strict=True)
    assert_array_equal(model.predict(X), labels[reference.predict(X)], strict=True)


@pytest.mark.parametrize("wrap", LEARNERS.values(), ids=LEARNERS)
def test_xgboost_accepts_non_consecutive_labels(wrap):
    X, y, _ = draw_three_classes(0)
    model = wrap(XGBClassifier(n_estimators=10)).fit(X, np.array([0, 2, 7])[y])
    assert set(model.predict(X)) <= set(model.classes_) == {0, 2, 7}


def test_estimator_with_pos_label_receives_original_labels(data):
    X, y = data
    scoring = make_scorer(f1_score, pos_label="yes")
    search = GridSearchCV(LogisticRegression(), {"tol": [1e-4]}, scoring=scoring, cv=2)
    model = make_bagger(search, 5).fit(X, np.where(y, "yes", "no"))
    assert all(member.best_score_ > 0.6 for member in model.estimators_)


@parametrize_wrappers
def test_predictions_are_invariant_to_label_names(wrap, data):
    X, y = data
    expected = wrap().fit(X, y)
    renamed = wrap().fit(X, np.where(y, "a", "b"))
    assert_allclose(renamed.predict_proba(X)[:, ::-1], expected.predict_proba(X), 1e-6)
    assert_array_equal(renamed.predict(X) == "a", expected.predict(X))


@pytest.mark.parametrize("sampling", ["uniform", "hard"])
def test_tied_minority_classes_are_invariant_to_label_names(sampling, rng):
    y = rng.permutation(np.repeat([0, 1, 2], [2000, 60, 60]))
    X = rng.normal(size=(len(y), 3)) + np.eye(3)[y]
    model = make_bagger(LogisticRegression(), sampling=sampling)
    expected = model.fit(X, y).predict_proba(X)
    assert_allclose(model.fit(X, 2 - y).predict_proba(X)[:, ::-1], expected, 1e-6)


CONTAINERS = {
    "unused category": lambda y: pd.Series(pd.Categorical(y, categories=[7, 1, 0])),
    "Int64": lambda y: pd.Series(y, dtype="Int64"),
    "boolean": lambda y: pd.Series(y.astype(bool), dtype="boolean"),
    "objects": lambda y: y.astype(object),
    "shuffled index": lambda y: pd.Series(y, index=np.arange(len(y))[::-1]),
    "polars": pl.Series,
    "polars categorical": lambda y: pl.Series(y.astype(str)).cast(pl.Categorical),
    "arrow": lambda y: pa.chunked_array([y[:9], y[9:]]),
    "list of strings": lambda y: y.astype(str).tolist(),
    "decimals": lambda y: pl.Series(y).cast(pl.Decimal(5, 2)),
}


@parametrize_wrappers
@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_predictions_are_invariant_to_label_container(wrap, container, data):
    X, y = data
    model = wrap().fit(X, container(y))
    assert_array_equal(model.classes_.astype(int), [0, 1])
    assert_allclose(model.predict_proba(X), wrap().fit(X, y).predict_proba(X))


@parametrize_wrappers
def test_column_vector_y_warns(wrap, data):
    X, y = data
    with pytest.warns(DataConversionWarning):
        model = wrap().fit(X, y[:, None])
    assert_array_equal(model.predict(X), wrap().fit(X, y).predict(X))


@parametrize_wrappers
@pytest.mark.parametrize(
    ("y", "message"),
    [
        (["a", "b", "a", None], "missing"),
        (["a", "b", "a", np.nan], "missing"),
        (["a", "b", "a", pd.NA], "missing"),
        ([0, 1, 0, np.nan], "missing"),
        (pd.Series([0, 1, 0, None], dtype="Int64"), "missing"),
        (pd.Series([True, False, True, None], dtype="boolean"), "missing"),
        (pl.Series(["a", "b", "a", None]), "missing"),
        (["a", "b", 1, 1], "mixes"),
        ([1, 1, 1, 1], "one class"),
        ([0.5, 1, 0, 1], "continuous"),
        ([[0, 1]] * 4, "Multilabel"),
        ([], "no rows"),
        ([0, 1, 0], "inconsistent"),
    ],
)
def test_invalid_labels_raise(wrap, y, message):
    with pytest.raises(ValueError, match=message):
        wrap().fit(np.eye(4), y)


@parametrize_wrappers
@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, 1, 1, -1], "negative"),
        ([1, 1, 1, np.nan], "NaN"),
        ([0, 0, 0, 0], "zero"),
        ([1, 0, 1, 0], r"classes \[1\].*sum to zero"),
        ([1, 1], "shape"),
    ],
)
def test_invalid_weights_raise(wrap, weights, message):
    with pytest.raises(ValueError, match=message):
        wrap().fit(np.eye(4), [0, 1, 0, 1], sample_weight=weights)


@pytest.mark.parametrize(
    "counts",
    [
        [30, 1],
        [300, 2],
        [300, 3],
        [300, 40, 1],
        [1 + 900 // k**2 for k in range(1, 51)],
    ],
    ids=["one", "two", "three", "singleton", "long tail"],
)
def test_classes_with_few_rows_are_in_every_bag(counts, rng):
    y = np.repeat(range(len(counts)), counts)
    X = rng.normal(size=(len(y), 3))
    model = make_bagger().fit(X, y)
    assert all(set(y[rows]) == set(y) for rows in model.estimators_samples_)
    proba = model.predict_proba(X)
    assert proba.min() > 0
    assert_allclose(proba.sum(axis=1), 1)


@pytest.mark.slow
def test_mislabeled_rows_do_not_degrade_the_minority_class():
    X_new, y_new, _ = draw_logistic(9)

    def compute_metrics(seed, n_mislabeled):
        X, y, _ = draw_logistic(seed)
        y[:n_mislabeled] = 2
        model = make_bagger(n_estimators=50).fit(X, y)
        assert model.calibration_ == "oob"
        risk = model.predict_proba(X_new)[:, 1]
        return average_precision_score(y_new, risk), risk.mean()

    # The mean risks of two fits differ by about 0.03, so three draws are averaged.
    clean, noisy = (
        np.mean([compute_metrics(s, n) for s in range(3)], axis=0) for n in (0, 2)
    )
    assert noisy[0] == pytest.approx(clean[0], abs=0.025)
    assert noisy[1] == pytest.approx(clean[1], rel=0.05)


def test_too_many_classes_raise(data):
    with pytest.raises(ValueError, match="at most 1000"):
        make_bagger().fit(data[0], np.arange(1500))


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize(
    "labels",
    [
        np.array([2**63 - 2, 2**63 - 1]),
        np.array([2**63, 2**63 + 1], np.uint64),
        np.array([-(2**63), 2**63 - 1]),
    ],
    ids=str,
)
def test_64_bit_integer_labels_are_preserved(wrap, labels, data):
    model = wrap().fit(data[0], labels[data[1]].tolist())
    assert model.classes_.tolist() == labels.tolist()
    assert set(model.predict(data[0]).tolist()) == set(labels.tolist())


def test_integers_beyond_int64_and_uint64_are_preserved():
    assert factorize([2**63 + 1, -1, 2**63], "y")[0].tolist() == [-1, 2**63, 2**63 + 1]


def test_decimal_labels_are_numbers():
    classes = make_target([Decimal("1.00"), Decimal(0)]).classes
    assert_array_equal(classes, np.array([0, 1]), strict=True)
    with pytest.raises(ValueError, match="continuous"):
        make_target([Decimal("0.5"), Decimal(0)])
    close = [Decimal(2**60) + Decimal(part) for part in ("0.1", "0.2")]
    assert encode_groups(close, 2).tolist() == [0, 1]


@pytest.mark.parametrize("variant", ["yes ", " yes", "yes.", "Yes", "YES. "])
def test_label_spelling_variants_raise(variant):
    y = ["no", "yes", variant]
    for labels in y, np.array(y), pd.Series(y), pl.Series(y):
        with pytest.raises(ValueError, match=f"{variant!r}.*categorical dtype"):
            make_target(labels)
    for labels in (
        pd.Series(y, dtype="category"),
        pl.Series(y, dtype=pl.Categorical),
        pa.array(y).dictionary_encode(),
    ):
        assert len(make_target(labels).classes) == 3
    assert len(set(encode_groups(y, 3))) == 3


@parametrize_wrappers
def test_categorical_labels_propagate_to_a_nested_estimator(wrap, data):
    y = pd.Series(np.where(data[1], "AA", "aa"), dtype="category")
    model = wrap(make_bagger(LogisticRegression(), 5)).fit(data[0], y)
    assert model.classes_.tolist() == ["AA", "aa"]


def test_single_letters_may_differ_in_case():
    assert len(make_target(["a", "A", "type b", "type B"]).classes) == 4
