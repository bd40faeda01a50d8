"""Adjust a classifier's probabilities to another class prior."""

from typing import Any

from numpy.typing import NDArray

from ._base import BaseProbabilityClassifier
from ._data import TrainingSet, convert_class_dict, get_minority_class
from ._decisions import check_positive, check_sums_to_one
from ._meta import (
    EstimatorFitter,
    FitInput,
    check_proba_not_rebalanced,
    find_rebalancing,
    get_learners,
    has_decision_rule,
    is_frozen,
    iter_components,
)
from ._model import FittedModel, PriorShift, apply_steps
from ._warnings import warn_at_caller


class PriorShiftClassifier(BaseProbabilityClassifier):
    """Rescale probabilities for a population with another class prior.

    The result is ``p_k ∝ q_k * target_prior_k / source_prior_k``, or
    ``q_k / sampling_rates_k``. It assumes label shift: each class has the same feature
    distribution as in training. Changing a prior or the rates requires no refit.

    Parameters
    ----------
    estimator : classifier
        A model with `predict_proba`. Wrap a fitted one in
        :class:`~sklearn.frozen.FrozenEstimator`.
    target_prior : dict, default=None
        The prior of every label in the deployment population.
    sampling_rates : dict, default=None
        Instead of `target_prior`: the fraction of each label's rows that was sampled
        for training, with 1 for omitted labels. With neither, nothing changes.
    source_prior : dict, default=None
        The prior of every label that the estimator's probabilities assume; None is
        that of the training rows. With a frozen estimator, `target_prior` requires it.
        An estimator that rebalances is accepted only with this and `target_prior`.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    class_prior_ : ndarray of shape (n_classes,) or None
        The weighted class prior of the training rows; None if the estimator is frozen,
        rebalanced or already shifted.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they were all strings.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> model = PriorShiftClassifier(DummyClassifier(), sampling_rates={0: 1 / 9})
    >>> model.fit([[0], [0]], [0, 1]).predict_proba([[0]])
    array([[0.9, 0.1]])
    """

    def __init__(
        self,
        estimator: Any,
        *,
        target_prior: dict[Any, float] | None = None,
        sampling_rates: dict[Any, float] | None = None,
        source_prior: dict[Any, float] | None = None,
    ) -> None:
        self.estimator = estimator
        self.target_prior = target_prior
        self.sampling_rates = sampling_rates
        self.source_prior = source_prior

    def predict_proba(self, X: Any) -> NDArray:
        """Predict class probabilities in the target population.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns are in the order of `classes_`.
        """
        proba = super().predict_proba(X)
        return apply_steps(self._get_model().steps, proba.T)

    def _get_model(self) -> FittedModel:
        prior = self.class_prior_
        return FittedModel(
            inner=self.estimator_,
            steps=[PriorShift(self._compute_sampling_rates())],
            rule=self._get_rule(),
            minority_class=None if prior is None else get_minority_class(prior),
        )

    def _check_params(self) -> None:
        super()._check_params()
        if has_decision_rule(self.estimator):
            warn_at_caller(
                "predict will ignore the decision rule inside PriorShiftClassifier. "
                "Put the rule around it instead."
            )
        if self.source_prior is None:
            check_proba_not_rebalanced(self.estimator, ", or state its source_prior")

    def _fit_estimator(
        self, data: TrainingSet, fitter: EstimatorFitter, fit_input: FitInput
    ) -> None:
        self.class_prior_ = data.target.prior if self._uses_training_prior() else None
        # Validate the priors before the expensive fit.
        self._compute_sampling_rates()
        self.estimator_ = fitter.fit(fit_input)

    def _compute_sampling_rates(self) -> NDArray:
        """Return the rates at which sampling the target gives the source prior."""
        source_prior = self.class_prior_
        if self.source_prior is not None:
            source_prior = self._validate_prior(self.source_prior, "source_prior")
        if self.target_prior is None:
            if self.source_prior is not None and self.sampling_rates is not None:
                # `sampling_rates` ignores `source_prior`, so rebalancing would remain.
                check_proba_not_rebalanced(self.estimator, ", or give target_prior")
            rates_by_label = {} if self.sampling_rates is None else self.sampling_rates
            rates = convert_class_dict(
                rates_by_label, self.classes_, "sampling_rates", default=1
            )
            check_positive(rates, "sampling_rates")
            return rates
        if self.sampling_rates is not None:
            raise ValueError(
                "Give target_prior or sampling_rates, not both; got target_prior="
                f"{self.target_prior!r} and sampling_rates={self.sampling_rates!r}."
            )
        if source_prior is None:
            raise ValueError(
                "target_prior requires source_prior if the estimator is frozen, "
                "rebalanced or already shifted; got source_prior=None."
            )
        return source_prior / self._validate_prior(self.target_prior, "target_prior")

    def _validate_prior(self, prior: dict[Any, float], name: str) -> NDArray:
        """Return the parameter `name` as an array in the order of `classes_`."""
        values = convert_class_dict(prior, self.classes_, name)
        check_positive(values, name)
        check_sums_to_one(values, name)
        return values

    def _uses_training_prior(self) -> bool:
        """Return whether the estimator's probabilities assume the prior of `y`."""
        components = list(iter_components(self.estimator))
        if any(find_rebalancing(self.estimator)):
            return False
        if any(isinstance(component, PriorShiftClassifier) for component in components):
            return False
        wrapped_estimators = [
            component.estimator
            for component in components
            if isinstance(component, BaseProbabilityClassifier)
        ]
        return not any(
            is_frozen(learner)
            for estimator in [self.estimator, *wrapped_estimators]
            for learner in get_learners(estimator)
        )

    def _corrects_rebalancing(self) -> bool:
        return self.target_prior is not None and self.source_prior is not None
