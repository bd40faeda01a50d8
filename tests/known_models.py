"""Data whose true class probabilities are known in closed form."""

import numpy as np
import pandas as pd
from scipy.special import expit, rel_entr


def draw_mixture(centres, std_devs, sizes, labels, seed, scale=1):
    """Draw isotropic Gaussian clusters; return X, y and the true posterior."""
    centres, std_devs, sizes, labels = map(np.array, (centres, std_devs, sizes, labels))
    rng = np.random.default_rng(seed)
    cluster = rng.permutation(np.repeat(np.arange(len(sizes)), sizes * scale))
    n_features = centres.shape[1]
    X = centres[cluster] + std_devs[cluster, None] * rng.normal(
        size=(len(cluster), n_features)
    )
    distances = ((X[:, None] - centres) ** 2).sum(axis=2)
    density = sizes / std_devs**n_features * np.exp(-distances / (2 * std_devs**2))
    posterior = density @ np.eye(labels.max() + 1)[labels]
    return X, labels[cluster], posterior / posterior.sum(axis=1, keepdims=True)


def draw_boundary(seed, scale=1):
    """Draw 250 positives and 3,750 overlapping negatives."""
    centres = [(1, 1), (-1, 1), (-1, -1), (0.5, -0.5), (1, -0.5), (0.5, -1), (1, -1)]
    std_devs, sizes = [1] * 3 + [0.5] * 4, [1000] * 3 + [250] * 4
    return draw_mixture(centres, std_devs, sizes, [0, 0, 0, 1, 0, 0, 0], seed, scale)


def draw_three_classes(seed, scale=1):
    """Draw classes of 4,000, 800 and 200 rows; the first has two clusters."""
    centres = [(-1, 0), (1, 1), (1, -1), (0, -0.5)]
    std_devs, sizes = [1, 1, 0.8, 0.5], [2000, 2000, 800, 200]
    return draw_mixture(centres, std_devs, sizes, [0, 0, 1, 2], seed, scale)


def draw_logistic(seed, scale=1, n_rows=20_000, intercept=-5.0):
    """Draw from a logistic model of 3 of 5 features; 2.6% positive by default."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows * scale, 5))
    risk = expit(intercept + X[:, :3] @ [1.5, 1.0, 0.5])
    return X, (rng.random(len(X)) < risk).astype(int), np.c_[1 - risk, risk]


def compute_posterior_errors(model, source, seeds=(0, 1, 2)):
    """Return mean KL divergence, and predicted over true risk of the last class."""
    X_new, _, posterior = source(1000, scale=3)
    results = []
    for seed in seeds:
        X, y, _ = source(seed)
        proba = model.fit(X, y).predict_proba(X_new)
        divergence = rel_entr(posterior, np.maximum(proba, 1e-15)).sum(axis=1).mean()
        results.append((divergence, proba[:, -1].mean() / posterior[:, -1].mean()))
    return np.mean(results, axis=0)


def draw_payments(seed, n_rows):
    """Draw a table with every column type; return X, y and the true risk."""
    rng = np.random.default_rng(seed)
    shop = rng.integers(40, size=n_rows)
    seconds = pd.to_timedelta(rng.integers(60 * 86_400, size=n_rows), "s")
    X = pd.DataFrame(
        {
            "amount": np.where(
                rng.random(n_rows) < 0.05, np.nan, rng.lognormal(4, 1, n_rows)
            ),
            "items": rng.integers(1, 9, n_rows),
            "member": rng.random(n_rows) < 0.5,
            "channel": rng.choice(["store", "web", "phone", None], n_rows),
            "shop": [f"shop {number}" for number in shop],
            "region": pd.Categorical(rng.integers(7, size=n_rows)),
            "at": (pd.Timestamp("2024-03-01", tz="UTC") + seconds).tz_convert(
                "Europe/Paris"
            ),
            "age": pd.to_timedelta(rng.integers(1000, size=n_rows), "D"),
        }
    )
    risk = expit(
        np.log(X["amount"].fillna(50))
        + (X["channel"] == "web")
        + 1.5 * (shop % 5 == 0)
        + (X["at"].dt.hour < 6)
        - X["age"].dt.days / 500
        - 7
    ).to_numpy()
    return X, (rng.random(n_rows) < risk).astype(int), risk


def draw_bursts(seed, first_week, last_week):
    """Return X, y and the risk, with bursts in 3% of 40 shops per three-week period."""
    rng, n_rows = (
        np.random.default_rng([seed, first_week]),
        400 * (last_week - first_week),
    )
    day = rng.integers(7 * first_week, 7 * last_week, n_rows)
    shop, x = rng.integers(40, size=n_rows), rng.normal(size=n_rows)
    is_attacked = np.random.default_rng(seed).random((200, 40)) < 0.03
    risk = expit(x - 4.5 + 4.5 * is_attacked[day // 21, shop])
    dates = pd.Timestamp("2025-01-06") + pd.to_timedelta(day, "D")
    X = pd.DataFrame({"when": dates, "shop": [f"shop {k}" for k in shop], "x": x})
    return X, (rng.random(n_rows) < risk).astype(int), risk


def draw_labelled_table(X, log_odds, rng):
    """Return a table of these columns, labels drawn at these log-odds, and the risk."""
    risk = expit(np.asarray(log_odds))
    return pd.DataFrame(X), (rng.random(len(risk)) < risk).astype(int), risk
