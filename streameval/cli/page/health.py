"""What is wrong now, most urgent first, each with a link to where it can be seen."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from markupsafe import Markup

from streameval.cli.failures import printable
from streameval.cli.page.address import Address, spelt
from streameval.cli.page.scope import members_of
from streameval.integrations._findings import Findings
from streameval.integrations._poller import Poll, Reading
from streameval.reports.blocks import cell, many
from streameval.reports.names import group_names, words
from streameval.snapshots import Change, Snapshot, walk
from streameval.store import Writer

LATE = 15  # Seconds after which a read, or the alarms, are too old to pass for current.
REPLACED_AFTER = 3600  # A killed writer stays listed for a day. Once others write, it is news for an hour.
SEVERE, WARNING = "severe", "warning"  # Tones, which are classes in the style sheet.


class Problem(NamedTuple):
    kind: str
    name: str
    text: str
    link: str = ""
    tone: str = SEVERE


def problems(poll: Poll, findings: Mapping[str, Findings]) -> list[Problem]:
    if poll.error:
        return [Problem("outage", "", f"The store is unavailable: {poll.error}")]
    found = []
    if (age := (datetime.now(UTC) - poll.time).total_seconds()) > LATE:
        found.append(Problem("slow store", "", f"These figures were read {ago(age)}.", tone=WARNING))
    for name, reading in poll.readings.items():
        found += _of_name(name, reading, findings.get(name))
    return sorted(found, key=lambda problem: problem.tone != SEVERE)


def unchecked(poll: Poll, findings: Mapping[str, Findings]) -> str:
    """Why the alarms may be incomplete, since their absence must not pass for health."""
    windows = [name for name, reading in poll.readings.items() if has_window(reading)]
    if any(name not in findings for name in windows):
        return "They are still being worked out."
    age = max((time.time() - findings[name].time for name in windows), default=0)
    return f"They were last worked out {ago(age)}." if age > LATE else ""


def has_window(reading: Reading) -> bool:
    return reading.snapshot is not None and reading.accumulator.windowed


def badge(text: str, tone: str = SEVERE) -> Markup:
    return Markup('<span class="badge {}">{}</span>').format(tone, text)


def ago(seconds: float) -> str:
    for unit, length in ("days", 86_400), ("h", 3600), ("min", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit} ago"
    return f"{seconds:.0f} s ago"


def moment(at: datetime | int) -> str:
    return f"{cell(at)} UTC" if isinstance(at, datetime) else f"row {at:,}"


def _of_name(name: str, reading: Reading, findings: Findings | None) -> Iterator[Problem]:
    link = str(Address({"name": name}))
    if reading.error:
        yield Problem("unreadable", name, printable(reading.error), link)
    for kind, text, tone in _of_writers(reading.writers):
        yield Problem(kind, name, text, f"{link}#writers", tone)
    if reading.snapshot is None:
        return
    if findings:
        yield from _alarms(name, reading.snapshot, findings)
    if not reading.snapshot.count and not reading.accumulator.is_empty:
        yield Problem("no rows", name, "No row is in the span that ends now.", link, tone=WARNING)


def _of_writers(writers: Sequence[Writer]) -> Iterator[tuple[str, str, str]]:
    newest = min((writer.age for writer in writers if not writer.shard), default=0)
    if silent := [one for one in writers if one.silent and (one.age < REPLACED_AFTER or one.age == newest)]:
        text = f"{_some(silent)} stopped without closing, {ago(min(one.age for one in silent))}."
        if all(writer.closed or writer.silent for writer in writers):
            yield "silent", f"{text} None is running, so the figures stand still.", SEVERE
        else:
            yield "silent", text, WARNING
    if ahead := [writer for writer in writers if writer.ahead]:
        seconds = max(writer.ahead for writer in ahead)
        yield "clock ahead", f"{_some(ahead)} ran {seconds:,.0f} s ahead of the store's clock.", WARNING
    if restored := [writer for writer in writers if writer.restored]:
        yield "keys lost", f"{_some(restored)} found keys removed. Other writers' rows may be lost.", SEVERE


def _some(writers: Sequence[Writer]) -> str:
    first = words(min(writer.id for writer in writers))
    return f"Writer {first}" if len(writers) == 1 else f"Writer {first} and {len(writers) - 1:,} more"


def _alarms(name: str, snapshot: Snapshot, findings: Findings) -> Iterator[Problem]:
    """One problem for each group, however many of its metrics have changed; then one for the total."""
    groupings = [member for member in walk(snapshot) if member.grouped]
    members, by_group = members_of(snapshot), defaultdict[Any, list[tuple[str, Change]]](list)
    for flat_name, changes in findings.open_alarms.items():
        if flat_name.rpartition("/")[0] in members:  # The findings may be of the version before.
            for change in changes:
                by_group[change.group].append((flat_name, change))
    alarmed = [group for group in by_group if group is not None and groupings]
    keys = [change_key(by_group[group][0][1], groupings[0].snapshot) for group in alarmed]
    names = dict(zip(alarmed, group_names(groupings[0].snapshot, keys) if keys else (), strict=True))
    for group in sorted(by_group, key=lambda group: group is None):
        (flat_name, change), *others = by_group[group]
        member, _, metric = flat_name.rpartition("/")
        address, text = Address({"name": name, "member": member, "metric": metric}), str(words(flat_name))
        if group in names:
            address, text = address.changed(group=spelt(names[group].key)), f"{text} of {names[group]}"
        text += f" {movement(change)}, since {moment(change.start)}."
        text += f" {many(len(others), 'other metric', 'other metrics')} changed too." * bool(others)
        yield Problem("alarm", name, text, str(address))


def change_key(change: Change, groups: Any) -> Any:
    """The key of an alarm's group."""
    return None if change.group == (None,) and (None,) not in groups else change.group


def movement(change: Change) -> str:
    verb = "fell" if change.after < change.before else "rose"
    return f"{verb} from {cell(change.before)} to {cell(change.after)}"
