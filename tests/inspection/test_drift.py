import numpy as np
import pandas as pd
import polars as pl
import pytest
from known_models import draw_logistic, draw_payments, draw_three_classes
from models import make_bagger
from scipy import sparse
from scipy.stats import norm
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import LinearSVC

import imbweight as iw

RISK_ROW = "(predicted risk)"


def draw_table(seed, n_rows):
    """Return payments with a high-cardinality category and free text."""
    X, y, _ = draw_payments(seed, n_rows)
    rng = np.random.default_rng(seed)
    X["customer"] = np.char.add("c", rng.zipf(1.3, n_rows).astype(str))
    keywords = (rng.random(n_rows) < 0.2 + 0.5 * y).astype(int)
    X["note"] = [f"w{keyword} ref{rng.integers(10**6)}" for keyword in keywords]
    return X, y


def find_drifted(model, X, **kwargs):
    return iw.drift_report(model, X, **kwargs).query("drifted").index.tolist()


@pytest.fixture(scope="module", params=["bagger", "weighted", "sklearn"])
def model_and_reference(request):
    """A model fitted on `draw_table`, and the `reference` that it requires."""
    X, y = draw_table(0, 5000)
    if request.param == "bagger":
        return iw.MinimumCostClassifier(make_bagger(n_estimators=30)).fit(X, y), None
    if request.param == "weighted":
        model = make_pipeline(
            iw.TableEncoder(),
            iw.SampleWeightedClassifier(LogisticRegression(max_iter=1000)),
        )
    else:
        one_hot = OneHotEncoder(handle_unknown="ignore")
        columns = make_column_transformer(
            (one_hot, ["shop"]), ("passthrough", ["items"])
        )
        model = make_pipeline(columns, LogisticRegression())
    return model.fit(X, y), X


def test_false_positive_rate_without_drift(model_and_reference):
    model, reference = model_and_reference
    X, _ = draw_table(1, 20_000)
    X["at"] += pd.Timedelta(days=63)
    batches = np.arange(len(X)) // 500
    report = iw.drift_report(model, X, by=batches, reference=reference)
    assert report["drifted"].groupby(level=0).any().sum() <= 2
    assert find_drifted(model, pl.from_pandas(X), reference=reference) == []


@pytest.mark.parametrize(
    ("column", "modify"),
    [
        ("amount", lambda values: values * 100),
        ("amount", lambda values: values * np.nan),
        ("shop", lambda values: values.str.replace("shop", "store")),
        ("customer", lambda values: "new " + values),
        ("channel", lambda values: values.replace("web", "online")),
        ("at", lambda values: values.where(values.isna())),
    ],
    ids=range(6),
)
def test_modified_column_is_detected(column, modify, model_and_reference):
    model, reference = model_and_reference
    X, _ = draw_table(1, 500)
    X[column] = modify(X[column])
    assert set(find_drifted(model, X, reference=reference)) - {RISK_ROW} == {column}


def test_empty_text_is_detected():
    model = make_bagger().fit(*draw_table(0, 3000))
    X, _ = draw_table(1, 500)
    assert "note" in find_drifted(model, X.assign(note=""))


def test_by_column_name(model_and_reference):
    model, reference = model_and_reference
    X, _ = draw_table(1, 1000)
    report = iw.drift_report(model, X, by="member", reference=reference)
    assert report.index.names == ["member", "column"]
    expected = [(False, "member"), (True, "member")]
    assert report.query("drifted").index.tolist() == expected


@pytest.mark.parametrize("use_reference", [False, True])
def test_psi_and_fractions_match_closed_form(use_reference, rng):
    X = pd.DataFrame(
        {"x": rng.normal(size=20_000), "kind": rng.choice(["a", "b", None], 20_000)}
    )
    model = make_bagger().fit(X, X["x"] + rng.normal(size=20_000) > 2)
    X_drifted = X.assign(x=X["x"] + 0.5, kind=X["kind"].replace("a", "c"))
    report = iw.drift_report(model, X_drifted, reference=X if use_reference else None)
    fractions = np.diff(norm.cdf(norm.ppf(np.linspace(0, 1, 11)) - 0.5))
    expected_psi = (fractions - 0.1) @ np.log(10 * fractions)
    assert report.loc["x", "psi"] == pytest.approx(expected_psi, rel=0.15)
    assert report.loc["kind"].iloc[1:5].tolist() == pytest.approx(
        [1 / 3, 1 / 3, 1 / 3, 0], abs=0.02
    )
    assert report["drifted"].all()


def test_weighted_sample_of_discrete_columns_has_no_drift(rng):
    X = rng.integers(3, size=(60_000, 3))
    y = rng.random(len(X)) < 0.002 * 2.0 ** X.sum(axis=1)
    mask = y | (rng.random(len(y)) < 0.05)
    model = make_bagger(None, 30).fit(X[mask], y[mask], np.where(y[mask], 1, 20))
    assert find_drifted(model, X) == []


def test_drift_in_infrequent_categories_and_zero_inflated_column():
    def draw_data(seed):
        rng = np.random.default_rng(seed)
        shop = np.char.add("s", rng.integers(60, size=5000).astype(str))
        refund = (rng.random(5000) < 0.08) * rng.lognormal(size=5000)
        return pd.DataFrame({"shop": shop, "refund": refund}), rng.random(5000) < 0.1

    model = make_bagger().fit(*draw_data(0))
    X, _ = draw_data(1)
    assert find_drifted(model, X) == []
    assert "shop" in find_drifted(model, X.assign(shop="s7"))
    assert "refund" in find_drifted(model, X.assign(refund=100 * X["refund"]))


def test_reports_accept_pipeline_input(data):
    X = pd.DataFrame(np.abs(data[0])).add_prefix("x")
    y = data[1]
    transformer = make_column_transformer((FunctionTransformer(np.log1p), list(X)))
    model = iw.MinimumCostClassifier(make_pipeline(transformer, make_bagger())).fit(
        X, y
    )
    assert len(iw.describe(model).columns) == X.shape[1]
    report = iw.drift_report(model, X.assign(parity=X.index % 2), by="parity")
    assert len(report) == 2 * (X.shape[1] + 1)

    records = X.to_dict("records")
    model = make_pipeline(DictVectorizer(sparse=False), make_bagger()).fit(records, y)
    assert not iw.drift_report(model, records)["drifted"].iloc[:-1].any()


def test_overfitted_risks_of_reference_are_not_drift():
    X, y, _ = draw_logistic(0, n_rows=3000, intercept=-2.5)
    X_new, _, _ = draw_logistic(1, n_rows=3000, intercept=-2.5)
    forest = RandomForestClassifier(20, random_state=0)
    model = iw.SampleWeightedClassifier(forest).fit(X, y)
    in_sample_risk = model.predict_proba(X)[:, 1]
    new_risk = model.predict_proba(X_new)[:, 1]
    assert np.mean(in_sample_risk > 0.7) > 1.5 * np.mean(new_risk > 0.7)
    assert find_drifted(model, X_new, reference=X) == []
    X_new[:, 0] += 1
    assert find_drifted(model, X_new, reference=X) == [0, RISK_ROW]


def test_reference_with_multiclass_model():
    X, y, _ = draw_three_classes(0)
    X_new, _, _ = draw_three_classes(1)
    model = iw.SampleWeightedClassifier().fit(X, y)
    assert find_drifted(model, X_new, reference=X) == []
    assert find_drifted(model, np.add(X_new, [0, 2]), reference=X) == [1, RISK_ROW]


def test_reference_without_predict_proba_reports_columns(data):
    X, y = data
    report = iw.drift_report(LinearSVC().fit(X, y), X * [9, 1, 1, 1, 1], reference=X)
    assert report.query("drifted").index.tolist() == [0]
    assert np.isnan(report.loc[RISK_ROW, "psi"])


@pytest.mark.filterwarnings("ignore:drift_report compares only")
def test_reference_without_dense_columns_reports_risk(data):
    X, y = data
    X = sparse.csr_array(X)
    model = iw.SampleWeightedClassifier().fit(X, y)
    assert find_drifted(model, X[::2], reference=X) == []
    assert find_drifted(model, abs(X), reference=X) == [RISK_ROW]

    documents = np.where(y, "urgent transfer", "monthly invoice").tolist()
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(documents, y)
    assert find_drifted(model, documents[::2], reference=documents) == []
    assert find_drifted(model, ["urgent"] * 200, reference=documents) == [RISK_ROW]


def test_sparse_input_warns_that_columns_are_not_compared(data):
    X = sparse.csr_array(data[0])
    with pytest.warns(UserWarning, match="only the predicted risk.*sparse"):
        report = iw.drift_report(make_bagger().fit(X, data[1]), X)
    assert report.index.tolist() == [RISK_ROW]


def draw_orders(seed, first_day, last_day, mean_delay=3):
    """Return 3,000 orders with two event dates and a date of birth."""
    rng = np.random.default_rng(seed)
    days = rng.uniform(first_day, last_day, 3000)
    columns = {
        "ordered": days,
        "shipped": days + rng.exponential(mean_delay, 3000),
        "born": -365 * rng.uniform(18, 80, 3000),
    }
    X = pd.DataFrame(columns).apply(pd.to_timedelta, unit="D") + pd.Timestamp("2024")
    X["x"] = rng.normal(size=3000)
    return X, X["x"] + rng.logistic(size=3000) > 3


@pytest.mark.parametrize("use_reference", [False, True])
def test_second_event_date_is_compared_by_its_lag(use_reference):
    X, y = draw_orders(0, 0, 365)
    model = make_bagger().fit(X, y)
    reference = X if use_reference else None
    X_later, _ = draw_orders(1, 400, 430)
    assert find_drifted(model, X_later, reference=reference) == []
    X_delayed, _ = draw_orders(1, 400, 430, mean_delay=10)
    drifted = set(find_drifted(model, X_delayed, reference=reference)) - {RISK_ROW}
    assert drifted in ({"ordered"}, {"shipped"})
    X_later["born"] = pd.Timestamp("1900-01-01 12:00")
    assert "born" in find_drifted(model, X_later, reference=reference)


@pytest.mark.parametrize("use_reference", [False, True])
def test_dates_beside_later_expiry_date_are_not_drift(use_reference, rng):
    def add_expiry(X):
        validity = pd.to_timedelta(rng.uniform(0, 1000, len(X)), "D")
        return X.assign(expiry=X["ordered"] + validity)

    X, y = draw_orders(0, 0, 365)
    X = add_expiry(X)
    X_later = add_expiry(draw_orders(1, 400, 430)[0])
    reference = X if use_reference else None
    drifted = find_drifted(make_bagger().fit(X, y), X_later, reference=reference)
    assert set(drifted) <= {RISK_ROW}


def test_date_features_of_encoder_pipeline_are_not_drift():
    model = make_pipeline(iw.TableEncoder(), make_bagger()).fit(*draw_orders(0, 0, 365))
    X_later, _ = draw_orders(1, 400, 430)
    assert set(find_drifted(model, X_later)) <= {RISK_ROW}
    X_later["x"] += 1
    assert set(find_drifted(model, X_later)) - {RISK_ROW} == {"x"}


def test_pipeline_that_rejects_permuted_rows_is_supported(data):
    def compute_log_duration(X):
        return np.log(X[:, [1]] - X[:, [0]])

    start = data[0][:, 0]
    X = np.c_[start, start + np.exp(data[0][:, 1])]
    transformer = FunctionTransformer(compute_log_duration)
    model = make_pipeline(transformer, LogisticRegression()).fit(X, data[1])
    assert iw.drift_report(model, X[::2], reference=X)["psi"].lt(0.1).all()


def test_missing_or_invalid_reference_raises(data):
    X = pd.DataFrame(data[0]).add_prefix("x")
    model = iw.SampleWeightedClassifier().fit(X, data[1])
    with pytest.raises(TypeError, match="requires reference"):
        iw.drift_report(model, X)
    with pytest.raises(ValueError, match="reference must have at least one row"):
        iw.drift_report(model, X, reference=X[:0])
    with pytest.raises(ValueError, match="x0"):
        iw.drift_report(model, X, reference=X.drop(columns="x0"))
