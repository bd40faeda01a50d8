"""Convert a column parser from saved formats 2 and 3."""

from typing import Any

from .._data import CATEGORY, DATE, DURATION, IGNORED, INSTANT, NUMBER, TIME, ColumnKind
from .parser import ColumnParser

# Formats 2 and 3 saved each kind as its description in error messages.
_KINDS: dict[str, ColumnKind] = {
    "numbers": NUMBER,
    "durations": DURATION,
    "times of day": TIME,
    "dates without a time zone": DATE,
    "dates with a time zone": INSTANT,
    "text": CATEGORY,
    "ignored": IGNORED,
}


def migrate_parser(saved: tuple[Any, ...]) -> ColumnParser:
    """Return the parser that was saved as a tuple of its fields.

    Format 2 has only the first six fields.
    """
    name, kind, *other_fields = saved
    return ColumnParser(name, _KINDS[kind], *other_fields)
