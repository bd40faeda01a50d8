"""Rows as tensors in an ONNX graph, with a sample on which each step is verified."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.svm import SVC, NuSVC

from .._data import CATEGORY, Container, get_column_names, is_dataframe, is_numeric
from .._encoding import export_encoder, get_fitted_encoding
from .._meta import accepts_raw_tables, predict_class_scores
from .._model import FittedModel, find_fitted_model, get_layers, unwrap_estimator
from .._parsing import ColumnParser
from .column_parsing import export_levels, export_markers, export_numeric_dates
from .graph import Graph
from .inputs import convert_to_array
from .third_party import convert_estimator


@dataclass(frozen=True)
class GraphRows:
    """Rows in a graph: one matrix, or a tensor of shape (n_rows, 1) for each column.

    Attributes
    ----------
    graph : Graph
    tensors : dict of str to ndarray
        Each tensor's name in the graph, and its value for the sample.
    sample : array-like or dataframe
        The same rows, in the container that the Python model takes.
    marker_inputs : dict of int to str
        For each column that mixes numbers with words, the graph's input of its text.
    """

    graph: Graph
    tensors: dict[str, NDArray]
    sample: Container
    marker_inputs: dict[int, str] = field(default_factory=dict)

    def select_column(self, index: int) -> str:
        """Return one column, in its own dtype."""
        names = list(self.tensors)
        if len(names) > 1:
            return names[index]
        return self.graph.select_columns(names[0], [index])

    def select_numbers(self, indices: Iterable[int]) -> str:
        """Return the selected columns as a float64 matrix."""
        if len(self.tensors) == 1:
            return self.graph.select_columns(self.to_matrix(), list(indices))
        columns = [
            self.graph.cast(self.select_column(index), np.float64) for index in indices
        ]
        return self.graph.Concat(*columns, axis=1)

    def to_matrix(self) -> str:
        """Return all columns as a float64 matrix."""
        if len(self.tensors) == 1:
            return self.graph.cast(next(iter(self.tensors)), np.float64)
        return self.select_numbers(range(len(self.tensors)))

    def get_named_column(self, name: Hashable) -> str:
        """Return the column `name` as a float64 matrix of shape (n_rows, 1)."""
        names = list(get_column_names(self.sample, ()))
        return self.select_numbers([names.index(name)])

    def replace_values(self, matrix: str, sample: Container) -> GraphRows:
        """Return the output of a transformer: its tensor, and its value on `sample`."""
        return GraphRows(self.graph, {matrix: convert_to_array(sample)}, sample)

    def make_column_parser(
        self, parsers: list[ColumnParser]
    ) -> Callable[[Iterable[int]], str]:
        """Return a function from column indices to their parsed float64 matrix."""
        for parser in parsers:
            if parser.zone not in (None, "UTC"):
                raise ValueError(
                    f"The column {parser.name!r} cannot be exported: ONNX does not "
                    f"support time zones; got {parser.zone!r}. Fit on its local time "
                    "without a zone, or on UTC."
                )
        if not any(
            parser.kind == CATEGORY or parser.number_parser for parser in parsers
        ):
            return self.select_numbers

        @cache
        def parse_column(index: int) -> str:
            column = self.select_column(index)
            parser = parsers[index]
            if parser.kind == CATEGORY:
                column = export_levels(self.graph, column, parser)
            column = self.graph.cast(column, np.float64)
            if parser.number_parser:
                return export_numeric_dates(self.graph, column, parser)
            return column

        return lambda indices: self.graph.Concat(*map(parse_column, indices), axis=1)

    def export_markers(self, index: int, parser: ColumnParser) -> str:
        """Return `parser.parse_markers` of a column, as a float64 column."""
        if index in self.marker_inputs:
            codes = export_markers(self.graph, self.marker_inputs[index], parser)
            return self.graph.cast(codes, np.float64)
        if is_numeric(self.sample):  # A numeric matrix cannot hold a marker.
            shape = self.graph.Shape(self.select_column(index))
            return self.graph.Expand(float(len(parser.markers)), shape)
        raise ValueError(
            f"The column {parser.name!r} cannot be exported: it mixes numbers with "
            f"{list(parser.markers)}, so TableEncoder must be the first step."
        )

    def export_layers(self, layers: list[FittedModel]) -> tuple[str, str]:
        """Export nested models; return the probabilities and the decision scores."""
        layer, *inner_layers = layers
        rows = self
        for transformer in layer.transformers:
            rows = rows._export_transformer(unwrap_estimator(transformer))
        if layer.ensembles:
            means = [ensemble.export(rows) for ensemble in layer.ensembles]
            proba = self.graph.Concat(*means, axis=1)
            scores = None
        else:
            proba, scores = rows.export_layers(inner_layers)
        for step in layer.bind_graph_steps(rows):
            proba = step.export(self.graph, proba)
        if layer.rule:
            scores = layer.rule.export(rows, proba)
        return proba, scores or proba

    def export_scores(self, model: BaseEstimator) -> str:
        """Export a classifier's scores: natively if supported, or with skl2onnx."""
        if find_fitted_model(model):
            proba, _ = self.export_layers(get_layers(model))
            return proba
        has_proba = hasattr(model, "predict_proba")
        method = "predict_proba" if has_proba else "decision_function"
        classes = np.sort(model.classes_)
        expected = predict_class_scores(model, method, self.sample, classes)
        is_svc = isinstance(model, SVC | NuSVC)
        # By default, these graphs output a dict for each row.
        options = {"zipmap": False} if has_proba or is_svc else {}
        if has_proba or expected.shape[1] > 2:
            scores = self._embed_estimator(model, expected, options)
            return self.graph.cast(scores, np.float64)
        if is_svc:  # Its graph outputs the margin, and then its negative.
            margins = self._embed_estimator(model, -2 * expected, options)
            return self.graph.Mul(self.graph.cast(margins, np.float64), -0.5)
        margin = self._embed_estimator(model, 2 * expected[:, 1:], {})
        return self.graph.Mul(self.graph.cast(margin, np.float64), [-0.5, 0.5])

    def _export_transformer(self, transformer: BaseEstimator) -> GraphRows:
        """Export a pipeline step: a TableEncoder natively, any other with skl2onnx."""
        if get_fitted_encoding(transformer):
            return export_encoder(transformer, self)
        transformed = transformer.transform(self.sample)
        tensor = self._embed_estimator(transformer, transformed, {})
        return self.replace_values(tensor, transformed)

    def _reshape_for(self, estimator: BaseEstimator) -> GraphRows:
        """Return a tensor per column if the estimator selects by name, or a matrix."""
        selects_by_name = accepts_raw_tables(estimator)
        if len(self.tensors) > 1 and is_numeric(self.sample) and not selects_by_name:
            dtype = np.result_type(np.float32, *self.tensors.values())
            sample = np.asarray(self.sample, dtype=dtype)
            return self.replace_values(self.to_matrix(), sample)
        if len(self.tensors) == 1 and selects_by_name and is_dataframe(self.sample):
            (values,) = self.tensors.values()
            columns = {
                self.select_column(index): values[:, [index]]
                for index in range(values.shape[1])
            }
            return GraphRows(self.graph, columns, self.sample)
        return self

    def _embed_estimator(
        self, estimator: BaseEstimator, expected: Container, options: dict[str, Any]
    ) -> str:
        """Inline skl2onnx's graph of an estimator, and return its output."""
        tensors = self._reshape_for(estimator).tensors
        names = get_column_names(self.sample, ())
        if len(names) != len(tensors):
            names = list(tensors)
        samples = dict(zip(map(str, names), tensors.values(), strict=True))
        model, dtypes = convert_estimator(
            estimator, samples, convert_to_array(expected), options
        )
        inputs = [
            tensor if dtype.kind == "O" else self.graph.cast(tensor, dtype)
            for tensor, dtype in zip(tensors, dtypes, strict=True)
        ]
        return self.graph.embed_model(model, inputs)
