"""Encode and weight a booster's evaluation sets to match its training data."""

from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import has_fit_parameter

from .._data import make_target
from .introspection import get_library
from .libraries import CATBOOST

# The evaluation weight parameters of XGBoost, LightGBM and histogram boosting.
_WEIGHT_PARAMS = ("sample_weight_eval_set", "eval_sample_weight", "sample_weight_val")
# The column types that a CatBoost evaluation Pool must share with the training data.
_POOL_PARAMS = ("cat_features", "text_features", "embedding_features")


def make_pool(model: Any, fit_params: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
    """Return ``catboost.Pool(*args, **kwargs)`` with the model's column types."""
    params = model.get_params() | fit_params
    for name in _POOL_PARAMS:
        if params.get(name) is not None:
            kwargs[name] = list(params[name])
    return import_module("catboost").Pool(*args, **kwargs)


class EvalSets:
    """The evaluation sets that the user passed as fit parameters.

    Parameters
    ----------
    learner : estimator
        The model that receives them.
    prefix : str
        The prefix of the learner's fit parameters.
    params : dict
        All fit parameters.
    classes : ndarray of shape (n_classes,)
        The user's labels.
    labels : ndarray of shape (n_classes,)
        The corresponding labels that the learner is fitted on.

    Attributes
    ----------
    params : dict
        The parameters that contain evaluation labels, converted to `labels`.
    weight_name : str or None
        The learner's parameter for evaluation weights, unless the user has set any.
    """

    def __init__(
        self,
        learner: Any,
        prefix: str,
        params: dict[str, Any],
        classes: NDArray,
        labels: NDArray,
    ) -> None:
        self._learner = learner
        self._prefix = prefix
        self._classes = classes
        self._labels = labels
        self._class_codes: list[NDArray] = []
        self._pool_params = {
            name: params[prefix + name]
            for name in _POOL_PARAMS
            if prefix + name in params
        }
        self.params = {
            prefix + name: self._encode_param(name, params[prefix + name])
            for name in ("eval_set", "eval_y", "y_val")
            if params.get(prefix + name) is not None
        }

        has_user_weights = any(
            params.get(prefix + name) is not None
            for name in (*_WEIGHT_PARAMS, "eval_class_weight")
        )
        self.weight_name = None
        if self.params and not has_user_weights:
            names = (
                name for name in _WEIGHT_PARAMS if has_fit_parameter(learner, name)
            )
            self.weight_name = next(names, None)

    def make_weight_params(self, class_weight: NDArray) -> dict[str, Any]:
        """Return the fit parameters that apply `class_weight` to evaluation sets."""
        weights = [class_weight[codes] for codes in self._class_codes]
        weights = [values / np.mean(values) for values in weights]
        if weights and get_library(self._learner) is CATBOOST:
            key = self._prefix + "eval_set"
            pools = map(
                self._make_weighted_pool, self.params[key], weights, strict=True
            )
            return {key: list(pools)}
        if self.weight_name is None:
            return {}
        is_single_set = self.weight_name == "sample_weight_val"
        return {
            self._prefix + self.weight_name: weights[0] if is_single_set else weights
        }

    def _encode_param(self, name: str, value: Any) -> Any:
        if name == "eval_set":
            eval_sets = [value] if _is_single_set(value) else value
            return [self._encode_set(eval_set) for eval_set in eval_sets]
        if name == "eval_y" and isinstance(value, tuple):
            return tuple(self._encode_labels(y) for y in value)
        return self._encode_labels(value)

    def _encode_set(self, eval_set: Any) -> Any:
        if get_library(eval_set) is not CATBOOST:
            return eval_set[0], self._encode_labels(eval_set[1])
        self._encode_labels(_get_pool_labels(eval_set, self._classes))
        return eval_set

    def _encode_labels(self, y: Any) -> NDArray:
        """Return the learner's labels for `y`, and record its class codes."""
        codes = make_target(y, complete=False).align_classes(self._classes).codes
        self._class_codes.append(codes)
        return self._labels[codes]

    def _make_weighted_pool(self, eval_set: Any, weights: NDArray) -> Any:
        """Return a Pool, the only form in which CatBoost takes evaluation weights."""
        if isinstance(eval_set, tuple):
            return make_pool(
                self._learner, self._pool_params, *eval_set, weight=weights
            )
        if np.ptp(eval_set.get_weight()):  # The user's weights take precedence.
            return eval_set
        # `slice` copies, so the user's Pool is not modified.
        return eval_set.slice(np.arange(len(weights))).set_weight(weights)


def _is_single_set(value: Any) -> bool:
    if isinstance(value, tuple):
        return not (isinstance(value[0], tuple) or get_library(value[0]) is CATBOOST)
    return get_library(value) is CATBOOST


def _get_pool_labels(pool: Any, classes: NDArray) -> NDArray:
    # A Pool may return its labels as strings.
    label_by_string = {str(label): label for label in classes.tolist()}
    labels = [label_by_string.get(label, label) for label in pool.get_label()]
    return np.array(labels, dtype=object)
