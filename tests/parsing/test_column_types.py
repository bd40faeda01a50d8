"""Typed columns parse to the same numbers in every container and batch size."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from imbweight._data import iter_columns
from imbweight._parsing import infer_parser, parse_columns, parse_date_column


def make_containers(array):
    table = pa.table({"x": array})
    return {
        "arrow": table,
        "pandas": table.to_pandas(),
        "pandas on arrow": table.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": pl.from_arrow(table),
    }


def assert_parsed_equal(tables, expected, kind=None):
    """Infer a parser from each table, and apply it to every table."""
    for training_table in tables:
        parser, numbers = infer_parser(next(iter_columns(training_table)), kind)
        assert_array_equal(numbers, expected)
        for table in tables:
            assert_array_equal(parse_columns(table, [parser])[:, 0], expected)
            assert_array_equal(parse_columns(table[:3], [parser])[:, 0], expected[:3])


DAYS = [datetime(1970, 1, 2), datetime(1970, 1, 3), None]
TYPES = {
    "large integers": (
        [2**53 + 1, -(2**62), None],
        None,
        [2.0**53, -(2.0**62), np.nan],
    ),
    "unsigned": ([2**64 - 1, 0, None], pa.uint64(), [2.0**64, 0, np.nan]),
    "decimals": ([Decimal("1.5"), Decimal(2), None], None, [1.5, 2, np.nan]),
    "infinity": ([np.inf, -1e300, None], None, [np.inf, -1e300, np.nan]),
    "dates": ([date(1970, 1, 2), None, None], None, [86_400, np.nan, np.nan]),
    "nanoseconds": (DAYS, pa.timestamp("ns"), [86_400, 172_800, np.nan]),
    "durations": ([timedelta(1), timedelta(0), None], None, [86_400, 0, np.nan]),
}


@pytest.mark.parametrize(("values", "dtype", "expected"), TYPES.values(), ids=TYPES)
def test_numeric_and_temporal_dtypes_parse_to_floats(values, dtype, expected):
    tables = make_containers(pa.array(values * 20, dtype)).values()
    assert_parsed_equal([*tables, [[value] for value in values * 20]], expected * 20)


def test_arrow_string_view_is_categorical():
    values = ["a", "b", None] * 20
    view = pa.table({"x": pa.array(values, pa.string_view())})
    assert_parsed_equal([view, *make_containers(values).values()], [1, 2, 0] * 20)
    assert parse_date_column(next(iter_columns(view))) is None


@pytest.mark.parametrize("values", [DAYS, [1e-7, 2.0, None], ["a", "b", None]], ids=str)
def test_dictionary_encoded_columns_are_categorical(values):
    tables = make_containers(pa.array(values * 20).dictionary_encode())
    assert_parsed_equal(list(tables.values()), [1, 2, 0] * 20, "category")


def test_uuid_representations_have_equal_codes():
    values = [UUID(int=2**127 + 1), UUID(int=2**127 + 2), None] * 20
    tables = [
        pd.DataFrame({"x": values}),
        pl.DataFrame({"x": pl.Series(values, dtype=pl.Object)}),
        pl.DataFrame({"x": [value and str(value) for value in values]}),
    ]
    if hasattr(pa, "uuid"):
        array = pa.array([value and value.bytes for value in values], pa.uuid())
        tables += make_containers(array).values()
    assert_parsed_equal(tables, [1, 2, 0] * 20)


def test_datetime64_nanoseconds_parse_to_seconds():
    array = np.array(DAYS * 20, "M8[ns]")[:, None]
    assert_parsed_equal([array, list(map(list, array))], [86_400, 172_800, np.nan] * 20)


def test_every_tzinfo_type_converts_to_local_time():
    local = pd.Series(
        pd.to_datetime(["2024-01-01 09:00", "2024-07-01 09:00", None] * 20)
    )
    zones = ["Europe/Paris", ZoneInfo("Europe/Paris"), "dateutil/Europe/Paris"]
    tables = [local.dt.tz_localize(zone).to_frame("x") for zone in zones]
    expected = (local - pd.Timestamp(0)).dt.total_seconds().to_numpy()
    assert_parsed_equal(
        [*tables, *(table.astype(object) for table in tables)], expected
    )


@pytest.mark.parametrize("frequency", "DWMQ")
def test_period_parses_to_its_start_time(frequency):
    periods = pd.Series([*pd.period_range("2020", periods=59, freq=frequency), None])
    seconds = (periods.dt.start_time - pd.Timestamp(0)).dt.total_seconds()
    table = periods.to_frame("x")
    assert_parsed_equal([table, table.astype(object)], seconds.to_numpy())


def test_year_9999_with_time_zone_does_not_overflow():
    last = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)
    array = pa.array([last] * 40).cast(pa.timestamp("us", "Asia/Tokyo"))
    assert_parsed_equal(
        list(make_containers(array).values()), [last.timestamp() + 9 * 3600] * 40
    )


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (DAYS, [86_400, 172_800, np.nan]),
        (["2 Jan 1970", None], [86_400, np.nan]),
        ([None] * 2000 + ["1970-01-02"], [np.nan] * 2000 + [86_400]),
        *(
            (values, None)
            for values in ([1], ["a"], ["9:05"], [[1]], [{"a": 1}], [None])
        ),
    ],
)
def test_parse_date_column_returns_none_for_other_kinds(values, expected):
    for table in make_containers(values).values():
        assert_array_equal(parse_date_column(next(iter_columns(table))), expected)
