"""The commands, and the one place where errors are printed."""

import io
import os
import sys
from typing import Any

import click

from streameval.cli.compare import compare
from streameval.cli.evaluate import evaluate
from streameval.cli.failures import BAD_INPUT, Failure, one_line
from streameval.cli.merge import merge
from streameval.cli.serve import serve
from streameval.cli.show import show
from streameval.cli.store import store

INTERRUPTED, PIPE_CLOSED = 130, 141  # As shells report the signals; 1 would read as a failed gate.


class _App(click.Group):
    def main(self, args: Any = None, prog_name: str | None = None, **options: Any) -> Any:  # type: ignore[override]
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # Labels may be outside the locale.
        try:
            sys.exit(super().main(args, prog_name, standalone_mode=False, **options))
        except click.Abort:
            sys.exit(INTERRUPTED)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
        except Exception as error:
            worded = Failure(error.format_message()) if isinstance(error, click.ClickException) else error
            click.echo(f"streameval: {one_line(worded, args or sys.argv[1:])}", err=True)
        sys.exit(BAD_INPUT)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it at exit.
            return PIPE_CLOSED


@click.group(cls=_App, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="streameval")
def app() -> None:
    """Classification metrics from prediction files, saved states and stores.

    Exit status: 0 if all is well, 1 if a --require fails, 2 for bad usage or input.
    """


app.add_command(evaluate)
app.add_command(show)
app.add_command(compare)
app.add_command(merge)
app.add_command(serve)
app.add_command(store)
