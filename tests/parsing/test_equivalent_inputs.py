"""A bagger gives the same predictions for encoded dates as for timestamps."""

import numpy as np
import pandas as pd
import pytest
from models import make_bagger
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import imbweight as iw

N_ROWS = 1500
ENCODINGS = {
    "compact integers": (lambda days: days.strftime("%Y%m%d").astype(int), None),
    "compact strings": (lambda days: days.strftime("%Y%m%d"), None),
    "SAS": (lambda days: days.strftime("%d%b%Y:%H:%M:%S").str.upper(), None),
    "Unix seconds": (lambda days: days.as_unit("s").asi8, "s"),
    "spreadsheet days": (
        lambda days: (days - pd.Timestamp("1899-12-30")).days,
        {"unit": "D", "origin": "1899-12-30"},
    ),
    "declared format": (lambda days: days.strftime("%Y/%d/%m"), "%Y/%d/%m"),
}


@pytest.mark.parametrize(("encode", "kind"), ENCODINGS.values(), ids=ENCODINGS)
def test_encoded_dates_give_the_same_model(encode, kind, rng):
    days = pd.Timestamp("2023") + pd.to_timedelta(rng.integers(500, size=N_ROWS), "D")
    X = pd.DataFrame({"x": rng.normal(size=N_ROWS), "day": days})
    y = rng.random(N_ROWS) < np.where(days.day_of_week > 4, 0.3, 0.04)
    expected = make_bagger().fit(X, y).predict_proba(X)
    X["day"] = encode(days)
    encoder = iw.TableEncoder(kind and {"day": kind})
    model = make_bagger(encoder=encoder).fit(X, y)
    assert_allclose(model.predict_proba(X), expected, rtol=1e-6)
    assert_allclose(model.predict_proba(X[:1].to_dict("records")), expected[:1], 1e-6)


def test_local_hour_is_learned_across_utc_offsets(rng):
    hours = rng.integers(9000, size=4 * N_ROWS)
    times = pd.Timestamp("2023") + pd.to_timedelta(hours, "h")
    offsets = rng.choice(["-08:00", "+00:00", "+05:30", "+10:00"], len(hours))
    X = pd.DataFrame({"at": times.strftime("%Y-%m-%dT%H:%M:%S") + offsets})
    risk = np.where(times.hour < 5, 0.3, 0.02)
    y = rng.random(len(hours)) < risk
    scores = make_bagger().fit(X[::2], y[::2]).predict_proba(X[1::2])[:, 1]
    best_auc = roc_auc_score(y[1::2], risk[1::2])
    # The standard error of the AUC, with 230 events, is 0.015.
    assert roc_auc_score(y[1::2], scores) > best_auc - 0.04
