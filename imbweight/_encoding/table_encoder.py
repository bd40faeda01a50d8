"""The public transformer from a raw table to numeric features."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin, clone
from sklearn.utils import Tags, check_scalar, gen_batches

from .._data import (
    COLUMN_ATTRIBUTES,
    LazyRows,
    NamedColumnsMixin,
    convert_to_table,
    extract_record_values,
    is_sparse,
    make_target,
)
from .._serialization import SerializationMixin
from .._splitting import (
    assign_folds,
    compute_fingerprint,
    infer_row_structure,
    make_training_set,
)
from .encoding import MIN_CHECKED_ROWS, EncodedTable, Encoding, fit_encoding
from .encoding_migration import migrate_encoding, migrate_scaling
from .scaling import Scaling


class TableEncoder(
    SerializationMixin, NamedColumnsMixin, TransformerMixin, BaseEstimator
):
    """Encode a raw table of numbers, dates, categories and free text as features.

    Levels and words are target-encoded, so `fit_transform` is cross-fitted and differs
    from ``fit(X, y).transform(X)``. The output is scaled and has no missing values.

    As the `encoder` of a bagger or a stack, it is cross-fitted on that model's folds,
    and imputes and scales only for the members that require it.

    Parameters
    ----------
    kinds : dict, default=None
        ``{column name or index: kind}``, to override the inferred kinds. A kind is
        "number", "category", "text", "date", "duration" or "ignored". For dates, it
        may also be a format such as "%Y%m", a unit such as "s", or a dict of the
        `format`, `unit` and `origin` of `pandas.to_datetime`.
    combinations : bool, default=True
        Whether to add the crosses, ratios and differences of columns that improve
        held-out predictions.

    Attributes
    ----------
    kinds_ : dict
        Each column's kind.
    ignored_ : dict
        For each column that is ignored, the reason.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they were all strings.

    Examples
    --------
    >>> X = {"rate": ["1.5%", "20%"] * 5, "channel": ["web", "shop"] * 5, "k": [1] * 10}
    >>> encoder = TableEncoder().fit(X, [0, 1] * 5)
    >>> encoder.kinds_
    {'rate': 'number', 'channel': 'category', 'k': 'ignored'}
    >>> encoder.get_feature_names_out().tolist()
    ['rate', 'channel: is web']
    """

    __metadata_request__fit = {"groups": True, "time": True}  # noqa: RUF012

    _encoding: Encoding
    _scaling: Scaling | None

    def __init__(
        self, kinds: dict[Any, str] | None = None, *, combinations: bool = True
    ) -> None:
        self.kinds = kinds
        self.combinations = combinations

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: Any = None,
        time: Any = None,
    ) -> Self:
        """Infer each column's kind, and fit its features.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight, groups, time : default=None
            As in the classifiers' `fit`. No group or period is split across folds.

        Returns
        -------
        self
            The fitted encoder.
        """
        self._fit(X, y, sample_weight, groups, time)
        return self

    def fit_transform(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: Any = None,
        time: Any = None,
    ) -> NDArray:
        """Fit, and encode each training row using only the labels of the other folds.

        Parameters
        ----------
        X, y, sample_weight, groups, time
            As in :meth:`fit`.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            The features, as float32.
        """
        encoded = self._fit(X, y, sample_weight, groups, time)
        features = encoded.features
        row_folds = encoded.training.counter.row_folds
        inverse_indices = encoded.training.training_set.inverse_indices
        rows = np.arange(len(row_folds)) if inverse_indices is None else inverse_indices
        batches = gen_batches(len(rows), self._encoding.batch_size)

        def encode(batch_rows: NDArray) -> NDArray:
            if not isinstance(features, LazyRows):
                return features[batch_rows]
            # Level dropout lets the next estimator learn to score unseen levels.
            return features.take_for_members(batch_rows, row_folds[batch_rows])

        blocks = ((batch, encode(rows[batch])) for batch in batches)
        return self._scale_batches(blocks, len(rows))

    def transform(self, X: Any) -> NDArray:
        """Encode new rows.

        Parameters
        ----------
        X : array-like or table of shape (n_samples, n_features)
            The rows. A table's columns are matched by name.

        Returns
        -------
        ndarray of shape (n_samples, n_features_out)
            The features, as float32.
        """
        X = self._check_columns(X)
        rows = self._encoding.parse_rows(X)
        if len(rows.numbers) >= MIN_CHECKED_ROWS:
            missing_columns = self._encoding.find_missing_columns(rows)
            self._encoding.warn_of_missing_columns(missing_columns, len(rows.numbers))
        blocks = (
            (batch, self._encoding.compute_features(batch_rows, order="F"))
            for batch, batch_rows in self._encoding.split_batches(rows)
        )
        return self._scale_batches(blocks, len(rows.numbers))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> NDArray:
        """Return the feature names, such as "shop: log-odds of fraud".

        Parameters
        ----------
        input_features : array-like of str, default=None
            The column names, if X had none in `fit`.

        Returns
        -------
        ndarray of str
            The names.
        """
        columns = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        names = self._encoding.get_feature_names(columns.tolist())
        if self._scaling is not None:
            names = self._scaling.get_names(names, self._encoding)
        return np.array(names, dtype=object)

    @property
    def kinds_(self) -> dict[Any, str]:
        """Each column's kind."""
        names = [parser.name for parser in self._encoding.parsers]
        return dict(zip(names, self._encoding.kinds, strict=True))

    @property
    def ignored_(self) -> dict[Any, str]:
        """For each column that is ignored, the reason."""
        parsers = self._encoding.parsers
        ignored = self._encoding.ignored
        return {parsers[column].name: reason for column, reason in ignored.items()}

    def _fit(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, time: Any
    ) -> EncodedTable:
        """Fit, and return the unscaled features of the training rows."""
        check_encoder(self)
        if is_sparse(X):
            raise TypeError(
                f"TableEncoder requires dense X; got a sparse {type(X).__name__}."
            )
        target = make_target(y, sample_weight)
        kinds = dict(self.kinds) if isinstance(self.kinds, Mapping) else None
        training_set = make_training_set(
            convert_to_table(X), target, groups, time, {}, kinds
        )
        self._fingerprint = compute_fingerprint(training_set.X, target, None)
        structure = infer_row_structure(training_set, allow_merging=False)
        training_set = structure.training_set
        rng = np.random.default_rng(0)
        folds = assign_folds(training_set.target, structure.split_groups, rng)
        encoded = fit_encoding(
            self,
            training_set,
            folds,
            held_out=True,
            constrained=[],
            single_pass=True,
            recurring=structure.recurring,
        )
        self._record_columns(training_set.X)
        self._encoding = encoded.encoding
        self._scaling = Scaling.fit(encoded.features, encoded.encoding, clip=False)
        return encoded

    def _scale_batches(
        self, blocks: Iterable[tuple[slice, NDArray]], n_rows: int
    ) -> NDArray:
        """Scale the features of each batch of rows, and return them as one array."""
        scaling = self._scaling
        n_features = len((scaling or self._encoding).sources)
        output = np.empty((n_rows, n_features), dtype=np.float32, order="F")
        for batch, features in blocks:
            output[batch] = features if scaling is None else scaling.transform(features)
        return output

    def _convert_records(self, records: list[Any], names: list[Any]) -> Any:
        return extract_record_values(records, names)

    def _migrate_state(self, state: dict[str, Any]) -> dict[str, Any]:
        if "_encoding" in state:
            state["_encoding"] = migrate_encoding(state["_encoding"])
            state["_scaling"] = state["_scaling"] and migrate_scaling(state["_scaling"])
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.categorical = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def check_encoder(encoder: Any) -> None:
    """Raise unless `encoder` is a `TableEncoder` with valid parameters."""
    if not isinstance(encoder, TableEncoder):
        raise TypeError(
            f"encoder must be 'auto', None or a TableEncoder; got {encoder!r}."
        )
    check_scalar(encoder.combinations, "combinations", (bool, np.bool_))


def make_fitted_encoder(
    model: Any, encoding: Encoding, scaling: Scaling | None
) -> TableEncoder:
    """Return a `TableEncoder` that wraps the encoding of a fitted model."""
    is_explicit = isinstance(model.encoder, TableEncoder)
    encoder = clone(model.encoder) if is_explicit else TableEncoder()
    for name in vars(model).keys() & COLUMN_ATTRIBUTES:
        setattr(encoder, name, getattr(model, name))
    encoder._encoding = encoding
    encoder._scaling = scaling
    return encoder


def get_training_fingerprint(step: Any) -> dict[str, Any] | None:
    """Return the fingerprint of a step's training rows, if it is a `TableEncoder`."""
    return vars(step).get("_fingerprint") if isinstance(step, TableEncoder) else None


def get_fitted_encoding(step: Any) -> Encoding | None:
    """Return the encoding of a pipeline's step, if it is a `TableEncoder`."""
    return step._encoding if isinstance(step, TableEncoder) else None


def export_encoder(encoder: TableEncoder, rows: Any) -> Any:
    """Add `transform` to the ONNX graph of `rows`, and return the encoded rows."""
    rows = encoder._encoding.export(rows)
    return rows if encoder._scaling is None else encoder._scaling.export(rows)
