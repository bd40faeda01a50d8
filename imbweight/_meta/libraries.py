"""The parameter names of the boosting libraries. This module imports none of them.

Tests compare these tables with each installed library's own list of parameters.
"""

from dataclasses import dataclass


@dataclass(frozen=True, eq=False)
class Library:
    """The parameters of a boosting library that this package inspects.

    Attributes
    ----------
    package : str
        The name of the top-level package.
    aliases : dict of str to tuple of str
        All names of each parameter that has several, or whose name differs between
        libraries. The first name is the one to set if the user has set none.
    column_params : tuple of str
        The constructor and fit parameters that refer to columns by name or index.
    """

    package: str
    aliases: dict[str, tuple[str, ...]]
    column_params: tuple[str, ...]


XGBOOST = Library(
    "xgboost",
    aliases={
        "random_state": ("random_state", "seed"),
        "n_jobs": ("n_jobs", "nthread"),
    },
    column_params=(
        "feature_types",
        "feature_weights",
        "interaction_constraints",
        "monotone_constraints",
    ),
)

LIGHTGBM = Library(
    "lightgbm",
    aliases={
        "random_state": ("random_state", "random_seed", "seed"),
        "n_jobs": ("n_jobs", "nthread", "nthreads", "num_thread", "num_threads"),
        "early_stopping_rounds": (
            "early_stopping_rounds",
            "early_stopping",
            "early_stopping_round",
            "n_iter_no_change",
        ),
        "num_leaves": (
            "num_leaves",
            "max_leaf",
            "max_leaf_nodes",
            "max_leaves",
            "num_leaf",
        ),
        "linear_tree": ("linear_tree", "linear_trees"),
        "is_unbalance": ("is_unbalance", "unbalance", "unbalanced_sets"),
        "pos_bagging_fraction": (
            "pos_bagging_fraction",
            "pos_bagging",
            "pos_sub_row",
            "pos_subsample",
        ),
        "neg_bagging_fraction": (
            "neg_bagging_fraction",
            "neg_bagging",
            "neg_sub_row",
            "neg_subsample",
        ),
        "monotone_constraints": (
            "monotone_constraints",
            "mc",
            "monotone_constraint",
            "monotonic_cst",
        ),
        "categorical_feature": (
            "categorical_feature",
            "cat_column",
            "cat_feature",
            "categorical_column",
            "categorical_features",
        ),
        "feature_contri": (
            "feature_contri",
            "fc",
            "feature_contrib",
            "feature_penalty",
            "fp",
        ),
        "forcedsplits_filename": (
            "forcedsplits_filename",
            "forced_splits",
            "forced_splits_file",
            "forced_splits_filename",
            "fs",
        ),
        "ignore_column": ("ignore_column", "blacklist", "ignore_feature"),
    },
    column_params=(
        "categorical_feature",
        "cegb_penalty_feature_coupled",
        "cegb_penalty_feature_lazy",
        "feature_contri",
        "feature_name",
        "forcedbins_filename",
        "forcedsplits_filename",
        "ignore_column",
        "interaction_constraints",
        "max_bin_by_feature",
        "monotone_constraints",
    ),
)

CATBOOST = Library(
    "catboost",
    aliases={
        "random_state": ("random_seed", "random_state"),
        "n_jobs": ("thread_count",),
        "early_stopping_rounds": ("early_stopping_rounds", "od_wait"),
        "loss_function": ("loss_function", "objective"),
    },
    column_params=(
        "cat_features",
        "column_description",
        "embedding_features",
        "feature_weights",
        "first_feature_use_penalties",
        "fixed_binary_splits",
        "ignored_features",
        "input_borders",
        "monotone_constraints",
        "per_feature_ctr",
        "per_float_feature_quantization",
        "per_object_feature_penalties",
        "text_features",
        "text_processing",
    ),
)

LIBRARIES = (XGBOOST, LIGHTGBM, CATBOOST)

# The column parameters of all other estimators, such as scikit-learn's trees.
SKLEARN_COLUMN_PARAMS = ("categorical_features", "interaction_cst", "monotonic_cst")
