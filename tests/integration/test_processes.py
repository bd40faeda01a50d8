"""Imports and compilation in a new Python process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import imbweight

pytestmark = pytest.mark.slow

FIT = """
import sys
import numpy as np
import imbweight
X = np.random.default_rng(0).random((2000, 3))
model = imbweight.UnderBaggingCalibratedClassifier().fit(X, X[:, 0] > 0.9)
"""


def run_python(code, **options):
    process = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, **options
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.split()


def test_import_loads_no_heavy_library():
    loaded = run_python("import sys, imbweight; print(*sys.modules)")
    assert not {"xgboost", "imblearn", "numba", "matplotlib", "shap", "onnx"} & set(
        loaded
    )


def test_numba_loads_for_single_rows_but_not_for_one_small_batch():
    code = """
model.predict_proba(X)
print("numba" in sys.modules)
for row in X[:100]:
    model.predict_proba(row[None])
print("numba" in sys.modules)
"""
    assert run_python(FIT + code) == ["False", "True"]


def test_duplicate_groups_are_independent_of_hash_seed():
    code = """
from imbweight._data import Table, make_target
from imbweight._splitting import find_duplicates
rows = [*range(100)] * 2
target = make_target([n < 9 for n in rows])
print(*find_duplicates(Table([f"text {n}" for n in rows]), target).groups)
"""
    first, second = (
        run_python(code, env=os.environ | {"PYTHONHASHSEED": s}) for s in "12"
    )
    assert first == second


def test_predict_works_without_writable_cache_directory(tmp_path):
    package = shutil.copytree(
        Path(imbweight.__file__).parent,
        tmp_path / "imbweight",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    # A regular file at each cache directory's path is unwritable even for root.
    blocked = package / "_model" / "predictors" / "__pycache__"
    blocked.touch()
    env = os.environ | dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked)
    )
    code = """
flagged = model.predict(np.tile(X, (50, 1)))
print(imbweight.__file__, "numba" in sys.modules, round(flagged.mean(), 1))
"""
    output = run_python(FIT + code, cwd=tmp_path, env=env)
    assert output == [str(package / "__init__.py"), "True", "0.1"]


def test_warm_up_compiles_everything_even_with_corrupt_cache(tmp_path):
    env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    code = """
imbweight.warm_up()
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    flagged = [model.predict(row[None]) for row in X[:200]]
print(len(compiled.buffer), round(np.mean(flagged), 1))
"""
    assert run_python(FIT + code, env=env) == ["0", "0.1"]
    cached = list(tmp_path.rglob("*.nbc"))
    for path in cached:
        path.write_bytes(path.read_bytes()[:100])
    assert cached
    assert run_python(FIT + code, env=env) == ["0", "0.1"]
