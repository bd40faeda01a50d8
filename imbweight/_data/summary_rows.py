"""Detect a totals row or a row of units that a spreadsheet export left in a table."""

import re

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .columns import Column
from .table import Table

_TOTAL_LABEL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)
# Spreadsheets round the totals that they display.
_SUM_RTOL = 1e-3
# The fraction of the other rows that must be numbers for a column to be numeric.
_MIN_NUMERIC_FRACTION = 0.9


def check_summary_row(table: Table, classes: NDArray, codes: NDArray, row: int) -> None:
    """Raise ValueError if `row`, the only row of its class, holds totals or units."""
    label = classes.tolist()[codes[row]]
    labels = _coerce_to_numbers(classes.tolist())[codes]
    other_labels = np.delete(labels, row)
    # With one positive label, the sum is 1; with two, it could be a third class.
    is_label_sum = labels[row] == other_labels.sum() > other_labels.max() + 1
    has_total_label = is_label_sum or _TOTAL_LABEL.fullmatch(str(label).strip())

    comparisons = []
    if table.has_columns and not table.is_sparse:
        comparisons = [_classify_value(column, row) for column in table.columns]
    min_columns = max(sum(map(bool, comparisons)) / 2, 1)
    if has_total_label or comparisons.count("sum") >= min_columns:
        content = "a totals row"
    elif comparisons.count("text") >= min_columns:
        content = "a row of units or a second header"
    else:
        return
    raise ValueError(
        f"The {'last' if row else 'first'} row appears to be {content}; its label, "
        f"{label!r}, occurs in no other row. Drop it from X and y or, if it is a real "
        "sample, move it to another position."
    )


def _classify_value(column: Column, row: int) -> str | None:
    """Return "sum", "text" or "other" for a value in a numeric column, or None."""
    is_text = False
    if column.dtype_kind:
        numbers = column.to_floats()
    else:
        try:
            values, codes = column.factorized
        except TypeError:  # Nested values.
            return None
        numbers = _coerce_to_numbers(values)[codes]
        is_present = ~pd.isna(np.fromiter(values, object))[codes]
        is_present &= np.array([value != "" for value in map(str, values)])[codes]
        n_numbers = np.count_nonzero(~np.isnan(np.delete(numbers, row)))
        if n_numbers < max(_MIN_NUMERIC_FRACTION * np.delete(is_present, row).sum(), 1):
            return None
        is_text = is_present[row] and np.isnan(numbers[row])
    if is_text:
        return "text"
    if np.isnan(numbers[row]):  # Totals and units rows may have missing values.
        return None
    others = np.delete(numbers, row)
    total = np.nansum(others)
    # A value can equal the sum of one or two nonzero values by coincidence.
    is_sum = np.count_nonzero(np.abs(others) > 0) > 2 and total != 0
    is_sum = is_sum and np.isclose(numbers[row], total, rtol=_SUM_RTOL, atol=0)
    return "sum" if is_sum else "other"


def _coerce_to_numbers(values: list[object]) -> NDArray:
    strings = pd.Series([str(value) for value in values], dtype=object)
    return pd.to_numeric(strings, errors="coerce").to_numpy(np.float64)
