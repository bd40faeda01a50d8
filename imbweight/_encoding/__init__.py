"""Encode the columns of a table as the features on which members are fitted."""

from .encoding import MIN_CHECKED_ROWS, EncodedTable, Encoding, fit_encoding
from .encoding_migration import migrate_encoding, migrate_profiles, migrate_scaling
from .feature import ParsedRows
from .profiles import MISSING, SHARED, UNSEEN, ColumnProfiles, profile_columns
from .scaling import Scaling
from .table_encoder import (
    TableEncoder,
    check_encoder,
    export_encoder,
    get_fitted_encoding,
    get_training_fingerprint,
    make_fitted_encoder,
)
from .training_columns import resolve_column_indices

__all__ = [
    "MIN_CHECKED_ROWS",
    "MISSING",
    "SHARED",
    "UNSEEN",
    "ColumnProfiles",
    "EncodedTable",
    "Encoding",
    "ParsedRows",
    "Scaling",
    "TableEncoder",
    "check_encoder",
    "export_encoder",
    "fit_encoding",
    "get_fitted_encoding",
    "get_training_fingerprint",
    "make_fitted_encoder",
    "migrate_encoding",
    "migrate_profiles",
    "migrate_scaling",
    "profile_columns",
    "resolve_column_indices",
]
