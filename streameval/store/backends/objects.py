"""Keys as objects, through fsspec."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from typing import Any

from streameval.errors import require
from streameval.store.backends.urls import parsing, reaching, without_secrets


class ObjectStore:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.location = without_secrets(url)
        self._url = url
        self._options = {**options, "use_listings_cache": False, "skip_instance_cache": True}
        self._connections: dict[int, tuple[Any, str]] = {}
        with parsing(self.location):
            self._connect()
        _keep_working_at_exit()

    def _connect(self) -> tuple[Any, str]:
        """The file system and the root in it. fsspec's connections do not survive a fork."""
        if os.getpid() not in self._connections:
            if self._url.startswith("s3://"):
                require("s3fs", "s3")
            files, root = require("fsspec", "fsspec").url_to_fs(self._url, **self._options)
            self._connections[os.getpid()] = files, root.rstrip("/")
        return self._connections[os.getpid()]

    @contextmanager
    def _at(self, folder: str) -> Iterator[tuple[Any, str]]:
        with reaching(self.location):
            files, root = self._connect()
            yield files, f"{root}/{folder}"

    def folders(self) -> list[str]:
        return list(self.keys(""))

    def keys(self, folder: str) -> Mapping[str, float]:
        with self._at(folder) as (files, path):
            try:
                entries = files.ls(path, detail=True)
            except FileNotFoundError as error:
                # An empty folder raises the same type as a missing bucket, with the path as its only text.
                if re.search("(bucket|container) does not exist", str(error)):
                    raise
                return {}
        times = {entry["name"].removeprefix(path).strip("/"): _modified(entry) for entry in entries}
        return {key: modified for key, modified in times.items() if key}

    def get(self, folder: str, keys: Sequence[str]) -> list[bytes | None]:
        with self._at(folder) as (files, path):
            # A range from 0 is one request a key, all at once, and reads one version of each.
            values = files.cat_ranges([f"{path}/{key}" for key in keys], 0, None, on_error="return")
            for key, value in zip(keys, values, strict=True):
                if not isinstance(value, bytes | FileNotFoundError):
                    raise OSError(f"{folder}/{key}: {value}")
        return [value if isinstance(value, bytes) else None for value in values]

    def put(self, folder: str, key: str, value: bytes) -> None:
        with self._at(folder) as (files, path):
            files.pipe_file(f"{path}/{key}", value)

    def delete(self, folder: str, keys: Sequence[str]) -> None:
        with self._at(folder) as (files, path):
            for key in keys:
                with suppress(FileNotFoundError):
                    files.rm_file(f"{path}/{key}")

    def drop_if_empty(self, folder: str) -> None:
        """A folder is only the start of its keys' names."""


def _modified(entry: dict[str, Any]) -> float:
    """Each file system has its own name for it."""
    value = next(
        filter(None, map(entry.get, ("LastModified", "mtime", "last_modified", "created"))), math.nan
    )
    return (
        value.timestamp()
        if isinstance(value, datetime)
        else value
        if isinstance(value, int | float)
        else math.nan
    )


class _LastingExecutor(ThreadPoolExecutor):
    """Runs a call on the spot once Python has shut its thread pools down."""

    def submit(self, call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Future[Any]:
        try:
            return super().submit(call, *arguments, **keywords)
        except RuntimeError:
            future: Future[Any] = Future()
            future.set_result(call(*arguments, **keywords))
            return future


@cache
def _keep_working_at_exit() -> None:
    """A publisher's last write comes at exit, when no thread can start and no pool looks up host names."""

    def start_loop() -> None:
        require("fsspec.asyn", "fsspec").get_loop().set_default_executor(_LastingExecutor())

    start_loop()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=start_loop)
