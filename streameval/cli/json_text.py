"""Snapshots as JSON that every parser accepts."""

import json
import math
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import numpy as np

from streameval.snapshots import Series, Snapshot, walk
from streameval.snapshots.stacks import Stack, StackColumn

MOST_VALUES = 10_000_000  # Of all the groups, or all the steps. Past this they lose their per-class names.
_NAMES_PER_SNAPSHOT = 20  # With more, it pays to read all classes at once, rather than all snapshots.


def to_document(snapshot: Snapshot, groups: bool = True) -> dict[str, Any]:
    """Every flat name's value, and the same for each group."""
    document = _heading(snapshot, snapshot.count, snapshot.estimated)
    document["metrics"] = snapshot.to_dict(per_class=True)
    if groups and (listed := _groups(snapshot)):
        document["groups"] = listed
    return document


def step_documents(series: Series) -> list[dict[str, Any]]:
    """Of the steps that have rows, their groups taken together."""
    if not series:
        return []
    stack = series._stack
    return _documents(stack, series._whole, np.flatnonzero(stack.counts).tolist())


def _groups(snapshot: Snapshot) -> list[dict[str, Any]]:
    found = []
    for path, groups in (member for member in walk(snapshot, totals=False) if member.grouped):
        member = {"member": "/".join(path)} if path else {}
        documents = _documents(groups._stack, groups, range(len(groups)))
        found += [{"key": key} | member | own for key, own in zip(groups, documents, strict=True)]
    return found


def _documents(stack: Stack, whole: Snapshot, positions: Sequence[int]) -> list[dict[str, Any]]:
    names, snapshots = whole.names(per_class=True), stack.snapshots(positions)
    mark = {}
    if len(names) * len(positions) > MOST_VALUES and len(overall := whole.names()) < len(names):
        names, mark = overall, {"per_class": False}
    elif len(names) > _NAMES_PER_SNAPSHOT * len(positions):
        return [to_document(snapshot, groups=False) for snapshot in snapshots]
    chosen, estimated = np.array(positions, np.int64), whole.estimated
    columns = (values[chosen].tolist() for values in stack.read(list(map(StackColumn, names))))
    return [
        _heading(snapshot, count, estimated) | mark | {"metrics": dict(zip(names, values, strict=True))}
        for snapshot, count, *values in zip(snapshots, stack.counts[chosen].tolist(), *columns, strict=True)
    ]


def _heading(snapshot: Snapshot, count: int, estimated: bool) -> dict[str, Any]:
    heading: dict[str, Any] = {"count": count}
    if snapshot.start is not None:
        heading |= {"start": snapshot.start, "end": snapshot.end, "expired": snapshot.expired}
    if estimated:
        heading["estimated"] = True
    if snapshot.provisional:
        heading["provisional"] = True
    return heading


def to_json(value: Any, indent: int | None = None) -> str:
    """NaN and infinities become null, and times ISO 8601 text."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {  # There may be millions of numbers, so most are spared a call.
            key: item if type(item) in (int, float) and math.isfinite(item) else _plain(item)
            for key, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat()
    return None if isinstance(value, float) and not math.isfinite(value) else value
