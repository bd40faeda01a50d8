"""Tables and plots. They need the ``report`` extra: pandas and matplotlib."""

from .calibration_table import calibration_report
from .compare.result import Comparison
from .compare.run import compare
from .description import describe
from .displays.decision_curve import DecisionCurveDisplay
from .displays.reliability import ReliabilityDisplay
from .displays.tradeoff import TradeoffDisplay
from .drift import drift_report
from .explanation import explain

__all__ = [
    "Comparison",
    "DecisionCurveDisplay",
    "ReliabilityDisplay",
    "TradeoffDisplay",
    "calibration_report",
    "compare",
    "describe",
    "drift_report",
    "explain",
]
