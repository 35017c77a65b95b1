"""Bring a join's counts up to date, one short transaction at a time.

Counts cannot be subtracted, so rows are counted in *blocks*, and a correction recounts its own block. The rows
that arrived in one sixteenth of `keep` are a *cohort*: its full blocks are kept summed, so that a read merges
few states, and it is deleted whole. Provisional counts have blocks and marks of their own, made on demand.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from streameval.accumulators import Accumulator, from_bytes, merge_bytes
from streameval.durations import SECOND
from streameval.join import schema
from streameval.join.arrivals import MOST_BYTES, rows_at_once
from streameval.join.counting import Pair, RowCounter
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


class _Row(NamedTuple):
    id: str
    arrived: int
    time: int
    prediction: bytes
    label: bytes | None
    outcome: int | None
    refusal: str | None
    due: int | None
    block: int | None
    counted: bytes | None  # The truth with which it is in that block.


class Ledger:
    """One of a join's two sets of counts, within an exclusive transaction."""

    def __init__(
        self, database: Database, settings: Settings, provisional: bool, start: int, now: int
    ) -> None:
        """Readers work towards the latest `start` of any, so that each ends with the counts of one moment."""
        self._database, self._settings, self._provisional = database, settings, int(provisional)
        columns = "counted_to, closed_cohort, widest, key_samples"
        counted_to, self._closed, widest, key_samples = schema.fetch(database, settings, columns)
        self.moment, self._now = min(max(counted_to, start), now), now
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

        # Rows that arrived since `moment` are due too, and are waiting unless they have an outcome.
        changed = count(f"due <= {self._now:d} AND outcome IS NOT NULL")
        columns = (
            f"{count('due IS NOT NULL')} - {changed}, labelled, unlabelled, {count('prediction IS NULL')},"
            f" expired, too_late, refused + {count('refusal IS NOT NULL')}"
        )
        until = datetime.fromtimestamp((self.moment - self._settings.wait) / SECOND, UTC)
        return Status._make([*schema.fetch(self._database, self._settings, columns), until])

    def refusals(self, limit: int) -> dict[str, str]:
        query = f"SELECT id, refusal FROM {self._settings.rows} WHERE refusal IS NOT NULL ORDER BY id LIMIT ?"
        return dict(self._database.all(query, limit))

    def _rows(self, condition: str, *parameters: Any) -> list[_Row]:
        columns = f"id, arrived, time, prediction, label, outcome, refusal, {self._due}, {self._block}, {self._counted}"
        query = f"SELECT {columns} FROM {self._settings.rows} WHERE {condition}"
        return list(map(_Row._make, self._database.all(query, *parameters)))

    def _settle(self, rows: Sequence[_Row]) -> None:
        """Count these rows as they are now, and mark them so. Blocks that they leave become stale."""
        until, default = self.moment - self._settings.wait, self._settings.default
        left: set[int] = set()
        placed: list[tuple[_Row, int | None, int | None]] = []  # With its cohort and block.
        new: dict[int, list[tuple[_Row, bytes]]] = defaultdict(list)
        for row in rows:
            is_old = row.time <= until
            if row.label is None:
                truth = default if is_old else None
            else:
                truth = row.label if is_old or self._provisional else None
            # A row from a clock that is ahead must not be deleted before it is old.
            cohort = max(max(row.arrived, row.time) // self._cohort_length, self._closed + 1)
            if truth is not None and truth == row.counted:
                placed.append((row, cohort, row.block))
                continue
            if row.block is not None:
                left.add(row.block)
            if truth is None:
                placed.append((row, cohort if is_old else None, None))
            else:
                new[cohort].append((row, truth))
        for number in left:
            self._make_stale(number)
        refusals: dict[str, str] = {}
        for cohort, listed in new.items():
            placed += self._add(cohort, listed, refusals)
        if new:
            schema.change(self._database, self._settings, "key_samples = ?", self._counter.key_samples)
        self._mark(placed, refusals)

    def _add(
        self, cohort: int, rows: list[tuple[_Row, bytes]], refusals: dict[str, str]
    ) -> list[tuple[_Row, int | None, int | None]]:
        """Count rows into the cohort's open block, and into new ones as each fills."""
        database, blocks, placed = self._database, self._settings.blocks, []
        query = f"SELECT number, size, state FROM {blocks} WHERE provisional = ? AND stage = {OPEN} AND cohort = ?"
        unfilled = database.all(query, self._provisional, cohort)
        while rows:
            number, size, state = unfilled.pop() if unfilled else (self._new_block(cohort), 0, None)
            room = max(self._block_rows - size, 0)
            some, rows = rows[:room], rows[room:]
            counts = self._counter.count(
                [(row.id, row.time, row.prediction, truth) for row, truth in some], refusals
            )
            counts = counts if state is None else counts.merge(from_bytes(state))
            size += sum(row.id not in refusals for row, _ in some)
            self._store(number, FULL if rows or size >= self._block_rows else OPEN, size, counts)
            placed += [(row, cohort, None if row.id in refusals else number) for row, _ in some]
        return placed  # type: ignore[return-value]

    def _new_block(self, cohort: int) -> int:
        schema.change(self._database, self._settings, "last_block = last_block + 1")
        (number,) = schema.fetch(self._database, self._settings, "last_block")
        statement = f"INSERT INTO {self._settings.blocks} VALUES (?, ?, ?, {OPEN}, 0, ?)"
        self._database.run(statement, number, self._provisional, cohort, b"")
        return number

    def _store(self, number: int, stage: int, size: int, counts: Accumulator[Any]) -> None:
        statement = f"UPDATE {self._settings.blocks} SET stage = ?, size = ?, state = ? WHERE number = ?"
        self._database.run(statement, stage, size, counts.to_bytes(), number)

    def _mark(self, placed: list[tuple[_Row, int | None, int | None]], refusals: dict[str, str]) -> None:
        database, settings = self._database, self._settings
        alike: dict[tuple[Any, ...], list[str]] = defaultdict(list)
        outcomes: Counter[int | None] = Counter()
        for row, cohort, block in placed:
            refusal, outcome = refusals.get(row.id), None
            if cohort is not None and refusal is None:
                outcome = UNLABELLED if row.label is None else LABELLED
            if outcome != row.outcome:
                outcomes[outcome] += 1
                outcomes[row.outcome] -= 1
            alike[cohort, block, outcome, refusal].append(row.id)
        for (cohort, block, outcome, refusal), ids in alike.items():
            values = {self._due: None, self._block: block, "refusal": refusal}
            if not self._provisional:
                values |= {"cohort": cohort, "outcome": outcome}
            assignments = {name: "NULL" if value is None else "?" for name, value in values.items()}
            parameters = [value for value in values.values() if value is not None]
            assignments[self._counted] = "NULL" if block is None else "label"
            if block is not None and outcome == UNLABELLED:
                assignments[self._counted] = "?"
                parameters.append(settings.default)
                if not self._provisional:
                    assignments["provisional_due"] = f"{self.moment:d}"
            if cohort is None and not self._provisional:
                assignments["due"] = f"time + {settings.wait:d}"
            listed = ", ".join(f"{name} = {value}" for name, value in assignments.items())
            statement = f"UPDATE {settings.rows} SET {listed} WHERE {database.id_is_among}"
            database.run(statement, *parameters, database.id_list(ids))
        if outcomes and not self._provisional:
            assignments_of_totals = "labelled = labelled + ?, unlabelled = unlabelled + ?"
            schema.change(database, settings, assignments_of_totals, outcomes[LABELLED], outcomes[UNLABELLED])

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
            pairs: list[Pair] = [(row.id, row.time, row.prediction, row.counted or b"") for row in rows]
            self._store(number, FULL, len(rows), self._counter.count(pairs, {}))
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
            f"INSERT INTO {sums} VALUES (?, ?, ?) ON CONFLICT (provisional, cohort) DO UPDATE SET state = excluded.state",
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
            f" UNION ALL SELECT state FROM {settings.blocks} WHERE provisional = 0 AND stage = {OPEN} AND cohort <= ?",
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
