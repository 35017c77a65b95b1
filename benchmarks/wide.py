"""The input forms that users meet, and growth with size.

Each workload races the unchecked lines that a user would write by hand for the same input, starting from the
same objects.
"""

import collections
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import scipy.sparse
import torch

import streameval as se
from benchmarks import data, memory, peers, report
from benchmarks.harness import Contender, Gauge, Race, Result

SIZES = (256, 4096, 65_536, 300_000, 3_000_000)
JUDGED_FROM = 4096
CLASSES = 7
NAMES = data.names(CLASSES)
BRIEF = {"rounds": 5, "sample": 0.01, "budget": 0.3}


# Input forms: from a NumPy array to what the user holds, and back as the user would convert it.


@dataclass(frozen=True)
class Form:
    hold: Callable[[np.ndarray], Any]
    to_numpy: Callable[[Any], np.ndarray] = np.asarray


def retyped(integer: str, real: str) -> Form:
    return Form(lambda array: array.astype(real if array.dtype.kind == "f" else integer))


def chunked(array: np.ndarray) -> pa.ChunkedArray:
    return pa.chunked_array(np.array_split(array, 1 + len(array) // 30_000))


FORMS = {
    "NumPy": Form(np.asarray),
    "int32 and float64": retyped("i4", "f8"),
    "uint8 and float16": retyped("u1", "f2"),
    "float labels": retyped("f4", "f4"),
    "lists": Form(np.ndarray.tolist),
    "tensors": Form(torch.from_numpy, torch.Tensor.numpy),
    "pandas": Form(lambda a: pd.Series(a) if a.ndim == 1 else pd.DataFrame(a), lambda held: held.to_numpy()),
    "Polars": Form(lambda a: pl.Series(a) if a.ndim == 1 else pl.DataFrame(a), lambda held: held.to_numpy()),
    "Arrow": Form(chunked, pa.ChunkedArray.to_numpy),
}


# What a user writes by hand: counts from a batch, which are then added to a running total.


def integers(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.kind in "iu" else array.astype(np.intp)


def matrix(
    truth: np.ndarray, predicted: np.ndarray, weights: Any = None, classes: int = CLASSES
) -> np.ndarray:
    return np.bincount(integers(truth * classes + predicted), weights, classes * classes)


def score_bins(truth: np.ndarray, scores: np.ndarray, weights: Any = None) -> np.ndarray:
    return np.bincount((scores * 2047).astype(np.intp) * 2 + integers(truth), weights, 2 * 2048)


def calibration_sums(truth: np.ndarray, scores: np.ndarray, weights: Any = None) -> np.ndarray:
    """What it takes to report ECE, the Brier score and log loss."""
    bins, scores = (scores * 15).astype(np.intp), scores.astype(np.float32, copy=False)
    right = np.clip(np.where(truth == 1, scores, 1 - scores), 1e-16, 1)
    columns = (truth, scores, (1 - right) ** 2, -np.log(right))
    if weights is not None:
        columns = tuple(column * weights for column in columns)
    binned = [np.bincount(bins, column, 16) for column in (weights, *columns[:2])]
    return np.concatenate([*binned, [column.sum(dtype=float) for column in columns[2:]]])


def ranks(truth: np.ndarray, scores: np.ndarray, weights: Any = None) -> np.ndarray:
    own = scores[np.arange(len(truth)), integers(truth)]
    return np.bincount((scores > own[:, None]).sum(axis=1), weights, CLASSES)


def label_sums(truth: np.ndarray, scores: np.ndarray, weights: Any = None) -> np.ndarray:
    actual, predicted = truth.astype(bool), scores >= 0.5
    cells = (actual & predicted, actual, predicted)
    return np.array([each.sum(axis=0) if weights is None else weights @ each for each in cells])


def share_right(counts: np.ndarray) -> float:
    return counts[:: math.isqrt(counts.size) + 1].sum() / counts.sum()


@dataclass(frozen=True)
class Job:
    make: Callable[[], Any]
    batch: Callable[[int], data.Pair]
    metric: str
    by_hand: Callable[..., np.ndarray]
    hand_metric: Callable[[np.ndarray], float]


def ones(rows: int) -> data.Pair:
    """Multilabel rows, the first of which has every label, so that recall is defined at any size."""
    truth, scores = data.binary(rows, CLASSES)
    truth[0] = 1
    return truth, scores


labels = partial(data.labels, classes=CLASSES)
logits = partial(data.logits, classes=CLASSES)
confusion = partial(se.ConfusionMatrix, CLASSES)
JOBS = {
    "`ConfusionMatrix`": Job(confusion, labels, "accuracy", matrix, share_right),
    "`ConfusionMatrix`, learnt labels": Job(se.ConfusionMatrix, labels, "accuracy", matrix, share_right),
    "`ConfusionMatrix`, scores": Job(
        confusion, logits, "accuracy", lambda t, s, w=None: matrix(t, s.argmax(axis=1), w), share_right
    ),
    "`ConfusionMatrix`, threshold": Job(
        partial(se.ConfusionMatrix, threshold=0.5),
        data.binary,
        "accuracy",
        lambda t, s, w=None: matrix(t, s >= 0.5, w, 2),
        share_right,
    ),
    "`TopK`": Job(partial(se.TopK, 3), logits, "top3_accuracy", ranks, lambda n: n[:3].sum() / n.sum()),
    "`Curves`": Job(se.Curves, data.binary, "roc_auc", score_bins, peers.auc_of_bins),
    "`Calibration`": Job(
        se.Calibration, data.binary, "brier", calibration_sums, lambda n: n[-2] / n[:16].sum()
    ),
    "`MultilabelConfusionMatrix`": Job(
        partial(se.MultilabelConfusionMatrix, CLASSES, threshold=0.5),
        ones,
        "recall_micro",
        label_sums,
        lambda n: n[0].sum() / n[1].sum(),
    ),
}
LABELS = JOBS["`ConfusionMatrix`"]


@lru_cache(maxsize=1)
def batch_of(job: Job, rows: int) -> data.Pair:
    return job.batch(rows)


def duel(
    job: Job, update: Callable[[], Any], answer: Callable, by_hand: Callable[[], Any]
) -> list[Contender]:
    total = by_hand() * 0
    return [
        Contender("streameval", update, lambda _: answer()),
        Contender("by hand", lambda: np.add(total, by_hand(), out=total), job.hand_metric, tolerance=2e-3),
    ]


def leaf_duel(job: Job, accumulator: Any, by_hand: Callable, *batch: Any, **options: Any) -> list[Contender]:
    update = partial(accumulator.update, *batch, **options)
    return duel(job, update, lambda: accumulator.compute()[job.metric], by_hand)


def in_form(job: Job, form: Form, rows: int) -> list[Contender]:
    truth, predicted = map(form.hold, batch_of(job, rows))
    convert = form.to_numpy
    return leaf_duel(
        job, job.make(), lambda: job.by_hand(convert(truth), convert(predicted)), truth, predicted
    )


def weighted(job: Job, rows: int) -> list[Contender]:
    batch, weights = batch_of(job, rows), np.random.default_rng(2).exponential(size=rows)
    return leaf_duel(job, job.make(), partial(job.by_hand, *batch, weights), *batch, sample_weight=weights)


def kept_rows(rows: int) -> np.ndarray:
    return (np.random.default_rng(3).random(rows) < 0.9) | (np.arange(rows) == 0)


def masked(job: Job, rows: int) -> list[Contender]:
    (truth, predicted), keep = batch_of(job, rows), kept_rows(rows)
    return leaf_duel(
        job, job.make(), lambda: job.by_hand(truth[keep], predicted[keep]), truth, predicted, mask=keep
    )


# Inputs that only the confusion matrices take.


def ignoring(rows: int) -> list[Contender]:
    truth, predicted = labels(rows)
    truth[~kept_rows(rows)] = -100

    def by_hand() -> np.ndarray:
        keep = truth != -100
        return matrix(truth[keep], predicted[keep])

    return leaf_duel(LABELS, confusion(ignore_index=-100), by_hand, truth, predicted)


def counted_pairs(truth: list, predicted: list) -> dict:
    return collections.Counter(zip(truth, predicted, strict=True))


def polars_pairs(truth: Any, predicted: Any) -> dict:
    frame = pl.DataFrame({"truth": truth, "predicted": predicted})
    return {(true, guess): n for true, guess, n in frame.group_by("truth", "predicted").len().rows()}


def coded_pairs(truth: pd.Series, predicted: pd.Series) -> dict:
    counts = matrix(truth.array.codes, predicted.array.codes)
    return {divmod(cell, CLASSES): n for cell, n in enumerate(counts.tolist())}


STRINGS: dict[str, tuple[Callable[[np.ndarray], Any], Callable[[Any, Any], dict]]] = {
    "lists": (lambda codes: NAMES[codes].tolist(), counted_pairs),
    "NumPy": (NAMES.take, lambda truth, predicted: counted_pairs(truth.tolist(), predicted.tolist())),
    "pandas": (lambda codes: pa.array(NAMES).take(codes).to_pandas(), polars_pairs),
    "pandas categories": (lambda codes: pd.Series(pd.Categorical.from_codes(codes, NAMES)), coded_pairs),
    "Polars": (lambda codes: pl.Series(NAMES).gather(codes), polars_pairs),
}


def strings(form: str, rows: int) -> Iterator[Contender]:
    hold, count = STRINGS[form]
    batch, accumulator = [hold(column) for column in labels(rows)], se.ConfusionMatrix()
    yield Contender(
        "streameval", partial(accumulator.update, *batch), lambda _: accumulator.compute().accuracy()
    )
    yield Contender(
        "by hand",
        partial(count, *batch),
        lambda pairs: sum(n for (t, p), n in pairs.items() if t == p) / rows,
    )


def tagged(form: str, rows: int) -> list[Contender]:
    job = JOBS["`MultilabelConfusionMatrix`"]
    truth, predicted = (
        scipy.sparse.random_array((rows, 5000), density=0.001, rng=seed).tocsr() > 0 for seed in (0, 1)
    )
    predicted = predicted + truth.multiply(np.arange(5000) % 5 > 0)

    def by_hand() -> np.ndarray:
        return np.array(
            [np.bincount(m.indices, minlength=5000) for m in (truth.multiply(predicted), truth, predicted)]
        )

    if form == "sparse":
        return leaf_duel(job, se.MultilabelConfusionMatrix(5000), by_hand, truth, predicted)
    batch = [[set(row) for row in m.tolil().rows] for m in (truth, predicted)]

    def by_sets() -> np.ndarray:
        both = [true & guess for true, guess in zip(*batch, strict=True)]
        return np.array(
            [np.bincount([tag for row in tags for tag in row], minlength=5000) for tags in (both, *batch)]
        )

    return leaf_duel(job, se.MultilabelConfusionMatrix(5000), by_sets, *batch)


def nested(kind: str, rows: int) -> list[Contender]:
    """By hand, groups and steps are more axes of one array, sized in advance."""
    truth, predicted = labels(rows)
    random = np.random.default_rng(4)
    group, times = random.integers(50, size=rows), np.sort(random.uniform(0, 3600, rows))
    hourly = partial(se.Window, span="1h", step="1m")
    steps = lambda: (times / 60).astype(np.intp)  # noqa: E731
    accumulator, options, slots, index = {
        "`Grouped`": (se.Grouped(confusion()), {"group": group}, 50, lambda: group),
        "`Window`, a time per row": (hourly(confusion()), {"time": times}, 60, steps),
        "`Window` of `Grouped`": (
            hourly(se.Grouped(confusion())),
            {"group": group, "time": times},
            3000,
            lambda: steps() * 50 + group,
        ),
    }[kind]
    total = np.zeros(slots * CLASSES**2, np.int64)

    def answer(_: None) -> float:
        snapshot = accumulator.compute(end="latest") if "time" in options else accumulator.compute()
        return (snapshot.total if "group" in options else snapshot).accuracy()

    return [
        Contender("streameval", partial(accumulator.update, truth, predicted, **options), answer),
        Contender(
            "by hand",
            lambda: np.add.at(total, (index() * CLASSES + truth) * CLASSES + predicted, 1),
            lambda _: share_right(total.reshape(slots, -1).sum(axis=0)),
        ),
    ]


# For each job, the forms in which people hold its input.
HELD_AS = {
    "`ConfusionMatrix`": [
        "NumPy", "uint8 and float16", "lists", "tensors", "pandas", "Polars", "Arrow", "weights", "mask"
    ],
    "`ConfusionMatrix`, learnt labels": ["NumPy", "pandas"],
    "`ConfusionMatrix`, scores": ["tensors", "int32 and float64", "pandas"],
    "`ConfusionMatrix`, threshold": ["NumPy", "float labels"],
    "`TopK`": ["tensors", "uint8 and float16"],
    "`Curves`": ["NumPy", "int32 and float64", "float labels", "pandas", "weights"],
    "`Calibration`": ["NumPy", "float labels", "weights"],
    "`MultilabelConfusionMatrix`": ["NumPy", "float labels", "pandas"],
}  # fmt: skip


def updates() -> Iterator[tuple[str, Callable[[int], Any]]]:
    for name, forms in HELD_AS.items():
        for form in forms:
            race = {"weights": weighted, "mask": masked}.get(form)
            yield (
                f"{name}, {form}",
                partial(race, JOBS[name]) if race else partial(in_form, JOBS[name], FORMS[form]),
            )
    yield "`ConfusionMatrix`, `ignore_index`", ignoring
    for form in STRINGS:
        yield f"`ConfusionMatrix`, strings in {form}", partial(strings, form)
    for form in "sparse", "sets":
        yield f"`MultilabelConfusionMatrix`, 5,000 labels, {form}", partial(tagged, form)
    for kind in "`Grouped`", "`Window`, a time per row", "`Window` of `Grouped`":
        yield kind, partial(nested, kind)


# Ten times the work. Each function prepares the work for a size, and the result runs it from nothing.


def whole_life(
    make: Callable[[], Any], *batch: Any, end: str | None = None, **options: Any
) -> Callable[[], Any]:
    def work() -> Any:
        accumulator = make()
        accumulator.update(*batch, **options)
        return se.from_bytes(accumulator.to_bytes()).compute(**({"end": end} if end else {}))

    return work


def with_writers(count: int) -> Callable[[], Any]:
    def state(writer: int) -> bytes:
        accumulator = se.ConfusionMatrix(100_000)
        accumulator.update(*data.labels(500, 100_000, seed=writer))
        return accumulator.to_bytes()

    states = [state(writer) for writer in range(count)]
    return lambda: se.merge(map(se.from_bytes, states)).compute()


def with_learnt_labels(count: int) -> Callable[[], Any]:
    batches = np.char.add("label-", np.arange(count).astype(str)).reshape(-1, 10).tolist()

    def work() -> Any:
        accumulator = se.ConfusionMatrix()
        for batch in batches:
            accumulator.update(batch, batch)
        return accumulator.compute().accuracy()

    return work


def with_steps(count: int) -> Callable[[], Any]:
    batch = labels(20)

    def work() -> Any:
        accumulator = se.Window(confusion(), span=f"{count}s", step="1s")
        for second in range(2 * count):
            accumulator.update(*batch, time=second)
        return accumulator.compute(end="latest"), accumulator.series(end="latest")

    return work


SCALES: dict[str, tuple[int, Callable[[int], Callable[[], Any]]]] = {
    "rows": (10**6, lambda n: whole_life(confusion, *labels(n))),
    "scores": (10**6, lambda n: whole_life(se.Curves, *data.binary(n))),
    "classes": (10**5, lambda n: whole_life(partial(se.ConfusionMatrix, n), *data.labels(n, n))),
    "learnt labels": (5000, with_learnt_labels),
    "groups": (
        1000,
        lambda n: whole_life(lambda: se.Grouped(confusion()), *labels(20 * n), group=np.arange(20 * n) % n),
    ),
    "steps": (300, with_steps),
    "writers": (100, with_writers),
}


def tenfold(size: int, prepare: Callable[[int], Callable[[], Any]]) -> tuple[str, bool]:
    small, large = Contender("", prepare(size)), Contender("", prepare(10 * size))
    small.seconds(), large.seconds()
    growth = statistics.median(large.seconds() / small.seconds() for _ in range(5))
    [(_, before)], [(_, after)] = memory.megabytes(small.run), memory.megabytes(large.run)
    return f"{growth:.1f}× the time, {after / before:.1f}× the memory", max(growth, after / before) <= 10


def workloads() -> Iterator[Race | Gauge]:
    for name, contenders in updates():
        for rows in SIZES[: 3 if "5,000 labels" in name else None]:  # More take gigabytes to make.
            targets = {"by hand": 1} if rows >= JUDGED_FROM else {}
            yield Race(f"{name}: {rows} rows", partial(contenders, rows), targets, **BRIEF)
    for name, (size, prepare) in SCALES.items():
        yield Gauge(f"Ten times the {name}, from {size:,}", partial(tenfold, size, prepare), "10×")


def table(results: Sequence[Result]) -> str:
    """One row per form and one column per size; then the checks of growth."""
    by_form = collections.defaultdict(list)
    for result in filter(lambda result: result.ratios, results):
        by_form[result.name.rpartition(": ")[0]].append(
            f"{result.ratios[0].value:.2g}×" + " **MISSED**" * result.missed
        )
    lines = [
        f"Times faster than by hand. The target is 1 from {JUDGED_FROM:,} rows up.",
        "",
        "| Input | " + " | ".join(f"{rows:,} rows" for rows in SIZES) + " |",
        "|---" * (1 + len(SIZES)) + "|",
        *(
            f"| {form} | {' | '.join(cells + [''] * (len(SIZES) - len(cells)))} |"
            for form, cells in by_form.items()
        ),
    ]
    return "\n".join(lines) + "\n\n" + report.table(result for result in results if not result.ratios)
