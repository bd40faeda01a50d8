"""A model-agnostic explainer, which estimates Shapley values from permutations."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import gen_batches

from .._data import Container, count_rows, make_cell_gatherer, take_rows
from .._model import Attribution

_MAX_BACKGROUND_ROWS = 50
_N_PERMUTATIONS = 5
# Each row takes two predictions for each column, permutation and background row.
_MAX_COLUMNS = 1000
_CELLS_PER_BATCH = 2**22


def make_permutation_explainer(
    score: Callable[[Container], NDArray], background: Container
) -> Callable[[Container], Attribution]:
    """Return a function from rows to estimates of the Shapley values of `score`.

    All rows use the same permutations, so a row's result is independent of its batch.

    Parameters
    ----------
    score : callable
        Maps rows to an array of shape (n_rows, 1).
    background : array-like, sparse matrix or table
        Supplies the values of the columns that are absent from a coalition.
    """
    shape = np.shape(background)
    if len(shape) != 2 or shape[1] > _MAX_COLUMNS:
        raise ValueError(
            f"X must be a matrix of at most {_MAX_COLUMNS} columns to explain this "
            f"type of model; got shape {shape}. Create the features in an earlier "
            "pipeline step, or use trees, boosters or logistic regression."
        )
    rng = np.random.default_rng(0)
    n_columns = shape[1]
    n_background = min(shape[0], _MAX_BACKGROUND_ROWS)
    sample_indices = np.sort(rng.choice(shape[0], n_background, replace=False))
    background = take_rows(background, sample_indices)
    base = score(background).mean(axis=0)
    # The rank of each column in each permutation. Adding the reversed permutations
    # makes the estimate exact for pairwise interactions.
    ranks = np.array([rng.permutation(n_columns) for _ in range(_N_PERMUTATIONS)])
    ranks = np.r_[ranks, n_columns - 1 - ranks]
    # One coalition for each prefix of each permutation.
    coalitions = ranks[:, None] < np.arange(n_columns + 1)[:, None]
    coalitions = coalitions.reshape(-1, 1, n_columns)
    batch_size = max(_CELLS_PER_BATCH // (n_background * n_columns), 1)
    background_indices = np.arange(n_background)[:, None]

    def explain_row(gather: Callable[[NDArray], Container], row_index: int) -> NDArray:
        means = np.empty(len(coalitions))
        for batch in gen_batches(len(coalitions), batch_size):
            source_indices = np.where(coalitions[batch], row_index, background_indices)
            scores = score(gather(source_indices.reshape(-1, n_columns)))
            means[batch] = scores.reshape(-1, n_background).mean(axis=1)
        marginal_effects = np.diff(means.reshape(len(ranks), -1))
        return np.take_along_axis(marginal_effects, ranks, axis=1).mean(axis=0)

    def explain_rows(X: Container) -> Attribution:
        gather = make_cell_gatherer(background, X)
        row_indices = range(n_background, n_background + count_rows(X))
        contributions = np.array([explain_row(gather, index) for index in row_indices])
        return Attribution(base, contributions[..., None])

    return explain_rows
