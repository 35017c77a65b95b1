"""`streameval evaluate`."""

import csv
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from typing import Any

import click

from streameval.cli.compare import report_comparison
from streameval.cli.failures import Failure, listed, printable
from streameval.cli.job import Job
from streameval.cli.output import Output, output_options, skipped_note
from streameval.cli.paths import check_paths
from streameval.cli.sparing import without_collecting, without_unused_imports
from streameval.errors import require


def _split(context: click.Context, option: click.Parameter, text: str | None) -> list[str]:
    return next(csv.reader([text], skipinitialspace=True)) if text else []


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option("--truth", metavar="COL", help="The true labels.")
@click.option("--pred", metavar="COL", help="The predicted labels.")
@click.option(
    "--score",
    "scores",
    multiple=True,
    metavar="COL",
    help="The positive class's score; or one per class, repeated or in a list.",
)
@click.option(
    "--against", multiple=True, metavar="COL", help="A second model's --pred or --score, to compare with."
)
@click.option("--confidence", metavar="COL", help="The probability that --pred is right.")
@click.option(
    "--labels", callback=_split, metavar="A,B,...", help="All labels, in order; others are refused."
)
@click.option("--pos-label", metavar="LABEL", help="The positive class.")
@click.option(
    "--threshold",
    type=float,
    metavar="P",
    help="The least probability, or --raw score, that is positive.  [default: 0.5]",
)
@click.option("--logits", is_flag=True, help="The scores are logits, not probabilities.")
@click.option("--raw", is_flag=True, help="The scores only rank the rows, in any unit.")
@click.option("--entities", is_flag=True, help="Count entities, from CoNLL or from lists of tags.")
@click.option(
    "--scheme", type=click.Choice(["IOB2", "IOE2", "IOBES", "BILOU"]), help="Judge --entities strictly."
)
@click.option("--multilabel", is_flag=True, help="The truth is a list with a 0 or 1 for each label.")
@click.option(
    "--unknown",
    type=click.Choice(["raise", "miss"]),
    default="raise",
    help="With miss, an empty or off-list --pred is a wrong answer.",
)
@click.option("--ignore", metavar="LABEL", help="Leave out the rows with this truth.")
@click.option("--weight", metavar="COL", help="Each row's weight.")
@click.option("--unit", metavar="COL", help="Rows that share it are alike, which widens the intervals.")
@click.option("--by", multiple=True, metavar="COL", help="Report on each group; repeatable.")
@click.option("--time", metavar="COL", help="Each row's time; report on each --step.")
@click.option("--step", metavar="DURATION", help="The length of a step, such as 1h or 7d.")
@click.option("--save", metavar="STATE", help="Save the counts, for merge and show.")
@output_options
@click.option("--truth-file", metavar="FILE", help="The truth stands in this file, row by row or --on ids.")
@click.option("--on", multiple=True, metavar="COL[=COL]", help="The id that pairs the files; repeatable.")
@click.option("--missing-ids", type=click.Choice(["skip", "miss"]), help="For ids with no prediction.")
@click.option("--extra-ids", type=click.Choice(["skip"]), help="For predictions with no truth.")
@click.option(
    "--repeated-ids", type=click.Choice(["first", "last", "all"]), help="Which rows of an id count."
)
@click.option("--no-header", is_flag=True, help="Columns are numbered from 1.")
@click.option("--row-names", is_flag=True, help="Rows start with a name that has no heading.")
@click.option(
    "--quotes",
    type=click.Choice(["yes", "no"]),
    help='Whether " encloses fields, where a file leaves it open.',
)
@click.option(
    "--records", metavar="KEY", help="Where a JSON object holds its records; . if it holds columns."
)
@click.option("--sheet", metavar="NAME", help="Which sheet of a workbook to read.")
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
    "--bins", type=click.IntRange(1), metavar="N", help="The bins of the calibration.  [default: 15]"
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

    A FILE is CSV, TSV, JSON or JSON Lines, gzipped or not, Parquet, .npy, .npz or a workbook; or a folder,
    a pattern with *, or a URL of such files; - is standard input.
    """
    with without_collecting():
        require("pyarrow", "cli")
        from streameval.cli.counting import MOST_STEPS, Counting
        from streameval.cli.dataset import Dataset

    if options["entities"]:  # CoNLL ends its lines with the truth and the prediction.
        options["truth"] = options["truth"] or ("-1" if options["truth_file"] else "-2")
        options["pred"] = options["pred"] or "-1"
    job = Job(**{field.name: options.pop(field.name) for field in fields(Job)})
    output = Output(series=bool(job.time), **options)
    if (output.span or output.end) and not job.time:
        raise Failure("--span and --end go with --time and --step")
    dataset = Dataset(job)
    predictions, truths = dataset.local_paths
    check_paths(predictions, save, output.html)
    check_paths(truths, save, output.html)
    with _progress_bar() as progress, without_unused_imports():
        found = Counting(job, dataset, save and output.span, progress).run()
    if job.time:
        output.end = output.end or "latest"
        if found.accumulator.compute(end="latest").count < found.rows:
            raise Failure(
                f"the times in {job.time!r} cover more than {MOST_STEPS:,} steps or 100 years;"
                " correct a stray time, or give a longer --step"
            )
    if save:
        found.to_save.save(save)
        if output.span and (older := found.rows - found.to_save.compute(end="latest").count):
            found.notes.append(f"Rows older than --span, left out of the saved state: {older:,}.")
    sources = [("Source", job.files)]
    if job.against:
        models = f"a is {listed(job.against)}, and b is {listed(job.scores or [job.pred])}."
        notes = [models, *skipped_note(found.skipped), *found.notes]
        return report_comparison(output, sources, found.against, found.accumulator, notes=notes)
    return output.report(found.accumulator, sources, skipped=found.skipped, notes=found.notes)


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
