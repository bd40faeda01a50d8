"""The names of the history features, and the call to their kernel."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from .._serialization import Serializable
from .event_log import EventLog, Events, sort_by_entity
from .event_parser import EventParser

# Queries are processed in a few chunks, which bounds the temporary memory. With a fixed
# size, a chunk of a large log would have few queries of each entity, at a higher cost.
_N_CHUNKS = 4
_MIN_CHUNK_SIZE = 100_000
_MICROSECONDS_PER_DAY = 86_400e6


@dataclass(frozen=True, eq=False)
class WindowFeatures(Serializable, saved_name="history_window_features"):
    """Computes the features of events from a log.

    A feature depends only on events within `lookback` of the row. That is why
    retention changes no feature.

    Attributes
    ----------
    parser : EventParser
    windows : list of float
        The ascending window lengths, in the unit of the parsed times.
    label_delay : float
        In the same unit; 0 if labels are not used.
    """

    parser: EventParser
    windows: list[float]
    label_delay: float

    def __post_init__(self) -> None:
        name, count = Counter(self.names).most_common(1)[0]
        if count > 1:
            raise ValueError(
                "entities and values must give distinct feature names; got "
                f"{name!r} {count} times."
            )

    @property
    def lookback(self) -> float:
        """The greatest age of an event that can affect a feature."""
        return self.windows[-1] + self.label_delay

    @cached_property
    def _lags(self) -> NDArray:
        event_lags = np.array([0.0, *self.windows])
        return np.stack([event_lags, event_lags + self.label_delay])

    @cached_property
    def names(self) -> list[str]:
        """The feature names, in the row order of `compute_features`."""
        time_parser = self.parser.time_parser
        windows = list(map(time_parser.format_duration, self.windows))
        elapsed = "time" if time_parser.is_numeric else "days"

        # The order is that of the formulas in `window_kernels`.
        suffixes = [f"count_{window}" for window in windows]
        suffixes += [f"{elapsed}_since_first", f"{elapsed}_since_last"]
        suffixes += [f"count_{window}_over_expected" for window in windows[:-1]]
        for value_parser in self.parser.value_parsers:
            mean = f"mean_{windows[-1]}"
            suffixes.append(f"{value_parser.name}_{mean}")
            suffixes.append(f"{value_parser.name}_over_{mean}")
            for window in windows[:-1]:
                suffixes.append(f"{value_parser.name}_mean_{window}_over_{mean}")
        if self.parser.label_coder is not None:
            labels = self.parser.label_coder.code_names
            suffixes += [f"{elapsed}_since_label_{label}" for label in labels]
            suffixes += [f"last_label_is_{label}" for label in labels[1:]]
            for label in labels[1:]:
                suffixes += [f"label_{label}_rate_{window}" for window in windows]

        prefixes = ["_".join(map(str, entity)) for entity in self.parser.entities]
        return [f"{prefix}_{suffix}" for prefix in prefixes for suffix in suffixes]

    def compute_features(self, log: EventLog, queries: Events) -> NDArray:
        """Return a float32 array of shape (n_features, n_queries).

        `log` and `queries` may have only some of the entity columns. The result then
        has only the features of those.
        """
        from .window_kernels import compute_entity_features

        n_queries, n_entities = queries.entity_ids.shape
        n_features = len(self.names) // len(self.parser.entities)
        is_numeric = self.parser.time_parser.is_numeric
        time_unit = 1.0 if is_numeric else _MICROSECONDS_PER_DAY
        features = np.empty((n_entities * n_features, n_queries), dtype=np.float32)
        chunk_size = max(n_queries // _N_CHUNKS + 1, _MIN_CHUNK_SIZE)
        scratch = np.empty((min(chunk_size, n_queries), n_features), dtype=np.float32)
        for start in range(0, n_queries, chunk_size):
            rows = slice(start, start + chunk_size)
            times = queries.times[rows]
            for column in range(n_entities):
                entity_ids = np.ascontiguousarray(queries.entity_ids[rows, column])
                compute_entity_features(
                    log.get_indexes(column),
                    sort_by_entity(entity_ids, times),
                    entity_ids,
                    times,
                    queries.values[rows],
                    self._lags,
                    log.n_labels,
                    time_unit,
                    scratch,
                    features[column * n_features : (column + 1) * n_features],
                    start,
                )
        return features
