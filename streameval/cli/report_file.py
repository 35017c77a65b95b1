"""The page that `--html` writes: what failed, what the report is about, and then the report."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import click
from click.core import ParameterSource

from streameval.accumulators.polling import SeriesByMember
from streameval.atomic import write_atomically
from streameval.cli.alarms import Alarm
from streameval.cli.failures import printable
from streameval.cli.gates import METRIC_FILES, Verdict
from streameval.cli.output import Sources, Steps
from streameval.reports import contents, html
from streameval.reports.blocks import Facts, Heading, LineChart, Note, Notice, ReportBlock, TimeMark, many
from streameval.reports.names import one_line, words
from streameval.store.backends.urls import without_secrets

MAX_FAILURES = 10  # At the top. With more, the report would start pages further down.
MAX_FILES = 10
_NOT_ABOUT_THE_FIGURES = ("html", "title", "as_json", "save", "output", "watch", "every")


def write_report(
    path: str,
    title: str | None,
    sources: Sources,
    subject: Any,
    steps: Steps = None,
    *,
    notes: Sequence[str] = (),
    verdicts: Sequence[Verdict] = (),
    alarms: Sequence[Alarm] = (),
) -> None:
    """Each of the `sources` is a term, such as "Source", with its files or URLs."""
    context = click.get_current_context()
    about = {term: _listed(locations) for term, locations in sources}
    about["Options"] = " ".join(_options(context))
    failures = [str(verdict) for verdict in verdicts if not verdict.holds]
    failures += [str(alarm) for alarm in alarms if alarm.is_open]
    blocks: list[ReportBlock] = [Notice(text, "failed") for text in failures[:MAX_FAILURES]]
    if rest := failures[MAX_FAILURES:]:
        blocks.append(Notice(f"{len(rest):,} more failed, and are listed at the end.", "failed"))
    blocks += [Notice(str(verdict), "passed") for verdict in verdicts if verdict.holds]
    blocks.append(contents.about(about, context.command.name))
    blocks += [Note(printable(note)) for note in notes]
    blocks += [*contents.report(subject, True), *_over_time(steps, alarms)]
    if ended := [("ended", str(alarm).partition("  ")[2]) for alarm in alarms if not alarm.is_open]:
        blocks.append(Facts(ended, "Alarms that have ended"))
    if rest:
        blocks.append(
            Facts(
                [(word, text.strip()) for word, _, text in (one.partition(" ") for one in rest)],
                "More failures",
            )
        )
    title = title or _title(subject, sources)
    write_atomically(path, html.page(html.render(contents.with_full_names(blocks)), title).encode())


def _title(subject: Any, sources: Sources) -> str:
    """Such as "Classification report: predictions.csv"."""
    names = []
    for _, locations in sources:
        first = _shown(locations[0])
        if "://" not in first or PurePath(first).suffix:  # The end of a store's URL may be only "/0".
            first = PurePath(first).name or first
        names.append(first + f" and {len(locations) - 1:,} more" * (len(locations) > 1))
    return f"{contents.title(subject)}: {', '.join(names)}"


def _shown(location: str) -> str:
    return "standard input" if location == "-" else printable(without_secrets(location))


def _listed(locations: Sequence[str]) -> str:
    rest = len(locations) - MAX_FILES
    more = [f"and {many(rest, 'more file', 'more files')}"] * (rest > 0)
    return "\n".join([*map(_shown, locations[:MAX_FILES]), *more])


def _options(context: click.Context) -> Iterator[str]:
    """Those that were given, as they could be typed again."""
    for option in context.command.params:
        name = option.name or ""
        was_given = context.get_parameter_source(name) is ParameterSource.COMMANDLINE
        if not isinstance(option, click.Option) or not was_given or name in _NOT_ABOUT_THE_FIGURES:
            continue
        flag, value = (
            option.opts[0],
            context.meta[METRIC_FILES] if name == "metrics" else context.params[name],
        )
        if option.is_flag:
            yield flag
            continue
        for one in value if option.multiple else [",".join(value) if isinstance(value, list) else value]:
            yield f"{flag} {shlex.quote(printable(without_secrets(str(one))))}"


def _over_time(steps: Steps, alarms: Sequence[Alarm]) -> Iterator[ReportBlock]:
    by_member = steps if isinstance(steps, SeriesByMember) else {"": steps} if steps else {}
    for path, series in by_member.items():
        yield Heading(f"{one_line(path)} / Over time" if path else "Over time")
        for block in contents.report(series, True):
            if isinstance(block, LineChart):
                metric = "/".join(filter(None, [path, words(block.lines[0].metric).full]))
                own = (one for one in alarms if one_line(one.metric) == metric and one.change.group is None)
                block = block._replace(
                    marks=[TimeMark(one.change.start, one.change.ended, str(one)) for one in own]
                )
            yield block
