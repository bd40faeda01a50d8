"""The default bagger and the default stack accept a table without preprocessing."""

import io
import pickle
from datetime import time

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from known_models import draw_logistic, draw_payments
from models import make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import imbweight as iw


@pytest.fixture(scope="module")
def payment_data():
    X, y, _ = draw_payments(0, 3000)
    return X, y


@pytest.fixture(
    scope="module", params=["bagger", pytest.param("stack", marks=pytest.mark.slow)]
)
def model(request, payment_data):
    if request.param == "bagger":
        return make_bagger().fit(*payment_data)
    return iw.StackedUnderBaggingClassifier(random_state=0).fit(*payment_data)


def round_trip_csv(X, read_csv=pd.read_csv):
    return read_csv(io.BytesIO(X.to_csv(index=False).encode()))


def convert_to_polars(X):
    # polars would convert a categorical of integers to a numeric column.
    return pl.from_pandas(X.astype({"region": str})).cast({"region": pl.Categorical})


FIT_CONVERSIONS = {
    "polars": convert_to_polars,
    "arrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
    "arrow dtypes": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "nullable dtypes": lambda X: X.convert_dtypes(),
    "categories": lambda X: X.astype({"channel": "category", "shop": "category"}),
    "category order": lambda X: X.assign(
        channel=pd.Categorical(X["channel"], ["web", "unused", "store", "phone"])
    ),
    "polars categories": lambda X: convert_to_polars(X).cast({"shop": pl.Categorical}),
    "time units": lambda X: X.assign(
        at=X["at"].dt.as_unit("ms"), age=X["age"].dt.as_unit("ns")
    ),
    "numbers as strings": lambda X: X.assign(
        amount=X["amount"].map(repr), items=X["items"].astype(str)
    ),
    "index": lambda X: X.set_axis(np.arange(len(X))[::-1] // 2),
}
PREDICT_CONVERSIONS = FIT_CONVERSIONS | {
    "objects": lambda X: X.astype(object),
    "integers as floats": lambda X: X.astype({"items": float, "region": float}),
    "category as strings": lambda X: X.astype({"region": str}),
    "case and whitespace": lambda X: X.assign(shop=X["shop"].str.upper() + " "),
    "time zone": lambda X: X.assign(at=X["at"].dt.tz_convert("Asia/Tokyo")),
    "csv": lambda X: round_trip_csv(X).assign(age=X["age"]),
    "polars csv": lambda X: round_trip_csv(X, pl.read_csv).with_columns(
        pl.from_pandas(X["age"])
    ),
}


@pytest.mark.parametrize("convert", FIT_CONVERSIONS.values(), ids=FIT_CONVERSIONS)
def test_fit_is_invariant_to_container_and_dtype(convert, payment_data):
    X, y = payment_data
    expected = make_bagger().fit(X, y).predict_proba(X)
    assert_allclose(
        make_bagger().fit(convert(X), y).predict_proba(X), expected, rtol=1e-9
    )


@pytest.mark.parametrize(
    "convert", PREDICT_CONVERSIONS.values(), ids=PREDICT_CONVERSIONS
)
def test_prediction_is_invariant_to_container_and_dtype(convert, model, payment_data):
    X, _ = payment_data
    expected = model.predict_proba(X)
    assert_allclose(model.predict_proba(convert(X)), expected, rtol=1e-5)
    assert_allclose(model.predict_proba(convert(X[:9])), expected[:9], rtol=1e-5)


@pytest.mark.parametrize(
    "make_table", [pd.DataFrame, pl.DataFrame, pa.Table.from_pylist]
)
@pytest.mark.parametrize("n_rows", [1, 40])
def test_column_of_null_dtype_is_parsed_as_missing(
    make_table, n_rows, model, payment_data
):
    X = payment_data[0][:50]
    for name in X:
        first_missing = X.assign(**{name: X[name].where(np.arange(50) > 0)})
        expected = model.predict_proba(first_missing)[0]
        record = X.iloc[0].to_dict() | {name: None}
        actual = model.predict_proba(make_table([record] * n_rows))[0]
        assert_allclose(actual, expected, rtol=1e-5)


def test_risk_on_a_mixed_table_correlates_with_the_true_risk(model):
    X, _, true_risk = draw_payments(1, 20_000)
    assert np.corrcoef(model.predict_proba(X)[:, 1], true_risk)[0, 1] > 0.6
    importances = dict(zip(X, model.feature_importances_, strict=True))
    assert sum(importances.values()) == pytest.approx(1)
    assert importances["amount"] > importances["member"]


def test_saving_names_no_private_class(model, payment_data):
    referenced_names = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            if module.partition(".")[0] == "imbweight":
                referenced_names.add(name)
            return super().find_class(module, name)

    loaded = RecordingUnpickler(io.BytesIO(pickle.dumps(model))).load()
    assert type(model).__name__ in referenced_names
    assert referenced_names <= set(iw.__all__)
    X, _ = payment_data
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("n_rows", [1, 100])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("amount", "twelve"),
        ("amount", "1,200"),
        ("at", "01/02/2024"),
        ("at", "2024-01-02 10:00"),
        ("at", 1_700_000_000),
        ("age", 3),
    ],
)
def test_type_mismatch_error_names_the_column(name, value, n_rows, model, payment_data):
    X, _ = payment_data
    with pytest.raises(ValueError, match=f"Column '{name}'"):
        model.predict(X[:n_rows].assign(**{name: value}))


@pytest.mark.parametrize("make_table", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("value", [[1, 2], {"a": 1}], ids=["list", "dict"])
def test_nested_value_error_names_the_column(make_table, value):
    X = make_table({"x": range(100), "nested": [value] * 100})
    with pytest.raises(TypeError, match="Column 'nested'"):
        make_bagger().fit(X, np.arange(100) < 20)


@pytest.mark.parametrize("template", ["{},500", "{}/1/2024"])
def test_ambiguous_number_and_date_formats_raise(template, rng):
    values = rng.integers(1, 13, 500)
    X = pd.DataFrame({"ambiguous": [template.format(value) for value in values]})
    with pytest.raises(ValueError, match="Column 'ambiguous' "):
        make_bagger().fit(X, values > 10)


def test_na_strings_among_numbers_are_parsed_as_missing(data):
    X, y = data
    numbers = pd.DataFrame({"x": np.where(X[:, 4] > 1, np.nan, X[:, 0])})
    strings = numbers.map(lambda value: "N/A" if np.isnan(value) else f" {value!r}")
    expected = make_bagger().fit(numbers, y).predict_proba(numbers)
    assert_array_equal(make_bagger().fit(strings, y).predict_proba(strings), expected)


def test_date_and_time_objects_are_encoded_equally_in_all_containers(rng):
    days = rng.integers(200, size=4000)
    hours = rng.integers(24, size=4000)
    y = (days % 7 == 5) & (hours < 6)
    columns = {
        "day": (np.datetime64("2024-01-01") + days).tolist(),
        "hour": [time(hour) for hour in hours],
    }
    rows = list(zip(*columns.values(), strict=True))
    tables = pd.DataFrame(columns), pl.DataFrame(columns), pa.table(columns), rows
    risks = [make_bagger().fit(X, y).predict_proba(X)[:, 1] for X in tables]
    assert roc_auc_score(y, risks[0]) > 0.99
    assert_allclose(risks, [risks[0]] * 4)


@pytest.mark.parametrize("n_levels", [2, 3, 12, 60])
def test_missing_level_is_learned_and_unseen_level_is_near_the_mean(n_levels, rng):
    levels = rng.integers(n_levels, size=30_000)
    level_risks = np.r_[0.3, np.geomspace(0.01, 0.1, n_levels - 1)]
    names = np.array([None, *(f"level {level}" for level in range(1, n_levels))])
    y = rng.random(len(levels)) < level_risks[levels]
    model = make_bagger(n_estimators=50).fit(pd.DataFrame({"x": names[levels]}), y)
    X_test = pd.DataFrame({"x": [None, "level 1", "new"]})
    missing_risk, lowest_risk, unseen_risk = model.predict_proba(X_test)[:, 1]
    assert missing_risk == pytest.approx(0.3, rel=0.2)
    assert 0.4 < unseen_risk / y.mean() < 1.6
    assert lowest_risk < unseen_risk < missing_risk


def add_noise_columns(X, rng):
    """Return X with a unique identifier and three random categories."""
    table = pd.DataFrame(X).add_prefix("x")
    noise = {}
    for n_levels in 20, 200, 3000:
        levels = rng.integers(n_levels, size=len(X)).astype(str)
        noise[f"noise {n_levels}"] = np.char.add("n", levels)
    identifiers = [f"id-{value:x}-" for value in rng.integers(2**60, size=len(X))]
    return table.assign(name=identifiers, **noise)


@pytest.mark.slow
def test_identifiers_and_noise_columns_preserve_auc_and_calibration(rng):
    X_test, y_test, true_proba = draw_logistic(9)
    X_test_noisy = add_noise_columns(X_test, rng)
    auc_losses = []
    top_ratios = []
    for X, y, _ in map(draw_logistic, range(5)):
        clean_risk = make_bagger(n_estimators=100).fit(X, y).predict_proba(X_test)[:, 1]
        model = make_bagger(n_estimators=100).fit(add_noise_columns(X, rng), y)
        risk = model.predict_proba(X_test_noisy)[:, 1]
        clean_auc = roc_auc_score(y_test, clean_risk)
        auc_losses.append(clean_auc - roc_auc_score(y_test, risk))
        top_rows = np.argsort(-risk)[: len(risk) // 100]
        top_ratios.append(risk[top_rows].sum() / true_proba[top_rows, 1].sum())
    assert np.median(auc_losses) < 0.01
    assert 0.8 < np.median(top_ratios) < 1.25


@pytest.mark.slow
def test_out_of_bag_auc_on_noise_columns_is_one_half(rng):
    model = make_bagger(n_estimators=50, oob_score=True)
    aucs = []
    for _ in range(8):
        X = add_noise_columns(np.empty((6000, 0)), rng)
        aucs.append(model.fit(X, rng.random(6000) < 0.03).oob_roc_auc_)
    # With 180 events, the standard error is 0.022 for one AUC and 0.008 for the mean.
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.025)


def test_entity_column_with_groups_is_calibrated_on_new_entities():
    def make_visits(seed):
        rng = np.random.default_rng(seed)
        patients = np.arange(1500).repeat(12)
        x = rng.normal(size=18_000)
        risk = expit(x + 2 * rng.normal(size=1500)[patients] - 4.5)
        names = [f"{seed}/{patient}" for patient in patients]
        return pd.DataFrame({"patient": names, "x": x}), rng.random(len(x)) < risk

    X, y = make_visits(0)
    X_test, y_test = make_visits(1)
    model = make_bagger(n_estimators=50).fit(X, y, groups=X["patient"])
    risk = model.predict_proba(X_test)[:, 1]
    top_rows = np.argsort(-risk)[:1800]
    assert 0.8 < risk[top_rows].mean() / y_test[top_rows].mean() < 1.25


def test_sample_weights_apply_to_target_statistics(rng):
    # The levels have the same label distribution, and differ only in their weights.
    levels = np.arange(20_000) % 10
    y = rng.random(20_000) < 0.3
    X = pd.DataFrame({"x": pd.Categorical(levels)})
    model = make_bagger(n_estimators=30).fit(X, y, np.where(y, 1, 1 + 2 * levels))
    expected = 0.3 / (0.3 + 0.7 * (1 + 2 * np.arange(10)))
    assert_allclose(model.predict_proba(X[:10])[:, 1], expected, rtol=0.3)


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize(("offset", "scale"), [(1e10, 1), (0, 1e-9)])
def test_offset_and_scale_beyond_float32_preserve_the_auc(convert, offset, scale):
    X, y, _ = draw_logistic(0)
    X_test, y_test, _ = draw_logistic(1)

    def compute_auc(offset, scale):
        model = make_bagger(None, 30).fit(convert(X * scale + offset), y)
        risk = model.predict_proba(convert(X_test * scale + offset))[:, 1]
        return roc_auc_score(y_test, risk)

    assert compute_auc(offset, scale) == pytest.approx(compute_auc(0, 1), abs=0.005)


def test_cycles_use_local_time_across_daylight_saving_changes(rng):
    def make_period(start):
        elapsed = pd.to_timedelta(rng.random(30_000) * 80, "D")
        times = (pd.Timestamp(start, tz="UTC") + elapsed).tz_convert("Europe/Paris")
        risk = 0.01 + 0.2 * (times.hour == 3) + 0.05 * (times.day_of_week == 6)
        y = rng.random(len(times)) < risk
        return pd.DataFrame({"time": times}), y, np.asarray(risk)

    X, y, _ = make_period("2024-01-01")
    X_later, y_later, true_risk = make_period("2025-06-01")
    risk = make_bagger(n_estimators=100).fit(X, y).predict_proba(X_later)[:, 1]
    assert roc_auc_score(y_later, risk) > roc_auc_score(y_later, true_risk) - 0.03
    assert risk.mean() == pytest.approx(true_risk.mean(), rel=0.2)


def test_numerically_equal_codes_remain_distinct_levels(rng):
    codes = ["250", "250.0", "038", "38", "7.10"]
    levels = rng.integers(5, size=20_000)
    level_risks = np.array([0.3, 0.02, 0.3, 0.02, 0.3])
    X = pd.DataFrame({"code": pd.Categorical(np.take(codes, levels))})
    model = make_bagger(n_estimators=30).fit(
        X, rng.random(len(X)) < level_risks[levels]
    )
    risk = model.predict_proba(pd.DataFrame({"code": [*codes, 7.1]}))[:, 1]
    assert_allclose(risk, [*level_risks, 0.3], rtol=0.3)


def test_centering_is_robust_to_zeros_that_encode_missing_values(data):
    X, y = data
    seconds = np.where(X[:, 4] > 1, 0, 1.7e9 + 3 * X[:, 0])[:, None]
    model = make_bagger(n_estimators=50, oob_score=True).fit(seconds, y)
    assert model.oob_roc_auc_ > 0.7


def test_null_period_identifier_and_extreme_date_columns_are_supported(data):
    X, y = data
    dates = pd.Series(pd.Timestamp("2024-01-01", tz="UTC").as_unit("s"), range(1500))
    dates = dates.mask(X[:, 3] > 0, pd.Timestamp("9999-12-31 23:59:59", tz="UTC"))
    names = [f"secret {index}" for index in range(1500)]
    table = pd.DataFrame(
        {
            "x": X[:, 0],
            "empty": None,
            "month": pd.period_range("2024-01", periods=3, freq="M").repeat(500),
            "name": np.where(X[:, 4] > 0.8, None, names),
            "expiry": dates.dt.tz_convert("Asia/Tokyo"),
        }
    )
    model = make_bagger().fit(table, y)
    expected = model.predict_proba(table)
    assert_array_equal(model.predict_proba(table.assign(empty="new")), expected)
    assert b"secret" not in pickle.dumps(model)


def test_date_without_the_time_of_day_seen_in_fit_raises(payment_data):
    X, y = payment_data
    X = X.assign(at=X["at"].dt.tz_localize(None))
    model = make_bagger().fit(X, y)
    dates = X.assign(at=X["at"].dt.date)
    for X_test in dates, dates[:1].astype({"at": str}), convert_to_polars(dates):
        with pytest.raises(ValueError, match="'at' had a time of day"):
            model.predict(X_test)
