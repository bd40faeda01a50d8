import numpy as np
import pandas as pd
import pytest
from known_models import draw_mixture
from numpy.testing import assert_allclose

from imbweight import correct_proba

CLUSTERS = [(0, 0), (2, 0), (0, 2)], [1, 1, 1]


def test_binary_correction_matches_closed_form():
    risk = np.linspace(0, 1, 11)
    rate = 1 / 15
    expected = risk / (risk + (1 - risk) / rate)
    assert_allclose(correct_proba(np.c_[1 - risk, risk], [rate, 1])[:, 1], expected)


def test_multiclass_correction_matches_posterior():
    X, _, posterior = draw_mixture(*CLUSTERS, [900, 90, 10], [0, 1, 2], 0)
    balanced = np.exp(-((X[:, None] - CLUSTERS[0]) ** 2).sum(axis=2) / 2)
    balanced /= balanced.sum(axis=1, keepdims=True)
    assert_allclose(correct_proba(balanced, [1 / 90, 1 / 9, 1]), posterior)


@pytest.mark.parametrize(
    ("proba", "rates", "message"),
    [
        ([0.2, 0.8], [1, 1], "one column for each"),
        ([[0.2, 0.8]], [1, 1, 1], "each of the 2"),
        ([[0.2, 0.8]], {0: 1, 1: 1}, "sequence"),
        ([[0.2, 0.8]], [0, 1], "positive"),
        ([[-0.2, 1.2]], [1, 1], ">= 0"),
        ([[np.nan, 1]], [1, 1], ">= 0"),
        ([[0, 0]], [1, 1], "sum to 1"),
    ],
)
def test_invalid_input_raises(proba, rates, message):
    with pytest.raises(ValueError, match=message):
        correct_proba(proba, rates)


def test_series_with_unsorted_index_raises():
    rates = pd.Series(["good"] * 9 + ["bad"]).value_counts(normalize=True)
    with pytest.raises(ValueError, match="sort_index"):
        correct_proba([[0.1, 0.9]], rates)
    assert_allclose(correct_proba([[0.1, 0.9]], rates.sort_index()), 0.5)
