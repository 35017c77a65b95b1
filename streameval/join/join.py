"""`Join`: the calls that users make."""

import os
import threading
import time as clock
import weakref
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from itertools import repeat
from typing import Any, Self, TypeVar

import msgpack

from streameval.accumulators import Accumulator, from_bytes, merge_bytes, template_of
from streameval.accumulators.halves import ABSENT, Halves, read_ids, read_times, seen_from, to_truth
from streameval.accumulators.versions import can_merge
from streameval.durations import SECOND, to_microseconds, to_text
from streameval.errors import InputError, MergeError, show
from streameval.join import arrivals, schema
from streameval.join.databases import Database, database_at
from streameval.join.ledger import JoinCounts, Status
from streameval.join.schema import Settings
from streameval.join.session import Session

MAX_ID_LENGTH = 500  # Characters. PostgreSQL's index takes about 2,700 bytes.
MAX_ROW_BYTES = 2**24

Result = TypeVar("Result")


class Join:
    """Matches predictions with labels that come later, by id, in a database that any process can open.

    `database` is the path of an SQLite file or a `postgresql://` URL, and `name` tells its joins apart.
    A row counts once it is `wait` old: with its label, or else with `default`, or else not at all. Rows are
    deleted `keep` after they arrived, by default twice `wait`; their counts stay.
    """

    def __init__(
        self,
        template: Accumulator[Any],
        database: str | os.PathLike[str],
        *,
        wait: str | timedelta,
        default: Any = None,
        keep: str | timedelta | None = None,
        name: str = "default",
    ) -> None:
        wanted = _settings(template_of(template), wait, keep, default)
        opened = database_at(database, create=True)
        self._open(opened, name, wanted)
        if threading.current_thread() is threading.main_thread():  # Only there can SIGTERM be handled.
            self._session.guard()

    @classmethod
    def open(cls, database: str | os.PathLike[str], name: str = "default") -> Self:
        """A join that exists, with the template and settings that it was made with."""
        join = object.__new__(cls)
        join._open(database_at(database, create=False), name, None)
        return join

    @staticmethod
    def names(database: str | os.PathLike[str]) -> list[str]:
        """Those of the joins in a database."""
        return schema.names(database_at(database, create=False))

    def _open(self, database: Database, name: str, wanted: Settings | None) -> None:
        if not (isinstance(name, str) and 0 < len(name) <= MAX_ID_LENGTH and name.isprintable()):
            raise ValueError(
                f"name must be printable text of 1 to {MAX_ID_LENGTH} characters, not {show(name)}"
            )
        settings = schema.find_or_create(database, name, wanted)
        if settings is None:
            raise KeyError(f"the database at {database.location} has no join named {name!r}")
        if wanted and (difference := _difference(settings, wanted)):
            raise ValueError(
                f"the join {name!r} at {database.location} was made with other settings: {difference};"
                " give this one another name="
            )
        self.name, self.location = name, database.location
        self._halves, self._session = Halves(from_bytes(settings.template)), Session(database, settings)
        weakref.finalize(self, self._session.abandon).atexit = False

    def predictions(
        self,
        ids: Any,
        y_pred: Any,
        *,
        time: Any = None,
        sample_weight: Any = None,
        mask: Any = None,
        group: Any = ABSENT,
        unit: Any = None,
    ) -> None:
        """Store a batch, or buffer the row of a single id. The other arguments are those of `update`.

        A bad prediction refuses the whole batch. An id that is known is replaced.
        """
        keys, is_single = _checked_ids(ids)
        if time is None:
            times, timed = [round(clock.time() * SECOND)] * len(keys), 0
        else:
            times, timed = read_times(time, len(keys)), 1
        if is_single:
            row = self._halves.prediction(y_pred, sample_weight, mask, group, unit)
            self._session.buffer(
                self._session.predictions, (keys[0], _packed([row], "y_pred")[0], times[0], timed)
            )
        else:
            rows = self._halves.predictions(len(keys), y_pred, sample_weight, mask, group, unit)
            self._write(list(zip(keys, _packed(rows, "y_pred"), times, repeat(timed))))

    def labels(self, ids: Any, y_true: Any) -> None:
        """Store a batch of labels, or buffer that of a single id, before or after the predictions.

        One label may stand for all the ids. A bad one is kept too, and `refused()` then says what is wrong.
        """
        keys, is_single = _checked_ids(ids)
        if is_single:
            self._session.buffer(self._session.labels, (keys[0], _packed([to_truth(y_true)], "y_true")[0]))
        else:
            packed = _packed(self._halves.truths(len(keys), y_true), "y_true")
            self._write(list(zip(keys, packed, strict=True)))

    def _write(self, rows: list[Any]) -> None:
        self._session.call(partial(arrivals.write, self._session.database, self._session.settings, rows))

    def read(self, *, provisional: bool = False) -> Accumulator[Any]:
        """The counts of exactly the rows that are at least `wait` old. Windows end at now minus `wait`.

        `provisional` adds the younger rows that have a label, a biased sample, and marks the result.
        """
        states, moment = self._up_to_date(provisional, lambda ledger: (ledger.states(), ledger.moment))
        end = moment if provisional else moment - self._session.settings.wait
        return seen_from(merge_bytes(states), end / SECOND, provisional)

    def status(self) -> Status:
        """How many rows are waiting, labelled, unlabelled, unmatched, expired, too late and refused."""
        return self._up_to_date(True, JoinCounts.status)

    def refused(self, limit: int = 100) -> dict[str, str]:
        """The ids of rows that the template has refused, each with the reason."""
        return self._up_to_date(True, lambda ledger: ledger.refusals(limit))

    def _up_to_date(self, provisional: bool, look: Callable[[JoinCounts], Result]) -> Result:
        database, settings, start = self._session.database, self._session.settings, None

        def step() -> list[Result]:
            nonlocal start
            with database.transaction(settings.number, exclusive=True) as now:
                start = now if start is None else start
                for own in (False, True)[: 1 + provisional]:
                    ledger = JoinCounts(database, settings, own, start, now)
                    if not ledger.advance():
                        return []
                return [look(ledger)]

        while not (found := self._session.call(step)):
            clock.sleep(database.pause)
        return found[0]

    def flush(self) -> None:
        """Commit the buffered rows. On an `OSError` they are kept, and tried again."""
        self._session.call(lambda: None)

    def close(self) -> None:
        """Flush and disconnect."""
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Join {self.name!r} at {self.location}>"

    def __reduce__(self) -> Any:
        raise TypeError(
            "a Join holds a connection and cannot be pickled: use se.Join.open in the other process"
        )


def _settings(template: Accumulator[Any], wait: Any, keep: Any, default: Any) -> Settings:
    if not can_merge(template):
        raise ValueError("late labels have no place in the order of a Window of rows: use a Window of time")
    waiting = to_microseconds(wait, "wait")
    keeping = 2 * waiting if keep is None else to_microseconds(keep, "keep")
    if keeping < waiting:
        raise ValueError(f"keep must be at least as long as wait, but {keep!r} is shorter than {wait!r}")
    truth = to_truth(default)
    Halves(template).check_default(truth)
    return Settings(template.to_bytes(), waiting, keeping, None if truth is None else msgpack.packb(truth))


def _difference(stored: Settings, wanted: Settings) -> str | None:
    try:
        from_bytes(stored.template).merge(from_bytes(wanted.template))
    except MergeError as error:
        return str(error).removeprefix("cannot merge: ")
    for name in "wait", "keep", "default":
        values = [getattr(settings, name) for settings in (stored, wanted)]
        if values[0] != values[1]:
            shown = (to_text(v) if name != "default" else show(v and msgpack.unpackb(v)) for v in values)
            return f"{name} differs, {' and '.join(shown)}"
    return None


def _checked_ids(ids: Any) -> tuple[list[str], bool]:
    keys, is_single = read_ids(ids)
    text = "".join(keys)
    if "\0" in text or (len(text) > MAX_ID_LENGTH and max(map(len, keys)) > MAX_ID_LENGTH):
        row = next(at for at, key in enumerate(keys) if len(key) > MAX_ID_LENGTH or "\0" in key)
        raise InputError(
            f"an id has at most {MAX_ID_LENGTH} characters, and no NUL among them", "ids", (row,)
        )
    return keys, is_single


def _packed(rows: list[Any], argument: str) -> list[bytes]:
    packed = list(map(msgpack.Packer(buf_size=256).pack, rows))
    if packed and (widest := max(map(len, packed))) > MAX_ROW_BYTES:
        raise InputError(
            f"a row takes {widest:,} bytes, over the limit of {MAX_ROW_BYTES:,}: store labels in place of"
            " scores, or cut it into tiles with ids of their own",
            argument,
        )
    return packed
