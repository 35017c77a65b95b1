"""`streameval merge`."""

from typing import Any

import click

import streameval as se
from streameval.accumulators.versions import merge_widely
from streameval.cli.failures import Failure
from streameval.cli.output import html_option, title_option
from streameval.cli.paths import check_paths
from streameval.cli.sources import load_file


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "-o", "--output", required=True, metavar="FILE", help="The merged state: written whole, or not at all."
)
@html_option
@title_option
def merge(files: tuple[str, ...], output: str, html: str | None, title: str | None) -> None:
    """Add saved states into one."""
    # An output that is also an input is refused: running `merge * -o all` again would count rows twice.
    check_paths(files, output, html)
    if title and not html:
        raise Failure("--title goes with --html")
    total = load_file(files[0])
    for path in files[1:]:
        try:
            total = _added(total, load_file(path))
        except se.MergeError as error:
            raise Failure(f"{path} does not merge with {files[0]}: {error}") from None
    total.save(output)
    if html:
        from streameval.cli.report_file import write_report

        snapshot = total.compute(end="latest") if total.windowed else total.compute()
        write_report(html, title, [("Sources", files)], snapshot)


def _added(total: Any, other: Any) -> Any:
    try:
        return total.merge(other)
    except se.MergeError:  # `evaluate` gives the curves of a large file fewer bins.
        return merge_widely([total, other])
