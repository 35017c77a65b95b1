"""The truth and the prediction as a plan's encoders take them, by the type of their container."""

from collections.abc import Callable
from typing import Any

from streameval.accumulators.plan import Plan
from streameval.errors import InputError
from streameval.inputs.arrays import UNREADABLE, convert, converters, library_of, unreadable
from streameval.inputs.backends import backend_for
from streameval.inputs.ragged import to_ragged
from streameval.inputs.sequences import after_failing, to_sequences


class OnDevice(Exception):
    """The argument is on a GPU."""


class Converters(dict[type, Callable[[Any], Any]]):
    """For each type of container, the function that gives a plan's encoders its values."""

    def __init__(self, plan: Plan, argument: str) -> None:
        self._kinds, self._argument = [kind for kind, _ in plan.parts], argument
        self._takes_ragged = any(kind.takes_ragged for kind in self._kinds)
        self._takes_sequences = any(kind.takes_sequences for kind in self._kinds)

    def __missing__(self, container: type) -> Callable[[Any], Any]:
        backend, converter = backend_for(container), converters.get(container)
        if converter is None:  # `convert` has not seen this type yet.
            return self._checked
        if self._takes_ragged or self._takes_sequences or hasattr(container, "columns"):
            converter = self._checked
        elif backend:
            converter = _unless_on_device(backend, converter)
        return self.setdefault(container, converter)

    def _checked(self, value: Any) -> Any:
        backend = backend_for(value.__class__)
        if backend and backend.is_remote(value):
            raise OnDevice
        if self._takes_ragged:
            is_dense = library_of(value) == "scipy" and any(
                k.labels.ignore_index is not None for k in self._kinds
            )
            if not is_dense and (ragged := to_ragged(value, self._argument)):
                return ragged
        if self._takes_sequences and (found := to_sequences(value, self._argument)) is not None:
            return found
        if hasattr(type(value), "columns") and (self._takes_ragged or self._argument == "y_pred"):
            names = value.column_names if hasattr(type(value), "column_names") else value.columns
            for kind in self._kinds:
                kind.labels.check_columns(names, self._argument)
        return convert(value)

    def read(self, value: Any) -> Any:
        """The same for any value, NumPy's own arrays too, with errors in the user's terms."""
        try:
            return self._checked(value)
        except InputError:
            raise
        except UNREADABLE as error:
            if not self._takes_ragged:
                return after_failing(value, self._argument, error)
            fix = "; give rows of label numbers as sets"
            raise unreadable(value, self._argument, error, fix) from error


def _unless_on_device(backend: Any, converter: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def read(array: Any) -> Any:
        if backend.is_remote(array):
            raise OnDevice
        return converter(array)

    return read
