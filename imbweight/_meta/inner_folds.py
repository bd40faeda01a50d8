"""Keep groups together in the folds of a wrapped calibrator, search or tuner."""

from typing import Any

from .._splitting import is_fold_count
from .introspection import (
    get_last_step,
    has_folds,
    has_sampler_step,
    is_frozen,
    is_imbweight_estimator,
    iter_components,
)


def requires_group_folds(estimator: Any, *, strict: bool) -> bool:
    """Return whether the fitter must build the last step's folds from the groups.

    That is possible only if the step receives the rows without resampling.

    Parameters
    ----------
    estimator : estimator
        The wrapped estimator.
    strict : bool
        Whether to raise ValueError if another component's folds would split groups.
    """
    _, step = get_last_step(estimator)
    can_set_folds = _cross_validates(step) and not has_sampler_step(estimator)
    if strict:
        # This package's estimators handle the groups of their own components.
        handled_ids = {
            id(nested)
            for component in iter_components(estimator)
            if is_imbweight_estimator(component)
            for nested in iter_components(component)
        }
        if can_set_folds:
            handled_ids.add(id(step))
        for component in iter_components(estimator):
            if (
                id(component) not in handled_ids
                and _cross_validates(component)
                and is_fold_count(component.cv)
            ):
                raise ValueError(
                    f"cv={component.cv!r} of the nested {type(component).__name__} "
                    "would split groups or periods. Set it to a splitter such as "
                    "GroupKFold()."
                )
    return can_set_folds and (is_fold_count(step.cv) or hasattr(step.cv, "split"))


def _cross_validates(component: Any) -> bool:
    return (
        has_folds(component)
        and not is_imbweight_estimator(component)
        and not is_frozen(vars(component).get("estimator"))
    )
