"""Folders of keys and bytes: on a disk, in an object store, or in Redis. A new store is one more class."""

from collections.abc import Sequence
from typing import Any, Protocol

from streameval.store.backends.folder import Folder
from streameval.store.backends.objects import ObjectStore
from streameval.store.backends.redis import Redis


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
