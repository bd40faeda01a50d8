"""Measure the effect of class weights on a 5% class. Writes weighting_study.png."""

from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import f1_score, make_scorer
from xgboost import XGBClassifier

from imbweight import compare

POWERS = [0.5, 0.8, 0.9, 1, 1.01, 1.02, 1.04, 1.06, 1.08, 1.1, 1.2, 1.4, 1.6]
BETAS = [0.9, 0.99, 0.999, 0.9999]


def main(rows=10_000, trees=200, rounds=100, powers=POWERS, n_jobs=-1):
    X, y = make_classification(
        rows,
        n_features=3,
        n_informative=2,
        n_redundant=1,
        n_classes=3,
        n_clusters_per_class=1,
        weights=[0.5, 0.45, 0.05],
        class_sep=0.8,
        flip_y=0,
        random_state=42,
    )
    models = {
        "SGD": SGDClassifier(loss="hinge", penalty="l2", max_iter=100, random_state=0),
        "Forest": RandomForestClassifier(trees, random_state=0),
        "XGBoost": XGBClassifier(n_estimators=rounds),
    }
    schemes = [
        {"scheme": "power", "power": powers, "normalize": "one"},
        {"scheme": "ens", "beta": BETAS, "normalize": "one"},
    ]
    minority_f1 = make_scorer(f1_score, labels=[2], average="macro")
    result = compare(models, X, y, schemes=schemes, scoring=minority_f1, n_jobs=n_jobs)
    result.score_name = "F1 of the rare class"

    print(result, end="\n\n")
    print(result.summary()[["weight_ratio", "average_precision"]].round(3).to_string())
    print(result.per_class().round(3).to_string())
    result.plot().figure.savefig("weighting_study.png", dpi=110)


if __name__ == "__main__":
    main()
