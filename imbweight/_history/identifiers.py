"""Convert entity and event identifiers to 64-bit IDs.

An ID is a function of the value alone. So there is no vocabulary to grow, prune or
share between the partitions of a lazy table. An integer is its own ID, and any other
value is hashed. Among 100 million distinct values, the probability of any collision is
0.03%. Saved logs contain IDs, so the mapping is part of the saved format.
"""

from collections.abc import Hashable, Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from .._data import Column, extract_integers, is_missing
from .event_log import MISSING_ID

_INT64_MAX = 2**63 - 1
_UINT64_MAX = 2**64 - 1
_MAX_INTEGER_LENGTH = len(str(_UINT64_MAX))


def convert_to_ids(column: Column) -> NDArray:
    """Return the ID of each value in a column; `MISSING_ID` where it is missing."""
    integers = extract_integers(column, MISSING_ID)
    if integers is not None:
        return integers
    values, codes = column.factorized
    ids = []
    text_indices = []
    texts = []
    for index, value in enumerate(values):
        normalized = _normalize_identifier(value, column.name)
        if isinstance(normalized, str):
            text_indices.append(index)
            texts.append(normalized)
            normalized = MISSING_ID
        ids.append(normalized)
    distinct_ids = np.array(ids, dtype=np.int64)
    if texts:
        distinct_ids[text_indices] = _hash_texts(texts)
    return distinct_ids[codes]


def convert_to_id(value: Any, name: Hashable) -> int:
    """Return the ID that `convert_to_ids` gives one value of the column `name`."""
    normalized = _normalize_identifier(value, name)
    return (
        _hash_texts([normalized]).item() if isinstance(normalized, str) else normalized
    )


def combine_ids(columns: Sequence[NDArray]) -> NDArray:
    """Return one ID for each row of several ID columns; missing if any part is."""
    if len(columns) == 1:
        return columns[0]
    from .index_kernels import hash_segments

    parts = np.column_stack(columns)
    ids = hash_segments(parts.ravel(), np.full(len(parts), len(columns)))
    ids[(parts == MISSING_ID).any(axis=1)] = MISSING_ID
    return ids


def _hash_texts(texts: list[str]) -> NDArray:
    from .index_kernels import hash_segments

    encoded_texts = [text.encode(errors="surrogatepass") for text in texts]
    text_bytes = np.frombuffer(b"".join(encoded_texts), dtype=np.uint8)
    lengths = np.array(list(map(len, encoded_texts)), dtype=np.int64)
    return hash_segments(text_bytes, lengths)


def _normalize_identifier(value: Any, name: Hashable) -> int | str:
    """Return a value's ID if it is an integer or missing, or else the text to hash.

    A value has the same result in any container, and in JSON: 7, 7.0 and "7" are one
    identifier. "007" is another, and case matters.
    """
    if isinstance(value, str):
        return _normalize_text(value)
    if isinstance(value, int | np.integer | np.bool_):
        return _normalize_integer(int(value))
    if isinstance(value, np.datetime64):
        value = value.astype("M8[us]").item()
    if is_missing(value):
        return MISSING_ID
    if isinstance(value, Real | Decimal):
        is_integer = np.isfinite(float(value)) and value == int(value)  # type: ignore[arg-type]
        return _normalize_integer(int(value)) if is_integer else str(float(value))  # type: ignore[arg-type]
    if isinstance(value, bytes):
        # polars stores a UUID as its 16 bytes.
        if len(value) == 16 and not value.isascii():
            return str(UUID(bytes=value))
        return _normalize_text(value.decode(errors="backslashreplace"))
    if isinstance(value, datetime):
        if value.tzinfo is not None:
            return value.astimezone(UTC).isoformat()
        # pandas stores a date as midnight.
        return (value.date() if value.time() == time() else value).isoformat()
    if isinstance(value, date | UUID):
        return str(value)
    raise TypeError(
        f"Column {name!r} must hold identifiers, such as integers or strings; got "
        f"{value!r:.80}."
    )


def _normalize_text(text: str) -> int | str:
    text = text.strip()
    if not text:
        return MISSING_ID
    if len(text) <= _MAX_INTEGER_LENGTH and text.removeprefix("-").isdecimal():
        integer = int(text)
        if str(integer) == text:
            return _normalize_integer(integer)
    return text


def _normalize_integer(integer: int) -> int | str:
    if MISSING_ID <= integer <= _INT64_MAX:
        return integer
    # A uint64 column wraps around in the same way.
    return integer - 2**64 if 0 < integer <= _UINT64_MAX else str(integer)
