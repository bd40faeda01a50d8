"""Find where the training times end, and sample the times of future rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import (
    RowTimes,
    Target,
    estimate_row_size,
    get_column_names,
    replace_columns,
    shift_dates,
    take_rows,
)
from .._parsing import DAY

# Future times are sampled from this fraction of the rows, the most recent.
_RECENT_FRACTION = 0.02
# Times are outliers if they have at most the first fraction of the rows and of the
# events, and follow a gap longer than the span of the second fraction before them.
_MAX_OUTLIER_FRACTION = 0.05
_GAP_REFERENCE_FRACTION = 0.2


def clip_late_outliers(times: NDArray, target: Target) -> NDArray:
    """Return `times`, with isolated late values replaced by the last regular one.

    One mistyped year or 9999-12-31 would otherwise extend the training range over all
    future rows, which would then not count as later rows.
    """
    is_dated = ~np.isnan(times)
    dated_times = times[is_dated]
    start_time, tail_time = np.quantile(
        dated_times,
        1 - _MAX_OUTLIER_FRACTION - np.array([_GAP_REFERENCE_FRACTION, 0]),
        method="lower",
    )
    # With few distinct times, the reference span must cover at least one step.
    earlier_times = dated_times[dated_times < tail_time]
    if len(earlier_times) == 0:
        return times
    start_time = min(start_time, earlier_times.max())
    tail_times = np.unique(dated_times[dated_times >= tail_time])
    is_before_gap = np.diff(tail_times) > tail_times[:-1] - start_time
    weights = np.ones(len(times)) if target.weights is None else target.weights
    event_weights = weights * (is_dated & (target.codes != target.totals.argmax()))
    max_event_weight = _MAX_OUTLIER_FRACTION * event_weights.sum()
    for end_time in tail_times[:-1][is_before_gap]:
        if event_weights[times > end_time].sum() <= max_event_weight:
            return np.minimum(times, end_time)
    return times


def replace_times(X: Any, source_rows: Any, time: RowTimes) -> Any:
    """Return X with its time column replaced by that of `source_rows`."""
    names = list(get_column_names(X, range(estimate_row_size(X))))
    return replace_columns(X, source_rows, [names.index(time.column)])


def sample_future_rows(X: Any, time: RowTimes, n_rows: int) -> Any:
    """Return `n_rows` rows whose times represent those of future rows.

    They are sampled from the most recent whole weeks or days, so that all weekdays and
    hours are equally likely. A column with a date dtype is shifted by that duration.
    """
    quantiles = [0, 1 - _RECENT_FRACTION, 1]
    first_time, recent_time, last_time = np.nanquantile(time.values, quantiles)
    is_recent = time.values >= recent_time
    duration = 0
    for cycle in 7 * DAY, DAY:
        if last_time - first_time >= 2 * cycle:
            duration = max(round((last_time - recent_time) / cycle), 1) * cycle
            is_recent = time.values > last_time - duration
            break
    indices = np.random.default_rng(0).choice(np.flatnonzero(is_recent), n_rows)
    return shift_dates(take_rows(X, indices), time.column, duration)
