"""Keys as files."""

import os
import shutil
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from streameval.atomic import write_atomically

ABANDONED_AFTER = 3600  # Seconds after which a half-written file can only be a killed writer's.


class Folder:
    def __init__(self, path: str) -> None:
        self.location = os.path.abspath(os.path.expanduser(path))

    def folders(self) -> list[str]:
        return self.keys("")

    def keys(self, folder: str) -> list[str]:
        path = os.path.join(self.location, folder)
        try:
            # Some file systems skip a file that is replaced during a long listing.
            return [key for key in {*os.listdir(path), *os.listdir(path)} if not key.startswith(".")]
        except FileNotFoundError:
            return []

    def get(self, folder: str, keys: Sequence[str]) -> list[bytes | None]:
        prefix = os.path.join(self.location, folder, "")
        return [_read_file(prefix + key) for key in keys]

    def put(self, folder: str, key: str, value: bytes) -> None:
        path = os.path.join(self.location, folder)
        if not os.path.isdir(path):
            os.makedirs(path, exist_ok=True)
            _sync_folder(self.location)
        write_atomically(os.path.join(path, key), value)
        _sync_folder(path)

    def delete(self, folder: str, keys: Sequence[str]) -> None:
        """Also clears away what killed writers left half written."""
        doomed, long_ago = set(keys), time.time() - ABANDONED_AFTER
        with suppress(FileNotFoundError), os.scandir(os.path.join(self.location, folder)) as files:
            for file in files:
                with suppress(FileNotFoundError):
                    if file.name in doomed or (file.name.startswith(".") and file.stat().st_mtime < long_ago):
                        os.remove(file)

    def drop(self, folder: str) -> None:
        self.delete(folder, self.keys(folder))
        # A running publisher may be filling the folder again.
        shutil.rmtree(os.path.join(self.location, folder), ignore_errors=True)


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
