"""Indicators of the words, such as "<5", that recur among numbers or dates."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import take_rows
from .._parsing import ColumnParser
from .feature import ColumnFeature, FittedFeature, ParsedRows
from .training_columns import TrainingColumns


@dataclass(frozen=True)
class MarkerFeatures(ColumnFeature, saved_name="marker_features"):
    """An indicator for each marker of one column, whose number is then missing.

    Attributes
    ----------
    column : int
    parser : ColumnParser
        The column's parser, which lists the markers.
    """

    column: int
    parser: ColumnParser

    @classmethod
    def fit(cls, training: TrainingColumns) -> Iterator[FittedFeature]:
        """Yield the indicators of each column that has markers."""
        for column in training.marker_columns:
            yield cls(column, training.parsers[column])._bind_training_rows(training)

    @property
    def sources(self) -> list[tuple[int, ...]]:
        return [(self.column,)] * len(self.parser.markers)

    def get_names(self, column_names: list[str]) -> list[str]:
        """Return names such as "troponin: is <5"."""
        column_name = column_names[self.column]
        return [f"{column_name}: is {marker}" for marker in self.parser.markers]

    def transform(self, rows: ParsedRows) -> NDArray:
        if rows.table is None:  # A numeric table has no words.
            return np.zeros((len(rows.numbers), len(self.parser.markers)), dtype=bool)
        codes = self.parser.parse_markers(rows.get_texts(self.column))
        return self._make_indicators(codes)

    def export_from_rows(self, rows: Any) -> str:
        """Add `transform` to the ONNX graph of `rows`, which gains a text input."""
        codes = rows.export_markers(self.column, self.parser)
        return rows.graph.Equal(codes, np.arange(len(self.parser.markers), dtype=float))

    def _bind_training_rows(self, training: TrainingColumns) -> FittedFeature:
        values = training.training_set.table.columns[self.column].factorized
        codes = self.parser.parse_markers(values)
        return FittedFeature(
            self, lambda rows, _: self._make_indicators(take_rows(codes, rows))
        )

    def _make_indicators(self, codes: NDArray) -> NDArray:
        return codes[:, None] == np.arange(len(self.parser.markers))
