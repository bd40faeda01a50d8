"""Convert an ensemble from saved format 3."""

from typing import Any

from .._encoding import migrate_encoding, migrate_scaling
from .ensemble import Ensemble
from .steps import PriorShift


def migrate_ensemble(saved: dict[str, Any]) -> Ensemble:
    """Return the ensemble that format 3 stored as `saved`.

    Its members are their library's objects, and become plain data when saved again.
    """
    return Ensemble(
        members=saved["members"],
        encoding=saved["encoding"] and migrate_encoding(saved["encoding"]),
        scaling=saved["scaling"] and migrate_scaling(saved["scaling"]),
        baselines=saved["baselines"],
        n_uniform=saved["n_uniform"],
        hard_weight=saved["hard_share"],
        member_step=saved["member_step"] and PriorShift(saved["member_step"]["rates"]),
    )
