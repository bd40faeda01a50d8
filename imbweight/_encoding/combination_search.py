"""Forward selection of the column combinations that an additive model misses.

Each candidate partitions the rows into cells. It is evaluated by a score test of
whether a cell's residuals in the other folds predict those in a row's own fold. The
best candidate is added to the model, and the remaining ones are tested again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations
from math import ceil, prod
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtr, ndtri

from .._data import CATEGORY, DATE, DURATION, INSTANT, NUMBER, TIME
from .crosses import CrossFeatures
from .feature import FittedFeature
from .numeric import ArithmeticFeatures, Factor
from .tokenization import MIN_LEVEL_ROWS
from .training_columns import TrainingColumns

# These bound the cost of the search, whatever the shape of the table.
_MAX_MINORITY_ROWS = 4_000
_MAX_MAJORITY_ROWS = 16_000
_MAX_MULTICLASS_ROWS = 32_000
_MAX_SEARCHED_CLASSES = 20
_MAX_FULLY_SAMPLED_COLUMNS = 400  # A wider table is searched on fewer rows.
_MAX_COLUMNS = 14
_MAX_RETESTED = 30
_MAX_SELECTED = 12

_N_BINS = 8
# A number is also treated as a category if its values average this many rows each.
_MIN_ROWS_PER_VALUE = 5
_MAX_VALUES = 50_000
# The L2 penalty on a cell's effect, which is added to the cell's Hessian.
_L2_PENALTY = 3.0
# The probability of selecting any combination when none exists. Once one is
# significant, the others are selected at a false discovery rate.
_FAMILYWISE_ERROR_RATE = 0.02
_FALSE_DISCOVERY_RATE = 0.2
# Trees fit the interactions of smaller categories, and of thresholds, more precisely.
_MIN_CARDINALITY = 5
# Keys are computed in float64, which must represent them exactly.
_MAX_CROSS_SIZE = 2**48


@dataclass(frozen=True)
class _Arithmetic:
    """The ratio or the difference of two columns."""

    left_column: int
    right_column: int
    is_ratio: bool

    def compute_values(self, numbers: NDArray) -> NDArray:
        """Return the ratio or the difference for each row of `numbers`."""
        operation = np.divide if self.is_ratio else np.subtract
        left = numbers[:, self.left_column]
        right = numbers[:, self.right_column]
        with np.errstate(all="ignore"):
            return operation(left, right)


# A cross is the sorted indices of its factors.
type _Cross = tuple[int, ...]
type _Candidate = _Arithmetic | _Cross


class _Partition(NamedTuple):
    """Each row's flat index in a table of `shape` (n_folds, n_cells)."""

    indices: NDArray
    shape: tuple[int, int]


class _AdditiveModel:
    """A logistic model that is a sum of cross-fitted cell effects."""

    def __init__(self, is_positive: NDArray, row_folds: NDArray) -> None:
        self._is_positive = is_positive
        self._row_folds = row_folds
        self._n_folds = row_folds.max() + 1
        self._log_odds = np.full(len(row_folds), logit(is_positive.mean()))
        self._update_residuals()

    def make_partition(self, levels: NDArray) -> _Partition:
        """Return the partition that has a cell for each level."""
        n_cells = levels.max() + 1
        if n_cells > len(levels) // 8:
            levels, distinct_levels = pd.factorize(levels)
            n_cells = len(distinct_levels)
        return _Partition(self._row_folds * n_cells + levels, (self._n_folds, n_cells))

    def compute_z_score(self, partition: _Partition) -> float:
        """Return the score statistic, which is about N(0, 1) if there is no effect."""
        effects, gradients, hessians = self._compute_effects(partition)
        # Each pair of folds is counted twice, which doubles the variance.
        variance = 2 * np.vdot(effects**2, hessians)
        return float(np.vdot(effects, gradients) / np.sqrt(variance + 1e-12))

    def add_effects(self, partition: _Partition) -> None:
        """Take a damped Newton step on the cells of `partition`."""
        effects, gradients, hessians = self._compute_effects(partition)
        effects = effects.clip(-2, 2)
        slope = max(np.vdot(effects, gradients), 0)
        step_size = min(slope / (np.vdot(effects**2, hessians) + 1e-12), 1)
        self._log_odds += step_size * effects.take(partition.indices)
        self._update_residuals()

    def _compute_effects(
        self, partition: _Partition
    ) -> tuple[NDArray, NDArray, NDArray]:
        """Return the out-of-fold effect, gradient and Hessian of each fold and cell."""
        indices, shape = partition
        gradients = np.bincount(indices, self._residuals, prod(shape)).reshape(shape)
        hessians = np.bincount(indices, self._variances, prod(shape)).reshape(shape)
        other_gradients = gradients.sum(axis=0) - gradients
        other_hessians = hessians.sum(axis=0) - hessians + _L2_PENALTY
        return other_gradients / other_hessians, gradients, hessians

    def _update_residuals(self) -> None:
        probabilities = expit(self._log_odds)
        self._residuals = self._is_positive - probabilities
        self._variances = probabilities * (1 - probabilities)


def fit_combinations(training: TrainingColumns) -> Iterator[FittedFeature]:
    """Yield the ratios, differences and crosses that improve held-out predictions."""
    crosses: list[tuple[Factor, ...]] = []
    if len(training.target.classes) == 2:
        arithmetic, crosses = _search_two_classes(training)
    else:
        arithmetic = _search_each_class(training)
    if arithmetic:
        feature = ArithmeticFeatures(
            left_columns=np.array(
                [combination.left_column for combination in arithmetic]
            ),
            right_columns=np.array(
                [combination.right_column for combination in arithmetic]
            ),
            is_ratio=np.array([combination.is_ratio for combination in arithmetic]),
        )
        yield FittedFeature(feature)
    if crosses:
        yield CrossFeatures.fit(training, crosses)


def _search_two_classes(
    training: TrainingColumns,
) -> tuple[list[_Arithmetic], list[tuple[Factor, ...]]]:
    """Return the selected ratios and differences, and the selected crosses."""
    is_minority = training.target.codes != training.target.totals.argmax()
    model, numbers, columns = _fit_main_effects(
        training, is_minority, _MAX_MINORITY_ROWS, _MAX_MAJORITY_ROWS
    )
    factors = [
        factor
        for column in columns
        for factor in _make_factors(training, column, numbers)
    ]
    candidates: list[_Candidate] = list(_generate_crosses(factors))
    candidates += _generate_arithmetic(training, columns)
    selected = _select_candidates(model, numbers, factors, candidates)
    arithmetic = [
        combination for combination in selected if isinstance(combination, _Arithmetic)
    ]
    crosses = [
        tuple(factors[index] for index in candidate)
        for candidate in selected
        if isinstance(candidate, tuple)
    ]
    return arithmetic, crosses


def _search_each_class(training: TrainingColumns) -> list[_Arithmetic]:
    """Return the ratios and differences that separate any class from the others.

    Crosses are not candidates. Their log-odds for each class add more noise than
    signal to the deep trees that several classes require.
    """
    target = training.target
    numeric_columns = training.find_columns(NUMBER, DATE, INSTANT, DURATION, TIME)
    if not any(_generate_arithmetic(training, numeric_columns.tolist())):
        return []
    # The rows are divided among the classes, so the cost is about constant.
    class_codes = np.argsort(-target.totals, kind="stable")[:_MAX_SEARCHED_CLASSES]
    class_codes = class_codes[target.totals[class_codes] > 0]
    max_rows = _MAX_MULTICLASS_ROWS // (2 * len(class_codes))
    chi_squares: dict[_Candidate, float] = {}
    for code in class_codes:
        model, numbers, columns = _fit_main_effects(
            training, target.codes == code, max_rows, max_rows
        )
        candidates: list[_Candidate] = list(_generate_arithmetic(training, columns))
        selected = _select_candidates(model, numbers, [], candidates, len(class_codes))
        for candidate, z_score in selected.items():
            chi_squares[candidate] = chi_squares.get(candidate, 0) + z_score**2
    ranked = sorted(chi_squares, key=chi_squares.__getitem__, reverse=True)
    # Trees sample their features, so combinations must not outnumber the columns.
    max_selected = min(_MAX_SELECTED, len(training.parsers) // 2)
    return [
        combination
        for combination in ranked[:max_selected]
        if isinstance(combination, _Arithmetic)
    ]


def _sample_rows(
    training: TrainingColumns,
    is_positive: NDArray,
    max_positives: int,
    max_negatives: int,
) -> NDArray:
    """Return a sorted sample of the positive and the negative rows."""
    weights = training.target.weights
    rng = np.random.default_rng(0)
    has_weight = True if weights is None else weights > 0
    fraction = min(_MAX_FULLY_SAMPLED_COLUMNS / len(training.parsers), 1)
    samples = []
    for mask, max_rows in (is_positive, max_positives), (~is_positive, max_negatives):
        eligible_rows = np.flatnonzero(mask & has_weight)
        n_rows = min(len(eligible_rows), ceil(fraction * max_rows))
        samples.append(rng.choice(eligible_rows, n_rows, replace=False))
    return np.sort(np.concatenate(samples))


def _fit_main_effects(
    training: TrainingColumns,
    is_positive: NDArray,
    max_positives: int,
    max_negatives: int,
) -> tuple[_AdditiveModel, NDArray, list[int]]:
    """Fit each column's own effect on a sample of the rows.

    Return the model, the sample, and the strongest columns that may be combined.
    """
    rows = _sample_rows(training, is_positive, max_positives, max_negatives)
    counter = training.counter
    # Folds that split groups would select the crosses that identify a group.
    row_folds = (
        counter.row_folds if counter.group_folds is None else counter.group_folds
    )
    model = _AdditiveModel(is_positive[rows], row_folds[rows])
    numbers = np.asfortranarray(training.take_rows(rows), dtype=np.float64)

    @lru_cache(2 * _MAX_COLUMNS)
    def get_partition(column: int) -> _Partition:
        values = numbers[:, column]
        if training.parsers[column].kind == CATEGORY:
            return model.make_partition(values.astype(np.intp))
        return model.make_partition(_bin_by_quantile(values, 2 * _N_BINS))

    categories = training.find_columns(CATEGORY, include_constrained=True)
    columns = np.union1d(training.find_numeric_columns(), categories)
    ranked_columns = sorted(
        columns.tolist(),
        key=lambda column: -model.compute_z_score(get_partition(column)),
    )
    for _ in range(3):
        for column in ranked_columns[: 2 * _MAX_COLUMNS]:
            model.add_effects(get_partition(column))
    constrained = training.constrained_columns
    combinable = [column for column in ranked_columns if column not in constrained]
    return model, numbers, combinable[:_MAX_COLUMNS]


def _select_candidates(
    model: _AdditiveModel,
    numbers: NDArray,
    factors: list[Factor],
    candidates: list[_Candidate],
    n_searches: int = 1,
) -> dict[_Candidate, float]:
    """Add the best candidate to `model` until none is significant.

    Return the z-score of each that was added. The error rate is divided among
    `n_searches`.
    """
    factor_levels = [factor.get_levels(numbers[:, factor.column]) for factor in factors]

    @lru_cache(2 * _MAX_RETESTED)
    def get_partition(candidate: _Candidate) -> _Partition:
        if isinstance(candidate, _Arithmetic):
            bins = _bin_by_quantile(candidate.compute_values(numbers), _N_BINS)
            return model.make_partition(bins)
        keys = factor_levels[candidate[0]]
        for index in candidate[1:]:
            keys = keys * factors[index].n_levels + factor_levels[index]
        return model.make_partition(keys)

    def compute_z_scores(candidates: list[_Candidate]) -> NDArray:
        partitions = map(get_partition, candidates)
        return np.array([model.compute_z_score(cells) for cells in partitions])

    z_scores = compute_z_scores(candidates)
    threshold = _compute_z_threshold(z_scores, n_searches)
    selected: dict[_Candidate, float] = {}
    while len(selected) < _MAX_SELECTED:
        order = np.argsort(z_scores)[::-1][:_MAX_RETESTED]
        significant = [candidates[i] for i in order if z_scores[i] > threshold]
        if not significant:
            break
        best, *candidates = significant
        selected[best] = z_scores[order[0]]
        for _ in range(2):
            model.add_effects(get_partition(best))
        if isinstance(best, tuple) and len(best) == 2:
            tested = {*selected, *candidates}
            triples = _extend_cross(best, factors)
            candidates += [triple for triple in triples if triple not in tested]
        z_scores = compute_z_scores(candidates)
    return selected


def _compute_z_threshold(z_scores: NDArray, n_searches: int) -> float:
    """Return the Benjamini-Hochberg threshold, or inf if none passes Bonferroni's."""
    n_tests = len(z_scores)
    p_values = np.sort(ndtr(-z_scores))
    if not n_tests or p_values[0] > _FAMILYWISE_ERROR_RATE / (n_tests * n_searches):
        return np.inf
    critical_values = _FALSE_DISCOVERY_RATE * np.arange(1, n_tests + 1) / n_tests
    return -ndtri(critical_values[p_values <= critical_values].max())


def _make_factors(
    training: TrainingColumns, column: int, numbers: NDArray
) -> Iterator[Factor]:
    """Yield each discretization of a column."""
    parser = training.parsers[column]
    if column == training.time_column or column in training.hidden_columns:
        # Its levels will not occur in later rows.
        return
    if parser.kind == CATEGORY:
        yield Factor(column, parser.n_levels + 1, None, parser.n_levels)
        return

    finite_values = numbers[np.isfinite(numbers[:, column]), column]
    distinct = np.unique(finite_values)
    if len(distinct) > 2 * _N_BINS:
        quantiles = _compute_quantiles(finite_values, _N_BINS)
        upper_indices = np.unique(distinct.searchsorted(quantiles).clip(1))
    else:
        upper_indices = np.arange(1, len(distinct))
    # Edges lie midway between values, so that rounding cannot change a value's bin.
    edges = np.r_[(distinct[upper_indices - 1] + distinct[upper_indices]) / 2, np.inf]
    yield Factor(column, len(edges) + 1, edges, cardinality=0)

    if 2 * _N_BINS < len(distinct) < len(finite_values) / _MIN_ROWS_PER_VALUE:
        distinct, counts = np.unique(training.get_column(column), return_counts=True)
        is_finite = np.isfinite(distinct)
        # Each value gets a narrow bin. Unseen values fall in the bins between those.
        max_tolerance = np.diff(distinct[is_finite]).min() / 4
        distinct = distinct[is_finite & (counts >= MIN_LEVEL_ROWS)][:_MAX_VALUES]
        tolerance = np.minimum(1e-6 * np.abs(distinct), max_tolerance) + 1e-300
        edges = np.r_[np.c_[distinct - tolerance, distinct + tolerance].ravel(), np.inf]
        yield Factor(column, len(edges) + 1, edges, cardinality=len(distinct))


def _generate_crosses(factors: list[Factor]) -> Iterator[_Cross]:
    """Yield each discrete number alone, and each pair that has a large factor."""
    indices = [
        index
        for index, factor in enumerate(factors)
        if factor.cardinality >= _MIN_CARDINALITY
    ]
    yield from ((index,) for index in indices if factors[index].edges is not None)
    pairs = (pair for index in indices for pair in _extend_cross((index,), factors))
    yield from dict.fromkeys(pairs)


def _extend_cross(cross: _Cross, factors: list[Factor]) -> Iterator[_Cross]:
    """Yield `cross` with each factor of another column added."""
    columns = {factors[index].column for index in cross}
    size = prod(factors[index].n_levels for index in cross)
    for index, factor in enumerate(factors):
        if factor.column not in columns and size * factor.n_levels < _MAX_CROSS_SIZE:
            yield tuple(sorted([*cross, index]))


def _generate_arithmetic(
    training: TrainingColumns, columns: list[int]
) -> Iterator[_Arithmetic]:
    """Yield ratios to non-negative numbers, and differences of comparable columns."""
    deviations = {}
    is_non_negative = {}
    for column in columns:
        values = training.subsample[:, column]
        values = values[~np.isnan(values)]
        is_category = training.parsers[column].kind == CATEGORY
        if not is_category and len(np.unique(values)) > _N_BINS:
            deviations[column] = values.std()
            is_non_negative[column] = values.min() >= 0
    for left, right in combinations(sorted(deviations), 2):
        kind = training.parsers[left].kind
        if kind != training.parsers[right].kind or _reveals_time(training, left, right):
            continue
        if kind == NUMBER and is_non_negative[right]:
            yield _Arithmetic(left, right, is_ratio=True)
        elif kind == NUMBER and is_non_negative[left]:
            yield _Arithmetic(right, left, is_ratio=True)
        if kind != NUMBER or 0.25 < deviations[left] / deviations[right] < 4:
            yield _Arithmetic(left, right, is_ratio=False)


def _reveals_time(training: TrainingColumns, left: int, right: int) -> bool:
    """Return whether a combination would reveal a hidden time, or repeat a lag."""
    hidden = [column for column in (left, right) if column in training.hidden_columns]
    if len(hidden) == 2:
        return training.time_column in hidden
    # The time elapsed since an earlier date, such as an age, is a valid feature.
    return bool(hidden) and training.parsers[left].kind == NUMBER


def _compute_quantiles(values: NDArray, n_bins: int) -> NDArray:
    """Return the inner edges of `n_bins` equal-frequency bins; none for no values."""
    if not len(values):
        return values
    return np.sort(values)[np.arange(1, n_bins) * len(values) // n_bins]


def _bin_by_quantile(values: NDArray, n_bins: int) -> NDArray:
    """Return the quantile bin of each value, or `n_bins` for NaN."""
    is_missing = np.isnan(values)
    # With few edges, a linear scan is faster than a binary search.
    bins = is_missing * np.uint8(n_bins)
    for edge in _compute_quantiles(values[~is_missing], n_bins):
        bins += values >= edge
    return bins.astype(np.intp)
