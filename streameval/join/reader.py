"""Joins as the command and the monitors read them: by name, with their status."""

from typing import Any

from streameval.accumulators import Accumulator
from streameval.join.join import Join
from streameval.join.ledger import Status
from streameval.store.backends.urls import without_secrets


class JoinReader:
    """Reads every join in a database, or one that is open."""

    def __init__(self, source: str | Join, provisional: bool = False) -> None:
        self._source, self._provisional = source, provisional
        self._opened: dict[str, Join] = {}
        self.location = source.location if isinstance(source, Join) else without_secrets(source)

    def names(self) -> list[str]:
        return [self._source.name] if isinstance(self._source, Join) else Join.names(self._source)

    def read(self, name: str) -> tuple[Accumulator[Any], Status]:
        # One that fails is opened afresh next time, since it may have been dropped and made again.
        join = self._opened.pop(name, None) or self._source
        if not isinstance(join, Join):
            join = Join.open(join, name)
        found = join.read(provisional=self._provisional), join.status()
        self._opened[name] = join
        return found
