"""The interface that scores fitted members, and the loop over row blocks."""

from collections.abc import Callable, Sequence
from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn.utils import gen_batches
from sklearn.utils.parallel import Parallel, delayed

from ..._data import (
    Container,
    LazyRows,
    convert_sparse_to_csr,
    count_rows,
    estimate_row_size,
    take_rows,
)
from ..._meta import iter_components, predict_class_scores
from ..attribution import Attribution

type Explainer = Callable[[Container], Attribution]

# Scoring in blocks bounds the memory, whatever the size of X.
_MAX_BLOCK_VALUES = 2**21
_MAX_BLOCK_ROWS = 2**17
# joblib polls for results every 10 ms, so threads do not speed up shorter jobs.
_MIN_SECONDS_PER_THREAD = 0.01
# The tolerances of a fast path's self-check. They allow for float32 arithmetic.
_ABSOLUTE_TOLERANCE = 1e-4
_RELATIVE_TOLERANCE = 1e-2


class Predictor:
    """Averages fitted classifiers of any type by calling their own methods.

    A subclass is a fast path for one family of estimators. It is used only if it
    reproduces the members' own predictions on test rows: see `from_members`.

    Parameters
    ----------
    members : list of classifiers
        Fitted on the same features and classes.

    Attributes
    ----------
    n_members, n_classes : int
    has_proba : bool
        Whether the scores come from `predict_proba`, instead of `decision_function`.
    seconds_per_row : float
        The approximate time that one member takes, to choose the number of threads.
    n_threads : int
        The threads that the members' library would use, if this class replaces it.
    needs_baselines : bool
        Whether `make_explainer` requires `baselines`.
    explains_votes : bool
        Whether `make_explainer` attributes probabilities directly, not through logits.
    """

    seconds_per_row = 5e-7
    n_threads = 1
    needs_baselines = False
    explains_votes = False

    def __init__(self, members: Sequence[Any]) -> None:
        self.members = list(members)
        self.n_members = len(members)
        self.n_classes = len(members[0].classes_)
        self.has_proba = hasattr(members[0], "predict_proba")
        self._classes = np.sort(members[0].classes_)

    @classmethod
    def from_members(cls, members: Sequence[Any]) -> Predictor | None:
        """Return a predictor, or None if this class cannot reproduce `members`."""
        return cls(members)

    def prepare_input(self, X: Container) -> Container:
        """Validate and convert a block of rows, once for many `predict_mean` calls."""
        return X

    def predict_mean(self, X: Container, selection: slice) -> NDArray:
        """Return the mean scores of ``members[selection]``.

        Parameters
        ----------
        X : array-like, sparse matrix or table
            The output of `prepare_input`.
        selection : slice

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
        """
        total = np.zeros((count_rows(X), self.n_classes))
        members = self.members[selection]
        method = "predict_proba" if self.has_proba else "decision_function"
        try:
            for member in members:
                total += predict_class_scores(member, method, X, self._classes)
        except ValueError as error:
            if any(map(_rejects_unknown_categories, iter_components(members[0]))):
                error.add_note(
                    "The estimator has an encoder with handle_unknown='error', and a "
                    "member's bag may lack a category. Encode outside the bagger, or "
                    "set handle_unknown in the encoder."
                )
            raise
        return total / len(members)

    def predict_means(self, X: Container, selections: Sequence[slice]) -> list[NDArray]:
        """Return `predict_mean` for each of `selections`."""
        return [self.predict_mean(X, selection) for selection in selections]

    def has_logit_decision_function(self) -> bool:
        """Return whether `decision_function` gives log-odds or zero-sum logits."""
        return False

    def compute_baselines(
        self, X: Container, sources: list[tuple[int, ...]] | None
    ) -> NDArray | None:
        """Return synthetic rows that represent X, or None if explanations use none.

        Parameters
        ----------
        X : array-like, sparse matrix or table
            Input of the members.
        sources : list of tuple of int, or None
            The user's columns that each feature is derived from, if X is encoded.
        """
        return None

    def make_explainer(
        self, selection: slice, baselines: NDArray | None
    ) -> Explainer | None:
        """Return a function from rows to the attribution of `predict_mean`.

        None means that only the model-agnostic explainer applies.
        """
        return None

    def export(self, selection: slice, rows: Any) -> str:
        """Add `predict_mean` to the ONNX graph of `rows`; return the tensor's name."""
        scores = [rows.export_scores(member) for member in self.members[selection]]
        return rows.graph.average(scores)


def _rejects_unknown_categories(component: Any) -> bool:
    return getattr(component, "handle_unknown", None) == "error"


def matches_member(member: Any, X: NDArray, proba: NDArray) -> bool:
    """Return whether `proba` equals ``member.predict_proba(X)``, up to rounding."""
    if hasattr(member, "feature_names_in_"):
        X = pd.DataFrame(X, columns=member.feature_names_in_)
    try:
        expected = member.predict_proba(X)
    except TypeError, ValueError:
        # The member requires other input than the numbers that a fast path takes.
        return False
    if np.shape(expected) != proba.shape:
        return False
    # Calibration amplifies an error in a tiny probability, so the relative error counts
    # too. Of two classes only the second has it, as libraries compute the first as 1-p.
    precise = slice(1 if proba.shape[1] == 2 else 0, None)
    return np.allclose(proba, expected, 0, _ABSOLUTE_TOLERANCE) and np.allclose(
        proba[:, precise], expected[:, precise], _RELATIVE_TOLERANCE, 1e-30
    )


def sum_probabilities(logits: NDArray) -> NDArray:
    """Convert logits to probabilities, and sum these over the members.

    Parameters
    ----------
    logits : ndarray of shape (n_members, n_classes or 1, n_rows)
        Overwritten. Two classes have one logit.

    Returns
    -------
    ndarray of shape (n_classes, n_rows)
    """
    if logits.shape[1] == 1:
        # The cap prevents overflow in float32.
        odds = np.exp(np.minimum(logits[:, 0], 80, out=logits[:, 0]))
        # Computing the first class as 1 - p would lose it when it is tiny.
        negative = np.reciprocal(odds + 1)
        positive = np.multiply(odds, negative, out=odds)
        return np.array([p.sum(axis=0, dtype=np.float64) for p in (negative, positive)])
    logits -= logits.max(axis=1, keepdims=True)
    proba = np.exp(logits, out=logits)
    proba /= proba.sum(axis=1, keepdims=True)
    return proba.sum(axis=0, dtype=np.float64)


def map_row_blocks(
    score: Callable[[Container, slice], None],
    X: Container,
    predictors: Sequence[Predictor],
    n_jobs: int | None,
    rows: NDArray | None = None,
    width: int = 0,
) -> None:
    """Call `score` on consecutive blocks of rows, on threads if the job is long.

    Parameters
    ----------
    score : callable
        Takes a block and its slice of the selected rows.
    X : array-like, sparse matrix or table
    predictors : list of Predictor
        Those that `score` calls. They determine the number of threads.
    n_jobs : int or None
    rows : ndarray or None, default=None
        The indices of the rows to score. None selects all.
    width : int, default=0
        The number of features that `score` derives from a row.
    """
    n_rows = count_rows(X) if rows is None else len(rows)
    if rows is None and n_rows <= 1:
        return score(X, slice(0, n_rows))
    if rows is None:
        X = convert_sparse_to_csr(X)
    n_threads = _count_threads(predictors, n_rows, n_jobs)
    row_size = max(width, estimate_row_size(X), predictors[0].n_classes)
    max_rows = max(min(_MAX_BLOCK_VALUES // row_size, _MAX_BLOCK_ROWS), 1)
    # Every thread gets the same number of blocks.
    n_blocks = ceil(n_rows / (max_rows * n_threads)) * n_threads
    blocks = list(gen_batches(n_rows, ceil(n_rows / n_blocks)))

    def score_block(block: slice) -> None:
        if rows is None and len(blocks) == 1 and not isinstance(X, LazyRows):
            score(X, block)
        else:
            score(take_rows(X, block if rows is None else rows[block]), block)

    if n_threads == 1:
        for block in blocks:
            score_block(block)
    else:
        # Setting both options keeps the user's `parallel_config` from overriding them.
        parallel = Parallel(n_threads, prefer="threads", require="sharedmem")
        parallel(map(delayed(score_block), blocks))


def _count_threads(
    predictors: Sequence[Predictor], n_rows: int, n_jobs: int | None
) -> int:
    """Return the thread count, limited by `n_jobs` and by the size of the job."""
    seconds = n_rows * sum(p.n_members * p.seconds_per_row for p in predictors)
    n_useful = int(seconds / _MIN_SECONDS_PER_THREAD)
    if n_useful <= 1:
        return 1
    n_allowed = max(effective_n_jobs(n_jobs), *(p.n_threads for p in predictors))
    return min(n_useful, n_allowed)
