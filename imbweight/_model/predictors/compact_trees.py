"""A fitted decision tree that is held in plain arrays, with sparse leaf values.

scikit-learn has no public way to build a tree from arrays, and its own tree objects can
be unpickled only by the version that pickled them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, csr_matrix
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.validation import check_is_fitted

from ..._data import Container, check_n_features, convert_to_dense, convert_to_floats
from .forest import Forest, read_tree


@dataclass(frozen=True, eq=False)
class TreeStructure:
    """The node arrays of a tree, named as in scikit-learn's `tree_` attribute.

    Attributes
    ----------
    leaf_values : csr_array of shape (n_nodes, n_classes)
        The class probabilities of the leaves. The rows of splits are empty.
    """

    children_left: NDArray
    children_right: NDArray
    feature: NDArray
    threshold: NDArray
    missing_go_to_left: NDArray
    impurity: NDArray
    n_node_samples: NDArray
    weighted_n_node_samples: NDArray
    leaf_values: csr_array
    n_features: int

    n_outputs = 1

    @property
    def node_count(self) -> int:
        """The number of nodes."""
        return len(self.children_left)

    @property
    def n_leaves(self) -> int:
        """The number of leaves."""
        return (self.node_count + 1) // 2

    @property
    def n_classes(self) -> NDArray:
        """The number of classes of each output."""
        return np.array([self.leaf_values.shape[1]])

    @property
    def max_depth(self) -> int:
        """The number of splits on the longest path."""
        return self.forest.max_depth

    @cached_property
    def value(self) -> NDArray:
        """The (n_nodes, 1, n_classes) probabilities; at a split, its leaves' mean."""
        value = self.leaf_values.toarray()
        weights = self.weighted_n_node_samples
        # A child always has a higher index than its parent.
        for node in np.flatnonzero(self.children_left >= 0)[::-1]:
            children = [self.children_left[node], self.children_right[node]]
            value[node] = weights[children] @ value[children] / weights[node]
        return value[:, None]

    @cached_property
    def forest(self) -> Forest:
        """The tree in the form that can be traversed."""
        return _make_forest(self)


def _make_forest(structure: Any) -> Any:
    return Forest.from_trees([read_tree(structure)], structure.n_features, np.float32)


class CompactTreeClassifier(DecisionTreeClassifier):
    """A `DecisionTreeClassifier` whose `tree_` is a `TreeStructure`.

    The trees of a bagger have this type after loading, and also after fitting if there
    are many classes. A former `ExtraTreeClassifier` has ``splitter="random"``.
    """

    def apply(self, X: Container, check_input: bool = True) -> NDArray:
        """Return the index of the leaf that each row reaches."""
        check_is_fitted(self)
        if check_input:
            X = convert_to_floats(X, np.float32, allow_nan=True)
        check_n_features(X, self.n_features_in_)
        return self._get_forest().find_leaves(X, np.arange(1))[0].astype(np.intp)

    def predict_proba(self, X: Container, check_input: bool = True) -> NDArray:
        """Return the class probabilities of the leaf that each row reaches."""
        leaves = self.apply(X, check_input)
        return convert_to_dense(self._get_forest().value[leaves])

    def predict(self, X: Container, check_input: bool = True) -> NDArray:
        """Return the most probable class of each row."""
        proba = self.predict_proba(X, check_input)
        return self.classes_[proba.argmax(axis=1)]

    def decision_path(self, X: Container, check_input: bool = True) -> csr_matrix:
        """Return the (n_rows, n_nodes) indicator of the nodes that each row visits."""
        nodes = self.apply(X, check_input)
        forest = self._get_forest()
        splits = np.flatnonzero(~forest.is_leaf)
        parents = np.full(len(forest.is_leaf), -1)
        parents[forest.children[splits]] = splits[:, None]
        shape = len(nodes), len(parents)
        rows = np.arange(len(nodes))
        visits = []
        while len(nodes):
            visits.append([rows, nodes])
            rows = rows[nodes > 0]
            nodes = parents[nodes[nodes > 0]]
        indices = tuple(np.concatenate(visits, axis=1))
        return csr_matrix((np.ones(len(indices[0]), np.intp), indices), shape)

    @property
    def feature_importances_(self) -> NDArray:
        """The normalized total decrease in impurity from each feature's splits."""
        check_is_fitted(self)
        forest = self._get_forest()
        splits = np.flatnonzero(~forest.is_leaf)
        losses = self.tree_.impurity * forest.cover
        gains = losses[splits] - losses[forest.children[splits]].sum(axis=1)
        importances = np.bincount(forest.feature[splits], gains, self.n_features_in_)
        return importances / (importances.sum() or 1.0)

    def _get_forest(self) -> Forest:
        # After a call to `fit`, `tree_` is scikit-learn's own type again.
        is_compact = isinstance(self.tree_, TreeStructure)
        return self.tree_.forest if is_compact else _make_forest(self.tree_)
