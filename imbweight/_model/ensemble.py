"""Fitted members, with the preprocessing and the weights that average them."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import add, mul
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from .._data import Container, count_rows
from .._encoding import Encoding, Scaling
from .._serialization import Serializable, serialize
from .attribution import Attribution
from .predictors import Explainer, make_predictor, restore_members, save_members
from .steps import Step


@dataclass
class Ensemble(Serializable, saved_name="ensemble"):
    """The weighted mean of one or two rounds of members.

    Trees, XGBoost models and logistic regressions are saved as plain data, so that they
    load under other versions of their libraries.

    Attributes
    ----------
    members : list of classifiers
    encoding : Encoding or None
        None if the members take X unchanged.
    scaling : Scaling or None
        Applied to the encoded features.
    baselines : ndarray or None
        Synthetic rows of the members' input, against which rows are explained.
    n_uniform : int or None
        The number of members in the first round, if a hard round follows.
    hard_weight : float
        The weight of the hard round.
    member_step : Step or None
        Applied to each member's scores before the mean.
    predictor : Predictor
        Built from `members` if not given.
    """

    members: list[Any]
    encoding: Encoding | None = None
    scaling: Scaling | None = None
    baselines: NDArray | None = None
    n_uniform: int | None = None
    hard_weight: float = 0.0
    member_step: Step | None = None
    predictor: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.predictor is None:
            self.members = restore_members(self.members)
            self.predictor = make_predictor(self.members)

    @cached_property
    def _plain_data(self) -> dict[str, Any]:
        members = serialize(save_members(self.predictor))
        return super()._plain_data | {"members": members}

    @property
    def rounds(self) -> list[tuple[slice, float]]:
        """Each group of members that is averaged together, and its weight."""
        n_members = len(self.members)
        if self.member_step is not None:
            return [(slice(i, i + 1), 1 / n_members) for i in range(n_members)]
        if self.n_uniform is None or n_members <= self.n_uniform:
            return [(slice(None), 1.0)]
        return [
            (slice(self.n_uniform), 1 - self.hard_weight),
            (slice(self.n_uniform, None), self.hard_weight),
        ]

    def predict_mean(self, X: Container, encoded: NDArray | None = None) -> NDArray:
        """Return the mean scores of the members.

        Parameters
        ----------
        X : array-like, sparse matrix or table
        encoded : ndarray or None, default=None
            ``encoding.transform(X)``, if it has been computed already.

        Returns
        -------
        ndarray of shape (n_classes, n_rows)
        """
        features = self.predictor.prepare_input(self._transform_input(X, encoded))
        selections, weights = zip(*self.rounds, strict=True)
        if self.member_step is None:
            means = self.predictor.predict_means(features, selections)
            scores: Iterable[NDArray] = (mean.T for mean in means)
        else:
            # Each member is a round, so this holds one of them in memory at a time.
            scores = (
                self.member_step.apply(self.predictor.predict_mean(features, member).T)
                for member in selections
            )
        return reduce(add, map(mul, weights, scores, strict=True))

    def make_explainer(self, background: Container | None) -> Explainer | None:
        """Return a function from rows to the attribution of `predict_mean`, by column.

        None means that only the model-agnostic explainer applies. If the members need
        baselines and have none, these are computed from `background`.
        """
        if self.member_step is not None:
            return None
        predictor = self.predictor
        baselines = self.baselines
        if baselines is None and predictor.needs_baselines:
            check_background(background)
            baselines = predictor.compute_baselines(
                self._transform_input(background), None
            )
        explainers = [
            (predictor.make_explainer(selection, baselines), weight)
            for selection, weight in self.rounds
        ]
        if not all(explainer for explainer, _ in explainers):
            return None

        def explain_rows(X: Container) -> Attribution:
            features = self._transform_input(X)
            parts = (explainer(features) * weight for explainer, weight in explainers)
            mean = reduce(add, parts)
            if self.encoding is not None:
                mean = mean.map_features(self._column_weights)
            return replace(mean, is_vote=predictor.explains_votes)

        return explain_rows

    def export(self, rows: Any) -> str:
        """Add `predict_mean`, transposed, to the ONNX graph of `rows`."""
        graph = rows.graph
        for transformer in self.encoding, self.scaling:
            if transformer is not None:
                rows = transformer.export(rows)
        terms = []
        for selection, weight in self.rounds:
            scores = self.predictor.export(selection, rows)
            if self.member_step is not None:
                scores = self.member_step.export(graph, scores)
            terms.append(graph.Mul(scores, float(weight)))
        return graph.Sum(*terms)

    def get_mean_attribute(self, name: str) -> NDArray:
        """Return the members' mean of a fitted attribute; importances are by column."""
        mean: Any = sum(
            weight
            * np.mean([getattr(m, name) for m in self.members[selection]], axis=0)
            for selection, weight in self.rounds
        )
        if name == "feature_importances_" and self.encoding is not None:
            return mean @ self._column_weights
        return mean

    def _transform_input(
        self, X: Container, encoded: NDArray | None = None
    ) -> Container:
        """Return the input of the members."""
        if self.encoding is None:
            return X
        if encoded is None:
            encoded = self.encoding.transform(X)
        return encoded if self.scaling is None else self.scaling.transform(encoded)

    @cached_property
    def _column_weights(self: Any) -> csr_array:
        sources: Any = get_member_sources(self.encoding, self.scaling)
        return make_column_weights(sources, len(self.encoding.parsers))


def make_column_weights(sources: list[tuple[int, ...]], n_columns: int) -> csr_array:
    """Return an (n_features, n_columns) matrix that splits each feature equally."""
    sizes = np.array([len(source) for source in sources])
    indptr = np.r_[0, np.cumsum(sizes)]
    weights = (1 / sizes).repeat(sizes)
    return csr_array(
        (weights, np.concatenate(sources), indptr), (len(sizes), n_columns)
    )


def get_member_sources(
    encoding: Encoding | None, scaling: Scaling | None
) -> list[tuple[int, ...]] | None:
    """Return the source columns of each of the members' features, if X is encoded."""
    if encoding is None:
        return None
    if scaling is None:
        return encoding.sources
    return [encoding.sources[index] for index in scaling.sources]


def check_background(background: Container | None) -> None:
    """Raise unless `background` has rows."""
    if background is None or not count_rows(background):
        raise ValueError(
            "background must have rows to compare with, since this model stores none; "
            f"got {'None' if background is None else '0 rows'}. Pass a sample of the "
            "training rows as background=."
        )
