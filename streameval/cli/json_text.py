"""Snapshots as JSON that every parser accepts."""

import json
import math
from datetime import datetime
from typing import Any

from streameval.snapshots import Snapshot, walk


def to_document(snapshot: Snapshot, groups: bool = True) -> dict[str, Any]:
    """Every flat name's value, and the same for each group."""
    document: dict[str, Any] = {"count": snapshot.count}
    if snapshot.start is not None:
        document |= {"start": snapshot.start, "end": snapshot.end, "expired": snapshot.expired}
    if snapshot.estimated:
        document["estimated"] = True
    if snapshot.provisional:
        document["provisional"] = True
    document["metrics"] = snapshot.to_dict(per_class=True)
    if groups and (listed := _groups(snapshot)):
        document["groups"] = listed
    return document


def _groups(snapshot: Snapshot) -> list[dict[str, Any]]:
    return [
        {"key": key} | ({"member": "/".join(member.path)} if member.path else {}) | to_document(group)
        for member in walk(snapshot, totals=False)
        if member.grouped
        for key, group in member.snapshot.items()
    ]


def to_json(value: Any, indent: int | None = None) -> str:
    """NaN and infinities become null, and times ISO 8601 text."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, datetime):
        return value.isoformat()
    return None if isinstance(value, float) and not math.isfinite(value) else value
