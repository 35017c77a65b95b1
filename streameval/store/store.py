"""The public face of the store."""

import os
import time
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

from streameval.accumulators import Accumulator
from streameval.errors import MergeError
from streameval.store.backends import Folder, open_backend
from streameval.store.ledger import COMPACTED, Ledger
from streameval.store.merging import merge_from
from streameval.store.publisher import Publisher
from streameval.store.records import Record


class Writer(NamedTuple):
    """One key of a name."""

    id: str
    age: float  # Seconds since it last wrote, by its clock and ours.
    closed: bool  # False for a publisher that is running, or was killed.
    folded: int = 0  # How many publishers the "compacted" entry stands for.
    shard: bool = False  # Made by `write`, so its counts may be replaced by smaller ones.


class Store:
    """Where workers leave their counts: a folder, a `redis://` URL, or an object store such as `s3://`.

    Each writer overwrites its own key with all that it has counted, and readers merge the keys, so no
    row is counted twice. `options` go to redis-py's `from_url`, or to the fsspec file system.
    """

    def __init__(self, location: str | os.PathLike[str], **options: Any) -> None:
        self._backend = open_backend(os.fspath(location), options)
        self._reopen = partial(
            Store, self.location if isinstance(self._backend, Folder) else location, **options
        )

    @property
    def location(self) -> str:
        """The folder or URL, with no password."""
        return self._backend.location

    def __repr__(self) -> str:
        return f"Store({self.location!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, ()

    def publish(self, name: str, accumulator: Accumulator, *, every: str | timedelta = "5s") -> Publisher:
        """Keep writing an empty `accumulator`, as it fills, under a new key, until `close()` or exit."""
        return Publisher(Ledger(self._backend, name), accumulator, every)

    def write(self, name: str, accumulator: Accumulator, *, writer: str | int) -> None:
        """Save a finished shard. Writing again as the same `writer` replaces it, so a retry never adds."""
        if not (isinstance(writer, str) or hasattr(writer, "__index__")) or writer == "":
            raise ValueError(f"writer= is a non-empty string or an integer, not {writer!r}")
        Ledger(self._backend, name).put(Record.now(str(writer), "shard", accumulator.to_bytes()))

    def read(self, name: str, *, expect: int | None = None) -> Accumulator:
        """All the writers of `name`, merged. With `expect`, raise unless there are exactly that many."""
        view = Ledger(self._backend, name).view()
        found = sum(len(record.folded) or 1 for record in view.counted)
        if expect is not None and found != expect:
            raise MergeError(f"expected {expect!r} writers of {name!r} at {self.location}, and found {found}")
        if not found:
            raise KeyError(f"nothing has been written to {name!r} at {self.location}")
        return merge_from(view.states(), "writer")

    def names(self) -> list[str]:
        """The names that can be read, sorted."""
        return Ledger.names(self._backend)

    def writers(self, name: str) -> list[Writer]:
        """The keys that `read` would merge."""
        records, now = Ledger(self._backend, name).view().counted, time.time()
        return [
            Writer(
                id=COMPACTED if record.folded else record.writer,
                age=max(now - record.time, 0.0),
                closed=record.role != "running",
                folded=len(record.folded),
                shard=record.role == "shard",
            )
            for record in records
        ]

    def compact(self, name: str) -> int:
        """Fold the publishers that have closed into one key, and say how many. Safe at any time."""
        return Ledger(self._backend, name).compact()

    def delete(self, name: str) -> None:
        """Remove every key of `name`. A publisher that still runs will write its own again."""
        Ledger(self._backend, name).delete()
