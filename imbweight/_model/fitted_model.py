"""The fitted state of an estimator, which prediction, explanation and export share."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import NUMBER, Table, count_rows, is_array
from .._encoding import MIN_CHECKED_ROWS, Encoding
from .._serialization import Serializable
from .ensemble import Ensemble
from .predictors import map_row_blocks
from .rules import Rule
from .steps import PeriodShift, Step, apply_steps
from .training_summary import BaggingRecord, TrainingSummary


@dataclass(frozen=True)
class FittedModel(Serializable, saved_name="fitted_model"):
    """A source of scores, the steps that map them to probabilities, and a rule.

    A bagger or a stack stores one, and its public attributes are read-only views of it.
    The other estimators construct theirs on demand, around `inner`.

    Attributes
    ----------
    ensembles : list of Ensemble
        The source, if it is their concatenated means. They share any encoding.
    inner : estimator or None
        The source, if it is another model's probabilities.
    transformers : list
        The pipeline steps that X passes through first.
    steps : list of Step
        The map from scores to probabilities.
    rule : Rule or None
        The map from probabilities to a class. None delegates `predict` to the source.
    minority_class : int or None
        The index of the class of interest, if the estimator knows it.
    summary : TrainingSummary or None
        Statistics of the training rows; None for models saved in formats 1 and 2.
    record : BaggingRecord or None
        How a bagger's members were sampled and calibrated.
    """

    ensembles: list[Ensemble] = field(default_factory=list)
    inner: Any = field(default=None, repr=False)
    transformers: list[Any] = field(default_factory=list, repr=False)
    steps: list[Step] = field(default_factory=list)
    rule: Rule | None = None
    minority_class: int | None = None
    summary: TrainingSummary | None = None
    record: BaggingRecord | None = None

    @property
    def encoding(self) -> Encoding | None:
        """The encoding of the ensembles that have one."""
        return next((item.encoding for item in self.ensembles if item.encoding), None)

    def find_step[StepType: Step](self, step_type: type[StepType]) -> StepType | None:
        """Return the first step of this type, or None."""
        return next((step for step in self.steps if isinstance(step, step_type)), None)

    def predict_proba(self, X: Any, n_jobs: int | None) -> NDArray:
        """Return the (n_rows, n_classes) probabilities, computed block by block."""
        predictors = [ensemble.predictor for ensemble in self.ensembles]
        proba = np.empty((count_rows(X), predictors[0].n_classes))
        encoding = self.encoding
        missing_columns = []
        # Read in this thread, since worker threads do not inherit its context.
        shift = self._get_time_dependent_step()

        def predict_block(block: Any, rows: slice) -> None:
            features = numbers = None
            if encoding is not None:
                parsed = encoding.parse_rows(block)
                features = encoding.compute_features(parsed)
                numbers = parsed.numbers
                if len(proba) >= MIN_CHECKED_ROWS:
                    missing_columns.append(encoding.find_missing_columns(parsed))
            means = [item.predict_mean(block, features) for item in self.ensembles]
            steps = self._bind_shift(shift, block, numbers)
            proba[rows] = apply_steps(steps, np.concatenate(means))

        n_features = len(encoding.sources) if encoding else 0
        map_row_blocks(predict_block, X, predictors, n_jobs, None, n_features)
        if encoding is not None and missing_columns:
            always_missing = set.intersection(*missing_columns)
            encoding.warn_of_missing_columns(always_missing, len(proba))
        return proba

    def bind_steps(self, X: Any) -> list[Step]:
        """Return the steps, with any that depends on the time bound to these rows."""
        shift = self._get_time_dependent_step()
        numbers = (
            self.encoding.parse_rows(X).numbers if shift and self.encoding else None
        )
        return self._bind_shift(shift, X, numbers)

    def bind_graph_steps(self, rows: Any) -> list[Step]:
        """Return the steps, bound to the rows of an ONNX graph."""
        shift = self._get_time_dependent_step()
        if shift is None:
            return self.steps
        if self.encoding is not None:
            times = rows.make_column_parser(self.encoding.parsers)([shift.column])
        elif shift.parser is not None and shift.parser.kind != NUMBER:
            raise ValueError(
                f"The time column {shift.parser.name!r} cannot be exported without an "
                "encoder. Fit with encoder=TableEncoder(), with a numeric time, or "
                "time=False."
            )
        else:
            times = rows.select_numbers([shift.column])
        return [*self.steps[:-1], shift.bind_graph(rows.graph, times)]

    def _get_time_dependent_step(self) -> PeriodShift | None:
        last_step = self.steps[-1] if self.steps else None
        if isinstance(last_step, PeriodShift) and last_step.reads_time:
            return last_step
        return None

    def _bind_shift(
        self, shift: PeriodShift | None, X: Any, numbers: NDArray | None
    ) -> list[Step]:
        """Bind `shift` to the times in the parsed `numbers`, or else in X."""
        if shift is None or shift.column is None:
            return self.steps
        if numbers is not None:
            times = numbers[:, shift.column]
        else:
            times = _parse_time_column(Table(X), shift.column, shift.parser)
        return [*self.steps[:-1], shift.bind_times(times)]


def _parse_time_column(table: Table, column: int, parser: Any) -> NDArray:
    """Return the parsed values of one column of a table that has no encoding."""
    if is_array(table.native):
        # Selected first, since `Table.columns` converts a whole array to objects.
        return parser.parse(Table(table.native[:, [column]]).columns[0])
    return parser.parse(table.columns[column])
