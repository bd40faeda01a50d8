import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from known_models import draw_payments
from models import WRAPPERS, make_bagger
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from xgboost import XGBClassifier

from imbweight import (
    MinimumCostClassifier,
    PriorShiftClassifier,
    SampleWeightedClassifier,
    StackedUnderBaggingClassifier,
    TargetThresholdClassifier,
    scheme_grid,
)
from imbweight._serialization import (
    FORMAT_KEY,
    FORMAT_VERSION,
    SAVED_TYPES,
    get_saved_fields,
)

COMMON_ATTRIBUTES = "estimator classes_ n_features_in_ feature_names_in_"
# The saved attributes. Changing them after a release requires a migration.
SAVED_FORMAT = {
    "imbweight._sample_weighted.SampleWeightedClassifier": """
        scheme power beta normalize estimator_ class_weight_ weighting_ _uses_codes""",
    "imbweight._under_bagging.UnderBaggingCalibratedClassifier": """
        n_estimators sampling_strategy sampling sampler calibration oob_score n_jobs
        random_state verbose encoder monotonic_cst _model_""",
    "imbweight._minimum_cost.MinimumCostClassifier": """
        costs estimator_ class_prior_ _cost_parsers""",
    "imbweight._target_threshold.TargetThresholdClassifier": """
        metric target confidence pos_label cv estimator_
        pos_label_ threshold_ achieved_ held_out_by_""",
    "imbweight._prior_shift.PriorShiftClassifier": """
        target_prior sampling_rates source_prior estimator_ class_prior_""",
}


def get_class_path(model):
    return f"{type(model).__module__}.{type(model).__name__}"


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_saved_attributes_are_stable(wrap, data):
    X = pd.DataFrame(data[0], columns=list("abcde"))
    y = data[1]
    model = (make_bagger(oob_score=True) if wrap is make_bagger else wrap()).fit(X, y)
    expected = f"{COMMON_ATTRIBUTES} {SAVED_FORMAT[get_class_path(model)]}".split()
    assert set(model.__getstate__()) == {*expected, FORMAT_KEY}

    saved = skops.io.dumps(model)
    types = skops.io.get_untrusted_types(data=saved)
    assert set(types) == {get_class_path(model)}
    loaded = skops.io.loads(saved, trusted=types)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.slow
def test_new_process_predicts_identically(data, tmp_path):
    X = data[0]
    y = np.where(data[1], "yes", "no")
    weighted = SampleWeightedClassifier(XGBClassifier(n_estimators=3))
    pipeline = Pipeline([("scale", StandardScaler()), ("model", weighted)])
    shifted = PriorShiftClassifier(
        make_bagger(sampling="hard"), sampling_rates={"no": 0.5}
    )
    models = [
        GridSearchCV(
            pipeline, scheme_grid(y, prefix="model__"), scoring="f1_macro", cv=2
        ),
        GridSearchCV(
            make_bagger(), {"sampling_strategy": [1, 0.5]}, scoring="roc_auc", cv=2
        ),
        MinimumCostClassifier(shifted, costs={"yes": 9}),
        TargetThresholdClassifier(make_bagger()),
    ]
    joblib.dump(([model.fit(X, y) for model in models], X), tmp_path / "models")
    code = """
import joblib
models, X = joblib.load("models", mmap_mode="r")
joblib.dump([(m.predict(X), m.predict_proba(X)) for m in models], "outputs")
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    outputs = joblib.load(tmp_path / "outputs")
    for model, (labels, proba) in zip(models, outputs, strict=True):
        assert_array_equal(labels, model.predict(X))
        assert_array_equal(proba, model.predict_proba(X))


@pytest.mark.slow
def test_default_stack_saves_only_documented_types():
    X, y, _ = draw_payments(0, 3000)
    model = StackedUnderBaggingClassifier(random_state=0).fit(X, y)
    assert set(model.__getstate__()) == {
        *COMMON_ATTRIBUTES.split()[1:],
        *model.get_params(deep=False),
        "_baggers_",
        "_model_",
        FORMAT_KEY,
    }
    saved = skops.io.dumps(model)
    types = skops.io.get_untrusted_types(data=saved)
    manual = (Path(__file__).parents[2] / "docs" / "shipping.md").read_text("utf-8")
    assert [name for name in types if name not in manual] == []
    assert [name for name in types if not name.startswith("imbweight.")] == []
    loaded = skops.io.loads(saved, trusted=types)
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_saved_type_and_field_names_are_stable():
    actual = [
        " ".join([f"{name}:", *get_saved_fields(saved_type)])
        for name, saved_type in sorted(SAVED_TYPES.items())
        if saved_type.__module__.startswith("imbweight")
    ]
    expected = Path(__file__).with_name("saved_types.txt").read_text("utf-8")
    assert actual == expected.splitlines()


def test_newer_format_raises():
    model = SampleWeightedClassifier()
    state = model.__getstate__() | {FORMAT_KEY: FORMAT_VERSION + 1}
    with pytest.raises(ValueError, match="Upgrade imbweight"):
        model.__setstate__(state)
