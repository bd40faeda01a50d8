"""Predict the class with the minimum expected cost."""

from dataclasses import replace
from typing import Any

from numpy.typing import NDArray
from sklearn.utils.metaestimators import available_if

from ._base import BaseProbabilityClassifier
from ._data import TrainingSet, get_minority_class
from ._decisions import validate_costs
from ._meta import EstimatorFitter, FitInput, check_proba_not_rebalanced
from ._model import FittedModel, MinimumCost
from ._parsing import ColumnParser


class MinimumCostClassifier(BaseProbabilityClassifier):
    """Predict the class ``j`` that minimises ``sum_i p_i * costs[i, j]``.

    This decision is optimal for calibrated probabilities (Elkan, 2001), so `fit` raises
    for an estimator whose probabilities are rebalanced.

    Parameters
    ----------
    estimator : classifier
        A model with `predict_proba`. Wrap a fitted one in
        :class:`~sklearn.frozen.FrozenEstimator`.
    costs : "balanced", dict or array-like, default="balanced"
        With "balanced", misclassifying a class costs the inverse of its prior in the
        rows given to `fit`, also when the estimator is frozen. A dict is
        ``{label: cost of misclassifying it}``, with 1 for omitted labels; a cost is a
        number, the name of a column of X, or a callable that maps X to one cost per
        row. A column of text, such as "$1,200.50", is parsed. A matrix is indexed
        [true, predicted] in the order of `classes_`, or by label if it is a pandas
        DataFrame, and gains are negative. Changing `costs` requires no refit.

    Attributes
    ----------
    estimator_ : classifier
        The fitted model.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    class_prior_ : ndarray of shape (n_classes,)
        The weighted class prior of the rows given to `fit`.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they were all strings.

    Examples
    --------
    >>> from sklearn.dummy import DummyClassifier
    >>> X, y = [[0]] * 10, ["ok"] * 9 + ["fraud"]
    >>> model = MinimumCostClassifier(DummyClassifier(), costs={"fraud": 20}).fit(X, y)
    >>> model.predict([[0]]).tolist()
    ['fraud']
    >>> model.set_params(costs={"fraud": 5}).predict([[0]]).tolist()
    ['ok']
    """

    _has_decision_rule = True
    _cost_parsers: list[ColumnParser]

    def __init__(self, estimator: Any, *, costs: Any = "balanced") -> None:
        self.estimator = estimator
        self.costs = costs

    @available_if(lambda self: len(self.classes_) == 2)
    def decision_function(self, X: Any) -> NDArray:
        """Return the decrease in expected cost from predicting ``classes_[1]``.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples,)
            Positive where `predict` gives ``classes_[1]``.
        """
        proba = self.predict_proba(X)
        scores = self._get_rule().compute_scores(proba, X)
        return scores[:, 1] - scores[:, 0]

    def _get_rule(self) -> MinimumCost:
        costs = validate_costs(self.costs, self.classes_, self.class_prior_)
        parsers: dict[Any, ColumnParser] = {
            parser.name: parser for parser in self._cost_parsers
        }
        columns = self._get_column_names()
        return MinimumCost(replace(costs, columns=columns, parsers=parsers))

    def _get_model(self) -> FittedModel:
        minority_class = get_minority_class(self.class_prior_)
        return FittedModel(
            inner=self.estimator_, rule=self._get_rule(), minority_class=minority_class
        )

    def _check_params(self) -> None:
        super()._check_params()
        check_proba_not_rebalanced(self.estimator)

    def _fit_estimator(
        self, data: TrainingSet, fitter: EstimatorFitter, fit_input: FitInput
    ) -> None:
        self.class_prior_ = data.target.prior
        # Validate the costs before the expensive fit.
        costs = validate_costs(self.costs, self.classes_, self.class_prior_)
        self._cost_parsers = costs.infer_parsers(data.X)
        self._get_rule().costs.compute_row_factors(data.X)
        self.estimator_ = fitter.fit(fit_input)

    def _migrate_state(self, state: dict[str, Any]) -> dict[str, Any]:
        # Formats 1 to 3 have no parsers.
        return state | {"_cost_parsers": []} if "classes_" in state else state
