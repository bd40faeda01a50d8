"""Parse the columns of a raw table as numbers, dates or categories."""

from .parser import MAX_SMALL_BATCH_ROWS, ColumnParser, parse_columns
from .parser_migration import migrate_parser
from .schema import (
    DeclaredKind,
    infer_parser,
    is_plain_numeric,
    parse_date_column,
    validate_kind,
)
from .time_parser import TimeParser
from .values import DAY, HOUR, NA_SPELLINGS

__all__ = [
    "DAY",
    "HOUR",
    "MAX_SMALL_BATCH_ROWS",
    "NA_SPELLINGS",
    "ColumnParser",
    "DeclaredKind",
    "TimeParser",
    "infer_parser",
    "is_plain_numeric",
    "migrate_parser",
    "parse_columns",
    "parse_date_column",
    "validate_kind",
]
