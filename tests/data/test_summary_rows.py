"""A totals row, a row of units and a table without columns raise errors."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from models import WRAPPERS, make_bagger

LIBRARIES = {"pandas": pd, "polars": pl}


def make_csv_lines(labels):
    rng = np.random.default_rng(0)
    amounts = rng.lognormal(3, 1, 200).round(2)
    counts = rng.integers(9, size=200)
    y = np.array(labels)[(np.arange(200) % 10 == 3).astype(int)]
    rows = [
        f"s{n % 3},{a},{n},{label}"
        for a, n, label in zip(amounts, counts, y, strict=True)
    ]
    return ["shop,amount,count,label", *rows], f"{amounts.sum():.0f},{counts.sum()}"


def fit_on_csv(lines, library):
    options = {"infer_schema_length": None} if library is pl else {}
    frame = library.read_csv(io.StringIO("\n".join(lines)), **options)
    make_bagger().fit(frame[["shop", "amount", "count"]], frame["label"])


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
@pytest.mark.parametrize(
    ("labels", "totals_row"),
    [
        ([0, 1], "Total,{sums},20"),
        ([0, 1], "Total,,,20"),
        ([0, 1], "Total,{sums},"),
        ([0, 1], "Mean,30,4,0.1"),
        ([0, 1], ",,,Total"),
        (["no", "yes"], "All,{sums},200"),
    ],
)
def test_totals_row_raises(labels, totals_row, library):
    lines, sums = make_csv_lines(labels)
    with pytest.raises(ValueError, match="totals row"):
        fit_on_csv([*lines, totals_row.format(sums=sums)], library)


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
@pytest.mark.parametrize("labels", [[0, 1], ["no", "yes"]])
@pytest.mark.parametrize("units_row", [",EUR,items,flag", "name,EUR,,y/n", ",EUR,n,"])
def test_row_of_units_raises(labels, units_row, library):
    header, *rows = make_csv_lines(labels)[0]
    with pytest.raises(ValueError, match="row of units"):
        fit_on_csv([header, units_row, *rows], library)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("row", [0, -1])
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_real_sample_of_a_singleton_class_is_accepted(row, convert, data):
    y = data[1].astype(int)
    y[row] = 2
    assert make_bagger().fit(convert(data[0]), y).classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.parametrize(
    "X", [pd.DataFrame(index=range(20)), pl.DataFrame(), np.empty((20, 0))], ids=type
)
def test_table_without_columns_raises(wrap, X):
    with pytest.raises(ValueError, match="X has no columns"):
        wrap().fit(X, np.arange(20) % 2)
