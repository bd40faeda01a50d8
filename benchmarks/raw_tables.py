"""Speed on raw tables against the fastest usual peer, and ablations of the encoder.

python benchmarks/raw_tables.py [--rows 1000000] [section ...]
"""

import argparse
import resource
import warnings
from functools import cache, partial
from unittest.mock import patch

import numpy as np
import pandas as pd
import polars as pl
from lightgbm import LGBMClassifier
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, TargetEncoder
from threadpoolctl import threadpool_limits
from timing import format_speedup, time_calls_alternately

import imbweight as iw
from imbweight._encoding import (
    Encoding,
    categorical,
    numeric,
    scaling,
    training_columns,
)

CATEGORY_SIZES = {"shop": 200, "customer": 20_000, "channel": 4}


@cache
def make_payments(n_rows):
    """Return ten numbers, three categories and a date, with 0.5% positive labels."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.lognormal(size=(n_rows, 10))).add_prefix("x")
    levels = {}
    for name, n_levels in CATEGORY_SIZES.items():
        levels[name] = rng.integers(n_levels, size=n_rows)
        X[name] = np.char.add(name, levels[name].astype(str))
    elapsed = pd.to_timedelta(rng.integers(400 * 86_400, size=n_rows), "s")
    X["when"] = pd.Timestamp("2025-01-01") + elapsed
    is_risky = levels["shop"] % 4 == levels["channel"]
    log_odds = np.log(X["x0"] / X["x1"]) + 1.5 * is_risky - 6.8
    return X, (rng.random(n_rows) < expit(log_odds)).to_numpy(int)


def make_messages(n_rows):
    """Return a table of texts of 20 words each, and labels that the words predict."""
    rng = np.random.default_rng(0)
    words = rng.zipf(1.2, (n_rows, 20)) % 50_000
    y = rng.random(n_rows) < expit(1.5 * (words % 97 == 60).sum(axis=1) - 5.6)
    letters = rng.choice(list("abcdefghijklmnopqrstuvwxyz"), (50_000, 6))
    vocabulary = np.array(list(map("".join, letters)), dtype=object)
    return pd.DataFrame({"note": [" ".join(vocabulary[row]) for row in words]}), y


def convert_for_lightgbm(X):
    X = pd.DataFrame(X)
    seconds = pd.to_datetime(X["when"]).astype("datetime64[s]").astype(np.int64)
    return X.astype(dict.fromkeys(CATEGORY_SIZES, "category")).assign(when=seconds)


def make_lightgbm(**params):
    model = LGBMClassifier(n_jobs=1, verbose=-1, **params)
    return make_pipeline(FunctionTransformer(convert_for_lightgbm), model)


def make_bagger(*args, **params):
    return iw.UnderBaggingCalibratedClassifier(*args, random_state=0, **params)


def time_calls(title, call, peer_call):
    times = time_calls_alternately(call, peer_call, budget=1)
    print(f"| {title} | {format_speedup(*times)} |", flush=True)


def time_batch_and_row(title, method, peer_method, X):
    time_calls(f"{title}, all rows", partial(method, X), partial(peer_method, X))
    time_calls(f"{title}, one row", partial(method, X[:1]), partial(peer_method, X[:1]))


def time_fit_and_predict(title, model, peer, X, y):
    time_calls(f"{title}: fit", partial(model.fit, X, y), partial(peer.fit, X, y))
    time_batch_and_row(f"{title}: predict", model.predict_proba, peer.predict_proba, X)


def benchmark_models(n_rows):
    """Compare with LightGBM."""
    X, y = make_payments(n_rows)
    model = make_bagger()
    peer = make_lightgbm()
    time_fit_and_predict("Bagger", model, peer, X, y)
    record = X.iloc[0].to_dict()
    time_calls(
        "Bagger: predict, a dict",
        partial(model.predict_proba, record),
        partial(peer.predict_proba, [record]),
    )
    X_strings = X.assign(when=X["when"].dt.strftime("%m/%d/%Y %H:%M"))
    time_fit_and_predict("Dates as text", make_bagger(), make_lightgbm(), X_strings, y)
    model = make_bagger(monotonic_cst={"x0": 1})
    peer = make_lightgbm(monotone_constraints=[1] + [0] * (X.shape[1] - 1))
    time_fit_and_predict("A constraint", model, peer, X, y)
    stack = iw.StackedUnderBaggingClassifier(random_state=0)
    time_fit_and_predict("Stack", stack, make_lightgbm(), X, y)


def benchmark_encoder(n_rows):
    """Compare with TargetEncoder, which has no dates, combinations or scaling."""
    X, y = make_payments(n_rows)
    encoder = iw.TableEncoder()
    peer = make_column_transformer(
        (TargetEncoder(), list(CATEGORY_SIZES)),
        ("drop", ["when"]),
        remainder="passthrough",
    )
    time_calls(
        "TableEncoder: fit_transform",
        partial(encoder.fit_transform, X, y),
        partial(peer.fit_transform, X, y),
    )
    time_batch_and_row("TableEncoder: transform", encoder.transform, peer.transform, X)


def benchmark_text(n_rows):
    """Compare with TF-IDF and logistic regression."""
    X, y = make_messages(n_rows)
    vectorizer = make_column_transformer((TfidfVectorizer(), "note"))
    peer = make_pipeline(vectorizer, LogisticRegression())
    time_fit_and_predict("Text", make_bagger(), peer, X, y)
    peak_kilobytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"| Peak memory of the process | {peak_kilobytes / 1e6:.1f} GB |")


def benchmark_review(n_rows):
    """Compare `explain` with LightGBM's, and the rest with our `predict_proba`."""
    X, y = make_payments(n_rows)
    model = make_bagger().fit(X, y)
    peer_explain = partial(make_lightgbm().fit(X, y).predict, pred_contrib=True)
    explain = partial(iw.explain, model)
    time_batch_and_row("explain (of 1,000)", explain, peer_explain, X[:1000])
    report_drift = partial(iw.drift_report, model)
    time_batch_and_row("drift_report", report_drift, model.predict_proba, X)
    lazy_table = pl.from_pandas(X).lazy()
    time_calls(
        "predict_table, all rows",
        lambda: iw.predict_table(model, lazy_table).collect(),
        partial(model.predict_proba, X),
    )
    time_calls(
        "A fit with time, against one without",
        partial(make_bagger().fit, X, y, time="when"),
        partial(make_bagger().fit, X, y, time=False),
    )


# Each of these returns a table and its labels, whose second half is the test set.


def draw_labels(rng, log_odds):
    return rng.random(len(log_odds)) < expit(log_odds)


def make_new_customers(rng):
    customers = np.r_[rng.integers(1000, size=20_000), np.arange(1000, 21_000)]
    effects = 1.5 * rng.normal(size=21_000)[customers]
    proxy = effects + 1.5 * rng.normal(size=len(customers))
    X = pd.DataFrame({"customer": pd.Categorical(customers), "proxy": proxy})
    return X, draw_labels(rng, effects - 4)


def make_seasonal_dates(rng):
    days = np.sort(rng.integers(3650, size=12_000))
    dates = pd.Timestamp("2010") + pd.to_timedelta(days, "D")
    return pd.DataFrame({"date": dates}), draw_labels(rng, 3 * (dates.month == 7) - 4)


def make_risky_frequent_levels(rng):
    levels = rng.permutation(np.arange(2500).repeat(np.repeat([6, 36], [2000, 500])))
    X = pd.DataFrame({"x": pd.Categorical(levels)})
    return X, draw_labels(rng, 2 * (levels >= 2000) - 5.5)


def make_four_classes(rng):
    levels = rng.integers(300, size=9000)
    X = pd.DataFrame({"x": pd.Categorical(levels)})
    return X, np.array([0, 0, 0, 1, 2, 3])[levels % 6]


def make_outliers(rng):
    X = rng.normal(size=(20_000, 3))
    y = draw_labels(rng, X @ [1.5, 1, 0.5] - 5)
    X[::1001, 0] = 1e5
    return X, y


def compute_test_loss(model, make_data):
    """Return the log loss on the second half of the rows, averaged over three seeds."""
    losses = []
    for seed in range(3):
        X, y = make_data(np.random.default_rng(seed))
        n_train = len(y) // 2
        model.fit(X[:n_train], y[:n_train])
        losses.append(log_loss(y[n_train:], model.predict_proba(X[n_train:])))
    return np.mean(losses)


def run_ablations(_):
    """Print the test log loss with and without each part of the encoder."""
    trees = make_bagger(n_estimators=30)
    linear = make_bagger(LogisticRegression(), 10, encoder=iw.TableEncoder())
    no_imputation = patch.object(Encoding, "get_count_features", return_value={})
    no_dropout = patch.multiple(categorical, _MIN_DROPOUT_RATE=0, _MAX_DROPOUT_RATE=0)
    no_cycles = patch.dict(numeric._CYCLES, clear=True)
    no_counts = patch.object(categorical, "_MIN_COUNTED_LEVELS", np.inf)
    one_class = patch.object(training_columns, "_MAX_ENCODED_CLASSES", 1)
    no_clipping = patch.object(scaling, "_OUTLIER_FRACTION", 0)
    print("\n| Part | Log loss with it | Without it |\n| --- | --- | --- |")
    for title, model, make_data, ablation in [
        ("Imputation of unseen levels", linear, make_new_customers, no_imputation),
        ("Level dropout", trees, make_new_customers, no_dropout),
        ("Cycles of a date", trees, make_seasonal_dates, no_cycles),
        ("Level counts", linear, make_risky_frequent_levels, no_counts),
        ("Log-odds of each class", trees, make_four_classes, one_class),
        ("Clipping of outliers", linear, make_outliers, no_clipping),
    ]:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            loss = compute_test_loss(model, make_data)
            with ablation:
                ablated_loss = compute_test_loss(model, make_data)
        print(f"| {title} | {loss:.4f} | {ablated_loss:.4f} |", flush=True)


SECTIONS = {
    "text": benchmark_text,
    "models": benchmark_models,
    "encoder": benchmark_encoder,
    "review": benchmark_review,
    "ablations": run_ablations,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}")
    args = parser.parse_args()
    iw.warm_up()
    print("| Work | Times faster (our time, the peer's) |\n| --- | --- |")
    with threadpool_limits(1):
        for name in args.sections or SECTIONS:
            SECTIONS[name](args.rows)
