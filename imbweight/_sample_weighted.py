"""Class weights for any classifier."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.utils.metaestimators import available_if

from ._base import BaseMetaClassifier, estimator_has
from ._data import TrainingSet, get_minority_class
from ._decisions import (
    Scheme,
    compute_class_weights,
    compute_row_weights,
    is_unweighted,
    resolve_scheme,
)
from ._meta import (
    check_learner,
    check_not_rebalanced,
    get_last_step,
    has_folds,
    iter_components,
    make_fitter,
    predict_decision_values,
    predict_labels,
    predict_probabilities,
)
from ._model import FittedModel


class SampleWeightedClassifier(BaseMetaClassifier):
    """Fit any classifier with class weights computed from the training labels.

    The probabilities are the weighted model's, as with ``class_weight``. Put
    :class:`~sklearn.calibration.CalibratedClassifierCV` around this estimator to
    restore them.

    Parameters
    ----------
    estimator : classifier, default=None
        The model to fit; None is :class:`~sklearn.linear_model.LogisticRegression`.
        In a pipeline, only the last step receives the weights. A model that takes no
        weights is fitted on rows that are resampled in proportion to them. For a
        booster with early stopping and no `eval_set`, a fifth of the rows is held
        out for validation.
    scheme : {"auto", "none", "ins", "isns", "power", "ens"} or callable, default="auto"
        The weight of a class of ``n`` rows, before normalisation.

        - "auto": "ens" if `beta` is given, "power" if `power` is, otherwise "ins".
        - "none": 1.
        - "ins": ``1 / n``.
        - "isns": ``1 / sqrt(n)``.
        - "power": ``n ** -power``.
        - "ens": ``(1 - beta) / (1 - beta ** n)`` (Cui et al., 2019).
        - A callable maps the array of class counts to an array of weights.

        A scheme other than "auto" ignores the parameters of the other schemes.
    power : float, default=None
        The exponent of the "power" scheme.
    beta : float, default=None
        The parameter of the "ens" scheme, from 0 (no weighting) to 1 ("ins"). With
        ``scheme="ens"``, None means 0.999.
    normalize : {"rows", "classes", "one"}, default="rows"
        "rows" preserves the total sample weight, and so the effect of regularisation.
        "classes" makes the class weights sum to the number of classes, and "one" to 1.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    class_weight_ : dict
        The weight of each label.
    weighting_ : {"sample_weight", "resample"}
        How the weights were applied.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they were all strings.

    Examples
    --------
    >>> X, y = [[0], [1], [2], [3], [4]], ["ok", "ok", "ok", "ok", "fraud"]
    >>> model = SampleWeightedClassifier(scheme="ins").fit(X, y)
    >>> model.class_weight_
    {'fraud': 2.5, 'ok': 0.625}
    >>> model.predict([[4]]).tolist()
    ['fraud']
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        scheme: Scheme = "auto",
        power: float | None = None,
        beta: float | None = None,
        normalize: str = "rows",
    ) -> None:
        self.estimator = estimator
        self.scheme = scheme
        self.power = power
        self.beta = beta
        self.normalize = normalize

    def set_params(self, **params: Any) -> Self:
        """Set the parameters, including those of the default estimator.

        Parameters
        ----------
        **params : dict
            Estimator parameters. If `estimator` is None, a key that starts with
            ``estimator__`` first replaces it with the default estimator.

        Returns
        -------
        self
            The estimator.
        """
        is_default = params.get("estimator", self.estimator) is None
        if is_default and any(key.startswith("estimator__") for key in params):
            params["estimator"] = LogisticRegression()
        return super().set_params(**params)

    def predict(self, X: Any) -> NDArray:
        """Predict a label for each row.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_samples, n_features)
            The rows to classify.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        X = self._check_columns(X)
        predicted = predict_labels(self.estimator_, X)
        return self.classes_[predicted] if self._uses_codes else predicted

    @available_if(estimator_has("predict_proba"))
    def predict_proba(self, X: Any) -> NDArray:
        """Return the weighted model's probabilities, which favour minority classes.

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

    @available_if(estimator_has("decision_function"))
    def decision_function(self, X: Any) -> NDArray:
        """Return the wrapped estimator's decision function.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, the score of ``classes_[1]``.
        """
        X = self._check_columns(X)
        return predict_decision_values(self.estimator_, X, self.classes_)

    def _check_params(self) -> None:
        estimator = self._get_estimator()
        check_learner(estimator)
        _check_no_inner_folds(estimator)
        check_not_rebalanced(estimator)

    def _fit(self, data: TrainingSet) -> None:
        target = data.target
        class_weight = compute_class_weights(
            target.totals, self.scheme, self.power, self.beta, self.normalize
        )
        # Pass no weights if all are 1: some estimators fit differently with any.
        is_weighted = target.weights is not None or bool(np.any(class_weight != 1))
        weights = compute_row_weights(target, class_weight) if is_weighted else None

        fitter, rows = make_fitter(self, self._get_estimator(), data, weights)
        self.estimator_ = fitter.fit(rows, class_weight=class_weight)
        self.class_weight_ = dict(
            zip(target.classes.tolist(), class_weight.tolist(), strict=True)
        )
        is_resampled = is_weighted and fitter.repeats_rows
        self.weighting_ = "resample" if is_resampled else "sample_weight"
        self._uses_codes = fitter.uses_codes

    def _get_model(self) -> FittedModel:
        weights = np.array(list(self.class_weight_.values()))
        minority_class = get_minority_class(1 / weights) if np.ptp(weights) else None
        return FittedModel(inner=self.estimator_, minority_class=minority_class)

    def _get_estimator(self) -> Any:
        return LogisticRegression() if self.estimator is None else self.estimator

    def _describe_rebalancing(self) -> str | None:
        if is_unweighted(self.scheme, self.power, self.beta):
            return None
        scheme, _, _ = resolve_scheme(self.scheme, self.power, self.beta)
        return f"scheme={scheme!r}"


def _check_no_inner_folds(estimator: Any) -> None:
    for component in iter_components(get_last_step(estimator)[1]):
        if has_folds(component):
            raise ValueError(
                f"estimator must not cross-validate; got {type(component).__name__}, "
                "whose scores or calibration the class weights would bias. Move "
                "SampleWeightedClassifier inside the search, stack, calibrator or "
                "tuner, around the model that learns."
            )
