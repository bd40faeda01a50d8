"""Hold out validation rows for a booster that stops early and has no evaluation set.

The rows are split at the last step of a pipeline. The transformers before it are
fitted on all rows, as they are for scikit-learn's histogram boosting, so that they
encounter every category.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from .._data import take_rows
from .._splitting import SplitGroups, split_by_groups
from .eval_sets import make_pool
from .introspection import (
    get_last_step,
    get_library,
    get_param,
    has_sampler_step,
    is_search,
    select_params,
)
from .libraries import CATBOOST, LIGHTGBM, XGBOOST
from .routing import is_per_row_param

# One fold is the validation set. With 100 minority rows it has 20 of them.
_N_FOLDS = 5


def requires_validation_split(estimator: Any, fit_params: dict[str, Any]) -> bool:
    """Return whether the estimator ends in a booster that lacks an evaluation set."""
    booster = _get_booster(get_last_step(estimator)[1])
    if get_library(booster) is None or has_sampler_step(estimator):
        return False
    params = booster.get_params()
    for key, value in fit_params.items():
        if value is not None:
            params[key.rpartition("__")[2]] = value
    # With `eval_fraction`, CatBoost holds out rows itself.
    if "eval_set" in params or "eval_X" in params or params.get("eval_fraction"):
        return False

    round_counts = select_params(booster, "early_stopping_rounds", params).values()
    callback_names = [type(item).__name__ for item in params.get("callbacks") or ()]
    return (
        any(count > 0 for count in round_counts)
        or any("EarlyStopping" in name for name in callback_names)
        # These enable CatBoost's overfitting detector without a number of rounds.
        or params.get("od_type") == "Iter"
        or bool(params.get("od_pval"))
    )


def _get_booster(step: Any) -> Any:
    return step.estimator if is_search(step) else step


@dataclass(frozen=True)
class ValidationSplit:
    """A partition of the rows of one fit into training and validation rows.

    Attributes
    ----------
    train_indices, validation_indices : ndarray
        The rows of each part.
    train_weights, validation_weights : ndarray
        Their sample weights.
    """

    train_indices: NDArray
    validation_indices: NDArray
    train_weights: NDArray
    validation_weights: NDArray


def split_validation_rows(
    codes: NDArray,
    weights: NDArray | None,
    split_groups: SplitGroups,
    member: Any = None,
) -> ValidationSplit:
    """Hold out one of five stratified folds, keeping groups and time blocks whole.

    Parameters
    ----------
    codes : ndarray of shape (n_samples,)
        The class index of each row.
    weights : ndarray of shape (n_samples,) or None
        The sample weights, class weights included.
    split_groups : SplitGroups
        The rows that must be held out together.
    member : estimator, default=None
        For a member of an ensemble, its seed selects the fold, so that the ensemble
        is trained on every row. Otherwise the last fold is used: the latest period.

    Returns
    -------
    ValidationSplit
        The weights of each part are rescaled to the class prior of all rows, so the
        split does not bias the probabilities.
    """
    if weights is None:
        weights = np.ones(len(codes))
    class_totals = np.bincount(codes, weights)

    def count_classes(indices: NDArray) -> int:
        return int(np.count_nonzero(np.bincount(codes[indices], weights[indices])))

    def rescale_weights(indices: NDArray) -> NDArray:
        totals = np.bincount(codes[indices], weights[indices], len(class_totals))
        factors = class_totals / np.where(totals > 0, totals, 1)
        rescaled = weights[indices] * factors[codes[indices]]
        return rescaled * (len(indices) * weights.mean() / rescaled.sum())

    folds = [
        (train, validation)
        for train, validation in split_by_groups(_N_FOLDS, None, codes, split_groups)
        if count_classes(validation) >= 2
        and count_classes(train) == np.count_nonzero(class_totals)
    ]
    if not folds:
        raise ValueError(
            "Early stopping requires validation rows of at least 2 classes, but none "
            f"can be held out from class counts {np.bincount(codes).tolist()} without "
            "splitting a group or period. Pass eval_set, or disable early stopping."
        )
    if member is None:
        train, validation = folds[-1]
    else:
        seed = get_param(_get_booster(get_last_step(member)[1]), "random_state")
        train, validation = folds[seed % len(folds) if isinstance(seed, int) else -1]
    return ValidationSplit(
        train, validation, rescale_weights(train), rescale_weights(validation)
    )


@contextmanager
def apply_validation_split(model: Any, split: ValidationSplit) -> Iterator[Any]:
    """Yield an estimator whose `fit` fits `model`, passing `split` to its booster."""
    if not isinstance(model, Pipeline):
        yield _ValidatedStep(model, split)
        return
    pipeline = model
    while isinstance(pipeline.steps[-1][1], Pipeline):
        pipeline = pipeline.steps[-1][1]
    name, step = pipeline.steps[-1]
    pipeline.steps = [*pipeline.steps[:-1], (name, _ValidatedStep(step, split))]
    try:
        yield model
    finally:
        pipeline.steps[-1] = (name, step)


class _ValidatedStep(BaseEstimator):
    """A proxy for a booster, or a search over one, for the duration of `fit`."""

    def __init__(self, step: Any, split: ValidationSplit) -> None:
        self.step = step
        self.split = split

    def get_metadata_routing(self) -> Any:
        return get_routing_for_object(self.step)

    def fit(self, X: Any, y: NDArray, **params: Any) -> Self:
        train = self.split.train_indices
        validation = self.split.validation_indices
        train_params = dict(params)
        validation_params = {}
        for name, value in params.items():
            if is_per_row_param(name, value, len(y)):
                train_params[name] = take_rows(value, train)
                validation_params[name] = take_rows(value, validation)
        train_params["sample_weight"] = self.split.train_weights
        validation_params["sample_weight"] = self.split.validation_weights

        eval_params = _make_eval_params(
            _get_booster(self.step),
            take_rows(X, validation),
            y[validation],
            params | validation_params,
        )
        # Any routing has already selected `params`.
        with config_context(enable_metadata_routing=False):
            self.step.fit(take_rows(X, train), y[train], **train_params | eval_params)
        return self


def _make_eval_params(
    booster: Any, X: Any, y: NDArray, params: dict[str, Any]
) -> dict[str, Any]:
    """Return the fit parameters that pass an evaluation set to a booster."""
    weights = params["sample_weight"]
    library = get_library(booster)
    if library is CATBOOST:
        baseline = params.get("baseline")
        pool = make_pool(booster, params, X, y, weight=weights, baseline=baseline)
        return {"eval_set": [pool]}

    eval_params: dict[str, Any] = {"eval_set": [(X, y)]}
    if library is XGBOOST:
        eval_params["sample_weight_eval_set"] = [weights]
        # By default, XGBoost prints the validation loss of every round.
        eval_params["verbose"] = params.get("verbose", False)
        if "base_margin" in params:
            eval_params["base_margin_eval_set"] = [params["base_margin"]]
    elif library is LIGHTGBM:
        if has_fit_parameter(booster, "eval_X"):  # LightGBM 4.7 deprecates `eval_set`.
            eval_params = {"eval_X": X, "eval_y": y}
        eval_params["eval_sample_weight"] = [weights]
        if "init_score" in params:
            eval_params["eval_init_score"] = [params["init_score"]]
    return eval_params
