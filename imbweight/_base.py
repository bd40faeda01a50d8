"""The base classes of this package's estimators."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter, MethodMapping
from sklearn.utils.metaestimators import available_if

from ._data import (
    NamedColumnsMixin,
    TrainingSet,
    convert_to_table,
    make_target,
    validate_rows,
)
from ._encoding import TableEncoder
from ._meta import (
    EstimatorFitter,
    FitInput,
    accepts_dicts,
    check_classifier,
    check_supports_proba,
    clone_estimator,
    contains_catboost,
    is_estimator,
    is_frozen,
    is_imbweight_estimator,
    iter_components,
    make_fitter,
    predict_probabilities,
    set_weight_request,
    uses_category_dtypes,
)
from ._model import FittedModel, Rule, unwrap_estimator
from ._serialization import SerializationMixin
from ._splitting import make_training_set


def collect_declared_kinds(estimator: Any) -> dict[Any, Any]:
    """Return the `kinds` of every TableEncoder that an estimator contains."""
    kinds: dict[Any, Any] = {}
    for component in iter_components(estimator):
        if isinstance(component, TableEncoder) and isinstance(component.kinds, Mapping):
            kinds |= component.kinds
    return kinds


def estimator_has(name: str) -> Callable[[Any], bool]:
    """Return an `available_if` check of `estimator_` or, before `fit`, `estimator`."""
    return lambda self: hasattr(
        getattr(self, "estimator_", self._get_estimator()), name
    )


class BaseMetaClassifier(
    SerializationMixin,
    NamedColumnsMixin,
    ClassifierMixin,
    MetaEstimatorMixin,
    BaseEstimator,
):
    """Base class of the meta-estimators.

    It implements `fit`. A subclass validates its parameters in `_check_params`, and
    sets its fitted attributes in `_fit`.
    """

    __metadata_request__fit = {"groups": True, "time": True}  # noqa: RUF012

    estimator: Any
    estimator_: Any
    classes_: NDArray
    # Whether `predict` follows a rule, which an outer wrapper would ignore.
    _has_decision_rule = False

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: Any = None,
        time: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Fit the model. If that fails or is interrupted, the model is unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_samples, n_features)
            Training rows, in any form that the wrapped estimator accepts.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            The number of rows of the population that each row represents.
        groups : array-like of shape (n_samples,) or column name, default=None
            The entity, such as a patient, that each row belongs to. Wherever rows are
            held out, the rows of one entity are held out together.
        time : array-like of shape (n_samples,), column name or False, default=None
            Each row's date, or any number in order of time. Wherever rows are held
            out, they are held out in blocks of time. None takes the table's column of
            dates, if it has one; of several, the one with the latest median. False
            takes none.
        **fit_params : dict
            Passed to the wrapped estimator. Those with an entry for each row are
            sliced with the rows.

        Returns
        -------
        self
            The fitted estimator.
        """
        previous = self.__dict__
        try:
            self.__dict__ = {k: v for k, v in previous.items() if not k.endswith("_")}
            self._check_params()
            target = make_target(y, sample_weight, complete=self._learns_classes())
            X = (
                validate_rows(X)
                if accepts_dicts(self._get_estimator())
                else convert_to_table(X)
            )
            training_set = make_training_set(
                X, target, groups, time, fit_params, collect_declared_kinds(self)
            )
            self._record_inputs(training_set)
            self._fit(training_set)
        except BaseException:
            self.__dict__ = previous
            raise
        return self

    def predict(self, X: Any) -> NDArray:
        """Predict the most probable class or, with a decision rule, the rule's class.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        proba = self.predict_proba(X)
        return self.classes_[self._get_rule().predict_codes(proba, X)]

    @available_if(lambda self: hasattr(self, "predict_proba"))
    def predict_log_proba(self, X: Any) -> NDArray:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns are in the order of `classes_`.
        """
        proba = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return np.log(proba)

    @property
    def feature_importances_(self) -> NDArray:
        """The feature importances of the wrapped estimator."""
        return self._get_fitted_attribute("feature_importances_")

    @property
    def coef_(self) -> NDArray:
        """The coefficients of the wrapped estimator; of a bagger, its members' mean."""
        return self._get_fitted_attribute("coef_")

    @property
    def intercept_(self) -> NDArray:
        """The intercept of the wrapped estimator; of a bagger, its members' mean."""
        return self._get_fitted_attribute("intercept_")

    def _get_model(self) -> FittedModel:
        """Return the `FittedModel` that `explain` and `to_onnx` use."""
        raise TypeError(
            f"{type(self).__name__} does not list the steps of its predict_proba, so "
            "it cannot be explained or exported."
        )

    def _get_rule(self) -> Rule:
        """Return the rule that `predict` follows."""
        return Rule()

    def _get_fitted_attribute(self, name: str) -> NDArray:
        """Return an attribute of the wrapped estimator, or raise AttributeError."""
        return getattr(self.estimator_, name)

    def _record_inputs(self, training_set: TrainingSet) -> None:
        """Set `classes_` and the column attributes. The estimator validates values."""
        self._record_columns(training_set.X, self._needs_category_dtypes())
        self.classes_ = training_set.target.classes

    def _needs_category_dtypes(self) -> bool:
        """Return whether dict records must get the categorical dtypes seen in `fit`."""
        return uses_category_dtypes(self._get_estimator())

    def _check_params(self) -> None:
        """Raise for parameter values that are invalid for any training set."""
        raise NotImplementedError

    def _fit(self, training_set: TrainingSet) -> None:
        """Set the fitted attributes."""
        raise NotImplementedError

    def _learns_classes(self) -> bool:
        """Return whether the classes come from `y`, which must contain them all."""
        return True

    def _get_estimator(self) -> Any:
        """Return the estimator to wrap, or the default one."""
        return self.estimator

    def _describe_rebalancing(self) -> str | None:
        """Return the parameter setting that shifts the class prior, or None."""
        return None

    def _corrects_rebalancing(self) -> bool:
        """Return whether this wrapper corrects its own and any inner rebalancing."""
        return False

    def get_metadata_routing(self) -> MetadataRouter:
        """Get the metadata routing of this object.

        Returns
        -------
        MetadataRouter
            The wrapper's own requests, and those of its estimator for `fit`.
        """
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        estimator = self._get_estimator()
        if estimator is None:
            return router
        return router.add(
            # The wrapper passes weights itself, so the estimator need not request them.
            estimator=set_weight_request(clone_estimator(estimator), False),
            method_mapping=MethodMapping().add(caller="fit", callee="fit"),
        )

    def __sklearn_clone__(self) -> Self:
        estimator = vars(self).get("estimator")
        if not contains_catboost(estimator):
            return super().__sklearn_clone__()
        empty = clone(copy(self).set_params(estimator=None))
        return empty.set_params(estimator=clone_estimator(estimator))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        estimator = self._get_estimator()
        if is_estimator(estimator):
            inner = get_tags(estimator)
            tags.input_tags = inner.input_tags
            tags.no_validation = inner.no_validation
            tags.non_deterministic = inner.non_deterministic
            if inner.classifier_tags:
                tags.classifier_tags = replace(inner.classifier_tags, multi_label=False)
        return tags


class BaseProbabilityClassifier(BaseMetaClassifier):
    """Base class of the wrappers around a probabilistic classifier, frozen or not."""

    def predict_proba(self, X: Any) -> NDArray:
        """Return the wrapped classifier's probabilities, unchanged.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns are in the order of `classes_`.
        """
        X = self._check_columns(X)
        return predict_probabilities(self.estimator_, X, self.classes_)

    def _convert_records(self, records: list[Any], names: list[Any]) -> Any:
        # This package's estimators score dicts much faster than a DataFrame.
        inner = unwrap_estimator(self.estimator_)
        if is_imbweight_estimator(inner) and inner._get_column_names():
            return records
        return super()._convert_records(records, names)

    def _check_params(self) -> None:
        check_classifier(self.estimator)
        check_supports_proba(self.estimator, type(self).__name__)

    def _learns_classes(self) -> bool:
        return not is_frozen(self.estimator)

    def _fit(self, training_set: TrainingSet) -> None:
        weights = training_set.target.weights
        if is_frozen(self.estimator):
            if not hasattr(self.estimator, "classes_"):
                raise ValueError("The frozen estimator is not fitted; fit it first.")
            self.classes_ = np.sort(self.estimator.classes_)
            target = training_set.target.align_classes(self.classes_)
            training_set = replace(training_set, target=target)
            weights = None
        fitter, fit_input = make_fitter(self, self.estimator, training_set, weights)
        self._fit_estimator(training_set, fitter, fit_input)

    def _fit_estimator(
        self, training_set: TrainingSet, fitter: EstimatorFitter, fit_input: FitInput
    ) -> None:
        """Set `estimator_`, and the wrapper's other fitted attributes."""
        raise NotImplementedError
