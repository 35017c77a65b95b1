"""What each report says, whatever draws it. A `rich` one adds intervals and charts."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import singledispatch
from typing import Any

from streameval.reports import charts
from streameval.reports.blocks import DataTable, Heading, Headlines, Note, ReportBlock, amount, cell, words
from streameval.snapshots.base import KindSnapshot, Snapshot
from streameval.snapshots.calibration import CalibrationSnapshot
from streameval.snapshots.comparison import Comparisons
from streameval.snapshots.confusion import ConfusionSnapshot
from streameval.snapshots.curves import CurvesSnapshot
from streameval.snapshots.entities import ERRORS, EntitiesSnapshot
from streameval.snapshots.multilabel import MultilabelSnapshot
from streameval.snapshots.nested import CollectionSnapshot, GroupedSnapshot, walk
from streameval.snapshots.per_class import PerClassSnapshot
from streameval.snapshots.rows import tabulate
from streameval.snapshots.series import Series
from streameval.snapshots.top_k import TopKSnapshot

MAX_ROWS = 20
MAX_COLUMNS = 6
MAX_STEPS = 200
MAX_RESAMPLED_CELLS = 20_000  # Occupied cells of a matrix. Its averages' intervals redraw each of them.
_SHARES = ("accuracy", "coverage")  # Their intervals redraw two sums, however large the matrix.
PROVISIONAL = "provisional: the labels that come first are a biased sample"
RATIOS = ("precision", "recall", "f1")


@singledispatch
def report(subject: object, rich: bool) -> Iterator[ReportBlock]:
    raise TypeError(f"there is no report of {type(subject).__name__}")


@report.register
def _any_kind(snapshot: KindSnapshot, rich: bool) -> Iterator[ReportBlock]:
    yield _summary(snapshot)
    yield _headlines(snapshot, snapshot.headlines(), rich)


@report.register
def _confusion(snapshot: ConfusionSnapshot, rich: bool) -> Iterator[ReportBlock]:
    threshold = "" if snapshot._threshold is None else f"threshold {snapshot._threshold:.6g}"
    yield _summary(snapshot, _many(len(snapshot.labels), "class", "classes"), _positive(snapshot), threshold)
    if rich and snapshot._pairs.size > MAX_RESAMPLED_CELLS:
        names = snapshot.headlines()
        yield Headlines([charts.named_value(snapshot, n, 0.95 if n in _SHARES else None) for n in names])
        yield Note('The other intervals are slow for so large a matrix. For one, call interval("f1_macro").')
    else:
        yield _headlines(snapshot, snapshot.headlines(), rich)
    if not snapshot.count or not snapshot.labels:
        return
    if rich or len(snapshot.labels) <= charts.MAX_CLASSES:
        yield charts.heat(snapshot)
    if len(snapshot.labels) > charts.MAX_CLASSES and (mistakes := snapshot.most_confused(10)):
        rows = [(words(true), words(predicted), amount(count)) for true, predicted, count in mistakes]
        yield DataTable("Commonest mistakes", ("true", "predicted", "count"), rows)
    yield _per_class(snapshot, "class", "classes")


@report.register
def _multilabel(snapshot: MultilabelSnapshot, rich: bool) -> Iterator[ReportBlock]:
    yield _summary(snapshot, _many(len(snapshot.labels), "label", "labels"))
    yield _headlines(snapshot, snapshot.headlines(), rich)
    if snapshot.count:
        if rich:
            yield charts.labels_ranked(snapshot)
        yield _per_class(snapshot, "label", "labels")


@report.register
def _entities(snapshot: EntitiesSnapshot, rich: bool) -> Iterator[ReportBlock]:
    types = _many(len(snapshot.labels), "entity type", "entity types")
    yield _summary(snapshot, types, snapshot.scheme or "", rows=("sequence", "sequences"))
    yield _headlines(snapshot, snapshot.headlines(), rich)
    if not snapshot.count or not snapshot.labels:
        return
    if rich:
        yield charts.labels_ranked(snapshot)
    yield _per_class(snapshot, "type", "types")
    columns = [getattr(snapshot, name)(average=None) for name in ERRORS]
    shown = charts.weakest(-(snapshot.fn(average=None) + snapshot.invented(average=None)), MAX_ROWS)
    rows = [(words(snapshot.labels[i]), *(amount(column[i]) for column in columns)) for i in shown]
    rows.append(("(all)", *(amount(column.sum()) for column in columns)))
    title = "Errors" if len(shown) == len(snapshot.labels) else f"The {len(shown)} types with the most errors"
    yield DataTable(title, ("type", *(name.replace("_", " ") for name in ERRORS)), rows)


@report.register
def _top_k(snapshot: TopKSnapshot, rich: bool) -> Iterator[ReportBlock]:
    yield _summary(snapshot)
    yield _headlines(snapshot, snapshot.names()[1:], rich)


@report.register
def _calibration(snapshot: CalibrationSnapshot, rich: bool) -> Iterator[ReportBlock]:
    yield _summary(snapshot, _many(snapshot.bins, "bin", "bins"))
    yield _headlines(snapshot, snapshot.names()[1:], rich)
    if snapshot.count and rich:
        yield charts.reliability(snapshot)
    observed, predicted, rows = (column.tolist() for column in snapshot.reliability_curve())
    if 0 < len(rows) <= MAX_ROWS:
        yield DataTable(
            "Bins", ("predicted", "observed", "rows"), list(zip(predicted, observed, rows, strict=True))
        )


@report.register
def _curves(snapshot: CurvesSnapshot, rich: bool) -> Iterator[ReportBlock]:
    classes = _many(
        len(snapshot.labels), *(("label", "labels") if snapshot.multilabel else ("class", "classes"))
    )
    yield _summary(snapshot, classes, "exact" if snapshot.exact else "scores binned")
    yield _headlines(snapshot, snapshot.headlines(), rich)
    if not snapshot.count:
        return
    if not snapshot.exact:
        for name in snapshot.headlines()[:2]:
            low, high = snapshot.bounds(name)
            yield Note(f"With every row kept, {name} would be from {low - 5e-7:.6f} to {high + 5e-7:.6f}.")
    if rich:
        yield from (charts.curves(snapshot, kind) for kind in ["roc", "pr"] + ["threshold"] * snapshot.binary)
    if not snapshot.binary:
        names = ("roc_auc", "average_precision", "ks")
        columns = [getattr(snapshot, name)(average=None) for name in names]
        shown = charts.weakest(columns[0], MAX_ROWS)
        rows = [(words(snapshot.labels[i]), *(column[i].item() for column in columns)) for i in shown]
        yield DataTable(
            _lowest(len(shown), len(snapshot.labels), "classes", "roc_auc"), ("class", *names), rows
        )


@report.register
def _grouped(snapshot: GroupedSnapshot, rich: bool) -> Iterator[ReportBlock]:
    yield _summary(snapshot, _many(len(snapshot), "group", "groups"))
    if len(snapshot):
        names = snapshot.headlines()[:MAX_COLUMNS]
        keys, title = list(snapshot), "Groups"
        if len(keys) > MAX_ROWS:
            groups, order = charts.notable_groups(snapshot, MAX_ROWS)
            keys, by = [ranked.group for ranked in groups], f", by {words(names[0])}" * (order == "worst")
            title = f"The {len(keys)} {order} of {len(snapshot):,} groups{by}"
        if rich:
            yield charts.groups_ranked(snapshot, None, 10)
        what, shown = words(", ".join(snapshot.key_names) or "group"), [snapshot[key] for key in keys]
        yield _compared(title, what, [charts.key_text(snapshot, key, 48) for key in keys], shown, names)
    yield Heading("All groups")
    yield from report(snapshot.total, rich)


@report.register
def _collection(snapshot: CollectionSnapshot, rich: bool) -> Iterator[ReportBlock]:
    for member in walk(snapshot, totals=False):
        title = " / ".join(map(words, member.path))
        yield Heading(title)
        for block in report(member.snapshot, rich):
            yield Heading(f"{title} / {block.text}") if isinstance(block, Heading) else block


@report.register
def _series(series: Series, rich: bool) -> Iterator[ReportBlock]:
    cropped = f"; the charts show the last {MAX_STEPS}" if rich and len(series) > MAX_STEPS else ""
    yield Note(_many(len(series), "step", "steps") + cropped + _estimated(series))
    if len(series):
        steps = list(series[-MAX_ROWS:])
        if steps[-1].provisional:
            yield Note(f"These values are {PROVISIONAL}.")
        names = steps[-1].headlines()[:MAX_COLUMNS]
        if rich:
            recent = series[-MAX_STEPS:]
            yield from (charts.over_time(recent, name) for name in names)
        title = "Steps" if len(steps) == len(series) else f"The last {len(steps)} steps"
        yield _compared(title, "start", [cell(step.start) for step in steps], steps, names)


@report.register
def _comparisons(table: Comparisons, rich: bool) -> Iterator[ReportBlock]:
    if rich:
        yield charts.differences(table)
    for paired, how in (True, "paired by unit"), (False, "as independent samples"):
        rows = [
            (words(one.name), one.a, one.b, *one[3:6], _chance(one.p_value), one.verdict)
            for one in table.values()
            if one.paired == paired
        ]
        if rows:
            header = "metric", "a", "b", "b - a", "low", "high", "p", "b is"
            yield DataTable(f"Differences, {how}, with {100 * table.level:g}% intervals", header, rows)
    for reason in dict.fromkeys(one.reason for one in table.values() if one.reason):
        names = ", ".join(words(one.name) for one in table.values() if one.reason == reason)
        yield Note(f"{names}: {reason}.")


def _chance(p_value: float) -> str:
    return "<0.0001" if p_value < 1e-4 else f"{p_value:.4f}"


def _summary(snapshot: Snapshot, *facts: str, rows: tuple[str, str] = ("row", "rows")) -> Note:
    period = ""
    if snapshot.start is not None:
        period = f"{cell(snapshot.start)} to {cell(snapshot.end)}"
        period = f"{period} UTC" if isinstance(snapshot.start, datetime) else f"rows {period}"
    expired = f"{snapshot.expired:,} expired" if snapshot.expired else ""
    mark = PROVISIONAL if snapshot.provisional else ""
    told = filter(None, [_many(snapshot.count, *rows), *facts, period, expired, mark])
    return Note(", ".join(told) + _estimated(snapshot))


def _estimated(subject: Snapshot | Series) -> str:
    if not subject.estimated:
        return ""
    whole = subject[-1] if isinstance(subject, Series) else subject
    paths = [words(one.prefix[:-1]) for one in walk(whole) if one.snapshot.estimated and not one.grouped]
    members = f" of {' and '.join(paths)}" if any(paths) else ""
    return f"; the values{members} are estimates, without labels"


def _many(count: int, one: str, several: str) -> str:
    return f"{count:,} {one if count == 1 else several}"


def _positive(snapshot: PerClassSnapshot) -> str:
    return "" if snapshot.pos_label is None else f"positive class {words(snapshot.pos_label)}"


def _headlines(snapshot: Snapshot, names: Sequence[str], rich: bool) -> Headlines:
    return Headlines([charts.named_value(snapshot, name, 0.95 if rich else None) for name in names])


def _lowest(shown: int, total: int, things: str, name: str) -> str:
    return things.title() if shown == total else f"The {shown} of {total:,} {things} with the lowest {name}"


def _per_class(snapshot: PerClassSnapshot, one: str, several: str) -> DataTable:
    columns = [getattr(snapshot, name)(average=None) for name in RATIOS]
    support = snapshot.support(average=None)
    shown = charts.weakest(columns[-1], MAX_ROWS)
    rows: list[Sequence[Any]] = [
        (words(snapshot.labels[i]), *(column[i].item() for column in columns), amount(support[i]))
        for i in shown
    ]
    total = amount(snapshot.support(average="micro"))
    for average in "macro", "weighted":
        rows.append((f"({average})", *(snapshot.value(f"{name}_{average}") for name in RATIOS), total))
    return DataTable(_lowest(len(shown), len(support), several, "f1"), (one, *RATIOS, "support"), rows)


def _compared(
    title: str, what: str, keys: list[str], snapshots: list[Snapshot], names: list[str]
) -> DataTable:
    rows = [(key, *row.values()) for key, row in zip(keys, tabulate(snapshots, names), strict=True)]
    return DataTable(title, (what, "rows", *(words(name) for name in names)), rows)
