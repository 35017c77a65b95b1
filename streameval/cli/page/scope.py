"""The counts that an address means: one member of a name, in some groups, over some steps."""

from typing import Any

import numpy as np

from streameval.accumulators.polling import NearestSpan
from streameval.cli.failures import Failure, shortened
from streameval.cli.page.address import Address, key_spelt
from streameval.cli.page.period import chosen_period
from streameval.integrations._poller import Reading, reading_of
from streameval.lazy import lazy
from streameval.reports.names import Name, group_names
from streameval.snapshots import GroupedSnapshot, Series, Snapshot, walk


def members_of(snapshot: Snapshot) -> dict[str, Any]:
    """Each kind's snapshot by its path, which is "" outside a collection."""
    return {"/".join(member.path): member.snapshot for member in walk(snapshot) if not member.grouped}


def class_metrics_of(snapshot: Any) -> list[str]:
    """The headline metrics that have a value for each class. Two classes' scores have one in all."""
    declared = [snapshot.describe(name) for name in snapshot.headlines()]
    declared += [snapshot.metrics()["support"]] if "support" in snapshot.metrics() else []
    names = dict.fromkeys(one.name for one in declared if one.per_class and not one.custom)
    return [name for name in names if np.ndim(getattr(snapshot, name)(average=None)) == 1]


def of_version(reading: Reading, version: str) -> Reading:
    if not version or (reading.versions and version == reading.versions[-1].id):
        return reading
    if reading.read_version is None or version not in [one.id for one in reading.versions]:
        raise Failure(f"There is no version {shortened(version)}.")
    return reading_of(reading.read_version(version), reading.span)


class Scope:
    """With `others`, it is every group but the address's."""

    def __init__(self, reading: Reading, member: str, address: Address, others: bool = False) -> None:
        assert reading.snapshot is not None
        if member not in (members := members_of(reading.snapshot)):
            raise Failure(f"There is no member {shortened(member)}.")
        self.member, self.address, self.others = member, address, others
        self.prefix = f"{member}/" if member else ""
        self.reading, self.now = reading, members[member].end
        self.counts = reading.accumulator.member(member) if member else reading.accumulator

    @property
    def windowed(self) -> bool:
        return self.counts.windowed

    @lazy
    def period(self) -> tuple[NearestSpan | None, Any] | None:
        return chosen_period(self.address, self.counts, self.now) if self.windowed else None

    @lazy
    def whole(self) -> Any:
        """The period's snapshot, with all its groups."""
        if self.period is None and not self.member:
            return self.reading.snapshot
        return self._computed(self.counts)

    @property
    def grouped(self) -> bool:
        return isinstance(self.whole, GroupedSnapshot)

    @lazy
    def groups(self) -> GroupedSnapshot:
        """By the address's key, if it names one."""
        return self.whole.by(self.address["by"]) if self.address["by"] else self.whole

    @property
    def is_of_group(self) -> bool:
        return self.grouped and bool(self.address["group"])

    @lazy
    def key(self) -> Any:
        return key_spelt(self.address["group"], self.groups)

    @lazy
    def key_name(self) -> Name:
        return group_names(self.groups, [self.key])[0]

    @property
    def whose(self) -> str:
        return "all groups but " * self.others + self.key_name

    def regrouped(self, key: Any) -> Any:
        """The key in `groups` that one of `whole`'s keys falls under."""
        return key if self.groups is self.whole else key[self.whole.key_names.index(self.address["by"])]

    def includes(self, key: Any) -> bool:
        """Whether one of `whole`'s groups is counted here."""
        return not self.is_of_group or (self.regrouped(key) == self.key) != self.others

    @lazy
    def subgroups(self) -> GroupedSnapshot:
        """The groups that it includes."""
        return self._computed(self._own_counts)

    @lazy
    def snapshot(self) -> Any:
        """One kind's snapshot."""
        if not self.is_of_group:
            return self.whole.total if self.grouped else self.whole
        if self.key in self.groups and not self.others:
            return self.groups[self.key]
        return self.subgroups.total

    @lazy
    def series(self) -> Series:
        """Over the chosen period, or else the whole window."""
        span, end = self.period or (None, None)
        return self._own_counts.series(span or "occupied", end)

    @lazy
    def label(self) -> Any:
        """The address's class, if this member has it."""
        labels = self.labels
        label = key_spelt(self.address["label"], labels)
        return label if self.address["label"] and label in labels else None

    @property
    def labels(self) -> Any:
        """The classes that have values of their own."""
        snapshot = self.snapshot
        return snapshot.labels if self.class_metrics else ()

    @lazy
    def class_metrics(self) -> list[str]:
        return class_metrics_of(self.snapshot)

    @lazy
    def headlines(self) -> list[str]:
        if self.label is None:
            return self.snapshot.headlines()
        return [f"{name}/{self.label}" for name in self.class_metrics]

    @lazy
    def metrics(self) -> list[str]:
        """The flat names that can be charted."""
        others = self.snapshot.names(custom=True) if self.label is None else []
        return list(dict.fromkeys(self.headlines + others))

    @lazy
    def metric(self) -> str:
        """The one that is charted, and that ranks the groups."""
        asked = self.address["metric"] or "recall" * (self.label is not None)
        return next((name for name in self.metrics if name.partition("/")[0] == asked), self.metrics[0])

    def overlaps(self, other: "Scope") -> bool:
        """Whether some rows may be counted in both."""
        if self.reading.accumulator is not other.reading.accumulator:
            return False
        if self.is_of_group and other.is_of_group and (self.key != other.key) != other.others:
            return False
        if isinstance(self.now, int) and self.grouped and not (self.period and other.period):
            return True  # Each group may number its own rows.
        ours, theirs = self.whole, other.whole
        return ours.start is None or (ours.start < theirs.end and theirs.start < ours.end)

    @lazy
    def _own_counts(self) -> Any:
        return self.counts._only_groups(self.includes) if self.is_of_group else self.counts

    def _computed(self, counts: Any) -> Any:
        return counts.compute(*self.period) if self.period else reading_of(counts, self.reading.span).snapshot
