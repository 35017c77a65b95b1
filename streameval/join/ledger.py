"""Bring a join's counts up to date, one short transaction at a time.

Counts cannot be subtracted, so rows are counted in *blocks*, and a correction recounts its own block. The
rows that arrived in one sixteenth of `keep` are a *cohort*: its full blocks are kept summed, so that a read
merges few states, and it is deleted whole. Provisional counts have blocks and marks of their own.

A row needs a look when it `matures`, and when a change has made it `due`.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from streameval.accumulators import Accumulator, from_bytes, merge_bytes
from streameval.durations import SECOND
from streameval.join import schema
from streameval.join.arrivals import MOST_BYTES, rows_at_once
from streameval.join.counting import RowCounter
from streameval.join.databases import Database
from streameval.join.schema import Settings

BLOCK_ROWS = 2_000
COHORTS_PER_KEEP = 16

OPEN, FULL, SUMMED, STALE = range(4)  # A block's stage.
LABELLED, UNLABELLED = 1, 2  # The outcome of a row that is old enough.
CLOSED = 0  # In place of a cohort: the sum of all that have been deleted.


class Status(NamedTuple):
    """What has become of a join's rows since it was made."""

    waiting: int  # Predictions younger than `wait`.
    labelled: int  # Older ones that count with their label.
    unlabelled: int  # Older ones without a label, which take `default` or are left out.
    unmatched: int  # Labels that have no prediction yet.
    expired: int  # Labels that had none within `keep`, and changes to rows that were being deleted.
    too_late: int  # Predictions for a time whose rows had been deleted.
    refused: int  # Rows that the template refused once they had a label.
    until: datetime  # The time of the youngest row that `read()` can have.

    def counts(self) -> dict[str, int]:
        return {name: value for name, value in self._asdict().items() if name != "until"}

    def __str__(self) -> str:
        listed = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in self.counts().items())
        return f"Rows up to {self.until:%Y-%m-%d %H:%M:%S} UTC have waited for their labels: {listed}."


class _Row(NamedTuple):
    id: str
    arrived: int
    time: int
    prediction: bytes
    label: bytes | None
    cohort: int | None
    outcome: int | None
    due: int | None
    block: int | None
    counted: bytes | None  # The truth with which it is in that block.


_Placed = tuple[_Row, int | None]  # With the block that it is in now.


class JoinCounts:
    """One of a join's two sets of counts, within an exclusive transaction."""

    def __init__(
        self, database: Database, settings: Settings, provisional: bool, start: int, now: int
    ) -> None:
        """Readers work towards the latest `start` of any, so that each ends with the counts of one moment."""
        self._database, self._settings, self._provisional = database, settings, int(provisional)
        columns = "counted_to, closed_cohort, widest, key_samples"
        counted_to, self._closed, widest, key_samples = schema.fetch(database, settings, columns)
        self.moment = min(max(counted_to, start), now)
        if self.moment != counted_to:
            schema.change(database, settings, "counted_to = ?", self.moment)
        self._most_rows = rows_at_once(2 * widest)
        self._block_rows = min(BLOCK_ROWS, self._most_rows)
        self._cohort_length = -(-settings.keep // COHORTS_PER_KEEP)
        self._counter = RowCounter(settings.template, key_samples)
        prefix = "provisional_" * provisional
        self._due, self._block, self._counted = (prefix + name for name in ("due", "block", "counted"))

    def advance(self) -> bool:
        """Do a bounded share of what is left. Returns whether the counts are up to date."""
        if not self._provisional and not self._delete_rows():
            return False
        due = self._rows(f"{self._due} <= ? ORDER BY {self._due} LIMIT ?", self.moment, self._most_rows)
        if not self._provisional:
            matured = "matures <= ? AND (due IS NULL OR due > ?) ORDER BY matures LIMIT ?"
            due += self._rows(matured, self.moment, self.moment, self._most_rows - len(due))
        self._settle(due)
        if len(due) == self._most_rows or not (self._recount_stale_blocks() and self._sum_full_blocks()):
            return False
        return bool(self._provisional) or self._close_cohorts()

    def states(self) -> list[bytes]:
        """They add up to the counts."""
        sums, blocks = self._settings.sums, self._settings.blocks
        found = self._database.all(
            f"SELECT state FROM {sums} WHERE provisional = ? OR cohort = {CLOSED}"
            f" UNION ALL SELECT state FROM {blocks} WHERE provisional = ? AND stage = {OPEN}",
            self._provisional,
            self._provisional,
        )
        return [self._settings.template, *(state for (state,) in found)]

    def status(self) -> Status:
        def count(condition: str) -> str:
            return f"(SELECT count(*) FROM {self._settings.rows} WHERE {condition})"

        columns = (
            f"{count('matures IS NOT NULL')}, labelled, unlabelled, {count('prediction IS NULL')},"
            f" expired, too_late, refused + {count('refusal IS NOT NULL')}"
        )
        until = datetime.fromtimestamp((self.moment - self._settings.wait) / SECOND, UTC)
        return Status._make([*schema.fetch(self._database, self._settings, columns), until])

    def refusals(self, limit: int) -> dict[str, str]:
        query = f"SELECT id, refusal FROM {self._settings.rows} WHERE refusal IS NOT NULL ORDER BY id LIMIT ?"
        return dict(self._database.all(query, limit))

    def _rows(self, condition: str, *parameters: Any) -> list[_Row]:
        marks = f"{self._due}, {self._block}, {self._counted}"
        columns = f"id, arrived, time, prediction, label, cohort, outcome, {marks}"
        query = f"SELECT {columns} FROM {self._settings.rows} WHERE {condition}"
        return list(map(_Row._make, self._database.all(query, *parameters)))

    def _is_old(self, row: _Row) -> bool:
        return row.time <= self.moment - self._settings.wait

    def _cohort_of(self, row: _Row) -> int:
        """A row from a clock that is ahead must not be deleted before it is old."""
        return max(max(row.arrived, row.time) // self._cohort_length, self._closed + 1)

    def _settle(self, rows: Sequence[_Row]) -> None:
        """Count these rows as they are now, and mark them so. Blocks that they leave become stale."""
        left: set[int] = set()
        placed: list[_Placed] = []
        new: dict[int, list[tuple[_Row, bytes]]] = defaultdict(list)
        for row in rows:
            if self._is_old(row):
                truth = self._settings.default if row.label is None else row.label
            else:
                truth = row.label if self._provisional else None
            if truth is not None and truth == row.counted:
                placed.append((row, row.block))
                continue
            if row.block is not None:
                left.add(row.block)
            if truth is None:
                placed.append((row, None))
            else:
                new[self._cohort_of(row)].append((row, truth))
        for number in left:
            self._make_stale(number)
        refusals: dict[str, str] = {}
        for cohort, listed in new.items():
            placed += self._add(cohort, listed, refusals)
        if new:
            schema.change(self._database, self._settings, "key_samples = ?", self._counter.key_samples)
        self._mark(placed, refusals)

    def _add(self, cohort: int, rows: list[tuple[_Row, bytes]], refusals: dict[str, str]) -> list[_Placed]:
        """Count rows into the cohort's open block, and into new ones as each fills."""
        placed: list[_Placed] = []
        unfilled = self._database.all(
            f"SELECT number, size, state FROM {self._settings.blocks}"
            f" WHERE provisional = ? AND stage = {OPEN} AND cohort = ?",
            self._provisional,
            cohort,
        )
        while rows:
            number, size, state = unfilled.pop() if unfilled else (self._new_block(cohort), 0, None)
            room = max(self._block_rows - size, 0)
            some, rows = rows[:room], rows[room:]
            pairs = [(row.id, row.time, row.prediction, truth) for row, truth in some]
            counts = self._counter.count(pairs, refusals)
            if state is not None:
                counts.merge(from_bytes(state))
            size += len(some)
            self._store(number, FULL if size >= self._block_rows else OPEN, size, counts)
            placed += [(row, None if row.id in refusals else number) for row, _ in some]
        return placed

    def _new_block(self, cohort: int) -> int:
        schema.change(self._database, self._settings, "last_block = last_block + 1")
        (number,) = schema.fetch(self._database, self._settings, "last_block")
        statement = f"INSERT INTO {self._settings.blocks} VALUES (?, ?, ?, {OPEN}, 0, ?)"
        self._database.run(statement, number, self._provisional, cohort, b"")
        return number

    def _store(self, number: int, stage: int, size: int, counts: Accumulator[Any]) -> None:
        statement = f"UPDATE {self._settings.blocks} SET stage = ?, size = ?, state = ? WHERE number = ?"
        self._database.run(statement, stage, size, counts.to_bytes(), number)

    def _mark(self, placed: list[_Placed], refusals: dict[str, str]) -> None:
        """One statement for all the rows that fared alike."""
        database, settings = self._database, self._settings
        alike: dict[tuple[Any, ...], list[str]] = defaultdict(list)
        outcomes: Counter[int | None] = Counter()
        for row, block in placed:
            refusal, cohort, outcome = refusals.get(row.id), None, None
            if not self._provisional and self._is_old(row):
                cohort = self._cohort_of(row)
                outcome = None if refusal else UNLABELLED if row.label is None else LABELLED
            if not self._provisional and outcome != row.outcome:
                outcomes[outcome] += 1
                outcomes[row.outcome] -= 1
            alike[block, refusal, cohort, cohort != row.cohort, outcome].append(row.id)
        for (block, refusal, cohort, changes_cohort, outcome), ids in alike.items():
            changes = (
                f"{self._due} = NULL, {self._block} = ?, refusal = ?,"
                f" {self._counted} = CASE WHEN {block is not None} THEN coalesce(label, ?) END"
            )
            parameters = [block, refusal, settings.default]
            if not self._provisional:
                matures = f"time + {settings.wait:d}" if cohort is None else "NULL"
                changes += f", outcome = ?, matures = {matures}"
                parameters.append(outcome)
                if changes_cohort:  # SQLite rewrites a page of its index even for the same value.
                    changes += ", cohort = ?"
                    parameters.append(cohort)
                if outcome == UNLABELLED and block is not None:  # It has taken the default.
                    changes += f", provisional_due = {self.moment:d}"
            statement = f"UPDATE {settings.rows} SET {changes} WHERE {database.id_is_among}"
            database.run(statement, *parameters, database.id_list(ids))
        if outcomes:
            changes = "labelled = labelled + ?, unlabelled = unlabelled + ?"
            schema.change(database, settings, changes, outcomes[LABELLED], outcomes[UNLABELLED])

    def _make_stale(self, number: int) -> None:
        """Its recount waits until all that is due has been seen, so that it happens once."""
        database, blocks = self._database, self._settings.blocks
        for (cohort,) in database.all(
            f"SELECT cohort FROM {blocks} WHERE number = ? AND stage = {SUMMED}", number
        ):
            own = "provisional = ? AND cohort = ?", self._provisional, cohort
            database.run(f"DELETE FROM {self._settings.sums} WHERE {own[0]}", *own[1:])
            database.run(f"UPDATE {blocks} SET stage = {FULL} WHERE stage = {SUMMED} AND {own[0]}", *own[1:])
        database.run(f"UPDATE {blocks} SET stage = {STALE} WHERE number = ?", number)

    def _recount_stale_blocks(self) -> bool:
        query = (
            f"SELECT number FROM {self._settings.blocks} WHERE provisional = ? AND stage = {STALE} LIMIT 1"
        )
        for _ in range(2 * self._most_rows // self._block_rows):
            stale = self._database.all(query, self._provisional)
            if not stale:
                return True
            ((number,),) = stale
            rows = self._rows(f"{self._block} = ?", number)
            if changed := [row for row in rows if row.due is not None]:  # Since `moment`.
                self._settle(changed)
                rows = self._rows(f"{self._block} = ?", number)
            refusals: dict[str, str] = {}  # A later release may be stricter than the one that counted them.
            pairs = [(row.id, row.time, row.prediction, row.counted or b"") for row in rows]
            self._store(number, FULL, len(rows), self._counter.count(pairs, refusals))
            self._mark([(row, None) for row in rows if row.id in refusals], refusals)
        return False

    def _sum_full_blocks(self) -> bool:
        database, blocks = self._database, self._settings.blocks
        full = f"FROM {blocks} WHERE provisional = {self._provisional} AND stage = {FULL}"
        listed = database.all(f"SELECT cohort, number, length(state) {full} ORDER BY cohort LIMIT 1001")
        chosen: dict[int, list[int]] = defaultdict(list)
        room = MOST_BYTES // 4
        for cohort, number, length in listed[:1000]:
            if room > 0:
                chosen[cohort].append(number)
            room -= length
        for cohort, numbers in chosen.items():
            among = f"number IN ({', '.join(map(str, numbers))})"
            states = [state for (state,) in database.all(f"SELECT state FROM {blocks} WHERE {among}")]
            self._add_to_sum(cohort, states)
            database.run(f"UPDATE {blocks} SET stage = {SUMMED} WHERE {among}")
        return sum(map(len, chosen.values())) == len(listed)

    def _add_to_sum(self, cohort: int, states: list[bytes]) -> None:
        sums, key = self._settings.sums, (self._provisional, cohort)
        earlier = self._database.all(f"SELECT state FROM {sums} WHERE provisional = ? AND cohort = ?", *key)
        total = merge_bytes([self._settings.template, *states, *(state for (state,) in earlier)])
        self._database.run(
            f"INSERT INTO {sums} VALUES (?, ?, ?)"
            " ON CONFLICT (provisional, cohort) DO UPDATE SET state = excluded.state",
            *key,
            total.to_bytes(),
        )

    def _close_cohorts(self) -> bool:
        """Make final the counts of the cohorts that have been kept long enough. Their rows go next."""
        database, settings = self._database, self._settings
        last = (self.moment - settings.keep) // self._cohort_length - 1
        if last <= self._closed:
            return True
        states = database.all(
            f"SELECT state FROM {settings.sums} WHERE provisional = 0 AND cohort BETWEEN {CLOSED + 1} AND ?"
            f" UNION ALL SELECT state FROM {settings.blocks}"
            f" WHERE provisional = 0 AND stage = {OPEN} AND cohort <= ?",
            last,
            last,
        )
        self._add_to_sum(CLOSED, [state for (state,) in states])
        for table in settings.sums, settings.blocks:
            database.run(f"DELETE FROM {table} WHERE cohort BETWEEN {CLOSED + 1} AND ?", last)
        schema.change(database, settings, "closed_cohort = ?", last)
        self._closed = last
        return self._delete_rows()

    def _delete_rows(self) -> bool:
        """Those of closed cohorts, and labels that never found a prediction. Returns whether all are gone."""
        database, settings, most = self._database, self._settings, self._most_rows
        select = f"SELECT id, time, due, refusal FROM {settings.rows} WHERE"
        closed = database.all(f"{select} cohort <= ? LIMIT ?", self._closed, most)
        unmatched = database.all(
            f"{select} prediction IS NULL AND arrived <= ? LIMIT ?", self.moment - settings.keep, most
        )
        if closed or unmatched:
            ids = database.id_list([row[0] for row in closed + unmatched])
            database.run(f"DELETE FROM {settings.rows} WHERE {database.id_is_among}", ids)
            times = [row[1] for row in closed if row[1] <= self.moment - settings.keep]
            times += [
                time
                for time in schema.fetch(database, settings, "deleted_from, deleted_to")
                if time is not None
            ]
            schema.change(
                database,
                settings,
                "deleted_from = ?, deleted_to = ?, expired = expired + ?, refused = refused + ?",
                min(times, default=None),
                max(times, default=None),
                len(unmatched) + sum(row[2] is not None for row in closed),
                sum(row[3] is not None for row in closed),
            )
        return len(closed) < most and len(unmatched) < most
