import pandas as pd
import pytest
import xgboost
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils import estimator_checks as checks
from sklearn.utils.estimator_checks import (
    parametrize_with_checks,
)
from sklearn.utils.validation import has_fit_parameter
from xgboost import XGBClassifier

from imbweight import (
    MinimumCostClassifier,
    PriorShiftClassifier,
    SampleWeightedClassifier,
    StackedUnderBaggingClassifier,
    TableEncoder,
    TargetThresholdClassifier,
    UnderBaggingCalibratedClassifier,
)

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

ESTIMATORS = [
    SampleWeightedClassifier(),
    SampleWeightedClassifier(RidgeClassifier(solver="lsqr", tol=1e-12), scheme="isns"),
    SampleWeightedClassifier(GaussianNB(), scheme="ens"),
    SampleWeightedClassifier(KNeighborsClassifier(3)),
    SampleWeightedClassifier(LinearDiscriminantAnalysis()),
    UnderBaggingCalibratedClassifier(n_estimators=20),
    UnderBaggingCalibratedClassifier(GaussianNB(), 5, encoder=TableEncoder()),
    UnderBaggingCalibratedClassifier(LogisticRegression(), 5),
    UnderBaggingCalibratedClassifier(GaussianNB(), 5, calibration="rate_per_member"),
    UnderBaggingCalibratedClassifier(RandomForestClassifier(3), 5, calibration="rate"),
    UnderBaggingCalibratedClassifier(XGBClassifier(n_estimators=5), 5),
    SampleWeightedClassifier(XGBClassifier(n_estimators=5)),
    # The default stack, with fewer members and rounds.
    StackedUnderBaggingClassifier(
        {f"{name}__n_estimators": 5 for name in ("boosters", "linear")}
        | {"trees__n_estimators": 10, "boosters__estimator__n_estimators": 5}
    ),
    StackedUnderBaggingClassifier(
        [
            ("trees", UnderBaggingCalibratedClassifier(n_estimators=10)),
            ("bayes", UnderBaggingCalibratedClassifier(GaussianNB(), 5)),
        ]
    ),
    MinimumCostClassifier(LogisticRegression()),
    PriorShiftClassifier(LogisticRegression()),
    TargetThresholdClassifier(LogisticRegression()),
    TableEncoder(),
]


def get_expected_failures(estimator):
    failures = {}
    if isinstance(
        estimator, UnderBaggingCalibratedClassifier | StackedUnderBaggingClassifier
    ):
        reason = "A bag draws a weighted row at most once, but may draw each repeat."
    elif isinstance(estimator, TableEncoder):
        reason = "The scales are measured on the rows, whatever their weights."
    elif isinstance(estimator, TargetThresholdClassifier):
        # scikit-learn also exempts its threshold meta-estimators from this check.
        failures = {"check_classifiers_train": "The threshold is not 0.5."}
        reason = "Repeating rows changes the folds."
    elif not has_fit_parameter(estimator._get_estimator(), "sample_weight"):
        reason = "Resampling keeps the number of rows, which repeating them does not."
    elif (
        isinstance(estimator._get_estimator(), XGBClassifier)
        and xgboost.__version__ < "3"
    ):
        reason = "The two fits differ by float32 rounding, which the check forbids."
    else:
        return {}
    return failures | {
        "check_sample_weight_equivalence_on_dense_data": reason,
        "check_sample_weight_equivalence_on_sparse_data": reason,
    }


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=get_expected_failures)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_columns_are_matched_by_name(estimator, data):
    # scikit-learn's check expects an error for reordered columns, which we accept.
    X, y = pd.DataFrame(data[0][:300], columns=list("abcde")), data[1][:300]
    model = clone(estimator).fit(X, y)
    assert model.feature_names_in_.tolist() == list(X)
    methods = "transform", "predict", "predict_proba", "decision_function"
    for method in (getattr(model, name) for name in methods if hasattr(model, name)):
        assert_array_equal(method(X.assign(f="extra").iloc[:, ::-1]), method(X))
        with pytest.raises(ValueError, match=r"lacks the columns \['c'\]"):
            method(X.drop(columns="c"))
        with pytest.warns(UserWarning, match="does not have valid feature names"):
            method(X.to_numpy())


@pytest.mark.parametrize(
    "check",
    [
        checks.check_set_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
    ],
)
def test_encoder_passes_output_checks(check):
    check("TableEncoder", TableEncoder())
