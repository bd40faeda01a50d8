"""Export a fitted model as one ONNX graph."""

import json
from collections.abc import Hashable
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from .._data import Container, convert_to_objects, count_rows, is_numeric
from .._encoding import get_fitted_encoding
from .._extras import import_optional
from .._meta import check_supports_proba, predict_probabilities
from .._model import FittedModel, get_layers, select_fitted_columns, unwrap_estimator
from .._parsing import ColumnParser
from .graph import Graph
from .inputs import infer_inputs
from .rows import GraphRows
from .verification import convert_labels, verify_export


def to_onnx(model: BaseEstimator, X: Container) -> Any:
    """Export a fitted model as one ONNX graph, and verify it on a sample.

    Parameters
    ----------
    model : classifier
        Any nesting of this package's estimators, alone or ending a pipeline.
    X : array-like, sparse matrix or table of shape (n_samples, n_features)
        A sample of rows. An array of numbers gives one input, "X". A table gives an
        input of shape (n_rows, 1) for each column, under its name. The graph holds
        none of the sample's values.

    Returns
    -------
    onnx.ModelProto
        With the outputs "label", which is `predict`, and "probabilities", which is
        `predict_proba` as a float32 tensor. Its metadata "inputs" gives the column,
        kind, unit and dtype of each input, and "words" the words that recur among an
        input's numbers, both as JSON.

    Raises
    ------
    ValueError
        If a component cannot be exported, or the graph's output differs from the
        model's on the sample or on copies of it with missing and unseen values.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from imbweight import UnderBaggingCalibratedClassifier
    >>> X, y = make_classification(1000, 4, weights=[0.9], random_state=0)
    >>> model = UnderBaggingCalibratedClassifier(random_state=0).fit(X, y)
    >>> [output.name for output in to_onnx(model, X[:100]).graph.output]
    ['label', 'probabilities']
    """
    check_is_fitted(model)
    check_supports_proba(model, "to_onnx")
    X = select_fitted_columns(model, X)
    # Without it the graph cannot be verified, so fail before building one.
    import_optional("onnxruntime", "onnx")
    if not count_rows(X):
        raise ValueError("X must have rows to verify the graph on; got no rows.")
    if isinstance(X, list | tuple):
        X = np.asarray(X) if is_numeric(np.asarray(X)) else convert_to_objects(X)
    classes = np.sort(model.classes_)
    expected_proba = predict_probabilities(model, X, classes)
    if len(X.shape) != 2:
        raise ValueError(
            "A model of documents cannot be exported: ONNX tokenizes text "
            "differently. Export the steps after the vectorizer."
        )

    layers = get_layers(model)
    cost_parsers: dict[Hashable, ColumnParser] = {}
    for layer in layers:
        cost_parsers |= getattr(layer.rule, "column_parsers", {})
    parsers = _find_input_parsers(layers)
    inputs = infer_inputs(X, parsers, cost_parsers)
    feeds = inputs.make_feeds(X)
    graph = Graph()
    for name, values in feeds.items():
        graph.add_input(name, values)
    tensors = {name: feeds[name] for name in inputs.column_inputs}
    rows = GraphRows(graph, tensors, X, inputs.marker_inputs)
    proba, scores = rows.export_layers(layers)

    # ArgMax returns an index even for NaN scores, which would look like a decision.
    is_valid = graph.Not(graph.IsNaN(scores))
    message = "A row has a missing value that the model rejects"
    scores = graph.add_assertion(is_valid, scores, message)
    labels = convert_labels(classes)
    graph.Gather(labels, graph.ArgMax(scores, axis=1, keepdims=0), output="label")
    graph.cast(proba, np.float32, output="probabilities")
    exported = graph.to_model(
        {"label": labels, "probabilities": expected_proba.astype(np.float32)}
    )
    required_inputs = {
        name: spec._asdict()
        for name, spec in inputs.specs.items()
        if graph.is_used(name)
    }
    exported.metadata_props.add(key="inputs", value=json.dumps(required_inputs))
    markers = {
        inputs.column_inputs[index]: parsers[index].markers
        for index in inputs.marker_inputs
        if parsers
    }
    exported.metadata_props.add(key="words", value=json.dumps(markers))
    verify_export(model, layers, exported, inputs, X)
    return exported


def _find_input_parsers(layers: list[FittedModel]) -> list[ColumnParser] | None:
    """Return the column parsers of the first step, if that is a table encoding."""
    transformers = [step for layer in layers for step in layer.transformers]
    if transformers:
        encoding = get_fitted_encoding(unwrap_estimator(transformers[0]))
    else:
        encoding = layers[-1].encoding
    return encoding.parsers if encoding else None
