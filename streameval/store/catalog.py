"""What a name holds, by writer and by version of its settings, and the sum of any of that."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple

from streameval.accumulators import Accumulator
from streameval.accumulators.versions import can_merge, common_template, merge_widely
from streameval.errors import MergeError
from streameval.lazy import lazy
from streameval.store.keys import HEARTBEAT, SHARD, Key, owner_of, stem_of
from streameval.store.ledger import Ledger
from streameval.store.merging import merge_from, some_of
from streameval.store.records import COMPACTED, Fold, Record, unpack_position

CLOCK_TOLERANCE = 5  # Seconds. S3 gives whole seconds, and takes them from the start of a request.
RETIRED_AFTER = 60  # Seconds for which others must go on gaining rows after a version has stopped.


class Writer(NamedTuple):
    """A publisher, a shard, or the sum of the publishers that were compacted."""

    id: str
    age: float  # Seconds since it last wrote.
    closed: bool  # False for a publisher that is running, or was killed.
    folded: int = 0  # How many publishers the "compacted" entry stands for.
    shard: bool = False  # Made by `write`, so its counts may be replaced by smaller ones.
    position: Any = None  # What `write` was given.
    silent: bool = False  # It has not closed, and has missed three writes.
    ahead: float = 0.0  # Seconds by which its clock is ahead of the store's, if that is more than a few.
    restored: bool = False  # It found its keys removed and wrote them again, so others' rows may be missing.

    @property
    def state(self) -> str:
        if self.folded:
            return "compacted"
        return "shard" if self.shard else "closed" if self.closed else "running"


class Version(NamedTuple):
    """Settings that hold rows under a name. Those that differ only in limits or added classes are one."""

    id: str
    settings: str
    writers: tuple[str, ...]
    first: datetime  # When rows were first written,
    last: datetime  # and last.
    running: bool  # Whether one of its publishers is neither closed nor silent.

    def __str__(self) -> str:
        times = f"{self.first:%Y-%m-%d %H:%M} to {self.last:%Y-%m-%d %H:%M} UTC"
        return f"version {self.id}, with rows from {times}{', still running' * self.running}: {self.settings}"


class Alike(NamedTuple):
    """The settings that make up one version, by digest, and a template that all of them fit."""

    digests: list[str]
    template: Accumulator[Any]


def describe_writer(records: Mapping[Key, Record], stored: Mapping[str, float]) -> Writer:
    """From the last records of one writer, and the times at which the store received them."""
    key, last = max(records.items(), key=lambda item: item[1].time)
    now, received = time.time(), stored.get(key.text, math.nan)
    ahead = last.time - received
    # The store's time does not depend on the writer's clock, but is of no use if ours is behind it.
    age = max(now - (received if received <= now + CLOCK_TOLERANCE else last.time), 0.0)
    closed = any(record.closed for record in records.values())
    return Writer(
        id=last.writer,
        age=age,
        closed=closed,
        shard=key.role == SHARD,
        position=unpack_position(last.position),
        silent=not closed and age > 3 * last.every + CLOCK_TOLERANCE,
        ahead=ahead if ahead > CLOCK_TOLERANCE else 0.0,
        restored=last.restored,
    )


def sort_by_settings(records: Iterable[Record]) -> dict[str, list[Record]]:
    by_settings = defaultdict(list)
    for record in records:
        by_settings[record.settings].append(record)
    return by_settings


def sum_of(records: Sequence[Record]) -> Accumulator[Any]:
    """Records of the same settings, merged."""
    return merge_from([(record.writer, record.state) for record in records], "writer")


def merge_records(records: Sequence[Record]) -> Record:
    """One record for several of the same settings. Its time is that of the last one with rows."""
    with_rows = [record for record in records if record.since is not None] or records[-1:]
    return records[-1]._replace(
        state=sum_of(with_rows).to_bytes() if len(with_rows) > 1 else with_rows[0].state,
        time=max(record.time for record in with_rows),
        since=min((record.since for record in with_rows if record.since is not None), default=None),
    )


class Catalog:
    """One reading of a name. It answers every question from the same keys."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._where = ledger, f"{ledger.name!r} at {ledger.backend.location}"
        self.survey, self._publishers, self._shards = ledger.contents()
        self._fold = self.survey.cover.fold
        self._own = {
            key: record
            for records in (*self._publishers.values(), self._shards)
            for key, record in records.items()
            if key.role != HEARTBEAT
        }
        self._sums = self._fold.sums if self._fold else ()
        self._templates: dict[str, Accumulator[Any]] = {}  # Of the settings that have been read.

    def __bool__(self) -> bool:
        return bool(self._own or self._sums)

    @lazy
    def writers(self) -> list[Writer]:
        by_owner: dict[str, dict[Key, Record]] = defaultdict(dict)
        for stem, records in sorted(self._publishers.items()):
            by_owner[owner_of(stem)] |= records
        each = [*filter(None, by_owner.values()), *({key: record} for key, record in self._shards.items())]
        times = self.survey.listing.times
        writers = [describe_writer(records, times) for records in each]
        if any(writer.ahead for writer in writers):  # Or it has only replaced a key since that was listed.
            times = {**times, **self._ledger.backend.keys(self._ledger.writers)}
            writers = [describe_writer(records, times) for records in each]
        if self._sums:
            age = max(time.time() - max(record.time for record in self._sums), 0.0)
            writers.insert(0, Writer(COMPACTED, age, True, folded=max(self._count(self._sums, []), 1)))
        return writers

    @lazy
    def versions(self) -> list[Version]:
        """Oldest first. One that has stopped while others went on was rolled back, and counts as older."""
        running = {writer.id for writer in self.writers if not (writer.closed or writer.silent)}
        versions = []
        for digests, template in self._alike:
            every = [record for record in self._in_store_time if record.settings in digests]
            writers = tuple(dict.fromkeys(record.writer for record in every))
            first = min(record.since for record in every if record.since is not None)
            last = max(record.time for record in every if record.since is not None)
            moments = (datetime.fromtimestamp(moment, UTC) for moment in (first, last))
            is_running = not running.isdisjoint(writers)
            versions.append(
                Version(digests[0], repr(template), writers, next(moments), next(moments), is_running)
            )
        end = max((version.last.timestamp() for version in versions), default=0)
        return sorted(versions, key=lambda one: one.running or one.last.timestamp() > end - RETIRED_AFTER)

    def read(
        self, version: Any = None, writer: str | None = None, expect: int | None = None
    ) -> Accumulator[Any]:
        sums, own = self._select(version, writer)
        if expect is not None and (found := self._count(sums, own)) != expect:
            raise MergeError(f"expected {expect!r} writers of {self._where}, and found {found}")
        records = [*sums, *(self._own[key] for key in own)]
        if not records:
            by = "" if writer is None else f" by {writer!r}"
            raise KeyError(f"nothing has been written to {self._where}{by}")
        by_settings = sort_by_settings(record for record in records if record.since is not None)
        if not by_settings:
            return sum_of([max(records, key=lambda record: record.time)])
        if len(by_settings) == 1:
            ((digest, alike_records),) = by_settings.items()
            total = sum_of(alike_records)
            self._templates[digest] = total.empty_copy()
            return total
        if sum(not by_settings.keys().isdisjoint(alike.digests) for alike in self._alike) > 1:
            raise MergeError(self._describe_conflict())
        in_order = [digest for alike in self._alike for digest in alike.digests if digest in by_settings]
        return merge_widely([sum_of(by_settings[digest]) for digest in in_order])

    def remarks(self, version: Any = "latest") -> list[str]:
        """What whoever reads that version should know about the rest."""
        remarks = []
        if len(self._alike) > 1:
            shown = self.digests_of(version)[0]
            newest = ", the newest," * (shown == self.versions[-1].id)
            remarks.append(
                f"This is version {shown}{newest} of {len(self.versions)} with different settings."
            )
            remarks += [f"Not shown: {other}." for other in self.versions if other.id != shown]
        if ahead := [f"{each.id!r} ({each.ahead:,.0f} s)" for each in self.writers if each.ahead]:
            remarks.append(
                f"The clock is ahead of the store's for writer {some_of(ahead, 5)}."
                " In a window, its rows count only once their time has come."
            )
        if restored := [repr(each.id) for each in self.writers if each.restored]:
            remarks.append(
                f"Keys were removed while writer {some_of(restored, 5)} ran, which wrote its own rows again."
                " Those of other writers may be lost."
            )
        return remarks

    def position_of(self, writer: str) -> Any:
        stem = stem_of(writer)
        return next(
            (unpack_position(own.position) for key, own in self._shards.items() if key.stem == stem), None
        )

    def keys_of(self, digests: Sequence[str]) -> list[Key]:
        return [key for key, record in self._own.items() if record.settings in digests]

    def _select(self, version: Any, writer: str | None) -> tuple[Sequence[Record], list[Key]]:
        sums, own = self._sums, list(self._own)
        if writer is not None:
            own = [key for key in own if self._own[key].writer == writer]
            sums = sums if writer == COMPACTED and not own else ()
            refuse_if_compacted(self._ledger, [self._fold] if self._fold else [], writer)
        if version is not None and (digests := self.digests_of(version)):
            sums = tuple(record for record in sums if record.settings in digests)
            own = [key for key in own if self._own[key].settings in digests]
        return sums, own

    def digests_of(self, version: Any) -> list[str]:
        """The settings that make up a version; none for the latest of a name that has no rows."""
        wanted = version.id if isinstance(version, Version) else version
        if wanted == "latest":
            records = (*self._sums, *self._own.values())
            if len(digests := {record.settings for record in records if record.since is not None}) < 2:
                return list(digests)
            wanted = self.versions[-1].id
        for alike in self._alike:
            if wanted in alike.digests:
                return alike.digests
        known = some_of([repr(each.id) for each in self.versions]) or "none"
        raise KeyError(f"{self._where} has no version {wanted!r}; it has {known}")

    def _count(self, sums: Sequence[Record], own: Sequence[Key]) -> int:
        """How many writers these stand for."""
        owners = {(owner_of(key.stem), key.role == SHARD) for key in own}
        if not (self._fold and sums):
            return len(owners)
        held = {record.settings for record in sums}
        marks = self._fold.marks.items()
        owners |= {(owner_of(stem), False) for stem, mark in marks if mark.settings in held}
        return len(owners) + sum(
            count for settings, count in self._fold.forgotten.items() if settings in held
        )

    @lazy
    def _in_store_time(self) -> list[Record]:
        times = self.survey.listing.times
        return [
            *self._sums,
            *(by_store_time(own, times.get(key.text, own.time)) for key, own in self._own.items()),
        ]

    @lazy
    def _alike(self) -> list[Alike]:
        """Each of the settings that have rows joins the oldest version that it can be merged with."""
        found: list[Alike] = []
        with_rows = [record for record in self._in_store_time if record.since is not None]
        for digest, records in sort_by_settings(
            sorted(with_rows, key=lambda record: record.since or 0)
        ).items():
            smallest = min(records, key=lambda record: len(record.state))
            template = self._templates.get(digest) or sum_of([smallest]).empty_copy()
            for index, alike in enumerate(found if can_merge(template) else ()):
                with suppress(MergeError):
                    found[index] = Alike(
                        [*alike.digests, digest], common_template([alike.template, template])
                    )
                    break
            else:
                found.append(Alike([digest], template))
        return found

    def _describe_conflict(self) -> str:
        try:
            common_template([alike.template for alike in self._alike])
            reason = "a Window of rows cannot merge"
        except MergeError as error:
            reason = str(error)
        listed = [f"{each.id} (by {some_of(list(map(repr, each.writers)), 3)})" for each in self.versions]
        return (
            f"{self._where} has {len(listed)} versions: {some_of(listed)}; {reason}."
            ' Read one with version="latest" or its id, or delete one'
        )


def by_store_time(record: Record, received: float) -> Record:
    """With no time later than the store's clock read when the record arrived."""
    if not record.time > received + CLOCK_TOLERANCE:
        return record
    return record._replace(time=received, since=record.since and record.since - (record.time - received))


def refuse_if_compacted(ledger: Ledger, folds: Iterable[Fold], writer: str) -> None:
    stem = stem_of(writer)
    if any(owner_of(each) == stem and mark.settings for fold in folds for each, mark in fold.marks.items()):
        raise KeyError(
            f"{writer!r} of {ledger.name!r} has been compacted, so its rows cannot be told from others'"
        )
