"""Exact Shapley values of trees of any depth. Importing this module imports numba.

Let each feature be known with probability t. A leaf is then reached with a probability
that has a factor ``t * known + (1 - t) * unknown`` for each feature on its path:
`known` is 1 if the row satisfies the path's conditions on that feature, and `unknown`
is the fraction of the background that does. A Shapley value is the integral, over t, of
the derivative with respect to one feature's probability (Owen's multilinear extension).

Against the training rows the integrand is a polynomial, so Gauss-Legendre quadrature is
exact. Its products involve no subtraction, whereas the recursion in shap's
TreeExplainer loses all precision at a depth of about 90. Against a single baseline,
every factor is 0, 1, t or 1 - t, so the integral is a beta function.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import float64, intp, types, uint16, uint32, uint64, void
from numba.extending import intrinsic, register_jitable
from numpy.polynomial.legendre import leggauss
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import beta
from sklearn.utils import gen_batches

from ..attribution import Attribution
from .forest import Forest, get_value_arrays
from .kernel import (
    VALUE_TYPES,
    broadcast_scalar,
    compile_cached,
    make_input_type,
    make_split_types,
)

# This many baselines are processed at once, each in one SIMD lane and one mask bit.
_LANES = 16
_ALL_LANES = 2**_LANES - 1
# The contributions of a block of rows stay in the L2 cache.
_BLOCK_ROWS = 128


class ForestExplainer:
    """Computes the Shapley values of the sum of some trees.

    Parameters
    ----------
    forest : Forest
    tree_indices : ndarray of shape (n_selected,)
    outputs : slice
        The columns of ``forest.value`` to explain.
    baselines : ndarray of shape (n_baselines, n_features) or None
        The rows to compare with, separately. None compares with the training rows.
    """

    def __init__(
        self,
        forest: Forest,
        tree_indices: NDArray,
        outputs: slice,
        baselines: NDArray | None,
    ) -> None:
        values = csr_array(forest.value[:, outputs])
        children, feature, threshold, missing_right = forest.split_arrays
        splits = children, feature, threshold.astype(np.float64), missing_right
        roots = forest.roots[tree_indices]
        self._trees = roots, splits, get_value_arrays(values), forest.max_depth
        self._cover = forest.cover
        self._baselines = baselines
        self._degree = min(forest.max_depth, forest.n_features)
        if baselines is None:
            sizes = np.diff(forest.roots, append=len(forest.cover))
            root_weights = np.zeros(len(forest.roots))
            root_weights[tree_indices] = 1 / forest.cover[roots]
            leaf_weights = forest.cover * forest.is_leaf * root_weights.repeat(sizes)
            self._base = (leaf_weights @ values)[None]
        else:
            base = forest.find_leaf_values(baselines, tree_indices).sum(axis=0)
            self._base = base[:, outputs]

    def compute_attribution(self, X: NDArray) -> Attribution:
        """Return the attribution of dense rows that have the forest's features."""
        X = np.ascontiguousarray(X, dtype=np.float64)
        if self._baselines is None:
            contributions = self._compare_with_training_rows(X)
        else:
            batches = gen_batches(len(self._baselines), _LANES)
            contributions = np.concatenate(
                [self._compare_with_baselines(X, self._baselines[b]) for b in batches]
            )
        return Attribution(self._base[:, None, None], contributions)

    def _compare_with_training_rows(self, X: NDArray) -> NDArray:
        points, weights = leggauss(self._degree // 2 + 1)
        quadrature = (points + 1) / 2, weights / 2
        contributions = np.zeros((*X.shape, self._base.shape[1]))
        kernel = _load_training_row_kernel()
        kernel(X, *self._trees, self._cover, *quadrature, contributions)
        return contributions[None]

    def _compare_with_baselines(self, X: NDArray, baselines: NDArray) -> NDArray:
        # The integral of t^(a - 1) (1 - t)^b; unused if there is no feature to credit.
        a, b = np.indices((self._degree + 1, self._degree + 1))
        shapley_weights = beta(np.maximum(a, 1), b + 1)
        lanes = np.zeros((X.shape[1], _LANES))
        lanes[:, : len(baselines)] = baselines.T
        blocks = []
        for batch in gen_batches(len(X), _BLOCK_ROWS):
            columns = np.ascontiguousarray(X[batch].T)
            block = np.zeros((self._base.shape[1], *columns.shape, _LANES))
            _load_baseline_kernel()(
                columns, *self._trees, lanes, shapley_weights, block
            )
            blocks.append(block)
        return np.concatenate(blocks, axis=2)[..., : len(baselines)].T


@register_jitable
def _goes_right(value: float, threshold: float, missing_right: bool) -> bool:
    return (value > threshold) | (np.isnan(value) & missing_right)


def _add_training_row_values(
    X: NDArray,
    roots: NDArray,
    splits: tuple,
    values: tuple,
    max_depth: int,
    cover: NDArray,
    points: NDArray,
    weights: NDArray,
    contributions: NDArray,
) -> None:
    """Add the values against the training rows to `contributions[row, feature, k]`.

    The traversal is depth first. For each level and each of the quadrature `points` t,
    `reach` is the probability of reaching its node, and `below` the expected output of
    the leaves below that node.
    """
    children, features, thresholds, missing_right = splits
    data, indices, indptr = values
    n_points = len(points)
    n_outputs = contributions.shape[2]
    known = np.ones(X.shape[1])
    unknown = np.ones(X.shape[1])
    path = np.empty(max_depth + 1, np.intp)
    n_visited = np.empty(max_depth + 1, np.intp)
    reach = np.ones((max_depth + 1, n_points))
    below = np.zeros((max_depth + 1, n_outputs, n_points))
    # For each step down: the feature's previous factors, and the change in the
    # derivative of the logarithm of its factor, times the quadrature weight.
    previous = np.empty((max_depth + 1, 2))
    slopes = np.empty((max_depth + 1, n_points))
    for row in range(len(X)):
        for root in roots:
            level = 0
            path[0] = root
            n_visited[0] = 0
            while True:
                node = path[level]
                is_leaf = children[2 * node] == node
                if not is_leaf and n_visited[level] < 2:
                    side = n_visited[level]
                    n_visited[level] += 1
                    child = children[2 * node + side]
                    feature = features[node]
                    row_side = _goes_right(
                        X[row, feature], thresholds[node], missing_right[node]
                    )
                    new_known = known[feature] * (row_side == side)
                    new_unknown = unknown[feature] * cover[child] / cover[node]
                    if new_known == 0 and new_unknown == 0:
                        continue
                    level += 1
                    path[level] = child
                    n_visited[level] = 0
                    previous[level, 0] = known[feature]
                    previous[level, 1] = unknown[feature]
                    old_slope = known[feature] - unknown[feature]
                    new_slope = new_known - new_unknown
                    for q in range(n_points):
                        old = unknown[feature] + old_slope * points[q]
                        new = new_unknown + new_slope * points[q]
                        reach[level, q] = reach[level - 1, q] * new / old
                        slopes[level, q] = weights[q] * (
                            new_slope / new - old_slope / old
                        )
                        for k in range(n_outputs):
                            below[level, k, q] = 0
                    known[feature] = new_known
                    unknown[feature] = new_unknown
                    continue
                if level == 0:
                    break
                if is_leaf:
                    for entry in range(indptr[node], indptr[node + 1]):
                        for q in range(n_points):
                            below[level, indices[entry], q] = (
                                data[entry] * reach[level, q]
                            )
                feature = features[path[level - 1]]
                for k in range(n_outputs):
                    total = 0.0
                    for q in range(n_points):
                        total += below[level, k, q] * slopes[level, q]
                        below[level - 1, k, q] += below[level, k, q]
                    contributions[row, feature, k] += total
                known[feature] = previous[level, 0]
                unknown[feature] = previous[level, 1]
                level -= 1


@intrinsic
def _add_lanes(
    typing_context: Any, target: Any, i: Any, source: Any, j: Any, scale: Any, mask: Any
) -> Any:
    """Do ``target[i, lane] += scale * source[j, lane]`` for each bit set in `mask`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes_type = ir.VectorType(ir.DoubleType(), _LANES)

        def get_row_address(index: int) -> Any:
            array = context.make_array(signature.args[index])
            data = array(context, builder, arguments[index]).data
            rows = builder.bitcast(data, lanes_type.as_pointer())
            return builder.gep(rows, [arguments[index + 1]], source_etype=lanes_type)

        target_address = get_row_address(0)
        old = builder.load(target_address, align=8, typ=lanes_type)
        terms = builder.load(get_row_address(2), align=8, typ=lanes_type)
        terms = builder.fmul(terms, broadcast_scalar(builder, arguments[4], _LANES))
        is_set = builder.bitcast(arguments[5], ir.VectorType(ir.IntType(1), _LANES))
        new = builder.select(is_set, builder.fadd(old, terms), old)
        builder.store(new, target_address, align=8)

    return void(target, uint64, source, uint64, float64, uint16), generate


def _add_baseline_values(
    columns: NDArray,
    roots: NDArray,
    splits: tuple,
    values: tuple,
    max_depth: int,
    baselines: NDArray,
    shapley_weights: NDArray,
    contributions: NDArray,
) -> None:
    """Add the values against each baseline to `contributions[k, feature, row, lane]`.

    `columns` and `baselines` have the features on their first axis. A row or a baseline
    *fails* a feature if it violates a condition of the current path on it. A leaf
    counts for a (row, baseline) pair if no feature is failed by both. The features that
    the baseline fails then gain from its value, and those that the row fails lose. One
    depth-first traversal serves all rows and baselines.
    """
    children, features, thresholds, missing_right = splits
    data, indices, indptr = values
    n_features, n_rows = columns.shape
    flat_contributions = contributions.reshape(-1, _LANES)
    path = np.empty(max_depth + 1, np.intp)
    n_visited = np.empty(max_depth + 1, np.intp)
    # The deepest level that each feature has a condition at. Level 0 has none.
    last_level = np.zeros(n_features, np.intp)
    previous_level = np.zeros(max_depth + 1, np.intp)
    # The rows and baselines that fail each level's feature. A set of baselines is a bit
    # mask.
    row_fails = np.zeros((max_depth + 1, n_rows), np.uint16)
    baseline_fails = np.zeros(max_depth + 1, np.uint16)
    # The count of failed features by row or baseline, down to each level.
    n_row_fails = np.zeros((max_depth + 1, n_rows), np.uint16)
    n_baseline_fails = np.zeros((max_depth + 1, _LANES), np.uint16)
    # For each row, the baselines whose failed features are disjoint from its own.
    partners = np.full((max_depth + 1, n_rows), _ALL_LANES, np.uint16)
    active_rows = np.empty(n_rows, np.uint32)
    # Rows 2n and 2n + 1 hold the gain and the loss if the row fails n features.
    leaf_weights = np.empty((2 * len(shapley_weights), _LANES))

    for root in roots:
        level = 0
        path[0] = root
        n_visited[0] = 0
        while True:
            node = path[level]
            is_leaf = children[2 * node] == node
            if not is_leaf and n_visited[level] < 2:
                side = n_visited[level] == 1
                n_visited[level] += 1
                feature = features[node]
                threshold = thresholds[node]
                is_missing_right = missing_right[node]
                earlier = last_level[feature]
                failed_before = baseline_fails[earlier]
                failed = failed_before
                for lane in range(_LANES):
                    value = baselines[feature, lane]
                    fails = _goes_right(value, threshold, is_missing_right) != side
                    is_new = fails & (failed_before >> lane & 1 == 0)
                    failed |= np.uint16(fails) << lane
                    n_baseline_fails[level + 1, lane] = (
                        n_baseline_fails[level, lane] + is_new
                    )
                has_pairs = _update_rows(
                    columns[feature],
                    threshold,
                    is_missing_right,
                    side,
                    np.uint16(failed),
                    (row_fails[earlier], n_row_fails[level], partners[level]),
                    (row_fails[level + 1], n_row_fails[level + 1], partners[level + 1]),
                )
                if has_pairs:
                    level += 1
                    path[level] = children[2 * node + side]
                    n_visited[level] = 0
                    baseline_fails[level] = failed
                    previous_level[level] = earlier
                    last_level[feature] = level
                continue
            if level == 0:
                break

            if is_leaf and indptr[node] < indptr[node + 1]:
                n_active = uint64(0)
                max_fails = 0
                for row in range(uint64(n_rows)):
                    is_active = partners[level, row] != 0
                    active_rows[n_active] = row
                    n_active += uint64(is_active)
                    max_fails = max(max_fails, n_row_fails[level, row] * is_active)
                for n_fails in range(max_fails + 1):
                    for lane in range(_LANES):
                        n_other = n_baseline_fails[level, lane]
                        leaf_weights[2 * n_fails, lane] = shapley_weights[
                            n_other, n_fails
                        ]
                        leaf_weights[2 * n_fails + 1, lane] = -shapley_weights[
                            n_fails, n_other
                        ]
                for split_level in range(1, level + 1):
                    feature = features[path[split_level - 1]]
                    if last_level[feature] != split_level:
                        continue
                    failed = baseline_fails[split_level]
                    for entry in range(indptr[node], indptr[node + 1]):
                        offset = uint64(
                            (indices[entry] * n_features + feature) * n_rows
                        )
                        value = data[entry]
                        for i in range(n_active):
                            row = active_rows[i]
                            is_loss = row_fails[split_level, row]
                            mask = partners[level, row] & (is_loss | failed)
                            index = 2 * n_row_fails[level, row] + (is_loss & 1)
                            _add_lanes(
                                flat_contributions,
                                offset + row,
                                leaf_weights,
                                index,
                                value,
                                mask,
                            )
            last_level[features[path[level - 1]]] = previous_level[level]
            level -= 1


@register_jitable(_nrt=False)
def _update_rows(
    column: NDArray,
    threshold: float,
    missing_right: bool,
    side: bool,
    failed_baselines: int,
    before: tuple,
    after: tuple,
) -> bool:
    """Apply one condition to all rows; return whether any row has a partner left.

    `before` and `after` hold `row_fails`, `n_row_fails` and `partners`. A failure is
    stored as a mask with all bits set.
    """
    old_fails, old_counts, old_partners = before
    new_fails, new_counts, new_partners = after
    all_partners = np.uint16(0)
    for row in range(uint64(len(column))):
        violates = _goes_right(column[row], threshold, missing_right) != side
        fails = np.uint16(old_fails[row] | np.uint16(-np.int16(violates)))
        partners = np.uint16(old_partners[row] & ~(fails & failed_baselines))
        new_counts[row] = old_counts[row] + ((fails ^ old_fails[row]) & 1)
        new_fails[row] = fails
        new_partners[row] = partners
        all_partners = np.uint16(all_partners | partners)
    return all_partners != 0


_COMMON_TYPES = [
    make_input_type(float64, 2),
    make_input_type(uint32),
    make_split_types(float64),
    VALUE_TYPES,
    intp,
]


@cache
def _load_training_row_kernel() -> Callable[..., None]:
    vectors = [make_input_type(float64)] * 3
    signature = void(*_COMMON_TYPES, *vectors, types.Array(float64, 3, "C"))
    return compile_cached(_add_training_row_values, signature)


@cache
def _load_baseline_kernel() -> Callable[..., None]:
    matrices = [make_input_type(float64, 2)] * 2
    signature = void(*_COMMON_TYPES, *matrices, types.Array(float64, 4, "C"))
    return compile_cached(_add_baseline_values, signature)
