"""Reading many steps, groups and classes."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from sklearn import metrics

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


def auc_by_step_and_group() -> Iterator[Contender]:
    truth, score = data.binary(3_000_000)
    random = np.random.default_rng(1)
    step, group = np.sort(random.integers(STEPS, size=len(truth))), random.integers(50, size=len(truth))
    window = se.Window(se.Grouped(se.Curves()), span="1d", step="1m")
    window.update(truth, score, time=step * 60, group=group)
    frame = pl.DataFrame({"step": step, "group": group, "truth": truth, "score": score})

    def with_polars() -> list[dict]:
        positives, rows = pl.col("truth").sum(), pl.len()
        ranked = frame.with_columns(rank=pl.col("score").rank().over("step", "group"))
        wins = (pl.col("rank") * pl.col("truth")).sum() - positives * (positives + 1) / 2
        areas = ranked.group_by("step", "group").agg(roc_auc=wins / (positives * (rows - positives)))
        return areas.sort("step", "group").to_dicts()

    def areas(rows: list[dict]) -> list[float]:
        return [row["roc_auc"] for row in rows]

    yield Contender("streameval", lambda: window.series(end="latest").to_rows(["roc_auc"]), areas)
    yield Contender("Polars, from the rows", with_polars, areas)


def f1_by_group(classes: int) -> Iterator[Contender]:
    truth, predicted = data.labels(1_000_000, classes)
    group = np.random.default_rng(1).integers(10_000, size=len(truth))
    groups = se.Grouped(se.ConfusionMatrix(classes))
    groups.update(truth, predicted, group=group)
    frame = pl.DataFrame({"group": group, "truth": truth, "predicted": predicted})

    def with_polars() -> list[dict]:
        right = pl.col("truth") == pl.col("predicted")
        sides = [frame.select("group", label=side, right=right) for side in ("truth", "predicted")]
        of_classes = pl.concat(sides).group_by("group", "label").agg(f1=pl.col("right").mean())
        return of_classes.group_by("group").agg(f1_macro=pl.col("f1").mean()).sort("group").to_dicts()

    def values(rows: list[dict]) -> list[float]:
        return [row["f1_macro"] for row in rows]

    yield Contender("streameval", lambda: groups.compute().to_rows(["f1_macro"]), values)
    yield Contender("Polars, from the rows", with_polars, values)


def every_class() -> Iterator[Contender]:
    truth, predicted = data.labels(2_000_000, 50_000)
    matrix = se.ConfusionMatrix(50_000)
    matrix.update(truth, predicted)
    yield Contender(
        "streameval",
        lambda: matrix.compute().to_dict(per_class=True),
        lambda values: [values[f"f1/{label}"] for label in range(50_000)],
    )
    yield Contender(
        "scikit-learn's report, from the rows",
        lambda: metrics.classification_report(truth, predicted, output_dict=True),
        lambda report: [report[str(label)]["f1-score"] for label in range(50_000)],
        once=True,
    )


def workloads() -> Iterator[Race]:
    yield Race("`to_rows` of accuracy, 1,440 steps × 50 groups", to_rows, {"Polars, from the rows": 1})
    yield Race("`to_rows` of AUC, 1,440 steps × 50 groups", auc_by_step_and_group)
    for classes in 10, 50_000:
        yield Race(
            f"`to_rows` of macro F1, 10,000 groups × {classes:,} classes", partial(f1_by_group, classes)
        )
    yield Race("`to_dict` of every metric of each of 50,000 classes", every_class)
    for name in "accuracy", "recall":
        yield Race(
            f"`changes` of {name}, 1,440 steps × 200 groups", partial(changes, name), {"`to_rows`": 0.33}
        )
