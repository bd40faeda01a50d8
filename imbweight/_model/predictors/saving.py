"""Save trees, XGBoost models and logistic regressions independently of their library.

A pickle of such an estimator depends on the library's private attributes, so another
version may fail to load it. Arrays, parameters and XGBoost's model format do not.
"""

import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

from ..._data import is_array
from ..._serialization import Serializable
from .compact_trees import CompactTreeClassifier, TreeStructure
from .forest import get_sparse_leaf_values, read_tree, round_down
from .predictor import Predictor
from .trees import TREE_TYPES, TreePredictor

# The module that exports each class that `SavedEstimator` supports.
_MODULES = {"LogisticRegression": "sklearn.linear_model", "XGBClassifier": "xgboost"}
# What scikit-learn stores in a leaf's child and split fields.
_NO_CHILD = -1
_NO_SPLIT = -2


@dataclass(frozen=True)
class SavedEstimator(Serializable, saved_name="estimator"):
    """A `LogisticRegression` or an `XGBClassifier`, fitted or not, as plain data.

    Attributes
    ----------
    class_name : str
    params : dict
        The parameters that differ from their defaults.
    attributes : dict
        The public fitted attributes.
    booster : ndarray of uint8, or None
        The model of a fitted `XGBClassifier`, as compressed UBJSON.
    """

    class_name: str
    params: dict[str, Any]
    attributes: dict[str, Any]
    booster: NDArray | None

    def restore(self) -> Any:
        """Return the estimator, as an object of the installed library version."""
        estimator_type = _import_class(self.class_name)
        if self.class_name == "XGBClassifier":
            # XGBoost takes further parameters as keyword arguments.
            estimator = estimator_type(**self.params)
        else:
            estimator = _make_estimator(estimator_type, self.params)
        if self.booster is not None:
            params = estimator.get_params()
            estimator.load_model(bytearray(_decompress_array(self.booster)))
            # Loading replaces these parameters with the values that the fit derived.
            for name in "base_score", "booster", "enable_categorical", "feature_types":
                setattr(estimator, name, params[name])
        for name, value in self.attributes.items():
            setattr(estimator, name, value)
        return estimator


def save_estimator(estimator: Any) -> Any:
    """Return a `SavedEstimator`, or `estimator` itself if that would lose anything."""
    class_name = type(estimator).__name__
    package = type(estimator).__module__.partition(".")[0]
    if not (
        _MODULES.get(class_name, "").partition(".")[0] == package
        and type(estimator) is _import_class(class_name)
    ):
        return estimator
    params = _get_changed_params(estimator) | (getattr(estimator, "kwargs", None) or {})
    attributes = {
        name: value
        for name, value in vars(estimator).items()
        if name.endswith("_") and not name.startswith("_")
    }
    # `set_fit_request` and similar methods store private state that a later fit needs.
    default_state = vars(type(estimator)())
    has_private_state = not attributes and any(
        name.startswith("_") for name in vars(estimator).keys() - default_state.keys()
    )
    if has_private_state or not _is_plain_data([params, attributes]):
        return estimator
    booster = None
    if class_name == "XGBClassifier" and hasattr(estimator, "n_features_in_"):
        raw_model = estimator.get_booster().save_raw("ubj")
        booster = _compress_array(np.frombuffer(raw_model, np.uint8))
    return SavedEstimator(class_name, params, _convert_to_dicts(attributes), booster)


def restore_estimator(saved: Any) -> Any:
    """Return the estimator for which `save_estimator` returned `saved`."""
    return saved.restore() if isinstance(saved, SavedEstimator) else saved


@dataclass(frozen=True)
class SavedTrees(Serializable, saved_name="trees"):
    """Fitted decision trees as plain data.

    Attributes
    ----------
    params : list of dict
        Each tree's parameters that differ from `DecisionTreeClassifier`'s defaults.
    classes : ndarray of shape (n_classes,)
    n_features : int
    arrays : dict of ndarray
        The trees' arrays, concatenated, downcast and compressed. Leaves store only
        their nonzero probabilities, as indices into the distinct values.
    """

    params: list[dict[str, Any]]
    classes: NDArray
    n_features: int
    arrays: dict[str, NDArray]

    @classmethod
    def from_estimators(cls, estimators: Sequence[Any]) -> Self:
        """Return the saved form of trees with the same features and classes."""
        structures = [estimator.tree_ for estimator in estimators]

        def concatenate_field(name: str) -> NDArray:
            return np.concatenate([getattr(tree, name) for tree in structures])

        is_split = concatenate_field("children_left") >= 0
        values = vstack(
            [get_sparse_leaf_values(read_tree(s)) for s in structures], "csr"
        )
        distinct_values, value_codes = np.unique(values.data, return_inverse=True)
        counts = {
            "node_count": np.array([tree.node_count for tree in structures]),
            "max_features": np.array([e.max_features_ for e in estimators]),
            "children_left": concatenate_field("children_left")[is_split],
            "children_right": concatenate_field("children_right")[is_split],
            "feature": concatenate_field("feature")[is_split],
            "missing_go_to_left": concatenate_field("missing_go_to_left")[is_split],
            "n_node_samples": concatenate_field("n_node_samples"),
            "weighted_n_node_samples": concatenate_field("weighted_n_node_samples"),
            "leaf_sizes": np.diff(values.indptr)[~is_split],
            "leaf_classes": values.indices,
            "leaf_value_codes": value_codes,
        }
        arrays = {name: _downcast_counts(array) for name, array in counts.items()} | {
            "is_split": is_split,
            # Trees compare in float32, so this changes no prediction.
            "threshold": round_down(
                concatenate_field("threshold")[is_split], np.float32
            ),
            "impurity": concatenate_field("impurity").astype(np.float32),
            "distinct_leaf_values": distinct_values,
        }
        return cls(
            params=[_get_changed_params(e, CompactTreeClassifier) for e in estimators],
            classes=estimators[0].classes_,
            n_features=estimators[0].n_features_in_,
            arrays={name: _compress_array(array) for name, array in arrays.items()},
        )

    def restore(self) -> list[CompactTreeClassifier]:
        """Return the trees."""
        arrays = {name: _decompress_array(data) for name, data in self.arrays.items()}
        is_split = arrays["is_split"]

        def expand_split_field(name: str, leaf_value: int, dtype: Any) -> NDArray:
            values = np.full(len(is_split), leaf_value, dtype)
            values[is_split] = arrays[name]
            return values

        node_fields = {
            "children_left": expand_split_field("children_left", _NO_CHILD, np.intp),
            "children_right": expand_split_field("children_right", _NO_CHILD, np.intp),
            "feature": expand_split_field("feature", _NO_SPLIT, np.intp),
            "threshold": expand_split_field("threshold", _NO_SPLIT, np.float64),
            "missing_go_to_left": expand_split_field("missing_go_to_left", 0, np.uint8),
            "impurity": arrays["impurity"].astype(np.float64),
            "n_node_samples": arrays["n_node_samples"].astype(np.intp),
            "weighted_n_node_samples": arrays["weighted_n_node_samples"].astype(float),
        }
        row_sizes = np.zeros(len(is_split), np.intp)
        row_sizes[~is_split] = arrays["leaf_sizes"]
        leaf_values = csr_array(
            (
                arrays["distinct_leaf_values"][arrays["leaf_value_codes"]],
                arrays["leaf_classes"].astype(np.int32),
                np.r_[0, np.cumsum(row_sizes)],
            ),
            shape=(len(is_split), len(self.classes)),
        )
        offsets = np.r_[0, np.cumsum(arrays["node_count"], dtype=np.intp)]

        estimators = []
        for index, (start, stop) in enumerate(pairwise(offsets)):
            estimator = _make_estimator(CompactTreeClassifier, self.params[index])
            estimator.tree_ = TreeStructure(
                **{name: field[start:stop] for name, field in node_fields.items()},
                leaf_values=leaf_values[start:stop],
                n_features=self.n_features,
            )
            estimator.classes_ = self.classes
            estimator.n_classes_ = len(self.classes)
            estimator.n_features_in_ = self.n_features
            estimator.n_outputs_ = 1
            estimator.max_features_ = int(arrays["max_features"][index])
            estimator.is_categorical_ = None
            estimators.append(estimator)
        return estimators


def save_members(predictor: Predictor) -> SavedTrees | list[Any]:
    """Return the members of `predictor`, as plain data where that is possible."""
    members = predictor.members
    # Only a `TreePredictor` has verified that the arrays determine the predictions.
    if isinstance(predictor, TreePredictor) and all(map(_is_plain_tree, members)):
        return SavedTrees.from_estimators(members)
    return [save_estimator(member) for member in members]


def restore_members(saved: SavedTrees | list[Any]) -> list[Any]:
    """Return the members for which `save_members` returned `saved`."""
    if isinstance(saved, SavedTrees):
        return saved.restore()
    return [restore_estimator(member) for member in saved]


def compact_tree(estimator: Any) -> Any:
    """Return a fitted tree with sparse leaf values; any other estimator unchanged."""
    if not _is_plain_tree(estimator) or not TreePredictor.from_members([estimator]):
        return estimator
    return SavedTrees.from_estimators([estimator]).restore()[0]


def _is_plain_tree(estimator: Any) -> bool:
    return (
        type(estimator) in TREE_TYPES
        and not hasattr(estimator, "feature_names_in_")
        and _is_plain_data(_get_changed_params(estimator))
    )


def _import_class(class_name: str) -> Any:
    return getattr(import_module(_MODULES[class_name]), class_name)


@cache
def _get_default_params(estimator_type: type) -> dict[str, Any]:
    return estimator_type().get_params(deep=False)


def _get_changed_params(
    estimator: Any, estimator_type: type | None = None
) -> dict[str, Any]:
    """Return the parameters that differ from the defaults of `estimator_type`.

    Omitting the others lets a library rename or remove them.
    """
    defaults = _get_default_params(estimator_type or type(estimator))
    # `get_params` raises for an estimator that an earlier library version pickled.
    params = {name: getattr(estimator, name, defaults[name]) for name in defaults}
    return {
        name: value
        for name, value in params.items()
        if repr(value) != repr(defaults[name])
    }


def _make_estimator(estimator_type: type, params: dict[str, Any]) -> Any:
    """Return an estimator with those of `params` that its installed version has."""
    names = _get_default_params(estimator_type).keys() & params.keys()
    return estimator_type(**{name: params[name] for name in names})


def _is_plain_data(value: Any) -> bool:
    """Return whether `value` consists only of scalars, arrays, lists and dicts."""
    if isinstance(value, dict):
        return all(map(_is_plain_data, value.items()))
    if type(value) in (list, tuple):
        return all(map(_is_plain_data, value))
    is_scalar = isinstance(value, int | float | str | np.generic | None)
    return is_scalar or is_array(value)


def _convert_to_dicts(value: Any) -> Any:
    """Replace the `OrderedDict` objects of XGBoost's `evals_result_` with dicts."""
    if isinstance(value, dict):
        return {key: _convert_to_dicts(item) for key, item in value.items()}
    return value


def _compress_array(array: NDArray) -> NDArray:
    """Return `array` in NumPy's NPY format, compressed with zlib, as uint8."""
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return np.frombuffer(zlib.compress(buffer.getbuffer(), level=1), np.uint8)


def _decompress_array(data: NDArray) -> NDArray:
    return np.load(io.BytesIO(zlib.decompress(data.tobytes())), allow_pickle=False)


def _downcast_counts(values: NDArray) -> NDArray:
    """Return nonnegative `values` in the smallest unsigned dtype, if they are whole."""
    max_value = values.max(initial=0)
    if max_value >= 2**32 or np.any(values % 1):
        return values
    return values.astype(np.min_scalar_type(int(max_value)))
