"""The Dask and polars implementations of the operations on a lazy table."""

from collections.abc import Callable
from typing import Any, Protocol

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm.auto import tqdm

from .._data import get_lazy_backend
from .._extras import import_optional

# No progress bar is shown during the first `delay` seconds.
_PROGRESS_OPTIONS: dict[str, Any] = {"desc": "Sampling", "delay": 2}
_PROGRESS_UPDATES = 50


class Engine(Protocol):
    """The operations that `sample_table` and `predict_table` need from a backend."""

    def get_column_names(self, table: Any) -> list[str]:
        """Return the column names."""

    def count_values(self, table: Any, column: str) -> tuple[NDArray, NDArray]:
        """Return a column's distinct values, including missing, and their counts."""

    def sample_rows(
        self, table: Any, column: str, rates: dict[Any, float], seed: int, n_rows: int
    ) -> Any:
        """Collect about `n_rows` rows, each with probability ``rates[row[column]]``."""

    def map_partitions(
        self,
        table: Any,
        columns: list[str],
        function: Callable[[Any, Any], Any],
        model: Any,
    ) -> Any:
        """Lazily apply ``function(partition, model)`` to the selected columns."""


def get_engine(table: Any) -> Engine:
    """Return the engine for a lazy table, or raise TypeError."""
    backend = get_lazy_backend(table)
    if backend == "dask":
        return _DaskEngine()
    if backend == "polars":
        return _PolarsEngine()
    raise TypeError(
        "table must be a Dask DataFrame or a polars LazyFrame; got "
        f"{type(table).__name__}. Pass a table in memory directly to fit and predict, "
        "or open files with polars.scan_parquet or dask.dataframe.read_parquet."
    )


class _DaskEngine:
    def get_column_names(self, table: Any) -> list[str]:
        return list(table.columns)

    def count_values(self, table: Any, column: str) -> tuple[NDArray, NDArray]:
        # Count each partition separately, since their categories may differ.
        counts = table[[column]].map_partitions(_count_partition, meta=(None, int))
        totals = counts.compute().groupby(level=0, dropna=False).sum()
        return totals.index.to_numpy(), totals.to_numpy()

    def sample_rows(
        self, table: Any, column: str, rates: dict[Any, float], seed: int, n_rows: int
    ) -> Any:
        distributed = import_optional("distributed", "dask")
        tqdm_dask = import_optional("tqdm.dask", "dask")
        sample = table.map_partitions(
            _sample_partition, column, rates, seed, meta=table._meta
        )
        # `persist` blocks on a local scheduler, and returns futures on a cluster.
        with tqdm_dask.TqdmCallback(**_PROGRESS_OPTIONS):
            sample = sample.persist()
        futures = distributed.futures_of(sample)
        if futures:
            with tqdm(total=len(futures), **_PROGRESS_OPTIONS) as progress:
                for _ in distributed.as_completed(futures):
                    progress.update()
        return sample.compute().reset_index(drop=True)

    def map_partitions(
        self,
        table: Any,
        columns: list[str],
        function: Callable[[Any, Any], Any],
        model: Any,
    ) -> Any:
        # As a separate task, the model is sent once per worker, not per partition.
        delayed_model = import_optional("dask", "dask").delayed(model, traverse=False)
        table = table[columns]
        empty_result = function(table._meta, model)
        return table.map_partitions(function, delayed_model, meta=empty_result)


def _count_partition(partition: pd.DataFrame) -> pd.Series:
    counts = partition.iloc[:, 0].value_counts(dropna=False)
    counts = counts.set_axis(counts.index.astype(object))
    # A categorical column also lists its unused categories.
    return counts[counts.to_numpy() > 0].astype(int)


def _sample_partition(
    partition: pd.DataFrame,
    column: str,
    rates: dict[Any, float],
    seed: int,
    partition_info: Any = None,
) -> pd.DataFrame:
    rng = np.random.default_rng([seed, partition_info["number"]])
    row_rates = np.asarray(partition[column].map(rates), dtype=float)
    return partition[rng.random(len(partition)) < row_rates]


class _PolarsEngine:
    def get_column_names(self, table: Any) -> list[str]:
        return table.collect_schema().names()

    def count_values(self, table: Any, column: str) -> tuple[NDArray, NDArray]:
        query = table.group_by(column).len(f"{column} rows")
        counts = query.collect(engine="streaming")
        return counts[:, 0].to_numpy(), counts[:, 1].to_numpy()

    def sample_rows(
        self, table: Any, column: str, rates: dict[Any, float], seed: int, n_rows: int
    ) -> Any:
        pl = import_optional("polars", "polars")
        index_name = nw.generate_temporary_column_name(8, self.get_column_names(table))
        rate = pl.col(column).replace_strict(rates, return_dtype=pl.Float64)
        # A hash of the row index is a uniform variate that is independent of threading.
        is_selected = pl.col(index_name).hash(seed) / 2.0**64 <= rate
        sample = table.with_row_index(index_name).filter(is_selected).drop(index_name)
        batch_size = n_rows // _PROGRESS_UPDATES + 1
        batches = []
        with tqdm(total=n_rows, unit="row", **_PROGRESS_OPTIONS) as progress:
            for batch in sample.collect_batches(
                chunk_size=batch_size, engine="streaming"
            ):
                batches.append(batch)
                progress.update(len(batch))
        return pl.concat(batches)

    def map_partitions(
        self,
        table: Any,
        columns: list[str],
        function: Callable[[Any, Any], Any],
        model: Any,
    ) -> Any:
        pl = import_optional("polars", "polars")
        # Select by index, since polars interprets names such as "*" as patterns.
        names = self.get_column_names(table)
        table = table.select(pl.nth([names.index(name) for name in columns]))
        empty_result = function(table.clear().collect(), model)
        return table.map_batches(
            lambda batch: function(batch, model),
            schema=empty_result.schema,
            streamable=True,
            # `function` reads all its columns, and later filters refer to its output.
            predicate_pushdown=False,
            projection_pushdown=False,
        )
