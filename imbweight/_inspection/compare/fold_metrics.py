"""Fit one candidate on one fold, and compute its metrics."""

from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import accuracy_score, log_loss

from ..._data import Target, TrainingSet, make_target, take_rows
from ..._decisions import Ranking
from ..._meta import (
    find_rebalancing,
    get_last_step,
    make_fitter,
    predict_decision_values,
    predict_labels,
    predict_probabilities,
)
from ..._sample_weighted import SampleWeightedClassifier
from ..._splitting import split_rows
from ..._under_bagging import UnderBaggingCalibratedClassifier

_N_JACKKNIFE_BLOCKS = 20

# A fold's metrics and predictions by name, or else only "error".
type FoldResult = dict[str, Any]


def evaluate_fold(
    estimator: Any,
    data: TrainingSet,
    fold: tuple[NDArray, NDArray],
    scorer: Any,
    use_jackknife: bool,
) -> FoldResult:
    """Return the metrics and predictions of one fold, or the exception as text.

    Parameters
    ----------
    estimator : classifier
    data : TrainingSet
    fold : tuple of ndarray
        The training and test indices.
    scorer : callable or None
        Computes the main score. None is the average precision.
    use_jackknife : bool
        Whether to add "jackknife": the main score with each block of test rows left
        out. A single fold has no other estimate of its variance.
    """
    target = data.target
    train, test = fold
    try:
        X_train, X_test = split_rows(estimator, data.X, train, test)
        start_time = perf_counter()
        fitter, rows = make_fitter(None, estimator, data, None)
        model = fitter.fit(rows.take(train, X_train))
        fit_time = perf_counter() - start_time

        true_codes = target.codes[test]
        predicted_codes, proba, scores = _predict_outputs(model, X_test, fitter.labels)
        result = _compute_decision_metrics(true_codes, predicted_codes, target)
        result |= _compute_ranking_metrics(true_codes, scores, target)
        if proba is not None:
            result |= _compute_probability_metrics(true_codes, proba, target)

        labeled_model = model
        if fitter.uses_codes:
            labeled_model = _LabelDecoder(model, target.classes)
        y_test = target.classes[true_codes]
        if scorer is not None:
            result["score"] = float(scorer(labeled_model, X_test, y_test))

        def score_subset(indices: NDArray) -> float:
            if scorer is None:
                subset = None if scores is None else scores[indices]
                metrics = _compute_ranking_metrics(true_codes[indices], subset, target)
                return metrics["score"]
            try:
                X_subset = take_rows(X_test, indices)
                return float(scorer(labeled_model, X_subset, y_test[indices]))
            except ValueError:  # The omitted block had all rows of some class.
                return np.nan

        if use_jackknife:
            groups = test if data.groups is None else data.groups[test]
            subsets = _make_jackknife_subsets(groups)
            result["jackknife"] = [score_subset(indices) for indices in subsets]
    except Exception as error:
        return {"error": f"{type(error).__name__}: {error}"}
    result["weight_ratio"] = _compute_weight_ratio(model, target)
    result["fit_time"] = fit_time
    return result


class _LabelDecoder:
    """Presents a model that was fitted on class codes as one fitted on the labels."""

    def __init__(self, model: Any, classes: NDArray) -> None:
        self._model = model
        self.classes_ = classes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def predict(self, X: Any) -> NDArray:
        return self.classes_[predict_labels(self._model, X)]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        return accuracy_score(y, self.predict(X), sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Any:
        return self._model.__sklearn_tags__()


def _make_jackknife_subsets(groups: NDArray) -> list[NDArray]:
    """Assign the groups to random blocks, and return the indices outside each block."""
    unique_groups, group_codes = np.unique(groups, return_inverse=True)
    if len(unique_groups) < 2:
        return []
    # A fixed seed gives every candidate the same blocks, so their scores are paired.
    permutation = np.random.default_rng(0).permutation(len(unique_groups))
    row_blocks = permutation[group_codes] % _N_JACKKNIFE_BLOCKS
    return [np.flatnonzero(row_blocks != block) for block in np.unique(row_blocks)]


def _predict_outputs(
    model: Any, X: Any, labels: NDArray
) -> tuple[NDArray, NDArray | None, NDArray | None]:
    """Return the predicted codes, the probabilities and the scores to rank by.

    The last two have a column for each class, and are None if the model has none.
    """
    proba = None
    if hasattr(model, "predict_proba"):
        proba = predict_probabilities(model, X, labels)
    scores = proba
    # With two classes scikit-learn's scorers prefer the margin, which never saturates.
    if hasattr(model, "decision_function") and (len(labels) == 2 or proba is None):
        margin = predict_decision_values(model, X, labels)
        scores = np.c_[-margin, margin] if margin.ndim == 1 else margin
    _, last_step = get_last_step(model)
    if isinstance(last_step, UnderBaggingCalibratedClassifier) and proba is not None:
        # Its `predict` would evaluate every member again.
        return proba.argmax(axis=1), proba, scores
    predictions = make_target(predict_labels(model, X), complete=False)
    return predictions.align_classes(labels).codes, proba, scores


def compute_class_metrics(confusion: NDArray) -> NDArray:
    """Return rows of precision, recall and F1 by class; 0 where undefined."""
    n_predicted = confusion.sum(axis=0)
    support = confusion.sum(axis=1)
    denominators = [n_predicted, support, (n_predicted + support) / 2]
    # A nonzero denominator is at least 0.5, so this bound only turns 0 / 0 into 0.
    return np.diag(confusion) / np.maximum(denominators, 0.5)


def _compute_decision_metrics(
    true_codes: NDArray, predicted_codes: NDArray, target: Target
) -> FoldResult:
    # The library functions for these metrics take as long as fitting a linear model.
    n_classes = len(target.classes)
    pair_codes = true_codes * n_classes + predicted_codes
    pair_counts = np.bincount(pair_codes, minlength=n_classes**2)
    confusion = pair_counts.reshape(n_classes, n_classes)
    _, recall, f1 = compute_class_metrics(confusion)
    has_support = confusion.any(axis=1)
    is_present = has_support | confusion.any(axis=0)
    return {
        "confusion": confusion,
        "balanced_accuracy": recall[has_support].mean(),
        "macro_f1": f1[is_present].mean(),
        "geometric_mean": np.prod(recall[is_present] ** (1 / is_present.sum())),
    }


def _compute_probability_metrics(
    true_codes: NDArray, proba: NDArray, target: Target
) -> FoldResult:
    return {
        "proba": proba,
        "log_loss": log_loss(true_codes, proba, labels=np.arange(len(target.classes))),
        "predicted_events": proba[:, target.minority_class].sum(dtype=np.float64),
    }


def _compute_ranking_metrics(
    true_codes: NDArray, scores: NDArray | None, target: Target
) -> FoldResult:
    # A fold may lack some of the smallest classes.
    present_codes = np.flatnonzero(np.bincount(true_codes))
    if scores is None or len(present_codes) < 2:
        return {"score": np.nan}
    is_binary = scores.shape[1] == 2
    average_precisions = {}
    roc_aucs = []
    for code in [target.minority_class] if is_binary else present_codes:
        curve = Ranking(scores[:, code]).compute_operating_points(true_codes == code)
        average_precisions[code] = curve.compute_average_precision()
        roc_aucs.append(curve.compute_roc_auc())
    return {
        "score": np.mean(list(average_precisions.values())),
        "average_precision": average_precisions.get(target.minority_class, np.nan),
        "roc_auc": np.mean(roc_aucs),
    }


def _compute_weight_ratio(model: Any, target: Target) -> float:
    """Return the weight of a minority row over that of a majority row, if known."""
    _, last_step = get_last_step(model)
    if isinstance(last_step, SampleWeightedClassifier):
        weights = np.array(list(last_step.class_weight_.values()))
    elif isinstance(last_step, UnderBaggingCalibratedClassifier):
        weights = last_step.sampling_rates_
    else:
        is_rebalanced = any(find_rebalancing(model, past_calibrators=True))
        return np.nan if is_rebalanced else 1.0
    return float(weights[target.minority_class] / weights[target.totals.argmax()])
