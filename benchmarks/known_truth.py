"""Probabilities against posteriors known in closed form.

python benchmarks/known_truth.py
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from imblearn.ensemble import BalancedRandomForestClassifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from tables import print_table
from xgboost import XGBClassifier

import imbweight as iw

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from known_models import (
    compute_posterior_errors,
    draw_boundary,
    draw_logistic,
    draw_three_classes,
)


def make_bagger(*args, **params):
    return iw.UnderBaggingCalibratedClassifier(*args, random_state=0, **params)


def print_divergences(defaults_only):
    models = {
        "Calibrated balanced forest": CalibratedClassifierCV(
            BalancedRandomForestClassifier(random_state=0)
        ),
        "Default": make_bagger(),
        "Uniform bags": make_bagger(sampling="uniform"),
        "Default stack": iw.StackedUnderBaggingClassifier(random_state=0),
        "20 fully grown trees": make_bagger(DecisionTreeClassifier(), 20),
        "20 forests of 25 trees": make_bagger(RandomForestClassifier(25), 20),
        "20 XGBoost models": make_bagger(XGBClassifier(), 20),
        "20 k-NN models": make_bagger(KNeighborsClassifier(), 20),
        "20 logistic models": make_bagger(LogisticRegression(), 20),
    }
    if defaults_only:
        models = {
            name: models[name] for name in ("Default", "Uniform bags", "Default stack")
        }
    table = {
        source.__name__.removeprefix("draw_"): {
            name: "{:.4f} / {:.2f}".format(
                *compute_posterior_errors(model, source, range(100, 110))
            )
            for name, model in models.items()
        }
        for source in (draw_boundary, draw_three_classes, draw_logistic)
    }
    print_table("KL divergence / predicted over true risk", pd.DataFrame(table))


def compute_oob_auc_bias(seed):
    """Return `oob_roc_auc_` minus the test AUC, with about 60 minority rows."""
    # Each seed has its own test set, so that test sampling error averages out.
    X_new, y_new, _ = draw_logistic(1000 + seed)
    model = make_bagger(oob_score=True).fit(*draw_logistic(seed, n_rows=2300)[:2])
    return model.oob_roc_auc_ - roc_auc_score(y_new, model.predict_proba(X_new)[:, 1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--defaults-only", action="store_true", help="skip the other members"
    )
    args = parser.parse_args()
    print_divergences(args.defaults_only)
    if args.defaults_only:
        sys.exit()
    biases = [compute_oob_auc_bias(seed) for seed in range(500)]
    print(f"Out-of-bag minus test AUC: {np.mean(biases):+.3f}")
    print(f"Its standard deviation: {np.std(biases):.3f}")
