"""Find the parameters by which an estimator already changes the class prior."""

from collections.abc import Callable, Iterator
from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import ParameterGrid, ParameterSampler
from sklearn.naive_bayes import ComplementNB
from sklearn.pipeline import Pipeline

from .cloning import clone_estimator
from .introspection import (
    is_enabled,
    is_estimator,
    is_from_package,
    is_imbweight_estimator,
    is_search,
    select_params,
)
from .library_models import get_booster_params


def _are_unequal_weights(weights: Any) -> bool:
    # A label that is absent from the dict has weight 1.
    if isinstance(weights, dict):
        return any(weight != 1 for weight in weights.values())
    if isinstance(weights, list | tuple):
        return any(weight != weights[0] for weight in weights)
    return True


# For each parameter, a predicate that is true if its value changes the class prior.
_REBALANCING_PREDICATES: dict[str, Callable[[Any], bool]] = {
    "class_weight": _are_unequal_weights,
    "class_weights": _are_unequal_weights,
    "priors": lambda priors: str(priors) != "empirical",
    "class_prior": lambda _: True,
    "fit_prior": lambda value: not value,
    "scale_pos_weight": lambda value: value != 1,
    "pos_bagging_fraction": lambda value: value != 1,
    "neg_bagging_fraction": lambda value: value != 1,
    "is_unbalance": is_enabled,
    "auto_class_weights": is_enabled,
    # Even with focal_alpha=0.5, focal loss down-weights the majority's easy rows.
    "loss_function": lambda loss: str(loss).startswith("Focal"),
}


def find_rebalancing(
    estimator: Any,
    path: str = "estimator",
    *,
    past_calibrators: bool = False,
    frozen: bool = False,
) -> Iterator[str]:
    """Describe each parameter, at any depth, that shifts the predicted class prior.

    This package's estimators report theirs through `_describe_rebalancing` and
    `_corrects_rebalancing`.

    Parameters
    ----------
    estimator : estimator
        The estimator to search.
    path : str, default="estimator"
        Its parameter path, which prefixes each description.
    past_calibrators : bool, default=False
        Whether to search inside calibrators, which correct any rebalancing in them.
    frozen : bool, default=False
        Whether the estimator is inside a `FrozenEstimator`, and so is not refitted.

    Yields
    ------
    str
        A description such as ``"estimator__class_weight='balanced'"``.
    """
    if _corrects_rebalancing(estimator) and not past_calibrators:
        return
    params = estimator.get_params(deep=False)
    if frozen:
        params |= get_booster_params(estimator)

    class_name = type(estimator).__name__
    if is_imbweight_estimator(estimator):
        description = estimator._describe_rebalancing()
        if description:
            yield f"{path}__{description}"
    elif hasattr(estimator, "fit_resample") and not isinstance(estimator, Pipeline):
        yield f"the sampler {class_name} at {path}"
    elif is_from_package(estimator, "imblearn", "imbens") and "n_estimators" in params:
        yield f"the sampling_strategy of {class_name} at {path}"
    elif isinstance(estimator, ComplementNB):
        yield f"ComplementNB at {path}, which ignores the class prior"
    for name, is_rebalancing in _REBALANCING_PREDICATES.items():
        for alias, value in select_params(estimator, name, params).items():
            if is_rebalancing(value):
                yield f"{path}__{alias}={value!r}"

    for name, component in _iter_predicting_components(estimator, params):
        if is_estimator(component):
            yield from find_rebalancing(
                component,
                f"{path}__{name}",
                past_calibrators=past_calibrators,
                frozen=frozen or isinstance(estimator, FrozenEstimator),
            )


def check_not_rebalanced(estimator: Any) -> None:
    """Raise ValueError if an estimator that will be rebalanced does so itself."""
    description = next(find_rebalancing(estimator), None)
    if description is not None:
        raise ValueError(
            f"The estimator already rebalances the classes, through {description}. The "
            "two effects would multiply or cancel: remove that parameter or this "
            "wrapper."
        )


def check_proba_not_rebalanced(estimator: Any, otherwise: str = "") -> None:
    """Raise ValueError if the probabilities do not assume the training class prior.

    `otherwise` is a further remedy, which is appended to the message.
    """
    description = next(find_rebalancing(estimator), None)
    if description is not None:
        raise ValueError(
            "The estimator's probabilities are already rebalanced, through "
            f"{description}, so the class prior would be adjusted twice. Either "
            "calibrate first, by wrapping it in CalibratedClassifierCV with "
            f"method='sigmoid' or 'isotonic', or remove that parameter{otherwise}."
        )


def _corrects_rebalancing(estimator: Any) -> bool:
    if isinstance(estimator, CalibratedClassifierCV):
        # Temperature scaling has no intercept, so it cannot shift the class prior.
        return estimator.method != "temperature"
    if isinstance(estimator, StackingClassifier):
        # The final estimator relearns the class prior, unless it also rebalances.
        final_estimator = estimator.final_estimator
        return final_estimator is None or not any(find_rebalancing(final_estimator))
    return is_imbweight_estimator(estimator) and estimator._corrects_rebalancing()


def _iter_predicting_components(
    estimator: Any, params: dict[str, Any]
) -> Iterator[tuple[str, Any]]:
    """Yield the name and value of each child that can affect the predicted prior."""
    if isinstance(estimator, Pipeline):
        # Class weights in a transformer, such as a feature selector, have no effect.
        for name, step in estimator.steps[:-1]:
            if hasattr(step, "fit_resample"):
                yield name, step
        yield estimator.steps[-1]
    elif is_search(estimator):
        for candidate in _iter_search_candidates(estimator):
            yield "estimator", candidate
    else:
        yield from params.items()
        if isinstance(params.get("estimators"), list):
            yield from params["estimators"]


def _iter_search_candidates(search: Any) -> Iterator[Any]:
    if hasattr(search, "best_estimator_"):
        yield search.best_estimator_
        return
    for params in _iter_candidate_params(search):
        cloned_params = {
            name: clone_estimator(value) if is_estimator(value) else value
            for name, value in params.items()
        }
        yield clone_estimator(search.estimator).set_params(**cloned_params)


def _iter_candidate_params(search: Any) -> Iterator[dict[str, Any]]:
    if hasattr(search, "param_grid"):
        yield from ParameterGrid(search.param_grid)
    elif hasattr(search, "param_distributions"):
        spaces = search.param_distributions
        for space in [spaces] if isinstance(spaces, dict) else spaces:
            (first_sample,) = ParameterSampler(space, 1, random_state=0)
            # Vary one parameter at a time: every listed value, or 3 random samples.
            for name, values in space.items():
                is_distribution = hasattr(values, "rvs")
                for value in (
                    values.rvs(3, random_state=0) if is_distribution else values
                ):
                    yield first_sample | {name: value}
    else:
        yield {}
