"""Keys as the fields of Redis hashes."""

import re
from collections.abc import Sequence
from typing import Any

from streameval.errors import require
from streameval.store.backends.urls import parsing, reaching, without_secrets


class Redis:
    """A folder is a hash, and one set lists them, so nothing scans a database that others share."""

    INDEX = "streameval"

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.location = without_secrets(url)
        options = {"socket_timeout": 10, "socket_connect_timeout": 5, **options}
        with parsing(self.location):
            if re.search(r"://.*[/?#].*@", url):  # Part of a password would pass for the host or port.
                raise ValueError
            self._client = require("redis", "redis").Redis.from_url(url, **options)

    def folders(self) -> list[str]:
        with reaching(self.location):
            return [folder.decode() for folder in self._client.smembers(self.INDEX)]

    def keys(self, folder: str) -> list[str]:
        with reaching(self.location):
            return [key.decode() for key in self._client.hkeys(f"{self.INDEX}:{folder}")]

    def get(self, folder: str, keys: Sequence[str]) -> list[bytes | None]:
        with reaching(self.location):
            return self._client.hmget(f"{self.INDEX}:{folder}", keys) if keys else []

    def put(self, folder: str, key: str, value: bytes) -> None:
        with reaching(self.location), self._client.pipeline() as both:
            both.hset(f"{self.INDEX}:{folder}", key, value).sadd(self.INDEX, folder).execute()

    def delete(self, folder: str, keys: Sequence[str]) -> None:
        with reaching(self.location):
            if keys:
                self._client.hdel(f"{self.INDEX}:{folder}", *keys)

    def drop(self, folder: str) -> None:
        with reaching(self.location), self._client.pipeline() as both:
            both.delete(f"{self.INDEX}:{folder}").srem(self.INDEX, folder).execute()
