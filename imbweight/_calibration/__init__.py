"""Fit the steps that map the members' mean scores to calibrated probabilities."""

from .calibrator import Calibrator, fit_multinomial, select_scored_rows
from .curve import fit_curve
from .periods import Periods
from .sample import (
    CalibrationSample,
    OutOfBagScores,
    WeightedSampler,
    compute_inclusion_probabilities,
    sample_uniformly,
)

__all__ = [
    "CalibrationSample",
    "Calibrator",
    "OutOfBagScores",
    "Periods",
    "WeightedSampler",
    "compute_inclusion_probabilities",
    "fit_curve",
    "fit_multinomial",
    "sample_uniformly",
    "select_scored_rows",
]
