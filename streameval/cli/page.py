"""The live page: the report of one name, between the list of names and its writers."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from itertools import takewhile
from typing import Any
from urllib.parse import urlencode

from streameval.accumulators.versions import window_members
from streameval.cli.failures import printable
from streameval.durations import to_microseconds, to_text
from streameval.integrations._poller import Poll, Reading, by_urgency
from streameval.reports import charts, contents, html
from streameval.reports.blocks import DataTable, Heading, Headlines, Note, ReportBlock, cell, words
from streameval.snapshots import Series, Snapshot, walk
from streameval.store import Writer

MAX_POINTS = 60  # In a chart over time; each interval may take thousands of resamples.
MAX_WRITERS = 20

StepsByMember = dict[tuple[str, ...], list[Snapshot]]

HEAD = """<script defer src="static/refresh.js"></script><style>
h1{margin-bottom:2px}
h1,.where,.problem,.remark{overflow-wrap:anywhere}
.where{margin:0 0 14px;font-size:13px;opacity:.72}
.problem{border-left:4px solid #d33;background:#d332;padding:10px 14px;font-size:14px}
.remark{border-left:4px solid #d90;background:#d902;padding:10px 14px;font-size:14px}
#offline:not([hidden])+main{opacity:.4}
nav{display:flex;flex-wrap:wrap;gap:8px;margin-bottom:16px;max-height:200px;overflow-y:auto;font-size:14px}
nav a{color:inherit;text-decoration:none;border:1px solid #8884;border-radius:6px;padding:5px 12px}
nav a[aria-current]{border-color:#1f68c4;background:#1f68c422}
nav a.failed{border-color:#d33}
nav small{display:block;opacity:.72}
</style>"""
OFFLINE = (
    '<p id="offline" class="problem" role="alert" hidden>'
    "The server does not answer, so what is below is out of date. Trying again.</p>"
)


def render(location: str, poll: Poll, name: str | None) -> str:
    """The page of `name`, or of the first name."""
    name = next(iter(poll.readings), None) if name is None else name
    parts = [f'<p class="where">{escape(words(location, 200))}, read at {cell(poll.time)[:19]} UTC</p>']
    if poll.error:
        parts.append(_problem(f"The store is unavailable: {poll.error}"))
    parts.append(f"<nav>{''.join(_links(poll.readings, name))}</nav>")
    if name is not None and name in poll.readings and not poll.error:
        reading = poll.readings[name]
        if reading.error:
            parts.append(_problem(f"This name cannot be read: {reading.error}"))
        parts += [f'<p class="remark">{escape(printable(remark))}</p>' for remark in reading.remarks]
        parts.append(html.render([*_report(reading), *_writers(reading.writers)]))
    elif not poll.error:
        under = "here" if name is None else f"as {words(name)}"
        parts.append(html.render([Note(f"Nothing has been published {under} yet.")]))
    return html.page(f"{OFFLINE}<main>{''.join(parts)}</main>", "streameval", head=HEAD)


def _problem(text: str) -> str:
    return f'<p class="problem" role="alert">{escape(text)}</p>'


def _links(readings: Mapping[str, Reading], chosen: str | None) -> Iterator[str]:
    for name, reading in readings.items():
        status = "cannot be read"
        if reading.snapshot is not None:
            first = reading.snapshot.headlines()[0]
            status = f"{words(first)} {cell(reading.snapshot.value(first))}"
        marks = ' class="failed"' * bool(reading.error) + ' aria-current="page"' * (name == chosen)
        link = escape(urlencode({"name": name}))
        yield f'<a href="?{link}"{marks}><b>{escape(words(name))}</b><small>{escape(status)}</small></a>'


def _report(reading: Reading) -> Iterator[ReportBlock]:
    snapshot, accumulator = reading.snapshot, reading.accumulator
    if snapshot is None:
        return
    if not snapshot.count and not accumulator.is_empty:
        yield Note("No row is in the span that ends now. “streameval show --end latest” reads older ones.")
    recent: StepsByMember = defaultdict(list)
    whole: StepsByMember = defaultdict(list)
    for path in window_members(accumulator):
        window = accumulator.member(path) if path else accumulator
        series = window.series("occupied")
        latest = list(series[-MAX_POINTS:])
        recent |= _by_member(latest, path)
        whole |= _by_member(latest if len(series) <= MAX_POINTS else _pooled(window, series), path)
    yield from _sections(snapshot, recent, whole)


def _pooled(accumulator: Any, series: Series) -> list[Snapshot]:
    """Runs of steps taken together, so that a long window is neither slow to draw nor a blur."""
    steps, last = math.ceil(len(series) / MAX_POINTS), series[-1]
    span = steps * (last.end - last.start)
    return [accumulator.compute(span, last.end - back * span) for back in range(len(series) // steps)][::-1]


def _sections(snapshot: Snapshot, recent: StepsByMember, whole: StepsByMember) -> Iterator[ReportBlock]:
    """A section for each member, and one for each grouping."""
    for member in walk(snapshot):
        titles = [words(name) for name in member.path]
        if not member.grouped:
            if titles:
                yield Heading(" / ".join(titles))
            yield from _section(member.snapshot, recent[member.path], whole[member.path])
        elif member.snapshot.count:
            yield Heading(" / ".join([*titles, "By group"]))
            blocks = contents.report(member.snapshot, True)
            yield from takewhile(lambda block: not isinstance(block, Heading), blocks)


def _by_member(steps: list[Snapshot], window_path: str) -> StepsByMember:
    found, prefix = defaultdict(list), tuple(filter(None, window_path.split("/")))
    for step in steps:
        for member in walk(step):
            if not member.grouped:
                found[prefix + member.path].append(member.snapshot)
    return found


def _section(snapshot: Snapshot, recent: list[Any], whole: list[Any]) -> Iterator[ReportBlock]:
    """The usual report, in a monitor's order: the values, how they have moved, the details."""
    blocks = list(contents.report(snapshot, True))
    top = list(takewhile(lambda block: isinstance(block, Note | Headlines), blocks))
    yield from top
    if recent:
        names, each = snapshot.headlines(), whole[-1].end - whole[-1].start
        each = f"{each:,} rows" if isinstance(each, int) else to_text(to_microseconds(each, "step"))
        yield charts.over_time(Series(recent), names[0])
        yield charts.over_time(Series(whole), names, None)._replace(title=f"Headline values, each {each}")
        yield charts.over_time(Series(whole), "count", None)._replace(title=f"Rows, each {each}")
    yield from blocks[len(top) :]


def _writers(writers: Sequence[Writer]) -> Iterator[ReportBlock]:
    def state(writer: Writer) -> str:
        return "silent" if writer.silent else writer.state

    if not writers:
        return
    shown = sorted(by_urgency(writers), key=lambda writer: state(writer) != "silent")[:MAX_WRITERS]
    rows = [(words(writer.id), state(writer), f"{writer.age:,.0f} s ago") for writer in shown]
    title = ", ".join(f"{count:,} {kind}" for kind, count in Counter(map(state, writers)).items())
    title += f"; {len(shown)} are shown" * (len(shown) < len(writers))
    yield Heading("Writers")
    yield DataTable(title, ("writer", "state", "last write"), rows)
