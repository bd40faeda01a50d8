"""Score training rows with fitted members, to provide the calibrator's inputs."""

from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._calibration import CalibrationSample, Calibrator, OutOfBagScores
from .._data import Target, take_rows
from .._meta import are_probabilities
from .._model import map_row_blocks
from .._model.predictors import Predictor
from .._splitting import N_FOLDS, FoldAssignment
from .._warnings import warn_at_caller
from .context import TrainingContext
from .parallel_fit import FittedMember

# Out-of-bag scores are replaced entirely once leakage accounts for a quarter of their
# squared difference from the held-out scores.
_LEAKAGE_GAIN = 4
# The type and resolution of the members' scores are measured on this subsample.
_N_INSPECTED_MEMBERS = 3
_N_INSPECTED_ROWS = 500
_MIN_SMOOTHING = 1e-15


@dataclass(frozen=True)
class OutOfBagScorer:
    """Score the training rows according to the members' folds.

    In each method, the predictor's first member must hold out fold 0.

    Attributes
    ----------
    X : array-like, sparse matrix or table
        The members' input for all training rows.
    folds : FoldAssignment
    n_jobs : int or None
    may_memorize : bool
        Whether members can learn a row's label from other rows of its group or period.
    """

    X: Any
    folds: FoldAssignment
    n_jobs: int | None
    may_memorize: bool

    def score_held_out(
        self, predictor: Predictor, members: range, rows: NDArray | None = None
    ) -> NDArray:
        """Score `rows`, or all rows, with those of `members` that held them out.

        Returns
        -------
        ndarray of shape (n_classes, n_rows)
            The mean scores; NaN for a row that none of the members held out.
        """
        row_folds = self.folds.row_folds if rows is None else self.folds.row_folds[rows]
        means = np.full((predictor.n_classes, len(row_folds)), np.nan)

        def score_block(block: Any, block_slice: slice) -> None:
            block = predictor.prepare_input(block)
            for fold in range(min(N_FOLDS, len(members))):
                indices = np.flatnonzero(row_folds[block_slice] == fold)
                if len(indices):
                    fold_members = self.folds.select_members(fold, members)
                    means.T[block_slice.start + indices] = predictor.predict_mean(
                        take_rows(block, indices), fold_members
                    )

        map_row_blocks(score_block, self.X, [predictor], self.n_jobs, rows)
        return means

    def score_sample(
        self,
        predictor: Predictor,
        bags: list[NDArray | None],
        sample: CalibrationSample,
        is_undersampled: NDArray,
    ) -> tuple[OutOfBagScores, NDArray]:
        """Score the sample with all members, excluding each member's own bag.

        Parameters
        ----------
        predictor : Predictor
            The members.
        bags : list of ndarray or None
            Each member's rows. None means that it may have used every eligible row.
        sample : CalibrationSample
            The rows to score.
        is_undersampled : ndarray of shape (n_classes,)
            Whether the bags exclude some of the class's eligible rows.

        Returns
        -------
        scores : OutOfBagScores
        label_scores : ndarray of shape (N_FOLDS, n_rows)
            The mean score that each fold's members give to each row's true class.
        """
        n_rows = len(sample.rows)
        held_out = np.full((predictor.n_classes, n_rows), np.nan)
        n_held_out = np.zeros(n_rows)
        # These are over the members of other folds for which a row is out of bag.
        other_scores = np.zeros((predictor.n_classes, n_rows))
        n_other = np.zeros(n_rows)
        label_scores = np.zeros((N_FOLDS, n_rows))
        is_undersampled = is_undersampled & all(bag is not None for bag in bags)
        members = range(len(bags))

        def score_block(block: Any, block_slice: slice) -> None:
            block = predictor.prepare_input(block)
            rows = sample.rows[block_slice]
            codes = sample.codes[block_slice]
            row_folds = self.folds.row_folds[rows]
            may_be_out_of_bag = is_undersampled[codes]
            label_index = codes, np.arange(len(codes))
            for fold in range(min(N_FOLDS, len(members))):
                fold_members = self.folds.select_members(fold, members)
                means = predictor.predict_mean(block, fold_members).T
                is_held_out = row_folds == fold
                np.copyto(held_out[:, block_slice], means, where=is_held_out)
                counts = len(members[fold_members]) * (is_held_out | may_be_out_of_bag)
                sums = means * counts
                # Scoring with all members and subtracting each one's in-bag rows is
                # much faster than one pass for each member.
                for member in members[fold_members] if is_undersampled.any() else ():
                    in_bag = _find_in_bag_indices(bags[member], rows)
                    in_bag = in_bag[may_be_out_of_bag[in_bag]]
                    if len(in_bag):
                        sums[:, in_bag] -= predictor.predict_mean(
                            take_rows(block, in_bag), slice(member, member + 1)
                        ).T
                        counts[in_bag] -= 1
                n_held_out[block_slice] += counts * is_held_out
                n_other[block_slice] += counts * ~is_held_out
                other_scores[:, block_slice] += sums * ((counts > 0) & ~is_held_out)
                label_scores[fold, block_slice] = np.where(
                    counts,
                    sums[label_index] / np.maximum(counts, 1),
                    means[label_index],
                )

        map_row_blocks(score_block, self.X, [predictor], self.n_jobs, sample.rows)
        with np.errstate(invalid="ignore"):
            other_scores /= n_other
            other_fraction = n_other / (n_other + n_held_out)
        if self.folds.groups is not None:
            is_proba = predictor.has_proba and are_probabilities(
                held_out.T[n_held_out > 0]
            )
            _correct_group_leakage(held_out, other_scores, sample, is_proba)
        combined = held_out + other_fraction * (other_scores - held_out)
        out_of_bag = np.where(n_other, combined, held_out)
        if self.may_memorize:
            _discount_memorized_scores(held_out, out_of_bag, sample)
        return OutOfBagScores(held_out, out_of_bag), label_scores


def _find_in_bag_indices(bag: Any, sorted_rows: NDArray) -> NDArray:
    """Return the indices into `sorted_rows` of the rows that are in `bag`."""
    indices = np.searchsorted(sorted_rows[:-1], bag)
    return indices[sorted_rows[indices] == bag]


def _correct_group_leakage(
    held_out: NDArray, other_scores: NDArray, sample: CalibrationSample, is_proba: bool
) -> None:
    """Match the class-wise means of `other_scores` to those of `held_out`, in place.

    A member for which a row is out of bag may have been fitted on other rows of its
    group, which biases the score of the row's true class upward.
    """
    is_scored = ~np.isnan(held_out[0] + other_scores[0])
    for code in np.unique(sample.codes[is_scored]):
        rows = np.flatnonzero(is_scored & (sample.codes == code))
        weights = sample.weights[rows] / sample.weights[rows].sum()
        scores = other_scores[:, rows]
        unbiased_means = held_out[:, rows] @ weights
        biased_means = scores @ weights
        if is_proba:
            scores *= ((unbiased_means + 1e-12) / (biased_means + 1e-12))[:, None]
            scores[code] = 0
            scores[code] = np.maximum(1 - scores.sum(axis=0), 0)
            scores /= scores.sum(axis=0)
        else:
            scores += (unbiased_means - biased_means)[:, None]
        other_scores[:, rows] = scores


def _discount_memorized_scores(
    held_out: NDArray, out_of_bag: NDArray, sample: CalibrationSample
) -> None:
    """Move `out_of_bag` toward `held_out` by how much it reflects groups, in place.

    Without leakage, a held-out score is the out-of-bag score plus independent noise, so
    their difference is uncorrelated with the out-of-bag score. Members that memorize
    groups violate that, and their scores then do not represent those of new groups.
    """
    is_scored = ~np.isnan(held_out[0])
    for code in np.unique(sample.codes[is_scored]):
        rows = np.flatnonzero(is_scored & (sample.codes == code))
        weights = sample.weights[rows] / sample.weights[rows].sum()
        differences = held_out[:, rows] - out_of_bag[:, rows]
        centered = out_of_bag[:, rows] - (out_of_bag[:, rows] @ weights)[:, None]
        covariance = np.sum((centered * differences) @ weights)
        noise_variance = np.sum(differences**2 @ weights)
        leakage = _LEAKAGE_GAIN * abs(covariance) / max(noise_variance, 1e-300)
        out_of_bag[:, rows] += min(leakage, 1) * differences


def combine_rounds(
    calibrator: Calibrator,
    scores: list[OutOfBagScores],
    sample: CalibrationSample,
    prior: NDArray,
) -> tuple[OutOfBagScores, float]:
    """Return the blended scores of both rounds, and the weight of the hard round.

    The weight is that round's fraction of the slope when each round has its own.
    """
    joint = Calibrator.concatenate([calibrator, calibrator])
    hard_weight = float(joint.fit_linear(scores, sample, prior).ensemble_weights[1])
    blended = OutOfBagScores(
        blend_scores([part.held_out for part in scores], hard_weight),
        blend_scores([part.out_of_bag for part in scores], hard_weight),
    )
    return blended, hard_weight


def blend_scores(means: list[NDArray], hard_weight: float) -> NDArray:
    """Return the weighted mean of the uniform round's scores and any hard round's."""
    if len(means) == 1:
        return means[0]
    uniform, hard = means
    # A hard round with fewer than N_FOLDS members does not hold out every row.
    return np.where(np.isnan(hard), uniform, uniform + hard_weight * (hard - uniform))


def compute_mean_bag_sizes(fitted: list[FittedMember]) -> NDArray:
    """Return the mean number of rows of each class in a bag."""
    return np.mean([item.class_counts for item in fitted], axis=0)


def make_rate_correction(
    predictor: Predictor,
    fitted: list[FittedMember],
    X: Any,
    target: Target,
    n_members: int,
) -> Calibrator:
    """Return the sampling-rate correction for the members' type of score."""
    bag_sizes = compute_mean_bag_sizes(fitted)
    rates = bag_sizes / target.totals
    scores = _score_in_bag_rows(predictor, fitted, X, target)
    if not (predictor.has_proba and are_probabilities(scores)):
        margin_scale = float((scores - scores.mean(axis=1, keepdims=True)).std())
        return Calibrator.from_rates(rates, 0 * bag_sizes, margin_scale or 1)
    # Add up to one member's vote, split by the bags' class prior, so that no mean is
    # exactly 0. Members with a finer resolution need less smoothing.
    votes = min(10 * _estimate_resolution(scores), 1)
    smoothing = max(votes / n_members, _MIN_SMOOTHING)
    return Calibrator.from_rates(rates, smoothing * bag_sizes / bag_sizes.mean(), 0)


def _score_in_bag_rows(
    predictor: Predictor, fitted: list[FittedMember], X: Any, target: Target
) -> NDArray:
    """Return the first members' in-bag scores; warn if all members are constant."""

    def score_member(index: int) -> NDArray:
        rows = fitted[index].rows
        if rows is None:
            rows = np.arange(len(target.codes))
        rows = rows[:: len(rows) // _N_INSPECTED_ROWS + 1]
        block = predictor.prepare_input(take_rows(X, rows))
        return predictor.predict_mean(block, slice(index, index + 1))

    n_inspected = min(_N_INSPECTED_MEMBERS, len(fitted))
    scores = [score_member(index) for index in range(n_inspected)]
    # Lazy, so the other members are scored only if those are constant.
    other_scores = map(score_member, range(n_inspected, len(fitted)))
    if not any(np.ptp(part, axis=0).any() for part in chain(scores, other_scores)):
        warn_at_caller(
            f"The members predict a constant: bags of {fitted[0].class_counts.sum()} "
            "rows are too small for the estimator. Lower its minimum leaf size "
            "(min_child_samples, min_samples_leaf), or lower sampling_strategy."
        )
    return np.concatenate(scores)


def _estimate_resolution(member_proba: NDArray) -> float:
    """Estimate the smallest nonzero probability that the members predict.

    A prediction of 0 means "below the resolution". That is a large fraction of a vote
    for a tree, less for a forest, and negligible for a continuous model.
    """
    values = np.sort(member_proba, axis=None)
    n_zeros = np.searchsorted(values, 0, side="right")
    if not n_zeros:
        return 0
    return float(values[n_zeros + min(n_zeros, len(values) - n_zeros) // 20])


def draw_sample(
    predictor: Predictor,
    calibrator: Calibrator,
    scorer: OutOfBagScorer,
    bag_sizes: NDArray,
    context: TrainingContext,
) -> CalibrationSample:
    """Draw candidate rows, and subsample them by one held-out member's error."""
    sample = CalibrationSample.draw(
        context.folds, context.training_set.target, bag_sizes.astype(int), context.rng
    )
    if not sample.exceeds_quotas:
        return sample
    members = range(min(N_FOLDS, predictor.n_members))
    scores = scorer.score_held_out(predictor, members, sample.rows)
    label_scores = scores[sample.codes, np.arange(len(sample.rows))]
    errors = np.nan_to_num(compute_errors(label_scores, calibrator))
    return sample.subsample(errors, context.rng)


def compute_errors(label_scores: NDArray, calibrator: Calibrator) -> NDArray:
    """Convert the scores of the rows' true classes to errors in [0, 1]."""
    margin_scale = calibrator.margin_scales[0]
    if margin_scale:
        return (1 - np.tanh(label_scores / margin_scale)) / 2
    return 1 - label_scores
