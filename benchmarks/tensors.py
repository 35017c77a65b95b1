"""Tensors and columns on the CPU."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
import polars as pl
import pyarrow as pa
import torch
from torchmetrics.classification import MulticlassConfusionMatrix

import streameval as se
from benchmarks import data, peers
from benchmarks.harness import Contender, Race

ALLOWANCE = "a NumPy batch and two conversions"
FLOAT32 = "the same in float32"
# How each library takes a NumPy array, and its own way back.
LIBRARIES: dict[str, tuple[Callable[[np.ndarray], Any], Callable[[Any], np.ndarray]]] = {
    "PyTorch": (torch.from_numpy, torch.Tensor.numpy),
    "JAX": (jnp.asarray, np.asarray),
    "Arrow": (pa.array, pa.Array.to_numpy),
    "Polars": (pl.Series, pl.Series.to_numpy),
}
LABELS = {"256 labels": partial(data.labels, 256, 10), "4M labels": partial(data.labels, 2**22, 10)}
SCORES = {"scores 256 × 10": partial(data.logits, 256, 10), "scores 1M × 10": partial(data.logits, 2**20, 10)}


def overhead(library: str, batch: Callable[[], data.Pair]) -> Iterator[Contender]:
    """At the large sizes the conversions vanish in the noise: a ratio near 1 shows that nothing is copied."""
    wrap, unwrap = LIBRARIES[library]
    truth, predicted = map(wrap, batch())
    yield peers.our_counts(se.ConfusionMatrix(10), lambda m: m.matrix, truth, predicted)
    by_hand = se.ConfusionMatrix(10)

    def convert_twice() -> None:
        unwrap(truth), unwrap(predicted)
        by_hand.update(unwrap(truth), unwrap(predicted))

    yield Contender(ALLOWANCE, convert_twice, lambda _: by_hand.compute().matrix, adds_up=True)


def model_output(
    shape: tuple[int, ...], change: Callable[[torch.Tensor], torch.Tensor]
) -> Iterator[Contender]:
    """`shape` has the classes second."""
    (images, classes, *pixels), metric = shape, MulticlassConfusionMatrix(shape[1], validate_args=False)
    truth, scores = map(torch.from_numpy, data.logits(images * int(np.prod(pixels)), classes))
    truth, scores = truth.view(images, *pixels), scores.view(images, *pixels, classes).movedim(-1, 1)
    scores = change(scores.contiguous())
    yield peers.our_counts(se.ConfusionMatrix(classes, class_axis=1), lambda m: m.matrix, truth, scores)
    yield Contender(
        "torchmetrics", partial(metric.update, scores, truth), lambda _: metric.compute(), adds_up=True
    )
    if scores.element_size() == 2:
        wide = se.ConfusionMatrix(classes, class_axis=1)
        run = partial(wide.update, truth, scores.float())
        yield Contender(FLOAT32, run, lambda _: wide.compute().matrix, adds_up=True)


def workloads() -> Iterator[Race]:
    for library in LIBRARIES:
        for name, batch in (LABELS | (SCORES if library in ("PyTorch", "JAX") else {})).items():
            targets = {ALLOWANCE: 1} if "256" in name else {}
            yield Race(f"{library}, {name}", partial(overhead, library, batch), targets)
    channels_last = partial(torch.Tensor.contiguous, memory_format=torch.channels_last)
    for name, shape, change in (
        ("256 × 1,000, `requires_grad`", (256, 1000), torch.Tensor.requires_grad_),
        ("256 × 1,000, bfloat16", (256, 1000), torch.Tensor.bfloat16),
        ("2 × 19 × 512 × 1,024, float16", (2, 19, 512, 1024), torch.Tensor.half),
        ("2 × 19 × 512 × 1,024, channels last", (2, 19, 512, 1024), channels_last),
    ):
        targets = {"torchmetrics": 1} | ({FLOAT32: 0.8} if "float16" in name else {})
        yield Race(f"PyTorch, scores {name}", partial(model_output, shape, change), targets)
