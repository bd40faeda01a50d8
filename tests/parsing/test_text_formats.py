"""Numbers, dates and categories that are formatted as text."""

from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from imbweight._data import CATEGORY, DURATION, IGNORED, NUMBER, TIME, Column
from imbweight._parsing import (
    ColumnParser,
    infer_parser,
    migrate_parser,
    parse_columns,
    parse_date_column,
)

AMOUNTS = np.random.default_rng(0).normal(0, 3000, 200).round(2)
AGES = [str(age) for age in range(18, 90)]


def make_object_column(values):
    return Column("x", np.fromiter(values, object))


def infer_and_verify(values, **options):
    """Infer a parser, and check that bulk and row-wise parsing agree with it."""
    parser, numbers = infer_parser(make_object_column(values), **options)
    assert_array_equal(parser.parse(make_object_column(values)), numbers)
    by_row = [parse_columns([[value]], [parser])[0, 0] for value in values]
    assert_array_equal(by_row, numbers)
    return parser, numbers


def format_european(number):
    return f"{number:,.2f}".translate(str.maketrans(",.", ".,"))


NUMBER_FORMATTERS = [
    *(f"{{:.2f}}{unit}".format for unit in ("%", " USD", " kg", "kg", " °C", " mg/dL")),
    *(f"{unit}{{:,.2f}}".format for unit in ("", "$", "₹ ", "R$ ", "CHF ")),
    format_european,
    lambda v: f"{format_european(v)}\u00a0€",
    lambda v: f"{v}".replace(".", ","),
    lambda v: f"{v:,}".replace(",", "'"),
    lambda v: format_european(v).replace(".", "\u202f"),
    lambda v: f"{v}".replace("-", "\u2212"),
    lambda v: f"{-v:,}-" if v < 0 else f"{v:,}",
    lambda v: format_european(abs(v)) + ("- EUR" if v < 0 else " EUR"),
    lambda v: "".join(chr(ord(char) + 0xFEE0) for char in f"{v:,}"),
    lambda v: f"-${-v:,}" if v < 0 else f"${v:,}",
    lambda v: f"(${-v:,.2f})" if v < 0 else f" ${v:,.2f} ",
]


@pytest.mark.parametrize(
    "formatter", NUMBER_FORMATTERS, ids=lambda formatter: formatter(-1234.5)
)
def test_formatted_numbers_are_parsed(formatter):
    assert_array_equal(
        infer_and_verify([*map(formatter, AMOUNTS), None])[1], [*AMOUNTS, np.nan]
    )


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([" 36 months", " 60 months", "1 month"], [36, 60, 1]),
        (["1,234", "987"], [1234, 987]),
        (["1,234", "0,987"], [1.234, 0.987]),
        (["1.234", "987"], [1.234, 987]),
        (["1.234 €", "987 €"], [1234, 987]),
        (["1.234", "1.234.567"], [1234, 1234567]),
        (["$45,000", "$12,500"], [45_000, 12_500]),
        (["12,34,567", "1,234"], [1234567, 1234]),
        (["1,5E-03", "2"], [0.0015, 2]),
        (["inf", "-1e999", 10**400, 1e300], [np.inf, -np.inf, np.inf, 1e300]),
    ],
)
def test_other_rows_disambiguate_the_decimal_mark(texts, expected):
    assert_array_equal(infer_and_verify(texts)[1], expected)


@pytest.mark.parametrize(
    "formatter",
    [
        *(f"{name}{{}}".format for name in ("shop ", "c10", "w", "level ", "id-", "#")),
        *(f"{name}{{}}".format for name in ("SKU ", "P", "1.2.", "v1.", "10.0.0.")),
        "{0}-{0}9".format,
        lambda n: f"{n}{'ABCDEF'[n % 6]}",
        lambda n: f"{n} {chr(65 + n % 26)}way",
        lambda n: f"V{n}" if n % 15 == 0 else f"{n}.1",
        lambda n: f"{1990 + n}-{(91 + n) % 100:02}",
    ],
    ids=lambda formatter: formatter(15),
)
@pytest.mark.parametrize("n_levels", [16, 60])
def test_alphanumeric_labels_are_categorical(formatter, n_levels):
    parser, _ = infer_and_verify([formatter(n) for n in range(n_levels)] * 3)
    assert (parser.kind, parser.n_levels) == (CATEGORY, n_levels)


@pytest.mark.parametrize(
    "levels", [["3G", "4G", "5G"], ["1", "2", "3", "other"], ["May", "June"]]
)
def test_low_cardinality_labels_are_categorical(levels):
    assert infer_and_verify(levels)[0].kind == CATEGORY


@pytest.mark.parametrize(
    "texts",
    [
        ["45,000", "12,500"],
        ["01/02/2024", "03/04/2024"],
        [f"23/01/{day}" for day in range(13, 29)],
        [f"{d}/01/2024" for d in range(13, 29)] + ["01/28/2024"],
        [f"{d} Jan 2024 10:30 EST" for d in range(1, 29)],
        [f"${age}" for age in AGES] + ["€5"],
        [f"{age} {'kg' if age < '50' else 'lb'}" for age in AGES],
        [f"{age}.5" for age in AGES] + ["7,5"],
        [f"{age}%" for age in AGES] + ["0.5"],
        [f"{age}:30" for age in AGES],
        [*AGES, "2024-01-01"],
    ],
    ids=lambda texts: texts[-1],
)
def test_ambiguous_format_raises_and_names_the_override(texts):
    with pytest.raises(ValueError, match=r"Column 'x'.*kinds=\{'x': 'category'\}"):
        infer_and_verify(texts)
    assert parse_date_column(make_object_column(texts)) is None
    assert infer_and_verify(texts * 3, kind="category")[0].n_levels == len(texts)


@pytest.mark.parametrize(
    ("training_values", "accepted", "rejected"),
    [
        (["$1,200.5"], {7: 7, "7.5": 7.5, "1,200": 1200}, ["€7", "7 kg", "7,5"]),
        (["83.7%"], {"5 %": 5, 0: 0}, [0.837, "0.837", 84, "$5"]),
        (["1.200,5"], {"1.200": 1200, 1.5: 1.5}, ["1.5", "1,200.5"]),
        ([1.5], {"1,200.5": 1200.5, "\u22121.265": -1.265}, ["1,200", "5%", "5 kg"]),
        (["28/01/1970"], {"02/01/1970": 86_400, "1970-01-02": 86_400}, ["01/28/1970"]),
        ([datetime(1970, 1, 1)], {"2 Sept 1970": 244 * 86_400}, ["02/01/1970", 5]),
        (["01/01/1971"], {"13/01/1970": 12 * 86_400}, ["02/01/1970"]),
        (["28/01/1970 10:30"], {"01/01/1970 00:00": 0}, ["28/01/1970", "today"]),
        ([timedelta(1)], {"9:05:03": 32_703, "P1D": 86_400}, ["9:05", "P1M", 3]),
    ],
)
def test_new_values_must_match_the_training_format(training_values, accepted, rejected):
    parser, _ = infer_and_verify(training_values)
    assert_array_equal(
        parser.parse(make_object_column(accepted)), list(accepted.values())
    )
    for value in rejected:
        for n_rows in 1, 40:
            with pytest.raises(ValueError, match="Column 'x'"):
                parse_columns(pd.DataFrame({"x": [value] * n_rows}), [parser])


@pytest.mark.parametrize(
    "date_format",
    [
        *("%d-%b-%Y", "%d-%b-%y", "%b %d, %Y", "%A, %B %d, %Y", "%d%b%Y", "%b-%Y"),
        *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y", "%m/%d/%y", "%d.%m.%y"),
        *("%Y/%m/%d", "%Y-%m", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%d %H:%M:%S UTC"),
        *("%a, %d %b %Y %H:%M:%S +0000", "%Y-%m-%dT%H:%M:%SZ"),
    ],
)
@pytest.mark.parametrize("n_rows", [50, 1500])
def test_formatted_dates_match_strptime(date_format, n_rows, rng):
    offsets = pd.to_timedelta(rng.integers(2 * 10**8, size=n_rows), "s")
    texts = (
        (pd.Timestamp("2017-01-01") + offsets)
        .strftime(date_format)
        .str.upper()
        .tolist()
    )
    expected = [
        (datetime.strptime(text, date_format) - datetime(1970, 1, 1)).total_seconds()
        for text in texts
    ]
    column = [*texts, None, "today"]
    assert_array_equal(infer_and_verify(column)[1], [*expected, np.nan, np.nan])
    assert_array_equal(parse_date_column(make_object_column(column))[:-2], expected)


def test_one_row_disambiguates_day_and_month():
    texts = [
        f"{d}/{m}/{y}" for d in range(1, 13) for m in (1, 2) for y in range(1970, 2020)
    ]
    assert infer_and_verify([*texts, "13/1/1970"])[1][50] == 31 * 86_400
    assert infer_and_verify([*texts, "1/13/1970"])[1][50] == 86_400


def test_date_only_sentinel_is_parsed_among_timestamps():
    times = pd.date_range("1970-01-13 00:01", periods=1200, freq="min")
    _, seconds = infer_and_verify([*times.strftime("%d/%m/%Y %H:%M"), "31/12/9999"])
    assert_array_equal(seconds[:-1], 12 * 86_400 + 60 * np.arange(1, 1201))
    assert seconds[-1] == 253_402_214_400


@pytest.mark.parametrize(
    ("texts", "kind", "expected"),
    [
        (["9:05:03", "10:00", "12:30 AM", "1:00pm"], TIME, [32703, 36000, 1800, 46800]),
        (["9:05:03", "10:00:00", "25:00:00"], DURATION, [32703, 36000, 90000]),
        (
            ["0 days 03:02:01", "-1 days +23:59:55", "1 day"],
            DURATION,
            [10921, -5, 86400],
        ),
        (["P0DT3H2M1.500S", "P-1DT23H59M55S", "-PT5S"], DURATION, [10921.5, -5, -5]),
    ],
)
def test_times_and_durations_parse_to_seconds(texts, kind, expected):
    parser, seconds = infer_and_verify(texts)
    assert parser.kind == kind
    assert_allclose(seconds, expected)


@pytest.mark.parametrize(
    "words", [["refused"], ["<18", "90+"], [f"no {'x' * n}" for n in range(30)]]
)
def test_words_seen_in_fit_parse_to_nan(words):
    parser, numbers = infer_and_verify(AGES + words * 500)
    assert_array_equal(numbers[:72], np.arange(18, 90))
    assert np.isnan(numbers[72:]).all()
    with pytest.raises(ValueError, match=r"Column 'x'.*'twelve'"):
        parser.parse_value("twelve")


def test_recurring_words_are_markers_beside_the_numbers():
    bounds = [f"<{limit}" for limit in range(1, 9)]
    parser, _ = infer_and_verify(
        [*AGES, *bounds * 3, "never ", "never", "never", "oops"]
    )
    assert parser.kind == NUMBER
    assert parser.markers == (*bounds, "never")
    column = make_object_column(["<2", " never", "oops", "45", 45.0, None])
    assert parser.parse_markers(column.factorized).tolist() == [1, 8, 9, 9, 9, 9]


@pytest.mark.parametrize("n_rows", [1, 2, 3, 4])
def test_row_count_of_a_word_does_not_change_the_numbers(n_rows):
    parser, numbers = infer_and_verify([*AGES, *["never"] * n_rows, *["N/A", "?"] * 9])
    assert_array_equal(numbers[:72], np.arange(18, 90))
    assert parser.markers == (("never",) if n_rows >= 3 else ())


@pytest.mark.parametrize("kind", [None, "category"])
def test_column_of_many_categories_stores_no_value_in_under_three_rows(kind):
    values = [f" User{n}x" for n in range(60) for _ in range(1 + n % 3)]
    parser, codes = infer_and_verify(values, kind=kind)
    stored = {name.strip().lower() for name in parser.levels}
    assert stored == {f"user{n}x" for n in range(2, 60, 3)}
    assert np.count_nonzero(codes == parser.n_levels) == 60


def test_inferred_kind_is_invariant_to_row_order(rng):
    texts = [f"word {n}" if n % 4 else str(n) for n in range(3600)]
    for column in texts, sorted(texts), rng.permutation(texts).tolist():
        assert infer_parser(make_object_column(column))[0].kind == CATEGORY


@pytest.mark.parametrize("word", ["NA", "None", "null", "#N/A"])
def test_pandas_na_strings_encode_as_missing(word):
    as_strings = ["a", word, "none", None]
    as_missing = ["a", None, "none", None]
    assert infer_and_verify(as_strings)[0] == infer_and_verify(as_missing)[0]
    for parser, _ in infer_and_verify(as_strings), infer_and_verify(["a", "none"]):
        assert_array_equal(
            parser.parse(make_object_column(as_strings)),
            parser.parse(make_object_column(as_missing)),
        )


def test_whitespace_and_unicode_forms_are_normalized():
    texts = ["Caf\u00e9", "Cafe\u0301", " \uff23af\u00e9 ", "caf\u00e9", " ", None]
    assert infer_and_verify(texts)[1].tolist() == [1, 1, 1, 2, 0, 0]


def test_format_2_parser_keeps_na_as_a_level():
    parser = migrate_parser(("x", "text", {"": 0, "NA": 1}, 2, None, False))
    assert list(map(parser.parse_value, [None, "NA", "None"])) == [0, 1, 2]


def test_rare_levels_are_not_stored():
    column = make_object_column(["a", "a", "a", "b", "b", "NA", "None", None])
    parser, numbers = infer_parser(column, min_level_rows=3)
    assert parser.levels == {"": 0, "a": 1}
    assert numbers.tolist() == [1, 1, 1, 2, 2, 0, 0, 0]


def test_declared_kind_overrides_inference():
    assert infer_and_verify([3, 1, 3.0], kind="category")[1].tolist() == [1, 0, 1]
    assert infer_and_verify(["3G", "4G"], kind="number")[1].tolist() == [3, 4]
    assert infer_and_verify(["3 days"], kind="number")[1].tolist() == [3]
    assert infer_and_verify([None], kind="number")[0].kind == NUMBER
    assert infer_and_verify(["9:05:03"], kind="duration")[0].kind == DURATION
    for kind in "number", "date", "duration":
        with pytest.raises(ValueError, match="Column 'x' cannot be read as"):
            infer_and_verify(["a", "b"], kind=kind)


@pytest.mark.parametrize("n_rows", [1, 40])
def test_ignored_column_accepts_nested_values(n_rows):
    parsers = [ColumnParser(name, IGNORED, {}) for name in "ab"]
    rows = [[[1, 2], [{}, object()]]] * n_rows
    for X in rows, pd.DataFrame(rows):
        assert_array_equal(parse_columns(X, parsers), np.full((n_rows, 2), np.nan))


@pytest.mark.parametrize("substring", ["1", "1,", "1 ", "a", "\u0301\u0316"])
def test_values_over_max_length_are_not_parsed(substring):
    long_value = substring * 5_000_000 + "!"
    assert np.isnan(infer_and_verify([*AGES, long_value][::-1], kind=None)[1][0])
    assert infer_and_verify(["a", long_value])[0].n_levels == 2
    for training_values in "$5", "28/01/2023", "9:05", "P1D":
        with pytest.raises(ValueError, match=r"^Column 'x'.{,300}$"):
            infer_and_verify([training_values])[0].parse_value(long_value)
