import os
from importlib.util import find_spec

import matplotlib
import numpy as np
import pytest
import sklearn
from hypothesis import settings
from known_models import draw_logistic

# The xdist workers inherit this, and each uses one core.
os.environ |= dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
matplotlib.use("agg")
settings.register_profile(
    "quick", derandomize=True, max_examples=30, deadline=None, database=None
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    for item in items:
        module_names = [n for mark in item.iter_markers("requires") for n in mark.args]
        # A doctest cannot have a marker.
        if item.name.startswith("imbweight._onnx."):
            module_names.append("onnxruntime")
        for module_name in module_names:
            if find_spec(module_name) is None:
                item.add_marker(pytest.mark.skip(reason=f"requires {module_name}"))


@pytest.fixture
def data():
    """1,500 rows, about 10% positive. Read-only, so that no test can change them."""
    X, y, _ = draw_logistic(0, n_rows=1500, intercept=-3.2)
    X.flags.writeable = y.flags.writeable = False
    return X, y


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[False, True], ids=["routing off", "routing on"])
def routing(request):
    with sklearn.config_context(enable_metadata_routing=request.param):
        yield request.param


@pytest.fixture(scope="session")
def cluster():
    """Two worker processes on loopback."""
    from distributed import LocalCluster

    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=2, **options) as cluster:
        yield cluster
