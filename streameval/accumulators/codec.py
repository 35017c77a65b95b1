"""The msgpack form of a state. docs/format.md specifies it."""

import contextlib
import functools
import zlib
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, BinaryIO

import msgpack
import numpy as np

from streameval.accumulators import format_1, soundness
from streameval.accumulators.plan import Plan
from streameval.errors import StateError
from streameval.state.entries import Array, Entries, narrowed
from streameval.state.layout import MAX_ROWS, NO_VANTAGE, Layout, Vantage
from streameval.state.tally import Tally, combine

VERSION = 2
# It follows the first byte, which counts the fields.
_MAGIC = msgpack.packb("format") + msgpack.packb("streameval")
_FIELDS = ("format", "version", "kind", "settings", "tables", "checksum")
_DTYPES = {name: np.dtype(f"<{name}") for name in ("u1", "u2", "u4", "i8", "f8")}
_NAMES = {(dtype.kind, dtype.itemsize): name for name, dtype in _DTYPES.items()}
_INVALID = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)

kinds: dict[str, Any] = {}  # Each accumulator class, by name.


def encode(plan: Plan, tallies: Sequence[Tally], sort_members: bool = False) -> bytes:
    settings, parts = _settings_of(plan, sort_members), list(map(_encode_tally, tallies))
    fields = "streameval", VERSION, plan.kind, settings, parts, bytes(4)
    state = dict(zip(_FIELDS, fields, strict=True))
    if plan.vantage != NO_VANTAGE:
        state["vantage"], state["checksum"] = plan.vantage, state.pop("checksum")
    pieces = _packed(state)
    pieces[-1], checksum = pieces[-1][:-4], 0
    for piece in pieces:
        checksum = zlib.crc32(piece, checksum)
    return b"".join([*pieces, checksum.to_bytes(4, "little")])


def _packed(value: Any) -> list[Any]:
    """`msgpack.packb` in pieces. Long columns are left as arrays, which it would copy twice."""
    if isinstance(value, np.ndarray):
        return [b"\xc6" + value.nbytes.to_bytes(4, "big"), value]  # A bin 32.
    with contextlib.suppress(TypeError):
        return [msgpack.packb(value)]
    if isinstance(value, dict):
        header, items = msgpack.Packer().pack_map_header(len(value)), chain(*value.items())
    else:
        header, items = msgpack.Packer().pack_array_header(len(value)), chain(value)
    return [header, *chain(*map(_packed, items))]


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
        now, provisional = vantage = Vantage(*state.pop("vantage", ()))
        if type(provisional) is not bool or not (now is None or (type(now) is float and abs(now) < 2**37)):
            raise ValueError(f"its vantage is {tuple(vantage)}")
        if tuple(state) != _FIELDS or state["version"] not in (1, VERSION):
            raise ValueError(f"its fields are not those of format {VERSION}")
        settings, tallies = state["settings"], list(map(_decode_tally, state["tables"]))
        if state["version"] == 1:
            tallies = [own._replace(tables=tuple(map(Entries.widened, own.tables))) for own in tallies]
            settings, tallies = format_1.migrate(state["kind"], settings, tallies)
        packed = msgpack.packb((state["kind"], settings))
        plan = (_known_plan if len(packed) < 2**14 else _decode_plan)(packed)
        tallies = [_widened(tally, layout) for (_, layout), tally in zip(plan.parts, tallies, strict=True)]
        for (kind, layout), tally in zip(plan.parts, tallies, strict=True) if sound else ():
            soundness.check(kind, layout, tally)
    except _INVALID as error:
        raise StateError(f"this state is not valid: {error}") from error
    return plan.seen_from(vantage), tallies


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
            soundness.check_cells(layout, own)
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
    make = getattr(kinds[kind], "_from_settings", kinds[kind])  # For one that keeps less than it was given.
    return make(members[""], **settings) if "" in members else make(**members, **settings)


def _encode_tally(tally: Tally) -> dict[str, Any]:
    return {
        "tables": list(map(_encode_entries, tally.tables)),
        "labels": tally.labels,
        "groups": tally.groups,
        "columns": tally.columns,
        "expired": _encode_entries(tally.expired),
    } | ({"has_sequences": True} if tally.has_sequences else {})


def _decode_tally(fields: dict[str, Any]) -> Tally:
    has_sequences = fields.get("has_sequences") is True
    if tuple(fields) != Tally._fields[: 5 + has_sequences]:
        raise ValueError(f"a part has the fields {list(fields)}")
    tables, labels, groups, columns, expired, *_ = fields.values()
    if type(columns) is not int or not 0 <= columns <= len(labels):  # A sum would list that many labels.
        raise ValueError("its columns are not valid")
    return Tally(
        tuple(map(_decode_entries, tables)),
        labels,
        groups,
        columns,
        _decode_entries(expired).widened(),
        has_sequences,
    )


def _encode_entries(entries: Entries) -> list[Any]:
    if not entries.size:
        return [len(entries.coords)]
    return [len(entries.coords), *map(_encode_column, (*entries.coords, *entries.values.T))]


def _decode_entries(fields: tuple[Any, ...]) -> Entries:
    axes, *columns = fields
    if axes not in range(1, 8):
        raise ValueError(f"a table has {axes!r} axes")
    if not columns:
        return Entries.empty(axes)
    arrays = [np.frombuffer(data, _DTYPES[name]) for name, data in columns]
    counts, weighted = arrays[axes], len(arrays) > axes + 1
    for index, array in enumerate(arrays):
        if len(array) != len(counts) or (array.dtype.kind == "f") != (weighted and index >= axes):
            raise ValueError("a table's columns do not match")
    values = np.stack(arrays[axes:], axis=1, dtype=np.float64) if weighted else counts[:, None]
    if counts.dtype.kind != "u" and not values.min() >= 0:  # In a sum it could pass unseen.
        raise ValueError("a count is negative")
    return Entries(tuple(arrays[:axes]), values)


def _widened(tally: Tally, layout: Layout) -> Tally:
    """Score histograms stay as narrow as they were saved."""
    pairs = zip(layout.tables, tally.tables, strict=True)
    return tally._replace(
        tables=tuple([table if spec.max_bins else table.widened() for spec, table in pairs])
    )


def _encode_column(column: Array) -> tuple[str, bytes | Array]:
    column = narrowed(column)
    name = _NAMES[column.dtype.kind, column.itemsize]
    column = np.ascontiguousarray(column, _DTYPES[name])
    return name, column if column.nbytes >= 2**20 else column.tobytes()
