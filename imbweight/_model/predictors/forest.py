"""Trees of any library as flat arrays, which the compiled kernels traverse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.sparse import csr_array, vstack

from ..._data import convert_to_dense, is_sparse

# With more outputs, the leaf values are stored as a sparse matrix.
MAX_DENSE_OUTPUTS = 16
# Scoring this many (row, tree) pairs without the kernel takes as long as loading it.
_KERNEL_LOAD_PAIRS = 2_000_000
# Beyond these, the kernels' 32-bit indices could overflow.
_MAX_FEATURES = 2**23
_MAX_NODES = 2**31 - 1
# Traversing this many (row, tree) pairs takes as long as preparing the SIMD stage.
_HEAD_SETUP_PAIRS = 400_000
# That stage always processes a full block, so it is slower for fewer rows than this.
_MIN_HEAD_ROWS = 64
_TEST_ROWS = 16
_MAX_TEST_VALUES = 2**16


class Tree(NamedTuple):
    """One tree as arrays by node. A row goes left if ``x[feature] <= threshold``.

    Attributes
    ----------
    left, right : ndarray of shape (n_nodes,)
        The children; negative at a leaf. Node 0 is the root.
    feature, threshold : ndarray of shape (n_nodes,)
    missing_right : ndarray of shape (n_nodes,)
        Whether NaN goes right.
    value : ndarray or csr_array of shape (n_nodes, n_outputs)
        Only the rows of leaves are read.
    cover : ndarray of shape (n_nodes,)
        The weight of the training rows that reached the node.
    """

    left: NDArray
    right: NDArray
    feature: NDArray
    threshold: NDArray
    missing_right: NDArray
    value: Any
    cover: NDArray


@dataclass(frozen=True, eq=False)
class Forest:
    """Several trees, with their nodes numbered consecutively.

    Attributes
    ----------
    roots : ndarray of shape (n_trees,)
    children : ndarray of shape (n_nodes, 2)
        Both children of a leaf are the leaf itself, so a traversal needs no branch.
    feature, threshold, missing_right, cover : ndarray of shape (n_nodes,)
        As in `Tree`. The dtype of `threshold` is the one that rows must have.
    value : ndarray or csr_array of shape (n_nodes, n_outputs)
        Sparse with over `MAX_DENSE_OUTPUTS` outputs.
    n_features : int
    """

    roots: NDArray
    children: NDArray
    feature: NDArray
    threshold: NDArray
    missing_right: NDArray
    value: Any
    cover: NDArray
    n_features: int

    @classmethod
    def from_trees(
        cls, trees: Sequence[Tree], n_features: int, dtype: DTypeLike
    ) -> Self | None:
        """Return the forest for rows of `dtype`; None if it is too large to index."""

        def concatenate_field(name: str) -> NDArray:
            return np.concatenate([getattr(tree, name) for tree in trees])

        sizes = np.array([len(tree.left) for tree in trees])
        roots = np.cumsum(sizes) - sizes
        children = np.c_[concatenate_field("left"), concatenate_field("right")]
        is_leaf = children[:, 0] < 0
        feature = np.where(is_leaf, 0, concatenate_field("feature"))
        if not feature.max() < n_features <= _MAX_FEATURES or len(feature) > _MAX_NODES:
            return None
        children = children + roots.repeat(sizes)[:, None]
        children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
        if trees[0].value.shape[1] > MAX_DENSE_OUTPUTS:
            value = vstack([get_sparse_leaf_values(tree) for tree in trees], "csr")
        else:
            value = np.concatenate([convert_to_dense(tree.value) for tree in trees])
            value = np.ascontiguousarray(value, dtype=np.float64)
        return cls(
            roots=roots.astype(np.uint32),
            children=children.astype(np.uint32),
            feature=feature.astype(np.uint32),
            threshold=round_down(concatenate_field("threshold"), dtype),
            missing_right=concatenate_field("missing_right"),
            value=value,
            cover=concatenate_field("cover").astype(np.float64, copy=False),
            n_features=n_features,
        )

    @cached_property
    def is_leaf(self) -> NDArray:
        """Whether each node is a leaf."""
        return self.children[:, 0] == self.children[:, 1]

    @cached_property
    def max_depth(self) -> int:
        """The number of splits on the longest path."""
        depth = 0
        splits = self.roots[~self.is_leaf[self.roots]]
        while len(splits):
            depth += 1
            nodes = self.children[splits].ravel()
            splits = nodes[~self.is_leaf[nodes]]
        return depth

    @property
    def split_arrays(self) -> tuple[NDArray, NDArray, NDArray, NDArray]:
        """The arrays that a kernel needs to route a row; `children` is flattened."""
        return self.children.ravel(), self.feature, self.threshold, self.missing_right

    def make_test_rows(self) -> NDArray:
        """Return rows with values at the thresholds, just above them, and missing.

        A wrong comparison, precision or missing-value rule changes their predictions.
        """
        rng = np.random.default_rng(0)
        n_rows = min(max(_MAX_TEST_VALUES // self.n_features, 2), _TEST_ROWS)
        X = np.zeros((n_rows, self.n_features), self.threshold.dtype)
        splits = np.flatnonzero(~self.is_leaf & (np.abs(self.threshold) < 1e30))
        if len(splits):
            nodes = rng.choice(splits, (n_rows, min(4 * self.n_features, 1024)))
            values = self.threshold[nodes]
            values[:, ::2] = np.nextafter(values[:, ::2], np.inf)
            np.put_along_axis(X, self.feature[nodes].astype(np.intp), values, axis=1)
        last_rows = X[-(n_rows // 4 + 1) :]
        last_rows[rng.random(last_rows.shape) < 0.3] = np.nan
        return X

    def find_leaves(self, X: Any, tree_indices: NDArray) -> NDArray:
        """Return the (n_trees, n_rows) leaves that a dense or CSR `X` reaches.

        This uses NumPy alone, for jobs too small to amortize loading the kernel.
        """
        n_rows = X.shape[0]
        nodes = self.roots[tree_indices].repeat(n_rows)
        active = np.flatnonzero(~self.is_leaf[nodes])
        while len(active):
            splits = nodes[active]
            values = convert_to_dense(X[active % n_rows, self.feature[splits]])
            goes_right = values > self.threshold[splits]
            goes_right |= np.isnan(values) & self.missing_right[splits]
            children = self.children[splits, goes_right.view(np.uint8)]
            nodes[active] = children
            active = active[~self.is_leaf[children]]
        return nodes.reshape(len(tree_indices), n_rows)

    def find_leaf_values(self, X: Any, tree_indices: NDArray) -> NDArray:
        """Return the (n_trees, n_rows, n_outputs) values of `find_leaves`."""
        leaves = self.find_leaves(X, tree_indices)
        return convert_to_dense(self.value[leaves.ravel()]).reshape(*leaves.shape, -1)

    def sum_leaf_values(
        self, X: NDArray, tree_indices: NDArray, groups: NDArray | None = None
    ) -> NDArray:
        """Sum the values of the leaves that the rows reach, with the compiled kernel.

        Parameters
        ----------
        X : ndarray of shape (n_rows, n_features)
            With the dtype of `threshold`. The kernel does not check its shape.
        tree_indices : ndarray of shape (n_selected,)
        groups : ndarray of shape (n_selected,) or None, default=None
            The nondecreasing index of the sum that each tree is added to. None means
            one sum.

        Returns
        -------
        ndarray of shape (n_groups, n_outputs, n_rows)
        """
        if groups is None:
            groups = np.zeros(len(tree_indices), np.intp)
        X = np.require(X, requirements=["C_CONTIGUOUS", "ALIGNED"])
        total = np.zeros((groups[-1] + 1, self.value.shape[1], len(X)))
        uses_heads = self._should_use_heads(len(X), tree_indices)
        kernel = _load_kernel(X.dtype, uses_heads)
        kernel(
            X,
            tree_indices,
            groups,
            self.roots,
            self.split_arrays,
            self._value_arrays,
            self._heads.arrays if uses_heads else None,
            total,
        )
        return total

    def _should_use_heads(self, n_rows: int, tree_indices: NDArray) -> bool:
        """Return whether the kernel's SIMD stage saves time. Results are the same."""
        repays_setup = n_rows * len(tree_indices) >= _HEAD_SETUP_PAIRS
        return (
            n_rows >= _MIN_HEAD_ROWS
            and (repays_setup or "_heads" in vars(self))
            and self._heads.is_faster(tree_indices)
        )

    @cached_property
    def _value_arrays(self) -> tuple[NDArray, NDArray, NDArray]:
        return get_value_arrays(self.value)

    @cached_property
    def _heads(self) -> Any:
        from .kernel import TreeHeads

        return TreeHeads(self)


def read_tree(structure: Any) -> Tree:
    """Return the `tree_` of a scikit-learn classifier or a `CompactTreeClassifier`."""
    is_compact = hasattr(structure, "leaf_values")
    return Tree(
        left=structure.children_left,
        right=structure.children_right,
        feature=structure.feature,
        threshold=structure.threshold,
        missing_right=structure.missing_go_to_left == 0,
        value=structure.leaf_values if is_compact else structure.value[:, 0],
        cover=structure.weighted_n_node_samples,
    )


def get_sparse_leaf_values(tree: Tree) -> csr_array:
    """Return the (n_nodes, n_outputs) values of `tree`, with empty rows at splits."""
    if is_sparse(tree.value):
        return tree.value
    return csr_array(np.where(tree.left[:, None] < 0, tree.value, 0))


def get_value_arrays(value: Any) -> tuple[NDArray, NDArray, NDArray]:
    """Return `data`, `indices` and `indptr` for a kernel; only `data` if dense."""
    if not is_sparse(value):
        return value.ravel(), np.empty(0, np.uint32), np.empty(0, np.uint32)
    return value.data, value.indices.astype(np.uint32), value.indptr.astype(np.uint32)


def round_down(thresholds: NDArray, dtype: DTypeLike) -> NDArray:
    """Round so that ``x <= threshold`` is unchanged for every x of `dtype`."""
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(dtype)
    return np.where(rounded > thresholds, np.nextafter(rounded, -np.inf), rounded)


@cache
def _load_kernel(dtype: np.dtype, uses_heads: bool) -> Callable[..., None]:
    from .kernel import compile_kernel

    return compile_kernel(dtype, uses_heads)


def should_use_kernel(n_rows: int, n_trees: int) -> bool:
    """Return whether the kernel is loaded, or this job justifies loading it.

    A large job amortizes the load time, and so do the repeated small batches of a
    service. A short script is faster without importing numba.
    """
    is_loaded = _load_kernel.cache_info().currsize > 0
    return is_loaded or n_rows < n_trees or n_rows * n_trees > _KERNEL_LOAD_PAIRS


def warm_up() -> None:
    """Load the compiled kernels that score trees, compiling them if necessary.

    A process otherwise does so during one of its first predictions, which then takes
    seconds. Call this when a service starts.

    Examples
    --------
    >>> warm_up()
    """
    stump = Tree(
        left=np.array([1, -1, -1]),
        right=np.array([2, -1, -1]),
        feature=np.zeros(3),
        threshold=np.zeros(3),
        missing_right=np.zeros(3, dtype=bool),
        value=np.zeros((3, 1)),
        cover=np.ones(3),
    )
    for dtype in np.float32, np.float64:
        forest: Any = Forest.from_trees([stump], 1, dtype)
        # Many trees and rows select the vectorized kernel.
        tree_indices = np.zeros(1000, np.intp)
        for n_rows in 1, _HEAD_SETUP_PAIRS // 1000:
            forest.sum_leaf_values(np.zeros((n_rows, 1), dtype), tree_indices)
