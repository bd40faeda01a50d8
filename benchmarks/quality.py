"""Ranking and calibration on real data, with the peers on the same folds.

python benchmarks/quality.py [--seeds 1]
"""

import argparse

import datasets
import numpy as np
import pandas as pd
from imblearn.ensemble import BalancedRandomForestClassifier
from joblib import Parallel, delayed
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import StratifiedKFold
from tables import compute_scores, print_table
from xgboost import XGBClassifier

from imbweight import UnderBaggingCalibratedClassifier as Bagger

BAGGERS = {
    "default": lambda seed: Bagger(random_state=seed),
    "uniform": lambda seed: Bagger(sampling="uniform", random_state=seed),
    "one to three": lambda seed: Bagger(sampling_strategy=1 / 3, random_state=seed),
}
PEERS = {
    "calibrated forest": lambda seed: CalibratedClassifierCV(
        BalancedRandomForestClassifier(random_state=seed)
    ),
    "balanced forest": lambda seed: BalancedRandomForestClassifier(random_state=seed),
    "XGBoost": lambda seed: XGBClassifier(n_jobs=1),
}


def swap_labels(y, rng, fraction=0.05):
    """Swap the labels of `fraction` of the minority rows with as many majority rows."""
    swap_count = round(fraction * y.sum())
    to_negative = rng.choice(np.flatnonzero(y == 1), swap_count, replace=False)
    to_positive = rng.choice(np.flatnonzero(y == 0), swap_count, replace=False)
    y = y.copy()
    y[to_negative] = 0
    y[to_positive] = 1
    return y


def average_fold_scores(y, splits, probas):
    folds = zip(splits, probas, strict=True)
    return (
        pd.DataFrame(compute_scores(y, *split, p) for split, p in folds)
        .mean()
        .to_dict()
    )


def evaluate_models(name, seed):
    X, y = datasets.load_numeric(name)
    splits = list(StratifiedKFold(3, shuffle=True, random_state=seed).split(X, y))

    def predict_folds(make_model, corrupt_labels=lambda labels: labels):
        return [
            make_model(seed)
            .fit(X[train], corrupt_labels(y[train]))
            .predict_proba(X[test])
            for train, test in splits
        ]

    probas = {
        model: predict_folds(make_model)
        for model, make_model in (BAGGERS | PEERS).items()
    }
    if name in datasets.BINARY:
        for model, make_model in BAGGERS.items():
            probas[f"{model}, 5% mislabelled"] = predict_folds(
                make_model,
                lambda labels: swap_labels(labels, np.random.default_rng(seed)),
            )
    return [
        {"data": name, "seed": seed, "model": model}
        | average_fold_scores(y, splits, proba)
        for model, proba in probas.items()
    ]


def print_report(results):
    means = results.pivot_table(index="data", columns="model", sort=False)
    precision, loss = (
        means[part].loc[datasets.BINARY] for part in ("precision", "loss")
    )
    peer_loss = loss["calibrated forest"]
    summary = {
        "Average precision": precision.mean(),
        "Relative log loss": loss.mean(),
        "Over the calibrated forest's": loss.mean() / peer_loss.mean(),
        "Tables where lower": loss.lt(peer_loss, axis=0).sum(),
    }
    print_table("Means over the binary sets", pd.DataFrame(summary))
    columns = [*BAGGERS, "calibrated forest", "XGBoost"]
    print_table("Average precision", means["precision"][columns])
    print_table("Relative log loss", means["loss"][columns])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1, help="shuffles of the folds")
    parser.add_argument(
        "--first-seed", type=int, default=5, help="0-4 chose the defaults"
    )
    args = parser.parse_args()
    runs = Parallel(n_jobs=-1)(
        delayed(evaluate_models)(name, args.first_seed + offset)
        for name in datasets.BINARY + datasets.MULTICLASS
        for offset in range(args.seeds)
    )
    print_report(pd.DataFrame([row for rows in runs for row in rows]))
