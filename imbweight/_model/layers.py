"""Represent any fitted classifier as nested `FittedModel` layers."""

from typing import Any

import numpy as np
import sklearn
from numpy.typing import NDArray
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline

from .._data import Container, convert_to_table, select_columns, validate_rows
from .._meta import is_imbweight_estimator
from .ensemble import Ensemble
from .fitted_model import FittedModel
from .recalibration import Link, measure_recalibration
from .rules import Rule
from .steps import Smoothing


def unwrap_estimator(model: Any) -> Any:
    """Return the estimator inside any searches and frozen estimators."""
    if isinstance(model, FrozenEstimator):
        return unwrap_estimator(model.estimator)
    if hasattr(model, "best_estimator_"):
        return unwrap_estimator(model.best_estimator_)
    return model


def find_fitted_model(model: Any) -> FittedModel | None:
    """Return the outer layer of a pipeline, a recalibration or a meta-estimator."""
    model = unwrap_estimator(model)
    if isinstance(model, Pipeline):
        # A sampler has no `transform`, and is skipped at prediction time.
        steps = [step for _, step in model.steps[:-1] if hasattr(step, "transform")]
        return FittedModel(inner=model[-1], transformers=steps)
    if type(model) is CalibratedClassifierCV:
        return _make_recalibration_layer(model)
    return model._get_model() if is_imbweight_estimator(model) else None


def get_layers(model: Any) -> list[FittedModel]:
    """Return the layers of `model`, outermost first. The last has the ensembles."""
    layer = find_fitted_model(model)
    if layer is None:  # Any other classifier is an ensemble of one member.
        ensemble = Ensemble([unwrap_estimator(model)])
        identity = Smoothing(np.zeros(len(model.classes_)))
        return [FittedModel(ensembles=[ensemble], steps=[identity])]
    return [layer] if layer.ensembles else [layer, *get_layers(layer.inner)]


def find_bagger(model: Any, X: Container | None = None) -> tuple[Any, Any]:
    """Return the bagger or stack inside `model`, or None; and X transformed for it."""
    layer = find_fitted_model(model)
    while layer is not None and not layer.ensembles:
        if X is not None:
            X = select_fitted_columns(model, X)
            for transformer in layer.transformers:
                X = transformer.transform(X)
        model = layer.inner
        layer = find_fitted_model(model)
    if layer is None:
        return None, X
    bagger = unwrap_estimator(model)
    return bagger, None if X is None else bagger._check_columns(X)


def select_fitted_columns(model: Any, X: Container) -> Container:
    """Return X with only the columns that `model` was fitted on, in their order."""
    model = unwrap_estimator(model)
    names = model._get_column_names() if is_imbweight_estimator(model) else None
    if names is None and hasattr(model, "feature_names_in_"):
        names = model.feature_names_in_.tolist()
    if names is None:
        return validate_rows(X)
    return select_columns(convert_to_table(X), names)


def compute_rounding_error(layers: list[FittedModel]) -> float:
    """Return how far float32 rounding can move a probability at a discontinuity."""
    return sum(step.rounding_error for layer in layers for step in layer.steps)


def _make_recalibration_layer(model: CalibratedClassifierCV) -> FittedModel | None:
    """Return the layer of one calibration of a frozen model; None for anything else."""
    inner = model.estimator
    if not (
        isinstance(inner, FrozenEstimator)
        and hasattr(inner, "predict_proba")
        and model.method in ("sigmoid", "isotonic")
        and len(model.calibrated_classifiers_) == 1
        and np.array_equal(model.classes_, inner.classes_)
    ):
        return None
    score_map = _find_score_map(inner, model.method)
    if score_map is None:
        return None
    step = measure_recalibration(model, *score_map)
    return FittedModel(inner=inner, steps=[step], rule=Rule())


def _find_score_map(model: Any, method: str) -> tuple[NDArray, Link] | None:
    """Return the linear map from probabilities to the scores that are recalibrated.

    scikit-learn 1.9 calibrates `decision_function` if the model has one. Later versions
    calibrate the probabilities or, with a sigmoid, their log-odds.

    Returns
    -------
    matrix : ndarray of shape (n_classes, n_scores)
    link : str
        The function of the probabilities that the matrix applies to.

    The result is None if no such map exists.
    """
    n_classes = len(model.classes_)
    identity = np.eye(n_classes)
    margin = np.array([[-1.0], [1.0]])
    selection = identity[:, 1:] if n_classes == 2 else identity
    if not sklearn.__version__.startswith("1.9."):
        return selection, "logit" if method == "sigmoid" else "identity"
    if not hasattr(model, "decision_function"):
        return selection, "identity"
    layers = get_layers(model)
    for layer in layers[:-1]:
        if layer.rule:
            matrix = layer.rule.get_score_matrix(n_classes)
            return None if matrix is None else (matrix @ margin, "identity")
    if not layers[-1].ensembles[0].predictor.has_logit_decision_function():
        return None
    return margin if n_classes == 2 else identity - identity.mean(), "log"
