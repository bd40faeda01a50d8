"""Attribute warnings to the line of the user's code."""

import warnings
from inspect import currentframe
from itertools import takewhile
from traceback import walk_stack

# A call can pass through any number of wrappers, pipelines and searches.
_SKIPPED_PACKAGES = {"functools", "imbweight", "imblearn", "joblib", "sklearn"}


def warn_at_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn from the nearest stack frame outside this package and scikit-learn."""
    packages = (
        frame.f_globals.get("__name__", "").partition(".")[0]
        for frame, _ in walk_stack(currentframe())
    )
    skipped = list(takewhile(_SKIPPED_PACKAGES.__contains__, packages))
    warnings.warn(message, category, stacklevel=len(skipped) + 1)
