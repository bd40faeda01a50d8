"""Recall, precision, alert rate and cost as functions of the threshold."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..._data import check_row_count
from ..._decisions import Ranking, validate_costs
from ..._extras import import_optional
from ..scores import validate_scores
from .display import Display
from .drawing import (
    LEGEND_ABOVE_AXES,
    LITERAL_TEXT,
    MODEL_GID,
    draw_legend,
    get_next_style,
    get_or_create_axes,
)

_METRIC_STYLES: dict[str, dict[str, Any]] = {
    "Recall": {"ls": "solid"},
    "Precision": {"ls": "dashed"},
    "Alert rate": {"ls": "dotted"},
    "Cost, over that of flagging nothing": {"lw": 5, "alpha": 0.35},
}


class TradeoffDisplay(Display):
    """Recall, precision, alert rate and cost against the decision threshold.

    Colour identifies the model, and line style the metric. Create it with
    :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    thresholds : ndarray of shape (n_thresholds,)
        Each distinct score, from high to low. Rows at or above it are flagged.
    recall, precision, alert_rate : ndarray of shape (n_thresholds,)
        The metrics at each threshold.
    cost : ndarray of shape (n_thresholds,), default=None
        The mean cost of a row at each threshold.
    idle_cost : float, default=1.0
        The mean cost of flagging nothing. Costs are drawn as a fraction of it.
    least_cost : float, default=0.0
        Subtracted from `cost` and `idle_cost` first. With negative costs, it is the
        mean cost of perfect predictions.
    name : str, default=None
        The model's name in the legend.
    pos_label : label, default=None
        The class that is flagged.

    Attributes
    ----------
    lines_ : list of matplotlib lines
        Recall, precision, alert rate and, if there is one, cost.
    ax_, figure_
        The matplotlib axes and figure.
    """

    def __init__(
        self,
        thresholds: NDArray,
        recall: NDArray,
        precision: NDArray,
        alert_rate: NDArray,
        *,
        cost: NDArray | None = None,
        idle_cost: float = 1.0,
        least_cost: float = 0.0,
        name: str | None = None,
        pos_label: Any = None,
    ) -> None:
        self.thresholds = thresholds
        self.recall = recall
        self.precision = precision
        self.alert_rate = alert_rate
        self.cost = cost
        self.idle_cost = idle_cost
        self.least_cost = least_cost
        self.name = name
        self.pos_label = pos_label

    @classmethod
    def from_predictions(
        cls,
        y_true: ArrayLike,
        y_score: ArrayLike,
        *,
        pos_label: Any = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        costs: Any = None,
        X: Any = None,
        name: str | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the trade-off for predicted scores.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels.
        y_score : array-like of shape (n_samples,) or (n_samples, n_classes)
            Scores of `pos_label`, or of all classes in sorted order.
        pos_label : label, default=None
            The class to flag; None is the minority class.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.
        groups : array-like of shape (n_samples,), default=None
            Accepted for consistency with the other reports. It affects only
            confidence intervals, and this plot has none.
        costs : "balanced", dict or array-like, default=None
            As in :class:`MinimumCostClassifier`, for two classes. Adds a cost line.
        X : array-like or table, default=None
            The rows, for costs that are read from them.
        name : str, default=None
            The name in the legend.
        ax : matplotlib Axes, default=None
            The axes to draw on; pass another display's `ax_` to overlay models.
        **kwargs : dict
            Passed to matplotlib's `plot`.

        Returns
        -------
        TradeoffDisplay
            The display, already drawn.
        """
        target, positive_code, scores = validate_scores(
            y_true, y_score, pos_label, sample_weight
        )
        ranking = Ranking(scores, target.weights)
        points = ranking.compute_operating_points(target.codes == positive_code)
        display = cls(
            points.thresholds,
            points.recall,
            points.precision,
            points.alert_rate,
            name=name,
            pos_label=target.classes.tolist()[positive_code],
        )
        if costs is not None:
            if len(target.classes) > 2:
                raise ValueError(
                    f"costs requires binary y; got n_classes={len(target.classes)}."
                )
            if X is not None:
                check_row_count(X, len(scores))
            cost_model = validate_costs(costs, target.classes, target.prior)
            # The cost of each possible prediction, given each row's true class.
            row_costs = cost_model.compute_expected_costs(np.eye(2)[target.codes], X)
            unflagged_costs = row_costs[:, 1 - positive_code]
            display.idle_cost = np.average(unflagged_costs, weights=target.weights)
            cost_change = ranking.sum_above_thresholds(
                row_costs[:, positive_code] - unflagged_costs
            )
            display.cost = display.idle_cost + cost_change / target.totals.sum()
            if cost_model.matrix.min() < 0:
                display.least_cost = np.average(
                    row_costs.min(axis=1), weights=target.weights
                )
        return display.plot(ax, **kwargs)

    @staticmethod
    def _get_row_arguments(X: Any) -> dict[str, Any]:
        return {"X": X}

    def plot(self, ax: Any = None, *, name: str | None = None, **kwargs: Any) -> Self:
        """Draw the curves.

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
        ax = get_or_create_axes(ax, figsize=(7, 5))
        colour, _ = get_next_style(ax)
        curves = [self.recall, self.precision, self.alert_rate]
        if self.cost is not None:
            curves.append(
                (self.cost - self.least_cost) / (self.idle_cost - self.least_cost or 1)
            )
        # Omit the thresholds below the first one with full recall.
        visible = slice(self.recall.argmax() + 2)
        self.lines_ = []
        for values, style in zip(curves, _METRIC_STYLES.values(), strict=False):
            (line,) = ax.plot(
                self.thresholds[visible], values[visible], c=colour, **style
            )
            line.set(**{"drawstyle": "steps-post", **kwargs})
            self.lines_.append(line)
        label = self._get_legend_label(name)
        # Use a square marker: in the legend, line styles denote the metrics.
        swatch = {"c": self.lines_[0].get_color(), "ls": "", "marker": "s", "ms": 9}
        ax.plot([], [], label=label, gid=MODEL_GID, **swatch)

        if self.thresholds[-1] >= 0 and 0 < self.thresholds[0] <= 1:
            ax.set_xscale("log")
        ax.set_xlabel(f"Threshold{self._format_class_suffix('for')}", **LITERAL_TEXT)
        ax.set(ylabel="Fraction", ylim=(0, 1.05))
        line_class = import_optional("matplotlib.lines").Line2D
        metric_handles = [
            line_class([], [], c="0.3", label=metric, **style)
            for metric, style in _METRIC_STYLES.items()
        ][: len(curves)]
        draw_legend(ax, metric_handles, **LEGEND_ABOVE_AXES, ncols=2, handlelength=3.5)
        self.ax_ = ax
        self.figure_ = ax.figure
        return self
