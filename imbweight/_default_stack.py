"""The baggers of the default stack, sized to the training set."""

from collections.abc import Collection

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.linear_model import LogisticRegression

from ._data import TrainingSet
from ._under_bagging import UnderBaggingCalibratedClassifier

# With fewer minority rows than this, members are cheap and have a high variance, so
# their number is multiplied, by at most `_MAX_SIZE_MULTIPLIER`.
_SMALL_MINORITY_COUNT = 400
_MAX_SIZE_MULTIPLIER = 4
_BOOSTING_ROUNDS = 120
_LEARNING_RATE = 0.08
_MAX_LEAVES = 31
# With over two classes a round adds one tree per class. The rounds are divided by
# n_classes / 2, up to this factor, which bounds the number of trees. The learning rate
# and the leaf count are multiplied by it, which preserves each class's capacity.
_MAX_CLASS_COUNT_FACTOR = 12
_MAX_LEARNING_RATE = 0.5
_L2_PENALTY = 5.0


def make_default_baggers(
    data: TrainingSet | None = None, overridden: Collection[str] = ()
) -> dict[str, UnderBaggingCalibratedClassifier]:
    """Return the unfitted baggers of the default stack, by name.

    Parameters
    ----------
    data : TrainingSet or None, default=None
        What to size the baggers to. None is a large table with two classes.
    overridden : collection of str, default=()
        The names of the parameters that the caller will set afterwards.
    """
    size_multiplier = 1.0
    n_classes = 2
    if data is not None:
        class_sizes = np.bincount(data.target.codes)
        n_classes = len(class_sizes)
        minority_count = class_sizes.sum() - class_sizes.max()
        size_multiplier = float(
            np.clip(_SMALL_MINORITY_COUNT / minority_count, 1, _MAX_SIZE_MULTIPLIER)
        )
    is_sparse = data is not None and data.table.is_sparse
    booster = _make_booster(n_classes, is_sparse)
    linear = _make_logistic_regression("linear__estimator__C" in overridden)
    # Boosters and linear models gain from larger bags. With over two classes the bags
    # hold most rows, so a second linear member for each fold would add nothing.
    linear_count = 10 if n_classes == 2 else 5
    return {
        "trees": UnderBaggingCalibratedClassifier(None, round(100 * size_multiplier)),
        "boosters": UnderBaggingCalibratedClassifier(
            booster, round(5 * size_multiplier), sampling_strategy=1 / 16
        ),
        "linear": UnderBaggingCalibratedClassifier(
            linear, round(linear_count * size_multiplier), sampling_strategy=1 / 8
        ),
    }


def _make_booster(n_classes: int, is_sparse: bool) -> BaseEstimator:
    """Return the XGBoost member, with about the same cost for any class count."""
    from xgboost import XGBClassifier

    class_count_factor = min(n_classes / 2, _MAX_CLASS_COUNT_FACTOR)
    booster = XGBClassifier(
        n_estimators=round(_BOOSTING_ROUNDS / class_count_factor),
        learning_rate=min(_LEARNING_RATE * class_count_factor, _MAX_LEARNING_RATE),
        grow_policy="lossguide",
        max_leaves=round(_MAX_LEAVES * class_count_factor),
        max_depth=10,
        min_child_weight=0.3,
        colsample_bynode=0.8,
        # In a sparse matrix, an explicit zero must equal an absent entry.
        missing=0 if is_sparse else np.nan,
        n_jobs=1,  # The stack's n_jobs parallelizes over members instead.
    )
    if n_classes > 2:
        # Split evaluation dominates the time of trees with many leaves.
        booster.set_params(grow_policy="depthwise", colsample_bynode=0.5, max_bin=64)
    return booster


def _make_logistic_regression(is_c_overridden: bool) -> LogisticRegression:
    """Return the linear member, with the same penalty on every scikit-learn version.

    scikit-learn 1.10 deprecates ``C`` in favour of ``alpha = 1 / C``, and raises if
    both are set.
    """
    estimator = LogisticRegression(solver="lbfgs", tol=1e-3, max_iter=1000)
    if "alpha" in estimator.get_params() and not is_c_overridden:
        return estimator.set_params(alpha=_L2_PENALTY)
    return estimator.set_params(C=1 / _L2_PENALTY)
