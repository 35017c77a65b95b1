"""Reading a window's steps."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

import streameval as se
from benchmarks import data
from benchmarks.harness import Contender, Race

STEPS = 1440


def day(rows: int, groups: int) -> tuple[se.Window, pl.DataFrame]:
    truth, predicted = data.labels(rows, 2)
    random = np.random.default_rng(1)
    seconds, group = np.sort(random.integers(STEPS * 60, size=rows)), random.integers(groups, size=rows)
    window = se.Window(se.Grouped(se.ConfusionMatrix(2)), span="1d", step="1m")
    window.update(truth, predicted, time=seconds, group=group)
    time = pl.from_epoch(pl.Series(seconds)).dt.replace_time_zone("UTC")
    return window, pl.DataFrame({"time": time, "group": group, "truth": truth, "predicted": predicted})


def to_rows() -> Iterator[Contender]:
    window, frame = day(3_000_000, 50)

    def with_polars() -> list[dict]:
        right = pl.col("truth") == pl.col("predicted")
        start = pl.col("time").dt.truncate("1m").alias("start")
        sums = frame.group_by(start, "group").agg(count=pl.len(), accuracy=right.mean())
        end = pl.col("start") + pl.duration(minutes=1)
        return sums.sort("start", "group").with_columns(end=end).to_dicts()

    def numbers(rows: list[dict]) -> list[tuple]:
        return [(row["end"].timestamp(), row["group"], row["count"], row["accuracy"]) for row in rows]

    yield Contender("streameval", lambda: window.series(end="latest").to_rows(["accuracy"]), numbers)
    yield Contender("Polars, from the rows", with_polars, numbers)


def changes(name: str) -> Iterator[Contender]:
    window, _ = day(12_000_000, 200)
    yield Contender("streameval", lambda: window.series(end="latest").changes(name))
    yield Contender("`to_rows`", lambda: window.series(end="latest").to_rows([name]), None)


def workloads() -> Iterator[Race]:
    yield Race("`to_rows` of accuracy, 1,440 steps × 50 groups", to_rows, {"Polars, from the rows": 1})
    for name in "accuracy", "recall":
        yield Race(
            f"`changes` of {name}, 1,440 steps × 200 groups", partial(changes, name), {"`to_rows`": 0.33}
        )
