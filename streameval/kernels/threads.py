"""A small thread pool of our own: numba's can hang after a fork, or when two threads enter it."""

import contextlib
import math
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeVar

Result = TypeVar("Result")

_MOST_THREADS = 8  # Counting is bound by memory, which a few cores saturate.


class _Pool:
    def __init__(self) -> None:
        self.busy = threading.Lock()
        self.jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.workers = 0

    def start(self, workers: int) -> int:
        """Have `workers` threads waiting, if the process may start them, and say how many there are."""
        while self.workers < workers:
            try:
                threading.Thread(target=self._work, name="streameval", daemon=True).start()
            except RuntimeError:  # The interpreter is shutting down, or out of threads.
                return self.workers
            self.workers += 1
        return workers

    def _work(self) -> None:
        while True:
            self.jobs.get()()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]


def thread_count() -> int:
    chosen = os.environ.get("STREAMEVAL_THREADS")
    if chosen:
        return max(1, int(chosen))
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _cores_in_quota(), _MOST_THREADS)


@cache
def _cores_in_quota(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """A container may see all of the host's cores, and be stopped whenever it has used its share of time."""
    for files in ["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]:
        with contextlib.suppress(OSError, ValueError):  # Without a quota, version 2 says "max".
            quota, period = (int(word) for file in files for word in (cgroup / file).read_text().split())
            if quota > 0:
                return math.ceil(quota / period)
    return _MOST_THREADS


def spread(work: Callable[[int, int], Result], size: int, least: int) -> list[Result]:
    """Run `work(start, stop)` over shares of `range(size)`, each of at least `least`, in order.

    The calling thread takes a share, and all of them when another caller has the pool.
    """
    shares = size // least
    if shares < 2 or _pool.busy.locked():
        return [work(0, size)]
    with _pool.busy:
        shares = 1 + _pool.start(min(shares, thread_count()) - 1)
        outcomes: list[SimpleQueue[tuple[Any, BaseException | None]]] = [SimpleQueue() for _ in range(shares)]

        def run(share: int) -> None:
            outcome: tuple[Any, BaseException | None]
            try:
                outcome = work(size * share // shares, size * (share + 1) // shares), None
            except BaseException as error:
                outcome = None, error
            outcomes[share].put(outcome)  # Only once: a second outcome would never be read.

        for share in range(1, shares):
            _pool.jobs.put(partial(run, share))
        run(0)
        finished = [outcome.get() for outcome in outcomes]
    for _, error in finished:
        if error is not None:
            raise error
    return [result for result, _ in finished]
