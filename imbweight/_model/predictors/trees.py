"""The fast path for scikit-learn's decision trees and forests."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier
from sklearn.utils import gen_batches, get_tags

from ..._data import (
    Container,
    check_n_features,
    convert_to_dense,
    convert_to_floats,
    is_sparse,
    sample_rows,
)
from ..attribution import Attribution
from .compact_trees import CompactTreeClassifier
from .forest import Forest, read_tree, should_use_kernel
from .predictor import Explainer, Predictor, matches_member

TREE_TYPES = (DecisionTreeClassifier, ExtraTreeClassifier, CompactTreeClassifier)
FOREST_TYPES = (RandomForestClassifier, ExtraTreesClassifier)

# With more features, densifying sparse rows takes longer than the kernel saves.
_MAX_DENSIFIED_FEATURES = 5_000
_DENSIFIED_FEATURES_PER_TREE = 50
_DENSIFIED_BATCH_VALUES = 2**20
_N_BASELINES = 16
# The members are clones of one estimator, so the self-check samples this many trees.
_N_CHECKED_TREES = 2


def is_numeric_tree_model(estimator: Any) -> bool:
    """Return whether `estimator` is a tree or a forest without categorical splits.

    Subclasses are excluded, since they may predict differently.
    """
    has_categories = getattr(estimator, "categorical_features", None) is not None
    return type(estimator) in TREE_TYPES + FOREST_TYPES and not has_categories


class TreePredictor(Predictor):
    """Averages decision trees, or forests of equal size, with the compiled kernel."""

    explains_votes = True

    def __init__(
        self, members: Sequence[Any], trees: list[Any], forest: Forest
    ) -> None:
        super().__init__(members)
        self._trees = trees
        self._forest = forest
        self._tree_indices = np.arange(len(trees)).reshape(len(members), -1)
        self._allow_nan = get_tags(members[0]).input_tags.allow_nan
        self.seconds_per_row = 1e-8 * self._tree_indices.shape[1]

    @classmethod
    def from_members(cls, members: Sequence[Any]) -> TreePredictor | None:
        """Return a predictor if the members are trees that a `Forest` reproduces."""
        if not all(map(is_numeric_tree_model, members)):
            return None
        trees_by_member = [getattr(m, "estimators_", [m]) for m in members]
        if len(set(map(len, trees_by_member))) > 1:
            return None
        trees = [tree for member_trees in trees_by_member for tree in member_trees]
        forest = Forest.from_trees(
            [read_tree(tree.tree_) for tree in trees],
            members[0].n_features_in_,
            np.float32,
        )
        if forest is None:
            return None
        predictor = cls(members, trees, forest)
        return predictor if predictor._passes_self_check() else None

    def _passes_self_check(self) -> bool:
        X = self._forest.make_test_rows()
        if not self._allow_nan:
            X = np.nan_to_num(X)
        n_checked = max(_N_CHECKED_TREES // self._tree_indices.shape[1], 1)
        checked = np.unique(np.linspace(0, self.n_members - 1, n_checked, dtype=int))
        values = self._forest.find_leaf_values(X, self._tree_indices[checked].ravel())
        means = values.reshape(len(checked), -1, *values.shape[1:]).mean(axis=1)
        return all(
            matches_member(self.members[index], X, proba)
            for index, proba in zip(checked, means, strict=True)
        )

    def prepare_input(self, X: Container) -> Container:
        """Validate a block of rows and convert it to float32."""
        X = convert_to_floats(X, np.float32, allow_nan=self._allow_nan)
        return X if is_sparse(X) else np.ascontiguousarray(X)

    def predict_mean(self, X: Container, selection: slice) -> NDArray:
        """Return the mean probabilities of ``members[selection]``."""
        return self.predict_means(X, [selection])[0]

    def predict_means(self, X: Container, selections: Sequence[slice]) -> list[NDArray]:
        """Return `predict_mean` for each of `selections`, in one pass over the rows."""
        n_rows, n_features = check_n_features(X, self._forest.n_features).shape
        selected = [self._tree_indices[selection].ravel() for selection in selections]
        sizes = [len(indices) for indices in selected]
        tree_indices = np.concatenate(selected)
        groups = np.arange(len(sizes)).repeat(sizes)
        max_densified = min(
            _MAX_DENSIFIED_FEATURES, _DENSIFIED_FEATURES_PER_TREE * len(tree_indices)
        )
        is_too_wide = is_sparse(X) and n_features > max_densified
        if is_too_wide or not should_use_kernel(n_rows, len(tree_indices)):
            # The kernel adds in the same order, so the results are bit-identical.
            totals = np.zeros((len(sizes), self.n_classes, n_rows))
            for index, group in zip(tree_indices, groups, strict=True):
                totals[group] += (
                    self._trees[index].predict_proba(X, check_input=False).T
                )
        elif is_sparse(X):
            totals = np.empty((len(sizes), self.n_classes, n_rows))
            for batch in gen_batches(n_rows, _DENSIFIED_BATCH_VALUES // n_features):
                X_dense = convert_to_dense(X[batch])
                totals[..., batch] = self._forest.sum_leaf_values(
                    X_dense, tree_indices, groups
                )
        else:
            totals = self._forest.sum_leaf_values(X, tree_indices, groups)
        totals /= np.array(sizes)[:, None, None]
        return [mean.T for mean in totals]

    def compute_baselines(
        self, X: Container, sources: list[tuple[int, ...]] | None
    ) -> NDArray | None:
        """Return rows that shuffle the quantiles of each column; None if X is sparse.

        None of them is a training row, so a saved model discloses no record.
        """
        if is_sparse(X):
            return None
        rows = self.prepare_input(sample_rows(X, _N_BASELINES**2))
        # Features that derive from the same columns are taken from the same row.
        keys = [(s[0], s[-1]) for s in sources] if sources else range(rows.shape[1])
        _, first_features, feature_groups = np.unique(
            keys, axis=0, return_index=True, return_inverse=True
        )
        ranks = ((np.arange(_N_BASELINES) + 0.5) * len(rows) / _N_BASELINES).astype(int)
        row_indices = np.argsort(rows[:, first_features], axis=0, kind="stable")[ranks]
        row_indices = np.random.default_rng(0).permuted(row_indices, axis=0)
        return np.take_along_axis(rows, row_indices[:, feature_groups.ravel()], axis=0)

    def make_explainer(self, selection: slice, baselines: NDArray | None) -> Explainer:
        """Return an explainer that computes the exact Shapley values of the trees.

        They are computed separately for each baseline, because the logarithm that
        follows is too nonlinear to apply to their mean. Without `baselines`, the
        background is the training rows of each tree.
        """
        from .tree_shapley import ForestExplainer

        tree_indices = self._tree_indices[selection].ravel()
        is_binary = self.n_classes == 2
        # With two classes, the second determines the first.
        outputs = slice(1, None) if is_binary else slice(None)
        explainer = ForestExplainer(self._forest, tree_indices, outputs, baselines)

        def explain_rows(X: Container) -> Attribution:
            X = check_n_features(self.prepare_input(X), self._forest.n_features)
            total = explainer.compute_attribution(convert_to_dense(X))
            if is_binary:
                return total @ np.array([[-1, 1]]) * (1 / len(tree_indices)) + np.array(
                    [1, 0]
                )
            return total * (1 / len(tree_indices))

        return explain_rows

    def export(self, selection: slice, rows: Any) -> str:
        """Add the trees to the ONNX graph as one tree ensemble."""
        n_members, trees_per_member = self._tree_indices[selection].shape
        trees = []
        for index in self._tree_indices[selection].ravel():
            tree = read_tree(self._trees[index].tree_)
            value = convert_to_dense(tree.value) / trees_per_member / n_members
            trees.append(tree._replace(value=value))
        return rows.graph.sum_trees(
            trees, [0] * len(trees), rows.to_matrix(), np.float32
        )
