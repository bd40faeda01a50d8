"""The base class of the bagger and the stack."""

from typing import Any, Self

from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from ._base import BaseMetaClassifier
from ._data import Table, TrainingSet, extract_record_values
from ._encoding import TableEncoder, check_encoder, make_fitted_encoder
from ._meta import uses_category_dtypes
from ._model import (
    FittedModel,
    migrate_bagging_state,
    restore_estimator,
    save_estimator,
)
from ._serialization import serialize


def make_read_only(array: NDArray) -> NDArray:
    """Return a view of `array` that raises on assignment."""
    view = array.view()
    view.flags.writeable = False
    return view


class BaseBaggingClassifier(BaseMetaClassifier):
    """An estimator whose fitted state is one `FittedModel` with ensembles."""

    encoder: Any
    n_jobs: int | None
    # The final underscore makes `fit` reset it, like any other fitted attribute.
    _model_: FittedModel

    def predict_proba(self, X: Any) -> NDArray:
        """Predict class probabilities at the prevalence of the training data.

        Parameters
        ----------
        X : array-like, sparse matrix or table of shape (n_samples, n_features)
            The rows to score.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            Columns are in the order of `classes_`.
        """
        X = self._check_columns(X)
        return self._get_model().predict_proba(X, self.n_jobs)

    def set_params(self, **params: Any) -> Self:
        """Set the parameters. An ``encoder__*`` key replaces "auto" with an encoder.

        Parameters
        ----------
        **params : dict
            Any of those that `get_params` lists.

        Returns
        -------
        self
            The estimator.
        """
        is_auto = isinstance(params.get("encoder", self.encoder), str)
        if is_auto and any(name.startswith("encoder__") for name in params):
            params["encoder"] = TableEncoder()
        return super().set_params(**params)

    @property
    def encoder_(self) -> TableEncoder | None:
        """A copy of the fitted encoder, whose output is the members' input."""
        model = self._get_model()
        if model.encoding is None:
            return None
        scaling = model.ensembles[0].scaling if len(model.ensembles) == 1 else None
        return make_fitted_encoder(self, model.encoding, scaling)

    @property
    def held_out_by_(self) -> str:
        """The unit of rows that members held out."""
        summary = self._get_model().summary
        return summary.held_out_by if summary else "unknown"

    def _get_model(self) -> FittedModel:
        if "_model_" not in vars(self):
            check_is_fitted(self, "_model_")
        return self._model_

    def _make_encoder(self, table: Table, *, by_default: bool) -> TableEncoder | None:
        """Return the unfitted encoder; None for "auto" unless `by_default`."""
        if isinstance(self.encoder, str) and self.encoder == "auto":
            return TableEncoder() if by_default and not table.is_sparse else None
        if self.encoder is not None:
            check_encoder(self.encoder)
            if table.is_sparse:
                raise TypeError(
                    "encoder requires dense X; got the sparse type "
                    f"{type(table.native).__name__}."
                )
        return self.encoder

    def _needs_category_dtypes(self) -> bool:
        # Whether the members take X unencoded is known only after `fit`.
        return "_model_" in vars(self) and any(
            ensemble.encoding is None and uses_category_dtypes(ensemble.members[0])
            for ensemble in self._get_model().ensembles
        )

    def _convert_records(self, records: list[Any], names: list[Any]) -> Any:
        # An encoding parses lists of values much faster than a DataFrame.
        if all(ensemble.encoding for ensemble in self._get_model().ensembles):
            return extract_record_values(records, names)
        return super()._convert_records(records, names)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        if "estimator" in state:
            # The default stack's baggers must not name a class of another library.
            state["estimator"] = serialize(save_estimator(state["estimator"]))
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "estimator" in state:
            self.estimator: Any = restore_estimator(self.estimator)

    def _migrate_state(self, state: dict[str, Any]) -> dict[str, Any]:
        return migrate_bagging_state(state)


def set_fitted_model(
    estimator: BaseBaggingClassifier, model: FittedModel, training_set: TrainingSet
) -> None:
    """Make `estimator` the fitted estimator of `model`, trained on `training_set`."""
    estimator._model_ = model
    estimator._record_inputs(training_set)
