"""Adapters that fit one family of estimators as the members of an ensemble."""

from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import diags_array
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.utils import get_tags
from threadpoolctl import ThreadpoolController

from .._data import (
    Container,
    convert_sparse_to_csr,
    convert_to_floats,
    count_rows,
    estimate_row_size,
    is_sparse,
    take_rows,
)
from .._meta import (
    CATBOOST,
    EstimatorFitter,
    FitInput,
    SeededCloner,
    clone_estimator,
    compute_threads_per_worker,
    get_class_order,
    get_library,
    get_param,
    is_enabled,
    iter_components,
)
from .._model.predictors import (
    FOREST_TYPES,
    compact_tree,
    is_booster,
    is_numeric_tree_model,
)

# With more classes, a fitted tree is converted to one with sparse leaf values.
_MAX_DENSE_CLASSES = 32
# The dense node values of scikit-learn's trees take up to about 8 bytes times this.
_MAX_NODE_VALUES = 5 * 10**9
# Building, pruning and converting one tree holds up to this many copies of its values.
_TREE_COPIES = 10
# Validation converts X in batches of this many values, to bound its memory.
_VALIDATION_BATCH_VALUES = 2**20


class EstimatorAdapter:
    """Prepares the data for clones of `estimator`, and fits them.

    This class treats the estimator as a black box. A subclass overrides the methods
    that it can implement faster or better for the estimators that it supports.

    Parameters
    ----------
    estimator : classifier
        The unfitted estimator that the members are cloned from.

    Attributes
    ----------
    is_linear : bool
        Whether the outliers of encoded features should be clipped.
    monotonic_signs : ndarray of shape (n_features,) or None
        The monotonic constraint of each feature on the second class: 1, 0 or -1.
    """

    is_linear = False

    def __init__(self, estimator: Any) -> None:
        self.estimator = estimator
        self.monotonic_signs: NDArray | None = None

    @staticmethod
    def supports_estimator(estimator: Any) -> bool:
        """Return whether this adapter can fit `estimator`."""
        return True

    def set_constraints(self, signs: NDArray) -> None:
        """Make the members monotonic in the features, or raise if they cannot be."""
        raise ValueError(
            f"{type(self.estimator).__name__} cannot honour monotonic_cst. Use the "
            "default estimator, LogisticRegression, or a tree, forest or booster with "
            "constant leaves and numeric features, outside any pipeline."
        )

    def needs_scaling(self, constrained: bool) -> bool:
        """Return whether encoded features should be imputed and standardized."""
        if get_library(self.estimator):
            return False
        tags = get_tags(self.estimator).input_tags
        return not (tags.allow_nan or tags.positive_only)

    @property
    def releases_gil(self) -> bool:
        """Whether fits can run concurrently on threads, instead of in processes."""
        return False

    def count_threads_per_worker(self, n_workers: int) -> int | None:
        """Return the threads that each worker may use, or None for a single worker.

        Call this in the thread that called `fit`, as OpenMP limits are thread-local.
        """
        return None if n_workers == 1 else compute_threads_per_worker(n_workers)

    def limit_process_threads(self, n_threads: int | None) -> AbstractContextManager:
        """Return a context that limits BLAS to `n_threads` in the whole process."""
        return _lower_thread_limit(n_threads, ["blas"])

    def limit_worker_threads(self, n_threads: int | None) -> AbstractContextManager:
        """Return a context that sets the limits that a worker does not inherit.

        A process inherits no limit, and a thread none for OpenMP.
        """
        if not self.releases_gil:
            return _lower_thread_limit(n_threads, ["blas", "openmp"])
        uses_openmp = n_threads is not None and any(
            isinstance(component, HistGradientBoostingClassifier)
            for component in iter_components(self.estimator)
        )
        return _lower_thread_limit(n_threads if uses_openmp else None, ["openmp"])

    def check_size(self, n_members: int, bag_size: int, n_classes: int) -> None:
        """Raise if an ensemble of this size is known not to fit in memory."""

    def check_all_rows(self, X: Container) -> None:
        """Raise for values that the members reject, even in rows that no bag has."""

    def prepare_input(self, X: Container) -> Container:
        """Convert the rows of one or more bags to the input format of the members."""
        return X

    def make_member(
        self, cloner: SeededCloner, seed: int, member_index: int, bag: FitInput
    ) -> Any:
        """Return the unfitted member for `bag`."""
        return cloner.clone(seed)

    def fit(
        self, member: Any, bag: FitInput, fitter: EstimatorFitter, rates: NDArray
    ) -> Any:
        """Fit `member` on a prepared bag with the class sampling rates `rates`."""
        return fitter.fit(bag, member, rates)


class TreeAdapter(EstimatorAdapter):
    """Fits scikit-learn's decision trees and forests on numeric features."""

    def __init__(self, estimator: Any) -> None:
        super().__init__(estimator)
        self._allow_nan = get_tags(estimator).input_tags.allow_nan

    @staticmethod
    def supports_estimator(estimator: Any) -> bool:
        """Return whether `estimator` is a tree or a forest of numeric splits."""
        return is_numeric_tree_model(estimator)

    def set_constraints(self, signs: NDArray) -> None:
        """Set the `monotonic_cst` parameter of the trees."""
        self.estimator = clone(self.estimator).set_params(monotonic_cst=signs.tolist())

    def needs_scaling(self, constrained: bool) -> bool:
        """Impute under constraints, which not every version combines with NaN."""
        return constrained or super().needs_scaling(constrained)

    @property
    def releases_gil(self) -> bool:
        """True, since trees are built in compiled code."""
        return True

    def limit_process_threads(self, n_threads: int | None) -> AbstractContextManager:
        """Set no limit: trees use no BLAS, and locating it takes milliseconds."""
        return nullcontext()

    def check_size(self, n_members: int, bag_size: int, n_classes: int) -> None:
        """Raise if a value for each node and class would exhaust the memory."""
        # Single trees are made compact one at a time, but forests are not.
        is_forest = type(self.estimator) in FOREST_TYPES
        n_trees = n_members * self.estimator.n_estimators if is_forest else _TREE_COPIES
        n_values = n_trees * bag_size * n_classes
        if n_classes > _MAX_DENSE_CLASSES and n_values > _MAX_NODE_VALUES:
            raise ValueError(
                f"Trees on bags of {bag_size} rows and {n_classes} classes would not "
                "fit in memory: the product of these must be at most "
                f"{_MAX_NODE_VALUES // n_trees:,}. Merge classes, or use smaller bags."
            )

    def check_all_rows(self, X: Container) -> None:
        """Raise for values that trees reject, even in rows that no bag has."""
        allow_nan = self._allow_nan and not is_sparse(X)
        if is_sparse(X):
            # Validate only the stored values, which avoids converting the format.
            has_data = X.format in ("csr", "csc", "coo")
            X = (X if has_data else convert_sparse_to_csr(X)).data[:, None]
        batch_size = max(_VALIDATION_BATCH_VALUES // estimate_row_size(X), 1)
        for start in range(0, count_rows(X), batch_size):
            rows = take_rows(X, slice(start, start + batch_size))
            convert_to_floats(rows, np.float32, allow_nan=allow_nan)

    def prepare_input(self, X: Container) -> Container:
        """Convert rows to float32, as scikit-learn's forests do for their trees."""
        return convert_to_floats(X, np.float32, allow_nan=self._allow_nan)

    def make_member(
        self, cloner: SeededCloner, seed: int, member_index: int, bag: FitInput
    ) -> Any:
        """Return a shallow copy, which suffices as a tree has no nested estimators."""
        member = copy(self.estimator)
        member.random_state = seed
        return member

    def fit(
        self, member: Any, bag: FitInput, fitter: EstimatorFitter, rates: NDArray
    ) -> Any:
        """Fit `member`. A single tree skips validation, as `prepare_input` did it."""
        has_params = fitter.params or bag.params or member.class_weight
        if has_params or type(member) in FOREST_TYPES:
            member = super().fit(member, bag, fitter, rates)
        else:
            # A tree detects missing values only during input validation.
            has_missing = not is_sparse(bag.X) and bool(np.isnan(bag.X).any())
            # The tree calls `np.unique` on y, which is faster on floats than integers.
            y = bag.codes.astype(float)
            member.fit(bag.X, y, bag.weights, check_input=has_missing)
            member.classes_ = fitter.labels
        has_many_classes = len(fitter.labels) > _MAX_DENSE_CLASSES
        return compact_tree(member) if has_many_classes else member


class LinearAdapter(EstimatorAdapter):
    """Fits logistic regressions."""

    is_linear = True

    @staticmethod
    def supports_estimator(estimator: Any) -> bool:
        """Return whether `estimator` is a `LogisticRegression`, and not a subclass."""
        return type(estimator) is LogisticRegression

    @property
    def releases_gil(self) -> bool:
        """Whether the solver spends its time in BLAS."""
        return self.estimator.solver == "lbfgs"

    def set_constraints(self, signs: NDArray) -> None:
        """Store the signs, which `fit` enforces."""
        self.monotonic_signs = signs

    def fit(
        self, member: Any, bag: FitInput, fitter: EstimatorFitter, rates: NDArray
    ) -> Any:
        """Fit `member`, refitting without any features that violate a constraint."""
        if self.monotonic_signs is None:
            return super().fit(member, bag, fitter, rates)
        X = convert_to_floats(bag.X, np.float64, allow_nan=False)
        is_active = np.ones(len(self.monotonic_signs), dtype=bool)
        while True:
            if is_sparse(X):
                X_masked = X @ diags_array(is_active.astype(np.float64))
            else:
                X_masked = X * is_active
            member = super().fit(member, replace(bag, X=X_masked), fitter, rates)
            member.coef_ *= is_active
            is_violated = member.coef_[0] * self.monotonic_signs < 0
            if not is_violated.any():
                return member
            is_active &= ~is_violated


class BoosterAdapter(EstimatorAdapter):
    """Fits XGBoost, LightGBM, CatBoost and scikit-learn's histogram boosting."""

    @staticmethod
    def supports_estimator(estimator: Any) -> bool:
        """Return whether `estimator` is one of these boosters."""
        return is_booster(estimator)

    @property
    def releases_gil(self) -> bool:
        """True, since boosters are trained in compiled code."""
        return True

    def set_constraints(self, signs: NDArray) -> None:
        """Set the library's constraints. Raise for linear models, which ignore them."""
        is_linear = get_param(self.estimator, "booster") == "gblinear"
        if is_linear or is_enabled(get_param(self.estimator, "linear_tree")):
            super().set_constraints(signs)
        self.monotonic_signs = signs
        self.estimator = _clone_with_constraints(self.estimator, signs)

    def fit(
        self, member: Any, bag: FitInput, fitter: EstimatorFitter, rates: NDArray
    ) -> Any:
        """Fit `member`, so that any constraints apply to the second class."""
        member = super().fit(member, bag, fitter, rates)
        signs = self.monotonic_signs
        if signs is None or get_class_order(member, fitter.labels) is None:
            return member
        # CatBoost has reversed the class order, which reverses the constraints too.
        return super().fit(_clone_with_constraints(member, -signs), bag, fitter, rates)


# In order of precedence. The last one supports every classifier.
_ADAPTER_TYPES = (TreeAdapter, LinearAdapter, BoosterAdapter, EstimatorAdapter)


def get_adapter(estimator: Any) -> EstimatorAdapter:
    """Return the most specific adapter that supports `estimator`."""
    return next(
        cls(estimator) for cls in _ADAPTER_TYPES if cls.supports_estimator(estimator)
    )


def _lower_thread_limit(
    n_threads: int | None, user_apis: list[str]
) -> AbstractContextManager:
    """Limit the thread pools of `user_apis` that have over `n_threads` threads."""
    if n_threads is None:
        return nullcontext()
    pools = ThreadpoolController().select(user_api=user_apis)
    sizes = [pool["num_threads"] for pool in pools.info()]
    larger_pools = pools.select(
        num_threads=[size for size in sizes if size > n_threads]
    )
    return larger_pools.limit(limits=n_threads)


def _clone_with_constraints(booster: Any, signs: NDArray) -> Any:
    """Return an unfitted clone of `booster` with these monotonic constraints."""
    library = get_library(booster)
    name = "monotone_constraints" if library else "monotonic_cst"
    value: tuple[int, ...] | str = tuple(signs.tolist())
    if library is CATBOOST:
        value = f"({','.join(map(str, value))})"
    return clone_estimator(booster).set_params(**{name: value})
