import numpy as np
import pytest
from known_models import (
    compute_posterior_errors,
    draw_boundary,
    draw_logistic,
    draw_payments,
    draw_three_classes,
)
from models import Recorder, get_fitted_row_indices, make_bagger, prepend_row_indices
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from imbweight import MinimumCostClassifier, StackedUnderBaggingClassifier, compare
from imbweight._data import Table, TrainingSet, make_target
from imbweight._default_stack import make_default_baggers


def make_stack(*baggers, **params):
    named = [(f"b{index}", b) for index, b in enumerate(baggers)]
    return StackedUnderBaggingClassifier(named or None, random_state=0, **params)


def make_tree_and_linear_stack(**params):
    return make_stack(
        make_bagger(n_estimators=30), make_bagger(LogisticRegression()), **params
    )


@pytest.mark.parametrize(
    ("source", "best_index"), [(draw_boundary, 0), (draw_logistic, 1)]
)
@pytest.mark.slow
def test_the_better_specified_bagger_gets_the_larger_weight(source, best_index):
    model = make_tree_and_linear_stack().fit(*source(0)[:2])
    assert model.weights_[best_index] > 0.65
    assert model.weights_.min() >= 0
    assert model.weights_.sum() == pytest.approx(1)


@pytest.mark.parametrize("source", [draw_boundary, draw_three_classes, draw_logistic])
@pytest.mark.slow
def test_default_stack_approximates_the_posterior(source):
    divergence, risk = compute_posterior_errors(make_stack(), source, seeds=[0])
    assert (
        divergence
        < 1.5
        * compute_posterior_errors(make_bagger(n_estimators=100), source, seeds=[0])[0]
    )
    assert risk == pytest.approx(1, abs=0.1)


def test_baggers_hold_out_the_same_groups_and_get_the_weights(data):
    X, y = data
    groups = np.arange(len(y)) // 3
    weights = np.where(y, 1, 5)
    recording_bagger = make_bagger(Recorder(), 5, sampling_strategy=0.01, encoder=None)
    model = make_stack(recording_bagger, recording_bagger).fit(
        prepend_row_indices(X), y, weights, groups
    )
    first, second = (b.estimators_ for b in model.named_estimators_.values())
    for one, other in zip(first, second, strict=True):
        assert_array_equal(get_fitted_row_indices(one), get_fitted_row_indices(other))
        assert set(np.bincount(groups[get_fitted_row_indices(one)])) == {0, 3}
    risk = model.predict_proba(prepend_row_indices(X))[:, 1].mean()
    assert risk == pytest.approx(np.average(y, weights=weights), rel=0.1)


def test_column_transformers_get_the_raw_table_and_others_the_encoding():
    X, y, _ = draw_payments(0, 3000)
    by_name = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), ["shop"])
    )
    model = make_stack(
        make_bagger(make_pipeline(by_name, LogisticRegression())),
        make_bagger(LogisticRegression()),
    ).fit(X, y)
    for fitted in model, *model.named_estimators_.values():
        assert fitted.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), rel=0.15)


def test_a_bagger_without_predict_proba_can_be_stacked(data):
    risk = (
        make_stack(make_bagger(LinearSVC()), make_bagger())
        .fit(*data)
        .predict_proba(data[0])[:, 1]
    )
    assert risk[data[1] == 1].mean() > 2 * data[1].mean()


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.slow
def test_sparse_and_dense_input_give_equal_probabilities(container, data):
    X = data[0].clip(0)
    model = make_stack().fit(container(X), data[1])
    assert_allclose(
        model.predict_proba(sparse.csr_array(X)), model.predict_proba(X), 1e-4
    )
    boosters = model.named_estimators_.boosters
    assert_allclose(
        boosters.predict_proba(sparse.csr_array(X)), boosters.predict_proba(X), 1e-4
    )


def test_parameters_can_be_searched_and_baggers_replaced(data):
    grid = {
        "b1__estimator__tol": [1e-3],
        "b0": [make_bagger(n_estimators=5)],
        "b0__sampling_strategy": [0.5],
    }
    model = (
        GridSearchCV(make_tree_and_linear_stack(), grid, cv=2)
        .fit(*data)
        .best_estimator_
    )
    trees = model.named_estimators_.b0
    assert (len(trees.estimators_), trees.sampling_strategy) == (5, 0.5)


def test_n_jobs_does_not_affect_results_and_progress_counts_members(data, capsys):
    expected = make_tree_and_linear_stack().fit(*data).predict_proba(data[0])
    model = MinimumCostClassifier(make_tree_and_linear_stack(n_jobs=2, verbose=1)).fit(
        *data
    )
    assert_allclose(model.predict_proba(data[0]), expected, rtol=1e-6)
    assert "40/40" in capsys.readouterr().err


@pytest.mark.slow
def test_a_small_minority_class_gets_more_members(data):
    sizes = [
        len(make_stack().fit(*rows).named_estimators_.trees.estimators_)
        for rows in (data, draw_logistic(0)[:2])
    ]
    assert sizes[0] > sizes[1]


@pytest.mark.parametrize(
    ("estimators", "message"),
    [
        ([], "must be a list"),
        ([make_bagger()], "must be a list"),
        ([("a", LogisticRegression())], "must be a list"),
        ([("a", make_bagger()), ("a", make_bagger())], "distinct"),
        ([("a__b", make_bagger())], "without '__'"),
        ([("a", make_bagger(calibration="rate"))], "requires calibration='oob'"),
        ([("a", make_bagger(n_estimators=0))], "n_estimators"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_estimators_raise(estimators, message, data):
    with pytest.raises(ValueError, match=message):
        StackedUnderBaggingClassifier(estimators).fit(*data)


@pytest.mark.slow
def test_compare_scores_a_stack_as_given(data):
    summary = compare({"stack": make_stack()}, *data, cv=2).summary()
    assert list(summary.index) == [("stack", "as given")]


@pytest.mark.parametrize("enable_categorical", [False, True])
def test_xgboost_gets_the_encoding_regardless_of_enable_categorical(enable_categorical):
    X, y, _ = draw_payments(0, 2000)
    estimator = XGBClassifier(n_estimators=5, enable_categorical=enable_categorical)
    risk = make_stack(make_bagger(estimator, 5)).fit(X, y).predict_proba(X)[:, 1]
    assert risk.mean() == pytest.approx(y.mean(), rel=0.2)


@pytest.mark.slow
def test_the_default_stack_is_tuned_by_name_and_still_sized_to_the_data(data):
    grid = {"boosters__estimator__max_depth": [2], "trees": [make_bagger()]}
    model = GridSearchCV(make_stack(), grid, cv=2).fit(*data).best_estimator_
    boosters = model.named_estimators_.boosters
    assert (boosters.estimator.max_depth, boosters.estimator.n_jobs) == (2, 1)
    assert boosters.n_estimators == round(5 * 400 / data[1].sum())
    assert len(model.named_estimators_.trees.estimators_) == 10
    assert model.get_params()["boosters__estimator__max_depth"] == 2
    for key in "forest__n_estimators", "trees__depth":
        with pytest.raises(ValueError, match="Invalid parameter"):
            make_stack().set_params(**{key: 3})


@pytest.mark.slow
def test_member_counts_are_continuous_in_the_minority_count(data):
    def get_member_counts(n_events):
        target = make_target(np.arange(5000) < n_events)
        baggers = make_default_baggers(TrainingSet(Table(None), target, None, {}))
        return np.array([b.n_estimators for b in baggers.values()])

    assert all(
        np.all(get_member_counts(n) <= 1.2 * get_member_counts(n + 1))
        for n in range(90, 410)
    )
    assert all(make_bagger(None, n).fit(*data).hard_share_ > 0 for n in range(10, 21))


@pytest.mark.slow
def test_boosted_tree_count_is_bounded_with_many_classes(rng):
    y = np.minimum(rng.zipf(1.5, 2500), 16)
    X = rng.normal(size=(17, 4))[y] + rng.normal(size=(2500, 4))
    model = make_stack().fit(X[::2], y[::2])
    assert model.named_estimators_.boosters.estimator.n_estimators * 16 == 2 * 120
    trees = model.named_estimators_.trees
    assert log_loss(y[1::2], model.predict_proba(X[1::2])) < log_loss(
        y[1::2], trees.predict_proba(X[1::2])
    )


@pytest.mark.filterwarnings("ignore:'C' was deprecated:FutureWarning")
def test_c_overrides_the_default_penalty_on_every_sklearn_version(data):
    def fit_coefficient_norm(C):
        model = make_stack().set_params(
            linear__estimator__C=C,
            trees__n_estimators=5,
            boosters__n_estimators=5,
            boosters__estimator__n_estimators=2,
        )
        linear = model.fit(*data).named_estimators_.linear
        return np.linalg.norm(linear.estimators_[0].coef_)

    assert fit_coefficient_norm(1e-4) < 0.1 * fit_coefficient_norm(1.0)
