"""What the keys of a name are called. Which of them count is decided from their names alone."""

import hashlib
import re
from typing import NamedTuple

LONGEST = 240  # Leaves room for a suffix within a file name's 255 bytes.

# The roles of keys. A key that is not in `REPLACED` always holds the same value.
SHARD = "s"  # From `write`. Of one writer's shards, the highest number counts.
INCREMENT = "i"  # The rows that a publisher counted since its previous number.
TOTAL = "t"  # All of a publisher's rows up to its number.
HEARTBEAT = "h"  # No rows: it shows that the publisher runs.
PREVIEW = "p"  # The start of an increment, which counts until that increment is written.
DELETION = "d"  # Asks the compactor to drop the rows of the settings that its stem names.
FORMAT_1 = "1"  # A format 1 publisher's only key, which holds all its rows.
REPLACED = frozenset((HEARTBEAT, PREVIEW, FORMAT_1))

_STEM = r"[a-z0-9A-F%~_+-]+"
_NUMBERED = re.compile(rf"({_STEM})\.([0-9a-f]{{13}})([sithpd])")
_FORMAT_1_SHARD = re.compile(rf"({_STEM})\.shard")
_FORMAT_1_PUBLISHER = re.compile(rf"{_STEM}-\d+-[0-9a-f]{{12}}")
FOLD = re.compile(r"compacted-[0-9a-f]{16}")


def escape(text: str) -> str:
    """Text as a file name that is no path and no pattern, and is distinct where case is ignored."""
    return re.sub(r"[^a-z0-9_-]", lambda found: "%" + found[0].encode().hex("%").upper(), text)


def stem_of(writer: str) -> str:
    stem = escape(writer)
    return stem if len(stem) <= LONGEST else f"{stem[:160]}~{hashlib.sha256(stem.encode()).hexdigest()}"


def owner_of(stem: str) -> str:
    """A publisher that was compacted while it was cut off goes on as "STEM+1", "STEM+2" and so on."""
    return stem.partition("+")[0]


class Key(NamedTuple):
    stem: str
    number: int
    role: str
    text: str

    @classmethod
    def of(cls, stem: str, number: int, role: str) -> "Key":
        return cls(stem, number, role, f"{stem}.{number:013x}{role}")

    @classmethod
    def parse(cls, text: str) -> "Key | None":
        """None for a file that is not ours, such as Thumbs.db."""
        if found := _NUMBERED.fullmatch(text):
            return cls(found[1], int(found[2], 16), found[3], text)
        if found := _FORMAT_1_SHARD.fullmatch(text):
            return cls(found[1], 0, SHARD, text)
        return cls(text, 1, FORMAT_1, text) if _FORMAT_1_PUBLISHER.fullmatch(text) else None

    @property
    def may_change(self) -> bool:
        return self.role in REPLACED or not self.number
