"""Import the libraries of an optional extra on first use."""

from importlib import import_module
from typing import Any


def import_optional(module: str, extra: str = "report") -> Any:
    """Import `module`, or raise an ImportError that names its `extra`."""
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"This function requires {package}. Install it, or imbweight's {extra!r} "
            "extra."
        ) from error
