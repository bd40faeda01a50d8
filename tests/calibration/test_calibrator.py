"""The calibrator, on scores with a known relation to the true probabilities."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit, softmax

from imbweight import correct_proba
from imbweight._calibration import (
    CalibrationSample,
    Calibrator,
    OutOfBagScores,
    fit_curve,
)

TEST_SCORES = np.array([-1.0, 0, 1, 2])


@pytest.mark.parametrize("n_classes", [2, 4])
def test_unfitted_calibrator_equals_the_sampling_rate_correction(n_classes, rng):
    q = rng.dirichlet(np.ones(n_classes), 50)
    rates = rng.random(n_classes)
    actual = Calibrator.from_rates(rates, np.zeros(n_classes), 0).predict_proba([q.T])
    assert_allclose(actual, correct_proba(q, rates))


@pytest.mark.parametrize("noise", [0, 0.5, 1.5])
def test_curve_is_not_attenuated_by_noisy_held_out_scores(noise, rng):
    ensemble_scores = rng.normal(size=200_000)
    is_minority = rng.random(len(ensemble_scores)) < expit(1.5 * ensemble_scores - 4)
    held_out = ensemble_scores + noise * rng.normal(size=len(ensemble_scores))
    # A minority row has no unbiased ensemble score, so the fit must not read one.
    out_of_bag = np.where(is_minority, np.nan, ensemble_scores)
    curve = fit_curve(held_out, out_of_bag, is_minority, np.ones(len(ensemble_scores)))
    # At the highest noise, a naive regression on held_out has slope 0.4.
    assert_allclose(np.interp(TEST_SCORES, *curve), 1.5 * TEST_SCORES - 4, atol=0.25)


@pytest.mark.parametrize(
    "true_log_odds",
    [
        lambda s: 3 * np.tanh(s) - 4,
        lambda s: np.maximum(s, 0) * 2 - 4,
        lambda s: -2 - (s - 1) ** 2 / 2,
    ],
    ids=["saturating", "hinge", "non-monotonic"],
)
def test_curve_recovers_nonlinear_log_odds_from_a_large_sample(true_log_odds, rng):
    scores = rng.normal(size=200_000)
    is_minority = rng.random(len(scores)) < expit(true_log_odds(scores))
    curve = fit_curve(scores, scores, is_minority, np.ones(len(scores)))
    assert_allclose(
        np.interp(TEST_SCORES, *curve), true_log_odds(TEST_SCORES), atol=0.25
    )


def test_curve_is_rarely_decreasing_for_monotonic_log_odds(rng):
    is_decreasing = []
    for _ in range(40):
        scores = 1.5 * rng.normal(size=3000) - 4
        is_minority = rng.random(len(scores)) < expit(scores)
        _, values = fit_curve(scores, scores, is_minority, np.ones(len(scores)))
        is_decreasing.append(np.diff(values).min() < 0)
    assert np.mean(is_decreasing) <= 0.05


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("temperature", [1, 50])
def test_scaled_scores_from_a_subsample_are_calibrated(n_classes, temperature, rng):
    logits = rng.normal(size=(n_classes, 100_000)) - 2 * np.arange(n_classes)[:, None]
    codes = (logits + rng.gumbel(size=logits.shape)).argmax(axis=0)
    q = softmax(logits / temperature, axis=0)
    rows = np.flatnonzero((codes > 0) | (rng.random(len(codes)) < 0.3))
    sample = CalibrationSample(rows, codes[rows], np.ones(len(rows)), None)
    unfitted = Calibrator.from_rates(np.ones(n_classes), np.zeros(n_classes), 0)
    fitted = unfitted.fit(
        [OutOfBagScores(q[:, rows], q[:, rows])],
        sample,
        np.bincount(codes) / len(codes),
    )
    errors = logit(fitted.predict_proba([q])) - logit(softmax(logits, axis=0).T)
    assert np.median(np.abs(errors)) < 0.05
    assert fitted.slopes[0, 0] == pytest.approx(temperature, rel=0.05)
