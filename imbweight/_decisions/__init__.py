"""Functions on arrays: class weights, priors, costs and thresholds."""

from .binary_metrics import (
    SCORES,
    Ranking,
    compute_margin_of_error,
    compute_row_log_losses,
    compute_score_intervals,
    count_minority_groups,
    count_risks,
    sum_by_group,
)
from .class_weights import Scheme, compute_class_weights, is_unweighted, resolve_scheme
from .costs import Costs, validate_costs
from .prior_estimation import estimate_prior
from .priors import (
    check_positive,
    check_proba,
    check_sums_to_one,
    compute_finite_log_odds,
    correct_for_sampling,
    correct_proba,
)
from .schemes import class_weights, compute_row_weights, sample_weights, scheme_grid
from .score_transfer import transfer_scores
from .thresholds import METRICS, ThresholdChoice, choose_threshold, combine_choices
from .trials import ScoredRows

__all__ = [
    "METRICS",
    "SCORES",
    "Costs",
    "Ranking",
    "Scheme",
    "ScoredRows",
    "ThresholdChoice",
    "check_positive",
    "check_proba",
    "check_sums_to_one",
    "choose_threshold",
    "class_weights",
    "combine_choices",
    "compute_class_weights",
    "compute_finite_log_odds",
    "compute_margin_of_error",
    "compute_row_log_losses",
    "compute_row_weights",
    "compute_score_intervals",
    "correct_for_sampling",
    "correct_proba",
    "count_minority_groups",
    "count_risks",
    "estimate_prior",
    "is_unweighted",
    "resolve_scheme",
    "sample_weights",
    "scheme_grid",
    "sum_by_group",
    "transfer_scores",
    "validate_costs",
]
