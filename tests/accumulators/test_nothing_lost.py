"""Every row is counted once or refused, whatever threads, forks, signals and disks do."""

import functools
import gc
import itertools
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import streameval as se
from streameval.kernels.threads import spread
from tests import streams
from tests.streams import LEAF, LEAVES, NESTINGS, build, close, counted, draw_rows, fed, figures, named

SOME = [
    *((LEAF, name) for name in ("matrix", "learnt-text", "sparse", "coarse-curves", "multilabel", "panel")),
    (("minutes", ("grouped", LEAF)), "learnt-numbers"),
    (("grouped", ("collection", ("minutes", LEAF), LEAF)), "calibration"),
]


def over(cases):
    return pytest.mark.parametrize(
        ("nesting", "leaf"), [pytest.param(n, LEAVES[name], id=f"{named(n)}-{name}") for n, name in cases]
    )


@over(SOME)
def test_writers_pollers_and_drains_account_for_every_row(nesting, leaf, clock, hasty_threads):
    batches = [draw_rows(nesting, leaf, seed, 40_000 if seed % 100 == 0 else 10) for seed in range(400)]
    for batch in batches:
        batch.pop("time", None)
    shared, drained, done = build(nesting, leaf), [], threading.Event()

    def poll():
        while not done.is_set():
            assert shared.compute().count % 10 == 0
            assert se.from_bytes(shared.to_bytes()).compute().count % 10 == 0

    def drain():
        while not done.wait(0.002):
            drained.append(shared.drain())

    def merge(some):
        for batch in some:
            shared.merge(fed(build(nesting, leaf), batch))

    with ThreadPoolExecutor(6) as pool:
        readers = [pool.submit(poll), pool.submit(drain)]
        writers = [pool.submit(fed, shared, *batches[n::4]) for n in range(3)] + [
            pool.submit(merge, batches[3::4])
        ]
        failures = [writer.exception() for writer in writers]
        done.set()
    assert failures + [reader.exception() for reader in readers] == [None] * 6
    expected = figures(fed(build(nesting, leaf), *batches).compute())
    assert figures(se.merge([*drained, shared]).compute()) == close(expected, 1e-9)


def test_scalar_pairs_and_large_batches_from_many_threads(hasty_threads):
    shared, large = se.ConfusionMatrix(2), np.zeros(700_000, int)
    shared.update(large, large)
    jobs = [[(1, 1)] * 20_000, [(1, 1)] * 20_000, [(large, large)] * 20, [(large, large)] * 20]
    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(list, itertools.starmap(shared.update, job)) for job in jobs]
        total = se.ConfusionMatrix(2)
        while not all(writer.done() for writer in writers):
            total += shared.drain()
    assert (total + shared).compute().matrix.tolist() == [[41 * 700_000, 0], [0, 40_000]]


def test_merging_both_ways_at_once_does_not_deadlock(hasty_threads):
    a, b = se.ConfusionMatrix(2), se.ConfusionMatrix(2)
    threads = [
        threading.Thread(target=lambda x=x, y=y: [x.merge(y) == y for _ in range(300)], daemon=True)
        for x, y in ((a, b), (b, a))
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(60)
    assert not any(thread.is_alive() for thread in threads)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("rows", [100, 700_000])
def test_a_fork_in_the_middle_of_an_update(rows):
    batch = streams.labels(4)(np.random.default_rng(0), rows)
    shared = counted(se.Collection(a=se.ConfusionMatrix(4), b=se.ConfusionMatrix()), *batch)
    one, done = shared.compute()["a"].matrix, threading.Event()

    def write():
        while not done.is_set():
            shared.update(*batch)

    def child():
        batches = shared.compute().count // rows + 1
        for m in counted(shared, *batch).compute().values():
            assert np.array_equal(m.matrix, batches * one)

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(write)
        try:
            for _ in range(10):
                process = multiprocessing.get_context("fork").Process(target=child)
                process.start()
                process.join(30)
                process.kill()
                assert process.exitcode == 0
        finally:
            done.set()
    writer.result()


def interrupted(work, after):
    """Raise KeyboardInterrupt at the nth place where Python would deliver one. Says if it got that far."""
    places = itertools.count()

    def on(wanted):
        def hook(frame, event, argument):
            if event == wanted and frame.f_code.co_filename != __file__ and next(places) == after:
                raise KeyboardInterrupt

        return hook

    gc.disable()  # If a hook raises in a collector's callback, numba calls the hook that Python has removed.
    try:
        # Only the tracer's calls are all of Python code: numba reports its kernels to the profiler.
        sys.settrace(on("call"))
        sys.setprofile(on("c_return"))
        work()
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
        sys.setprofile(None)
        gc.enable()
    return next(places) > after


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@over([*SOME, (("rows", LEAF), "matrix")])
@pytest.mark.parametrize("weighted", [False, True])
def test_an_interrupt_anywhere_leaves_the_whole_batch_or_none(nesting, leaf, weighted, clock):
    first, second = draw_rows(nesting, leaf, 1, 2), draw_rows(nesting, leaf, 2, 20, weighted)

    exact = not (weighted or leaf.sums_floats)  # Float sums round by the order of their terms.
    outcomes = [fed(build(nesting, leaf), first, *[second] * times) for times in range(3)]

    @functools.cache  # Hundreds of places leave only a few different states.
    def times_counted(blob):
        """All that fit: a window may read the same after one batch as after two."""
        if exact:
            matches = [blob == outcome.to_bytes() for outcome in outcomes]
        else:
            seen = figures(se.from_bytes(blob).compute())
            matches = [seen == close(figures(outcome.compute())) for outcome in outcomes]
        return set(np.flatnonzero(matches).tolist())

    for place in itertools.count():
        accumulator = fed(build(nesting, leaf), first)
        if not interrupted(lambda accumulator=accumulator: accumulator.update(**second), place):
            break
        times = times_counted(accumulator.to_bytes()) - {2}
        assert times, f"at place {place}"
        assert min(times) + 1 in times_counted(fed(accumulator, second).to_bytes()), f"at place {place}"
    assert place > 0


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("weight", [None, 1.0])
def test_an_interrupted_read_loses_no_scalar_row(weight):
    for place in itertools.count():
        accumulator = se.ConfusionMatrix(2)
        for _ in range(5):
            accumulator.update(0, 1, sample_weight=weight)
        if not interrupted(accumulator.compute, place):
            break
        assert counted(accumulator, 0, 1).compute().matrix.tolist() == [[0, 6], [0, 0]], f"at place {place}"
    assert place > 0


@pytest.mark.parametrize("rows", [1, 300, 700_000])
def test_real_signals_leave_whole_batches(rows):
    random = np.random.default_rng(0)
    batch = streams.labels(4)(random, rows)
    accumulator = counted(se.ConfusionMatrix(4), *batch)
    one = counted(accumulator, *batch).compute().matrix // 2
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    gc.disable()  # Other libraries' callbacks would swallow an interrupt, and the loop would never end.
    try:
        for delay in random.uniform(1e-5, 2e-3, 100):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, delay)
                while True:
                    accumulator.update(*batch)
            m = accumulator.compute()
            assert np.array_equal(m.matrix, m.count // rows * one)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
        gc.enable()


@over([(LEAF, name) for name in LEAVES] + [(nesting, "learnt-text") for nesting in NESTINGS[1:]])
def test_every_truncation_and_flipped_byte_is_noticed(nesting, leaf, clock):
    blob = fed(build(nesting, leaf), draw_rows(nesting, leaf, 0, 4)).to_bytes()
    truncated = [blob[:size] for size in range(len(blob))]
    flipped = [
        blob[:at] + bytes([blob[at] ^ bits]) + blob[at + 1 :]
        for at in range(len(blob))
        for bits in (1, 128, 255)
    ]
    for damaged in [*truncated, *flipped, blob + b"\0", blob * 2]:
        with pytest.raises(se.StateError):
            se.from_bytes(damaged)


def python(code, *arguments, **options):
    return subprocess.Popen(
        [sys.executable, "-c", code, *map(str, arguments)], stdout=subprocess.PIPE, text=True, **options
    )


SAVE_FOREVER = """
import itertools, sys, streameval as se
*sources, target = sys.argv[1:]
for state in itertools.cycle([se.load(source) for source in sources]):
    state.save(target)
    print(flush=True)
"""


def test_kill_during_save_leaves_the_old_file_or_the_new(tmp_path):
    random = np.random.default_rng(0)
    states = [
        counted(se.ConfusionMatrix(1000), *streams.labels(1000)(random, rows)) for rows in (50_000, 200_000)
    ]
    for name, state in zip("ab", states, strict=True):
        state.save(tmp_path / name)
    blobs, target = [state.to_bytes() for state in states], tmp_path / "target"
    for _ in range(4):
        with python(SAVE_FOREVER, tmp_path / "a", tmp_path / "b", target) as saver:
            try:
                assert saver.stdout.readline()
                # What a reader sees at any instant is what a kill at that instant would leave.
                assert all(target.read_bytes() in blobs for _ in range(random.integers(100, 1000)))
            finally:
                saver.kill()
        assert se.load(target) in states


COUNT = """
import sys, numpy as np, streameval as se
truth, predicted = np.random.default_rng(0).integers(100, size=(2, 1000))
for dtype in sys.argv[1:]:
    cm = se.ConfusionMatrix(100)
    cm.update(truth.astype(dtype), predicted.astype(dtype))
    assert (cm.compute().matrix.ravel() == np.bincount(truth * 100 + predicted, minlength=10_000)).all()
print(se.__file__)
"""


def all_count_right(dtypes, **options):
    processes = [python(COUNT, *some, **options) for some in dtypes]
    printed = [process.communicate()[0] for process in processes]
    assert [process.returncode for process in processes] == [0] * len(processes)
    return printed


def with_cache(folder):
    return {**os.environ, "NUMBA_CACHE_DIR": str(folder)}


@pytest.fixture(scope="module")
def contested_cache(tmp_path_factory):
    """Filled by four processes at once, which race both for the same kernels and for different ones."""
    folder = tmp_path_factory.mktemp("cache")
    all_count_right([["i8"], ["u1"]] * 2, env=with_cache(folder))
    return folder


def test_processes_that_start_together_leave_a_sound_cache(contested_cache):
    all_count_right([["i8", "u1"]], env=with_cache(contested_cache))


@pytest.mark.parametrize(
    "damage",
    [lambda blob: blob[: len(blob) // 2], lambda blob: blob[:200] + bytes(len(blob[200:1200])) + blob[1200:]],
    ids=["truncated", "zeroed"],
)
def test_a_damaged_cache(damage, contested_cache, tmp_path):
    shutil.copytree(contested_cache, tmp_path, dirs_exist_ok=True)
    files = list(tmp_path.rglob("*.nbc"))
    assert files
    for file in files:
        file.write_bytes(damage(file.read_bytes()))
    all_count_right([["i8"]], env=with_cache(tmp_path))


def test_a_read_only_install(tmp_path):
    package = tmp_path / "streameval"
    shutil.copytree(Path(se.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # Permissions do not stop root, but nobody can make a folder where a file stands.
    for folder in {source.parent for source in package.rglob("*.py")}:
        (folder / "__pycache__").touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(package / "__pycache__"))
    [printed] = all_count_right([["i8"]], env=os.environ | nowhere, cwd=tmp_path)
    assert printed.startswith(str(package))


@pytest.mark.parametrize("nesting", NESTINGS[:4], ids=named)
@pytest.mark.parametrize("size", [0, 3, 2000], ids=["scalars", "3 rows", "2000 rows"])
def test_a_signal_handler_may_read_in_the_middle_of_an_update(nesting, size, clock):
    accumulator, done, seen = build(nesting, LEAVES["matrix"]), 0, []
    batch = (np.ones(size, int), np.ones(size, int)) if size else (1, 1)
    options = (
        {"group": 0} if nesting[0] == "grouped" else {"time": clock.now} if nesting[0] == "minutes" else {}
    )

    def rows():
        saved = se.from_bytes(accumulator.to_bytes())
        return (saved.compute().count + getattr(saved, "expired", 0)) / max(size, 1)

    def handle(*_):
        seen.append(rows() - done)
        signal.setitimer(signal.ITIMER_REAL, 0.0003 * (len(seen) < 60))

    for done in range(1, 4):  # noqa: B007
        accumulator.update(*batch, **options)
    rows()
    before = signal.signal(signal.SIGALRM, handle)
    try:
        handle()
        while len(seen) < 60:
            accumulator.update(*batch, **options)
            done += 1
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert set(seen) <= {0, 1}
    assert rows() == done


def test_a_signal_handler_may_not_change_what_it_has_interrupted():
    accumulator, refusals = counted(se.ConfusionMatrix(2), 1, 1), []

    def intrude(frame, event, _):
        if frame.f_code.co_name == "encode":
            for change in (
                lambda: accumulator.update(0, 0),
                accumulator.reset,
                lambda: accumulator.merge(accumulator),
            ):
                with pytest.raises(RuntimeError, match="signal handler"):
                    change()
                refusals.append(change)

    sys.settrace(intrude)
    try:
        accumulator.update(0, 1)
    finally:
        sys.settrace(None)
    assert (len(refusals), accumulator.compute().matrix.tolist()) == (3, [[0, 1], [0, 1]])


def test_an_interrupt_as_the_callers_share_ends_is_raised(monkeypatch):
    def interrupt(_, event, function):
        if event == "c_return" and function.__name__ == "put" and counted_shares:
            raise KeyboardInterrupt

    def work(start, _):
        if not start:
            counted_shares.append(start)

    counted_shares = []
    monkeypatch.setenv("STREAMEVAL_THREADS", "2")
    sys.setprofile(interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            spread(work, 2, 1)
    finally:
        sys.setprofile(None)
