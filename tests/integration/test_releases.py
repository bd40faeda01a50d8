"""Each release's saved models still load, and its manual's programs still run.

The releases are extracted from git history, so no binary model is committed.
"""

import hashlib
import io
import os
import re
import runpy
import subprocess
import sys
import zipfile
from functools import cache, partial
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path

import joblib
import matplotlib.pyplot as plt
import numpy as np
import pytest
import save_models
import sklearn
from numpy.testing import assert_allclose, assert_equal
from sklearn.base import clone

import imbweight as iw

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
# Programs that a later release breaks on purpose, with the error in CHANGELOG.md.
INTENDED_BREAKS = {
    "5251926": dict.fromkeys(["decisions.md", "decisions.py"], "reference must be")
}
OPTIONAL_MODULES = ("catboost", "imblearn", "onnxruntime")


def extract_release(release, directory):
    """Write the files of a commit to `directory`; skip if git history is missing."""
    archive = subprocess.run(
        ["git", "archive", "--format=zip", release], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"git history lacks release {release}; use a full clone")
    with zipfile.ZipFile(io.BytesIO(archive.stdout)) as files:
        files.extractall(directory)


@cache
def save_release_models(release, config):
    """Return the directory of a release's models, cached by script and environment."""
    if not sklearn.__version__.startswith("1.9."):
        pytest.skip("formats 1 to 3 were saved under scikit-learn 1.9")
    versions = sorted(
        f"{package.name} {package.version}" for package in distributions()
    )
    inputs = repr((sys.version, versions, Path(save_models.__file__).read_bytes()))
    key = hashlib.sha256(inputs.encode()).hexdigest()[:16]
    checkout = config.cache.mkdir(f"release-{release}-{key}")
    if not (checkout / "saved").exists():
        extract_release(release, checkout)
        (checkout / "partial").mkdir(exist_ok=True)
        subprocess.run(
            [sys.executable, save_models.__file__, checkout / "partial", release],
            env=os.environ | {"PYTHONPATH": str(checkout)},
            check=True,
        )
        (checkout / "partial").rename(checkout / "saved")
    return checkout / "saved"


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("release", "name"),
    [(r, name) for r in save_models.RELEASES for name in save_models.list_models(r)],
)
def test_saved_model_loads_with_same_outputs(release, name, pytestconfig, tmp_path):
    model_directory = save_release_models(release, pytestconfig)
    model, X, y, expected, package_path = joblib.load(model_directory / name)
    assert Path(package_path).parents[1].name == model_directory.parent.name
    expected_reports = expected.pop("reports", {})

    # A migrated model has the current form, so it survives a second round trip.
    joblib.dump(model, tmp_path / "resaved")
    for loaded in model, joblib.load(tmp_path / "resaved"):
        actual = save_models.collect_outputs(loaded, X)
        for key, value in expected.items():
            if key == "predict_proba":
                # XGBoost's own probabilities are float32.
                is_float32 = "xgboost" in name or name.startswith("default stack")
                assert_allclose(actual[key], value, 1e-4 if is_float32 else 1e-9)
            else:
                assert_equal(actual[key], value, err_msg=key)
        reports = save_models.collect_reports(loaded, X) if expected_reports else {}
        for key, value in expected_reports.items():
            assert_allclose(reports[key], value, 1e-6, 1e-9, err_msg=key)

    has_summary = release not in ("5251926", "aed3f6a")
    if name.startswith(("default", "raw")) and not has_summary:
        for report in iw.describe, partial(iw.drift_report, X=X):
            with pytest.raises(ValueError, match="earlier release"):
                report(model)

    refitted = clone(model).fit(X, y)
    assert vars(refitted).keys() == vars(model).keys()
    # A refit has other bags and the current calibration, so it is only correlated.
    risks = refitted.predict_proba(X)[:, 0], expected["predict_proba"][:, 0]
    assert np.corrcoef(*risks)[0, 1] > 0.5


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("release", save_models.RELEASES)
def test_released_manual_programs_run(release, tmp_path, monkeypatch):
    if missing := [name for name in OPTIONAL_MODULES if find_spec(name) is None]:
        pytest.skip(f"requires {missing}")
    checkout = tmp_path / "release"
    extract_release(release, checkout)
    monkeypatch.chdir(tmp_path)
    failures = {}
    for path in [*checkout.glob("**/*.md"), *checkout.glob("docs/examples/*.py")]:
        try:
            if path.suffix == ".py":
                runpy.run_path(str(path))
            else:
                text = path.read_text("utf-8")
                exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {})
        except ValueError as error:
            failures[path.name] = str(error)
        plt.close("all")
    intended_breaks = INTENDED_BREAKS.get(release, {})
    assert failures.keys() <= intended_breaks.keys(), failures
    for name, message in failures.items():
        assert intended_breaks[name] in message
        assert intended_breaks[name] in (ROOT / "CHANGELOG.md").read_text("utf-8")
