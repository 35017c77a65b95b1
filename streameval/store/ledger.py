"""The keys of one name, and how they are read with no lock while others write and compact them.

docs/store-protocol.md says why each step is safe.
"""

import random
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from os.path import splitext
from typing import Any, NamedTuple
from urllib.parse import unquote

from streameval.errors import StateError
from streameval.store.backends import Storage
from streameval.store.cover import Cover, find_cover
from streameval.store.keys import DELETION, FOLD, HEARTBEAT, LONGEST, SHARD, Key, escape, owner_of
from streameval.store.merging import some_of
from streameval.store.records import Fold, Record

DELETED = (
    ".deleted"  # A folder that `delete` leaves, so that a store without names is not taken for a lost one.
)
SWEEP_EVERY = 16  # Writes of one shard between two listings, which take as long as there are shards.


class Listing(NamedTuple):
    """The keys of the writers at one time."""

    publishers: dict[str, list[Key]]  # By stem.
    shards: dict[str, list[Key]]
    times: Mapping[str, float]  # When each key was written, by the store's clock.


class Survey(NamedTuple):
    """A listing, the folds, and the choice among them."""

    listing: Listing
    folds: dict[str, Fold]
    fold_times: dict[str, float]
    cover: Cover


class Contents(NamedTuple):
    """The records that count, and the survey that chose them."""

    survey: Survey
    publishers: dict[str, dict[Key, Record]]  # By stem.
    shards: dict[Key, Record]


class Ledger:
    def __init__(self, backend: Storage, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a name in a store is a string, not {type(name).__name__}")
        stem = escape(name)
        if not 0 < len(stem) <= LONGEST:
            raise ValueError(
                f"a name in a store has 1 to {LONGEST} bytes, where all but a-z, 0-9, - and _ count as three;"
                f" {name[:60]!r} has {len(stem)}"
            )
        self.name, self.backend = name, backend
        self.writers, self.folds, self._numbers = f"{stem}.writers", f"{stem}.folds", f"{stem}.numbers"
        self._kept: dict[str, tuple[float, Any]] | None = None  # By key: its time, and what it held.

    @classmethod
    def candidates(cls, folders: Iterable[str]) -> list[str]:
        """The names that have a folder, which may be empty."""
        stems = {stem for stem, kind in map(splitext, folders) if kind in (".writers", ".folds")}
        return sorted(
            unquote(stem) for stem in stems if escape(unquote(stem)) == stem and len(stem) <= LONGEST
        )

    def has_keys(self) -> bool:
        try:
            return any(map(Key.parse, self.backend.keys(self.writers))) or bool(self.fold_times())
        except OSError:  # Reading it will say why; the other names still work.
            return True

    def listing(self) -> Listing:
        listing = Listing(defaultdict(list), defaultdict(list), self.backend.keys(self.writers))
        for key in filter(None, map(Key.parse, listing.times)):
            (listing.shards if key.role == SHARD else listing.publishers)[key.stem].append(key)
        return Listing(dict(listing.publishers), dict(listing.shards), listing.times)

    def fold_times(self) -> dict[str, float]:
        times = self.backend.keys(self.folds)
        return {key: times[key] for key in times if FOLD.fullmatch(key)}

    def read_folds(self, known: dict[str, Any]) -> tuple[dict[str, Fold], dict[str, float]]:
        """All the folds, and their times. Those in `known` are not fetched, and the others are added."""
        for _ in self.attempts():
            times = self.fold_times()
            self._fetch(self.folds, times, times, Fold.from_bytes, known)
            if all(key in known for key in times):
                return {key: known[key] for key in times}, times
        raise AssertionError

    def survey(self, known: dict[str, Any]) -> Survey:
        """Lists the writers first and the folds second, so a missed key is in a fold that is seen."""
        earlier: list[list[str]] = []
        for _ in self.attempts():
            listing = self.listing()
            folds, fold_times = self.read_folds(known)
            cover = find_cover(listing.publishers, list(folds.values()))
            if not cover.gaps:
                return Survey(listing, folds, fold_times, cover)
            earlier.append(sorted(cover.gaps))
            if earlier[-5:].count(earlier[-1]) == 5:
                writers = some_of([repr(unquote(owner_of(stem))) for stem in earlier[-1]])
                raise OSError(
                    f"writer {writers} of {self.name!r} at {self.backend.location} has lost some keys."
                    " If it still runs it will write them again; if not, delete that writer"
                )
        raise AssertionError

    def contents(self) -> Contents:
        """From the second call on it keeps what it fetched, so that polling fetches only what is new."""
        known: dict[str, Any] = {}
        shards: dict[str, tuple[Key, Record]] = {}  # Any that was the newest during this call will do.
        for _ in self.attempts():
            survey = self.survey(known)
            newest = [max(keys) for stem, keys in survey.listing.shards.items() if stem not in shards]
            chosen = [key for keys in survey.cover.keys.values() for key in keys if key.role != DELETION]
            records = self.records(newest + chosen, survey.listing, known)
            shards |= {key.stem: (key, records[key]) for key in newest if key in records}
            missing = {*newest, *chosen} - records.keys() if len(records) < len(newest) + len(chosen) else ()
            if all(key.role == HEARTBEAT for key in missing):
                self._keep(survey, [key for key, _ in shards.values()] + chosen, known)
                publishers = {
                    stem: {key: records[key] for key in keys if key in records}
                    for stem, keys in survey.cover.keys.items()
                }
                return Contents(survey, publishers, dict(shards[stem] for stem in sorted(shards)))
        raise AssertionError

    def records(self, keys: Sequence[Key], listing: Listing, known: dict[str, Any]) -> dict[Key, Record]:
        """Those of the keys that are still there."""
        for key in keys if known else ():
            if key.may_change:
                known.pop(key.text, None)
        self._fetch(self.writers, [key.text for key in keys], listing.times, Record.from_bytes, known)
        return {key: known[key.text] for key in keys if key.text in known}

    def _fetch(
        self,
        folder: str,
        keys: Iterable[str],
        times: Mapping[str, float],
        decode: Callable[[bytes, str], Any],
        known: dict[str, Any],
    ) -> None:
        if kept := self._kept:
            known |= {key: kept[key][1] for key in keys if key in kept and kept[key][0] == times[key]}
        wanted, damaged = [key for key in keys if key not in known], []
        values = deque(self.backend.get(folder, wanted) if wanted else ())
        for key in wanted:
            try:
                if (value := values.popleft()) is not None:  # Freed as it is decoded, or all are held twice.
                    known[key] = decode(value, key)
            except (ValueError, TypeError, LookupError) as error:
                damaged.append(f"{unquote(owner_of(key.partition('.')[0]))!r} ({error})")
        if damaged:
            raise StateError(
                f"damaged keys in {folder} at {self.backend.location}: {some_of(sorted(damaged))}"
            )

    def _keep(self, survey: Survey, keys: Sequence[Key], known: dict[str, Any]) -> None:
        if self._kept is None:
            self._kept = {}
            return
        times = survey.listing.times
        lasting = [key.text for key in keys if not key.may_change and key.text in times]
        self._kept = {key: (times[key], known[key]) for key in lasting} | {
            key: (survey.fold_times[key], fold) for key, fold in survey.folds.items()
        }

    def attempts(self) -> Iterator[int]:
        """Tries over about ten seconds, with random pauses so that rivals fall out of step, then raises."""
        for attempt in range(30):
            yield attempt
            time.sleep(random.SystemRandom().uniform(0, min(0.002 * 2**attempt, 1)))
        raise TimeoutError(f"other processes keep changing the keys of {self.name!r}; nothing is lost")

    def has(self, key: Key) -> bool:
        return self.backend.get(self.writers, [key.text]) != [None]

    def put(self, key: Key, record: Record) -> None:
        self.backend.put(self.writers, key.text, record.to_bytes(key.text))

    def remove(self, keys: Iterable[Key]) -> None:
        """Heartbeats go last: a publisher that finds its own gone takes the others to be gone too."""
        in_order = sorted(keys, key=lambda key: (key.role == HEARTBEAT, -key.number))
        self.backend.delete(self.writers, [key.text for key in in_order])

    def write_shard(self, stem: str, record: Record) -> None:
        """Under a higher number than the writer has used, so a write that arrives late replaces nothing."""
        previous, writes = 0, 0
        with suppress(ValueError):
            previous, writes = map(int, (self.backend.get(self._numbers, [stem])[0] or b"").split())
        # The clock covers a number whose own write is late, and the stored number covers a slow clock.
        key = Key.of(stem, max(previous + 1, time.time_ns() // 1000), SHARD)
        self.backend.put(self._numbers, stem, b"%d %d" % (key.number, writes + 1))
        self.put(key, record)
        if writes % SWEEP_EVERY == SWEEP_EVERY - 1:
            self.remove(other for other in self.listing().shards.get(stem, ()) if other < key)
        elif previous:
            self.remove([Key.of(stem, previous, SHARD)])

    def remove_writers(self, listing: Listing, publishers: Iterable[str], shards: Sequence[str]) -> None:
        self._note_deletion()
        self.remove(key for stem in publishers for key in listing.publishers[stem])
        # Oldest first, or a reader would meanwhile see a shard that had been replaced.
        self.backend.delete(
            self.writers, [key.text for stem in shards for key in sorted(listing.shards[stem])]
        )
        self.backend.delete(self._numbers, shards)

    def remove_all(self) -> None:
        if listed := self.backend.keys(self.writers) or self.fold_times():
            self._note_deletion()
            self.remove(filter(None, map(Key.parse, listed)))
        for folder in self.folds, self._numbers:
            self.backend.delete(folder, list(self.backend.keys(folder)))
        for folder in self.writers, self.folds, self._numbers:
            self.backend.drop_if_empty(folder)

    def _note_deletion(self) -> None:
        self.backend.put(DELETED, "names", b"")
