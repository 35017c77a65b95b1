"""From paths, folders, patterns and URLs to the files that they stand for."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import unquote

from streameval.cli.failures import Failure, without_secrets
from streameval.errors import require

# What these folders hold beside their files decides which of the files count.
_NOT_PLAIN_FOLDERS = {
    "_delta_log": "is a Delta table, whose files may hold deleted rows; export it as Parquet",
    ".hoodie": "is a Hudi table, whose files may hold deleted rows; export it as Parquet",
    "_temporary": "is still being written, or its job failed: it holds a folder _temporary",
}


@dataclass(frozen=True)
class InputFile:
    name: str
    open: Callable[[], Any]
    size: int | None = None  # None for a pipe, which can be read only once.
    local_path: str | None = None
    partitions: Mapping[str, str | None] = field(default_factory=dict)


def find_files(path: str) -> list[InputFile]:
    if path == "-":
        return [InputFile("standard input", partial(open, 0, "rb", closefd=False), local_path=path)]
    if "://" not in path and not os.path.isdir(path) and (os.path.exists(path) or "*" not in path):
        size = os.path.getsize(path) if os.path.isfile(path) else None
        return [InputFile(path, partial(open, path, "rb"), size, path, _partitions(path))]
    if path.startswith("s3://"):
        require("s3fs", "s3")
    try:
        system, root = require("fsspec", "cli").url_to_fs(path)
        found = _list(path, system, root.rstrip("/"))
    except (Failure, ImportError):
        raise
    except Exception as error:  # Each store's client has errors of its own.
        reason = "it does not exist" if isinstance(error, FileNotFoundError) else error
        raise Failure(f"{path} cannot be read: {reason}") from None
    if not found:
        raise Failure(f"{path} holds no file to read")
    is_local = "file" in system.protocol
    return [
        InputFile(
            own if is_local else without_secrets(system.unstrip_protocol(own)),
            partial(system.open, own, "rb"),
            size,
            own if is_local else None,
            _partitions(own),
        )
        for own, size in sorted(found.items())
    ]


def _list(path: str, system: Any, root: str) -> dict[str, int | None]:
    """The size of each file, without the markers, checksums and empty parts that engines leave."""
    found = {}
    for match in system.glob(root) if "*" in root else [root]:
        info = system.info(match)
        if info["type"] != "directory" and match == root:
            return {root: info["size"]}
        for name, own in (
            system.find(match, detail=True) if info["type"] == "directory" else {match: info}
        ).items():
            parts = name[root.partition("*")[0].rfind("/") + 1 if "*" in root else len(root) + 1 :].split("/")
            for part in _NOT_PLAIN_FOLDERS.keys() & parts:
                raise Failure(f"{path} {_NOT_PLAIN_FOLDERS[part]}")
            if own["size"] and not any(part[:1] in "._" and "=" not in part[1:] for part in parts):
                found[name] = own["size"]
    return found


def _partitions(path: str) -> dict[str, str | None]:
    """The columns that folders such as `day=2024-01-31` stand for."""
    folders = (part.partition("=") for part in path.replace(os.sep, "/").split("/")[:-1] if "=" in part)
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, _, value in folders
    }
