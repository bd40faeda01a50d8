"""The fast path for logistic regressions: one matrix product for all members."""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from ..._data import (
    Container,
    check_n_features,
    convert_to_dense,
    convert_to_floats,
    get_float_dtype,
    is_sparse,
    subsample_as_floats,
)
from ..attribution import Attribution, convert_logits_to_proba
from .predictor import Explainer, Predictor, matches_member, sum_probabilities

# The logits of one batch fit in the L2 cache.
_LOGITS_PER_BATCH = 2**16
_MIN_BATCH_ROWS = 256
_BASELINE_SAMPLE_ROWS = 5000
_N_TEST_FEATURES = 64


class LinearPredictor(Predictor):
    """Averages logistic regressions from their stacked coefficients."""

    seconds_per_row = 2e-9
    needs_baselines = True

    def __init__(self, members: Sequence[Any]) -> None:
        super().__init__(members)
        # (n_features, n_members, n_logits): a sparse product reads it without a copy.
        self._coef = np.stack([member.coef_.T for member in members], axis=1).copy()
        # liblinear stores a scalar 0 if it fits no intercept.
        self._intercepts = np.stack(
            [np.broadcast_to(m.intercept_, len(m.coef_)) for m in members]
        )

    @classmethod
    def from_members(cls, members: Sequence[Any]) -> LinearPredictor | None:
        """Return a predictor if the members are exactly `LogisticRegression`."""
        if not all(type(member) is LogisticRegression for member in members):
            return None
        predictor = cls(members)
        return predictor if predictor._passes_self_check() else None

    def _passes_self_check(self) -> bool:
        """Compare the first member on two rows whose logits do not saturate."""
        sizes = np.abs(self._coef[:_N_TEST_FEATURES, 0]).max(axis=1)
        X = np.zeros((2, len(self._coef)))
        X[:, : len(sizes)] = np.random.default_rng(0).normal(size=(2, len(sizes)))
        X[:, : len(sizes)] /= np.maximum(sizes, 1e-6) * np.sqrt(len(sizes))
        return matches_member(self.members[0], X, self.predict_mean(X, slice(1)))

    def prepare_input(self, X: Container) -> Container:
        """Validate a block of rows and convert it to floats."""
        return convert_to_floats(X, get_float_dtype(X), allow_nan=False)

    def predict_mean(self, X: Container, selection: slice) -> NDArray:
        """Return the mean probabilities of ``members[selection]``."""
        n_rows, n_features = check_n_features(X, len(self._coef)).shape
        coef = np.ascontiguousarray(self._coef[:, selection]).reshape(n_features, -1)
        intercepts = self._intercepts[selection, :, None]
        total = np.empty((self.n_classes, n_rows))
        batch_size = max(_LOGITS_PER_BATCH // coef.shape[1], _MIN_BATCH_ROWS)
        for start in range(0, n_rows, batch_size):
            batch = slice(start, start + batch_size)
            logits = (X[batch] @ coef).T if is_sparse(X) else coef.T @ X[batch].T
            logits = np.ascontiguousarray(logits).reshape(*intercepts.shape[:2], -1)
            logits += intercepts
            total[:, batch] = sum_probabilities(logits)
        total /= len(intercepts)
        return total.T

    def has_logit_decision_function(self) -> bool:
        """Return whether there is one logit, or the classes' coefficients sum to 0."""
        terms = np.vstack([self._coef[:, 0], self._intercepts[0]])
        # The tolerance is relative, since a large feature has tiny coefficients.
        is_centered = np.abs(terms.sum(axis=1)) <= 1e-4 * np.abs(terms).max(axis=1)
        return terms.shape[1] == 1 or bool(is_centered.all())

    def compute_baselines(
        self, X: Container, sources: list[tuple[int, ...]] | None
    ) -> NDArray:
        """Return the mean row of X."""
        rows = subsample_as_floats(X, _BASELINE_SAMPLE_ROWS)
        # The fit succeeds despite missing values if they are in no bag.
        mean = rows.mean(axis=0) if is_sparse(rows) else np.nanmean(rows, axis=0)
        return np.reshape(mean, (1, -1))

    def make_explainer(self, selection: slice, baselines: Any) -> Explainer:
        """Return an explainer that attributes ``coef * (x - baseline)`` to a logit."""
        (baseline,) = baselines
        members = self.members[selection]

        def explain_member(member: Any, differences: NDArray) -> Attribution:
            base = member.intercept_ + member.coef_ @ baseline
            logits = Attribution(base, differences[..., None] * member.coef_.T)
            return convert_logits_to_proba(logits)

        def explain_rows(X: Container) -> Attribution:
            X = convert_to_dense(convert_to_floats(X, np.float64, allow_nan=False))
            parts = (explain_member(member, X - baseline) for member in members)
            return reduce(add, parts) * (1 / len(members))

        return explain_rows

    def export(self, selection: slice, rows: Any) -> str:
        """Add the members to the ONNX graph as one matrix product."""
        graph = rows.graph
        coef = self._coef[:, selection].reshape(len(self._coef), -1)
        products = graph.MatMul(rows.to_matrix(), coef.astype(np.float64))
        is_finite = graph.Less(graph.Abs(products), np.inf)
        products = graph.add_assertion(
            is_finite, products, "X contains NaN or infinity"
        )
        return graph.average_proba(products, self._intercepts[selection])
