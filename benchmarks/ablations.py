"""What two regularisers of the calibrator contribute, measured by disabling each.

python benchmarks/ablations.py
"""

import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.special import rel_entr
from sklearn.linear_model import LogisticRegression
from tables import print_table

import imbweight as iw
from imbweight._calibration import calibrator, curve

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from known_models import draw_logistic


def make_linear_bagger(n_members):
    estimator = LogisticRegression()
    return iw.UnderBaggingCalibratedClassifier(estimator, n_members, random_state=0)


def measure_weighted_divergence():
    """Return the mean KL divergence under heavy-tailed survey weights."""
    X_test, _, posterior = draw_logistic(99)
    divergences = []
    for seed in range(12):
        X, y, _ = draw_logistic(seed, n_rows=60_000)
        rng = np.random.default_rng(seed)
        weights = np.where(y, 1, 1 + rng.lognormal(2.5, 2, len(y)))
        is_sampled = rng.random(len(y)) < 1 / weights
        model = make_linear_bagger(10)
        model.fit(X[is_sampled], y[is_sampled], weights[is_sampled])
        proba = model.predict_proba(X_test)
        divergences.append(rel_entr(posterior, proba).sum(axis=1).mean())
    return np.mean(divergences)


def measure_stack_weight_deviation():
    """Return the standard deviation of the weight of one of two similar baggers."""
    baggers = [("first", make_linear_bagger(5)), ("second", make_linear_bagger(5))]
    model = iw.StackedUnderBaggingClassifier(baggers, random_state=0)
    weights = [
        model.fit(*draw_logistic(seed, n_rows=1200)[:2]).weights_[0]
        for seed in range(15)
    ]
    return np.std(weights)


# name: (the measurement, for which lower is better; the patch that disables it)
ABLATIONS = {
    "Design-effect weights of the curve's bins: KL divergence": (
        measure_weighted_divergence,
        patch.object(
            curve, "_compute_reliability", lambda _, __, counts: np.ones(len(counts))
        ),
    ),
    "Prior on the stack's weights: their standard deviation": (
        measure_stack_weight_deviation,
        patch.object(calibrator, "_WEIGHT_PRIOR_PRECISION", 0),
    ),
}

if __name__ == "__main__":
    results = {}
    for name, (measure, disabling_patch) in ABLATIONS.items():
        results[name] = {"Enabled": measure()}
        with disabling_patch:
            results[name]["Disabled"] = measure()
    print_table("Ablations", pd.DataFrame(results).T, digits=5)
