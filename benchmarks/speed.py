"""Time imbweight beside its peers on one thread, and report regressions.

    python benchmarks/speed.py                   # the default sections
    python benchmarks/speed.py --save            # and store their ratios
    python benchmarks/speed.py members explain   # only these sections

A ratio is the peer's CPU time over ours. The exit status is 1 if any ratio is more than
15% below the one in speed_ratios.json. Ratios depend on the CPU, so save them before a
change and compare after it, on one idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import datasets
import numpy as np
import shap
from imblearn.ensemble import BalancedBaggingClassifier, BalancedRandomForestClassifier
from lightgbm import LGBMClassifier
from raw_tables import CATEGORY_SIZES, make_lightgbm, make_messages, make_payments
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_classification
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import TargetEncoder
from threadpoolctl import threadpool_limits
from timing import format_speedup, time_calls_alternately
from xgboost import XGBClassifier

import imbweight as iw

RATIOS_PATH = Path(__file__).with_name("speed_ratios.json")
MAX_REGRESSION = 0.15
LIGHTGBM = "LightGBM"
FOREST = "`BalancedRandomForestClassifier`"
BAGGING = "`BalancedBaggingClassifier`"


class Measurement(NamedTuple):
    task: str
    peer: str
    seconds: float
    peer_seconds: float


def measure(task, peer_name, call, peer_call, budget=2.0):
    times = time_calls_alternately(
        call, peer_call, budget=budget, clock=time.process_time
    )
    return Measurement(task, peer_name, *times)


def measure_fit(task, peer_name, model, peer, X, y, budget=2.0):
    calls = partial(model.fit, X, y), partial(peer.fit, X, y)
    return measure(task, peer_name, *calls, budget)


def measure_prediction(task, peer_name, model, peer, X):
    calls = partial(model.predict_proba, X), partial(peer.predict_proba, X)
    return measure(task, peer_name, *calls, budget=3 if len(X) > 1 else 0.5)


def make_bagger(*args):
    return iw.UnderBaggingCalibratedClassifier(*args, random_state=0)


def make_forest():
    return BalancedRandomForestClassifier(random_state=0)


@cache
def make_numbers(n_rows, event_rate):
    """Return 30 numeric columns, of which 10 are informative, and binary labels."""
    X, y = make_classification(
        n_rows, 30, n_informative=10, weights=[1 - event_rate], flip_y=0, random_state=0
    )
    return X.astype(np.float32), y


@cache
def fit_raw_table_models():
    X, y = make_payments(300_000)
    return make_bagger().fit(X, y), make_lightgbm().fit(X, y)


def benchmark_raw_table():
    X, y = make_payments(300_000)
    bagger, peer = fit_raw_table_models()
    stack = iw.StackedUnderBaggingClassifier(random_state=0).fit(X, y)
    for name, model in ("Bagger", bagger), ("Stack", stack):
        for size, rows in ("300,000 raw rows", X), ("one raw row", X[:1]):
            task = f"{name}: predict {size}"
            yield measure_prediction(task, LIGHTGBM, model, peer, rows)


def benchmark_explain():
    X = make_payments(300_000)[0][:1000]
    bagger, peer = fit_raw_table_models()
    iw.explain(bagger, X[:1])  # Loads the kernel.
    yield measure(
        "Bagger: `explain` 1,000 raw rows",
        "LightGBM's `pred_contrib`",
        partial(iw.explain, bagger, X),
        partial(peer.predict, X, pred_contrib=True),
    )


def benchmark_numbers():
    X, y = make_numbers(200_000, 0.01)
    models = make_bagger(), make_forest()
    yield measure_fit("Bagger: fit 200,000 numeric rows", FOREST, *models, X, y)
    for size, rows in ("100,000 numeric rows", X[:100_000]), ("one numeric row", X[:1]):
        yield measure_prediction(f"Bagger: predict {size}", FOREST, *models, rows)


def benchmark_histogram_boosting():
    X, y = make_numbers(200_000, 0.01)
    estimator = HistGradientBoostingClassifier()
    model = make_bagger(estimator, 10).fit(X, y)
    peer = BalancedBaggingClassifier(estimator, 10, random_state=0).fit(X, y)
    task = "10 histogram boosters: predict 30,000 rows"
    yield measure_prediction(task, BAGGING, model, peer, X[:30_000])


def benchmark_small_fits():
    times = []
    for name in datasets.BINARY:
        X, y = datasets.load_numeric(name)
        if len(X) < 15_000:
            result = measure_fit(name, FOREST, make_bagger(), make_forest(), X, y, 0.7)
            times.append((result.seconds, result.peer_seconds))
    task = f"Bagger: fit {len(times)} real sets of under 15,000 rows"
    yield Measurement(f"{task}, geometric mean", FOREST, *stats.gmean(times))
    worst_times = min(times, key=lambda pair: pair[1] / pair[0])
    yield Measurement(f"{task}, worst ratio", FOREST, *worst_times)


def benchmark_encoder():
    X, y = make_payments(300_000)
    encoder = iw.TableEncoder()
    peer = make_column_transformer(
        (TargetEncoder(), list(CATEGORY_SIZES)),
        ("drop", ["when"]),
        remainder="passthrough",
    )
    for method, arguments in ("fit_transform", (X, y)), ("transform", (X,)):
        calls = (partial(getattr(t, method), *arguments) for t in (encoder, peer))
        task = f"`TableEncoder`: `{method}` 300,000 raw rows"
        yield measure(task, "`TargetEncoder`", *calls)


def benchmark_text():
    X, y = make_messages(200_000)
    vectorizer = make_column_transformer((TfidfVectorizer(), "note"))
    peer = make_pipeline(vectorizer, LogisticRegression())
    peer_name = "TF-IDF and logistic regression"
    yield measure_fit("Bagger: fit 200,000 texts", peer_name, make_bagger(), peer, X, y)


def benchmark_balanced_classes():
    X, y = make_numbers(100_000, 0.45)
    task = "Bagger: fit 100,000 numeric rows with 45% events"
    yield measure_fit(task, LIGHTGBM, make_bagger(), make_lightgbm()[-1], X, y)


def benchmark_million_rows():
    X, y = make_payments(1_000_000)
    models = make_bagger(), make_lightgbm()
    yield measure_fit("Bagger: fit a million raw rows", LIGHTGBM, *models, X, y)
    yield measure_prediction("Bagger: predict a million raw rows", LIGHTGBM, *models, X)


def benchmark_members():
    X, y = make_numbers(200_000, 0.01)
    for name, estimator, n_members in [
        ("30 logistic regressions", LogisticRegression(), 30),
        ("10 forests of 25 trees", RandomForestClassifier(25), 10),
        ("10 XGBoost models", XGBClassifier(n_jobs=1), 10),
        ("10 LightGBM models", LGBMClassifier(n_jobs=1, verbose=-1), 10),
    ]:
        peer = BalancedBaggingClassifier(estimator, n_members, random_state=0)
        models = make_bagger(estimator, n_members), peer
        yield measure_fit(f"{name}: fit 200,000 rows", BAGGING, *models, X, y)
        for size, rows in ("100,000 rows", X[:100_000]), ("one row", X[:1]):
            yield measure_prediction(f"{name}: predict {size}", BAGGING, *models, rows)


def benchmark_permutation_explainer():
    """Compare with Shapley values of the log-odds, and print the correlation too."""
    for name in "page_blocks0", "yeast3", "mlc_churn", "taxi":
        X, y = datasets.load_numeric(name)
        model = make_bagger().fit(X, y)
        rows, background = np.split(np.random.default_rng(0).permutation(X)[:200], 2)
        peer = shap.PermutationExplainer(
            lambda X, model=model: np.diff(model.predict_log_proba(X))[:, 0],
            background,
            seed=0,
        )
        calls = partial(iw.explain, model, rows), partial(peer, rows, silent=True)
        correlation = np.corrcoef([call().values.ravel() for call in calls])[0, 1]
        peer_name = f"shap's `PermutationExplainer`; correlation {correlation:.2f}"
        yield measure(f"Bagger: `explain` 100 rows of {name}", peer_name, *calls, 0)


def benchmark_first_run():
    """Time a whole script, in wall time, with nothing in numba's cache."""
    script = """
from sklearn.datasets import make_classification
from {} as Model
X, y = make_classification(5000, weights=[0.95], random_state=0)
Model().fit(X, y).predict_proba(X)
"""

    def run_script(import_clause):
        with tempfile.TemporaryDirectory() as cache_directory:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
            command = [sys.executable, "-c", script.format(import_clause)]
            subprocess.run(command, check=True, env=environment)

    times = time_calls_alternately(
        partial(run_script, "imbweight import UnderBaggingCalibratedClassifier"),
        partial(run_script, "imblearn.ensemble import BalancedRandomForestClassifier"),
        budget=10,
    )
    yield Measurement("Bagger: first run of a script on 5,000 rows", FOREST, *times)


DEFAULT_SECTIONS = {
    "raw_table": benchmark_raw_table,
    "explain": benchmark_explain,
    "numbers": benchmark_numbers,
    "histogram_boosting": benchmark_histogram_boosting,
    "small_fits": benchmark_small_fits,
    "encoder": benchmark_encoder,
    "text": benchmark_text,
    "balanced_classes": benchmark_balanced_classes,
    "million_rows": benchmark_million_rows,
}
SECTIONS = DEFAULT_SECTIONS | {
    "members": benchmark_members,
    "permutation_explainer": benchmark_permutation_explainer,
    "first_run": benchmark_first_run,
}


def run_sections(names):
    """Print a Markdown row for each measurement, and return the ratios by task."""
    print("| Task | Peer | Times faster (our time, the peer's) |\n| --- | --- | --- |")
    ratios = {}
    for name in names:
        for task, peer, seconds, peer_seconds in SECTIONS[name]():
            speedup = format_speedup(seconds, peer_seconds)
            print(f"| {task} | {peer} | {speedup} |", flush=True)
            ratios[task] = float(f"{peer_seconds / seconds:.3g}")
    return ratios


def print_regressions(ratios, stored_ratios):
    """Print the ratios that fell by over `MAX_REGRESSION`, and return their number."""
    compared = [task for task in ratios if task in stored_ratios]
    regressed = [
        task
        for task in compared
        if ratios[task] < (1 - MAX_REGRESSION) * stored_ratios[task]
    ]
    print(
        f"\n{len(regressed)} of {len(compared)} stored ratios fell by over "
        f"{MAX_REGRESSION:.0%}."
    )
    for task in regressed:
        print(f"- {task}: {ratios[task]}, from {stored_ratios[task]}")
    return len(regressed)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    parser.add_argument("--save", action="store_true", help="store the new ratios")
    arguments = parser.parse_args()
    warnings.filterwarnings("ignore", "X does not have valid feature names")
    iw.warm_up()
    with threadpool_limits(1):
        ratios = run_sections(arguments.sections or DEFAULT_SECTIONS)
    stored_ratios = json.loads(RATIOS_PATH.read_text())
    n_regressions = print_regressions(ratios, stored_ratios)
    if arguments.save:
        RATIOS_PATH.write_text(json.dumps(stored_ratios | ratios, indent=2) + "\n")
    return int(n_regressions > 0 and not arguments.save)


if __name__ == "__main__":
    sys.exit(main())
