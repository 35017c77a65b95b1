"""Write predictions and labels. A row that changes becomes due to be counted; a replay changes nothing."""

from collections.abc import Sequence
from typing import Any

from streameval.join import schema
from streameval.join.databases import Database
from streameval.join.schema import Settings

MOST_ROWS = 10_000  # In one transaction, which others have to wait for.
MOST_BYTES = 2**25  # The same, and about what a process holds of the database at once.

Label = tuple[str, bytes]  # An id, and the packed truth.
Prediction = tuple[str, bytes, int, int]  # An id, the packed row, its time, and 1 if that time was given.


def rows_at_once(widest: int) -> int:
    return max(1, min(MOST_ROWS, MOST_BYTES // max(widest, 1)))


def write(database: Database, settings: Settings, rows: Sequence[Prediction] | Sequence[Label]) -> None:
    widest = max([len(row[1]) for row in rows], default=0)
    for start in range(0, len(rows), step := rows_at_once(widest)):
        # The last row of an id wins. Writers that all go in order of id cannot wait for each other in a
        # circle, as long as each changes the catalog after its rows.
        latest: dict[str, Any] = {row[0]: row for row in rows[start : start + step]}
        in_order = [latest[key] for key in sorted(latest)]
        with database.transaction(settings.number, exclusive=False) as now:
            widest_so_far, *deleted = schema.fetch(database, settings, "widest, deleted_from, deleted_to")
            if len(rows[0]) == 2:
                _write_labels(database, settings, in_order, now)
            else:
                _write_predictions(database, settings, in_order, now, deleted)
            if widest > widest_so_far:
                statement = "UPDATE streameval_joins SET widest = ? WHERE number = ? AND widest < ?"
                database.run(statement, widest, settings.number, widest)


def _write_labels(database: Database, settings: Settings, labels: list[Label], now: int) -> None:
    """A row that is waiting keeps its turn. One that has had it, and so has a cohort, is due at once."""
    statement = f"""
        INSERT INTO {settings.rows} AS old (id, label, arrived) <rows>
        ON CONFLICT (id) DO UPDATE SET
            label = excluded.label,
            due = coalesce(old.due, CASE WHEN old.cohort IS NOT NULL THEN excluded.arrived END),
            provisional_due =
                CASE WHEN old.prediction IS NOT NULL THEN coalesce(old.provisional_due, excluded.arrived) END
        WHERE old.label IS NULL OR old.label <> excluded.label
    """
    database.insert(statement, [(key, label, now) for key, label in labels], ("text", "bytea", "bigint"))


def _write_predictions(
    database: Database, settings: Settings, predictions: list[Prediction], now: int, deleted: list[Any]
) -> None:
    too_late = _too_late(database, settings, predictions, *deleted)
    # A known row keeps its time unless it is given another, so that a replay does not move it.
    new_time = "CASE WHEN excluded.timed = 1 OR old.time IS NULL THEN excluded.time ELSE old.time END"
    # No packed label is empty, so an empty `counted` says that the row's block is out of date.
    statement = f"""
        INSERT INTO {settings.rows} AS old (id, prediction, time, timed, arrived, matures) <rows>
        ON CONFLICT (id) DO UPDATE SET
            prediction = excluded.prediction, time = {new_time}, arrived = excluded.arrived,
            matures = CASE WHEN old.prediction IS NULL THEN excluded.matures ELSE old.matures END,
            due = coalesce(old.due, CASE WHEN old.prediction IS NOT NULL THEN excluded.arrived END),
            provisional_due = coalesce(old.provisional_due, excluded.arrived),
            counted = substr(old.counted, 1, 0), provisional_counted = substr(old.provisional_counted, 1, 0)
        WHERE old.prediction IS NULL OR old.prediction <> excluded.prediction OR old.time <> {new_time}
    """
    wait, rows = settings.wait, []
    for key, packed, time, timed in predictions:
        if not timed and time > now:  # The writer's clock is ahead.
            time = now
        if key not in too_late:
            rows.append((key, packed, time, timed, now, time + wait if time + wait > now else now))
    if rows:
        database.insert(statement, rows, ("text", "bytea", "bigint", "integer", "bigint", "bigint"))
    if too_late:
        schema.change(database, settings, "too_late = too_late + ?", len(too_late))


def _too_late(
    database: Database, settings: Settings, predictions: list[Prediction], first: int | None, last: int
) -> set[str]:
    """The unknown ids from a time whose rows have been deleted: each may be a replay of one of those."""
    suspects = [] if first is None else [key for key, _, time, _ in predictions if first <= time <= last]
    if not suspects:
        return set()
    query = f"SELECT id FROM {settings.rows} WHERE {database.id_is_among} AND prediction IS NOT NULL"
    return set(suspects) - {key for (key,) in database.all(query, database.id_list(suspects))}
