"""Estimator factories and test doubles."""

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression

from imbweight import (
    MinimumCostClassifier,
    PriorShiftClassifier,
    SampleWeightedClassifier,
    TargetThresholdClassifier,
    UnderBaggingCalibratedClassifier,
)


def make_bagger(estimator=None, n_estimators=10, **params):
    params.setdefault("random_state", 0)
    return UnderBaggingCalibratedClassifier(estimator, n_estimators, **params)


def _make_wrapper_factory(wrapper, **params):
    def make_wrapper(estimator=None):
        return wrapper(
            LogisticRegression() if estimator is None else estimator, **params
        )

    return make_wrapper


LEARNERS = {"weighted": SampleWeightedClassifier, "bagger": make_bagger}
WRAPPERS = LEARNERS | {
    "cost": _make_wrapper_factory(MinimumCostClassifier),
    "threshold": _make_wrapper_factory(TargetThresholdClassifier, cv=3),
    "shift": _make_wrapper_factory(PriorShiftClassifier),
}


class Recorder(ClassifierMixin, BaseEstimator):
    """Records the arguments of `fit`, and scores rows by their last column."""

    def fit(self, X, y, sample_weight=None, groups=None, extra=None):
        self.X_, self.y_, self.weights_ = X, y, sample_weight
        self.groups_, self.extra_ = groups, extra
        self.classes_ = np.unique(y)
        return self

    def predict_proba(self, X):
        risk = (1 + np.tanh(np.asarray(X)[:, -1].astype(float))) / 2
        n_other_classes = len(self.classes_) - 1
        return np.c_[
            np.tile((1 - risk) / n_other_classes, (n_other_classes, 1)).T, risk
        ]

    def predict(self, X):
        return self.classes_[self.predict_proba(X).argmax(axis=1)]


class UnweightedRecorder(Recorder):
    def fit(self, X, y, extra=None):
        return super().fit(X, y, extra=extra)


def prepend_row_indices(X):
    """Return X with the row indices as its first column."""
    return np.c_[np.arange(len(X)), X]


def get_fitted_row_indices(recorder):
    return recorder.X_[:, 0].astype(int)


BY_LAST_COLUMN = FrozenEstimator(Recorder().fit(None, [0, 1]))
