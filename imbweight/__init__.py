"""scikit-learn meta-estimators for imbalanced classification."""

from ._decisions import (
    class_weights,
    correct_proba,
    estimate_prior,
    sample_weights,
    scheme_grid,
)
from ._encoding import TableEncoder
from ._history import EntityHistory
from ._inspection import (
    Comparison,
    DecisionCurveDisplay,
    ReliabilityDisplay,
    TradeoffDisplay,
    calibration_report,
    compare,
    describe,
    drift_report,
    explain,
)
from ._lazy import predict_table, sample_table
from ._minimum_cost import MinimumCostClassifier
from ._model.predictors import warm_up
from ._onnx import to_onnx
from ._prior_shift import PriorShiftClassifier
from ._sample_weighted import SampleWeightedClassifier
from ._splitting import ForwardSplit
from ._stacked import StackedUnderBaggingClassifier
from ._target_threshold import TargetThresholdClassifier
from ._under_bagging import UnderBaggingCalibratedClassifier

__version__ = "0.4.0"

__all__ = [
    "Comparison",
    "DecisionCurveDisplay",
    "EntityHistory",
    "ForwardSplit",
    "MinimumCostClassifier",
    "PriorShiftClassifier",
    "ReliabilityDisplay",
    "SampleWeightedClassifier",
    "StackedUnderBaggingClassifier",
    "TableEncoder",
    "TargetThresholdClassifier",
    "TradeoffDisplay",
    "UnderBaggingCalibratedClassifier",
    "calibration_report",
    "class_weights",
    "compare",
    "correct_proba",
    "describe",
    "drift_report",
    "estimate_prior",
    "explain",
    "predict_table",
    "sample_table",
    "sample_weights",
    "scheme_grid",
    "to_onnx",
    "warm_up",
]
