"""Converters for scalers and imputers that reproduce scikit-learn bit for bit.

skl2onnx's converters round at different steps. XGBoost splits exactly at training
values, so a difference of one bit routes a row to the other child.
"""

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    RobustScaler,
    StandardScaler,
)

from .._data import is_missing
from .._extras import import_optional

# The name of an ONNX operator, or "Fill", and its second operand.
type Operation = tuple[str, NDArray]

_SCALERS = (MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler)
_UFUNCS: dict[str, np.ufunc] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
}
_N_TEST_ROWS = 64


def get_exact_converters(
    estimators: Iterable[BaseEstimator],
) -> dict[type, Callable[..., None]]:
    """Return skl2onnx's `custom_conversion_functions` for these fitted estimators."""
    classes: list[type] = list(_SCALERS)
    imputers = [
        estimator for estimator in estimators if isinstance(estimator, SimpleImputer)
    ]
    if all(map(_is_plain_imputer, imputers)):
        classes.append(SimpleImputer)
    return dict.fromkeys(classes, _convert_operator)


def _is_plain_imputer(imputer: SimpleImputer) -> bool:
    """Return whether the imputer fills NaN with numbers and keeps all columns."""
    return (
        imputer.statistics_.dtype.kind in "fi"
        and is_missing(imputer.missing_values)
        and not imputer.add_indicator
        and not np.isnan(imputer.statistics_).any()
    )


def _convert_operator(scope: Any, operator: Any, container: Any) -> None:
    """Compute each operation in float64, and round its result to the input dtype."""
    from skl2onnx.common.data_types import guess_proto_type

    tensor_types = import_optional("onnx", "onnx").TensorProto

    def add_node(name: str, *inputs: str, **attributes: Any) -> str:
        output = scope.get_unique_variable_name("scaled")
        container.add_node(name, list(inputs), output, name=output, **attributes)
        return output

    is_float32 = all(
        guess_proto_type(variable.type) == tensor_types.FLOAT
        for variable in operator.inputs
    )
    input_type = tensor_types.FLOAT if is_float32 else tensor_types.DOUBLE
    columns = [
        add_node("Cast", variable.full_name, to=input_type)
        for variable in operator.inputs
    ]
    values = add_node("Concat", *columns, axis=1)
    for name, constant in _get_operations(operator.raw_operator, is_float32):
        operand = scope.get_unique_variable_name("operand")
        container.add_initializer(
            operand, tensor_types.DOUBLE, [len(constant)], constant
        )
        values = add_node("Cast", values, to=tensor_types.DOUBLE)
        if name == "Fill":
            result = add_node("Where", add_node("IsNaN", values), operand, values)
        else:
            result = add_node(name, values, operand)
        values = add_node("Cast", result, to=input_type)
    (output,) = operator.outputs
    container.add_node(
        "Cast", values, output.full_name, to=guess_proto_type(output.type)
    )


def _get_operations(estimator: BaseEstimator, is_float32: bool) -> list[Operation]:
    """Return the operations of `transform`, with operands rounded as it rounds them."""
    if isinstance(estimator, SimpleImputer):
        return [("Fill", estimator.statistics_.astype(np.float64))]
    if is_float32 and _rounds_operands_to_float32(estimator):
        return _get_scaler_operations(estimator, np.float32)
    return _get_scaler_operations(estimator, np.float64)


def _get_scaler_operations(scaler: BaseEstimator, dtype: DTypeLike) -> list[Operation]:
    if isinstance(scaler, MinMaxScaler):
        operations = [("Mul", scaler.scale_), ("Add", scaler.min_)]
        lower, upper = scaler.feature_range
    else:
        if getattr(scaler, "with_mean", False):
            center = scaler.mean_
        else:
            center = getattr(scaler, "center_", None)
        operations = [("Sub", center), ("Div", scaler.scale_)]
        lower = -1
        upper = 1
    if getattr(scaler, "clip", False):
        operations += [("Max", lower), ("Min", upper)]
    return [
        (name, np.array(operand, dtype, ndmin=1).astype(np.float64))
        for name, operand in operations
        if operand is not None
    ]


def _rounds_operands_to_float32(scaler: BaseEstimator) -> bool:
    """Test the rounding on random rows, as it varies by scaler and library version."""
    scaled = np.random.default_rng(0).random((_N_TEST_ROWS, scaler.n_features_in_))
    with warnings.catch_warnings(action="ignore"):  # The rows have no column names.
        values = np.asarray(scaler.inverse_transform(scaled), dtype=np.float32)
        expected = np.asarray(scaler.transform(values.copy()))
    for name, operand in _get_scaler_operations(scaler, np.float32):
        values = _UFUNCS[name](values, operand).astype(np.float32)
    return np.array_equal(values, expected)
