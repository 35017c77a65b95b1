"""Flat names that leave out `member/`, as gates, callbacks and scorers take them."""

import re
from collections.abc import Iterable
from contextlib import suppress

from streameval.snapshots.across_groups import SUMMARIES
from streameval.snapshots.base import Snapshot
from streameval.snapshots.nested import walk
from streameval.snapshots.registry import UnknownName


class AmbiguousName(ValueError):
    """Several members of a collection have this name."""


def full_name(snapshot: Snapshot, name: str) -> str:
    """The name with its `member/`, which may be left out where only one member of a collection has it."""
    if _has(snapshot, name):
        return name
    candidates = dict.fromkeys(member.prefix + name for member in walk(snapshot))
    if across := re.fullmatch(f"((?:[^/]+/)??(?:{'|'.join(SUMMARIES)})/)(.+)", name):
        candidates |= dict.fromkeys(across[1] + member.prefix + across[2] for member in walk(snapshot))
    found = [candidate for candidate in candidates if _has(snapshot, candidate)]
    if len(found) > 1:
        raise AmbiguousName(f"{name!r} may be {' or '.join(found)}; name one")
    return found[0] if found else name


def named_values(
    snapshot: Snapshot, names: Iterable[str] | None, per_class: bool = False
) -> dict[str, float]:
    """`to_dict`, where names may be short. Each key is spelt as it was asked for."""
    if names is None:
        return snapshot.to_dict(per_class=per_class)
    values: dict[str, float] = {}
    for name in [names] if isinstance(names, str) else names:
        if name == "count":  # A collection has one of its own.
            values[name] = snapshot.count
            continue
        full = full_name(snapshot, name)
        found = snapshot.to_dict([full], per_class=per_class)
        values[name] = found.pop(full)
        values |= {key.removeprefix(full.removesuffix(name)): value for key, value in found.items()}
    return values


def checked_names(empty: Snapshot, names: Iterable[str] | None) -> list[str] | None:
    """The names as a list, or an error before anything is counted. Labels yet to be learnt pass."""
    if names is None:
        return None
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed:
        if not _may_be_learnt(empty, name):
            named_values(empty, [name])
    return listed


def _has(snapshot: Snapshot, name: str) -> bool:
    try:
        snapshot.value(name)
    except UnknownName:
        return False
    return True


def _may_be_learnt(empty: Snapshot, name: str) -> bool:
    for member in walk(empty):
        own_name = name.removeprefix(member.prefix)
        if not getattr(member.snapshot, "labels", True):
            with suppress(UnknownName):  # A user's function may name a label too.
                if member.snapshot.describe(own_name).custom or "/" in own_name:
                    return True
    return False
