"""The msgpack form of a state. docs/format.md specifies it."""

import contextlib
import functools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO

import msgpack
import numpy as np

from streameval.accumulators import format_1, soundness
from streameval.accumulators.plan import Plan
from streameval.errors import StateError
from streameval.state.entries import Array, Entries
from streameval.state.layout import MAX_ROWS
from streameval.state.tally import Tally, combine

VERSION = 2
# It follows the first byte, which counts the fields.
_MAGIC = msgpack.packb("format") + msgpack.packb("streameval")
_FIELDS = ("format", "version", "kind", "settings", "tables", "checksum")
_INTEGERS = ("u1", "u2", "u4", "i8")
_DTYPES = {name: np.dtype(f"<{name}") for name in (*_INTEGERS, "f8")}
_INVALID = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

kinds: dict[str, Any] = {}  # Each accumulator class, by name.


def encode(plan: Plan, tallies: Sequence[Tally], sort_members: bool = False) -> bytes:
    settings, parts = _settings_of(plan, sort_members), list(map(_encode_tally, tallies))
    fields = "streameval", VERSION, plan.kind, settings, parts, bytes(4)
    body = msgpack.packb(dict(zip(_FIELDS, fields, strict=True)))[:-4]
    return body + zlib.crc32(body).to_bytes(4, "little")


def read(file: BinaryIO) -> bytes:
    """All of a state file, but only the start of any other, which may be huge."""
    start = file.read(1 + len(_MAGIC))
    return start + file.read() if start[1:] == _MAGIC else start


def decode(data: bytes | bytearray | memoryview, sound: bool = True) -> tuple[Plan, list[Tally]]:
    """Without `sound`, the caller must check the tallies, or their sum."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise StateError(f"a state is bytes, not {type(data).__name__}; for a path, use se.load")
    data = bytes(data)
    if data[1 : 1 + len(_MAGIC)] != _MAGIC:
        raise StateError("these bytes are not a streameval state")
    version = data[1 + len(_MAGIC) : 10 + len(_MAGIC)]
    if version[:8] == b"\xa7version" and version[8:] > bytes([VERSION]):
        raise StateError(
            f"this state is damaged or newer than format {VERSION}: upgrade streameval to read it"
        )
    if zlib.crc32(memoryview(data)[:-4]).to_bytes(4, "little") != data[-4:]:
        raise StateError("this state is damaged or cut short: its checksum does not match")
    try:
        state = msgpack.unpackb(data, use_list=False)
        if tuple(state) != _FIELDS or state["version"] not in (1, VERSION):
            raise ValueError(f"its fields are not those of format {VERSION}")
        settings, tallies = state["settings"], list(map(_decode_tally, state["tables"]))
        if state["version"] == 1:
            settings, tallies = format_1.migrate(state["kind"], settings, tallies)
        packed = msgpack.packb((state["kind"], settings))
        plan = (_known_plan if len(packed) < 2**14 else _decode_plan)(packed)
        for (kind, layout), tally in zip(plan.parts, tallies, strict=True) if sound else ():
            soundness.check(kind, layout, tally)
    except _INVALID as error:
        raise StateError(f"this state is not valid: {error}") from error
    return plan, tallies


def decode_sum(states: Sequence[bytes]) -> tuple[Plan, list[Tally]] | None:
    """The checked sum of states of one plan. None if anything is amiss: `decode` words the errors."""
    with contextlib.suppress(*_INVALID):
        plans, tallies = zip(*(decode(state, sound=False) for state in states), strict=True)
        plan, totals = plans[0], []
        if plan.in_order or any(other is not plan for other in plans):
            return None
        for (kind, layout), own in zip(plan.parts, zip(*tallies, strict=True), strict=True):
            counts = [table.values[:, 0] for tally in own for table in (tally.tables[0], tally.expired)]
            if not np.concatenate(counts, dtype=np.float64).sum() < MAX_ROWS:
                return None
            totals.append(combine(layout, own))
            soundness.check(kind, layout, totals[-1])
        return plan, totals
    return None


def _settings_of(plan: Plan, sort_members: bool = False) -> dict[str, Any]:
    listed = sorted(plan.members.items()) if sort_members else plan.members.items()
    members = {name: [member.kind, _settings_of(member, sort_members)] for name, member in listed}
    return plan.settings | {"members": members} if members else plan.settings


def _decode_plan(packed: bytes) -> Plan:
    plan = _construct(*msgpack.unpackb(packed))._plan
    if msgpack.packb((plan.kind, _settings_of(plan))) != packed:
        raise ValueError("its settings are not in their canonical form")
    return plan


_known_plan = functools.lru_cache(32)(_decode_plan)  # A thousand writers share their settings.


def _construct(kind: str, settings: Mapping[str, Any]) -> Any:
    """Through the public constructors, so that they do the checking."""
    if kind not in kinds:
        raise ValueError(f"its kind, {kind!r}, is unknown")
    settings = dict(settings)
    members = {name: _construct(*member) for name, member in settings.pop("members", {}).items()}
    if (names := settings.pop("names", None)) is not None:
        ids = settings["labels"]
        settings["labels"] = dict(zip(range(ids) if isinstance(ids, int) else ids, names, strict=True))
    return kinds[kind](members[""], **settings) if "" in members else kinds[kind](**members, **settings)


def _encode_tally(tally: Tally) -> dict[str, Any]:
    return {
        "tables": list(map(_encode_entries, tally.tables)),
        "labels": tally.labels,
        "groups": tally.groups,
        "columns": tally.columns,
        "expired": _encode_entries(tally.expired),
    }


def _decode_tally(fields: dict[str, Any]) -> Tally:
    if tuple(fields) != Tally._fields:
        raise ValueError(f"a part has the fields {list(fields)}")
    tables, labels, groups, columns, expired = fields.values()
    return Tally(tuple(map(_decode_entries, tables)), labels, groups, columns, _decode_entries(expired))


def _encode_entries(entries: Entries) -> list[Any]:
    if not entries.size:
        return [len(entries.coords)]
    return [len(entries.coords), *map(_encode_column, (*entries.coords, *entries.values.T))]


def _decode_entries(fields: tuple[Any, ...]) -> Entries:
    axes, *columns = fields
    if axes not in range(1, 7):
        raise ValueError(f"a table has {axes!r} axes")
    if not columns:
        return Entries.empty(axes)
    arrays = [np.frombuffer(data, _DTYPES[name]) for name, data in columns]
    counts, weighted = arrays[axes], len(arrays) > axes + 1
    for index, array in enumerate(arrays):
        if len(array) != len(counts) or (array.dtype.kind == "f") != (weighted and index >= axes):
            raise ValueError("a table's columns do not match")
    values = (
        np.stack(arrays[axes:], axis=1, dtype=np.float64) if weighted else counts.astype(np.int64)[:, None]
    )
    if counts.dtype.kind != "u" and not values.min() >= 0:  # In a sum it could pass unseen.
        raise ValueError("a count is negative")
    return Entries(tuple([array.astype(np.int64) for array in arrays[:axes]]), values)


def _encode_column(column: Array) -> tuple[str, bytes]:
    name = "f8"
    if column.dtype.kind != "f":
        bits = int(np.bitwise_or.reduce(column))
        name = "i8" if bits < 0 else _INTEGERS[(bits >= 2**8) + (bits >= 2**16) + (bits >= 2**32)]
    return name, column.astype(_DTYPES[name], copy=False).tobytes()
