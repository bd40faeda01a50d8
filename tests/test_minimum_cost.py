import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from known_models import draw_three_classes
from models import BY_LAST_COLUMN, Recorder, make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from imbweight import MinimumCostClassifier, TableEncoder, to_onnx


def test_multiclass_costs_match_brute_force(rng):
    X, y, _ = draw_three_classes(0)
    labels = np.array(["a", "b", "c"])
    costs = rng.random((3, 3)) * [[1], [4], [20]] * (1 - np.eye(3))
    model = MinimumCostClassifier(LogisticRegression(), costs=costs).fit(X, labels[y])
    expected = [
        labels[min(range(3), key=lambda j: sum(p[i] * costs[i, j] for i in range(3)))]
        for p in model.estimator_.predict_proba(X)
    ]
    assert set(expected) == set(labels)
    assert_array_equal(model.predict(X), expected)
    labelled_costs = pd.DataFrame(costs, labels, labels).loc[list("cab"), list("bca")]
    assert_array_equal(model.set_params(costs=labelled_costs).predict(X), expected)


def test_balanced_costs_match_uncalibrated_bagger(data):
    X, y = data
    model = MinimumCostClassifier(
        make_bagger(LogisticRegression(), calibration="rate")
    ).fit(X, y)
    uncalibrated = make_bagger(LogisticRegression(), calibration="none").fit(X, y)
    assert_array_equal(model.predict(X), uncalibrated.predict(X))
    assert_array_equal(model.predict_proba(X), model.estimator_.predict_proba(X))


def test_balanced_costs_use_fit_prior_for_frozen_estimator(data):
    X, _ = data
    model = MinimumCostClassifier(BY_LAST_COLUMN).fit(
        X[:4], [0, 0, 1, 1], [2, 1, 0.5, 0.5]
    )
    assert_array_equal(model.predict(X), model.predict_proba(X)[:, 1] > 0.25)
    with pytest.raises(ValueError, match=r"lack \[1\]"):
        model.fit(X[:2], [0, 0])
    with pytest.raises(ValueError, match="unknown labels"):
        model.fit(X[:2], ["a", "b"])


def compute_double_amount(X):
    return 2 * np.asarray(X["amount"])


@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("cost", "factor"), [("amount", 1), (compute_double_amount, 2)]
)
def test_row_costs_match_closed_form(make_table, cost, factor, data, rng, tmp_path):
    amount = rng.lognormal(3, 1, 1500)
    y = np.where(data[1], "fraud", "ok")
    X = make_table({"amount": amount, "x": data[0][:, 0]})
    model = MinimumCostClassifier(LogisticRegression(), costs={"fraud": cost, "ok": 5})
    joblib.dump(
        GridSearchCV(model, {"estimator__tol": [1e-4]}, cv=2).fit(X, y), tmp_path / "m"
    )
    model = joblib.load(tmp_path / "m")
    risk = model.predict_proba(X)[:, 0]
    cost_decrease = risk * factor * amount - (1 - risk) * 5
    assert_array_equal(model.predict(X), np.where(cost_decrease > 0, "fraud", "ok"))
    assert_allclose(model.decision_function(X), -cost_decrease, atol=1e-12)


def make_text_cost_tables(data, template):
    """Return X with a numeric `amount`, and with that column formatted as text."""
    amount = np.random.default_rng(0).lognormal(5, 2, 1500).round(2)
    numeric_X = pd.DataFrame({"amount": amount, "x": data[0][:, 0]})
    return numeric_X, numeric_X.assign(amount=list(map(template, amount)))


def format_german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def make_cost_rule():
    select_x = make_column_transformer(("passthrough", ["x"]))
    pipeline = make_pipeline(select_x, LogisticRegression())
    return MinimumCostClassifier(pipeline, costs={1: "amount", 0: 20})


@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("template", [str, "${:,.2f}".format, format_german])
def test_text_cost_column_matches_numeric_column(template, make_table, data):
    numeric_X, text_X = map(make_table, make_text_cost_tables(data, template))
    expected = make_cost_rule().fit(numeric_X, data[1]).decision_function(numeric_X)
    model = make_cost_rule().fit(text_X, data[1])
    assert_allclose(model.decision_function(text_X), expected)
    assert_allclose(model.decision_function(numeric_X), expected)


def test_saved_model_parses_ambiguous_cost_as_in_fit(data):
    _, text_X = make_text_cost_tables(data, format_german)
    model = pickle.loads(pickle.dumps(make_cost_rule().fit(text_X, data[1])))
    record = {"amount": "1.200", "x": 0.0}
    negative_proba, risk = model.predict_proba(record)[0]
    assert_allclose(model.decision_function(record), 1200 * risk - 20 * negative_proba)


@pytest.mark.requires("onnxruntime")
@pytest.mark.parametrize("kind", ["number", "ignored"])
def test_onnx_matches_predict_with_text_cost_column(kind, data):
    from manual import serve
    from onnxruntime import InferenceSession

    numeric_X, text_X = make_text_cost_tables(data, "${:,.2f}".format)
    estimator = make_bagger(encoder=TableEncoder(kinds={"amount": kind}))
    model = MinimumCostClassifier(estimator, costs={1: "amount", 0: 20})
    model.fit(text_X, data[1])
    session = InferenceSession(to_onnx(model, text_X).SerializeToString())
    labels, _ = serve(session, numeric_X)
    assert_array_equal(labels, model.predict(text_X))


def test_negative_costs_represent_gains(data):
    model = MinimumCostClassifier(LogisticRegression(), costs=[[0, 1], [0, -9]]).fit(
        *data
    )
    assert_array_equal(model.predict(data[0]), model.predict_proba(data[0])[:, 1] > 0.1)


@pytest.mark.parametrize(
    ("amount", "cost", "message"),
    [
        (1.0, "price", "'price' is not in X"),
        (np.nan, "amount", "'amount' gives missing"),
        (-1.0, "amount", "negative"),
        (pd.Timestamp(0), "amount", "must give numbers"),
        ("much", "amount", "must give numbers"),
        (1.0, lambda X: [1, 2], "one number per row"),
    ],
)
def test_invalid_row_costs_raise(amount, cost, message, data):
    X = pd.DataFrame({"amount": amount, "x": data[0][:, 0]})
    with pytest.raises(ValueError, match=message):
        MinimumCostClassifier(Recorder(), costs={1: cost}).fit(X, data[1])
