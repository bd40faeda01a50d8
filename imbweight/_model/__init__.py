"""The fitted model: ensembles of members, calibration steps and decision rules."""

from .attribution import ZERO_RISK, Attribution, concatenate_attributions
from .ensemble import (
    Ensemble,
    check_background,
    get_member_sources,
    make_column_weights,
)
from .fitted_model import FittedModel
from .layers import (
    compute_rounding_error,
    find_bagger,
    find_fitted_model,
    get_layers,
    select_fitted_columns,
    unwrap_estimator,
)
from .migrations import migrate_bagging_state
from .predictors import map_row_blocks, restore_estimator, save_estimator
from .rules import MinimumCost, Rule, Threshold
from .steps import (
    MAX_LOG_ODDS,
    Curves,
    LinearMap,
    LogScores,
    Normalization,
    PeriodShift,
    PriorShift,
    Smoothing,
    Softmax,
    Step,
    apply_steps,
    assume_later_rows,
    compute_one_vs_rest_log_odds,
)
from .training_summary import BaggingRecord, TrainingSummary

__all__ = [
    "MAX_LOG_ODDS",
    "ZERO_RISK",
    "Attribution",
    "BaggingRecord",
    "Curves",
    "Ensemble",
    "FittedModel",
    "LinearMap",
    "LogScores",
    "MinimumCost",
    "Normalization",
    "PeriodShift",
    "PriorShift",
    "Rule",
    "Smoothing",
    "Softmax",
    "Step",
    "Threshold",
    "TrainingSummary",
    "apply_steps",
    "assume_later_rows",
    "check_background",
    "compute_one_vs_rest_log_odds",
    "compute_rounding_error",
    "concatenate_attributions",
    "find_bagger",
    "find_fitted_model",
    "get_layers",
    "get_member_sources",
    "make_column_weights",
    "map_row_blocks",
    "migrate_bagging_state",
    "restore_estimator",
    "save_estimator",
    "select_fitted_columns",
    "unwrap_estimator",
]
