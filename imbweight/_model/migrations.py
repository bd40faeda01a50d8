"""Convert the state of a bagger or a stack from saved formats 1 to 3.

Each format is first converted to the next one, as plain data, so only the conversion
from format 3 depends on the current classes.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import get_minority_class
from .._encoding import migrate_profiles
from .ensemble_migration import migrate_ensemble
from .fitted_model import FittedModel
from .rules import Rule
from .steps import (
    Curves,
    LinearMap,
    LogScores,
    Normalization,
    PriorShift,
    Smoothing,
    Softmax,
    Step,
)
from .training_summary import BaggingRecord, TrainingSummary

State = dict[str, Any]


def migrate_bagging_state(state: State) -> State:
    """Return the current attributes of a bagger or a stack, fitted or not."""
    # These formats store no version number, so each is identified by one of its keys.
    if "_floor" in state:
        state = _convert_format_1_to_2(state)
    if "_calibrator" in state:
        state = _convert_format_2_to_3(state)
    if "_steps" in state:
        state = _convert_format_3(state)
    return {"encoder": "auto", "monotonic_cst": None} | state


def _convert_format_3(state: State) -> State:
    """Format 3 stores the parts of the fitted model as separate attributes."""
    steps = [_migrate_step(step) for step in state.pop("_steps")]
    summary = state.pop("_summary")
    model = FittedModel(
        steps=steps,
        rule=Rule(),
        minority_class=state.pop("_rare_class"),
        summary=summary and _migrate_summary(summary),
    )
    if "named_estimators_" in state:
        del state["weights_"]
        baggers = dict(state.pop("named_estimators_"))
        return state | {"_model_": model, "_baggers_": baggers}

    record = BaggingRecord(
        calibration=state.pop("calibration_"),
        sampling_rates=state.pop("sampling_rates_"),
        bags=state.pop("estimators_samples_", None),
        oob_proba=state.pop("oob_decision_function_", None),
        oob_roc_auc=state.pop("oob_roc_auc_", None),
    )
    slopes = state.pop("calibration_slope_")
    intercepts = state.pop("calibration_intercept_")
    if record.calibration == "oob":
        steps[1] = LinearMap(slopes[None], intercepts, record.sampling_rates[None])
    # Release 0.3.0 predicts with `estimators_`, which users could edit.
    saved_ensemble = state.pop("_ensemble") | {
        "members": list(state.pop("estimators_"))
    }
    del state["calibration_curves_"], state["hard_share_"]
    ensembles = [migrate_ensemble(saved_ensemble)]
    model = replace(model, ensembles=ensembles, steps=steps, record=record)
    return state | {"_model_": model}


def _migrate_step(saved: State) -> Step:
    match saved["imbweight class"]:
        case "Smoothing":
            return Smoothing(saved["amounts"])
        case "Evidence":
            return LogScores(saved["smoothing"], saved["margin_scales"])
        case "LinearMap":
            # The offsets include the correction for the sampling rates.
            slopes = saved["slopes"]
            return LinearMap(slopes, saved["offsets"], np.ones(slopes.shape))
        case "Softmax":
            return Softmax()
        case "Curves":
            return Curves(saved["curves"])
        case "Normalisation":
            return Normalization(saved["class_shares"])
        case "PriorShift":
            return PriorShift(saved["rates"])
    raise ValueError(f"Unknown saved step type {saved['imbweight class']!r}.")


def _migrate_summary(saved: State) -> TrainingSummary:
    return TrainingSummary(
        held_out_by=saved["held_out_by"],
        n_rows=saved["n_rows"],
        n_events=saved["n_events"],
        fingerprint=saved["fingerprint"],
        profiles=saved["profiles"] and migrate_profiles(saved["profiles"]),
        scores=saved["scores"],
        risk_counts=saved["risk_counts"],
        importances=saved["importances"],
        constraints=saved["constraints"],
        inferences=[],
    )


def _convert_format_1_to_2(state: State) -> State:
    """Format 1 has no calibration curves, no encoding and no hard-round weight."""
    rates = state["sampling_rates_"][None]
    calibrator = {
        "rates": rates,
        "smoothing": state.pop("_floor") * np.ones(rates.shape),
        "margin_scales": np.array([state.pop("_margin_scale") or 0]),
        "slopes": state["calibration_slope_"][None],
        "intercepts": state["calibration_intercept_"],
        "curves": None,
        "class_shares": None,
    }
    absent_keys = ["_encoder", "_baselines", "_n_uniform", "calibration_curves_"]
    added = {"_calibrator": calibrator, "hard_share_": 0.0}
    return state | dict.fromkeys(absent_keys) | added


def _convert_format_2_to_3(state: State) -> State:
    """Format 2 stores a calibrator instead of steps, and has no ensemble object."""
    calibrator = state.pop("_calibrator")
    encoder = state.pop("_encoder")
    class_prior = calibrator["class_shares"]
    if class_prior is None:
        class_prior = 1 / calibrator["rates"][0]
    state |= {"_rare_class": get_minority_class(class_prior), "_summary": None}
    # A stack has no `calibration_`, and its baggers have been converted already.
    steps, member_step = _make_steps(calibrator, state.get("calibration_", "oob"))
    state["_steps"] = steps
    if "named_estimators_" in state:
        return state

    is_scaled = encoder and encoder["standard"] is not None
    state["_ensemble"] = {
        "members": list(state["estimators_"]),
        "encoding": encoder and _make_encoding(encoder),
        "scaling": _make_scaling(encoder["standard"]) if is_scaled else None,
        "baselines": state.pop("_baselines"),
        "n_uniform": state.pop("_n_uniform"),
        "hard_share": state["hard_share_"],
        "member_step": member_step,
    }
    return state


def _make_object(class_name: str, **fields: Any) -> State:
    """Return an object as format 3 stores it."""
    return fields | {"imbweight class": class_name}


def _make_steps(
    calibrator: State, calibration: str
) -> tuple[list[State], State | None]:
    """Return the steps of a format 2 calibrator, and any step for each member."""
    rates = calibrator["rates"]
    n_classes = rates.shape[1]
    if calibration != "oob":
        correction = _make_object("PriorShift", rates=rates[0])
        identity = _make_object("PriorShift", rates=np.ones(n_classes))
        steps = [
            _make_object("Smoothing", amounts=calibrator["smoothing"][0]),
            correction if calibration == "rate" else identity,
        ]
        return steps, correction if calibration == "rate_per_member" else None

    slopes = calibrator["slopes"]
    offsets = calibrator["intercepts"] - (slopes * np.log(rates)).sum(axis=0)
    steps = [
        _make_object(
            "Evidence",
            smoothing=calibrator["smoothing"].ravel(),
            margin_scales=calibrator["margin_scales"].repeat(n_classes),
        ),
        _make_object("LinearMap", slopes=slopes, offsets=offsets),
    ]
    if calibrator["curves"] is None:
        steps.append(_make_object("Softmax"))
    else:
        steps.append(_make_object("Curves", curves=calibrator["curves"]))
    class_prior = calibrator["class_shares"]
    if class_prior is not None and n_classes > 2:
        steps.append(_make_object("Normalisation", class_shares=class_prior))
    return steps, None


def _make_encoding(encoder: State) -> State:
    """Return a format 2 encoder as format 3 stores an encoding."""
    date_columns, units, periods = encoder["cycles"].T
    category_columns, starts = encoder["lookups"].T
    features = [
        _make_object(
            "Numbers",
            columns=encoder["numbers"],
            offsets=encoder["offsets"],
            scales=encoder["scales"],
        ),
        _make_object(
            "Cycles", columns=date_columns.astype(np.intp), units=units, periods=periods
        ),
        _make_object(
            "Levels",
            columns=category_columns,
            starts=starts,
            table=encoder["table"],
            labels=[f"feature {index}" for index in range(len(starts))],
        ),
    ]
    n_features = sum(len(feature["columns"]) for feature in features)
    return {
        "readers": encoder["readers"],
        "features": [feature for feature in features if len(feature["columns"])],
        "fillings": np.full(n_features, np.nan, dtype=np.float32),
        "blank_shares": np.ones((2, len(encoder["readers"]))),
        "ignored": {},
        "imputation": None,
    }


def _make_scaling(statistics: NDArray) -> State:
    """Return format 2's per-feature statistics as format 3 stores a scaling."""
    names = ["filling", "low", "high", "centre", "spread"]
    return dict(zip(names, statistics, strict=True)) | {
        "scaled": np.arange(statistics.shape[1]),
        "flagged": np.empty(0, dtype=np.intp),
        "flag_values": np.empty(0, dtype=np.float32),
    }
