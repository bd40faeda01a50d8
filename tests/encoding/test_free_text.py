"""Free text is encoded by its words."""

import pickle
import warnings
from collections import defaultdict
from itertools import count

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from known_models import draw_labelled_table
from models import make_bagger
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import imbweight as iw
from imbweight._encoding.tokenization import vectorize_texts


def make_notes(seed, n_rows=4000, keyword="chargeback", words=None, separator=" "):
    """Return X, y and the true risk, which is higher where a note has `keyword`."""
    rng = np.random.default_rng(seed)
    words = [f"w{index}" for index in range(500)] if words is None else words
    has_keyword = rng.random(n_rows) < 0.15
    x = rng.normal(size=n_rows)
    noise = rng.choice(words, (n_rows, 6)).tolist()
    texts = [
        separator.join([*row[:4], *[keyword] * n_keywords, *row[4:]])
        for row, n_keywords in zip(noise, has_keyword.astype(int), strict=True)
    ]
    return draw_labelled_table(
        {"note": texts, "x": x}, 3 * has_keyword + 0.5 * x - 3.5, rng
    )


@pytest.fixture(scope="module")
def model():
    X, y, _ = make_notes(0)
    return make_bagger(n_estimators=20).fit(X, y)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {
            "keyword": "退款",
            "words": list("的一是不了人我在有他这中大来上国个到说们"),
            "separator": "",
        },
        {
            "keyword": "คืนเงิน",
            "words": ["ที่", "และ", "ของ", "มี", "ได้", "ไม่", "ให้"],
            "separator": "",
        },
    ],
    ids=["spaces", "Chinese", "Thai"],
)
def test_predictive_word_reaches_the_optimal_auc(options):
    X, y, _ = make_notes(0, **options)
    X_test, y_test, true_risk = make_notes(1, **options)
    model = make_bagger(n_estimators=20).fit(X, y)
    assert model.encoder_.kinds_["note"] == "text"
    auc = roc_auc_score(y_test, model.predict_proba(X_test)[:, 1])
    assert auc > roc_auc_score(y_test, true_risk) - 0.03


def test_prediction_is_invariant_to_batch_size_container_and_case(model):
    X, _, _ = make_notes(1, 200)
    X.loc[:2, "note"] = None, "", "unknown words"
    expected = model.predict_proba(X)
    for variant in (
        pl.from_pandas(X),
        X.assign(note=X["note"].str.upper()),
        X.to_dict("records"),
    ):
        assert_allclose(model.predict_proba(variant), expected)
    for row in range(5):
        assert_allclose(model.predict_proba(X.iloc[row].to_dict())[0], expected[row])


@given(
    st.lists(
        st.none()
        | st.text("ab é退\t\0\xa0.", max_size=30)
        | st.text("ab", max_size=3).map(lambda suffix: "a" * 7 + suffix)
        | st.text("ab", max_size=3).map(lambda suffix: "a" * 31 + suffix),
        min_size=1,
        max_size=20,
    )
)
def test_large_and_small_batches_are_split_into_the_same_words(texts):
    word_indices = defaultdict(count().__next__)
    small_batch = vectorize_texts(texts, word_indices.__getitem__)
    large_batch = vectorize_texts(texts * 100, word_indices.__getitem__)
    assert np.array_equal(large_batch[-len(texts) :].toarray(), small_batch.toarray())


def test_words_are_attributed_to_their_column(model):
    X, _, _ = make_notes(1, 50)
    explanation = iw.explain(model, X)
    assert explanation.feature_names == ["note", "x"]
    attributions = explanation.values[:, 0]
    has_keyword = X["note"].str.contains("chargeback").to_numpy()
    assert attributions[has_keyword].min() > attributions[~has_keyword].mean()


@pytest.mark.requires("onnxruntime")
def test_onnx_export_error_names_the_text_column(model):
    with pytest.raises(ValueError, match="'note' cannot be exported"):
        iw.to_onnx(model, make_notes(1, 50)[0])


def test_word_in_under_three_rows_is_not_saved():
    X, y, _ = make_notes(0)
    X.loc[:1, "note"] = "zzsecret twice"
    X.loc[2:3, "note"] += " qqprivate"
    X.loc[4:6, "note"] += " thrice"
    saved = pickle.dumps(make_bagger().fit(X, y))
    assert b"zzse" not in saved
    assert b"qqpr" not in saved
    assert b"thrice" in saved


def test_recurring_texts_are_encoded_both_as_levels_and_as_words(rng):
    shops = np.where(
        rng.random(8000) < 0.5,
        rng.integers(10, size=8000),
        rng.integers(10, 4000, 8000),
    )
    names = [f"{('Books', 'Casino', 'Cafe')[shop % 3]} no{shop}" for shop in shops]
    log_odds = 2 * (shops % 3 == 1) + 3 * (shops == 0) - 4
    X, y, _ = draw_labelled_table({"shop": names}, log_odds, rng)
    X_test = pd.DataFrame(
        {"shop": ["Books no0", "Books no3", "Casino unseen", "Books unseen"]}
    )
    risk = make_bagger(None, 100).fit(X, y).predict_proba(X_test)[:, 1]
    assert risk[0] > 4 * risk[1]
    assert risk[2] > 2 * risk[3]


def test_uninformative_text_is_ignored_with_a_warning():
    X, y, _ = make_notes(0, keyword="")
    with pytest.warns(UserWarning, match=r"\['note'\] are ignored"):
        model = make_bagger().fit(X, y)
    assert_allclose(
        model.predict_proba(X), make_bagger().fit(X[["x"]], y).predict_proba(X)
    )


def test_long_text_is_not_truncated(model):
    long_record = {"note": "w1 w2 " * 1_000_000 + "chargeback", "x": 0}
    short_record = {"note": "w1 w2 chargeback", "x": 0}
    assert_allclose(model.predict_proba(long_record), model.predict_proba(short_record))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The columns .* are ignored")
def test_one_predictive_word_among_noise_retains_the_column():
    n_retained = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        words = np.char.add("w", rng.integers(300, size=(3000, 8)).astype(str))
        has_keyword = rng.random(3000) < 0.1
        words[has_keyword, 0] = "owes"
        X = pd.DataFrame({"note": list(map(" ".join, words)), "x": rng.random(3000)})
        y = rng.random(3000) < np.where(has_keyword, 0.25, 0.05)
        n_retained += not iw.TableEncoder().fit(X, y).ignored_
    assert n_retained >= 8


@pytest.mark.parametrize(("dtype", "kinds"), [("category", {}), (str, {0: "category"})])
def test_infrequent_text_in_a_declared_category_is_not_saved(dtype, kinds, data):
    X, y = data
    notes = ["call back", "no answer"] * (len(y) // 2 - 1) + ["lives at no 12"] * 2
    table = pd.DataFrame({"note": notes, "x": X[:, 0]}).astype({"note": dtype})
    saved = pickle.dumps(iw.TableEncoder(kinds).fit(table, y))
    assert b"call back" in saved
    assert b"lives at" not in saved


def test_batch_without_known_words_warns(rng):
    words = np.char.add("w", rng.integers(50, size=(2200, 6)).astype(str))
    X = pd.DataFrame({"note": list(map(" ".join, words)), "x": rng.random(2200)})
    y = rng.random(2200) < np.where((words == "w1").any(axis=1), 0.5, 0.03)
    model = (
        make_bagger().set_params(encoder__combinations=False).fit(X[:2000], y[:2000])
    )
    assert not model.encoder_.combinations
    with warnings.catch_warnings(action="error"):
        model.predict_proba(X[2000:])
    for note in None, "other words":
        with pytest.warns(UserWarning, match=r"\['note'\] are missing"):
            model.predict_proba(X[2000:].assign(note=note))
