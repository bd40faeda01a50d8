"""Select and validate the scores of the positive class."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import Target, get_class_indices, make_target
from .._meta import check_supports_proba, predict_probabilities


def check_default_positive_class(target: Target, argument: str) -> None:
    """Raise unless one column of scores unambiguously refers to the second class.

    `argument` is the parameter with which the caller can specify the class.
    """
    labels = target.classes.tolist()
    # scikit-learn defaults to the last class, and this package to the minority class.
    defaults_agree = len(labels) == 2 and target.minority_class == 1
    if labels not in ([0, 1], [-1, 1]) and not defaults_agree:
        raise ValueError(
            f"One column of scores is ambiguous for the classes {labels}. Give "
            f"{argument}, or all columns of predict_proba."
        )


def validate_scores(
    y_true: Any, scores: Any, pos_label: Any, sample_weight: Any = None
) -> tuple[Target, int, NDArray]:
    """Return the target, the index of the positive class and its finite scores."""
    target = make_target(y_true, sample_weight)
    positive_index = target.get_positive_class(pos_label)
    scores = np.asarray(scores, dtype=np.float64)
    matrix_shape = len(target.codes), len(target.classes)
    if scores.shape == matrix_shape:
        scores = scores[:, positive_index]
    elif scores.shape != target.codes.shape:
        raise ValueError(
            f"The scores must have shape {target.codes.shape} or {matrix_shape}; got "
            f"{scores.shape}."
        )
    elif pos_label is None:
        check_default_positive_class(target, "pos_label")
        positive_index = 1
    n_invalid = np.count_nonzero(~np.isfinite(scores))
    if n_invalid:
        raise ValueError(
            f"The scores must be finite; got {n_invalid} missing or infinite values."
        )
    return target, positive_index, scores


def validate_risks(
    y_true: Any, y_prob: Any, pos_label: Any, sample_weight: Any
) -> tuple[Target, int, NDArray]:
    """Return the result of `validate_scores`, for scores that are probabilities."""
    target, positive_index, risk = validate_scores(
        y_true, y_prob, pos_label, sample_weight
    )
    if risk.min() < 0 or risk.max() > 1:
        raise ValueError(
            "y_prob must contain probabilities, between 0 and 1; got values from "
            f"{risk.min():g} to {risk.max():g}."
        )
    return target, positive_index, risk


def predict_positive_scores(
    estimator: Any, X: Any, y: Any, pos_label: Any, sample_weight: Any = None
) -> tuple[NDArray, Any]:
    """Return a fitted model's probabilities for the positive class, and its label."""
    target = make_target(y, sample_weight)
    label = target.classes.tolist()[target.get_positive_class(pos_label)]
    classes = np.sort(estimator.classes_)
    check_supports_proba(estimator, "A display")
    proba = predict_probabilities(estimator, X, classes)
    return proba[:, get_class_indices([label], classes, "y")[0]], label
