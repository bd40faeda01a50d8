"""Dates that are encoded as numbers, in a declared format or with UTC offsets."""

from datetime import UTC, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from imbweight._data import DATE, NUMBER, Table, iter_columns, make_column
from imbweight._parsing import (
    infer_parser,
    is_plain_numeric,
    parse_columns,
    parse_date_column,
    validate_kind,
)

DAYS = pd.date_range("2023-12-20", periods=100)
TIMESTAMPS = pd.date_range("2024-01-01", periods=100, freq="7h")
COMPACT_DAYS = DAYS.strftime("%Y%m%d").astype(int).to_numpy()


def to_seconds(timestamps):
    return (timestamps - pd.Timestamp(0)).total_seconds().to_numpy()


def assert_parses_to(values, expected, kind=None):
    """Infer a parser, check it in bulk and row by row, and return it."""
    parser, seconds = infer_parser(make_column(values, "x"), kind)
    assert_array_equal(seconds, expected)
    assert_array_equal(parser.parse(make_column(values, "x")), expected)
    by_row = [parse_columns([[value]], [parser])[0, 0] for value in list(values)]
    assert_array_equal(by_row, expected)
    return parser


@pytest.mark.parametrize("kind", [None, "date", "%Y%m%d"])
@pytest.mark.parametrize("dtype", [int, float, str, object])
def test_compact_dates_equal_iso_dates(dtype, kind):
    values = COMPACT_DAYS.astype(dtype)
    parser = assert_parses_to(values, to_seconds(DAYS), kind)
    assert_array_equal(parse_date_column(make_column(values, "x")), to_seconds(DAYS))
    assert parser.parse_value("1970-01-02") == 86_400
    assert parser.parse_value(datetime(1970, 1, 2)) == 86_400


@pytest.mark.parametrize("placeholder", [0, -1, 99999999, np.nan])
def test_frequent_placeholder_among_compact_dates_is_missing(placeholder):
    values = np.r_[COMPACT_DAYS, [placeholder] * 300]
    assert_parses_to(values, np.r_[to_seconds(DAYS), [np.nan] * 300])


@pytest.mark.parametrize("extra_value", [20240231, 7, 1e12, np.inf])
def test_one_invalid_row_does_not_change_the_inferred_kind(extra_value):
    values = np.r_[COMPACT_DAYS, extra_value]
    assert_parses_to(values, np.r_[to_seconds(DAYS), np.nan])


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).integers(19_000_000, 21_000_000, 500),
        np.arange(20_240_001, 20_243_001),
        np.r_[np.zeros(500), 20_150_312],
        COMPACT_DAYS + 0.5,
        [f"${value}" for value in COMPACT_DAYS],
    ],
    ids=["amounts", "serial numbers", "one amount", "fractions", "currency"],
)
def test_numbers_in_the_range_of_compact_dates_stay_numbers(values):
    assert infer_parser(make_column(values, "x"))[0].kind == NUMBER
    assert parse_date_column(make_column(values, "x")) is None


def test_codes_mistaken_for_dates_keep_their_order_and_accept_new_values():
    codes = np.arange(20_240_101, 20_240_129)
    parser, seconds = infer_parser(make_column(codes, "x"))
    assert parser.kind == DATE
    assert (np.diff(seconds) > 0).all()
    assert np.isnan(parser.parse_value(20_240_140))
    assert_parses_to(codes, codes, "number")


@pytest.mark.parametrize("make_table", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_numeric_table_with_compact_dates_is_not_plain(make_table, rng):
    X = np.c_[rng.integers(3 * 10**7, size=100), COMPACT_DAYS]
    assert is_plain_numeric(Table(make_table(X[:, :1])))
    assert not is_plain_numeric(Table(make_table(X)))
    kinds = [infer_parser(column)[0].kind for column in iter_columns(make_table(X))]
    assert kinds == [NUMBER, DATE]


@pytest.mark.parametrize(
    "date_format",
    ["%d%b%Y:%H:%M:%S", "%d%b%y:%H:%M:%S.%f", "%Y%m%dT%H%M%S", "%Y%m%d %H:%M:%S"],
)
@pytest.mark.parametrize("n_rows", [100, 1100])
def test_sas_and_basic_iso_timestamps_are_parsed(date_format, n_rows):
    timestamps = pd.date_range("2024-01-01", periods=n_rows, freq="7h")
    texts = timestamps.strftime(date_format).str.upper()
    assert assert_parses_to(texts, to_seconds(timestamps)).has_time


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (to_seconds(TIMESTAMPS), "s"),
        (to_seconds(TIMESTAMPS).astype(int).astype(str), {"unit": "s"}),
        (to_seconds(TIMESTAMPS).astype(int) * 1000, "ms"),
        (to_seconds(TIMESTAMPS).astype(int) * 10**9, "ns"),
        (
            (to_seconds(TIMESTAMPS) / 86_400 + 25_569).round(10),
            {"unit": "D", "origin": "1899-12-30"},
        ),
        (TIMESTAMPS.strftime("%Y-%d-%m %H"), "%Y-%d-%m %H"),
        (TIMESTAMPS.strftime("%d%m%Y%H").astype(int), {"format": "%d%m%Y%H"}),
        (TIMESTAMPS, "s"),
    ],
    ids=range(8),
)
def test_declared_format_or_unit_is_applied(values, kind):
    validate_kind(kind)
    parser = assert_parses_to(values, to_seconds(TIMESTAMPS), kind)
    assert np.isnan(parser.parse_value(None))
    assert parser.parse_value(TIMESTAMPS[1]) == to_seconds(TIMESTAMPS)[1]


def test_declared_format_resolves_an_ambiguous_order_and_is_enforced():
    parser = assert_parses_to(["02/01/1970", "NA"], [86_400, np.nan], "%d/%m/%Y")
    with pytest.raises(ValueError, match="in the format '%d/%m/%Y'"):
        parser.parse_value("01/13/1970")


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("date", "declare their unit or format"),
        ("%Y%m", "must hold dates in the format '%Y%m'"),
        ("%Y%m%d", "must hold dates in the format '%Y%m%d'"),
        ({"unit": "fortnight"}, r"kinds\['x'\] must be a unit"),
    ],
)
def test_unusable_date_declaration_raises(kind, message):
    with pytest.raises(ValueError, match=message):
        infer_parser(make_column(to_seconds(TIMESTAMPS), "x"), kind)


@pytest.mark.parametrize("kind", ["dates", None, 3, {}, {"origin": 0}, {"format": 1}])
def test_invalid_kind_raises(kind):
    with pytest.raises(ValueError, match="kinds must be among"):
        validate_kind(kind)


@pytest.mark.parametrize("zeros", ["0000-00-00", "0000-00-00 00:00:00", "00/00/0000"])
@pytest.mark.parametrize("training_values", [TIMESTAMPS, DAYS.strftime("%d/%m/%Y")])
def test_zero_date_is_missing_even_if_unseen_in_fit(zeros, training_values):
    parser, _ = infer_parser(make_column(training_values, "x"))
    for n_rows in (1, 40):
        assert np.isnan(parse_columns([[zeros]] * n_rows, [parser])).all()


def add_offsets(offsets):
    texts = TIMESTAMPS.strftime("%Y-%m-%dT%H:%M:%S")
    return list(texts + np.resize(np.array(offsets, object), len(texts)))


@pytest.mark.parametrize("convert", [str, datetime.fromisoformat])
def test_several_offsets_keep_the_local_time(convert):
    texts = add_offsets(["+05:30", "-0800", "Z", "+01"])
    values = pd.Series(map(convert, texts), dtype=object)
    assert_parses_to(values, to_seconds(TIMESTAMPS))
    # The rows are still ordered by their instants.
    expected = [datetime.fromisoformat(text).timestamp() for text in texts]
    assert_array_equal(parse_date_column(make_column(values, "x")), expected)


def test_one_row_with_another_offset_does_not_change_the_clock():
    texts = [*add_offsets(["+02:00"]), "1970-01-01T00:00:00-01:00"]
    assert_parses_to(texts, np.r_[to_seconds(TIMESTAMPS) - 7200, 3600])


@pytest.mark.parametrize("n_rows", [1, 100])
def test_converting_several_offsets_to_utc_warns(n_rows):
    texts = add_offsets(["+05:30", "-08:00"])
    parser, _ = infer_parser(make_column(texts, "x"))
    converted = pd.DataFrame({"x": pd.to_datetime(texts, utc=True)})[:n_rows]
    with pytest.warns(UserWarning, match="original offsets"):
        parse_columns(converted, [parser])


@pytest.mark.parametrize(
    ("value", "zone"),
    [
        (pd.Timestamp("2024-01-01 09:00", tz="Asia/Tokyo"), "Asia/Tokyo"),
        ("2024-01-01T09:00:00+05:30", r"UTC\+05:30"),
        (datetime(2024, 1, 1, tzinfo=UTC), "UTC"),
    ],
)
@pytest.mark.parametrize("n_rows", [1, 40])
def test_error_names_a_time_zone_that_fit_did_not_have(value, zone, n_rows):
    parser, _ = infer_parser(make_column(TIMESTAMPS, "x"))
    with pytest.raises(ValueError, match=rf"in the time zone {zone}\. .*tz_convert"):
        parse_columns(pd.DataFrame({"x": [value] * n_rows}), [parser])


def test_error_names_a_time_zone_that_is_missing():
    parser, _ = infer_parser(make_column(TIMESTAMPS.tz_localize("UTC"), "x"))
    with pytest.raises(ValueError, match="Add its zone with tz_localize"):
        parser.parse_value(TIMESTAMPS[0])
