"""Columns are matched by name at prediction time, and rows may be dicts."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from known_models import draw_payments
from models import WRAPPERS, make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

import imbweight as iw

CONVERTERS = {
    "pandas": lambda X: X,
    "polars": lambda X: pl.from_pandas(X.rename(columns=str)),
    "arrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
    "records": lambda X: X.to_dict("records"),
    "columns": lambda X: X.to_dict("list"),
    "record": lambda X: X.to_dict("records")[0],
    "row": lambda X: X.iloc[0],
}


@pytest.mark.parametrize(
    "names", [list("abcde"), [3, 1, 4, 0, 2]], ids=["text", "integers"]
)
@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_predictions_are_invariant_to_column_order_and_container(wrap, names, data):
    X = pd.DataFrame(data[0], columns=names)
    model = wrap().fit(X, data[1])
    expected = model.predict_proba(X[:40])
    extra_name = 9 if isinstance(names[0], int) else "z"
    reordered = X[:40].iloc[:, ::-1].join(X[names[0]].rename(extra_name))
    for name, convert in CONVERTERS.items():
        stringifies_names = isinstance(names[0], int) and name in ("polars", "arrow")
        if stringifies_names and wrap is not make_bagger:
            continue  # The wrapped scikit-learn estimator would warn of the new names.
        actual = model.predict_proba(convert(reordered))
        assert_allclose(actual, expected[: len(actual)], 1e-9, err_msg=name)
        with pytest.raises(ValueError, match="lacks the columns"):
            model.predict(convert(X[:40].iloc[:, 1:]))


@pytest.mark.slow
def test_records_work_in_fit_predict_and_explain():
    X, y, _ = draw_payments(0, 2000)
    costs = {1: lambda X: 1 + X.iloc[:, 1]}
    model = iw.MinimumCostClassifier(make_bagger(), costs=costs).fit(X, y)
    records = X[:50].iloc[:, ::-1].to_dict("records")
    assert_array_equal(model.predict(records), model.predict(X[:50]))
    assert_allclose(
        iw.explain(model, records[0]).values, iw.explain(model, X[:1]).values
    )
    X = X.astype({"region": str}).drop(columns="at")
    fitted = (make_bagger().fit(rows, y) for rows in (X, X.to_dict("records")))
    assert_allclose(*(model.predict_proba(X) for model in fitted))


def test_duplicate_column_name_raises(data):
    X = pd.DataFrame(data[0], columns=list("abcde"))
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        make_bagger().fit(X, data[1]).predict(X[list("aabcde")])


def test_dict_vectorizer_receives_records_unchanged(data):
    records = [{f"word {np.argmax(row)}": 1} for row in data[0]]
    estimator = make_pipeline(DictVectorizer(), LogisticRegression())
    model = iw.MinimumCostClassifier(estimator).fit(records, data[1])
    assert_allclose(
        model.predict_proba(records),
        estimator.fit(records, data[1]).predict_proba(records),
    )


@pytest.mark.parametrize(
    "estimator",
    [LogisticRegression(), DecisionTreeClassifier(), XGBClassifier()],
    ids=type,
)
@pytest.mark.parametrize("wrap", [make_bagger, iw.SampleWeightedClassifier])
def test_estimator_error_names_the_non_numeric_column(wrap, estimator):
    X, y, _ = draw_payments(0, 500)
    with pytest.raises(ValueError, match=r"(?s)\['shop'\] are not numbers.*encoder="):
        wrap(estimator).fit(X[["items", "shop"]].astype({"shop": object}), y)
