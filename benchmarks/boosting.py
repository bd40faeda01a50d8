"""The default bagger and stack against gradient boosting, on the same splits.

python benchmarks/boosting.py [--suites check text ...] [--models Bagger LightGBM ...]

The suite "time" stands for the nine splits by time, with complete and with late labels.
AutoGluon's scores are read from the file that autogluon_peer.py wrote.
"""

import argparse
import time
import warnings

import autogluon_peer
import datasets
import joblib
import pandas as pd
from tables import compute_scores, print_table
from threadpoolctl import threadpool_limits

import imbweight as iw

DEFAULT_MODELS = {
    "Bagger": iw.UnderBaggingCalibratedClassifier,
    "Stack": iw.StackedUnderBaggingClassifier,
}
PEERS = ["CatBoost", "ChimeraBoost", "LightGBM"]
TIME_SUITES = {
    "Complete labels": ["development by time", "check by time"],
    "Late labels": ["development, late labels", "check, late labels"],
}


def make_model(name, task, seed):
    """Return a model with default settings, the form of X it takes, and fit params."""
    if name in DEFAULT_MODELS:
        fit_params = {"time": task.time_column} if task.time_column else {}
        return DEFAULT_MODELS[name](random_state=seed), task.X, fit_params
    X = task.X_without_time
    text_columns = list(X.select_dtypes(exclude=["number", "bool"]))
    if name == "LightGBM":
        from lightgbm import LGBMClassifier

        model = LGBMClassifier(n_jobs=1, random_state=seed, verbose=-1)
        return model, X.astype(dict.fromkeys(text_columns, "category")), {}
    X = X.astype(dict.fromkeys(text_columns, object))
    X = X.fillna(dict.fromkeys(text_columns, ""))
    X = X.astype(dict.fromkeys(text_columns, str))
    if name == "ChimeraBoost":
        from chimeraboost import ChimeraBoostClassifier

        model = ChimeraBoostClassifier(thread_count=1, random_state=seed)
        return model, X, {"cat_features": list(X.columns.get_indexer(text_columns))}
    from catboost import CatBoostClassifier

    free_text = [column for column in text_columns if column in datasets.TEXT_COLUMNS]
    model = CatBoostClassifier(
        # With free text, its default of 1,000 rounds takes minutes.
        iterations=200 if free_text else None,
        cat_features=[column for column in text_columns if column not in free_text],
        text_features=free_text or None,
        thread_count=1,
        random_seed=seed,
        verbose=0,
        allow_writing_files=False,
    )
    return model, X, {}


def evaluate_model(name, suite, table, seed, max_folds=None):
    """Return each fold's scores, and the CPU seconds to fit and predict."""
    task = datasets.load_task(suite, table, seed)
    y = task.y
    results = []
    for fold, (train, test) in enumerate(task.splits[:max_folds]):
        model, X, fit_params = make_model(name, task, seed)
        X_train = X.iloc[train]
        X_test = X.iloc[test]
        with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
            start = time.process_time()
            proba = model.fit(X_train, y[train], **fit_params).predict_proba(X_test)
            seconds = time.process_time() - start
        # The baseline is the prior of the complete labels, in both forms of a split.
        y_complete = y if task.y_complete is None else task.y_complete
        results.append(
            {"model": name, "suite": suite, "data": table, "seed": seed, "fold": fold}
            | compute_scores(y_complete, train, test, proba)
            | {"ratio": proba[:, 1].mean() / y[test].mean(), "seconds": seconds}
        )
    return results


def run_benchmark(models, suites, seeds, max_folds, cache_directory, n_jobs):
    # The peers take most of the time, and do not change when imbweight does.
    evaluate_peer = joblib.Memory(cache_directory, verbose=0).cache(evaluate_model)
    for name in {*models} - {"CatBoost", "LightGBM"}:
        evaluate_model(name, "small", "ecoli3", 0, 1)  # Compiles its kernels.
    results = joblib.Parallel(n_jobs)(
        joblib.delayed(evaluate_peer if name in PEERS else evaluate_model)(
            name, suite, table, seed, max_folds
        )
        for suite in suites
        for table in datasets.SUITES[suite]
        for name in models
        for seed in seeds
    )
    measured = pd.DataFrame([row for rows in results for row in rows])
    autogluon = pd.read_csv(autogluon_peer.RESULTS_PATH).assign(model="AutoGluon")
    autogluon = autogluon.merge(measured[["suite", "seed", "fold"]].drop_duplicates())
    # Its times come from another run, so they are not comparable.
    return pd.concat([measured, autogluon.drop(columns="seconds")])


def format_scores(results, index, columns):
    means = results.pivot_table(["precision", "loss"], index, columns, sort=False)
    text = means.map("{:.3f}".format, na_action="ignore")
    return text["precision"] + " / " + text["loss"]


def print_report(results):
    title = "Average precision / relative log loss"
    print_table(title, format_scores(results, "model", "suite"))
    seconds = results.pivot_table("seconds", "model", "suite", sort=False)
    print_table("Seconds", seconds, 2)
    for suite, rows in results.groupby("suite", sort=False):
        print_table(suite.capitalize(), format_scores(rows, "data", "model"))
    for form, suites in TIME_SUITES.items():
        rows = results[results["suite"].isin(suites) & results["ratio"].notna()]
        if rows.empty:
            continue
        by_model = rows.groupby("model", sort=False)
        summary = {
            "Splits": by_model["data"].nunique(),
            "Average precision": by_model["precision"].mean(),
            "Log loss": by_model["loss"].mean(),
            "Worst log loss": by_model["loss"].max(),
            "Median predicted over observed": by_model["ratio"].median(),
        }
        print_table(f"{form}, over the splits by time", pd.DataFrame(summary))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--suites",
        nargs="+",
        choices=[*datasets.SUITES, "time"],
        default=list(datasets.SUITES),
    )
    parser.add_argument(
        "--models",
        nargs="+",
        choices=[*DEFAULT_MODELS, *PEERS],
        default=list(DEFAULT_MODELS),
    )
    parser.add_argument(
        "--seeds", type=int, nargs="+", default=[5], help="0-4 chose the defaults"
    )
    parser.add_argument("--folds", type=int, help="use only the first FOLDS of three")
    parser.add_argument("--cache", help="a directory that caches the peers' scores")
    parser.add_argument("--jobs", type=int, default=1, help="worker processes")
    args = parser.parse_args()
    suites = [suite for suite in args.suites if suite != "time"]
    if "time" in args.suites:
        suites += [suite for pair in TIME_SUITES.values() for suite in pair]
    print_report(
        run_benchmark(
            args.models, suites, args.seeds, args.folds, args.cache, args.jobs
        )
    )
