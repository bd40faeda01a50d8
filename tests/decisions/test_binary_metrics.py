import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from imbweight._decisions import SCORES, compute_score_intervals


def draw_predictions(rng, design, n_rows=2500):
    """Return the arguments of `compute_score_intervals`, for a prevalence of 2%."""
    prevalence = 0.02
    noise = rng.normal(size=n_rows)
    weights = None
    groups = None
    if design == "groups":
        # Group effects change the risk and the scores, but not their marginals.
        groups = np.arange(n_rows) % 20
        prevalence = 0.02 * rng.gamma(2, 0.5, 20)[groups]
    y = rng.random(n_rows) < prevalence
    if design == "groups":
        noise = 0.8**0.5 * noise + 0.2**0.5 * rng.normal(size=(20, 2))[groups, y * 1]
    risk = expit(1.5 * (noise + 1.5 * y) - 5)
    if design in ("subsampled", "importance"):
        negative_rate = 0.1 if design == "subsampled" else (8 * risk).clip(0.05, 1)
        sampling_rates = np.where(y, 1, negative_rate)
        is_sampled = rng.random(n_rows) < sampling_rates
        y = y[is_sampled]
        risk = risk[is_sampled]
        weights = 1 / sampling_rates[is_sampled]
    return y, risk, weights, groups


def compute_sklearn_scores(y, risk, weights=None):
    base_rate = np.full(len(y), np.average(y, weights=weights))
    baseline_loss = log_loss(y, base_rate, sample_weight=weights)
    return [
        roc_auc_score(y, risk, sample_weight=weights),
        average_precision_score(y, risk, sample_weight=weights),
        log_loss(y, risk, sample_weight=weights) / baseline_loss,
    ]


def compute_interval_matrix(*args):
    """Return one row of (value, low, high) for each of `SCORES`."""
    intervals = compute_score_intervals(*args)
    return np.array([intervals[name] for name in SCORES])


@pytest.fixture(scope="module")
def population_scores():
    y, risk, _, _ = draw_predictions(np.random.default_rng(1), "rows", 10**6)
    return compute_sklearn_scores(y, risk)


@pytest.mark.slow
@pytest.mark.parametrize("design", ["rows", "groups", "subsampled", "importance"])
def test_interval_coverage_with_50_events(design, population_scores, rng):
    draws = [
        compute_interval_matrix(*draw_predictions(rng, design)) for _ in range(1000)
    ]
    _, low, high = np.transpose(draws, (2, 0, 1))
    coverage = np.mean((low < population_scores) & (population_scores < high), axis=0)
    # Over 1,000 draws, a coverage of 0.95 has a standard error of 0.007.
    assert_allclose(coverage, 0.95, atol=0.03)


def test_values_match_sklearn_with_ties_and_zero_weights(rng):
    y, risk, _, groups = draw_predictions(rng, "groups")
    risk = risk.round(2).clip(0.001)
    weights = rng.integers(3, size=len(y))
    intervals = compute_interval_matrix(y, risk, weights, groups)
    assert_allclose(intervals[:, 0], compute_sklearn_scores(y, risk, weights))
    assert_allclose(compute_interval_matrix(y, risk, weights * 1e9, groups), intervals)


@pytest.mark.slow
def test_interval_widths_match_bootstrap(rng):
    y, risk, _, _ = draw_predictions(rng, "rows", 20_000)
    risk = risk.round(2).clip(0.001)
    bootstrap_values = [
        compute_interval_matrix(y, risk, rng.poisson(size=len(y)))[:, 0]
        for _ in range(400)
    ]
    value, _, high = compute_interval_matrix(y, risk).T
    expected_margins = 1.96 * logit(bootstrap_values).std(axis=0)
    # A standard deviation from 400 draws has a relative standard error of 3.5%.
    assert_allclose(logit(high) - logit(value), expected_margins, rtol=0.12)


def test_duplicates_within_groups_do_not_change_intervals(rng):
    y, risk, _, _ = draw_predictions(rng, "rows")
    indices = np.arange(len(y)).repeat(5)
    assert_allclose(
        compute_interval_matrix(y[indices], risk[indices], None, indices),
        compute_interval_matrix(y, risk),
    )


@pytest.mark.filterwarnings("error")
@given(
    st.lists(
        st.tuples(
            st.booleans(),
            st.sampled_from([0, 1e-300, 0.3, 0.5, 1]),
            st.sampled_from([0, 1e-200, 1, 1e100]),
            st.integers(0, 3),
        ),
        max_size=8,
    )
)
def test_degenerate_input_neither_raises_nor_warns(rows):
    y, risk, weights, groups = np.reshape(rows, (-1, 4)).T
    value, low, high = compute_interval_matrix(y, risk, weights, groups.astype(int)).T
    assert not np.any((low > value + 1e-9) | (high < value * (1 - 1e-9)))


def test_interval_is_nan_for_one_event_or_perfect_ranking():
    risk = np.linspace(0.1, 0.9, 10)
    assert np.isnan(compute_interval_matrix(np.arange(10) == 7, risk)[:, 1:]).all()
    perfect_intervals = compute_interval_matrix(risk > 0.6, risk)[:2]
    assert_allclose(perfect_intervals, [[1, np.nan, np.nan]] * 2)
    assert np.isnan(compute_interval_matrix(risk > 1, risk)).all()
