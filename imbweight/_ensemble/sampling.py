"""Draw each member's bag, in time proportional to the bag and not to the data."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._calibration import (
    CalibrationSample,
    WeightedSampler,
    compute_inclusion_probabilities,
    sample_uniformly,
)
from .._data import Target, convert_class_dict
from .._splitting import N_FOLDS, FoldAssignment

# With three or more classes, a tiny class does not reduce the others below this size.
MIN_MULTICLASS_ROWS = 400
# Even a row with a large weight must be out of bag for some members.
_MAX_INCLUSION_PROBABILITY = 0.4
# This fraction of a hard bag is drawn in proportion to the error raised to this power.
_HARD_ROW_FRACTION = 0.8
_HARDNESS_EXPONENT = 4


def compute_bag_sizes(
    strategy: Any,
    classes: NDArray,
    n_eligible: NDArray,
    min_rows: int = MIN_MULTICLASS_ROWS,
) -> NDArray:
    """Return the rows to draw, by fold and class, for a `sampling_strategy`."""
    if isinstance(strategy, Real) and 0 < float(strategy) <= 1:
        sorted_sizes = np.sort(n_eligible, axis=1)
        # The lower bound is at most the size of the second largest class. So the
        # largest is still undersampled, and with two classes the bound has no effect.
        base_sizes = np.clip(min_rows, sorted_sizes[:, 0], sorted_sizes[:, -2])
        sizes = (base_sizes / float(strategy) + 1e-6)[:, None]
    elif isinstance(strategy, dict):
        sizes = convert_class_dict(strategy, classes, "sampling_strategy", np.inf)
        if not np.all((sizes >= 1) & (sizes == np.floor(sizes))):
            raise ValueError(
                f"sampling_strategy must give whole numbers >= 1; got {strategy!r}."
            )
    else:
        raise ValueError(
            "sampling_strategy must be a ratio in (0, 1] or a dict of label to rows; "
            f"got {strategy!r}."
        )
    return np.minimum(n_eligible, sizes).astype(np.intp)


class UniformBags:
    """Bags that are random samples of each class's population.

    Parameters
    ----------
    folds : FoldAssignment
        The rows that each member may draw.
    sizes : ndarray of shape (N_FOLDS, n_classes)
        The number of rows that a member of each fold draws from each class.
    target : Target
        Where weights vary within a class, inclusion probabilities follow them.

    Attributes
    ----------
    member_weights : ndarray of shape (n_samples,) or None
        ``sample_weight / inclusion_probability``, which the members are fitted with.
    """

    def __init__(self, folds: FoldAssignment, sizes: NDArray, target: Target) -> None:
        self.folds = folds
        self.sizes = sizes
        self.member_weights: NDArray | None = None
        self._n_eligible = folds.n_eligible
        self._samplers: dict[tuple[int, int], WeightedSampler] = {}
        weights = target.weights
        if weights is None:
            return
        for code, rows in enumerate(folds.class_rows):
            # The sampling rates account for weights that are constant within a class.
            if not np.ptp(weights[rows]):
                continue
            if self.member_weights is None:
                self.member_weights = weights.copy()
            rate = sizes[:, code].sum() / self._n_eligible[:, code].sum()
            self.member_weights[rows] /= compute_inclusion_probabilities(
                weights[rows], rate * len(rows), _MAX_INCLUSION_PROBABILITY
            )
            for fold in range(N_FOLDS):
                eligible = rows[folds.is_eligible(fold, rows)]
                self._samplers[fold, code] = WeightedSampler(
                    eligible,
                    weights[eligible],
                    sizes[fold, code],
                    _MAX_INCLUSION_PROBABILITY,
                )

    def drop_constant_weights(self) -> None:
        """Discard `member_weights` if they are constant within every class."""
        weights = self.member_weights
        if weights is not None and all(
            np.allclose(weights[rows], weights[rows[0]])
            for rows in self.folds.class_rows
        ):
            self.member_weights = None

    def draw(self, fold: int, rng: np.random.Generator) -> NDArray:
        """Return the sorted row indices of a bag that excludes `fold`."""
        parts = [self.draw_class(fold, code, rng) for code in self.folds.order]
        return np.sort(np.concatenate(parts))

    def draw_class(self, fold: int, code: int, rng: np.random.Generator) -> NDArray:
        """Return a bag's rows of one class, in random order if it is undersampled."""
        rows = self.folds.class_rows[code]
        size = self.sizes[fold, code]
        n_eligible = self._n_eligible[fold, code]
        if size == n_eligible:
            return rows[self.folds.is_eligible(fold, rows)]
        if (fold, code) in self._samplers:
            return self._samplers[fold, code].draw(rng)
        # Rejection sampling, since listing the eligible rows would scan the class.
        n_candidates = int((size + 4 * size**0.5) * len(rows) / n_eligible)
        while True:
            candidates = sample_uniformly(rows, min(n_candidates, len(rows)), rng)
            accepted = candidates[self.folds.is_eligible(fold, candidates)]
            if len(accepted) >= size:
                return accepted[:size]
            n_candidates *= 2


class HardBags:
    """Bags that favor the rows which earlier members misclassified.

    Hard rows come from the calibration sample, so the cost is independent of n_samples.
    The rest of a bag is uniform, so that mislabeled rows cannot fill it.

    Parameters
    ----------
    uniform : UniformBags
        The source of the earlier members' bags.
    sample : CalibrationSample
        The candidate rows.
    errors : ndarray of shape (N_FOLDS, n_rows)
        Their errors under each fold's members. A bag uses only the errors of members
        that held out the same fold, so the labels of that fold cannot leak into it.
    """

    def __init__(
        self, uniform: UniformBags, sample: CalibrationSample, errors: NDArray
    ) -> None:
        self._uniform = uniform
        self._candidates = {}
        folds = uniform.folds
        hardness = np.maximum(errors, 1e-6) ** _HARDNESS_EXPONENT * sample.weights
        for fold, code in np.argwhere(uniform.sizes < folds.n_eligible).tolist():
            mask = (sample.codes == code) & folds.is_eligible(fold, sample.rows)
            self._candidates[fold, code] = sample.rows[mask], hardness[fold, mask]

    def draw(self, fold: int, rng: np.random.Generator) -> NDArray:
        """Return the sorted row indices of a bag that excludes `fold`."""
        order = self._uniform.folds.order
        parts = [self._draw_class(fold, code, rng) for code in order]
        return np.sort(np.concatenate(parts))

    def _draw_class(self, fold: int, code: int, rng: np.random.Generator) -> NDArray:
        uniform_rows = self._uniform.draw_class(fold, code, rng)
        if (fold, code) not in self._candidates:
            return uniform_rows
        candidates, hardness = self._candidates[fold, code]
        n_hard = min(int(len(uniform_rows) * _HARD_ROW_FRACTION), len(candidates))
        if not n_hard:
            return uniform_rows
        # Weighted sampling without replacement (Efraimidis and Spirakis, 2006).
        keys = rng.standard_exponential(len(candidates)) / hardness
        hard_rows = candidates[np.argpartition(keys, n_hard - 1)[:n_hard]]
        other_rows = uniform_rows[~np.isin(uniform_rows, hard_rows, assume_unique=True)]
        return np.r_[hard_rows, other_rows[: len(uniform_rows) - n_hard]]
