"""What a key is called and what it holds."""

import hashlib
import re
import time
import zlib
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import unquote

import msgpack

from streameval.errors import StateError

FORMAT = 1
LONGEST = 240  # Leaves room for a suffix within a file name's 255 bytes.


def escape(text: str) -> str:
    """Text as a file name that is no path and no pattern, and is distinct where case is ignored."""
    return re.sub(r"[^a-z0-9_-]", lambda found: "%" + found[0].encode().hex("%").upper(), text)


class Record(NamedTuple):
    writer: str
    role: str  # "shard" from `write`; "running" or "closed" from a publisher; "fold" from `compact`.
    time: float
    state: bytes
    folded: tuple[str, ...] = ()  # The keys of all the publishers that a fold stands for.

    @classmethod
    def now(cls, writer: str, role: str, state: bytes, folded: Iterable[str] = ()) -> "Record":
        return cls(writer, role, time.time(), state, tuple(folded))

    @property
    def key(self) -> str:
        """The suffix keeps a shard from ever taking a publisher's key."""
        key = escape(self.writer)
        if len(key) > LONGEST:
            key = f"{key[:160]}~{hashlib.sha256(key.encode()).hexdigest()}"
        return key + (".shard" if self.role == "shard" else "")

    def to_bytes(self) -> bytes:
        body = msgpack.packb((FORMAT, *self))
        return zlib.crc32(body).to_bytes(4, "little") + body

    @classmethod
    def from_bytes(cls, value: bytes, key: str) -> "Record":
        body = memoryview(value)[4:]
        try:
            if zlib.crc32(body).to_bytes(4, "little") != value[:4]:
                raise ValueError("its checksum is wrong")
            version, *fields = msgpack.unpackb(body, use_list=False)
            if version != FORMAT:
                raise ValueError("a newer release wrote it")
            if list(map(type, fields)) != [str, str, float, bytes, tuple]:
                raise ValueError("it is not a record")
            record = cls(*fields)
            if record.key != key:
                raise ValueError(f"it is a copy of {record.writer!r}")
        except (ValueError, TypeError) as error:
            raise StateError(f"{unquote(key.removesuffix('.shard'))!r} ({error})") from None
        return record
