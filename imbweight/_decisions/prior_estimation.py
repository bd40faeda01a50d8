"""Estimate the class prior of unlabelled rows, if their scores identify it."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import minimize
from scipy.stats import chi2

from .priors import check_proba

_N_BINS = 10
_MIN_BIN_ROWS = 20
# The new scores are rejected if their distance from the reweighted reference is both
# significant and larger than a fraction of all rows, or of the rows of the class.
_SIGNIFICANCE_LEVEL = 0.005
_MAX_DISTANCE = 0.02
_MAX_DISTANCE_PER_PRIOR = 0.1
# The maximum standard error of a class's prior, relative to that prior.
_MAX_RELATIVE_ERROR = 0.25
# The maximum bias from a drift that the scores cannot rule out, relative to the prior:
# as large as two standard errors can be. The bound is one-sided, at 95%.
_MAX_RELATIVE_BIAS = 2 * _MAX_RELATIVE_ERROR
_BIAS_Z_SCORE = 1.645
# Added to probabilities before their logarithm, as a fraction of the class's prior.
_SMOOTHING_FRACTION = 0.01


def estimate_prior(proba: ArrayLike, reference: ArrayLike) -> NDArray:
    """Estimate the class prior of unlabelled rows, by maximum likelihood.

    The method (Saerens, Latinne and Decaestecker, 2002) assumes calibrated
    probabilities and label shift: each class has the same feature distribution as in
    training. The new scores are then a reweighting of the reference, which is tested.

    Parameters
    ----------
    proba : array-like of shape (n_samples, n_classes)
        The model's probabilities for the new rows, before any prior shift.
    reference : array-like of shape (n_reference, n_classes)
        Its probabilities for held-out rows of the training population.

    Returns
    -------
    ndarray of shape (n_classes,)
        The fraction of the new rows in each class; at least ``0.5 / n_samples``.

    Raises
    ------
    ValueError
        If no change of the prior explains the new scores, if the scores are too few or
        too uninformative to identify the prior, or if a feature drift that they cannot
        rule out would bias a class's prior by over 50%.

    Examples
    --------
    >>> reference = [[0.9, 0.1]] * 500 + [[0.1, 0.9]] * 500
    >>> proba = [[0.9, 0.1]] * 700 + [[0.1, 0.9]] * 300
    >>> estimate_prior(proba, reference).round(3)
    array([0.75, 0.25])
    """
    proba = check_proba(proba)
    reference = _check_reference(reference, proba.shape[1])
    source_prior = reference.mean(axis=0)
    prior = _maximize_likelihood(proba, source_prior)

    standard_errors = _compute_standard_errors(reference, len(proba))
    # Errors are relative to a class's prior. A decreased prior is replaced by the
    # source prior, so that an absent class can be reported; an increased one by its
    # lower confidence bound.
    error_scales = np.maximum(prior - 2 * standard_errors, source_prior)
    _check_label_shift(proba, reference, prior / source_prior, error_scales)
    if (standard_errors > _MAX_RELATIVE_ERROR * error_scales).any():
        column = np.argmax(standard_errors / error_scales)
        raise ValueError(
            f"proba and reference cannot identify the prior: column {column} has an "
            f"estimate of {prior[column]:.2%} and a standard error of "
            f"{min(standard_errors[column], 1):.2%}. Give more rows in both, use a "
            "more accurate model, or label a sample of the new rows."
        )
    bias_bounds = _compute_bias_bounds(proba, reference, prior)
    relative_biases = bias_bounds / np.maximum(prior - bias_bounds, source_prior)
    if relative_biases.max() > _MAX_RELATIVE_BIAS:
        column = relative_biases.argmax()
        raise ValueError(
            f"proba and reference cannot identify the prior: column {column} has an "
            f"estimate of {prior[column]:.2%}, and a feature drift that is consistent "
            f"with the scores would bias it by {min(bias_bounds[column], 1):.2%}. Give "
            "more rows in both, or label a sample of the new rows."
        )
    return prior


def _check_reference(reference: ArrayLike, n_classes: int) -> NDArray:
    if np.ndim(reference) != 2:
        raise ValueError(
            "reference must be the model's predict_proba on held-out rows of the "
            f"training population, not a prior; got shape {np.shape(reference)}."
        )
    reference = check_proba(reference, "reference")
    if reference.shape[1] != n_classes or not reference.any(axis=0).all():
        raise ValueError(
            f"reference must have one nonzero column for each of the {n_classes} "
            f"classes of proba; got the column means {reference.mean(axis=0).tolist()}."
        )
    return reference


def _maximize_likelihood(proba: NDArray, source_prior: NDArray) -> NDArray:
    """Return the prior under which the rows of `proba` are most likely."""
    likelihoods = np.asfortranarray(proba / source_prior)
    # Preconditions the problem when the priors differ by orders of magnitude.
    scale = np.sqrt(source_prior)

    def compute_loss(scaled_prior: NDArray) -> tuple[float, NDArray]:
        prior = scaled_prior * scale
        mixture = likelihoods @ prior
        gradient = 1 - (1 / mixture) @ likelihoods / len(mixture)
        # `prior.sum()` is the Lagrangian term for the constraint that it equals 1.
        return prior.sum() - np.log(mixture).mean(), gradient * scale

    lower_bounds = np.minimum(0.5 / len(proba), source_prior) / scale
    solution = minimize(
        compute_loss,
        scale,
        jac=True,
        method="L-BFGS-B",
        bounds=[(bound, None) for bound in lower_bounds],
        options={"gtol": 1e-9, "ftol": 1e-15},
    ).x
    return solution * scale / (solution @ scale)


def _compute_standard_errors(reference: NDArray, n_rows: int) -> NDArray:
    """Return each prior's standard error for `n_rows` new rows, by the delta method.

    It is evaluated at the source prior. At the estimate, it would be smallest for
    underestimates, and so bias the accepted estimates downward.
    """
    source_prior = reference.mean(axis=0)
    likelihoods = reference / source_prior
    information = likelihoods.T @ likelihoods / len(reference)
    # With the ridge, uninformative scores give a large error instead of `LinAlgError`.
    covariance = np.linalg.inv(information + 1e-10 * np.diag(1 / source_prior))
    # The estimand is the class fractions of these rows, so their multinomial variance
    # is subtracted.
    sample_variance = np.maximum(np.diag(covariance) - source_prior, 0) / n_rows
    # The mean of `reference` estimates the source prior, which adds variance.
    influence = reference - likelihoods @ covariance
    return np.sqrt(sample_variance + influence.var(axis=0) / len(reference))


def _compute_bias_bounds(proba: NDArray, reference: NDArray, prior: NDArray) -> NDArray:
    """Return an upper confidence bound on each prior's bias from feature drift.

    To first order, a small drift adds an offset to each class's log-odds. For a
    minority class, the likelihood explains a small offset by a large change of prior.
    The two differ in shape: an offset moves all scores, whereas a prior reweights them.
    So the offsets are estimated from the part of the mean log-odds that no prior
    explains (a Neyman-orthogonal moment), and propagated by the delta method.
    """
    source_prior = reference.mean(axis=0)
    smoothing = _SMOOTHING_FRACTION * source_prior
    # The offsets are those of each other class against the majority class.
    identity = np.eye(len(prior))
    majority_class = source_prior.argmax()
    offset_basis = np.delete(identity, majority_class, axis=1)
    contrasts = offset_basis - identity[:, [majority_class]]

    def compute_moments(rows: NDArray) -> tuple[NDArray, NDArray]:
        """Return the gradient of each row's log-likelihood, and its log-odds."""
        likelihoods = rows / source_prior
        gradients = likelihoods / (likelihoods @ prior)[:, None]
        return gradients, np.log(rows + smoothing) @ contrasts

    def differentiate_mean(values: NDArray, posterior: NDArray) -> NDArray:
        """Return the mean of ``values[k] * d log(posterior[k]) / d offset[j]``."""
        jacobian = np.diag(values.mean(axis=0)) - values.T @ posterior / len(values)
        return jacobian @ offset_basis

    gradients, log_odds = compute_moments(proba)
    inverse_information = np.linalg.pinv(gradients.T @ gradients / len(proba))
    projection = inverse_information @ (gradients.T @ log_odds) / len(proba)
    residuals = log_odds - gradients @ projection
    reference_gradients, reference_log_odds = compute_moments(reference)
    reference_residuals = reference_log_odds - reference_gradients @ projection
    weights = reference @ (prior / source_prior)
    weights /= weights.sum()
    expected_residual = weights @ reference_residuals
    moment = residuals.mean(axis=0) - expected_residual
    influence = weights[:, None] * (reference_residuals - expected_residual)
    covariance = residuals.T @ residuals / len(proba) ** 2 + influence.T @ influence

    gradient_jacobian = differentiate_mean(gradients, gradients * prior)
    log_jacobian = differentiate_mean(proba / (proba + smoothing), proba)
    moment_jacobian = contrasts.T @ log_jacobian - projection.T @ gradient_jacobian
    prior_jacobian = inverse_information @ gradient_jacobian
    bias_per_moment = prior_jacobian @ np.linalg.pinv(moment_jacobian)
    variances = np.sum(bias_per_moment @ covariance * bias_per_moment, axis=1)
    return np.abs(bias_per_moment @ moment) + _BIAS_Z_SCORE * np.sqrt(variances.clip(0))


def _check_label_shift(
    proba: NDArray, reference: NDArray, prior_ratios: NDArray, error_scales: NDArray
) -> None:
    """Raise unless `proba` is distributed as `reference` reweighted to the prior."""
    importance_weights = reference @ prior_ratios
    n_classes = len(error_scales)
    # With two classes, one column determines the other.
    columns = [error_scales.argmin()] if n_classes == 2 else range(n_classes)
    for column in columns:
        distance, p_value = _compare_histograms(
            proba[:, column], reference[:, column], importance_weights
        )
        tolerance = min(_MAX_DISTANCE, _MAX_DISTANCE_PER_PRIOR * error_scales[column])
        if distance > tolerance and p_value < _SIGNIFICANCE_LEVEL / len(columns):
            raise ValueError(
                "A change of prevalence alone does not explain proba: its total "
                f"variation distance from the reweighted reference is {distance:.2%}. "
                "The features have drifted, or the model is not calibrated. "
                "Recalibrate on fresh labels, with "
                "CalibratedClassifierCV(FrozenEstimator(model))."
            )


def _compare_histograms(
    scores: NDArray, reference_scores: NDArray, reference_weights: NDArray
) -> tuple[float, float]:
    """Return the debiased total variation distance of two samples, and its p-value.

    Both account for the sampling error of `scores` and of the weighted reference.
    """
    # Deciles, with the top one bisected repeatedly, since it contains a minority class.
    n_decile_rows = min(len(scores), len(reference_scores)) / _N_BINS
    tail_widths = 0.5 ** np.arange(1, np.log2(n_decile_rows / _MIN_BIN_ROWS))
    quantiles = np.r_[np.arange(1, _N_BINS), _N_BINS - tail_widths] / _N_BINS
    edges = np.unique(np.quantile(scores, quantiles))
    n_bins = len(edges) + 1
    reference_bins = np.searchsorted(edges, reference_scores)
    weights = reference_weights / reference_weights.sum()
    counts = np.bincount(np.searchsorted(edges, scores), minlength=n_bins)
    observed = counts / len(scores)
    expected = np.bincount(reference_bins, weights, minlength=n_bins)
    pooled = (observed + expected) / 2

    # A bin's size-biased mean weight is the inverse of its effective sample size.
    squared_weights = np.bincount(reference_bins, weights**2, minlength=n_bins)
    mean_weights = squared_weights / np.maximum(expected, 1e-300)
    mean_weights = np.where(expected > 0, mean_weights, weights.max())
    is_nonempty = pooled > 0
    variances = (pooled * (1 / len(scores) + mean_weights))[is_nonempty]
    squared_errors = (observed - expected)[is_nonempty] ** 2
    p_value = chi2.sf((squared_errors / variances).sum(), max(len(variances) - 1, 1))
    distance = np.sqrt(np.maximum(squared_errors - variances, 0)).sum() / 2
    return distance, p_value
