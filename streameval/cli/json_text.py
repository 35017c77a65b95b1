"""Snapshots as JSON that every parser accepts."""

import json
import math
from datetime import datetime
from typing import Any

from streameval.snapshots import CollectionSnapshot, GroupedSnapshot, Snapshot


def to_document(snapshot: Snapshot, groups: bool = True) -> dict[str, Any]:
    """Every flat name's value, and the same for each group."""
    document: dict[str, Any] = {"count": snapshot.count}
    if snapshot.start is not None:
        document |= {"start": snapshot.start, "end": snapshot.end, "expired": snapshot.expired}
    document["metrics"] = snapshot.to_dict(per_class=True)
    if groups and (listed := _groups(snapshot, "")):
        document["groups"] = listed
    return document


def _groups(snapshot: Snapshot, path: str) -> list[dict[str, Any]]:
    if isinstance(snapshot, CollectionSnapshot):
        return [group for name, member in snapshot.items() for group in _groups(member, f"{path}/{name}")]
    if not isinstance(snapshot, GroupedSnapshot):
        return []
    member = {"member": path[1:]} if path else {}
    return [{"key": key} | member | to_document(group) for key, group in snapshot.items()]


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
