"""What each report says, whatever draws it. A `rich` one adds intervals and charts."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import singledispatch
from typing import Any

from streameval.reports import charts
from streameval.reports.blocks import (
    DataTable,
    Facts,
    Heading,
    Headlines,
    Heat,
    Note,
    Ranking,
    ReportBlock,
    amount,
    cell,
    many,
)
from streameval.reports.names import Name, class_names, distinct, group_names, one_line, words
from streameval.reports.timeline import ends_unfinished
from streameval.reports.values import has_slow_interval, named_value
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
PROVISIONAL = "provisional: the labels that come first are a biased sample"
RATIOS = ("precision", "recall", "f1")


@singledispatch
def report(subject: object, rich: bool) -> Iterator[ReportBlock]:
    raise TypeError(f"there is no report of {type(subject).__name__}")


def title(subject: object) -> str:
    if isinstance(subject, Comparisons):
        return "Comparison"
    return "Metrics over time" if isinstance(subject, Series) else "Classification report"


def about(facts: Mapping[str, object], command: str | None = None) -> Facts:
    """What a report is about, and when and by what it was made."""
    maker = " ".join(filter(None, ["streameval", command]))
    made = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, by {maker}"
    return Facts(
        [*((one_line(term), str(text)) for term, text in facts.items() if text != ""), ("Made", made)]
    )


def with_full_names(blocks: Iterable[ReportBlock]) -> Iterator[ReportBlock]:
    """The blocks, and then the full text of each name that they shorten, since paper has no tooltips."""
    shortened: dict[str, str] = {}
    for block in blocks:
        yield block
        shortened |= {
            name: name.full for name in _names_in(block) if isinstance(name, Name) and name.full != name
        }
    if shortened:
        yield Facts(list(shortened.items()), "Shortened names")


def _names_in(block: ReportBlock) -> Iterable[object]:
    match block:
        case DataTable(_, header, rows):
            return [*header, *(value for row in rows for value in row)]
        case Heat(labels=labels):
            return labels
        case Ranking(values=values) | Headlines(values):
            return [item.name for item in values]
    return ()


@report.register
def _any_kind(snapshot: KindSnapshot, rich: bool) -> Iterator[ReportBlock]:
    yield summary(snapshot)
    yield from headlines(snapshot, snapshot.headlines(), rich)


@report.register
def _confusion(snapshot: ConfusionSnapshot, rich: bool) -> Iterator[ReportBlock]:
    threshold = "" if snapshot._threshold is None else f"threshold {snapshot._threshold:.6g}"
    yield summary(snapshot, many(len(snapshot.labels), "class", "classes"), _positive(snapshot), threshold)
    yield from headlines(snapshot, snapshot.headlines(), rich)
    if not snapshot.count or not snapshot.labels:
        return
    if rich or len(snapshot.labels) <= charts.MAX_CLASSES:
        yield charts.heat(snapshot)
    if len(snapshot.labels) > charts.MAX_CLASSES and (mistakes := snapshot.most_confused(10)):
        names = class_names(snapshot, [label for mistake in mistakes for label in mistake[:2]])
        rows = list(zip(names[::2], names[1::2], (amount(count) for *_, count in mistakes), strict=True))
        yield DataTable("Commonest mistakes", ("true", "predicted", "count"), rows)
    yield _per_class(snapshot, "class", "classes")


@report.register
def _multilabel(snapshot: MultilabelSnapshot, rich: bool) -> Iterator[ReportBlock]:
    yield summary(snapshot, many(len(snapshot.labels), "label", "labels"))
    yield from headlines(snapshot, snapshot.headlines(), rich)
    if snapshot.count:
        if rich:
            yield charts.labels_ranked(snapshot)
        yield _per_class(snapshot, "label", "labels")


@report.register
def _entities(snapshot: EntitiesSnapshot, rich: bool) -> Iterator[ReportBlock]:
    types = many(len(snapshot.labels), "entity type", "entity types")
    yield summary(snapshot, types, snapshot.scheme or "", rows=("sequence", "sequences"))
    yield from headlines(snapshot, snapshot.headlines(), rich)
    if not snapshot.count or not snapshot.labels:
        return
    if rich:
        yield charts.labels_ranked(snapshot)
    yield _per_class(snapshot, "type", "types")
    columns = [getattr(snapshot, name)(average=None) for name in ERRORS]
    shown = charts.weakest(-(snapshot.fn(average=None) + snapshot.invented(average=None)), MAX_ROWS)
    rows: list[Sequence[Any]] = [
        (name, *(amount(column[i]) for column in columns)) for i, name in _named(snapshot, shown)
    ]
    rows.append(("(all)", *(amount(column.sum()) for column in columns)))
    title = "Errors" if len(shown) == len(snapshot.labels) else f"The {len(shown)} types with the most errors"
    yield DataTable(title, ("type", *(name.replace("_", " ") for name in ERRORS)), rows)


@report.register
def _top_k(snapshot: TopKSnapshot, rich: bool) -> Iterator[ReportBlock]:
    yield summary(snapshot)
    yield from headlines(snapshot, snapshot.names()[1:], rich)


@report.register
def _calibration(snapshot: CalibrationSnapshot, rich: bool) -> Iterator[ReportBlock]:
    yield summary(snapshot, many(snapshot.bins, "bin", "bins"))
    yield from headlines(snapshot, snapshot.names()[1:], rich)
    if snapshot.count and rich:
        yield charts.reliability(snapshot)
    observed, predicted, rows = (column.tolist() for column in snapshot.reliability_curve())
    if 0 < len(rows) <= MAX_ROWS:
        yield DataTable(
            "Bins", ("predicted", "observed", "rows"), list(zip(predicted, observed, rows, strict=True))
        )


@report.register
def _curves(snapshot: CurvesSnapshot, rich: bool) -> Iterator[ReportBlock]:
    classes = many(
        len(snapshot.labels), *(("label", "labels") if snapshot.multilabel else ("class", "classes"))
    )
    yield summary(snapshot, classes, "exact" if snapshot.exact else "scores binned")
    yield from headlines(snapshot, snapshot.headlines(), rich)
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
        rows = [(name, *(column[i].item() for column in columns)) for i, name in _named(snapshot, shown)]
        yield DataTable(
            _lowest(len(shown), len(snapshot.labels), "classes", "roc_auc"), ("class", *names), rows
        )


@report.register
def _grouped(snapshot: GroupedSnapshot, rich: bool) -> Iterator[ReportBlock]:
    yield summary(snapshot, many(len(snapshot), "group", "groups"))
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
        yield _compared(title, what, group_names(snapshot, keys), shown, names)
    yield Heading("All groups")
    yield from report(snapshot.total, rich)


@report.register
def _collection(snapshot: CollectionSnapshot, rich: bool) -> Iterator[ReportBlock]:
    for member in walk(snapshot, totals=False):
        title = " / ".join(map(one_line, member.path))
        yield Heading(title)
        for block in report(member.snapshot, rich):
            yield Heading(f"{title} / {block.text}") if isinstance(block, Heading) else block


@report.register
def _series(series: Series, rich: bool) -> Iterator[ReportBlock]:
    length = many(len(series), "step", "steps")
    if not len(series) or not series._totals([])[0].any():
        yield Note(f"{length}, with no rows")
        return
    yield Note(length + ", the last unfinished" * ends_unfinished(series) + _estimated(series))
    steps = list(series[-MAX_ROWS:])
    if steps[-1].provisional:
        yield Note(f"These values are {PROVISIONAL}.")
    names = steps[-1].headlines()[:MAX_COLUMNS]
    if rich:
        yield from (charts.over_time(series, name) for name in names)
    title = "Steps" if len(steps) == len(series) else f"The last {len(steps)} steps"
    yield _compared(title, "start", [step.start for step in steps], steps, names)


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


def summary(snapshot: Snapshot, *facts: str, rows: tuple[str, str] = ("row", "rows")) -> Note:
    period = ""
    if snapshot.start is not None:
        period = f"{cell(snapshot.start)} to {cell(snapshot.end)}"
        period = f"{period} UTC" if isinstance(snapshot.start, datetime) else f"rows {period}"
    expired = f"{snapshot.expired:,} expired" if snapshot.expired else ""
    mark = PROVISIONAL if snapshot.provisional else ""
    told = filter(None, [many(snapshot.count, *rows), *facts, period, expired, mark])
    return Note(", ".join(told) + _estimated(snapshot))


def _estimated(subject: Snapshot | Series) -> str:
    if not subject.estimated:
        return ""
    whole = subject[-1] if isinstance(subject, Series) else subject
    paths = [words(one.prefix[:-1]) for one in walk(whole) if one.snapshot.estimated and not one.grouped]
    members = f" of {' and '.join(paths)}" if any(paths) else ""
    return f"; the values{members} are estimates, without labels"


def _positive(snapshot: PerClassSnapshot) -> str:
    return "" if snapshot.pos_label is None else f"positive class {words(snapshot.pos_label)}"


def headlines(snapshot: Snapshot, names: Sequence[str], rich: bool) -> Iterator[ReportBlock]:
    if not snapshot.count:
        return
    yield Headlines([named_value(snapshot, name, 0.95 if rich else None) for name in names])
    if rich and (slow := [name for name in names if has_slow_interval(snapshot, name)]):
        yield Note(
            f'The other intervals are slow for so large a matrix. For one, call interval("{slow[0]}").'
        )


def _lowest(shown: int, total: int, things: str, name: str) -> str:
    return things.title() if shown == total else f"The {shown} of {total:,} {things} with the lowest {name}"


def _named(snapshot: Any, positions: Sequence[int]) -> Iterator[tuple[int, Name]]:
    labels = snapshot.labels
    return zip(positions, class_names(snapshot, [labels[i] for i in positions]), strict=True)


def _per_class(snapshot: PerClassSnapshot, one: str, several: str) -> DataTable:
    columns = [getattr(snapshot, name)(average=None) for name in RATIOS]
    support = snapshot.support(average=None)
    shown = charts.weakest(columns[-1], MAX_ROWS)
    rows: list[Sequence[Any]] = [
        (name, *(column[i].item() for column in columns), amount(support[i]))
        for i, name in _named(snapshot, shown)
    ]
    total = amount(snapshot.support(average="micro"))
    for average in "macro", "weighted":
        rows.append((f"({average})", *(snapshot.value(f"{name}_{average}") for name in RATIOS), total))
    return DataTable(_lowest(len(shown), len(support), several, "f1"), (one, *RATIOS, "support"), rows)


def _compared(
    title: str, what: str, keys: Sequence[Any], snapshots: list[Snapshot], names: list[str]
) -> DataTable:
    rows = [(key, *row.values()) for key, row in zip(keys, tabulate(snapshots, names), strict=True)]
    return DataTable(title, (what, "rows", *distinct(names, limit=48)), rows)
