"""Map a fold's held-out scores to the scale of the refitted model."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from .priors import compute_finite_log_odds

# Scores are matched in quantile bins that narrow towards both tails.
_BIN_QUANTILES = expit(np.arange(-14, 14.1, 0.5))
_MIN_BIN_ROWS = 5


def transfer_scores(
    held_out_scores: NDArray, fold_scores: NDArray, refit_scores: NDArray
) -> NDArray:
    """Estimate the refitted model's out-of-sample scores, by quantile mapping.

    Two fits can rank rows alike and still be calibrated differently, especially in the
    upper tail. Both were trained on the fold's training rows, so their quantiles on
    those rows correspond.

    Parameters
    ----------
    held_out_scores : ndarray of shape (n_test,)
        The fold model's probabilities for its test rows.
    fold_scores, refit_scores : ndarray of shape (n_train,)
        The fold model's and the refitted model's probabilities for its training rows.

    Returns
    -------
    ndarray of shape (n_test,)
        `held_out_scores` on the scale of the refitted model.
    """
    if np.isin(held_out_scores, refit_scores).mean() > 0.9:
        # Discrete scores, such as fractions of votes or neighbours, share one scale.
        return held_out_scores
    n_rows = len(fold_scores)
    edges = np.round(_BIN_QUANTILES * n_rows / _MIN_BIN_ROWS).astype(int)
    edges *= _MIN_BIN_ROWS
    starts = np.unique(np.r_[0, edges[edges <= n_rows - _MIN_BIN_ROWS]])
    bin_sizes = np.diff(starts, append=n_rows)

    def average_bins(scores: NDArray) -> NDArray:
        log_odds = compute_finite_log_odds(np.sort(scores))
        return np.add.reduceat(log_odds, starts) / bin_sizes

    # Tied bins are merged, because interpolation requires increasing knots.
    knots, knot_indices = np.unique(
        average_bins(fold_scores).round(9), return_inverse=True
    )
    mapped_knots = np.bincount(knot_indices, average_bins(refit_scores) * bin_sizes)
    mapped_knots /= np.bincount(knot_indices, bin_sizes)
    log_odds = compute_finite_log_odds(held_out_scores)
    scores = expit(log_odds + np.interp(log_odds, knots, mapped_knots - knots))

    # With discrete features, new rows repeat the training rows' scores. Interpolation
    # would split those ties, whose rows a threshold can only include together.
    sorted_scores = np.sort(fold_scores)
    first_ranks = sorted_scores.searchsorted(held_out_scores, "left")
    end_ranks = sorted_scores.searchsorted(held_out_scores, "right")
    is_tied = end_ranks > first_ranks
    ranks = np.random.default_rng(0).integers(first_ranks[is_tied], end_ranks[is_tied])
    scores[is_tied] = np.sort(refit_scores)[ranks]
    return scores
