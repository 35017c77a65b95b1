"""The public face of the store."""

import os
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from streameval.accumulators import Accumulator, template_of
from streameval.accumulators.versions import merge_widely
from streameval.errors import MergeError
from streameval.store import compaction
from streameval.store.backends import Folder, open_backend
from streameval.store.catalog import Catalog, Version, Writer, refuse_if_compacted
from streameval.store.keys import SHARD, owner_of, stem_of
from streameval.store.ledger import DELETED, Ledger
from streameval.store.publisher import Publisher
from streameval.store.records import COMPACTED, Record, pack_position

Counts = TypeVar("Counts", bound=Accumulator[Any])


class Store:
    """Where workers leave their counts: a folder, a `redis://` URL, or an object store such as `s3://`.

    Writers add numbered keys that never change, and readers merge each number once, so no row is lost or
    counted twice. `options` go to redis-py's `from_url`, or to the fsspec file system.
    """

    def __init__(self, location: str | os.PathLike[str], **options: Any) -> None:
        self._backend = open_backend(os.fspath(location), options)
        self._reopen = partial(
            Store, self.location if isinstance(self._backend, Folder) else location, **options
        )
        self._readers: dict[str, Ledger] = {}  # Of the names that had keys when they were last read.
        self._had_keys = False

    @property
    def location(self) -> str:
        """The folder or URL, with no password."""
        return self._backend.location

    def __repr__(self) -> str:
        return f"Store({self.location!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, ()

    def publish(self, name: str, accumulator: Accumulator, *, every: str | timedelta = "5s") -> Publisher:
        """Keep writing what an empty `accumulator` counts, as a new writer, until `close()` or exit."""
        return Publisher(Ledger(self._backend, name), accumulator, every)

    def write(self, name: str, accumulator: Accumulator, *, writer: str | int, position: Any = None) -> None:
        """Save a shard. Writing again as the same `writer` replaces it, so a retry never adds.

        `position`, such as a consumer's offset, is saved in the same atomic write.
        """
        record = Record.of(_writer_id(writer), accumulator.copy(), position=pack_position(position))
        Ledger(self._backend, name).write_shard(stem_of(record.writer), record)

    def resume(self, name: str, template: Counts, *, writer: str | int) -> tuple[Counts, Any]:
        """The counts and the position of `writer`'s last `write`; before any, an empty copy and None."""
        empty: Any = template_of(template)
        catalog, writer = self.catalog(name), _writer_id(writer)
        if not any(each.id == writer and each.shard for each in catalog.writers):
            return empty, None
        counts: Any = catalog.read(writer=writer)
        if counts.is_empty:
            return empty, catalog.position_of(writer)
        try:
            counts = counts if counts.empty_copy() == empty else merge_widely([counts, empty])
        except MergeError as error:
            raise MergeError(f"{writer!r} counted with other settings ({error}): use a new writer=") from None
        return counts, catalog.position_of(writer)

    def read(
        self,
        name: str,
        *,
        expect: int | None = None,
        version: Version | str | None = None,
        writer: str | int | None = None,
    ) -> Accumulator:
        """The writers of `name`, merged: all of them, those of one `version`, or one `writer`.

        With `expect`, raise unless there are exactly that many.
        """
        return self.catalog(name).read(version, None if writer is None else _writer_id(writer), expect)

    def names(self) -> list[str]:
        """The names that hold keys, sorted."""
        folders = self._backend.folders()
        names = [name for name in Ledger.candidates(folders) if Ledger(self._backend, name).has_keys()]
        if self._had_keys and not names and DELETED not in folders:
            raise OSError(f"the store at {self.location} held counts, and has been emptied or is gone")
        self._had_keys = bool(names)
        return names

    def writers(self, name: str) -> list[Writer]:
        """The writers that `read` would merge."""
        return self.catalog(name).writers

    def versions(self, name: str) -> list[Version]:
        """The different settings that hold rows under `name`, oldest first."""
        return self.catalog(name).versions

    def compact(self, name: str) -> int:
        """Fold the publishers that are closed or silent into one key, and say how many. Safe at any time."""
        return compaction.compact(Ledger(self._backend, name))

    def delete(
        self, name: str, *, version: Version | str | None = None, writer: str | int | None = None
    ) -> None:
        """Remove `name`, or one `version` or `writer`. A publisher that runs writes its own rows again."""
        ledger = Ledger(self._backend, name)
        if version is not None and writer is not None:
            raise ValueError("delete takes version= or writer=, not both")
        if version is not None:
            self._delete_version(ledger, version)
        elif writer is not None:
            self._delete_writer(ledger, _writer_id(writer))
        else:
            ledger.remove_all()

    def possible_names(self) -> list[str]:
        """For monitors: `names` in one request, with some whose `catalog` may turn out to be empty."""
        names = Ledger.candidates(self._backend.folders())
        self._readers = {name: ledger for name, ledger in self._readers.copy().items() if name in names}
        return names

    def catalog(self, name: str) -> Catalog:
        """For monitors: the writers, versions and counts of a name, from one reading of its keys."""
        ledger = Ledger(self._backend, name)
        catalog = Catalog(self._readers.get(name, ledger))
        if catalog:
            self._readers.setdefault(name, ledger)
            self._had_keys = True
        elif self._had_keys:
            self.names()  # Raises if the whole store has been lost.
        return catalog

    def _delete_version(self, ledger: Ledger, version: Version | str) -> None:
        catalog = Catalog(ledger)
        digests = catalog.digests_of(version)
        if not digests:
            raise KeyError(f"{ledger.name!r} at {self.location} has no rows, and so no version")
        keys = catalog.keys_of(digests)
        shards = sorted({key.stem for key in keys if key.role == SHARD})
        ledger.remove_writers(catalog.survey.listing, {key.stem for key in keys if key.role != SHARD}, shards)
        if ledger.fold_times():  # Looked at afterwards, since a compactor may just have moved those keys.
            compaction.drop_from_fold(ledger, digests)

    def _delete_writer(self, ledger: Ledger, writer: str) -> None:
        """Fetches none of its keys, so that it also removes a writer whose keys are damaged."""
        listing, stem = ledger.listing(), stem_of(writer)
        publishers = [each for each in listing.publishers if owner_of(each) == stem]
        shards = [stem] if stem in listing.shards else []
        folds = ledger.read_folds({})[0].values()
        refuse_if_compacted(ledger, folds, writer)
        if writer == COMPACTED and folds and not shards:
            return compaction.drop_from_fold(ledger, [each.settings for fold in folds for each in fold.sums])
        if not (publishers or shards):
            raise KeyError(f"nothing has been written to {ledger.name!r} at {self.location} by {writer!r}")
        ledger.remove_writers(listing, publishers, shards)
        return refuse_if_compacted(ledger, ledger.read_folds({})[0].values(), writer)


def _writer_id(writer: Any) -> str:
    if not (isinstance(writer, str) or hasattr(writer, "__index__")) or writer == "":
        raise ValueError(f"writer= is a non-empty string or an integer, not {writer!r}")
    return str(writer)
