"""Additive feature attributions, and how they pass through the model's steps."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import exprel

# A vote or a probability of exactly 0 has no logarithm, so it is explained as this.
ZERO_RISK = 1e-9
# Below this relative difference, a slope is measured over a step of this size instead.
_MIN_RELATIVE_STEP = 1e-9
# Keeps logarithms and denominators finite.
_TINY = 1e-300


@dataclass(frozen=True)
class Attribution:
    """Outputs for each row, each a base value plus a contribution from each feature.

    Linear maps transform contributions exactly. A nonlinear function multiplies them by
    its slope between the base value and the output, so that they still sum to the
    difference (the rescale rule of Shrikumar, Greenside and Kundaje, 2017).

    Attributes
    ----------
    base : ndarray of shape (n_baselines, 1, 1, n_outputs)
        The outputs at each baseline that the rows are compared with.
    contributions : ndarray of shape (n_baselines, n_rows, n_features, n_outputs)
        With one baseline, both arrays may lack the first axis, and `base` the first
        three. The last axes are short, so operations are fastest in Fortran order.
    is_vote : bool or ndarray of shape (n_outputs,)
        Whether an output is a mean of votes, which `log` treats separately. Other
        probabilities come from logits by the rescale rule, which `log` inverts.
    exact_values : ndarray of shape (n_rows, 1, n_outputs) or None
        The outputs, if known. Summing the contributions would lose a tiny output.
    """

    base: NDArray
    contributions: NDArray
    is_vote: bool | NDArray = False
    exact_values: NDArray | None = None

    @property
    def values(self) -> NDArray:
        """The outputs, with an axis of length 1 instead of the features."""
        if self.exact_values is not None:
            return self.exact_values
        return self.base + _sum_features(self.contributions)

    @property
    def n_outputs(self) -> int:
        """The number of outputs."""
        return self.base.shape[-1]

    def __add__(self, other: Attribution | NDArray | float) -> Attribution:
        if isinstance(other, Attribution):
            contributions = self.contributions + other.contributions
            return Attribution(self.base + other.base, contributions)
        values = None if self.exact_values is None else self.exact_values + other
        return replace(self, base=self.base + other, exact_values=values)

    __radd__ = __add__

    def __mul__(self, other: Attribution | NDArray | float) -> Attribution:
        if not isinstance(other, Attribution):
            return Attribution(self.base * other, self.contributions * other)
        # The product rule is exact if each factor is taken at its midpoint.
        self_midpoint = (self.base + self.values) / 2
        other_midpoint = (other.base + other.values) / 2
        contributions = (
            self.contributions * other_midpoint + other.contributions * self_midpoint
        )
        return Attribution(self.base * other.base, contributions)

    def __matmul__(self, matrix: NDArray) -> Attribution:
        # The transposes make this one matrix product, with a result in Fortran order.
        contributions = np.tensordot(matrix.T, self.contributions.T, axes=1).T
        return Attribution(self.base @ matrix, contributions)

    def map_features(self, weights: csr_array) -> Attribution:
        """Distribute the contributions by an (n_features, n_columns) matrix."""
        by_output = self.contributions.T
        mapped = [weights.T @ part.reshape(len(part), -1) for part in by_output]
        shape = len(by_output), -1, *by_output.shape[2:]
        return replace(self, contributions=np.reshape(mapped, shape).T)

    def select_outputs(self, indices: NDArray) -> Attribution:
        """Return the attribution of the outputs at `indices`."""
        contributions = self.contributions.T.take(indices, axis=0).T
        return Attribution(self.base.take(indices, axis=-1), contributions)

    def apply_function(self, function: Callable[[NDArray], NDArray]) -> Attribution:
        """Apply an elementwise function by the rescale rule."""
        new_base = function(self.base)
        steps = _sum_features(self.contributions)
        values = self.base + steps if self.exact_values is None else self.exact_values
        min_steps = _MIN_RELATIVE_STEP * np.maximum(
            np.abs(self.base), _MIN_RELATIVE_STEP
        )
        is_short = np.abs(steps) < min_steps
        ends = np.where(is_short, self.base + min_steps, values)
        slopes = (function(ends) - new_base) / np.where(is_short, min_steps, steps)
        return Attribution(new_base, self.contributions * np.asfortranarray(slopes))

    def apply_step_function(
        self, function: Callable[[NDArray], NDArray]
    ) -> Attribution:
        """Apply a nondecreasing function that has discontinuities.

        The slope across a discontinuity would inflate contributions that cancel, so the
        positive ones are capped at the effect that they would have alone.
        """
        rescaled = self.apply_function(function)
        max_gains = function(self.base + self._sum_gains()) - rescaled.base
        gains = np.minimum(rescaled._sum_gains(), max_gains)
        return self._rescale_by_sign(rescaled.base, function(self.values), gains)

    def log(self, floor: float = _TINY) -> Attribution:
        """Return the logarithm of the outputs, clipped from below at `floor`."""
        if np.all(self.is_vote):
            return self._log_votes()
        floors = np.where(self.is_vote, ZERO_RISK, floor)
        logs = self.apply_function(lambda values: np.log(np.maximum(values, floors)))
        if not np.any(self.is_vote):
            return logs
        votes = self._log_votes()
        return Attribution(
            np.where(self.is_vote, votes.base, logs.base),
            np.where(self.is_vote, votes.contributions, logs.contributions),
        )

    def _log_votes(self) -> Attribution:
        """Return the logarithm of outputs that may be 0, where its slope is unbounded.

        The positive contributions are modelled as one factor on the base value, and the
        negative ones as another. These are the two factors with those Shapley values.
        """
        base = np.maximum(self.base, ZERO_RISK)
        values = np.maximum(self.values, ZERO_RISK)
        magnitude = _sum_features(np.abs(self.contributions))
        base_with_gains = (magnitude + np.sqrt(magnitude**2 + 4 * base * values)) / 2
        gains = np.log(base_with_gains / base)
        return self._rescale_by_sign(np.log(base), np.log(values), gains)

    def _sum_gains(self) -> NDArray:
        """Return the sum of the positive contributions."""
        return _sum_features(np.maximum(self.contributions, 0))

    def _rescale_by_sign(
        self, base: NDArray, values: NDArray, gains: NDArray
    ) -> Attribution:
        """Scale positive contributions to `gains`, and negative ones to the rest."""
        positive = np.maximum(self.contributions, 0)
        negative = positive - self.contributions
        positive_sums = _sum_features(positive)
        negative_sums = _sum_features(negative)
        change = values - base
        gains = np.where(negative_sums > 0, gains, change)
        gains = np.where(positive_sums > 0, gains, 0)
        positive *= np.asfortranarray(gains / np.maximum(positive_sums, _TINY))
        negative *= np.asfortranarray(
            (change - gains) / np.maximum(negative_sums, _TINY)
        )
        positive += negative
        return Attribution(base, positive)

    def compute_one_vs_rest(self, outputs: Iterable[int] | None = None) -> Attribution:
        """Convert logits to one-vs-rest log-odds, for `outputs` or for all classes."""
        indices = np.arange(self.n_outputs)
        parts = []
        for output in indices if outputs is None else outputs:
            rest = self.select_outputs(np.delete(indices, output))
            if self.n_outputs > 2:
                rest = rest._log_sum_exp()
            parts.append(self.select_outputs(np.array([output])) + rest * -1)
        return concatenate_attributions(parts)

    def _log_sum_exp(self) -> Attribution:
        """Return the log-sum-exp of the outputs.

        Each output is weighted by the logarithmic mean of its softmax probabilities at
        the base and at the row. This is exact because their changes sum to 0.
        """
        values = self.values
        base = np.logaddexp.reduce(self.base, axis=-1, keepdims=True)
        before = self.base - base
        after = values - np.logaddexp.reduce(values, axis=-1, keepdims=True)
        weights = np.exp(np.maximum(before, after)) * exprel(-np.abs(after - before))
        weights /= weights.sum(axis=-1, keepdims=True)
        weighted = self.contributions * np.asfortranarray(weights)
        return Attribution(base, weighted.sum(axis=-1, keepdims=True))

    def log_softmax(self) -> Attribution:
        """Convert logits to log-probabilities."""
        return self + self._log_sum_exp() * -1

    def average_over_baselines(self) -> Attribution:
        """Return the mean over the baselines, without their axis."""
        base = self.base.reshape(-1, self.n_outputs).mean(axis=0)
        if self.contributions.ndim == 3:
            return Attribution(base, self.contributions)
        return Attribution(base, self.contributions.mean(axis=0))

    def adjust_to_values(self, values: NDArray) -> Attribution:
        """Return an attribution that sums to the (n_rows, n_outputs) `values` exactly.

        The rounding error is distributed in proportion to the contributions' sizes.
        """
        sizes = np.abs(self.contributions) + _TINY
        sizes /= _sum_features(sizes)
        sizes *= np.asfortranarray(values[:, None] - self.values)
        contributions = self.contributions + sizes
        return replace(self, contributions=contributions, exact_values=values[:, None])


def _sum_features(contributions: NDArray) -> NDArray:
    return contributions.sum(axis=-2, keepdims=True)


def concatenate_attributions(parts: Sequence[Attribution]) -> Attribution:
    """Join the outputs of `parts`, broadcasting them over any baselines."""
    if len(parts) == 1:
        return replace(parts[0], exact_values=None)
    bases = np.broadcast_arrays(*(part.base for part in parts))
    contributions = np.broadcast_arrays(*(part.contributions for part in parts))
    is_vote = [np.broadcast_to(part.is_vote, part.n_outputs) for part in parts]
    return Attribution(
        base=np.concatenate(bases, axis=-1),
        contributions=np.asfortranarray(np.concatenate(contributions, axis=-1)),
        is_vote=np.concatenate(is_vote),
    )


def convert_logits_to_proba(logits: Attribution) -> Attribution:
    """Return class probabilities from one logit, or from one logit for each class."""
    if logits.n_outputs == 1:
        logits = logits @ np.array([[0.0, 1.0]])
    return logits.log_softmax().apply_function(np.exp)
