"""Predicted probabilities agree with known posteriors."""

import numpy as np
import pytest
from calibration_grid import (
    GENERATORS,
    compare_with_posterior,
    generate_training_set,
    make_model,
)
from known_models import (
    compute_posterior_errors,
    draw_boundary,
    draw_logistic,
    draw_mixture,
    draw_three_classes,
)
from models import make_bagger
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

# scikit-learn 1.10 replaces C with alpha = 1 / C.
STRONG_PENALTY = (
    {"alpha": 1e5} if "alpha" in LogisticRegression().get_params() else {"C": 1e-5}
)

pytestmark = pytest.mark.slow
parametrize_sampling = pytest.mark.parametrize("sampling", ["uniform", "hard"])


@pytest.mark.requires("imblearn")
@pytest.mark.parametrize(
    ("source", "max_ratio"), [(draw_boundary, 0.5), (draw_three_classes, 0.8)]
)
def test_divergence_is_below_the_calibrated_balanced_forests(source, max_ratio):
    from imblearn.ensemble import BalancedRandomForestClassifier

    forest = BalancedRandomForestClassifier(
        sampling_strategy="all", replacement=True, bootstrap=False, random_state=0
    )
    peer, _ = compute_posterior_errors(CalibratedClassifierCV(forest), source)
    divergence, risk = compute_posterior_errors(make_bagger(n_estimators=100), source)
    assert divergence <= max_ratio * peer
    assert risk == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("source", [draw_boundary, draw_three_classes])
@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(),
        RandomForestClassifier(10),
        XGBClassifier(n_estimators=30),
        KNeighborsClassifier(),
        LogisticRegression(),
        LinearSVC(),
        SGDClassifier(),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_mean_risk_with_twenty_members(source, estimator):
    assert compute_posterior_errors(make_bagger(estimator, 20), source)[
        1
    ] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("n_members", [10, 20, 50])
def test_few_members_do_not_lower_the_mean_risk(n_members):
    _, risk = compute_posterior_errors(
        make_bagger(n_estimators=n_members), draw_boundary, range(12)
    )
    # Over 45 seeds the ratio had a mean of 0.98 to 0.99 and a standard deviation of
    # 0.021. The bound is three standard errors of a mean of twelve below 0.98.
    assert risk == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize("source", [draw_boundary, draw_three_classes, draw_logistic])
@pytest.mark.parametrize("ratio", [1, 1 / 3])
def test_mean_risk_with_hard_sampling(source, ratio):
    model = make_bagger(n_estimators=100, sampling="hard", sampling_strategy=ratio)
    assert compute_posterior_errors(model, source)[1] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("labels", [[0, 1], [1, 0]])
def test_a_risk_of_1e_6_is_within_a_factor_of_two(dtype, labels):
    X, y, _ = draw_logistic(0, scale=5)
    model = make_bagger(LogisticRegression(), 20).fit(
        X.astype(dtype), np.array(labels)[y]
    )
    X_extreme = np.array([[1.5, 1, 0.5, 0, 0]], dtype) * (np.log(1e-6) + 5) / 3.5
    assert 0.5e-6 < model.predict_proba(X_extreme.astype(dtype))[0, labels[1]] < 2e-6


def test_probabilities_are_positive_on_separable_classes(rng):
    y = np.arange(3000) < 100
    X = rng.normal(size=(3000, 1)) + 50 * y[:, None]
    proba = make_bagger(n_estimators=100).fit(X, y).predict_proba(X)
    assert 1e-9 < proba.min() < 1e-3
    assert np.all((proba[:, 1] > 0.9) == y)


@pytest.mark.parametrize(
    ("n_members", "minority_count"), [(5, 30), (5, 2000), (10, 2000)]
)
def test_one_misclassifying_member_does_not_give_a_high_risk(n_members, minority_count):
    X_test, y_test, _ = GENERATORS["separable"](10_000, np.random.default_rng(99))
    for seed in range(4):
        model = make_model("default", n_members, seed)
        model.fit(*generate_training_set("separable", minority_count, seed)[:2])
        assert model.predict_proba(X_test[y_test == 0])[:, 1].max() < 0.25


@parametrize_sampling
def test_independent_labels_give_the_base_rate(sampling, rng):
    X = rng.normal(size=(8000, 5))
    y = rng.random(8000) < 0.05
    model = make_bagger(n_estimators=100, sampling=sampling, oob_score=True).fit(X, y)
    risk = model.predict_proba(rng.normal(size=(2000, 5)))[:, 1]
    assert model.oob_roc_auc_ == pytest.approx(0.5, abs=0.045)
    assert model.calibration_slope_.min() > 0
    assert np.abs(np.quantile(risk, [0.01, 0.99]) / y.mean() - 1).max() < 0.3


@parametrize_sampling
def test_mean_risk_with_grouped_duplicates(sampling):
    X, y, _ = draw_logistic(0, n_rows=3000, intercept=-4)
    X_test, _, truth = draw_logistic(1, intercept=-4)
    groups = np.arange(3000).repeat(10)
    model = make_bagger(n_estimators=50, sampling=sampling)
    model.fit(X[groups], y[groups], groups=groups)
    risk = model.predict_proba(X_test)[:, 1].mean()
    assert risk == pytest.approx(truth[:, 1].mean(), rel=0.15)


@parametrize_sampling
@pytest.mark.parametrize("by_feature", [False, True])
def test_sample_weight_corrects_undersampling(sampling, by_feature, rng):
    X, y, truth = draw_logistic(0, scale=5)
    is_undersampled = (y == 0) & ((X[:, 0] > 0) | (not by_feature))
    is_sampled = ~is_undersampled | (rng.random(len(y)) < 0.1)
    model = make_bagger(n_estimators=30, sampling=sampling)
    model.fit(
        X[is_sampled],
        y[is_sampled],
        sample_weight=np.where(is_undersampled, 10, 1)[is_sampled],
    )
    X_test, _, truth = draw_logistic(1)
    risk = model.predict_proba(X_test)[:, 1].mean()
    assert risk == pytest.approx(truth[:, 1].mean(), rel=0.1)


def test_predictions_are_invariant_to_the_scale_of_sample_weight(data, rng):
    weights = rng.exponential(size=len(data[1]))
    model = make_bagger(LogisticRegression())
    small, large = (
        model.fit(*data, weights * s).predict_proba(data[0]) for s in (1e-6, 1e6)
    )
    assert small == pytest.approx(large, rel=1e-6)


def generate_boxes(seed, noise_rate=0.0):
    """Return positives in small boxes, with most negatives far from the boundary."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (30_000, 4))
    depth = 0.16 - np.abs(np.abs(X[:, :2]) - 0.5).max(axis=1)
    y = rng.random(len(X)) < expit(100 * depth) * (X[:, 2] * X[:, 3] > 0.4)
    swap_count = int(noise_rate * y.sum())
    to_negative, to_positive = (
        rng.choice(np.flatnonzero(y == k), swap_count, False) for k in (1, 0)
    )
    y[to_negative], y[to_positive] = False, True
    return X, y


# Over ten seeds the gain was 0.046 with a standard deviation of 0.013, and with label
# noise 0.051 and 0.023. Each bound is three standard errors of a mean of four lower.
@pytest.mark.parametrize(("noise_rate", "min_gain"), [(0, 0.026), (0.05, 0.016)])
def test_hard_sampling_ranks_better_where_most_rows_are_easy(noise_rate, min_gain):
    X_test, y_test = generate_boxes(1)

    def compute_precision(sampling, seed):
        model = make_bagger(None, 100, sampling=sampling).fit(
            *generate_boxes(seed, noise_rate)
        )
        return average_precision_score(y_test, model.predict_proba(X_test)[:, 1])

    gains = [
        compute_precision("hard", s) - compute_precision("uniform", s)
        for s in range(20, 24)
    ]
    assert np.mean(gains) > min_gain


def compute_risk_ratios(fit_model, X_test, truth):
    """Return the median predicted over true risk of the top 1%, and of all rows."""
    ratios = [
        compare_with_posterior(fit_model(seed).predict_proba(X_test), truth)
        for seed in range(5)
    ]
    return [np.median([f[name] for f in ratios]) for name in ("top", "mean")]


@pytest.mark.parametrize(
    ("members", "n_members", "data"),
    [
        ("default", 100, "smooth"),
        ("default", 5, "smooth"),
        ("default", 7, "clustered"),
        ("default", 100, "wide and noisy"),
        ("default", 100, "sparse text"),
        ("logistic", 10, "sparse text"),
        ("logistic", 10, "three classes"),
        ("forest", 5, "three classes"),
        ("XGBoost", 7, "clustered"),
        ("k-NN", 5, "smooth"),
        ("naive Bayes", 10, "wide and noisy"),
        ("AdaBoost", 10, "smooth"),
        ("linear SVM", 5, "separable"),
    ],
)
def test_top_percentile_is_calibrated(members, n_members, data):
    X_test, _, truth = GENERATORS[data](20_000, np.random.default_rng(99))
    top, mean = compute_risk_ratios(
        lambda seed: make_model(members, n_members, seed).fit(
            *generate_training_set(data, 400, seed)[:2]
        ),
        X_test,
        truth,
    )
    assert 0.8 < top < 1.25
    assert mean == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression().set_params(**STRONG_PENALTY), None],
    ids=["flat", "default"],
)
@pytest.mark.parametrize("n_duplicates", [1, 3, 10])
def test_calibration_with_duplicates_and_no_groups(estimator, n_duplicates):
    def fit_model(seed):
        X, y, _ = draw_logistic(seed, n_rows=10_000)
        return make_bagger(estimator, 30).fit(
            X.repeat(n_duplicates, axis=0), y.repeat(n_duplicates)
        )

    X_test, _, truth = draw_logistic(99)
    top, mean = compute_risk_ratios(fit_model, X_test, truth)
    assert 0.8 < top < 1.25
    assert mean == pytest.approx(1, abs=0.12)


def test_top_percentile_is_unbiased_with_2000_minority_rows():
    X_test, _, truth = GENERATORS["smooth"](20_000, np.random.default_rng(99))
    top_ratios = []
    for seed in range(12):
        model = make_model("default", 100, seed).fit(
            *generate_training_set("smooth", 2000, seed)[:2]
        )
        top_ratios.append(
            compare_with_posterior(model.predict_proba(X_test), truth)["top"]
        )
    # The standard deviation over seeds is 0.06, so this is four standard errors.
    assert np.mean(top_ratios) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("n_members", [5, 20, 100])
@pytest.mark.parametrize("data", ["smooth", "wide and noisy"])
def test_calibration_when_every_bag_samples_every_training_group(n_members, data):
    def fit_model(seed):
        X, y, _ = generate_training_set(data, 400, seed)
        return make_model("default", n_members, seed).fit(
            X, y, groups=np.arange(len(y)) % 20
        )

    X_test, _, truth = GENERATORS[data](20_000, np.random.default_rng(99))
    top, mean = compute_risk_ratios(fit_model, X_test, truth)
    # Five members overestimate the top on noisy data: over 40 seeds the median was 1.3
    # and the standard deviation 0.3, which is 0.17 for a median of five.
    assert 0.8 < top < (1.6 if (n_members, data) == (5, "wide and noisy") else 1.25)
    assert mean == pytest.approx(1, abs=0.12)


def test_calibration_with_survey_weights_from_1_to_1000():
    def fit_model(seed):
        X, y, truth = draw_logistic(seed, n_rows=200_000, intercept=-6)
        inclusion_probability = np.where((y == 1) | (truth[:, 1] > 0.02), 1, 0.001)
        is_sampled = (
            np.random.default_rng(50 + seed).random(len(y)) < inclusion_probability
        )
        return make_bagger(n_estimators=30).fit(
            X[is_sampled], y[is_sampled], 1 / inclusion_probability[is_sampled]
        )

    X_test, y_test, truth = draw_logistic(99, n_rows=50_000, intercept=-6)
    bayes_auc = roc_auc_score(y_test, truth[:, 1])
    assert (
        roc_auc_score(y_test, fit_model(0).predict_proba(X_test)[:, 1])
        > bayes_auc - 0.02
    )
    top, mean = compute_risk_ratios(fit_model, X_test, truth)
    assert 0.8 < top < 1.25
    assert mean == pytest.approx(1, abs=0.12)


@pytest.mark.parametrize("spacing", [0.5, 2])
def test_total_probability_of_classes_with_one_to_four_rows(spacing, rng):
    sizes = np.r_[2000, 500, 100, np.repeat([4, 3, 2, 1], 5)]
    centres = spacing * rng.normal(size=(len(sizes), 4))
    labels = np.arange(len(sizes))
    X, y, _ = draw_mixture(centres, np.ones(len(sizes)), sizes, labels, 0)
    X_test, y_test, _ = draw_mixture(
        centres, np.ones(len(sizes)), sizes, labels, 1, scale=10
    )
    proba = make_bagger(n_estimators=50).fit(X, y).predict_proba(X_test)
    assert proba[:, 3:].sum() / np.sum(y_test >= 3) == pytest.approx(1, abs=0.3)
