"""`Table` caches one schema, and the dataframe helpers keep the user's library."""

import pickle
from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from imbweight._data import (
    Table,
    append_columns,
    convert_from_pandas,
    convert_to_pandas,
)
from imbweight._parsing import infer_parser

parametrize_libraries = pytest.mark.parametrize(
    "make_frame", [pd.DataFrame, pl.DataFrame, pa.table]
)


@parametrize_libraries
def test_selected_rows_keep_the_inferred_format(make_frame):
    # Only the last row shows that the day comes first.
    table = Table(make_frame({"day": ["02/01/1970", "03/01/1970", "13/01/1970"]}))
    parser, _ = infer_parser(table.columns[0])
    subset = table.take(np.array([1, 0, 2])).take(slice(2))
    subset_parser, seconds = infer_parser(subset.columns[0])
    assert subset_parser == parser
    assert_array_equal(seconds, [2 * 86_400, 86_400])


def test_selected_rows_count_their_own_categories():
    table = Table(pd.DataFrame({"shop": list("abcabc")}))
    infer_parser(table.columns[0])
    parser, _ = infer_parser(table.take(np.array([0, 2])).columns[0])
    assert parser.levels == {"a": 0, "c": 1}


def test_pickled_table_excludes_its_parent(rng):
    subset = Table(rng.random((10_000, 5))).take(np.arange(10))
    assert len(pickle.dumps(subset)) < 2 * subset.native.nbytes


def test_pandas_round_trip_preserves_values_and_dtypes():
    frame = pl.DataFrame(
        {
            "count": [1, 2],
            "shop": pl.Series(["a", None], dtype=pl.Categorical),
            "day": [date(2020, 1, 1), None],
            "member": [True, None],
            "at": [datetime(2020, 1, 1), None],
        }
    ).with_columns(pl.col("at").dt.replace_time_zone("Asia/Tokyo"))
    restored = convert_from_pandas(convert_to_pandas(frame), frame)
    assert restored.schema == frame.schema
    assert restored.equals(frame)


@parametrize_libraries
def test_append_columns_keeps_the_library(make_frame):
    frame = make_frame({"a": [1.0, 2.0]})
    result = append_columns(frame, {"b": np.array([3.0, 4.0])})
    assert type(result) is type(frame)
    assert_array_equal(Table(result).to_numbers(), [[1, 3], [2, 4]])
