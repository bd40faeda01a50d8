"""Combinations of columns are selected only if they improve held-out predictions."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from known_models import draw_labelled_table
from models import make_bagger
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.metrics import roc_auc_score

import imbweight as iw
from imbweight._encoding import encoding, training_columns

N_ROWS = 16_000


def make_category_interaction(rng):
    a, b = rng.integers(6, size=(2, N_ROWS))
    columns = {
        "a": pd.Categorical(a),
        "b": pd.Categorical(b),
        "x": rng.normal(size=N_ROWS),
    }
    return draw_labelled_table(columns, 3.5 * (a % 2 != b % 2) - 5, rng)


def make_slope_by_level(rng):
    levels = rng.integers(20, size=N_ROWS)
    x = rng.normal(size=N_ROWS)
    slopes = rng.permutation(np.linspace(-2.5, 2.5, 20))
    columns = {"a": pd.Categorical(levels), "x": x}
    return draw_labelled_table(columns, slopes[levels] * x - 3.5, rng)


def make_ratio(rng):
    debt, income = rng.lognormal(size=(2, N_ROWS)) * rng.lognormal(0, 2, N_ROWS)
    columns = {"debt": debt, "income": income}
    return draw_labelled_table(columns, 1.2 * np.log(debt / income) - 4, rng)


def make_numeric_code(rng):
    codes = rng.integers(150, size=N_ROWS)
    columns = {"code": codes / 10, "x": rng.normal(size=N_ROWS)}
    return draw_labelled_table(columns, 3 * (rng.random(150) < 0.2)[codes] - 4, rng)


@pytest.fixture(
    scope="module",
    params=[
        (make_category_interaction, "a & b"),
        (make_slope_by_level, "a & x (binned)"),
        (make_ratio, "debt / income"),
        (make_numeric_code, "code"),
    ],
    ids=lambda param: param[1],
)
def fitted_case(request):
    """Return a fitted bagger, test rows, labels, true risks and the expected name."""
    make_data, expected_name = request.param
    X, y, true_risk = make_data(np.random.default_rng(0))
    model = make_bagger(None, 30).fit(X[::2], y[::2])
    return model, X[1::2], y[1::2], true_risk[1::2], expected_name


def test_combination_is_selected_and_reaches_the_optimal_auc(fitted_case):
    model, X, y, true_risk, expected_name = fitted_case
    selected = [set(name.split(" & ")) for name in iw.describe(model).combinations]
    assert set(expected_name.split(" & ")) in selected
    auc = roc_auc_score(y, model.predict_proba(X)[:, 1])
    assert auc > roc_auc_score(y, true_risk) - 0.03


def test_combination_is_attributed_to_its_columns(fitted_case):
    model, X, *_ = fitted_case
    assert iw.explain(model, X[:3]).feature_names == list(X)


@pytest.mark.requires("onnxruntime")
def test_combination_is_exported_to_onnx(fitted_case, rng):
    import onnxruntime
    from manual import serve

    model, X, *_ = fitted_case
    session = onnxruntime.InferenceSession(iw.to_onnx(model, X[:9]).SerializeToString())
    X = X[:500].mask(rng.random((500, X.shape[1])) < 0.1)
    X.iloc[:9, -1] = 0, -1, 1e9, -np.inf, np.inf, 0.05, 0.1, 1e-300, 3
    assert_allclose(serve(session, X)[1], model.predict_proba(X), 1e-3)


def test_combinations_false_disables_the_search(rng):
    X, y, _ = make_ratio(rng)
    model = make_bagger(encoder=iw.TableEncoder(combinations=False)).fit(X, y)
    assert iw.describe(model).combinations == []


@pytest.mark.slow
def test_search_on_noise_selects_nothing_and_does_not_bias_the_auc():
    n_false_selections = 0
    aucs = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = pd.DataFrame(rng.lognormal(size=(3000, 200)))
        for column in range(0, 200, 4):
            X[column] = rng.integers(rng.integers(2, 200), size=3000)
        model = make_bagger(n_estimators=5).fit(X, rng.random(3000) < 0.05)
        description = iw.describe(model)
        n_false_selections += bool(description.combinations)
        aucs.append(description.scores.loc["roc_auc", "value"])
    assert n_false_selections <= 1
    # One AUC has a standard error of 0.025, so that of the mean is 0.008.
    assert np.mean(aucs) == pytest.approx(0.5, abs=0.025)


def test_cross_that_identifies_the_day_is_rejected_when_time_is_held_out(rng):
    days = rng.integers(360, size=N_ROWS)
    columns = {"month": pd.Categorical(days // 30), "day": pd.Categorical(days % 30)}
    X, y, _ = draw_labelled_table(columns, 3 * (rng.random(360) < 0.1)[days] - 4, rng)
    assert iw.describe(make_bagger().fit(X, y)).combinations
    assert not iw.describe(make_bagger().fit(X, y, time=days)).combinations


def test_ratio_of_the_last_columns_of_a_wide_table_is_selected(rng):
    X = rng.lognormal(size=(6000, 220))
    X, y, _ = draw_labelled_table(X, 2 * np.log(X[:, -2] / X[:, -1]) - 5, rng)
    encoder = iw.TableEncoder().fit(X.to_numpy(), y)
    assert "x218 / x219" in encoder.get_feature_names_out()


def test_ratio_that_separates_two_minority_classes_is_selected(rng):
    debt, income = rng.lognormal(size=(2, 6000)) * rng.lognormal(0, 2, 6000)
    y = np.where(rng.random(6000) < 0.8, 0, 1 + (debt > income))
    X = pd.DataFrame({"debt": debt, "income": income, "x": rng.normal(size=6000)})
    assert "debt / income" in iw.TableEncoder().fit(X, y).get_feature_names_out()


def test_multiclass_search_on_noise_selects_nothing():
    n_false_selections = 0
    for seed in range(5):
        rng = np.random.default_rng(seed)
        X = rng.lognormal(size=(2000, 6))
        encoder = iw.TableEncoder().fit(X, rng.integers(5, size=2000))
        n_false_selections += len(encoder.get_feature_names_out()) > 6
    # The family-wise error rate is 2%.
    assert n_false_selections <= 1


def test_numeric_code_in_under_three_rows_is_not_saved(rng):
    X, y, _ = make_numeric_code(rng)
    X.loc[:1, "code"] = 7.7777
    encoder = iw.TableEncoder().fit(X, y)
    crosses = encoder._encoding.features[-1]
    edges = np.concatenate([factor.edges for factor in crosses.factors])
    assert np.isclose(edges, 7.7, atol=1e-4).any()
    assert not np.isclose(edges, 7.7777, atol=1e-4).any()


def test_explicit_encoder_rejects_sparse_input(data):
    X, y = data
    with pytest.raises(TypeError, match="sparse"):
        make_bagger(encoder=iw.TableEncoder({0: "ignored"})).fit(csr_array(X), y)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, pl.from_pandas, pa.table, np.asarray]
)
@pytest.mark.parametrize("max_stored_values", [0, 10**9])
def test_uncached_numeric_tables_give_the_same_probabilities(
    convert, max_stored_values, monkeypatch, rng
):
    X, y, _ = make_ratio(rng)
    X = X.assign(code=rng.integers(40, size=N_ROWS), offset=1e10 + rng.random(N_ROWS))
    y = y | (X["code"] % 7 == 0) & (rng.random(N_ROWS) < 0.3)
    cached = make_bagger().fit(X, y)
    assert len(iw.describe(cached).combinations) > 1
    # Lower the size limits, to reach the code paths of large tables.
    monkeypatch.setattr(training_columns, "_MAX_CONVERTED_VALUES", 0)
    monkeypatch.setattr(encoding, "_MAX_STORED_VALUES", max_stored_values)
    uncached = make_bagger().fit(convert(X), y)
    assert_allclose(uncached.predict_proba(convert(X)), cached.predict_proba(X))
