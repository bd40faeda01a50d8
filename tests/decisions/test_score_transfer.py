import numpy as np
from numpy.testing import assert_allclose
from scipy.special import expit

from imbweight._decisions import transfer_scores


def test_offset_in_log_odds_is_recovered(rng):
    train_log_odds = rng.normal(-3, 1, 5000)
    test_log_odds = rng.normal(-3, 1, 1000)
    scores = transfer_scores(
        expit(test_log_odds), expit(train_log_odds), expit(train_log_odds + 1)
    )
    assert_allclose(scores, expit(test_log_odds + 1))


def test_tied_scores_map_to_ties_of_refitted_model(rng):
    fold_values = np.sort(rng.random(50))
    refit_values = np.sort(rng.random(50))
    train_patterns = rng.integers(50, size=5000)
    test_patterns = rng.integers(50, size=1000)
    scores = transfer_scores(
        fold_values[test_patterns],
        fold_values[train_patterns],
        refit_values[train_patterns],
    )
    assert_allclose(scores, refit_values[test_patterns])
