"""The `streameval` command."""

import gc
import os
import sys

from streameval.cli.failures import BAD_INPUT
from streameval.errors import require


class _WithoutPandas:
    """pyarrow imports pandas wherever it is installed, which takes longer than reading most files."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("the streameval command does not use pandas", name=name)


def main() -> None:
    try:
        require("click", "cli")
    except ImportError as error:
        print(f"streameval: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    from streameval.cli.app import app

    sys.meta_path.insert(0, _WithoutPandas)
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Its own keeps freed memory for a while.
    try:
        app(prog_name="streameval")
    finally:
        gc.freeze()  # Or Python spends a tenth of a short run collecting, as it exits.
