"""Clone estimators, optionally with new seeds and a thread limit."""

from copy import deepcopy
from functools import partial
from typing import Any

from sklearn.base import clone
from sklearn.frozen import FrozenEstimator

from .introspection import (
    get_library,
    get_param_aliases,
    is_estimator,
    iter_components,
    select_params,
)
from .libraries import CATBOOST

SEED_LIMIT = 2**31 - 1


def contains_catboost(estimator: Any) -> bool:
    """Return whether the estimator is, or contains, a CatBoost model."""
    components = iter_components(estimator)
    return any(get_library(component) is CATBOOST for component in components)


def clone_estimator(estimator: Any) -> Any:
    """Return an unfitted copy, like `sklearn.base.clone` but supporting CatBoost."""
    if not contains_catboost(estimator):
        return clone(estimator)
    clones = {}
    for component in filter(is_estimator, iter_components(estimator)):
        if get_library(component) is CATBOOST:
            clones[id(component)] = _clone_catboost(component)
        elif not contains_catboost(component):
            clones[id(component)] = clone(component)
    # The memo substitutes the clones, so only their containers are deep-copied.
    return deepcopy(estimator, clones)


def _clone_catboost(model: Any) -> Any:
    """Return an unfitted copy that scikit-learn's `clone` accepts.

    CatBoost's `get_params` returns deep copies, so `clone`'s identity check fails for
    any list or dict. The copy's `__sklearn_clone__` bypasses that check in nested
    searches and calibrators. CatBoost does not pickle instance attributes.
    """
    copy = type(model)(**model.get_params())
    copy.__sklearn_clone__ = partial(_clone_catboost, copy)
    return copy


class SeededCloner:
    """Makes seeded copies of an estimator, which it inspects only once.

    Parameters
    ----------
    estimator : estimator
        An unfitted estimator, which is modified in place.
    max_threads : int or None
        The thread limit for each component of a copy; None sets no limit.
    """

    def __init__(self, estimator: Any, max_threads: int | None) -> None:
        self.estimator = estimator
        components = list(iter_components(estimator))
        self._seed_params = [
            (component, name)
            for component in components
            for name in _get_seed_names(component)
        ]
        self._frozen = [c for c in components if isinstance(c, FrozenEstimator)]
        self._catboost_models = [c for c in components if get_library(c) is CATBOOST]
        if max_threads is not None:
            for component in filter(is_estimator, components):
                _limit_threads(component, max_threads)

    def clone(self, seed: int) -> Any:
        """Return a copy in which every component has a different seed."""
        # Frozen components are immutable, so all copies share them.
        memo = {id(component): component for component in self._frozen}
        memo |= {id(model): _clone_catboost(model) for model in self._catboost_models}
        copy, seed_params = deepcopy((self.estimator, self._seed_params), memo)
        for offset, (component, name) in enumerate(seed_params):
            value = (seed + offset) % SEED_LIMIT
            if get_library(component) is None:
                setattr(component, name, value)  # Splitters have no `set_params`.
            else:
                component.set_params(**{name: value})
        return copy


def _get_seed_names(component: Any) -> list[str]:
    if get_library(component) is not None:
        return _get_active_aliases(component, "random_state")
    return ["random_state"] if "random_state" in vars(component) else []


def _limit_threads(component: Any, max_threads: int) -> None:
    if get_library(component) is not None:
        params = component.get_params()
        for name in _get_active_aliases(component, "n_jobs"):
            # For a booster, None, 0 and negative values mean all cores.
            if not 0 < (params.get(name) or 0) <= max_threads:
                component.set_params(**{name: max_threads})
    elif not 0 <= (vars(component).get("n_jobs") or 0) <= max_threads:
        component.set_params(n_jobs=max_threads)


def _get_active_aliases(booster: Any, name: str) -> list[str]:
    """Return the aliases of a parameter that are set, or else its preferred name."""
    active_aliases = list(select_params(booster, name, booster.get_params()))
    return active_aliases or [get_param_aliases(booster, name)[0]]
