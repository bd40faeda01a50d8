"""The multinomial regression that fits the calibrator's slopes and intercepts."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from imbweight._calibration import fit_multinomial


def draw_labels(logits, rng):
    return (logits + rng.gumbel(size=logits.shape)).argmax(axis=0)


@pytest.mark.parametrize("scale", [1e-4, 1, 1e3])
def test_two_classes_agree_with_scikit_learn_at_any_scale(scale, rng):
    x = rng.normal(size=20_000)
    codes = draw_labels(np.array([0 * x, 2 * x - 3]), rng)
    weights = rng.random(len(x)) * 2
    slopes, intercepts = fit_multinomial(np.array([[0 * x, scale * x]]), codes, weights)
    # With weights this large, the default penalty is negligible.
    expected = LogisticRegression(tol=1e-9).fit(x[:, None], codes, 1e6 * weights)
    actual = slopes[0] * scale, intercepts[1] - intercepts[0]
    assert_allclose(actual, [expected.coef_[0, 0], expected.intercept_[0]], rtol=0.005)


@pytest.mark.slow
def test_slope_and_class_totals_are_recovered_for_300_classes(rng):
    log_scores = rng.normal(size=(300, 15_000))
    true_intercepts = rng.normal(size=300) / 2
    codes = draw_labels(1.5 * log_scores + true_intercepts[:, None], rng)
    slopes, intercepts = fit_multinomial(log_scores[None], codes, np.ones(len(codes)))
    assert slopes[0] == pytest.approx(1.5, rel=0.03)
    expected = softmax(slopes[0] * log_scores + intercepts[:, None], axis=0).sum(axis=1)
    assert_allclose(expected, np.bincount(codes), atol=0.6)


def test_uninformative_or_anticorrelated_ensembles_get_negligible_slopes(rng):
    log_scores = rng.normal(size=(3, 2, 20_000))
    codes = draw_labels(log_scores[0] - log_scores[2], rng)
    slopes, _ = fit_multinomial(log_scores, codes, np.ones(len(codes)))
    assert slopes.min() > 0
    assert slopes[0] / slopes.sum() > 0.95


def test_separable_classes_get_label_smoothing_of_half_a_row():
    codes = (np.arange(1000) < 9).astype(int)
    log_scores = np.array([[0.0 * codes, codes]])
    slopes, intercepts = fit_multinomial(log_scores, codes, np.ones(1000))
    proba = softmax(slopes[0] * log_scores[0] + intercepts[:, None], axis=0)[1]
    assert_allclose(proba[[0, -1]], [9.5 / 10, 0.5 / 992], rtol=0.01)
