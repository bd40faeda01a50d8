"""An immutable, indexed log of events that answers window queries.

The log is a log-structured merge tree (O'Neil et al., 1996). New events enter the
smallest of a few levels, and a level that outgrows its capacity is merged into the
next. Adding events returns a new log that shares the untouched levels, so readers need
no lock, and an interrupted update changes nothing.

An event that is resent does not modify the level that holds its old version. The newer
level keeps a copy of the old version, which queries subtract.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._serialization import Serializable

MISSING_ID = np.iinfo(np.int64).min
MISSING_LABEL = -1

# The kernel is compiled for a tuple of fixed length, so the number of levels is fixed.
# Their capacities grow geometrically from the smallest to the size of the largest.
_N_LEVELS = 5
_MIN_LEVEL_CAPACITY = 64
# Up to this size, `np.lexsort` is faster than setting up a counting sort.
_MAX_LEXSORT_SIZE = 1000


@dataclass(frozen=True, eq=False)
class Events(Serializable, saved_name="history_events"):
    """Parsed events, in order of arrival.

    Attributes
    ----------
    times : float64 ndarray of shape (n_events,)
    entity_ids : int64 ndarray of shape (n_events, n_entities)
        `MISSING_ID` where the entity is missing.
    values : float64 ndarray of shape (n_events, n_values)
        NaN where the value is missing.
    labels : int8 ndarray of shape (n_events,)
        The label codes, or `MISSING_LABEL`.
    keys : int64 ndarray of shape (n_events,)
        `MISSING_ID` for an event that cannot be replaced.
    """

    times: NDArray
    entity_ids: NDArray
    values: NDArray
    labels: NDArray
    keys: NDArray

    @classmethod
    def make_empty(cls, n_entities: int, n_values: int) -> Events:
        """Return no events."""
        return cls(
            times=np.empty(0),
            entity_ids=np.empty((0, n_entities), dtype=np.int64),
            values=np.empty((0, n_values)),
            labels=np.empty(0, dtype=np.int8),
            keys=np.empty(0, dtype=np.int64),
        )

    def __len__(self) -> int:
        return len(self.times)

    @property
    def arrays(self) -> tuple[NDArray, ...]:
        """The fields, in the constructor's order."""
        return self.times, self.entity_ids, self.values, self.labels, self.keys

    def take(self, indices: NDArray | slice) -> Events:
        """Return the selected events."""
        return Events(*(array[indices] for array in self.arrays))


def concatenate_events(parts: Sequence[Events]) -> Events:
    """Return the events of all parts, in order."""
    non_empty = [part for part in parts if len(part.times)]
    if len(non_empty) <= 1:
        return (non_empty or parts)[0]
    fields = zip(*[part.arrays for part in non_empty], strict=True)
    return Events(*map(np.concatenate, fields))


# Prefix sums over events that are sorted by one entity column and by time. It is a
# plain tuple, which numba unboxes twice as fast as a named tuple.
#
# A *stream* is a subset of the events. Stream 0 has all events, then there is a stream
# for each label code, and one for the non-missing values of each column.
#
# ids : (n_distinct,)
#     The sorted entity IDs.
# offsets : (n_distinct + 1,)
#     The index of each entity's first event.
# times : (n_events,)
# counts : (n_events + 1, n_streams)
#     The number of events in each stream before each index.
# sums : (n_events, n_values, 2)
#     The entity's sum of values up to and including each event, and the rounding error
#     of that sum. Without it, one huge value would corrupt all later windows.
type EntityIndex = tuple[NDArray, NDArray, NDArray, NDArray, NDArray]


def sort_by_entity(entity_ids: NDArray, times: NDArray) -> NDArray:
    """Return the indices that sort events by entity ID, and then by time."""
    if len(times) == 1:
        return np.zeros(1, dtype=np.int64)
    if len(times) <= _MAX_LEXSORT_SIZE:
        return np.lexsort((times, entity_ids))
    from .index_kernels import sort_by_code

    # A stable sort takes linear time on times that are already in order.
    time_order = np.argsort(times, kind="stable")
    codes, distinct_ids = pd.factorize(entity_ids[time_order], sort=True)
    order = np.empty_like(time_order)
    sort_by_code(time_order, codes, len(distinct_ids), order)
    return order


def _build_indexes(events: Events, n_labels: int) -> tuple[EntityIndex, ...]:
    """Return an index for each entity column."""
    from .index_kernels import fill_index

    n_events, n_values = events.values.shape
    ids = np.empty(n_events, dtype=np.int64)
    offsets = np.empty(n_events + 1, dtype=np.int64)
    indexes = []
    for column in range(events.entity_ids.shape[1]):
        # Every entity column then has the same array type, and is compiled once.
        entity_ids = np.ascontiguousarray(events.entity_ids[:, column])
        order = sort_by_entity(entity_ids, events.times)
        times = np.empty(n_events)
        counts = np.empty((n_events + 1, 1 + n_labels + n_values), dtype=np.int32)
        sums = np.empty((n_events, n_values, 2))
        index = ids, offsets, times, counts, sums
        n_distinct = fill_index(
            order, entity_ids, events.times, events.labels, events.values, index
        )
        distinct_ids = ids[:n_distinct].copy()
        indexes.append(
            (distinct_ids, offsets[: n_distinct + 1].copy(), times, counts, sums)
        )
    return tuple(indexes)


def _deduplicate_events(events: Events) -> tuple[Events, NDArray, NDArray]:
    """Keep the last version of each key.

    Returns the events, their sorted non-missing keys, and each key's event index.
    """
    key_indices = events.keys.argsort(kind="stable")
    sorted_keys = events.keys[key_indices]
    n_missing = sorted_keys.searchsorted(MISSING_ID, side="right")
    if n_missing:
        key_indices = key_indices[n_missing:].copy()
        sorted_keys = sorted_keys[n_missing:].copy()
    is_superseded = sorted_keys[:-1] == sorted_keys[1:]
    if not np.count_nonzero(is_superseded):
        return events, sorted_keys, key_indices
    is_kept = np.ones(len(events), dtype=bool)
    is_kept[key_indices[:-1][is_superseded]] = False
    return _deduplicate_events(events.take(is_kept))


class _Level(NamedTuple):
    """Events with distinct keys, and the versions that they replace in older levels."""

    events: Events
    sorted_keys: NDArray
    key_indices: NDArray
    n_replaced: int
    indexes: tuple[EntityIndex, ...]
    replaced_indexes: tuple[EntityIndex, ...]


@dataclass(frozen=True, eq=False)
class EventLog:
    """The events that an `EntityHistory` has received.

    Attributes
    ----------
    levels : tuple of _Level
        From the oldest and largest to the newest and smallest.
    empty_level : _Level
    n_labels : int
        The number of label codes.
    last_dropped_time : float
        The latest time of an event that retention has dropped.
    """

    levels: tuple[_Level, ...]
    empty_level: _Level
    n_labels: int
    last_dropped_time: float = -np.inf

    @classmethod
    def from_events(
        cls, events: Events, n_labels: int, last_dropped_time: float = -np.inf
    ) -> EventLog:
        """Return the log of these events."""
        no_indices = np.empty(0, dtype=np.int64)
        no_events = events.take(no_indices)
        indexes = _build_indexes(no_events, n_labels)
        empty_level = _Level(no_events, no_indices, no_indices, 0, indexes, indexes)
        log = cls((empty_level,) * _N_LEVELS, empty_level, n_labels, last_dropped_time)
        return log._merge_into(0, events)

    def __len__(self) -> int:
        return sum(len(level.events) - level.n_replaced for level in self.levels)

    @property
    def is_compacted(self) -> bool:
        """Whether all events are in the oldest level."""
        return all(level is self.empty_level for level in reversed(self.levels[1:]))

    def collect_events(self) -> Events:
        """Return the current version of every event."""
        if self.is_compacted:
            return self.levels[0].events
        events = concatenate_events([level.events for level in self.levels])
        return _deduplicate_events(events)[0]

    def add(self, events: Events) -> EventLog:
        """Return a log that also has `events`, in place of those with the same keys."""
        n_oldest = max(len(self.levels[0].events), _MIN_LEVEL_CAPACITY)
        growth_factor = (n_oldest / _MIN_LEVEL_CAPACITY) ** (1 / (_N_LEVELS - 1))
        capacity: float = _MIN_LEVEL_CAPACITY
        size = len(events)
        for depth in range(_N_LEVELS - 1, 0, -1):
            size += len(self.levels[depth].events)
            if size <= capacity:
                return self._merge_into(depth, events)
            capacity *= growth_factor
        return self._merge_into(0, events)

    def drop_before(self, cutoff: float) -> EventLog:
        """Return a compacted log without the events before `cutoff`, if it has any."""
        events = self.collect_events()
        is_dropped = events.times < cutoff
        if not is_dropped.any():
            return self
        last_time = events.times[is_dropped].max(initial=self.last_dropped_time)
        return self.from_events(
            events.take(~is_dropped), self.n_labels, float(last_time)
        )

    def _merge_into(self, depth: int, events: Events) -> EventLog:
        """Merge `events` and all levels from `depth` on into the level at `depth`."""
        parts = [level.events for level in self.levels[depth:]]
        events = concatenate_events([*parts, events])
        events, sorted_keys, key_indices = _deduplicate_events(events)
        replaced = self._find_versions(sorted_keys, self.levels[:depth])
        replaced_indexes = self.empty_level.indexes
        if len(replaced):
            replaced_indexes = _build_indexes(replaced, self.n_labels)
        indexes = _build_indexes(events, self.n_labels)
        level = _Level(
            events, sorted_keys, key_indices, len(replaced), indexes, replaced_indexes
        )
        empty_levels = (self.empty_level,) * (_N_LEVELS - 1 - depth)
        levels = (*self.levels[:depth], level, *empty_levels)
        return EventLog(levels, self.empty_level, self.n_labels, self.last_dropped_time)

    def _find_versions(self, keys: NDArray, levels: Sequence[_Level]) -> Events:
        """Return the newest version in `levels` of each of the `keys` that has one."""
        from .index_kernels import match_keys

        versions = []
        for level in reversed(levels):
            indices, keys = match_keys(level.sorted_keys, keys)
            if len(indices):
                versions.append(level.events.take(level.key_indices[indices]))
        return concatenate_events(versions) if versions else self.empty_level.events

    def get_indexes(self, column: int) -> tuple[EntityIndex, ...]:
        """Return each level's index of an entity column, and of what it replaces."""
        indexes: list[EntityIndex] = []
        for level in self.levels:
            indexes += level.indexes[column], level.replaced_indexes[column]
        return tuple(indexes)
