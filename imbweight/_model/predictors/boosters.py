"""The predictors of gradient boosting models."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import takewhile
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils import gen_batches

from ..._data import (
    Container,
    check_n_features,
    convert_to_floats,
    is_array,
    is_numeric,
    is_sparse,
)
from ..._meta import (
    XGBOOST,
    get_class_order,
    get_library,
    get_max_depth,
    get_thread_count,
    has_contributions,
    predict_logit_contributions,
)
from ..attribution import Attribution, concatenate_attributions, convert_logits_to_proba
from .booster_dumps import BoostedTrees, read_booster
from .forest import Forest, Tree
from .predictor import Explainer, Predictor, matches_member, sum_probabilities

# A batch has about this many logits, to bound memory, but is large enough to vectorize.
_LOGITS_PER_BATCH = 2**16
_MIN_BATCH_ROWS = 4096
# The libraries' own SHAP values are numerically unstable in much deeper trees.
_MAX_LIBRARY_SHAP_DEPTH = 32


def is_booster(estimator: Any) -> bool:
    """Return whether `estimator` is from a boosting library, or histogram boosting."""
    is_histogram_booster = isinstance(estimator, HistGradientBoostingClassifier)
    return is_histogram_booster or get_library(estimator) is not None


class BoosterPredictor(Predictor):
    """Scores and explains any boosters through their own library."""

    @classmethod
    def from_members(cls, members: Sequence[Any]) -> BoosterPredictor | None:
        """Return a predictor if the members are boosters."""
        return cls(members) if all(map(is_booster, members)) else None

    def has_logit_decision_function(self) -> bool:
        """Return whether there are two classes; the logits of more do not sum to 0."""
        return self.n_classes == 2

    def make_explainer(
        self, selection: slice, baselines: NDArray | None
    ) -> Explainer | None:
        """Return an explainer that uses the Shapley values of each member's logits."""
        members = self.members[selection]
        if not all(map(has_contributions, members)):
            return None
        indices = range(self.n_members)[selection]
        explainers = [self._make_logit_explainer(index) for index in indices]

        def convert_logits(member: Any, logits: Attribution) -> Attribution:
            proba = convert_logits_to_proba(logits)
            order = get_class_order(member, self._classes)
            return proba if order is None else proba @ np.eye(self.n_classes)[:, order]

        def explain_rows(X: Container) -> Attribution:
            logits = (explainer(X) for explainer in explainers)
            return reduce(add, map(convert_logits, members, logits, strict=True)) * (
                1 / len(members)
            )

        return explain_rows

    def _make_logit_explainer(self, member_index: int) -> Explainer:
        return partial(_explain_with_library, self.members[member_index])

    def export(self, selection: slice, rows: Any) -> str:
        """Add the members to the ONNX graph."""
        member = self.members[0]
        is_xgboost = get_library(member) is XGBOOST
        if is_xgboost and is_sparse(rows.sample) and member.missing != 0:
            raise ValueError(
                "XGBoost on sparse rows cannot be exported to ONNX: it treats an "
                "absent entry as missing, which dense input cannot distinguish from 0."
            )
        return self._export_trees(selection, rows)

    def _export_trees(self, selection: slice, rows: Any) -> str:
        return super().export(selection, rows)


def _explain_with_library(member: Any, X: Container) -> Attribution:
    contributions = predict_logit_contributions(member, X)
    return Attribution(contributions[0, -1], contributions[:, :-1])


class BoostedTreePredictor(BoosterPredictor):
    """Averages XGBoost or LightGBM models of numeric trees with the compiled kernel."""

    def __init__(
        self, members: Sequence[Any], boosters: list[BoostedTrees], forest: Forest
    ) -> None:
        super().__init__(members)
        self._boosters = boosters
        self._forest = forest
        self._intercepts = np.array([booster.intercepts for booster in boosters])
        n_logits = self._intercepts.shape[1]
        sizes = [len(booster.trees) for booster in boosters]
        # For each member, the (n_logits, n_rounds) indices of its trees.
        self._tree_indices = [
            np.arange(stop - size, stop).reshape(-1, n_logits).T
            for size, stop in zip(sizes, np.cumsum(sizes), strict=True)
        ]
        self._all_trees = self._select_trees(slice(None))
        self.seconds_per_row = 2e-9 * np.mean(sizes)

    @classmethod
    def from_members(cls, members: Sequence[Any]) -> BoostedTreePredictor | None:
        """Return a predictor if the members are boosters that a `Forest` reproduces."""
        boosters: list[Any] = list(takewhile(bool, map(read_booster, members)))
        if len(boosters) < len(members) or len({b.dtype for b in boosters}) > 1:
            return None
        trees = [tree for booster in boosters for tree in booster.trees]
        forest = Forest.from_trees(trees, members[0].n_features_in_, boosters[0].dtype)
        if forest is None:
            return None
        predictor = cls(members, boosters, forest)
        return predictor if predictor._passes_self_check() else None

    def _passes_self_check(self) -> bool:
        X = self._forest.make_test_rows()
        for index, member in enumerate(self.members):
            tree_indices = self._tree_indices[index]
            values = self._forest.find_leaf_values(X, tree_indices.ravel())
            logits = values.reshape(*tree_indices.shape, len(X)).sum(axis=1)
            logits += self._intercepts[index, :, None]
            if not matches_member(member, X, sum_probabilities(logits[None]).T):
                return False
        return True

    @property
    def n_threads(self) -> int:  # type: ignore[override]
        """The number of threads that a member would predict on."""
        return get_thread_count(self.members[0])

    def prepare_input(self, X: Container) -> Container:
        """Convert dense numbers to the dtype in which the library compares them."""
        if is_sparse(X) or not is_numeric(X) or np.ndim(X) != 2:
            return X
        values = np.asarray(X)
        if values.dtype.kind not in "fiub":  # A table of mixed or nullable dtypes.
            values = convert_to_floats(X, np.float64, allow_nan=True)
        elif values.dtype.kind != "f" and is_array(X):
            values = values.astype(np.float32)  # As XGBoost and LightGBM do.
        return np.ascontiguousarray(values, dtype=self._forest.threshold.dtype)

    def predict_mean(self, X: Container, selection: slice) -> NDArray:
        """Return the mean probabilities of ``members[selection]``."""
        # The libraries interpret an implicit zero of a sparse matrix differently.
        if not (is_array(X) and X.dtype == self._forest.threshold.dtype):
            return super().predict_mean(X, selection)
        check_n_features(X, self._forest.n_features)
        is_all = selection == slice(None)
        trees = self._all_trees if is_all else self._select_trees(selection)
        intercepts = self._intercepts[selection, :, None]
        total = np.empty((self.n_classes, len(X)))
        batch_size = max(_LOGITS_PER_BATCH // intercepts.size, _MIN_BATCH_ROWS)
        for batch in gen_batches(len(X), batch_size, min_batch_size=batch_size // 2):
            logits = self._forest.sum_leaf_values(X[batch], *trees)
            logits = logits.reshape(*intercepts.shape[:2], -1)
            logits += intercepts
            total[:, batch] = sum_probabilities(logits)
        return total.T / len(intercepts)

    def _select_trees(self, selection: slice) -> tuple[NDArray, NDArray]:
        """Return the trees of ``members[selection]``, and the logit of each."""
        by_logit = [row for member in self._tree_indices[selection] for row in member]
        logit_indices = np.arange(len(by_logit)).repeat(list(map(len, by_logit)))
        return np.concatenate(by_logit), logit_indices

    def _make_logit_explainer(self, member_index: int) -> Explainer:
        """Return the library's explainer or, for deep trees, a `ForestExplainer`."""
        member = self.members[member_index]
        if get_max_depth(member) <= _MAX_LIBRARY_SHAP_DEPTH:
            return super()._make_logit_explainer(member_index)
        from .tree_shapley import ForestExplainer

        explainers = [
            ForestExplainer(self._forest, tree_indices, slice(None), None)
            for tree_indices in self._tree_indices[member_index]
        ]

        def explain_rows(X: Container) -> Attribution:
            if is_sparse(X):
                entries = X.tocoo()
                # An absent entry is missing to XGBoost, but 0 to LightGBM.
                X = np.full(X.shape, np.nan if get_library(member) is XGBOOST else 0.0)
                X[entries.row, entries.col] = entries.data
            X = convert_to_floats(X, self._forest.threshold.dtype, allow_nan=True)
            logits = concatenate_attributions(
                [e.compute_attribution(X) for e in explainers]
            )
            return logits.average_over_baselines() + self._intercepts[member_index]

        return explain_rows

    def _export_trees(self, selection: slice, rows: Any) -> str:
        """Add the members as one tree ensemble, with one output for each logit."""
        intercepts = self._intercepts[selection]
        n_logits = intercepts.shape[1]
        trees: list[Tree] = []
        logit_indices = []
        for member_index, booster in enumerate(self._boosters[selection]):
            trees += booster.trees
            logit_indices += [
                member_index * n_logits + tree_index % n_logits
                for tree_index in range(len(booster.trees))
            ]
        dtype = self._boosters[0].dtype
        logits = rows.graph.sum_trees(trees, logit_indices, rows.to_matrix(), dtype)
        return rows.graph.average_proba(logits, intercepts)
