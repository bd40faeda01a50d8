"""The compiled loops that compute window features. Importing this imports numba.

Nothing here checks bounds. Queries are processed in blocks, with these arrays:

lags : (2, n_windows + 1)
    The ascending ages of the window boundaries: for events, and for labels. Window
    ``w`` has the events with ``lags[0] < age <= lags[w + 1]``.
counts : (n_queries, n_streams, n_windows)
    The number of events in each stream of `EntityIndex`, and each window.
sums : (n_queries, n_values, n_windows, 2)
    The sum of the values, and its rounding error.
extremes : (n_queries, 2 + n_labels)
    Within the longest window: the negated time of the earliest event, the time of the
    latest event, and that of the latest with each label code. -inf if there is none.
"""

import numpy as np
from numpy.typing import NDArray

from .event_log import MISSING_ID, EntityIndex
from .index_kernels import add_compensated, bisect_left, compile_lazily

# The statistics of this many queries stay in the CPU cache.
_BLOCK_SIZE = 128
# The queries of one entity ascend in time, so a window boundary usually advances by
# a few events. A binary search takes over after this many.
_MAX_LINEAR_STEPS = 4
# Added to the denominator of a label rate, so that 1 of 1 ranks below 10 of 10.
# Shrinking towards the overall rate instead scored the same, and would make a row's
# features depend on other entities' events.
_RATE_PSEUDOCOUNT = 2
# Added to an observed and an expected count, so that the ratio of small ones is near 1.
_COUNT_PSEUDOCOUNT = 0.5
_FLOAT32_MAX = float(np.finfo(np.float32).max)


@compile_lazily
def _find_entity(ids: NDArray, offsets: NDArray, entity_id: int) -> tuple[int, int]:
    """Return the start and stop of an entity's events; equal if it has none."""
    index = bisect_left(ids, entity_id, 0, len(ids))
    if index == len(ids) or ids[index] != entity_id:
        return 0, 0
    return offsets[index], offsets[index + 1]


@compile_lazily
def _accumulate_index(
    index: EntityIndex,
    sign: int,
    query_ids: NDArray,
    query_times: NDArray,
    lags: NDArray,
    counts: NDArray,
    sums: NDArray,
    extremes: NDArray,
) -> None:
    """Add one index's events to `counts` and `sums`, or with `sign` -1 subtract them.

    `extremes` is updated with the times in this index, whatever the `sign`.
    """
    ids, offsets, times, prefix_counts, prefix_sums = index
    n_windows = lags.shape[1] - 1
    n_labels = extremes.shape[1] - 2
    # The index of the first event at or after the query's time minus each lag.
    cursors = np.empty(lags.shape, np.int64)
    start = stop = 0

    for query in range(len(query_ids)):
        is_new_entity = query == 0 or query_ids[query] != query_ids[query - 1]
        if is_new_entity:
            start, stop = _find_entity(ids, offsets, query_ids[query])
        if start == stop:
            continue

        for row in range(2 if n_labels else 1):
            limit = stop
            for column in range(n_windows + 1):
                bound = query_times[query] - lags[row, column]
                cursor = start if is_new_entity else cursors[row, column]
                linear_limit = min(cursor + _MAX_LINEAR_STEPS, limit)
                while cursor < linear_limit and times[cursor] < bound:
                    cursor += 1
                if cursor == linear_limit < limit:
                    cursor = bisect_left(times, bound, cursor, limit)
                cursors[row, column] = cursor
                limit = cursor

        for stream in range(prefix_counts.shape[1]):
            row = 1 if 1 <= stream <= n_labels else 0
            end = cursors[row, 0]
            count_at_end = prefix_counts[end, stream]
            count = 0
            for window in range(n_windows):
                count = count_at_end - prefix_counts[cursors[row, window + 1], stream]
                counts[query, stream, window] += sign * count
            if stream > n_labels or count == 0:
                continue
            # The stream's latest event is the one that brings it to `count_at_end`.
            latest = end - 1
            if prefix_counts[latest, stream] == count_at_end:
                low = cursors[row, n_windows]
                while low < latest:
                    middle = (low + latest) >> 1
                    if prefix_counts[middle + 1, stream] < count_at_end:
                        low = middle + 1
                    else:
                        latest = middle
            extremes[query, 1 + stream] = max(
                extremes[query, 1 + stream], times[latest]
            )

        end = cursors[0, 0]
        if cursors[0, n_windows] == end:
            continue
        extremes[query, 0] = max(extremes[query, 0], -times[cursors[0, n_windows]])
        for column in range(prefix_sums.shape[1]):
            for window in range(n_windows):
                begin = cursors[0, window + 1]
                if begin == end:
                    continue
                total = sums[query, column, window, 0]
                error = sums[query, column, window, 1]
                error += sign * prefix_sums[end - 1, column, 1]
                term = sign * prefix_sums[end - 1, column, 0]
                total, error = add_compensated(total, error, term)
                if begin > start:
                    error -= sign * prefix_sums[begin - 1, column, 1]
                    term = -sign * prefix_sums[begin - 1, column, 0]
                    total, error = add_compensated(total, error, term)
                sums[query, column, window, 0] = total
                sums[query, column, window, 1] = error


@compile_lazily
def _count_before(
    indexes: tuple[EntityIndex, ...], ranges: NDArray, stream: int, bound: float
) -> int:
    """Return the net number of an entity's events in a stream before `bound`."""
    count = 0
    for number in range(len(indexes)):
        _, _, times, prefix_counts, _ = indexes[number]
        start, stop = ranges[number, 0], ranges[number, 1]
        end = bisect_left(times, bound, start, stop)
        sign = -1 if number % 2 else 1
        count += sign * (prefix_counts[end, stream] - prefix_counts[start, stream])
    return count


@compile_lazily
def _select_time(
    indexes: tuple[EntityIndex, ...], ranges: NDArray, stream: int, rank: int
) -> float:
    """Return the time of an entity's event number `rank`, from 0, in a stream.

    That is the latest time with at most `rank` events before it. Only net counts are
    used, so replaced events are skipped in logarithmic time, however many there are.
    """
    result = -np.inf
    for number in range(0, len(indexes), 2):
        _, _, times, _, _ = indexes[number]
        low, high = ranges[number, 0], ranges[number, 1]
        while low < high:
            middle = (low + high) >> 1
            if _count_before(indexes, ranges, stream, times[middle]) <= rank:
                result = max(result, times[middle])
                low = middle + 1
            else:
                high = middle
    return result


@compile_lazily
def _correct_extremes(
    indexes: tuple[EntityIndex, ...],
    query_ids: NDArray,
    query_times: NDArray,
    lags: NDArray,
    counts: NDArray,
    extremes: NDArray,
    replaced_extremes: NDArray,
) -> None:
    """Search again wherever the earliest or latest event may be a replaced one.

    A sum can be corrected by subtraction, but a maximum cannot.
    """
    ranges = np.empty((len(indexes), 2), np.int64)
    for query in range(len(query_ids)):
        for column in range(extremes.shape[1]):
            replaced = replaced_extremes[query, column]
            if replaced == -np.inf or replaced < extremes[query, column]:
                continue
            stream = max(column - 1, 0)
            count = counts[query, stream, -1]
            if count == 0:
                extremes[query, column] = -np.inf
                continue
            for number in range(len(indexes)):
                ids, offsets, _, _, _ = indexes[number]
                start, stop = _find_entity(ids, offsets, query_ids[query])
                ranges[number, 0] = start
                ranges[number, 1] = stop
            bound = query_times[query] - lags[min(stream, 1), 0]
            n_before = _count_before(indexes, ranges, stream, bound)
            rank = n_before - count if column == 0 else n_before - 1
            time = _select_time(indexes, ranges, stream, rank)
            extremes[query, column] = -time if column == 0 else time


@compile_lazily
def _divide_or_nan(numerator: float, denominator: float) -> float:
    """Return the quotient, or NaN if it is undefined or infinite as a float32."""
    if denominator == 0:
        return np.nan
    quotient = numerator / denominator
    return quotient if abs(quotient) <= _FLOAT32_MAX else np.nan


@compile_lazily
def _apply_formulas(
    query_times: NDArray,
    query_values: NDArray,
    lags: NDArray,
    time_unit: float,
    counts: NDArray,
    sums: NDArray,
    extremes: NDArray,
    out: NDArray,
) -> None:
    """Write each query's features to a row of `out`, as `WindowFeatures` names them."""
    n_windows = counts.shape[2]
    n_labels = extremes.shape[1] - 2
    for query, time in enumerate(query_times):
        for window in range(n_windows):
            out[query, window] = counts[query, 0, window]
        # Without earlier events, an entity has age 0 and was last seen a window ago.
        age = max(time + extremes[query, 0], 0)
        out[query, n_windows] = age / time_unit
        out[query, n_windows + 1] = (
            min(time - extremes[query, 1], lags[0, -1]) / time_unit
        )
        feature = n_windows + 2

        # A burst is a count far above the entity's own rate, which includes this row.
        for window in range(n_windows - 1):
            length = lags[0, window + 1]
            expected = (counts[query, 0, -1] + 1) * length / max(age, length)
            observed = counts[query, 0, window]
            out[query, feature] = (observed + _COUNT_PSEUDOCOUNT) / (
                expected + _COUNT_PSEUDOCOUNT
            )
            feature += 1

        for column in range(sums.shape[1]):
            stream = 1 + n_labels + column
            total = sums[query, column, -1, 0] + sums[query, column, -1, 1]
            long_mean = _divide_or_nan(total, counts[query, stream, -1])
            out[query, feature] = long_mean
            out[query, feature + 1] = _divide_or_nan(
                query_values[query, column], long_mean
            )
            feature += 2
            for window in range(n_windows - 1):
                total = sums[query, column, window, 0] + sums[query, column, window, 1]
                count = counts[query, stream, window]
                out[query, feature] = _divide_or_nan(total, count * long_mean)
                feature += 1

        last_label_time = -np.inf
        for label in range(n_labels):
            label_time = extremes[query, 2 + label]
            last_label_time = max(last_label_time, label_time)
            out[query, feature] = min(time - label_time, lags[1, -1]) / time_unit
            feature += 1
        for label in range(1, n_labels):
            out[query, feature] = (
                -np.inf < last_label_time == extremes[query, 2 + label]
            )
            feature += 1
        for label in range(1, n_labels):
            for window in range(n_windows):
                denominator = _RATE_PSEUDOCOUNT
                for stream in range(1, 1 + n_labels):
                    denominator += counts[query, stream, window]
                out[query, feature] = counts[query, 1 + label, window] / denominator
                feature += 1


@compile_lazily
def compute_entity_features(
    indexes: tuple[EntityIndex, ...],
    order: NDArray,
    entity_ids: NDArray,
    times: NDArray,
    values: NDArray,
    lags: NDArray,
    n_labels: int,
    time_unit: float,
    rows: NDArray,
    out: NDArray,
    out_offset: int,
) -> None:
    """Compute the features of one entity column.

    Parameters
    ----------
    indexes : tuple of EntityIndex
        For each level of the log, its events and then the events that it replaces.
    order : ndarray of shape (n_queries,)
        Sorts the queries by entity and time.
    entity_ids, times, values : ndarray
        The queries.
    lags : ndarray of shape (2, n_windows + 1)
    n_labels : int
        The number of label codes.
    time_unit : float
        The unit of the features that are durations.
    rows : ndarray of shape (at least n_queries, n_features)
        Scratch space. Scattering whole rows to it, and then transposing, misses the
        cache once for each query and not for each feature.
    out : ndarray of shape (n_features, n_columns)
        Receives the features of query ``i`` in column ``out_offset + i``.
    out_offset : int
    """
    n_queries, n_values = values.shape
    n_features = len(out)
    n_windows = lags.shape[1] - 1

    for start in range(0, n_queries, _BLOCK_SIZE):
        size = min(_BLOCK_SIZE, n_queries - start)
        query_ids = np.empty(size, np.int64)
        query_times = np.empty(size)
        query_values = np.empty((size, n_values))
        for query in range(size):
            source = order[start + query]
            query_ids[query] = entity_ids[source]
            query_times[query] = times[source]
            for column in range(n_values):
                query_values[query, column] = values[source, column]

        counts = np.zeros((size, 1 + n_labels + n_values, n_windows), np.int32)
        sums = np.zeros((size, n_values, n_windows, 2))
        extremes = np.full((size, 2 + n_labels), -np.inf)
        replaced_extremes = np.full((size, 2 + n_labels), -np.inf)
        has_replaced = False
        for number in range(len(indexes)):
            index = indexes[number]
            if len(index[0]):
                is_replaced = number % 2 == 1
                has_replaced |= is_replaced
                sign = -1 if is_replaced else 1
                target = replaced_extremes if is_replaced else extremes
                _accumulate_index(
                    index, sign, query_ids, query_times, lags, counts, sums, target
                )
        if has_replaced:
            _correct_extremes(
                indexes,
                query_ids,
                query_times,
                lags,
                counts,
                extremes,
                replaced_extremes,
            )

        block = np.empty((size, n_features), np.float32)
        _apply_formulas(
            query_times, query_values, lags, time_unit, counts, sums, extremes, block
        )
        # Unsigned indices skip numba's negative-index check.
        for query in range(size):
            row = np.uint64(order[start + query])
            is_missing = query_ids[query] == MISSING_ID
            for feature in range(np.uint64(n_features)):
                rows[row, feature] = np.nan if is_missing else block[query, feature]

    for start in range(0, n_queries, _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, n_queries)
        for feature in range(np.uint64(n_features)):
            for source in range(start, stop):
                value = rows[np.uint64(source), feature]
                out[feature, np.uint64(out_offset + source)] = value
