"""Read the trees of XGBoost and LightGBM models from their documented formats."""

import json
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray
from scipy.special import logit

from ..._meta import LIGHTGBM, XGBOOST, get_library
from .forest import Tree

# LightGBM treats values of this magnitude or less as zero.
_LIGHTGBM_ZERO = float(np.float32(1e-35))
# XGBoost clips a binary `base_score` to at least this distance from 0 and 1.
_XGBOOST_MIN_BASE_SCORE = np.float32(1e-6)


class BoostedTrees(NamedTuple):
    """A model whose logits are `intercepts` plus the sum of its trees.

    Attributes
    ----------
    trees : list of Tree
        Tree ``i`` adds to logit ``i % n_logits``.
    intercepts : ndarray of shape (n_logits,)
        Two classes have one logit.
    dtype : dtype
        The precision in which the library compares features with thresholds.
    """

    trees: list[Tree]
    intercepts: NDArray
    dtype: DTypeLike


def read_booster(model: Any) -> BoostedTrees | None:
    """Return the trees of `model`, or None if it is not a sum of numeric trees."""
    class_name = type(model).__name__
    if get_library(model) is XGBOOST and class_name == "XGBClassifier":
        return _read_xgboost(model)
    if get_library(model) is LIGHTGBM and class_name == "LGBMClassifier":
        return _read_lightgbm(model)
    return None


def _read_xgboost(model: Any) -> BoostedTrees | None:
    learner = json.loads(model.get_booster().save_raw("json"))["learner"]
    booster = learner["gradient_booster"]
    n_classes = len(model.classes_)
    objective = "binary:logistic" if n_classes == 2 else "multi:softprob"
    if not (
        booster["name"] == "gbtree"
        and "weight_drop" not in booster["model"]
        and learner["objective"]["name"] == objective == model.objective
        and (model.missing is None or np.isnan(model.missing))
        and "c" not in learner["feature_types"]
    ):
        return None
    n_logits = 1 if n_classes == 2 else n_classes
    dumps = booster["model"]["trees"]
    has_scalar_leaves = all(
        dump["tree_param"]["size_leaf_vector"] in ("0", "1")
        and dump["tree_param"]["num_deleted"] == "0"
        for dump in dumps
    )
    trees_per_round = np.diff(booster["model"]["iteration_indptr"])
    if not has_scalar_leaves or set(trees_per_round) != {n_logits}:
        return None
    n_rounds = int(learner["attributes"].get("best_iteration", len(dumps))) + 1
    trees = [_read_xgboost_tree(dump) for dump in dumps[: n_rounds * n_logits]]

    base_score = json.loads(learner["learner_model_param"]["base_score"])
    intercepts = np.resize(np.float32(base_score), n_logits)
    if n_classes == 2:
        bounds = _XGBOOST_MIN_BASE_SCORE, 1 - _XGBOOST_MIN_BASE_SCORE
        intercepts = logit(intercepts.clip(*bounds))
    return BoostedTrees(trees, intercepts.astype(np.float64), np.float32)


def _read_xgboost_tree(dump: dict[str, Any]) -> Tree:
    # This field holds the threshold at a split, and the value at a leaf.
    conditions = np.array(dump["split_conditions"], dtype=np.float32)
    return Tree(
        left=np.array(dump["left_children"]),
        right=np.array(dump["right_children"]),
        feature=np.array(dump["split_indices"]),
        # XGBoost goes left if ``x < condition``.
        threshold=np.nextafter(conditions, -np.inf).astype(np.float64),
        missing_right=np.array(dump["default_left"]) == 0,
        value=conditions.astype(np.float64)[:, None],
        cover=np.array(dump["sum_hessian"], dtype=np.float64),
    )


def _read_lightgbm(model: Any) -> BoostedTrees | None:
    # The text format ends at the best iteration, as `predict` does.
    text = model.booster_.model_to_string().partition("\nend of trees")[0]
    header, *dumps = (
        dict(line.partition("=")[::2] for line in section.splitlines())
        for section in text.split("\nTree=")
    )
    n_classes = len(model.classes_)
    is_binary = n_classes == 2
    objective = "binary sigmoid:1" if is_binary else f"multiclass num_class:{n_classes}"
    if (
        header.get("objective") != objective
        or "average_output" in header
        or any("pred_early_stop" in name for name in model.get_params())
        or model.booster_.pandas_categorical
    ):
        return None
    trees = [tree for tree in map(_read_lightgbm_tree, dumps) if tree is not None]
    if not trees or len(trees) < len(dumps):
        return None
    return BoostedTrees(trees, np.zeros(1 if is_binary else n_classes), np.float64)


def _read_lightgbm_tree(dump: dict[str, str]) -> Tree | None:
    def parse_field(name: str, dtype: DTypeLike = np.float64) -> NDArray:
        return np.array(dump.get(name, "").split(), dtype=dtype)

    decision_type = parse_field("decision_type", int)
    is_categorical = decision_type & 1 > 0
    is_default_left = decision_type & 2 > 0
    # 0: no value is missing, and NaN is read as 0; 1: zero is missing; 2: NaN is.
    missing_type = decision_type >> 2
    is_linear = dump.get("is_linear", "0") != "0"
    if is_linear or is_categorical.any() or np.any(missing_type == 1):
        return None
    threshold = parse_field("threshold")
    # A value equal to this threshold is read as zero, and so goes right.
    threshold[threshold == -_LIGHTGBM_ZERO] = np.nextafter(-_LIGHTGBM_ZERO, -1)
    missing_right = np.where(missing_type, ~is_default_left, threshold < 0)

    # The splits are numbered first, then the leaves.
    leaf_values = parse_field("leaf_value")
    n_splits = len(decision_type)
    leaf_padding = np.full(len(leaf_values), -1)
    leaf_counts = parse_field("leaf_count") if n_splits else np.ones(1)

    def parse_children(name: str) -> NDArray:
        # The dump writes leaf i as -i - 1.
        nodes = parse_field(name, int)
        return np.r_[np.where(nodes < 0, n_splits - nodes - 1, nodes), leaf_padding]

    return Tree(
        left=parse_children("left_child"),
        right=parse_children("right_child"),
        feature=np.r_[parse_field("split_feature", int), leaf_padding],
        threshold=np.r_[threshold, leaf_padding],
        missing_right=np.r_[missing_right, np.zeros(len(leaf_values), dtype=bool)],
        value=np.r_[np.zeros(n_splits), leaf_values][:, None],
        cover=np.r_[parse_field("internal_count"), leaf_counts],
    )
