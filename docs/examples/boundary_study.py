"""Under-bagging's effect on a decision boundary. Draws boundary_study.png."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import PowerNorm
from scipy.special import rel_entr
from sklearn.ensemble import RandomForestClassifier

from imbweight import UnderBaggingCalibratedClassifier

CENTRES = np.array(
    [(1, 1), (-1, 1), (-1, -1), (0.5, -0.5), (1, -0.5), (0.5, -1), (1, -1)]
)
STANDARD_DEVIATIONS = np.array([1, 1, 1, 0.5, 0.5, 0.5, 0.5])
SIZES = np.array([1000, 1000, 1000, 250, 250, 250, 250])
POSITIVE_CLUSTER = 3
THRESHOLDS = {"0.5": 0.5, "1/16": 1 / 16}


def generate_data(rng, scale=1):
    cluster = np.repeat(np.arange(len(SIZES)), SIZES * scale)
    noise = rng.normal(size=(len(cluster), 2))
    return CENTRES[cluster] + STANDARD_DEVIATIONS[
        cluster, None
    ] * noise, cluster == POSITIVE_CLUSTER


def compute_true_risk(X):
    distances = ((X[:, None] - CENTRES) ** 2).sum(axis=2)
    density = (
        SIZES
        / STANDARD_DEVIATIONS**2
        * np.exp(-distances / (2 * STANDARD_DEVIATIONS**2))
    )
    return density[:, POSITIVE_CLUSTER] / density.sum(axis=1)


def fit_models(X, y, bags, trees):
    """Return a function from rows to risk for each model."""
    forest = RandomForestClassifier(trees, random_state=0)
    corrected_bags = UnderBaggingCalibratedClassifier(
        forest, bags, calibration="rate_per_member", n_jobs=-1, random_state=0
    ).fit(X, y)
    default = UnderBaggingCalibratedClassifier(random_state=0).fit(X, y)
    forest.fit(X, y)
    return {
        "Plain forest": lambda X: forest.predict_proba(X)[:, 1],
        "Bags, uncorrected": lambda X: np.mean(
            [m.predict(X) for m in corrected_bags.estimators_], axis=0
        ),
        "Bags, each corrected": lambda X: corrected_bags.predict_proba(X)[:, 1],
        "Default bagger": lambda X: default.predict_proba(X)[:, 1],
        "True posterior": compute_true_risk,
    }


def main(bags=100, trees=100, step=0.05):
    rng = np.random.default_rng(0)
    models = fit_models(*generate_data(rng), bags, trees)
    X_test, y_test = generate_data(rng, scale=10)
    truth = compute_true_risk(X_test)
    ticks = np.arange(-4, 4 + step / 2, step)
    grid = np.stack(np.meshgrid(ticks, ticks), axis=-1)

    figure, axes = plt.subplots(
        2, 5, figsize=(13, 6.4), sharex=True, sharey=True, layout="constrained"
    )
    for column, (name, predict) in zip(axes.T, models.items(), strict=True):
        risk = predict(X_test)
        surface = predict(grid.reshape(-1, 2)).reshape(grid.shape[:2])
        clipped = risk.clip(1e-15, 1 - 1e-15)
        divergence = np.mean(
            rel_entr(truth, clipped) + rel_entr(1 - truth, 1 - clipped)
        )
        inflation = risk.mean() / truth.mean()
        print(f"{name}: KL {divergence:.3f}, risk over true {inflation:.2f}")
        for ax, (label, threshold) in zip(column, THRESHOLDS.items(), strict=True):
            flagged = risk > threshold
            errors = (
                f"FP {np.sum(flagged & ~y_test):,}, FN {np.sum(~flagged & y_test):,}"
            )
            print(f"  at {label}: {errors}")
            shading = ax.pcolormesh(
                ticks, ticks, surface, cmap="Blues", norm=PowerNorm(0.5, 0, 1)
            )
            if surface.max() > threshold:
                ax.contour(
                    ticks, ticks, surface, [threshold], colors="#D55E00", linewidths=1.2
                )
            ax.set_title(f"{name}\nat {label}: {errors}", fontsize=10)
            ax.set(xlabel="Feature 1", ylabel="Feature 2", aspect="equal")
            ax.label_outer()
    figure.colorbar(shading, ax=axes, label="Predicted risk", shrink=0.8)
    figure.suptitle(
        f"Decision contours (orange), with false positives and negatives among "
        f"{len(y_test):,} test rows, {y_test.sum():,} of them positive"
    )
    figure.savefig("boundary_study.png", dpi=100)


if __name__ == "__main__":
    main()
