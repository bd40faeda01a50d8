"""Decision curve analysis: net benefit against the risk threshold."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._decisions import Ranking
from ..scores import validate_risks
from .display import Display
from .drawing import (
    LITERAL_TEXT,
    MODEL_GID,
    draw_legend,
    get_model_lines,
    get_next_style,
    get_or_create_axes,
)


class DecisionCurveDisplay(Display):
    """Net benefit against the threshold, beside treating all rows and treating none.

    A threshold ``t`` implies that a false positive costs ``t / (1 - t)`` of a true
    positive's benefit. Net benefit is the true positives minus the false positives at
    that weight, per row (Vickers and Elkin, 2006). Create the display with
    :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    thresholds : ndarray of shape (n_thresholds,)
        Rows with this risk or more are treated.
    net_benefit : ndarray of shape (n_thresholds,)
        The model's net benefit at each threshold.
    prevalence : float
        The fraction of positive rows.
    name : str, default=None
        The model's name in the legend.
    pos_label : label, default=None
        The class that is treated.

    Attributes
    ----------
    line_, ax_, figure_
        The matplotlib objects.
    """

    def __init__(
        self,
        thresholds: NDArray,
        net_benefit: NDArray,
        prevalence: float,
        *,
        name: str | None = None,
        pos_label: Any = None,
    ) -> None:
        self.thresholds = thresholds
        self.net_benefit = net_benefit
        self.prevalence = prevalence
        self.name = name
        self.pos_label = pos_label

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_prob: ArrayLike,
        *,
        pos_label: Any = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        thresholds: ArrayLike | None = None,
        name: str | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the net benefit of predicted probabilities.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels.
        y_prob : array-like of shape (n_samples,) or (n_samples, n_classes)
            Probabilities of `pos_label`, or of all classes in sorted order.
        pos_label : label, default=None
            The class to treat; None is the minority class.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.
        groups : array-like of shape (n_samples,), default=None
            Accepted for consistency with the other reports. It affects only
            confidence intervals, and this plot has none.
        thresholds : array-like, default=None
            Risks in [0, 1). None is 200 of them, up to eight times the odds of the
            prevalence, so that models on the same rows share them.
        name : str, default=None
            The name in the legend.
        ax : matplotlib Axes, default=None
            The axes to draw on; pass another display's `ax_` to overlay models.
        **kwargs : dict
            Passed to matplotlib's `plot`.

        Returns
        -------
        DecisionCurveDisplay
            The display, already drawn.
        """
        target, positive_code, risk = validate_risks(
            y_true, y_prob, pos_label, sample_weight
        )
        prevalence = float(target.prior[positive_code])
        if thresholds is None:
            thresholds = np.linspace(0, 8 * prevalence / (1 + 7 * prevalence), 200)
        thresholds = np.sort(np.asarray(thresholds, dtype=np.float64), axis=None)
        if not (len(thresholds) and thresholds[0] >= 0 and thresholds[-1] < 1):
            raise ValueError(
                f"thresholds must be one or more values in [0, 1); got {thresholds}."
            )
        ranking = Ranking(risk, target.weights)
        points = ranking.compute_operating_points(target.codes == positive_code)
        # Index 0 is the operating point at which no row is flagged.
        indices = np.searchsorted(-points.thresholds, -thresholds, side="right")
        total_weight = target.totals.sum()
        true_positives = np.r_[0, points.true_positives][indices] / total_weight
        false_positives = np.r_[0, points.false_positives][indices] / total_weight
        return cls(
            thresholds,
            true_positives - false_positives * thresholds / (1 - thresholds),
            prevalence,
            name=name,
            pos_label=target.classes.tolist()[positive_code],
        ).plot(ax, **kwargs)

    def plot(self, ax: Any = None, *, name: str | None = None, **kwargs: Any) -> Self:
        """Draw the curve.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            The axes to draw on; None creates a figure.
        name : str, default=None
            Replaces the display's name in the legend.
        **kwargs : dict
            Passed to matplotlib's `plot`.

        Returns
        -------
        self
            The display.
        """
        ax = get_or_create_axes(ax)
        thresholds = self.thresholds
        if not get_model_lines(ax):
            treat_all = (self.prevalence - thresholds) / (1 - thresholds)
            ax.plot(thresholds, treat_all, c="0.4", ls="--", label="Treat all")
            ax.axhline(0, c="0.4", ls=":", label="Treat none")
            # The "Treat all" line diverges to -inf, so fix the y limits.
            ax.set_ylim(-0.2 * self.prevalence, 1.1 * self.prevalence)
        colour, _ = get_next_style(ax)
        (self.line_,) = ax.plot(
            thresholds, self.net_benefit, c=colour, label=self._get_legend_label(name)
        )
        self.line_.set(gid=MODEL_GID, **kwargs)
        ax.set_xlabel(
            f"Threshold risk{self._format_class_suffix('of')}", **LITERAL_TEXT
        )
        ax.set_ylabel("Net benefit")
        draw_legend(ax, [], loc="upper right")
        self.ax_ = ax
        self.figure_ = ax.figure
        return self
