"""The inputs of an exported graph: their names, types and values."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data import (
    CATEGORY,
    DATE,
    DURATION,
    IGNORED,
    INSTANT,
    NUMBER,
    TIME,
    Column,
    Container,
    convert_to_dense,
    get_float_dtype,
    is_dataframe,
    is_missing,
    is_numeric,
    iter_columns,
)
from .._parsing import ColumnParser

# The kind and the unit in the metadata, for each column kind that is fed as a number.
_NUMERIC_INPUTS = {
    NUMBER: ("number", None),
    DATE: ("date", "s"),
    INSTANT: ("date", "s"),
    DURATION: ("duration", "s"),
    TIME: ("time", "s"),
}
# The names of the outputs, and the empty name, which means "no input" in ONNX.
_RESERVED_NAMES = {"label", "probabilities", ""}


class InputSpec(NamedTuple):
    """One input, as the graph's metadata describes it."""

    column: str | int | None
    kind: str
    unit: str | None
    dtype: str


@dataclass(frozen=True)
class GraphInputs:
    """One input for each column of a table, or one input "X" for a numeric matrix.

    Attributes
    ----------
    specs : dict of str to InputSpec
        By input name: one for each column, in order, and then the marker inputs.
    parsers : list of ColumnParser or None
        The parser that produces each column's input; None if it is fed as it is.
    marker_inputs : dict of int to str
        For each column that mixes numbers with words, the name of a second input,
        which takes its text.
    """

    specs: dict[str, InputSpec]
    parsers: list[ColumnParser | None]
    marker_inputs: dict[int, str]

    @property
    def column_inputs(self) -> list[str]:
        """The names of the inputs other than the marker inputs."""
        return list(self.specs)[: len(self.specs) - len(self.marker_inputs)]

    def make_feeds(self, X: Container) -> dict[str, NDArray]:
        """Return the tensor of each input for these rows."""
        if _is_numeric_matrix(X):
            return {"X": convert_to_array(X).astype(self.specs["X"].dtype)}
        feeds = {}
        columns = list(iter_columns(X))
        for name, column, parser in zip(
            self.column_inputs, columns, self.parsers, strict=True
        ):
            spec = self.specs[name]
            if spec.kind == "category":
                values = _convert_to_strings(column)
            else:
                values = parser.parse(column) if parser else column.to_numpy()
            feeds[name] = values.astype(spec.dtype)[:, None]
        for index, name in self.marker_inputs.items():
            feeds[name] = _convert_to_strings(columns[index])[:, None]
        return feeds


def infer_inputs(
    X: Container,
    parsers: list[ColumnParser] | None,
    cost_parsers: Mapping[Hashable, ColumnParser] | None = None,
) -> GraphInputs:
    """Return the inputs of a graph that takes rows like X.

    Parameters
    ----------
    X : array-like or dataframe of shape (n_samples, n_columns)
    parsers : list of ColumnParser or None
        The parser of each column, if the model parses X itself.
    cost_parsers : dict, optional
        The parsers of a decision rule's cost columns, by column name.

    Returns
    -------
    GraphInputs
    """
    if _is_numeric_matrix(X):
        if any(parser.kind == CATEGORY for parser in parsers or ()):
            raise ValueError(
                "X must hold its categorical columns as in fit; got a numeric matrix."
            )
        dtype = np.dtype(get_float_dtype(X)).name
        return GraphInputs({"X": InputSpec(None, "matrix", None, dtype)}, [], {})
    specs: dict[str, InputSpec] = {}

    def add_spec(name: str, spec: InputSpec) -> str:
        while name in _RESERVED_NAMES or name in specs:
            name += "_"
        specs[name] = spec
        return name

    input_parsers = []
    for index, column in enumerate(iter_columns(X)):
        parser = parsers[index] if parsers else None
        if parser and parser.number_parser:  # The graph converts these to seconds.
            parser = parser.number_parser
        is_unparsed = parser.kind == IGNORED if parser else not column.dtype_kind
        if is_unparsed and cost_parsers:
            parser = cost_parsers.get(column.name, parser)
        input_parsers.append(parser)
        name = str(column.name) if is_dataframe(X) else f"x{index}"
        label = column.name if isinstance(column.name, int) else str(column.name)
        add_spec(name, InputSpec(label, *_infer_input_type(column, parser)))

    marker_inputs = {}
    column_specs = list(specs.items())
    for index, column_parser in enumerate(parsers or ()):
        if column_parser.markers:
            name, spec = column_specs[index]
            text_spec = InputSpec(spec.column, "category", None, "object")
            marker_inputs[index] = add_spec(f"{name}_text", text_spec)
    return GraphInputs(specs, input_parsers, marker_inputs)


def convert_to_array(X: Container) -> NDArray:
    """Return any container as a dense array."""
    return np.asarray(convert_to_dense(X))


def _is_numeric_matrix(X: Container) -> bool:
    return not is_dataframe(X) and is_numeric(X)


def _convert_to_strings(column: Column) -> NDArray:
    strings = ["" if is_missing(value) else str(value) for value in column.to_list()]
    return np.array(strings, dtype=object)


def _infer_input_type(
    column: Column, parser: ColumnParser | None
) -> tuple[str, str | None, str]:
    """Return an input's kind, unit and dtype, from its parser or else its dtype."""
    if parser is None:
        if column.dtype_kind == NUMBER:
            dtype = column.to_numpy().dtype
            if dtype.kind in "iub":
                return "number", None, "int64"
            return "number", None, "float32" if dtype == np.float32 else "float64"
    elif parser.utc_offsets:
        return "local date", "s", "float64"
    elif parser.kind in _NUMERIC_INPUTS:
        return *_NUMERIC_INPUTS[parser.kind], "float64"
    elif parser.kind != CATEGORY and column.dtype_kind:  # An ignored column.
        return "number", None, "float64"
    return "category", None, "object"
