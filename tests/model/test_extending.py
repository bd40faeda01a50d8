"""A new step or feature is one class, which prediction, explain and ONNX all use."""

from dataclasses import dataclass

import joblib
import numpy as np
import pytest
from models import make_bagger
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

import imbweight as iw
from imbweight._base import BaseProbabilityClassifier
from imbweight._encoding import encoding
from imbweight._encoding.feature import ColumnFeature, FittedFeature
from imbweight._inspection import explanation
from imbweight._model.fitted_model import FittedModel
from imbweight._model.steps import Step, apply_steps


@dataclass(frozen=True)
class Square(Step, saved_name="test_square"):
    """Doubles the log-odds."""

    def apply(self, values):
        return values**2 / (values**2).sum(axis=0)

    def compute_attribution(self, values):
        return values * 2

    def export(self, graph, values):
        return graph.normalize_rows(graph.Mul(values, values))


@dataclass(frozen=True)
class Magnitude(ColumnFeature, saved_name="test_magnitude"):
    column: int

    @property
    def sources(self):
        return [(self.column,)]

    def get_names(self, columns):
        return [f"|{columns[self.column]}|"]

    def transform(self, rows):
        return np.abs(rows.numbers[:, [self.column]])

    def export(self, graph, numbers):
        return graph.Abs(numbers([self.column]))


class Unlisted(BaseProbabilityClassifier):
    def __init__(self, estimator):
        self.estimator = estimator

    def _fit_estimator(self, data, fitter, rows):
        self.estimator_ = fitter.fit(rows)

    def predict_proba(self, X):
        return apply_steps([Square()], super().predict_proba(X).T)


class Sharpened(Unlisted):
    def _get_model(self):
        return FittedModel(
            inner=self.estimator_, steps=[Square()], rule=self._get_rule()
        )


def assert_outputs_agree(model, X, monkeypatch):
    import onnxruntime

    monkeypatch.setattr(explanation, "_absorb_rounding", lambda values, _: values)
    monkeypatch.setattr(explanation, "make_permutation_explainer", None)
    risk = model.predict_proba(X)[:, 1]
    explanation_values = iw.explain(model, X)
    assert_allclose(
        expit(explanation_values.base_values + explanation_values.values.sum(1)),
        risk,
        1e-5,
    )
    session = onnxruntime.InferenceSession(iw.to_onnx(model, X[:5]).SerializeToString())
    assert_allclose(session.run(None, {"X": X})[1][:, 1], risk, 1e-4)


@pytest.mark.slow
@pytest.mark.requires("onnxruntime")
def test_custom_step_is_explained_and_exported(data, monkeypatch):
    X, y = data
    model = Sharpened(make_bagger(LogisticRegression())).fit(X, y)
    inner = model.estimator_
    X = X[:50]
    assert_allclose(
        *(logit(m.predict_proba(X)) * k for m, k in [(model, 1), (inner, 2)])
    )
    assert_allclose(iw.explain(model, X).values, 2 * iw.explain(inner, X).values)
    assert_outputs_agree(model, X, monkeypatch)


@pytest.mark.slow
@pytest.mark.requires("onnxruntime")
def test_custom_feature_is_saved_explained_and_exported(data, monkeypatch, tmp_path):
    fit_features = encoding.fit_features

    def fit_extended_features(*args, **kwargs):
        return [*fit_features(*args, **kwargs), FittedFeature(Magnitude(4))]

    monkeypatch.setattr(encoding, "fit_features", fit_extended_features)
    X, y = data[0], np.abs(data[0][:, 4]) > 1.7
    linear = [("linear", make_bagger(LogisticRegression()))]
    model = iw.StackedUnderBaggingClassifier(linear, random_state=0).fit(X, y)
    joblib.dump(model, tmp_path / "model")
    model = joblib.load(tmp_path / "model")
    assert np.mean(model.predict(X) == y) > 0.98
    assert np.abs(iw.explain(model, X[:50]).values).mean(axis=0).argmax() == 4
    assert_outputs_agree(model, X[:50], monkeypatch)


@pytest.mark.parametrize(
    "function",
    [iw.explain, pytest.param(iw.to_onnx, marks=pytest.mark.requires("onnxruntime"))],
)
def test_wrapper_without_steps_raises(function, data):
    with pytest.raises(TypeError, match="Unlisted does not list the steps"):
        function(Unlisted(make_bagger()).fit(*data), data[0][:20])
