"""Query the fitted models of XGBoost, LightGBM and CatBoost.

A library is imported only when one of its models is passed in.
"""

import json
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import convert_to_dense
from .introspection import get_library, get_param, get_param_aliases
from .libraries import CATBOOST, LIGHTGBM, XGBOOST

_XGBOOST_DEFAULT_DEPTH = 6
_CATBOOST_MAX_DEPTH = 16


def get_booster_params(model: Any) -> dict[str, float]:
    """Return the `scale_pos_weight` that a fitted XGBoost model was trained with.

    A model that was loaded from a file has it only in its booster's configuration.
    """
    if get_library(model) is not XGBOOST or not hasattr(model, "n_features_in_"):
        return {}
    config = json.loads(model.get_booster().save_config())
    loss_params = config["learner"]["objective"].get("reg_loss_param", {})
    return {"scale_pos_weight": float(loss_params.get("scale_pos_weight", 1))}


def get_max_depth(model: Any) -> float:
    """Return the maximum tree depth that a booster's parameters allow."""
    library = get_library(model)
    if library is LIGHTGBM:
        # `num_leaves` always has a value, which an alias may override.
        names = get_param_aliases(model, "num_leaves")
        params = model.get_params()
        n_leaves = max(params.get(name) or 0 for name in names)
        limits = [get_param(model, "max_depth"), n_leaves - 1]
    elif library is XGBOOST:
        depth = _XGBOOST_DEFAULT_DEPTH if model.max_depth is None else model.max_depth
        limits = [depth, model.max_leaves]
    else:
        return _CATBOOST_MAX_DEPTH
    return min((limit for limit in limits if limit and limit > 0), default=np.inf)


def has_contributions(model: Any) -> bool:
    """Return whether a fitted model is a booster that can compute its SHAP values."""
    library = get_library(model)
    if library is XGBOOST:
        return model.multi_strategy != "multi_output_tree"
    if library is LIGHTGBM:
        return "[linear_tree: 1]" not in model.booster_.model_to_string(num_iteration=1)
    return library is CATBOOST and not model.get_embedding_feature_indices()


def predict_logit_contributions(model: Any, X: Any) -> NDArray:
    """Compute the SHAP values of a booster's logits with its own library.

    Parameters
    ----------
    model : classifier
        A fitted booster for which `has_contributions` is true.
    X : array-like, sparse matrix or dataframe of shape (n_samples, n_features)
        The rows to explain.

    Returns
    -------
    ndarray of shape (n_samples, n_features + 1, n_logits)
        The entry after the last feature is the base value.
    """
    library = get_library(model)
    if library is XGBOOST:
        matrix = import_module("xgboost").DMatrix(
            X, missing=model.missing, enable_categorical=True
        )
        n_rounds = getattr(model, "best_iteration", -1) + 1
        contributions = model.get_booster().predict(
            matrix, pred_contribs=True, iteration_range=(0, n_rounds)
        )
    elif library is LIGHTGBM:
        output = model.booster_.predict(X, pred_contrib=True)
        # For sparse X, LightGBM returns one sparse matrix for each class.
        blocks = output if isinstance(output, list) else [output]
        contributions = np.hstack([convert_to_dense(block) for block in blocks])
    else:
        pool = import_module("catboost").Pool(
            X,
            cat_features=model.get_cat_feature_indices(),
            text_features=model.get_text_feature_indices(),
        )
        contributions = model.get_feature_importance(pool, type="ShapValues")
    by_logit = contributions.reshape(len(contributions), -1, X.shape[1] + 1)
    return by_logit.transpose(0, 2, 1).astype(np.float64)
