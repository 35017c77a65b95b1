"""A collector for `prometheus_client`, over live accumulators or a store."""

import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from streameval import Accumulator
from streameval.errors import require
from streameval.integrations._findings import Analyst, Findings, in_turns, watched_names
from streameval.integrations._poller import (
    Poll,
    Poller,
    Reading,
    by_urgency,
    checked_span,
    log,
    reading_of,
)
from streameval.join import Join, Status
from streameval.join.reader import JoinReader
from streameval.snapshots import Change, GroupedSnapshot, PerClassSnapshot, Snapshot, walk
from streameval.snapshots.stacks import StackColumn
from streameval.store import Store, Version, Writer

MAX_SERIES = 2500
ROWS = "The rows that the values rest on."
# The collector's own series, and counters. A metric with such a name is exported as `metric_NAME_value`.
TAKEN = re.compile(
    r"rows|tp|fp|fn|writers|store_up|omitted_series|read_success|read_timestamp_seconds"
    r"|(last_write|last_publish|writer)_age_seconds|group_.*|join_.*|.*_total"
    r"|tn|alarm|alarmed_groups|alarms_timestamp_seconds|interval_(low|high)"
    r"|(live|restored)_writers|versions|version_last_rows_timestamp_seconds|writer_clock_ahead_seconds"
)
# A group key with one of these names gets `group_` in front. Prometheus adds or reserves the last five.
TAKEN_LABELS = re.compile(
    r"name|member|class|metric|group|missing|other|estimated|provisional|[\d_].*|job|instance|le|quantile"
)


class Sample(NamedTuple):
    metric: str  # Without the prefix. One that ends in _total is a counter.
    help: str
    labels: Mapping[str, str]
    value: float


class FlatSeries(NamedTuple):
    """A sample that lacks its value, which each snapshot has under the flat `name`."""

    name: str
    metric: str
    help: str
    labels: Mapping[str, str]


class Detail(NamedTuple):
    """Classes, groups or writers, most wanted first. Each gives `width` samples, or is left out whole."""

    items: Sequence[Any]
    width: int
    samples: Callable[[Any], Iterable[Sample]]
    rest: Callable[[Sequence[Any]], Iterable[Sample]] = lambda items: ()  # Stands for those left out.


class Collector:
    """Exports an accumulator, a mapping of names to accumulators, a store's names or a join, at each scrape.

    `name` labels a lone accumulator or join, or picks one name of a store. `span` reads less than the
    whole of each window. `max_series` caps the series of classes, groups and writers of each name.
    """

    def __init__(
        self,
        source: Accumulator[Any] | Mapping[str, Accumulator[Any]] | Store | Join,
        *,
        name: str | None = None,
        span: str | timedelta | int | None = None,
        max_series: int = MAX_SERIES,
    ) -> None:
        require("prometheus_client", "prometheus")
        if not isinstance(max_series, int) or max_series < 0:
            raise ValueError(f"max_series must be a whole number, 0 or more, not {max_series!r}")
        self._span, self._max_series = checked_span(span), max_series
        self._analyst = Analyst()
        polled = JoinReader(source) if isinstance(source, Join) else source
        self._poller = Poller(polled, name, span) if isinstance(polled, Store | JoinReader) else None
        self._live = {} if self._poller else _named(source, name)
        for accumulator in self._live.values():
            reading_of(accumulator, span)  # A span that does not fit is refused now, not at each scrape.

    def describe(self) -> list[Any]:
        """Spares registration a read, and has a registry refuse a second collector with the same metrics."""
        return _families([_success("", True)])

    def collect(self) -> list[Any]:
        if self._poller:
            return store_families(self._poller.latest(), self._max_series, self._analyst)
        readings = {name: reading_of(accumulator, self._span) for name, accumulator in self._live.items()}
        return _families(_of_names(readings, self._max_series, self._analyst))


def _named(source: object, name: str | None) -> dict[str, Accumulator[Any]]:
    if isinstance(source, Mapping) and not isinstance(source, Snapshot) and name is not None:
        raise ValueError("name= is for one accumulator or a store; a mapping's keys are its names")
    named = dict(source) if isinstance(source, Mapping) else {"model" if name is None else name: source}
    for key, accumulator in named.items():
        if not isinstance(accumulator, Accumulator):
            found = type(accumulator).__name__
            raise TypeError(
                f"expected an accumulator, a mapping of them, a Join or an se.Store, not a {found}"
            )
        if not isinstance(key, str) or not key:
            raise ValueError(f"a name must be a string that is not empty, not {key!r}")
    return named  # type: ignore[return-value]


def store_families(poll: Poll, max_series: int, analyst: Analyst) -> list[Any]:
    samples = [
        Sample("store_up", "1 if the store answered the last read.", {}, poll.error is None),
        Sample("read_timestamp_seconds", "When the last read of the store began.", {}, poll.time.timestamp()),
    ]
    return _families([*samples, *_of_names(poll.readings, max_series, analyst)])


def _families(samples: Iterable[Sample]) -> list[Any]:
    family_type, families = require("prometheus_client", "prometheus").Metric, {}
    for metric, help, labels, value in samples:
        name = f"streameval_{metric}"
        if name not in families:
            stem = name.removesuffix("_total")
            families[name] = family_type(stem, help, "gauge" if stem == name else "counter")
        families[name].add_sample(name, labels, float(value))
    return list(families.values())


def _success(name: str, worked: bool) -> Sample:
    return Sample("read_success", "1 if the last read of this name worked.", {"name": name}, worked)


def _of_names(readings: Mapping[str, Reading], max_series: int, analyst: Analyst) -> Iterator[Sample]:
    findings = analyst.latest(readings)
    for name, reading in readings.items():
        yield from _of_name(name, reading, findings.get(name), max_series)


def _of_name(name: str, reading: Reading, findings: Findings | None, max_series: int) -> Iterator[Sample]:
    yield _success(name, reading.error is None)
    parts = [*_of_writers(reading.writers), *_of_versions(reading.versions), *_of_join(reading.status)]
    if reading.snapshot is not None:
        # A correction, or a shard that is written again, may take rows away: to Prometheus, a restart.
        rows_stay = reading.status is None and not any(writer.shard for writer in reading.writers)
        parts += _of_snapshot(reading.snapshot, rows_stay, findings or Findings(math.nan, {}, {}, {}))
    samples = [part for part in parts if isinstance(part, Sample)]
    samples += _capped([part for part in parts if isinstance(part, Detail)], max_series)
    mark = {"provisional": "true"} if reading.snapshot is not None and reading.snapshot.provisional else {}
    for sample in samples:
        yield sample._replace(labels={"name": name, **mark, **sample.labels})


def _capped(details: list[Detail], room: int) -> Iterator[Sample]:
    """Share the room evenly; what a small detail leaves goes to the larger ones."""
    omitted = 0
    details = sorted(details, key=lambda detail: len(detail.items) * detail.width)
    for done, (items, width, samples, rest) in enumerate(details):
        kept = items[: room // (len(details) - done) // width]
        room, omitted = room - width * len(kept), omitted + width * (len(items) - len(kept))
        for item in kept:
            yield from samples(item)
        if len(kept) < len(items):
            yield from rest(items[len(kept) :])
    yield Sample("omitted_series", "The series of classes, groups and writers over the cap.", {}, omitted)


def _of_writers(writers: Sequence[Writer]) -> Iterator[Sample | Detail]:
    if not writers:
        return
    newest = min(writer.age for writer in writers)
    yield Sample("last_write_age_seconds", "The time since any writer last wrote.", {}, newest)
    if publishers := [writer for writer in writers if not writer.shard]:
        help = "The time since any publisher last wrote. Shards are not counted."
        yield Sample("last_publish_age_seconds", help, {}, min(writer.age for writer in publishers))
        live = sum(not (writer.closed or writer.silent) for writer in publishers)
        yield Sample("live_writers", "The running publishers that have not missed three writes.", {}, live)
    for state, count in {"running": 0, **Counter(writer.state for writer in writers)}.items():
        yield Sample("writers", "The writers of this name in the store.", {"state": state}, count)
    restored = sum(writer.restored for writer in writers)
    yield Sample(
        "restored_writers", "The writers that found their keys removed, and wrote them again.", {}, restored
    )

    def ahead(writer: Writer) -> Iterator[Sample]:
        help = "How far this writer's clock is ahead of the store's."
        yield Sample("writer_clock_ahead_seconds", help, {"writer": writer.id}, writer.ahead)

    def age(writer: Writer) -> Iterator[Sample]:
        labels = {"writer": writer.id, "state": writer.state}
        yield Sample("writer_age_seconds", "The time since this writer last wrote.", labels, writer.age)

    yield Detail(by_urgency(writers), 1, age)
    yield Detail([writer for writer in by_urgency(writers) if writer.ahead], 1, ahead)


def _of_join(status: Status | None) -> Iterator[Sample]:
    if status:
        for state, count in status.counts().items():
            yield Sample("join_rows", "What has become of a join's rows.", {"state": state}, count)
        help = "The time up to which rows have waited for their labels."
        yield Sample("join_until_timestamp_seconds", help, {}, status.until.timestamp())


def _of_versions(versions: Sequence[Version]) -> Iterator[Sample | Detail]:
    def last_rows(version: Version) -> Iterator[Sample]:
        labels = {"version": version.id, "shown": str(version is versions[-1]).lower()}
        help = "When this version of the settings last gained rows."
        yield Sample("version_last_rows_timestamp_seconds", help, labels, version.last.timestamp())

    if versions:
        yield Sample(
            "versions", "The different settings that hold rows; only the newest is shown.", {}, len(versions)
        )
        yield Detail(versions[::-1], 1, last_rows)


def _of_snapshot(whole: Snapshot, rows_stay: bool, findings: Findings) -> Iterator[Sample | Detail]:
    if findings.open_alarms:
        yield Sample("alarms_timestamp_seconds", "When the alarms were last worked out.", {}, findings.time)
    for member in walk(whole):
        snapshot, path = member.snapshot, member.prefix
        if member.grouped:
            yield from _of_groups(snapshot, path, findings)
            continue
        yield from _of_findings(snapshot, path, findings)
        only_grows = rows_stay and snapshot.start is None
        for name, *about in _headlines(snapshot, path):
            yield Sample._make((*about, _value(snapshot, name, complain_as=path + name)))
        if only_grows:
            yield Sample(
                "cumulative_rows_total", "All the rows counted.", _member(snapshot, path), snapshot.count
            )
        if isinstance(snapshot, PerClassSnapshot):
            yield _of_classes(snapshot, path, only_grows)


def _member(snapshot: Snapshot, path: str, name: str = "count") -> dict[str, str]:
    """The labels of one of the flat names of a snapshot at this path."""
    member = (path + name).rpartition("/")[0]
    labels = {"member": member} if member else {}
    return labels | {"estimated": "true"} if snapshot._find(name)[0].estimated else labels


def _headlines(snapshot: Snapshot, path: str) -> Iterator[FlatSeries]:
    """The rows, the headlines and the users' metrics."""
    names = watched_names(snapshot)
    for front in dict.fromkeys(name[: name.rfind("/") + 1] for name in names):
        yield FlatSeries(f"{front}count", "rows", ROWS, _member(snapshot, path, f"{front}count"))
    for name in names:
        yield FlatSeries(
            name, _series_name(name), snapshot.describe(name).summary, _member(snapshot, path, name)
        )


def _value(snapshot: Snapshot, name: str, complain_as: str | None = None) -> float:
    try:
        return snapshot.value(name)
    except ValueError:  # This group has not met the positive class.
        return math.nan
    except Exception as error:  # A user's function must not spoil the scrape for every other series.
        if complain_as:
            log.warning("cannot compute %s: %r", complain_as, error)
        return math.nan


def _series_name(flat_name: str) -> str:
    short = flat_name.rpartition("/")[2]
    return f"metric_{short}_value" if TAKEN.fullmatch(short) else short


def _about(snapshot: Snapshot, path: str, name: str) -> dict[str, str]:
    """The labels of a series that says something about a metric."""
    return {**_member(snapshot, path, name), "metric": _series_name(name)}


def _of_findings(snapshot: Snapshot, path: str, findings: Findings) -> Iterator[Sample]:
    for name in watched_names(snapshot):
        labels = _about(snapshot, path, name)
        for end, value in zip(("low", "high"), findings.intervals.get(path + name, ()), strict=False):
            yield Sample(f"interval_{end}", f"The {end} end of the 95% interval.", labels, value)
        if (changes := findings.open_alarms.get(path + name)) is not None:
            is_open = any(change.group is None for change in changes)
            yield Sample("alarm", "1 while this metric's total has an open alarm.", labels, is_open)


def _of_groups(groups: GroupedSnapshot, path: str, findings: Findings) -> Iterator[Sample | Detail]:
    label_names = _label_names(groups.key_names)
    alarms = []
    for name in watched_names(groups):
        if (changes := findings.open_alarms.get(path + name)) is not None:
            of_groups = [(name, change) for change in changes if change.group is not None]
            help = "How many groups have an open alarm."
            yield Sample("alarmed_groups", help, _about(groups, path, name), len(of_groups))
            alarms += of_groups
    alarms.sort(key=lambda alarm: -abs(alarm[1].after - alarm[1].before))

    def key_of(change: Change) -> Any:
        return None if change.group == (None,) and (None,) not in groups else change.group

    def labels_of(key: Any) -> dict[str, str]:
        parts = zip(label_names, key if isinstance(key, tuple) else (key,), strict=False)
        named = {label: "" if part is None else str(part) for label, part in parts}
        if key is None:  # Any spelling of it could also be somebody's key.
            return {"group": "", "missing": "true", **named}
        return {"group": key if isinstance(key, str) else json.dumps(key, ensure_ascii=False), **named}

    def alarm(item: tuple[str, Change]) -> Iterator[Sample]:
        labels = _about(groups, path, item[0]) | labels_of(key_of(item[1]))
        yield Sample("group_alarm", "1 while this group has an open alarm; otherwise absent.", labels, 1)

    total, stack = groups.total, groups._stack
    outcomes = list(_outcomes(total, path))
    of_each, of_rest = [*_headlines(total, path), *outcomes], [*_rows(total, path), *outcomes]
    built_in = [StackColumn(one.name) for one in of_each if not total.describe(one.name).custom]
    columns = {column.name: values for column, values in stack.at_once(built_in).items()}

    def value(key: Any, name: str) -> float:
        return columns[name][groups._positions[key]] if name in columns else _value(groups[key], name)

    def samples(key: Any) -> Iterator[Sample]:
        of_key = labels_of(key)
        for name, metric, help, labels in of_each:
            yield Sample(f"group_{metric}", help, {**labels, **of_key}, value(key, name))

    def rest(keys: Sequence[Any]) -> Iterator[Sample]:
        """With these, sums over all groups stay right."""
        for name, metric, help, labels in of_rest:
            yield Sample(
                f"group_{metric}", help, {**labels, "other": "true"}, sum(value(key, name) for key in keys)
            )

    largest = list(map(list(groups).__getitem__, np.argsort(-stack.counts, kind="stable").tolist()))
    urgent = [key_of(change) for _, change in alarms]
    worst = findings.worst.get(path, ())
    # The findings may be older than the groups. Two of the worst are kept for each of the largest.
    wanted = dict.fromkeys(urgent + in_turns(worst[::2], worst[1::2], largest))
    yield Detail([key for key in wanted if key in groups], len(of_each), samples, rest)
    yield Detail(alarms, 1, alarm)


def _label_names(key_names: Sequence[str]) -> list[str]:
    labels: list[str] = []
    for name in key_names:
        label = re.sub(r"\W", "_", name, flags=re.ASCII)
        while TAKEN_LABELS.fullmatch(label) or label in labels:
            label = f"group_{label}"
        labels.append(label)
    return labels


def _rows(total: Snapshot, path: str) -> Iterator[FlatSeries]:
    for member in walk(total):
        yield FlatSeries(
            f"{member.prefix}count", "rows", ROWS, _member(member.snapshot, path + member.prefix)
        )


def _outcomes(total: Snapshot, path: str) -> Iterator[FlatSeries]:
    """The positive class's counts. Without one, the sums over all classes, since each would be too many."""
    for member in walk(total):
        snapshot, labels = member.snapshot, _member(member.snapshot, path + member.prefix)
        if isinstance(snapshot, PerClassSnapshot):
            is_binary = snapshot.pos_label is not None
            labels |= {"class": str(snapshot.pos_label)} if is_binary else {}
            for name in ("tp", "fp", "fn", "tn")[: 3 + is_binary]:
                flat_name = member.prefix + (name if is_binary else f"{name}_micro")
                yield FlatSeries(flat_name, name, snapshot.metrics()[name].summary, labels)


def _of_classes(snapshot: Any, path: str, only_grows: bool) -> Detail:
    counts = {name: getattr(snapshot, name)(average=None) for name in ("tp", "fp", "fn")}
    # Sums of weights may fall by a rounding error when writers are added up in another order.
    form = "cumulative_{}_total" if only_grows and counts["tp"].dtype.kind == "i" else "{}"

    def samples(position: int) -> Iterator[Sample]:
        labels = {**_member(snapshot, path), "class": str(snapshot.labels[position])}
        for name, column in counts.items():
            yield Sample(form.format(name), snapshot.metrics()[name].summary, labels, column[position])

    commonest: Any = np.argsort(-sum(counts.values()), kind="stable")
    return Detail(commonest, len(counts), samples)
