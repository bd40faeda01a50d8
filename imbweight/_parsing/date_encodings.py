"""Dates that are encoded as numbers, or in a format that the user declares."""

from collections.abc import Hashable, Mapping
from datetime import date, datetime
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .values import DAY

# ISO 8601's basic format, which files often hold as an integer: 20240131.
COMPACT_DATE_FORMAT = "%Y%m%d"
MIN_COMPACT_DATE = 19000101
MAX_COMPACT_DATE = 20991231

_EPOCH_ORDINAL = date(1970, 1, 1).toordinal()
# Values of at least this are sentinels for "no end", such as 99991231 and 99999999.
_MIN_PLACEHOLDER = 99990000
_MAX_PLACEHOLDER = 99999999
# About 4% of the integers in range are valid dates, so three are strong evidence.
_MIN_DISTINCT_DATES = 3


def convert_compact_date(number: float) -> float:
    """Return the epoch seconds of a YYYYMMDD number; NaN if it is not a valid date."""
    if not (1e7 <= number < 1e8 and number == int(number)):
        return np.nan
    year, month_and_day = divmod(int(number), 10_000)
    try:
        ordinal = date(year, *divmod(month_and_day, 100)).toordinal()
    except ValueError:
        return np.nan
    return float((ordinal - _EPOCH_ORDINAL) * DAY)


def convert_compact_dates(numbers: NDArray) -> NDArray:
    """Apply `convert_compact_date` to an array."""
    codes, uniques = pd.factorize(numbers, use_na_sentinel=False)
    return np.array(
        [convert_compact_date(unique_number) for unique_number in uniques.tolist()]
    )[codes]


def are_compact_dates(numbers: NDArray, min_fraction: float) -> bool:
    """Return whether at least `min_fraction` of the rows hold a YYYYMMDD date.

    Missing values and placeholders, such as 0 and 99991231, are not counted.
    """
    is_placeholder = (numbers >= _MIN_PLACEHOLDER) & (numbers <= _MAX_PLACEHOLDER)
    numbers = numbers[(numbers > 0) & ~is_placeholder]
    candidates = numbers[(numbers >= MIN_COMPACT_DATE) & (numbers <= MAX_COMPACT_DATE)]
    min_rows = max(min_fraction * len(numbers), 1)
    if len(candidates) < min_rows:
        return False
    dates = candidates[~np.isnan(convert_compact_dates(candidates))]
    return len(dates) >= min_rows and len(pd.unique(dates)) >= _MIN_DISTINCT_DATES


def resolve_date_unit(
    name: Hashable, options: Mapping[str, Any]
) -> tuple[float, float]:
    """Return the seconds per unit, and the epoch seconds of the number 0.

    `options` holds the `unit` and optionally the `origin` of `pandas.to_datetime`.
    """
    try:
        origin, next_step = pd.to_datetime([0, 1], **options)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"kinds[{name!r}] must be a unit and an origin that pandas.to_datetime "
            f"accepts; got {dict(options)!r} ({error})."
        ) from error
    return (next_step - origin) / pd.Timedelta(1, "s"), origin.timestamp()


def parse_declared_format(values: list[Any], date_format: str) -> NDArray:
    """Parse strings and integers with `pandas.to_datetime`; NaN if they do not fit."""
    # An integer has lost its leading zeros, as "01022024" does in a CSV file.
    example = datetime(2000, 10, 10, 10, 10, 10).strftime(date_format)
    n_digits = len(example) if example.isdigit() else 0

    def format_value(value: Any) -> str | None:
        if isinstance(value, str):
            # pandas accepts these two words under any format.
            return None if value in ("now", "today") else value.strip()
        if isinstance(value, int | float | np.number) and float(value).is_integer():
            return str(int(value)).zfill(n_digits)
        return None

    texts = np.array([format_value(value) for value in values], dtype=object)
    parsed = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True)
    return np.where(parsed.isna(), np.nan, parsed.as_unit("us").asi8 / 1e6)
