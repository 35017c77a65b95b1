"""Serving a store."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any
from urllib.request import ProxyHandler, build_opener

import numpy as np
import psutil

import streameval as se
from benchmarks import data
from benchmarks.harness import Gauge, duration
from tests.integrations import local

WRITERS, RATE, SECONDS, ROWS = 100, 50, 32, 6000
TARGET = f"{RATE} a second, with flat memory"


def workloads() -> Iterator[Gauge]:
    name = f"`/metrics` of {WRITERS} writers"
    yield Gauge(f"{name}, 10 classes", partial(scraped, partial(matrix, 10)), TARGET)
    yield Gauge(f"{name}, 1,000 classes", partial(scraped, partial(matrix, 1000)), TARGET)
    yield Gauge(f"{name}, 60 steps × 10 groups × 10 classes", partial(scraped, window), TARGET)


def matrix(classes: int, seed: int) -> Any:
    counts = se.ConfusionMatrix(classes)
    counts.update(*data.labels(ROWS, classes, seed=seed))
    return counts


def window(seed: int) -> Any:
    counts, random = (
        se.Window(se.Grouped(se.ConfusionMatrix(10)), span="2h", step="1m"),
        np.random.default_rng(seed),
    )
    times = time.time() - random.uniform(0, 3600, ROWS)
    counts.update(*data.labels(ROWS, 10, seed=seed), time=times, group=random.integers(10, size=ROWS))
    return counts


def scraped(shard: Callable[[int], Any]) -> tuple[str, bool]:
    """Scrapes leave on a fixed schedule, and are timed from when they were due, so a backlog shows."""
    shards, port, opener = (
        [shard(seed) for seed in range(WRITERS)],
        local.free_port(),
        build_opener(ProxyHandler({})),
    )
    accuracy = statistics.mean(each.compute().value("accuracy") for each in shards)

    def scrape(due: float) -> float:
        with opener.open(f"http://127.0.0.1:{port}/metrics") as response:
            served = response.read().partition(b'\nstreameval_accuracy{name="model"} ')[2].partition(b"\n")[0]
        assert abs(float(served) - accuracy) < 1e-12
        return time.perf_counter() - due

    with tempfile.TemporaryDirectory() as folder:
        store = se.Store(folder)
        for writer, counts in enumerate(shards):
            store.write("model", counts, writer=writer)
        command = [sys.executable, "-m", "streameval", "serve", folder, "--port", port]
        with (
            local.Server(command, port, stdout=subprocess.DEVNULL) as server,
            ThreadPoolExecutor(RATE) as pool,
        ):
            process, scrapes, resident = psutil.Process(server.process.pid), [], []
            scrape(0)
            start = time.perf_counter()
            for count in range(RATE * SECONDS):
                due = start + count / RATE
                time.sleep(max(due - time.perf_counter(), 0))
                scrapes.append(pool.submit(scrape, due))
                if count % 5 == 0:  # Every writer writes every ten seconds.
                    writer = count // 5 % WRITERS
                    store.write("model", shards[writer], writer=writer)
                    resident.append(process.memory_info().rss / 1e6)
            median, slow = np.percentile([each.result() for each in scrapes], [50, 99])
            rate = len(scrapes) / (time.perf_counter() - start)

    _, early, _, late = map(max, np.array_split(resident, 4))
    figure = f"{rate:.0f} a second, median {duration(median)}, 99% within {duration(slow)}"
    figure += f"; {early:.0f} MB, then {late:.0f} MB"
    return figure, round(rate) >= RATE and late <= 1.05 * early
