"""The trees that a bagger uses when it is given no estimator."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from .._data import LazyRows, take_rows
from .._meta import SEED_LIMIT, FitInput, SeededCloner
from .._splitting import N_FOLDS
from .adapters import TreeAdapter
from .sampling import UniformBags

# A tree class, and its `max_features` as a multiple of sqrt(n_features).
_UNIFORM_TREE = (ExtraTreeClassifier, 3)
# Hard members cycle through these. Hard rows lie near the decision boundary, which
# greedier splits fit more closely; but a best split costs four times a random one.
_HARD_TREES = [(ExtraTreeClassifier, 5)] * 9 + [(DecisionTreeClassifier, 2)]

# With three or more classes, these trees gain more from the rows of the mid-sized
# classes than from a balanced bag, so the smallest class counts as having this size.
DEFAULT_TREES_MIN_CLASS_ROWS = 1600
# The candidates for `min_samples_split`.
_SPLIT_SIZES = 2 ** np.arange(1, 11)
# Each fold gets this many pilot trees, until this many held-out rows have been scored.
_PILOT_TREES_PER_FOLD = 3
_PILOT_ROW_COUNT = 2000
# The pilot estimates the Brier score of an ensemble of this size. It is below the usual
# size because log loss penalizes variance more, and because the calibrator is fitted on
# the scores of a fifth of the members.
_PILOT_ENSEMBLE_SIZE = 10


class DefaultTrees(TreeAdapter):
    """Randomized trees, regularized by the size of their bag or on held-out rows.

    Parameters
    ----------
    n_uniform : int
        The number of members with uniform bags. Any others have hard bags.
    """

    def __init__(self, n_uniform: int) -> None:
        super().__init__(ExtraTreeClassifier(criterion="entropy"))
        self._n_uniform = n_uniform
        self._min_samples_split: int | None = None

    def select_split_size(
        self, X: Any, codes: NDArray, bags: UniformBags, rng: np.random.Generator
    ) -> None:
        """Choose the members' `min_samples_split` on held-out rows.

        A fully grown tree, truncated at its first nodes of under ``s`` rows, is a tree
        with ``min_samples_split=s``. So one set of pilot trees scores every candidate.

        With two classes this is no better than the default formula, and is skipped.

        Parameters
        ----------
        X : array-like or LazyRows of shape (n_samples, n_features)
            The members' features.
        codes : ndarray of shape (n_samples,)
            The class codes.
        bags : UniformBags
            The source of the members' bags.
        rng : Generator
            Draws the bags and the seeds of the pilot trees.
        """
        folds = bags.folds
        n_classes = len(folds.class_rows)
        if n_classes == 2 or not folds.holds_out:
            return
        # Every candidate splits the root, so that no member is constant.
        max_split_size = max(bags.sizes.sum(axis=1).min() // 2, _SPLIT_SIZES[0])
        split_sizes = _SPLIT_SIZES[max_split_size >= _SPLIT_SIZES]
        losses = np.zeros(len(split_sizes))
        n_scored = 0
        for fold in range(N_FOLDS):
            # Another fold's bag samples this fold at the sampling rates of a bag.
            rows = bags.draw((fold + 1) % N_FOLDS, rng)
            rows = rows[folds.row_folds[rows] == fold]
            rows = rng.permutation(rows)[:_PILOT_ROW_COUNT]
            if not len(rows):
                continue
            X_held_out = self.prepare_input(take_rows(X, rows))
            predictions = []
            for _ in range(_PILOT_TREES_PER_FOLD):
                tree = self._fit_pilot_tree(X, codes, bags.draw(fold, rng), fold, rng)
                predictions.append(predict_truncated(tree, X_held_out, split_sizes))
            losses += estimate_ensemble_brier(
                predictions, codes[rows], _PILOT_ENSEMBLE_SIZE
            )
            n_scored += len(rows)
            if n_scored >= _PILOT_ROW_COUNT:
                break
        if n_scored:
            self._min_samples_split = int(split_sizes[losses.argmin()])

    def _fit_pilot_tree(
        self, X: Any, codes: NDArray, rows: NDArray, fold: int, rng: np.random.Generator
    ) -> ExtraTreeClassifier:
        """Fit a fully grown tree on the bag `rows`, which excludes `fold`."""
        if isinstance(X, LazyRows):
            X_bag = X.take_for_members(rows, np.full(len(rows), fold))
        else:
            X_bag = take_rows(X, rows)
        X_bag = self.prepare_input(X_bag)
        tree_class, feature_factor = _UNIFORM_TREE
        tree = tree_class(
            max_features=_count_split_features(X_bag.shape[1], feature_factor),
            random_state=rng.integers(SEED_LIMIT),
        )
        return tree.fit(X_bag, codes[rows])

    def make_member(
        self, cloner: SeededCloner, seed: int, member_index: int, bag: FitInput
    ) -> DecisionTreeClassifier:
        """Return the unfitted tree for a bag."""
        n_rows, n_features = bag.X.shape
        if member_index < self._n_uniform:
            tree_class, feature_factor = _UNIFORM_TREE
        else:
            tree_class, feature_factor = _HARD_TREES[member_index % len(_HARD_TREES)]
        max_features = _count_split_features(n_features, feature_factor)
        if self._min_samples_split is not None:
            # Entropy would take a logarithm for each class at each candidate split.
            return tree_class(
                criterion="gini",
                max_features=max_features,
                min_samples_split=self._min_samples_split,
                random_state=seed,
            )
        return tree_class(
            criterion=self.estimator.criterion,
            max_features=max_features,
            # Impure leaves smooth the probabilities; larger bags allow larger leaves.
            min_samples_split=max(int(1.5 * np.cbrt(n_rows)), 2),
            # Pruning the splits that gain under 2.5 bits affects only regions with
            # label noise. The upper bound keeps a very small bag's tree non-trivial.
            ccp_alpha=min(2.5 / n_rows, 0.05),
            monotonic_cst=self.estimator.monotonic_cst,
            random_state=seed,
        )


def _count_split_features(n_features: int, feature_factor: int) -> int:
    return min(n_features, int(feature_factor * np.sqrt(n_features)))


def predict_truncated(
    tree: DecisionTreeClassifier, X: Any, split_sizes: NDArray
) -> NDArray:
    """Return the probabilities of `tree` under each value of `min_samples_split`.

    The result has the shape (n_split_sizes, n_rows, n_classes).
    """
    paths = tree.decision_path(X)
    paths.sort_indices()  # A child's index is greater than its parent's.
    starts = paths.indptr[:-1]
    leaf_depths = np.diff(paths.indptr) - 1
    is_split = tree.tree_.n_node_samples[paths.indices] >= split_sizes[:, None]
    depths = np.add.reduceat(is_split, starts, axis=1, dtype=np.intp)
    nodes = paths.indices[starts + np.minimum(depths, leaf_depths)]
    return tree.tree_.value[:, 0].astype(np.float32)[nodes]


def estimate_ensemble_brier(
    predictions: list[NDArray], codes: NDArray, ensemble_size: int
) -> NDArray:
    """Estimate the summed Brier score of the mean of `ensemble_size` members.

    The mean of ``m`` independent residuals has an expected square of
    ``E[r_i . r_i] / m + E[r_i . r_j] * (m - 1) / m``, and two or more members give
    unbiased estimates of both terms.

    Parameters
    ----------
    predictions : list of ndarray of shape (n_candidates, n_rows, n_classes)
        The probabilities of each member. They are overwritten with the residuals.
    codes : ndarray of shape (n_rows,)
        The true classes.
    ensemble_size : int
        The number of members ``m``.

    Returns
    -------
    ndarray of shape (n_candidates,)
    """

    def sum_products(left: NDArray, right: NDArray) -> NDArray:
        return np.einsum("crk,crk->c", left, right, dtype=np.float64)

    for proba in predictions:
        proba[:, np.arange(len(codes)), codes] -= 1
    squares = [sum_products(residuals, residuals) for residuals in predictions]
    products = [sum_products(*pair) for pair in combinations(predictions, 2)]
    squared_bias = np.mean(products, axis=0)
    variance = np.mean(squares, axis=0) - squared_bias
    return squared_bias + variance / ensemble_size
