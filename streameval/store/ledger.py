"""The keys of one name, and how they are read and compacted with no lock and no compare-and-swap.

A writer overwrites its own key in `<name>.writers`. Compaction adds an immutable *fold* to
`<name>.folds`: the sum of some closed publishers, with the keys of all that it stands for.

1. A new fold contains every fold that its compactor saw.
2. After writing it, the compactor lists the folds, and deletes what its fold contains only if no
   other has appeared. Of two that race, the later sees the earlier, so the folds that have had
   anything deleted for them contain one another in turn, and the last of them always exists.
3. A reader gets the writers first and the folds second, so a key that it missed is in a fold that
   it sees. It takes one fold that leaves no publisher out, and the keys that are not in that fold.

Every step leaves the store readable, so a process may die between any two.
"""

import random
import secrets
import time
from collections.abc import Iterator
from os.path import splitext
from typing import NamedTuple
from urllib.parse import unquote

from streameval.errors import StateError
from streameval.store.backends import Backend
from streameval.store.merging import merge_from, some_of
from streameval.store.records import LONGEST, Record, escape

COMPACTED = "compacted"  # What a fold is called among the writers.


class View(NamedTuple):
    counted: list[Record]  # Each writer exactly once: by its own key, or within the one fold here.
    writer_keys: set[str]
    fold_keys: set[str]

    def states(self, *roles: str) -> list[tuple[object, bytes]]:
        return [
            (COMPACTED if record.folded else record.writer, record.state)
            for record in self.counted
            if not roles or record.role in roles
        ]


class Ledger:
    def __init__(self, backend: Backend, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"a name in a store is a string, not {type(name).__name__}")
        stem = escape(name)
        if not 0 < len(stem) <= LONGEST:
            raise ValueError(
                f"a name in a store has 1 to {LONGEST} bytes, where all but a-z, 0-9, - and _ count as three;"
                f" {name[:60]!r} has {len(stem)}"
            )
        self.name, self.backend = name, backend
        self._writers, self._folds = f"{stem}.writers", f"{stem}.folds"

    @classmethod
    def names(cls, backend: Backend) -> list[str]:
        stems = {stem for stem, kind in map(splitext, backend.folders()) if kind in (".writers", ".folds")}
        ours = (unquote(stem) for stem in stems if escape(unquote(stem)) == stem and len(stem) <= LONGEST)
        return sorted(name for name in ours if cls(backend, name)._has_keys())

    def _has_keys(self) -> bool:
        try:
            return bool(self.backend.keys(self._writers) or self.backend.keys(self._folds))
        except OSError:  # Reading it will say why; the other names still work.
            return True

    def put(self, record: Record) -> None:
        self.backend.put(self._folds if record.folded else self._writers, record.key, record.to_bytes())

    def delete(self) -> None:
        self.backend.drop(self._writers)
        self.backend.drop(self._folds)

    def view(self) -> View:
        for _ in _attempts():
            writers, _ = self._records(self._writers)
            folds, complete = self._records(self._folds)
            if not complete:
                continue
            closed = {key for key, record in writers.items() if record.role == "closed"}
            gone = {key for fold in folds.values() for key in fold.folded} - closed
            fitting = [fold for fold in folds.values() if gone.issubset(fold.folded)][:1]
            if fitting or not folds:
                folded = set(fitting[0].folded if fitting else ())
                own = [record for key, record in writers.items() if key not in folded]
                return View(fitting + own, set(writers), set(folds))
        raise StateError(f"the compacted keys of {self.name!r} keep changing, or some were removed by hand")

    def compact(self) -> int:
        for _ in _attempts():
            view = self.view()
            closed = {record.key for record in view.counted if record.role == "closed"}
            folded = closed.union(*(record.folded for record in view.counted))
            spent = sorted(folded & view.writer_keys)
            if not spent and len(view.fold_keys) <= 1:
                return 0
            total = merge_from(view.states("fold", "closed"), "writer")
            fold = Record.now(f"{COMPACTED}-{secrets.token_hex(8)}", "fold", total.to_bytes(), sorted(folded))
            self.put(fold)
            if set(self.backend.keys(self._folds)) <= view.fold_keys | {fold.key}:
                self.backend.delete(self._folds, sorted(view.fold_keys))
                self.backend.delete(self._writers, spent)
                return len(spent)
        raise TimeoutError(f"other processes keep compacting {self.name!r}; nothing is lost")

    def _records(self, folder: str) -> tuple[dict[str, Record], bool]:
        """The records by key, and whether every key that was listed was still there."""
        keys = sorted(self.backend.keys(folder))
        records, damaged = {}, []
        for key, value in zip(keys, self.backend.get(folder, keys), strict=True):
            try:
                if value is not None:
                    records[key] = Record.from_bytes(value, key)
            except StateError as error:
                damaged.append(str(error))
        if damaged:
            raise StateError(f"damaged keys in {folder} at {self.backend.location}: {some_of(damaged)}")
        return records, len(records) == len(keys)


def _attempts() -> Iterator[object]:
    """Tries over about ten seconds, with random pauses so that rivals fall out of step."""
    for attempt in range(30):
        yield attempt
        time.sleep(random.SystemRandom().uniform(0, min(0.002 * 2**attempt, 1)))
