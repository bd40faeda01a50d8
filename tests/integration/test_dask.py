import pickle

import joblib
import numpy as np
import pytest
from distributed import Client
from models import Recorder, make_bagger
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression

from imbweight._ensemble import parallel_fit


@pytest.fixture
def client(cluster):
    with Client(cluster) as client:
        yield client


@pytest.mark.slow
@pytest.mark.parametrize(
    "params", [{}, {"sampling": "hard"}, {"estimator": LogisticRegression()}], ids=str
)
def test_cluster_fit_equals_local_fit(client, params, data):
    X, y = data
    initial_task_count = len(client.get_task_stream())
    with joblib.parallel_config(backend="dask"):
        model = make_bagger(n_jobs=-1, **params).fit(X, y)
        proba = model.predict_proba(X)
    assert len(client.get_task_stream()) > initial_task_count
    assert_allclose(proba, make_bagger(**params).fit(X, y).predict_proba(X), rtol=1e-12)


def test_task_size_is_independent_of_row_count(monkeypatch, rng):
    task_sizes = []

    class RecordingParallel(parallel_fit.Parallel):
        def __call__(self, tasks):
            tasks = list(tasks)
            task_sizes.extend(
                len(pickle.dumps((f.function, args))) for f, args, _ in tasks
            )
            return super().__call__(tasks)

    monkeypatch.setattr(parallel_fit, "Parallel", RecordingParallel)
    X, y = rng.random((200_000, 5)), np.arange(200_000) < 50
    make_bagger(Recorder()).fit(X, y, X[:, 0], groups=np.arange(len(y)), extra=X[:, 1])
    assert 0 < sum(task_sizes) < len(y)
