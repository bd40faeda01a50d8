"""Cross-validate models with and without rebalancing, on the same folds."""

from itertools import product
from typing import Any

from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import get_scorer
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from ..._base import collect_declared_kinds
from ..._data import Target, TrainingSet, convert_to_table, encode_groups, make_target
from ..._decisions import scheme_grid
from ..._splitting import (
    find_split_groups,
    is_fold_count,
    make_folds,
    make_forward_folds,
    make_training_set,
)
from ..._warnings import warn_at_caller
from .candidates import UNDER_BAGGING, make_candidates
from .fold_metrics import evaluate_fold
from .result import Comparison


def compare(
    estimators: Any,
    X: Any,
    y: ArrayLike,
    *,
    schemes: Any = None,
    cv: Any = 5,
    groups: Any = None,
    time: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> Comparison:
    """Cross-validate each model with and without rebalancing, on the same folds.

    Parameters
    ----------
    estimators : classifier or dict of name to classifier
        The models. In a pipeline, the last step is the one rebalanced. A model that
        already rebalances or has a decision rule is scored as it is.
    X : array-like, sparse matrix or table of shape (n_samples, n_features)
        The rows.
    y : array-like of shape (n_samples,)
        Class labels.
    schemes : list, default=None
        The settings to try beside the unweighted baseline. An item is a scheme's name,
        a dict or grid of :class:`SampleWeightedClassifier` parameters,
        ``"under_bagging"``, either of these two classifiers with ``estimator=None``,
        or a sampler from imbalanced-learn. None is
        ``[*scheme_grid(y), "under_bagging"]``.
    cv : int, splitter or iterable, default=5
        The folds. An int means shuffled, stratified folds, which do not split
        duplicates or `groups`. With a time, it means forward folds: each tests one
        period and trains on the periods before it. Pass a :class:`ForwardSplit` for
        calendar periods or a label delay.
    groups, time : array-like of shape (n_samples,) or column name, default=None
        As in the estimators' `fit`: for the folds, and for models that use them.
    scoring : str or callable, default=None
        The main score, as in scikit-learn; None is the average precision of the
        minority class, or with three or more classes its mean over all of them.
    n_jobs : int, default=None
        The number of fits to run in parallel.
    verbose : int, default=0
        Whether to show a progress bar.

    Returns
    -------
    Comparison
        The results. A setting that failed has its error in its row.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from sklearn.linear_model import LogisticRegression
    >>> X, y = make_classification(1000, weights=[0.9], flip_y=0, random_state=0)
    >>> result = compare({"linear": LogisticRegression()}, X, y, schemes=["ins"])
    >>> result.summary()["weight_ratio"].round().to_dict()
    {('linear', 'none'): 1.0, ('linear', 'ins'): 9.0}
    """
    kinds = collect_declared_kinds(estimators)
    data = make_training_set(
        convert_to_table(X), make_target(y), groups, time, {}, kinds
    )
    target = data.target
    if not (scoring is None or isinstance(scoring, str) or callable(scoring)):
        raise TypeError(f"scoring must be one name or callable; got {scoring!r}.")
    scorer = get_scorer(scoring)
    if schemes is None:
        schemes = [*scheme_grid(target.codes), UNDER_BAGGING]
    candidates = make_candidates(estimators, schemes)
    folds = _make_evaluation_folds(cv, data)

    tasks = list(product(candidates, range(len(folds))))
    use_jackknife = len(folds) == 1
    fold_results = Parallel(n_jobs)(
        delayed(evaluate_fold)(
            candidates[key], data, folds[fold], scorer, use_jackknife
        )
        for key, fold in tqdm(tasks, unit="fit", disable=not verbose)
    )
    results = {}
    errors = {}
    for (key, fold), result in zip(tasks, fold_results, strict=True):
        results[*key, fold] = result
        if "error" in result:
            errors[key] = result["error"]
    if errors:
        warn_at_caller(
            f"{len(errors)} of {len(candidates)} settings failed; see the 'error' "
            f"column of summary(). The first error: {next(iter(errors.values()))}",
            FitFailedWarning,
        )

    group_codes = encode_groups(data.groups, len(target.codes))
    score_name = _get_score_name(scoring, target)
    return Comparison(results, target, group_codes, folds, score_name)


def _make_evaluation_folds(cv: Any, data: TrainingSet) -> list[tuple[NDArray, NDArray]]:
    """Return the folds of `cv`; forward folds if it is an int and there is a time."""
    split_groups = find_split_groups(data, later_only=True)
    if is_fold_count(cv) and data.time and split_groups.blocks is not None:
        return make_forward_folds(
            cv, data.time.values, data.target, split_groups.groups
        )
    return make_folds(cv, data, split_groups)


def _get_score_name(scoring: Any, target: Target) -> str:
    if scoring is not None:
        return scoring if isinstance(scoring, str) else "score"
    if len(target.classes) > 2:
        return "mean average precision over the classes"
    return f"average precision of class {target.classes[target.minority_class]}"
