"""Validate the parameters of `EntityHistory`, and resolve their defaults."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from .._data import is_column_name
from .._parsing import TimeParser

AUTO_DATE_WINDOWS = ("1h", "1D", "7D", "30D", "365D")
_N_AUTO_NUMERIC_WINDOWS = 4


def resolve_column_names(names: Any, parameter_name: str) -> list[Hashable]:
    """Return a column name, or an iterable of them, as a list."""
    is_iterable = isinstance(names, Iterable) and not isinstance(names, str)
    items = list(names) if is_iterable else [names]
    if not all(map(is_column_name, items)):
        raise TypeError(f"{parameter_name} must be column names; got {names!r:.80}.")
    return items


def resolve_entities(entities: Any) -> list[list[Hashable]]:
    """Return the column names of each entity. A tuple of names is one entity."""
    is_single = isinstance(entities, str | tuple) or not isinstance(entities, Iterable)
    items = [entities] if is_single else entities
    resolved = [resolve_column_names(item, "entities") for item in items]
    if not (resolved and all(resolved)):
        raise ValueError(f"entities must name at least one column; got {entities!r}.")
    return resolved


def resolve_windows(
    windows: Any,
    time_parser: TimeParser,
    max_length: float,
    compute_time_span: Callable[[], float],
) -> list[float]:
    """Return the ascending window lengths.

    Parameters
    ----------
    windows : "auto", duration or iterable of durations
    time_parser : TimeParser
    max_length : float
        The longest window that retention allows.
    compute_time_span : callable
        Returns the time from the first event to the last.
    """
    if not (isinstance(windows, str) and windows == "auto"):
        is_iterable = isinstance(windows, Iterable) and not isinstance(windows, str)
        items = windows if is_iterable else [windows]
        lengths = sorted(
            {time_parser.parse_duration(item, "windows") for item in items}
        )
        if not lengths or lengths[0] == 0:
            raise ValueError(f"windows must be positive durations; got {windows!r}.")
    else:
        if time_parser.is_numeric:
            span = compute_time_span()
            lengths = _choose_numeric_windows(
                min(span, max_length) if max_length > 0 else span
            )
        else:
            lengths = [
                time_parser.parse_duration(item, "windows")
                for item in AUTO_DATE_WINDOWS
            ]
        lengths = lengths[:1] + [
            length for length in lengths[1:] if length <= max_length
        ]
    return lengths


def _choose_numeric_windows(max_length: float) -> list[float]:
    """Return the largest powers of 10 up to `max_length`, since the unit is unknown."""
    if max_length <= 0:
        raise ValueError(
            "windows must be given if the times are numbers and all equal; got 'auto'."
        )
    stop = int(np.floor(np.log10(max_length))) + 1
    start = stop - _N_AUTO_NUMERIC_WINDOWS
    return [10.0**exponent for exponent in range(start, stop)]
