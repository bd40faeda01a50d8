"""Detect a log that is stale relative to the times of the query rows.

A row's features are computed from the events just before it. If the log has stopped
receiving events or labels, they differ from those that the model was trained on,
although nothing fails. The tolerance is derived from the log's inter-arrival times.
"""

from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from .._serialization import Serializable
from .._warnings import warn_at_caller
from .event_log import MISSING_LABEL, Events
from .window_features import WindowFeatures

# A watermark keeps several times, so that a few corrupt timestamps far in the future
# neither disable the checks nor make retention drop the whole log.
N_LATEST_TIMES = 16
# The tolerance is a multiple of the third longest inter-arrival time, which is robust
# to two outliers. For Poisson arrivals the next interval exceeds it with probability
# 0.001 after 20 intervals, and 4e-6 after 100.
_INTERVAL_RANK = 3
_INTERVAL_FACTOR = 4
_MIN_INTERVALS = 20
# Labels often arrive in batches, so they may be late by this fraction of the delay.
_LABEL_DELAY_TOLERANCE = 0.25


@dataclass(frozen=True)
class Watermark(Serializable, saved_name="history_watermark"):
    """The latest times of one kind of event, and its staleness tolerance.

    Attributes
    ----------
    latest_times : tuple of float
        The latest distinct times, ascending.
    tolerance : float
        The maximum expected interval between events.
    """

    latest_times: tuple[float, ...] = ()
    tolerance: float = np.inf

    def advance(self, times: list[float]) -> Watermark:
        """Return the watermark after events at these times."""
        if not times:
            return self
        latest_times = sorted(
            [*self.latest_times, *set(times).difference(self.latest_times)]
        )
        return Watermark(tuple(latest_times[-N_LATEST_TIMES:]), self.tolerance)

    def find_latest(self, time: float) -> float | None:
        """Return the latest stored time that is not after `time`, if there is one."""
        index = bisect_right(self.latest_times, time)
        return self.latest_times[index - 1] if index else None


@dataclass(frozen=True)
class LogWatermarks(Serializable, saved_name="history_log_watermarks"):
    """The progress of a log's events and labels.

    Attributes
    ----------
    events : Watermark
    majority_labels, minority_labels : Watermark
        The events with an untracked class, and with a tracked class. They are apart
        because a service can stop sending either one.
    resumptions : Watermark
        The first events after outages. No labels are expected for an outage.
    """

    events: Watermark = Watermark()
    majority_labels: Watermark = Watermark()
    minority_labels: Watermark = Watermark()
    resumptions: Watermark = Watermark()

    @classmethod
    def from_events(cls, events: Events, features: WindowFeatures) -> LogWatermarks:
        """Return the watermarks of a whole log, and estimate their tolerances."""
        min_tolerance = features.windows[0]
        min_label_tolerance = max(
            min_tolerance, _LABEL_DELAY_TOLERANCE * features.label_delay
        )
        times = np.unique(events.times)
        event_watermark = _make_watermark(times, min_tolerance, features.windows[-1])
        resumption_times = times[1:][np.diff(times) > event_watermark.tolerance]
        majority_times = np.unique(events.times[events.labels == 0])
        minority_times = np.unique(events.times[events.labels > 0])
        return cls(
            event_watermark,
            _make_watermark(majority_times, min_label_tolerance, features.lookback),
            _make_watermark(minority_times, min_label_tolerance, np.inf),
            Watermark().advance(resumption_times.tolist()),
        )

    def recompute(self, events: Events, features: WindowFeatures) -> LogWatermarks:
        """Return the watermarks recomputed from all events of the updated log."""
        recomputed = self.from_events(events, features)
        if recomputed.majority_labels.latest_times:
            return recomputed
        # Retention may have dropped the last label, but the next is still overdue.
        return replace(recomputed, majority_labels=self.majority_labels)

    def advance(self, events: Events) -> LogWatermarks:
        """Return the watermarks after these events, with the same tolerances."""
        # Most batches have one event, for which lists are faster than arrays.
        times = events.times.tolist()
        majority_times: list[float] = []
        minority_times: list[float] = []
        for time, label in zip(times, events.labels.tolist(), strict=True):
            if label != MISSING_LABEL:
                (minority_times if label else majority_times).append(time)
        resumption_times = [
            time
            for previous, time in pairwise(sorted([*self.events.latest_times, *times]))
            # The log may have unlisted events between earlier times.
            if time - previous > self.events.tolerance
            and previous >= self.events.latest_times[0]
        ]
        return LogWatermarks(
            self.events.advance(times),
            self.majority_labels.advance(majority_times),
            self.minority_labels.advance(minority_times),
            self.resumptions.advance(resumption_times),
        )

    @property
    def end_time(self) -> float:
        """The time of the latest event, ignoring outliers beyond the tolerance."""
        for time, next_time in pairwise(self.events.latest_times):
            if next_time - time > self.events.tolerance:
                return time
        return max(self.events.latest_times, default=-np.inf)

    def check_freshness(self, time: float, features: WindowFeatures) -> None:
        """Raise if the log lacks recent events or labels for a row at `time`."""
        time_parser = features.parser.time_parser
        latest_event = self.events.find_latest(time)
        if latest_event is not None and time - latest_event > self.events.tolerance:
            raise ValueError(
                f"X has a row at {time_parser.format_time(time)}, far beyond the log's "
                f"last earlier event, at {time_parser.format_time(latest_event)}. Add "
                "the events since then with partial_fit; if there were none, add this "
                "row before you transform it. In a pipeline under cross-validation, "
                "the log lacks the test rows: transform the whole log first, with "
                "fit_transform, and cross-validate the other steps on the result."
            )

        latest_label = self._find_overdue(self.majority_labels, time, features)
        if latest_label is not None:
            raise ValueError(
                f"The log's labels have stopped arriving: X has a row at "
                f"{time_parser.format_time(time)}, but the last event labeled with the "
                f"majority class is at {time_parser.format_time(latest_label)}. Pass "
                "the labels of all classes to partial_fit, or fit with a longer "
                "label_delay."
            )
        # The minority class may have stopped occurring, so only warn. The
        # text is constant, so that a service does not repeat it for every row.
        latest_label = self._find_overdue(self.minority_labels, time, features)
        if latest_label is not None:
            warn_at_caller(
                "The log has no label of a minority class after "
                f"{time_parser.format_time(latest_label)}, an unusually long gap. "
                "Check that late labels still reach partial_fit."
            )

    def _find_overdue(
        self, labels: Watermark, time: float, features: WindowFeatures
    ) -> float | None:
        """Return the time of the latest label if the next is overdue at `time`."""
        maturity_time = time - features.label_delay
        latest_label = labels.find_latest(maturity_time)
        if latest_label is None:
            return None
        resumption = self.resumptions.find_latest(time)
        expected_from = max(latest_label, -np.inf if resumption is None else resumption)
        is_overdue = maturity_time - expected_from > labels.tolerance
        return latest_label if is_overdue else None


def _make_watermark(
    unique_times: NDArray, min_tolerance: float, default_tolerance: float
) -> Watermark:
    """Return the watermark of sorted times; short logs use `default_tolerance`."""
    intervals = np.diff(unique_times)
    if len(intervals) >= _MIN_INTERVALS:
        tolerance = (
            _INTERVAL_FACTOR * np.partition(intervals, -_INTERVAL_RANK)[-_INTERVAL_RANK]
        )
    else:
        tolerance = max(default_tolerance, _INTERVAL_FACTOR * intervals.max(initial=0))
    latest_times = tuple(unique_times[-N_LATEST_TIMES:].tolist())
    return Watermark(latest_times, float(max(tolerance, min_tolerance)))
