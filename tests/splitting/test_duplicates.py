"""Duplicates and counts are inferred correctly for each process that generates them."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from models import make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

import imbweight as iw
from imbweight._data import Table, TrainingSet, make_target
from imbweight._splitting import expand_counts, find_duplicates

CONTAINERS = {
    "array": np.asarray,
    "list": np.ndarray.tolist,
    "coo": sparse.coo_array,
    "mixed": lambda X: pd.DataFrame(X).assign(text="a"),
    "polars": pl.DataFrame,
    "polars texts": lambda X: pl.Series([f"word {row[0]}" for row in X]),
    "texts": lambda X: [f"word {row[0]}" for row in X],
}
MODELS = {
    "bagger": lambda: make_bagger(None, 50),
    "stack": lambda: iw.StackedUnderBaggingClassifier(
        [
            ("trees", make_bagger(None, 50)),
            ("linear", make_bagger(LogisticRegression(), 5)),
        ],
        random_state=0,
    ),
}


def find_groups(X, y):
    return find_duplicates(Table(X), make_target(y)).groups


def assert_same_partition(actual, expected):
    assert_array_equal(pd.factorize(actual)[0], pd.factorize(expected)[0])


def is_expanded(X, y, weights, groups=None):
    training_set = TrainingSet(Table(X), make_target(y, weights), groups, {})
    return expand_counts(training_set).source_indices is not None


def make_entities(rng, n_rows):
    X = rng.normal(size=(n_rows, 4))
    risk = expit(X[:, 0] - 4)
    return X, rng.random(n_rows) < risk, risk


def join_details(rng, X, y, repeats):
    rows = np.repeat(np.arange(len(y)), repeats)
    prices = rng.lognormal(3, 1, len(rows)).round(2)
    return np.c_[X[rows], prices, rng.integers(1, 4, len(rows))], y[rows], rows


def add_recurring_events(rng, patterns, X, y):
    is_recurring = rng.random(len(y)) < 0.005
    X = X.copy()
    X[is_recurring] = rng.choice(patterns, is_recurring.sum())
    return X, y | is_recurring, is_recurring


def make_shop_rows(rng, n_rows, n_shops=150):
    shops = rng.integers(n_shops, size=n_rows)
    risk = expit(np.random.default_rng(0).normal(-3, 1, n_shops))[shops]
    return pd.DataFrame({"shop": shops, "y": rng.random(n_rows) < risk})


def aggregate_rows(*tables):
    counts = pd.concat([table.value_counts().reset_index() for table in tables])
    return counts[["shop"]], counts["y"].to_numpy(), counts["count"].to_numpy()


@pytest.mark.parametrize("convert", CONTAINERS.values(), ids=CONTAINERS)
def test_exact_duplicates_share_a_group(convert, data, rng):
    X, y = data
    assert find_groups(convert(X), y) is None
    for rows in rng.integers(1500, size=3000), np.r_[:1500, np.flatnonzero(y)]:
        assert_same_partition(find_groups(convert(X[rows]), y[rows]), rows)


@pytest.mark.parametrize("noise", [0, 1])
def test_equal_rows_of_few_patterns_are_independent(noise, rng):
    X = rng.integers(20, size=(5000, 2))
    y = X.sum(axis=1) + noise * 5 * rng.normal(size=len(X)) > 33
    assert find_groups(X, y) is None


def test_equal_rows_among_near_duplicates_are_independent(rng):
    routes = rng.integers(1000, size=(600, 3))[rng.integers(600, size=6000)]
    X = np.c_[routes, rng.integers(12, size=6000)]
    assert find_groups(X, routes[:, 0] < 150) is None


def test_equal_rows_with_different_labels_are_independent(data, rng):
    X = data[0].repeat(5, axis=0)
    assert find_groups(X, rng.random(len(X)) < 0.1) is None


def test_duplicates_of_one_small_class_are_found_despite_row_numbers(rng):
    y = np.repeat([0, 1, 2], [9000, 5000, 20])
    rows = np.r_[: len(y), np.flatnonzero(y == 2).repeat(5)]
    X = np.c_[np.arange(len(rows)), rng.normal(size=(len(y), 3))[rows]]
    for columns in slice(1, None), slice(None):
        assert_same_partition(find_groups(X[:, columns], y[rows]), rows)


REPEATS = {
    "constant": lambda rng, n: np.full(n, 4),
    "geometric": lambda rng, n: rng.geometric(0.4, n),
    "bimodal": lambda rng, n: rng.choice([1, 6], n, p=[0.7, 0.3]),
    "zipf": lambda rng, n: np.minimum(rng.zipf(2, n), 200),
}


@pytest.mark.parametrize("draw_repeats", REPEATS.values(), ids=REPEATS)
def test_entities_joined_to_details_share_a_group(draw_repeats, rng):
    X, y, _ = make_entities(rng, 4000)
    X, y, entities = join_details(rng, X, y, draw_repeats(rng, len(y)))
    order = rng.permutation(len(y))
    assert_same_partition(find_groups(X[order], y[order]), entities[order])


def test_shared_attributes_with_different_labels_are_not_entities(rng):
    locations = rng.normal(size=(3000, 3))[rng.integers(3000, size=12_000)]
    X = np.c_[locations, rng.normal(size=12_000)]
    assert find_groups(X, rng.random(12_000) < expit(2 * locations[:, 0] - 2)) is None


def test_recurring_patterns_are_independent_also_beside_duplicates(rng):
    X, y, _ = make_entities(rng, 15_000)
    X, y, is_recurring = add_recurring_events(rng, rng.normal(size=(3, 4)), X, y)
    assert find_groups(X, y) is None
    rows = np.r_[: len(y), np.flatnonzero(~is_recurring)]
    assert_same_partition(find_groups(X[rows], y[rows]), rows)


@pytest.mark.parametrize("n_tables", [1, 2, 12])
def test_concatenated_counts_are_expanded(n_tables, rng):
    table = aggregate_rows(*(make_shop_rows(rng, 3000) for _ in range(n_tables)))
    assert is_expanded(*table)
    assert not is_expanded(*table, groups=np.arange(len(table[1])))


def test_counts_of_three_patterns_are_expanded():
    assert is_expanded(np.c_[[0, 0, 1, 1, 2, 2]], [0, 1] * 3, [90, 9, 80, 20, 99, 12])


@pytest.mark.parametrize("n_shops", [5, 150, 1500, 3000, 10**6])
def test_survey_weights_are_not_counts(n_shops):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        table = make_shop_rows(rng, 3000, n_shops)
        assert not is_expanded(table[["shop"]], table["y"], rng.integers(1, 30, 3000))


@pytest.mark.parametrize("n_waves", [2, 5])
def test_weights_of_a_panel_survey_are_not_counts(n_waves, rng):
    people = np.repeat(np.arange(1000), n_waves)
    X = rng.normal(size=(1000, 3))[people]
    weights = rng.uniform(1, 30, 1000)[people]
    assert not is_expanded(X, rng.random(len(people)) < 0.05, weights)


@pytest.mark.parametrize("seed", range(5))
def test_changing_or_adding_one_row_changes_no_inference(seed):
    rng = np.random.default_rng(seed)
    X, y, _ = make_entities(rng, 3000)
    shops, shop_labels, counts = aggregate_rows(make_shop_rows(rng, 9000))
    tables = [
        (X, y, rng.uniform(1, 30, len(y))),
        (*join_details(rng, X, y, 3)[:2], np.ones(3 * len(y))),
        (shops.to_numpy(), shop_labels, counts),
    ]

    def infer_structure(X, y, weights):
        return find_groups(X, y) is None, is_expanded(X, y, weights)

    for X, y, weights in tables:
        expected = infer_structure(X, y, weights)
        rows = np.r_[: len(y), rng.choice(np.flatnonzero(y))]
        assert infer_structure(X[rows], y[rows], weights[rows]) == expected
        assert infer_structure(X[rows], np.r_[y, False], np.r_[weights, 7]) == expected
        flipped = y ^ (np.arange(len(y)) == rng.integers(len(y)))
        assert infer_structure(X, flipped, weights) == expected


def compute_risk_ratios(model, X, true_risk):
    risk = model.predict_proba(X)[:, 1]
    top = np.argsort(-risk)[: len(risk) // 100]
    return risk.mean() / true_risk.mean(), risk[top].mean() / true_risk[top].mean()


@pytest.mark.slow
@pytest.mark.parametrize("make_model", MODELS.values(), ids=MODELS)
def test_joined_details_do_not_inflate_risks(make_model):
    ratios = []
    # With about 140 events, one draw's top ratio has a standard deviation of 0.24.
    for seed in range(9):
        rng = np.random.default_rng(seed)
        model = make_model().fit(
            *join_details(rng, *make_entities(rng, 5000)[:2], 4)[:2]
        )
        X, y, risk = make_entities(rng, 10_000)
        ratios.append(compute_risk_ratios(model, join_details(rng, X, y, 1)[0], risk))
    mean_ratio, top_ratio = np.median(ratios, axis=0)
    assert 0.88 < mean_ratio < 1.12
    assert 0.8 < top_ratio < 1.25


@pytest.mark.slow
@pytest.mark.parametrize("make_model", MODELS.values(), ids=MODELS)
def test_recurring_patterns_keep_their_risk_and_do_not_inflate_others(make_model):
    results = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        patterns = rng.normal(size=(10, 4))
        X, y, _ = add_recurring_events(rng, patterns, *make_entities(rng, 15_000)[:2])
        model = make_model().fit(X, y)
        # These new rows never repeat a pattern, as if it had been a join's artifact.
        X, _, risk = make_entities(rng, 10_000)
        pattern_risk = model.predict_proba(patterns)[:, 1].mean()
        results.append([pattern_risk, *compute_risk_ratios(model, X, risk)])
    pattern_risk, mean_ratio, top_ratio = np.median(results, axis=0)
    assert pattern_risk > 0.7
    assert 0.88 < mean_ratio < 1.12
    assert 0.8 < top_ratio < 1.25


@pytest.mark.slow
@pytest.mark.parametrize("make_model", MODELS.values(), ids=MODELS)
def test_concatenated_counts_give_the_risks_of_one_table(make_model, rng):
    halves = [
        make_shop_rows(rng, 15_000).astype({"shop": "category"}) for _ in range(2)
    ]
    shops = pd.DataFrame({"shop": pd.Categorical(range(150))})
    actual, expected = (
        make_model().fit(*aggregate_rows(*tables)).predict_proba(shops)[:, 1]
        for tables in (halves, [pd.concat(halves)])
    )
    top = np.argsort(-expected)[:15]
    assert actual[top].mean() == pytest.approx(expected[top].mean(), rel=0.12)
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.05)


@pytest.mark.slow
@pytest.mark.requires("onnxruntime")
def test_recurring_patterns_are_described_saved_explained_and_exported(rng):
    patterns = rng.normal(size=(3, 4))
    patterns[0, 1] = np.nan
    X, y, is_recurring = add_recurring_events(
        rng, patterns, *make_entities(rng, 6000)[:2]
    )
    model = pickle.loads(pickle.dumps(make_bagger(None, 20).fit(X, y)))
    rows = np.r_[patterns, X[~is_recurring][:5]]
    risk = model.predict_proba(rows)[:, 1]
    assert risk[:3].min() > 0.5 > risk[3:].max()
    assert_allclose(model.predict_proba(rows.astype(np.float32))[:, 1], risk)
    assert "3 often repeated rows" in repr(iw.describe(model))
    explanation = iw.explain(model, rows)
    assert_allclose(
        expit(explanation.base_values + explanation.values.sum(axis=1)), risk, 1e-5
    )
    # The export raises if its graph disagrees with `predict_proba` on these rows.
    iw.to_onnx(model, rows)
