"""Sample and score lazy Dask and polars tables."""

from .lazy_tables import predict_table, sample_table

__all__ = ["predict_table", "sample_table"]
