"""Large jobs under a cap on memory: `python -m tests.capped JOB...`. It needs Linux.

Each job is first run small and without the cap, since the compiler's memory is not the job's.
"""

import re
import resource
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np

import streameval as se
from streameval.kinds import curves
from tests import streams

random = np.random.default_rng(0)


@contextmanager
def room_for(megabytes):
    """So much more address space than the process has now; None for any."""
    used = int(re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    before = resource.getrlimit(resource.RLIMIT_AS)
    if megabytes is not None:
        resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 2**20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def long_documents(batches, cap):
    """Few rows, each of which adds to very many cells."""
    ids, entities = np.ones((2, 50_000), int), se.Entities({0: "O", 1: "B-PER"})
    tags, multilabel = [set(range(5000))] * 10, se.MultilabelConfusionMatrix(5000)
    with room_for(cap):
        for _ in range(batches):
            entities.update(ids, ids)
        for _ in range(batches // 2):
            multilabel.update(tags, tags)
        assert entities.compute().tp(label="PER") == batches * ids.size
        assert multilabel.compute().tp(label=7) == batches // 2 * 10


def a_long_window_of_curves(steps, cap):
    with mock.patch.object(curves, "_SHARED_BINS", 2**17):  # The real budget takes a minute to fill.
        window = se.Window(se.Curves(), span="30d", step="1m")
    with room_for(cap):
        for step in range(steps):
            window.update(*streams.binary()(random, 20_000), time=60 * step)
        assert len(window.to_bytes()) < 2**17 * 2 * 18
        assert window.compute(end="latest").count == steps * 20_000


def named_groups_of_units(batches, cap):
    audit = se.Grouped(se.Clustered(se.ConfusionMatrix(2)), by=["shop", "sex"])
    with room_for(cap):
        for _ in range(batches):
            shop, sex, user = random.integers([[100], [2], [10**9]], size=(3, 50_000))
            audit.update(sex, sex, group={"shop": shop, "sex": sex}, unit=user)
        streams.refuses(audit, ["max_groups"], sex, sex, group={"shop": user, "sex": sex})
        assert audit.compute().by("sex").total.count == batches * 50_000


def many_shards(shards, cap):
    matrix = streams.counted(se.ConfusionMatrix(300), *np.indices((300, 300)).reshape(2, -1))
    with tempfile.TemporaryDirectory() as folder:
        for shard in range(shards):
            se.Store(folder).write("m", matrix, writer=shard)
        with room_for(cap):
            assert (se.Store(folder).read("m").compute().matrix == shards).all()


def a_backlog_of_images(images, cap):
    scores, template = np.zeros((1, 4, 256, 256), np.float32), se.ConfusionMatrix(4, class_axis=1)
    with tempfile.TemporaryDirectory() as folder, se.Join(template, f"{folder}/join", wait="1s") as join:
        for image in range(images):
            join.predictions([image], scores, time=0)
            join.labels([image], np.zeros((1, 256, 256), np.uint8))
        with room_for(cap):
            assert join.read().compute().count == images * 256**2


def running_out(batches, cap):
    """Every row has cells of its own. What was accepted before the memory ran out is all there."""
    reference = se.evaluate(se.Curves(20), *streams.probabilities(20)(random, 1000))
    template = se.Collection(estimate=se.Estimated(reference), matrix=se.ConfusionMatrix(20))
    window, accepted = se.Window(se.Clustered(template, buckets=1024), span="1d", step="1m"), 0
    batch = streams.probabilities(20)(random, 5000)
    try:
        with room_for(cap):
            for step in range(batches):
                window.update(*batch, time=60 * step)
                accepted += 5000
    except MemoryError:
        pass
    else:
        assert cap is None
    window.update(*batch, time=0)
    found = se.from_bytes(window.to_bytes()).compute(end="latest")
    assert [member.count for member in found.values()] == [accepted + 5000] * 2


JOBS = {  # Each one's size, and the megabytes that it may take.
    long_documents: (100, 64),
    a_long_window_of_curves: (200, 64),
    named_groups_of_units: (40, 128),
    many_shards: (200, 160),
    a_backlog_of_images: (160, 128),
    running_out: (1000, 64),
}

if __name__ == "__main__":
    for job, (size, cap) in JOBS.items():
        if job.__name__ in sys.argv[1:] or not sys.argv[1:]:
            job(2, None)
            job(size, cap)
