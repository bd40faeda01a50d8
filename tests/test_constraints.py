"""Predicted risk is monotonic in the columns of `monotonic_cst`."""

import numpy as np
import pandas as pd
import pytest
from known_models import draw_labelled_table, draw_logistic, draw_three_classes
from lightgbm import LGBMClassifier
from models import make_bagger
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier

import imbweight as iw

GRADES = list("QAZBM")
SIGNS = {"debt": 1, "income": -1, "grade": 1, "opened": -1}
GRIDS = {
    "debt": np.r_[-np.inf, np.linspace(-3, 3, 25), np.inf],
    "income": np.geomspace(0.01, 100, 25),
    "grade": GRADES,
    "opened": pd.date_range("2019-06", "2024-06", periods=25).round("D"),
}
XGBOOST = XGBClassifier(n_estimators=10, n_jobs=1)


def make_catboost(**params):
    from catboost import CatBoostClassifier

    return CatBoostClassifier(
        10, verbose=0, allow_writing_files=False, thread_count=1, **params
    )


def make_encoding_bagger(estimator):
    return make_bagger(estimator, 5, encoder=iw.TableEncoder())


MODELS = {
    "default": make_bagger(None, 20),
    "stack": iw.StackedUnderBaggingClassifier(
        [
            ("a", make_bagger()),
            ("b", make_bagger(XGBOOST, 5)),
            ("c", make_bagger(LogisticRegression())),
        ],
        random_state=0,
    ),
    "forests": make_encoding_bagger(RandomForestClassifier(3)),
    "lightgbm": make_encoding_bagger(
        LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)
    ),
    "logistic": make_encoding_bagger(LogisticRegression()),
    "histogram": make_encoding_bagger(HistGradientBoostingClassifier(max_iter=10)),
}


def generate_loans(seed, n_rows, text):
    """The true risk is non-monotonic in the constrained columns, with interactions."""
    rng = np.random.default_rng(seed)
    debt = rng.normal(size=n_rows)
    grade, shop = rng.integers(5, size=(2, n_rows))
    income = rng.lognormal(size=n_rows)
    day = rng.integers(1400, size=n_rows)
    grade[grade == 2] = 1  # One grade never occurs.
    columns = {
        "debt": np.where(rng.random(n_rows) < 0.1, np.nan, debt),
        "income": income,
        "grade": pd.Categorical.from_codes(grade, GRADES, ordered=True),
        "opened": pd.Timestamp("2020") + pd.to_timedelta(day, "D"),
        "shop": np.where(
            rng.random(n_rows) < 0.1, None, np.char.add("s", shop.astype(str))
        ),
        "x": np.where(rng.random(n_rows) < 0.1, np.nan, rng.normal(size=n_rows)),
    }
    if text:
        columns["note"] = [f"w{k} ref{index}" for index, k in enumerate(grade)]
    log_odds = np.sin(2 * debt) * (shop - 1) + np.sin(day / 58) + (grade == 1)
    return draw_labelled_table(columns, log_odds + 0.5 * np.log(income) - 3, rng)[:2]


def assert_monotonic(predict_proba, class_index, has_text):
    X = generate_loans(1, 60, has_text)[0]
    X.loc[:9, "shop"] = "unseen"
    X.loc[5:15, "income"] = np.nan
    increments = []
    for column, grid in GRIDS.items():
        rows = pd.concat([X.assign(**{column: value}) for value in grid])
        risks = predict_proba(rows)[:, class_index].reshape(len(grid), -1)
        increments.append(SIGNS[column] * np.diff(risks, axis=0))
    assert min(increment.min() for increment in increments) > -1e-12
    assert max(increment.max() for increment in increments) > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [*MODELS, pytest.param("catboost", marks=pytest.mark.requires("catboost"))]
)
@pytest.mark.parametrize(
    ("minority_label", "has_text"), [("bad", False), ("worse", True)]
)
def test_risk_is_monotonic_for_either_class_order(name, minority_label, has_text):
    X, y = generate_loans(0, 3000, has_text)
    if name == "catboost":
        model = make_encoding_bagger(make_catboost())
    else:
        model = clone(MODELS[name])
    model.set_params(monotonic_cst=SIGNS).fit(X, np.where(y, minority_label, "good"))
    class_index = list(model.classes_).index(minority_label)
    assert_monotonic(model.predict_proba, class_index, has_text)


@pytest.mark.slow
@pytest.mark.requires("onnxruntime")
@pytest.mark.parametrize("name", [name for name in MODELS if name != "histogram"])
def test_exported_risk_is_monotonic(name):
    import onnxruntime
    from manual import serve

    X, y = generate_loans(0, 3000, False)
    model = clone(MODELS[name]).set_params(monotonic_cst=SIGNS)
    model.fit(X, np.where(y, "bad", "good"))
    graph = iw.to_onnx(model, X[:20]).SerializeToString()
    session = onnxruntime.InferenceSession(graph)
    assert_monotonic(lambda rows: serve(session, rows)[1], 0, has_text=False)


@pytest.mark.parametrize(
    ("estimator", "container"),
    [
        (None, sparse.csr_array),
        (LogisticRegression(), sparse.csr_array),
        (XGBOOST, np.asarray),
        pytest.param("catboost", np.asarray, marks=pytest.mark.requires("catboost")),
    ],
    ids=range(4),
)
def test_constraints_by_column_index_without_an_encoder(estimator, container, data):
    if estimator == "catboost":
        estimator = make_catboost(class_names=(1, 0))
    X, y = data
    model = make_bagger(estimator, 5, monotonic_cst={0: 1, 1: -1}).fit(container(X), y)
    before = model.predict_proba(container(X))[:, 1]
    rise, fall = (
        model.predict_proba(container(X + step))[:, 1] - before
        for step in np.eye(5)[:2]
    )
    assert rise.min() > -1e-7 < 0.01 < rise.mean()
    assert fall.max() < 1e-7


@pytest.mark.slow
def test_a_correct_constraint_does_not_increase_log_loss():
    X_test, y_test, _ = draw_logistic(9)

    def compute_mean_loss(monotonic_cst):
        model = make_bagger(None, 50, monotonic_cst=monotonic_cst)
        losses = []
        for seed in range(4):
            model.fit(*draw_logistic(seed, n_rows=8000)[:2])
            losses.append(log_loss(y_test, model.predict_proba(X_test)))
        return np.mean(losses)

    unconstrained = compute_mean_loss(None)
    constrained = compute_mean_loss({0: 1, 1: 1, 2: 1})
    assert constrained < 1.003 * unconstrained


@pytest.mark.parametrize(
    ("estimator", "signs", "message"),
    [
        (GaussianNB(), {"income": 1}, "GaussianNB cannot honour"),
        (make_pipeline(LogisticRegression()), {"income": 1}, "cannot honour"),
        (XGBClassifier(booster="gblinear"), {"income": 1}, "cannot honour"),
        (LGBMClassifier(linear_tree=True), {"income": 1}, "cannot honour"),
        (XGBClassifier(monotone_constraints=(1,)), {"income": 1}, "refers to columns"),
        (None, {"shop": 1}, "'shop', whose values have no order"),
        (None, {"absent": 1}, "not a column"),
        (None, {"debt": 2}, "1 or -1"),
    ],
    ids=range(8),
)
def test_unsupported_constraints_raise(estimator, signs, message):
    with pytest.raises(ValueError, match=message):
        make_encoding_bagger(estimator).set_params(monotonic_cst=signs).fit(
            *generate_loans(0, 500, False)
        )


def test_multiclass_constraints_raise():
    with pytest.raises(ValueError, match=r"two classes|binary y"):
        make_bagger(monotonic_cst={0: 1}).fit(*draw_three_classes(0)[:2])


def test_estimator_constraints_refer_to_the_columns_of_x():
    X, y = generate_loans(0, 3000, False)
    estimator = clone(XGBOOST).set_params(monotone_constraints=(0, 1))
    model = iw.StackedUnderBaggingClassifier(
        [("a", make_bagger(estimator, 5))], random_state=0
    )
    with pytest.raises(ValueError, match="'opened'"):
        model.fit(X[["opened", "debt"]], y)
    X = X[["x", "debt"]].assign(x=np.arange(3000))  # An encoder would drop this column.
    risks = [
        model.fit(X, y).predict_proba(X.assign(debt=v))[:, 1] for v in (-1, 0, 1, 2)
    ]
    assert np.diff(risks, axis=0).min() > -1e-7
