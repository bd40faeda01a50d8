"""Flag rows that equal a pattern which recurs in a minority class, as a bot's do."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import IGNORED
from .._splitting import RecurringPatterns
from .feature import ColumnFeature, ColumnSelector, FittedFeature, ParsedRows
from .training_columns import TrainingColumns

# Replaces NaN, so that missing values compare equal.
_MISSING = np.float32(-3e38)


@dataclass(frozen=True)
class RecurringFeatures(ColumnFeature, saved_name="recurring_features"):
    """For each class with recurring patterns, whether a row equals one of them.

    The features are valid whether or not the patterns recur. If the patterns recur in
    new rows, those get their label. If they were artifacts, no new row is flagged, and
    the features keep the repeated rows from distorting the calibration of the others.

    Attributes
    ----------
    columns : ndarray of shape (n_columns,)
        The columns that are compared.
    patterns : ndarray of shape (n_patterns, n_columns)
        Their values, in float32 so that the dtype of X does not matter.
    memberships : ndarray of shape (n_patterns, n_features)
        The one-hot class of each pattern.
    labels : list of str
        The class of each feature.
    """

    columns: NDArray
    patterns: NDArray
    memberships: NDArray
    labels: list[str]

    @classmethod
    def fit(
        cls, training: TrainingColumns, recurring: RecurringPatterns
    ) -> Iterator[FittedFeature]:
        """Store the parsed values of the patterns."""
        columns = [c for c in recurring.columns if training.parsers[c].kind != IGNORED]
        # An indicator of single values is not monotonic.
        if not columns or training.constrained_columns.keys() & set(columns):
            return
        patterns = _normalize_values(training.take_rows(recurring.rows)[:, columns])
        codes = training.target.codes[recurring.rows]
        classes = np.unique(codes)
        memberships = (codes[:, None] == classes).astype(np.float32)
        labels = list(map(str, training.target.classes[classes].tolist()))
        yield FittedFeature(cls(np.array(columns), patterns, memberships, labels))

    @property
    def sources(self) -> list[tuple[int, ...]]:
        return [tuple(self.columns.tolist())] * len(self.labels)

    def get_names(self, column_names: list[str]) -> list[str]:
        return [f"row: is a recurring pattern of {label}" for label in self.labels]

    def transform(self, rows: ParsedRows) -> NDArray:
        values = _normalize_values(rows.numbers[:, self.columns])
        # Filtering by column avoids an (n_rows, n_patterns, n_columns) comparison.
        candidates = np.arange(len(values))
        for column, pattern_values in zip(values.T, self.patterns.T, strict=True):
            candidates = candidates[np.isin(column[candidates], pattern_values)]
            if not len(candidates):
                break
        features = np.zeros((len(values), len(self.labels)), dtype=np.float32)
        if len(candidates):
            is_match = (values[candidates, None] == self.patterns).all(axis=2)
            features[candidates] = is_match @ self.memberships
        return features

    def export(self, graph: Any, select_columns: ColumnSelector) -> str:
        values = graph.cast(select_columns(self.columns), np.float32)
        values = graph.Where(graph.IsNaN(values), _MISSING, values)
        is_equal = graph.Equal(graph.Unsqueeze(values, [1]), self.patterns)
        is_match = graph.ReduceMin(graph.cast(is_equal, np.float32), [2], keepdims=0)
        return graph.MatMul(is_match, self.memberships)


def _normalize_values(numbers: NDArray) -> NDArray:
    with np.errstate(over="ignore"):
        values = np.asarray(numbers, dtype=np.float32)
    return np.where(np.isnan(values), _MISSING, values)
