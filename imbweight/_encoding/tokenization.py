"""Detect free text, and convert it to a document-term matrix."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched, count
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array, get_index_dtype

from .._data import FactorizedColumn
from .._parsing import NA_SPELLINGS

# A word or a text in fewer rows could identify a person, and has little predictive use.
MIN_LEVEL_ROWS = 3
# A text in at least this many rows is encoded as a categorical level.
FREQUENT_TEXT_ROWS = 10
_DETECTION_TEXTS = 200
# Thai, Lao, Myanmar, Khmer, kana and Han are written without spaces.
_UNSPACED_SCRIPT = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+"
)
# `\w` does not match the vowel signs of those scripts or of the Indic ones.
_TOKEN = re.compile("[\\w\u0900-\u0eff\u1000-\u109f\u1780-\u17ff]{2,}")
_STEM_LENGTH = 4
# From this many texts, splitting them as bytes in NumPy is faster than `str.split`.
_MIN_VECTORIZED_TEXTS = 100
# Texts are split in batches, which bounds the temporary memory.
_BATCH_TEXTS = 100_000
# Longer chunks seldom recur, and are not compared.
_MAX_COMPARED_BYTES = 32
# `_BYTE_MASKS[n]` keeps the first n bytes of a little-endian 64-bit integer.
_BYTE_MASKS = np.array([2 ** (8 * n_bytes) - 1 for n_bytes in range(9)], np.uint64)


def is_free_text(column: FactorizedColumn) -> bool:
    """Return whether any sampled infrequent value has more than one token."""
    values, value_indices = column
    counts = np.bincount(value_indices, minlength=len(values))
    infrequent = np.flatnonzero(counts < FREQUENT_TEXT_ROWS)
    sample = np.random.default_rng(0).permutation(infrequent)[:_DETECTION_TEXTS]
    texts = (_normalize_text(values[index]) for index in sample)
    return any(len(_TOKEN.findall(text)) > 1 for text in texts)


def _normalize_text(value: Any) -> str:
    """Return the case-folded text, or "" for a missing value."""
    if not isinstance(value, str) or value in NA_SPELLINGS:
        return ""
    if value.isascii():
        return value.lower()
    return _UNSPACED_SCRIPT.sub(_split_bigrams, normalize("NFKC", value).casefold())


def _split_bigrams(match: re.Match[str]) -> str:
    """Return the overlapping character pairs of the match, separated by spaces."""
    padded = match[0] + "_"
    bigrams = (padded[start : start + 2] for start in range(len(match[0])))
    return f" {' '.join(bigrams)} "


def _extract_words(text: str) -> Iterator[str]:
    """Yield each token, and its prefix as a stem."""
    for token in _TOKEN.findall(text):
        yield token
        # The prefix of a serial number would leak the index of its row.
        if len(token) >= _STEM_LENGTH and not token[_STEM_LENGTH - 1].isdigit():
            yield token[:_STEM_LENGTH] + "-"


def vectorize_texts(
    texts: Sequence[Any], get_word_index: Callable[[str], int | None]
) -> csr_array:
    """Return the boolean document-term matrix, up to the last word that occurs.

    `get_word_index` returns None for a word outside the vocabulary.
    """
    # Splitting at whitespace is fast, and each distinct chunk is tokenized only once.
    chunk_indices: dict[str, int] = defaultdict(count().__next__)
    normalized = map(_normalize_text, texts)
    if len(texts) < _MIN_VECTORIZED_TEXTS:
        text_chunks = _build_incidence_matrix(
            map(chunk_indices.__getitem__, text.split()) for text in normalized
        )
    else:
        batches = batched(normalized, _BATCH_TEXTS, strict=False)
        results = [_split_chunks(batch, chunk_indices) for batch in batches]
        indices, chunk_counts = map(np.concatenate, zip(*results, strict=True))
        text_chunks = _make_boolean_csr(indices, np.r_[0, np.cumsum(chunk_counts)])
    word_indices = (map(get_word_index, _extract_words(c)) for c in chunk_indices)
    chunk_words = _build_incidence_matrix(
        [index for index in indices if index is not None] for indices in word_indices
    )
    return text_chunks @ chunk_words


def _split_chunks(
    texts: Sequence[str], chunk_indices: dict[str, int]
) -> tuple[NDArray, NDArray]:
    """Split texts at whitespace, without creating a string for each occurrence.

    Return each chunk's value in `chunk_indices`, and each text's number of chunks.
    """
    encoded = [text.encode(errors="replace") for text in texts]
    # The padding allows an 8-byte read at any position.
    buffer = b" ".join([b"", *encoded, b" " * 8])
    is_space = np.frombuffer(buffer, np.uint8) <= ord(" ")
    boundaries = np.flatnonzero(is_space[1:] != is_space[:-1]) + 1
    starts = boundaries[::2]
    ends = boundaries[1::2]
    text_ends = np.cumsum(np.fromiter(map(len, encoded), np.intp) + 1)
    chunk_counts = np.diff(starts.searchsorted(text_ends), prepend=0)

    codes = _factorize_substrings(buffer, starts, ends)
    examples = np.empty(codes.max(initial=-1) + 1, dtype=np.intp)
    examples[codes] = np.arange(len(codes))
    spans = zip(starts[examples].tolist(), ends[examples].tolist(), strict=True)
    indices = [chunk_indices[buffer[start:end].decode()] for start, end in spans]
    return np.array(indices, dtype=np.int32)[codes], chunk_counts


def _factorize_substrings(buffer: bytes, starts: NDArray, ends: NDArray) -> NDArray:
    """Return consecutive codes, such that substrings with one code are equal."""
    # An unaligned view, whose element i is the 8 bytes at position i.
    windows: NDArray = np.ndarray(len(buffer) - 7, "<u8", buffer, strides=1)

    def factorize_window(positions: NDArray, limits: NDArray) -> NDArray:
        keys = windows[positions] & _BYTE_MASKS[np.minimum(limits - positions, 8)]
        return pd.factorize(keys)[0]

    codes = factorize_window(starts, ends)
    longer = np.flatnonzero(ends - starts > 8)
    if not len(longer):
        return codes
    # Refine the codes of longer substrings, 8 bytes at a time.
    for offset in range(8, _MAX_COMPARED_BYTES, 8):
        window_codes = factorize_window(starts[longer] + offset, ends[longer])
        pairs = codes[longer] * len(longer) + window_codes
        codes[longer] = codes.max() + 1 + pd.factorize(pairs)[0]
        longer = longer[ends[longer] - starts[longer] > offset + 8]
    codes[longer] = codes.max() + 1 + np.arange(len(longer))
    return pd.factorize(codes)[0]


def build_vocabulary(column: FactorizedColumn) -> tuple[list[str], csr_array]:
    """Return the retained words, and their document-term matrix by distinct text."""
    texts, text_indices = column
    word_indices: dict[str, int] = defaultdict(count().__next__)
    matrix = vectorize_texts(texts, word_indices.__getitem__)
    row_counts = np.bincount(text_indices, minlength=len(texts)) @ matrix
    # A word that occurs in one text is redundant with that text's level.
    is_retained = (row_counts >= MIN_LEVEL_ROWS) & (np.bincount(matrix.indices) > 1)
    vocabulary = sorted(word for word, i in word_indices.items() if is_retained[i])
    # Renumbering the indices is faster than SciPy's column selection.
    new_indices = np.full(len(word_indices), -1, dtype=matrix.indices.dtype)
    new_indices[[word_indices[word] for word in vocabulary]] = range(len(vocabulary))
    indices = new_indices.take(matrix.indices)
    is_removed = indices < 0
    indptr = matrix.indptr - np.flatnonzero(is_removed).searchsorted(matrix.indptr)
    return vocabulary, _make_boolean_csr(indices[~is_removed], indptr)


def _build_incidence_matrix(rows: Iterable[Iterable[int]]) -> csr_array:
    """Return the boolean matrix that is true at the column indices of each row."""
    column_indices = array("i")
    indptr = array("i", [0])
    for row in rows:
        column_indices.fromlist(list(row))
        indptr.append(len(column_indices))
    return _make_boolean_csr(np.asarray(column_indices), np.asarray(indptr))


def _make_boolean_csr(indices: NDArray, indptr: NDArray) -> csr_array:
    shape = len(indptr) - 1, indices.max(initial=-1) + 1
    indptr = indptr.astype(get_index_dtype(maxval=len(indices)), copy=False)
    return csr_array((np.ones(len(indices), bool), indices, indptr), shape)
