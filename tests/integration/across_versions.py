"""Save default models in one environment, and check their outputs in another.

python across_versions.py save FILE
python across_versions.py load FILE
"""

import sys

import joblib
import numpy as np
import sklearn
import xgboost
from numpy.testing import assert_allclose
from save_models import make_numeric_table, make_raw_table
from scipy import sparse
from scipy.special import expit

import imbweight as iw

MODEL_CLASSES = iw.UnderBaggingCalibratedClassifier, iw.StackedUnderBaggingClassifier


def iter_cases():
    """Yield each model class with a raw table and with a sparse matrix.

    The tables are regenerated, since pandas' pickles depend on its version.
    """
    for model_class in MODEL_CLASSES:
        for n_classes in 2, 3:
            X, y = make_raw_table(n_classes)
            # ONNX does not support time zones.
            yield model_class, X.drop(columns="zoned"), y
            X, y = make_numeric_table(n_classes)
            yield model_class, sparse.csr_array(X.where(X.abs() > 0.5, 0).to_numpy()), y


def save_models(path):
    saved = []
    for model_class, X, y in iter_cases():
        model = model_class(random_state=0).fit(X, y)
        saved.append((model, model.predict_proba(X)))
    joblib.dump(saved, path)


def check_models(path):
    max_error = 0
    cases = zip(joblib.load(path), iter_cases(), strict=True)
    for (model, expected), (_, X, _) in cases:
        for rows in slice(None), slice(1):
            actual = model.predict_proba(X[rows])
            # XGBoost's own probabilities are float32.
            assert_allclose(actual, expected[rows], rtol=1e-5)
            max_error = max(max_error, np.abs(actual - expected[rows]).max())
        if sparse.issparse(X):
            continue
        if len(model.classes_) == 2:
            explanation = iw.explain(model, X[:5])
            risk = expit(explanation.base_values + explanation.values.sum(axis=1))
            assert_allclose(
                risk, expected[:5, model.classes_.tolist().index("bad")], 1e-4
            )
        # `to_onnx` runs the graph, and raises if it differs from `predict_proba`.
        iw.to_onnx(model, X[:50])
        for bagger in getattr(model, "named_estimators_", {"": model}).values():
            features = bagger.encoder_.transform(X[:5])
            proba = bagger.estimators_[0].predict_proba(features)
            assert_allclose(proba.sum(axis=1), 1, rtol=1e-5)
    print(f"Largest difference in probability: {max_error:.0e}")


if __name__ == "__main__":
    command, path = sys.argv[1:]
    print(f"scikit-learn {sklearn.__version__}, XGBoost {xgboost.__version__}")
    {"save": save_models, "load": check_models}[command](path)
