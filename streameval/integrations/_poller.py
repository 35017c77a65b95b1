"""Read every name for a monitor: one failure spoils one name, and a store that hangs holds up nobody."""

import logging
import math
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from numbers import Integral
from typing import Any, NamedTuple

from streameval import Accumulator
from streameval.accumulators.polling import NearestSpan
from streameval.durations import to_timedelta
from streameval.join import Status
from streameval.join.reader import JoinReader
from streameval.snapshots import Snapshot
from streameval.store import Store, Version, Writer

FRESH_FOR = 1.0  # Seconds for which one read of a store answers everybody.
PATIENCE = 3.0  # How long callers wait for a read before they get the last one; Prometheus waits ten.
GIVE_UP_AFTER = 30.0  # A read that is stuck this long on one name is an outage until it ends.

log = logging.getLogger("streameval.monitoring")


class Reading(NamedTuple):
    """One name. It has either a snapshot or an error, which is text so that it keeps no frames alive."""

    accumulator: Any = None
    snapshot: Snapshot | None = None
    writers: Sequence[Writer] = ()
    error: str | None = None
    versions: Sequence[Version] = ()  # The last is the one that was read.
    remarks: Sequence[str] = ()
    status: Status | None = None  # Of a join.
    read_version: Callable[[str], Any] | None = None  # From the same keys, for a version's id.
    span: Any = None  # How much of each window the snapshot has.
    last_writes: Sequence[datetime] = ()  # Of the running publishers. Later steps lack their rows.


class Poll(NamedTuple):
    time: datetime
    readings: Mapping[str, Reading]
    error: str | None = None  # The store as a whole has failed.


def last_writes_of(writers: Sequence[Writer]) -> list[datetime]:
    """When each running publisher last wrote."""
    now, running = time.time(), (writer for writer in writers if not (writer.closed or writer.silent))
    return [datetime.fromtimestamp(now - writer.age, UTC) for writer in running]


def by_urgency(writers: Sequence[Writer]) -> list[Writer]:
    """Running writers first, and of those the latest to write, so that the long dead crowd out nobody."""
    return sorted(writers, key=lambda writer: (writer.closed, writer.age))


def checked_span(span: Any) -> Any:
    """Refuse now what no window could take."""
    if span is not None and not (isinstance(span, Integral) and int(span) > 0):
        to_timedelta(span, "span")
    return span


def reading_of(accumulator: Accumulator[Any], span: Any) -> Reading:
    return Reading(accumulator, accumulator.compute(span if accumulator.windowed else None), span=span)


class Poller:
    """Reads a store when asked to, on one thread, however many ask."""

    def __init__(
        self,
        store: Store | JoinReader,
        name: str | None = None,
        span: Any = None,
        describe: Callable[[Exception], str] = str,
    ) -> None:
        self.store, self._name, self._describe = store, name, describe
        self._span = None if span is None else NearestSpan(checked_span(span))  # Names differ in their steps.
        self._lock = threading.Lock()
        self._reader = threading.Thread()
        self._started = self._advanced = self._finished = -math.inf
        self._last: Poll | None = None

    def latest(self) -> Poll:
        with self._lock:
            if not self._reader.is_alive() and time.monotonic() - self._finished >= FRESH_FOR:
                self._started = self._advanced = time.monotonic()
                self._reader = threading.Thread(target=self._refresh, name="streameval-poller", daemon=True)
                self._reader.start()
            reader, started = self._reader, self._started
        reader.join(started + PATIENCE - time.monotonic())
        waited = time.monotonic() - self._advanced
        if self._last is None or (reader.is_alive() and waited > GIVE_UP_AFTER):
            return self._outage(f"the store at {self.store.location} has not answered for {waited:.0f} s")
        return self._last

    def _refresh(self) -> None:
        try:
            began = datetime.now(UTC)
            poll = Poll(began, {name: each for name in self._names() if (each := self._read(name))})
            if not any(reading.writers for reading in poll.readings.values()):
                self.store.names()  # Raises if the store has been emptied.
        except Exception as error:
            poll = self._outage(self._describe(error))
        known = _complaints(self._last) if self._last else []
        for complaint in _complaints(poll):
            if complaint not in known:
                log.warning("%s", complaint)
        self._last, self._finished = poll, time.monotonic()

    def _names(self) -> list[str]:
        location = self.store.location
        if isinstance(self.store, JoinReader):
            return self.store.names() if self._name is None else [self._name]
        if "://" not in location and not os.path.isdir(location):  # To a store, it is merely empty.
            raise OSError(f"the folder {location} does not exist")
        names = self.store.possible_names()
        return names if self._name is None else [self._name]

    def _read(self, name: str) -> Reading | None:
        self._advanced = time.monotonic()
        writers: list[Writer] = []
        try:
            if isinstance(self.store, JoinReader):
                counts, status = self.store.read(name)
                return reading_of(counts, self._span)._replace(status=status, remarks=[str(status)])
            catalog = self.store.catalog(name)
            if not catalog:  # Deleted since it was listed, or asked for by name.
                return None if self._name is None else Reading(error="nothing has been written to it")
            writers = catalog.writers
            reading = reading_of(catalog.read("latest"), self._span)
            return reading._replace(
                writers=writers,
                versions=catalog.versions,
                remarks=catalog.remarks(),
                read_version=catalog.read,
                last_writes=last_writes_of(writers),
            )
        except Exception as error:
            if isinstance(error, OSError):
                self._names()  # If the whole store is gone, do not wait for each name to time out.
            return Reading(writers=writers, error=self._describe(error))

    def _outage(self, error: str) -> Poll:
        """The names last seen stay, as failures, so that alerts on them fire."""
        names = [self._name] if self._name is not None else self._last.readings if self._last else ()
        return Poll(datetime.now(UTC), dict.fromkeys(names, Reading(error=error)), error)


def _complaints(poll: Poll) -> list[str]:
    if poll.error:
        return [poll.error]
    return [f"cannot read {name!r}: {each.error}" for name, each in poll.readings.items() if each.error]
