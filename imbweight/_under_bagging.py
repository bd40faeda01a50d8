"""An ensemble on balanced undersamples, with probabilities for the real prevalence."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags, check_scalar, get_tags

from ._bagged import BaseBaggingClassifier, make_read_only, set_fitted_model
from ._data import TrainingSet
from ._ensemble import DefaultTrees, EnsembleConfig, fit_ensembles
from ._meta import (
    check_column_parameters,
    check_learner,
    check_not_rebalanced,
    supports_proba,
)
from ._model import Curves, LinearMap

_SAMPLING_OPTIONS = ("auto", "uniform", "hard")
_CALIBRATION_OPTIONS = ("oob", "rate", "rate_per_member", "none")
_MAX_MEMBERS = 100_000
# The boosting libraries' fit parameters for an offset to each row's log-odds.
_OFFSET_PARAMETERS = ("base_margin", "baseline", "init_score")


class UnderBaggingCalibratedClassifier(BaseBaggingClassifier):
    """Average models fitted on balanced undersamples, and correct for the sampling.

    Members that kept class ``k`` at rate ``r_k`` predict ``q_k`` on average. The
    sampling-rate correction is ``p_k ∝ q_k / r_k``. That is biased for trees (Phelps,
    Lizotte and Woolford, arXiv:2412.16209), so by default it is then calibrated on rows
    that members held out. With a time, each period has a correction of its own.

    A minority class's probability seldom exceeds 0.5, so `predict` flags few rows.
    Decide with :class:`MinimumCostClassifier` or :class:`TargetThresholdClassifier`.

    Parameters
    ----------
    estimator : classifier or dict, default=None
        The model to fit on each bag. Its seeds are replaced by ones from this
        estimator's. None is randomized trees. A dict overrides their parameters, as
        ``set_params(estimator__max_depth=5)`` does.
    n_estimators : int, default=100
        The number of members, at most 100,000.
    sampling_strategy : float or dict, default=1.0
        The ratio of minority rows to rows of each other class in a bag: 1.0 is
        balanced, 0.25 is one to four. Or ``{label: rows}``, where a class that is
        not named keeps all its rows.
    sampling : {"auto", "uniform", "hard"}, default="auto"
        How rows are drawn from the larger classes. "hard" fits some members on uniform
        bags, and the rest mostly on rows that those misclassified; it requires
        ``calibration="oob"``. "auto" is "hard" for the default members and two classes
        wherever that is possible, and otherwise "uniform".
    sampler : imbalanced-learn sampler, default=None
        Makes each bag in place of the random draw, from the rows not held out.
    calibration : {"oob", "rate", "rate_per_member", "none"}, default="oob"
        Average, correct and calibrate out of bag; average and correct; correct each
        member and average; or only average.
    oob_score : bool, default=False
        Whether to score every training row out of bag. Needs ``calibration="oob"``.
    encoder : "auto", TableEncoder or None, default="auto"
        Converts a raw table to the members' features, cross-fitted on their folds.
        "auto" is ``TableEncoder()`` for the default members, and None for any other
        `estimator`. With None, the members get X unchanged.
    monotonic_cst : dict, default=None
        ``{column name or index: 1 or -1}``: with two classes, the minority's risk is
        monotonically increasing or decreasing in that number, date or ordered category.
    n_jobs : int, default=None
        The number of workers for fitting and predicting. It never changes the result.
    random_state : int or RandomState, default=None
        Seeds the bags and the members.
    verbose : int, default=0
        Whether to show a progress bar.

    Attributes
    ----------
    estimators_ : tuple of classifiers
        The members. With an encoder, they take the output of `encoder_`. This and the
        other attributes of the ensemble are read-only.
    estimators_samples_ : tuple of ndarray
        The row indices of each member's bag. Not set with a `sampler`.
    encoder_ : TableEncoder or None
        The fitted encoding, with the kind of each column and the name of each feature.
    classes_ : ndarray of shape (n_classes,)
        The class labels.
    held_out_by_ : str
        The unit that members held out: "rows", "copies", "groups", "time", with its
        column if it has one, "groups and time", or "nothing".
    sampling_rates_ : ndarray of shape (n_classes,)
        The mean rows in a bag, divided by the class's row count or total weight.
    hard_share_ : float
        The weight of the hard members in the mean, as chosen out of bag; 0 if the
        members are weighted equally.
    calibration_ : str
        The calibration that ran: "rate" in place of "oob" for tiny data in which
        nothing could be held out.
    calibration_slope_, calibration_intercept_ : ndarray of shape (n_classes,)
        The linear step of the calibration, on the corrected log-probabilities; 1 and 0
        without one.
    calibration_curves_ : ndarray of shape (n_classes, 2, n_knots) or None
        The step after it: each class's curve on the log-odds, as knots and values.
    oob_decision_function_ : ndarray of shape (n_samples, n_classes)
        With `oob_score`, each row's probabilities from the members that held it out;
        NaN if none did.
    oob_roc_auc_ : float
        With `oob_score`, their ROC AUC, averaged over classes.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they were all strings.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> X, y = make_classification(20_000, weights=[0.98], flip_y=0, random_state=0)
    >>> model = UnderBaggingCalibratedClassifier(random_state=0).fit(X[::2], y[::2])
    >>> risk = model.predict_proba(X[1::2])[:, 1]
    >>> print(f"predicted {risk.mean():.2f}, observed {y[1::2].mean():.2f}")
    predicted 0.02, observed 0.02
    """

    def __init__(
        self,
        estimator: Any = None,
        n_estimators: int = 100,
        *,
        sampling_strategy: float | dict[Any, int] = 1.0,
        sampling: str = "auto",
        sampler: Any = None,
        calibration: str = "oob",
        oob_score: bool = False,
        encoder: Any = "auto",
        monotonic_cst: dict[Any, int] | None = None,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = None,
        verbose: int = 0,
    ) -> None:
        self.estimator = estimator
        self.n_estimators = n_estimators
        self.sampling_strategy = sampling_strategy
        self.sampling = sampling
        self.sampler = sampler
        self.calibration = calibration
        self.oob_score = oob_score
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
            Whether to include the parameters of nested estimators.

        Returns
        -------
        dict
            The values, by name.
        """
        params = super().get_params(deep)
        if deep and isinstance(self.estimator, dict):
            params |= {f"estimator__{k}": v for k, v in self.estimator.items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set the parameters, including those of the default trees and encoder.

        Parameters
        ----------
        **params : dict
            Any of those that `get_params` lists, or ``estimator__<tree parameter>``.

        Returns
        -------
        self
            The estimator.
        """
        estimator = params.get("estimator", self.estimator)
        names = [name for name in params if name.startswith("estimator__")]
        if names and _is_default(estimator):
            # Store overrides, so that the other defaults still adapt to the data.
            overrides = {n.removeprefix("estimator__"): params.pop(n) for n in names}
            _get_default_tree().set_params(**overrides)  # Raises for an unknown name.
            params["estimator"] = (estimator or {}) | overrides
        return super().set_params(**params)

    @property
    def estimators_(self) -> tuple[Any, ...]:
        """The fitted members."""
        return tuple(self._get_model().ensembles[0].members)

    @property
    def estimators_samples_(self) -> tuple[NDArray, ...]:
        """The row indices of each member's bag."""
        bags = self._get_record_field("bags", "sampler=None")
        return tuple(make_read_only(bag.astype(np.intp)) for bag in bags)

    @property
    def sampling_rates_(self) -> NDArray:
        """The mean rows in a bag, divided by the class's row count or total weight."""
        return make_read_only(self._get_record_field("sampling_rates"))

    @property
    def hard_share_(self) -> float:
        """The weight of the hard members in the mean."""
        return self._get_model().ensembles[0].hard_weight

    @property
    def calibration_(self) -> str:
        """The calibration method that ran."""
        return self._get_record_field("calibration")

    @property
    def calibration_slope_(self) -> NDArray:
        """The slope of the calibration's linear step, for each class."""
        step = self._get_model().find_step(LinearMap)
        return make_read_only(step.slopes[0] if step else np.ones(len(self.classes_)))

    @property
    def calibration_intercept_(self) -> NDArray:
        """The intercept of the calibration's linear step, for each class."""
        step = self._get_model().find_step(LinearMap)
        return make_read_only(step.intercepts if step else np.zeros(len(self.classes_)))

    @property
    def calibration_curves_(self) -> NDArray | None:
        """The knots and values of each class's calibration curve."""
        step = self._get_model().find_step(Curves)
        return make_read_only(step.curves) if step else None

    @property
    def oob_decision_function_(self) -> NDArray:
        """Each row's probabilities from the members that held it out."""
        return make_read_only(self._get_record_field("oob_proba", "oob_score=True"))

    @property
    def oob_roc_auc_(self) -> float:
        """The ROC AUC of `oob_decision_function_`, averaged over classes."""
        return self._get_record_field("oob_roc_auc", "oob_score=True")

    def _get_record_field(self, name: str, requirement: str = "") -> Any:
        value = getattr(self._get_model().record, name)
        if value is None:
            raise AttributeError(f"This attribute requires a fit with {requirement}.")
        return value

    def _check_params(self) -> None:
        check_bagger_params(self)

    def _fit(self, training_set: TrainingSet) -> None:
        has_default_members = _is_default(self.estimator)
        if has_default_members and training_set.params:
            raise TypeError(
                "The default members take no fit parameters, and detect categories "
                f"themselves; got {list(training_set.params)}."
            )
        for name in training_set.params:
            if name.endswith(_OFFSET_PARAMETERS):
                raise ValueError(
                    f"{name} is not supported, because it would apply in fit but not "
                    "in predict_proba. Pass the exposure as a column of X."
                )
        encoder = self._make_encoder(training_set.table, by_default=has_default_members)
        if self.estimator is not None:
            check_column_parameters(
                self._get_estimator(),
                training_set.params,
                is_encoded=encoder is not None,
                is_constrained=bool(self.monotonic_cst),
            )
        (model,) = fit_ensembles(
            [make_ensemble_config(self, is_encoded=encoder is not None)],
            training_set,
            stack=False,
            encoder=encoder,
            monotonic_cst=self.monotonic_cst,
            random_state=self.random_state,
            verbose=self.verbose,
        )
        set_fitted_model(self, model, training_set)

    def _get_fitted_attribute(self, name: str) -> NDArray:
        model = self._get_model()
        (ensemble,) = model.ensembles
        importances = model.summary.importances if model.summary else None
        if (
            name == "feature_importances_"
            and importances is not None
            and (ensemble.encoding or hasattr(ensemble.members[0], name))
        ):
            return make_read_only(importances)
        return ensemble.get_mean_attribute(name)

    def _get_estimator(self) -> Any:
        return _resolve_estimator(self.estimator)

    def _corrects_rebalancing(self) -> bool:
        return self.calibration != "none"

    def _describe_rebalancing(self) -> str:
        return f"calibration={self.calibration!r}"

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse |= _is_default(self.estimator)
        tags.input_tags.allow_nan |= self.encoder not in ("auto", None)
        return tags


def make_ensemble_config(
    bagger: UnderBaggingCalibratedClassifier, *, is_encoded: bool
) -> EnsembleConfig:
    """Return the training configuration that a bagger's parameters specify."""
    has_default_members = _is_default(bagger.estimator)
    return EnsembleConfig(
        owner=bagger,
        estimator=None if has_default_members else bagger.estimator,
        member_params=(bagger.estimator or {}) if has_default_members else {},
        is_encoded=is_encoded,
        hold_out_requirement=_find_hold_out_requirement(bagger),
        n_members=bagger.n_estimators,
        sampling=bagger.sampling,
        sampling_strategy=bagger.sampling_strategy,
        sampler=bagger.sampler,
        calibration=bagger.calibration,
        oob_score=bagger.oob_score,
        n_jobs=bagger.n_jobs,
    )


def check_bagger_params(bagger: UnderBaggingCalibratedClassifier) -> None:
    """Raise for parameter values that are invalid whatever the data."""
    estimator = _resolve_estimator(bagger.estimator)
    if bagger.estimator is not None:
        check_learner(estimator)
        check_not_rebalanced(estimator)
    check_scalar(
        bagger.n_estimators, "n_estimators", Integral, min_val=1, max_val=_MAX_MEMBERS
    )
    if bagger.sampling not in _SAMPLING_OPTIONS:
        raise ValueError(
            f"sampling must be one of {_SAMPLING_OPTIONS}; got {bagger.sampling!r}."
        )
    if bagger.calibration not in _CALIBRATION_OPTIONS:
        raise ValueError(
            f"calibration must be one of {_CALIBRATION_OPTIONS}; got "
            f"{bagger.calibration!r}."
        )
    if get_tags(estimator).input_tags.pairwise:
        raise ValueError(
            "A precomputed kernel or distance matrix cannot be bagged. Pass the "
            "features as X, or use SampleWeightedClassifier."
        )
    if not (supports_proba(estimator) or hasattr(estimator, "decision_function")):
        raise TypeError(
            "estimator must have predict_proba or decision_function; got "
            f"{type(estimator).__name__}."
        )
    if bagger.sampler is not None:
        _check_sampler(bagger)
    requirement = _find_hold_out_requirement(bagger)
    if requirement and bagger.calibration != "oob":
        raise ValueError(
            f"{requirement} requires calibration='oob'; got {bagger.calibration!r}."
        )


def _check_sampler(bagger: UnderBaggingCalibratedClassifier) -> None:
    if bagger.sampling == "hard":
        raise ValueError("sampler must be None if sampling='hard'; both select rows.")
    if not hasattr(bagger.sampler, "fit_resample"):
        raise TypeError(f"sampler must have fit_resample; got {bagger.sampler!r}.")
    if bagger.sampling_strategy != 1:
        raise ValueError(
            "With a sampler, set sampling_strategy on the sampler; got "
            f"sampling_strategy={bagger.sampling_strategy!r} on the bagger."
        )


def _find_hold_out_requirement(bagger: UnderBaggingCalibratedClassifier) -> str | None:
    """Name the setting, if any, that requires held-out rows."""
    if not supports_proba(_resolve_estimator(bagger.estimator)):
        return "An estimator without predict_proba"
    if bagger.sampling == "hard":
        return "sampling='hard', whose sampling rate varies by row,"
    if bagger.oob_score:
        return "oob_score=True"
    if bagger.sampler is not None and bagger.calibration != "none":
        return "A sampler, whose selection of rows may depend on X,"
    return None


def _is_default(estimator: Any) -> bool:
    """Return whether the `estimator` parameter selects the default trees."""
    return estimator is None or isinstance(estimator, dict)


def _get_default_tree() -> Any:
    return DefaultTrees(0).estimator


def _resolve_estimator(estimator: Any) -> Any:
    """Return `estimator`, or the default estimator if it is None."""
    if _is_default(estimator):
        return _get_default_tree().set_params(**(estimator or {}))
    return estimator
