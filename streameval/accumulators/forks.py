"""A fork waits for every accumulator's lock, so the child has whole batches and no lock that stays held."""

import os
import threading
import weakref
from functools import partial
from typing import Any

_living: dict[int, weakref.ref[Any]] = {}
_forking = threading.local()


def watch(accumulator: Any) -> None:
    # The callback runs no Python code, in which an interrupt would be swallowed.
    _living[id(accumulator)] = weakref.ref(accumulator, partial(_living.pop, id(accumulator)))


def _accumulators() -> list[Any]:
    """In a fixed order, so that two forks at once cannot wait for each other."""
    found = [reference() for _, reference in sorted(_living.copy().items())]
    return [accumulator for accumulator in found if accumulator is not None]


def _before() -> None:
    _forking.locks = []
    for accumulator in _accumulators():
        accumulator._lock.acquire()
        _forking.locks.append(accumulator._lock)


def _in_parent() -> None:
    while _forking.locks:
        _forking.locks.pop().release()


def _in_child() -> None:
    for accumulator in _accumulators():
        accumulator._lock = threading.RLock()
        if accumulator._published:  # Its counts are the parent's to publish.
            accumulator._start()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_in_parent, after_in_child=_in_child)
