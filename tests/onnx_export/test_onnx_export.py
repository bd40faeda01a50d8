"""An exported graph reproduces its model, or `to_onnx` raises."""

import json
from datetime import time

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from known_models import draw_payments
from lightgbm import LGBMClassifier
from manual import serve
from models import Recorder, make_bagger
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.frozen import FrozenEstimator
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MaxAbsScaler,
    MinMaxScaler,
    OneHotEncoder,
    OrdinalEncoder,
    RobustScaler,
    StandardScaler,
    TargetEncoder,
)
from sklearn.svm import SVC, LinearSVC
from xgboost import XGBClassifier

import imbweight as iw
from imbweight._onnx.graph import Graph, make_runner
from imbweight._onnx.inputs import infer_inputs
from imbweight._onnx.rows import GraphRows
from imbweight._parsing import ColumnParser

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning"),
    pytest.mark.requires("onnxruntime"),
]


def make_session(exported):
    import onnx
    import onnxruntime

    onnx.checker.check_model(exported)
    return onnxruntime.InferenceSession(exported.SerializeToString())


def assert_reproduces(model, exported, X, feeds=None):
    session = make_session(exported)
    label, proba = session.run(["label", "probabilities"], feeds or {"X": X})
    assert_allclose(proba, model.predict_proba(X), rtol=1e-3, atol=1e-7)
    differs = label != model.predict(X)
    top_two = np.sort(proba[differs], axis=1)[:, -2:]
    assert_allclose(top_two[:, 0], top_two[:, 1], rtol=1e-3)


def make_feeds(X):
    feeds = {}
    for name, column in X.items():
        if column.dtype.kind == "M":
            column = column - pd.Timestamp(0)
        if column.dtype.kind == "m":
            feeds[name] = column.dt.total_seconds().to_numpy()
        elif column.dtype.kind in "fib":
            feeds[name] = column.to_numpy(float)
        else:
            feeds[name] = np.array(
                ["" if pd.isna(v) else str(v) for v in column], object
            )
    return {name: values[:, None] for name, values in feeds.items()}


MISSING_VALUE_MODELS = {
    "default": make_bagger(n_estimators=15),
    "forests": make_bagger(RandomForestClassifier(2), 5),
    "xgboost": make_bagger(XGBClassifier(n_estimators=3, n_jobs=1), 5),
    "lightgbm": make_bagger(
        LGBMClassifier(n_estimators=3, min_child_samples=3, verbose=-1, n_jobs=1), 5
    ),
    "per member": make_bagger(None, 3, calibration="rate_per_member"),
    "none": make_bagger(calibration="none"),
    "weighted": iw.SampleWeightedClassifier(XGBClassifier(n_estimators=3, n_jobs=1)),
    "nested": iw.MinimumCostClassifier(
        iw.PriorShiftClassifier(make_bagger(), sampling_rates={"a": 0.3})
    ),
    "stack": iw.StackedUnderBaggingClassifier(
        [("a", make_bagger()), ("b", make_bagger(LogisticRegression(), 5))],
        random_state=0,
    ),
}


@pytest.mark.parametrize(
    "model", MISSING_VALUE_MODELS.values(), ids=MISSING_VALUE_MODELS
)
@settings(max_examples=6)
@given(
    seed=st.integers(0, 10**6),
    n_classes=st.integers(2, 3),
    missing=st.sampled_from([0, 0.2]),
    dtype=st.sampled_from([np.float32, np.float64]),
)
@pytest.mark.slow
def test_graph_matches_on_thresholds_and_missing_values(
    model, seed, n_classes, missing, dtype
):
    import onnx

    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 3)).round(1).astype(dtype)
    y = np.digitize(X[:, 0] + rng.normal(size=400), [1, 2][: n_classes - 1])
    X[rng.random(X.shape) < missing] = np.nan
    model = clone(model).fit(X, np.array(["a", "b", "c"])[y])
    exported = iw.to_onnx(model, X[:20])

    thresholds = np.concatenate(
        [
            onnx.numpy_helper.to_array(attribute.t)
            for node in exported.graph.node
            for attribute in node.attribute
            if attribute.name == "nodes_values_as_tensor"
        ]
    )
    thresholds = thresholds[np.abs(thresholds) < 1e30].astype(dtype)
    neighbors = [np.nextafter(thresholds, dtype(side)) for side in (-np.inf, np.inf)]
    values = np.concatenate(
        [thresholds, *neighbors, np.full(len(thresholds) // 3, np.nan, dtype)]
    )
    assert_reproduces(model, exported, rng.choice(values, size=(500, 3)))


@pytest.mark.parametrize(
    "model",
    [
        make_bagger(LogisticRegression()),
        make_bagger(GaussianNB(), 5),
        make_bagger(LinearSVC(), 5),
        make_bagger(make_pipeline(StandardScaler(), LogisticRegression()), 5),
        iw.TargetThresholdClassifier(make_bagger(), cv=2),
        iw.TargetThresholdClassifier(LogisticRegression(), pos_label=False),
        make_pipeline(SimpleImputer(), StandardScaler(), iw.SampleWeightedClassifier()),
        GridSearchCV(make_pipeline(StandardScaler(), make_bagger()), {}, cv=2),
    ],
    ids=range(8),
)
@pytest.mark.slow
def test_graph_matches_for_other_estimators_and_pipelines(model, data):
    X, y = data
    model.fit(X[:1000], y[:1000] > 0)
    assert_reproduces(model, iw.to_onnx(model, X[:50]), X[1000:])


@pytest.fixture(scope="module")
def table():
    X, y, _ = draw_payments(0, 4000)
    return X.assign(at=X["at"].dt.tz_localize(None), cost=X["items"] * 9.0), y


@pytest.fixture(scope="module", params=["bagger", "stack"])
def exported_rule(request, table):
    inner = (
        make_bagger()
        if request.param == "bagger"
        else iw.StackedUnderBaggingClassifier(random_state=0)
    )
    model = iw.MinimumCostClassifier(inner, costs={1: "cost", 0: 2}).fit(*table)
    return model, iw.to_onnx(model, pl.from_pandas(table[0][:99]))


@settings(max_examples=8)
@given(seed=st.integers(1, 10**6))
@pytest.mark.slow
def test_graph_matches_on_unseen_categories_and_row_costs(exported_rule, seed):
    X = draw_payments(seed, 300)[0]
    X = X.assign(
        at=X["at"].dt.tz_localize(None),
        region=X["region"].astype(object),
        member=X["member"] * 1.0,
    )
    rng = np.random.default_rng(seed)
    for name in "channel", "shop", "region":
        X.loc[rng.random(len(X)) < 0.2, name] = "never seen"
    X = X.mask(rng.random(X.shape) < 0.1).assign(cost=rng.exponential(50, len(X)))
    assert_reproduces(*exported_rule, X, make_feeds(X))
    assert 0.05 < exported_rule[0].predict(X).mean() < 0.95


def test_column_transformer_selects_inputs_by_name(table):
    X, y = (
        table[0][["shop", "cost", "amount"]].dropna(),
        table[1][table[0]["amount"].notna()],
    )
    encode = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["shop"]),
        (StandardScaler(), ["amount"]),
    )
    model = iw.MinimumCostClassifier(
        make_pipeline(encode, make_bagger(LogisticRegression())), costs={1: "cost"}
    ).fit(X, y)
    assert_reproduces(model, iw.to_onnx(model, X[:50]), X, make_feeds(X))


def test_large_offset_keeps_float64_precision(data):
    X = data[0] + 1e10
    model = make_bagger().fit(X, data[1])
    assert_reproduces(model, iw.to_onnx(FrozenEstimator(model), X[:9]), X)


@pytest.mark.parametrize(
    ("model", "component"),
    [
        (make_bagger(Recorder()), "Recorder"),
        (
            make_pipeline(FunctionTransformer(np.tanh), make_bagger()),
            "FunctionTransformer",
        ),
        (
            iw.MinimumCostClassifier(make_bagger(), costs={1: lambda X: X[:, 0] ** 2}),
            "cost function",
        ),
        (
            make_bagger(XGBClassifier(n_estimators=2, booster="gblinear"), 5),
            "XGBClassifier",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_error_names_the_unsupported_component(model, component, data):
    with pytest.raises(ValueError, match=f"{component}.* cannot be exported"):
        iw.to_onnx(model.fit(*data), data[0][:20])


def test_error_names_the_column_with_a_time_zone():
    X, y, _ = draw_payments(0, 1000)
    with pytest.raises(ValueError, match="'at' cannot be exported"):
        iw.to_onnx(make_bagger().fit(X, y), X)


def test_mismatching_graph_raises(data):
    class ReversedClassifier(iw.PriorShiftClassifier):
        def predict_proba(self, X):
            return super().predict_proba(X)[:, ::-1]

    with pytest.raises(ValueError, match="different outputs on the sample"):
        iw.to_onnx(ReversedClassifier(make_bagger()).fit(*data), data[0][:20])


def test_numeric_and_boolean_categories_absent_from_the_sample_match(rng):
    level = rng.integers(30, size=4000)
    flag = rng.random(4000) < 0.2
    X = pd.DataFrame({"code": level * 1.0, "flag": flag}).astype("category")
    model = make_bagger().fit(
        X, rng.random(4000) < 0.02 + 0.2 * (level % 3 == 0) + 0.2 * flag
    )
    assert_reproduces(model, iw.to_onnx(model, X[~flag][:3]), X, make_feeds(X))


def export_session(model, X):
    return make_session(iw.to_onnx(model, X))


@pytest.mark.slow
def test_graph_is_independent_of_the_sample(table):
    X = table[0].assign(email=[f"user{k}@example.org" for k in range(4000)])
    model = make_bagger().fit(X, table[1])
    first, second = (iw.to_onnx(model, X[k : k + 50]) for k in (0, 50))
    assert b"example.org" not in first.SerializeToString()
    assert first == second
    assert_reproduces(model, first, X, make_feeds(X))


def test_graph_normalizes_categories_like_the_parser(rng):
    levels = ["Web", "WEB", "New York", "München", "shop ", "07", "12", "True", None]
    codes = rng.integers(len(levels), size=4000)
    X = pd.DataFrame({"c": np.array(levels)[codes]})
    model = make_bagger(n_estimators=30).fit(X, rng.random(4000) < 0.02 + codes / 20)
    others = ["web", " Web", " new york  ", "new  york", "MÜNCHEN", "SHOP", " ", "x"]
    new = pd.DataFrame({"c": [*levels, *others, "7", "7.0", " 012", "TRUE", "東京"]})
    assert len(np.unique(model.predict_proba(new[:2])[:, 1])) == 2
    exported = iw.to_onnx(model, X[:1])
    assert_reproduces(model, exported, new, make_feeds(new))
    assert_reproduces(model, exported, new[8:9], make_feeds(new[8:9]))


@pytest.mark.parametrize("cost", [np.nan, np.inf, -1])
@pytest.mark.slow
def test_invalid_cost_raises_at_run_time(exported_rule, table, cost):
    session = make_session(exported_rule[1])
    with pytest.raises(Exception, match="cost column 'cost' has a missing"):
        serve(session, table[0][:2].assign(cost=[1, cost]))


def test_unsupported_missing_value_raises_at_run_time(data):
    session = export_session(make_bagger(LogisticRegression()).fit(*data), data[0][:5])
    with pytest.raises(Exception, match="X contains NaN"):
        session.run(None, {"X": data[0][:1] * np.nan})


@pytest.mark.parametrize("missing_value", [None, np.nan])
@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        TargetEncoder(),
    ],
    ids=lambda encoder: type(encoder).__name__,
)
def test_missing_category_in_sklearn_encoder_matches_or_raises(
    encoder, missing_value, rng
):
    codes = rng.integers(3, size=1000)
    X = pd.DataFrame(
        {
            "c": pd.Series(
                np.array(["a", "b", missing_value], object)[codes], dtype=object
            )
        }
    )
    y = rng.random(1000) < np.array([0.05, 0.1, 0.8])[codes]
    model = make_pipeline(encoder, make_bagger(RandomForestClassifier(3))).fit(X, y)
    try:
        exported = iw.to_onnx(model, X.dropna()[:20])
    except ValueError as error:
        assert "cannot be exported" in str(error)  # noqa: PT017
    else:
        assert_reproduces(model, exported, X, make_feeds(X))


@pytest.mark.parametrize(
    "scaler",
    [StandardScaler(), RobustScaler(), MinMaxScaler(clip=True), MaxAbsScaler()],
    ids=lambda scaler: type(scaler).__name__,
)
@pytest.mark.parametrize("as_dataframe", [False, True])
def test_float32_scaler_before_xgboost_is_exact(scaler, as_dataframe, data):
    # XGBoost splits at the training values, so a one-bit error changes the branch.
    X = (data[0].round(1) * 3 + 7).astype(np.float32)
    if as_dataframe:
        X = pd.DataFrame(X).add_prefix("x")
        scaler = make_column_transformer((scaler, ["x1", "x0"]))
    booster = iw.SampleWeightedClassifier(XGBClassifier(n_estimators=10, n_jobs=1))
    model = make_pipeline(scaler, booster).fit(X, data[1])
    proba = serve(export_session(model, X[:2]), pd.DataFrame(X))[1]
    assert_allclose(proba, model.predict_proba(X), rtol=1e-3, atol=1e-7)


def test_calibrated_forest_with_missing_values_must_be_frozen(data):
    X = data[0].copy()
    y = data[1]
    X[(y == 1) & (X[:, 4] > 0), 3] = np.nan
    forest = RandomForestClassifier(3, random_state=0)
    with pytest.raises(ValueError, match="fitted on missing values"):
        iw.to_onnx(CalibratedClassifierCV(forest, cv=2).fit(X, y), X[:20])
    model = CalibratedClassifierCV(FrozenEstimator(forest.fit(X, y))).fit(X, y)
    assert_reproduces(model, iw.to_onnx(model, X[:20]), X)


def test_graph_matches_for_svc_members(data):
    X, y = data
    model = make_bagger(SVC(), 5).fit(X, y)
    assert_reproduces(model, iw.to_onnx(model, X[:20]), X)


def test_documents_and_an_empty_sample_raise(data):
    documents = ["red fox", "blue hen"] * 50
    y = [0, 1] * 50
    words = make_column_transformer((TfidfVectorizer(), "text"))
    for step, X in (
        (TfidfVectorizer(), documents),
        (words, pd.DataFrame({"text": documents})),
    ):
        model = make_pipeline(step, iw.SampleWeightedClassifier()).fit(X, y)
        with pytest.raises(ValueError, match="tokenizes text differently"):
            iw.to_onnx(model, X)
    with pytest.raises(ValueError, match="no rows"):
        iw.to_onnx(make_bagger().fit(*data), data[0][:0])


@pytest.mark.parametrize(
    "steps",
    [[], [make_column_transformer((StandardScaler(), ["label", "label_"]))]],
)
def test_reserved_input_names_are_renamed(steps, data):
    X = pd.DataFrame(data[0][:, :4], columns=["", "label", "label_", "probabilities"])
    model = make_pipeline(*steps, make_bagger()).fit(X, data[1])
    proba = serve(export_session(model, X[:9]), X)[1]
    assert_allclose(proba, model.predict_proba(X), rtol=1e-3)


def test_documented_client_supports_each_input_kind(table):
    X, y = table
    X = X.assign(
        utc=X["at"].dt.tz_localize("UTC"),
        day=X["at"].dt.strftime("%Y-%m-%d"),
        clock=[time(hour) for hour in X["at"].dt.hour],
        digits=X["items"].astype(str),
    )
    model = make_bagger().fit(X, y)
    session = export_session(model, X[:9])
    inputs = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    kinds = {name: (spec["kind"], spec["unit"]) for name, spec in inputs.items()}
    assert kinds["day"] == kinds["utc"] == ("date", "s")
    assert kinds["digits"] == ("number", None)
    assert_allclose(serve(session, X)[1], model.predict_proba(X), rtol=1e-3)


def test_unused_input_is_optional():
    X = pd.DataFrame({"id": ["a", "b"], "x": [1.5, 2.5], "row": [1, 2]})
    kinds = {"id": "ignored", "x": "number", "row": "ignored"}
    parsers = [ColumnParser(name, kind, {}) for name, kind in kinds.items()]
    graph = Graph()
    feeds = make_feeds(X)
    for name, spec in infer_inputs(X, parsers).specs.items():
        graph.add_input(name, np.empty((0, 1), spec.dtype))
    graph.Identity(
        GraphRows(graph, feeds, X).make_column_parser(parsers)([1]), output="out"
    )
    model = graph.to_model({"out": feeds["x"]})
    session = make_session(model)
    for outputs in make_runner(model)(feeds), session.run(None, {"x": feeds["x"]}):
        assert_allclose(outputs[0], feeds["x"])


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_graph_converts_compact_dates(convert, rng):
    days = pd.Timestamp("2023") + pd.to_timedelta(rng.integers(700, size=1500), "D")
    X = np.c_[days.strftime("%Y%m%d").astype(float), rng.normal(size=1500)]
    y = rng.random(1500) < np.where(days.day_of_week > 4, 0.4, 0.03)
    model = make_bagger().fit(convert(X), y)
    assert model.predict_proba(convert(X))[days.day_of_week > 4, 1].mean() > 0.3
    X[:8, 0] = [0, np.nan, 20230229, 20241301, 99999999, 99991231, 21000229, 20000229]
    _, proba = serve(export_session(model, convert(X[8:20])), pd.DataFrame(X))
    assert_allclose(proba, model.predict_proba(convert(X)), rtol=1e-3)


def test_documented_client_supports_words_units_and_offsets(rng):
    levels = rng.integers(100, size=2000)
    times = pd.Timestamp("2024") + pd.to_timedelta(rng.integers(9000, size=2000), "h")
    X = pd.DataFrame(
        {
            "level": np.select(
                [levels < 9, levels > 90], ["<9", "Max"], levels.astype(str)
            ),
            "local": times.strftime("%Y-%m-%dT%H:%M")
            + rng.choice(["Z", "-08:00"], 2000),
            "serial": 45_000 + rng.integers(9000, size=2000) / 24,
        }
    )
    is_risky = (levels > 90) | (times.hour < 4) | (X["serial"] % 1 > 0.9)
    encoder = iw.TableEncoder({"serial": {"unit": "D", "origin": "1899-12-30"}})
    model = make_bagger(encoder=encoder).fit(
        X, rng.random(2000) < 0.02 + 0.4 * is_risky
    )
    X.iloc[0] = [" Max ", None, np.nan]
    X.iloc[1, 0] = None
    expected = model.predict_proba(X)
    assert expected[levels > 90, 1].mean() > 1.5 * expected[levels < 9, 1].mean()
    assert_allclose(serve(export_session(model, X[5:9]), X)[1], expected, rtol=1e-3)
