"""The compiled loops that index a log. Importing this module imports numba.

Nothing here checks bounds. Callers allocate the large arrays, because NumPy requests
huge pages for them and numba does not, which matters for random access.
"""

from collections.abc import Callable

import numba
import numpy as np
from numpy.typing import NDArray

from .event_log import EntityIndex


def compile_lazily[F: Callable](function: F) -> F:
    """Compile a function on its first call, or load it from numba's cache."""
    try:
        return numba.njit(nogil=True, cache=True)(function)
    except RuntimeError:  # No cache directory is writable.
        return numba.njit(nogil=True)(function)


@compile_lazily
def hash_segments(words: NDArray, lengths: NDArray) -> NDArray:
    """Return a 64-bit hash of each consecutive segment of an integer array.

    Each word passes through the finalizer of SplitMix64. Saved logs contain these
    hashes, so the function is part of the saved format.
    """
    hashes = np.empty(len(lengths), np.int64)
    start = 0
    for segment, length in enumerate(lengths):
        state = np.uint64(length)
        state = _mix_bits(state)
        for index in range(start, start + length):
            state = _mix_bits(state ^ np.uint64(words[index]))
        hashes[segment] = state
        start += length
    return hashes


@compile_lazily
def _mix_bits(state: np.uint64) -> np.uint64:
    state += np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@compile_lazily
def sort_by_code(indices: NDArray, codes: NDArray, n_codes: int, out: NDArray) -> None:
    """Write `indices` in the order of their `codes`, by a stable counting sort."""
    offsets = np.zeros(n_codes + 1, np.int64)
    for code in codes:
        offsets[code + 1] += 1
    offsets = np.cumsum(offsets)
    for index, code in enumerate(codes):
        out[offsets[code]] = indices[index]
        offsets[code] += 1


@compile_lazily
def add_compensated(total: float, error: float, term: float) -> tuple[float, float]:
    """Add `term` to a sum that is stored with its rounding error (Knuth's TwoSum)."""
    new_total = total + term
    rounded_term = new_total - total
    error += (total - (new_total - rounded_term)) + (term - rounded_term)
    return new_total, error


@compile_lazily
def fill_index(
    order: NDArray,
    entity_ids: NDArray,
    times: NDArray,
    labels: NDArray,
    values: NDArray,
    index: EntityIndex,
) -> int:
    """Fill an uninitialized index, and return the number of entities.

    `order` sorts the events by entity and time. The index must have room for as many
    entities as events.
    """
    ids, offsets, sorted_times, counts, sums = index
    n_events, n_values = values.shape
    n_labels = counts.shape[1] - 1 - n_values
    counts[0] = 0
    # In a separate branch-free loop, the gather's cache misses overlap.
    for event in range(n_events):
        source = order[event]
        ids[event] = entity_ids[source]
        sorted_times[event] = times[source]
        for label in range(n_labels):
            counts[event + 1, 1 + label] = labels[source] == label
        for column in range(n_values):
            sums[event, column, 0] = values[source, column]

    n_entities = 0
    for event in range(n_events):
        is_first = event == 0 or ids[event] != ids[n_entities - 1]
        if is_first:
            ids[n_entities] = ids[event]
            offsets[n_entities] = event
            n_entities += 1
        counts[event + 1, 0] = event + 1
        for stream in range(1, 1 + n_labels):
            counts[event + 1, stream] += counts[event, stream]
        for column in range(n_values):
            stream = 1 + n_labels + column
            value = sums[event, column, 0]
            is_present = not np.isnan(value)
            counts[event + 1, stream] = counts[event, stream] + is_present
            total = 0.0 if is_first else sums[event - 1, column, 0]
            error = 0.0 if is_first else sums[event - 1, column, 1]
            if is_present:
                total, error = add_compensated(total, error, value)
            sums[event, column, 0] = total
            sums[event, column, 1] = error
    offsets[n_entities] = n_events
    return n_entities


@compile_lazily
def bisect_left(array: NDArray, bound: float, start: int, stop: int) -> int:
    """Return the first index in [start, stop) with a value >= `bound`, or `stop`."""
    while start < stop:
        middle = (start + stop) >> 1
        if array[middle] < bound:
            start = middle + 1
        else:
            stop = middle
    return start


@compile_lazily
def match_keys(sorted_keys: NDArray, keys: NDArray) -> tuple[NDArray, NDArray]:
    """Return the indices in `sorted_keys` of the `keys` in it, and the other keys."""
    indices = np.empty(len(keys), np.int64)
    unmatched_keys = np.empty(len(keys), np.int64)
    n_matched = 0
    for number, key in enumerate(keys):
        index = bisect_left(sorted_keys, key, 0, len(sorted_keys))
        if index < len(sorted_keys) and sorted_keys[index] == key:
            indices[n_matched] = index
            n_matched += 1
        else:
            unmatched_keys[number - n_matched] = key
    return indices[:n_matched], unmatched_keys[: len(keys) - n_matched]
