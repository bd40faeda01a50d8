"""Folds, and the groups and time blocks that they must not split."""

from .cross_validation import is_fold_count, make_folds, split_by_groups, split_rows
from .dependence import has_group_effect
from .duplicates import (
    RecurringPatterns,
    expand_counts,
    find_duplicates,
)
from .fingerprint import compute_fingerprint, matches_fingerprint
from .fold_assignment import (
    N_BLOCKS,
    N_FOLDS,
    FoldAssignment,
    SplitGroups,
    assign_folds,
    assign_no_folds,
    cut_into_blocks,
)
from .forward_split import ForwardSplit, make_forward_folds
from .future_rows import clip_late_outliers, replace_times, sample_future_rows
from .inference import (
    Inference,
    find_split_groups,
    infer_row_structure,
    make_training_set,
    resolve_time,
)

__all__ = [
    "N_BLOCKS",
    "N_FOLDS",
    "FoldAssignment",
    "ForwardSplit",
    "Inference",
    "RecurringPatterns",
    "SplitGroups",
    "assign_folds",
    "assign_no_folds",
    "clip_late_outliers",
    "compute_fingerprint",
    "cut_into_blocks",
    "expand_counts",
    "find_duplicates",
    "find_split_groups",
    "has_group_effect",
    "infer_row_structure",
    "is_fold_count",
    "make_folds",
    "make_forward_folds",
    "make_training_set",
    "matches_fingerprint",
    "replace_times",
    "resolve_time",
    "sample_future_rows",
    "split_by_groups",
    "split_rows",
]
