"""Infer the parser of each column of a training table."""

from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import (
    CATEGORY,
    DATE,
    DURATION,
    INSTANT,
    NUMBER,
    TIME,
    Column,
    ColumnKind,
    FactorizedColumn,
    Table,
    get_zone_name,
    make_nested_value_error,
)
from .date_encodings import (
    COMPACT_DATE_FORMAT,
    MAX_COMPACT_DATE,
    MIN_COMPACT_DATE,
    are_compact_dates,
    convert_compact_dates,
    resolve_date_unit,
)
from .format_inference import (
    MIN_AGREEMENT,
    MIN_DISTINCT_VALUES,
    ParseResult,
    apply_date_format,
    detect_kind,
    infer_format,
)
from .parser import ColumnParser, is_date_only
from .values import (
    DAY,
    NA_SPELLINGS,
    are_plain_labels,
    decode_uuid,
    draw_sample_indices,
    get_written_offset,
    normalize_category,
    normalize_text,
    parse_scalar,
    sample_values,
)

# A value of TableEncoder's `kinds`.
type DeclaredKind = str | Mapping[str, Any]

_KIND_NAMES = ("number", "category", "text", "date", "duration", "ignored")
_DATE_UNITS = ("D", "s", "ms", "us", "ns")
_ALLOWED_KINDS: dict[str, tuple[ColumnKind, ...]] = {
    "number": (NUMBER,),
    "date": (DATE, INSTANT),
    "duration": (DURATION, TIME),
}
# A value in fewer rows may identify a person, and has little predictive value.
_MIN_RECURRING_ROWS = 3
# If fewer rows deviate from the most frequent UTC offset, then UTC is that local time
# shifted by a constant, which cycles can learn as well.
_MIN_OTHER_OFFSET_FRACTION = 0.01


def validate_kind(kind: object) -> None:
    """Raise ValueError unless `kind` is a valid value of TableEncoder's `kinds`."""
    if isinstance(kind, Mapping):
        is_valid = set(kind) in ({"unit"}, {"unit", "origin"})
        is_valid |= set(kind) == {"format"} and isinstance(kind["format"], str)
    else:
        is_valid = isinstance(kind, str) and (
            kind in _KIND_NAMES or kind in _DATE_UNITS or "%" in kind
        )
    if not is_valid:
        raise ValueError(
            f"kinds must be among {_KIND_NAMES}, a date format such as '%d/%m/%Y', a "
            f"date unit among {_DATE_UNITS}, or a dict of pandas.to_datetime's format "
            f"or unit and origin; got {kind!r}."
        )


def is_plain_numeric(table: Table) -> bool:
    """Return whether a table is numeric, with no declared or YYYYMMDD dates."""
    if not table.is_numeric:
        return False
    if table.is_sparse or not table.has_columns:
        return True
    if any(map(_get_date_options, table.declared_kinds.values())):
        return False
    sample = table.numeric_sample
    is_in_range = (sample >= MIN_COMPACT_DATE) & (sample <= MAX_COMPACT_DATE)
    candidates = sample.T[is_in_range.any(axis=0)]
    # A lower fraction than `infer_parser` needs, to allow for sampling error.
    return not any(are_compact_dates(numbers, 0.5) for numbers in candidates)


def infer_parser(
    column: Column, kind: DeclaredKind | None = None, min_level_rows: int = 1
) -> tuple[ColumnParser, NDArray]:
    """Infer the kind and the format of a column, and parse it.

    The inference is cached on the column.

    Parameters
    ----------
    column : Column
    kind : str or dict, optional
        What the user has declared: "number", "category", "date", "duration", or a date
        format or unit that passes `validate_kind`.
    min_level_rows : int, default=1
        A category in fewer rows is not stored, and is parsed as unseen. In a column of
        many categories the minimum is at least 3, unless this is 0.

    Returns
    -------
    parser : ColumnParser
    numbers : ndarray of shape (n_samples,)
        The result of ``parser.parse(column)``.
    """
    if kind is None and column.declared_kind == "number":
        kind = "number"
    date_options = _get_date_options(kind or column.declared_kind)
    if date_options:
        return _apply_date_options(column, date_options)
    if kind == "date" and _parse_compact_dates(column) is not None:
        return _apply_date_options(column, {"format": COMPACT_DATE_FORMAT})

    is_categorical = kind == "category" or (not kind and column.is_categorical)
    allowed_kinds = _ALLOWED_KINDS.get(str(kind), ())
    parsed = None if is_categorical else _parse_as(column, allowed_kinds)
    if parsed is None:
        parser = _make_category_parser(column, min_level_rows)
        return parser, parser.parse(column)
    parser, numbers = parsed
    if kind is None and _holds_compact_dates(parser, numbers):
        parser = replace(parser, kind=DATE, date_format=COMPACT_DATE_FORMAT)
        numbers = parser.convert_numeric_dates(numbers)
    return parser, numbers


def parse_date_column(column: Column) -> NDArray | None:
    """Return a column's epoch seconds, in UTC if it has a zone; None if not dates."""
    if column.dtype_kind in (DATE, INSTANT):
        return column.to_floats()
    if _get_date_options(column.declared_kind):
        parser, seconds = infer_parser(column)
        if parser.utc_offsets:
            return replace(parser, utc_offsets=()).parse(column)
        return seconds
    if column.declared_kind == "number":
        return None
    if column.dtype_kind:
        return _parse_compact_dates(column)
    try:
        # A sample rules out most columns before they are factorized.
        sample = column.get_values(draw_sample_indices(len(column)))
        if are_plain_labels(sample):
            return None
        sample_kinds = {
            detect_kind(value) if isinstance(value, str) else parse_scalar(value)[0]
            for value in sample
        } - {None}
        if sample_kinds and sample_kinds.isdisjoint((DATE, INSTANT)):
            numbers = (parse_scalar(value)[1] for value in sample)
            if any(
                MIN_COMPACT_DATE <= number <= MAX_COMPACT_DATE for number in numbers
            ):
                return _parse_compact_dates(column)
            return None
        result, factorized = _infer_format_once(column, ())
    except TypeError, ValueError:
        return None
    if result is not None and result.parser.kind in (DATE, INSTANT):
        return result.numbers[factorized.codes]
    return _parse_compact_dates(column)


def _get_date_options(kind: object) -> Mapping[str, Any] | None:
    """Return the arguments of `pd.to_datetime` that a declared `kind` specifies."""
    if isinstance(kind, Mapping):
        validate_kind(kind)
        return kind
    if isinstance(kind, str) and (kind in _DATE_UNITS or "%" in kind):
        return {"format" if "%" in kind else "unit": kind}
    return None


def _parse_as(
    column: Column, allowed_kinds: tuple[ColumnKind, ...]
) -> tuple[ColumnParser, NDArray] | None:
    """Parse a column as numbers or times; None if no kind is required and none fits."""
    dtype_kind = column.dtype_kind
    if dtype_kind and (not allowed_kinds or dtype_kind in allowed_kinds):
        parser = ColumnParser(column.name, dtype_kind, {}, zone=column.time_zone)
        numbers = parser.parse(column)
        return replace(parser, has_time=_has_time(dtype_kind, numbers)), numbers
    result, factorized = _infer_format_once(column, allowed_kinds)
    return None if result is None else _complete_parser(result, factorized)


def _infer_format_once(
    column: Column, allowed_kinds: tuple[ColumnKind, ...]
) -> tuple[ParseResult | None, FactorizedColumn]:
    return column.infer_once(
        allowed_kinds,
        lambda factorized: _infer_format(factorized.values, column.name, allowed_kinds),
    )


def _infer_format(
    values: list[Any], name: Hashable, allowed_kinds: tuple[ColumnKind, ...]
) -> ParseResult | None:
    try:
        if not allowed_kinds and are_plain_labels(sample_values(values)):
            return None
        return infer_format(values, name, allowed_kinds)
    except TypeError as error:
        raise make_nested_value_error(name, error) from None


def _holds_compact_dates(parser: ColumnParser, numbers: NDArray) -> bool:
    if parser.kind != NUMBER or parser.unit or parser.decimal_mark:
        return False
    # The maximum rules out most columns in one pass.
    is_large_enough = np.fmax.reduce(numbers, initial=0) >= MIN_COMPACT_DATE
    return bool(is_large_enough) and are_compact_dates(numbers, MIN_AGREEMENT)


def _parse_compact_dates(column: Column) -> NDArray | None:
    """Return the epoch seconds of a column of YYYYMMDD numbers; None for any other."""
    try:
        parsed = _parse_as(column, ())
    except ValueError:
        return None
    if parsed is None or not _holds_compact_dates(*parsed):
        return None
    return convert_compact_dates(parsed[1])


def _apply_date_options(
    column: Column, options: Mapping[str, Any]
) -> tuple[ColumnParser, NDArray]:
    """Parse dates with the `format`, or `unit` and `origin`, of `pd.to_datetime`."""
    if column.dtype_kind in (DATE, INSTANT):
        return infer_parser(column, "date")
    date_format = options.get("format")
    if date_format not in (None, COMPACT_DATE_FORMAT):
        factorized = column.factorized
        result = apply_date_format(factorized.values, column.name, date_format)
        return _complete_parser(result, factorized)
    parser, numbers = infer_parser(column, "number")
    if date_format:
        parser = replace(parser, kind=DATE, date_format=date_format)
    else:
        scale, origin = resolve_date_unit(column.name, options)
        parser = replace(parser, kind=DATE, date_scale=scale, date_origin=origin)
    seconds = parser.convert_numeric_dates(numbers)
    is_present = numbers > 0
    is_invalid = is_present & np.isnan(seconds)
    if is_invalid.sum() > is_present.sum() / 2:
        raise ValueError(
            f"Column {column.name!r} must hold dates in the format {date_format!r}, as "
            f"kinds declares; got {numbers[is_invalid][0]:.0f}."
        )
    return parser, seconds


def _complete_parser(
    result: ParseResult, column: FactorizedColumn
) -> tuple[ColumnParser, NDArray]:
    """Add the settings that depend on row counts; return the parser and its output."""
    parser = result.parser
    numbers = result.numbers
    if parser.missing_values:
        parser = replace(parser, markers=_find_markers(parser, column))
    if parser.kind == INSTANT:
        parser, numbers = _infer_local_time(parser, numbers, column)
    elif not parser.date_format and _has_time(parser.kind, numbers[column.codes]):
        midnights = np.flatnonzero(numbers % DAY == 0)
        has_date_only = any(
            is_date_only(column.values[index], 0) for index in midnights
        )
        parser = replace(parser, has_time=not has_date_only)
    return parser, numbers[column.codes]


def _find_markers(parser: ColumnParser, column: FactorizedColumn) -> tuple[str, ...]:
    """Return the unparseable strings that recur."""
    codes = replace(parser, markers=parser.missing_values).parse_markers(column)
    row_counts = np.bincount(codes, minlength=len(parser.missing_values))
    return tuple(
        text
        for text, count in zip(parser.missing_values, row_counts, strict=False)
        if count >= _MIN_RECURRING_ROWS
    )


def _infer_local_time(
    parser: ColumnParser, seconds: NDArray, column: FactorizedColumn
) -> tuple[ColumnParser, NDArray]:
    """Set the parser's `zone` or `utc_offsets`, and convert UTC seconds to match."""
    tzinfos = (getattr(value, "tzinfo", None) for value in column.values)
    zones = set(map(get_zone_name, {str(tzinfo) for tzinfo in tzinfos if tzinfo}))
    if len(zones) == 1 and None not in zones:
        parser = replace(parser, zone=zones.pop())
        return parser, parser.convert_to_local_time(seconds)
    offsets = np.array([get_written_offset(value) for value in column.values])
    row_offsets = offsets[column.codes][~np.isnan(seconds[column.codes])]
    distinct_offsets, row_counts = np.unique(row_offsets, return_counts=True)
    n_other_rows = row_counts.sum() - row_counts.max(initial=0)
    if n_other_rows <= _MIN_OTHER_OFFSET_FRACTION * row_counts.sum():
        return parser, seconds
    parser = replace(parser, utc_offsets=tuple(distinct_offsets.tolist()))
    return parser, seconds + offsets


def _has_time(kind: ColumnKind, seconds: NDArray) -> bool:
    return kind == DATE and bool(np.mean(seconds % DAY > 0) > MIN_AGREEMENT)


def _make_category_parser(column: Column, min_rows: int) -> ColumnParser:
    """Assign a code to each category in at least `min_rows` rows."""
    factorized = column.factorized
    try:
        row_counts, aliases = _count_levels(factorized)
    except TypeError as error:
        raise make_nested_value_error(column.name, error) from None
    if min_rows and len(row_counts) > MIN_DISTINCT_VALUES:
        min_rows = max(min_rows, _MIN_RECURRING_ROWS)

    # Sorted, so that the codes depend on neither the row order nor the dtype's order.
    names = sorted(name for name, count in row_counts.items() if count >= min_rows)
    code_by_name = {name: code for code, name in enumerate(names)}
    normalized_names = [normalize_category(name) for name in names]
    normalized_counts = Counter(normalized_names)
    levels = {
        name: code
        for code, name in enumerate(normalized_names)
        if normalized_counts[name] == 1
    }
    for alias, name in sorted(aliases.items()):
        if name in code_by_name:
            levels[alias] = code_by_name[name]
    levels |= code_by_name
    return ColumnParser(
        column.name, CATEGORY, levels, len(names), missing_values=NA_SPELLINGS
    )


def _count_levels(column: FactorizedColumn) -> tuple[dict[str, int], dict[str, str]]:
    """Return each level's row count, and the level of each string that differs."""
    row_counts: dict[str, int] = {}
    aliases = {}
    missing_values = set(NA_SPELLINGS)
    for value, count in zip(column.values, column.count_values().tolist(), strict=True):
        if not isinstance(value, str):
            level = normalize_category(decode_uuid(value))
        elif value in missing_values:
            level = ""
        else:
            # Case and leading zeros are kept, since "038" and "38" may be two codes.
            level = normalize_text(str(value))
            if level != value:
                level = "" if level in missing_values else level
                aliases[str(value)] = level
        row_counts[level] = row_counts.get(level, 0) + count
    return row_counts, aliases
