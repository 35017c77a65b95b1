"""A thread that keeps one accumulator's key up to date, through outages, forks and exit."""

import atexit
import logging
import multiprocessing.util
import os
import secrets
import socket
import threading
import weakref
from contextlib import ExitStack
from datetime import timedelta
from typing import Self

from streameval.accumulators import Accumulator
from streameval.durations import to_timedelta
from streameval.store.ledger import Ledger
from streameval.store.records import Record

FIRST_WRITE_PATIENCE = 3  # Seconds that `publish` waits for a store that does not answer.

log = logging.getLogger("streameval.store")
_unfinished: set["Publisher"] = set()


class Publisher:
    """What `Store.publish` returns: a context manager that closes on leaving."""

    def __init__(self, ledger: Ledger, accumulator: Accumulator, every: str | timedelta) -> None:
        self._ledger, self._accumulator = ledger, accumulator
        self._every = to_timedelta(every, "every").total_seconds()
        with ExitStack() as hold:
            hold.enter_context(accumulator.published())
            if not accumulator.is_empty:
                raise ValueError(
                    "publish needs an empty accumulator: these counts may have been published before, and"
                    " would be counted twice. Publish before the first update, or save them with `write`"
                )
            self._hold = hold.pop_all()
        self._last: Record | None = None
        self._start(silent=False)
        _unfinished.add(self)
        # The name is then readable at once, and no fork comes while the thread is importing a client.
        self._tried.wait(FIRST_WRITE_PATIENCE)

    def _start(self, *, silent: bool) -> None:
        self.id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(6)}"
        self._silent = silent  # Most forks, such as a data loader's, never count, and should leave no key.
        self._failing = False
        self._lock = threading.Lock()
        self._tried, self._finished = threading.Event(), threading.Event()
        threading.Thread(target=self._run, name="streameval-publisher", daemon=True).start()

    def flush(self) -> None:
        """Publish now. Raises `OSError` if the store cannot be written."""
        with self._lock:
            if self._finished.is_set():
                return
            if not self._silent or (self._last is None and not self._accumulator.is_empty):
                self._silent = False
                self._ledger.put(self._last or Record.now(self.id, "running", self._accumulator.to_bytes()))
            if self._last:
                self._finished.set()
                _unfinished.discard(self)

    def close(self) -> None:
        """Publish for the last time. On an `OSError` the counts are kept, and tried again until exit."""
        with self._lock:
            if self._last is None:
                # Fixed for good: a write that seems to fail may have arrived, and been compacted.
                self._silent = self._silent and self._accumulator.is_empty
                self._last = Record.now(self.id, "closed", self._accumulator.to_bytes())
                self._hold.close()
        self.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Publisher {self.id} of {self._ledger.name!r} at {self._ledger.backend.location}>"

    def _run(self) -> None:
        self._try_flush()
        self._tried.set()
        while not self._finished.wait(self._every):
            self._try_flush()

    def _try_flush(self) -> None:
        try:
            self.flush()
        except Exception as error:
            log.log(logging.DEBUG if self._failing else logging.WARNING, "%r will retry: %s", self, error)
            self._failing = True
        else:
            if self._failing:
                log.warning("%r has caught up", self)
            self._failing = False

    def _close_at_exit(self) -> None:
        try:
            self.close()
        except Exception as error:
            log.error("%r lost what it counted since it last published: %s", self, error)
            self._finished.set()


def _close_all() -> None:
    for publisher in list(_unfinished):
        publisher._close_at_exit()


def _restart_in_child() -> None:
    for publisher in list(_unfinished):
        if publisher._last is None:
            publisher._start(silent=True)
        else:  # The parent has closed it, and is the one to retry.
            publisher._lock = threading.Lock()
            publisher._finished = threading.Event()
            publisher._finished.set()
            _unfinished.discard(publisher)


def _close_when_worker_ends(_: object = None) -> None:
    """A forked `multiprocessing` worker skips `atexit`, but runs finalizers that it made itself."""
    multiprocessing.util.Finalize(None, _close_all, exitpriority=0)


# Exit hooks run last to first, and weakref's, which its first use registers, closes clients' sessions.
weakref.finalize(Publisher, lambda: None)
atexit.register(_close_all)
_close_when_worker_ends()
multiprocessing.util.register_after_fork(Publisher, _close_when_worker_ends)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_in_child)
