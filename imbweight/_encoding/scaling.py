"""Standardize encoded features, for estimators that need finite, scaled input."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .._data import subsample_as_floats
from .._serialization import Serializable
from .encoding import MAX_FEATURE_VALUE, Encoding
from .numeric import compute_column_quantiles

_SUBSAMPLE_ROWS = 10_000
_OUTLIER_FRACTION = 0.005
# A level in at least this fraction of the rows gets an indicator.
_MIN_INDICATOR_FRACTION = 0.02
# About the standard deviation of a frequent indicator. Infrequent ones are not scaled
# up, so a linear model penalizes them more.
_INDICATOR_SCALE = np.float32(0.5)
# Without `clip`, values are still limited to this many ranges past the extremes.
_MAX_EXTRAPOLATION = 1e3


@dataclass(frozen=True)
class Scaling(Serializable, saved_name="scaling"):
    """Imputes, clips and standardizes features, and appends indicators.

    Attributes
    ----------
    scaled : ndarray of shape (n_scaled,)
        The indices of the quantitative features.
    fill_values, lower_bounds, upper_bounds : ndarray of shape (n_scaled,)
    centers, scales : ndarray of shape (n_scaled,)
    indicator_features, indicator_values : ndarray of shape (n_indicators,)
        An indicator is set where its feature equals its value: a level's code or NaN.
    """

    scaled: NDArray
    fill_values: NDArray
    lower_bounds: NDArray
    upper_bounds: NDArray
    centers: NDArray
    scales: NDArray
    indicator_features: NDArray
    indicator_values: NDArray

    @classmethod
    def fit(cls, features: Any, encoding: Encoding, *, clip: bool) -> Self:
        """Compute the statistics on a subsample of the training features.

        Parameters
        ----------
        features : array-like of shape (n_samples, n_features)
            The encoded training rows.
        encoding : Encoding
            The encoding that produced them.
        clip : bool
            Whether to clip outliers, which bias a linear model. Trees need the tails.
        """
        subsample = subsample_as_floats(features, _SUBSAMPLE_ROWS)
        nominal_levels = encoding.get_nominal_levels()
        indicator_features = np.flatnonzero(np.isnan(encoding.fill_values)).tolist()
        indicator_values = [np.nan] * len(indicator_features)
        for feature, names in nominal_levels.items():
            counts = np.bincount(subsample[:, feature].astype(np.intp))[: len(names)]
            codes = np.flatnonzero(counts / len(subsample) >= _MIN_INDICATOR_FRACTION)
            if encoding.sources.count(encoding.sources[feature]) == 1:
                # The column has no target statistics to represent its other levels.
                codes = np.arange(len(names))
            indicator_features += [feature] * len(codes)
            indicator_values += codes.tolist()

        scaled = np.setdiff1d(np.arange(subsample.shape[1]), list(nominal_levels))
        subsample = subsample[:, scaled]
        finite = np.where(np.abs(subsample) < MAX_FEATURE_VALUE, subsample, np.nan)
        minimum, lower, median, upper, maximum = compute_column_quantiles(
            finite, [0, _OUTLIER_FRACTION, 0.5, 1 - _OUTLIER_FRACTION, 1]
        )
        # The positives of a sparse binary feature are not outliers.
        lower, upper = np.where(lower < upper, [lower, upper], [minimum, maximum])
        clipped = np.where(np.isnan(subsample), median, subsample).clip(lower, upper)
        centers = clipped.mean(axis=0)
        scales = np.where(lower < upper, clipped.std(axis=0), 1)
        if not clip:
            margin = _MAX_EXTRAPOLATION * np.maximum(maximum - minimum, scales)
            lower = minimum - margin
            upper = maximum + margin
            # Centered on its mean, a skewed column would lose precision in float32.
            centers = median
        return cls(
            scaled=scaled,
            fill_values=median.astype(np.float32),
            lower_bounds=lower.astype(np.float32),
            upper_bounds=upper.astype(np.float32),
            centers=centers.astype(np.float32),
            scales=scales.astype(np.float32),
            indicator_features=np.array(indicator_features, dtype=np.intp),
            indicator_values=np.array(indicator_values, dtype=np.float32),
        )

    @property
    def sources(self) -> list[int]:
        """For each output, the index of the feature that it is computed from."""
        return [*self.scaled.tolist(), *self.indicator_features.tolist()]

    def get_names(self, feature_names: list[str], encoding: Encoding) -> list[str]:
        """Return the name of each output, given those of the encoding's features."""
        nominal_levels = encoding.get_nominal_levels()
        names = [feature_names[feature] for feature in self.scaled]
        for feature, value in zip(
            self.indicator_features.tolist(), self.indicator_values, strict=True
        ):
            if np.isnan(value):
                names.append(f"{feature_names[feature]}: is missing")
            else:
                column_name = feature_names[feature].rpartition(": ")[0]
                names.append(f"{column_name}: is {nominal_levels[feature][int(value)]}")
        return names

    def transform(self, features: NDArray) -> NDArray:
        """Return the standardized features, followed by the indicators."""
        features = np.asarray(features, dtype=np.float32)
        # Indexing gives a column-major copy, on which broadcasting is fastest.
        values = features[:, self.scaled]
        is_missing = np.isnan(values)
        if is_missing.any():
            np.copyto(values, self.fill_values, where=is_missing)
        np.maximum(values, self.lower_bounds, out=values)
        np.minimum(values, self.upper_bounds, out=values)
        values -= self.centers
        values /= self.scales
        if not len(self.indicator_features):
            return values
        codes = features[:, self.indicator_features]
        is_missing = np.isnan(codes) & np.isnan(self.indicator_values)
        indicators = is_missing | (codes == self.indicator_values)
        return np.concatenate([values, indicators * _INDICATOR_SCALE], axis=1)

    def export(self, rows: Any) -> Any:
        """Add `transform` to the ONNX graph of `rows`, and return the scaled rows."""
        graph = rows.graph
        features = graph.cast(rows.to_matrix(), np.float32)
        values = graph.select_columns(features, self.scaled)
        values = graph.Where(graph.IsNaN(values), self.fill_values, values)
        values = graph.Min(graph.Max(values, self.lower_bounds), self.upper_bounds)
        values = graph.Div(graph.Sub(values, self.centers), self.scales)
        if len(self.indicator_features):
            codes = graph.select_columns(features, self.indicator_features)
            is_missing = graph.And(graph.IsNaN(codes), np.isnan(self.indicator_values))
            indicators = graph.Or(graph.Equal(codes, self.indicator_values), is_missing)
            indicators = graph.Mul(graph.cast(indicators, np.float32), _INDICATOR_SCALE)
            values = graph.Concat(values, indicators, axis=1)
        return rows.replace_values(values, self.transform(rows.sample))
