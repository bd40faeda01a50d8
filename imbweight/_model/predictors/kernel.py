"""The compiled traversal of a `Forest`. Importing this module imports numba.

Rows are scored in blocks, in three stages.

1. For large batches, the *head* of each tree, which is its 255 most visited splits or
   fewer, is evaluated without traversal. Each feature is replaced by its rank among the
   heads' thresholds, in one byte, and each split is then applied to a whole block with
   a few SIMD instructions, as in V-QuickScorer (Lucchese et al., 2016). The nodes just
   below the head are its *exits*. Most trees have at most 256 leaves, and end there.
2. Rows that are not yet at a leaf traverse the tree.
3. The leaf values are added in the order of the trees, so that the result is the same,
   bit for bit, whichever stages ran.

Indices are unsigned, which skips numba's negative-index check. Bounds are unchecked.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import boolean, float64, intp, types, uint32, void
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numpy import uint64
from numpy.typing import NDArray

from .forest import Forest, get_value_arrays

# One byte for each row of a block fills four AVX-512 registers.
_BLOCK_ROWS = 256
# The number of (tree, row) pairs that are traversed together, within the L1 cache.
_BLOCK_PAIRS = 1024
# The traversal drops the pairs that have reached a leaf after this many steps.
_STEPS_PER_COMPACTION = 4
# An exit's index must fit in a byte.
_MAX_HEAD_SPLITS = 255
# A byte column holds ranks from 0 to this, or else the code for NaN.
_MAX_RANK = 254
_MISSING_CODE = 255


class TreeHeads:
    """The heads of a forest's trees, compiled for `_find_exits`.

    Attributes
    ----------
    arrays : tuple of ndarray
        The `heads` argument of the kernel.
    """

    def __init__(self, forest: Forest) -> None:
        splits, exit_ranges, split_offsets, exits = _select_heads(forest)
        features = forest.feature[splits]

        # Number the distinct (feature, threshold) pairs in sorted order.
        values, value_codes = np.unique(forest.threshold[splits], return_inverse=True)
        keys = features.astype(np.int64) * len(values) + value_codes
        keys, first_indices, key_codes = np.unique(
            keys, return_index=True, return_inverse=True
        )
        thresholds = forest.threshold[splits[first_indices]]
        used_features, counts = np.unique(features[first_indices], return_counts=True)
        threshold_offsets = np.r_[0, np.cumsum(counts)]

        # A feature has one byte column for every `_MAX_RANK` thresholds.
        n_columns = -(-counts // _MAX_RANK)
        feature_codes = np.searchsorted(used_features, features)
        column, rank = np.divmod(
            key_codes - threshold_offsets[feature_codes], _MAX_RANK
        )
        column += (np.cumsum(n_columns) - n_columns)[feature_codes]

        # The bytes that go right form the range from `low` to `low + span`.
        low = rank + 1
        span = _MAX_RANK - low + forest.missing_right[splits]
        # A byte is repeated to fill 32 bits, which the CPU broadcasts as it loads them.
        operands = np.c_[low, span, exit_ranges] * 0x01010101
        program = np.c_[column * _BLOCK_ROWS, operands]

        is_split_exit = ~forest.is_leaf[exits]
        exit_offsets = split_offsets[:-1] + np.arange(len(forest.roots))
        self.arrays = (
            (used_features, thresholds, threshold_offsets.astype(np.uint32)),
            program.astype(np.uint32),
            split_offsets,
            exits,
            np.logical_or.reduceat(is_split_exit, exit_offsets),
            get_value_arrays(forest.value[exits]),
            int(n_columns.sum()),
        )
        self._search_steps = np.sum(np.log2(counts) + 2)
        self._saved_steps = np.log2(np.diff(split_offsets) + 1)

    def is_faster(self, tree_indices: NDArray) -> bool:
        """Return whether these trees save more time than ranking the features takes."""
        # A step of the traversal takes about three times as long as one of a search.
        return 3 * self._saved_steps[tree_indices].sum() > self._search_steps


def _select_heads(forest: Forest) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the splits and the exits of all heads, each in depth-first order.

    Returns
    -------
    splits : ndarray of shape (n_splits,)
    exit_ranges : ndarray of shape (n_splits, 2)
        The index, within the tree, of the first exit below each child of a split.
    split_offsets : ndarray of shape (n_trees + 1,)
        Where each tree starts in `splits`. It has one more exit than it has splits.
    exits : ndarray of shape (n_splits + n_trees,)
    """
    is_candidate = ~forest.is_leaf
    sizes = np.diff(forest.roots, append=len(is_candidate))
    is_large = sizes // 2 > _MAX_HEAD_SPLITS
    for root, size in zip(forest.roots[is_large], sizes[is_large], strict=True):
        tree = slice(root, root + size)
        cover = np.where(is_candidate[tree], forest.cover[tree], -np.inf)
        cutoff = np.partition(cover, -_MAX_HEAD_SPLITS - 1)[-_MAX_HEAD_SPLITS - 1]
        is_candidate[tree] &= cover > cutoff

    # Collect the heads level by level, then count the exits below each node.
    levels = []
    exit_levels = []
    nodes = forest.roots
    while len(nodes):
        levels.append(nodes[is_candidate[nodes]])
        exit_levels.append(nodes[~is_candidate[nodes]])
        nodes = forest.children[levels[-1]].ravel()
    n_exits = np.ones(len(is_candidate), np.intp)
    for level in reversed(levels):
        n_exits[level] = n_exits[forest.children[level]].sum(axis=1)

    # Number the exits from left to right, consecutively over all trees.
    exit_offsets = np.r_[0, np.cumsum(n_exits[forest.roots])]
    first_exit = np.zeros(len(is_candidate), np.intp)
    first_exit[forest.roots] = exit_offsets[:-1]
    for level in levels:
        left, right = forest.children[level].T
        first_exit[left] = first_exit[level]
        first_exit[right] = first_exit[level] + n_exits[left]

    # The stable sort keeps a split before its left child, whose first exit is equal.
    splits = np.concatenate(levels)
    splits = splits[np.argsort(first_exit[splits], kind="stable")]
    exits = np.concatenate(exit_levels)
    exits = exits[np.argsort(first_exit[exits])]
    n_splits = np.diff(exit_offsets) - 1
    tree_starts = exit_offsets[:-1].repeat(n_splits)
    exit_ranges = first_exit[forest.children[splits]] - tree_starts[:, None]
    return splits, exit_ranges, np.r_[0, np.cumsum(n_splits)], exits


@intrinsic
def _find_exits(
    typing_context: Any, columns: Any, program: Any, start: Any, stop: Any, out: Any
) -> Any:
    """Apply the splits ``program[start:stop]`` to a block; write its exits to `out`.

    A row's state is the first exit below its current node. As the splits are in
    depth-first order, the rows at a split are those whose state is its first exit::

        out[:] = 0
        for offset, low, span, left_exit, right_exit in program[start:stop]:
            goes_right = uint8(columns[offset : offset + _BLOCK_ROWS] - low) <= span
            out[(out == left_exit) & goes_right] = right_exit

    This is written with LLVM's portable vector types to keep `out` in registers.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        columns_data, program_data, out_data = (
            context.make_array(signature.args[i])(context, builder, arguments[i]).data
            for i in (0, 1, 4)
        )
        block_type = ir.VectorType(ir.IntType(8), _BLOCK_ROWS)
        state = cgutils.alloca_once_value(builder, ir.Constant(block_type, None))
        one = context.get_constant(intp, 1)
        with cgutils.for_range_slice(builder, *arguments[2:4], one) as (index, _):
            first_field = builder.gep(program_data, [builder.mul(index, index.type(5))])
            offset, *operands = (
                builder.load(builder.gep(first_field, [index.type(i)]))
                for i in range(5)
            )
            low, span, left_exit, right_exit = (
                builder.bitcast(
                    broadcast_scalar(builder, word, _BLOCK_ROWS // 4), block_type
                )
                for word in operands
            )
            address = builder.gep(columns_data, [builder.zext(offset, index.type)])
            ranks = builder.load(
                builder.bitcast(address, block_type.as_pointer()), align=1
            )
            exits = builder.load(state)
            is_moved = builder.and_(
                builder.icmp_unsigned("==", exits, left_exit),
                builder.icmp_unsigned("<=", builder.sub(ranks, low), span),
            )
            builder.store(builder.select(is_moved, right_exit, exits), state)
        out_address = builder.bitcast(out_data, block_type.as_pointer())
        builder.store(builder.load(state), out_address, align=1)

    return void(columns, program, intp, intp, out), generate


def broadcast_scalar(builder: Any, scalar: Any, size: int) -> Any:
    """Emit the LLVM instructions that repeat `scalar` in a vector of `size`."""
    index_type = ir.IntType(32)
    vector = ir.Constant(ir.VectorType(scalar.type, size), None)
    vector = builder.insert_element(vector, scalar, index_type(0))
    first_lane = ir.Constant(ir.VectorType(index_type, size), None)
    return builder.shuffle_vector(vector, vector, first_lane)


@register_jitable(_nrt=False)
def _rank_features(
    X: NDArray, bins: tuple, work: NDArray, ranks: NDArray, columns: NDArray
) -> None:
    """Fill the byte `columns` from a block. `work` and `ranks` are scratch arrays."""
    features, thresholds, threshold_offsets = bins
    values = work[0]
    pivots = work[1]
    column_start = 0
    for index in range(len(features)):
        first = threshold_offsets[index]
        n_thresholds = threshold_offsets[index + 1] - first
        feature = features[index]
        for row in range(uint64(len(X))):
            values[row] = X[row, feature]
        ranks[:] = 0
        # A binary search in which all rows take each step together. With the lookup in
        # a separate loop, the comparison compiles to SIMD code instead of a branch.
        n_left = np.intp(n_thresholds)
        while n_left:
            step = np.int32(n_left - n_left // 2)
            candidates = thresholds[first + step - 1 :]
            for row in range(uint64(len(X))):
                pivots[row] = candidates[uint32(ranks[row])]
            for row in range(uint64(len(X))):
                ranks[row] += step if values[row] > pivots[row] else np.int32(0)
            n_left //= 2
        for lowest in range(0, n_thresholds, _MAX_RANK):
            column = columns[column_start:]
            for row in range(uint64(len(X))):
                rank = np.int32(ranks[row] - lowest)
                rank = min(max(rank, np.int32(0)), np.int32(_MAX_RANK))
                column[row] = np.int32(_MISSING_CODE) if np.isnan(values[row]) else rank
            column_start += _BLOCK_ROWS


@register_jitable(_nrt=False)
def _traverse_trees(
    flat_X: NDArray,
    n_rows: int,
    has_missing: bool,
    splits: tuple,
    nodes: NDArray,
    work: NDArray,
) -> None:
    """Advance each ``nodes[tree * n_rows + row]`` to a leaf.

    All pairs take one step before any takes the next. The steps are then independent
    and branch-free, so the CPU overlaps them.
    """
    children, feature, threshold, missing_right = splits
    pair_indices = work[0]
    pair_nodes = work[1]
    row_offsets = work[2]
    n_features = len(flat_X) // n_rows
    n_active = uint64(0)
    for tree in range(len(nodes) // n_rows):
        for row in range(n_rows):
            pair = uint64(tree * n_rows + row)
            node = nodes[pair]
            pair_indices[n_active] = pair
            pair_nodes[n_active] = node
            row_offsets[n_active] = row * n_features
            n_active += uint64(children[uint64(2) * node] != node)
    while n_active:
        for _ in range(_STEPS_PER_COMPACTION):
            # The compiler makes one version of this loop for each `has_missing`.
            for i in range(n_active):
                node = pair_nodes[i]
                value = flat_X[uint64(row_offsets[i]) + feature[node]]
                goes_right = value > threshold[node]
                if has_missing:
                    goes_right |= np.isnan(value) & missing_right[node]
                pair_nodes[i] = children[uint64(2) * node + uint64(goes_right)]
        n_kept = uint64(0)
        for i in range(n_active):
            node = pair_nodes[i]
            pair = uint64(pair_indices[i])
            nodes[pair] = node
            pair_indices[n_kept] = pair
            pair_nodes[n_kept] = node
            row_offsets[n_kept] = row_offsets[i]
            n_kept += uint64(children[uint64(2) * node] != node)
        n_active = n_kept


@register_jitable(_nrt=False)
def _add_values(
    leaves: NDArray, offset: int, values: tuple, total: NDArray, start: int
) -> None:
    """Add row ``offset + leaves[row]`` of `values` to ``total[:, start + row]``."""
    data, indices, indptr = values
    n_outputs = uint64(len(total))
    if len(indptr):
        for row in range(uint64(len(leaves))):
            leaf = uint64(offset) + leaves[row]
            for entry in range(indptr[leaf], indptr[leaf + uint64(1)]):
                total[indices[entry], uint64(start) + row] += data[entry]
    else:
        for output in range(len(total)):
            sums = total[output, start:]
            column = data[offset * len(total) + output :]
            for row in range(uint64(len(leaves))):
                sums[row] += column[leaves[row] * n_outputs]


def _sum_leaf_values(
    X: NDArray,
    tree_indices: NDArray,
    groups: NDArray,
    roots: NDArray,
    splits: tuple,
    values: tuple,
    heads: tuple | None,
    total: NDArray,
) -> None:
    """Add the leaf values of each tree to ``total[group, output, row]``."""
    nodes = np.empty(_BLOCK_PAIRS, np.uint32)
    work = np.empty((3, _BLOCK_PAIRS), np.uint32)
    if heads is not None:
        bins, program, split_offsets, exits, has_tail, exit_values, n_columns = heads
        search_work = np.empty((2, _BLOCK_ROWS), X.dtype)
        ranks = np.empty(_BLOCK_ROWS, np.int32)
        exit_indices = np.empty(_BLOCK_ROWS, np.uint8)
        # Align the columns to cache lines.
        columns = np.zeros(n_columns * _BLOCK_ROWS + 64, np.uint8)
        columns = columns[-np.intp(columns.ctypes.data) % 64 :]

    for start in range(0, len(X), _BLOCK_ROWS):
        block = X[start : start + _BLOCK_ROWS]
        n_rows = len(block)
        flat_block = block.reshape(-1)
        has_missing = False
        for i in range(uint64(len(flat_block))):
            has_missing |= np.isnan(flat_block[i])

        if heads is None:
            batch_size = _BLOCK_PAIRS // n_rows
            for first in range(0, len(tree_indices), batch_size):
                n_trees = min(batch_size, len(tree_indices) - first)
                for i in range(n_trees):
                    root = roots[tree_indices[first + i]]
                    nodes[i * n_rows : (i + 1) * n_rows] = root
                _traverse_trees(
                    flat_block,
                    n_rows,
                    has_missing,
                    splits,
                    nodes[: n_trees * n_rows],
                    work,
                )
                for i in range(n_trees):
                    leaves = nodes[i * n_rows : (i + 1) * n_rows]
                    _add_values(leaves, 0, values, total[groups[first + i]], start)
        else:
            _rank_features(block, bins, search_work, ranks, columns)
            leaves = nodes[:n_rows]
            for i, tree in enumerate(tree_indices):
                first = split_offsets[tree]
                _find_exits(
                    columns, program, first, split_offsets[tree + 1], exit_indices
                )
                sums = total[groups[i]]
                if has_tail[tree]:
                    for row in range(uint64(n_rows)):
                        leaves[row] = exits[uint64(first + tree) + exit_indices[row]]
                    _traverse_trees(
                        flat_block, n_rows, has_missing, splits, leaves, work
                    )
                    _add_values(leaves, 0, values, sums, start)
                else:
                    _add_values(
                        exit_indices[:n_rows], first + tree, exit_values, sums, start
                    )


def make_input_type(element_type: Any, ndim: int = 1) -> Any:
    """Return the numba type of a read-only array, which writable ones also match."""
    return types.Array(element_type, ndim, "C", readonly=True)


def make_split_types(real: Any) -> Any:
    """Return the numba type of `Forest.split_arrays` with thresholds of type `real`."""
    element_types = [uint32, uint32, real, boolean]
    return types.Tuple([*map(make_input_type, element_types)])


VALUE_TYPES = types.Tuple([*map(make_input_type, [float64, uint32, uint32])])


def compile_cached(
    function: Callable[..., None], signature: Any
) -> Callable[..., None]:
    """Compile `function`, or load it from numba's cache."""
    try:
        return numba.njit(signature, nogil=True, cache=True)(function)
    except Exception:  # No cache directory is writable, or the cache is corrupt.
        return numba.njit(signature, nogil=True)(function)


def compile_kernel(dtype: np.dtype, uses_heads: bool) -> Callable[..., None]:
    """Return the kernel for rows and thresholds of `dtype`."""
    real = numba.from_dtype(dtype)
    head_types = types.Tuple(
        [
            types.Tuple([*map(make_input_type, [uint32, real, uint32])]),
            make_input_type(uint32, 2),
            *map(make_input_type, [intp, uint32, boolean]),
            VALUE_TYPES,
            intp,
        ]
    )
    signature = void(
        make_input_type(real, 2),
        *map(make_input_type, [intp, intp, uint32]),
        make_split_types(real),
        VALUE_TYPES,
        head_types if uses_heads else types.none,
        types.Array(float64, 3, "C"),
    )
    return compile_cached(_sum_leaf_values, signature)
