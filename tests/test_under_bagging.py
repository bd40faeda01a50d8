"""Sampling, fitting and prediction in UnderBaggingCalibratedClassifier."""

import joblib
import numpy as np
import pytest
from lightgbm import LGBMClassifier
from models import (
    Recorder,
    UnweightedRecorder,
    get_fitted_row_indices,
    make_bagger,
    prepend_row_indices,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from imbweight import MinimumCostClassifier, PriorShiftClassifier
from imbweight._model.predictors import predictor

parametrize_sampling = pytest.mark.parametrize("sampling", ["uniform", "hard"])


class IdentitySampler(BaseEstimator):
    """A sampler that returns its input, for tests of parameter validation."""

    def fit_resample(self, X, y):
        return X, y


def count_bag_classes(model, y):
    return np.array([np.bincount(y[rows]) for rows in model.estimators_samples_])


@pytest.mark.parametrize("estimator", [None, LogisticRegression()], ids=repr)
def test_rate_calibration_modes_match_closed_forms(estimator, data):
    X, y = data
    sampling_rate = y.sum() / (len(y) - y.sum())

    def apply_rate_correction(q):
        return q / (q + (1 - q) / sampling_rate)

    for mode, combine in {
        "none": lambda q: q.mean(axis=0),
        "rate": lambda q: apply_rate_correction(q.mean(axis=0)),
        "rate_per_member": lambda q: apply_rate_correction(q).mean(axis=0),
    }.items():
        model = make_bagger(estimator, calibration=mode).fit(X, y)
        q = np.array([member.predict_proba(X)[:, 1] for member in model.estimators_])
        assert_allclose(model.predict_proba(X)[:, 1], combine(q), atol=1e-12)
        assert_allclose(model.sampling_rates_, [sampling_rate, 1])
        assert_array_equal(count_bag_classes(model, y), y.sum())
        assert model.calibration_ == mode


def test_oob_calibration_matches_fitted_attributes(data):
    X, y = data
    model = make_bagger(LogisticRegression()).fit(X, y)
    mean = np.mean([member.predict_proba(X) for member in model.estimators_], axis=0)
    odds = (mean / model.sampling_rates_) ** model.calibration_slope_
    odds *= np.exp(model.calibration_intercept_)
    log_odds = np.interp(np.log(odds[:, 1] / odds[:, 0]), *model.calibration_curves_[1])
    assert_allclose(model.predict_proba(X)[:, 1], 1 / (1 + np.exp(-log_odds)))


@parametrize_sampling
def test_members_receive_aligned_rows_and_fit_params(sampling, data, rng):
    X, y = data
    weights = rng.integers(3, size=len(y))
    model = make_bagger(Recorder(), sampling=sampling)
    model.fit(prepend_row_indices(X), y, sample_weight=weights, extra=X[:, 1].tolist())
    for member, rows in zip(model.estimators_, model.estimators_samples_, strict=True):
        assert_array_equal(get_fitted_row_indices(member), np.unique(rows))
        assert_array_equal(member.y_, y[rows])
        assert_array_equal(member.extra_, X[rows, 1])
        assert weights[rows].min() > 0
        assert_allclose(np.bincount(member.y_, member.weights_), np.bincount(member.y_))
    totals = np.bincount(y, weights)
    assert_allclose(
        model.sampling_rates_, count_bag_classes(model, y).mean(axis=0) / totals
    )


def test_weights_set_inclusion_probabilities_without_sample_weight_support(data):
    X, y = data
    weights = np.where(X[:, 4] > 0, 9, 1)
    member = (
        make_bagger(UnweightedRecorder())
        .fit(prepend_row_indices(X), y, weights)
        .estimators_[0]
    )
    assert np.mean(X[get_fitted_row_indices(member), 4] > 0) == pytest.approx(
        0.9, abs=0.04
    )


@parametrize_sampling
def test_each_minority_row_is_held_out_by_one_member_in_five(sampling, data):
    X, y = data
    model = make_bagger(n_estimators=20, sampling=sampling).fit(X, y)
    draw_counts = np.bincount(
        np.concatenate(model.estimators_samples_), minlength=len(y)
    )
    assert_array_equal(draw_counts[y == 1], 16)
    assert draw_counts.max() == 16
    assert np.abs(count_bag_classes(model, y) - 0.8 * y.sum()).max() < 1


def test_majority_rows_are_sampled_uniformly(data):
    X, y = data
    model = make_bagger(Recorder(), 400).fit(X, y)
    draw_counts = np.bincount(np.concatenate(model.estimators_samples_))[y == 0]
    # The variance is at most binomial, and the counts do not depend on the row index.
    assert draw_counts.var() < draw_counts.mean()
    assert abs(np.corrcoef(draw_counts, np.arange(len(draw_counts)))[0, 1]) < 0.1


class GroupMemorizer(Recorder):
    """Predicts 0.999 for the groups in its training rows, and 0.001 for others."""

    def predict_proba(self, X):
        is_training_group = np.isin(X[:, 0], self.X_[:, 0])
        risk = np.where(is_training_group, 0.999, 0.001)
        return np.c_[1 - risk, risk]


@parametrize_sampling
def test_held_out_groups_are_never_drawn(sampling, data, rng):
    _, y = data
    groups = rng.integers(60, size=len(y))
    X = groups[:, None]
    model = make_bagger(GroupMemorizer(), 20, sampling=sampling, oob_score=True)
    model.fit(X, y, groups=groups.astype(str))
    # A leaked group would get a much higher probability than a new group.
    new_group_risk = model.predict_proba(np.array([[-1]]))[0, 1]
    assert_allclose(model.oob_decision_function_[:, 1], new_group_risk, rtol=1e-6)


def test_class_within_one_group_is_in_every_bag(rng):
    y = np.repeat([0, 1, 2], [900, 90, 10])
    groups = np.where(y == 2, 0, rng.integers(30, size=len(y)))
    model = make_bagger().fit(rng.random((len(y), 2)), y, groups=groups)
    assert model.calibration_ == "oob"
    assert_array_equal(count_bag_classes(model, y)[:, 2], 10)


def test_groups_are_routed_through_meta_estimators_and_pipelines(data, routing):
    X, y = data
    groups = np.arange(len(y)) // 10
    inner = make_pipeline(StandardScaler(), make_bagger())
    model = MinimumCostClassifier(PriorShiftClassifier(inner)).fit(X, y, groups=groups)
    expected = make_bagger().fit(X, y, groups=groups).estimators_samples_[0]
    assert_array_equal(model.estimator_.estimator_[-1].estimators_samples_[0], expected)


def test_search_routes_groups_without_explicit_request(data):
    X, y = data
    groups = np.arange(len(y)) // 10
    model = MinimumCostClassifier(make_bagger())
    with config_context(enable_metadata_routing=True):
        search = GridSearchCV(model, {}, cv=GroupKFold(2)).fit(X, y, groups=groups)
    expected = make_bagger().fit(X, y, groups=groups).estimators_samples_[0]
    assert_array_equal(
        search.best_estimator_.estimator_.estimators_samples_[0], expected
    )


@pytest.mark.parametrize(
    ("counts", "strategy", "expected"),
    [
        ([1000, 50], 0.25, [200, 50]),
        ([1000, 50], 1 / 3, [150, 50]),
        ([120, 100], 0.5, [120, 100]),
        ([9000, 1500, 1000], 0.5, [2000, 1500, 1000]),
        ([9000, 80, 2], 1.0, [80, 80, 2]),
        ([9000, 4000, 2], 1.0, [400, 400, 2]),
        ([1000, 300, 50], {0: 70, 2: 99}, [70, 300, 50]),
    ],
)
def test_sampling_strategy_sets_bag_sizes(counts, strategy, expected, rng):
    y = np.repeat(range(len(counts)), counts)
    model = make_bagger(Recorder(), 2, sampling_strategy=strategy, calibration="rate")
    model.fit(rng.random((len(y), 1)), y)
    assert_array_equal(count_bag_classes(model, y), [expected] * 2)
    assert_allclose(model.sampling_rates_, np.divide(expected, counts))


def test_balanced_data_gives_one_distinct_member_per_fold(rng):
    model = make_bagger(LogisticRegression()).fit(
        rng.random((200, 2)), np.arange(200) % 2
    )
    assert len({member.coef_.tobytes() for member in model.estimators_}) == 5


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"sampling_strategy": 0}, "ratio"),
        ({"sampling_strategy": 2.0}, "ratio"),
        ({"sampling_strategy": "auto"}, "ratio"),
        ({"sampling_strategy": {5: 10}}, "unknown labels"),
        ({"sampling_strategy": {0: 0.5}}, "whole numbers"),
        ({"calibration": "platt"}, "calibration must"),
        ({"sampling": "easy"}, "sampling must"),
        ({"n_estimators": 0}, "n_estimators"),
        ({"oob_score": True, "calibration": "rate"}, "requires calibration='oob'"),
        ({"sampling": "hard", "calibration": "none"}, "requires calibration='oob'"),
        ({"sampling": "hard", "sampler": IdentitySampler()}, "both select rows"),
        (
            {"sampler": IdentitySampler(), "calibration": "rate"},
            "requires calibration='oob'",
        ),
        ({"sampler": IdentitySampler(), "sampling_strategy": 0.5}, "on the sampler"),
        ({"estimator": LinearSVC(), "calibration": "rate"}, "without predict_proba"),
    ],
)
def test_invalid_parameters_raise(params, message, data):
    with pytest.raises(ValueError, match=message):
        make_bagger(**params).fit(*data)


@pytest.mark.parametrize(
    ("n_minority", "n_members"), [(2, 100), (4, 10), (50, 4), (50, 1)]
)
@pytest.mark.slow
def test_separable_class_gets_high_probability_with_few_held_out_rows(
    n_minority, n_members, rng
):
    y = np.arange(50_000) < n_minority
    X = rng.normal(size=(len(y), 2)) + [12, 0] * y[:, None]
    for estimator in None, LogisticRegression():
        model = make_bagger(estimator, n_members).fit(X, y)
        assert model.calibration_ == "oob"
        assert model.predict_proba([[12, 0]])[0, 1] > 0.3


@pytest.mark.parametrize(
    ("n_minority", "n_repeats", "has_groups", "message"),
    [
        (1, 1, False, "only one row"),
        (60, 1, True, "one group"),
        (1, 9, False, "duplicates"),
    ],
)
def test_oob_calibration_raises_without_held_out_rows(
    n_minority, n_repeats, has_groups, message, data
):
    rows = np.arange(1500).repeat(n_repeats)
    X = data[0][rows]
    y = rows < n_minority
    groups = rows // 100 if has_groups else None
    with pytest.raises(ValueError, match=message):
        make_bagger().fit(X, y, groups=groups)
    assert (
        make_bagger(calibration="rate").fit(X, y, groups=groups).calibration_ == "rate"
    )


def test_tiny_dataset_falls_back_to_rate_calibration(data):
    X = data[0][:20]
    y = np.arange(20) < 1
    # Logistic members get no smoothing, so the fallback equals calibration="rate".
    model = make_bagger(LogisticRegression(), calibration="oob").fit(X, y)
    rate_model = make_bagger(LogisticRegression(), calibration="rate").fit(X, y)
    assert model.calibration_ == "rate"
    assert_allclose(model.predict_proba(X), rate_model.predict_proba(X))
    for params in (
        {"sampler": IdentitySampler()},
        {"sampling": "hard"},
        {"estimator": LinearSVC()},
    ):
        with pytest.raises(ValueError, match="too few can be held out"):
            make_bagger(**params).fit(X, y)


@pytest.mark.parametrize(
    ("params", "has_hard_round"),
    [
        ({}, True),
        ({"n_estimators": 9}, False),
        ({"sampling": "uniform"}, False),
        ({"calibration": "rate"}, False),
        ({"estimator": LogisticRegression()}, False),
        ({"sampler": IdentitySampler()}, False),
    ],
    ids=str,
)
def test_auto_sampling_adds_hard_round_when_supported(params, has_hard_round, data):
    assert (make_bagger(**params).fit(*data).hard_share_ > 0) == has_hard_round


def test_hard_bag_is_independent_of_its_held_out_fold(data):
    X = np.array(data[0])
    y = data[1]
    model = make_bagger(DecisionTreeClassifier(), sampling="hard")
    original_bags = model.fit(X, y).estimators_samples_
    held_out_rows = np.setdiff1d(np.flatnonzero(y), original_bags[5])
    X[held_out_rows] = -X[held_out_rows]
    changed_bags = model.fit(X, y).estimators_samples_
    assert_array_equal(original_bags[5], changed_bags[5])
    assert not np.array_equal(original_bags[6], changed_bags[6])


def test_sizes_over_the_memory_limits_raise(rng):
    X = rng.random((100_000, 2))
    y = np.arange(100_000) % 1000
    with pytest.raises(ValueError, match="<= 100000"):
        make_bagger(n_estimators=10**7).fit(X, y)
    with pytest.raises(ValueError, match="would not fit in memory"):
        make_bagger(RandomForestClassifier(), n_estimators=100).fit(X, y)


@pytest.mark.slow
def test_joblib_backend_does_not_change_predictions(data, monkeypatch):
    monkeypatch.setattr(predictor, "_MIN_SECONDS_PER_THREAD", 1e-9)
    expected = make_bagger().fit(*data).predict_proba(data[0])
    with joblib.parallel_config(backend="multiprocessing"):
        model = make_bagger(n_jobs=2, verbose=1).fit(*data)
    with joblib.parallel_config(prefer="processes"):
        assert_allclose(model.predict_proba(data[0]), expected)


@pytest.mark.requires("imblearn")
@pytest.mark.parametrize("name", ["RandomUnderSampler", "NearMiss", "SMOTE"])
def test_sampler_output_is_calibrated_to_the_prior(name, data):
    from imblearn import over_sampling, under_sampling

    sampler = getattr(over_sampling if name == "SMOTE" else under_sampling, name)()
    X, y = data
    model = make_bagger(LogisticRegression(), sampler=sampler).fit(X, y)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.1)
    assert not hasattr(model, "estimators_samples_")


@pytest.mark.requires("imblearn")
def test_sampler_receives_only_eligible_rows_and_keeps_params_aligned(data):
    from imblearn.over_sampling import SMOTE
    from imblearn.under_sampling import RandomUnderSampler

    X, y = data
    model = make_bagger(Recorder(), 5, sampler=RandomUnderSampler())
    model.fit(prepend_row_indices(X), y, extra=X[:, 0])
    bags = [get_fitted_row_indices(member) for member in model.estimators_]
    assert_array_equal(np.bincount(np.concatenate(bags), minlength=len(y))[y == 1], 4)
    assert_array_equal(model.estimators_[0].extra_, X[bags[0], 0])
    with pytest.raises(ValueError, match="generates new rows"):
        make_bagger(sampler=SMOTE()).fit(X, y, sample_weight=np.abs(X[:, 0]))


def test_oob_score_does_not_change_predictions_and_is_reset_by_refit(data):
    X, y = data
    model = make_bagger(oob_score=True).fit(X, y)
    risk = model.oob_decision_function_[:, 1]
    expected = model.predict_proba(X)
    assert model.oob_roc_auc_ == pytest.approx(roc_auc_score(y, risk))
    model.set_params(oob_score=False).fit(X, y)
    assert_array_equal(model.predict_proba(X), expected)
    assert not hasattr(model, "oob_roc_auc_")


def test_predict_is_the_argmax(data):
    model = make_bagger().fit(*data)
    assert_array_equal(
        model.predict(data[0]), model.predict_proba(data[0]).argmax(axis=1)
    )


def test_feature_importances_rank_the_strongest_feature_first(data):
    assert make_bagger().fit(*data).feature_importances_.argmax() == 0
    assert not hasattr(
        make_bagger(LogisticRegression()).fit(*data), "feature_importances_"
    )


@pytest.mark.parametrize(
    "estimator",
    [LGBMClassifier(verbose=-1), HistGradientBoostingClassifier(max_iter=5)],
    ids=type,
)
def test_constant_members_warn_once(estimator, data):
    with pytest.warns(UserWarning, match="bags of 24 rows") as warning_records:
        make_bagger(estimator, 5).fit(data[0], np.arange(1500) < 15)
    assert sum("constant" in str(warning.message) for warning in warning_records) == 1


@parametrize_sampling
@pytest.mark.parametrize(
    "estimator",
    [
        None,
        RandomForestClassifier(3),
        XGBClassifier(n_estimators=3, subsample=0.7),
        make_pipeline(RBFSampler(n_components=9), SGDClassifier()),
    ],
    ids=type,
)
@pytest.mark.slow
def test_n_jobs_does_not_change_predictions(sampling, estimator, data):
    expected = (
        make_bagger(estimator, sampling=sampling).fit(*data).predict_proba(data[0])
    )
    for backend in "threading", "loky":
        with joblib.parallel_config(backend=backend):
            model = make_bagger(estimator, sampling=sampling, n_jobs=2).fit(*data)
            assert_allclose(model.predict_proba(data[0]), expected, rtol=1e-12)


def test_nested_seeds_differ_and_frozen_steps_are_shared(data):
    frozen = FrozenEstimator(RBFSampler(n_components=9).fit(data[0]))
    model = make_bagger(make_pipeline(frozen, RBFSampler(), SGDClassifier())).fit(*data)
    assert len({m[k].random_state for m in model.estimators_ for k in (1, 2)}) == 20
    assert all(member[0] is frozen for member in model.estimators_)
    assert frozen.random_state is None


def test_booster_threads_are_divided_among_workers(data):
    model = make_bagger(XGBClassifier(n_estimators=1), 5, n_jobs=2).fit(*data)
    assert model.estimators_[0].n_jobs == max(joblib.cpu_count() // 2, 1)


def test_verbose_shows_progress_bar(data, capsys):
    make_bagger().fit(*data)
    assert capsys.readouterr().err == ""
    make_bagger(verbose=1).fit(*data)
    assert "10/10" in capsys.readouterr().err


@pytest.mark.requires("imblearn")
def test_default_tree_parameters_follow_the_sampler_output_size(rng):
    from imblearn.under_sampling import RandomUnderSampler

    y = np.arange(50_000) < 30
    X = rng.normal(size=(len(y), 2)) + 2 * y[:, None]
    model = make_bagger(sampler=RandomUnderSampler(), oob_score=True).fit(X, y)
    assert model.oob_roc_auc_ > 0.9


def test_tree_class_weight_accepts_original_labels(data):
    X = data[0]
    y = np.where(data[1], "yes", "no")
    weighted = make_bagger(
        DecisionTreeClassifier(class_weight={"no": 1, "yes": 1})
    ).fit(X, y)
    unweighted = make_bagger(DecisionTreeClassifier()).fit(X, y)
    assert_array_equal(weighted.predict_proba(X), unweighted.predict_proba(X))


def test_too_few_groups_or_members_warn(data):
    X, y = data
    with pytest.warns(UserWarning, match="only 2 groups"):
        make_bagger().fit(X, y, groups=X[:, 4] > 0)
    with pytest.warns(UserWarning, match="needs more members"):
        make_bagger(n_estimators=5, sampling="hard").fit(X, y)


# With this solver, `intercept_` is a scalar.
@pytest.mark.filterwarnings("ignore:The solver 'liblinear':FutureWarning")
def test_logistic_members_without_an_intercept(data):
    estimator = LogisticRegression(solver="liblinear", fit_intercept=False)
    risk = make_bagger(estimator).fit(*data).predict_proba(data[0])[:, 1]
    assert risk.mean() == pytest.approx(data[1].mean(), rel=0.1)
