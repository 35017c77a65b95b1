"""One publisher's side of the protocol: numbered increments, a total now and then, and recovery."""

import time
from typing import Any

from streameval.accumulators import Accumulator, from_bytes
from streameval.accumulators.versions import can_merge, rows_counted
from streameval.store.catalog import merge_records
from streameval.store.cover import last_number
from streameval.store.keys import HEARTBEAT, INCREMENT, PREVIEW, TOTAL, Key, stem_of
from streameval.store.ledger import Ledger
from streameval.store.records import REMEMBERED_FOR, Record

# A total replaces the increments once they cost a reader as much as it, each key counting as KEY_BYTES more.
FEWEST_INCREMENTS, MOST_INCREMENTS, KEY_BYTES = 8, 200, 2**14
LONG_ABSENCE = REMEMBERED_FOR - 86_400


class Sender:
    """Only one thread may use it. Any call may fail at any step, and the next one carries on."""

    def __init__(
        self, ledger: Ledger, writer: str, template: Accumulator[Any], every: float, *, announce: bool
    ) -> None:
        """Without `announce` it writes nothing until it has rows."""
        self._ledger, self._writer, self._template, self._every = ledger, writer, template, every
        self._incremental, self._announce = can_merge(template), announce
        self._waiting = template.empty_copy()  # Rows that have no number yet.
        self._restarts, self._restored = -1, False
        self._harmless_folds: set[str] = set()  # Those that are known to have none of our rows.
        self.warnings: list[str] = []
        self.finished = False
        self._restart()

    def _restart(self) -> None:
        """Number from 1 again under a new stem, since a total would repeat what has been folded."""
        self._restarts += 1
        self.stem = stem_of(self._writer) + (f"+{self._restarts}" if self._restarts else "")
        self._number = 0
        self._written: list[Record] = []  # The last total, and the increments since.
        # A write that failed may have arrived, so it is repeated with the same key and value.
        self._unconfirmed: tuple[Key, Record] | None = None
        self._has_heartbeat = False
        self._previewed = False  # If so, the next increment has to be written under this stem.
        self._total_rows = 0.0
        self._last_write_at = time.time()

    def add(self, rows: Accumulator[Any]) -> None:
        """New rows; or all rows, if they cannot be merged."""
        if not self._incremental:
            self._waiting = max(self._waiting, rows, key=rows_counted)
        else:
            self._waiting = rows if self._waiting.is_empty else self._waiting.merge(rows)

    def send(self, *, closing: bool = False) -> None:
        """Write all that was added, or else a heartbeat."""
        if self.finished or not (self._announce or self._has_news()):
            self.finished |= closing
            return
        self._announce, number = True, self._number
        if not self._previewed:
            self._check_keys()
        self._confirm()
        if not self.finished and (closing or not self._number or self._has_news()):
            self._number_rows(closing)
            self._confirm()
        if self.finished:
            return
        if self._number == number or not self._has_heartbeat:
            # Writing the first one again could hide that it had just been removed.
            key = Key.of(self.stem, 0, HEARTBEAT) if self._has_heartbeat else self._first_heartbeat
            self._ledger.put(key, self._record(None))
            self._has_heartbeat, self._last_write_at = True, time.time()
        try:
            if self._number != number:
                self._replace_with_total()
        except Exception as error:  # The rows are safe, and a later total will replace these keys too.
            self.warnings.append(f"could not tidy its keys: {error}")

    def send_preview(self, rows: Accumulator[Any]) -> None:
        """Write rows that will be added again later, as the start of the next increment."""
        self._announce = True
        self.send()
        self._previewed = True
        self._ledger.put(Key.of(self.stem, self._number + 1, PREVIEW), self._record(rows))

    @property
    def is_running(self) -> bool:
        return self._announce and not self.finished

    @property
    def _first_heartbeat(self) -> Key:
        return Key.of(self.stem, 1, HEARTBEAT)

    def _has_news(self) -> bool:
        return rows_counted(self._waiting) > self._total_rows

    def _record(self, rows: Accumulator[Any] | None, closed: bool = False) -> Record:
        record = Record(self._writer, time.time()) if rows is None else Record.of(self._writer, rows)
        return record._replace(
            closed=closed, every=self._every, incremental=self._incremental, restored=self._restored
        )

    def _number_rows(self, closing: bool) -> None:
        self._number_next(INCREMENT if self._incremental else TOTAL, self._record(self._waiting, closing))
        if self._incremental:
            self._waiting = self._template.empty_copy()
        else:
            self._total_rows = rows_counted(self._waiting)

    def _number_next(self, role: str, record: Record) -> None:
        self._number += 1
        self._unconfirmed = Key.of(self.stem, self._number, role), record
        self._previewed, self._last_write_at = False, time.time()

    def _confirm(self) -> None:
        if self._unconfirmed:
            key, record = self._unconfirmed
            self._ledger.put(key, record)
            self._written = [record] if key.role == TOTAL else [*self._written, record]
            self._unconfirmed, self._last_write_at, self.finished = None, time.time(), record.closed

    def _replace_with_total(self) -> None:
        total, *increments = self._written
        if self._incremental:
            cost = sum(len(record.state) + KEY_BYTES for record in increments)
            if len(increments) < (FEWEST_INCREMENTS if cost >= len(total.state) else MOST_INCREMENTS):
                return
            self._written = [merge_records(self._written)]
            self._ledger.put(Key.of(self.stem, self._number, TOTAL), self._written[0])
            # Only after the total is written: a compactor that is not seen here will see the total.
            if self._is_folded():
                return self._restart()
        own = self._ledger.listing().publishers.get(self.stem, ())
        kept = self._first_heartbeat, Key.of(self.stem, self._number, TOTAL)
        self._ledger.remove(key for key in own if key not in kept and key.number <= self._number)
        return None

    def _is_folded(self) -> bool:
        if self._ledger.fold_times().keys() <= self._harmless_folds:
            return False
        folds, _ = self._ledger.read_folds({})
        is_folded = any(self.stem in fold.marks for fold in folds.values())
        self._harmless_folds = set() if is_folded else set(folds)
        return is_folded

    def _check_keys(self) -> None:
        """If our first heartbeat has gone, we were taken for dead and folded, or keys were removed."""
        if self._number and self._incremental and time.time() - self._last_write_at > LONG_ABSENCE:
            self._return_after_long_absence()
        elif self._has_heartbeat and not self._ledger.has(self._first_heartbeat):
            if self._is_folded():
                self._confirm()
                self._restart()
            else:
                self._restore()

    def _restore(self) -> None:
        records = self._written + ([self._unconfirmed[1]] if self._unconfirmed else [])
        total = merge_records(records if self._incremental else records[-1:])
        # Under a new key, which a deletion that is under way has not listed.
        self._number_next(TOTAL, total._replace(restored=True))
        self._written, self._has_heartbeat, self._restored = [], False, True
        self.warnings.append("found its keys removed, and writes its own rows again; others' may be lost")

    def _return_after_long_absence(self) -> None:
        """The fold may have forgotten us, and not know a repeat. But no write is still on its way."""
        own = self._ledger.listing().publishers.get(self.stem, ())
        folds = self._ledger.read_folds({})[0].values()
        arrived = max(
            [last_number(own), *(fold.marks[self.stem].number for fold in folds if self.stem in fold.marks)]
        )
        if self._unconfirmed and arrived < self._number:
            record = self._unconfirmed[1]
            if arrived or not any(fold.forgotten for fold in folds):
                self.add(from_bytes(record.state))
            elif record.since is not None:
                self.warnings.append(
                    "was cut off for too long to tell whether its first failed write arrived."
                    f" That write, of {rows_counted(from_bytes(record.state)):,.0f} rows, is not repeated"
                )
        self._restart()
