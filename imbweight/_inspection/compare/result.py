"""The result of `compare`, as tables and a plot."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from ..._data import Target
from ..displays.drawing import (
    COLOURS,
    LEGEND_ABOVE_AXES,
    LITERAL_TEXT,
    MARKERS,
    MODEL_GID,
    draw_legend,
    get_or_create_axes,
)
from .candidates import AS_GIVEN, BASELINE, CandidateKey
from .fold_metrics import FoldResult, compute_class_metrics

_TEST_METRICS = [
    "average_precision",
    "roc_auc",
    "balanced_accuracy",
    "macro_f1",
    "geometric_mean",
    "log_loss",
]
_FIT_METRICS = ["weight_ratio", "fit_time"]
_METRICS = ["score", *_TEST_METRICS, *_FIT_METRICS]
_DIFFERENCE_COLUMNS = ["difference", "difference_low", "difference_high"]
_CLASS_METRICS = ["precision", "recall", "f1"]
_CONFUSION_COUNTS = ["tn", "fp", "fn", "tp"]


class HeldOut(NamedTuple):
    """One setting's predictions for the test rows of all folds."""

    y_true: NDArray
    proba: NDArray
    groups: NDArray | None
    rows: NDArray


class Comparison:
    """Cross-validated scores of models and settings, as :func:`compare` returns them.

    Attributes
    ----------
    folds : DataFrame
        Every metric, for each model, setting and fold.
    classes : ndarray of shape (n_classes,)
        The class labels.
    score_name : str
        The name of the main score.
    """

    def __init__(
        self,
        results: dict[tuple[Hashable, str, int], FoldResult],
        target: Target,
        groups: NDArray | None,
        splits: list[tuple[NDArray, NDArray]],
        score_name: str,
    ) -> None:
        self.classes = target.classes
        self.score_name = score_name
        self.folds = _make_table(
            results, ["model", "setting", "fold"], [*_METRICS, "error"]
        )
        self._minority_class = target.minority_class
        self._test_train_ratio = np.mean(
            [len(test) / len(train) for train, test in splits]
        )
        self._test_indices = np.concatenate([test for _, test in splits])
        self._y_true = target.classes[target.codes[self._test_indices]]
        self._groups = None if groups is None else groups[self._test_indices]
        if groups is None and np.bincount(self._test_indices).max() > 1:
            # Repeated predictions for one row are not independent observations.
            self._groups = self._test_indices
        self._results: dict[CandidateKey, list[FoldResult]] = {}
        for (model, setting, _), result in results.items():
            self._results.setdefault((model, setting), []).append(result)

    def summary(self, baseline: Any = None) -> pd.DataFrame:
        """Tabulate the mean scores over the folds.

        Parameters
        ----------
        baseline : model name or (model name, setting), default=None
            The reference for `difference`. A name means that model without
            rebalancing, or as given. None compares each model with itself
            without rebalancing.

        Returns
        -------
        DataFrame
            A row for each model and setting. ``difference`` is ``score`` minus that
            of the baseline, and ``difference_low`` to ``difference_high`` is its 95%
            interval, widened for the overlap of training folds (Nadeau and Bengio,
            2003). With one split, it comes from a jackknife over the test rows or
            groups. ``average_precision`` and ``predicted_over_observed`` are those
            of the smallest class.
        """
        rows = {}
        for (model, setting), results in self._results.items():
            errors = [result["error"] for result in results if "error" in result]
            if errors:
                rows[model, setting] = {"error": errors[0]}
                continue
            row = {name: _average_metric(results, name) for name in _METRICS}
            n_observed = sum(
                result["confusion"][self._minority_class].sum() for result in results
            )
            n_predicted = _get_metric(results, "predicted_events").sum()
            row["predicted_over_observed"] = n_predicted / (n_observed or np.nan)
            baseline_key = self._get_baseline_key(model, baseline)
            if baseline_key in self._results:
                row |= self._compute_interval(results, self._results[baseline_key])
            rows[model, setting] = row
        columns = [
            "score",
            *_DIFFERENCE_COLUMNS,
            *_TEST_METRICS,
            "predicted_over_observed",
            *_FIT_METRICS,
            "error",
        ]
        return _make_table(rows, ["model", "setting"], columns)

    def per_class(self) -> pd.DataFrame:
        """Tabulate each class's metrics and confusion counts, over all folds.

        Returns
        -------
        DataFrame
            A row for each model, setting and class, with ``precision``, ``recall``,
            ``f1``, ``support``, ``tn``, ``fp``, ``fn`` and ``tp``. The rows
            "macro avg" and "weighted avg" average the first three. Settings that
            failed are left out.
        """
        columns = [*_CLASS_METRICS, "support", *_CONFUSION_COUNTS]
        rows = {}
        for key, results in self._results.items():
            if any("error" in result for result in results):
                continue
            confusion = np.sum([result["confusion"] for result in results], axis=0)
            support = confusion.sum(axis=1)
            tp = np.diag(confusion)
            fp = confusion.sum(axis=0) - tp
            fn = support - tp
            tn = support.sum() - tp - fp - fn
            metrics = compute_class_metrics(confusion)
            class_rows = zip(*metrics, support, tn, fp, fn, tp, strict=True)
            for label, values in zip(self.classes.tolist(), class_rows, strict=True):
                rows[*key, label] = dict(zip(columns, values, strict=True))
            for name, weights in ("macro avg", None), ("weighted avg", support):
                means = np.average(metrics, axis=1, weights=weights)
                row = dict(zip(_CLASS_METRICS, means, strict=True))
                rows[*key, name] = row | {"support": support.sum()}
        table = _make_table(rows, ["model", "setting", "class"], columns)
        return table.astype(dict.fromkeys(_CONFUSION_COUNTS, "Int64"))

    def held_out(self, model: Any) -> HeldOut:
        """Return one setting's held-out predictions, for a report or a display.

        Parameters
        ----------
        model : model name or (model name, setting)
            A name means that model without rebalancing, or as given.

        Returns
        -------
        named tuple
            For the test rows of all folds: ``y_true``; ``proba``, with a column for
            each of `classes`; ``groups``, as codes, or None if the rows are
            independent; and ``rows``, their indices in `X`.
        """
        key = self._resolve_key(model, "model")
        results = self._results[key]
        for result in results:
            if "proba" not in result:
                reason = result.get("error", "it has no predict_proba.")
                raise ValueError(f"{key} has no held-out probabilities: {reason}")
        proba = np.concatenate([result["proba"] for result in results])
        return HeldOut(self._y_true, proba, self._groups, self._test_indices)

    def plot(self, baseline: Any = None, ax: Any = None) -> Any:
        """Draw each setting's difference from its baseline, with the 95% interval.

        Parameters
        ----------
        baseline : model name or (model name, setting), default=None
            The reference for the differences. A name means that model without
            rebalancing, or as given. None compares each model with itself
            without rebalancing.
        ax : matplotlib Axes, default=None
            The axes to draw on. None creates a figure.

        Returns
        -------
        matplotlib Axes
            Filled markers are the differences whose interval excludes zero.
            Without `baseline`, models scored as given are not drawn, unless no
            setting has a baseline: the plot then shows the scores themselves.
        """
        table = self.summary(baseline)[_DIFFERENCE_COLUMNS].dropna(subset="difference")
        table = table[
            [key != self._get_baseline_key(key[0], baseline) for key in table.index]
        ]
        shows_differences = len(table) > 0
        if shows_differences:
            baseline_name = "no weighting" if baseline is None else baseline
            x_label = (
                f"Change in {self.score_name} from {baseline_name}\n"
                "(95% interval; hollow markers are within noise)"
            )
        else:
            intervals = {
                key: self._compute_interval(results)
                for key, results in self._results.items()
            }
            table = _make_table(intervals, ["model", "setting"], _DIFFERENCE_COLUMNS)
            x_label = f"Score: {self.score_name} (95% interval)"
        return _plot_intervals(table, x_label, shows_differences, ax)

    def __repr__(self) -> str:
        summary = self.summary()
        table = summary[["score"]].map("{:.3f}".format)
        table["change (95% interval)"] = [
            _format_difference(setting, row) for (_, setting), row in summary.iterrows()
        ]
        table["log loss"] = summary["log_loss"].map("{:.3f}".format)
        table["pred/obs"] = summary["predicted_over_observed"].map("{:.2f}".format)
        return (
            f"Score: {self.score_name}. * marks a change beyond noise.\n"
            + table.replace("nan", "").to_string()
        )

    def _get_baseline_key(self, model: Hashable, baseline: Any) -> CandidateKey:
        if baseline is None:
            return model, BASELINE
        return self._resolve_key(baseline, "baseline")

    def _resolve_key(self, value: Any, parameter_name: str) -> CandidateKey:
        for key in (value, BASELINE), (value, AS_GIVEN), value:
            if key in self._results:
                return key
        raise ValueError(
            f"{parameter_name} must be a model's name, or a pair of model and setting, "
            f"among {list(self._results)}; got {value!r}."
        )

    def _compute_interval(
        self,
        results: list[FoldResult],
        baseline_results: list[FoldResult] | None = None,
    ) -> dict[str, float]:
        """Return the mean score, minus the baseline's, with its 95% interval."""

        def compute_differences(name: str) -> NDArray:
            values = _get_metric(results, name)
            if baseline_results is None:
                return values
            return values - _get_metric(baseline_results, name)

        fold_differences = compute_differences("score")
        fold_differences = fold_differences[~np.isnan(fold_differences)]
        mean = fold_differences.mean() if len(fold_differences) else np.nan

        is_jackknife = len(results) == 1
        samples = compute_differences("jackknife") if is_jackknife else fold_differences
        n_samples = samples.size
        half_width = np.nan
        if n_samples > 1:
            if is_jackknife:
                variance_factor = (n_samples - 1) ** 2 / n_samples
            else:  # The corrected resampled t-test of Nadeau and Bengio (2003).
                variance_factor = 1 / n_samples + self._test_train_ratio
            standard_error = np.sqrt(variance_factor * samples.var(ddof=1))
            half_width = stats.t.ppf(0.975, n_samples - 1) * standard_error
        interval = mean, mean - half_width, mean + half_width
        return dict(zip(_DIFFERENCE_COLUMNS, interval, strict=True))


def _plot_intervals(
    table: pd.DataFrame, x_label: str, shows_differences: bool, ax: Any
) -> Any:
    """Draw an interval for each row of `table`, grouped by setting."""
    models = list(table.index.unique("model"))
    settings = list(table.index.unique("setting"))
    height = 1.6 + len(settings) * (0.15 + 0.1 * len(models))
    ax = get_or_create_axes(ax, figsize=(7, height))
    if shows_differences:
        ax.axvline(0, color="0.4", linewidth=1)
    for index, model in enumerate(models):
        rows = table[table.index.get_level_values("model") == model]
        mean, low, high = rows.to_numpy().T
        y_offset = 0.7 * ((index + 0.5) / len(models) - 0.5)
        y = np.array([settings.index(setting) for _, setting in rows.index]) + y_offset
        color = COLOURS[index % len(COLOURS)]
        style = {
            "color": color,
            "marker": MARKERS[index % len(MARKERS)],
            "linestyle": "",
            "markersize": 5,
        }
        is_filled = (low > 0) | (high < 0) | (not shows_differences)
        ax.hlines(y, low, high, color=color)
        ax.plot(mean[~is_filled], y[~is_filled], markerfacecolor="white", **style)
        ax.plot(mean[is_filled], y[is_filled], label=str(model), gid=MODEL_GID, **style)
    ax.set_yticks(range(len(settings)), settings, **LITERAL_TEXT)
    ax.set(ylim=(len(settings) - 0.5, -0.5), ylabel="Setting")
    ax.set_xlabel(x_label, **LITERAL_TEXT)
    draw_legend(ax, [], **LEGEND_ABOVE_AXES, ncols=min(len(models), 3))
    return ax


def _format_difference(setting: str, row: pd.Series) -> str:
    if isinstance(row["error"], str):
        return "failed: " + row["error"].partition(":")[0]
    mean, low, high = row[_DIFFERENCE_COLUMNS]
    if setting == BASELINE or np.isnan(mean):
        return ""
    marker = "*" if low > 0 or high < 0 else " "
    return f"{mean:+.3f} ({low:+.3f}, {high:+.3f}){marker}"


def _get_metric(results: list[FoldResult], name: str) -> NDArray:
    return np.array([result.get(name, np.nan) for result in results], dtype=float)


def _average_metric(results: list[FoldResult], name: str) -> float:
    """Return a metric's mean over the folds in which it is defined."""
    values = _get_metric(results, name)
    values = values[~np.isnan(values)]
    return values.mean() if len(values) else np.nan


def _make_table(
    rows: dict[Any, Any], level_names: list[str], columns: list[str]
) -> pd.DataFrame:
    # With levels in order of appearance the index is sorted, so lookups do not warn.
    levels = []
    codes = []
    for level in range(len(level_names)):
        label_codes: dict[Hashable, int] = {}
        codes.append(
            [label_codes.setdefault(key[level], len(label_codes)) for key in rows]
        )
        levels.append(pd.Index(list(label_codes), tupleize_cols=False))
    index = pd.MultiIndex(levels, codes, names=level_names)
    return pd.DataFrame(list(rows.values()), index=index, columns=columns)
