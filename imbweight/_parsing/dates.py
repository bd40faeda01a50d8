"""Parse dates, times of day and durations from text."""

import re
from collections import Counter
from datetime import date, datetime
from functools import lru_cache

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._data import DATE, DURATION, INSTANT, TIME, ColumnKind
from .values import DAY, HOUR, to_epoch_seconds

DATE_ORDERS = ("dmy", "mdy", "ymd")

_MAX_DATE_LENGTH = 64
_FORMAT_SAMPLE_SIZE = 100
_DIGITS_TO_ZEROS = str.maketrans("123456789", "0" * 9)
# The first days of the months of 2001 cover every weekday.
_MONTH_STARTS = [date(2001, month, 1) for month in range(1, 13)]
# The strptime directive for each word that a date may contain.
_WORD_DIRECTIVES = {
    day.strftime(directive).lower(): directive
    for directive in ("%A", "%a", "%B", "%b")
    for day in _MONTH_STARTS
} | {word: word for word in ("st", "nd", "rd", "th", "of", "at", "t")}
# The strptime directive for each numeric field, by its digit count.
_FIELD_DIRECTIVES = {("y", 4): "%Y", ("y", 2): "%y"} | {
    (field, n_digits): f"%{field}" for field in "dm" for n_digits in (1, 2)
}
_TOKEN = re.compile(r"0+|[a-z]+")
_DATE_AND_TIME = re.compile(
    # SAS separates the date from the time with a colon: "01JAN2024:12:34:56".
    r"(?P<date>[0a-z][0a-z ,./-]*?|00[a-z]{3}(00){1,2}:(?=0))"
    r"((?<!0)00?:00(?P<seconds>:00(?P<fraction>\.0{1,9})?)?(?P<am_pm> ?[ap]m)?"
    r"(?P<space> ?)((?P<offset>z|[+-]00:?00)|(?P<utc>utc|gmt))?)?"
)
_VERSION_NUMBER = re.compile(r"(0\.00?|00\.0)\.00")  # Such as "1.2.10".
_TIME = re.compile(r"(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?(?: ?([ap])m)?", re.ASCII)
# Durations as pandas and Python print them, and in ISO 8601. The days have their own
# sign: "-1 days +23:00:00" is minus one hour.
_DURATIONS = (
    re.compile(r"()(-?\d+) days?(?:,? \+?(\d+):(\d\d):(\d\d(?:\.\d+)?))?"),
    re.compile(r"(-?)()(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)"),
    re.compile(
        r"(-?)P(?=.*\d)(?:(-?\d+)D)?(?:T(?:(\d+)H)?(?:(\d+)M)?(?:(\d+(?:\.\d+)?)S)?)?"
    ),
)


def parse_date(text: str, order: str) -> tuple[ColumnKind, float] | None:
    """Return a date's kind and epoch seconds, or None if the text is not a date.

    `order` is one of `DATE_ORDERS`, or "" to accept only an unambiguous date.
    """
    if not order:
        candidates = {parse_date(text, "dmy"), parse_date(text, "mdy")} - {None}
        return candidates.pop() if len(candidates) == 1 else None
    # strptime accepts only three-letter abbreviations, and at most microseconds.
    text = text.replace("Sept ", "Sep ").replace("Sept.", "Sep.")
    date_format = infer_date_format(text, order)
    if not date_format:
        return None
    if "%f" in date_format:
        text = re.sub(r"(?<=\.\d{6})\d+", "", text)
    try:
        timestamp = datetime.strptime(text, date_format)
    except ValueError:
        return None
    if "%d" not in date_format and not 1900 <= timestamp.year < 2100:
        return None  # A code such as "4711-03".
    return _get_format_kind(date_format), to_epoch_seconds(timestamp)


def parse_dates_vectorized(
    texts: list[str], kind: ColumnKind, order: str, has_time: bool
) -> NDArray:
    """Parse the texts that have one of the frequent formats; NaN for the others."""
    strings = np.array(texts, dtype=object)
    seconds = np.full(len(texts), np.nan)
    # pandas accepts these two words under any format.
    remaining = np.flatnonzero((strings != "now") & (strings != "today"))
    sample = np.random.default_rng(0).choice(strings, _FORMAT_SAMPLE_SIZE)
    format_counts = Counter(infer_date_format(text, order) for text in sample)
    for date_format, _ in format_counts.most_common():
        if "%d" not in date_format or _get_format_kind(date_format) != kind:
            continue
        if has_time and "%M" not in date_format:
            continue
        parsed = pd.to_datetime(
            strings[remaining],
            format=date_format,
            errors="coerce",
            utc=True,
            cache=False,
        )
        is_parsed = parsed.notna()
        seconds[remaining[is_parsed]] = parsed[is_parsed].as_unit("us").asi8 / 1e6
        remaining = remaining[~is_parsed]
    return seconds


def infer_date_format(text: str, order: str) -> str:
    """Return the strptime format of a text, or "" if it is not shaped like a date."""
    if len(text) > _MAX_DATE_LENGTH:
        return ""
    return _infer_pattern_format(text.translate(_DIGITS_TO_ZEROS), order)


@lru_cache(1024)
def _infer_pattern_format(pattern: str, order: str) -> str:
    """Derive a strptime format from a date whose digits were replaced with zeros.

    pandas' `guess_datetime_format` fails on "PM" and on two-digit years.
    """
    if not order:
        formats = {
            _infer_pattern_format(pattern, date_order) for date_order in DATE_ORDERS
        }
        return formats.pop() if len(formats) == 1 else ""
    parts = _DATE_AND_TIME.fullmatch(pattern.lower())
    if not parts or _VERSION_NUMBER.fullmatch(pattern):
        return ""
    directives = _assign_directives(_TOKEN.findall(parts["date"]), order)
    if not directives:
        return ""
    date_format = _TOKEN.sub(lambda _: directives.pop(0), parts["date"])
    # An uppercase "T" selects pandas' fast path for ISO 8601.
    date_format = re.sub("%dt$", "%dT", date_format)
    if ":" not in pattern:
        return date_format
    date_format += "%I:%M" if parts["am_pm"] else "%H:%M"
    if parts["seconds"]:
        date_format += ":%S.%f" if parts["fraction"] else ":%S"
    if parts["am_pm"]:
        date_format += re.sub("[ap]m", "%p", parts["am_pm"])
    zone_format = "%z" if parts["offset"] else parts["utc"] or ""
    return date_format + parts["space"] + zone_format


def _assign_directives(tokens: list[str], order: str) -> list[str]:
    """Return the strptime directive of each token; [] if they do not form a date."""
    words = [_WORD_DIRECTIVES.get(token) for token in tokens if token[0] != "0"]
    digit_counts = [len(token) for token in tokens if token[0] == "0"]
    n_month_names = words.count("%b") + words.count("%B")
    if None in words or n_month_names > 1 or not digit_counts:
        return []
    if digit_counts[0] == 4:
        order = "ymd"
    elif n_month_names or len(digit_counts) < 3:  # Only three numbers are ambiguous.
        order = "dmy"
    if n_month_names:
        order = order.replace("m", "")
    lacks_one_field = len(digit_counts) == len(order) - 1
    if lacks_one_field and 4 in digit_counts and 1 not in digit_counts:
        order = order.replace("d", "")  # A month, such as "Dec-2011".
    if len(digit_counts) != len(order):
        return []
    fields = [
        _FIELD_DIRECTIVES.get(key) for key in zip(order, digit_counts, strict=True)
    ]
    if None in fields:
        return []
    return [str((fields if token[0] == "0" else words).pop(0)) for token in tokens]


def _get_format_kind(date_format: str) -> ColumnKind:
    return INSTANT if date_format.endswith(("%z", "utc", "gmt")) else DATE


def parse_time(text: str) -> tuple[ColumnKind, float] | None:
    """Parse "9:05", "9:05:03" or "9:05 PM"; hours out of range make it a duration."""
    parts = _TIME.fullmatch(text.lower()) if len(text) <= _MAX_DATE_LENGTH else None
    if not parts:
        return None
    hours, minutes, seconds, am_pm = parts.groups()
    hour = int(hours)
    kind: ColumnKind = TIME if hour < (13 if am_pm else 24) else DURATION
    if am_pm:
        hour = hour % 12 + 12 * (am_pm == "p")
    return kind, HOUR * hour + 60 * int(minutes) + float(seconds or 0)


def parse_duration(text: str) -> float | None:
    """Return a duration in seconds; None for "45:30", whose units are ambiguous."""
    if len(text) > _MAX_DATE_LENGTH:
        return None
    for pattern in _DURATIONS:
        parts = pattern.fullmatch(text)
        if parts:
            sign, *fields = parts.groups()
            days, hours, minutes, seconds = (float(field or 0) for field in fields)
            total = DAY * days + HOUR * hours + 60 * minutes + seconds
            return round(-total if sign else total, 6)
    return None
