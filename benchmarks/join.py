"""Labels that come late.

The reads need a database of ten million rows, which takes about ten minutes and 2 GB of disk to make.
"""

import itertools
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import numpy as np
import psycopg

import streameval as se
from benchmarks.harness import Contender, Gauge, Race, duration
from streameval.join.databases import SQLITE_SETTINGS
from tests.integrations import local

BATCH, HELD, LONG_AGO = 1000, 200_000, 1.6e9
SCATTER = np.uint64(0x9E3779B97F4A7C15)
BARE = "a bare upsert"
TEMPLATES = {
    "a matrix": (lambda: se.ConfusionMatrix(threshold=0.5), {}),
    "a window of groups": (
        lambda: se.Window(se.Grouped(se.Curves()), span="7d", step="1h"),
        {"group": "fr"},
    ),
}


def ids_of(numbers: np.ndarray) -> list[str]:
    """Text in no order, like request ids. Each number has its own."""
    return [f"req-{key:016x}" for key in (numbers.astype(np.uint64) * SCATTER).tolist()]


def scores_of(numbers: np.ndarray) -> np.ndarray:
    return numbers * 0.6180339887 % 1


@contextmanager
def database(kind: str) -> Iterator[str]:
    if kind == "SQLite":
        with tempfile.TemporaryDirectory() as folder:
            yield f"{folder}/labels.db"
    else:
        with local.postgres_server() as server:
            yield server.url()


@contextmanager
def bare_table(location: str) -> Iterator[tuple[Callable[..., None], Callable[[str], int]]]:
    """The fastest plain way to upsert a column, as durably as a join does; and to count its values."""
    is_sqlite = "://" not in location
    with closing(
        sqlite3.connect(f"{location}-bare") if is_sqlite else psycopg.connect(location)
    ) as connection:
        for setting in SQLITE_SETTINGS * is_sqlite:
            connection.execute(f"PRAGMA {setting}")
        connection.execute("CREATE TABLE bare (id TEXT PRIMARY KEY, time FLOAT8, score FLOAT8, label FLOAT8)")

        def upsert(column: str, ids: list[str], values: np.ndarray) -> None:
            source = "VALUES (?, ?, ?)" if is_sqlite else "SELECT * FROM unnest(%b::text[], %b, %b::float8[])"
            statement = (
                f"INSERT INTO bare (id, time, {column}) {source}"
                f" ON CONFLICT (id) DO UPDATE SET {column} = excluded.{column}"
            )
            columns = ids, [time.time()] * len(ids), values.tolist()
            if is_sqlite:
                connection.executemany(statement, zip(*columns, strict=True))
            else:
                connection.execute(statement, columns)
            connection.commit()

        yield upsert, lambda column: connection.execute(f"SELECT count({column}) FROM bare").fetchone()[0]


@contextmanager
def batches(kind: str, are_labels: bool) -> Iterator[list[Contender]]:
    """Each call writes new predictions, or the labels of held ones in no order."""
    held = np.arange(HELD)
    numbers = np.random.default_rng(0).permutation(held) if are_labels else held + HELD
    prepared = [
        (ids_of(some), some % 2 if are_labels else scores_of(some)) for some in numbers.reshape(-1, BATCH)
    ]
    with (
        database(kind) as location,
        se.Join(se.ConfusionMatrix(threshold=0.5), location, wait="30d") as join,
        bare_table(location) as (upsert, count),
    ):
        for some in held.reshape(-1, 10 * BATCH):
            join.predictions(ids_of(some), scores_of(some))
            upsert("score", ids_of(some), scores_of(some))
        ours, theirs = iter(prepared), iter(prepared)
        if are_labels:
            write, column, before = join.labels, "label", 0
        else:
            write, column, before = join.predictions, "score", HELD

        def written(_: object) -> int:
            return join.read(provisional=True).compute().count if are_labels else join.status().waiting - HELD

        yield [
            Contender("streameval", lambda: write(*next(ours)), written, adds_up=True),
            Contender(
                BARE, lambda: upsert(column, *next(theirs)), lambda _: count(column) - before, adds_up=True
            ),
        ]


@contextmanager
def single_rows(template: str) -> Iterator[list[Contender]]:
    """A call is 1,000 rows. The thread that writes them runs meanwhile, and takes its share of the time."""
    build, options = TEMPLATES[template]
    plain, numbers, scores = build(), itertools.count(), scores_of(np.arange(BATCH)).tolist()
    with database("SQLite") as location, se.Join(build(), location, wait="30d") as join:

        def predict() -> None:
            for score in scores:
                join.predictions(f"req-{next(numbers)}", score, **options)

        def update() -> None:
            for score in scores:
                plain.update(1, score, **options)

        yield [
            Contender("streameval", predict, lambda _: join.status().waiting, adds_up=True),
            Contender("plain updates", update, lambda _: plain.compute().count, adds_up=True),
        ]


def open_join(location: str, name: str) -> se.Join:
    template = se.Window(se.Grouped(se.ConfusionMatrix(threshold=0.5)), span="7d", step="1h")
    return se.Join(template, location, wait="30d", name=name)


def in_order_of_id(rows: int) -> np.ndarray:
    """Batches of row numbers. A database takes them several times sooner in this order."""
    return np.argsort(np.arange(rows, dtype=np.uint64) * SCATTER).reshape(-1, 100_000)


def fill(join: se.Join, batches: np.ndarray) -> None:
    """A week of old predictions. Those with even numbers have a label."""
    for some in batches:
        even = some[some % 2 == 0]
        join.predictions(ids_of(some), scores_of(some), time=LONG_AGO + some % 168 * 3600, group=some % 5)
        join.labels(ids_of(even), even // 2 % 2)


def reads_after_labels(joins: dict[int, se.Join]) -> tuple[str, bool]:
    """The labels are for rows anywhere among those that each join holds."""
    random, taken = np.random.default_rng(0), {rows: [] for rows in joins}
    unlabelled = {rows: 2 * random.choice(rows // 2, (9, BATCH), replace=False) + 1 for rows in joins}
    for turn in range(9):
        for rows, join in joins.items():
            join.labels(ids_of(unlabelled[rows][turn]), 1)
            start = time.perf_counter()
            counts = join.read()
            taken[rows].append(time.perf_counter() - start)
            assert counts.compute(end="latest").count == rows // 2 + (turn + 1) * BATCH
    few, many = map(statistics.median, taken.values())
    return f"{duration(few)} and {duration(many)}", many < 2 * few


def reads(kind: str) -> tuple[str, bool]:
    with database(kind) as location, open_join(location, "few") as few, open_join(location, "many") as many:
        joins = {100_000: few, 10_000_000: many}
        for rows, join in joins.items():
            fill(join, in_order_of_id(rows))
            join.read()
        return reads_after_labels(joins)


def workloads() -> Iterator[Race | Gauge]:
    for kind, what in itertools.product(("SQLite", "PostgreSQL"), ("predictions", "labels")):
        name = f"1,000 {what} with text ids, 200,000 rows held, {kind}"
        yield Race(name, partial(batches, kind, what == "labels"), {BARE: 0.7}, rounds=25)
    for template in TEMPLATES:
        name = f"1,000 predictions one by one, into {template}"
        yield Race(
            name, partial(single_rows, template), {"plain updates": 0.05}, rounds=5, sample=1, budget=9
        )
    for kind in "SQLite", "PostgreSQL":
        name = f"`read()` after 1,000 new labels, with 100,000 and 10M rows held, {kind}"
        yield Gauge(name, partial(reads, kind), "within 2×")
