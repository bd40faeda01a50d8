"""Reproduce in an ONNX graph what a `ColumnParser` does to a column."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._parsing import DAY, ColumnParser
from .graph import Graph

# Strings that a parser may interpret as a boolean or as a missing value.
_KEYWORDS = ("true", "false", "", "na", "n/a", "<na>", "nan", "nat", "none", "null")
# float64 represents integers of up to 15 digits exactly.
_INTEGER = r"-?[0-9]{1,15}(\.0*)?"
_MAX_MONTH_AND_DAY = 1232
_LEAP_YEARS_BEFORE_1970 = 477.0


def export_levels(graph: Graph, text: str, parser: ColumnParser) -> str:
    """Return each row's category code, by exact match or else by normalized match."""
    unseen_code = parser.n_levels
    # The graph lowercases only ASCII, so other letters are listed in each usual case.
    case_variants = (
        change_case(name)
        for name in parser.levels
        for change_case in (str, str.lower, str.upper, str.title)
    )
    normalized_codes = {}
    for name in sorted({*map(_strip_and_lowercase, case_variants), *_KEYWORDS}):
        # The leading tab prevents an exact match, so the parser normalizes the name.
        code = int(parser.parse_value("\t" + name))
        if code != unseen_code:
            normalized_codes[name] = code
    exact_codes = {
        name: code
        for name, code in parser.levels.items()
        if normalized_codes.get(_strip_and_lowercase(name)) != code
    }
    if "" in parser.levels:
        exact_codes |= dict.fromkeys(parser.missing_values, parser.levels[""])

    normalized = graph.strip_and_lowercase(text)
    if any(name.lstrip("-").isdigit() for name in normalized_codes):
        normalized = _normalize_integers(graph, normalized)
    codes = graph.map_strings(normalized, normalized_codes, unseen_code)
    if not exact_codes:
        return codes
    exact_matches = graph.map_strings(text, exact_codes, -1)
    return graph.Where(graph.Less(exact_matches, 0), codes, exact_matches)


def export_markers(graph: Graph, text: str, parser: ColumnParser) -> str:
    """Return each row's index into the parser's markers, or their count."""
    codes = {marker: code for code, marker in enumerate(parser.markers)}
    # The graph cannot strip spaces without lowercasing, so that is the second attempt.
    normalized_codes = {
        _strip_and_lowercase(marker): code for marker, code in codes.items()
    }
    normalized = graph.strip_and_lowercase(text)
    matches = graph.map_strings(normalized, normalized_codes, len(codes))
    exact_matches = graph.map_strings(text, codes, -1)
    return graph.Where(graph.Less(exact_matches, 0), matches, exact_matches)


def export_numeric_dates(graph: Graph, numbers: str, parser: ColumnParser) -> str:
    """Reproduce `ColumnParser.convert_numeric_dates` on a float64 tensor."""
    if parser.date_scale:
        seconds = graph.Add(graph.Mul(numbers, parser.date_scale), parser.date_origin)
        return graph.Div(graph.Round(graph.Mul(seconds, 1000.0)), 1000.0)

    def floor_divide(dividend: str, divisor: float) -> str:
        return graph.Floor(graph.Div(dividend, divisor))

    def count_leap_years(last_year: str) -> str:
        every_fourth = graph.Sub(
            floor_divide(last_year, 4.0), floor_divide(last_year, 100.0)
        )
        return graph.Add(every_fourth, floor_divide(last_year, 400.0))

    is_valid = graph.And(graph.GreaterOrEqual(numbers, 1e7), graph.Less(numbers, 1e8))
    is_valid = graph.And(is_valid, graph.Equal(graph.Floor(numbers), numbers))
    numbers = graph.Where(is_valid, numbers, 1e7)
    year = floor_divide(numbers, 1e4)
    month_and_day = graph.Sub(numbers, graph.Mul(year, 1e4))
    earlier_leap_years = count_leap_years(graph.Sub(year, 1.0))
    is_leap_year = graph.Sub(count_leap_years(year), earlier_leap_years)
    # Invalid days index a NaN; `_MAX_MONTH_AND_DAY` is one of them.
    index = graph.Min(month_and_day, float(_MAX_MONTH_AND_DAY))
    index = graph.Add(index, graph.Mul(is_leap_year, _MAX_MONTH_AND_DAY + 1.0))
    day_of_year = graph.Gather(_tabulate_days_of_year(), graph.cast(index, np.int64))
    days = graph.Mul(graph.Sub(year, 1970.0), 365.0)
    days = graph.Add(days, graph.Sub(earlier_leap_years, _LEAP_YEARS_BEFORE_1970))
    seconds = graph.Mul(graph.Add(days, day_of_year), float(DAY))
    return graph.Where(is_valid, seconds, np.nan)


def _tabulate_days_of_year() -> NDArray:
    """Return the day of the year, from 0, by MMDD: in a common and in a leap year."""
    table = np.full((2, _MAX_MONTH_AND_DAY + 1), np.nan)
    for row, year in zip(table, (2023, 2024), strict=True):
        days = pd.date_range(f"{year}-01-01", f"{year}-12-31")
        row[100 * days.month + days.day] = np.arange(len(days))
    return table.ravel()


def _strip_and_lowercase(text: str) -> str:
    """Mirror `Graph.strip_and_lowercase`."""
    return "".join(char.lower() if char.isascii() else char for char in text.strip(" "))


def _normalize_integers(graph: Graph, text: str) -> str:
    """Rewrite "007" and "7.0" as "7"."""
    is_integer = graph.RegexFullMatch(text, pattern=_INTEGER)
    digits = graph.Where(is_integer, text, np.array("0", dtype=object))
    integers = graph.cast(graph.cast(digits, np.float64), np.int64)
    return graph.Where(is_integer, graph.cast(integers, object), text)
