"""Sample the rows to score out of bag, at a cost linear in the minority count."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._data import Target
from .._splitting import FoldAssignment

# A class's quota is ten times its rows in a bag, within these bounds, which are divided
# among the classes. Very large bags raise the upper bound.
_SAMPLE_SIZE_BOUNDS = 4_000, 20_000
_CANDIDATES_PER_ROW = 6
# With hundreds of classes, the sample shrinks to bound the (class, row) score matrix.
_MAX_SCORE_COUNT = 4_000_000
_MIN_CLASS_ROWS = 5
# The fast weighted draw may return up to this fraction fewer rows than requested.
_MAX_SHORTFALL = 0.01


def sample_uniformly(rows: NDArray, size: int, rng: np.random.Generator) -> NDArray:
    """Return `size` of `rows`, drawn without replacement, in random order."""
    return rows[rng.choice(len(rows), size, replace=False)]


def compute_inclusion_probabilities(
    weights: NDArray, size: float, max_probability: float = 1
) -> NDArray:
    """Return probabilities that are proportional to `weights` and sum to `size`.

    Those that would exceed `max_probability` are capped, and the others rescaled.
    """
    if size >= max_probability * len(weights):
        return np.full(len(weights), min(size / len(weights), 1))
    is_capped = np.zeros(len(weights), dtype=bool)
    while True:
        remaining_size = size - max_probability * np.count_nonzero(is_capped)
        rescaled = weights * remaining_size / weights.sum(where=~is_capped)
        probabilities = np.where(is_capped, max_probability, rescaled)
        if probabilities.max() <= max_probability + 1e-9:
            return np.minimum(probabilities, max_probability)
        is_capped |= probabilities > max_probability


class WeightedSampler:
    """Draw rows without replacement, with probabilities proportional to weight.

    This is systematic sampling (Madow, 1949): one point is drawn in each unit interval
    of the cumulative inclusion probabilities.

    Parameters
    ----------
    rows, weights : ndarray of shape (n_rows,)
        The row indices and their weights.
    size : int
        The approximate number of rows in a draw.
    max_probability : float, default=1
        The upper bound on an inclusion probability.

    Attributes
    ----------
    probabilities : ndarray of shape (n_rows,)
        The inclusion probability of each row.
    """

    def __init__(
        self, rows: NDArray, weights: NDArray, size: int, max_probability: float = 1
    ) -> None:
        self.probabilities = compute_inclusion_probabilities(
            weights, size, max_probability
        )
        self._rows = rows
        self._size = min(size, len(rows))
        self._boundaries = np.cumsum(self.probabilities)[:-1]
        # An upper bound on the expected number of rows that two points both select.
        self._max_collisions = np.sum(self.probabilities**2) / 4

    def draw(self, rng: np.random.Generator) -> NDArray:
        """Return the row indices of one draw, in random order."""
        interval_starts = np.arange(self._size)
        if self._max_collisions < _MAX_SHORTFALL * self._size:
            points = interval_starts + rng.random(self._size)
            indices = np.searchsorted(self._boundaries, points)
            unique_indices = indices[np.diff(indices, prepend=-1) > 0]
            return rng.permutation(self._rows[unique_indices])
        # Points exactly 1 apart never collide, but require shuffling all rows.
        order = rng.permutation(len(self._rows))
        boundaries = np.cumsum(self.probabilities[order])[:-1]
        indices = np.searchsorted(boundaries, interval_starts + rng.random())
        return self._rows[order[indices]]


@dataclass(frozen=True)
class OutOfBagScores:
    """Two means of the members' scores, for each row of a calibration sample.

    Attributes
    ----------
    held_out : ndarray of shape (n_classes, n_rows)
        The mean over the members that held out the row's fold; NaN if there are none.
        It exists for every class, but is noisy, since it uses a fifth of the members.
    out_of_bag : ndarray of shape (n_classes, n_rows)
        The mean over all members whose bag excludes the row. For a majority row those
        are nearly all members, so it estimates the mean that a new row would get.
    """

    held_out: NDArray
    out_of_bag: NDArray


@dataclass(frozen=True)
class CalibrationSample:
    """All rows of the small classes, and a weighted sample of the large ones.

    Sampling has two phases: `draw` selects random candidates, and `subsample` keeps
    the most informative of them.

    Attributes
    ----------
    rows : ndarray of shape (n_rows,)
        Sorted row indices.
    codes : ndarray of shape (n_rows,)
        Their class indices.
    weights : ndarray of shape (n_rows,)
        ``sample_weight / inclusion_probability``, up to a factor for each class.
    quotas : ndarray of shape (n_classes,)
        The expected number of rows of each class that `subsample` keeps.
    """

    rows: NDArray
    codes: NDArray
    weights: NDArray
    quotas: NDArray

    @classmethod
    def draw(
        cls,
        folds: FoldAssignment,
        target: Target,
        bag_sizes: NDArray,
        rng: np.random.Generator,
    ) -> CalibrationSample:
        """Draw several times each class's quota, given its rows in a bag."""
        n_classes = len(bag_sizes)
        bounds = np.minimum(_SAMPLE_SIZE_BOUNDS, _MAX_SCORE_COUNT // n_classes)
        min_quota, max_quota = bounds // (n_classes - 1)
        max_quotas = np.maximum(
            max(max_quota, _MIN_CLASS_ROWS), 6 * bag_sizes // n_classes
        )
        quotas = np.clip(10 * bag_sizes, min_quota, max_quotas)

        rows_by_class = []
        weights_by_class = []
        for code in folds.order:
            class_rows = folds.class_rows[code]
            size = _CANDIDATES_PER_ROW * max_quotas[code]
            if target.weights is None:
                rows = class_rows
                if len(class_rows) > size:
                    rows = sample_uniformly(class_rows, size, rng)
                weights = np.ones(len(rows))
            else:
                class_weights = target.weights[class_rows]
                sampler = WeightedSampler(class_rows, class_weights, size)
                rows = np.sort(sampler.draw(rng))
                design_weights = class_weights / sampler.probabilities
                weights = design_weights[np.searchsorted(class_rows, rows)]
            rows_by_class.append(rows)
            weights_by_class.append(weights)

        rows = np.concatenate(rows_by_class)
        weights = np.concatenate(weights_by_class)
        order = np.argsort(rows)
        return cls(rows[order], target.codes[rows[order]], weights[order], quotas)

    @property
    def exceeds_quotas(self) -> bool:
        """Whether `subsample` would drop any rows."""
        return bool(np.any(np.bincount(self.codes) > self.quotas))

    def subsample(self, errors: NDArray, rng: np.random.Generator) -> CalibrationSample:
        """Reduce each class to its quota, favoring the rows with large `errors`.

        The few majority rows with high scores determine how the highest risks are
        calibrated, and a uniform sample contains too few of them.
        """

        def normalize_by_class(values: NDArray) -> NDArray:
            return values / np.bincount(self.codes, values)[self.codes]

        by_error = normalize_by_class(self.weights * (errors**2 + 1e-12))
        # A third of the sample ignores the errors, which bounds the design weights.
        proposal = (2 * by_error + normalize_by_class(self.weights)) / 3
        probabilities = np.minimum(self.quotas[self.codes] * proposal, 1)
        is_within_quota = np.bincount(self.codes) <= self.quotas
        probabilities[is_within_quota[self.codes]] = 1
        kept = np.flatnonzero(rng.random(len(probabilities)) < probabilities)
        weights = self.weights[kept] / probabilities[kept]
        return CalibrationSample(
            self.rows[kept], self.codes[kept], weights, self.quotas
        )
