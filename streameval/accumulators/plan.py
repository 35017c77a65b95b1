"""The frozen settings of an accumulator: those of one kind, or of a wrapper around other plans."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgpack

from streameval.errors import MergeError, show
from streameval.state.layout import Layout, Vantage

if TYPE_CHECKING:
    from streameval.accumulators.kind import Kind

# Shared plans outlive their accumulators, so both their number and their size are capped.
_MOST_SHARED_PLANS = 128
_LARGEST_SHARED_SETTINGS = 2**14  # Bytes.
_shared_plans: dict[Any, "Plan"] = {}


class Plan:
    """`parts` is the nesting flattened: each kind, with the window and grouping around it.

    Members' parts are in order of name, so that collections merge whatever the order they were written in.
    """

    _is_shared = False

    def __init__(
        self,
        kind: str,
        settings: dict[str, Any],
        members: Mapping[str, "Plan"],
        parts: Sequence[tuple["Kind", Layout]],
    ) -> None:
        self.kind, self.settings, self.members, self.parts = kind, settings, members, parts
        windows = [layout.steps for _, layout in parts if layout.steps]
        self.vantage = parts[0][1].vantage
        self.windowed = bool(windows)
        self.timed = any(not steps.by_rows for steps in windows)
        self.in_order = any(steps.by_rows for steps in windows)
        self.grouped = any(layout.max_groups for _, layout in parts)
        self.clustered = any(layout.buckets for _, layout in parts)
        self.needs_extras = self.grouped or self.clustered
        self.key_names = max(layout.key_names for _, layout in parts)
        self.learns_keys = any(layout.max_labels or layout.max_groups for _, layout in parts)
        self.needs_truth = any(kind.reads_truth for kind, _ in parts)
        self.depth: int = (kind == "Collection") + max(
            (member.depth for member in members.values()), default=0
        )
        self.encodings: dict[Any, Any] = {}  # By type of input. Copies share them.

    def shared(self) -> "Plan":
        """An earlier plan with the same settings, if there is one: its encoders are made already."""
        settings = msgpack.packb(self.settings)
        members_are_shared = all(member._is_shared for member in self.members.values())
        if len(settings) > _LARGEST_SHARED_SETTINGS or not members_are_shared:
            return self
        if len(_shared_plans) >= _MOST_SHARED_PLANS:
            _shared_plans.clear()
        self._is_shared = True
        return _shared_plans.setdefault((type(self), self.kind, settings, *self.members.items()), self)

    def seen_from(self, vantage: Vantage) -> "Plan":
        if vantage == self.vantage:
            return self
        plan = copy.copy(self)
        plan.vantage, plan.parts = (
            vantage,
            [(kind, own._replace(vantage=vantage)) for kind, own in self.parts],
        )
        return plan

    def describe(self) -> str:
        members = [f"{name}={member.describe()}".lstrip("=") for name, member in self.members.items()]
        settings = [f"{name}={show(value)}" for name, value in self.settings.items() if value is not None]
        return f"{self.kind}({', '.join(members + settings)})"

    def check_same(self, other: "Plan", path: str = "") -> None:
        if other is self:
            return
        where = f" in member {path[:-1]!r}" if path else ""
        if self.kind != other.kind:
            raise MergeError(f"cannot merge a {self.kind} with a {other.kind}{where}")
        ours, theirs = ({**plan.settings, "members": sorted(plan.members)} for plan in (self, other))
        for name in ours | theirs:
            if name == "by" and not (name in ours and name in theirs):
                continue  # Keys without names, as format 1 saved them, may go with any.
            if (value := ours.get(name)) != theirs.get(name):
                name, values = (
                    "labels' names" if name == "names" else name,
                    f"{show(value)} and {show(theirs.get(name))}",
                )
                raise MergeError(f"cannot merge: {name} differs{where}, {values}")
        for name, member in self.members.items():
            member.check_same(other.members[name], f"{path}{name}/" if name else path)
