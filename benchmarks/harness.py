"""Time contenders in turn, check that they agree, and judge the ratios."""

import gc
import itertools
import math
import os
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

FAR_BEHIND = 3  # A peer this many times slower than the best of its role is not timed further.


@dataclass
class Contender:
    """One way to do the work."""

    name: str
    run: Callable[[], Any]
    # From what `run` returned to numbers that all contenders share; None if it has no answer.
    answer: Callable[[Any], Any] | None = lambda result: result
    role: str = ""  # Of the contenders in one role, the fastest is the baseline. Defaults to the name.
    adds_up: bool = False  # The answer is a running total, so it is divided by the number of calls.
    tolerance: float = 0.0  # The absolute error allowed to a peer that approximates.
    once: bool = False  # It takes many seconds and is far behind, so its first call is its only timing.
    calls: int = 0
    last: Any = None

    def __post_init__(self) -> None:
        self.role = self.role or self.name

    def seconds(self, repeats: int = 1) -> float:
        """The mean time of one call."""
        run, result = self.run, None
        start = time.perf_counter()
        for _ in itertools.repeat(None, repeats):
            result = run()
        elapsed = time.perf_counter() - start
        self.calls, self.last = self.calls + repeats, result
        return elapsed / repeats

    def numbers(self) -> np.ndarray:
        assert self.answer is not None
        return np.asarray(self.answer(self.last), dtype=float) / (self.calls if self.adds_up else 1)


@dataclass(frozen=True)
class Ratio:
    """How many times faster than a baseline streameval was."""

    baseline: str
    seconds: float
    value: float
    target: float | None

    @property
    def missed(self) -> bool:
        return self.target is not None and self.value < self.target

    def __str__(self) -> str:
        target = "" if self.target is None else f", target {self.target:g}"
        mark = " **MISSED**" if self.missed else ""
        return f"{rounded(self.value)}× {self.baseline} ({duration(self.seconds)}{target}){mark}"


@dataclass(frozen=True)
class Result:
    """One row of a table."""

    name: str
    figure: str
    verdict: str
    missed: bool
    one_thread: str = ""
    ratios: Sequence[Ratio] = ()


@dataclass
class Race:
    """A workload that is judged by ratios of medians.

    `contenders` is called only if the race is run, and gives streameval first. It may be a generator,
    or return a context manager of a list if there is something to clean up.
    """

    name: str
    contenders: Callable[[], Any]
    targets: Mapping[str, float | None] = field(default_factory=dict)  # The least ratio, by role, in order.
    one_thread: bool = False  # Also time streameval on one thread.
    rounds: int = 9
    sample: float = 0.01  # Calls are repeated until a sample lasts this many seconds; with 0, never.
    budget: float = 1.5  # After this many seconds, three rounds are enough.

    def run(self) -> Result:
        entered = self.contenders()
        with entered if isinstance(entered, AbstractContextManager) else nullcontext(entered) as listed:
            ours, *peers = listed
            first = [one.seconds() for one in (ours, *peers)]  # Warm up: compile, allocate, fill caches.
            self._check(ours, peers)
            slow = [(one, took) for one, took in zip(peers, first[1:], strict=True) if one.once]
            peers = [one for one in peers if not one.once]
            peers = front_runners(peers) if self.sample else peers
            lanes: list[tuple[Contender, int | None]] = [(one, None) for one in (ours, *peers)]
            seconds, *others = self._medians(lanes + [(ours, 1)] * self.one_thread)
            self._check(ours, peers)
        alone = duration(others.pop()) if self.one_thread else ""
        peers, others = [one for one, _ in slow] + peers, [took for _, took in slow] + others
        ratios = []
        for role in dict.fromkeys([*self.targets, *(peer.role for peer in peers)]):
            best, name = min((t, p.name) for t, p in zip(others, peers, strict=True) if p.role == role)
            ratios.append(Ratio(name, best, best / seconds, self.targets.get(role)))
        missed = any(ratio.missed for ratio in ratios)
        return Result(self.name, duration(seconds), "; ".join(map(str, ratios)), missed, alone, ratios)

    def _check(self, ours: Contender, peers: Sequence[Contender]) -> None:
        for peer in peers:
            if peer.answer is not None:
                # The relative slack is for peers that count and divide in float32.
                np.testing.assert_allclose(
                    ours.numbers(),
                    peer.numbers(),
                    rtol=1e-4,
                    atol=peer.tolerance,
                    err_msg=f"{self.name}: {ours.name} disagrees with {peer.name}",
                )

    def _repeats(self, contender: Contender) -> int:
        """One slow call must not shorten the samples, which would then miss work that is put off."""
        count, best = 1, math.inf
        for attempt in range(7):
            best = min(best, contender.seconds(count))
            count = max(1, min(30 * count, int(self.sample / best)))
            if best > 2 or (attempt > 0 and best > 3 * self.sample):
                break
        return count

    def _medians(self, lanes: Sequence[tuple[Contender, int | None]]) -> list[float]:
        repeats = [self._repeats(contender) if self.sample else 1 for contender, _ in lanes]
        samples: list[list[float]] = [[] for _ in lanes]
        deadline = time.perf_counter() + self.budget
        with _no_garbage_collection():
            for finished in range(self.rounds):
                if finished >= 3 and time.perf_counter() > deadline:
                    break
                for (contender, limit), count, taken in zip(lanes, repeats, samples, strict=True):
                    time.sleep(self.sample / 2)  # The last contender's threads may still be spinning.
                    with threads(limit):
                        if count > 1:
                            contender.seconds()
                        taken.append(contender.seconds(count))
        return [statistics.median(taken) for taken in samples]


@dataclass
class Gauge:
    """A figure that is not a ratio of times, such as memory. `measure` gives its text and if it holds."""

    name: str
    measure: Callable[[], tuple[str, bool]]
    target: str

    def run(self) -> Result:
        figure, holds = self.measure()
        return Result(self.name, figure, f"target: {self.target}{'' if holds else ' **MISSED**'}", not holds)


def front_runners(peers: Sequence[Contender]) -> list[Contender]:
    """The warmed-up peers that a first timing leaves within reach of the best in their role."""
    rivals = [peer for peer in peers if sum(other.role == peer.role for other in peers) > 1]
    first = {id(peer): _first_timing(peer) for peer in rivals}
    return [
        peer
        for peer in peers
        if all(first[id(peer)] <= FAR_BEHIND * first[id(r)] for r in rivals if r.role == peer.role)
    ]


def _first_timing(peer: Contender) -> float:
    """The best of a few calls, so that one stall cannot put the fastest peer out."""
    timings = [peer.seconds(), peer.seconds()]
    while len(timings) < 10 and sum(timings) < 0.2:
        timings.append(peer.seconds())
    return min(timings)


def rate_while_polled(update: Callable[[], object], poll: Callable[[], object]) -> tuple[str, bool]:
    """The share of its rate that a writer keeps while another thread polls ten times a second."""

    def rate() -> float:
        start, calls = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - start) < 0.3:
            for _ in range(100):
                update()
            calls += 100
        return calls / elapsed

    def keep_polling(stop: threading.Event) -> None:
        due = time.perf_counter() + 0.05
        while not stop.wait(max(0.0, due - time.perf_counter())):
            poll()
            due += 0.1

    update(), poll()
    alone, polled = [], []
    for _ in range(5):
        alone.append(rate())
        stop = threading.Event()
        poller = threading.Thread(target=keep_polling, args=(stop,))
        poller.start()
        polled.append(rate())
        stop.set()
        poller.join()
    share = statistics.median(polled) / statistics.median(alone)
    return f"{share:.0%} of the rate", share >= 0.9


def machine_is_idle() -> bool:
    """Whether no core is at work, within a few seconds. Only Linux says; elsewhere it is taken on trust."""

    def busy_seconds() -> float:
        user, nice, system = map(int, stat.read_text().split()[1:4])
        return (user + nice + system) / os.sysconf("SC_CLK_TCK")

    stat = Path("/proc/stat")
    if not stat.exists():
        return True
    for _ in range(6):
        before = busy_seconds()
        time.sleep(0.5)
        if busy_seconds() - before < 0.15:
            return True
    return False


@contextmanager
def threads(limit: int | None) -> Iterator[None]:
    """Hold streameval to `limit` threads; None changes nothing."""
    before = os.environ.get("STREAMEVAL_THREADS")
    if limit is not None:
        os.environ["STREAMEVAL_THREADS"] = str(limit)
    try:
        yield
    finally:
        os.environ.pop("STREAMEVAL_THREADS", None)
        if before is not None:
            os.environ["STREAMEVAL_THREADS"] = before


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{rounded(seconds / size)} {unit}"
    return f"{rounded(seconds * 1e9)} ns"
