"""The weighted sample of rows on which the calibrator is fitted."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from imbweight._calibration import CalibrationSample, WeightedSampler
from imbweight._data import make_target
from imbweight._splitting import assign_no_folds


@pytest.mark.parametrize("weighted", [False, True])
def test_subsample_is_unbiased_and_oversamples_large_errors(weighted, rng):
    y = np.arange(500_000) < 300
    errors = rng.random(len(y)) ** 30
    weights = rng.lognormal(size=len(y)) * (1 + 9 * errors) if weighted else None
    target = make_target(y, weights)
    sample = CalibrationSample.draw(
        assign_no_folds(target), target, np.array([240, 240]), rng
    )
    assert sample.exceeds_quotas
    sample = sample.subsample(errors[sample.rows], rng)

    assert_array_equal(sample.rows[sample.codes == 1], np.arange(300))
    is_majority = sample.codes == 0
    assert 2000 < is_majority.sum() <= 4200
    is_tail = errors > 0.5
    expected = np.average(is_tail, weights=weights)
    actual = np.average(
        is_tail[sample.rows[is_majority]], weights=sample.weights[is_majority]
    )
    assert actual == pytest.approx(expected, rel=0.07)
    assert is_tail[sample.rows[is_majority]].mean() > 4 * is_tail.mean()


def test_weighted_draws_match_inclusion_probabilities(rng):
    weights = np.r_[1e6, 500, rng.lognormal(size=200)]
    sampler = WeightedSampler(np.arange(202), weights, 20)
    assert_allclose(
        sampler.probabilities,
        np.r_[1, 1, 18 * weights[2:] / weights[2:].sum()].clip(max=1),
        atol=0.02,
    )
    draws = np.concatenate([sampler.draw(rng) for _ in range(3000)])
    assert len(draws) == 20 * 3000
    assert_allclose(
        np.bincount(draws, minlength=202) / 3000, sampler.probabilities, atol=0.035
    )
