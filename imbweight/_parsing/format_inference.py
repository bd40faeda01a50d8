"""Infer the format of a column of numbers, dates or durations from its values."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data import CATEGORY, DATE, DURATION, INSTANT, NUMBER, TIME, ColumnKind
from .dates import (
    DATE_ORDERS,
    infer_date_format,
    parse_date,
    parse_duration,
    parse_time,
)
from .numbers import infer_decimal_mark, split_number
from .parser import KIND_DESCRIPTIONS, ColumnParser
from .values import MAX_LENGTH, parse_scalar, sample_values

# The fraction of a column's values that must agree for it to have a property.
MIN_AGREEMENT = 0.9
# With fewer distinct values, treating a column as categorical loses no information.
MIN_DISTINCT_VALUES = 10

# The maximum number of distinct unparseable values that are treated as missing: in all,
# and with digits, such as "ca. 40". Bounds, such as "<0.5", count only in the first.
_MAX_UNPARSED = 100
_MAX_UNPARSED_WITH_DIGITS = 5
_BOUND = re.compile(r"[<>≤≥].*|.*\d ?\+")
_DIGIT = re.compile(r"\d")
_ALPHANUMERIC_CODE = re.compile(r"(?=.*\d)(?=.*[^\W\d])[\w.-]+( \w+)?")
_ZONE_ABBREVIATION = re.compile(r"(?<=[\dM]) [A-Z]{3,4}$")


class ParseResult(NamedTuple):
    """The outcome of applying a parser to the distinct values of a column.

    Attributes
    ----------
    parser : ColumnParser
    numbers : ndarray of shape (n_distinct,)
        The parsed values; NaN for those that are missing or unparseable.
    unparsed : list
        The unparseable values.
    """

    parser: ColumnParser
    numbers: NDArray
    unparsed: list[Any]

    @property
    def n_parsed(self) -> int:
        """The number of distinct values that were parsed to a number."""
        return int(np.count_nonzero(~np.isnan(self.numbers)))


def detect_kind(value: Any) -> ColumnKind | None:
    """Return the kind of a value under any supported format; None if it is missing."""
    kind, _ = parse_scalar(value)
    if kind != CATEGORY or not isinstance(value, str):
        return kind
    text = value.strip()
    if len(text) > MAX_LENGTH or not _DIGIT.search(text):
        return CATEGORY
    parsed_time = parse_time(text)
    if parsed_time:
        return parsed_time[0]
    if parse_duration(text) is not None:
        return DURATION
    for order in DATE_ORDERS:
        parsed_date = parse_date(text, order)
        if parsed_date:
            return parsed_date[0]
        if parse_date(_ZONE_ABBREVIATION.sub("", text), order):
            return INSTANT
    formatted = split_number(text)
    if formatted and any(formatted.to_float(mark) is not None for mark in ".,"):
        return NUMBER
    return CATEGORY


def infer_format(
    values: list[Any], name: Hashable, kinds: Sequence[ColumnKind] = ()
) -> ParseResult | None:
    """Infer the kind and the format of a column, and parse it.

    Parameters
    ----------
    values : list
        The column's distinct values.
    name : hashable
        The column's name.
    kinds : sequence of ColumnKind, default=()
        If not empty, the column must have one of these kinds.

    Returns
    -------
    ParseResult or None
        None if the column is categorical.

    Raises
    ------
    ValueError
        If the format is ambiguous, or the column mixes formats or units.
    """
    sample = sample_values(values)
    kind_counts = Counter(filter(None, map(detect_kind, sample)))
    if not kind_counts:
        sample = sample_values([value for value in values if parse_scalar(value)[0]])
        kind_counts = Counter(filter(None, map(detect_kind, sample)))
    # At least half of the values must parse, so sampling error is negligible.
    if not kinds and kind_counts[CATEGORY] >= 7 / 8 * kind_counts.total():
        return None

    candidate_kinds = kinds or (NUMBER, DATE, INSTANT, TIME, DURATION)
    kind = max(candidate_kinds, key=kind_counts.__getitem__)
    if kind == NUMBER:
        parsers = _make_number_parsers(values, name, is_declared=bool(kinds))
    elif kind in (DATE, INSTANT):
        parsers = _make_date_parsers(sample, name, kind)
    else:
        parsers = [ColumnParser(name, kind, {}) for kind in kinds or (TIME, DURATION)]
    results = [
        ParseResult(parser, *parser.try_parse_values(values)) for parser in parsers
    ]
    best = min(results, key=lambda result: len(result.unparsed))
    if best.unparsed and not _can_skip_unparsed(best):
        if kinds or _has_mixed_formats(best):
            raise _make_mixed_format_error(best)
        return None

    parser = _record_missing_values(best)
    for other in results:
        if other is best or len(other.unparsed) > len(best.unparsed):
            continue
        if np.array_equal(best.numbers, other.numbers, equal_nan=True):
            # 01/01/2024 is unambiguous, but does not fix the order for later dates.
            parser = replace(parser, date_order="")
        elif not _is_day_parsed_as_year(other, best):
            raise _make_ambiguity_error(best, other, values)
    return best._replace(parser=parser)


def apply_date_format(
    values: list[Any], name: Hashable, date_format: str
) -> ParseResult:
    """Parse the distinct values of a column with a format that the user declared."""
    kind: ColumnKind = INSTANT if "%z" in date_format.lower() else DATE
    parser = ColumnParser(name, kind, {}, date_format=date_format)
    result = ParseResult(parser, *parser.try_parse_values(values))
    if result.unparsed and not _can_skip_unparsed(result):
        raise ValueError(
            f"Column {name!r} must hold dates in the format {date_format!r}, as kinds "
            f"declares; got {result.unparsed[0]!r:.80}."
        )
    return result._replace(parser=_record_missing_values(result))


def _record_missing_values(result: ParseResult) -> ColumnParser:
    missing_values = {value.strip()[:MAX_LENGTH] for value in result.unparsed}
    return replace(result.parser, missing_values=tuple(sorted(missing_values)))


def _make_number_parsers(
    values: list[Any], name: Hashable, *, is_declared: bool
) -> list[ColumnParser]:
    """Return a parser for each number format that the values allow."""
    parser = ColumnParser(name, NUMBER, {})
    texts = [value for value in values if isinstance(value, str)]
    if not any(
        parse_scalar(text)[0] == CATEGORY and split_number(text) for text in texts
    ):
        return [parser]
    numbers = list(filter(None, map(split_number, texts)))
    # In a column of few values, such as "3G" and "4G", a letter is not a unit.
    allows_codes = is_declared or len(numbers) >= MIN_DISTINCT_VALUES
    unit_counts = Counter(
        number.unit for number in numbers if allows_codes or not number.may_be_code
    )
    # Sorted, so that the row order does not break ties.
    units = sorted(unit_counts, reverse=True)
    unit = max(units, key=unit_counts.__getitem__, default="")
    decimal_mark = infer_decimal_mark(
        [number for number in numbers if number.unit in (unit, "")]
    )
    marks = [".", ","] if decimal_mark is None else [decimal_mark]
    return [replace(parser, unit=unit, decimal_mark=mark) for mark in marks]


def _make_date_parsers(
    sample: list[Any], name: Hashable, kind: ColumnKind
) -> list[ColumnParser]:
    """Return a parser for each order of day, month and year that the sample allows."""
    parser = ColumnParser(name, kind, {})
    texts = [value.strip() for value in sample if isinstance(value, str)]
    if all(
        infer_date_format(text, "dmy") == infer_date_format(text, "mdy")
        for text in texts
    ):
        return [parser]
    candidates = [replace(parser, date_order=order) for order in DATE_ORDERS]
    failure_counts = [
        len(date_parser.try_parse_values(sample)[1]) for date_parser in candidates
    ]
    return [
        candidate
        for candidate, n_failures in zip(candidates, failure_counts, strict=True)
        if n_failures == min(failure_counts)
    ]


def _is_code(value: Any) -> bool:
    """Return whether a value is an alphanumeric code, such as "V57" or "12A"."""
    if not isinstance(value, str) or len(value) > MAX_LENGTH:
        return False
    formatted = split_number(value)
    if formatted:
        return formatted.may_be_code
    is_alphanumeric = bool(_ALPHANUMERIC_CODE.fullmatch(value.strip()))
    return is_alphanumeric and detect_kind(value) == CATEGORY


def _can_skip_unparsed(result: ParseResult) -> bool:
    """Return whether the unparseable values are a few words among many numbers."""
    unparsed = result.unparsed
    if result.n_parsed < max(MIN_DISTINCT_VALUES, len(unparsed)):
        return False
    if len(unparsed) > _MAX_UNPARSED:
        return False
    if not all(isinstance(value, str) for value in unparsed):
        return False
    with_digits = [
        text
        for text in unparsed
        if _DIGIT.search(text[:MAX_LENGTH])
        and not _BOUND.fullmatch(text[:MAX_LENGTH].strip())
    ]
    if len(with_digits) > _MAX_UNPARSED_WITH_DIGITS:
        return False
    # Treat the column as categorical if over 1% of its values are alphanumeric codes.
    if sum(map(_is_code, with_digits)) > result.n_parsed / 100:
        return False
    return all(_is_code(text) or detect_kind(text) == CATEGORY for text in with_digits)


def _has_mixed_formats(result: ParseResult) -> bool:
    """Return whether nearly all values are numbers or dates, in several formats."""
    n_unparsed = len(result.unparsed)
    # Sorted, so that the row order does not change the sample.
    sample = sample_values(sorted(result.unparsed, key=str))
    if result.parser.kind == NUMBER and np.mean(list(map(_is_code, sample))) > 0.5:
        return False
    parseable = [value for value in sample if detect_kind(value) != CATEGORY]
    numbers = filter(None, (split_number(str(value)) for value in parseable))
    # This many distinct suffixes indicate names, as in "12 Broadway", and not units.
    if len({number.unit for number in numbers}) > MIN_DISTINCT_VALUES:
        return False
    n_parseable = result.n_parsed + n_unparsed * len(parseable) / len(sample)
    n_values = result.n_parsed + n_unparsed
    return n_parseable >= max(MIN_DISTINCT_VALUES, MIN_AGREEMENT * n_values)


def _is_day_parsed_as_year(other: ParseResult, best: ParseResult) -> bool:
    """Return whether `other` puts the year first, and so disperses the dates.

    Most dates such as 28/01/23 are also valid with the year first, an infrequent
    format.
    """
    is_year_first = other.parser.date_order == "ymd"
    return is_year_first and bool(np.nanstd(other.numbers) >= np.nanstd(best.numbers))


def _make_ambiguity_error(
    best: ParseResult, other: ParseResult, values: list[Any]
) -> ValueError:
    name = best.parser.name
    example = values[int(np.argmax(np.abs(best.numbers - other.numbers) > 0))]
    if best.parser.kind == NUMBER:
        problem = (
            "its comma could be a decimal mark or a thousands separator. Convert it to "
            "numbers"
        )
    else:
        problem = (
            "no row determines the order of day, month and year. Declare its format, "
            f"as in TableEncoder(kinds={{{name!r}: '%d/%m/%Y'}}), convert it with "
            "pandas.to_datetime"
        )
    return ValueError(
        f"Column {name!r} looks like {KIND_DESCRIPTIONS[best.parser.kind]}, such as "
        f"{example!r}, but {problem} or, if the values are labels, use "
        f"TableEncoder(kinds={{{name!r}: 'category'}})."
    )


def _make_mixed_format_error(result: ParseResult) -> ValueError:
    name = result.parser.name
    in_other_format = (
        value for value in result.unparsed if detect_kind(value) != CATEGORY
    )
    example = next(in_other_format, result.unparsed[0])
    if result.parser.kind in (DATE, INSTANT) and detect_kind(example) == NUMBER:
        return ValueError(
            f"Column {name!r} cannot be read as dates; got the number {example!r:.80}. "
            "If its numbers encode dates, declare their unit or format in kinds, as "
            "in 's', '%Y%m' or {'unit': 'D', 'origin': '1899-12-30'}. If the values "
            f"are labels, use TableEncoder(kinds={{{name!r}: 'category'}})."
        )
    return ValueError(
        f"Column {name!r} cannot be read as {KIND_DESCRIPTIONS[result.parser.kind]} "
        f"in one format and unit; got {example!r:.80}. Convert the column or, if the "
        f"values are labels, use TableEncoder(kinds={{{name!r}: 'category'}})."
    )
