"""Windows, groups and collections."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
import river.metrics
import river.utils
import torch
import torchmetrics
from torchmetrics import classification

import streameval as se
from benchmarks import data, memory, peers
from benchmarks.harness import Contender, Gauge, Race, rate_while_polled


def window(span: str | int, step: str | int) -> Iterator[Contender]:
    batch = data.labels(256, 10)

    def accuracy(snapshot: object) -> float:
        return snapshot.accuracy()

    yield peers.ours(se.Window(se.ConfusionMatrix(10), span=span, step=step), accuracy, *batch)
    bare = peers.ours(se.ConfusionMatrix(10), accuracy, *batch)
    yield Contender("the bare accumulator", bare.run, bare.answer)
    rolling = river.utils.Rolling(river.metrics.ConfusionMatrix, window_size=256 * 40)
    pairs = list(zip(*(column.tolist() for column in batch), strict=True))

    def feed() -> None:
        for true, guess in pairs:
            rolling.update(true, guess)

    yield Contender("river's Rolling", feed, lambda _: rolling.total_true_positives / rolling.total_weight)


def grouped(keys: np.ndarray) -> Iterator[Contender]:
    truth, predicted = data.labels(4096, 10)
    codes = np.random.default_rng(1).integers(len(keys), size=4096)
    frame = pl.DataFrame({"group": keys[codes], "truth": truth, "predicted": predicted})
    group = frame["group"] if keys.dtype.kind == "U" else keys[codes]
    seen = np.unique(keys[codes]).tolist()

    def matrices(counts: pl.DataFrame) -> np.ndarray:
        dense = np.zeros((len(seen), 10, 10))
        dense[np.searchsorted(seen, counts["group"].to_list()), counts["truth"], counts["predicted"]] = (
            counts["len"]
        )
        return dense

    accumulator = se.Grouped(se.ConfusionMatrix(10))
    yield peers.our_counts(
        accumulator, lambda m: [m[key].matrix for key in seen], truth, predicted, group=group
    )
    yield Contender("Polars group_by", lambda: frame.group_by("group", "truth", "predicted").len(), matrices)


def collection() -> Iterator[Contender]:
    truth, scores = data.logits(256, 1000)
    ours = se.Collection(
        matrix=se.ConfusionMatrix(1000), top=se.TopK(5), calibration=se.Calibration(1000, scores="logit")
    )
    theirs = torchmetrics.MetricCollection(
        {
            "matrix": classification.MulticlassConfusionMatrix(1000, validate_args=False),
            "top": classification.MulticlassAccuracy(1000, top_k=5, average="micro", validate_args=False),
            "calibration": classification.MulticlassCalibrationError(1000, validate_args=False),
        }
    )

    def our_answer(m: dict) -> list[float]:
        return [m["matrix"].accuracy(), m["top"].accuracy(5), m["calibration"].ece()]

    def their_answer(values: dict[str, torch.Tensor]) -> list[torch.Tensor]:
        return [values["matrix"].trace() / values["matrix"].sum(), values["top"], values["calibration"]]

    yield peers.ours(ours, our_answer, truth, scores)
    yield peers.torch_metric(theirs, truth, scores, their_answer)


def monitor() -> se.Window:
    return se.Window(se.Grouped(se.ConfusionMatrix(10)), span="1h", step="1m")


def polling() -> tuple[str, bool]:
    accumulator, now = monitor(), time.time()
    for minute in range(60):
        batch = data.labels(10_000, 10, seed=minute)
        accumulator.update(*batch, group=np.arange(10_000) % 100, time=now - 60 * minute)
    writer = partial(accumulator.update, *data.labels(256, 10), group=np.arange(256) % 100)
    return rate_while_polled(writer, lambda: accumulator.compute().worst("accuracy", 5))


def week_of_traffic() -> tuple[str, bool]:
    accumulator, batch = monitor(), data.labels(256, 10)
    monitor().update(*batch, group=np.arange(256), time=0)

    def traffic(minute: int) -> None:
        # Ten customers come and ten leave each minute: 100,000 in the week.
        accumulator.update(*batch, group=10 * minute + np.arange(256) % 100, time=60 * minute)

    reading = memory.flat(traffic, 7 * 24 * 60)
    assert accumulator.compute(end="latest").total.count == 60 * 256
    return reading


def workloads() -> Iterator[Race | Gauge]:
    targets = {"the bare accumulator": 0.67, "river's Rolling": 100}
    yield Race("`Window` of an hour, 256 rows an update", partial(window, "1h", "1m"), targets)
    yield Race("`Window` of 10,240 rows, 256 rows an update", partial(window, 10_240, 1024), targets)
    for kind, keys, ratio in ("integer", np.arange(1000), 5), ("string", data.names(1000, "customer"), 1):
        name = f"`Grouped`, 4,096 rows over 1,000 {kind} keys"
        yield Race(name, partial(grouped, keys), {"Polars group_by": ratio})
    yield Race(
        "`Collection` of matrix, top-k and calibration, 256 × 1,000 logits", collection, {"library": 5}
    )
    yield Gauge("Updates while 60 steps × 100 groups are polled ten times a second", polling, "90%")
    yield Gauge("Memory over a week of traffic, with groups that come and go", week_of_traffic, "flat")
