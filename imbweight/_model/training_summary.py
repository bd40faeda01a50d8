"""The training statistics that a bagger or a stack stores besides its model."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from .._encoding import ColumnProfiles
from .._serialization import Serializable
from .._splitting import Inference


@dataclass(frozen=True)
class TrainingSummary(Serializable, saved_name="training_summary"):
    """Aggregate statistics for `describe` and `drift_report`; no training row is kept.

    Attributes
    ----------
    held_out_by : str
        The unit that was held out, as in `held_out_by_`.
    n_rows, n_events : int
        The number of training rows, and of those in the minority class.
    fingerprint : dict
        A sketch that identifies the training rows.
    profiles : ColumnProfiles or None
        None unless X was a table or a dense matrix.
    scores : dict
        The value and the interval bounds of each held-out score.
    risk_counts : ndarray or None
        The `count_risks` of the held-out rows, scaled to their effective sample size.
        With a time, the risks are at the level of later rows.
    importances : ndarray of shape (n_columns,) or None
        The permutation importance of each column on held-out rows.
    constraints : dict
        The monotonic constraints on the minority class's risk, by column index.
    inferences : list of Inference
        What `fit` inferred about the table; empty for formats 1 to 3.
    """

    held_out_by: str
    n_rows: int
    n_events: int
    fingerprint: dict[str, Any]
    profiles: ColumnProfiles | None
    scores: dict[str, tuple[float, float, float]]
    risk_counts: NDArray | None
    importances: NDArray | None
    constraints: dict[int, int]
    inferences: list[Inference]


@dataclass(frozen=True)
class BaggingRecord(Serializable, saved_name="bagging_record"):
    """How a bagger's members were sampled and calibrated.

    Attributes
    ----------
    calibration : str
        The calibration method that ran.
    sampling_rates : ndarray of shape (n_classes,)
        The mean rows in a bag, divided by the class's total weight.
    bags : list of ndarray or None
        The row indices of each member; None if a sampler made the bags.
    oob_proba : ndarray of shape (n_samples, n_classes) or None
        With `oob_score`, the held-out probabilities.
    oob_roc_auc : float or None
        Their ROC AUC.
    """

    calibration: str
    sampling_rates: NDArray
    bags: list[NDArray] | None
    oob_proba: NDArray | None
    oob_roc_auc: float | None
