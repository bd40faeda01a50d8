"""Find the fit parameters under which weights, groups and time reach the learners."""

from collections.abc import Sized
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from sklearn import config_context, get_config
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import VotingClassifier
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import (
    MetadataRequest,
    get_routing_for_object,
    process_routing,
)
from sklearn.utils.validation import has_fit_parameter

from .._data import TrainingSet, count_rows
from .introspection import (
    get_final_learner,
    get_last_step,
    get_learners,
    is_from_package,
    is_imbweight_estimator,
    is_search,
    iter_components,
)

# Class weights are routed under this alias, so that no scaler or scorer receives them.
_WEIGHT_ALIAS = "imbweight_sample_weight"
# The length of these fit parameters can equal the number of rows by coincidence.
_NEVER_PER_ROW = {
    "callbacks",
    "cat_features",
    "categorical_feature",
    "classes",
    "coef_init",
    "embedding_features",
    "feature_name",
    "feature_weights",
    "intercept_init",
    "text_features",
}


class Route(NamedTuple):
    """The name of a fit parameter, if any, and whether it requires metadata routing."""

    key: str | None
    is_routed: bool


def configure_routing(is_enabled: bool) -> AbstractContextManager[None]:
    """Return a context that sets metadata routing, with explicit requests only.

    From scikit-learn 1.10, estimators request `sample_weight` automatically, which
    would send weights to steps for which the user has not requested them.
    """
    config = {"enable_metadata_routing": is_enabled}
    if "enable_metadata_auto_requests" in get_config():
        config["enable_metadata_auto_requests"] = False
    return config_context(**config)


def route_fit_params(
    wrapper: Any, estimator: Any, data: TrainingSet, is_weighted: bool
) -> tuple[dict[str, Any], Route]:
    """Translate the arguments of a wrapper's `fit` into its estimator's fit parameters.

    Parameters
    ----------
    wrapper : estimator or None
        The meta-estimator, whose metadata requests apply if routing is enabled.
    estimator : estimator
        A clone of the wrapped estimator. Its metadata requests may be modified.
    data : TrainingSet
        The arguments of the wrapper's `fit`.
    is_weighted : bool
        Whether the estimator will be fitted with sample weights.

    Returns
    -------
    params : dict
        The fit parameters, including any groups and time but not the weights.
    weight_route : Route
        How to pass the weights.
    """
    params = dict(data.params)
    prefix, step = get_last_step(estimator)
    is_routed = get_config()["enable_metadata_routing"]
    if is_routed and not _supports_routing(step):
        # Such a model cannot request metadata, so it receives all of it.
        is_routed = False
        params = {prefix + key: value for key, value in params.items()}
    elif is_routed:
        params = dict(process_routing(wrapper, "fit", **params)["estimator"]["fit"])

    has_params = bool(params)
    split_params = {
        "groups": data.groups,
        "time": _get_time_param(estimator, data.time),
    }
    for name, value in split_params.items():
        if value is not None:
            key, is_routed = _route_split_param(estimator, name, is_routed, has_params)
            if key is not None:
                params[key] = value
    if not is_weighted:
        return params, Route(None, is_routed)

    route = _route_weights(estimator, is_routed, bool(params))
    if route.key in params:
        raise ValueError(
            f"Pass {route.key} as sample_weight, so that it is combined with the class "
            "weights."
        )
    # A step that requests weights receives the user's, without the class weights.
    if (
        route.key == _WEIGHT_ALIAS
        and data.target.weights is not None
        and _is_requested(estimator, "sample_weight")
    ):
        params["sample_weight"] = data.target.weights
    return params, route


def is_per_row_param(key: str, value: Any, n_rows: int) -> bool:
    """Return whether a fit parameter has one entry for each training row."""
    name = key.rpartition("__")[2]
    is_eval_param = name.startswith("eval_") or name.endswith(("_eval_set", "_val"))
    if name in _NEVER_PER_ROW or is_eval_param:
        return False
    if isinstance(value, str | bytes | dict) or getattr(value, "shape", None) == ():
        return False
    return isinstance(value, Sized) and count_rows(value) == n_rows


def set_weight_request(estimator: Any, request: str | bool) -> Any:
    """Set the learners' `sample_weight` request, and other steps' unset ones to False.

    Parameters
    ----------
    estimator : estimator
        It is modified in place.
    request : bool or str
        The value for ``set_fit_request(sample_weight=...)``.

    Returns
    -------
    estimator
        The same object.
    """
    with configure_routing(True):
        learners = get_learners(get_final_learner(estimator)[1])
        for learner in filter(_supports_routing, learners):
            if has_fit_parameter(learner, "sample_weight"):
                learner.set_fit_request(sample_weight=request)
        learner_ids = {id(component) for component in iter_components(learners)}
        for component in filter(_supports_routing, iter_components(estimator)):
            if id(component) not in learner_ids and _has_unset_request(component):
                component.set_fit_request(sample_weight=False)
    return estimator


def _has_unset_request(component: Any) -> bool:
    """Return whether `fit` takes `sample_weight` and has no request for it."""
    if not has_fit_parameter(component, "sample_weight"):
        return False
    routing = _get_routing(component)
    if not isinstance(routing, MetadataRequest):
        # From scikit-learn 1.10, an estimator that supports callbacks is a router.
        if hasattr(component, "predict"):  # It passes the weights on to a learner.
            return False
        self_route = dict(routing).get("$self_request")
        if self_route is None:
            return False
        routing = self_route.router
    return routing.fit.requests.get("sample_weight", False) is None


def _get_time_param(estimator: Any, time: Any) -> Any:
    """Return the `time` argument that makes the estimator split as the wrapper does."""
    if not time:
        return time
    if is_imbweight_estimator(estimator) and time.column is not None:
        return time.column if time.is_given else None
    # An inferred time is passed only to this package's estimators.
    if time.is_given or is_imbweight_estimator(get_last_step(estimator)[1]):
        return time.values
    return None


def _route_split_param(
    estimator: Any, name: str, is_routed: bool, has_params: bool
) -> Route:
    """Return the route to the components that consume `groups` or `time`."""
    prefix, step = get_last_step(estimator)
    step_ids = {id(component) for component in iter_components(step)}
    # A TableEncoder earlier in a pipeline consumes them too, which requires routing.
    has_encoder = any(
        is_from_package(component, "imbweight") and id(component) not in step_ids
        for component in iter_components(estimator)
    )
    if not (is_routed or has_encoder) and has_fit_parameter(step, name):
        return Route(prefix + name, False)
    if not _is_requested(estimator, name):
        return Route(None, is_routed)
    # Enabling routing would invalidate the caller's `step__name` parameters.
    if not is_routed and has_params:
        raise ValueError(
            f"{name} cannot be passed to the components of {type(step).__name__} "
            "together with other fit parameters unless metadata routing is enabled. "
            "Call sklearn.set_config(enable_metadata_routing=True)."
        )
    return Route(name, True)


def _route_weights(estimator: Any, is_routed: bool, has_params: bool) -> Route:
    """Return a route that reaches only the learners, setting their requests if needed.

    If the route has no key, rows must be repeated instead of weighted.
    """
    _, step = get_last_step(estimator)
    prefix, final_learner = get_final_learner(estimator)
    learners = get_learners(final_learner)
    if all(has_fit_parameter(learner, "sample_weight") for learner in learners):
        # Some learners reject weights under routing, so it is disabled if unused.
        uses_routing = is_routed and (
            has_params
            or _is_requested(estimator, "sample_weight")
            or _has_transform_input(estimator)
        )
        is_direct = learners[0] is final_learner or _is_flat_vote(final_learner)
        if is_direct and not uses_routing:
            return Route(prefix + "sample_weight", False)
        if is_search(step) and _is_requested(estimator, "sample_weight"):
            return Route("sample_weight", True)
        if learners[0] is estimator:
            if (
                isinstance(estimator, CalibratedClassifierCV)
                and estimator.estimator is not None
            ):
                set_weight_request(estimator.estimator, True)
            return Route("sample_weight", True)
        if is_routed or not has_params:
            set_weight_request(estimator, _WEIGHT_ALIAS)
            if all(_is_requested(learner, _WEIGHT_ALIAS) for learner in learners):
                return Route(_WEIGHT_ALIAS, True)
    _check_rows_can_repeat(estimator)
    return Route(None, is_routed)


def _has_transform_input(estimator: Any) -> bool:
    """Return whether the user has set `transform_input`, which requires routing."""
    default = Pipeline([]).transform_input  # Not None from scikit-learn 1.10.
    return getattr(estimator, "transform_input", None) not in (None, default)


def _supports_routing(estimator: Any) -> bool:
    """Return whether the estimator implements metadata routing; CatBoost does not."""
    return hasattr(estimator, "get_metadata_routing")


def _is_flat_vote(estimator: Any) -> bool:
    """Return whether this is a VotingClassifier whose voters are all learners."""
    return isinstance(estimator, VotingClassifier) and all(
        isinstance(voter, str) or get_learners(voter)[0] is voter
        for _, voter in estimator.estimators
    )


def _is_requested(estimator: Any, name: str) -> bool:
    """Return whether any `fit` in the estimator explicitly requests this metadata."""
    return bool(_get_routing(estimator).consumes("fit", [name]))


def _get_routing(estimator: Any) -> Any:
    with configure_routing(get_config()["enable_metadata_routing"]):
        try:
            return get_routing_for_object(estimator)
        except NotImplementedError:  # AdaBoost and a few others do not support routing.
            return get_routing_for_object(None)


def _check_rows_can_repeat(estimator: Any) -> None:
    reason = "The estimator takes no sample_weight, so rows must be repeated, but"
    if get_tags(estimator).input_tags.pairwise:
        raise ValueError(f"{reason} that is not possible for a precomputed matrix.")
    for component in iter_components(estimator):
        if "cv" in vars(component):
            raise ValueError(
                f"{reason} the duplicates would leak between the folds of "
                f"{type(component).__name__}. Use an estimator that takes "
                "sample_weight, or move this wrapper inside that component or after "
                "it in the pipeline."
            )
