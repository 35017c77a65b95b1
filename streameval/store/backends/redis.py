"""Keys as the fields of Redis hashes."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from streameval.errors import require
from streameval.store.backends.urls import parsing, reaching, without_secrets

SCHEMES = ("redis", "rediss", "unix", "redis+cluster", "rediss+cluster")
LARGEST_VALUE = 2**29  # Bytes. Past it Redis drops the connection, which would pass for an outage.


class Redis:
    """A folder is a hash of values and one of times. A set lists the folders, so nothing scans the keys.

    No command or transaction touches two Redis keys, which a cluster may keep on different shards.
    """

    INDEX = "streameval"

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self.location = without_secrets(url)
        # Values are bytes, whatever the rest of the application has asked of the same URL.
        url = re.sub(r"(?<=[?&])decode_responses=[^&]*", "", url)
        options = {"socket_timeout": 10, "socket_connect_timeout": 5, **options, "decode_responses": False}
        redis, (scheme, _, rest) = require("redis", "redis"), url.partition("://")
        with parsing(self.location):
            # Part of a password would pass for the host or port.
            if scheme != "unix" and re.search(r"[/?#].*@", rest):
                raise ValueError
            plain = f"{scheme.removesuffix('+cluster')}://{rest}"
            client = redis.Redis.from_url(plain, **options)
        # A cluster's client connects as it is made, and an outage must not stop a service from starting.
        is_cluster = scheme.endswith("+cluster")
        self._connect = cache(lambda: redis.RedisCluster.from_url(plain, **options) if is_cluster else client)

    def _hashes(self, folder: str) -> tuple[str, str]:
        return f"{self.INDEX}:{folder}", f"{self.INDEX}:{folder}:times"

    def folders(self) -> list[str]:
        with reaching(self.location):
            return [folder.decode() for folder in self._connect().smembers(self.INDEX)]

    def keys(self, folder: str) -> Mapping[str, float]:
        values, times = self._hashes(folder)
        with reaching(self.location), self._connect().pipeline(transaction=False) as both:
            keys, written = both.hkeys(values).hgetall(times).execute()
        return {key.decode(): float(written.get(key, math.nan)) for key in keys}

    def get(self, folder: str, keys: Sequence[str]) -> list[bytes | None]:
        with reaching(self.location):
            return self._connect().hmget(self._hashes(folder)[0], keys) if keys else []

    def put(self, folder: str, key: str, value: bytes) -> None:
        if len(value) > LARGEST_VALUE:
            raise OSError(
                f"these counts take {len(value) / 2**20:,.0f} MB, and Redis at {self.location} takes at most"
                f" {LARGEST_VALUE // 2**20} MB in one key: use a folder or an object store"
            )
        values, times = self._hashes(folder)
        with reaching(self.location), self._connect().pipeline(transaction=False) as steps:
            seconds, microseconds = self._connect().time()
            steps.hset(times, key, seconds + microseconds / 1e6).hset(values, key, value)
            steps.sadd(self.INDEX, folder).execute()

    def delete(self, folder: str, keys: Sequence[str]) -> None:
        with reaching(self.location):
            for name in self._hashes(folder) if keys else ():
                self._connect().hdel(name, *keys)

    def drop_if_empty(self, folder: str) -> None:
        """Redis removes an empty hash by itself. Looking afterwards keeps a folder that is being written."""
        with reaching(self.location):
            client = self._connect()
            client.srem(self.INDEX, folder)
            if client.exists(self._hashes(folder)[0]):
                client.sadd(self.INDEX, folder)
