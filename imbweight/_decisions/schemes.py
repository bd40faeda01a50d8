"""Public functions that apply a weighting scheme to class labels."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._data import Target, make_target
from .class_weights import Scheme, compute_class_weights


def class_weights(
    y: ArrayLike,
    scheme: Scheme = "auto",
    *,
    power: float | None = None,
    beta: float | None = None,
    normalize: str = "rows",
    sample_weight: ArrayLike | None = None,
) -> dict[Any, float]:
    """Compute a weight for each class from its number of rows.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Class labels.
    scheme : {"auto", "none", "ins", "isns", "power", "ens"} or callable, default="auto"
        The weight of a class of ``n`` rows, before normalisation.

        - "auto": "ens" if `beta` is given, "power" if `power` is, otherwise "ins".
        - "none": 1.
        - "ins": ``1 / n``.
        - "isns": ``1 / sqrt(n)``.
        - "power": ``n ** -power``.
        - "ens": ``(1 - beta) / (1 - beta ** n)`` (Cui et al., 2019).
        - A callable maps the array of class counts to an array of weights.

        A scheme other than "auto" ignores the parameters of the other schemes.
    power : float, default=None
        The exponent of the "power" scheme.
    beta : float, default=None
        The parameter of the "ens" scheme, from 0 (no weighting) to 1 ("ins"). With
        ``scheme="ens"``, None means 0.999.
    normalize : {"rows", "classes", "one"}, default="rows"
        "rows" preserves the total sample weight, and so the effect of regularisation.
        "classes" makes the class weights sum to the number of classes, and "one" to 1.
    sample_weight : array-like of shape (n_samples,), default=None
        Frequency weights: ``n`` is then their sum over the class.

    Returns
    -------
    dict
        The weight of each label.

    Examples
    --------
    >>> class_weights(["ok"] * 4 + ["fraud"])
    {'fraud': 2.5, 'ok': 0.625}
    """
    target = make_target(y, sample_weight)
    weights = compute_class_weights(target.totals, scheme, power, beta, normalize)
    return dict(zip(target.classes.tolist(), weights.tolist(), strict=True))


def sample_weights(
    y: ArrayLike,
    scheme: Scheme = "auto",
    *,
    power: float | None = None,
    beta: float | None = None,
    normalize: str = "rows",
    sample_weight: ArrayLike | None = None,
) -> NDArray:
    """Compute each row's weight: its class weight times its `sample_weight`.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Class labels.
    scheme : str or callable, default="auto"
        The weighting scheme; see :func:`class_weights`.
    power : float, default=None
        The exponent of the "power" scheme.
    beta : float, default=None
        The parameter of the "ens" scheme.
    normalize : {"rows", "classes", "one"}, default="rows"
        The scale of the class weights; see :func:`class_weights`.
    sample_weight : array-like of shape (n_samples,), default=None
        Frequency weights, which the class counts include.

    Returns
    -------
    ndarray of shape (n_samples,)
        The weight of each row.

    Examples
    --------
    >>> sample_weights([0, 0, 0, 0, 1])
    array([0.625, 0.625, 0.625, 0.625, 2.5  ])
    """
    target = make_target(y, sample_weight)
    weights = compute_class_weights(target.totals, scheme, power, beta, normalize)
    return compute_row_weights(target, weights)


def scheme_grid(
    y: ArrayLike,
    *,
    prefix: str = "",
    param_grid: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
) -> list[dict[str, Any]]:
    """Build a parameter grid of weighting schemes for the class counts of `y`.

    The grid contains the unweighted baseline, powers from 0.25 to 1.25, and betas for
    which ``1 / (1 - beta)`` ranges from the smallest class count to the largest. A
    candidate whose weights are within 1% of an earlier candidate's is omitted.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
        Class labels.
    prefix : str, default=""
        The prefix of `scheme`, `power` and `beta`, such as ``"model__"`` for a
        pipeline step.
    param_grid : dict or list of dict, default=None
        A grid of other parameters, which is crossed with every scheme. Its keys are
        used unchanged, so they must include any prefix, as in
        ``"model__estimator__max_depth"``.

    Returns
    -------
    list of dict
        A grid for :class:`~sklearn.model_selection.GridSearchCV` or
        :class:`~sklearn.model_selection.RandomizedSearchCV`.

    Examples
    --------
    >>> y = [0] * 1000 + [1] * 10
    >>> scheme_grid(y)[-1]
    {'scheme': ['ens'], 'beta': [0.9, 0.968, 0.99, 0.9968, 0.999]}
    >>> scheme_grid(y, param_grid={"estimator__max_depth": [2, 4]})[0]
    {'scheme': ['none', 'ins', 'isns'], 'estimator__max_depth': [2, 4]}
    """
    if param_grid is None:
        param_grid = {}
    other_grids = [param_grid] if isinstance(param_grid, Mapping) else list(param_grid)
    scheme_keys = {prefix + name for name in ("scheme", "power", "beta")}
    for other_grid in other_grids:
        if not isinstance(other_grid, Mapping):
            raise TypeError(
                f"param_grid must be a dict or a list of dicts; got {param_grid!r}."
            )
        if not scheme_keys.isdisjoint(other_grid):
            raise ValueError(
                f"param_grid must not contain {sorted(scheme_keys)}, which scheme_grid "
                f"sets; got the keys {list(other_grid)}."
            )
    return [
        {prefix + name: values for name, values in grid.items()} | dict(other_grid)
        for grid in _make_scheme_grids(make_target(y).totals)
        for other_grid in other_grids or [{}]
    ]


def _make_scheme_grids(counts: NDArray) -> list[dict[str, list[Any]]]:
    """Return the grids of scheme parameters, without near-duplicate candidates."""
    effective_sizes = np.geomspace(counts.min(), counts.max(), 5)
    # Round 1 - beta to 2 significant digits.
    betas = [round(1 - float(f"{1 / size:.2g}"), 15) for size in effective_sizes]
    accepted_weights: list[NDArray] = []

    def add_candidate(
        scheme: str, power: float | None = None, beta: float | None = None
    ) -> bool:
        """Record a candidate and return True, unless it duplicates an earlier one."""
        weights = compute_class_weights(counts, scheme, power, beta, "rows")
        for other_weights in accepted_weights:
            if np.allclose(weights, other_weights, rtol=0.01, atol=0):
                return False
        accepted_weights.append(weights)
        return True

    names = [name for name in ("none", "ins", "isns") if add_candidate(name)]
    powers = [power for power in (0.25, 0.75, 1.25) if add_candidate("power", power)]
    betas = [beta for beta in betas if add_candidate("ens", beta=beta)]
    grids: list[dict[str, list[Any]]] = [
        {"scheme": names},
        {"scheme": ["power"], "power": powers},
        {"scheme": ["ens"], "beta": betas},
    ]
    return [grid for grid in grids if all(grid.values())]


def compute_row_weights(target: Target, class_weight: NDArray) -> NDArray:
    """Return the product of each row's sample weight and its class weight."""
    weights = class_weight.take(target.codes)
    if target.weights is not None:
        weights *= target.weights
    return weights
