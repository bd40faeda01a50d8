from contextlib import suppress

import numpy as np
import pytest
from known_models import draw_mixture
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from scipy.special import expit, logit, softmax

from imbweight import estimate_prior

CENTERS = np.array([(0, 0), (2, 0), (0, 2)])
SOURCE_PRIOR = np.array([0.9, 0.09, 0.01])


def draw_proba(prior, n_rows, seed, feature_shift=0):
    """Return the posteriors under `SOURCE_PRIOR` of rows drawn with `prior`."""
    n_classes = len(prior)
    centers = CENTERS[:n_classes]
    class_sizes = np.random.default_rng(seed).multinomial(n_rows, prior)
    X, _, _ = draw_mixture(
        centers, [1] * n_classes, class_sizes + 1, range(n_classes), seed
    )
    squared_distances = ((X[:, None] + feature_shift - centers) ** 2).sum(axis=2)
    return softmax(np.log(SOURCE_PRIOR[:n_classes]) - squared_distances / 2, axis=1)


def draw_reference(n_classes, n_rows=50_000, seed=999):
    prior = SOURCE_PRIOR[:n_classes] / SOURCE_PRIOR[:n_classes].sum()
    return draw_proba(prior, n_rows, seed)


def draw_imbalanced_proba(rng, n_rows, prevalence=0.005, drifted_fraction=0.0):
    """Return posteriors for a prevalence of 0.5%; drifted rows have higher scores."""
    x = rng.normal(size=n_rows) + 2 * (rng.random(n_rows) < prevalence)
    x[: int(drifted_fraction * n_rows)] += 3
    risk = expit(2 * x - 2 + logit(0.005))
    return np.c_[1 - risk, risk]


def test_estimate_maximizes_likelihood():
    proba = draw_proba([0.7, 0.3], 2000, 0)
    reference = draw_reference(2)
    expected = minimize_scalar(
        lambda p: -np.log(proba @ ([1 - p, p] / reference.mean(axis=0))).sum(),
        bounds=(0, 1),
        options={"xatol": 1e-9},
    ).x
    prior = estimate_prior(proba, reference)
    assert_allclose(prior, [1 - expected, expected], atol=1e-6)


def test_multiclass_prior_is_recovered():
    expected = [0.5, 0.1, 0.4]
    prior = estimate_prior(draw_proba(expected, 20_000, 0), draw_reference(3))
    assert_allclose(prior, expected, atol=0.015)


@pytest.mark.parametrize(
    ("prior", "n_rows"),
    [([0.99, 0.01], 2000), ([0.6, 0.4], 2000), ([0.7, 0.2, 0.1], 6000)],
    ids=str,
)
def test_label_shift_is_accepted_with_small_samples(prior, n_rows):
    n_rejected = 0
    for seed in range(60):
        reference = draw_reference(len(prior), n_rows, 100 + seed)
        try:
            estimate_prior(draw_proba(prior, n_rows, seed), reference)
        except ValueError:
            n_rejected += 1
    assert n_rejected <= 2


@pytest.mark.parametrize("feature_shift", [-0.3, 0.3])
def test_covariate_shift_raises(feature_shift):
    proba = draw_proba([0.9, 0.1], 20_000, 0, feature_shift)
    with pytest.raises(ValueError, match="Recalibrate on fresh labels"):
        estimate_prior(proba, draw_reference(2))


@pytest.mark.slow
def test_significant_but_small_covariate_shift_is_accepted():
    proba = draw_proba([0.8, 0.2], 500_000, 0, feature_shift=0.02)
    prior = estimate_prior(proba, draw_reference(2, 500_000))
    assert prior[1] == pytest.approx(0.2, rel=0.05)


def draw_logistic_proba(rng, n_rows, feature_shift=0.0):
    """Return the posteriors of a weak model, whose prevalence is 4.5% without drift."""
    risk = expit(rng.normal(size=n_rows) + feature_shift - 3.5)
    return np.c_[1 - risk, risk]


@pytest.mark.parametrize("feature_shift", [0.05, 0.1])
def test_undetectable_covariate_shift_raises(feature_shift, rng):
    # The maximum likelihood estimate is up to 2.5 times the prevalence, and the
    # histogram test rarely detects the drift.
    for _ in range(20):
        proba = draw_logistic_proba(rng, 5000, feature_shift)
        with pytest.raises(ValueError, match=r"cannot identify|have drifted"):
            estimate_prior(proba, draw_logistic_proba(rng, 20_000))


def test_label_shift_of_weak_model_is_accepted_with_large_samples(rng):
    proba = draw_logistic_proba(rng, 500_000)
    y = rng.random(len(proba)) < proba[:, 1]
    mask = y | (rng.random(len(y)) < 0.3)
    prior = estimate_prior(proba[mask], draw_logistic_proba(rng, 200_000))
    assert prior[1] == pytest.approx(y[mask].mean(), rel=0.1)


def test_small_covariate_shift_of_multiclass_scores_raises_or_has_small_bias():
    reference = draw_reference(3, 20_000)
    estimates = []
    for seed in range(20):
        with suppress(ValueError):
            proba = draw_proba(SOURCE_PRIOR, 3000, seed, feature_shift=0.1)
            estimates.append(estimate_prior(proba, reference))
    assert all(np.all(estimate < 1.6 * SOURCE_PRIOR) for estimate in estimates)
    unshifted = estimate_prior(draw_proba(SOURCE_PRIOR, 20_000, 0), reference)
    # The standard errors are 0.002 to 0.004.
    assert_allclose(unshifted, SOURCE_PRIOR, atol=0.01)


def test_absent_class_has_positive_prior():
    prior = estimate_prior(draw_proba([1, 0], 2000, 1), draw_reference(2))
    assert 0 < prior[1] < 0.01


@pytest.mark.parametrize(
    "reference",
    [[0.9, 0.1], {0: 0.9, 1: 0.1}, [[0.5, 0.6]], [[0.2, 0.3, 0.5]], [[1, 0]]],
)
def test_invalid_reference_raises(reference):
    with pytest.raises(ValueError, match="reference"):
        estimate_prior([[0.5, 0.5]], reference)


@pytest.mark.parametrize("columns", [[0, 1], [1, 0]], ids=str)
def test_drift_tolerance_is_relative_to_prevalence(columns, rng):
    reference = draw_imbalanced_proba(rng, 100_000)[:, columns]
    drifted = draw_imbalanced_proba(rng, 100_000, drifted_fraction=0.01)[:, columns]
    with pytest.raises(ValueError, match="Recalibrate on fresh labels"):
        estimate_prior(drifted, reference)
    shifted = draw_imbalanced_proba(rng, 100_000, prevalence=0.025)[:, columns]
    # The standard error is about 5%.
    assert estimate_prior(shifted, reference).min() == pytest.approx(0.025, rel=0.15)


def test_small_reference_raises(rng):
    for _ in range(20):
        proba = draw_imbalanced_proba(rng, 20_000)
        with pytest.raises(ValueError, match="cannot identify the prior"):
            estimate_prior(proba, draw_imbalanced_proba(rng, 5000))


def test_constant_scores_raise():
    with pytest.raises(ValueError, match="cannot identify the prior"):
        estimate_prior([[0.9, 0.1]] * 1000, [[0.9, 0.1]] * 1000)
