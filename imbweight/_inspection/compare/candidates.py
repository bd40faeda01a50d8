"""Build the estimators that `compare` evaluates: each model under each setting."""

from collections.abc import Hashable, Iterator, Mapping, Sized
from typing import Any

from sklearn.base import clone
from sklearn.model_selection import ParameterGrid

from ..._decisions import resolve_scheme
from ..._meta import (
    ResampledClassifier,
    check_classifier,
    clone_estimator,
    find_rebalancing,
    get_last_step,
    has_decision_rule,
    is_estimator,
    is_frozen,
)
from ..._sample_weighted import SampleWeightedClassifier
from ..._under_bagging import UnderBaggingCalibratedClassifier

# The names of settings, as they appear in the results.
BASELINE = "none"
AS_GIVEN = "as given"
UNDER_BAGGING = "under_bagging"

# A model's name and a setting's name.
type CandidateKey = tuple[Hashable, str]


def make_candidates(estimators: Any, schemes: Any) -> dict[CandidateKey, Any]:
    """Return an estimator to cross-validate for each model and setting.

    Parameters
    ----------
    estimators : classifier or dict of name to classifier
    schemes : object or list
        As in `compare`.
    """
    if isinstance(estimators, list | tuple):
        raise TypeError(
            "estimators must be a classifier or a dict of name to classifier; got a "
            f"{type(estimators).__name__}."
        )
    if not isinstance(estimators, Mapping):
        check_classifier(estimators)
        _, last_step = get_last_step(estimators)
        estimators = {type(last_step).__name__: estimators}
    if not estimators:
        raise ValueError("estimators must have at least one classifier; got {}.")

    settings = _make_named_settings(schemes)
    candidates = {}
    for model_name, model in estimators.items():
        check_classifier(model)
        is_rebalanced = any(find_rebalancing(model, past_calibrators=True))
        if is_rebalanced or is_frozen(model) or has_decision_rule(model):
            candidates[model_name, AS_GIVEN] = model
            continue
        candidates[model_name, BASELINE] = model
        for setting_name, setting in settings.items():
            candidates[model_name, setting_name] = _apply_setting(model, setting)
    return candidates


def _apply_setting(model: Any, setting: Any) -> Any:
    """Return a clone of `model` whose last step is rebalanced by `setting`.

    Only the last step is wrapped, so that a pipeline's encoders are fitted on all rows
    and not on a bag that lacks some categories.
    """
    model = clone_estimator(model)
    prefix, last_step = get_last_step(model)
    if _is_sampler(setting):
        wrapped = ResampledClassifier(last_step, setting)
    else:
        wrapped = clone(setting).set_params(estimator=last_step)
    if not prefix:
        return wrapped
    return model.set_params(**{prefix.removesuffix("__"): wrapped})


def _is_sampler(setting: Any) -> bool:
    return hasattr(setting, "fit_resample")


def _make_named_settings(schemes: Any) -> dict[str, Any]:
    """Return the meta-estimators and samplers in `schemes`, under unique names."""
    if isinstance(schemes, str | Mapping) or is_estimator(schemes) or callable(schemes):
        schemes = [schemes]
    settings: dict[str, Any] = {}
    for item in schemes:
        for setting in _expand_item(item):
            # A setting that does not rebalance would duplicate the baseline.
            if not _is_sampler(setting) and setting._describe_rebalancing() is None:
                continue
            base_name = _format_setting(setting)
            name = base_name
            params = setting.get_params()
            while name in settings and settings[name].get_params() != params:
                name = f"{base_name} ({len(settings) + 1})"
            settings[name] = setting
    return settings


def _expand_item(item: Any) -> Iterator[Any]:
    """Yield the meta-estimators or the sampler that one item of `schemes` specifies."""
    if isinstance(item, SampleWeightedClassifier | UnderBaggingCalibratedClassifier):
        if item.estimator is not None:
            raise ValueError(
                "A meta-estimator in schemes must have estimator=None; got "
                f"estimator={item.estimator!r}."
            )
        yield item
    elif _is_sampler(item):
        yield item
    elif isinstance(item, Mapping):
        grid = {}
        for name, value in item.items():
            is_scalar = isinstance(value, str) or not isinstance(value, Sized)
            grid[name] = [value] if is_scalar else value
        for params in ParameterGrid(grid):
            yield SampleWeightedClassifier(**params)
    elif item == UNDER_BAGGING:
        yield UnderBaggingCalibratedClassifier(random_state=0)
    else:
        yield SampleWeightedClassifier(scheme=item)


def _format_setting(setting: Any) -> str:
    """Return a short name, with the parameters that differ from their defaults."""
    if _is_sampler(setting):
        return " ".join(repr(setting).split()).removesuffix("()")
    if isinstance(setting, UnderBaggingCalibratedClassifier):
        parts = [UNDER_BAGGING]
        omitted_params = {"random_state", "n_jobs", "verbose"}
    else:
        scheme, power, beta = resolve_scheme(
            setting.scheme, setting.power, setting.beta
        )
        parts = [str(getattr(scheme, "__name__", scheme)).lower()]
        parts += [str(value) for value in (power, beta) if value is not None]
        omitted_params = {"scheme", "power", "beta"}
    defaults = type(setting)().get_params()
    for name, value in setting.get_params(deep=False).items():
        if name not in omitted_params and value != defaults[name]:
            parts.append(f"{name}={value}")
    return " ".join(parts)
