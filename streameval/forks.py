"""A fork waits for updates, imports and compilation, so that the child inherits no held lock."""

import importlib
import logging  # noqa: F401 (see below)
import os
import threading
import weakref
from functools import cache, partial
from typing import Any

import numpy.ma  # noqa: F401 (np.unique would import it at its first call, which a fork may interrupt)

# Held while compiling or importing late. Whoever holds it must not wait for an accumulator.
loading = threading.RLock()

_living: dict[int, weakref.ref[Any]] = {}
_forking = threading.local()


@cache
def import_late(name: str) -> Any:
    """Import a slow module on first use. Forks wait, since a child would hang on a half-imported module."""
    with loading:
        return importlib.import_module(name)


def watch(accumulator: Any) -> None:
    # The callback is pure C, because an interrupt inside a Python callback would be swallowed.
    _living[id(accumulator)] = weakref.ref(accumulator, partial(_living.pop, id(accumulator)))


def _accumulators() -> list[Any]:
    """In a fixed order, so that two forks at once cannot wait for each other."""
    found = [reference() for _, reference in sorted(_living.copy().items())]
    return [accumulator for accumulator in found if accumulator is not None]


def _before() -> None:
    _forking.locks = []
    for lock in (*(accumulator._lock for accumulator in _accumulators()), loading):
        lock.acquire()
        _forking.locks.append(lock)


def _release() -> None:
    while _forking.locks:
        _forking.locks.pop().release()


def _in_child() -> None:
    _release()
    for accumulator in _accumulators():
        accumulator._after_fork()


# The hooks that were registered last run first. The compiler logs, so ours must run before that of
# `logging` takes its lock, which is why `logging` is imported above.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_release, after_in_child=_in_child)
