import sys
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from known_models import draw_logistic, draw_three_classes
from models import Recorder, make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.exceptions import FitFailedWarning
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import (
    average_precision_score,
    classification_report,
    make_scorer,
    multilabel_confusion_matrix,
    recall_score,
)
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    ParameterGrid,
    RepeatedStratifiedKFold,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import imbweight as iw
from imbweight import (
    MinimumCostClassifier,
    SampleWeightedClassifier,
    calibration_report,
    scheme_grid,
)

DECISION_SCORERS = {
    "balanced_accuracy": "balanced_accuracy",
    "macro_f1": "f1_macro",
    "geometric_mean": lambda model, X, y: stats.gmean(
        recall_score(y, model.predict(X), average=None)
    ),
}


def run_comparison(*args, cv=5, **params):
    """Call `compare` with the unshuffled folds that scikit-learn uses for an int."""
    use_sklearn_folds = isinstance(cv, int) and "groups" not in params
    return iw.compare(
        *args, cv=StratifiedKFold(cv) if use_sklearn_folds else cv, **params
    )


def assert_scores_match(result, setting, model, X, y, scorers, **split):
    folds = result.folds.xs(setting, level="setting")
    summary = result.summary().xs(setting, level="setting")
    for name, scoring in scorers.items():
        expected = cross_val_score(model, X, y, scoring=scoring, params={}, **split)
        expected = -expected if name == "log_loss" else expected
        assert_allclose(folds[name], expected, rtol=1e-6, err_msg=name)
        assert_allclose(summary[name], expected.mean(), rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("estimator", [LogisticRegression(), LinearSVC()], ids=repr)
@pytest.mark.slow
def test_binary_scores_equal_cross_val_score(estimator, data):
    result = run_comparison(estimator, *data, schemes=["isns", make_bagger()])
    scorers = DECISION_SCORERS | {"score": "average_precision", "roc_auc": "roc_auc"}
    assert_scores_match(result, "none", estimator, *data, scorers)
    weighted = SampleWeightedClassifier(estimator, scheme="isns")
    assert_scores_match(result, "isns", weighted, *data, scorers)
    scorers["log_loss"] = "neg_log_loss"
    assert_scores_match(
        result, "under_bagging n_estimators=10", make_bagger(estimator), *data, scorers
    )
    assert_array_equal(
        result.summary()["log_loss"].isna(),
        [isinstance(estimator, LinearSVC)] * 2 + [False],
    )


def test_multiclass_string_labels_match_cross_val_score_with_xgboost():
    X, y, _ = draw_three_classes(0)
    y = np.array(["z", "m", "a"])[y]
    estimator = XGBClassifier(n_estimators=3)
    result = run_comparison(estimator, X, y, schemes="ins", cv=3, scoring="f1_weighted")
    scorers = DECISION_SCORERS | {
        "score": "f1_weighted",
        "roc_auc": "roc_auc_ovr",
        "log_loss": "neg_log_loss",
        "average_precision": lambda m, X, y: average_precision_score(
            y == "a", m.predict_proba(X)[:, 0]
        ),
    }
    for scheme in "none", "ins":
        model = SampleWeightedClassifier(estimator, scheme=scheme)
        assert_scores_match(result, scheme, model, X, y, scorers, cv=3)


@pytest.mark.slow
def test_pipeline_with_groups_matches_cross_val_score(data, routing):
    X, y = data
    frame = pd.DataFrame({"kind": np.where(X[:, 0] > 0, "a", "b"), "x": X[:, 1]})
    encoder = make_column_transformer(
        (OneHotEncoder(), ["kind"]), remainder="passthrough"
    )
    estimator = make_pipeline(encoder, LogisticRegression())
    y = np.where(y, "bad", "good")
    groups = np.arange(len(y)) % 37
    result = run_comparison(
        estimator, frame, y, schemes="ins", cv=GroupKFold(3), groups=groups, n_jobs=2
    )
    scoring = make_scorer(
        average_precision_score, response_method="predict_proba", pos_label="bad"
    )
    folds = list(GroupKFold(3).split(X, y, groups))
    model = SampleWeightedClassifier(estimator)
    assert_scores_match(
        result, "ins", model, frame, y, DECISION_SCORERS | {"score": scoring}, cv=folds
    )


@pytest.mark.parametrize("scoring", ["neg_log_loss", "roc_auc", "recall"])
def test_scoring_string_sets_main_score(scoring, data):
    result = run_comparison(GaussianNB(), *data, schemes=[], scoring=scoring)
    assert_scores_match(result, "none", GaussianNB(), *data, {"score": scoring})


def test_score_method_uses_original_labels(data):
    X, y = data
    estimator = XGBClassifier(n_estimators=2)
    result = run_comparison(
        estimator, X, y + 1, schemes=[], scoring=lambda m, X, y: m.score(X, y)
    )
    assert_scores_match(result, "none", estimator, X, y, {"score": "accuracy"})


def test_decision_rule_is_not_wrapped(data):
    summary = run_comparison(
        {"rule": MinimumCostClassifier(GaussianNB())}, *data
    ).summary()
    assert list(summary.index) == [("rule", "as given")]


@pytest.mark.requires("imblearn")
def test_default_schemes_skip_rebalanced_estimators(data):
    from imblearn.ensemble import BalancedBaggingClassifier

    X, y = data
    models = {
        "nb": GaussianNB(),
        "bagger": make_bagger(),
        "imblearn": BalancedBaggingClassifier(),
    }
    summary = run_comparison(models, X, y, cv=2).summary()
    assert len(summary.loc["nb"]) == len(ParameterGrid(scheme_grid(y))) + 1
    assert list(summary.index[-2:]) == [
        ("bagger", "as given"),
        ("imblearn", "as given"),
    ]
    assert summary["difference"].isna().sum() == 2
    ratio = (1 - y.mean()) / y.mean()
    ratios = summary.loc["nb", "weight_ratio"][["none", "isns", "ins", "under_bagging"]]
    assert_allclose(ratios, [1, ratio**0.5, ratio, ratio], rtol=0.01)
    risk = cross_val_predict(GaussianNB(), X, y, cv=2, method="predict_proba")[:, 1]
    actual = summary.loc[("nb", "none"), "predicted_over_observed"]
    assert actual == pytest.approx(risk.mean() / y.mean())


def test_interval_equals_corrected_resampled_t_interval(data):
    result = run_comparison(
        LogisticRegression(), *data, schemes="ins", scoring="recall"
    )
    scores = result.folds.loc["LogisticRegression", "score"]
    differences = scores["ins"] - scores["none"]
    error = np.sqrt((1 / 5 + 1 / 4) * differences.var())
    row = result.summary().iloc[1]
    assert_allclose(
        [row["difference_low"], row["difference_high"]],
        stats.t.interval(0.95, 4, differences.mean(), error),
    )
    assert repr(result).count("*") == 2


@pytest.mark.slow
def test_interval_covers_zero_for_random_labels(rng):
    covered = []
    for _ in range(40):
        X, y = rng.normal(size=(400, 4)), rng.random(400) < 0.15
        row = (
            run_comparison(LogisticRegression(), X, y, schemes="ins").summary().iloc[1]
        )
        covered.append(row["difference_low"] <= 0 <= row["difference_high"])
    assert np.mean(covered) >= 0.9


def test_per_class_equals_classification_report():
    X, y, _ = draw_three_classes(0)
    table = (
        run_comparison({"m": GaussianNB()}, X, y, schemes=[])
        .per_class()
        .loc["m", "none"]
    )
    predicted = cross_val_predict(GaussianNB(), X, y)
    expected = classification_report(y, predicted, output_dict=True, zero_division=0)
    assert list(table.index) == [0, 1, 2, "macro avg", "weighted avg"]
    for label, row in table.iterrows():
        assert list(row.iloc[:4]) == pytest.approx(list(expected[str(label)].values()))
    counts = table[["tn", "fp", "fn", "tp"]].iloc[:3].to_numpy(dtype=int)
    assert_array_equal(counts, multilabel_confusion_matrix(y, predicted).reshape(3, 4))


def test_failed_setting_does_not_affect_other_settings(data):
    schemes = [{"scheme": "power", "power": [-1, 0.5]}]
    with pytest.warns(FitFailedWarning, match="1 of 3"):
        result = run_comparison({"m": GaussianNB()}, *data, schemes=schemes)
    summary = result.summary().loc["m"]
    assert "power must be" in summary.loc["power -1", "error"]
    assert list(summary["score"].notna()) == [True, False, True]
    assert "failed: ValueError" in repr(result)
    assert len(result.per_class()) == 8


def test_each_fit_predicts_once(data, capsys):
    calls = Counter()

    class CallCounter(Recorder):
        def predict_proba(self, X):
            calls["proba"] += 1
            return super().predict_proba(X)

        def predict(self, X):
            calls["predict"] += 1
            return (X[:, 0] > 0).astype(int)

    run_comparison(CallCounter(), *data, schemes="ins", verbose=1)
    assert calls == {"proba": 10, "predict": 10}
    assert "10/10" in capsys.readouterr().err


def test_model_names_are_escaped_in_html_and_plot(data):
    result = run_comparison(
        {"$5_x$": GaussianNB(), "_<b>": GaussianNB()}, *data, schemes="ins"
    )
    assert "<b>" not in result.summary().to_html()
    ax = result.plot()
    ax.figure.canvas.draw()
    texts = ax.get_legend().get_texts()
    assert [text.get_text() for text in texts] == ["$5_x$", "_<b>"]
    assert not any(text.get_parse_math() for text in [*texts, ax.xaxis.label])
    endpoints = ax.collections[0].get_segments()[0][:, 0]
    assert_allclose(
        endpoints, result.summary()[["difference_low", "difference_high"]].iloc[1]
    )


def test_missing_matplotlib_error_names_the_extra(data, monkeypatch):
    result = run_comparison(GaussianNB(), *data, schemes="ins")
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"matplotlib.*'report' extra"):
        result.plot()


@pytest.mark.parametrize("container", [np.asarray, pl.DataFrame])
@pytest.mark.requires("imblearn")
def test_sampler_is_applied_to_training_folds_only(container, data):
    from imblearn.over_sampling import SMOTE
    from imblearn.pipeline import make_pipeline as make_sampler_pipeline

    sampler = SMOTE(random_state=0)
    result = run_comparison(
        GaussianNB(), container(data[0]), data[1], schemes=[sampler]
    )
    expected = make_sampler_pipeline(sampler, GaussianNB())
    scorers = DECISION_SCORERS | {"score": "average_precision"}
    assert_scores_match(result, "SMOTE(random_state=0)", expected, *data, scorers)


def test_explicit_baseline_and_plot_without_baseline(data):
    result = run_comparison({"a": make_bagger(), "b": make_bagger(GaussianNB())}, *data)
    scores = result.folds["score"].unstack()
    differences = scores.iloc[1] - scores.iloc[0]
    row = result.summary(baseline="a").iloc[1]
    interval = stats.t.interval(
        0.95, 4, differences.mean(), np.sqrt(0.45 * differences.var())
    )
    assert_allclose([row["difference_low"], row["difference_high"]], interval)
    assert_allclose(
        result.plot(baseline="a").collections[0].get_segments()[0][:, 0], interval
    )
    plotted_scores = [
        line.get_xdata()[0] for line in result.plot().lines if len(line.get_xdata())
    ]
    assert_allclose(plotted_scores, scores.mean(axis=1))
    with pytest.raises(ValueError, match="baseline must"):
        result.summary(baseline="c")


@pytest.mark.filterwarnings("ignore:The least populated")
def test_multiclass_score_averages_classes_present_in_fold():
    X, y, _ = draw_three_classes(0)
    result = run_comparison(LogisticRegression(), X, y, schemes="ins")
    scorers = {
        "score": lambda m, X, y: average_precision_score(
            np.eye(3)[y], m.predict_proba(X)
        )
    }
    assert_scores_match(result, "none", LogisticRegression(), X, y, scorers)
    y[:3] = 3, 4, 4
    result = iw.compare(LogisticRegression(), X, y, schemes="ins")
    assert result.summary()[["score", "roc_auc", "difference"]].notna().all(axis=None)
    assert "over the classes" in result.plot().get_xlabel()


def test_search_over_xgboost_is_scored_with_original_labels(data):
    X, y = data
    search = GridSearchCV(XGBClassifier(n_estimators=3), {"max_depth": [2]}, cv=2)
    scoring = make_scorer(
        average_precision_score, response_method="predict_proba", pos_label="bad"
    )
    labels = np.where(y, "bad", "good")
    folds = run_comparison(search, X, labels, schemes=[], cv=2, scoring=scoring).folds
    assert_allclose(folds["score"], folds["average_precision"])


@pytest.mark.slow
def test_jackknife_interval_has_nominal_coverage():
    X, y, _ = draw_logistic(0, n_rows=100_000, intercept=-3.2)
    models = {
        name: FrozenEstimator(LogisticRegression().fit(X[:n], y[:n]))
        for name, n in {"small": 40, "large": 1000}.items()
    }
    small_score, large_score = (
        average_precision_score(y, model.decision_function(X))
        for model in models.values()
    )
    covered = []
    split = [(np.arange(200), np.arange(200, 700))]
    for seed in range(1, 101):
        rows = draw_logistic(seed, n_rows=700, intercept=-3.2)[:2]
        row = (
            run_comparison(models, *rows, schemes=[], cv=split).summary("small").iloc[1]
        )
        covered.append(
            row["difference_low"] < large_score - small_score < row["difference_high"]
        )
    # Over 100 draws, a coverage of 0.95 has a standard error of 0.022.
    assert 0.89 <= np.mean(covered) < 1


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_jackknife_resamples_whole_groups(scoring, data):
    X, y = data

    models = {
        "nb": FrozenEstimator(GaussianNB().fit(X[:700], y[:700])),
        "linear": FrozenEstimator(LogisticRegression().fit(X[:700], y[:700])),
    }

    def compute_interval(rows):
        split = [(np.flatnonzero(rows < 700), np.flatnonzero(rows >= 700))]
        options = {"schemes": [], "cv": split, "groups": rows, "scoring": scoring}
        summary = run_comparison(models, X[rows], y[rows], **options).summary("nb")
        return summary.filter(like="difference").iloc[1]

    expected = compute_interval(np.arange(1500))
    assert expected["difference_low"] < expected["difference_high"]
    assert_allclose(compute_interval(np.arange(1500).repeat(3)), expected, atol=1e-9)


@pytest.mark.parametrize("scoring", [None, "neg_log_loss"])
def test_single_split_with_one_positive_has_no_interval(scoring, data):
    X, y = data
    test = np.r_[np.flatnonzero(y == 0)[-100:], np.flatnonzero(y)[-1]]
    split = [(np.arange(700), test)]
    result = run_comparison(
        GaussianNB(), X, y, schemes="ins", cv=split, scoring=scoring
    )
    differences = result.summary().filter(like="difference").iloc[1]
    assert list(differences.isna()) == [False, True, True]


def test_held_out_predictions_equal_cross_val_predict(data):
    X = data[0]
    y = np.where(data[1], "bad", "good")
    result = run_comparison(
        {"nb": GaussianNB(), "svm": LinearSVC()}, X, y, schemes="ins"
    )
    models = {"nb": GaussianNB(), ("nb", "ins"): SampleWeightedClassifier(GaussianNB())}
    for key, model in models.items():
        held_out = result.held_out(key)
        expected = cross_val_predict(model, X, y, method="predict_proba")
        assert_allclose(held_out.proba, expected[held_out.rows])
        assert_allclose(
            calibration_report(held_out.y_true, held_out.proba, groups=held_out.groups),
            calibration_report(y, expected),
            atol=1e-5,
        )
    with pytest.raises(ValueError, match="no predict_proba"):
        result.held_out("svm")


def test_repeated_test_rows_share_a_group(data):
    cv = RepeatedStratifiedKFold(n_splits=2, n_repeats=2, random_state=0)
    held_out = run_comparison({"nb": GaussianNB()}, *data, schemes=[], cv=cv).held_out(
        "nb"
    )
    assert_array_equal(np.bincount(held_out.groups), np.full(1500, 2))
