"""The errors that users catch."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """A batch was refused whole; the accumulator is as it was."""


class MergeError(ValueError):
    """The accumulators cannot be added; all are as they were."""


class StateError(ValueError):
    """The bytes are damaged, foreign, or from a newer release."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module}: install the '{extra}' extra with"
            f' `pip install ".[{extra}]"` in a clone of streameval'
        ) from error
