"""What a key holds, and its bytes in formats 1 and 2. docs/store-protocol.md specifies them."""

import operator
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgpack

from streameval.accumulators import Accumulator, from_bytes
from streameval.accumulators.versions import can_merge, settings_digest
from streameval.errors import StateError
from streameval.lazy import lazy
from streameval.store.keys import stem_of

FORMAT = 2
COMPACTED = "compacted"  # What a fold is called among the writers.
REMEMBERED_FOR = 30 * 86_400  # Seconds for which a fold knows whose rows it has.
FORMAT_1_EVERY = 20.0  # Format 1 does not say how often a publisher writes.
_FARTHEST_TIME = 2**35  # Seconds from 1970: a thousand years.


class Record(NamedTuple):
    writer: str
    time: float  # When it was made, by its writer's clock.
    state: bytes = b""  # Empty in a heartbeat.
    settings: str = ""  # States with the same text here merge.
    since: float | None = None  # When the first of its rows were written; None if it has none.
    closed: bool = True
    every: float = 0.0  # Seconds between a publisher's writes.
    incremental: bool = False  # Its publisher writes increments, so it can be folded without having closed.
    restored: bool = False  # Its publisher found its keys removed, and wrote them again.
    position: bytes = b""

    @classmethod
    def of(cls, writer: str, accumulator: Accumulator[Any], **fields: Any) -> "Record":
        now, settings = time.time(), settings_digest(accumulator)
        if not can_merge(accumulator):  # Each writer is then a version of its own.
            settings = f"{zlib.crc32(writer.encode()):08x}{settings[:4]}"
        return cls(
            writer, now, accumulator.to_bytes(), settings, None if accumulator.is_empty else now, **fields
        )

    def to_bytes(self, key: str) -> bytes:
        return _sealed(key, *self)

    @classmethod
    def from_bytes(cls, value: bytes, key: str) -> "Record":
        version, own_key, *fields = _unsealed(value)
        if version == FORMAT:
            record = cls(*fields)
        else:
            record, role, _ = _from_format_1(own_key, *fields)
            own_key = stem_of(record.writer) + ".shard" * (role == "shard")
        if own_key != key:
            raise ValueError(f"it is a copy of {record.writer!r}")
        return record.checked()

    def checked(self) -> "Record":
        """A checksum does not catch what another program has written. The state is checked as it is read."""
        if not (
            type(self.writer) is type(self.settings) is str
            and type(self.state) is type(self.position) is bytes
            and type(self.closed) is type(self.incremental) is type(self.restored) is bool
            and _is_time(self.time)
            and (self.since is None or _is_time(self.since))
            and type(self.every) in (int, float)
        ):
            raise ValueError("its fields are not valid")
        unpack_position(self.position)
        return self


class Mark(NamedTuple):
    """That a fold has one publisher's increments, from the first up to `number`."""

    number: int
    time: float  # When they were folded, by the store's clock.
    settings: str  # Empty once the rows have been deleted.


@dataclass(frozen=True)
class Fold:
    """The sum of publishers that have ended."""

    time: float  # By the store's clock.
    sums: tuple[Record, ...]  # One for each of the settings that it holds.
    forgotten: Mapping[str, int]  # For each of those, how many publishers no longer have a mark.
    # Thousands of marks take longer to unpack than a small state, and few reads need them.
    packed_marks: bytes

    @lazy
    def marks(self) -> dict[str, Mark]:
        with suppress(ValueError, TypeError, AttributeError):
            marks = {stem: Mark(*mark) for stem, mark in msgpack.unpackb(self.packed_marks).items()}
            if all(
                type(stem) is type(settings) is str and type(number) is int and _is_time(folded_at)
                for stem, (number, folded_at, settings) in marks.items()
            ):
                return marks
        raise StateError(f"the writer {COMPACTED!r} is damaged: its list of publishers is not valid")

    @classmethod
    def of(
        cls, now: float, sums: tuple[Record, ...], forgotten: Mapping[str, int], marks: Mapping[str, Mark]
    ) -> "Fold":
        return cls(now, sums, forgotten, msgpack.packb(marks))

    def to_bytes(self, key: str) -> bytes:
        return _sealed(key, self.time, self.sums, self.forgotten, self.packed_marks)

    @classmethod
    def from_bytes(cls, value: bytes, key: str) -> "Fold":
        version, *fields = _unsealed(value)
        if version == FORMAT:
            _, now, sums, forgotten, marks = fields
            if not (_is_time(now) and type(forgotten) is dict and {*map(type, forgotten.values())} <= {int}):
                raise ValueError("its fields are not valid")
            return cls(now, tuple(Record(*each).checked() for each in sums), forgotten, marks)
        record, _, folded = _from_format_1(*fields)
        marks = dict.fromkeys(folded, Mark(1, record.time, record.settings))
        return cls.of(record.time, (record._replace(writer=COMPACTED),), {}, marks)


def pack_position(position: object) -> bytes:
    if position is None:
        return b""
    try:
        packed = msgpack.packb(position, default=operator.index)
        if unpack_position(packed) == position:
            return packed
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"position= is a number, text or bytes, or lists and dicts of those, not {position!r}")


def unpack_position(packed: bytes) -> Any:
    return msgpack.unpackb(packed, strict_map_key=False) if packed else None


def _from_format_1(
    writer: str, role: str, made: float, state: bytes, folded: tuple[str, ...]
) -> tuple[Record, str, tuple[str, ...]]:
    record = Record.of(str(writer), from_bytes(state), closed=role != "running", every=FORMAT_1_EVERY)
    return record._replace(time=made, since=record.since and made).checked(), role, folded


def _is_time(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < _FARTHEST_TIME


def _sealed(*fields: object) -> bytes:
    body = msgpack.packb((FORMAT, *fields))
    return zlib.crc32(body).to_bytes(4, "little") + body


def _unsealed(value: bytes) -> tuple[Any, ...]:
    body = memoryview(value)[4:]
    if zlib.crc32(body).to_bytes(4, "little") != value[:4]:
        raise ValueError("its checksum is wrong")
    fields = msgpack.unpackb(body, use_list=False)
    if fields[0] not in (1, FORMAT):
        raise ValueError("a newer release wrote it")
    return fields
