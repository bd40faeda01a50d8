"""Approximate sample weights by repeating rows, for an estimator that takes none."""

import numpy as np
from numpy.typing import NDArray


def repeat_rows(weights: NDArray, class_rows: list[NDArray]) -> NDArray:
    """Return row indices whose frequencies approximate the weights, deterministically.

    Parameters
    ----------
    weights : ndarray of shape (n_samples,)
        The sample weights.
    class_rows : list of ndarray
        The row indices of each class.

    Returns
    -------
    ndarray of shape (n_samples,)
        Each index occurs the floor or the ceiling of its weight (scaled to mean 1)
        times, and every class occurs.
    """
    # The factor keeps integer weights just below the integer, so that a row can be
    # rounded down in favour of a class that would otherwise have no row.
    expected_counts = weights * ((1 - 1e-12) / weights.mean())
    class_totals = np.array([expected_counts[rows].sum() for rows in class_rows])
    class_counts = _round_class_totals(class_totals, len(weights))

    counts = expected_counts.astype(np.intp)
    for rows, class_count in zip(class_rows, class_counts, strict=True):
        n_remaining = class_count - counts[rows].sum()
        # It is negative if many small classes were rounded up at this one's expense.
        for _ in range(-n_remaining):
            counts[rows[counts[rows].argmax()]] -= 1
        # Systematic sampling of the fractional parts. The points are 1 apart and no
        # part exceeds 1, so no row is selected twice.
        cumulative = np.cumsum(expected_counts[rows] % 1)
        points = np.arange(n_remaining) + (cumulative[-1] - n_remaining + 1) / 2
        counts[rows[np.searchsorted(cumulative[:-1], points)]] += 1
    return np.repeat(np.arange(len(weights)), counts)


def _round_class_totals(class_totals: NDArray, n_rows: int) -> NDArray:
    """Round to positive integers that sum to `n_rows`, by largest remainder."""
    counts = np.maximum(class_totals.astype(np.intp), 1)
    while counts.sum() != n_rows:
        remainders = class_totals - counts
        if counts.sum() < n_rows:
            counts[remainders.argmax()] += 1
        else:
            counts[np.where(counts > 1, remainders, np.inf).argmin()] -= 1
    return counts
