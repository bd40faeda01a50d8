"""Summarize a fitted bagger or stack for a model review."""

from collections.abc import Hashable
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._data import CATEGORY
from .._encoding import MISSING, ColumnProfiles, Encoding, get_fitted_encoding
from .._model import TrainingSummary, find_bagger, get_layers

_LEAKAGE_NOTE = "alone predicts the label almost perfectly"
_COLUMNS_HEADING = "Columns, by their importance on held-out rows"
_INFERENCES_HEADING = "Inferences, and the arguments that override them"
_NO_COLUMNS_NOTE = (
    "Columns: not summarized, because X was a sparse matrix, documents or other rows "
    "without dense columns."
)
_COLUMN_FIELDS = ["kind", "gaps", "levels", "importance", "constraint", "note"]
_MAX_LISTED_COLUMNS = 5
_FIELD_FORMATS = {
    "gaps": "{:.1%}",
    "levels": "{:,.0f}",
    "importance": "{:.3f}",
    "constraint": "{:+.0f}",
}


@dataclass(frozen=True, repr=False)
class Description:
    """The result of :func:`describe`. It renders as text, and as HTML in a notebook.

    Attributes
    ----------
    held_out_by : str
        The unit of the hold-out: rows, duplicates, groups or time.
    n_rows, n_events : int
        The numbers of training rows and of minority class rows, without duplicates.
    label : label
        The minority class.
    scores : DataFrame
        Its held-out ``roc_auc``, ``average_precision`` and ``relative_log_loss``, with
        the columns ``value``, ``low`` and ``high``: a 95% interval.
    columns : DataFrame
        For each column: its ``kind``, its fraction of missing values (``gaps``), its
        number of categories (``levels``), its held-out ``importance``, any monotonic
        ``constraint``, and a ``note``. Empty if X was sparse or had no columns.
    combinations : list of str
        The crosses, ratios and differences that were selected as features.
    inferences : DataFrame
        What `fit` inferred about the time, duplicates, counts and column kinds: each
        ``finding``, and the argument that would ``override`` it.
    """

    held_out_by: str
    n_rows: int
    n_events: int
    label: Any
    scores: Any
    columns: Any
    combinations: list[str]
    inferences: Any

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{heading}\n{table.to_string()}" if table is not None else heading
            for heading, table in self._format_sections()
        )

    def _repr_html_(self) -> str:
        # The CSS classes stop MathJax from rendering dollar signs as formulas.
        sections = (
            f"<p>{escape(heading)}</p>{'' if table is None else table.to_html()}"
            for heading, table in self._format_sections()
        )
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(sections)}</div>'

    def _format_sections(self) -> list[tuple[str, Any]]:
        """Return each heading, with its DataFrame or None."""
        columns = self.columns.sort_values("importance", ascending=False, kind="stable")
        for name, template in _FIELD_FORMATS.items():
            columns[name] = columns[name].map(template.format, na_action="ignore")
        columns = columns.astype(object).where(columns.notna(), "")
        columns = columns.loc[:, (columns != "").any()]
        overview = (
            f"{self.n_rows:,} rows, of which {self.n_events:,} are of class "
            f"{self.label!r}. Held out: {self.held_out_by}."
        )
        return [
            (overview, None),
            ("Held-out scores, with 95% intervals", self.scores.round(3)),
            (_COLUMNS_HEADING, columns) if len(columns) else (_NO_COLUMNS_NOTE, None),
            (f"Combinations: {'; '.join(self.combinations) or 'none'}", None),
            *([(_INFERENCES_HEADING, self.inferences)] if len(self.inferences) else []),
        ]


def describe(model: Any) -> Description:
    """Summarize a fitted model, from the statistics that `fit` stored.

    Parameters
    ----------
    model : classifier
        A fitted bagger or stack, alone or inside any wrappers, pipeline or search.

    Returns
    -------
    Description
        With the tables ``scores``, ``columns`` and ``inferences``. The first two are
        those of the bagger or the stack: before any prior shift, and for its input
        columns.

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from imbweight import UnderBaggingCalibratedClassifier
    >>> X, y = make_classification(2000, 4, weights=[0.9], random_state=0)
    >>> model = UnderBaggingCalibratedClassifier(random_state=0).fit(X, y)
    >>> describe(model).scores.columns.tolist()
    ['value', 'low', 'high']
    """
    check_is_fitted(model)
    bagger, _ = find_bagger(model)
    if bagger is None:
        raise TypeError(
            f"model must contain a bagger or a stack; got {type(model).__name__}."
        )
    summary = get_training_summary(bagger)
    columns = pd.DataFrame(columns=_COLUMN_FIELDS)
    combinations = []
    if summary.profiles is not None:
        names = get_input_names(model, summary.profiles)
        index = pd.Index(names, name="column")
        records = _make_column_records(summary, summary.profiles)
        columns = pd.DataFrame(records, index, _COLUMN_FIELDS)
        combinations = summary.profiles.encoding.get_combination_names(
            list(map(str, names))
        )
    return Description(
        held_out_by=summary.held_out_by,
        n_rows=summary.n_rows,
        n_events=summary.n_events,
        label=bagger.classes_.tolist()[get_layers(bagger)[0].minority_class or 0],
        scores=pd.DataFrame(summary.scores, ["value", "low", "high"]).T,
        columns=columns,
        combinations=combinations,
        inferences=pd.DataFrame(
            _list_inferences(model, summary), columns=["subject", "finding", "override"]
        ).set_index("subject"),
    )


def get_training_summary(bagger: Any) -> TrainingSummary:
    """Return the summary of a fitted bagger or stack, or raise if it has none."""
    summary = get_layers(bagger)[0].summary
    if summary is None:
        raise ValueError(
            "model has no training summary, because an earlier release of imbweight "
            "saved it. Fit it again or, for drift_report, pass reference."
        )
    return summary


def get_input_names(model: Any, profiles: ColumnProfiles) -> list[Hashable]:
    """Return the names of the bagger's input columns, after any transformers."""
    names = None
    for layer in get_layers(model):
        for step in layer.transformers:
            try:
                names = step.get_feature_names_out(names)
            except AttributeError:  # The step, or one inside it, has no output names.
                names = None
    if names is None:
        return [parser.name for parser in profiles.encoding.parsers]
    return list(names)


def _list_inferences(
    model: Any, summary: TrainingSummary
) -> list[tuple[str, str, str]]:
    """Return the subject, the finding and the override of each inference."""
    records = [
        (inference.subject, inference.finding, inference.override)
        for inference in summary.inferences
    ]
    layers = get_layers(model)
    steps = [step for layer in layers for step in layer.transformers]
    # After a pipeline's encoder, the bagger receives only numbers.
    encoding = next(filter(None, map(get_fitted_encoding, steps)), None)
    override = "TableEncoder(kinds={column: kind})"
    if encoding is None:
        encoding = layers[-1].encoding
        override = f"encoder={override}"
    if encoding is not None:
        records += [
            ("column kinds", text, override) for text in _format_kinds(encoding)
        ]
    return records


def _format_kinds(encoding: Encoding) -> list[str]:
    """Return one line for each kind of column, with the first names of that kind."""
    names_by_kind: dict[str, list[str]] = {}
    for parser, kind in zip(encoding.parsers, encoding.kinds, strict=True):
        names_by_kind.setdefault(kind, []).append(repr(parser.name))
    lines = []
    for kind, names in names_by_kind.items():
        n_omitted = len(names) - _MAX_LISTED_COLUMNS
        suffix = f" and {n_omitted:,} more" if n_omitted > 0 else ""
        lines.append(f"{kind}: {', '.join(names[:_MAX_LISTED_COLUMNS])}{suffix}")
    return lines


def _make_column_records(
    summary: TrainingSummary, profiles: ColumnProfiles
) -> list[tuple]:
    """Return the values of `_COLUMN_FIELDS` for each column."""
    encoding = profiles.encoding
    notes = {index: f"ignored: {reason}" for index, reason in encoding.ignored.items()}
    notes |= dict.fromkeys(profiles.leaking_columns, _LEAKAGE_NOTE)
    records = []
    for index, kind in enumerate(encoding.kinds):
        parser = encoding.parsers[index]
        counts = profiles.counts[index]
        records.append(
            (
                kind,
                np.nan if kind == "ignored" else counts[MISSING] / counts.sum(),
                parser.n_levels if parser.kind == CATEGORY else np.nan,
                np.nan if summary.importances is None else summary.importances[index],
                summary.constraints.get(index, np.nan),
                notes.get(index, ""),
            )
        )
    return records
