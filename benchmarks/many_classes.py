"""Seven real tables with 4 to 18 classes, against boosting and a balanced forest.

python benchmarks/many_classes.py [--models Bagger Stack ...] [--tables ames ...]

The default models and XGBoost, which is the unit of time, take about two minutes. The
scores of the other models are read from many_classes_results.csv; name a model in
--models to measure it again, and add --save to update the file. With --scaling 100,
the default models are fitted on simulated data with that many classes instead.
"""

import argparse
import pickle
import time
import warnings
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score, f1_score
from sklearn.model_selection import GridSearchCV, StratifiedShuffleSplit
from tables import compute_relative_log_loss, print_table
from threadpoolctl import threadpool_limits
from xgboost import XGBClassifier

import imbweight as iw

RESULTS_PATH = Path(__file__).with_name("many_classes_results.csv")
DEFAULT_MODELS = {
    "Bagger": iw.UnderBaggingCalibratedClassifier,
    "Stack": iw.StackedUnderBaggingClassifier,
}
PEERS = ["XGBoost", "LightGBM", "ChimeraBoost", "Balanced forest"]
MODELS = [*DEFAULT_MODELS, *PEERS, "Weighted XGBoost"]
TAIL_CLASS_COUNT = 5


def make_model(name, X, y, seed):
    """Return a model with default settings, the form of X it takes, and fit params."""
    if name in DEFAULT_MODELS:
        return DEFAULT_MODELS[name](random_state=seed), X, {}
    text_columns = list(X.select_dtypes(exclude=["number", "bool"]))
    X = X.fillna(dict.fromkeys(text_columns, ""))
    if name == "ChimeraBoost":
        from chimeraboost import ChimeraBoostClassifier

        model = ChimeraBoostClassifier(thread_count=1, random_state=seed)
        return model, X, {"cat_features": list(X.columns.get_indexer(text_columns))}
    X = X.astype(dict.fromkeys(text_columns, "category"))
    X.columns = [f"x{index}" for index in range(X.shape[1])]
    if name == "LightGBM":
        from lightgbm import LGBMClassifier

        return LGBMClassifier(n_jobs=1, random_state=seed, verbose=-1), X, {}
    if name == "Balanced forest":
        from imblearn.ensemble import BalancedRandomForestClassifier

        codes = {column: X[column].cat.codes for column in X.select_dtypes("category")}
        return BalancedRandomForestClassifier(random_state=seed), X.assign(**codes), {}
    model = XGBClassifier(enable_categorical=True, n_jobs=1, random_state=seed)
    if name == "Weighted XGBoost":
        model = GridSearchCV(
            iw.SampleWeightedClassifier(model),
            iw.scheme_grid(y),
            scoring="f1_macro",
            cv=StratifiedShuffleSplit(1, test_size=1 / 3, random_state=seed),
        )
    return model, X, {}


def compute_multiclass_scores(y, train, test, proba):
    """Score the most probable class, the probabilities, and the prior-free argmax."""
    prior = np.bincount(y[train]) / len(train)
    predicted = proba.argmax(axis=1)
    tail = np.argsort(prior, kind="stable")[: min(TAIL_CLASS_COUNT, len(prior) - 1)]
    tail_ratios = proba[:, tail].sum(axis=0) / np.bincount(y[test])[tail]
    balanced = (proba / prior).argmax(axis=1)
    return {
        "macro F1": f1_score(y[test], predicted, average="macro"),
        "balanced accuracy": balanced_accuracy_score(y[test], predicted),
        "with balanced costs": balanced_accuracy_score(y[test], balanced),
        "log loss": compute_relative_log_loss(y, train, test, proba),
        # The factor by which a small class's predicted count is wrong, either way.
        "tail error": np.exp(np.abs(np.log(tail_ratios)).mean()),
    }


def evaluate_model(name, table, seed):
    """Return one model's scores, CPU seconds to fit, and pickled size."""
    task = datasets.load_multiclass_task(table, seed)
    ((train, test),) = task.splits
    model, X, fit_params = make_model(name, task.X, task.y[train], seed)
    X_train = X.iloc[train]
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        start = time.process_time()
        model.fit(X_train, task.y[train], **fit_params)
        seconds = time.process_time() - start
        proba = model.predict_proba(X.iloc[test]).astype(float)
    proba /= proba.sum(axis=1, keepdims=True)
    return {
        "model": name,
        "data": table,
        "seed": seed,
        **compute_multiclass_scores(task.y, train, test, proba),
        "seconds": seconds,
        "MB": len(pickle.dumps(model)) / 1e6,
    }


def run_benchmark(models, tables, seeds):
    for name in {*DEFAULT_MODELS, "ChimeraBoost"} & {*models}:
        evaluate_model(name, "hpc_data", 0)  # Compiles or loads its kernels.
    return pd.DataFrame(
        evaluate_model(name, table, seed)
        for table in tables
        for name in models
        for seed in seeds
    )


def measure_scaling(n_classes, models, n_train=20_000, n_test=5000, n_features=10):
    """Fit on normal clusters whose class prior follows Zipf's law."""
    rng = np.random.default_rng(0)
    prior = 1 / np.arange(1, n_classes + 1)
    prior /= prior.sum()
    # Every class has at least two training rows.
    y = rng.choice(n_classes, n_train + n_test, p=prior)
    y[: 2 * n_classes] = np.arange(n_classes).repeat(2)
    centres = rng.normal(size=(n_classes, n_features))
    X = centres[y] + rng.normal(size=(len(y), n_features))
    train, test = np.split(np.arange(len(y)), [n_train])
    results = {}
    for name in models:
        model = DEFAULT_MODELS[name](random_state=0)
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            start = time.process_time()
            model.fit(X[train], y[train])
            seconds = time.process_time() - start
        proba = model.predict_proba(X[test])
        results[name] = {
            "log loss": compute_relative_log_loss(y, train, test, proba),
            "seconds": seconds,
            "MB": len(pickle.dumps(model)) / 1e6,
        }
    return pd.DataFrame(results).T


def merge_saved_results(measured):
    """Add the saved rows that were not measured. Times of other runs are not saved."""
    if not RESULTS_PATH.exists():
        return measured
    merged = pd.concat([measured, pd.read_csv(RESULTS_PATH)])
    return merged.drop_duplicates(["model", "data", "seed"])


def print_report(results):
    models = [name for name in MODELS if name in set(results["model"])]
    means = results.drop(columns=["data", "seed"]).groupby("model").mean().loc[models]
    if "XGBoost" in models:
        means["time over XGBoost's"] = means["seconds"] / means["seconds"]["XGBoost"]
    print_table("Means over the tables", means)
    by_table = results.pivot_table(index="data", columns="model", sort=False)
    text = by_table.map("{:.3f}".format)
    cells = text["macro F1"] + " / " + text["log loss"]
    print_table("Macro F1 / relative log loss", cells[models])
    print_table("Seconds", by_table["seconds"], 2)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", choices=MODELS, default=[*DEFAULT_MODELS, "XGBoost"]
    )
    parser.add_argument("--tables", nargs="+", default=list(datasets.MANY_CLASSES))
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[5], help="0-4 chose the defaults"
    )
    parser.add_argument("--save", action="store_true", help="update the saved scores")
    parser.add_argument("--scaling", type=int, metavar="N_CLASSES")
    args = parser.parse_args()
    if args.scaling:
        names = [name for name in args.models if name in DEFAULT_MODELS]
        print_table(f"{args.scaling} classes", measure_scaling(args.scaling, names))
        raise SystemExit
    results = merge_saved_results(run_benchmark(args.models, args.tables, args.seeds))
    if args.save:
        saved = results[~results["model"].isin(list(DEFAULT_MODELS))]
        saved.drop(columns="seconds").round(4).to_csv(RESULTS_PATH, index=False)
    is_selected = results["data"].isin(args.tables) & results["seed"].isin(args.seeds)
    print_report(results[is_selected])
