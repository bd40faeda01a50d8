"""Inspect and validate an estimator before it is fitted."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.feature_extraction import DictVectorizer, FeatureHasher
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsOneClassifier, OneVsRestClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags

from .libraries import CATBOOST, LIBRARIES, XGBOOST, Library

# These delegate learning to their `estimator`, and only post-process its scores.
_DELEGATING_CLASSIFIERS = (
    FixedThresholdClassifier,
    OneVsOneClassifier,
    OneVsRestClassifier,
    TunedThresholdClassifierCV,
)
_SEARCH_PARAMS = {"estimator", "cv", "scoring", "refit", "error_score"}
# Well above float32 rounding error, and well below the row sums of margins.
_ROW_SUM_TOLERANCE = 1e-3


def is_from_package(value: Any, *packages: str) -> bool:
    """Return whether the value's class, or a base class, is from one of `packages`."""
    return any(
        cls.__module__.partition(".")[0] in packages for cls in type(value).__mro__
    )


def get_library(value: Any) -> Library | None:
    """Return the boosting library that defines the value's class, if any."""
    for library in LIBRARIES:
        if is_from_package(value, library.package):
            return library
    return None


def get_param_aliases(estimator: Any, name: str) -> tuple[str, ...]:
    """Return every name under which the estimator's library accepts a parameter."""
    library = get_library(estimator)
    return library.aliases.get(name, (name,)) if library else (name,)


def select_params(estimator: Any, name: str, params: dict[str, Any]) -> dict[str, Any]:
    """Return the entries of `params` that are aliases of `name` and are not None."""
    aliases = get_param_aliases(estimator, name)
    return {alias: params[alias] for alias in aliases if params.get(alias) is not None}


def get_param(estimator: Any, name: str) -> Any:
    """Return the value of a parameter under any of its aliases, or None if unset."""
    selected = select_params(estimator, name, estimator.get_params(deep=False))
    return next(iter(selected.values()), None)


def is_enabled(value: Any) -> bool:
    """Return whether a boolean option is on. Boosters accept these as strings too."""
    return bool(value) and str(value).lower() not in ("none", "false", "-")


def is_estimator(value: Any) -> bool:
    """Return whether the value is an estimator instance."""
    return hasattr(value, "get_params") and not isinstance(value, type)


def is_search(estimator: Any) -> bool:
    """Return whether the estimator is a hyperparameter search."""
    return _SEARCH_PARAMS.issubset(vars(estimator))


def has_folds(component: Any) -> bool:
    """Return whether the component is a classifier that cross-validates in `fit`."""
    return "cv" in vars(component) and is_classifier(component)


def is_imbweight_estimator(estimator: Any) -> bool:
    """Return whether the estimator is one of this package's public classifiers."""
    return hasattr(type(estimator), "_corrects_rebalancing")


def iter_components(value: Any) -> Iterator[Any]:
    """Yield an estimator and its nested estimators and splitters, depth first.

    The contents of a `FrozenEstimator` are skipped.
    """
    if isinstance(value, dict):
        yield from iter_components(list(value.values()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iter_components(item)
    elif is_estimator(value):
        yield value
        if not isinstance(value, FrozenEstimator):
            yield from iter_components(value.get_params(deep=False))
    elif hasattr(value, "get_n_splits"):
        yield value


def get_last_step(estimator: Any) -> tuple[str, Any]:
    """Return the parameter prefix and the last step of any nested pipelines."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def has_sampler_step(estimator: Any) -> bool:
    """Return whether a pipeline resamples the rows before its last step."""
    while isinstance(estimator, Pipeline):
        if any(hasattr(step, "fit_resample") for _, step in estimator.steps[:-1]):
            return True
        estimator = estimator.steps[-1][1]
    return False


def get_final_learner(estimator: Any) -> tuple[str, Any]:
    """Return the fit parameter prefix and the model inside pipelines and searches."""
    prefix, step = get_last_step(estimator)
    if not is_search(step):
        return prefix, step
    inner_prefix, learner = get_final_learner(step.estimator)
    return prefix + inner_prefix, learner


def get_learners(estimator: Any) -> list[Any]:
    """Return the models that learn the labels, unwrapping those that combine them."""
    _, step = get_last_step(estimator)
    if isinstance(step, VotingClassifier):
        voters = [voter for _, voter in step.estimators if not isinstance(voter, str)]
        return [learner for voter in voters for learner in get_learners(voter)]
    if isinstance(step, _DELEGATING_CLASSIFIERS):
        return get_learners(step.estimator)
    return [step]


def is_frozen(estimator: Any) -> bool:
    """Return whether the last step is a `FrozenEstimator`."""
    return isinstance(get_last_step(estimator)[1], FrozenEstimator)


def has_decision_rule(estimator: Any) -> bool:
    """Return whether one of this package's decision rules determines `predict`."""
    return any(
        is_imbweight_estimator(learner) and learner._has_decision_rule
        for learner in get_learners(estimator)
    )


def supports_proba(estimator: Any) -> bool:
    """Return whether the estimator will have `predict_proba` once it is fitted."""
    # StackingClassifier creates its default final estimator only in `fit`.
    return hasattr(estimator, "predict_proba") or any(
        isinstance(component, StackingClassifier) and component.final_estimator is None
        for component in iter_components(estimator)
    )


def are_probabilities(scores: NDArray) -> bool:
    """Return whether every row is non-negative, has no NaN and sums to 1."""
    if not len(scores):
        return True
    row_sums = np.einsum("ij->i", scores)
    return bool(
        scores.min() >= 0
        and row_sums.min() > 1 - _ROW_SUM_TOLERANCE
        and row_sums.max() < 1 + _ROW_SUM_TOLERANCE
    )


def accepts_raw_tables(estimator: Any) -> bool:
    """Return whether the estimator selects or encodes non-numeric columns itself."""
    for component in filter(is_estimator, iter_components(estimator)):
        library = get_library(component)
        if library is not None:
            # XGBoost's `enable_categorical` is ignored: its default varies by version.
            if library is CATBOOST:
                return True
        elif isinstance(component, ColumnTransformer | FunctionTransformer):
            return True
        elif hasattr(component, "transform"):
            input_tags = get_tags(component).input_tags
            if input_tags.categorical or input_tags.string:
                return True
    return False


def accepts_dicts(estimator: Any) -> bool:
    """Return whether a component may require a list of dicts without conversion."""
    dict_consumers = (DictVectorizer, FeatureHasher, FunctionTransformer)
    components = iter_components(estimator)
    return any(isinstance(component, dict_consumers) for component in components)


def uses_category_dtypes(estimator: Any) -> bool:
    """Return whether the estimator detects categorical columns by their dtype."""
    if isinstance(estimator, FrozenEstimator):
        return uses_category_dtypes(estimator.estimator)
    if isinstance(estimator, Pipeline):
        # After any other transformer, the dtypes are those of its output.
        _, first_step = estimator.steps[0]
        selects_columns = isinstance(
            first_step, ColumnTransformer | FunctionTransformer | str | None
        )
        is_reachable = len(estimator.steps) == 1 or selects_columns
        return is_reachable and uses_category_dtypes(estimator.steps[-1][1])
    if isinstance(estimator, VotingClassifier | StackingClassifier):
        return any(uses_category_dtypes(member) for _, member in estimator.estimators)
    if not is_estimator(estimator) or is_imbweight_estimator(estimator):
        return False
    return (
        get_library(estimator) is not None
        or isinstance(estimator, HistGradientBoostingClassifier)
        or str(get_param(estimator, "categorical_features")) == "from_dtype"
        or uses_category_dtypes(getattr(estimator, "estimator", None))
    )


def requires_encoded_labels(estimator: Any) -> bool:
    """Return whether the labels must be 0 to ``n_classes - 1``, as for XGBoost."""
    _, step = get_last_step(estimator)
    if get_library(step) is XGBOOST:
        return True
    if is_imbweight_estimator(step) or isinstance(
        step, FrozenEstimator | OneVsRestClassifier | OneVsOneClassifier
    ):
        return False
    inner = getattr(step, "estimator", None)
    return inner is not None and requires_encoded_labels(inner)


def check_classifier(estimator: Any) -> None:
    """Raise TypeError unless `estimator` is a classifier instance."""
    if not (is_estimator(estimator) and is_classifier(estimator)):
        raise TypeError(
            f"estimator must be an instance of a classifier; got {estimator!r}."
        )


def check_supports_proba(estimator: Any, caller_name: str) -> None:
    """Raise if the estimator's parameters show that it returns no probabilities."""
    if not supports_proba(estimator):
        raise TypeError(
            f"{caller_name} needs an estimator with predict_proba; got "
            f"{type(estimator).__name__}. Wrap it in CalibratedClassifierCV."
        )
    for learner in get_learners(get_final_learner(estimator)[1]):
        if isinstance(learner, FrozenEstimator):
            check_supports_proba(learner.estimator, caller_name)
        elif get_library(learner) is XGBOOST and learner.objective == "binary:logitraw":
            raise ValueError(
                f"{caller_name} requires probabilities, but in some versions of "
                f"XGBoost objective={learner.objective!r} returns margins, not "
                "probabilities. Use objective='binary:logistic'."
            )


def check_learner(estimator: Any) -> None:
    """Raise unless `estimator` is a classifier that rebalancing can affect."""
    check_classifier(estimator)
    if any(isinstance(learner, FrozenEstimator) for learner in get_learners(estimator)):
        raise TypeError(
            "estimator must be trainable; got a FrozenEstimator. Pass the unfitted "
            "model, or use PriorShiftClassifier or MinimumCostClassifier."
        )
    if has_decision_rule(estimator):
        raise ValueError(
            "estimator must not apply a decision rule, which rebalancing would distort "
            "or discard. Put MinimumCostClassifier or TargetThresholdClassifier "
            "outermost."
        )
