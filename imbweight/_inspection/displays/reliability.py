"""A reliability diagram for low-prevalence classes."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import beta
from sklearn.utils import check_scalar

from ..._data import encode_groups
from ..._extras import import_optional
from ..calibration_measures import compute_small_sample_factor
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


class ReliabilityDisplay(Display):
    """Observed against predicted risk, on log axes, with 95% binomial intervals.

    Bins hold about equal numbers of events, not equal ranges of probability, which
    would put nearly all rows of a minority class in the first. Create it with
    :meth:`from_estimator` or :meth:`from_predictions`.

    Parameters
    ----------
    prob_true, prob_pred : ndarray of shape (n_bins,)
        Each bin's observed and mean predicted risk.
    n_events, n_rows : ndarray of shape (n_bins,)
        Each bin's positive rows, and all its rows. With weights or groups, the
        numbers of independent, unweighted rows with the same variance.
    name : str, default=None
        The model's name in the legend.
    pos_label : label, default=None
        The class whose risk is shown.

    Attributes
    ----------
    interval_ : ndarray of shape (2, n_bins)
        The bounds of the exact (Clopper-Pearson) intervals.
    line_, errorbars_, ax_, figure_
        The matplotlib objects.
    """

    def __init__(
        self,
        prob_true: NDArray,
        prob_pred: NDArray,
        n_events: NDArray,
        n_rows: NDArray,
        *,
        name: str | None = None,
        pos_label: Any = None,
    ) -> None:
        self.prob_true = prob_true
        self.prob_pred = prob_pred
        self.n_events = n_events
        self.n_rows = n_rows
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
        n_bins: int = 10,
        min_events: int = 10,
        name: str | None = None,
        ax: Any = None,
        **kwargs: Any,
    ) -> Self:
        """Plot the reliability of predicted probabilities.

        Parameters
        ----------
        y_true : array-like of shape (n_samples,)
            The true labels.
        y_prob : array-like of shape (n_samples,) or (n_samples, n_classes)
            Probabilities of `pos_label`, or of all classes in sorted order.
        pos_label : label, default=None
            The class whose risk to show; None is the minority class.
        sample_weight : array-like of shape (n_samples,), default=None
            Row weights.
        groups : array-like of shape (n_samples,), default=None
            The entity that each row belongs to. The intervals then account for the
            correlation between the rows of one entity.
        n_bins : int, default=10
            The maximum number of bins.
        min_events : int, default=10
            The minimum number of positive rows in a bin.
        name : str, default=None
            The name in the legend.
        ax : matplotlib Axes, default=None
            The axes to draw on; pass another display's `ax_` to overlay models.
        **kwargs : dict
            Passed to matplotlib's `plot`.

        Returns
        -------
        ReliabilityDisplay
            The display, already drawn.
        """
        check_scalar(n_bins, "n_bins", Integral, min_val=1)
        check_scalar(min_events, "min_events", Integral, min_val=1)
        target, positive_code, risk = validate_risks(
            y_true, y_prob, pos_label, sample_weight
        )
        weights = np.ones(len(risk)) if target.weights is None else target.weights
        is_positive = (target.codes == positive_code) & (weights > 0)
        bins = _assign_bins(is_positive, risk, n_bins, min_events)
        totals = np.bincount(bins, weights)
        observed = np.bincount(bins, weights * is_positive) / totals
        n_rows = np.bincount(bins)
        n_events = np.bincount(bins, is_positive).astype(int)
        if target.weights is not None or groups is not None:
            # The effective sample size: binomial variance over the sandwich variance.
            residuals = weights * (is_positive - observed[bins])
            group_codes = encode_groups(groups, len(risk))
            sandwich_variance = _sum_squared_residuals(residuals, bins, group_codes)
            binomial_variance = observed * (1 - observed) * totals**2
            n_rows = np.divide(
                binomial_variance,
                sandwich_variance,
                out=n_events.astype(np.float64),
                where=sandwich_variance > 0,
            )
            n_events = observed * n_rows
        return cls(
            observed,
            np.bincount(bins, weights * risk) / totals,
            n_events,
            n_rows,
            name=name,
            pos_label=target.classes.tolist()[positive_code],
        ).plot(ax, **kwargs)

    def plot(self, ax: Any = None, *, name: str | None = None, **kwargs: Any) -> Self:
        """Draw the diagram.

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
        n_negatives = self.n_rows - self.n_events
        low = beta.ppf(0.025, self.n_events, n_negatives + 1)
        high = beta.ppf(0.975, self.n_events + 1, n_negatives)
        self.interval_ = np.array([np.nan_to_num(low), np.nan_to_num(high, nan=1)])
        colour, marker = get_next_style(ax)
        if not get_model_lines(ax):
            ax.set_xscale("log", subs=[2, 5])
            ax.set_yscale("log", subs=[2, 5])
            # Risks often span under two decades, which needs the minor ticks labelled.
            formatter = import_optional("matplotlib.ticker").LogFormatterSciNotation
            for axis in ax.xaxis, ax.yaxis:
                axis.set_minor_formatter(formatter(minor_thresholds=(2, 2)))
            # axline adds its two points to the data limits, so keep them near the data.
            start = self.prob_true[0]
            end = 1.01 * start
            ax.axline((start, start), (end, end), c="0.4", ls=":", label="Perfect")
        label = self._get_legend_label(name)
        (self.line_,) = ax.plot(
            self.prob_pred, self.prob_true, c=colour, marker=marker, label=label
        )
        self.line_.set(gid=MODEL_GID, **kwargs)
        self.errorbars_ = ax.vlines(
            self.prob_pred, *self.interval_, color=self.line_.get_color(), alpha=0.6
        )
        # There may be only one bin, so the intervals also set the x limits.
        bounds = self.interval_[self.interval_ > 0]
        ax.update_datalim(np.c_[bounds, bounds])
        ax.autoscale_view()
        ax.set_xlabel(
            f"Mean predicted risk{self._format_class_suffix('of')}", **LITERAL_TEXT
        )
        ax.set_ylabel("Observed risk, with 95% interval")
        draw_legend(ax, [], loc="upper left")
        self.ax_ = ax
        self.figure_ = ax.figure
        return self


def _sum_squared_residuals(
    residuals: NDArray, bins: NDArray, groups: NDArray | None
) -> NDArray:
    """Return each bin's sum of squares: the larger of by row and by group."""
    by_row = np.bincount(bins, residuals**2)
    if groups is None:
        return by_row
    n_groups = groups.max() + 1
    cells, cell_indices = np.unique(bins * n_groups + groups, return_inverse=True)
    cell_sums = np.bincount(cell_indices, residuals)
    by_group = np.bincount(cells // n_groups, cell_sums**2)
    return np.maximum(by_row, by_group * compute_small_sample_factor(n_groups))


def _assign_bins(
    is_positive: NDArray, risk: NDArray, n_bins: int, min_events: int
) -> NDArray:
    """Return each row's bin index, with equal event counts and ties kept together."""
    _, ranks = np.unique(risk, return_inverse=True)
    cumulative_events = np.cumsum(np.bincount(ranks, is_positive))
    total_events = cumulative_events[-1]
    events_per_bin = max(min_events, np.ceil(total_events / n_bins))
    upper_edges = []
    binned_events = 0
    while binned_events + events_per_bin <= total_events:
        last_rank = np.searchsorted(cumulative_events, binned_events + events_per_bin)
        binned_events = cumulative_events[last_rank]
        if total_events - binned_events < min_events:
            break
        # An edge on an event would bias the bin's rate upward, so use the midpoint
        # between that event and the next.
        next_rank = np.searchsorted(cumulative_events, binned_events, side="right")
        upper_edges.append((last_rank + next_rank - 1) // 2)
    return np.searchsorted(upper_edges, ranks)
