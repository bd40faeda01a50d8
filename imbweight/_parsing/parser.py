"""Parse columns with the kinds and formats that were inferred in `fit`."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from functools import cached_property, lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._data import (
    CATEGORY,
    DATE,
    DURATION,
    IGNORED,
    INSTANT,
    NUMBER,
    TIME,
    Column,
    ColumnKind,
    Container,
    FactorizedColumn,
    iter_columns,
    make_nested_value_error,
    split_rows,
)
from .._serialization import Serializable
from .._warnings import warn_at_caller
from .date_encodings import (
    COMPACT_DATE_FORMAT,
    convert_compact_date,
    convert_compact_dates,
    parse_declared_format,
)
from .dates import parse_date, parse_dates_vectorized, parse_duration, parse_time
from .numbers import split_number
from .values import (
    DAY,
    HOUR,
    MAX_LENGTH,
    decode_uuid,
    get_written_offset,
    normalize_category,
    parse_scalar,
)

KIND_DESCRIPTIONS = {
    NUMBER: "numbers",
    DURATION: "durations",
    TIME: "times of day",
    DATE: "dates without a time zone",
    INSTANT: "dates with a time zone",
}
# Up to this row count, parsing value by value is faster than extracting the columns.
MAX_SMALL_BATCH_ROWS = 32
# From this number of distinct dates, pandas is faster than strptime.
_MIN_VECTORIZED_DATES = 1000
# Sentinels such as the year 9999 overflow `datetime.fromtimestamp`, so are clipped.
_MAX_EPOCH_HOURS = 500 * 365 * 24
# With these units a bare number is ambiguous: 0.837 could be 83.7% or 0.837%.
_RATIO_UNITS = ("%", "‰")
_TIME_OF_DAY = re.compile(r":|\d{8}[T ]\d{4}")


@dataclass(frozen=True)
class ColumnParser(Serializable, saved_name="column_parser"):
    """Converts the values of one column to numbers, as inferred in `fit`.

    Attributes
    ----------
    name : hashable
        The column's name or index.
    kind : ColumnKind
    levels : dict
        The code of each category, by each string seen in `fit` and, where that is
        unambiguous, by its normalized form.
    n_levels : int
        The number of categories, which is also the code of an unseen one.
    zone : str or None
        The time zone to which instants are converted; None is UTC.
    has_time : bool
        Whether the dates had a time of day, so that a date without one is an error.
    unit : str
        The currency or unit of formatted numbers.
    decimal_mark : str
        Their decimal mark, if any number had one.
    date_order : str
        "dmy", "mdy" or "ymd", if the dates needed one.
    missing_values : tuple of str
        The strings that are parsed as missing in this column.
    markers : tuple of str
        Those of them that recur among numbers or dates, such as "<5" or "never". Each
        is a category of its own, which `parse_markers` returns.
    date_format : str
        The dates' format, if it was declared or they are YYYYMMDD numbers.
    date_scale, date_origin : float
        For dates that count a unit of time: its seconds, and the epoch seconds of 0.
    utc_offsets : tuple of float
        If the instants had several UTC offsets, those, in seconds. Each instant is
        then converted to the local time at which it is written.
    """

    name: Hashable
    kind: ColumnKind
    levels: dict[str, int]
    n_levels: int = 0
    zone: str | None = None
    has_time: bool = False
    unit: str = ""
    decimal_mark: str = ""
    date_order: str = ""
    missing_values: tuple[str, ...] = ()
    markers: tuple[str, ...] = ()
    date_format: str = ""
    date_scale: float = 0.0
    date_origin: float = 0.0
    utc_offsets: tuple[float, ...] = ()

    @cached_property
    def number_parser(self) -> ColumnParser | None:
        """If the dates are encoded as numbers, the parser of those numbers."""
        if not self.date_scale and self.date_format != COMPACT_DATE_FORMAT:
            return None
        return replace(self, kind=NUMBER, date_format="", date_scale=0.0)

    def parse(self, column: Column) -> NDArray:
        """Return each row's number, seconds or category code; NaN if missing."""
        if self.kind == IGNORED:
            return np.full(len(column), np.nan)
        if self._accepts_dtype(column):
            return self.convert_to_local_time(column.to_floats())
        if self.number_parser and column.dtype_kind == NUMBER:
            return self.convert_numeric_dates(column.to_floats())
        values, codes = column.factorized
        if self.kind == CATEGORY:
            return self._encode_levels(values)[codes]
        numbers, unparsed = self.try_parse_values(values)
        if unparsed:
            raise self._make_mismatch_error(unparsed[0])
        if self.utc_offsets:
            is_typed = column.dtype_kind == INSTANT
            numbers += self._get_written_offsets(values, numbers, is_typed)
        return self.convert_to_local_time(numbers)[codes]

    def parse_markers(self, column: FactorizedColumn) -> NDArray:
        """Return each row's index into `markers`, or their count for other values."""
        code_by_marker = self._code_by_marker
        other_code = len(self.markers)
        codes = [
            code_by_marker.get(value.strip()[:MAX_LENGTH], other_code)
            if isinstance(value, str)
            else other_code
            for value in column.values
        ]
        return np.array(codes, dtype=np.intp)[column.codes]

    def parse_value(self, value: Any) -> float:
        """Parse one value. An instant is returned in UTC."""
        if self.kind == CATEGORY:
            return self._encode_level(value)
        if self.kind == IGNORED:
            return np.nan
        number = self.try_parse_value(value)
        if number is None:
            raise self._make_mismatch_error(value)
        return number

    def try_parse_values(self, values: list[Any]) -> tuple[NDArray, list[Any]]:
        """Return the parsed numbers, and the unparseable values, which give NaN."""
        if self.date_format and not self.number_parser:
            numbers = parse_declared_format(values, self.date_format)
        elif self.kind in (DATE, INSTANT) and len(values) >= _MIN_VECTORIZED_DATES:
            texts = [
                value.strip()
                if isinstance(value, str) and len(value) <= MAX_LENGTH
                else ""
                for value in values
            ]
            numbers = parse_dates_vectorized(
                texts, self.kind, self.date_order, self.has_time
            )
        else:
            numbers = np.full(len(values), np.nan)
        remaining = np.flatnonzero(np.isnan(numbers)).tolist()
        results = [self.try_parse_value(values[index]) for index in remaining]
        numbers[remaining] = np.array(results, dtype=np.float64)
        unparsed = [
            values[index]
            for index, result in zip(remaining, results, strict=True)
            if result is None
        ]
        return numbers, unparsed

    def try_parse_value(self, value: Any) -> float | None:
        """Parse one value, or return None if it has another kind or format."""
        if type(value) is float and self.kind == NUMBER and not self.unit:
            return value
        if self.number_parser:
            encoded = self.number_parser.try_parse_value(value)
            if encoded is not None:
                return self._convert_numeric_date(encoded)
        try:
            kind, number = parse_scalar(value)
        except TypeError as error:
            raise make_nested_value_error(self.name, error) from None
        if kind is None:
            return number
        has_declared_format = self.date_format and not self.number_parser
        if has_declared_format and (kind == NUMBER or isinstance(value, str)):
            return self._try_declared_format(value)
        if isinstance(value, str) and (
            kind != self.kind or (self.decimal_mark == "," and "." in value)
        ):
            text = value.strip()
            if text[:MAX_LENGTH] in self.missing_values:
                return np.nan
            kind, number = self._parse_formatted(text) or (CATEGORY, np.nan)
        elif self.unit in _RATIO_UNITS and number:
            return None
        if kind != self.kind or (self.has_time and is_date_only(value, number)):
            return None
        return number

    def convert_to_local_time(self, seconds: NDArray) -> NDArray:
        """Shift UTC seconds to the column's zone, in which daily cycles are stable."""
        if self.zone is None:
            return seconds
        hours, codes = np.unique(seconds // HOUR, return_inverse=True)
        offsets = [_get_utc_offset(self.zone, hour) for hour in hours.tolist()]
        return seconds + np.array(offsets)[codes]

    def convert_numeric_dates(self, numbers: NDArray) -> NDArray:
        """Convert the output of `number_parser` to epoch seconds."""
        if not self.date_scale:
            return convert_compact_dates(numbers)
        # Round to milliseconds, or 1/24 of a day could fall just short of an hour.
        return np.rint((numbers * self.date_scale + self.date_origin) * 1000) / 1000

    def _convert_numeric_date(self, number: float) -> float:
        if not self.date_scale:
            return convert_compact_date(number)
        return float(self.convert_numeric_dates(np.array(number)))

    def _try_declared_format(self, value: Any) -> float | None:
        if isinstance(value, str) and value.strip()[:MAX_LENGTH] in self.missing_values:
            return np.nan
        (seconds,) = parse_declared_format([value], self.date_format).tolist()
        return None if np.isnan(seconds) else seconds

    def _get_written_offsets(
        self, values: list[Any], seconds: ArrayLike, is_typed: bool = False
    ) -> NDArray:
        """Return each value's UTC offset; warn if they seem to have been removed."""
        offsets = np.array([get_written_offset(value) for value in values])
        is_utc = not offsets.any() and not np.isnan(seconds).all()
        if is_utc and (is_typed or 0 not in self.utc_offsets):
            warn_at_caller(
                f"Column {self.name!r} had several UTC offsets in fit, and the model "
                "uses its local time; got only UTC. If the timestamps were converted "
                "to UTC, pass them with their original offsets."
            )
        return offsets

    @cached_property
    def _code_by_marker(self) -> dict[str, int]:
        return {marker: code for code, marker in enumerate(self.markers)}

    def _accepts_dtype(self, column: Column) -> bool:
        """Return whether the dtype alone shows that every value is valid."""
        return (
            column.dtype_kind == self.kind
            and self.unit not in _RATIO_UNITS
            and not self.utc_offsets
            and not (self.has_time and column.is_date_only)
        )

    def _parse_formatted(self, text: str) -> tuple[ColumnKind, float] | None:
        if self.kind in (DATE, INSTANT):
            return parse_date(text, self.date_order)
        if self.kind == TIME:
            return parse_time(text)
        if self.kind == DURATION:
            number = parse_duration(text)
        else:
            number = self._parse_formatted_number(text)
        return None if number is None else (self.kind, number)

    def _parse_formatted_number(self, text: str) -> float | None:
        formatted = split_number(text)
        if formatted is None:
            return None
        is_valid_bare_number = not formatted.unit and self.unit not in _RATIO_UNITS
        if formatted.unit == self.unit or is_valid_bare_number:
            return formatted.to_float(self.decimal_mark)
        return None

    def _encode_levels(self, values: list[Any]) -> NDArray:
        if not self.levels:  # Free text or identifiers: every value is unseen.
            return np.full(len(values), float(self.n_levels))
        # Exact matches need no Python call. A miss gives None, which becomes NaN.
        codes = np.array(list(map(self.levels.get, values)), dtype=np.float64)
        unmatched_indices = np.flatnonzero(np.isnan(codes)).tolist()
        codes[unmatched_indices] = [
            self._encode_level(values[index]) for index in unmatched_indices
        ]
        return codes

    def _encode_level(self, value: Any) -> int:
        if isinstance(value, str):
            if value in self.levels:
                return self.levels[value]
            if value in self.missing_values:
                value = ""
            elif value.isascii() and value[:1].isalpha():
                # For such a string, this is all that `normalize_category` does.
                return self.levels.get(value.rstrip().lower(), self.n_levels)
        try:
            normalized = normalize_category(value)
        except TypeError as error:
            raise make_nested_value_error(self.name, error) from None
        if isinstance(value, bytes) and normalized not in self.levels:
            normalized = normalize_category(decode_uuid(value))
        return self.levels.get(normalized, self.n_levels)

    def _make_mismatch_error(self, value: Any) -> ValueError:
        if self.has_time:
            lenient_parser = replace(self, has_time=False)
            if lenient_parser.try_parse_value(value) is not None:
                return ValueError(
                    f"Column {self.name!r} had a time of day in fit, but now holds "
                    f"{value!r}. Include the time, as 00:00 if it is midnight."
                )
        if self.kind in (DATE, INSTANT):
            other_kind: ColumnKind = DATE if self.kind == INSTANT else INSTANT
            other_parser = replace(self, kind=other_kind, has_time=False)
            if other_parser.try_parse_value(value) is not None:
                return self._make_zone_error(value)
        expected = KIND_DESCRIPTIONS[self.kind]
        if self.date_format:
            expected += f" in the format {self.date_format!r}"
        if self.unit:
            expected += f" in {self.unit!r}"
        if self.decimal_mark:
            expected += f" with the decimal mark {self.decimal_mark!r}"
        if self.date_order:
            expected += f" in the order {self.date_order}"
        return ValueError(
            f"Column {self.name!r} held {expected} in fit, but now holds "
            f"{value!r:.80}. Use the format of fit, or pass a missing value. If the "
            "values are labels, fit with "
            f"TableEncoder(kinds={{{self.name!r}: 'category'}})."
        )

    def _make_zone_error(self, value: Any) -> ValueError:
        if self.kind == INSTANT:
            return ValueError(
                f"Column {self.name!r} held dates with a time zone in fit, but now "
                f"holds {value!r:.80}, which has none. Add its zone with tz_localize."
            )
        offset = timedelta(seconds=get_written_offset(value))
        zone = getattr(value, "tzinfo", None) or timezone(offset)
        return ValueError(
            f"Column {self.name!r} held dates without a time zone in fit, but now "
            f"holds {value!r:.80}, in the time zone {zone}. Convert it to the zone of "
            "the training data with tz_convert, then remove the zone with "
            "tz_localize(None)."
        )


def parse_columns(X: Container, parsers: Sequence[ColumnParser]) -> NDArray:
    """Parse every column of a table.

    Parameters
    ----------
    X : array-like or dataframe of shape (n_samples, n_columns)
    parsers : sequence of ColumnParser
        One for each column.

    Returns
    -------
    ndarray of shape (n_samples, n_columns)
    """
    rows = split_rows(X, len(parsers)) if len(X) <= MAX_SMALL_BATCH_ROWS else None
    if not rows:
        numbers = np.empty((len(X), len(parsers)), order="F")
        for index, column in enumerate(iter_columns(X, len(parsers))):
            numbers[:, index] = parsers[index].parse(column)
        return numbers
    parsed_rows = [
        list(map(ColumnParser.parse_value, parsers, row, strict=True)) for row in rows
    ]
    for index, parser in enumerate(parsers):
        if parser.zone:
            for row in parsed_rows:
                row[index] += _get_utc_offset(parser.zone, row[index] // HOUR)
        elif parser.utc_offsets:
            values = [row[index] for row in rows]
            seconds = [row[index] for row in parsed_rows]
            offsets = parser._get_written_offsets(values, seconds)
            for row, offset in zip(parsed_rows, offsets.tolist(), strict=True):
                row[index] += offset
    return np.array(parsed_rows, dtype=np.float64)


@lru_cache(1024)
def _get_utc_offset(zone: str, epoch_hour: float) -> float:
    """Return a zone's UTC offset in seconds, `epoch_hour` hours after 1970."""
    if epoch_hour != epoch_hour:
        return 0.0
    epoch_hour = min(max(epoch_hour, -_MAX_EPOCH_HOURS), _MAX_EPOCH_HOURS)
    offset = datetime.fromtimestamp(HOUR * epoch_hour, ZoneInfo(zone)).utcoffset()
    return offset.total_seconds() if offset else 0.0


def is_date_only(value: Any, seconds: float) -> bool:
    """Return whether a date has no time of day, not even an explicit midnight."""
    return seconds % DAY == 0 and not _TIME_OF_DAY.search(str(value))
