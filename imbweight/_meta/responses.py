"""Call a fitted estimator's prediction methods, and validate and reorder the output."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import get_class_indices
from .introspection import are_probabilities, get_last_step, is_imbweight_estimator


def predict_class_scores(model: Any, method: str, X: Any, classes: NDArray) -> NDArray:
    """Call a scoring method, and return one column for each of `classes`, in order.

    A single column is interpreted as the margin of the model's second class.
    """
    scores = np.asarray(getattr(model, method)(X))
    if scores.ndim == 1 or scores.shape[1] == 1:
        scores = np.c_[-scores, scores] / 2
    if scores.shape[1] != len(classes):
        raise ValueError(
            f"{type(model).__name__}.{method} must return one column for each of the "
            f"{len(classes)} classes; got {scores.shape[1]} columns."
        )
    class_order = get_class_order(model, classes)
    return scores if class_order is None else scores[:, class_order]


def predict_probabilities(model: Any, X: Any, classes: NDArray) -> NDArray:
    """Return `predict_proba` in the order of `classes`; raise if it returns margins."""
    proba = predict_class_scores(model, "predict_proba", X, classes)
    if not (is_imbweight_estimator(model) or are_probabilities(proba)):
        raise ValueError(
            f"{type(model).__name__}.predict_proba returned scores that are not "
            "probabilities, as it does for a raw or custom objective. Use a logistic "
            "objective, or calibrate the model with UnderBaggingCalibratedClassifier."
        )
    return proba


def predict_decision_values(model: Any, X: Any, classes: NDArray) -> NDArray:
    """Return `decision_function`; for two classes, the margin of ``classes[1]``."""
    _, step = get_last_step(model)
    if getattr(step, "decision_function_shape", None) == "ovo" and len(classes) > 2:
        raise ValueError(
            "decision_function_shape must be 'ovr'; got 'ovo', which scores pairs of "
            "classes."
        )
    scores = predict_class_scores(model, "decision_function", X, classes)
    return scores[:, 1] - scores[:, 0] if len(classes) == 2 else scores


def predict_labels(model: Any, X: Any) -> NDArray:
    """Return `predict` as a 1-D array; CatBoost returns a column for multiclass y."""
    return np.asarray(model.predict(X)).reshape(-1)


def get_class_order(model: Any, classes: NDArray) -> NDArray | None:
    """Return the model's column index for each class; None if the orders are equal."""
    model_classes = np.asarray(getattr(model, "classes_", classes))
    actual = model_classes.tolist()
    expected = classes.tolist()
    if actual == expected:
        return None
    if set(actual) != set(expected) and set(actual) == set(range(len(expected))):
        # The model was fitted on class codes.
        return None if actual == sorted(actual) else np.argsort(actual)
    return get_class_indices(
        classes, model_classes, f"y, compared with {type(model).__name__}.classes_,"
    )
