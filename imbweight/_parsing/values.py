"""Parse a single value whose meaning does not depend on the rest of its column."""

import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from math import inf
from numbers import Real
from typing import Any
from unicodedata import normalize
from uuid import UUID

import numpy as np
from numpy.typing import NDArray
from pandas import Interval, Period, Timestamp

from .._data import (
    CATEGORY,
    DATE,
    DURATION,
    INSTANT,
    NUMBER,
    TIME,
    ColumnKind,
    is_missing,
)

HOUR = 3600
DAY = 86_400

# Longer strings are not parsed, which bounds the cost of a value. The largest float has
# 309 digits.
MAX_LENGTH = 400
# The default `na_values` of `pandas.read_csv`. polars keeps these as strings.
NA_SPELLINGS = (
    *("NA", "N/A", "n/a", "<NA>", "#NA", "#N/A", "#N/A N/A", "None", "NULL", "null"),
    *("NaN", "nan", "-NaN", "-nan", "1.#IND", "-1.#IND", "1.#QNAN", "-1.#QNAN"),
)

_SCALAR_TYPES = (
    Real | Decimal | np.bool_ | date | time | timedelta | UUID | Interval | Period
)
_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MISSING_STRINGS = {"", "-", "?", "nat", *map(str.lower, NA_SPELLINGS)}
_BOOLEANS = {"true": 1.0, "false": 0.0}
_FLOAT = re.compile(r"[+-]?((\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?|inf|infinity)", re.ASCII)
_ISO_PREFIX = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d|(19|20)\d{6}[T ]\d\d:?\d\d")
# MySQL and SAP write a missing date as zeros.
_ZERO_DATE = re.compile(r"0{2,4}([-/.])00\1(00){1,2}([ T]00:00(:00(\.0+)?)?)?")
# No digits, or one word and one integer, unless that is a month such as "Dec-2011".
_PLAIN_LABEL = re.compile(
    r"\D*|(?!jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z_]+[ #-]?\d+",
    re.IGNORECASE,
)
_SAMPLE_SIZE = 64
_UTC_OFFSET = re.compile(r"([+-])(\d\d)(?::?(\d\d))?$")
_DECIMAL = re.compile(r"(-?)(\d{1,30})(?:\.(\d*))?", re.ASCII)


def parse_scalar(value: Any) -> tuple[ColumnKind | None, float]:
    """Return a value's kind, or None if it is missing, and its numeric value.

    A string is a category here, unless it is a float literal or in ISO 8601.
    """
    if isinstance(value, str):
        return _parse_string(value)
    value = _convert_numpy_time(value)
    if is_missing(value):
        return None, np.nan
    if isinstance(value, Period):
        value = value.start_time
    if isinstance(value, timedelta):
        return DURATION, value // _MICROSECOND / 1e6
    if isinstance(value, time):
        return TIME, to_epoch_seconds(datetime.combine(_EPOCH, value, None))
    if isinstance(value, datetime):
        return DATE if value.tzinfo is None else INSTANT, to_epoch_seconds(value)
    if isinstance(value, date):
        return DATE, to_epoch_seconds(datetime.combine(value, time()))
    if isinstance(value, float | int | Real | Decimal | np.bool_):
        try:
            return NUMBER, float(value)
        except OverflowError:
            return NUMBER, -inf if value < 0 else inf
    normalize_category(value)  # Raises TypeError for a value that is not a scalar.
    return CATEGORY, np.nan


def _parse_string(text: str) -> tuple[ColumnKind | None, float]:
    text = text.strip()
    if len(text) > MAX_LENGTH:
        return CATEGORY, np.nan
    lowercase = text.lower()
    if lowercase in _MISSING_STRINGS:
        return None, np.nan
    if lowercase in _BOOLEANS:
        return NUMBER, _BOOLEANS[lowercase]
    if _FLOAT.fullmatch(lowercase):
        return NUMBER, float(text)
    if text.startswith("00") and _ZERO_DATE.fullmatch(text):
        return None, np.nan
    if _ISO_PREFIX.match(text):
        iso_type = time if text[2] == ":" else datetime
        try:
            return parse_scalar(iso_type.fromisoformat(text))
        except ValueError:
            pass
    return CATEGORY, np.nan


def draw_sample_indices(n_values: int) -> NDArray:
    """Return a fixed-seed random sample, as a stride could alias with a pattern."""
    rng = np.random.default_rng(0)
    return rng.choice(n_values, min(n_values, _SAMPLE_SIZE), replace=False)


def sample_values(values: list[Any]) -> list[Any]:
    """Return the values at `draw_sample_indices`."""
    return [values[index] for index in draw_sample_indices(len(values)).tolist()]


def are_plain_labels(values: list[Any]) -> bool:
    """Return whether the non-missing values are all labels such as "web" or "shop 12".

    Most categorical columns pass this test, which is faster than trying each format.
    """
    has_label = False
    for value in values:
        kind, _ = parse_scalar(value)
        if kind is None:
            continue
        if kind != CATEGORY or not isinstance(value, str):
            return False
        if not _PLAIN_LABEL.fullmatch(value[: MAX_LENGTH + 1]):
            return False
        has_label = True
    return has_label


def to_epoch_seconds(timestamp: datetime) -> float:
    """Return the seconds since 1970: in UTC if time zone aware, or else as written."""
    if isinstance(timestamp, Timestamp):  # Its range exceeds that of `datetime`.
        return int(timestamp.to_datetime64().astype("M8[us]").view(np.int64)) / 1e6
    epoch = _EPOCH if timestamp.tzinfo is None else _UTC_EPOCH
    return (timestamp - epoch) // _MICROSECOND / 1e6


def get_written_offset(value: Any) -> float:
    """Return the UTC offset, in seconds, of a timestamp or of its text; 0 if none."""
    if isinstance(value, str):
        return _parse_offset(value.rstrip()[-len("+00:00") :])
    if isinstance(value, datetime) and not is_missing(value):
        offset = value.utcoffset()
        return offset.total_seconds() if offset else 0.0
    return 0.0


@lru_cache(1024)
def _parse_offset(suffix: str) -> float:
    offset = _UTC_OFFSET.search(suffix)
    if offset is None:
        return 0.0
    sign, hours, minutes = offset.groups()
    seconds = HOUR * float(hours) + 60 * float(minutes or 0)
    return -seconds if sign == "-" else seconds


def normalize_category(value: Any) -> str:
    """Return one canonical string for 7, 7.0 and " 7"; "" for a missing value."""
    if isinstance(value, str):
        text = value
    else:
        value = _convert_numpy_time(value)
        if is_missing(value):
            return ""
        if isinstance(value, bytes):
            text = value.decode(errors="backslashreplace")
        elif isinstance(value, _SCALAR_TYPES):
            text = str(value)
        else:
            # scikit-learn's estimator checks match this phrase.
            raise TypeError(
                "each argument must be a string or a number, not "
                f"{type(value).__name__!r}"
            )
    text = normalize_text(text).casefold()
    number = _DECIMAL.fullmatch(text)
    if number is None:
        return text
    sign, integer_part, decimals = number.groups()
    return f"{sign}{int(integer_part)}.{decimals or ''}".rstrip("0").rstrip(".")


def normalize_text(text: str) -> str:
    """Return text in Unicode form NFKC, without surrounding whitespace."""
    # Normalization can take quadratic time.
    if not text.isascii() and len(text) <= 10 * MAX_LENGTH:
        text = normalize("NFKC", text)
    return text.strip()


def decode_uuid(value: Any) -> Any:
    """Return the UUID that polars stores as 16 bytes, and any other value unchanged."""
    if isinstance(value, bytes) and len(value) == 16 and not value.isascii():
        return UUID(bytes=value)
    return value


def _convert_numpy_time(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.astype(f"{value.dtype.kind}8[us]").item()
    return value
