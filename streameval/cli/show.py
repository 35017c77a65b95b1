"""`streameval show`."""

import os
import time
from collections.abc import Callable
from typing import Any

import click

from streameval.cli.failures import Failure, one_line
from streameval.cli.json_text import to_json
from streameval.cli.output import Output, output_options
from streameval.cli.paths import check_paths
from streameval.cli.sources import Opened, open_source, provisional_option


@click.command()
@click.argument("source")
@click.option("--name", metavar="NAME", help="Which of a store's or database's names to read.")
@click.option("--version", metavar="ID", help="Which of that name's versions to read.  [default: latest]")
@click.option("--writer", metavar="ID", help="Read only this writer.")
@provisional_option
@output_options
@click.option("--series", is_flag=True, help="Add a window's steps, one a row.")
@click.option("--alarms", is_flag=True, help="Add a window's alarms, and exit with 1 if one is open.")
@click.option(
    "--alarm-on",
    multiple=True,
    metavar="NAME",
    help="The same, for this metric and not the headlines; repeatable.",
)
@click.option("--watch", is_flag=True, help="Read and report again until interrupted.")
@click.option(
    "--every",
    type=click.FloatRange(0.01, 86_400),
    default=2,
    metavar="SECONDS",
    help="The pause of --watch.  [default: 2]",
)
def show(
    source: str,
    name: str | None,
    version: str | None,
    writer: str | None,
    provisional: bool,
    watch: bool,
    every: float,
    **options: Any,
) -> int:
    """Report on a state file, a store's folder or URL, or a join's database."""
    output = Output(**options)
    check_paths([source] if os.path.isfile(source) else [], output.html)
    read = open_source(source, name, version, writer, provisional)
    if watch:
        _watch(source, read, output, every)
    return _report(source, read(), output)


def _report(source: str, opened: Opened, output: Output, refresh: bool = False) -> int:
    sources = [("Source", [source])] + [("Name", [opened.name or ""])] * bool(opened.name)
    return output.report(
        opened.accumulator, sources, notes=opened.remarks, writers=opened.writers, refresh=refresh
    )


def _watch(source: str, read: Callable[[], Opened], output: Output, every: float) -> None:
    if output.gates or output.group_gates:
        raise Failure("--require sets an exit status and --watch never exits; use one of them")
    while True:
        try:
            opened = read()
        except (Failure, KeyError, OSError, ValueError) as error:  # An outage may pass.
            line = one_line(error, [source])
            click.clear()
            click.echo(to_json({"error": line}) if output.as_json else f"streameval: {line}")
        else:
            _report(source, opened, output, refresh=True)
        time.sleep(every)
