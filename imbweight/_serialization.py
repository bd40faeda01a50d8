"""Save fitted objects as plain data: dicts, lists, arrays and scalars.

A saved model then names no private module or class, so the code can be moved and
renamed freely, and skops does not have to trust it.
"""

from dataclasses import Field, fields
from functools import cached_property
from typing import Any

# Formats 1 to 3 (releases 0.1.0 to 0.3.0) did not store their number.
FORMAT_VERSION = 4
FORMAT_KEY = "imbweight format"
TYPE_KEY = "imbweight type"

SAVED_TYPES: dict[str, type[Serializable]] = {}


class Serializable:
    """Base class of the immutable dataclasses that a saved model may contain.

    A concrete subclass states its name in the saved format, as in
    ``class Softmax(Step, saved_name="softmax")``. A field is saved under its own name,
    or under ``metadata["saved_name"]`` if it was renamed after a release. A field with
    ``repr=False`` is derived from the others, and is not saved.
    """

    _saved_name: str | None = None

    def __init_subclass__(cls, saved_name: str | None = None) -> None:
        cls._saved_name = saved_name
        if saved_name is None:
            return
        registered = SAVED_TYPES.setdefault(saved_name, cls)
        if registered.__qualname__ != cls.__qualname__:
            raise TypeError(
                f"saved_name must be unique; got {saved_name!r} for both "
                f"{registered.__name__} and {cls.__name__}."
            )

    # Cached, so that pickle writes an object that several estimators share only once.
    @cached_property
    def _plain_data(self) -> dict[str, Any]:
        if self._saved_name is None:
            raise TypeError(f"{type(self).__name__} declares no saved_name.")
        plain_data = {
            key: serialize(getattr(self, field.name))
            for key, field in get_saved_fields(type(self)).items()
        }
        return plain_data | {TYPE_KEY: self._saved_name}


def get_saved_fields(saved_type: Any) -> dict[str, Field]:
    """Return the saved fields of a `Serializable` dataclass, by their saved names."""
    return {
        field.metadata.get("saved_name", field.name): field
        for field in fields(saved_type)
        if field.repr
    }


def serialize(value: Any) -> Any:
    """Replace a `Serializable` object, or those in a list, with plain data."""
    if isinstance(value, Serializable):
        return value._plain_data
    if type(value) is list:
        return [serialize(item) for item in value]
    return value


def deserialize(value: Any) -> Any:
    """Rebuild the `Serializable` objects that `serialize` replaced."""
    if type(value) is list:
        return [deserialize(item) for item in value]
    if type(value) is not dict or TYPE_KEY not in value:
        return value
    saved_type = SAVED_TYPES[value[TYPE_KEY]]
    arguments = {
        field.name: deserialize(value[key])
        for key, field in get_saved_fields(saved_type).items()
    }
    return saved_type(**arguments)


class SerializationMixin:
    """Save an estimator's state as plain data, together with the format number."""

    def _migrate_state(self, state: dict[str, Any]) -> dict[str, Any]:
        """Return the current attributes for a state that is in format 1, 2 or 3."""
        return state

    def __getstate__(self) -> dict[str, Any]:
        attributes: Any = super().__getstate__()
        state = {name: serialize(value) for name, value in attributes.items()}
        return state | {FORMAT_KEY: FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        format_version = state.pop(FORMAT_KEY, None)
        if format_version is None:
            attributes = self._migrate_state(state)
        elif format_version == FORMAT_VERSION:
            attributes = {name: deserialize(value) for name, value in state.items()}
        else:
            raise ValueError(
                f"This {type(self).__name__} was saved in format {format_version}, but "
                f"this version of imbweight reads formats 1 to {FORMAT_VERSION}. "
                "Upgrade imbweight."
            )
        super().__setstate__(attributes)  # type: ignore[misc]
