"""The transformer that adds each entity's history to its rows."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from threading import Lock
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .._data import (
    EventTable,
    FactorizedColumn,
    PartitionedTable,
    convert_to_partitioned,
    factorize_labels,
    is_column_name,
)
from .._serialization import SerializationMixin
from .event_log import Events
from .event_parser import EventParser, LabelCoder
from .history_parameters import resolve_column_names, resolve_entities, resolve_windows
from .history_state import HistoryState
from .lazy_log import LazyLog, transform_lazy_rows
from .window_features import WindowFeatures

# The formats of a lazy table's columns are inferred from this many rows.
_N_INFERENCE_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class _DeferredState:
    """The state of a lazy log, which is collected only if it is needed."""

    log: LazyLog
    features: WindowFeatures
    retention: float

    @property
    def column_names(self) -> list[Hashable]:
        names = self.log.table.column_names
        return [name for name in names if name != self.log.label_name]

    @cached_property
    def collected(self) -> HistoryState:
        return self.log.collect_state(self.features, self.retention, self.column_names)


# scikit-learn's output wrapper would rename the columns by their order in `fit`.
class EntityHistory(
    SerializationMixin,
    TransformerMixin,
    BaseEstimator,
    auto_wrap_output_keys=None,  # type: ignore[call-arg]
):
    """Add features from each entity's earlier events, without look-ahead.

    The transformer keeps a log of events. A row's features depend only on that row and
    on strictly earlier events in the log, and use a label only once its event is more
    than `label_delay` old. So one :meth:`fit_transform` of a whole log serves every
    forward split, and a service gets the same values from :meth:`transform`, while
    :meth:`partial_fit` keeps the log current. Both may be called from several threads.

    Parameters
    ----------
    entities : list of column names or tuples
        The columns that identify entities, such as a card. A tuple of names is one
        entity, such as ``("card", "merchant")``.
    time : column name
        A column of dates or numbers. Durations are strings such as "7D" or timedeltas
        if it holds dates, and numbers if it holds numbers.
    values : list of column names, default=()
        Numeric columns, such as an amount, to compare with the entity's own past.
    windows : "auto" or list of durations, default="auto"
        The lengths of the windows. For dates, "auto" is 1 hour and 1, 7, 30 and 365
        days. For numbers, it is the four largest powers of 10 within the log's span.
        It omits windows that `retention` does not cover.
    label_delay : duration, default=None
        A label is used only once its event is more than this old. Label windows end
        this long before the row. None uses no labels.
    key : column name, default=None
        A column of event IDs. An event that is sent again replaces the first, with its
        label. This is how a label arrives late.
    retention : duration, default=None
        Events older than this, counted from the end of the log, are dropped. It must
        be at least the longest window plus `label_delay`. None keeps all events.

    Attributes
    ----------
    windows_ : list of str
        The windows, as they appear in the feature names.
    classes_ : ndarray of shape (n_classes,)
        The class labels. Only if `label_delay` is set.
    n_events_ : int
        The number of events in the log.
    n_features_in_ : int
        The number of columns seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if all are strings.

    See Also
    --------
    ForwardSplit : Cross-validation folds that train on the past.

    Notes
    -----
    For each entity, the features are the event count in each window, and its ratio to
    the entity's usual count; the time since its first and last event; each value's
    mean, and ratios to that mean; the time since each label; and for up to five
    minority classes, whether the last label is that class, and its rate in each window.
    They are float32, and NaN where the entity is missing or a mean is undefined.

    Examples
    --------
    >>> log = {"card": ["a", "b", "a"], "day": [1, 2, 4], "id": [1, 2, 3]}
    >>> history = EntityHistory(
    ...     ["card"], time="day", windows=[7], label_delay=2, key="id"
    ... )
    >>> history.fit_transform(log, [0, 1, 0])["card_count_7"].tolist()
    [0.0, 0.0, 1.0]
    >>> record = {"card": "a", "day": 7}
    >>> history.transform(record)["card_label_1_rate_7"]
    0.0
    >>> history = history.partial_fit({"card": "a", "day": 4, "id": 3}, [1])
    >>> history.transform(record)["card_label_1_rate_7"]
    0.25
    """

    # Only ever replaced as a whole, so readers need no lock.
    _state: HistoryState | _DeferredState | None = None

    def __init__(
        self,
        entities: Any,
        *,
        time: Hashable,
        values: Sequence[Hashable] = (),
        windows: Any = "auto",
        label_delay: Any = None,
        key: Hashable | None = None,
        retention: Any = None,
    ) -> None:
        self.entities = entities
        self.time = time
        self.values = values
        self.windows = windows
        self.label_delay = label_delay
        self.key = key
        self.retention = retention
        self._write_lock = Lock()

    def fit(self, X: Any, y: ArrayLike | Hashable | None = None) -> Self:
        """Replace the log with these events.

        Parameters
        ----------
        X : table, dict or list of dicts
            The events, in any order. Of a lazy polars or Dask table, only the events
            within `retention` are collected.
        y : array-like of shape (n_samples,) or column name, default=None
            Their labels, which may be missing. A column name if `X` is lazy. Ignored
            if `label_delay` is None.

        Returns
        -------
        self : EntityHistory
            The fitted transformer.
        """
        with self._write_lock:
            self._state = self._make_state(X, y)
        return self

    def fit_transform(self, X: Any, y: ArrayLike | Hashable | None = None) -> Any:
        """Replace the log with these events, and return them with their features.

        The features are computed before `retention` drops any event.

        Parameters
        ----------
        X : table, dict or list of dicts
            The events, in any order. A lazy polars or Dask table is transformed on its
            own engine, and its events are collected only when the log is next used.
        y : array-like of shape (n_samples,) or column name, default=None
            Their labels, which may be missing. A column name if `X` is lazy. Ignored
            if `label_delay` is None.

        Returns
        -------
        table, dict or list of dicts
            The columns of `X` and the features, in the same kind of container.
        """
        lazy_table = convert_to_partitioned(X)
        with self._write_lock:
            if lazy_table is not None:
                deferred = self._make_deferred_state(lazy_table, y)
                result = deferred.log.transform(deferred.features)
                self._state = deferred
                return result
            table = EventTable(X)
            state, events = self._make_full_state(table, y)
            features = state.compute_features(events)
            result = table.append_columns(state.features.names, features)
            self._state = state.apply_retention()
        return result

    def partial_fit(self, X: Any, y: ArrayLike | Hashable | None = None) -> Self:
        """Add events to the log. If the call fails, the log is unchanged.

        Parameters
        ----------
        X : table, dict or list of dicts
            One event or several. They may be earlier than events in the log.
        y : array-like of shape (n_samples,) or column name, default=None
            Their labels, which may be missing. None marks all as missing.

        Returns
        -------
        self : EntityHistory
            The updated transformer.
        """
        with self._write_lock:
            if self._state is None:
                self._state = self._make_state(X, y)
                return self
            state = self._get_state()
            parser = state.features.parser
            if parser.label_coder is None:
                y = None
            lazy_table = convert_to_partitioned(X)
            if lazy_table is None:
                labels = None if y is None else factorize_labels(y)
                events = parser.parse(EventTable(X), labels, with_keys=True)
            else:
                label_name = None if y is None else _check_label_name(y, lazy_table)
                events = LazyLog(lazy_table, parser, label_name).collect_events()
            self._state = state.add(events)
        return self

    def transform(self, X: Any) -> Any:
        """Return the rows with their features. The rows are not added to the log.

        Parameters
        ----------
        X : table, dict or list of dicts
            One row or several, with the columns `entities`, `time` and `values`.

        Returns
        -------
        table, dict or list of dicts
            The columns of `X` and the features, in the same kind of container.

        Raises
        ------
        ValueError
            If a row is far beyond the end of the log or of its labels, or needs events
            that `retention` has dropped.
        """
        state = self._get_state()
        lazy_table = convert_to_partitioned(X)
        if lazy_table is not None:
            return transform_lazy_rows(state, lazy_table)
        table = EventTable(X)
        queries = state.features.parser.parse(table, None, with_keys=False)
        return table.append_columns(
            state.features.names, state.compute_features(queries)
        )

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray:
        """Return the names of the columns seen in `fit`, followed by the features.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the input columns. None uses those seen in :meth:`fit`.

        Returns
        -------
        ndarray of str
            The names of the output columns.
        """
        state = self._get_fitted_state()
        if input_features is None:
            input_names = [
                name if isinstance(name, str) else f"x{name}"
                for name in state.column_names
            ]
        else:
            input_names = np.asarray(input_features).tolist()
        return np.array([*input_names, *state.features.names], dtype=object)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Accept a pipeline's output setting. The output is always like the input.

        Parameters
        ----------
        transform : str, default=None
            Ignored.

        Returns
        -------
        self : EntityHistory
            The unchanged transformer.
        """
        return self

    @property
    def windows_(self) -> list[str]:
        """The windows, as they appear in the feature names."""
        features = self._get_fitted_state().features
        return list(map(features.parser.time_parser.format_duration, features.windows))

    @property
    def classes_(self) -> NDArray:
        """The class labels."""
        label_coder = self._get_fitted_state().features.parser.label_coder
        if label_coder is None:
            raise AttributeError("classes_ requires label_delay; got None.")
        return label_coder.classes

    @property
    def n_events_(self) -> int:
        """The number of events in the log."""
        return len(self._get_state().log)

    @property
    def n_features_in_(self) -> int:
        """The number of columns seen in `fit`."""
        return len(self._get_fitted_state().column_names)

    @property
    def feature_names_in_(self) -> NDArray:
        """The names of the columns seen in `fit`."""
        names = self._get_fitted_state().column_names
        if not all(isinstance(name, str) for name in names):
            raise AttributeError("feature_names_in_ requires string column names.")
        return np.array(names, dtype=object)

    def _get_fitted_state(self) -> HistoryState | _DeferredState:
        state = self._state
        if state is None:
            check_is_fitted(self)
        assert state is not None
        return state

    def _get_state(self) -> HistoryState:
        state = self._get_fitted_state()
        return state.collected if isinstance(state, _DeferredState) else state

    def _make_state(self, X: Any, y: Any) -> HistoryState:
        lazy_table = convert_to_partitioned(X)
        if lazy_table is not None:
            return self._make_deferred_state(lazy_table, y).collected
        state, _ = self._make_full_state(EventTable(X), y)
        return state.apply_retention()

    def _make_full_state(
        self, table: EventTable, y: Any
    ) -> tuple[HistoryState, Events]:
        """Return the state before retention, and the event of each row."""
        labels: FactorizedColumn | None = None
        label_coder = None
        if self._requires_labels(y):
            labels = factorize_labels(y)
            label_coder = LabelCoder.infer(labels.values, labels.count_values())
        parser = self._infer_parser(table, label_coder)
        events = parser.parse(table, labels, with_keys=True)
        features, retention = self._resolve_durations(
            parser, lambda: np.ptp(events.times)
        )
        state = HistoryState.from_events(
            features, retention, table.column_names, events
        )
        _check_key(self.key, events, n_kept=len(state.log))
        return state, events

    def _make_deferred_state(self, table: PartitionedTable, y: Any) -> _DeferredState:
        label_name = None
        label_coder = None
        if self._requires_labels(y):
            label_name = _check_label_name(y, table)
            label_coder = LabelCoder.infer(*table.collect_value_counts(label_name))
        head = table.collect_head(_N_INFERENCE_ROWS)
        parser = self._infer_parser(head, label_coder)
        # Parse the first rows now, so that most errors are raised here and not later.
        parser.parse(head, None, with_keys=True)
        log = LazyLog(table, parser, label_name)
        features, retention = self._resolve_durations(parser, log.compute_time_span)
        return _DeferredState(log, features, retention)

    def _requires_labels(self, y: Any) -> bool:
        if self.label_delay is not None and y is None:
            raise ValueError(
                f"y must be given, since label_delay={self.label_delay!r}; got None."
            )
        return self.label_delay is not None

    def _infer_parser(
        self, table: EventTable, label_coder: LabelCoder | None
    ) -> EventParser:
        if not is_column_name(self.time):
            raise TypeError(f"time must be a column name; got {self.time!r:.80}.")
        if not (self.key is None or is_column_name(self.key)):
            raise TypeError(f"key must be a column name or None; got {self.key!r:.80}.")
        if not table.n_rows:
            raise ValueError("X must have at least one row; got 0.")
        entities = resolve_entities(self.entities)
        values = resolve_column_names(self.values, "values")
        return EventParser.infer(
            table, entities, self.time, values, self.key, label_coder
        )

    def _resolve_durations(
        self, parser: EventParser, compute_time_span: Callable[[], float]
    ) -> tuple[WindowFeatures, float]:
        """Return the features, with their windows and delay, and the retention."""
        time_parser = parser.time_parser
        label_delay = 0.0
        if self.label_delay is not None:
            label_delay = time_parser.parse_duration(self.label_delay, "label_delay")
        retention = np.inf
        if self.retention is not None:
            retention = time_parser.parse_duration(self.retention, "retention")
        windows = resolve_windows(
            self.windows, time_parser, retention - label_delay, compute_time_span
        )
        features = WindowFeatures(parser, windows, label_delay)
        if retention < features.lookback:
            raise ValueError(
                "retention must be at least the longest window plus label_delay, which "
                f"is {time_parser.format_duration(features.lookback)}; got "
                f"{self.retention!r}."
            )
        return features, retention

    def __sklearn_is_fitted__(self) -> bool:
        return self._state is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.string = True
        tags.input_tags.dict = True
        tags.target_tags.required = self.label_delay is not None
        tags.transformer_tags.preserves_dtype = []
        return tags

    def __getstate__(self) -> dict[str, Any]:
        attributes = super().__getstate__()
        del attributes["_write_lock"]
        if "_state" in attributes:
            attributes["_state"] = self._get_state().to_plain_data()
        return attributes

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        super().__setstate__(attributes)
        self._write_lock = Lock()
        if "_state" in attributes:
            self._state = HistoryState.from_plain_data(attributes["_state"])


def _check_key(key: Hashable | None, events: Events, n_kept: int) -> None:
    """Raise if most rows are replaced by events of another time, so are not resent."""
    if 2 * n_kept >= len(events):
        return
    pairs = np.column_stack([events.keys, events.times.view(np.int64)])
    if len(np.unique(pairs, axis=0)) > 2 * n_kept:
        raise ValueError(
            f"key must identify each event; got {key!r}, which has {n_kept} values in "
            f"{len(events)} rows of different times. Pass an event ID, or key=None."
        )


def _check_label_name(y: Any, table: PartitionedTable) -> Hashable:
    if not (is_column_name(y) and y in table.column_names):
        raise ValueError(
            f"y must be the name of a column if X is a lazy table; got {y!r:.80}."
        )
    return y
