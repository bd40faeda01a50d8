"""The log-odds of an unseen level are imputed from the other columns of its row."""

import numpy as np
import pytest
from known_models import draw_labelled_table
from models import make_bagger
from numpy.testing import assert_allclose

import imbweight as iw

pytestmark = pytest.mark.filterwarnings("ignore:In all .* rows")


def make_customer_visits(seed):
    """Return (X, y, risk) for training, for new customers and for known customers."""
    rng = np.random.default_rng(seed)
    customer_effects = 1.5 * rng.normal(size=11_000)

    def make_visits(customers):
        effects = customer_effects[customers]
        columns = {
            "customer": [f"c{customer}" for customer in customers],
            "proxy": effects + 1.5 * rng.normal(size=len(customers)),
        }
        return draw_labelled_table(columns, effects - 4, rng)

    known_customers = rng.integers(1000, size=30_000)
    return (
        make_visits(known_customers[:20_000]),
        make_visits(np.arange(1000, 11_000)),
        make_visits(known_customers[20_000:]),
    )


@pytest.fixture(scope="module")
def visits():
    """Return the training rows, their labels, and rows of new customers."""
    (X, y, _), (X_new, _, _), _ = make_customer_visits(0)
    return X, y, X_new


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [make_bagger(None, 100), iw.StackedUnderBaggingClassifier(random_state=0)],
    ids=["bagger", "stack"],
)
def test_probabilities_are_calibrated_for_new_and_known_customers(model):
    ratios = np.empty((5, 2, 2))  # By seed, test set and subset of rows.
    for seed in range(5):
        (X, y, _), *test_sets = make_customer_visits(seed)
        model.fit(X, y)
        for index, (X_test, _, true_risk) in enumerate(test_sets):
            risk = model.predict_proba(X_test)[:, 1]
            subsets = slice(None), np.argsort(-risk)[:100]
            ratios[seed, index] = [risk[s].sum() / true_risk[s].sum() for s in subsets]
    mean_ratios, top_ratios = np.median(ratios, axis=0).T
    assert_allclose(mean_ratios, 1, atol=0.12)
    assert np.all((top_ratios > 0.8) & (top_ratios < 1.25))


def test_only_unseen_levels_are_imputed(visits):
    X, y, X_new = visits
    encoder = iw.TableEncoder().set_output(transform="pandas").fit(X, y)
    name = "customer: log-odds of 1"
    for rows, expected_sign in (X[:5], 0), (X_new[:5], 1):
        low = encoder.transform(rows.assign(proxy=-1.0))[name]
        high = encoder.transform(rows.assign(proxy=1.0))[name]
        assert np.sign(high - low).tolist() == [expected_sign] * 5


def test_values_too_infrequent_to_store_do_not_disable_imputation(visits):
    X, y, X_new = visits
    X = X.assign(customer=[*X_new["customer"][100:600], *X["customer"][500:]])
    encoder = iw.TableEncoder().set_output(transform="pandas").fit(X, y)
    features = encoder.transform(X_new[:2].assign(proxy=[-1.0, 1.0]))
    low, high = features["customer: log-odds of 1"]
    assert low < high


def test_constrained_column_is_not_a_predictor(visits):
    X, y, X_new = visits
    # The constraint opposes the data, so any indirect effect would violate it.
    model = make_bagger(monotonic_cst={"proxy": -1}).fit(X, y)
    tables = [X_new[:5].assign(proxy=value) for value in range(-4, 5)]
    risks = [model.predict_proba(table)[:, 1] for table in tables]
    assert np.all(np.diff(risks, axis=0) <= 0)


@pytest.fixture(scope="module")
def model_and_mixed_rows(visits):
    X, y, X_new = visits
    X = X.assign(proxy=X["proxy"].mask(np.arange(len(X)) % 9 == 0))
    rows = X[:40].assign(customer=[*X_new["customer"][:20], *X["customer"][:20]])
    rows.loc[1:2, "proxy"] = [np.inf, -1e9]
    return make_bagger().fit(X, y), rows


def test_single_rows_match_the_batch(model_and_mixed_rows):
    model, rows = model_and_mixed_rows
    actual = [model.predict_proba(rows[index : index + 1])[0] for index in range(40)]
    assert_allclose(actual, model.predict_proba(rows))


@pytest.mark.requires("onnxruntime")
def test_onnx_matches_the_batch(model_and_mixed_rows):
    import onnxruntime

    model, rows = model_and_mixed_rows
    onnx_model = iw.to_onnx(model, rows[20:])
    session = onnxruntime.InferenceSession(onnx_model.SerializeToString())
    inputs = {name: rows[[name]].to_numpy() for name in rows}
    (actual,) = session.run(["probabilities"], inputs)
    assert_allclose(actual, model.predict_proba(rows), rtol=1e-4)
