"""Feature crosses: the joint level of up to three columns, encoded as a category."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._data import factorize
from .categorical import (
    compute_dropout_mask,
    compute_dropout_rates,
    compute_target_statistics,
)
from .feature import ColumnFeature, ColumnSelector, FittedFeature, ParsedRows
from .numeric import Factor
from .training_columns import TrainingColumns

# Up to this many possible keys, a direct lookup replaces the binary search.
_MAX_DENSE_KEYS = 2**20


@dataclass(frozen=True)
class CrossFeatures(ColumnFeature, saved_name="cross_features"):
    """The target statistics of the crosses that the combination search selects.

    Attributes
    ----------
    factors : list of Factor
    strides : ndarray of shape (n_factors, n_crosses)
    offsets : ndarray of shape (n_crosses,)
        A row's key in each cross is ``levels @ strides + offsets``.
    keys : ndarray of shape (n_keys,)
        The sorted keys of the training rows, and then infinity for any other key.
    lookup_table : ndarray of shape (n_keys, n_suffixes)
        The features of each key.
    suffixes : list of str
        The part of each feature's name that follows the cross's name.
    """

    factors: list[Factor]
    strides: NDArray
    offsets: NDArray
    keys: NDArray
    lookup_table: NDArray
    suffixes: list[str]

    @classmethod
    def fit(
        cls, training: TrainingColumns, crosses: Sequence[tuple[Factor, ...]]
    ) -> FittedFeature:
        """Tabulate each version of the target statistics of at least one cross."""
        factors = list(dict.fromkeys(factor for cross in crosses for factor in cross))
        factor_levels = {
            factor: factor.get_levels(training.get_column(factor.column))
            for factor in factors
        }
        strides = np.zeros((len(factors), len(crosses)))
        offsets = np.zeros(len(crosses) + 1)
        key_indices = np.empty((training.n_rows, len(crosses)), dtype=np.int32)
        keys: list[NDArray] = []
        tables = []
        for index, cross in enumerate(crosses):
            shape = [factor.n_levels for factor in cross]
            factor_indices = [factors.index(factor) for factor in cross]
            strides[factor_indices, index] = np.cumprod([1, *shape[:-1]])
            offsets[index + 1] = offsets[index] + prod(shape)
            levels = [factor_levels[factor] for factor in cross]
            row_keys = np.ravel_multi_index(levels, shape, order="F")
            distinct_keys, joint_levels = factorize(row_keys, "levels")
            key_indices[:, index] = joint_levels + sum(map(len, keys))
            keys.append(distinct_keys + offsets[index])
            statistics = compute_target_statistics(
                training, joint_levels, len(distinct_keys), include_count=True
            )
            # All crosses share one entry for unseen keys, which is appended below.
            tables.append(np.stack(list(statistics.values()), axis=-1)[:, :-1])
        unseen_entry = np.zeros_like(tables[0][:, :1])
        versions = np.concatenate([*tables, unseen_entry], axis=1, dtype=np.float32)
        n_keys = versions.shape[1]
        flat_versions = versions.reshape(-1, versions.shape[-1])
        columns = np.array([factor.column for factor in factors])
        cardinalities = np.array([factor.cardinality for factor in factors])
        dropout_rates = compute_dropout_rates(
            cardinalities, len(training.target.classes)
        )
        # A cross is dropped with any of its factors, except for quantile bins.
        drops_cross = ((strides.T > 0) & (cardinalities > 0)).astype(np.float32)

        def cross_fit(rows: NDArray, member_indices: NDArray | None) -> NDArray:
            indices = key_indices.take(rows, axis=0)
            if member_indices is not None:
                is_dropped = compute_dropout_mask(
                    rows, member_indices, columns, dropout_rates
                )
                is_dropped = (drops_cross @ is_dropped.astype(np.float32)).T > 0
                indices = np.where(is_dropped, n_keys - 1, indices)
            version_indices = training.counter.get_versions(rows, member_indices)
            indices = indices + version_indices[:, None] * n_keys
            return flat_versions.take(indices, axis=0).reshape(len(rows), -1)

        feature = cls(
            factors=factors,
            strides=strides,
            offsets=offsets[:-1],
            keys=np.concatenate([*keys, [np.inf]]),
            lookup_table=versions[-1].copy(),
            suffixes=list(statistics),
        )
        return FittedFeature(feature, cross_fit)

    @property
    def sources(self) -> list[tuple[int, ...]]:
        columns = [factor.column for factor in self.factors]
        return [
            tuple(sorted(compress(columns, strides)))
            for strides in self.strides.T
            for _ in self.suffixes
        ]

    def get_cross_names(self, column_names: list[str]) -> list[str]:
        """Return the name of each cross, such as "shop & hour (binned)"."""
        factor_names = [
            column_names[factor.column] + ("" if factor.cardinality else " (binned)")
            for factor in self.factors
        ]
        return [
            " & ".join(compress(factor_names, strides)) for strides in self.strides.T
        ]

    def get_names(self, column_names: list[str]) -> list[str]:
        return [
            f"{cross_name}: {suffix}"
            for cross_name in self.get_cross_names(column_names)
            for suffix in self.suffixes
        ]

    def transform(self, rows: ParsedRows) -> NDArray:
        levels = [
            factor.get_levels(rows.numbers[:, factor.column]) for factor in self.factors
        ]
        keys = self.strides.T @ levels + self.offsets[:, None]
        if self._dense_indices is None:
            indices = self.keys.searchsorted(keys)
            indices[self.keys[indices] != keys] = -1
        else:
            indices = self._dense_indices.take(keys.astype(np.intp), mode="clip")
        return self.lookup_table.take(indices.T, axis=0).reshape(len(rows.numbers), -1)

    def export(self, graph: Any, select_columns: ColumnSelector) -> str:
        factor_levels = []
        for factor in self.factors:
            levels = select_columns([factor.column])
            if factor.edges is not None:
                bins = _export_searchsorted(graph, factor.edges, levels)
                bins = graph.cast(bins, np.float64)
                levels = graph.Where(graph.IsNaN(levels), factor.n_levels - 1.0, bins)
            factor_levels.append(levels)
        keys = graph.MatMul(graph.Concat(*factor_levels, axis=1), self.strides)
        keys = graph.Add(keys, self.offsets)
        indices = _export_searchsorted(graph, self.keys, keys)
        is_seen = graph.Equal(graph.Gather(self.keys, indices), keys)
        indices = graph.Where(is_seen, indices, len(self.keys) - 1)
        return graph.Flatten(graph.Gather(self.lookup_table, indices), axis=1)

    @cached_property
    def _dense_indices(self) -> NDArray | None:
        """The index in `keys` of every possible key; None if there are too many."""
        seen_keys = self.keys[:-1].astype(np.intp)
        if seen_keys[-1] > _MAX_DENSE_KEYS:
            return None
        indices = np.full(seen_keys[-1] + 2, -1, dtype=np.int32)
        indices[seen_keys] = range(len(seen_keys))
        return indices


def _export_searchsorted(graph: Any, sorted_values: NDArray, values: str) -> str:
    """Add `np.searchsorted` as an unrolled binary search, in an array ending in inf."""
    depth = len(sorted_values).bit_length()
    padding = np.full(2**depth - len(sorted_values), np.inf)
    padded = graph.Identity(np.r_[sorted_values, padding])
    # Zeros, in the shape of `values`.
    indices = graph.cast(graph.Less(values, -np.inf), np.int64)
    for step in 2 ** np.arange(depth)[::-1]:
        pivots = graph.Gather(padded, graph.Add(indices, step - 1))
        is_greater = graph.cast(graph.Less(pivots, values), np.int64)
        indices = graph.Add(indices, graph.Mul(is_greater, step))
    return indices
