"""Folders of keys and bytes: on a disk, in an object store, or in Redis. A new store is one more class."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from streameval.store.backends.folder import Folder
from streameval.store.backends.objects import ObjectStore
from streameval.store.backends.redis import SCHEMES, Redis


class Storage(Protocol):
    """Folders and keys arrive as safe ASCII. Failures are `OSError`s; an absent folder is empty."""

    location: str  # Fit to show: it holds no password.

    def folders(self) -> list[str]: ...

    def keys(self, folder: str) -> Mapping[str, float]:
        """Every key that exists throughout the call; for a handful of keys, those of one instant.

        With each, the Unix time by the store's own clock at which it was written, or NaN.
        """

    def get(self, folder: str, keys: Sequence[str]) -> list[bytes | None]: ...

    def put(self, folder: str, key: str, value: bytes) -> None:
        """Replace the whole value or nothing."""

    def delete(self, folder: str, keys: Sequence[str]) -> None:
        """In the order given."""

    def drop_if_empty(self, folder: str) -> None: ...


def open_backend(location: str, options: dict[str, Any]) -> Storage:
    scheme, is_url, path = location.partition("://")
    if not is_url or scheme == "file":
        if options:
            raise TypeError(f"a store in a folder takes no options, and was given {', '.join(options)}")
        return Folder(_path_of(path) if is_url else location)
    return Redis(location, options) if scheme in SCHEMES else ObjectStore(location, options)


def _path_of(rest_of_url: str) -> str:
    from urllib.request import url2pathname  # It takes longer to import than the rest of the store.

    return url2pathname(re.sub("^localhost/", "/", rest_of_url))
