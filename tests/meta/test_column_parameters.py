"""Boosters that refer to columns, by a parameter or by the category dtype."""

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from models import LEARNERS, WRAPPERS, make_bagger
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier
from xgboost import XGBClassifier

from imbweight import TableEncoder


def make_lightgbm(**params):
    return LGBMClassifier(n_estimators=3, n_jobs=1, verbose=-1, **params)


@pytest.fixture
def table(data):
    X, _ = data
    # The categories are not sorted, so a code differs from its alphabetical rank.
    kinds = pd.cut(X[:, 0], [-np.inf, 0, 1, np.inf], labels=["low", "mid", "high"])
    return pd.DataFrame({"kind": kinds.as_unordered(), "x": X[:, 1]})


@pytest.mark.parametrize(
    ("params", "fit_params"),
    [
        ({"cat_feature": [0]}, {}),
        ({"mc": [0, 1]}, {}),
        ({}, {"categorical_feature": [0]}),
    ],
    ids=str,
)
def test_lightgbm_column_parameter_with_an_encoder_raises(
    params, fit_params, table, data
):
    (name,) = params | fit_params
    model = make_bagger(make_lightgbm(**params), 5, encoder=TableEncoder())
    with pytest.raises(ValueError, match=f"{name} refers to columns"):
        model.fit(table, data[1], **fit_params)


@pytest.mark.requires("catboost")
def test_catboost_ignored_features_with_an_encoder_raises(table, data):
    from catboost import CatBoostClassifier

    model = make_bagger(
        CatBoostClassifier(ignored_features=[0]), 5, encoder=TableEncoder()
    )
    with pytest.raises(ValueError, match="ignored_features refers to columns"):
        model.fit(table, data[1])


def test_constraint_alias_with_monotonic_cst_raises(data):
    model = make_bagger(make_lightgbm(mc=[1, 0, 0, 0, 0]), 5, monotonic_cst={1: 1})
    with pytest.raises(ValueError, match="mc refers to columns"):
        model.fit(*data)


@pytest.mark.parametrize(
    "wrap", [*LEARNERS.values(), WRAPPERS["cost"]], ids=[*LEARNERS, "cost"]
)
@pytest.mark.parametrize(
    "booster",
    [
        XGBClassifier(n_estimators=3, enable_categorical=True),
        make_lightgbm(min_data_per_group=5),
        HistGradientBoostingClassifier(max_iter=3),
    ],
    ids=lambda booster: type(booster).__name__,
)
def test_dict_record_scores_as_its_row_with_a_category_column(
    wrap, booster, table, data
):
    model = wrap(booster).fit(table, data[1])
    rows = table.groupby("kind").head(1).assign(x=0.5).reset_index(drop=True)
    rows = rows.reindex(range(4)).fillna({"x": 0.5})
    records = rows.astype(object).where(rows.notna(), None).to_dict("records")
    expected = model.predict_proba(rows)
    assert len(set(expected[:, 1])) > 1
    assert_allclose([model.predict_proba(record)[0] for record in records], expected)
