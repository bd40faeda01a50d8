"""Score, explain, export and save the fitted members of each family of estimators."""

from collections.abc import Sequence
from typing import Any

from .boosters import BoostedTreePredictor, BoosterPredictor, is_booster
from .forest import Tree, round_down, warm_up
from .linear import LinearPredictor
from .predictor import Explainer, Predictor, map_row_blocks
from .saving import (
    compact_tree,
    restore_estimator,
    restore_members,
    save_estimator,
    save_members,
)
from .trees import FOREST_TYPES, TreePredictor, is_numeric_tree_model

# In order of precedence.
_FAST_PATHS = (TreePredictor, LinearPredictor, BoostedTreePredictor, BoosterPredictor)


def make_predictor(members: Sequence[Any]) -> Predictor:
    """Return the fastest predictor that reproduces the predictions of `members`."""
    for predictor_type in _FAST_PATHS:
        predictor = predictor_type.from_members(members)
        if predictor is not None:
            return predictor
    return Predictor(members)


__all__ = [
    "FOREST_TYPES",
    "Explainer",
    "Predictor",
    "Tree",
    "compact_tree",
    "is_booster",
    "is_numeric_tree_model",
    "make_predictor",
    "map_row_blocks",
    "restore_estimator",
    "restore_members",
    "round_down",
    "save_estimator",
    "save_members",
    "warm_up",
]
