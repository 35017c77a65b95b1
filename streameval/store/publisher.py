"""The threads that keep one accumulator's rows flowing to a store, through outages, forks and signals."""

import logging
import os
import secrets
import socket
import threading
import time
from contextlib import ExitStack, suppress
from datetime import timedelta
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Self

from streameval.accumulators import Accumulator
from streameval.accumulators.versions import can_merge
from streameval.durations import to_timedelta
from streameval.store import compaction, shutdown
from streameval.store.ledger import Ledger
from streameval.store.sender import Sender

FIRST_WRITE_PATIENCE = 3  # Seconds that `publish` waits for a store that does not answer.
UPKEEP_EVERY = 600  # Seconds.

Outcome = SimpleQueue[Exception | None]

log = logging.getLogger("streameval.store")


class _Peeked(NamedTuple):
    """New rows that a signal handler could not take, because it had interrupted an update."""

    rows: Accumulator[Any]


class Publisher:
    """What `Store.publish` returns: a context manager that closes on leaving.

    A signal handler may call `flush` or `close` while its thread holds any lock. So callers take the new
    rows themselves, and then wait only for the sending thread, which neither touches the accumulator nor
    logs. A second thread is the caller that flushes on time.
    """

    def __init__(self, ledger: Ledger, accumulator: Accumulator[Any], every: str | timedelta) -> None:
        self._ledger, self._accumulator = ledger, accumulator
        self._every = to_timedelta(every, "every").total_seconds()
        with ExitStack() as hold:
            self._unpublished = hold.enter_context(accumulator.published())
            if not accumulator.is_empty:
                raise ValueError(
                    "publish needs an empty accumulator: these counts may have been published before, and"
                    " would be counted twice. Publish before the first update, or save them with `write`"
                )
            self._hold = hold.pop_all()
        self._template, self._closing = accumulator.empty_copy(), False
        self._start(announce=True)
        shutdown.register(self)
        # The name is then readable at once, and no fork comes while a thread is importing a client.
        self._tried.wait(FIRST_WRITE_PATIENCE)

    def _start(self, *, announce: bool) -> None:
        self.id = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(6)}"
        template = self._template.empty_copy()
        self._sender = Sender(self._ledger, self.id, template, self._every, announce=announce)
        self._taken: list[Any] = []  # Accumulators, and `_Peeked` ones.
        self._peeked: _Peeked | None = None
        self._tasks: SimpleQueue[tuple[bool, Outcome]] = (
            SimpleQueue()
        )  # Whether to close, and where to reply.
        self._stop: SimpleQueue[None] = SimpleQueue()
        self._tried, self._failing, self._last_upkeep = threading.Event(), False, 0.0
        for name, work in ("sender", self._keep_sending), ("publisher", self._keep_flushing):
            threading.Thread(target=work, name=f"streameval-{name}", daemon=True).start()

    def flush(self) -> None:
        """Publish now. Raises `OSError` if the store cannot be written."""
        self._publish(closing=False)

    def close(self) -> None:
        """Publish for the last time. On an `OSError` the counts are kept, and tried again until exit."""
        self._close(patience=None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Publisher {self.id} of {self._ledger.name!r} at {self._ledger.backend.location}>"

    def _close(self, patience: float | None) -> None:
        try:
            self._publish(closing=True, patience=patience)
        finally:
            if self._closing:
                self._hold.close()

    def _publish(self, *, closing: bool, patience: float | None = None) -> None:
        if self._sender.finished:
            return
        if not self._closing:
            self._take()
        outcome: Outcome = SimpleQueue()
        self._tasks.put((closing, outcome))
        # The sending thread ends once it has finished, perhaps without having seen this task.
        try:
            error = None if self._sender.finished else outcome.get(timeout=patience)
        except Empty:
            raise TimeoutError(f"the store has not answered for {patience:.0f} s") from None
        with suppress(IndexError):
            while True:
                log.warning("%r %s", self, self._sender.warnings.pop(0))
        if error:
            raise error

    def _take(self) -> None:
        if not can_merge(self._template):
            self._taken.append(self._accumulator.copy())
            return
        try:
            self._unpublished.take(self._taken)
        except RuntimeError:
            if not (rows := self._unpublished.peek()).is_empty:
                self._taken.append(_Peeked(rows))

    def _send(self, closing: bool) -> None:
        if not self._closing:  # Later rows are not published, and may repeat those that were peeked at.
            while self._taken:
                rows = self._taken[0]
                self._peeked = rows if isinstance(rows, _Peeked) else None  # Any later rows include them.
                if not self._peeked:
                    self._sender.add(rows)
                del self._taken[0]
            if self._peeked and not closing:
                return self._sender.send_preview(self._peeked.rows)
            if self._peeked:
                self._sender.add(self._peeked.rows)
            self._closing = closing
        return self._sender.send(closing=self._closing)

    def _keep_sending(self) -> None:
        while not self._sender.finished or not self._tasks.empty():
            closing, outcome = self._tasks.get()
            try:
                self._send(closing)
                outcome.put(None)
            except Exception as error:
                outcome.put(error)
        shutdown.unregister(self)
        self._stop.put(None)

    def _keep_flushing(self) -> None:
        while not self._sender.finished:
            self._try_flush()
            self._tried.set()
            with suppress(Empty):
                self._stop.get(timeout=self._every)

    def _try_flush(self) -> None:
        try:
            self.flush()
        except Exception as error:
            if not self._sender.finished:
                log.log(logging.DEBUG if self._failing else logging.WARNING, "%r will retry: %s", self, error)
            self._failing = True
            return
        if self._failing:
            log.warning("%r has caught up", self)
        self._failing = False
        if self._sender.is_running and time.time() - self._last_upkeep > UPKEEP_EVERY:
            self._last_upkeep = time.time()
            try:
                compaction.keep_up(self._ledger, self._sender.stem)
            except Exception as error:
                log.warning("%r could not compact: %s", self, error)

    def close_at_exit(self, patience: float | None) -> None:
        try:
            self._close(patience)
        except Exception as error:
            log.error("%r lost what it counted since it last published: %s", self, error)
            shutdown.unregister(self)

    def restart_in_child(self) -> None:
        if self._closing:  # The parent is the one to retry.
            self._sender.finished = True
            shutdown.unregister(self)
        else:  # Most forks, such as a data loader's, never count, and should leave no key.
            self._start(announce=False)
