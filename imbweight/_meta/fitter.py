"""Pass labels, weights, groups and other fit parameters to a wrapped estimator."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import get_config
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils.validation import has_fit_parameter

from .._data import TrainingSet, encode_groups, group_rows_by_class, take_rows
from .._splitting import SplitGroups, find_split_groups, is_fold_count, split_by_groups
from .cloning import clone_estimator
from .column_checks import report_non_numeric_columns
from .early_stopping import (
    apply_validation_split,
    requires_validation_split,
    split_validation_rows,
)
from .eval_sets import EvalSets
from .inner_folds import requires_group_folds
from .introspection import (
    get_final_learner,
    get_last_step,
    get_library,
    has_folds,
    iter_components,
    requires_encoded_labels,
)
from .libraries import LIGHTGBM
from .repeated_rows import repeat_rows
from .routing import Route, configure_routing, is_per_row_param, route_fit_params

# With early_stopping="auto", histogram boosting stops early above this many rows.
_AUTO_STOPPING_ROWS = 10_000


@dataclass(frozen=True)
class FitInput:
    """The rows of one fit, and every other argument that has one entry per row.

    Attributes
    ----------
    X : array-like, sparse matrix or dataframe
        The training rows.
    codes : ndarray of shape (n_samples,)
        The index of each row's class in `classes_`.
    weights : ndarray of shape (n_samples,) or None
        The sample weights.
    params : dict
        The per-row fit parameters, under the estimator's names for them.
    groups : ndarray of shape (n_samples,) or None
        Each row's group or time block, if the fitter must build the estimator's folds.
    split_groups : SplitGroups or None
        What the validation split for early stopping must keep together.
    """

    X: Any
    codes: NDArray
    weights: NDArray | None
    params: dict[str, Any]
    groups: NDArray | None
    split_groups: SplitGroups | None = None

    def take(self, indices: NDArray | slice, X: Any = None) -> FitInput:
        """Select rows. Pass `X` if those rows of it have already been selected."""

        def take_optional(values: NDArray | None) -> NDArray | None:
            return None if values is None else values[indices]

        split_groups = self.split_groups
        if split_groups is not None:
            split_groups = SplitGroups(
                take_optional(split_groups.groups), take_optional(split_groups.blocks)
            )
        return FitInput(
            take_rows(self.X, indices) if X is None else X,
            self.codes[indices],
            take_optional(self.weights),
            {key: take_rows(value, indices) for key, value in self.params.items()},
            take_optional(self.groups),
            split_groups,
        )


@dataclass(frozen=True)
class EstimatorFitter:
    """Fits copies of one estimator. It holds no training rows.

    Attributes
    ----------
    estimator : estimator
        An unfitted clone of the wrapped estimator, with its metadata requests set.
    labels : ndarray of shape (n_classes,)
        The label that the estimator receives for each class.
    weight_route : Route
        The fit parameter for weights. If there is none, rows are repeated instead.
    uses_codes : bool
        Whether `labels` are 0 to ``n_classes - 1`` instead of the user's labels.
    params : dict
        The fit parameters that are the same for every fit.
    eval_sets : EvalSets or None
        The evaluation sets among them.
    cv : int, splitter or None
        The `cv` of the estimator's last step, used if the rows have groups.
    splits_validation : bool
        Whether each fit holds out validation rows for early stopping.
    """

    estimator: Any
    labels: NDArray
    weight_route: Route
    uses_codes: bool = False
    params: dict[str, Any] = field(default_factory=dict)
    eval_sets: EvalSets | None = None
    cv: Any = None
    splits_validation: bool = False

    @property
    def repeats_rows(self) -> bool:
        """Whether weights are applied by repeating rows."""
        return self.weight_route.key is None and not self.splits_validation

    def fit(
        self, rows: FitInput, member: Any = None, class_weight: NDArray | None = None
    ) -> Any:
        """Fit a copy of the estimator.

        Parameters
        ----------
        rows : FitInput
            The training rows.
        member : estimator, default=None
            The seeded copy to fit, for a member of an ensemble. None fits a new clone.
        class_weight : ndarray of shape (n_classes,), default=None
            The factor by which weighting or sampling has scaled each class in `rows`.
            The user's evaluation sets are weighted by it.

        Returns
        -------
        estimator
            The fitted copy.
        """
        model = clone_estimator(self.estimator) if member is None else member
        params = {
            # Early-stopping callbacks are stateful, so fits must not share them.
            key: deepcopy(value) if key.endswith("callbacks") else value
            for key, value in self.params.items()
        }
        if class_weight is not None and self.eval_sets is not None:
            params |= self.eval_sets.make_weight_params(class_weight)

        if self.splits_validation:
            split = split_validation_rows(
                rows.codes, rows.weights, rows.split_groups or SplitGroups(), member
            )
            if rows.groups is not None:
                self._set_group_folds(model, rows.take(split.train_indices))
            with apply_validation_split(model, split) as proxy:
                self._call_fit(proxy, model, rows, params)
        else:
            if rows.weights is not None and self.weight_route.key is not None:
                params[self.weight_route.key] = rows.weights
            elif rows.weights is not None:
                _, class_rows = group_rows_by_class(rows.codes, rows.weights)
                rows = rows.take(repeat_rows(rows.weights, class_rows))
            if rows.groups is not None:
                self._set_group_folds(model, rows)
            self._call_fit(model, model, rows, params)

        if rows.groups is not None:
            # The folds' row indices would only increase the size of the saved model.
            get_last_step(model)[1].cv = self.cv
        return model

    def _set_group_folds(self, model: Any, rows: FitInput) -> None:
        _, step = get_last_step(model)
        step.cv = split_by_groups(self.cv, rows.X, rows.codes, SplitGroups(rows.groups))

    def _call_fit(
        self, proxy: Any, model: Any, rows: FitInput, params: dict[str, Any]
    ) -> None:
        """Call the `fit` of `proxy`, which is `model` or delegates to it."""
        with (
            configure_routing(self.weight_route.is_routed),
            report_non_numeric_columns(model, rows.X),
        ):
            proxy.fit(rows.X, self.labels[rows.codes], **params, **rows.params)


def make_fitter(
    wrapper: Any,
    estimator: Any,
    data: TrainingSet,
    weights: NDArray | None,
    split_groups: SplitGroups | None = None,
) -> tuple[EstimatorFitter, FitInput]:
    """Determine how to fit an estimator, once for any number of fits.

    Parameters
    ----------
    wrapper : estimator or None
        The meta-estimator, whose metadata requests apply if routing is enabled.
    estimator : estimator
        The wrapped estimator. It is not modified.
    data : TrainingSet
        The arguments of the wrapper's `fit`.
    weights : ndarray of shape (n_samples,) or None
        The sample weights to fit the estimator with.
    split_groups : SplitGroups, default=None
        The rows that the wrapper holds out together. None derives them from `data`,
        if early stopping requires them.

    Returns
    -------
    fitter : EstimatorFitter
        Fits copies of the estimator.
    rows : FitInput
        All training rows. Pass them, or a subset, to the fitter.
    """
    estimator = clone_estimator(estimator)
    classes = data.target.classes
    codes = data.target.codes
    if not data.params and _takes_only_weights(estimator):
        _adapt_params(estimator, data, classes)
        fitter = EstimatorFitter(estimator, classes, Route("sample_weight", False))
        return fitter, FitInput(data.X, codes, weights, {}, None)

    prefix, learner = get_final_learner(estimator)
    splits_validation = requires_validation_split(estimator, data.params)
    # LightGBM encodes the labels in `y` and `eval_set`, but not in `eval_y`.
    has_eval_y = splits_validation or any(key.endswith("eval_y") for key in data.params)
    uses_codes = requires_encoded_labels(estimator) or (
        has_eval_y and get_library(learner) is LIGHTGBM
    )
    labels = np.arange(len(classes)) if uses_codes else classes
    _adapt_params(estimator, data, labels)

    cv = None
    groups = _find_fold_groups(estimator, data)
    if groups is not None:
        # Without its splitter, the step does not request that groups be routed to it.
        _, step = get_last_step(estimator)
        cv = step.cv
        step.cv = None
    params, route = route_fit_params(wrapper, estimator, data, weights is not None)

    eval_sets = EvalSets(
        learner, "" if route.is_routed else prefix, params, classes, labels
    )
    if route.is_routed and eval_sets.weight_name:
        learner.set_fit_request(**{eval_sets.weight_name: True})
    params |= eval_sets.params
    per_row_params = {
        key: params.pop(key)
        for key, value in list(params.items())
        if is_per_row_param(key, value, len(codes))
    }

    if not splits_validation:
        split_groups = None
    elif split_groups is None:
        # An inferred time may be only an attribute, such as the last login, and a
        # single model would then never be trained on its latest values.
        has_given_time = bool(data.time and data.time.is_given)
        split_groups = find_split_groups(
            data if has_given_time else replace(data, time=False)
        )
    fitter = EstimatorFitter(
        estimator, labels, route, uses_codes, params, eval_sets, cv, splits_validation
    )
    return fitter, FitInput(
        data.X, codes, weights, per_row_params, groups, split_groups
    )


def _takes_only_weights(estimator: Any) -> bool:
    """Return whether the estimator is a single model that needs no routing."""
    return (
        not get_config()["enable_metadata_routing"]
        and len(list(iter_components(estimator))) == 1
        and get_library(estimator) is None
        and not has_folds(estimator)
        and has_fit_parameter(estimator, "sample_weight")
        and not has_fit_parameter(estimator, "groups")
        and not has_fit_parameter(estimator, "time")
    )


def _find_fold_groups(estimator: Any, data: TrainingSet) -> NDArray | None:
    """Return each row's group, if the fitter must build the last step's folds."""
    is_given = data.groups is not None or bool(data.time and data.time.is_given)
    if not (is_given or data.time):
        return None
    if not requires_group_folds(estimator, strict=is_given):
        return None
    if is_fold_count(get_last_step(estimator)[1].cv):
        return find_split_groups(data).largest
    return encode_groups(data.groups, len(data.target.codes))


def _adapt_params(estimator: Any, data: TrainingSet, labels: NDArray) -> None:
    """Update the parameters whose meaning depends on the labels or the row count."""
    label_by_class = dict(
        zip(data.target.classes.tolist(), labels.tolist(), strict=True)
    )
    has_validation_set = any(key.endswith("X_val") for key in data.params)
    stops_early = has_validation_set and len(data.target.codes) > _AUTO_STOPPING_ROWS
    for component in iter_components(estimator):
        params = vars(component)
        if isinstance(params.get("class_weight"), dict):
            component.class_weight = {
                label_by_class.get(label, label): weight
                for label, weight in params["class_weight"].items()
            }
        # With 3 classes, one column per pair has the shape of one column per class.
        if params.get("decision_function_shape") == "ovo":
            component.decision_function_shape = "ovr"
        # "auto" depends on the row count, which is lower in a bag or a fold.
        if (
            stops_early
            and isinstance(component, HistGradientBoostingClassifier)
            and component.early_stopping == "auto"
        ):
            component.early_stopping = True
