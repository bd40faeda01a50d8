"""From a mixed-type table to decisions: costs, an alert budget and a prior shift."""

import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.frozen import FrozenEstimator

from imbweight import (
    MinimumCostClassifier,
    PriorShiftClassifier,
    TargetThresholdClassifier,
    UnderBaggingCalibratedClassifier,
    estimate_prior,
)

rng = np.random.default_rng(0)


def simulate_payments(n_rows):
    """Return X and y for payments, of which about 1% are fraud."""
    X = pd.DataFrame(
        {
            "amount": rng.lognormal(4, 1, n_rows),
            "channel": rng.choice(["shop", "web", "phone"], n_rows, p=[0.6, 0.3, 0.1]),
            "account_days": rng.exponential(400, n_rows),
        }
    )
    log_odds = (
        -12
        + 1.5 * np.log(X["amount"])
        + X["channel"].map({"shop": 0, "web": 1.5, "phone": 2.5})
        - X["account_days"] / 200
    )
    X.loc[rng.random(n_rows) < 0.05, "account_days"] = np.nan
    return X, np.where(rng.random(n_rows) < expit(log_odds), "fraud", "ok")


X, y = simulate_payments(60_000)
X_new, y_new = simulate_payments(60_000)
is_fraud = y_new == "fraud"


def print_metrics(name, model):
    is_alert = model.predict(X_new) == "fraud"
    cost = np.mean(20 * (is_fraud & ~is_alert) + (is_alert & ~is_fraud))
    print(
        f"{name:<14} alert rate {is_alert.mean():.2%}, "
        f"recall {is_alert[is_fraud].mean():.0%}, cost per row {cost:.3f}"
    )


# A false negative costs 20 times as much as a false positive.
bagger = UnderBaggingCalibratedClassifier(random_state=0)
cost_rule = MinimumCostClassifier(bagger, costs={"fraud": 20}).fit(X, y)
fitted_bagger = cost_rule.estimator_
print_metrics("Threshold 0.5", fitted_bagger)
print_metrics("Minimum cost", cost_rule)

# At most 1% of the payments can be reviewed.
budget_rule = TargetThresholdClassifier(bagger, metric="alert_rate", target=0.01)
print_metrics("Alert budget", budget_rule.fit(X, y))

# A new market has a higher prevalence, which is estimated without its labels.
is_in_market = is_fraud | (rng.random(len(y_new)) < 0.25)
X_market = X_new[is_in_market]
reference = fitted_bagger.predict_proba(simulate_payments(60_000)[0])
estimated_prior = estimate_prior(fitted_bagger.predict_proba(X_market), reference)
actual_prevalence = is_fraud[is_in_market].mean()
print(f"New market: estimated {estimated_prior[0]:.1%}, actual {actual_prevalence:.1%}")
shifted = PriorShiftClassifier(
    FrozenEstimator(fitted_bagger),
    source_prior=dict(zip(cost_rule.classes_, cost_rule.class_prior_, strict=True)),
    target_prior=dict(zip(cost_rule.classes_, estimated_prior, strict=True)),
)
market_rule = MinimumCostClassifier(shifted, costs={"fraud": 20}).fit(X, y)

with tempfile.TemporaryDirectory() as output_directory:
    model_path = Path(output_directory, "model.joblib")
    joblib.dump(market_rule, model_path)
    predictions = joblib.load(model_path).predict(X_market)
print(f"The saved model's alert rate there is {np.mean(predictions == 'fraud'):.1%}")
