"""Features of free text: summaries of the cross-fitted log-odds of its words."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .categorical import compute_smoothed_log_odds
from .feature import ColumnFeature, ColumnSelector, FittedFeature, ParsedRows
from .tokenization import FREQUENT_TEXT_ROWS, build_vocabulary, vectorize_texts
from .training_columns import TrainingColumns

_SUMMARIES = ("sum", "highest", "lowest")
_MAX_TESTED_ROWS = 50_000
# About 2.5 standard errors, since cross-fitting doubles the variance of the test.
_MIN_Z_SCORE = 3.5
# The strength of the prior on a word's log-odds, in rows of the encoded class.
_PRIOR_EVENTS = 1 / 3


@dataclass(frozen=True)
class TextFeatures(ColumnFeature, saved_name="text_features"):
    """For each text column, the count of known words and summaries of their log-odds.

    Attributes
    ----------
    columns : list of int
    column_names : list
    vocabularies : list of list of str
    log_odds : list of ndarray of shape (n_encoded_classes, n_words)
    class_labels : list
        The classes that have log-odds.
    """

    columns: list[int]
    column_names: list[Any]
    vocabularies: list[list[str]]
    log_odds: list[NDArray]
    class_labels: list[Any]

    @classmethod
    def fit(cls, training: TrainingColumns) -> Iterator[FittedFeature]:
        """Keep the columns whose words predict the labels of held-out rows."""
        texts = []
        for column in training.text_columns:
            text = _TrainingText(training, column)
            if training.declared_kinds.get(column) == "text" or text.is_predictive():
                texts.append(text)
        if not texts:
            return

        def cross_fit(rows: NDArray, member_indices: NDArray | None) -> NDArray:
            return np.hstack([text.cross_fit(rows, member_indices) for text in texts])

        feature = cls(
            columns=[text.column for text in texts],
            column_names=[training.parsers[text.column].name for text in texts],
            vocabularies=[text.vocabulary for text in texts],
            log_odds=[text.log_odds[:, -1].copy() for text in texts],
            class_labels=training.counter.class_labels,
        )
        yield FittedFeature(feature, cross_fit)

    @property
    def sources(self) -> list[tuple[int, ...]]:
        n_features = 1 + len(_SUMMARIES) * len(self.class_labels)
        return [(column,) for column in self.columns for _ in range(n_features)]

    def get_names(self, column_names: list[str]) -> list[str]:
        """Return names such as "note: highest word log-odds of fraud"."""
        suffixes = ["words"] + [
            f"{summary} word log-odds of {label}"
            for summary in _SUMMARIES
            for label in self.class_labels
        ]
        return [
            f"{column_names[column]}: {suffix}"
            for column in self.columns
            for suffix in suffixes
        ]

    def transform(self, rows: ParsedRows) -> NDArray:
        blocks = []
        for index, column in enumerate(self.columns):
            texts, text_indices = rows.get_texts(column)
            words = vectorize_texts(texts, self._word_indices[index].get)
            log_odds = self.log_odds[index].take(words.indices, axis=1)
            blocks.append(_summarize_words(log_odds, words.indptr)[text_indices])
        return np.concatenate(blocks, axis=1)

    def find_columns_with_known_words(self, rows: ParsedRows) -> set[int]:
        """Return the columns in which any of these rows has a vocabulary word."""
        columns = set()
        for column, word_indices in zip(self.columns, self._word_indices, strict=True):
            texts, _ = rows.get_texts(column)
            # The first texts are nearly always sufficient.
            batches = texts[:100], texts
            if any(vectorize_texts(batch, word_indices.get).nnz for batch in batches):
                columns.add(column)
        return columns

    def export(self, graph: Any, select_columns: ColumnSelector) -> str:
        name = self.column_names[0]
        raise ValueError(
            f"The text column {name!r} cannot be exported: ONNX has no equivalent of "
            f"its tokenizer. Fit with TableEncoder(kinds={{{name!r}: 'ignored'}}), or "
            "with 'category' if whole texts recur. Neither uses the words."
        )

    @cached_property
    def _word_indices(self) -> list[dict[str, int]]:
        return [
            {word: index for index, word in enumerate(vocabulary)}
            for vocabulary in self.vocabularies
        ]


class _TrainingText:
    """The words of one column in the training rows.

    Attributes
    ----------
    column : int
    vocabulary : list of str
    log_odds : ndarray of shape (n_encoded_classes, n_versions, n_words)
    """

    def __init__(self, training: TrainingColumns, column: int) -> None:
        self.column = column
        self._counter = training.counter
        texts = training.text_columns[column]
        _, self._text_indices = texts
        self._text_counts = np.bincount(self._text_indices)[self._text_indices]
        self.vocabulary, self._words = build_vocabulary(texts)

        counts, totals = self._count_words(np.arange(training.n_rows))
        log_odds = []
        for rows in self._counter.class_rows:
            events, total_events = self._count_words(rows)
            prior = total_events / np.maximum(totals, 1e-9)
            log_odds.append(
                compute_smoothed_log_odds(events, counts, prior, _PRIOR_EVENTS)
            )
        self.log_odds = np.array(log_odds)

    def cross_fit(self, rows: NDArray, member_indices: NDArray | None) -> NDArray:
        """Return the cross-fitted features of training rows."""
        words = self._words[self._text_indices[rows]]
        row_versions = self._counter.get_versions(rows, member_indices)
        word_versions = row_versions.repeat(np.diff(words.indptr))
        indices = word_versions * len(self.vocabulary) + words.indices
        log_odds = self.log_odds.reshape(len(self.log_odds), -1).take(indices, axis=1)
        return _summarize_words(log_odds, words.indptr)

    def is_predictive(self) -> bool:
        """Return whether the words of infrequent texts predict any class."""
        rows = np.flatnonzero(self._text_counts < FREQUENT_TEXT_ROWS)
        for class_index, class_rows in enumerate(self._counter.class_rows):
            rng = np.random.default_rng(0)
            is_positive = np.isin(rows, class_rows)
            positive_rows = rng.permutation(rows[is_positive])[:_MAX_TESTED_ROWS]
            negative_rows = rng.permutation(rows[~is_positive])[:_MAX_TESTED_ROWS]
            if min(len(positive_rows), len(negative_rows)) < 2:
                continue
            # The sum detects many weak words, and the maximum one strong word.
            features = [1 + class_index, 1 + class_index + len(self.log_odds)]
            positives = self.cross_fit(positive_rows, None)[:, features]
            negatives = self.cross_fit(negative_rows, None)[:, features]
            difference = positives.mean(axis=0) - negatives.mean(axis=0)
            variance = np.concatenate([positives, negatives]).var(axis=0)
            variance *= 1 / len(positives) + 1 / len(negatives)
            if np.any(difference > _MIN_Z_SCORE * np.sqrt(variance)):
                return True
        return False

    def _count_words(self, rows: NDArray) -> tuple[NDArray, NDArray]:
        """Return the weight of `rows` by version and word, and by version."""
        # Limit a frequent text's influence on the log-odds of its words in other texts.
        weights = np.minimum(FREQUENT_TEXT_ROWS / self._text_counts[rows], 1)
        if self._counter.weights is not None:
            weights *= self._counter.weights[rows]
        n_strata = self._counter.n_strata
        cells = self._text_indices[rows] * n_strata + self._counter.row_strata[rows]
        text_weights = np.bincount(cells, weights, self._words.shape[0] * n_strata)
        text_weights = text_weights.reshape(-1, n_strata).astype(np.float32)
        texts = np.flatnonzero(text_weights.any(axis=1))
        words = self._words if len(texts) == len(text_weights) else self._words[texts]
        word_weights = (words.T @ text_weights[texts]).T
        fold_weights = text_weights.sum(axis=0, dtype=np.float64)[:, None]
        sum_over_folds = self._counter.sum_over_folds
        return sum_over_folds(word_weights), sum_over_folds(fold_weights)


def _summarize_words(log_odds: NDArray, indptr: NDArray) -> NDArray:
    """Return each text's features from its words' log-odds, which are in CSR order."""
    word_counts = np.diff(indptr)
    features = np.zeros((1 + len(_SUMMARIES) * len(log_odds), len(word_counts)))
    features[0] = word_counts
    has_words = word_counts > 0
    if has_words.any():
        starts = indptr[:-1][has_words]
        sums = np.add.reduceat(log_odds.astype(np.float64), starts, axis=1)
        features[1:, has_words] = np.concatenate(
            [
                sums / np.sqrt(word_counts[has_words]),
                np.maximum.reduceat(log_odds, starts, axis=1),
                np.minimum.reduceat(log_odds, starts, axis=1),
            ]
        )
    return features.T
