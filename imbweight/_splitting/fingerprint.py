"""Detect whether rows were used for training, without storing the training rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from .._data import Target, convert_to_numbers, hash_rows, take_rows

# The fingerprint is a bottom-k sketch: this many of the smallest 32-bit row hashes.
_SKETCH_SIZE = 256
# An overlap of up to this fraction of the rows has a negligible effect on a threshold.
_MAX_OVERLAP_FRACTION = 0.05
_SIGNIFICANCE_LEVEL = 1e-4


def compute_fingerprint(
    X: Any, target: Target, groups: NDArray | None
) -> dict[str, Any]:
    """Return a sketch of the minority class's rows.

    Parameters
    ----------
    X : array-like, sparse matrix or table of shape (n_samples, n_features)
        The training rows.
    target : Target
        Their labels.
    groups : ndarray of shape (n_samples,) or None
        The index of each row's group.

    Returns
    -------
    dict
        "class" is the minority class's code, "sketch" the smallest row hashes, and
        "chance" the probability that a new row equals a training row. These keys are
        part of the saved format.
    """
    rows = np.flatnonzero(target.codes == target.minority_class)
    hashes = _compute_short_hashes(X, rows)
    # Equal rows in different groups estimate how often new rows will be equal too.
    row_groups = rows if groups is None else groups[rows]
    distinct_pairs = np.unique(np.column_stack([hashes, row_groups]), axis=0)
    distinct_hashes, group_counts = np.unique(distinct_pairs[:, 0], return_counts=True)
    match_probability = group_counts[group_counts > 1].sum() / group_counts.sum()
    return {
        "class": target.minority_class,
        "sketch": distinct_hashes[:_SKETCH_SIZE].astype(np.uint32),
        "chance": float(match_probability),
    }


def matches_fingerprint(fingerprint: dict[str, Any], X: Any, target: Target) -> bool:
    """Return whether significantly more rows match `fingerprint` than new rows would.

    This is a one-sided binomial test on the hashes within the sketch's range.
    """
    sketch = fingerprint["sketch"]
    rows = np.flatnonzero(target.codes == fingerprint["class"])
    hashes = np.unique(_compute_short_hashes(X, rows))
    if len(sketch) == _SKETCH_SIZE:
        hashes = hashes[hashes <= sketch[-1]]
    n_matches = np.count_nonzero(np.isin(hashes, sketch))
    null_probability = min(fingerprint["chance"] + _MAX_OVERLAP_FRACTION, 1)
    p_value = bdtrc(n_matches - 1, len(hashes), null_probability)
    return bool(p_value < _SIGNIFICANCE_LEVEL)


def _compute_short_hashes(X: Any, rows: NDArray) -> NDArray:
    """Return the upper 32 bits of the hash of each of these rows."""
    if len(rows) == 0:
        return rows
    # Hash float32 values, so that a round trip through a file or dtype has no effect.
    with np.errstate(over="ignore"):
        values = convert_to_numbers(take_rows(X, rows)).astype(np.float32)
    hashes = hash_rows(values, np.arange(len(rows)))
    return (hashes >> np.uint64(32)).astype(np.int64)
