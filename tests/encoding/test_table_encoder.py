"""The public encoder, and the numeric and categorical features."""

import joblib
import numpy as np
import pandas as pd
import pytest
from known_models import draw_labelled_table, draw_logistic, draw_payments
from models import make_bagger
from numpy.testing import assert_array_equal
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import imbweight as iw
from imbweight import TableEncoder


def compute_test_auc(model, X, y):
    """Fit on the even rows, and return the ROC AUC on the odd rows."""
    model.fit(X[::2], y[::2])
    return roc_auc_score(y[1::2], model.predict_proba(X[1::2])[:, 1])


def compute_optimal_auc(y, true_risk):
    """Return the ROC AUC of the true risk on the odd rows."""
    return roc_auc_score(y[1::2], true_risk[1::2])


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(TableEncoder(), iw.SampleWeightedClassifier()),
        make_bagger(LogisticRegression(), encoder=TableEncoder()),
        pytest.param(
            make_bagger(KNeighborsClassifier(25), encoder=TableEncoder()),
            marks=pytest.mark.slow,
        ),
    ],
    ids=["pipeline", "linear members", "neighbors members"],
)
def test_encoder_lets_numeric_estimators_fit_a_raw_table(model):
    X, y, true_risk = draw_payments(0, 12_000)
    assert compute_test_auc(model, X, y) > compute_optimal_auc(y, true_risk) - 0.07


def test_fit_transform_does_not_leak_labels(rng):
    X = pd.DataFrame({"noise": pd.Categorical(rng.integers(1000, size=6000))})
    y = rng.random(6000) < 0.1
    encoder = TableEncoder()
    cross_fitted_auc = roc_auc_score(y, encoder.fit_transform(X, y)[:, 0])
    assert cross_fitted_auc == pytest.approx(0.5, abs=0.05)
    assert roc_auc_score(y, encoder.transform(X)[:, 0]) > 0.8


def test_groups_are_routed_to_an_encoder_in_a_pipeline(rng, routing):
    groups = rng.integers(300, size=3000)
    X = pd.DataFrame({"customer": pd.Categorical(groups)})
    y = groups % 7 == 0
    model = iw.MinimumCostClassifier(make_pipeline(TableEncoder(), make_bagger()))
    assert model.fit(X, y).predict_proba(X[y])[:, 1].mean() > 0.8
    assert model.fit(X, y, groups=groups).predict_proba(X[y])[:, 1].mean() < 0.3


def test_feature_names_align_with_linear_coefficients():
    X, y, _ = draw_payments(0, 6000)
    model = make_bagger(LogisticRegression(), encoder=TableEncoder()).fit(X, y)
    coefficients = pd.Series(model.coef_[0], model.encoder_.get_feature_names_out())
    assert coefficients["amount"] > 0.3 > 0 > coefficients["age"]
    assert coefficients["channel: is web"] > coefficients["channel: is store"]
    expected_names = {
        "at: hour",
        "shop: log-odds of 1",
        "shop: is shop 3",
        "amount: is missing",
    }
    assert expected_names <= set(coefficients.index)
    scores = model.estimators_[0].decision_function(model.encoder_.transform(X))
    assert roc_auc_score(y, scores) > 0.75


def test_loaded_encoder_gives_the_same_dataframe(tmp_path):
    X, y, _ = draw_payments(0, 2000)
    encoder = TableEncoder().set_output(transform="pandas").fit(X, y)
    joblib.dump(encoder, tmp_path / "encoder")
    assert joblib.load(tmp_path / "encoder").transform(X).equals(encoder.transform(X))


def test_kinds_are_reported_and_can_be_overridden():
    X, y, _ = draw_payments(0, 1000)
    keys = [f"k{index}" for index in range(1000)]
    X = X.assign(row=range(1000), constant=1, nested=[[1]] * 1000, key=keys)
    with pytest.warns(UserWarning, match=r"\['key'\] are ignored") as records:
        encoder = TableEncoder({"items": "category", 10: "ignored"}).fit(X, y)
    assert len(records) == 1
    kinds = "number category number category category category date duration"
    assert list(encoder.kinds_.values()) == kinds.split() + ["ignored"] * 4
    assert "numbers the rows" in encoder.ignored_["row"]
    assert "constant" in encoder.ignored_["constant"]
    assert TableEncoder({"row": "number"}).fit(X[["row", "items"]], y).ignored_ == {}


def test_grid_search_can_tune_kinds():
    X, y, _ = draw_payments(0, 1000)
    grid = {"encoder__kinds": [{"amount": "ignored", "shop": "ignored"}, None]}
    search = GridSearchCV(
        make_bagger(encoder=TableEncoder()), grid, scoring="roc_auc", cv=2
    )
    assert search.fit(X, y).best_params_ == {"encoder__kinds": None}


@pytest.mark.parametrize(
    ("encoder", "message"),
    [
        (TableEncoder({"absent": "text"}), "not a column"),
        (TableEncoder({"shop": "string"}), "kinds must be"),
        (TableEncoder({"shop": "number"}), "'shop'"),
        (TableEncoder(combinations="yes"), "combinations"),
        ("on", "encoder must be"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_parameters_raise(encoder, message):
    X, y, _ = draw_payments(0, 500)
    with pytest.raises((TypeError, ValueError), match=message):
        make_bagger(encoder=encoder).fit(X, y)


def test_integer_measurements_are_not_ignored_as_indices(rng):
    X = {
        "cents": rng.integers(10**7, size=3000),
        "dense": rng.integers(9000, size=3000),
        "case": 2024_000_000 + np.sort(rng.choice(9000, 3000, replace=False)),
    }
    assert list(TableEncoder().fit(X, rng.random(3000) < 0.1).ignored_) == ["case"]


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_infinity_is_scored_as_an_extreme_value(convert, data):
    X, y = data
    X_extreme = X.copy()
    X_extreme[:3, 0] = np.inf, -np.inf, 1e39
    for model in (
        make_bagger(),
        make_bagger(LogisticRegression(), encoder=TableEncoder()),
    ):
        model.fit(convert(X), y)
        expected = model.predict_proba(convert(X_extreme.clip(-99, 99)))
        assert_array_equal(model.predict_proba(convert(X_extreme)), expected)
        assert compute_test_auc(model, convert(X_extreme), y) > 0.8


def test_missing_value_absent_from_training_is_imputed_with_the_median(data):
    X, y = data
    X = pd.DataFrame(X).add_prefix("x")
    model = make_bagger(n_estimators=30).fit(X, y)
    with pytest.warns(UserWarning, match=r"In all 1500 rows, the columns \['x1'\]"):
        risk = model.predict_proba(X.assign(x1=np.nan))[:, 1]
    expected = model.predict_proba(X.assign(x1=X["x1"].median()))[:, 1]
    assert risk.mean() == pytest.approx(expected.mean(), rel=0.1)


def test_missing_column_warning_skips_columns_usually_missing_in_training():
    X, y, _ = draw_payments(0, 2000)
    X["sparse"] = np.where(np.arange(2000) % 100, np.nan, X["items"])
    model = make_bagger().fit(X, y)
    with pytest.warns(UserWarning, match=r"the columns \['shop'\]"):
        model.predict(X[:100].assign(shop="renamed", sparse=np.nan))


@pytest.mark.parametrize("sentinel_fraction", [0.1, 0.7])
def test_sentinels_equal_in_float32_remain_distinct(sentinel_fraction, rng):
    sentinels = rng.integers(999_999_997, 10**9, 20_000)
    is_sentinel = rng.random(20_000) < sentinel_fraction
    x = np.where(is_sentinel, sentinels, rng.integers(20, size=20_000))
    X, y, true_risk = draw_labelled_table(
        {"x": x}, 3 * ((x == 999_999_998) | (x < 3)) - 4, rng
    )
    assert (
        compute_test_auc(make_bagger(), X, y) > compute_optimal_auc(y, true_risk) - 0.02
    )


@pytest.mark.parametrize(("frequency", "n_rows"), [("h", 24_000), ("D", 7000)])
def test_cycles_are_detected_in_evenly_spaced_rows(frequency, n_rows, rng):
    times = pd.date_range("2001", periods=n_rows, freq=frequency)
    phases = times.hour if frequency == "h" else times.day_of_week
    y = rng.random(n_rows) < np.where(phases < 2, 0.3, 0.01)
    model = make_bagger().fit(pd.DataFrame({"time": times}), y)
    X_later = pd.DataFrame({"time": times + pd.Timedelta(weeks=2000)})
    assert roc_auc_score(y, model.predict_proba(X_later)[:, 1]) > 0.8


def test_seasonal_effect_generalizes_to_later_years(rng):
    days = np.sort(rng.integers(3650, size=9000))
    dates = pd.Timestamp("2010") + pd.to_timedelta(days, "D")
    X, y, true_risk = draw_labelled_table(
        {"date": dates}, 3 * (dates.month == 7) - 4, rng
    )
    model = make_bagger(None, 50).fit(X[:6000], y[:6000])
    auc = roc_auc_score(y[6000:], model.predict_proba(X[6000:])[:, 1])
    # With 120 events, the standard error of an AUC is 0.025.
    assert auc > roc_auc_score(y[6000:], true_risk[6000:]) - 0.06


def test_log_count_feature_equals_the_log_of_the_level_size(rng):
    sizes = np.arange(3, 43)
    levels = rng.permutation(np.arange(40).repeat(sizes))
    X = pd.DataFrame({"x": pd.Categorical(levels)})
    encoder = make_bagger().fit(X, rng.random(len(X)) < 0.2).encoder_
    features = encoder.set_output(transform="pandas").transform(X)
    assert features["x: log count"].to_numpy() == pytest.approx(np.log1p(sizes[levels]))


def test_category_with_many_levels_separates_four_classes(rng):
    levels = rng.integers(300, size=9000)
    X = pd.DataFrame({"x": pd.Categorical(levels)})
    y = np.array([0, 0, 0, 1, 2, 3])[levels % 6]
    assert make_bagger().fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.98


def test_one_category_separates_sixty_classes(rng):
    levels = rng.integers(60, size=6000)
    y = np.where(rng.random(6000) < 0.9, levels, rng.integers(60, size=6000))
    X = pd.DataFrame({"x": [f"kind {level}" for level in levels]})
    assert make_bagger(None, 100).fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.87


def test_outliers_do_not_degrade_linear_members():
    X, y, _ = draw_logistic(0)
    model = make_bagger(LogisticRegression(), encoder=TableEncoder())
    clean_auc = compute_test_auc(model, X, y)
    X[::1001, 0] = 1e5
    assert compute_test_auc(model, X, y) > clean_auc - 0.01


@pytest.mark.parametrize("n_levels", [2, 3, 4])
def test_unseen_level_of_a_small_category_gets_about_the_mean_risk(n_levels, rng):
    levels = rng.integers(n_levels, size=20_000)
    x = rng.normal(size=20_000)
    columns = {"kind": np.array(list("abcd"))[levels], "x": x}
    log_odds = np.linspace(-1.5, 1.5, n_levels)[levels] + 0.7 * x - 4
    X, y, _ = draw_labelled_table(columns, log_odds, rng)
    X_new = X[:99].assign(kind="new", x=np.quantile(x, np.arange(0.01, 1, 0.01)))
    risk = make_bagger(None, 100).fit(X, y).predict_proba(X_new)[:, 1]
    # Over seeds, the ratio has a mean of 0.9 and a standard deviation of 0.06.
    assert 0.72 < risk.mean() / y.mean() < 1.2


def test_fit_transform_encodes_some_levels_as_unseen(rng):
    X = pd.DataFrame({"x": pd.Categorical(rng.integers(200, size=20_000))})
    encoder = TableEncoder().set_output(transform="pandas")
    counts = encoder.fit_transform(X, rng.random(len(X)) < 0.1)["x: log count"]
    # At 200 levels, the dropout rate is midway between 4% and 30%.
    assert np.mean(counts == counts.min()) == pytest.approx(0.17, abs=0.01)


@pytest.mark.parametrize("order", ["ascending", "descending", "shuffled"])
@pytest.mark.parametrize("shape", ["increasing", "bathtub"])
def test_predictive_counter_is_reported_in_any_row_order(order, shape, rng):
    cycles = np.arange(4000)
    if order != "ascending":
        cycles = cycles[::-1] if order == "descending" else rng.permutation(cycles)
    wear = cycles / 4000 if shape == "increasing" else np.abs(cycles / 2000 - 1)
    columns = {"cycle": cycles, "x": rng.normal(size=4000)}
    X, y, _ = draw_labelled_table(columns, 3 * wear - 4.5, rng)
    with pytest.warns(UserWarning, match=r"\['cycle'\] are ignored"):
        TableEncoder().fit(X, y)
    assert TableEncoder({"cycle": "number"}).fit(X, y).ignored_ == {}


@pytest.mark.filterwarnings("error")
def test_uninformative_row_index_is_ignored_without_a_warning(data):
    X, y = data
    assert list(TableEncoder().fit(np.c_[np.arange(len(y)), X], y).ignored_) == [0]


@pytest.mark.parametrize(("n_levels", "has_log_odds"), [(8, False), (50, True)])
def test_multiclass_category_is_encoded_by_its_code(n_levels, has_log_odds, rng):
    levels = rng.integers(n_levels, size=3000)
    X = pd.DataFrame({"x": [f"level {level:02}" for level in levels]})
    encoder = make_bagger().fit(X, rng.integers(3, size=3000)).encoder_
    features = encoder.set_output(transform="pandas").transform(X)
    assert_array_equal(features["x: code"], levels)
    assert any("log-odds" in name for name in features) == has_log_odds


def test_infrequent_level_of_a_multiclass_category_gets_an_indicator(rng):
    levels = np.r_[rng.integers(7, size=3000), [7] * 15]
    X = pd.DataFrame({"x": pd.Categorical(levels)})
    y = np.where(levels == 7, 2, levels % 2)
    model = make_pipeline(TableEncoder(), RidgeClassifier()).fit(X, y)
    assert model.score(X, y) == 1
