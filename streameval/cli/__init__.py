"""The `streameval` command."""

import gc
import os
import sys

from streameval.cli.failures import BAD_INPUT
from streameval.cli.sparing import without_collecting
from streameval.errors import require


def main() -> None:
    try:
        require("click", "cli")
    except ImportError as error:
        print(f"streameval: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    with without_collecting():
        from streameval.cli.app import app

    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Its own keeps freed memory for a while.
    try:
        app(prog_name="streameval")
    finally:
        gc.freeze()  # Or Python spends a tenth of a short run collecting, as it exits.
