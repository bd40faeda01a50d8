"""Classify at the threshold that meets a target, such as a recall, on new rows."""

from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.utils import Tags

from ._base import BaseProbabilityClassifier
from ._data import RowTimes, TrainingSet, take_rows
from ._decisions import (
    METRICS,
    ScoredRows,
    ThresholdChoice,
    choose_threshold,
    combine_choices,
    compute_finite_log_odds,
    transfer_scores,
)
from ._encoding import get_training_fingerprint
from ._meta import EstimatorFitter, FitInput, is_frozen, predict_probabilities
from ._model import (
    FittedModel,
    Threshold,
    assume_later_rows,
    find_bagger,
    get_layers,
    select_fitted_columns,
)
from ._splitting import (
    ForwardSplit,
    clip_late_outliers,
    expand_counts,
    find_split_groups,
    make_folds,
    matches_fingerprint,
    replace_times,
    sample_future_rows,
    split_rows,
)
from ._warnings import warn_at_caller

# Enough rows to match two models' score quantiles up to 0.9999.
_MAX_MATCHED_ROWS = 200_000
# Warn if meeting the target for both interpretations of an inferred time changes an
# alert rate by over this factor. The pseudocount keeps small alert counts from
# triggering it.
_MAX_ALERT_RATIO = 2
_ALERT_PSEUDOCOUNT = 10

# The scores of the held-out rows as later rows and, if the time was inferred, as rows
# that are contemporary with the training rows.
type _HeldOutScores = tuple[NDArray, NDArray | None]


class TargetThresholdClassifier(BaseProbabilityClassifier):
    """Predict `pos_label` at a probability threshold chosen to meet a target.

    The threshold is chosen on held-out scores, so that the target is met on new rows:
    on average, or with a stated confidence. For two classes only.

    If `fit` is given a `time`, or `cv` is a :class:`ForwardSplit`, the new rows are
    later ones. A date column that is only inferred to be the time could also be an
    attribute, such as the last login. The target is then met both for later rows and
    for rows that are distributed like the training rows.

    Parameters
    ----------
    estimator : classifier
        A model with `predict_proba`. If it is a
        :class:`~sklearn.frozen.FrozenEstimator`, the rows given to `fit` are the
        held-out rows, and must not be rows that it was trained on.
    metric : {"recall", "precision", "alert_rate", "specificity"}, default="recall"
        The constraint. "recall" minimizes the false positives subject to a minimum
        recall. The others maximize the recall subject to a minimum precision, a maximum
        fraction of rows predicted positive, or a minimum specificity.
    target : float, default=0.9
        The value to meet, in (0, 1].
    confidence : float, default=None
        The probability, in (0, 1), with which the target must hold on new rows. If the
        rows are too few for that, `fit` raises. The guarantee is exact for a frozen
        estimator on independent, unweighted rows, and otherwise approximate. None meets
        the target on average.
    pos_label : label, default=None
        The positive class; None is the minority class.
    cv : int, splitter or iterable, default=5
        The folds whose held-out scores are pooled. A number means shuffled, stratified
        folds, which do not split duplicates, `groups` or periods of `time`.

    Attributes
    ----------
    estimator_ : classifier
        The model, fitted on all rows.
    classes_ : ndarray of shape (2,)
        The class labels.
    pos_label_ : label
        The positive class.
    threshold_ : float
        `predict` returns `pos_label_` if its probability is at least this value.
    achieved_ : dict
        An estimate of each of the four metrics on new rows. With an inferred time, it
        is the worse of the two populations' values.
    held_out_by_ : str
        The unit of the hold-out: rows, duplicates, groups or time.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they were all strings.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = make_classification(2000, weights=[0.95], flip_y=0, random_state=0)
    >>> model = TargetThresholdClassifier(LogisticRegression(), target=0.8).fit(X, y)
    >>> model.achieved_["recall"] >= 0.8
    True
    """

    _has_decision_rule = True

    def __init__(
        self,
        estimator: Any,
        *,
        metric: str = "recall",
        target: float = 0.9,
        confidence: float | None = None,
        pos_label: Any = None,
        cv: Any = 5,
    ) -> None:
        self.estimator = estimator
        self.metric = metric
        self.target = target
        self.confidence = confidence
        self.pos_label = pos_label
        self.cv = cv

    def decision_function(self, X: Any) -> NDArray:
        """Return the signed distance of each row's probability from the threshold.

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

    def _get_rule(self) -> Threshold:
        return Threshold(self._get_positive_index(), self.threshold_)

    def _get_model(self) -> FittedModel:
        rule = self._get_rule()
        return FittedModel(
            inner=self.estimator_, rule=rule, minority_class=rule.positive
        )

    def _get_positive_index(self) -> int:
        """Return the index of `pos_label_` in `classes_`."""
        return self.classes_.tolist().index(self.pos_label_)

    def _check_params(self) -> None:
        super()._check_params()
        if isinstance(self.cv, str):
            raise ValueError(
                f"cv must be a number or a splitter; got {self.cv!r}. For a model that "
                "is already fitted, wrap it in FrozenEstimator."
            )
        if self.metric not in METRICS:
            raise ValueError(f"metric must be one of {METRICS}; got {self.metric!r}.")
        if not (isinstance(self.target, Real) and 0 < self.target <= 1):
            raise ValueError(f"target must be a number in (0, 1]; got {self.target!r}.")
        confidence: Any = self.confidence
        is_probability = isinstance(confidence, Real) and 0 < float(confidence) < 1
        if confidence is not None and not is_probability:
            raise ValueError(
                f"confidence must be None or in (0, 1); got {confidence!r}."
            )

    def _fit(self, data: TrainingSet) -> None:
        super()._fit(expand_counts(data))

    def _fit_estimator(
        self, data: TrainingSet, fitter: EstimatorFitter, fit_input: FitInput
    ) -> None:
        if len(self.classes_) != 2:
            raise ValueError(
                "Only binary classification is supported. Use MinimumCostClassifier "
                f"for n_classes={len(self.classes_)}."
            )
        self.pos_label_ = self.classes_.tolist()[
            data.target.get_positive_class(self.pos_label)
        ]
        n_rows = len(data.target.codes)
        split_groups = find_split_groups(data)
        self.held_out_by_ = split_groups.description
        time = data.time or None
        if time is not None:
            time = replace(time, values=clip_late_outliers(time.values, data.target))
        is_time_ambiguous = not (
            time is None or time.is_given or isinstance(self.cv, ForwardSplit)
        )
        if is_frozen(self.estimator):
            self.estimator_ = fitter.fit(fit_input)
            test_indices = np.arange(n_rows)
            scores = self._score_with_frozen_estimator(data.X, time, is_time_ambiguous)
            _check_rows_are_held_out(self.estimator_, data)
        else:
            folds = make_folds(self.cv, data, split_groups)
            self.estimator_ = fitter.fit(fit_input)
            test_indices = np.concatenate([test for _, test in folds])
            scores = self._cross_validate(
                fitter, fit_input, folds, time, is_time_ambiguous
            )

        groups = split_groups.groups
        periods = split_groups.periods
        if groups is None and np.bincount(test_indices).max() > 1:
            # A row in several test sets is still one independent observation.
            groups = np.arange(n_rows)
        test_target = data.target.take(test_indices)
        later_scores, contemporary_scores = scores
        rows = ScoredRows(
            scores=later_scores,
            is_positive=test_target.codes == self._get_positive_index(),
            weights=test_target.weights,
            groups=None if groups is None else groups[test_indices],
            periods=None if periods is None else periods[test_indices],
        )
        if time is None or contemporary_scores is None:
            choice = choose_threshold(rows, self.metric, self.target, self.confidence)
        else:
            # Rows like the training rows have the same mix of periods, so the variance
            # between periods does not apply to them.
            contemporary_rows = replace(rows, scores=contemporary_scores, periods=None)
            choice = self._choose_common_threshold([rows, contemporary_rows], time)
        self.threshold_, self.achieved_ = choice

    def _choose_common_threshold(
        self, populations: list[ScoredRows], time: RowTimes
    ) -> ThresholdChoice:
        """Return the threshold for later rows and for rows like the training rows."""
        explanation = (
            f"Column {time.column!r} was inferred to be the time, so the target must "
            "hold both for later rows and for rows like the training rows. Pass "
            f"time={time.column!r} to fit if new rows are later, or time=False if the "
            "column is only an attribute."
        )
        try:
            choices = [
                choose_threshold(rows, self.metric, self.target, self.confidence)
                for rows in populations
            ]
        except ValueError as error:
            raise ValueError(f"{error} {explanation}") from None
        common_choice, alert_rates = combine_choices(populations, choices, self.metric)

        optimal_rates = [choice.achieved["alert_rate"] for choice in choices]
        smoothing = _ALERT_PSEUDOCOUNT / len(populations[0].scores)
        ratios = np.add(alert_rates, smoothing) / np.add(optimal_rates, smoothing)
        if max(ratios.max(), 1 / ratios.min()) > _MAX_ALERT_RATIO:
            warn_at_caller(
                f"{explanation} Their alert rates are {alert_rates[0]:.2%} and "
                f"{alert_rates[1]:.2%}; separate thresholds would give "
                f"{optimal_rates[0]:.2%} and {optimal_rates[1]:.2%}."
            )
        return common_choice

    def _score_with_frozen_estimator(
        self, X: Any, time: RowTimes | None, is_time_ambiguous: bool
    ) -> _HeldOutScores:
        """Return the scores of X, which the frozen estimator was not fitted on."""
        if time is None:
            return self._predict_risk(self.estimator_, X), None
        later_scores = self._predict_later_risk(self.estimator_, X)
        if not is_time_ambiguous:
            return later_scores, None
        scores = self._predict_risk(self.estimator_, X)
        return later_scores, None if np.array_equal(scores, later_scores) else scores

    def _cross_validate(
        self,
        fitter: EstimatorFitter,
        fit_input: FitInput,
        folds: list[tuple[NDArray, NDArray]],
        time: RowTimes | None,
        is_time_ambiguous: bool,
    ) -> _HeldOutScores:
        """Return the folds' held-out scores, on the scale of the refitted model."""
        X = fit_input.X
        n_rows = len(fit_input.codes)
        rng = np.random.default_rng(0)
        is_matched = rng.random(n_rows) < _MAX_MATCHED_ROWS / n_rows
        # A model with the time as a feature has a base rate for each period, so each
        # fit is evaluated at the times of the rows that it has to score.
        time_feature = time if _has_time_feature(self.estimator_, time) else None

        X_matched = take_rows(X, np.flatnonzero(is_matched))
        if time_feature is not None:
            X_future = sample_future_rows(X, time_feature, int(is_matched.sum()))
            X_matched = replace_times(X_matched, X_future, time_feature)
        refit_scores = np.empty(n_rows)
        refit_scores[is_matched] = self._predict_later_risk(self.estimator_, X_matched)

        later_scores = []
        contemporary_scores = []
        for train, test in folds:
            X_train, X_test = split_rows(self.estimator, X, train, test)
            model = fitter.fit(fit_input.take(train, X_train))
            matched_indices = train[is_matched[train]]
            X_matched = take_rows(X_train, np.flatnonzero(is_matched[train]))
            if time_feature is not None:
                X_period = take_rows(X, rng.choice(test, len(matched_indices)))
                X_matched = replace_times(X_matched, X_period, time_feature)
            fold_scores = self._predict_later_risk(model, X_matched)
            test_scores = self._predict_later_risk(model, X_test)
            later_scores.append(
                transfer_scores(test_scores, fold_scores, refit_scores[matched_indices])
            )
            if not is_time_ambiguous:
                continue
            if time_feature is None:
                scores = self._apply_period_intercepts(later_scores[-1], X_test)
            else:
                period_scores = self._predict_risk(self.estimator_, X_matched)
                scores = transfer_scores(test_scores, fold_scores, period_scores)
            contemporary_scores.append(scores)
        return (
            np.concatenate(later_scores),
            np.concatenate(contemporary_scores) if is_time_ambiguous else None,
        )

    def _apply_period_intercepts(self, later_scores: NDArray, X: Any) -> NDArray:
        """Shift scores for later rows by the intercepts of the periods of X."""
        log_odds = compute_finite_log_odds(later_scores)
        log_odds += compute_finite_log_odds(self._predict_risk(self.estimator_, X))
        log_odds -= compute_finite_log_odds(
            self._predict_later_risk(self.estimator_, X)
        )
        return expit(log_odds)

    def _predict_later_risk(self, model: Any, X: Any) -> NDArray:
        """Return `_predict_risk`, with any bagger's intercept for later rows."""
        with assume_later_rows():
            return self._predict_risk(model, X)

    def _predict_risk(self, model: Any, X: Any) -> NDArray:
        """Return the probabilities that `model` predicts for `pos_label_`."""
        proba = predict_probabilities(model, X, self.classes_)
        return proba[:, self._get_positive_index()].astype(np.float64)

    def _migrate_state(self, state: dict[str, Any]) -> dict[str, Any]:
        # Format 1 has no `confidence`, and format 2 has no `held_out_by_`.
        fitted = {"held_out_by_": "unknown"} if "threshold_" in state else {}
        return {"confidence": None} | fitted | state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


def _has_time_feature(model: Any, time: RowTimes | None) -> bool:
    """Return whether `model` may have learned from the absolute time in a column of X.

    A bagger or a stack does not, unless a transformer converts the column first.
    """
    if time is None or time.column is None:
        return False
    if find_bagger(model)[0] is None:
        return True
    return any(layer.transformers for layer in get_layers(model))


def _check_rows_are_held_out(model: Any, data: TrainingSet) -> None:
    """Raise if `model` contains a bagger or a stack that was fitted on `data`."""
    bagger, X = find_bagger(model, data.X)
    summary = None if bagger is None else bagger._get_model().summary
    if summary is None:
        return
    fingerprint = summary.fingerprint
    # An encoder's training features are cross-fitted and differ from its `transform`,
    # so only the encoder's fingerprint can match the rows.
    steps = [step for layer in get_layers(model) for step in layer.transformers]
    encoder_fingerprint = get_training_fingerprint(steps[0]) if steps else None
    if encoder_fingerprint:
        fingerprint = encoder_fingerprint
        X = select_fitted_columns(model, data.X)
    if matches_fingerprint(fingerprint, X, data.target):
        raise ValueError(
            "The frozen estimator was fitted on these rows, so their metrics are "
            "biased upward. Pass held-out rows as X, or do not freeze the estimator."
        )
