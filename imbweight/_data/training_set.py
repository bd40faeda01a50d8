"""The validated arguments of `fit`: the rows, labels, weights, groups and times."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .columns import SUMMARY_ROW_HINT, factorize
from .containers import Container, check_row_count
from .summary_rows import check_summary_row
from .table import Table

MAX_CLASSES = 1000
# In a smaller table, a value can equal the sum of the others by coincidence.
_MIN_SUMMARIZED_ROWS = 10
# At least two letters, since "a" and "A" can be distinct classes.
_WORD = re.compile(r"[^\W\d_]{2,}")
# A meta-estimator passes its labels on as an array. This dtype records that they came
# from a categorical dtype, so that a nested estimator skips `_check_label_variants`.
_CATEGORICAL_LABELS = np.dtype(object, metadata={"category": True})


@dataclass(frozen=True)
class Target:
    """The labels and weights of a set of rows.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The user's labels.
    codes : ndarray of shape (n_samples,)
        Each row's index into `classes`.
    weights : ndarray of shape (n_samples,) or None
        The user's sample weights.
    totals : ndarray of shape (n_classes,)
        The row count of each class, or the sum of its weights.
    """

    classes: NDArray
    codes: NDArray
    weights: NDArray | None
    totals: NDArray

    @property
    def prior(self) -> NDArray:
        """Each class's fraction of the total weight."""
        return self.totals / self.totals.sum()

    @property
    def minority_class(self) -> int:
        """The code of the class with the smallest total; the last, if tied."""
        return get_minority_class(self.totals)

    def get_positive_class(self, pos_label: Any) -> int:
        """Return the code of `pos_label` or, if that is None, of the minority class."""
        if pos_label is None:
            return self.minority_class
        return int(get_class_indices([pos_label], self.classes, "pos_label")[0])

    def take(self, rows: NDArray) -> Target:
        """Return the target of the selected rows, with the same classes."""
        weights = None if self.weights is None else self.weights[rows]
        return _build_target(self.classes, self.codes[rows], weights)

    def align_classes(self, classes: NDArray) -> Target:
        """Return the same rows, with codes that index a model's `classes`."""
        codes = get_class_indices(self.classes, classes, "y")[self.codes]
        return _build_target(classes, codes, self.weights)

    def check_all_classes_present(self, where: str = "y") -> None:
        """Raise unless there are at least two classes, each with positive weight."""
        if len(self.classes) < 2:
            raise ValueError(
                f"{where} has only one class, {self.classes.tolist()[0]!r}; "
                "at least two are needed."
            )
        empty_classes = self.classes[self.totals == 0].tolist()
        if empty_classes:
            raise ValueError(
                f"The classes {empty_classes} have no rows in {where}, or their sample "
                "weights sum to zero. Every class needs a row with a positive weight."
            )


@dataclass(frozen=True)
class RowTimes:
    """The timestamp of each row.

    Attributes
    ----------
    values : ndarray of shape (n_samples,)
        Numbers that increase with time; NaN where the time is missing.
    column : str, int or None
        The column of X that they come from, if any.
    is_given : bool
        True if the user passed `time`; False if the column was inferred.
    """

    values: NDArray
    column: Any
    is_given: bool

    def take(self, rows: NDArray) -> RowTimes:
        """Return the times of the selected rows."""
        return replace(self, values=self.values[rows])


@dataclass(frozen=True)
class TrainingSet:
    """The arguments of `fit`, with the labels and weights checked.

    Attributes
    ----------
    table : Table
        The rows.
    target : Target
        Their labels and weights.
    groups : array-like or None
        The entity of each row, as the user gave it.
    params : dict
        The other fit parameters.
    time : RowTimes, False or None
        False if the user passed ``time=False``.
    source_indices : ndarray of shape (n_samples,) or None
        If rows were merged or expanded, the index of each in the user's X.
    inverse_indices : ndarray or None
        In that case, the index of the row that represents each row of X, or -1.
    """

    table: Table
    target: Target
    groups: Any
    params: dict[str, Any]
    time: Any = None
    source_indices: NDArray | None = None
    inverse_indices: NDArray | None = None

    @property
    def X(self) -> Container:
        """The rows, in the user's container."""
        return self.table.native


def check_training_rows(table: Table, target: Target) -> None:
    """Raise ValueError unless the table has columns, and one real sample per label."""
    X = table.native
    if tuple(getattr(X, "shape", ()))[1:] == (0,):
        # scikit-learn's estimator checks match the second sentence.
        raise ValueError(
            f"X has no columns. Found 0 feature(s) (shape={X.shape}) while a minimum "
            "of 1 is required."
        )
    check_row_count(X, len(target.codes))
    if len(target.classes) < 3 or table.n_rows < _MIN_SUMMARIZED_ROWS:
        return
    for row in (0, table.n_rows - 1):
        if np.count_nonzero(target.codes == target.codes[row]) == 1:
            check_summary_row(table, target.classes, target.codes, row)


def get_minority_class(totals: NDArray) -> int:
    """Return the code of the class with the smallest total; the last, if tied."""
    return len(totals) - 1 - int(totals[::-1].argmin())


def make_target(
    y: ArrayLike, sample_weight: ArrayLike | None = None, *, complete: bool = True
) -> Target:
    """Validate and encode labels and weights.

    Parameters
    ----------
    y : array-like of shape (n_samples,)
    sample_weight : array-like of shape (n_samples,), float or None, default=None
    complete : bool, default=True
        Whether these are training labels, which need at least two classes, each with
        positive weight and a single spelling.

    Returns
    -------
    Target
    """
    if y is None:
        raise ValueError("Fitting requires y to be passed, but the target y is None.")
    classes, codes = factorize(y, "y")
    if classes.dtype.kind == "f" and np.any(classes != np.floor(classes)):
        fractional = classes[classes != np.floor(classes)]
        raise ValueError(
            f"Unknown label type: y is continuous, not a set of classes; got "
            f"{fractional[0]}." + (SUMMARY_ROW_HINT if len(fractional) == 1 else "")
        )
    if complete:
        classes = _check_label_variants(classes, y)
    target = _build_target(classes, codes, _validate_weights(sample_weight, len(codes)))
    if complete:
        target.check_all_classes_present()
    return target


def _build_target(classes: NDArray, codes: NDArray, weights: NDArray | None) -> Target:
    totals = np.bincount(codes, weights, minlength=len(classes))
    return Target(classes, codes, weights, totals)


def _check_label_variants(classes: NDArray, y: ArrayLike) -> NDArray:
    """Reject string labels that are equal once normalized, unless y is categorical."""
    label_by_normal_form: dict[str, str] = {}
    for label in classes.tolist():
        if not isinstance(label, str):
            break
        stripped = label.strip().removesuffix(".").rstrip()
        normal_form = _WORD.sub(lambda word: word[0].casefold(), stripped)
        first_label = label_by_normal_form.setdefault(normal_form, label)
        if first_label == label:
            continue
        if _has_categorical_dtype(y):
            return classes.astype(_CATEGORICAL_LABELS)
        raise ValueError(
            f"y has the labels {first_label!r} and {label!r}, which differ only in "
            "surrounding whitespace, a trailing period or case. Normalize them or, if "
            "they are different classes, give y a categorical dtype."
        )
    return classes


def _has_categorical_dtype(y: ArrayLike) -> bool:
    """Return whether y has, or came from, a pandas, polars or Arrow categorical."""
    dtype = getattr(y, "dtype", getattr(y, "type", ""))
    if isinstance(dtype, np.dtype):
        return dtype.metadata == _CATEGORICAL_LABELS.metadata
    return str(dtype).lower().startswith(("categor", "enum", "dictionary"))


def _validate_weights(sample_weight: ArrayLike | None, n_rows: int) -> NDArray | None:
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, dtype=np.float64)
    if weights.ndim == 0:
        weights = np.full(n_rows, weights)
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight has shape {weights.shape}, but y has {n_rows} rows."
        )
    if not (weights.min() >= 0 and weights.max() < np.inf):
        raise ValueError(
            "sample_weight must not be negative, NaN or infinite; got values from "
            f"{weights.min()} to {weights.max()}."
        )
    if not weights.any():
        raise ValueError("sample_weight must have a positive value; got all zeros.")
    return weights


def encode_groups(groups: ArrayLike | None, n_rows: int) -> NDArray | None:
    """Validate group labels, and return them as consecutive integers from 0."""
    if groups is None:
        return None
    _, codes = factorize(groups, "groups")
    if len(codes) != n_rows:
        raise ValueError(f"groups has {len(codes)} rows, but y has {n_rows}.")
    return codes


def group_rows_by_class(
    codes: NDArray, weights: NDArray | None
) -> tuple[NDArray, list[NDArray]]:
    """Return the class codes, smallest class first, and each class's row indices.

    Rows of zero weight are excluded. The order is independent of the label values, so
    random draws made in this order do not change when the labels are renamed.
    """
    class_sizes = np.bincount(codes)
    present_classes = np.flatnonzero(class_sizes)
    # NumPy's stable sort is a radix sort for narrow integers.
    narrow_codes = codes.astype(np.min_scalar_type(len(class_sizes)))
    sorted_rows = np.argsort(narrow_codes, kind="stable")
    sorted_rows = sorted_rows.astype(np.int32 if len(codes) < 2**31 else np.int64)
    class_rows = np.split(sorted_rows, np.cumsum(class_sizes[present_classes])[:-1])
    if weights is not None:
        class_rows = [rows[weights[rows] > 0] for rows in class_rows]
    sort_keys = [(len(rows), rows[:1].tolist()) for rows in class_rows]
    order = sorted(range(len(class_rows)), key=sort_keys.__getitem__)
    return present_classes[order], [class_rows[index] for index in order]


def get_class_indices(labels: Any, classes: NDArray, name: str) -> NDArray:
    """Return each label's index in `classes`; `name` is the parameter, for errors."""
    code_by_label = {label: code for code, label in enumerate(classes.tolist())}
    labels = labels.tolist() if isinstance(labels, np.ndarray) else list(labels)
    unknown_labels = [label for label in labels if label not in code_by_label]
    if unknown_labels:
        raise ValueError(
            f"{name} has the unknown labels {unknown_labels}; "
            f"the classes are {classes.tolist()}."
        )
    return np.array([code_by_label[label] for label in labels], dtype=np.intp)


def convert_class_dict(
    values: Any, classes: NDArray, name: str, default: float | None = None
) -> NDArray:
    """Convert ``{label: number}`` to an array in the order of `classes`.

    Parameters
    ----------
    values : dict or Series
    classes : ndarray of shape (n_classes,)
    name : str
        The parameter's name, for error messages.
    default : float, optional
        The value of a class that is not a key. By default, every class is required.

    Returns
    -------
    ndarray of shape (n_classes,)
    """
    if not hasattr(values, "keys"):
        raise TypeError(f"{name} must be a dict of label to number; got {values!r}.")
    mapping: Mapping[Any, Any] = dict(values)
    codes = get_class_indices(mapping, classes, name)
    if not all(isinstance(value, Real) for value in mapping.values()):
        raise TypeError(f"The values of {name} must be numbers; got {mapping!r}.")
    if default is None and len(codes) < len(classes):
        missing_classes = np.delete(classes, codes).tolist()
        raise ValueError(f"{name} must name every class, but lacks {missing_classes}.")
    result = np.full(len(classes), default, dtype=np.float64)
    result[codes] = list(mapping.values())
    return result
