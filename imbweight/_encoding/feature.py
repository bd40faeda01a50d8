"""The interface that each kind of feature implements."""

from collections.abc import Callable
from typing import Any, NamedTuple

from numpy.typing import NDArray

from .._data import FactorizedColumn, Table
from .._serialization import Serializable

# Takes the indices of training rows and, for each, the index of the member that will be
# fitted on it (None for no member). Returns features that do not depend on the labels
# in the row's fold, or in the fold that its member holds out.
type CrossFitter = Callable[[NDArray, NDArray | None], NDArray]
# Takes column indices, and returns the name of their float64 tensor in an ONNX graph.
type ColumnSelector = Callable[[Any], str]


class ParsedRows(NamedTuple):
    """Rows after parsing.

    Attributes
    ----------
    numbers : ndarray of shape (n_rows, n_columns)
        Numbers, seconds or level codes, with NaN for a missing number.
    table : Table or None
        The rows before parsing. Only text columns require it.
    """

    numbers: NDArray
    table: Table | None = None

    def get_texts(self, column: int) -> FactorizedColumn:
        """Return the unparsed values of one column."""
        assert self.table is not None
        return self.table.columns[column].factorized


class ColumnFeature(Serializable):
    """A fitted transformation from parsed columns to a block of features.

    To add one, write a frozen dataclass with these methods, and fit it in
    `encoding.fit_features`.
    """

    @property
    def sources(self) -> list[tuple[int, ...]]:
        """For each feature, the indices of the columns that it is computed from."""
        raise NotImplementedError

    def get_names(self, column_names: list[str]) -> list[str]:
        """Return the name of each feature."""
        raise NotImplementedError

    def transform(self, rows: ParsedRows) -> NDArray:
        """Return the features, as an array of shape (n_rows, n_features)."""
        raise NotImplementedError

    def export(self, graph: Any, select_columns: ColumnSelector) -> str:
        """Add `transform` to an ONNX graph, and return the name of its output."""
        raise NotImplementedError


class FittedFeature(NamedTuple):
    """A fitted feature and, if it depends on the labels, its training values."""

    feature: ColumnFeature
    cross_fitter: CrossFitter | None = None
