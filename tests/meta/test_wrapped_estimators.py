"""How the meta-estimators validate and fit third-party estimators."""

import joblib
import numpy as np
import pytest
from lightgbm import LGBMClassifier, early_stopping
from models import (
    LEARNERS,
    WRAPPERS,
    Recorder,
    UnweightedRecorder,
    get_fitted_row_indices,
    make_bagger,
    prepend_row_indices,
)
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.calibration import CalibratedClassifierCV
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    AdaBoostClassifier,
    BaggingClassifier,
    StackingClassifier,
    VotingClassifier,
)
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifierCV
from sklearn.metrics import average_precision_score
from sklearn.model_selection import (
    GridSearchCV,
    RandomizedSearchCV,
    TunedThresholdClassifierCV,
    cross_validate,
)
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import has_fit_parameter
from xgboost import XGBClassifier

from imbweight import SampleWeightedClassifier, class_weights, sample_weights

parametrize_wrappers = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
parametrize_learners = pytest.mark.parametrize("wrap", LEARNERS.values(), ids=LEARNERS)
BALANCED = LogisticRegression(class_weight="balanced")


def test_ins_equals_balanced(data):
    model = SampleWeightedClassifier().fit(*data)
    expected = LogisticRegression(class_weight="balanced").fit(*data)
    assert_allclose(model.coef_, expected.coef_)
    assert_allclose(model.intercept_, expected.intercept_)
    for method in "predict_proba", "predict_log_proba", "decision_function":
        assert_allclose(
            getattr(model, method)(data[0]), getattr(expected, method)(data[0])
        )
    assert not hasattr(model, "feature_importances_")


def test_beta_search_fits_ens_with_each_beta(data):
    X, y = data
    betas = [0.9, 0.999, 0.99999]

    def get_minority_weight(model, X, y):
        return model.class_weight_[1]

    rows = np.arange(len(y))
    search = GridSearchCV(
        SampleWeightedClassifier(),
        {"beta": betas},
        scoring=get_minority_weight,
        cv=[(rows, rows)],
    )
    expected = [class_weights(y, "ens", beta=beta)[1] for beta in betas]
    assert_allclose(search.fit(X, y).cv_results_["mean_test_score"], expected)


@pytest.mark.filterwarnings("error")
def test_full_grid_of_scheme_power_and_beta_fits(data):
    grid = {"scheme": ["ins", "power", "ens"], "power": [0.5], "beta": [0.9, 0.999]}
    search = GridSearchCV(SampleWeightedClassifier(), grid, cv=2, error_score="raise")
    scores = search.fit(*data).cv_results_["mean_test_score"]
    # Only "ens" depends on beta.
    assert len(set(scores)) == 4


def test_set_params_reaches_the_default_estimator(data):
    model = SampleWeightedClassifier().set_params(estimator__fit_intercept=False)
    expected = LogisticRegression(fit_intercept=False, class_weight="balanced").fit(
        *data
    )
    assert_allclose(model.fit(*data).coef_, expected.coef_)
    assert SampleWeightedClassifier().fit(*data).estimator_.fit_intercept


def test_unrequested_weights_do_not_reach_a_scaler(data, routing, rng):
    X, y = data
    weights = rng.random(len(y))
    pipeline = make_pipeline(StandardScaler(), LogisticRegression())
    fitted = SampleWeightedClassifier(pipeline).fit(X, y, weights).estimator_
    assert_allclose(fitted[0].mean_, X.mean(axis=0))


def test_scheme_none_passes_no_weights(data):
    model = SampleWeightedClassifier(Recorder(), scheme="none").fit(*data)
    assert model.estimator_.weights_ is None


def test_nested_pipeline_weights_only_the_last_step(data, routing):
    X, y = data
    estimator = make_pipeline(
        StandardScaler(), make_pipeline(StandardScaler(), Recorder())
    )
    fitted = SampleWeightedClassifier(estimator).fit(X, y).estimator_
    assert_allclose(fitted[0].mean_, X.mean(axis=0))
    assert_allclose(fitted[1][0].mean_, 0, atol=1e-12)
    assert_allclose(fitted[1][1].weights_, sample_weights(y))


def test_requesting_scaler_receives_only_user_weights(data, rng):
    X, y = data
    user_weights = rng.random(len(y))
    with config_context(enable_metadata_routing=True):
        estimator = make_pipeline(
            StandardScaler().set_fit_request(sample_weight=True), Recorder()
        )
        fitted = (
            SampleWeightedClassifier(estimator)
            .fit(X, y, sample_weight=user_weights)
            .estimator_
        )
    assert_allclose(fitted[0].mean_, np.average(X, axis=0, weights=user_weights))
    assert_allclose(fitted[1].weights_, sample_weights(y, sample_weight=user_weights))


def test_search_routes_weights_if_only_the_wrapper_requests_them(data, rng):
    X, y = data
    user_weights = rng.random(len(y))
    with config_context(enable_metadata_routing=True):
        model = SampleWeightedClassifier(make_pipeline(StandardScaler(), Recorder()))
        model.set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        search = GridSearchCV(model, {"scheme": ["ins"]}).fit(
            X, y, sample_weight=user_weights
        )
    received_weights = search.best_estimator_.estimator_[-1].weights_
    assert_allclose(received_weights, sample_weights(y, sample_weight=user_weights))


def test_weights_reach_every_voter_and_every_one_vs_rest_model(data, routing):
    X, y = data
    voters = [("a", Recorder()), ("b", make_pipeline(StandardScaler(), Recorder()))]
    vote = SampleWeightedClassifier(VotingClassifier(voters)).fit(X, y).estimator_
    one_vs_rest = (
        SampleWeightedClassifier(OneVsRestClassifier(Recorder())).fit(X, y).estimator_
    )
    for learner in (
        vote.estimators_[0],
        vote.estimators_[1][-1],
        *one_vs_rest.estimators_,
    ):
        assert_allclose(learner.weights_, sample_weights(y))


@pytest.mark.parametrize(
    "estimator",
    [
        AdaBoostClassifier(n_estimators=10),
        make_pipeline(StandardScaler(), AdaBoostClassifier(n_estimators=10)),
        BaggingClassifier(LogisticRegression(), random_state=0),
        LinearDiscriminantAnalysis(),
        OneVsRestClassifier(LinearDiscriminantAnalysis()),
        VotingClassifier([("a", GaussianNB()), ("b", LinearDiscriminantAnalysis())]),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_class_weights_raise_recall_for_any_estimator(estimator, data, routing):
    X, y = data
    recall = SampleWeightedClassifier(estimator).fit(X, y).predict(X)[y == 1].mean()
    assert recall > 0.7


def test_resampling_replaces_weights_and_aligns_fit_params(data):
    X, y = data
    model = SampleWeightedClassifier(UnweightedRecorder()).fit(
        prepend_row_indices(X), y, extra=X[:, 0]
    )
    rows = get_fitted_row_indices(model.estimator_)
    assert model.weighting_ == "resample"
    assert_array_equal(np.bincount(model.estimator_.y_), [750, 750])
    assert_array_equal(model.estimator_.extra_, X[rows, 0])
    assert np.abs(np.bincount(rows, minlength=len(y)) - sample_weights(y)).max() < 1


@pytest.mark.parametrize(
    "estimator",
    [
        GridSearchCV(LogisticRegression(), {"C": [1]}),
        StackingClassifier([("a", LogisticRegression())]),
        make_pipeline(StandardScaler(), CalibratedClassifierCV()),
        TunedThresholdClassifierCV(LogisticRegression()),
        BaggingClassifier(RidgeClassifierCV()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_cross_validating_estimator_raises(estimator, data):
    with pytest.raises(ValueError, match="Move SampleWeightedClassifier inside"):
        SampleWeightedClassifier(estimator).fit(*data)


@parametrize_learners
@pytest.mark.parametrize(
    ("estimator", "parameter"),
    [
        (BALANCED, "estimator__class_weight"),
        (LogisticRegression(class_weight={1: 5}), "class_weight"),
        (Pipeline([("last", BaggingClassifier(BALANCED))]), "last__estimator__class_w"),
        (VotingClassifier([("a", BALANCED)], voting="soft"), "a__class_weight"),
        (XGBClassifier(scale_pos_weight=9), "scale_pos_weight"),
        (LGBMClassifier(is_unbalance=True), "is_unbalance"),
        (LGBMClassifier(unbalanced_sets=True), "unbalanced_sets"),
        (GaussianNB(priors=np.array([0.5, 0.5])), "priors"),
        (SampleWeightedClassifier(), "scheme"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_rebalancing_estimator_raises(wrap, estimator, parameter, data):
    with pytest.raises(ValueError, match=f"already rebalances.*{parameter}"):
        wrap(estimator).fit(*data)


@pytest.mark.parametrize("search", [GridSearchCV, RandomizedSearchCV])
def test_rebalancing_in_search_space_raises(search, data):
    estimator = search(LogisticRegression(), {"class_weight": [None, "balanced"]})
    with pytest.raises(ValueError, match="class_weight"):
        make_bagger(estimator).fit(*data)


@parametrize_learners
def test_neutral_weight_parameters_are_accepted(wrap, data):
    for estimator in (
        XGBClassifier(n_estimators=2, scale_pos_weight=1),
        make_pipeline(SelectFromModel(BALANCED), LogisticRegression()),
    ):
        assert wrap(estimator).fit(*data).predict_proba(data[0])[:, 1].std() > 0


@parametrize_learners
def test_frozen_estimator_or_regressor_raises(wrap, data):
    with pytest.raises(TypeError, match="FrozenEstimator"):
        wrap(FrozenEstimator(LogisticRegression().fit(*data))).fit(*data)
    with pytest.raises(TypeError, match="classifier"):
        wrap(LinearRegression()).fit(*data)


class EvalRecorder(XGBClassifier):
    def fit(self, X, y, sample_weight=None, eval_set=None, sample_weight_eval_set=None):
        self.eval_params_ = eval_set, sample_weight_eval_set
        return super().fit(
            X,
            y,
            sample_weight=sample_weight,
            eval_set=eval_set,
            sample_weight_eval_set=sample_weight_eval_set,
            verbose=False,
        )


def get_fitted_estimators(model):
    return getattr(model, "estimators_", None) or [model.estimator_]


@parametrize_learners
@pytest.mark.parametrize("in_pipeline", [False, True])
def test_eval_set_is_encoded_and_weighted_but_not_sliced(
    wrap, in_pipeline, data, routing
):
    X, y = data
    labels = np.where(y, "yes", "no")
    estimator = EvalRecorder(n_estimators=300, early_stopping_rounds=5)
    if routing:
        estimator.set_fit_request(eval_set=True)
    key = "last__eval_set" if in_pipeline and not routing else "eval_set"
    model = wrap(Pipeline([("last", estimator)]) if in_pipeline else estimator)
    # With as many evaluation rows as training rows, they could be sliced by mistake.
    model.fit(X[:750], labels[:750], **{key: [(X[750:], labels[750:])]})
    fitted = get_fitted_estimators(model)[0]
    booster = fitted[-1] if in_pipeline else fitted
    [(X_eval, y_eval)], [weights] = booster.eval_params_
    assert_array_equal(X_eval, X[750:])
    assert_array_equal(y_eval, y[750:])
    ratio = weights[y_eval == 1][0] / weights[y_eval == 0][0]
    assert ratio == pytest.approx((1 - y[:750].mean()) / y[:750].mean())
    assert booster.best_iteration < 30


@parametrize_learners
def test_user_evaluation_weights_take_precedence(wrap, data):
    X, y = data
    user_weights = [np.ones(len(y))]
    model = wrap(EvalRecorder(n_estimators=2))
    model.fit(X, y, eval_set=[(X, y)], sample_weight_eval_set=user_weights)
    assert_array_equal(get_fitted_estimators(model)[0].eval_params_[1], user_weights)


@parametrize_learners
def test_lightgbm_stops_on_the_balanced_loss(wrap, data):
    X, y = data
    labels = np.where(y, "yes", "no")
    evaluation = {"eval_set": (X[1000:], labels[1000:])}
    if has_fit_parameter(LGBMClassifier(), "eval_X"):
        evaluation = {"eval_X": X[1000:], "eval_y": labels[1000:]}
    model = wrap(LGBMClassifier(n_estimators=300, n_jobs=1, verbose=-1))
    model.fit(X[:1000], labels[:1000], callbacks=[early_stopping(5)], **evaluation)
    for booster in get_fitted_estimators(model):
        eval_weights = np.where(
            y[1000:], 1 / y[:1000].mean(), 1 / (1 - y[:1000].mean())
        )
        losses = -np.log(booster.predict_proba(X[1000:])[np.arange(500), y[1000:]])
        (best_loss,) = booster.best_score_["valid_0"].values()
        assert best_loss == pytest.approx(
            np.average(losses, weights=eval_weights), rel=1e-5
        )
        assert booster.best_iteration_ < 100


def test_cross_validation_scores_are_unweighted(data, routing):
    X, y = data
    result = cross_validate(
        SampleWeightedClassifier(),
        X,
        y,
        scoring="average_precision",
        return_estimator=True,
        return_indices=True,
        params={},
    )
    test = result["indices"]["test"][0]
    risk = result["estimator"][0].decision_function(X[test])
    assert result["test_score"][0] == average_precision_score(y[test], risk)


@parametrize_wrappers
def test_fit_does_not_modify_its_arguments(wrap, data, routing, rng):
    X, y = (np.array(part) for part in data)
    estimator = make_pipeline(StandardScaler(), XGBClassifier(n_estimators=2))
    weights = rng.random(len(y))
    arguments = (X, y, weights, estimator)
    initial_hash = joblib.hash(arguments)
    wrap(estimator).fit(X, y, sample_weight=weights).predict(X)
    assert joblib.hash(arguments) == initial_hash


class InterruptingClassifier(Recorder):
    def fit(self, X, y, sample_weight=None):
        if np.shape(X)[1] == 2:
            raise KeyboardInterrupt
        return super().fit(X, y)


@parametrize_wrappers
def test_interrupted_fit_restores_previous_state(wrap, data):
    X, y = data
    model = wrap(InterruptingClassifier())
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :2], y + 5)
    with pytest.raises(NotFittedError):
        model.predict(X)
    expected = model.fit(X, y).predict(X)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[:, :2], y + 5)
    assert_array_equal(model.predict(X), expected)
