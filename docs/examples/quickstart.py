"""Search for a weighting, fit the bagger, check its risks, save and reload."""

import tempfile
from pathlib import Path

import joblib
import numpy as np
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from imbweight import (
    SampleWeightedClassifier,
    UnderBaggingCalibratedClassifier,
    scheme_grid,
)

X, y = make_classification(40_000, 12, n_informative=5, weights=[0.98], random_state=0)
X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=0)

# Weights move the decision, so the search needs a score of decisions.
pipeline = Pipeline(
    [("scale", StandardScaler()), ("model", SampleWeightedClassifier())]
)
grid = scheme_grid(y_train, prefix="model__")
search = GridSearchCV(pipeline, grid, scoring="f1").fit(X_train, y_train)
print(f"Best weighting by F1: {search.best_params_}, {search.best_score_:.2f}")

bagger = UnderBaggingCalibratedClassifier(random_state=0).fit(X_train, y_train)
risk = bagger.predict_proba(X_test)[:, 1]
print("\nRows by risk   predicted  observed")
ranked = np.argsort(-risk)
for name, rows in [
    ("top 1%", ranked[:100]),
    ("next 9%", ranked[100:1000]),
    ("the rest", ranked[1000:]),
    ("all", ranked),
]:
    print(f"{name:<14} {risk[rows].mean():>9.1%} {y_test[rows].mean():>9.1%}")

with tempfile.TemporaryDirectory() as directory:
    path = Path(directory, "models.joblib")
    joblib.dump([search, bagger], path)
    is_same = all(
        np.array_equal(loaded.predict_proba(X_test), model.predict_proba(X_test))
        for loaded, model in zip(joblib.load(path), [search, bagger], strict=True)
    )
print(f"\nReloaded models predict the same: {is_same}")
