"""Folders of keys and bytes: on a disk, in an object store, or in Redis. A new store is one more class."""

import os
import re
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from streameval.atomic import write_atomically
from streameval.errors import require

ABANDONED_AFTER = 3600  # Seconds after which a half-written file can only be a killed writer's.


class Backend(Protocol):
    """Folders and keys arrive as safe ASCII. Failures are `OSError`s; an absent folder is empty."""

    location: str  # Fit to show: it holds no password.

    def folders(self) -> list[str]: ...

    def keys(self, folder: str) -> list[str]:
        """Every key that exists throughout the call; for a handful of keys, those of one instant."""

    def get(self, folder: str, keys: Sequence[str]) -> list[bytes | None]: ...

    def put(self, folder: str, key: str, value: bytes) -> None:
        """Replace the whole value or nothing."""

    def delete(self, folder: str, keys: Sequence[str]) -> None: ...

    def drop(self, folder: str) -> None: ...


def open_backend(location: str, options: dict[str, Any]) -> Backend:
    scheme, is_url, path = location.partition("://")
    if not is_url or scheme == "file":
        if options:
            raise TypeError(f"a store in a folder takes no options, and was given {', '.join(options)}")
        return Folder(path if is_url else location)
    return Redis(location, options) if scheme in ("redis", "rediss") else ObjectStore(location, options)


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
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except FileNotFoundError:
        return None


def _sync_folder(path: str) -> None:
    """Make a rename outlast a power cut, where the system can."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class ObjectStore:
    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.location = _without_secrets(url)
        self._url = url
        self._options = {**options, "use_listings_cache": False, "skip_instance_cache": True}
        self._connections: dict[int, tuple[Any, str]] = {}
        with _parsing(self.location):
            self._connect()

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
        with _reaching(self.location):
            files, root = self._connect()
            yield files, f"{root}/{folder}"

    def folders(self) -> list[str]:
        return self.keys("")

    def keys(self, folder: str) -> list[str]:
        with self._at(folder) as (files, path), suppress(FileNotFoundError):
            keys = (entry.removeprefix(path).strip("/") for entry in files.ls(path, detail=False))
            return [key for key in keys if key and not key.startswith(".")]
        return []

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

    def drop(self, folder: str) -> None:
        self.delete(folder, self.keys(folder))


class Redis:
    """A folder is a hash, and one set lists them, so nothing scans a database that others share."""

    INDEX = "streameval"

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.location = _without_secrets(url)
        options = {"socket_timeout": 10, "socket_connect_timeout": 5, **options}
        with _parsing(self.location):
            self._client = require("redis", "redis").Redis.from_url(url, **options)

    def folders(self) -> list[str]:
        with _reaching(self.location):
            return [folder.decode() for folder in self._client.smembers(self.INDEX)]

    def keys(self, folder: str) -> list[str]:
        with _reaching(self.location):
            return [key.decode() for key in self._client.hkeys(f"{self.INDEX}:{folder}")]

    def get(self, folder: str, keys: Sequence[str]) -> list[bytes | None]:
        with _reaching(self.location):
            return self._client.hmget(f"{self.INDEX}:{folder}", keys) if keys else []

    def put(self, folder: str, key: str, value: bytes) -> None:
        with _reaching(self.location):
            self._client.pipeline().hset(f"{self.INDEX}:{folder}", key, value).sadd(
                self.INDEX, folder
            ).execute()

    def delete(self, folder: str, keys: Sequence[str]) -> None:
        with _reaching(self.location):
            if keys:
                self._client.hdel(f"{self.INDEX}:{folder}", *keys)

    def drop(self, folder: str) -> None:
        with _reaching(self.location):
            self._client.pipeline().delete(f"{self.INDEX}:{folder}").srem(self.INDEX, folder).execute()


def _without_secrets(text: str) -> str:
    """Blank the credentials and the query of any URL in `text`."""
    text = re.sub(r"(://.*?)\?\w+=.*", r"\1", text)
    return re.sub(r"://.*@", "://***@", text)


@contextmanager
def _parsing(location: str) -> Iterator[None]:
    try:
        yield
    except ValueError:  # A parser's message quotes the piece that it choked on, which may be the password.
        raise ValueError(
            f"{location} is not a URL of Redis or of a file system that fsspec knows;"
            " percent-encode any / ? # or @ in a password"
        ) from None


@contextmanager
def _reaching(location: str) -> Iterator[None]:
    """Give every client's failures one type, and keep the URL's secrets out of them."""
    try:
        yield
    except Exception as error:
        cause = _without_secrets(f"{type(error).__name__}: {error}")
        raise OSError(f"the store at {location} failed: {cause}") from None
