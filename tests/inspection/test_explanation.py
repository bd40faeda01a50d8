from itertools import product
from math import comb

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import shap
from known_models import draw_logistic, draw_payments, draw_three_classes
from lightgbm import LGBMClassifier
from models import make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import logit
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import imbweight as iw
from imbweight._inspection import explanation as explanation_module
from imbweight._model import find_fitted_model
from imbweight._model.predictors import make_predictor

# These models have an explainer for their type of member.
SPECIALIZED_MODELS = {
    "default": make_bagger(n_estimators=20),
    "rate": make_bagger(calibration="rate", n_estimators=20),
    "none": make_bagger(calibration="none", n_estimators=20),
    "forests": make_bagger(RandomForestClassifier(3)),
    "logistic": make_bagger(LogisticRegression()),
    "xgboost": make_bagger(XGBClassifier(n_estimators=5), 5),
    "lightgbm": make_bagger(LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1), 5),
    "stack": iw.StackedUnderBaggingClassifier(
        [("a", make_bagger()), ("b", make_bagger(LogisticRegression()))], random_state=0
    ),
    "weighted": iw.SampleWeightedClassifier(),
    "weighted xgboost": iw.SampleWeightedClassifier(XGBClassifier(n_estimators=5)),
    "nested": iw.MinimumCostClassifier(
        iw.PriorShiftClassifier(make_bagger(), sampling_rates={0: 0.2})
    ),
    "search": GridSearchCV(make_pipeline(StandardScaler(), make_bagger()), {}, cv=2),
}
# These need the permutation explainer.
GENERAL_MODELS = {
    "bayes": make_bagger(GaussianNB()),
    "margins": make_bagger(LinearSVC()),
    "another link": make_bagger(
        LGBMClassifier(n_estimators=5, sigmoid=2, n_jobs=1, verbose=-1), 5
    ),
    "linear leaves": make_bagger(
        LGBMClassifier(n_estimators=5, linear_tree=True, n_jobs=1, verbose=-1), 5
    ),
    "per member": make_bagger(LogisticRegression(), calibration="rate_per_member"),
}
CATBOOST = pytest.param("catboost", marks=pytest.mark.requires("catboost"))


@pytest.fixture(autouse=True)
def disable_rounding_correction(monkeypatch):
    # The correction would mask errors in the explainers and the steps.
    monkeypatch.setattr(
        explanation_module, "_absorb_rounding", lambda attribution, _: attribution
    )


def make_catboost(**params):
    from catboost import CatBoostClassifier

    return CatBoostClassifier(5, verbose=0, allow_writing_files=False, **params)


def sum_log_odds(explanation):
    return explanation.base_values + explanation.values.sum(axis=1)


def assert_sums_to_log_odds(explanation, model, X, class_index=1, atol=1e-6):
    expected = logit(model.predict_proba(X)[:, class_index])
    assert_allclose(sum_log_odds(explanation), expected, atol=atol)


def compute_shapley_values(score, row, baseline):
    """Return Shapley values by their definition, from every subset of the columns."""
    n_columns = len(row)
    subsets = np.array(list(product([False, True], repeat=n_columns)))
    sizes = subsets.sum(axis=1)
    weights = [1 / (n_columns * comb(n_columns - 1, size)) for size in range(n_columns)]
    weights = np.r_[weights, 0]
    signed_weights = np.where(subsets, weights[sizes - 1, None], -weights[sizes, None])
    return np.tensordot(signed_weights.T, score(np.where(subsets, row, baseline)), 1)


def attribute_proba(member, X, baselines):
    explain_rows = make_predictor([member]).make_explainer(slice(None), baselines)
    return explain_rows(X).contributions


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("name", [*SPECIALIZED_MODELS, CATBOOST])
def test_contributions_sum_to_log_odds(name, n_classes, data, monkeypatch):
    monkeypatch.setattr(explanation_module, "make_permutation_explainer", None)
    X, y = data if n_classes == 2 else draw_three_classes(0)[:2]
    is_catboost = name == "catboost"
    model = make_bagger(make_catboost(), 5) if is_catboost else SPECIALIZED_MODELS[name]
    model.fit(X, y)
    atol = 1e-4 if "xgboost" in name or name == "stack" else 1e-6
    for label in range(n_classes):
        proba = model.predict_proba(X[:80])[:, label].astype(float)
        is_finite = (proba > 1e-9) & (proba < 1 - 1e-9)
        actual = sum_log_odds(iw.explain(model, X[:80], pos_label=label, background=X))
        assert_allclose(actual[is_finite], logit(proba[is_finite]), atol=atol)


@pytest.mark.parametrize("name", GENERAL_MODELS)
def test_other_members_use_permutation_explainer(name, data):
    X, y = data
    model = GENERAL_MODELS[name].fit(X, y)
    explanation = iw.explain(model, X[:20], background=X)
    assert_sums_to_log_odds(explanation, model, X[:20])
    true_effects = X[:20] * [1.5, 1, 0.5, 0, 0]
    assert np.corrcoef(explanation.values.ravel(), true_effects.ravel())[0, 1] > 0.8
    single_row = iw.explain(model, X[7:8], background=X)
    assert_allclose(single_row.values[0], explanation.values[7])
    with pytest.raises(ValueError, match="background="):
        iw.explain(model, X[:20])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_logistic_models_match_closed_form(container):
    X, y, _ = draw_logistic(0, n_rows=5000)
    weighted = iw.SampleWeightedClassifier().fit(container(X), y)
    actual = iw.explain(weighted, container(X), background=container(X)).values
    assert_allclose(actual, weighted.coef_ * (X - X.mean(axis=0)), atol=1e-6)

    model = make_bagger(LogisticRegression(), 20).fit(container(X), y)
    terms = (model.coef_ * (X - X.mean(axis=0)))[:500]
    log_odds = logit(model.predict_proba(X[:500])[:, 1])
    slope = np.polyfit(terms.sum(axis=1), log_odds, 1)[0]
    actual = iw.explain(model, container(X[:500])).values
    # The members' mean and the calibration curve are only approximately linear.
    assert np.linalg.norm(actual - slope * terms) < 0.1 * np.linalg.norm(actual)
    assert_allclose(iw.explain(model, container(X[:1])).values, actual[:1])


def test_extreme_probabilities_keep_precision(data, monkeypatch):
    monkeypatch.undo()
    model = LogisticRegression().fit(*data)
    X = data[0][:50] * 15
    expected = model.coef_ * (X - data[0].mean(axis=0))
    assert_allclose(iw.explain(model, X, background=data[0]).values, expected, 1e-6)


@pytest.mark.slow
def test_trees_correlate_with_shap_permutation_explainer():
    X, y, _ = draw_logistic(0)
    model = make_bagger(n_estimators=50).fit(X, y)
    reference = shap.PermutationExplainer(
        lambda rows: logit(model.predict_proba(rows)[:, 1]), X[:100], seed=0
    )
    expected = reference(X[100:140], max_evals=33).values
    actual = iw.explain(model, X[100:140]).values
    assert np.corrcoef(actual.ravel(), expected.ravel())[0, 1] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    "container", [pd.DataFrame, pl.from_pandas], ids=["pandas", "polars"]
)
def test_raw_table_is_explained_by_input_columns(container):
    X, y, _ = draw_payments(0, 5000)
    X_validation, y_validation, _ = draw_payments(1, 2000)
    stack = iw.StackedUnderBaggingClassifier(random_state=0)
    stack.fit(container(X), np.where(y, "fraud", "ok"))
    model = iw.TargetThresholdClassifier(FrozenEstimator(stack))
    model.fit(container(X_validation), np.where(y_validation, "fraud", "ok"))

    explanation = iw.explain(model, container(X[:60]))
    assert explanation.feature_names == list(X)
    assert_array_equal(explanation.data[:, 4], X["shop"][:60])
    assert_sums_to_log_odds(explanation, model, X[:60], class_index=0, atol=1e-4)
    assert np.abs(explanation.values).mean(axis=0).argmax() == 0
    single_row = iw.explain(model, container(X[:1]))
    assert_allclose(single_row.values, explanation.values[:1], atol=1e-4)
    for plot in shap.plots.waterfall, shap.plots.bar:
        plot(explanation[0], show=False)
    shap.plots.scatter(explanation[:, "channel"], show=False)
    shap.plots.beeswarm(explanation, show=False)
    plt.close("all")


def test_feature_names_of_outer_and_inner_pipelines():
    X, y, _ = draw_payments(0, 3000)
    X = X[["channel", "items"]].fillna("none")
    encoder = make_column_transformer(
        (OneHotEncoder(), ["channel"]), remainder="passthrough"
    )
    outer = iw.MinimumCostClassifier(make_pipeline(encoder, make_bagger())).fit(X, y)
    names = outer.estimator_[:-1].get_feature_names_out().tolist()
    assert iw.explain(outer, X[:5]).feature_names == names
    inner = make_bagger(make_pipeline(encoder, LogisticRegression()), 5).fit(X, y)
    explanation = iw.explain(inner, X[:10], background=X)
    assert explanation.feature_names == ["channel", "items"]
    assert_sums_to_log_odds(explanation, inner, X[:10])


@pytest.mark.parametrize("select", [False, True])
def test_table_encoder_pipeline_is_explained_by_input_columns(select, rng):
    X = pd.DataFrame(
        {
            "amount": rng.normal(size=1500),
            "constant": 1.0,
            "shop": rng.choice(list("abcdefgh"), 1500),
        }
    )
    y = rng.random(1500) < np.where(X["shop"] < "c", 0.5, 0.02)
    steps = [StandardScaler(), SelectKBest(k=2)] if select else []
    encoder = iw.TableEncoder(combinations=False)
    model = make_pipeline(encoder, *steps, LogisticRegression()).fit(X, y)

    explanation = iw.explain(model, X[:20][X.columns[::-1]], background=X)
    assert explanation.feature_names == list(X)
    assert_array_equal(explanation.data[:, 2], X["shop"][:20])
    features = model[:-1].transform(X)
    terms = model[-1].coef_ * (features - features.mean(axis=0, dtype=float))[:20]
    names = model[:-1].get_feature_names_out()
    is_source = np.array([[name.startswith(c) for c in X] for name in names])
    assert_allclose(explanation.values, terms @ is_source, atol=1e-5)


def test_mixed_encoded_features_are_not_attributed_to_columns(data):
    model = make_pipeline(iw.TableEncoder(), PCA(2), make_bagger()).fit(*data)
    assert iw.explain(model, data[0][:2]).feature_names == ["pca0", "pca1"]


@pytest.mark.parametrize("name", ["default", "none", "stack", "weighted", "search"])
def test_minority_class_is_explained_by_default(name, data):
    X, y = data[0], 1 - data[1]
    model = SPECIALIZED_MODELS[name].fit(X, y)
    alerts = X[X[:, 0] > 2.5]
    expected = iw.explain(model, alerts, pos_label=0, background=X).values
    assert_allclose(iw.explain(model, alerts, background=X).values, expected)


@pytest.mark.parametrize(("n_classes", "n_baselines"), [(2, 3), (3, 18), (20, 1)])
def test_tree_contributions_are_shapley_values(n_classes, n_baselines, rng):
    X = rng.normal(size=(300, 5))
    X[rng.random(X.shape) < 0.1] = np.nan
    forest = RandomForestClassifier(2, min_samples_leaf=2, random_state=0)
    forest.fit(X, np.arange(300) % n_classes)
    baselines = X[:n_baselines].astype(np.float32)
    # The kernel processes 128 rows at a time.
    actual = attribute_proba(forest, X[20:150], baselines)[:, -5:]
    expected = [
        [compute_shapley_values(forest.predict_proba, x, b) for x in X[145:150]]
        for b in baselines
    ]
    assert_allclose(actual, expected, atol=1e-12)

    expected = shap.TreeExplainer(forest).shap_values(X[:20])
    assert_allclose(attribute_proba(forest, X[:20], None)[0], expected, atol=1e-9)


def test_tree_of_depth_120_is_numerically_stable():
    # Each word occurs in one document, which is positive. The tree is therefore a
    # chain, and all words contribute about equally to the empty document's vote of 0.
    n_words = 120
    X = sparse.eye_array(20 * n_words, n_words, format="csr", dtype=np.float32)
    y = np.arange(X.shape[0]) < n_words
    tree = DecisionTreeClassifier(random_state=0).fit(X, y)
    assert tree.get_depth() == n_words
    contributions = attribute_proba(tree, X[-1:], None)[0, 0, :, 1]
    assert_allclose(contributions, -1 / X.shape[0], rtol=0.03)
    explanation = iw.explain(tree, X[[0, -1]], pos_label=True)
    assert explanation.values[0].argmax() == 0
    assert np.abs(explanation.values).max() < 50


@pytest.mark.parametrize(
    "booster",
    [
        LGBMClassifier(
            n_estimators=2, num_leaves=200, min_child_samples=1, n_jobs=1, verbose=-1
        ),
        XGBClassifier(n_estimators=2, max_depth=200, min_child_weight=0, reg_lambda=0),
    ],
    ids=["lightgbm", "xgboost"],
)
def test_deep_boosted_trees_are_numerically_stable(booster):
    X = sparse.vstack([sparse.eye_array(2400, 120, dtype=np.float32)] * 5).tocsr()
    model = clone(booster).fit(X, X.sum(axis=1) > 0)
    explanation = iw.explain(model, X[[0, -1]])
    assert_sums_to_log_odds(explanation, model, X[[0, -1]], atol=1e-4)
    # Each absent word contributes equally to the empty document.
    assert_allclose(explanation.values[1], explanation.values[1].mean(), rtol=0.05)

    # With a lower `max_depth`, the library's explainer is used on the same trees.
    X, y = (values[:150] for values in draw_three_classes(0)[:2])
    model = clone(booster).fit(X, y)
    actual = iw.explain(model, X[:20]).values
    expected = iw.explain(model.set_params(max_depth=32), X[:20]).values
    assert_allclose(actual, expected, atol=1e-4)


def test_zero_votes_give_bounded_contributions():
    X, y, _ = draw_logistic(0, n_rows=3000)
    model = make_bagger(DecisionTreeClassifier(), 5, calibration="rate").fit(X, y)
    assert np.mean(model.predict_proba(X[:300])[:, 1] == 0) > 0.3
    # The bound is twice the range of the log-odds, in which 0 is treated as 1e-9.
    assert np.abs(iw.explain(model, X[:300]).values).max() < 4 * np.log(1e9)


def test_mismatch_in_one_row_raises(data):
    class OverridesOneRow(iw.PriorShiftClassifier):
        def predict_proba(self, X):
            return np.where(X[:, :1] == data[0][3, 0], 0.5, super().predict_proba(X))

    with pytest.raises(ValueError, match="does not follow the steps"):
        iw.explain(OverridesOneRow(make_bagger()).fit(*data), data[0][:20])


def test_permutation_explainer_preserves_global_random_state(data):
    X, y = data
    model = GaussianNB().fit(X, y)
    state = np.random.get_state()  # noqa: NPY002
    explanation = iw.explain(model, X[:3], background=X[3:4])
    np.testing.assert_equal(np.random.get_state(), state)  # noqa: NPY002
    expected = compute_shapley_values(
        lambda rows: logit(model.predict_proba(rows)[:, 1]), X[0], X[3]
    )
    assert_allclose(explanation.values[0], expected)


def test_xgboost_with_vector_leaves():
    X, y, _ = draw_three_classes(0)
    model = XGBClassifier(n_estimators=3, multi_strategy="multi_output_tree").fit(X, y)
    explanation = iw.explain(model, X[:2], pos_label=1, background=X[:10])
    assert_sums_to_log_odds(explanation, model, X[:2], atol=1e-5)


@pytest.mark.requires("catboost")
def test_catboost_with_embedding_features(rng):
    X, y, _ = draw_three_classes(0)
    table = pd.DataFrame({"x": X[:200, 0], "vector": list(rng.normal(size=(200, 3)))})
    model = make_catboost(embedding_features=["vector"]).fit(table, y[:200])
    explanation = iw.explain(model, table[:2], pos_label=1, background=table[:10])
    assert_sums_to_log_odds(explanation, model, table[:2], atol=1e-5)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
def test_recalibration_preserves_signs_and_ranking(method, data):
    X, y = data
    inner = make_bagger(n_estimators=30).fit(X[:800], y[:800])
    model = CalibratedClassifierCV(FrozenEstimator(inner), method=method)
    before = iw.explain(inner, X[:100]).values
    after = iw.explain(model.fit(X[800:], y[800:]), X[:100]).values
    assert np.abs(after).mean(axis=0).argmax() == 0
    assert np.all(np.sign(after[:, 0]) == np.sign(before[:, 0]), where=X[:100, 0] > 1)
    assert np.abs(after).max() < 2 * np.log(1e9)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_recalibration_step_equals_scikit_learn(n_classes, method, data):
    X, y = data if n_classes == 2 else draw_three_classes(0)[:2]
    inner = LogisticRegression().fit(X[:800], y[:800])
    model = CalibratedClassifierCV(FrozenEstimator(inner), method=method)
    model.fit(X[800:1500], y[800:1500])
    (step,) = find_fitted_model(model).steps
    actual = step.apply(inner.predict_proba(X[:200]).T).T
    assert_allclose(actual, model.predict_proba(X[:200]), atol=1e-4)
    # `explain` raises unless its sums match `predict_proba`.
    assert np.isfinite(iw.explain(model, X[:20], background=X).values).all()


def test_dollar_signs_are_not_parsed_as_math(data):
    X = pd.DataFrame({"$_$": data[0][:, 0], "band": ["$0_$10", "$10_$20"] * 750})
    explanation = iw.explain(make_bagger().fit(X, data[1]), X[:1])
    assert explanation.data[0, 1] == "$0_$10"
    shap.plots.waterfall(explanation[0], show=False)
    plt.gcf().canvas.draw()
    plt.close("all")
