"""Prepare the inputs of training: parameters, rows, folds and the members' features."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_random_state

from .._calibration import Periods
from .._data import (
    CATEGORY,
    IGNORED,
    MAX_CLASSES,
    NUMBER,
    LazyRows,
    TrainingSet,
    take_rows,
)
from .._encoding import (
    ColumnProfiles,
    EncodedTable,
    Encoding,
    Scaling,
    TableEncoder,
    fit_encoding,
    profile_columns,
    resolve_column_indices,
)
from .._meta import SEED_LIMIT
from .._parsing import ColumnParser, infer_parser, is_plain_numeric
from .._splitting import (
    N_FOLDS,
    FoldAssignment,
    Inference,
    SplitGroups,
    assign_folds,
    assign_no_folds,
    compute_fingerprint,
    has_group_effect,
    infer_row_structure,
)
from .._warnings import warn_at_caller
from .adapters import EstimatorAdapter

# Below this row count the imbalance is low, and the sampling-rate correction suffices.
_MAX_UNCALIBRATED_ROWS = 50


@dataclass(frozen=True)
class EnsembleConfig:
    """The parameters of one bagger, as training needs them.

    Attributes
    ----------
    owner : estimator
        The bagger, whose metadata requests apply.
    estimator : classifier or None
        The estimator to clone for each member; None for the default trees.
    member_params : dict
        Parameters that override those of the default trees.
    is_encoded : bool
        Whether the members take the shared encoding, if there is one.
    hold_out_requirement : str or None
        The setting, if any, that cannot work without held-out rows.
    n_members, sampling, sampling_strategy, sampler, calibration, oob_score, n_jobs
        The bagger's parameters.
    """

    owner: Any
    estimator: Any
    is_encoded: bool
    hold_out_requirement: str | None
    n_members: int
    sampling: str
    sampling_strategy: float | dict[Any, int]
    sampler: Any
    calibration: str
    oob_score: bool
    n_jobs: int | None
    member_params: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class TrainingContext:
    """The inputs that the ensembles of one fit share.

    Attributes
    ----------
    training_set : TrainingSet
        The rows, after merging duplicates or expanding counts.
    split_groups : SplitGroups
        The rows that must be held out together.
    inferences : list of Inference
        What was inferred about the rows.
    folds : FoldAssignment
        The fold of each row and of each member.
    encoded : EncodedTable or None
        The fitted encoding, and the features of the training rows.
    periods : Periods or None
        The periods, if each gets a sampling-rate correction of its own.
    constraints : dict
        By column index: 1 if the probability of the second class must increase with the
        column, and -1 if it must decrease.
    rng : Generator
        The source of all random draws.
    """

    training_set: TrainingSet
    split_groups: SplitGroups
    inferences: list[Inference]
    folds: FoldAssignment
    encoded: EncodedTable | None
    periods: Periods | None
    constraints: dict[int, int]
    rng: np.random.Generator

    @cached_property
    def has_dependent_rows(self) -> bool:
        """Whether periods are held out, or groups whose labels are dependent."""
        groups = self.folds.groups
        return groups is not None and (
            self.folds.is_chronological
            or has_group_effect(groups, self.training_set.target)
        )

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        """A sketch that identifies the training rows."""
        return compute_fingerprint(
            self.training_set.X, self.training_set.target, self.split_groups.groups
        )

    @cached_property
    def profiles(self) -> ColumnProfiles | None:
        """A histogram of each column."""
        return profile_columns(self.training_set, self.encoded)


def make_context(
    training_set: TrainingSet,
    *,
    encoder: TableEncoder | None,
    monotonic_cst: dict[Any, int] | None,
    hold_out: bool,
    allow_merging: bool,
    random_state: int | np.random.RandomState | None,
) -> TrainingContext:
    """Assign the rows to folds, and fit any encoder on those folds.

    Parameters
    ----------
    training_set : TrainingSet
        The rows as the user passed them.
    encoder : TableEncoder or None
        The unfitted encoder.
    monotonic_cst : dict or None
        The estimator's parameter.
    hold_out : bool
        Whether members hold out folds, if the rows allow it.
    allow_merging : bool
        Whether duplicates may be replaced with one weighted row.
    random_state : int, RandomState or None
        The estimator's parameter.

    Returns
    -------
    TrainingContext
        The shared inputs.
    """
    target = training_set.target
    if target.weights is not None and np.all(target.weights == 1):
        # Weighted sampling uses other random numbers, so a seed gives another model.
        training_set = replace(training_set, target=replace(target, weights=None))
    structure = infer_row_structure(training_set, allow_merging=allow_merging)
    training_set = structure.training_set
    split_groups = structure.split_groups
    target = training_set.target
    if len(target.classes) > MAX_CLASSES:
        raise ValueError(
            f"y must have at most {MAX_CLASSES} classes; got {len(target.classes)} "
            "classes. Check that y is not an identifier or a quantity."
        )
    constraints = _resolve_constraints(monotonic_cst, training_set)
    rng = np.random.default_rng(check_random_state(random_state).randint(SEED_LIMIT))
    folds = assign_folds(target, split_groups, rng)
    if hold_out:
        _check_folds(folds, split_groups, training_set)
    hold_out &= folds.holds_out

    time_column = _find_time_column(training_set)
    # A constraint states that the members must learn from the column's value.
    corrects_periods = (
        hold_out and split_groups.periods is not None and time_column not in constraints
    )
    encoded = None
    if encoder is not None:
        encoded = fit_encoding(
            encoder,
            training_set,
            folds,
            held_out=hold_out,
            constrained=[*constraints],
            hide_time=corrects_periods,
            recurring=structure.recurring,
        )
    return TrainingContext(
        training_set=training_set,
        split_groups=split_groups,
        inferences=structure.inferences,
        folds=folds if hold_out else assign_no_folds(target),
        encoded=encoded,
        periods=_make_periods(training_set, encoded) if corrects_periods else None,
        constraints=constraints,
        rng=rng,
    )


def _find_time_column(training_set: TrainingSet) -> int | None:
    """Return the index of the column of X that holds the time, if any."""
    time = training_set.time
    if not time or time.column is None:
        return None
    names = training_set.table.column_names
    return names.index(time.column) if names else time.column


def _make_periods(
    training_set: TrainingSet, encoded: EncodedTable | None
) -> Periods | None:
    """Return the periods, cut on the values that prediction will parse from X."""
    times = training_set.time.values
    column = _find_time_column(training_set)
    parser = None
    if column is not None and encoded is not None:
        kind = encoded.encoding.parsers[column].kind
        if (
            kind == CATEGORY
        ):  # `kinds` declares the time column as a feature of the members.
            return None
        if kind == IGNORED:
            column = None
        else:
            # A stack's bagger that takes the raw table parses the time itself.
            parser = encoded.encoding.parsers[column]
            times = encoded.training.get_column(column).astype(np.float64)
    elif column is not None and is_plain_numeric(training_set.table):
        parser = ColumnParser(training_set.time.column, NUMBER, {})
    elif column is not None:
        parser, times = infer_parser(training_set.table.columns[column])

    periods = Periods.from_times(times, training_set.target, column, parser)
    if periods.has_collapsed():
        name = training_set.time.column
        warn_at_caller(
            f"The event rate collapses in the last period of {name or 'time'!r}, as it "
            "does with late labels. Later rows get the level of the periods before it. "
            "Drop the rows whose labels are still incomplete; or, if this is not the "
            "time of each event, pass time=False."
        )
    return periods


def _resolve_constraints(
    monotonic_cst: dict[Any, int] | None, training_set: TrainingSet
) -> dict[int, int]:
    """Return the signs by column index, for the second class, not the minority."""
    signs = resolve_column_indices(monotonic_cst, training_set.X, "monotonic_cst")
    if not all(sign in (-1, 0, 1) for sign in signs.values()):
        raise ValueError(
            f"The values of monotonic_cst must be 1 or -1; got {monotonic_cst!r}."
        )
    n_classes = len(training_set.target.classes)
    if any(signs.values()) and n_classes > 2:
        raise ValueError(
            f"monotonic_cst requires y with two classes; got n_classes={n_classes}."
        )
    direction = 1 if training_set.target.minority_class else -1
    return {column: int(sign) * direction for column, sign in signs.items() if sign}


def _check_folds(
    folds: FoldAssignment, split_groups: SplitGroups, training_set: TrainingSet
) -> None:
    """Raise if no rows can be held out, and warn if there are few groups."""
    if folds.holds_out:
        groups = split_groups.groups
        if groups is not None and groups.max() + 1 < N_FOLDS:
            warn_at_caller(
                f"With only {groups.max() + 1} groups, the calibration for new groups "
                "is imprecise."
            )
        return
    if sum(map(len, folds.class_rows)) <= _MAX_UNCALIBRATED_ROWS:
        return

    code = folds.order[0]
    if training_set.groups is None and split_groups.groups is not None:
        cause = "consists of duplicates of one row"
    elif len(folds.class_rows[code]) > 1:
        cause = "lies in one group"
    else:
        cause = "has only one row"
    raise ValueError(
        f"Class {training_set.target.classes.tolist()[code]!r} {cause}, so none of it "
        "can be held out for calibration. Pass more rows or finer groups, or set "
        "calibration='rate' to accept uncalibrated probabilities."
    )


def make_member_input(
    config: EnsembleConfig, adapter: EstimatorAdapter, context: TrainingContext
) -> tuple[Encoding | None, Scaling | None, Any]:
    """Return the members' encoding and scaling, and the transformed training rows."""
    if not config.is_encoded or context.encoded is None:
        return None, None, context.training_set.X
    encoding = context.encoded.encoding
    features = context.encoded.features
    if not adapter.needs_scaling(bool(context.constraints)):
        return encoding, None, features
    scaling = Scaling.fit(features, encoding, clip=adapter.is_linear)
    return encoding, scaling, LazyRows(features, scaling.transform)


def map_constraints(
    constraints: dict[int, int],
    sources: list[tuple[int, ...]] | None,
    scaling: Scaling | None,
    X: Any,
) -> NDArray:
    """Return the monotonic constraint on each of the members' features."""
    if sources is None:
        n_features = np.shape(take_rows(X, slice(1)))[1]
        sources = [(index,) for index in range(n_features)]
    signs = np.array([constraints.get(columns[0], 0) for columns in sources])
    if scaling is not None:
        # Missing-value indicators are unordered with respect to the values.
        signs[len(scaling.scaled) :] = 0
    return signs
