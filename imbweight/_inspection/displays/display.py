"""The base class of the displays."""

from typing import Any, Self

from numpy.typing import ArrayLike

from ..scores import predict_positive_scores


class Display:
    """Base class of the plots of one class's predicted risk."""

    name: str | None
    pos_label: Any
    from_predictions: Any

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike,
        *,
        pos_label: Any = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        name: str | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the plot for a fitted classifier.

        Parameters
        ----------
        estimator : classifier
            A fitted model with `predict_proba`.
        X, y : array-like
            Held-out rows and their labels.
        pos_label : label, default=None
            The class whose risk to show; None is the minority class of `y`.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.
        groups : array-like of shape (n_samples,), default=None
            The entity that each row belongs to, for a display with intervals.
        name : str, default=None
            The name in the legend; None is the estimator's class.
        **kwargs : dict
            Passed to :meth:`from_predictions`.

        Returns
        -------
        display
            The display, already drawn.
        """
        risk, label = predict_positive_scores(estimator, X, y, pos_label, sample_weight)
        name = type(estimator).__name__ if name is None else name
        kwargs |= {"groups": groups} | cls._get_row_arguments(X)
        return cls.from_predictions(
            y, risk, pos_label=label, sample_weight=sample_weight, name=name, **kwargs
        )

    @staticmethod
    def _get_row_arguments(X: Any) -> dict[str, Any]:
        """Return the keyword arguments of `from_predictions` that depend on `X`."""
        return {}

    def _get_legend_label(self, name: str | None) -> str:
        if name is None:
            name = self.name
        return "Classifier" if name is None else str(name)

    def _format_class_suffix(self, preposition: str) -> str:
        if self.pos_label is None:
            return ""
        return f" {preposition} class {self.pos_label}"
