"""Several under-baggers, combined on the rows that they held out together."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.utils import Bunch, Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from ._bagged import BaseBaggingClassifier, make_read_only, set_fitted_model
from ._data import TrainingSet
from ._default_stack import make_default_baggers
from ._ensemble import fit_ensembles
from ._meta import accepts_raw_tables, find_column_parameter
from ._model import FittedModel, LinearMap
from ._under_bagging import (
    UnderBaggingCalibratedClassifier,
    check_bagger_params,
    make_ensemble_config,
)

Baggers = dict[str, UnderBaggingCalibratedClassifier]


class StackedUnderBaggingClassifier(BaseBaggingClassifier):
    """Stack several under-baggers, without nested cross-validation.

    The baggers hold out the same rows and share one encoding of the table. Their
    out-of-bag log-probabilities are combined with non-negative weights, and calibrated
    as a single bagger's are. So no member is fitted twice.

    Parameters
    ----------
    estimators : list of (str, UnderBaggingCalibratedClassifier) or dict, default=None
        The baggers, whose parameters can be set as ``name__parameter``. None is
        "trees", "boosters" (XGBoost) and "linear" (logistic regression), sized to the
        data. A dict changes those, as in ``{"boosters__estimator__max_depth": 4}``.
    encoder : "auto", TableEncoder or None, default="auto"
        The encoding that the baggers share; "auto" is ``TableEncoder()``. A bagger gets
        X unchanged if it has ``encoder=None``, or if its estimator selects or encodes
        columns.
    monotonic_cst : dict, default=None
        ``{column name or index: 1 or -1}``: with two classes, the minority's risk is
        monotonically increasing or decreasing in that number, date or ordered category.
    n_jobs : int, default=None
        The number of workers, for each bagger that sets none of its own.
    random_state : int or RandomState, default=None
        Seeds the folds, and all bags and members; the baggers' own are not used.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    named_estimators_ : Bunch
        The fitted baggers, by name. Each can predict on its own.
    weights_ : ndarray of shape (n_baggers,)
        Their weights in the combination, in that order. They sum to 1.
    held_out_by_ : str
        The unit that members held out, as for the bagger.
    encoder_ : TableEncoder or None
        The fitted encoding, with the kind of each column and the name of each feature.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they were all strings.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(5000, weights=[0.9], flip_y=0, random_state=0)
    >>> model = StackedUnderBaggingClassifier(random_state=0).fit(X[::2], y[::2])
    >>> list(model.named_estimators_)
    ['trees', 'boosters', 'linear']
    >>> print(f"{model.predict_proba(X[1::2])[:, 1].mean():.1f}")
    0.1
    """

    def __init__(
        self,
        estimators: Any = None,
        *,
        encoder: Any = "auto",
        monotonic_cst: dict[Any, int] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimators = estimators
        self.encoder = encoder
        self.monotonic_cst = monotonic_cst
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.verbose = verbose

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the parameters.

        Parameters
        ----------
        deep : bool, default=True
            Whether to add each bagger under its name, and its own parameters.

        Returns
        -------
        dict
            The values, by name.
        """
        params = super().get_params(deep)
        for name, bagger in self._get_baggers().items() if deep else ():
            params[name] = bagger
            for key, value in bagger.get_params().items():
                params[f"{name}__{key}"] = value
        return params

    def set_params(self, **params: Any) -> Self:
        """Set the parameters. A bagger's name replaces that bagger.

        Parameters
        ----------
        **params : dict
            Any of those that `get_params` lists.

        Returns
        -------
        self
            The estimator.
        """
        self.estimators = params.pop("estimators", self.estimators)
        if self._has_default_baggers():
            # Store overrides, so that the other defaults still adapt to the data.
            stack_params = self.get_params(deep=False)
            keys = [key for key in params if key.partition("__")[0] not in stack_params]
            if keys:
                overrides = (self.estimators or {}) | {k: params.pop(k) for k in keys}
                # Raises for an unknown name.
                _apply_overrides(make_default_baggers(), overrides)
                self.estimators = overrides
        else:
            baggers = self._get_listed_baggers()
            if baggers.keys() & params:
                self.estimators = [
                    (name, params.pop(name, bagger)) for name, bagger in baggers.items()
                ]
        return super().set_params(**params)

    @property
    def named_estimators_(self) -> Bunch:
        """The fitted baggers, by name."""
        check_is_fitted(self)
        return Bunch(**self._baggers_)

    @property
    def weights_(self) -> NDArray:
        """The baggers' weights in the combination, which sum to 1."""
        step: Any = self._get_model().find_step(LinearMap)
        return make_read_only(step.ensemble_weights)

    def _has_default_baggers(self) -> bool:
        return self.estimators is None or isinstance(self.estimators, dict)

    def _get_baggers(self, training_set: TrainingSet | None = None) -> Baggers:
        """Return the unfitted baggers, with any defaults sized to `training_set`."""
        if self._has_default_baggers():
            overrides = self.estimators or {}
            defaults = make_default_baggers(training_set, overrides)
            return _apply_overrides(defaults, overrides)
        return self._get_listed_baggers()

    def _get_listed_baggers(self) -> Baggers:
        """Return the valid pairs in `estimators`; `fit` raises for any others."""
        pairs = self.estimators if isinstance(self.estimators, list | tuple) else []
        return {
            pair[0]: pair[1]
            for pair in pairs
            if isinstance(pair, list | tuple)
            and len(pair) == 2
            and isinstance(pair[1], UnderBaggingCalibratedClassifier)
        }

    def _check_params(self) -> None:
        baggers = self._get_baggers()
        if not (
            self._has_default_baggers() or 0 < len(baggers) == len(self.estimators)
        ):
            raise ValueError(
                "estimators must be a list of (name, "
                "UnderBaggingCalibratedClassifier), with distinct names; got "
                f"{self.estimators!r}."
            )
        stack_params = self.get_params(deep=False)
        for name, bagger in baggers.items():
            if not isinstance(name, str) or "__" in name or name in stack_params:
                raise ValueError(
                    "A name in estimators must be a string without '__', and not a "
                    f"parameter name; got {name!r}."
                )
            if bagger.calibration != "oob":
                raise ValueError(
                    f"The stacked bagger {name!r} requires calibration='oob'; got "
                    f"{bagger.calibration!r}."
                )
            if bagger.encoder not in ("auto", None) or bagger.monotonic_cst:
                raise ValueError(
                    f"Set encoder and monotonic_cst on the stack, not on {name!r}: "
                    "its baggers share them."
                )
            check_bagger_params(bagger)

    def _fit(self, training_set: TrainingSet) -> None:
        if training_set.params:
            raise TypeError(
                f"The stack takes no fit parameters; got {list(training_set.params)}."
            )
        baggers = {}
        configs = []
        for name, bagger in self._get_baggers(training_set).items():
            bagger = clone(bagger).set_params(n_jobs=bagger.n_jobs or self.n_jobs)
            baggers[name] = bagger
            configs.append(make_ensemble_config(bagger, is_encoded=_is_encoded(bagger)))
        encoder = None
        if any(config.is_encoded for config in configs):
            encoder = self._make_encoder(training_set.table, by_default=True)

        *bagger_models, stacked_model = fit_ensembles(
            configs,
            training_set,
            stack=True,
            encoder=encoder,
            monotonic_cst=self.monotonic_cst,
            random_state=self.random_state,
            verbose=self.verbose,
        )
        for bagger, model in zip(baggers.values(), bagger_models, strict=True):
            set_fitted_model(bagger, model, training_set)
        self._baggers_ = baggers
        # The baggers own the ensembles, so that each is saved and loaded once.
        set_fitted_model(self, replace(stacked_model, ensembles=[]), training_set)

    def _get_model(self) -> FittedModel:
        model = super()._get_model()
        baggers = self._baggers_.values()
        return replace(model, ensembles=[b._model_.ensembles[0] for b in baggers])

    def _get_fitted_attribute(self, name: str) -> NDArray:
        if name == "feature_importances_":
            summary = self._get_model().summary
            if summary and summary.importances is not None:
                return make_read_only(summary.importances)
            # Without held-out importances, average those that the members report.
            baggers = list(self._baggers_.values())
            indices = [i for i, bagger in enumerate(baggers) if hasattr(bagger, name)]
            if self.weights_[indices].any():
                values = [getattr(baggers[index], name) for index in indices]
                return np.average(values, axis=0, weights=self.weights_[indices])
        raise AttributeError(f"This stack has no {name}.")

    def _get_estimator(self) -> Any:
        return None

    def _describe_rebalancing(self) -> str:
        return "estimators"

    def _corrects_rebalancing(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        baggers = self._get_listed_baggers().values()
        input_tags = [get_tags(bagger).input_tags for bagger in baggers]
        tags.input_tags.sparse = all(item.sparse for item in input_tags)
        tags.input_tags.allow_nan = all(
            item.allow_nan or not item.positive_only for item in input_tags
        )
        return tags


def _is_encoded(bagger: UnderBaggingCalibratedClassifier) -> bool:
    """Return whether a bagger's members take the stack's encoding."""
    estimator = bagger.estimator
    uses_raw_columns = accepts_raw_tables(estimator) or find_column_parameter(estimator)
    return bagger.encoder is not None and not uses_raw_columns


def _apply_overrides(baggers: Baggers, overrides: dict[str, Any]) -> Baggers:
    """Apply ``{name: bagger}`` and ``{name__parameter: value}`` to `baggers`."""
    # An estimator must be replaced before its own parameters are set.
    for key in sorted(overrides, key=lambda key: key.count("__")):
        name, _, parameter = key.partition("__")
        if name not in baggers:
            raise ValueError(
                f"Invalid parameter {key!r}: the default baggers are {list(baggers)}."
            )
        if parameter:
            baggers[name].set_params(**{parameter: clone(overrides[key], safe=False)})
        else:
            baggers[name] = clone(overrides[key])
    return baggers
