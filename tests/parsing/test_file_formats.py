"""Predictions are invariant to a round trip through any file format and library."""

import io
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from models import make_bagger
from numpy.testing import assert_allclose
from scipy.special import expit


def make_orders(seed, n_rows):
    """Return typed and text-formatted columns, and labels that depend on each."""
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(11, n_rows))
    start = pd.Timestamp("2023-06-01")
    due = start + pd.to_timedelta((60 * z[6]).round(), "D")
    X = pd.DataFrame(
        {
            "score": np.where(rng.random(n_rows) < 0.1, np.nan, z[0].round(3)),
            "price": [f"${900 * np.exp(v):,.2f}" for v in z[1]],
            "rate": [f"{100 * expit(v):.2f}%" for v in z[2]],
            "weight": [f"{70 + 9 * v:.1f} kg".replace(".", ",") for v in z[3]],
            "age": ["refused" if v > 1.5 else f"{45 + 9 * v:.0f}" for v in z[4]],
            "region": np.array(["EU", "NA", "None", None])[
                np.digitize(z[5], [-1, 0, 1])
            ],
            "due": due.strftime(["%d/%m/%Y", "%b %d, %Y"][seed % 2]),
            "at": start + pd.to_timedelta((5e6 * z[7]).round(), "s"),
            "wait": pd.to_timedelta((4e4 * np.exp(z[8])).round(), "s"),
            "shop": [f"shop {v:.0f}" for v in 4 * abs(z[9])],
            "member": z[10] > 0,
        }
    )
    return X, rng.random(n_rows) < expit(0.6 * z.sum(axis=0) - 2.5)


def write_polars_csv(X, file):
    # polars writes no durations to CSV.
    pl.from_pandas(X).with_columns(pl.col("wait").dt.to_string()).write_csv(file)


WRITERS = {
    "csv": [partial(pd.DataFrame.to_csv, index=False), write_polars_csv],
    "excel": [
        partial(pd.DataFrame.to_excel, index=False),
        lambda X, file: pl.from_pandas(X).write_excel(file),
    ],
    "parquet": [
        partial(pd.DataFrame.to_parquet, index=False),
        lambda X, file: pl.from_pandas(X).write_parquet(file),
    ],
    "json": [
        partial(pd.DataFrame.to_json, orient="records", date_format="iso"),
        lambda X, file: pl.from_pandas(X).write_json(file),
    ],
}


def iter_round_trips(X, file_format):
    for write in WRITERS[file_format]:
        file = io.BytesIO()
        write(X, file)
        for library in pd, pl:
            yield getattr(library, f"read_{file_format}")(io.BytesIO(file.getvalue()))


@pytest.fixture(scope="module", params=range(2))
def fitted_case(request):
    X, y = make_orders(request.param, 600)
    return X, y, make_bagger().fit(X, y)


@pytest.mark.parametrize("file_format", WRITERS)
@pytest.mark.slow
def test_predictions_are_equal_after_round_trip(file_format, fitted_case):
    X, _, model = fitted_case
    expected = model.predict_proba(X)
    for rows in slice(60), *(slice(index, index + 1) for index in range(6)):
        for table in iter_round_trips(X[rows], file_format):
            if file_format == "excel":
                # Excel has no type for durations: they come back as days, or as dates.
                with pytest.raises(ValueError, match="Column 'wait'"):
                    model.predict_proba(table)
                table = replace_column(table, X["wait"][rows])
            assert_allclose(model.predict_proba(table), expected[rows], rtol=1e-6)


def replace_column(table, column):
    if isinstance(table, pl.DataFrame):
        return table.with_columns(pl.from_pandas(column))
    return table.assign(**{column.name: column.to_numpy()})


@pytest.mark.parametrize("file_format", WRITERS)
@pytest.mark.slow
def test_fitted_model_is_equal_after_round_trip(file_format, fitted_case):
    X, y, model = fitted_case
    for table in iter_round_trips(X, file_format):
        if file_format == "excel":
            table = replace_column(table, X["wait"])
        actual = make_bagger().fit(table, y).predict_proba(X)
        assert_allclose(actual, model.predict_proba(X), rtol=1e-6)
