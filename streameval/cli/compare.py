"""`streameval compare`, and the report of a comparison that `evaluate --against` shares."""

import os
from collections.abc import Sequence
from typing import Any

import click

import streameval as se
from streameval.cli.failures import GATE_FAILED, Failure, printable
from streameval.cli.json_text import to_json
from streameval.cli.output import Output, Sources, output_options
from streameval.cli.paths import check_paths
from streameval.cli.sources import open_source


@click.command()
@click.argument("a")
@click.argument("b")
@click.option("--store", metavar="STORE", help="A and B are names in this store's folder or URL.")
@click.option("--name", metavar="NAME", help="A and B are stores: read this name from both.")
@click.option("--metric", multiple=True, metavar="NAME", help="In place of the headline metrics; repeatable.")
@click.option(
    "--level",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.95,
    metavar="LEVEL",
    help="Of the intervals.  [default: 0.95]",
)
@output_options
def compare(
    a: str, b: str, store: str | None, name: str | None, metric: Sequence[str], level: float, **options: Any
) -> int:
    """Report how B differs from A, two state files or stores.

    A --require is about B minus A, and holds only if it does for the whole interval.
    """
    if store is not None and name is not None:
        raise Failure("with --store, A and B are the names; leave out --name")
    output = Output(**options, series=False)
    check_paths([own for own in (a, b) if store is None and os.path.isfile(own)], output.html)
    accumulators, notes = [], []
    for side, own in ("a", a), ("b", b):
        accumulator, remarks, *_ = (open_source(own, name) if store is None else open_source(store, own))()
        accumulators.append(accumulator)
        notes += [f"{side}: {remark}" for remark in remarks]
    return report_comparison(
        output, [("a", [a]), ("b", [b])], *accumulators, metrics=metric, level=level, notes=notes
    )


def report_comparison(
    output: Output,
    sources: Sources,
    a: Any,
    b: Any,
    *,
    metrics: Sequence[str] = (),
    level: float = 0.95,
    notes: Sequence[str] = (),
) -> int:
    """Print and write how accumulator `b` differs from `a`, judge the gates, and return the exit status."""
    first, second = (output.read(own)[0] for own in (a, b))
    table = se.compare(first, second, metrics or None, level=level)
    verdicts = [gate.judge_difference(first, second, level) for gate in output.gates]
    for gate in output.group_gates:
        verdicts += gate.judge_each_difference(first, second, level)
    remarks = [*map(printable, notes), *map(str, verdicts)]
    output.write_html(sources, table, notes=notes, verdicts=verdicts)
    if output.as_json:
        gates = [verdict.to_document() for verdict in verdicts]
        click.echo(
            to_json({"level": level, "comparisons": table.to_rows(), "notes": notes, "gates": gates}, 2)
        )
    else:
        click.echo(output.text(str(table), "\n".join(remarks)))
    return 0 if all(verdict.holds for verdict in verdicts) else GATE_FAILED
