"""Every supported container of X gives the same model, without a full copy."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from models import LEARNERS, WRAPPERS, Recorder, UnweightedRecorder, make_bagger
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import SVC
from xgboost import XGBClassifier

from imbweight import SampleWeightedClassifier

parametrize_wrappers = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
TABLES = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "arrow": pa.table}


def make_mixed_frame(X):
    return pd.DataFrame(
        {
            "kind": pd.Categorical(np.where(X[:, 0] > 0.5, "high", "low")),
            "amount": np.where(X[:, 4] > 1, np.nan, X[:, 1]),
        },
        index=np.arange(len(X))[::-1],
    )


@parametrize_wrappers
@pytest.mark.parametrize("estimator", [Recorder(), UnweightedRecorder()], ids=repr)
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_estimator_receives_the_native_dataframe(wrap, estimator, table, data):
    X, y = data
    frame = table({"text": ["a", None] * 750, "x": X[:, 0].astype(np.float32)})
    model = wrap(estimator).fit(frame, y)
    received = (model.estimators_[0] if wrap is make_bagger else model.estimator_).X_
    assert type(received) is type(frame)
    assert str(getattr(received, "dtypes", None)) == str(getattr(frame, "dtypes", None))
    assert model.predict_proba(frame).shape == (len(y), 2)


@parametrize_wrappers
def test_column_names_and_categorical_dtypes_are_preserved(wrap, data):
    X, y = data
    frame = make_mixed_frame(X)
    encode = make_column_transformer((OneHotEncoder(), ["kind"]))
    for estimator in (
        make_pipeline(encode, LogisticRegression()),
        XGBClassifier(n_estimators=5, enable_categorical=True),
    ):
        risk = wrap(estimator).fit(frame, y).predict_proba(frame)[:, 1]
        assert risk[X[:, 0] > 0.5].mean() > 2 * risk[X[:, 0] <= 0.5].mean()


@parametrize_wrappers
def test_list_of_documents_is_accepted(wrap, data):
    _, y = data
    texts = [
        f"{'refund' if label else 'thanks'} item{i % 7}" for i, label in enumerate(y)
    ]
    model = wrap(make_pipeline(TfidfVectorizer(), LogisticRegression())).fit(texts, y)
    risk = model.predict_proba(["refund", "thanks item1"])[:, 1]
    assert risk[0] > 0.5 > risk[1]


CONVERTERS = {
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
    "coo": sparse.coo_matrix,
    "lil": sparse.lil_array,
    "fortran": np.asfortranarray,
    "list": np.ndarray.tolist,
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Float64"),
    "polars": pl.DataFrame,
    "arrow": lambda X: pa.table(dict(zip("abcde", X.T, strict=True))),
}


@pytest.mark.parametrize("estimator", [None, LogisticRegression(tol=1e-10)], ids=repr)
@pytest.mark.parametrize("container", CONVERTERS.values(), ids=CONVERTERS)
def test_bagger_is_invariant_to_container(estimator, container, data):
    X, y = data
    expected = make_bagger(estimator, oob_score=True).fit(X, y)
    model = make_bagger(estimator, oob_score=True).fit(container(X), y)
    assert_allclose(model.predict_proba(container(X)), expected.predict_proba(X), 1e-6)
    assert_allclose(
        model.predict_proba(container(X[:1])), expected.predict_proba(X[:1]), 1e-6
    )
    assert model.oob_roc_auc_ == pytest.approx(expected.oob_roc_auc_)


@pytest.mark.parametrize(
    "container", ["memmap", "fortran", "pandas", "csr", "csc", "coo"]
)
@pytest.mark.slow
def test_fit_does_not_copy_all_of_x(container, tmp_path, rng):
    X = rng.random((400_000, 30))
    y = np.arange(len(X)) < 100
    size = X.nbytes * {"csr": 1.5, "csc": 1.5, "coo": 2}.get(container, 1)
    if container == "memmap":
        np.save(tmp_path / "X.npy", X)
        X = np.load(tmp_path / "X.npy", mmap_mode="r")
    else:
        X = CONVERTERS[container](X)
    make_bagger().fit(*(rng.random((50, 2)), np.arange(50) % 2))
    tracemalloc.start()
    make_bagger(n_estimators=5).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 2


@parametrize_wrappers
@pytest.mark.parametrize(
    "estimator", [None, LogisticRegression(), GaussianNB()], ids=repr
)
def test_mismatched_columns_raise(wrap, estimator, data):
    X, y = data
    frame = pd.DataFrame(X, columns=list("abcde"))
    model = wrap(estimator).fit(frame, y)
    for invalid in frame[list("abcd")], frame.add_prefix("x"):
        with pytest.raises(ValueError, match=r"lacks the columns .*'e'"):
            model.predict(invalid[:1])
    for invalid in X[:, :4], X[:2, :4].tolist():
        with pytest.raises(ValueError, match="4 features"):
            wrap(estimator).fit(X, y).predict(invalid)


@pytest.mark.parametrize("value", [np.inf, -np.inf, 1e39])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, sparse.coo_matrix])
def test_infinity_in_an_out_of_bag_row_raises(value, container, rng):
    X = rng.random((60_000, 3))
    y = np.arange(60_000) < 5
    X[-1, -1] = value
    for seed in range(3):
        with pytest.raises(ValueError, match="infinity"):
            make_bagger(None, 1, encoder=None, random_state=seed).fit(container(X), y)


def test_precomputed_kernel_is_supported_only_by_weighted_svc(data):
    X, y = data
    kernel = X @ X.T
    model = SampleWeightedClassifier(SVC(kernel="precomputed")).fit(kernel, y)
    expected = SVC(kernel="precomputed", class_weight="balanced").fit(kernel, y)
    assert_array_equal(model.predict(kernel[:99]), expected.predict(kernel[:99]))
    with pytest.raises(ValueError, match="precomputed"):
        make_bagger(SVC(kernel="precomputed")).fit(kernel, y)
    with pytest.raises(ValueError, match="precomputed"):
        SampleWeightedClassifier(KNeighborsClassifier(metric="precomputed")).fit(
            kernel, y
        )


def test_unknown_category_error_has_a_note(data):
    _, y = data
    estimator = make_pipeline(OneHotEncoder(), LogisticRegression())
    with pytest.raises(ValueError, match="unknown categories") as error_info:
        make_bagger(estimator).fit(np.arange(len(y))[:, None] % 400, y)
    assert "handle_unknown" in error_info.value.__notes__[0]


@pytest.mark.parametrize("wrap", LEARNERS.values(), ids=LEARNERS)
def test_lazy_frame_raises(wrap, data):
    X, y = data
    with pytest.raises(TypeError, match="lazy"):
        wrap().fit(pl.LazyFrame(X), y)


def test_wide_sparse_rows_do_not_copy_the_stacked_coefficients(rng):
    X = sparse.csr_array((np.ones(200), rng.integers(50_000, size=200), range(201)))
    model = make_bagger(LogisticRegression(), 20).fit(X, np.arange(200) < 40)
    tracemalloc.start()
    model.predict_proba(X[:1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < model.estimators_[0].coef_.nbytes


def test_all_zero_sparse_matrix_predicts_the_prior(data):
    X = sparse.csr_array(data[0].shape)
    y = data[1]
    with pytest.warns(UserWarning, match="constant"):
        model = make_bagger().fit(X, y)
    assert_allclose(model.predict_proba(X)[:, 1], y.mean(), rtol=0.01)
