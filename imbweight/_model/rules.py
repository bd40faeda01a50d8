"""The decision rules that map probabilities to a predicted class."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._decisions import Costs
from .._parsing import ColumnParser
from .._serialization import Serializable


@dataclass(frozen=True)
class Rule(Serializable, saved_name="argmax_rule"):
    """Predict the most probable class. A subclass overrides the score to maximize."""

    @property
    def column_parsers(self) -> dict[str, ColumnParser]:
        """The parsers of the columns of X that the rule reads as text."""
        return {}

    def compute_scores(self, proba: NDArray, X: Any) -> NDArray:
        """Return a score for each row and class. The highest is predicted."""
        return proba

    def export(self, rows: Any, proba: str) -> str:
        """Add `compute_scores` to the ONNX graph of `rows`."""
        return proba

    def get_score_matrix(self, n_classes: int) -> NDArray | None:
        """Return the linear map from probabilities to scores; None if it varies."""
        return self.compute_scores(np.eye(n_classes), None)

    def predict_codes(self, proba: NDArray, X: Any) -> NDArray:
        """Return the index of the class to predict for each row."""
        return self.compute_scores(proba, X).argmax(axis=1)


@dataclass(frozen=True)
class Threshold(Rule):
    """Predict the class `positive` where its probability is at least `threshold`."""

    positive: int
    threshold: float

    def compute_scores(self, proba: NDArray, X: Any) -> NDArray:
        """Return half the distance above the threshold, and its negative."""
        risk = proba[:, [self.positive]].astype(np.float64)
        return (risk - self._cutoff) * self._signs

    def export(self, rows: Any, proba: str) -> str:
        risk = rows.graph.select_columns(proba, [self.positive])
        return rows.graph.Mul(rows.graph.Sub(risk, self._cutoff), self._signs)

    @property
    def _cutoff(self) -> float:
        # A row on the threshold is positive, however its score was rounded.
        return self.threshold * (1 - 1e-12) - 1e-300

    @property
    def _signs(self) -> NDArray:
        return np.array([-0.5, 0.5] if self.positive else [0.5, -0.5])


@dataclass(frozen=True)
class MinimumCost(Rule):
    """Predict the class with the minimum expected cost."""

    costs: Costs

    @property
    def column_parsers(self) -> dict[str, ColumnParser]:
        return self.costs.parsers

    def compute_scores(self, proba: NDArray, X: Any) -> NDArray:
        """Return the negated expected cost of predicting each class."""
        return -self.costs.compute_expected_costs(proba, X)

    def get_score_matrix(self, n_classes: int) -> NDArray | None:
        return None if self.costs.by_row else super().get_score_matrix(n_classes)

    def export(self, rows: Any, proba: str) -> str:
        graph = rows.graph
        matrix = self.costs.matrix
        for class_index, source in self.costs.by_row.items():
            if not isinstance(source, str):
                raise ValueError(
                    f"The cost function {source!r} cannot be exported to ONNX. Put the "
                    "costs in a column of X, and pass its name."
                )
            is_class = np.arange(len(matrix)) == class_index
            costs = rows.get_named_column(source)
            costs = graph.add_assertion(
                graph.And(graph.GreaterOrEqual(costs, 0.0), graph.Less(costs, np.inf)),
                costs,
                f"The cost column {source!r} has a missing, infinite or negative value",
            )
            proba = graph.Mul(proba, graph.Where(is_class, costs, 1.0))
        return graph.MatMul(proba, -matrix)
