"""Apply a sampler, which is any object with `fit_resample`, to any container."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.utils import Tags, get_tags
from sklearn.utils.metaestimators import available_if

from .._data import convert_from_pandas, convert_to_pandas, take_rows
from .cloning import clone_estimator


def apply_sampler(sampler: Any, X: Any, y: NDArray) -> tuple[Any, NDArray]:
    """Call `fit_resample`, and return the resampled rows in X's type of container."""
    # imbalanced-learn supports no dataframes other than those of pandas.
    sampler_input = convert_to_pandas(X)
    X_resampled, y_resampled = sampler.fit_resample(sampler_input, y)
    if sampler_input is X:
        return X_resampled, y_resampled
    indices = getattr(sampler, "sample_indices_", None)
    if indices is not None:
        # Selecting from X preserves its dtypes. It is valid only if the sampler has not
        # modified the rows, as RandomOverSampler does with `shrinkage`.
        selected = take_rows(sampler_input, indices).reset_index(drop=True)
        if selected.equals(X_resampled.reset_index(drop=True)):
            return take_rows(X, indices), y_resampled
    return convert_from_pandas(X_resampled, X), y_resampled


class ResampledClassifier(ClassifierMixin, MetaEstimatorMixin, BaseEstimator):
    """A classifier that is fitted on resampled rows, and predicts without resampling.

    Parameters
    ----------
    estimator : classifier
        The model to fit.
    sampler : object
        An object with a `fit_resample` method.
    """

    def __init__(self, estimator: Any, sampler: Any) -> None:
        self.estimator = estimator
        self.sampler = sampler

    def fit(self, X: Any, y: NDArray) -> Self:
        """Resample the rows, and fit a clone of the estimator on them."""
        X, y = apply_sampler(clone(self.sampler), X, y)
        self.estimator_ = clone_estimator(self.estimator).fit(X, y)
        self.classes_ = np.asarray(self.estimator_.classes_)
        return self

    def predict(self, X: Any) -> NDArray:
        """Return the estimator's predicted labels."""
        return self.estimator_.predict(X)

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))
    def predict_proba(self, X: Any) -> NDArray:
        """Return the estimator's probabilities."""
        return self.estimator_.predict_proba(X)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))
    def decision_function(self, X: Any) -> NDArray:
        """Return the estimator's decision function."""
        return self.estimator_.decision_function(X)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags = get_tags(self.estimator).input_tags
        return tags
