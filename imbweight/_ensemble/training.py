"""Fit ensembles round by round, and calibrate them on the rows that they held out."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm.auto import tqdm

from .._calibration import CalibrationSample, Calibrator, OutOfBagScores
from .._data import Table, TrainingSet
from .._encoding import TableEncoder
from .._meta import make_fitter, report_non_numeric_columns
from .._model import (
    BaggingRecord,
    Ensemble,
    FittedModel,
    PeriodShift,
    Rule,
    get_member_sources,
)
from .._model.predictors import make_predictor
from .._splitting import N_FOLDS
from .._warnings import warn_at_caller
from .adapters import EstimatorAdapter, get_adapter
from .context import (
    EnsembleConfig,
    TrainingContext,
    make_context,
    make_member_input,
    map_constraints,
)
from .defaults import DEFAULT_TREES_MIN_CLASS_ROWS, DefaultTrees
from .out_of_bag import (
    OutOfBagScorer,
    blend_scores,
    combine_rounds,
    compute_errors,
    compute_mean_bag_sizes,
    draw_sample,
    make_rate_correction,
)
from .parallel_fit import MemberTrainer
from .sampling import MIN_MULTICLASS_ROWS, HardBags, UniformBags, compute_bag_sizes
from .summary import compute_permutation_importances, predict_out_of_bag, summarize_fit

# With a larger hard round, too few uniform members remain to average well on smooth
# problems.
_HARD_MEMBER_FRACTION = 0.4


class _TrainedEnsemble(NamedTuple):
    """An ensemble, and the intermediate results of its training.

    `sample` and `scores` are None if no rows were held out, and `held_out_means`, of
    shape (n_classes, n_samples), is None without `oob_score`.
    """

    ensemble: Ensemble
    bags: list[Any]
    calibrator: Calibrator
    shift: PeriodShift | None
    sample: CalibrationSample | None
    scores: OutOfBagScores | None
    held_out_means: NDArray | None
    importances: NDArray | None


def fit_ensembles(
    configs: list[EnsembleConfig],
    training_set: TrainingSet,
    *,
    stack: bool,
    encoder: TableEncoder | None,
    monotonic_cst: dict[Any, int] | None,
    random_state: int | np.random.RandomState | None,
    verbose: int,
) -> list[FittedModel]:
    """Fit ensembles that share their folds, encoding and calibration sample.

    Parameters
    ----------
    configs : list of EnsembleConfig
        One for each ensemble.
    training_set : TrainingSet
        The rows as the user passed them.
    stack : bool
        Whether to also fit the model that combines the ensembles.
    encoder : TableEncoder or None
        The unfitted encoder.
    monotonic_cst, random_state, verbose
        The parameters of the bagger or the stack.

    Returns
    -------
    list of FittedModel
        A model for each config and then, if `stack` is True, the combined model.
    """
    context = make_context(
        training_set,
        encoder=encoder,
        monotonic_cst=monotonic_cst,
        hold_out=all(config.calibration == "oob" for config in configs),
        allow_merging=all(config.sampler is None for config in configs),
        random_state=random_state,
    )
    results: list[_TrainedEnsemble] = []
    models = []
    n_members = sum(config.n_members for config in configs)
    with tqdm(total=n_members, unit="member", disable=not verbose) as progress:
        for config in configs:
            # The first ensemble draws the calibration sample, and the others reuse it.
            sample = results[0].sample if results else None
            results.append(_train_ensemble(config, context, sample, progress))
            models.append(_make_bagger_model(config, context, results[-1]))
    if stack:
        models.append(_make_stacked_model(context, results))
    return models


def _make_bagger_model(
    config: EnsembleConfig, context: TrainingContext, result: _TrainedEnsemble
) -> FittedModel:
    training_set = context.training_set
    calibrator = result.calibrator
    calibration = config.calibration
    if calibration != "oob":
        # These modes are defined by their formulas, which have no smoothing.
        calibrator = replace(calibrator, smoothing=0 * calibrator.smoothing)
    elif not context.folds.holds_out:
        calibration = "rate"
    steps, member_step = calibrator.make_bagger_steps(calibration)
    if result.shift is not None:
        steps.append(result.shift)

    bags = result.bags if config.sampler is None else None
    if bags is not None and training_set.source_indices is not None:
        bags = [training_set.source_indices[bag] for bag in bags]
    if bags is not None:
        bags = [bag.astype(np.min_scalar_type(bag.max())) for bag in bags]
    oob_proba = oob_roc_auc = None
    if result.held_out_means is not None:
        oob_proba, oob_roc_auc = predict_out_of_bag(
            steps, result.held_out_means, context
        )
    scores = [] if result.scores is None else [result.scores]
    return FittedModel(
        ensembles=[replace(result.ensemble, member_step=member_step)],
        steps=steps,
        rule=Rule(),
        minority_class=training_set.target.minority_class,
        summary=summarize_fit(
            context, calibrator, result.shift, result.sample, scores, result.importances
        ),
        record=BaggingRecord(
            calibration, calibrator.rates[0], bags, oob_proba, oob_roc_auc
        ),
    )


def _make_stacked_model(
    context: TrainingContext, results: list[_TrainedEnsemble]
) -> FittedModel:
    target = context.training_set.target
    sample = results[0].sample
    scores = [result.scores for result in results if result.scores is not None]
    calibrator = Calibrator.concatenate([result.calibrator for result in results])
    shift = None
    if sample is not None:
        calibrator, shift = _fit_calibration(calibrator, scores, sample, context)
    importances = None
    measured = [r.importances for r in results if r.importances is not None]
    if len(measured) == len(results):
        importances = calibrator.ensemble_weights @ np.array(measured)
    return FittedModel(
        ensembles=[result.ensemble for result in results],
        steps=calibrator.make_steps() + ([] if shift is None else [shift]),
        rule=Rule(),
        minority_class=target.minority_class,
        summary=summarize_fit(context, calibrator, shift, sample, scores, importances),
    )


def _fit_calibration(
    calibrator: Calibrator,
    scores: list[OutOfBagScores],
    sample: CalibrationSample,
    context: TrainingContext,
) -> tuple[Calibrator, PeriodShift | None]:
    """Return the fitted calibrator, and any correction by period that follows it."""
    prior = context.training_set.target.prior
    shift = None
    if context.periods is not None:
        shift, sample = context.periods.fit_shift(calibrator, scores, sample, prior)
    increasing = bool(context.constraints)
    return calibrator.fit(scores, sample, prior, increasing=increasing), shift


def _train_ensemble(
    config: EnsembleConfig,
    context: TrainingContext,
    sample: CalibrationSample | None,
    progress: tqdm,
) -> _TrainedEnsemble:
    """Fit a round of members on uniform bags, and any second round on hard bags."""
    target = context.training_set.target
    folds = context.folds
    if not folds.holds_out and config.hold_out_requirement:
        raise ValueError(
            f"{config.hold_out_requirement} requires out-of-bag rows, but too few can "
            "be held out. Two classes must each have two rows, in different groups."
        )
    rounds = _split_into_rounds(config, folds.holds_out, len(target.classes))
    adapter = (
        DefaultTrees(len(rounds[0]))
        if config.estimator is None
        else get_adapter(config.estimator)
    )
    encoding, scaling, X = make_member_input(config, adapter, context)
    sources = get_member_sources(encoding, scaling)
    if context.constraints:
        adapter.set_constraints(
            map_constraints(context.constraints, sources, scaling, X)
        )
    bags, trainer = _make_bags_and_trainer(config, adapter, context, X, progress)
    scorer = OutOfBagScorer(X, folds, config.n_jobs, context.has_dependent_rows)

    fitted = trainer.fit_members(rounds[0], bags.draw, context.rng)
    predictor = make_predictor([item.member for item in fitted])
    calibrator = make_rate_correction(predictor, fitted, X, target, config.n_members)
    scores = shift = None
    hard_weight = 0.0
    if folds.holds_out:
        bag_sizes = compute_mean_bag_sizes(fitted)
        if sample is None:
            sample = draw_sample(predictor, calibrator, scorer, bag_sizes, context)
        is_undersampled = bag_sizes < 0.9 * folds.n_eligible.mean(axis=0)
        scores, label_scores = scorer.score_sample(
            predictor, [item.rows for item in fitted], sample, is_undersampled
        )
        if len(rounds) > 1:
            periods = context.periods
            balanced = sample if periods is None else periods.balance_sample(sample)
            errors = compute_errors(label_scores, calibrator)
            hard_bags = HardBags(bags, balanced, errors)
            hard = trainer.fit_members(rounds[1], hard_bags.draw, context.rng)
            hard_scores, _ = scorer.score_sample(
                make_predictor([item.member for item in hard]),
                [item.rows for item in hard],
                sample,
                is_undersampled,
            )
            scores, hard_weight = combine_rounds(
                calibrator, [scores, hard_scores], balanced, target.prior
            )
            fitted += hard
            predictor = make_predictor([item.member for item in fitted])
            rates = compute_mean_bag_sizes(fitted) / target.totals
            calibrator = replace(calibrator, rates=rates[None])
        calibrator, shift = _fit_calibration(calibrator, [scores], sample, context)
    elif calibrator.margin_scales.any():
        raise ValueError(
            "An estimator whose predict_proba returns margins requires "
            "calibration='oob' and rows that can be held out; got "
            f"calibration={config.calibration!r}."
        )

    held_out_means = None
    if config.oob_score:
        means = [scorer.score_held_out(predictor, members) for members in rounds]
        held_out_means = blend_scores(means, hard_weight)
    ensemble = Ensemble(
        members=[item.member for item in fitted],
        encoding=encoding,
        scaling=scaling,
        baselines=predictor.compute_baselines(X, sources),
        n_uniform=len(rounds[0]) if len(rounds) > 1 else None,
        hard_weight=hard_weight,
        predictor=predictor,
    )
    importances = None
    if sample is not None:
        importances = compute_permutation_importances(
            ensemble, X, context, sample, shift
        )
    return _TrainedEnsemble(
        ensemble=ensemble,
        bags=[item.rows for item in fitted],
        calibrator=calibrator,
        shift=shift,
        sample=sample,
        scores=scores,
        held_out_means=held_out_means,
        importances=importances,
    )


def _split_into_rounds(
    config: EnsembleConfig, holds_out: bool, n_classes: int
) -> list[range]:
    """Return the indices of the uniform members, and those of any hard members."""
    n_members = config.n_members
    # The uniform round is a multiple of N_FOLDS, so that it holds out every fold. Where
    # possible, it leaves the hard round enough members to do so too.
    members_per_fold = min(
        round(n_members * (1 - _HARD_MEMBER_FRACTION) / N_FOLDS),
        n_members // N_FOLDS - 1,
    )
    n_uniform = min(N_FOLDS * max(members_per_fold, 1), n_members)
    has_hard_round = config.sampling == "hard"
    if config.sampling == "auto" and config.estimator is config.sampler is None:
        # With more classes, bags keep most rows, and a hard round raises the log loss.
        has_hard_round = (
            n_classes == 2 and holds_out and n_members - n_uniform >= N_FOLDS
        )
    if has_hard_round and n_uniform < n_members:
        return [range(n_uniform), range(n_uniform, n_members)]
    if has_hard_round:
        warn_at_caller(
            f"sampling='hard' needs more members than the first {N_FOLDS}, whose bags "
            f"are uniform, to have an effect; got n_estimators={n_members}."
        )
    return [range(n_members)]


def _make_bags_and_trainer(
    config: EnsembleConfig,
    adapter: EstimatorAdapter,
    context: TrainingContext,
    X: Any,
    progress: tqdm,
) -> tuple[UniformBags, MemberTrainer]:
    """Check that the members can be fitted on `X`; return their bags and trainer."""
    target = context.training_set.target
    sizes = context.folds.n_eligible
    if config.sampler is None:
        has_default_trees = config.estimator is None
        min_rows = (
            DEFAULT_TREES_MIN_CLASS_ROWS if has_default_trees else MIN_MULTICLASS_ROWS
        )
        sizes = compute_bag_sizes(
            config.sampling_strategy, target.classes, sizes, min_rows
        )
    adapter.check_size(config.n_members, int(sizes[0].sum()), len(target.classes))
    # An encoding has validated all rows already.
    if not (config.is_encoded and context.encoded):
        with report_non_numeric_columns(adapter.estimator, X):
            adapter.check_all_rows(X)

    # A sampler selects the rows itself, and may not accept weights.
    if context.periods is None or config.sampler is not None:
        bags = UniformBags(context.folds, sizes, target)
    else:
        bags = UniformBags(context.folds, sizes, context.periods.balance_target(target))
        if target.weights is None:
            bags.drop_constant_weights()
    if isinstance(adapter, DefaultTrees) and config.sampler is None:
        adapter.select_split_size(X, target.codes, bags, context.rng)
    member_set = replace(context.training_set, table=Table(X))
    fitter, fit_input = make_fitter(
        config.owner,
        adapter.estimator,
        member_set,
        bags.member_weights,
        context.split_groups,
    )
    trainer = MemberTrainer(
        adapter,
        fitter,
        fit_input,
        target=target,
        folds=context.folds,
        member_params=config.member_params,
        sampler=config.sampler,
        n_jobs=config.n_jobs,
        progress=progress,
    )
    return bags, trainer
