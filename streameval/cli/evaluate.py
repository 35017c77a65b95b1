"""`streameval evaluate`."""

import csv
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import click

from streameval.cli.failures import Failure, printable
from streameval.cli.output import Output, output_options
from streameval.cli.paths import check_paths
from streameval.errors import require


def _split(context: click.Context, option: click.Parameter, text: str | None) -> list[str]:
    return next(csv.reader([text], skipinitialspace=True)) if text else []


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--truth", required=True, metavar="COL", help="The true labels.")
@click.option("--pred", metavar="COL", help="The predicted labels.")
@click.option(
    "--score",
    "scores",
    multiple=True,
    metavar="COL",
    help="The positive class's score; or repeated, one a class.",
)
@click.option(
    "--labels", callback=_split, metavar="A,B,...", help="All labels, in order; others are refused."
)
@click.option("--pos-label", metavar="LABEL", help="The positive class.")
@click.option(
    "--threshold",
    type=click.FloatRange(0, 1),
    metavar="P",
    help="The least probability that is positive.  [default: 0.5]",
)
@click.option("--logits", is_flag=True, help="The scores are logits, not probabilities.")
@click.option("--weight", metavar="COL", help="Each row's weight.")
@click.option("--by", multiple=True, metavar="COL", help="Report on each group; repeatable.")
@click.option("--time", metavar="COL", help="Each row's time; report on each --step.")
@click.option("--step", metavar="DURATION", help="The length of a step, such as 1h or 7d.")
@click.option("--save", metavar="STATE", help="Save the counts, for merge and show.")
@output_options
@click.option("--skip-empty", is_flag=True, help="Skip and count the rows that lack a value.")
@click.option("--ignore-case", is_flag=True, help="Join labels and keys that differ only in case.")
@click.option("--as-text", multiple=True, metavar="COL", help="Keep a column's labels or keys as written.")
@click.option("--encoding", default="utf-8", metavar="NAME", show_default=True, help="Of text files.")
@click.option(
    "--decimal", type=click.Choice([".", ","]), help="The decimal mark, where a file leaves it open."
)
@click.option(
    "--time-format",
    metavar="FORMAT",
    help="A pattern such as %d/%m/%Y; s, ms, us or ns since 1970; or excel.",
)
@click.option(
    "--max-labels",
    type=click.IntRange(1),
    default=100_000,
    metavar="N",
    help="Raise the limit of 100,000 labels.",
)
@click.option(
    "--max-groups",
    type=click.IntRange(1),
    default=10_000,
    metavar="N",
    help="Raise the limit of 10,000 groups.",
)
@click.option(
    "--max-bins", type=click.IntRange(2), metavar="N", help="The most bins for each column of scores."
)
def evaluate(save: str | None, **options: Any) -> int:
    """Report on files of predictions.

    A FILE is CSV, TSV or JSON Lines, gzipped or not, or Parquet; - is standard input.
    """
    require("pyarrow", "cli")
    from streameval.cli.counting import Counting
    from streameval.cli.plan import MOST_STEPS, Plan

    plan = Plan(**{field.name: options.pop(field.name) for field in fields(Plan)})
    output = Output(series=bool(plan.time), **options)
    if (output.span or output.end) and not plan.time:
        raise Failure("--span and --end go with --time and --step")
    check_paths(plan.files, save, output.html)
    with _progress_bar() as progress:
        counted = Counting(plan, progress).run()
    if plan.time:
        output.end = output.end or "latest"
        if counted.accumulator.compute(end="latest").count < counted.rows:
            raise Failure(
                f"the times in {plan.time!r} cover more than {MOST_STEPS:,} steps or 100 years;"
                " correct a stray time, or give a longer --step"
            )
    if save:
        counted.accumulator.save(save)
    return output.report(counted.accumulator, skipped=counted.skipped, notes=counted.notes)


@contextmanager
def _progress_bar() -> Iterator[Callable[[str, float | None], None]]:
    if not sys.stderr.isatty():
        yield lambda file, share: None
        return
    bars, console = require("rich.progress", "cli"), require("rich.console", "cli").Console(stderr=True)
    name = bars.TextColumn("{task.description}", markup=False)
    columns = (name, bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeElapsedColumn())
    with bars.Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda file, share: bar.update(
            task, description=printable(file), total=share and 1, completed=share
        )
