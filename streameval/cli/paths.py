"""Checks on the files that a command is given, before it does any work."""

import os
from collections.abc import Sequence

from streameval.cli.failures import Failure


def _identity(path: str) -> object:
    """What links and other spellings of a path have in common."""
    if path == "-" or not os.path.exists(path):
        return os.path.realpath(path)
    status = os.stat(path)
    return status.st_dev, status.st_ino


def check_paths(inputs: Sequence[str], *outputs: str | None) -> None:
    """Refuse an input that is missing or given twice, and an output that would replace another file here."""
    seen: dict[object, str] = {}
    for path in inputs:
        if path != "-":
            os.stat(path)
        if (identity := _identity(path)) in seen:
            raise Failure(f"{seen[identity]} and {path} are the same file; its rows would be counted twice")
        seen[identity] = path
    for path in filter(None, outputs):
        if os.path.isdir(path) or not os.path.isdir(os.path.dirname(path) or "."):
            raise Failure(f"cannot write {path}: give a file's name in a folder that exists")
        if (identity := _identity(path)) in seen:
            raise Failure(f"{path} would overwrite {seen[identity]}, which this command also uses")
        seen[identity] = path
