import numpy as np
import pandas as pd
import pytest
from known_models import draw_logistic, draw_payments, draw_three_classes
from models import make_bagger
from scipy import sparse
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import imbweight as iw


@pytest.mark.slow
def test_describe_stack_inside_wrappers():
    X, y, _ = draw_payments(0, 4000)
    baggers = [("a", make_bagger()), ("b", make_bagger(LogisticRegression()))]
    stack = iw.StackedUnderBaggingClassifier(
        baggers, monotonic_cst={"amount": 1}, random_state=0
    )
    search = GridSearchCV(make_pipeline(stack), {}, cv=2)
    search.fit(X.assign(row=range(4000)), y)
    rule = iw.MinimumCostClassifier(FrozenEstimator(search)).fit(X.assign(row=0), y)

    description = iw.describe(rule)
    assert description.n_rows == 4000
    assert description.n_events == y.sum()
    assert description.label == 1
    assert description.held_out_by == "time (column 'at')"
    assert description.scores.eval("low < value < high").all()
    columns = description.columns
    assert columns["importance"].idxmax() == "amount"
    assert columns.loc["amount", "gaps"] == pytest.approx(X["amount"].isna().mean())
    assert columns.loc["amount", "constraint"] == 1
    assert columns.loc["shop", ["kind", "levels"]].tolist() == ["category", 40]
    reason = search.best_estimator_[0].encoder_.ignored_["row"]
    assert columns.loc["row", "note"] == f"ignored: {reason}"
    assert "roc_auc" in str(description)


@pytest.mark.slow
def test_intervals_cover_scores_on_new_rows():
    X_test, y_test, _ = draw_logistic(999, scale=3)
    baseline_loss = log_loss(y_test, np.full(len(y_test), y_test.mean()))
    is_covered = []
    for seed in range(40):
        model = make_bagger(None, 25).fit(*draw_logistic(seed, n_rows=2300)[:2])
        risk = model.predict_proba(X_test)[:, 1]
        expected = [
            roc_auc_score(y_test, risk),
            average_precision_score(y_test, risk),
            log_loss(y_test, risk) / baseline_loss,
        ]
        scores = iw.describe(model).scores
        is_covered.append((scores["low"] <= expected) & (expected <= scores["high"]))
    # Over 40 draws, a coverage of 0.95 has a standard error of 0.035.
    assert np.mean(is_covered, axis=0).min() >= 0.85


@pytest.mark.slow
def test_high_cardinality_noise_has_low_importance(rng):
    flags = rng.random((20_000, 20)) < 0.3
    X = pd.DataFrame(flags).add_prefix("x")
    X["numeric_noise"] = rng.normal(size=20_000)
    X["categorical_noise"] = pd.Categorical(rng.integers(500, size=20_000))
    y = rng.random(20_000) < 0.005 * 2.0 ** flags[:, :6].sum(axis=1)
    importances = make_bagger(None, 50).fit(X, y).feature_importances_
    assert importances[:6].min() > 2 * importances[-2:].max()
    assert importances[-2:].max() < 0.03


@pytest.mark.parametrize(
    "make_leak",
    [
        lambda y, noise: y,
        lambda y, noise: y + noise / 10,
        lambda y, noise: np.where(y, noise, np.nan),
        lambda y, noise: np.array(list("acbd"))[2 * y + (noise > 0)],
        lambda y, noise: pd.Categorical(2 * (noise * 12).astype(int) + y),
    ],
    ids=["exact", "noisy", "missingness", "low cardinality", "high cardinality"],
)
def test_target_leakage_is_reported(make_leak, rng):
    X, y, _ = draw_payments(0, 6000)
    with pytest.warns(UserWarning, match=r"\['leak'\] each predict the label"):
        model = make_bagger().fit(X.assign(leak=make_leak(y, rng.normal(size=6000))), y)
    notes = iw.describe(model).columns["note"]
    assert notes[notes != ""].index.tolist() == ["leak"]


def test_time_and_column_kinds_are_listed_with_overrides():
    X, y, _ = draw_payments(0, 2000)
    description = iw.describe(make_bagger().fit(X, y))
    inferences = description.inferences
    assert "'at'" in inferences.loc["time", "finding"]
    assert "time=False" in inferences.loc["time", "override"]
    kinds = inferences.loc["column kinds"]
    assert {"date: 'at'", "duration: 'age'"} <= set(kinds["finding"])
    assert kinds["override"].str.startswith("encoder=TableEncoder(kinds=").all()
    assert "time=False" in str(description)

    pipeline = make_pipeline(iw.TableEncoder(), make_bagger()).fit(X, y)
    kinds = iw.describe(pipeline).inferences.loc["column kinds"]
    assert "date: 'at'" in set(kinds["finding"])


def test_duplicates_and_counts_are_listed(data, rng):
    X, y = data
    model = make_bagger().fit(X.repeat(3, axis=0), y.repeat(3))
    assert "groups" in iw.describe(model).inferences.loc["duplicates", "override"]

    cases = pd.DataFrame(rng.integers(5, size=(5000, 2))).assign(
        y=rng.random(5000) < 0.1
    )
    counts = cases.value_counts().reset_index()
    model = make_bagger().fit(counts[[0, 1]], counts["y"], counts["count"])
    assert iw.describe(model).inferences.loc["counts", "override"]


def test_html_escapes_column_names_and_labels(data):
    X = pd.DataFrame(data[0]).add_prefix("<script>$")
    X["<script>date"] = pd.date_range("2024", periods=len(X), freq="h")
    model = make_bagger().fit(X, np.where(data[1], "<b>", "ok"))
    html = iw.describe(model)._repr_html_()
    assert "<script>" not in html
    assert "<b>" not in html
    assert "&lt;script&gt;$0" in html


@pytest.mark.requires("catboost")
def test_column_kinds_are_inferred_without_encoder():
    from catboost import CatBoostClassifier

    X, y, _ = draw_payments(0, 1000)
    catboost = CatBoostClassifier(
        3, cat_features=("shop",), verbose=0, allow_writing_files=False
    )
    description = iw.describe(make_bagger(catboost, 5).fit(X[["amount", "shop"]], y))
    assert description.columns["kind"].tolist() == ["number", "category"]


def test_sparse_input_has_scores_and_explains_missing_columns(data):
    X, y = data
    description = iw.describe(make_bagger().fit(sparse.csr_array(X), y))
    assert description.scores.loc["roc_auc", "value"] > 0.75
    assert "Held out: rows" in str(description)
    assert description.columns.empty
    assert "sparse" in str(description)
    assert "sparse" in description._repr_html_()


def test_scores_are_nan_without_held_out_rows():
    description = iw.describe(
        make_bagger(calibration="rate").fit(*draw_three_classes(0)[:2])
    )
    assert description.held_out_by == "nothing"
    assert description.label == 2
    assert description.scores.isna().all(axis=None)


def test_column_names_come_from_pipeline():
    X, y, _ = draw_payments(0, 1000)
    pipeline = make_pipeline(StandardScaler(), make_bagger()).fit(
        X[["amount", "items"]], y
    )
    assert iw.describe(pipeline).columns.index.tolist() == ["amount", "items"]


def test_model_without_bagger_raises(data):
    with pytest.raises(TypeError, match="a bagger or a stack"):
        iw.describe(iw.SampleWeightedClassifier().fit(*data))
