"""The thread that talks to the database for one process, and the single rows that wait for it.

Callers only hand it work and wait. So a signal handler can flush whatever its thread was doing, and an
interrupt never lands inside a transaction.
"""

import logging
import math
import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from streameval.join import arrivals
from streameval.join.arrivals import Label, Prediction
from streameval.join.databases import Database
from streameval.join.schema import Settings
from streameval.store import shutdown

FLUSH_EVERY = 1.0  # Seconds.
MOST_BUFFERED = 2**25  # Bytes, of predictions and of labels.
_OVERHEAD = 300  # Bytes of Python objects around a buffered row.
_CLOSED = "this join is closed"

Result = TypeVar("Result")
Outcome = SimpleQueue[tuple[Any, BaseException | None]]

log = logging.getLogger("streameval.join")


class Session:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.database, self.settings = database, settings
        self._is_guarded = self._is_closed = False
        self._start()
        _sessions.add(self)

    def _start(self) -> None:
        self.predictions: deque[Prediction] = deque()
        self.labels: deque[Label] = deque()
        self._tasks: SimpleQueue[tuple[Callable[[], Any], Outcome]] = SimpleQueue()
        self._connection_lock, self._is_failing = threading.Lock(), False
        self._thread = threading.Thread(target=self._serve, name="streameval-join", daemon=True)
        self._thread.start()

    def __repr__(self) -> str:
        return f"<Join at {self.database.location}>"

    def guard(self) -> None:
        """From now on, flush before the process ends."""
        self._is_guarded = True
        shutdown.register(self)

    def buffer(self, rows: deque[Any], row: Any) -> None:
        """If the database cannot keep up the caller waits, and if it is down the row is refused."""
        if self._is_closed or len(rows) * (len(row[1]) + _OVERHEAD) > MOST_BUFFERED:
            self.call(lambda: None)
        if not self._is_guarded:
            self.guard()
        rows.append(row)

    def call(self, work: Callable[[], Result], patience: float | None = None) -> Result:
        """Write the buffered rows, so that they keep their place in the order, and then do this."""
        if self._is_closed:
            raise ValueError(_CLOSED)
        outcome: Outcome = SimpleQueue()
        self._tasks.put((work, outcome))
        deadline = time.monotonic() + (math.inf if patience is None else patience)
        while True:
            is_served = self._thread.is_alive()  # It ends once the join is closed.
            with suppress(Empty):
                result, error = outcome.get(timeout=0.05)
                break
            if not is_served:
                raise ValueError(_CLOSED)
            if time.monotonic() > deadline:
                raise TimeoutError(f"the database has not answered for {patience:.0f} s")
        if error:
            raise error
        return result

    def close(self) -> None:
        if not self._is_closed:
            self.call(self._close)

    def abandon(self) -> None:
        """Close soon. The garbage collector calls this on any thread, so it must not wait."""
        self._tasks.put((self._close, SimpleQueue()))

    def _close(self) -> None:
        self._is_closed = True
        self._flush()  # What other threads added before they could see that.
        self.database.close()
        shutdown.unregister(self)

    def _serve(self) -> None:
        flushed = time.monotonic()
        while not (self._is_closed and self._tasks.empty()):
            try:
                work, outcome = self._tasks.get(timeout=max(0, flushed + FLUSH_EVERY - time.monotonic()))
            except Empty:
                self._flush_on_time()
            else:
                try:
                    with self._connection_lock:
                        self._flush()
                        outcome.put((work(), None))
                except Exception as error:
                    outcome.put((None, error))
                del work, outcome
            flushed = time.monotonic()

    def _flush(self) -> None:
        """Rows leave the buffers only once they are committed."""
        for rows in self.predictions, self.labels:
            taken: list[Any] = list(rows)
            arrivals.write(self.database, self.settings, taken)
            for _ in taken:
                rows.popleft()

    def _flush_on_time(self) -> None:
        try:
            with self._connection_lock:
                self._flush()
        except Exception as error:
            if not self._is_failing:
                log.warning("%r will retry: %s", self, error)
            self._is_failing = True
        else:
            if self._is_failing:
                log.warning("%r has caught up", self)
            self._is_failing = False

    def close_at_exit(self, patience: float | None) -> None:
        """It stays open, for whatever else runs at exit."""
        try:
            if self.predictions or self.labels:
                self.call(lambda: None, patience)
        except Exception as error:
            log.error("%r lost %d buffered rows: %s", self, len(self.predictions) + len(self.labels), error)

    def restart_in_child(self) -> None:
        """The buffered rows are the parent's to write."""
        if not (self._is_closed or self._thread.is_alive()):
            self._start()


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    """A connection must not cross a fork: SQLite's locks would be wrong, and PostgreSQL's socket shared."""
    _forking.sessions = sorted(_sessions, key=id)
    for session in _forking.sessions:
        session._connection_lock.acquire()
        session.database.close()


def _after_fork() -> None:
    while _forking.sessions:
        _forking.sessions.pop()._connection_lock.release()


def _after_fork_in_child() -> None:
    while _forking.sessions:
        _forking.sessions.pop().restart_in_child()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child)
