"""The errors that users catch."""

from types import ModuleType
from typing import Any

import numpy as np

from streameval.forks import import_late


class InputError(ValueError):
    """A batch was refused, and none of it was counted.

    `argument` and `position` say where the fault is, when it is in one place.
    """

    def __init__(self, reason: str, argument: str | None = None, position: tuple[int, ...] = ()) -> None:
        self.reason, self.argument, self.position = reason, argument, position
        where = f", row {position[0]}" if position else ""
        where += f" (at {list(position)})" if len(position) > 1 else ""
        super().__init__(f"{argument}{where}: {reason}" if argument else reason)

    @property
    def row(self) -> int | None:
        return self.position[0] if self.position else None


class MergeError(ValueError):
    """The accumulators cannot be merged. None of them was changed."""


class StateError(ValueError):
    """The bytes are damaged, are not a streameval state, or come from a newer release."""


def show(value: Any) -> str:
    """Format a value for an error message."""
    if isinstance(value, float | np.floating):
        return "NaN" if value != value else str(value)
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 120 else text[:117] + "..."


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_late(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module}: install the '{extra}' extra with"
            f' `pip install ".[{extra}]"` in a clone of streameval'
        ) from error
