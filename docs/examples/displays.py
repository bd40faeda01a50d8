"""Draw reliability.png and tradeoff.png in the current directory."""

import matplotlib.pyplot as plt
from imblearn.ensemble import BalancedRandomForestClassifier
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

from imbweight import (
    ReliabilityDisplay,
    SampleWeightedClassifier,
    TradeoffDisplay,
    UnderBaggingCalibratedClassifier,
)


def main(rows=100_000):
    X, y = make_classification(
        rows,
        12,
        n_informative=6,
        weights=[0.98],
        class_sep=0.7,
        flip_y=0,
        random_state=0,
    )
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.5, random_state=0)
    models = {
        "imbweight's bagger": UnderBaggingCalibratedClassifier(random_state=0),
        "Balanced random forest": BalancedRandomForestClassifier(random_state=0),
        "Logistic regression, balanced weights": SampleWeightedClassifier(),
    }
    figure, ax = plt.subplots(figsize=(6.5, 4.5), layout="constrained")
    for name, model in models.items():
        ReliabilityDisplay.from_estimator(
            model.fit(X, y), X_test, y_test, name=name, ax=ax
        )
    figure.savefig("reliability.png", dpi=110)

    ax = None
    for name in list(models)[:2]:
        ax = TradeoffDisplay.from_estimator(
            models[name], X_test, y_test, costs={1: 20}, name=name, ax=ax
        ).ax_
    ax.figure.savefig("tradeoff.png", dpi=110)


if __name__ == "__main__":
    main()
