"""Inspect, clone and fit third-party estimators."""

from .cloning import SEED_LIMIT, SeededCloner, clone_estimator, contains_catboost
from .column_checks import (
    check_column_parameters,
    find_column_parameter,
    report_non_numeric_columns,
)
from .fitter import EstimatorFitter, FitInput, make_fitter
from .introspection import (
    accepts_dicts,
    accepts_raw_tables,
    are_probabilities,
    check_classifier,
    check_learner,
    check_supports_proba,
    get_last_step,
    get_learners,
    get_library,
    get_param,
    has_decision_rule,
    has_folds,
    is_enabled,
    is_estimator,
    is_frozen,
    is_imbweight_estimator,
    iter_components,
    supports_proba,
    uses_category_dtypes,
)
from .libraries import CATBOOST, LIGHTGBM, XGBOOST
from .library_models import (
    get_max_depth,
    has_contributions,
    predict_logit_contributions,
)
from .rebalancing import (
    check_not_rebalanced,
    check_proba_not_rebalanced,
    find_rebalancing,
)
from .responses import (
    get_class_order,
    predict_class_scores,
    predict_decision_values,
    predict_labels,
    predict_probabilities,
)
from .routing import set_weight_request
from .samplers import ResampledClassifier, apply_sampler
from .threads import compute_threads_per_worker, get_thread_count

__all__ = [
    "CATBOOST",
    "LIGHTGBM",
    "SEED_LIMIT",
    "XGBOOST",
    "EstimatorFitter",
    "FitInput",
    "ResampledClassifier",
    "SeededCloner",
    "accepts_dicts",
    "accepts_raw_tables",
    "apply_sampler",
    "are_probabilities",
    "check_classifier",
    "check_column_parameters",
    "check_learner",
    "check_not_rebalanced",
    "check_proba_not_rebalanced",
    "check_supports_proba",
    "clone_estimator",
    "compute_threads_per_worker",
    "contains_catboost",
    "find_column_parameter",
    "find_rebalancing",
    "get_class_order",
    "get_last_step",
    "get_learners",
    "get_library",
    "get_max_depth",
    "get_param",
    "get_thread_count",
    "has_contributions",
    "has_decision_rule",
    "has_folds",
    "is_enabled",
    "is_estimator",
    "is_frozen",
    "is_imbweight_estimator",
    "iter_components",
    "make_fitter",
    "predict_class_scores",
    "predict_decision_values",
    "predict_labels",
    "predict_logit_contributions",
    "predict_probabilities",
    "report_non_numeric_columns",
    "set_weight_request",
    "supports_proba",
    "uses_category_dtypes",
]
