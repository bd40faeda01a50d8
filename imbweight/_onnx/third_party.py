"""Convert third-party estimators with skl2onnx, and verify the result."""

import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, is_classifier
from sklearn.feature_extraction.text import CountVectorizer

from .._extras import import_optional
from .exact_converters import get_exact_converters
from .graph import OPSETS, make_runner, make_value_info
from .verification import ATOL, is_close

if TYPE_CHECKING:
    from onnx import ModelProto


def convert_estimator(
    estimator: BaseEstimator,
    samples: dict[str, NDArray],
    expected: NDArray,
    options: dict[str, Any],
) -> tuple[ModelProto, list[np.dtype]]:
    """Convert a fitted estimator, in the first precision that reproduces its output.

    Parameters
    ----------
    estimator : estimator
    samples : dict of str to ndarray
        Sample values of each input.
    expected : ndarray
        The estimator's output for the samples.
    options : dict
        skl2onnx's options for this estimator.

    Returns
    -------
    model : onnx.ModelProto
    input_dtypes : list of dtype
    """
    import_optional("skl2onnx", "onnx")
    error_prefix = f"{type(estimator).__name__} cannot be exported to ONNX"
    reason = _find_unsupported_component(estimator)
    if reason:
        raise ValueError(f"{error_prefix}: {reason}")
    # A transformer must round as it does in Python, or rows cross a tree's thresholds.
    # Otherwise float64 is closest to scikit-learn, but some operators need float32.
    candidates = [] if is_classifier(estimator) else [list(samples.values())]
    for dtype in (np.float64, np.float32):
        candidates.append(
            [
                values.astype(dtype) if values.dtype.kind == "f" else values
                for values in samples.values()
            ]
        )
    for feeds in candidates:
        try:
            with warnings.catch_warnings(action="ignore"):
                model, actual = _convert_and_run(
                    estimator, list(samples), feeds, options
                )
        except Exception as error:  # Converters and the runtime raise many types.
            reason = str(error).strip().partition("\n")[0]
            continue
        if is_close(actual, expected, 100 * ATOL):
            return model, [values.dtype for values in feeds]
        reason = "its graph gives different outputs on the sample"
    raise ValueError(f"{error_prefix}: {reason}")


def _convert_and_run(
    estimator: BaseEstimator,
    names: list[str],
    feeds: list[NDArray],
    options: dict[str, Any],
) -> tuple[ModelProto, NDArray]:
    from skl2onnx import convert_sklearn
    from skl2onnx.common.data_types import guess_data_type

    initial_types = [
        (name or "_", guess_data_type(values)[0][1])
        for name, values in zip(names, feeds, strict=True)
    ]
    converters = get_exact_converters(_iter_fitted_estimators(estimator))
    model = convert_sklearn(
        estimator,
        initial_types=initial_types,
        target_opset=OPSETS,
        options=options or None,
        custom_conversion_functions=converters,
    )
    # skl2onnx may rename the inputs, and may leave the output's shape unknown.
    input_names = [graph_input.name for graph_input in model.graph.input]
    result = make_runner(model)(dict(zip(input_names, feeds, strict=True)))[-1]
    output = model.graph.output[-1]
    output.CopyFrom(make_value_info(output.name, result))
    return model, result


def _find_unsupported_component(estimator: BaseEstimator) -> str | None:
    """Return the reason why skl2onnx must not receive this estimator, if any."""
    for component in _iter_fitted_estimators(estimator):
        if isinstance(component, CountVectorizer):
            return "ONNX tokenizes text differently. Export the steps after this one."
        # A split that separates only the missing values has an infinite threshold.
        if hasattr(component, "tree_") and np.isinf(component.tree_.threshold).any():
            return (
                "skl2onnx does not terminate on trees that were fitted on missing "
                "values. Impute them, or use the trees on their own or in a "
                "FrozenEstimator."
            )
    return None


def _iter_fitted_estimators(value: object) -> Iterator[BaseEstimator]:
    """Yield the fitted estimators that an object contains, recursively."""
    if isinstance(value, list | tuple):
        children = value
    elif isinstance(value, BaseEstimator) or hasattr(value, "predict_proba"):
        is_fitted = any(name.endswith("_") for name in vars(value))
        if isinstance(value, BaseEstimator) and is_fitted:
            yield value
        children = list(vars(value).values())
    else:
        return
    for child in children:
        yield from _iter_fitted_estimators(child)
