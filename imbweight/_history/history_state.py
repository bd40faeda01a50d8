"""The fitted state of an `EntityHistory`, as one immutable object."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._serialization import deserialize, serialize
from .event_log import EventLog, Events
from .watermarks import LogWatermarks
from .window_features import WindowFeatures


@dataclass(frozen=True, eq=False)
class HistoryState:
    """A log, and how to compute features from it.

    `EntityHistory` changes state by replacing this object in one assignment.

    Attributes
    ----------
    features : WindowFeatures
    retention : float
        In the unit of the parsed times; infinite to keep every event.
    column_names : list
        The columns of X in `fit`.
    log : EventLog
    watermarks : LogWatermarks
    """

    features: WindowFeatures
    retention: float
    column_names: list[Hashable]
    log: EventLog
    watermarks: LogWatermarks

    @classmethod
    def from_events(
        cls,
        features: WindowFeatures,
        retention: float,
        column_names: list[Hashable],
        events: Events,
        last_dropped_time: float = -np.inf,
    ) -> HistoryState:
        """Return the state with all these events; retention is not applied yet."""
        log = EventLog.from_events(events, features.parser.n_labels, last_dropped_time)
        watermarks = LogWatermarks.from_events(log.collect_events(), features)
        return cls(features, retention, column_names, log, watermarks)

    def apply_retention(self) -> HistoryState:
        """Return the state without the events that are older than `retention`."""
        cutoff = self.watermarks.end_time - self.retention
        return replace(self, log=self.log.drop_before(cutoff))

    def add(self, events: Events) -> HistoryState:
        """Return the state after these events."""
        log = self.log.add(events)
        if not log.is_compacted:
            watermarks = self.watermarks.advance(events)
            return HistoryState(
                self.features, self.retention, self.column_names, log, watermarks
            )
        # The whole log has just been rewritten, so another pass is amortized.
        watermarks = self.watermarks.recompute(log.collect_events(), self.features)
        return replace(self, log=log, watermarks=watermarks).apply_retention()

    def compute_features(self, queries: Events) -> NDArray:
        """Return features of shape (n_features, n_queries), if the log covers them."""
        times = queries.times
        if len(times):
            self.watermarks.check_freshness(times.item(times.argmax()), self.features)
            self._check_retention(times.item(times.argmin()))
        return self.features.compute_features(self.log, queries)

    def _check_retention(self, time: float) -> None:
        if self.log.last_dropped_time < time - self.features.lookback:
            return
        time_parser = self.features.parser.time_parser
        raise ValueError(
            f"X has a row at {time_parser.format_time(time)}, which needs events that "
            f"retention={time_parser.format_duration(self.retention)} has dropped, up "
            f"to {time_parser.format_time(self.log.last_dropped_time)}. Use a longer "
            "retention or, for the training rows, fit_transform."
        )

    def to_plain_data(self) -> dict[str, Any]:
        """Return the state as dicts, lists and arrays. The indexes are not saved."""
        return {
            "features": serialize(self.features),
            "retention": self.retention,
            "column_names": self.column_names,
            "events": serialize(self.log.collect_events()),
            "last_dropped_time": self.log.last_dropped_time,
            "watermarks": serialize(self.watermarks),
        }

    @classmethod
    def from_plain_data(cls, data: dict[str, Any]) -> HistoryState:
        """Rebuild the state that `to_plain_data` returned."""
        features = deserialize(data["features"])
        events = deserialize(data["events"])
        n_labels = features.parser.n_labels
        log = EventLog.from_events(events, n_labels, data["last_dropped_time"])
        watermarks = deserialize(data["watermarks"])
        return cls(features, data["retention"], data["column_names"], log, watermarks)
