"""CUDA tensors. `make bench-gpu` runs this section, and `make bench` leaves it alone."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np
import torch
import torchmetrics
from torchmetrics import classification

import streameval as se
from benchmarks import report
from benchmarks.harness import Contender, Race

TARGET = {"torchmetrics": 2}


class OnGpu(Contender):
    def seconds(self, repeats: int = 1) -> float:
        """Until the GPU is done too. Calls overlap in between, as far as the contender lets them."""
        queued = super().seconds(repeats)
        return queued + Contender("", torch.cuda.synchronize).seconds() / repeats


def logits(shape: tuple[int, ...], axis: int, dtype: torch.dtype) -> tuple[torch.Tensor, torch.Tensor]:
    """About 80% right."""
    torch.manual_seed(0)
    scores = torch.randn(shape, device="cuda")
    rows = scores.select(axis, 0).shape
    truth, guess = torch.randint(shape[axis], (2, *rows), device="cuda")
    predicted = torch.where(torch.rand(rows, device="cuda") < 0.8, truth, guess)
    return truth, scores.scatter_(axis, predicted.unsqueeze(axis), 7.0).to(dtype)


def race(
    ours: Any, theirs: Any, batch: tuple[Any, Any], answers: tuple[Callable, Callable], **options: Any
) -> Any:
    truth, pred = batch
    theirs = theirs.cuda()
    return [
        OnGpu(
            "streameval", partial(ours.update, truth, pred), lambda _: answers[0](ours.compute()), **options
        ),
        OnGpu(
            "torchmetrics",
            partial(theirs.update, pred, truth),
            lambda _: answers[1](theirs.compute()),
            **options,
        ),
    ]


MATRICES = (lambda m: m.matrix, lambda matrix: matrix.cpu().numpy())


def matrix(
    shape: tuple[int, ...], dtype: torch.dtype = torch.float32, void: int | None = None, labels: bool = False
) -> list[Contender]:
    truth, pred = logits(shape, 1, dtype)
    if void is not None:
        truth[:, : shape[2] // 10] = void
    axis = 1 if len(shape) > 2 and not labels else None
    ours = se.ConfusionMatrix(shape[1], class_axis=axis, ignore_index=void)
    theirs = classification.MulticlassConfusionMatrix(shape[1], ignore_index=void, validate_args=False)
    return race(ours, theirs, (truth, pred.argmax(1) if labels else pred), MATRICES, adds_up=True)


def binary_masks() -> list[Contender]:
    truth, scores = logits((8, 2, 512, 1024), 1, torch.float32)
    theirs = classification.BinaryConfusionMatrix(0.5, validate_args=False)
    batch = truth, scores.softmax(1)[:, 1].contiguous()
    return race(se.ConfusionMatrix(threshold=0.5), theirs, batch, MATRICES, adds_up=True)


def top_five(rows: int) -> list[Contender]:
    theirs = classification.MulticlassAccuracy(1000, top_k=5, average="micro", validate_args=False)
    return race(se.TopK(5), theirs, logits((rows, 1000), 1, torch.float32), (lambda m: m.accuracy(5), float))


def collection() -> list[Contender]:
    ours = se.Collection(
        matrix=se.ConfusionMatrix(1000), top=se.TopK(5), calibration=se.Calibration(1000, scores="logit")
    )
    theirs = torchmetrics.MetricCollection(
        {
            "matrix": classification.MulticlassConfusionMatrix(1000, validate_args=False),
            "top": classification.MulticlassAccuracy(1000, top_k=5, average="micro", validate_args=False),
            "ece": classification.MulticlassCalibrationError(1000, validate_args=False),
        }
    )
    answers = (
        lambda m: [m["matrix"].accuracy(), m["top"].accuracy(5), m["calibration"].ece()],
        lambda m: [float(m["matrix"].trace() / m["matrix"].sum()), float(m["top"]), float(m["ece"])],
    )
    return race(ours, theirs, logits((256, 1000), 1, torch.float32), answers, tolerance=1e-3)


def multilabel() -> list[Contender]:
    truth, scores = logits((4096, 2, 100), 1, torch.float32)
    theirs = classification.MultilabelF1Score(100, average=None, validate_args=False)
    answers = (lambda m: m.f1(average=None), lambda f1: np.asarray(f1.cpu()))
    batch = truth, scores.softmax(1)[:, 1].contiguous()
    return race(se.MultilabelConfusionMatrix(100, threshold=0.5), theirs, batch, answers)


def workloads() -> Iterator[Race]:
    street = 8, 19, 512, 1024
    for name, contenders in {
        "Logits 256 × 10": partial(matrix, (256, 10)),
        "Logits 256 × 1,000": partial(matrix, (256, 1000)),
        "Logits 4,096 × 1,000, bfloat16": partial(matrix, (4096, 1000), torch.bfloat16),
        "Image logits 2 × 19 × 512 × 1,024": partial(matrix, (2, *street[1:])),
        "Image logits 8 × 19 × 512 × 1,024, `ignore_index`": partial(matrix, street, void=255),
        "The same in bfloat16": partial(matrix, street, torch.bfloat16, 255),
        "Image logits 8 × 150 × 512 × 512, `ignore_index`": partial(matrix, (8, 150, 512, 512), void=255),
        "Label images 8 × 512 × 1,024, `ignore_index`": partial(matrix, street, void=255, labels=True),
        "Probability images 8 × 512 × 1,024, `threshold`": binary_masks,
        "`TopK(5)`, 256 × 1,000": partial(top_five, 256),
        "`TopK(5)`, 16,384 × 1,000": partial(top_five, 16_384),
        "Matrix, top-k and calibration, 256 × 1,000": collection,
        "Multilabel probabilities 4,096 × 100": multilabel,
    }.items():
        yield Race(name, contenders, TARGET, rounds=15, sample=0.02)


def main() -> None:
    rows = ["| Work | streameval | Times faster than |", "|---|---|---|"]
    for workload in workloads():
        result = workload.run()
        rows.append(f"| {result.name} | {result.figure} | {result.verdict} |")
        print(rows[-1], flush=True)
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "torchmetrics", "numpy", "numba"))
    machine = f"`make bench-gpu` measured one `update` on an {torch.cuda.get_device_name()}, with {packages}."
    report.write_section("gpu", "CUDA tensors", "\n".join([machine, "", *rows]))


if __name__ == "__main__":
    main()
