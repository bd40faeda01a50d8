"""Compute history features on the engine of a polars LazyFrame or a Dask DataFrame.

The rows are parsed into temporary numeric columns. For each entity column they are
then partitioned by entity ID, and each partition is a complete log of its entities,
to which the in-memory kernel applies.
"""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from .._data import EventTable, PartitionedTable
from .event_log import MISSING_ID, EventLog, Events
from .event_parser import EventParser
from .history_state import HistoryState
from .watermarks import N_LATEST_TIMES
from .window_features import WindowFeatures

# The temporary columns.
_PREFIX = "imbweight history "
_ROW = _PREFIX + "row"
_TIME = _PREFIX + "time"
_LABEL = _PREFIX + "label"
_KEY = _PREFIX + "key"
_KEY_PARTITION = _PREFIX + "key partition"
_IS_CURRENT = _PREFIX + "is current"
_VALUE = _PREFIX + "value {}"
_ENTITY = _PREFIX + "entity {}"
_ENTITY_PARTITION = _PREFIX + "entity partition {}"


@dataclass(frozen=True)
class LazyLog:
    """A lazy table of events, with a parser for its rows.

    Attributes
    ----------
    table : PartitionedTable
    parser : EventParser
    label_name : column name or None
    """

    table: PartitionedTable
    parser: EventParser
    label_name: Hashable | None

    @property
    def _event_dtypes(self) -> dict[str, type]:
        dtypes: dict[str, type] = {_TIME: np.float64, _LABEL: np.int8}
        dtypes |= dict.fromkeys([_KEY, _KEY_PARTITION], np.int64)
        for index in range(len(self.parser.value_parsers)):
            dtypes[_VALUE.format(index)] = np.float64
        for index in range(len(self.parser.entities)):
            dtypes[_ENTITY.format(index)] = np.int64
            dtypes[_ENTITY_PARTITION.format(index)] = np.int64
        return dtypes

    def _add_event_columns(self) -> PartitionedTable:
        """Return the table with the temporary columns of the parsed events."""
        optional_names = [self.parser.key, self.label_name]
        inputs = [*self.parser.column_names, _ROW]
        inputs += [name for name in optional_names if name not in (None, *inputs)]
        function = partial(_parse_partition, self.parser, self.label_name)
        table = self.table.add_row_numbers(_ROW)
        return table.add_columns(function, inputs, self._event_dtypes)

    def compute_time_span(self) -> float:
        """Return the time from the first event to the last."""
        first_time, last_time = self._add_event_columns().collect_range(_TIME)
        return last_time - first_time

    def transform(self, features: WindowFeatures) -> object:
        """Return the native lazy table with the features from its own events."""
        table = self._add_event_columns()
        shared_inputs = [_TIME, _LABEL]
        shared_inputs += map(_VALUE.format, range(len(self.parser.value_parsers)))
        if self.parser.key is not None:
            table = table.add_columns(
                _mark_current_versions,
                [_KEY, _ROW],
                {_IS_CURRENT: bool},
                _KEY_PARTITION,
            )
            shared_inputs.append(_IS_CURRENT)
        n_names = len(features.names) // len(self.parser.entities)
        for index in range(len(self.parser.entities)):
            names = features.names[index * n_names : (index + 1) * n_names]
            table = table.add_columns(
                partial(_compute_entity_features, features, index, names),
                [*shared_inputs, _ENTITY.format(index)],
                dict.fromkeys(names, np.float32),
                _ENTITY_PARTITION.format(index),
            )
        return table.to_native([*self.table.column_names, *features.names], _ROW)

    def collect_events(self) -> Events:
        """Return all events."""
        return self._collect_parsed_events(self._add_event_columns())

    def collect_state(
        self, features: WindowFeatures, retention: float, column_names: list[Hashable]
    ) -> HistoryState:
        """Return the state that serves this log, collecting only retained events."""
        table = self._add_event_columns()
        last_dropped_time = -np.inf
        if retention < np.inf:
            # The earliest of these times is a lower bound on the end of the log.
            cutoff = table.collect_largest(_TIME, N_LATEST_TIMES).min() - retention
            if table.collect_range(_TIME)[0] < cutoff:
                last_dropped_time = np.nextafter(cutoff, -np.inf)
                table = table.filter_from(_TIME, cutoff)
        state = HistoryState.from_events(
            features,
            retention,
            column_names,
            self._collect_parsed_events(table),
            last_dropped_time,
        )
        return state.apply_retention()

    def _collect_parsed_events(self, table: PartitionedTable) -> Events:
        rows = table.collect(list(self._event_dtypes))
        entity_indices = list(range(len(self.parser.entities)))
        events = _read_events(rows, entity_indices, len(self.parser.value_parsers))
        return replace(events, keys=rows.copy_column(_KEY))


def transform_lazy_rows(state: HistoryState, table: PartitionedTable) -> object:
    """Return the native lazy table with the features from the log in `state`."""
    names = state.features.names
    function = partial(_compute_state_features, state)
    inputs = state.features.parser.column_names
    result = table.add_columns(function, inputs, dict.fromkeys(names, np.float32))
    return result.to_native([*table.column_names, *names], None)


def _compute_state_features(
    state: HistoryState, rows: EventTable
) -> dict[str, NDArray]:
    queries = state.features.parser.parse(rows, None, with_keys=False)
    return dict(zip(state.features.names, state.compute_features(queries), strict=True))


def _parse_partition(
    parser: EventParser, label_name: Hashable | None, rows: EventTable
) -> dict[str, NDArray]:
    y = None
    if label_name is not None:
        y = rows.get_columns([label_name])[0].factorized
    events = parser.parse(rows, y, with_keys=True)
    row_numbers = rows.copy_column(_ROW).astype(np.int64)

    def get_partition_ids(ids: NDArray) -> NDArray:
        # Rows without an ID interact with no others, so spread them evenly.
        return np.where(ids == MISSING_ID, row_numbers, ids)

    columns = {_TIME: events.times, _LABEL: events.labels, _KEY: events.keys}
    columns[_KEY_PARTITION] = get_partition_ids(events.keys)
    for index, values in enumerate(events.values.T):
        columns[_VALUE.format(index)] = values
    for index, entity_ids in enumerate(events.entity_ids.T):
        columns[_ENTITY.format(index)] = entity_ids
        columns[_ENTITY_PARTITION.format(index)] = get_partition_ids(entity_ids)
    return columns


def _mark_current_versions(rows: EventTable) -> dict[str, NDArray]:
    """Mark the last row of each key, and the rows without a key."""
    keys = rows.copy_column(_KEY)
    order = np.lexsort((rows.copy_column(_ROW), keys))
    is_superseded = keys[order[:-1]] == keys[order[1:]]
    is_current = np.ones(len(keys), dtype=bool)
    is_current[order[:-1][is_superseded]] = False
    return {_IS_CURRENT: is_current | (keys == MISSING_ID)}


def _compute_entity_features(
    features: WindowFeatures, entity_index: int, names: list[str], rows: EventTable
) -> dict[str, NDArray]:
    parser = features.parser
    queries = _read_events(rows, [entity_index], len(parser.value_parsers))
    events = queries
    if parser.key is not None:
        events = queries.take(rows.copy_column(_IS_CURRENT))
    log = EventLog.from_events(events, parser.n_labels)
    return dict(zip(names, features.compute_features(log, queries), strict=True))


def _read_events(rows: EventTable, entity_indices: list[int], n_values: int) -> Events:
    """Return the events in the temporary columns, without their keys."""
    entity_ids = [rows.copy_column(_ENTITY.format(index)) for index in entity_indices]
    values = np.empty((rows.n_rows, n_values))
    for index in range(n_values):
        values[:, index] = rows.copy_column(_VALUE.format(index))
    return Events(
        times=rows.copy_column(_TIME),
        entity_ids=np.column_stack(entity_ids),
        values=values,
        labels=rows.copy_column(_LABEL),
        keys=np.full(rows.n_rows, MISSING_ID),
    )
