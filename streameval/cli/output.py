"""The options that `show` and `evaluate` share: which steps to read, how to report, and the gates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import click

from streameval.accumulators.polling import SeriesByMember
from streameval.cli.failures import GATE_FAILED, Failure, printable
from streameval.cli.gates import Gate, metrics_option
from streameval.cli.json_text import step_documents, to_document, to_json
from streameval.snapshots import Series, Snapshot

Steps = Series | SeriesByMember | None
Sources = Sequence[tuple[str, Sequence[str]]]  # For the head of a report: terms, each with files or URLs.


def _rows_or_duration(text: str) -> int | str:
    return int(text) if text.isdecimal() else text


def _end(text: str) -> int | str | datetime:
    if text == "latest" or text.isdecimal():
        return _rows_or_duration(text)
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        raise Failure(f"--end takes latest, or a time such as 2024-01-31T12:00, not {text!r}") from None


span_option = click.option(
    "--span", type=_rows_or_duration, metavar="DURATION", help="Read only this much of a window, such as 15m."
)
html_option = click.option("--html", metavar="FILE", help="Also write the report as one self-contained page.")
title_option = click.option("--title", metavar="TEXT", help="The report's heading.")
_OPTIONS = (
    click.option(
        "--require",
        "gates",
        type=Gate,
        multiple=True,
        metavar="CONDITION",
        help="Exit with 1 unless it holds, such as 'f1_macro>=0.8'; repeatable.",
    ),
    click.option(
        "--require-each",
        "group_gates",
        type=Gate,
        multiple=True,
        metavar="CONDITION",
        help="The same, for every group; repeatable.",
    ),
    metrics_option,
    click.option("--json", "as_json", is_flag=True, help="Print JSON in place of the report."),
    html_option,
    title_option,
    span_option,
    click.option(
        "--end", type=_end, metavar="TIME", help="Where the span ends: a time, or latest for the newest rows."
    ),
)


def output_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def skipped_note(skipped: int | None) -> list[str]:
    return [f"Rows skipped for an empty value: {skipped:,}."] if skipped else []


@dataclass
class Output:
    gates: Sequence[Gate]
    group_gates: Sequence[Gate]
    as_json: bool
    html: str | None
    title: str | None
    span: Any
    end: Any
    series: bool
    alarms: bool = False
    alarm_on: Sequence[str] = ()

    def report(
        self,
        accumulator: Any,
        sources: Sources,
        *,
        skipped: int | None = None,
        notes: Sequence[Any] = (),
        writers: Sequence[Any] = (),
        refresh: bool = False,
    ) -> int:
        """Print and write all that was asked for, and return the exit status."""
        snapshot, steps = self.read(accumulator)
        verdicts = [gate.judge(snapshot) for gate in self.gates]
        verdicts += [verdict for gate in self.group_gates for verdict in gate.judge_each(snapshot)]
        status = next((note for note in notes if not isinstance(note, str)), None)  # A join's.
        notes = [*skipped_note(skipped), *map(str, notes)]
        if self.end is None and not snapshot.count and not accumulator.is_empty:
            notes = [*notes, "No row is in the span that ends now; --end latest reads the newest rows."]
        alarms = None
        if self.alarms or self.alarm_on:
            from streameval.cli.alarms import find_alarms

            alarms, on_alarms = find_alarms(accumulator, self.alarm_on, self.end, writers)
            notes = [*notes, *on_alarms]
        remarks = [*map(printable, notes), *map(str, alarms or ()), *map(str, verdicts)]
        self.write_html(sources, snapshot, steps, notes=notes, verdicts=verdicts, alarms=alarms or ())
        if self.as_json:
            document = to_document(snapshot) | {"notes": notes, "gates": [v.to_document() for v in verdicts]}
            if skipped is not None:
                document["skipped"] = skipped
            if status:
                document["status"] = status._asdict()
            if alarms is not None:
                document["alarms"] = [alarm.to_document() for alarm in alarms]
            if steps is not None:
                document["series"] = _documents(steps)
            click.echo(to_json(document, indent=None if refresh else 2))
        else:
            text = self.text(str(snapshot), str(steps or ""), "\n".join(remarks))
            if refresh:
                click.clear()
            click.echo(text)
        is_alarmed = any(alarm.is_open for alarm in alarms or ())
        return 0 if all(verdict.holds for verdict in verdicts) and not is_alarmed else GATE_FAILED

    def text(self, *paragraphs: str) -> str:
        return "\n\n".join(filter(None, [printable(self.title or ""), *paragraphs]))

    def write_html(self, sources: Sources, *subjects: Any, **remarks: Any) -> None:
        if self.html:
            from streameval.cli.report_file import write_report

            write_report(self.html, self.title, sources, *subjects, **remarks)

    def read(self, accumulator: Any) -> tuple[Snapshot, Steps]:
        if not accumulator.windowed:
            if self.series or self.span is not None or self.end is not None:
                raise Failure("--span, --end and --series are for a Window, and this state has none")
            return accumulator.compute(), None
        span, steps = self.span, None
        if self.series:
            steps = accumulator.series(span="occupied" if span is None else span, end=self.end)
        if (
            isinstance(steps, Series)
            and steps
            and span is None
            and self.end is not None
            and accumulator.kind == "Window"
        ):
            span = steps[-1].end - steps[0].start  # The same rows, under the dates that they cover.
            span = None if isinstance(span, int) else span
        return accumulator.compute(span=span, end=self.end), steps


def _documents(steps: Series | SeriesByMember) -> Any:
    if isinstance(steps, SeriesByMember):
        return {path: _documents(own) for path, own in steps.items()}
    return step_documents(steps)
