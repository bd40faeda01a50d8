"""Fit members on their bags in parallel. A worker receives only its bags' rows."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed
from tqdm.auto import tqdm

from .._data import LazyRows, Target, estimate_row_size, make_target
from .._meta import (
    SEED_LIMIT,
    EstimatorFitter,
    FitInput,
    SeededCloner,
    apply_sampler,
    get_learners,
)
from .._splitting import FoldAssignment
from .adapters import EstimatorAdapter, get_adapter

# Bags are dispatched in batches of about this many values, which bounds memory and
# amortizes the cost of row selection and dispatch.
_BATCH_VALUE_COUNT = 2**21
_MIN_BATCHES_PER_WORKER = 10


class FittedMember(NamedTuple):
    """A member, the indices of its rows, and its row count for each class.

    `rows` is None if a sampler generated synthetic rows.
    """

    member: Any
    rows: NDArray | None
    class_counts: NDArray


class _Job(NamedTuple):
    member_index: int
    seed: int
    rows: NDArray


class MemberTrainer:
    """Fit members of one family on bags of the training rows.

    Parameters
    ----------
    adapter : EstimatorAdapter
        Creates and fits each member.
    fitter : EstimatorFitter
        Passes fit parameters to the adapter's estimator.
    fit_input : FitInput
        All training rows.
    target : Target
        Their labels.
    folds : FoldAssignment
        The fold that each member holds out.
    member_params : dict
        Parameters to set on each member after the adapter has created it.
    sampler : sampler or None
        Applied to each bag before the fit.
    n_jobs : int or None
        The number of workers.
    progress : tqdm
        Counts the members as they are dispatched.
    """

    def __init__(
        self,
        adapter: EstimatorAdapter,
        fitter: EstimatorFitter,
        fit_input: FitInput,
        *,
        target: Target,
        folds: FoldAssignment,
        member_params: dict[str, Any],
        sampler: Any,
        n_jobs: int | None,
        progress: tqdm,
    ) -> None:
        self._fit_input = fit_input
        self._folds = folds
        self._n_jobs = n_jobs
        self._progress = progress
        self._prefers_threads = all(
            get_adapter(learner).releases_gil
            for learner in get_learners(fitter.estimator)
        )
        n_threads = adapter.count_threads_per_worker(effective_n_jobs(n_jobs))
        self._worker = _Worker(
            adapter=adapter,
            fitter=fitter,
            cloner=SeededCloner(fitter.estimator, n_threads),
            member_params=member_params,
            sampler=None
            if sampler is None
            else SeededCloner(clone(sampler), n_threads),
            classes=target.classes,
            class_totals=target.totals,
            n_threads=n_threads,
        )

    def fit_members(
        self,
        members: range,
        draw_bag: Callable[[int, np.random.Generator], NDArray],
        rng: np.random.Generator,
    ) -> list[FittedMember]:
        """Fit the members with these indices, on the bags from ``draw_bag(fold)``."""
        seeds = rng.integers(SEED_LIMIT, size=len(members)).tolist()
        jobs = (
            _Job(index, seed, draw_bag(self._folds.get_member_folds(index), rng))
            for index, seed in zip(members, seeds, strict=True)
        )
        n_batches = _MIN_BATCHES_PER_WORKER * effective_n_jobs(self._n_jobs)
        batches = self._iter_batches(jobs, max_jobs=ceil(len(members) / n_batches))
        worker = self._worker
        tasks = (delayed(worker.fit_batch)(self._gather_bags(b), b) for b in batches)
        backend = "threads" if self._prefers_threads else None
        with worker.adapter.limit_process_threads(worker.n_threads):
            results = Parallel(self._n_jobs, prefer=backend)(tasks)
        return [member for batch in results for member in batch]

    def _iter_batches(
        self, jobs: Iterable[_Job], max_jobs: int
    ) -> Iterator[list[_Job]]:
        max_rows = _BATCH_VALUE_COUNT / estimate_row_size(self._fit_input.X)
        batch: list[_Job] = []
        for job in jobs:
            batch.append(job)
            self._progress.update()
            if len(batch) == max_jobs or len(batch) * len(job.rows) >= max_rows:
                yield batch
                batch = []
        if batch:
            yield batch

    def _gather_bags(self, jobs: list[_Job]) -> FitInput:
        """Return the concatenated bags of `jobs`."""
        rows = np.concatenate([job.rows for job in jobs])
        X = self._fit_input.X
        if not isinstance(X, LazyRows):
            return self._fit_input.take(rows)
        member_indices = np.repeat(
            [job.member_index for job in jobs], [len(job.rows) for job in jobs]
        )
        return self._fit_input.take(rows, X.take_for_members(rows, member_indices))


@dataclass(frozen=True)
class _Worker:
    """The state that is sent to a worker. Its size is independent of n_samples."""

    adapter: EstimatorAdapter
    fitter: EstimatorFitter
    cloner: SeededCloner
    member_params: dict[str, Any]
    sampler: SeededCloner | None
    classes: NDArray
    class_totals: NDArray
    n_threads: int | None

    def fit_batch(self, batch: FitInput, jobs: list[_Job]) -> list[FittedMember]:
        """Fit one member on each of the concatenated bags in `batch`."""
        if self.sampler is None:
            batch = replace(batch, X=self.adapter.prepare_input(batch.X))
        fitted: list[FittedMember] = []
        start = 0
        with self.adapter.limit_worker_threads(self.n_threads):
            for job in jobs:
                # Indices, since some libraries misread a table that is a sliced view.
                bag = batch.take(np.arange(start, start + len(job.rows)))
                # All members have the same parameters, so validate them only once.
                with config_context(skip_parameter_validation=bool(fitted) or None):
                    fitted.append(self._fit_member(bag, job))
                start += len(job.rows)
        return fitted

    def _fit_member(self, bag: FitInput, job: _Job) -> FittedMember:
        rows: NDArray | None = job.rows
        if self.sampler is not None:
            bag, kept = self._resample_bag(self.sampler.clone(job.seed ^ 1), bag)
            rows = None if kept is None else job.rows[np.unique(kept)]
        class_counts = np.bincount(bag.codes)
        if bag.weights is not None:
            # Weights with mean 1 in each class preserve the bag's class prior.
            scales = class_counts / np.bincount(bag.codes, bag.weights)
            bag = replace(bag, weights=bag.weights * scales[bag.codes])
        member = self.adapter.make_member(self.cloner, job.seed, job.member_index, bag)
        if self.member_params:
            member.set_params(**self.member_params)
        sampling_rates = class_counts / self.class_totals
        member = self.adapter.fit(member, bag, self.fitter, sampling_rates)
        return FittedMember(member, rows, class_counts)

    def _resample_bag(
        self, sampler: Any, bag: FitInput
    ) -> tuple[FitInput, NDArray | None]:
        """Return the sampler's output and, if it only selects rows, their indices."""
        X, y = apply_sampler(sampler, bag.X, self.classes[bag.codes])
        target = make_target(y, complete=False).align_classes(self.classes)
        target.check_all_classes_present("the sampler's output")
        kept = getattr(sampler, "sample_indices_", None)
        if kept is not None:
            bag = bag.take(kept, X)
        elif bag.weights is not None or bag.params:
            raise ValueError(
                f"{type(sampler).__name__} generates new rows, which have no "
                "sample_weight or other per-row parameters. Use a sampler that "
                "selects rows, or weights that are constant within each class."
            )
        else:
            bag = replace(bag, groups=None, split_groups=None)
        return replace(bag, X=self.adapter.prepare_input(X), codes=target.codes), kept
