"""Row order, duplicates, counts and row numbers do not affect any estimator."""

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from known_models import draw_labelled_table, draw_logistic, draw_payments
from lightgbm import LGBMClassifier
from models import make_bagger
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import imbweight as iw

pytestmark = pytest.mark.slow


def make_stack(seed):
    baggers = [
        ("a", make_bagger(None, 15)),
        ("b", make_bagger(LogisticRegression(), 5)),
    ]
    return iw.StackedUnderBaggingClassifier(baggers, random_state=seed)


def make_seeded_bagger(seed):
    return make_bagger(None, 20, random_state=seed)


MODELS = {
    "bagger": make_seeded_bagger,
    "stack": make_stack,
    "weighted": lambda _: make_pipeline(
        iw.TableEncoder(), iw.SampleWeightedClassifier()
    ),
    "cost": lambda seed: iw.MinimumCostClassifier(make_seeded_bagger(seed)),
    "shift": lambda seed: iw.PriorShiftClassifier(
        make_seeded_bagger(seed), sampling_rates={0: 0.2}
    ),
    "recall": lambda seed: iw.TargetThresholdClassifier(
        make_seeded_bagger(seed), target=0.7, cv=3
    ),
}


def make_table(seed, n_rows, discrete):
    rng = np.random.default_rng(seed)
    x = (
        rng.integers(-2, 3, (3, n_rows)) / 1.5
        if discrete
        else rng.normal(size=(3, n_rows))
    )
    channel = rng.choice(["web", "shop"], n_rows)
    columns = {"a": x[0], "b": x[1], "c": x[2], "channel": channel}
    return draw_labelled_table(
        columns, 1.2 * x[0] + 0.6 * x[1] + (channel == "web") - 3.8, rng
    )


def sort_rows(X, y):
    order = np.argsort(X["a"].to_numpy())
    return X.iloc[order], y[order]


def duplicate_rows(X, y):
    rows = np.random.default_rng(0).permutation(np.arange(len(y)).repeat(3))
    return X.iloc[rows], y[rows]


def duplicate_rows_with_keys(X, y):
    X, y = duplicate_rows(X, y)
    return X.assign(row=range(len(y)), key=[f"k{n}" for n in range(len(y))]), y


def number_rows_by_label(X, y):
    order = np.argsort(y, kind="stable")
    return X.iloc[order].assign(row=range(len(y))), y[order]


def aggregate_rows(X, y):
    aggregated = X.assign(y=y).value_counts().reset_index()
    return aggregated[list(X)], aggregated["y"], aggregated["count"]


def compute_outcome(name, seed, transform):
    """Return the log of the mean risk, of the highest risks, and of the alert rate."""
    is_discrete = transform.__name__ in ("aggregate_rows", "keep_discrete")
    X, y, *weights = transform(*make_table(0, 4000, is_discrete)[:2])
    model = MODELS[name](seed)
    params = {
        "sampleweightedclassifier__sample_weight"
        if name == "weighted"
        else "sample_weight": w
        for w in weights
    }
    X_new, _, truth = make_table(1, 4000, is_discrete)
    X_new = X_new.assign(row=range(10**5, 104_000), key="new")
    risk = model.fit(X, y, **params).predict_proba(X_new)[:, 1]
    alerts = model.predict(X_new).mean() if name in ("cost", "recall") else 1
    return np.log([risk.mean(), risk[np.argsort(-truth)[:200]].mean(), alerts])


@pytest.mark.filterwarnings("ignore:The columns .* are ignored")
@pytest.mark.parametrize("name", MODELS)
def test_row_order_duplicates_and_counts_do_not_change_predictions(name):
    def keep_continuous(X, y):
        return X, y

    def keep_discrete(X, y):
        return X, y

    transforms = {
        keep_continuous: [
            sort_rows,
            duplicate_rows,
            duplicate_rows_with_keys,
            number_rows_by_label,
        ],
        keep_discrete: [aggregate_rows],
    }
    for baseline, variants in transforms.items():
        expected = np.mean(
            [compute_outcome(name, seed, baseline) for seed in range(3)], axis=0
        )
        for transform in variants:
            # The standard deviations over seeds are up to 0.02, 0.06 and 0.05.
            differences = np.abs(compute_outcome(name, 3, transform) - expected)
            assert np.all(differences < [0.07, 0.2, 0.17]), (
                transform.__name__,
                differences,
            )


def test_attributes_index_original_rows_of_count_table():
    X, y, weights = aggregate_rows(*make_table(0, 4000, True)[:2])
    model = make_bagger(oob_score=True).fit(X, y, weights)
    assert model.oob_decision_function_.shape == (len(y), 2)
    assert np.concatenate(model.estimators_samples_).max() == len(y) - 1


@pytest.mark.parametrize("wrap", [lambda m: m, iw.MinimumCostClassifier])
def test_frozen_model_rejects_training_rows_without_storing_them(wrap, tmp_path):
    X, y, _ = draw_payments(0, 3000)
    frozen = FrozenEstimator(wrap(make_bagger()).fit(X, y))
    rule = iw.TargetThresholdClassifier(frozen, target=0.8)
    training_subsets = [
        (X, y),
        (X[:900].iloc[:, ::-1], y[:900]),
        (pl.from_pandas(X), y),
    ]
    for rows in training_subsets:
        with pytest.raises(ValueError, match="was fitted on these rows"):
            rule.fit(*rows)
    assert rule.fit(*draw_payments(1, 3000)[:2]).achieved_["recall"] >= 0.8
    assert iw.MinimumCostClassifier(frozen).fit(X, y).predict(X).any()
    joblib.dump(frozen, tmp_path / "model")
    saved = (tmp_path / "model").read_bytes()
    assert not any(v.tobytes() in saved for v in X["amount"].dropna().to_numpy())


def test_coincidentally_equal_rows_are_accepted():
    frozen = FrozenEstimator(make_bagger().fit(*make_table(0, 4000, True)[:2]))
    rule = iw.TargetThresholdClassifier(frozen).fit(*make_table(1, 4000, True)[:2])
    assert rule.achieved_["recall"] >= 0.9


def test_fit_only_offset_raises():
    X, y, _ = draw_logistic(0, n_rows=2000)
    with pytest.raises(ValueError, match="exposure as a column"):
        make_bagger(LGBMClassifier()).fit(X, y, init_score=np.zeros(2000))


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
def test_compare_is_invariant_to_row_order(make):
    X, y, _ = make_table(0, 4000, False)
    scores = [
        iw.compare(LogisticRegression(), make(rows[["a", "b"]]), labels, schemes=[])
        .summary()["roc_auc"]
        .item()
        for rows, labels in ((X, y), sort_rows(X, y))
    ]
    assert scores[0] == pytest.approx(scores[1], abs=0.01)


@pytest.fixture(scope="module")
def count_table():
    """A table of counts over 150 shops; and each shop's row, with its true risk."""
    rng = np.random.default_rng(0)
    shops = pd.DataFrame({"shop": [f"shop{k}" for k in range(150)]})
    log_odds, indices = rng.normal(-3, 1, 150), rng.integers(150, size=30_000)
    X, y, _ = draw_labelled_table(shops.iloc[indices], log_odds[indices], rng)
    return *aggregate_rows(X, y), shops, log_odds


COUNT_TRANSFORMS = {
    "normalised": lambda X, y, w: (X, y, 2 * w / w.sum()),
    "class weights": lambda X, y, w: (X, y, w * np.where(y, 7.3, 1.37)),
    "no unit": lambda X, y, w: (X, y, w * np.exp(np.sin(np.arange(len(w))) / 20)),
    "a row twice": lambda *table: [part.iloc[np.r_[0, : len(part)]] for part in table],
    "a key": lambda X, y, w: (X.reset_index(), y, w),
}


@pytest.mark.parametrize("transform", COUNT_TRANSFORMS.values(), ids=COUNT_TRANSFORMS)
@pytest.mark.filterwarnings("ignore:The columns .* are ignored")
def test_transformed_counts_are_detected(transform, count_table):
    *table, shops, log_odds = count_table
    model = make_bagger().fit(*transform(*table))
    risk = model.predict_proba(shops.reset_index())[:, 1]
    # Held out as independent rows, counts give a correlation near or below zero.
    assert np.corrcoef(np.log(risk), log_odds)[0, 1] > 0.8


def test_encoder_detects_counts(count_table):
    X, y, weights, shops, log_odds = count_table
    encoder = iw.TableEncoder()
    features = encoder.fit_transform(X, y, weights)
    model = LogisticRegression().fit(features, y, weights)
    scores = model.decision_function(encoder.transform(shops))
    assert np.corrcoef(scores, log_odds)[0, 1] > 0.8


@pytest.mark.parametrize("groups", [None, "owner"])
def test_duplicates_are_merged_with_time_or_groups(groups):
    X, y, _ = draw_payments(0, 1500)
    X = X.assign(owner=np.arange(1500) // 3 / 7)
    X["day"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(X.index // 9, "D")
    rows = np.arange(4500) // 3
    assert (
        iw.describe(make_bagger().fit(X.iloc[rows], y[rows], groups=groups)).n_rows
        == 1500
    )


SERIAL_NUMBERS = {
    "with a missing value": lambda n: np.r_[np.nan, 1:n],
    "as text": lambda n: [f"CASE-{k:05}" for k in range(n)],
}


@pytest.mark.parametrize("serials", SERIAL_NUMBERS.values(), ids=SERIAL_NUMBERS)
@pytest.mark.filterwarnings("ignore:The columns .* are ignored")
def test_serial_numbers_of_a_table_sorted_by_label_are_ignored(serials):
    X, y, _ = draw_payments(0, 3000)
    order = np.argsort(y, kind="stable")
    model = make_bagger().fit(X.iloc[order].assign(serial=serials(3000)), y[order])
    assert "serial" in model.encoder_.ignored_


def test_training_rows_are_detected_behind_encoder_and_in_float32():
    X, y, _ = draw_payments(0, 3000)
    floats = dict.fromkeys(X.select_dtypes(float), np.float32)
    for model in make_bagger(), make_pipeline(iw.TableEncoder(), make_bagger()):
        rule = iw.TargetThresholdClassifier(FrozenEstimator(model.fit(X, y)))
        with pytest.raises(ValueError, match="was fitted on these rows"):
            rule.fit(X.astype(floats), y)
        assert rule.fit(*draw_payments(1, 3000)[:2]).threshold_ > 0
