"""Convert an encoding, its scaling and its column profiles from saved format 3."""

from typing import Any

from numpy.typing import NDArray

from .._parsing import migrate_parser
from .categorical import CategoricalFeatures, UnseenLevelImputer
from .crosses import CrossFeatures
from .encoding import Encoding
from .feature import ColumnFeature
from .free_text import TextFeatures
from .numeric import (
    ArithmeticFeatures,
    CyclicFeatures,
    Factor,
    NumericFeatures,
    SentinelFeatures,
)
from .profiles import ColumnProfiles
from .scaling import Scaling

# In format 3, a factor with more edges than this had one on each side of each value.
_MAX_QUANTILE_EDGES = 17


def migrate_encoding(saved: dict[str, Any]) -> Encoding:
    """Return the encoding that was saved as this dict."""
    imputer = saved["imputation"]
    return Encoding(
        parsers=[migrate_parser(parser) for parser in saved["readers"]],
        features=[_migrate_feature(feature) for feature in saved["features"]],
        fill_values=saved["fillings"],
        missing_fractions=saved["blank_shares"],
        ignored=saved["ignored"],
        imputer=imputer and _migrate_imputer(imputer),
    )


def migrate_scaling(saved: dict[str, Any]) -> Scaling:
    """Return the scaling that was saved as this dict."""
    return Scaling(
        scaled=saved["scaled"],
        fill_values=saved["filling"],
        lower_bounds=saved["low"],
        upper_bounds=saved["high"],
        centers=saved["centre"],
        scales=saved["spread"],
        indicator_features=saved["flagged"],
        indicator_values=saved["flag_values"],
    )


def migrate_profiles(saved: dict[str, Any]) -> ColumnProfiles:
    """Return the column profiles that were saved as this dict."""
    return ColumnProfiles(
        encoding=migrate_encoding(saved["encoding"]),
        edges=saved["edges"],
        counts=saved["counts"],
        time_column=saved["time_column"],
        leaking_columns=saved["giveaways"],
        lagged_columns=[],
    )


def _migrate_imputer(saved: dict[str, Any]) -> UnseenLevelImputer:
    return UnseenLevelImputer(
        imputed_features=saved["imputed"],
        count_features=saved["counts"],
        predictor_features=saved["predictors"],
        lower_bounds=saved["low"],
        upper_bounds=saved["high"],
        fill_values=saved["filling"],
        coefficients=saved["slopes"],
        intercepts=saved["intercepts"],
    )


def _migrate_factor(column: int, n_levels: int, edges: NDArray | None) -> Factor:
    if edges is None:
        cardinality = n_levels - 1
    else:
        cardinality = len(edges) // 2 if len(edges) > _MAX_QUANTILE_EDGES else 0
    return Factor(column, n_levels, edges, cardinality)


def _migrate_feature(saved: dict[str, Any]) -> ColumnFeature:
    match saved["imbweight class"]:
        case "Numbers":
            return NumericFeatures(
                columns=saved["columns"],
                offsets=saved["offsets"],
                scales=saved["scales"],
            )
        case "SpecialCodes":
            return SentinelFeatures(columns=saved["columns"], sentinels=saved["codes"])
        case "Ratios":
            return ArithmeticFeatures(
                left_columns=saved["left"],
                right_columns=saved["right"],
                is_ratio=saved["is_ratio"],
            )
        case "Crosses":
            return CrossFeatures(
                factors=[_migrate_factor(*factor) for factor in saved["factors"]],
                strides=saved["strides"],
                offsets=saved["offsets"],
                keys=saved["keys"],
                lookup_table=saved["table"],
                suffixes=saved["labels"],
            )
        case "Cycles":
            return CyclicFeatures(
                columns=saved["columns"], units=saved["units"], periods=saved["periods"]
            )
        case "Levels":
            return CategoricalFeatures(
                columns=saved["columns"],
                offsets=saved["starts"],
                lookup_table=saved["table"],
                suffixes=saved["labels"],
            )
        case "Words":
            return TextFeatures(
                columns=saved["columns"],
                column_names=saved["column_names"],
                vocabularies=saved["vocabularies"],
                log_odds=saved["log_odds"],
                class_labels=saved["labels"],
            )
    raise ValueError(f"Unknown saved feature type {saved['imbweight class']!r}.")
