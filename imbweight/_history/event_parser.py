"""Convert the user's rows and labels to `Events`."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import EventTable, FactorizedColumn, is_missing, make_target
from .._parsing import ColumnParser, TimeParser, infer_parser
from .._serialization import Serializable
from .event_log import MISSING_ID, MISSING_LABEL, Events
from .identifiers import combine_ids, convert_to_id, convert_to_ids

# The number of minority classes that have separate features.
MAX_TRACKED_CLASSES = 5
# Features are float32. A larger value counts as missing, as infinity does.
_MAX_VALUE = float(np.finfo(np.float32).max)


def _is_missing_label(label: Any) -> bool:
    # A factorized polars column has "" for null.
    return is_missing(label) or label == ""


@dataclass(frozen=True, eq=False)
class LabelCoder(Serializable, saved_name="history_label_coder"):
    """Maps labels to codes: 1, 2, ... for the tracked classes, and 0 for the others.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
    tracked_classes : list
        The smallest classes, in the order of `classes`. Never the largest class.
    """

    classes: NDArray
    tracked_classes: list[Any]

    @classmethod
    def infer(cls, labels: Sequence[Any], counts: NDArray) -> LabelCoder:
        """Return the coder for distinct labels, one of which may be missing."""
        present = [i for i, label in enumerate(labels) if not _is_missing_label(label)]
        if not present:
            raise ValueError(
                "y must have labels if label_delay is set; got only missing values."
            )
        present_labels = [labels[index] for index in present]
        if len(present_labels) == 1 and present_labels[0] in (0, 1):
            # The log may not contain a positive label yet.
            dtype = bool if isinstance(present_labels[0], bool | np.bool_) else int
            classes = np.array([0, 1], dtype=dtype)
            return cls(classes, classes[1:].tolist())
        target = make_target(present_labels, counts[present])
        classes = target.classes
        if (
            classes.dtype.kind == "f"
        ):  # Integer labels are cast to floats if any label is NaN.
            classes = classes.astype(np.int64)
        # Of classes with equal counts, the last is the smaller, as in `Target`.
        by_size = np.lexsort((-np.arange(len(classes)), target.totals))
        tracked_indices = np.sort(by_size[:-1][:MAX_TRACKED_CLASSES])
        return cls(classes, classes[tracked_indices].tolist())

    @cached_property
    def _codes(self) -> dict[Any, int]:
        codes = dict.fromkeys(self.classes.tolist(), 0)
        return codes | {label: i + 1 for i, label in enumerate(self.tracked_classes)}

    @cached_property
    def code_names(self) -> list[str]:
        """The name of each code, for feature names."""
        untracked = [label for label, code in self._codes.items() if code == 0]
        first_name = str(untracked[0]) if len(untracked) == 1 else "other_classes"
        return [first_name, *map(str, self.tracked_classes)]

    def encode(self, y: FactorizedColumn) -> NDArray:
        """Return the code of each label; `MISSING_LABEL` where it is missing."""
        labels, indices = y
        codes = []
        for label in labels:
            if _is_missing_label(label):
                codes.append(MISSING_LABEL)
            elif label in self._codes:
                codes.append(self._codes[label])
            else:
                raise ValueError(
                    f"y must have the classes seen in fit, {self.classes.tolist()}, or "
                    f"missing values; got {label!r}."
                )
        return np.array(codes, dtype=np.int8)[indices]


@dataclass(frozen=True, eq=False)
class EventParser(Serializable, saved_name="history_event_parser"):
    """Parses rows in the way that was inferred in `fit`.

    Attributes
    ----------
    entities : list of list
        The column names that identify each entity.
    time_parser : TimeParser
    value_parsers : list of ColumnParser
    key : column name or None
    label_coder : LabelCoder or None
        None if labels are not used.
    """

    entities: list[list[Hashable]]
    time_parser: TimeParser
    value_parsers: list[ColumnParser]
    key: Hashable | None
    label_coder: LabelCoder | None

    @classmethod
    def infer(
        cls,
        table: EventTable,
        entities: list[list[Hashable]],
        time: Hashable,
        values: list[Hashable],
        key: Hashable | None,
        label_coder: LabelCoder | None,
    ) -> EventParser:
        """Return the parser for the named columns of `table`."""
        time_column, *value_columns = table.get_columns([time, *values])
        time_parser = TimeParser.infer(time_column)
        value_parsers = [infer_parser(column, "number")[0] for column in value_columns]
        return cls(entities, time_parser, value_parsers, key, label_coder)

    @property
    def n_labels(self) -> int:
        """The number of label codes."""
        return 0 if self.label_coder is None else len(self.label_coder.code_names)

    @property
    def time_name(self) -> Hashable:
        """The name of the time column."""
        return self.time_parser.column_parser.name

    @cached_property
    def column_names(self) -> list[Hashable]:
        """The columns that `parse` reads, without the key."""
        names = [self.time_name, *(parser.name for parser in self.value_parsers)]
        names += [name for entity in self.entities for name in entity]
        return list(dict.fromkeys(names))

    def parse(
        self, table: EventTable, y: FactorizedColumn | None, *, with_keys: bool
    ) -> Events:
        """Return the events of `table`. They share no memory with it.

        Parameters
        ----------
        table : EventTable
        y : FactorizedColumn or None
            The labels. None marks all as missing.
        with_keys : bool
            Whether to read the key column, which only the log needs.
        """
        if table.record is not None:
            events = self._parse_record(table.record, y, with_keys)
            if events is not None:
                return events

        n_rows = table.n_rows
        names = self.column_names
        columns = dict(zip(names, table.get_columns(names), strict=True))
        if not n_rows:
            return Events.make_empty(len(self.entities), len(self.value_parsers))

        times = np.array(self.time_parser.parse(columns[self.time_name]), np.float64)
        is_finite = np.isfinite(times)
        if not is_finite.all():
            raise ValueError(
                f"Column {self.time_name!r} must have a time in every row; got "
                f"{n_rows - is_finite.sum()} missing or infinite, the first in row "
                f"{is_finite.argmin()}."
            )

        entity_ids = np.empty((n_rows, len(self.entities)), dtype=np.int64)
        for index, entity in enumerate(self.entities):
            parts = [convert_to_ids(columns[name]) for name in entity]
            entity_ids[:, index] = combine_ids(parts)

        values = np.empty((n_rows, len(self.value_parsers)))
        for index, parser in enumerate(self.value_parsers):
            values[:, index] = parser.parse(columns[parser.name])
        values[np.abs(values) > _MAX_VALUE] = np.nan

        if y is None or self.label_coder is None:
            labels = np.full(n_rows, MISSING_LABEL, dtype=np.int8)
        else:
            labels = self.label_coder.encode(y)
        if len(labels) != n_rows:
            raise ValueError(
                f"y must have one label for each of the {n_rows} rows of X; got "
                f"{len(labels)}."
            )

        if with_keys and self.key is not None:
            keys = convert_to_ids(*table.get_columns([self.key])).copy()
        else:
            keys = np.full(n_rows, MISSING_ID)
        return Events(times, entity_ids, values, labels, keys)

    def _parse_record(
        self, record: Mapping, y: FactorizedColumn | None, with_keys: bool
    ) -> Events | None:
        """Parse one record by value, which is several times faster than by column.

        Returns None for an invalid record, so that `parse` raises the usual error.
        """
        try:
            time = self.time_parser.parse_value(record[self.time_name])
            entity_ids = []
            for entity in self.entities:
                parts = [convert_to_id(record[name], name) for name in entity]
                if len(parts) > 1:
                    parts = combine_ids([np.array([part]) for part in parts]).tolist()
                entity_ids += parts
            values = [
                parser.parse_value(record[parser.name]) for parser in self.value_parsers
            ]
            key = MISSING_ID
            if with_keys and self.key is not None:
                key = convert_to_id(record[self.key], self.key)
        except KeyError:
            return None

        if y is None or self.label_coder is None:
            labels = np.array([MISSING_LABEL], dtype=np.int8)
        else:
            labels = self.label_coder.encode(y)
        if not isfinite(time) or len(labels) != 1:
            return None
        values = [value if abs(value) <= _MAX_VALUE else np.nan for value in values]
        return Events(
            np.array([time], dtype=np.float64),
            np.array([entity_ids], dtype=np.int64),
            np.array([values], dtype=np.float64),
            labels,
            np.array([key], dtype=np.int64),
        )
