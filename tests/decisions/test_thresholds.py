from contextlib import suppress

import numpy as np
import pytest
from scipy.special import expit, logit
from scipy.stats import norm

from imbweight._decisions import ScoredRows, choose_threshold

pytestmark = pytest.mark.filterwarnings("ignore:.*too few to meet")
TARGETS = {"recall": 0.8, "precision": 0.3, "alert_rate": 0.02, "specificity": 0.95}
N_ROWS = 4000


def simulate_precision_target(
    n_positives, n_negatives, negative_weight, separation, target, confidence, n_draws
):
    """Return the true and the estimated precision of each draw that is accepted."""
    y = np.arange(n_positives + n_negatives) < n_positives
    weights = np.where(y, 1.0, negative_weight)
    results = []
    for seed in range(n_draws):
        x = np.random.default_rng(seed).normal(size=len(y)) + separation * y
        rows = ScoredRows(expit(x - 3), y, weights, None)
        with suppress(ValueError):
            choice = choose_threshold(rows, "precision", target, confidence)
            cutoff = logit(choice.threshold) + 3
            true_positives = n_positives * norm.sf(cutoff - separation)
            false_positives = n_negatives * negative_weight * norm.sf(cutoff)
            precision = true_positives / (true_positives + false_positives)
            results.append((precision, choice.achieved["precision"]))
    return np.reshape(results, (-1, 2)).T


def test_precision_confidence_holds_without_sampled_false_positives():
    actual, _ = simulate_precision_target(500, 4500, 111, 2, 0.5, 0.9, 100)
    # At most 10% of the draws may be accepted and miss the target.
    assert np.sum(actual < 0.5) <= 10


def test_attainable_precision_holds_with_subsampled_negatives():
    actual, estimated = simulate_precision_target(500, 4500, 20, 3, 0.3, 0.9, 100)
    assert len(actual) >= 90
    # Over 100 draws, a fraction of 0.9 has a standard error of 0.03.
    assert np.mean(actual >= 0.3) >= 0.84
    assert estimated.mean() == pytest.approx(actual.mean(), rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("target", "confidence"), [(0.3, None), (0.2, 0.9)])
def test_achieved_precision_corrects_selection_bias(target, confidence):
    actual, estimated = simulate_precision_target(
        100, 1900, 1, 1, target, confidence, 500
    )
    assert 50 < len(actual) < 300
    # The held-out precision is about 30% too high. The standard errors are 2%.
    assert estimated.mean() == pytest.approx(actual.mean(), rel=0.1)


@pytest.mark.parametrize(("separation", "target"), [(1.5, 0.5), (1, 0.2)])
def test_achieved_recall_under_precision_target_with_50_events(separation, target):
    actual = []
    estimated = []
    for seed in range(200):
        rng = np.random.default_rng(seed)
        y = rng.random(1000) < 0.05
        rows = ScoredRows(expit(rng.normal(size=1000) + separation * y), y, None, None)
        with suppress(ValueError):
            choice = choose_threshold(rows, "precision", target, None)
            actual.append(norm.sf(logit(choice.threshold) - separation))
            estimated.append(choice.achieved["recall"])
    assert len(actual) > 80
    # The held-out recall is 28% too high. The standard error of the ratio is 3%.
    assert np.mean(estimated) == pytest.approx(np.mean(actual), rel=0.1)


def draw_time_series(rng, effect_scale, n_regimes=20):
    """Return scores and labels in time order, with random effects for each regime."""
    regimes = np.arange(N_ROWS) * n_regimes // N_ROWS
    effects = effect_scale * rng.normal(size=(3, n_regimes))[:, regimes]
    risk_effect, separation_effect, score_effect = effects
    y = rng.random(N_ROWS) < expit(risk_effect - 3.2)
    x = rng.normal(size=N_ROWS) + y * (2 + 0.6 * separation_effect) + 0.4 * score_effect
    return expit(2 * x - 5), y


def make_scored_rows(scores, y, n_periods):
    return ScoredRows(scores, y, None, None, np.arange(N_ROWS) * n_periods // N_ROWS)


def simulate_later_metric(metric, effect_scale, n_periods, n_draws):
    """Return `metric` on a later time series, for each draw that is accepted."""
    results = []
    for seed in range(n_draws):
        rng = np.random.default_rng(seed)
        rows = make_scored_rows(*draw_time_series(rng, effect_scale), n_periods)
        later_scores, later_y = draw_time_series(rng, effect_scale)
        with suppress(ValueError):
            choice = choose_threshold(rows, metric, TARGETS[metric], 0.9)
            is_alert = later_scores >= choice.threshold
            metrics = {
                "recall": is_alert[later_y].mean(),
                "precision": later_y[is_alert].sum() / max(is_alert.sum(), 1),
                "alert_rate": is_alert.mean(),
                "specificity": 1 - is_alert[~later_y].mean(),
            }
            results.append(metrics[metric])
    assert len(results) >= 0.85 * n_draws
    return np.array(results)


@pytest.mark.slow
@pytest.mark.parametrize("metric", TARGETS)
def test_confidence_holds_in_later_period_with_regime_effects(metric):
    sign = -1 if metric == "alert_rate" else 1
    without_periods = simulate_later_metric(metric, 1, n_periods=1, n_draws=200)
    with_periods = simulate_later_metric(metric, 1, n_periods=10, n_draws=200)
    # The standard errors are about 0.03.
    assert np.mean(sign * without_periods >= sign * TARGETS[metric]) < 0.75
    assert np.mean(sign * with_periods >= sign * TARGETS[metric]) >= 0.8


@pytest.mark.parametrize("metric", TARGETS)
def test_periods_add_small_nonnegative_margin_for_independent_rows(metric):
    sign = -1 if metric == "alert_rate" else 1
    without_periods = simulate_later_metric(metric, 0, n_periods=1, n_draws=50)
    with_periods = simulate_later_metric(metric, 0, n_periods=10, n_draws=50)
    assert 0 <= sign * (with_periods.mean() / without_periods.mean() - 1) < 0.1


def test_threshold_is_below_all_positives_of_single_period():
    scores, y = draw_time_series(np.random.default_rng(0), 0)
    rows = ScoredRows(scores, y, None, None, np.where(y, 0, np.arange(len(y)) % 5))
    assert choose_threshold(rows, "recall", 0.8, 0.9).threshold < scores[y].min()


def test_margin_accounts_for_regimes_longer_than_periods():
    def compute_mean_threshold(n_periods):
        thresholds = []
        for seed in range(40):
            series = draw_time_series(np.random.default_rng(seed), 1, n_regimes=5)
            rows = make_scored_rows(*series, n_periods)
            thresholds.append(choose_threshold(rows, "specificity", 0.95, 0.9)[0])
        return logit(thresholds).mean()

    baseline = compute_mean_threshold(1)
    long_period_margin = compute_mean_threshold(5) - baseline
    short_period_margin = compute_mean_threshold(20) - baseline
    # A delete-one jackknife of the short periods would underestimate the margin.
    assert short_period_margin > 0.6 * long_period_margin
