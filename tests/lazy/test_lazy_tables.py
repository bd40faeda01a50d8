"""Sampling and scoring of Dask and polars tables."""

from itertools import pairwise

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client
from known_models import draw_payments
from models import make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.pipeline import make_pipeline

import imbweight as iw

ENGINES = {
    "dask": dd.read_parquet,
    "polars": lambda parquet_directory: pl.scan_parquet(parquet_directory / "*"),
}
parametrize_engines = pytest.mark.parametrize("scan", ENGINES.values(), ids=ENGINES)


@pytest.fixture(scope="module")
def frame():
    X, y, _ = draw_payments(0, 40_000)
    # Sorted by label, so that most files have no minority row.
    X = X.assign(
        label=np.where(y, "fraud", "ok"),
        id=np.arange(len(y)),
        customer=np.arange(len(y)) // 4,
    )
    return X.sort_values("label", kind="stable", ignore_index=True)


@pytest.fixture(scope="module")
def parquet_directory(frame, tmp_path_factory):
    """Write files of unequal size, one of them empty, with different categories."""
    parquet_directory = tmp_path_factory.mktemp("table")
    edges = [0, 500, 9000, 9000, 9003, 25_000, len(frame)]
    for index, (start, stop) in enumerate(pairwise(edges)):
        rows = pl.from_pandas(frame.astype({"region": str})[start:stop])
        rows = rows.cast({"shop": pl.Categorical, "region": pl.Categorical})
        rows.write_parquet(parquet_directory / f"{index}.parquet")
    return parquet_directory


def convert_to_pandas(table):
    if isinstance(table, pl.LazyFrame):
        return table.collect().to_pandas()
    if isinstance(table, pl.DataFrame):
        return table.to_pandas()
    return table.compute() if isinstance(table, dd.DataFrame) else table


@pytest.fixture(scope="module")
def model(frame):
    X = frame.drop(columns=["label", "id", "customer"])
    return iw.MinimumCostClassifier(make_bagger(), costs={"fraud": "items"}).fit(
        X, frame["label"]
    )


@pytest.mark.slow
@parametrize_engines
def test_weighted_sample_represents_the_table(scan, parquet_directory, frame):
    sample = iw.sample_table(
        scan(parquet_directory),
        "label",
        max_rows=10_000,
        groups="customer",
        random_state=0,
    )
    X = convert_to_pandas(sample.X)
    is_minority = sample.y == "fraud"
    assert list(X) == [name for name in frame if name != "label"]
    assert len(X) == pytest.approx(10_000, rel=0.03)
    assert_array_equal(X["id"][is_minority], frame["id"][frame["label"] == "fraud"])
    assert_array_equal(sample.groups, X["id"] // 4)
    assert_array_equal(X["shop"].astype(str), frame.set_index("id")["shop"][X["id"]])
    totals = pd.Series(sample.sample_weight).groupby(sample.y).sum()
    assert_allclose(totals, frame["label"].value_counts().sort_index())
    # Each decile of the table contributes equally, within 4 standard deviations.
    decile_counts = np.bincount(X["id"][~is_minority] // 4000)
    assert (
        np.abs(decile_counts - decile_counts.mean()).max()
        < 4 * decile_counts.mean() ** 0.5
    )

    sample.X = X.drop(columns=["id", "customer"])
    fitted = make_bagger(n_estimators=30).fit(**sample)
    risk = fitted.predict_proba(draw_payments(1, 20_000)[0])[:, 0]
    assert risk.mean() == pytest.approx(np.mean(frame["label"] == "fraud"), rel=0.05)


@parametrize_engines
def test_seed_determines_the_sample(scan, parquet_directory):
    first, repeated, other = (
        iw.sample_table(
            scan(parquet_directory), "label", max_rows=9000, random_state=seed
        )
        .X["id"]
        .to_list()
        for seed in (0, 0, 1)
    )
    assert first == repeated != other


def make_lazy_table(engine, columns):
    table = pd.DataFrame(columns)
    return (
        dd.from_pandas(table, npartitions=3)
        if engine == "dask"
        else pl.from_pandas(table).lazy()
    )


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, 2],
        [0.0, 1.0, 2.0],
        [False, True, True],
        pd.Categorical(list("abc"), list("zcba")),
    ],
    ids=["integers", "floats", "booleans", "categories"],
)
def test_label_dtypes_with_and_without_subsampling(engine, labels):
    y = pd.Series(labels).repeat([3000, 2000, 10]).reset_index(drop=True)
    table = make_lazy_table(engine, {"x": np.arange(len(y)), "y": y})
    full_sample = iw.sample_table(table, "y")
    assert_array_equal(full_sample.y, y)
    assert_array_equal(full_sample.sample_weight, 1)
    subsample = iw.sample_table(table, "y", max_rows=1000, random_state=0)
    assert_array_equal(subsample.y, y[subsample.X["x"].to_numpy()])
    assert subsample.sample_weight.sum() == pytest.approx(len(y))


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("y", "params", "message"),
    [
        ([0, 1, np.nan] * 500, {}, "missing"),
        (["a", "b", None] * 500, {}, "missing"),
        (range(1500), {}, "identifier"),
        ([0, 1, 1] * 500, {"max_rows": 9}, "max_rows must allow"),
        ([0, 1, 1] * 500, {"groups": "unknown"}, "lacks the columns"),
    ],
)
def test_invalid_sample_arguments_raise(engine, y, params, message):
    with pytest.raises(ValueError, match=message):
        iw.sample_table(
            make_lazy_table(engine, {"x": range(1500), "y": y}), "y", **params
        )


@pytest.mark.parametrize("engine", ENGINES)
def test_sample_with_groups_fits_as_the_table_in_memory(engine, data):
    X = pd.DataFrame(data[0]).add_prefix("x").assign(customer=np.arange(1500) % 300)
    table = make_lazy_table(engine, X.assign(y=data[1]).to_dict("list"))
    actual = make_bagger().fit(**iw.sample_table(table, "y", groups="customer"))
    expected = make_bagger().fit(X, data[1], np.ones(len(X)), groups="customer")
    assert_array_equal(actual.feature_names_in_, expected.feature_names_in_)
    assert_allclose(actual.predict_proba(X), expected.predict_proba(X))


def assert_scores_match_model(scored, model, frame):
    X = frame[model.feature_names_in_]
    assert list(scored) == ["id", "amount", "proba_fraud", "proba_ok", "decision"]
    assert_array_equal(scored["id"], frame["id"])
    assert_allclose(scored[["proba_fraud", "proba_ok"]], model.predict_proba(X))
    assert_array_equal(scored["decision"], model.predict(X))


@parametrize_engines
@pytest.mark.parametrize(
    "wrap", [lambda model: model, make_pipeline], ids=["identity", "pipeline"]
)
def test_scores_match_the_model_and_stream_to_parquet(
    scan, wrap, model, parquet_directory, frame, tmp_path
):
    table = scan(parquet_directory)
    table = (
        table.select(list(frame)[::-1])
        if hasattr(table, "select")
        else table[list(frame)[::-1]]
    )
    scored = iw.predict_table(wrap(model), table, keep=["id", "amount"])
    assert type(scored) is type(table)
    if isinstance(scored, pl.LazyFrame):
        scored.sink_parquet(tmp_path / "scores")
        alerts = scored.filter(pl.col("decision") == "fraud").select("id")
    else:
        scored.to_parquet(tmp_path / "scores")
        alerts = scored[scored["decision"] == "fraud"][["id"]]
    actual = pd.read_parquet(tmp_path / "scores")
    assert_scores_match_model(actual, model, frame)
    assert_array_equal(
        convert_to_pandas(alerts)["id"], actual["id"][actual["decision"] == "fraud"]
    )
    assert list(convert_to_pandas(iw.predict_table(model, table))) == list(actual)[2:]


@parametrize_engines
def test_invalid_model_or_table_raises(scan, model, parquet_directory, data):
    with pytest.raises(ValueError, match="no names"):
        iw.predict_table(make_bagger().fit(*data), scan(parquet_directory))
    with pytest.raises(ValueError, match=r"lacks the columns \['unknown'\]"):
        iw.predict_table(model, scan(parquet_directory), keep="unknown")
    with pytest.raises(TypeError, match=r"sample_table.*predict_table"):
        make_bagger().fit(scan(parquet_directory), data[1])
    with pytest.raises(TypeError, match="in memory"):
        iw.predict_table(model, pd.DataFrame())


@pytest.mark.slow
def test_cluster_results_equal_local_results(cluster, model, parquet_directory, frame):
    table = dd.read_parquet(parquet_directory)
    local = iw.sample_table(table, "label", max_rows=9000, random_state=0)
    with Client(cluster):
        remote = iw.sample_table(table, "label", max_rows=9000, random_state=0)
        scored = iw.predict_table(
            model, table.repartition(npartitions=20), keep=["id", "amount"]
        )
        model_tasks = [
            task
            for task in dict(scored.optimize().dask)
            if type(model).__name__ in str(task)
        ]
        assert_scores_match_model(scored.compute(), model, frame)
    pd.testing.assert_frame_equal(remote.X, local.X)
    assert_array_equal(remote.sample_weight, local.sample_weight)
    assert len(model_tasks) == 1


@pytest.mark.parametrize("engine", ENGINES)
def test_refit_does_not_change_lazy_scores(engine, data):
    X = pd.DataFrame(data[0]).add_prefix("x")
    model = make_bagger().fit(X, data[1])
    scored = iw.predict_table(model, make_lazy_table(engine, X.to_dict("list")))
    expected = model.predict_proba(X)[:, 1]
    model.fit(X, 1 - data[1])
    assert_allclose(convert_to_pandas(scored)["proba_1"], expected)


@pytest.mark.parametrize("engine", ENGINES)
def test_column_names_are_not_interpreted_as_patterns(engine, data):
    X = pd.DataFrame(data[0][:, :3], columns=["*", "^x$", "x"])
    model = make_bagger().fit(X, data[1])
    table = make_lazy_table(engine, X.assign(other=0).to_dict("list"))
    scored = convert_to_pandas(iw.predict_table(model, table, keep=["^x$", "*"]))
    assert_allclose(scored["proba_1"], model.predict_proba(X)[:, 1])
    assert_array_equal(scored.iloc[:, :2], X[["^x$", "*"]])
