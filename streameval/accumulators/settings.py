"""Converts counts to other settings: wider limits, more classes, or one member of a collection."""

import hashlib
from collections.abc import Iterator, Sequence
from typing import Any

import msgpack
import numpy as np

from streameval.accumulators import codec
from streameval.accumulators.plan import Plan
from streameval.errors import MergeError
from streameval.state.entries import Entries
from streameval.state.tally import Tally, combine

Settings = dict[str, Any]

# A histogram can only become coarser, so use the smaller number of bins.
_LIMITS = {"max_groups": max, "max_labels": max, "max_bins": min}
_CLASSES = ("labels", "names", "pos_label")


class Portable:
    """A plan in a snapshot, which is pickled as its settings."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    def __getstate__(self) -> tuple[str, Settings]:
        return self.plan.kind, codec._settings_of(self.plan)

    def __setstate__(self, state: tuple[str, Settings]) -> None:
        self.plan = codec._construct(*state)._plan


def digest(plan: Plan) -> str:
    """Short text that is the same for the same kind and settings."""
    return hashlib.sha256(
        msgpack.packb((plan.kind, codec._settings_of(plan, sort_members=True)))
    ).hexdigest()[:12]


def common_plan(first: Plan, second: Plan) -> Plan:
    """Settings that can hold the counts of both. Raises `MergeError` if there are none."""
    settings = _common(first, second)
    if settings is None:
        first.check_same(second)
        raise MergeError("cannot merge: the settings differ")
    return codec._construct(first.kind, settings)._plan.seen_from(first.vantage.merged(second.vantage))


def _common(first: Plan, second: Plan) -> Settings | None:
    if first.kind != second.kind or first.members.keys() != second.members.keys():
        return None
    ours, theirs = dict(first.settings), dict(second.settings)
    for name in _LIMITS.keys() & ours.keys():
        if ours[name] != theirs[name] and None not in (ours[name], theirs[name]):
            ours[name] = theirs[name] = _LIMITS[name](ours[name], theirs[name])
    # Only here is it certain that no row was of the added class: it would have been refused.
    if first.kind == "ConfusionMatrix" and ours["unknown"] == "raise":
        for fewer, more in (ours, theirs), (theirs, ours):
            if _only_adds_classes(fewer, more):
                fewer.update({name: more[name] for name in _CLASSES})
    if ours != theirs:
        return None
    members = {name: [own.kind, _common(own, second.members[name])] for name, own in first.members.items()}
    if any(settings is None for _, settings in members.values()):
        return None
    return ours | {"members": members} if members else ours


def _ids(settings: Settings) -> Sequence[Any]:
    labels = settings["labels"]
    return range(labels) if isinstance(labels, int) else labels or ()


def _only_adds_classes(fewer: Settings, more: Settings) -> bool:
    """Whether `more` has the classes of `fewer` in their order, with the same names, and others."""
    if not 0 < len(_ids(fewer)) < len(_ids(more)):
        return False
    old, new = (zip(_ids(each), each["names"] or _ids(each), strict=True) for each in (fewer, more))
    # Labels 0 and 1 have a positive class by default, which a third class takes away.
    positive_was_default = fewer["pos_label"] == 1 and len(_ids(fewer)) <= 2 and more["pos_label"] is None
    return (fewer["pos_label"] == more["pos_label"] or positive_was_default) and all(c in new for c in old)


def convert(tallies: Sequence[Tally], source: Plan, target: Plan) -> list[Tally]:
    """Tallies of `source` as tallies of `target`, which `common_plan` gave."""
    converted = []
    for tally, (old, _), (new, layout) in zip(tallies, source.parts, target.parts, strict=True):
        if old.kind == "ConfusionMatrix" and old.settings["labels"] != new.settings["labels"]:
            positions = {label: position for position, label in enumerate(_ids(new.settings))}
            moved = np.array([positions[label] for label in _ids(old.settings)])
            (*leading, truth, predicted), values = tally.tables[0]
            tally = tally._replace(tables=(Entries((*leading, moved[truth], moved[predicted]), values),))
        converted.append(combine(layout, [tally]))
    return converted


def member(plan: Plan, tallies: Sequence[Tally], path: str) -> tuple[Plan, Sequence[Tally]]:
    """One member of a collection, such as "a" or "a/b", within the windows and groups that are around it."""

    def descend(plan: Plan, names: list[str], start: int) -> tuple[str, Settings, int]:
        if not names:
            return plan.kind, codec._settings_of(plan), start
        if "" in plan.members:
            *inner, start = descend(plan.members[""], names, start)
            return plan.kind, plan.settings | {"members": {"": inner}}, start
        if names[0] not in plan.members:
            known = ", ".join(map(repr, plan.members)) or "none"
            raise KeyError(f"there is no member {names[0]!r}; this {plan.kind} has {known}")
        start += sum(len(other.parts) for name, other in plan.members.items() if name < names[0])
        return descend(plan.members[names[0]], names[1:], start)

    kind, settings, start = descend(plan, path.split("/"), 0)
    alone = codec._construct(kind, settings)._plan.seen_from(plan.vantage)
    return alone, tallies[start : start + len(alone.parts)]


def window_paths(plan: Plan, path: str = "") -> Iterator[str]:
    """The path of each member that is a window, or a grouping of one; "" if `plan` itself is."""
    if plan.kind == "Window":
        yield path
    else:
        for name, inner in plan.members.items():
            yield from window_paths(inner, "/".join(filter(None, (path, name))))


def prefixes(plan: Plan, prefix: str = "") -> Iterator[str]:
    """For each of `plan.parts`, what stands in front of its flat names."""
    if not plan.members:
        yield prefix
    for name, inner in sorted(plan.members.items()):
        yield from prefixes(inner, f"{prefix}{name}/" if name else prefix)
