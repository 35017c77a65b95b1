"""Keys as files."""

import math
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from streameval.atomic import write_atomically

ABANDONED_AFTER = 3600  # Seconds after which a half-written file can only be a killed writer's.


class Folder:
    def __init__(self, path: str) -> None:
        self.location = os.path.abspath(os.path.expanduser(path))

    def folders(self) -> list[str]:
        return list(self.keys(""))

    def keys(self, folder: str) -> Mapping[str, float]:
        path = os.path.join(self.location, folder, "")
        try:
            # One listing may miss both a file that is added during it and the one that it replaces.
            return _Modified(path, {*os.listdir(path), *os.listdir(path)})
        except FileNotFoundError:
            return {}

    def get(self, folder: str, keys: Sequence[str]) -> list[bytes | None]:
        prefix = os.path.join(self.location, folder, "")
        return [_read_file(prefix + key) for key in keys]

    def put(self, folder: str, key: str, value: bytes) -> None:
        path = os.path.join(self.location, folder)
        if not os.path.isdir(path):
            os.makedirs(path, exist_ok=True)
            _sync_folder(self.location)
        _patiently(partial(write_atomically, os.path.join(path, key), value))
        _sync_folder(path)

    def delete(self, folder: str, keys: Sequence[str]) -> None:
        """Given several keys, also clears away what killed writers left half written."""
        litter: list[str] = []
        if len(keys) > 1:
            times, long_ago = self.keys(folder), time.time() - ABANDONED_AFTER
            litter = [
                key for key in times if key.startswith(".") and key.endswith(".tmp") and times[key] < long_ago
            ]
        for key in *keys, *litter:
            with suppress(FileNotFoundError):
                _patiently(partial(os.remove, os.path.join(self.location, folder, key)))

    def drop_if_empty(self, folder: str) -> None:
        with suppress(OSError):
            os.rmdir(os.path.join(self.location, folder))


class _Modified(Mapping[str, float]):
    """The times of files, each looked up when it is first needed: a plain read needs none."""

    def __init__(self, prefix: str, keys: set[str]) -> None:
        self._prefix = prefix
        self._times: dict[str, float | None] = dict.fromkeys(keys)

    def __getitem__(self, key: str) -> float:
        if (modified := self._times[key]) is None:
            try:
                modified = self._times[key] = os.stat(self._prefix + key).st_mtime
            except FileNotFoundError:
                modified = math.nan
        return modified

    def __iter__(self) -> Iterator[str]:
        return iter(self._times)

    def __len__(self) -> int:
        return len(self._times)


def _patiently(change: Callable[[], None]) -> None:
    """Windows refuses to replace or remove a file while a reader has it open."""
    for pause in 0.01, 0.04, 0.15, 0.8:
        with suppress(PermissionError):
            return change()
        time.sleep(pause)
    return change()


def _read_file(path: str) -> bytes | None:
    """With half the system calls of `open`, which tells over a thousand small files."""
    try:
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    except FileNotFoundError:
        return None
    try:
        return b"".join(iter(partial(os.read, descriptor, 2**16), b""))
    finally:
        os.close(descriptor)


def _sync_folder(path: str) -> None:
    """Make a rename outlast a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
