"""Compute class weights from class counts."""

from collections.abc import Callable
from numbers import Real

import numpy as np
from numpy.typing import ArrayLike, NDArray

Scheme = str | Callable[[NDArray], ArrayLike]

_DEFAULT_BETA = 0.999
_EXPONENT_BY_SCHEME = {"none": 0.0, "isns": 0.5, "ins": 1.0}


def resolve_scheme(
    scheme: Scheme, power: float | None, beta: float | None
) -> tuple[Scheme, float | None, float | None]:
    """Resolve ``scheme="auto"`` and the default `beta`.

    Returns
    -------
    scheme : str or callable
        A lower-case name other than "auto", or the callable.
    power, beta : float or None
        None unless the scheme uses the parameter.
    """
    if isinstance(scheme, str):
        scheme = scheme.lower()
    if scheme == "auto":
        if power is not None and beta is not None:
            raise ValueError(
                "scheme='auto' accepts only one of power and beta; got "
                f"power={power!r} and beta={beta!r}. Set scheme='power' or "
                "scheme='ens' to select one."
            )
        if beta is not None:
            scheme = "ens"
        elif power is not None:
            scheme = "power"
        else:
            scheme = "ins"
    if scheme == "ens":
        return scheme, None, _DEFAULT_BETA if beta is None else beta
    return scheme, power if scheme == "power" else None, None


def compute_class_weights(
    counts: NDArray,
    scheme: Scheme,
    power: float | None,
    beta: float | None,
    normalize: str,
) -> NDArray:
    """Return one positive weight for each class count.

    The other parameters are those of `class_weights`.
    """
    log_weights = _compute_log_weights(
        counts.astype(np.float64), *resolve_scheme(scheme, power, beta)
    )
    weights = np.exp(log_weights - log_weights.max())
    if normalize == "rows":
        weights *= counts.sum() / (weights * counts).sum()
    elif normalize == "classes":
        weights /= weights.mean()
    elif normalize == "one":
        weights /= weights.sum()
    else:
        raise ValueError(
            f"normalize must be 'rows', 'classes' or 'one'; got {normalize!r}."
        )
    # A weight that underflowed to zero would remove its class from some models.
    return np.maximum(weights, np.finfo(np.float64).tiny)


def is_unweighted(scheme: Scheme, power: float | None, beta: float | None) -> bool:
    """Return whether the parameters give equal class weights for any class counts."""
    scheme, power, beta = resolve_scheme(scheme, power, beta)
    return scheme == "none" or power == 0 or beta == 0


def _compute_log_weights(
    counts: NDArray, scheme: Scheme, power: float | None, beta: float | None
) -> NDArray:
    if callable(scheme):
        weights = np.asarray(scheme(counts), dtype=np.float64)
        if weights.shape != counts.shape or not all((weights > 0) & (weights < np.inf)):
            raise ValueError(
                "A callable scheme must return one positive, finite weight for each "
                f"of the {len(counts)} classes; got {weights!r}."
            )
        return np.log(weights)
    if scheme == "power":
        if not (isinstance(power, Real) and 0 <= power < np.inf):
            raise ValueError(f"power must be a finite number >= 0; got {power!r}.")
        return -float(power) * np.log(counts)
    if scheme == "ens":
        if not (isinstance(beta, Real) and 0 <= beta <= 1):
            raise ValueError(f"beta must be a number in [0, 1]; got {beta!r}.")
        return -np.log(_compute_effective_number(counts, float(beta)))
    if isinstance(scheme, str) and scheme in _EXPONENT_BY_SCHEME:
        return -_EXPONENT_BY_SCHEME[scheme] * np.log(counts)
    raise ValueError(
        "scheme must be 'auto', 'none', 'ins', 'isns', 'power', 'ens' or a callable; "
        f"got {scheme!r}. scikit-learn's 'balanced' is 'ins'."
    )


def _compute_effective_number(counts: NDArray, beta: float) -> NDArray:
    """Return ``(1 - beta ** counts) / (1 - beta)`` (Cui et al., 2019)."""
    if counts.min() < 1 - 1e-9:
        raise ValueError(
            "scheme='ens' interprets sample_weight as row counts, but the weights of "
            f"one class sum to {counts.min():.3g}, less than one row. Rescale "
            "sample_weight so that 1 means one row."
        )
    if beta == 0:
        return np.ones_like(counts)
    if beta == 1:
        return counts
    return -np.expm1(counts * np.log(beta)) / (1 - beta)
