"""Convert probabilities from one class prior to another, and validate both."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import logit

# Accepts probabilities that were rounded to two decimals.
_ROW_SUM_TOLERANCE = 0.02


def correct_proba(proba: ArrayLike, sampling_rates: ArrayLike) -> NDArray:
    """Undo the effect of class-wise sampling on predicted probabilities.

    A model trained on rows kept at rate ``r_k`` in class ``k`` predicts ``q``. The
    probability in the population is ``p_k = (q_k / r_k) / sum_j (q_j / r_j)``.

    Parameters
    ----------
    proba : array-like of shape (n_samples, n_classes)
        Probabilities from the model trained on the sample.
    sampling_rates : array-like of shape (n_classes,)
        The fraction of each class that was kept, in column order. Only ratios matter.

    Returns
    -------
    ndarray of shape (n_samples, n_classes)
        Probabilities in the population.

    Examples
    --------
    >>> correct_proba([[0.5, 0.5]], [1 / 9, 1])
    array([[0.9, 0.1]])
    """
    proba = check_proba(proba)
    rates = _check_sampling_rates(sampling_rates, proba.shape[1])
    return correct_for_sampling(proba, rates)


def correct_for_sampling(scores: NDArray, rates: NDArray) -> NDArray:
    """Divide each column by its rate and normalize the rows, without validation."""
    # Column-major order, because NumPy reduces rows of two or three values slowly.
    corrected = np.multiply(scores, rates.min() / rates, order="F", dtype=np.float64)
    corrected /= corrected.sum(axis=1, keepdims=True)
    return corrected


def compute_finite_log_odds(proba: NDArray) -> NDArray:
    """Return the log-odds of `proba`, clipped to [1e-15, 1 - 1e-15]."""
    return logit(np.clip(proba, 1e-15, 1 - 1e-15, dtype=np.float64))


def check_proba(proba: ArrayLike, name: str = "proba") -> NDArray:
    """Return `proba` as a float64 matrix whose rows are distributions, or raise."""
    proba = np.asarray(proba, dtype=np.float64)
    if proba.ndim != 2 or proba.shape[1] < 2 or not len(proba):
        raise ValueError(
            f"{name} must have at least one row and one column for each class, as "
            f"returned by predict_proba; got shape {proba.shape}."
        )
    row_sums = np.einsum("ij->i", proba)
    if not (proba.min() >= 0 and np.abs(row_sums - 1).max() < _ROW_SUM_TOLERANCE):
        is_valid = (proba >= 0).all(axis=1) & (abs(row_sums - 1) < _ROW_SUM_TOLERANCE)
        index = is_valid.argmin()
        raise ValueError(
            f"Each row of {name} must contain values >= 0 that sum to 1; got "
            f"{proba[index].tolist()} in row {index}."
        )
    return proba


def check_positive(values: NDArray, name: str) -> None:
    """Raise unless all `values` are positive and finite."""
    if not np.all((values > 0) & (values < np.inf)):
        raise ValueError(f"{name} must be positive and finite; got {values.tolist()}.")


def check_sums_to_one(prior: NDArray, name: str) -> None:
    """Raise unless `prior` sums to 1."""
    if abs(prior.sum() - 1) > 1e-6:
        raise ValueError(f"{name} must sum to 1; got a sum of {prior.sum():.7g}.")


def _check_sampling_rates(sampling_rates: ArrayLike, n_classes: int) -> NDArray:
    if np.shape(sampling_rates) != (n_classes,) or isinstance(sampling_rates, dict):
        raise ValueError(
            "sampling_rates must be a sequence with one value for each of the "
            f"{n_classes} columns of proba; got {sampling_rates!r}."
        )
    # `value_counts()` orders labels by frequency, whereas `predict_proba` sorts them.
    labels = list(getattr(sampling_rates, "keys", tuple)())
    if labels != sorted(labels):
        raise ValueError(
            "sampling_rates is matched by position, so its labels must be sorted like "
            f"classes_; got {labels}. Call sort_index(), or pass an array."
        )
    rates = np.asarray(sampling_rates, dtype=np.float64)
    check_positive(rates, "sampling_rates")
    return rates
