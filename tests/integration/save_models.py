"""Save many models and their outputs, using whichever imbweight is importable.

test_releases.py runs this under each release, so a model may use only the names of the
release that it is listed under.
"""

import sys
from functools import partial
from importlib.util import find_spec

import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

import imbweight as iw

# Properties in the current release, so `vars` does not list them.
ENSEMBLE_ATTRIBUTES = (
    "calibration_",
    "calibration_curves_",
    "calibration_intercept_",
    "calibration_slope_",
    "estimators_",
    "estimators_samples_",
    "hard_share_",
    "named_estimators_",
    "oob_decision_function_",
    "oob_roc_auc_",
    "sampling_rates_",
    "weights_",
)


def make_numeric_table(n_classes, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(1500, 4)), columns=list("abcd"))
    level = np.digitize(X["a"] + X["b"] + rng.normal(size=len(X)), [2, 3])
    return X, np.array(["ok", "bad", "worse"])[np.minimum(level, n_classes - 1)]


def make_raw_table(n_classes):
    """The same rows, with text, categories, dates, durations and missing values."""
    X, y = make_numeric_table(n_classes)
    rng = np.random.default_rng(1)
    at = pd.Timestamp("2023-01-01") + pd.to_timedelta(rng.random(len(X)) * 900, "D")
    table = X.assign(
        a=[f"shop {round(6 * value)}" for value in X["a"]],
        c=X["c"].mask(X["c"] > 1),
        d=X["d"] + 1e10,
        channel=rng.choice(["web", "shop", None], len(X)),
        region=pd.Categorical(rng.integers(7, size=len(X))),
        at=at.round("s"),
        zoned=at.round("s").tz_localize("UTC").tz_convert("Europe/Paris"),
        day=at.strftime("%Y-%m-%d"),
        age=pd.to_timedelta(rng.integers(999, size=len(X)), "D"),
        amount=rng.lognormal(2, size=len(X)),
    )
    return table, y


def make_bagger(estimator=None, n_estimators=10, **params):
    return iw.UnderBaggingCalibratedClassifier(
        estimator, n_estimators, random_state=0, **params
    )


def make_format_1_models():
    xgboost = XGBClassifier(n_estimators=5)
    weighted = Pipeline(
        [("scale", StandardScaler()), ("model", iw.SampleWeightedClassifier())]
    )
    shifted = iw.PriorShiftClassifier(make_bagger(), sampling_rates={"ok": 0.5})
    models = {
        "default": make_bagger(oob_score=True),
        "hard": make_bagger(None, 20, sampling="hard", sampling_strategy=0.5),
        "rate": make_bagger(calibration="rate"),
        "rate_per_member": make_bagger(calibration="rate_per_member"),
        "none": make_bagger(calibration="none"),
        "four members": make_bagger(LogisticRegression(), 4),
        "margins": make_bagger(LinearSVC()),
        "logistic": make_bagger(LogisticRegression()),
        "forests": make_bagger(RandomForestClassifier(3)),
        "xgboost": make_bagger(xgboost),
        "weighted": iw.SampleWeightedClassifier(scheme="ens", beta=0.99),
        "weighted xgboost": iw.SampleWeightedClassifier(xgboost),
        "resampled": iw.SampleWeightedClassifier(KNeighborsClassifier()),
        "nested": iw.MinimumCostClassifier(shifted, costs={"bad": 9}),
        "search": GridSearchCV(
            weighted,
            iw.scheme_grid(make_numeric_table(2)[1], prefix="model__"),
            scoring="f1_macro",
            cv=2,
        ),
    }
    if find_spec("imblearn"):
        from imblearn.under_sampling import NearMiss

        models["sampler"] = make_bagger(sampler=NearMiss())
    binary = {
        "threshold": iw.TargetThresholdClassifier(make_bagger(), target=0.7),
        "frozen": iw.TargetThresholdClassifier(
            FrozenEstimator(make_bagger().fit(*make_numeric_table(2, seed=1))),
            metric="alert_rate",
            target=0.1,
        ),
        "shift": iw.PriorShiftClassifier(
            LogisticRegression(), target_prior={"ok": 0.7, "bad": 0.3}
        ),
    }
    return cross_with_class_counts(models, binary, make_numeric_table)


def make_format_2_models():
    def make_stack(*baggers):
        named = [(f"b{number}", b) for number, b in enumerate(baggers)]
        return iw.StackedUnderBaggingClassifier(named or None, random_state=0)

    # Release 0.2.0 passes raw columns if enable_categorical is True, now the default.
    booster = make_bagger(XGBClassifier(n_estimators=5, enable_categorical=False), 5)
    linear = make_bagger(LogisticRegression(), 5)
    by_name = make_column_transformer(("passthrough", ["b"]))
    numeric_models = {
        "default stack": make_stack(),
        "stack of margins": make_stack(make_bagger(LinearSVC(), 5), make_bagger()),
    }
    guarantee = iw.TargetThresholdClassifier(make_bagger(), target=0.7, confidence=0.9)
    table_models = {
        "raw table": make_bagger(None, 20, oob_score=True),
        "raw table, rate": make_bagger(calibration="rate"),
        "raw stack": make_stack(make_bagger(), booster, linear),
        "part raw stack": make_stack(
            make_bagger(make_pipeline(by_name, LogisticRegression()), 5), linear
        ),
        "row costs": iw.MinimumCostClassifier(make_bagger(), costs={"bad": "amount"}),
    }
    return cross_with_class_counts(
        numeric_models, {"guarantee": guarantee}, make_numeric_table
    ) | cross_with_class_counts(
        table_models, {"raw guarantee": clone(guarantee)}, make_raw_table
    )


def make_text_table(n_classes):
    """Add free text, an interaction, a ratio, and numbers and dates written as text."""
    X, y = make_raw_table(n_classes)
    rng = np.random.default_rng(2)
    is_event = y != "ok"
    left = rng.integers(4, size=len(X))
    right = np.where(is_event, left, (left + rng.integers(1, 4, len(X))) % 4)
    right = np.where(rng.random(len(X)) < 0.7, right, rng.integers(4, size=len(X)))
    limit = rng.lognormal(8, 1.5, len(X))
    topics = np.where(is_event & (rng.random(len(X)) < 0.6), "late fee", "new card")
    table = X.assign(
        note=[f"call {i % 97} about the {t}, ref r{i}" for i, t in enumerate(topics)],
        left=[f"left {value}" for value in left],
        right=[f"right {value}" for value in right],
        limit=limit,
        balance=limit * rng.lognormal(0.3 * is_event, 0.2),
        price=[f"${value:,.2f}" for value in 100 * X["amount"]],
        rate=[f"{value:.1f}%".replace(".", ",") for value in X["amount"]],
        opened=X["at"].dt.strftime("%d/%m/%Y"),
        months=np.where(X["c"].isna(), "never", rng.integers(99, size=len(X))),
        score=np.where(X["b"] > 1, -999, rng.normal(600, 50, len(X)).round()),
    )
    return table, y


def make_format_3_models():
    make_stack = partial(iw.StackedUnderBaggingClassifier, random_state=0)
    weighted = iw.SampleWeightedClassifier(XGBClassifier(n_estimators=5))
    encoder = iw.TableEncoder(kinds={"region": "category"}, combinations=False)
    models = {
        "text table": make_bagger(None, 20, oob_score=True),
        "text table, stack": make_stack(),
        "text table, own encoder": make_bagger(
            LogisticRegression(), 5, encoder=encoder
        ),
        "encoder pipeline": make_pipeline(iw.TableEncoder(), weighted),
    }
    constrained = {
        "constrained": make_bagger(monotonic_cst={"b": 1, "price": -1}),
        "constrained stack": make_stack(monotonic_cst={"b": 1}),
    }
    return cross_with_class_counts(models, constrained, make_text_table)


def cross_with_class_counts(models, binary, make_data):
    return {
        f"{name}, {n_classes} classes": (model, partial(make_data, n_classes))
        for n_classes, models in {2: models | binary, 3: models}.items()
        for name, model in models.items()
    }


# A release's commit, and the models that it was the first to be able to save.
RELEASES = {
    "5251926": make_format_1_models,
    "aed3f6a": make_format_2_models,
    "b536b16": make_format_3_models,
}


def list_models(release):
    """Return {name: (unfitted model, data function)} for all that it can save."""
    models = {}
    for commit, added in RELEASES.items():
        models |= added()
        if commit == release:
            return models


def collect_outputs(model, X):
    """Return a model's predictions, and its parameters and plain-data attributes."""
    outputs = {name: getattr(model, name)(X) for name in ("predict", "predict_proba")}
    plain_types = np.ndarray | np.number | int | float | str | dict | None
    for name in {*vars(model), *ENSEMBLE_ATTRIBUTES}:
        is_ignored = name.startswith("_") or name in ("cv_results_", "refit_time_")
        if is_ignored or not hasattr(model, name):
            continue
        value = getattr(model, name)
        if name == "estimators_":
            outputs[name] = len(value)
        elif name == "named_estimators_":
            outputs[name] = {k: b.predict_proba(X).round(4) for k, b in value.items()}
        elif name == "estimators_samples_":
            outputs[name] = np.concatenate(value)
        elif isinstance(value, plain_types):
            outputs[name] = value
    return outputs


def collect_reports(model, X):
    """Return the figures of `describe` and `drift_report`, and the feature names."""
    description = iw.describe(model)
    return {
        "counts": (description.n_rows, description.n_events),
        "scores": description.scores.to_numpy(float),
        "importances": model.feature_importances_,
        "features": model.encoder_.transform(X),
        "drift": iw.drift_report(model, X[:400])["psi"].to_numpy(float),
    }


def save_models(output_directory, release):
    for name, (model, make_data) in list_models(release).items():
        X, y = make_data()
        outputs = collect_outputs(model.fit(X, y), X)
        if name.startswith("text table"):
            outputs["reports"] = collect_reports(model, X)
        joblib.dump((model, X, y, outputs, iw.__file__), f"{output_directory}/{name}")


if __name__ == "__main__":
    save_models(*sys.argv[1:])
