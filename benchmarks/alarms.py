"""Alarms.

False alarms and delays of `changes("recall")`, beside the three-sigma rule and river's ADWIN, on the same
simulated traffic. All are given a week of hourly steps first, and only alarms on a drop count.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from river.drift import ADWIN

import streameval as se
from benchmarks.harness import Gauge, Result

WEEK, WATCHED, AFTER_DROP = 168, 1000, 100
RECALL = 0.7


class Traffic(NamedTuple):
    """By group and step: the positive rows, and those that were found. Recall rests on no others."""

    positives: np.ndarray
    found: np.ndarray

    def streams(self) -> list["Traffic"]:
        """The total, then each group if there are several."""
        groups = [Traffic(*pair) for pair in zip(*self, strict=True)] if len(self.found) > 1 else []
        return [Traffic(self.positives.sum(0), self.found.sum(0)), *groups]

    def recalls(self) -> tuple[np.ndarray, np.ndarray]:
        steps = np.flatnonzero(self.positives)
        return steps, self.found[steps] / self.positives[steps]


def draw(seed: int, positives: np.ndarray, recall: np.ndarray | float, wobble: float = 0.0) -> Traffic:
    random = np.random.default_rng(seed)
    rows = random.poisson(positives)
    return Traffic(rows, random.binomial(rows, recall + wobble * random.normal(size=rows.shape)))


def window_of(traffic: Traffic, first_group: int = 0) -> se.Window:
    matrix, grouped = se.ConfusionMatrix(2), len(traffic.found) > 1 or first_group > 0
    window = se.Window(se.Grouped(matrix) if grouped else matrix, span="60d", step="1h")
    for group, (positives, found) in enumerate(zip(*traffic, strict=True), first_group):
        counts, hours = np.c_[found, positives - found].ravel(), np.arange(len(found))
        predicted = np.tile([True, False], len(found)).repeat(counts)
        options = {"group": group} if grouped else {}
        window.update(np.ones_like(predicted), predicted, time=(3600 * hours).repeat(positives), **options)
    return window


def ours(window: se.Window) -> list[tuple[int, int | None]]:
    """The step and the group of each alarm."""
    changes = window.series(end="latest").changes("recall")
    return [(int(change.detected.timestamp()) // 3600, change.group) for change in changes]


def three_sigma(stream: Traffic) -> list[int]:
    """A step more than three standard deviations below the first week's mean."""
    steps, values = stream.recalls()
    week = values[steps < WEEK]
    return steps[values < week.mean() - 3 * week.std(ddof=1)].tolist()


def _adwin(detector: ADWIN, steps: np.ndarray, values: np.ndarray) -> list[int]:
    alarms = set()
    for step, value in zip(steps.tolist(), values.tolist(), strict=True):
        before = detector.estimation
        detector.update(value)
        if detector.drift_detected and detector.estimation < before:
            alarms.add(step)
    return sorted(alarms)


def adwin_on_steps(stream: Traffic) -> list[int]:
    """Each step's recall, in standard deviations of the first week, and a test after each."""
    steps, values = stream.recalls()
    return _adwin(ADWIN(clock=1), steps, values / values[steps < WEEK].std())


def adwin_on_rows(stream: Traffic) -> list[int]:
    """Each positive row as 1 or 0, with the default settings."""
    steps = np.arange(len(stream.found)).repeat(stream.positives)
    hits = np.tile([1.0, 0.0], len(stream.found)).repeat(
        np.c_[stream.found, stream.positives - stream.found].ravel()
    )
    shuffled = np.argsort(steps + np.random.default_rng(0).random(len(steps)))
    return _adwin(ADWIN(), steps, hits[shuffled])


PEERS: dict[str, Callable[[Traffic], list[int]]] = {
    "Three sigma": three_sigma,
    "ADWIN on steps": adwin_on_steps,
    "ADWIN on rows": adwin_on_rows,
}


def false_alarms(
    positives: float, runs: int, groups: int = 1, wobble: float = 0.0, cycle: float = 0.0
) -> tuple[str, bool]:
    sizes = np.tile(positives * (1 + cycle * np.sin(np.arange(WEEK + WATCHED) * 2 * np.pi / 24)), (groups, 1))
    traffic = [draw(seed, sizes, RECALL, wobble) for seed in range(runs)]
    rates = [np.mean([sum(step >= WEEK for step, _ in ours(window_of(run))) for run in traffic])]
    few = traffic[: max(1, 50 // groups)]  # The peers are slow, and raise enough alarms to be counted in few.
    for peer in PEERS.values():
        rates.append(
            sum(step >= WEEK for run in few for own in run.streams() for step in peer(own)) / len(few)
        )
    return " | ".join(f"{rate:,.2f}" if rate < 10 else f"{rate:,.0f}" for rate in rates), rates[0] <= 1


def delay(drop: float, most: int, groups: int, positives: int = 200) -> tuple[str, bool]:
    """The drop is in the last group. The first bad step counts as a delay of 1."""
    sizes, runs = np.full((1, WEEK + AFTER_DROP), positives), 101 if groups > 1 else 501
    recall = RECALL - drop * math.sqrt(RECALL * (1 - RECALL) / positives) * (np.arange(sizes.size) >= WEEK)
    others = [window_of(draw(runs, sizes.repeat(groups - 1, 0), RECALL))] if groups > 1 else []
    delays = []
    for seed in range(runs):
        traffic = draw(seed, sizes, recall)
        alarms = ours(se.merge([window_of(traffic, groups - 1), *others]))
        found = [[step for step, group in alarms if group == (groups - 1 or None)]]
        found += [peer(traffic.streams()[0]) for peer in PEERS.values()]
        delays.append([min((s - WEEK + 1 for s in steps if s >= WEEK), default=math.inf) for steps in found])
    medians = np.median(delays, 0)
    cells = (f"{median:.0f}" if median < math.inf else f"over {AFTER_DROP}" for median in medians)
    return " | ".join(cells), medians[0] <= most


def workloads() -> Iterator[Gauge]:
    for name, measure in {
        "200 positives per step": partial(false_alarms, 200, 300),
        "6 positives per step (2% of 300 rows)": partial(false_alarms, 6, 300),
        "200 positives, recall wobbles by 0.04": partial(false_alarms, 200, 300, wobble=0.04),
        "a daily cycle from 20 to 380 positives": partial(false_alarms, 200, 300, cycle=0.9),
        "6 positives, wobble and a daily cycle": partial(false_alarms, 6, 300, wobble=0.04, cycle=0.9),
        "200 groups of 30 positives": partial(false_alarms, 30, 50, groups=200),
        "200 groups of 6, wobble and a daily cycle": partial(false_alarms, 6, 50, 200, 0.04, 0.9),
    }.items():
        yield Gauge(f"False alarms per 1,000 steps: {name}", measure, "1")
    for where, groups, targets in ("the total", 1, (14, 6, 1)), ("one group of 200", 200, (30, 12, 3)):
        for drop, most in zip((1, 2, 5), targets, strict=True):
            name = f"Median delay in steps: a drop of {drop} σ in {where}"
            yield Gauge(name, partial(delay, drop, most, groups), str(most))


def table(results: Sequence[Result]) -> str:
    header = f"| | `changes` | {' | '.join(PEERS)} | Target, at most |\n|{'---|' * (len(PEERS) + 3)}"
    rows = (f"| {r.name} | {r.figure} | {r.verdict.removeprefix('target: ')} |" for r in results)
    return "\n".join([header, *rows])
