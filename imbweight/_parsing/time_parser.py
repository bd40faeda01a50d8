"""Parse a time column, and the durations that refer to it, onto one numeric axis."""

from dataclasses import dataclass, replace
from datetime import timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._data import DATE, DURATION, INSTANT, NUMBER, Column
from .._serialization import Serializable
from .parser import ColumnParser
from .schema import infer_parser

# Microseconds in each unit that `pandas.Timedelta` accepts, from the largest.
_UNITS = {"D": 86_400e6, "h": 3_600e6, "min": 60e6, "s": 1e6, "ms": 1e3, "us": 1.0}


@dataclass(frozen=True)
class TimeParser(Serializable, saved_name="time_parser"):
    """Converts times and durations to floats that can be compared exactly.

    Numbers stay as they are. Dates and timedeltas become whole microseconds, in UTC if
    they have a time zone, so a daylight saving change does not reorder them.

    Attributes
    ----------
    column_parser : ColumnParser
        Returns numbers, or seconds in UTC.
    zone : str or None
        The time zone of the column, which defines its calendar.
    """

    column_parser: ColumnParser
    zone: str | None

    @classmethod
    def infer(cls, column: Column) -> TimeParser:
        """Return the parser of a column of dates, timedeltas or numbers."""
        parser, _ = infer_parser(column)
        if parser.kind not in (DATE, INSTANT, DURATION, NUMBER):
            raise ValueError(
                f"time must be a column of dates or numbers; got the kind "
                f"{parser.kind!r} in column {column.name!r}."
            )
        return cls(replace(parser, zone=None, utc_offsets=()), parser.zone)

    @property
    def is_numeric(self) -> bool:
        """Whether the times are numbers, whose unit is unknown."""
        return self.column_parser.kind == NUMBER

    @property
    def has_calendar(self) -> bool:
        """Whether the times are dates."""
        return self.column_parser.kind in (DATE, INSTANT)

    def parse(self, column: Column) -> NDArray:
        """Return the times of a column; NaN where they are missing."""
        times = self.column_parser.parse(column)
        return times if self.is_numeric else np.rint(times * _UNITS["s"])

    def parse_value(self, value: object) -> float:
        """Return the time of one value; NaN if it is missing."""
        time = self.column_parser.parse_value(value)
        return time if self.is_numeric else round(time * _UNITS["s"], 0)

    def parse_duration(self, duration: Any, parameter_name: str) -> float:
        """Return a non-negative duration in the unit of the parsed times."""
        # NumPy registers its timedelta as an integer.
        has_unit = isinstance(duration, str | timedelta | np.timedelta64)
        is_number = isinstance(duration, Real) and not has_unit
        length = np.nan
        if is_number and (self.is_numeric or duration == 0):
            length = float(duration)
        elif has_unit and not self.is_numeric:
            length = _convert_to_microseconds(duration)
        if not 0 <= length < np.inf:
            expected = "number" if self.is_numeric else "duration such as '7D' or '3h'"
            raise ValueError(
                f"{parameter_name} must be a non-negative {expected}, since column "
                f"{self.column_parser.name!r} holds {self.column_parser.kind}s; got "
                f"{duration!r}."
            )
        return length

    def format_duration(self, length: float) -> str:
        """Return the text of a parsed duration, such as "7D" or "90min"."""
        if self.is_numeric:
            return np.format_float_positional(length, precision=12, trim="-")
        for unit, size in _UNITS.items():
            if length % size == 0:
                return f"{length / size:.0f}{unit}"
        return f"{length:.0f}us"

    def format_time(self, time: float) -> str:
        """Return the text of a parsed time, for a message."""
        if not self.has_calendar:
            return self.format_duration(time)
        suffix = " UTC" if self.column_parser.kind == INSTANT else ""
        return f"{pd.Timestamp(np.datetime64(int(time), 'us'))}{suffix}"


def _convert_to_microseconds(duration: str | timedelta | np.timedelta64) -> float:
    """Return the length of a duration, or NaN if it is invalid."""
    # pandas would interpret text without a unit as nanoseconds.
    if isinstance(duration, str) and duration.strip().isdigit():
        return np.nan
    try:
        return float(np.rint(pd.Timedelta(duration) / pd.Timedelta(microseconds=1)))
    except ValueError:
        return np.nan
