"""Publishing to a store."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import streameval as se
from benchmarks import data
from benchmarks.harness import Contender, Gauge, Race

WRITES, KILLED = 400, 3000


def workloads() -> Iterator[Gauge | Race]:
    name = "Publishing a 40 MB window that gains 1,000 rows between writes"
    yield Gauge(name, bytes_written, "under 1% per write; only a heartbeat when idle")
    yield Race(f"Reading after {KILLED:,} writers were killed, compacted", after_kills, {"one writer": 0.5})


def bytes_written() -> tuple[str, bool]:
    """The mean includes the totals that replace the increments."""
    random, written = np.random.default_rng(0), []
    window = se.Window(se.ConfusionMatrix(1000), span="24h", step="1m")
    with tempfile.TemporaryDirectory() as folder:
        store = se.Store(folder)
        put = store._backend.put
        store._backend.put = lambda *write: (written.append(len(write[2])), put(*write))
        with store.publish("model", window, every="1h") as publisher:
            rows = 4_500_000
            window.update(
                *random.integers(1000, size=(2, rows)), time=time.time() - random.uniform(0, 8e4, rows)
            )
            for write in range(-10, WRITES):  # The first total comes early, while the last one was empty.
                if write == 0:
                    written.clear()
                window.update(*random.integers(1000, size=(2, 1000)))
                publisher.flush()
            size, mean, median = len(window.to_bytes()), sum(written) / WRITES, np.median(written)
            written.clear()
            publisher.flush()
            (idle,) = written
        assert store.read("model") == window
    figure = f"of {size / 1e6:.0f} MB, {mean / size:.2%} on average and {median / size:.2%} in the median"
    return f"{figure}; {idle} bytes when idle", mean < size / 100 and idle < 1000


def monitor() -> Any:
    return se.Window(se.ConfusionMatrix(10), span="1h", step="1m")


@contextmanager
def after_kills() -> Iterator[list[Contender]]:
    def count(window: Any, writer: int) -> None:
        window.update(*data.labels(100, 10, seed=writer), time=start - writer % 50 * 60)

    with tempfile.TemporaryDirectory() as folder:
        store, whole, start = se.Store(folder), monitor(), time.time()
        for writer in range(KILLED):
            count(whole, writer)
            if os.fork() == 0:
                publisher = store.publish("killed", window := monitor(), every="1s")
                count(window, writer)
                publisher.flush()
                os._exit(0)
            os.wait()
        time.sleep(9)  # Until the last of them is silent.
        store.compact("killed")
        assert len(list(Path(folder).glob("killed.*/[!.]*"))) == 1
        store.write("one", whole, writer=0)

        def read(name: str) -> Any:
            return se.Store(folder).read(name).compute().matrix

        yield [
            Contender("streameval", partial(read, "killed")),
            Contender("one writer", partial(read, "one")),
        ]
