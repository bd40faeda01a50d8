"""A word that recurs among numbers is encoded as a separate category."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from models import make_bagger
from numpy.testing import assert_allclose

RISKS = {"never": 0.01, "in arrears": 0.35, None: 0.12, "30": 0.05}


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    kinds = rng.choice(4, 12_000, p=[0.2, 0.1, 0.1, 0.6])
    words = np.array(list(RISKS))[kinds]
    days = np.where(kinds == 3, rng.integers(60, size=12_000).astype(str), words)
    y = rng.random(12_000) < np.array(list(RISKS.values()))[kinds]
    return make_bagger(None, 50).fit(pd.DataFrame({"days": days}), y)


@pytest.fixture
def X_test():
    return pd.DataFrame({"days": list(RISKS)})


def test_each_word_and_missing_values_get_their_own_risk(model, X_test):
    assert model.encoder_.kinds_ == {"days": "number"}
    risk = model.predict_proba(X_test)[:, 1]
    # Each has a standard error of at most 0.014.
    assert_allclose(risk, list(RISKS.values()), atol=0.04)


def test_prediction_is_invariant_to_container_batch_size_and_saving(model, X_test):
    expected = model.predict_proba(X_test)
    large_batch = pl.from_pandas(pd.concat([X_test] * 50))
    assert_allclose(model.predict_proba(large_batch)[:4], expected)
    assert_allclose(model.predict_proba({"days": "in arrears"})[0], expected[1])
    assert_allclose(model.predict_proba(pd.DataFrame({"days": [30.0]}))[0], expected[3])
    assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X_test), expected)


@pytest.mark.filterwarnings("error")
def test_batch_of_one_word_is_not_reported_as_missing(model):
    risk = model.predict_proba(pd.DataFrame({"days": ["in arrears"] * 100}))[:, 1]
    assert risk == pytest.approx(RISKS["in arrears"], abs=0.04)


@pytest.mark.requires("onnxruntime")
def test_onnx_export_distinguishes_the_words(model, X_test):
    from imbweight import to_onnx

    # `to_onnx` raises unless the graph reproduces the probabilities of these rows.
    assert len(to_onnx(model, X_test).graph.input) == 2
