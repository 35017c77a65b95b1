"""A scalar row is counted, or refused, exactly as a batch of that one row is."""

import itertools
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from math import inf, nan

import numpy as np
import pytest

import streameval as se
from tests.streams import NESTINGS, NOW, Leaf, build, close, figures, named, words

NUMBERS = [0, 1, 0, 1, True, 1.0, np.int64(1), 2, 3, -1, 0.5, nan, "1"]
TEXT = ["a", "b", np.str_("a"), "c", "d", "", 1, None]
SCORES = [0.0, 0.3, 0.7, np.float32(0.7), 1, 1.0, 1.005, 7.0, -inf, nan]
# The accumulator, and the truths and predictions to choose from, good and bad.
KINDS = {
    "declared": (partial(se.ConfusionMatrix, 3), NUMBERS, NUMBERS),
    "ignoring": (partial(se.ConfusionMatrix, 2, ignore_index=-1), NUMBERS, NUMBERS),
    "abstaining": (partial(se.ConfusionMatrix, ["a", "b"], unknown="miss"), TEXT, TEXT),
    "few numbers": (partial(se.ConfusionMatrix, max_labels=3), NUMBERS, NUMBERS),
    "few names": (partial(se.ConfusionMatrix, max_labels=3, ignore_index="d"), TEXT, TEXT),
    "threshold": (partial(se.ConfusionMatrix, threshold=0.7, ignore_index=-1), NUMBERS, SCORES),
    "curves": (partial(se.Curves, max_bins=4, ignore_index=-1), NUMBERS, SCORES),
    "logits": (partial(se.Calibration, scores="logit"), NUMBERS, SCORES),
}


def outcome(accumulator, row):
    try:
        accumulator.update(**row)
    except se.InputError:
        return "refused"
    return "counted"


def follow(make, nesting, truths, predictions, clock, seed, turns):
    random = np.random.default_rng(seed)
    by_scalars, by_batches = make(), make()

    def pick(choices):
        return choices[random.integers(len(choices))]

    for turn in range(turns):
        clock.now += pick([0] * 20 + [45, 200, -30])
        row = {"y_true": pick(truths), "y_pred": pick(predictions)}
        extras = {"sample_weight": [2, 0.0, 0.5, -1, nan], "mask": [True, False]}
        if "minutes" in words(nesting):
            extras["time"] = [clock.now - 70, int(clock.now) - 500, clock.now + 299, clock.now + 301, nan]
        row |= {
            name: pick(values)
            for name, values in extras.items()
            if turn > turns / 5 and random.random() < 0.2
        }
        if "grouped" in words(nesting):
            row["group"] = pick([1, 1, 2, 3, 4, None, "x"])
        batch = {name: np.array([value], object if value is None else None) for name, value in row.items()}
        assert outcome(by_scalars, row) == outcome(by_batches, batch), (turn, row)
        if turn % 50 == 49:
            verb = pick(
                [lambda a: a, lambda a: a.copy(), lambda a: a.drain(), lambda a: se.from_bytes(a.to_bytes())]
            )
            assert figures(verb(by_scalars).compute()) == close(figures(verb(by_batches).compute()), 1e-9)


@pytest.mark.parametrize("nesting", NESTINGS, ids=named)
@pytest.mark.parametrize(("make", "truths", "predictions"), KINDS.values(), ids=KINDS)
def test_in_every_nesting(nesting, make, truths, predictions, clock, request):
    seed = zlib.crc32(request.node.name.encode())  # So that the tests between them try many sequences.
    follow(partial(build, nesting, Leaf(make, None)), nesting, truths, predictions, clock, seed, turns=150)


@pytest.mark.parametrize("span", [{"span": "1m", "step": "1m"}, {"span": 2, "step": 1}], ids=["time", "rows"])
def test_when_groups_leave_and_come_back_at_the_limit(span, clock):
    window = se.Window(se.Grouped(se.ConfusionMatrix(2), max_groups=2), **span)
    follow(window.copy, ("grouped",), [0, 1], [0, 1], clock, seed=0, turns=500)


def test_a_row_keeps_its_time_of_arrival(clock):
    window = se.Window(se.ConfusionMatrix(2), span="3m", step="1m")
    for offset in 0, 1, 2, 60, 61, 120:
        clock.now = NOW + offset
        window.update(1, 1)
    assert [m.count for m in window.series()] == [3, 2, 1]


@pytest.mark.parametrize("nesting", NESTINGS[:6], ids=named)
@pytest.mark.parametrize(("make", "predicted"), [(se.ConfusionMatrix, 1), (se.Curves, 0.5)])
def test_threads_that_write_while_others_read(nesting, make, predicted, clock, hasty_threads):
    shared = build(nesting, Leaf(make, None))
    options = {"group": "a"} if "grouped" in words(nesting) else {}

    def write():
        for truth in itertools.islice(itertools.cycle([0, 1]), 5000):
            shared.update(truth, predicted, **options)

    drained = []
    with ThreadPoolExecutor(3) as pool:
        writers = [pool.submit(write) for _ in range(3)]
        while not all(writer.done() for writer in writers):
            shared.compute()
            drained.append(shared.drain())
    assert [writer.exception() for writer in writers] == [None] * 3
    snapshots = [(each.compute(), getattr(each, "expired", 0)) for each in (*drained, shared)]
    assert sum(m.count + expired for m, expired in snapshots) == 15_000


def test_off_list_answers_are_not_hoarded():
    matrix = se.ConfusionMatrix(["yes", "no"], unknown="miss")
    matrix.update("yes", "no")
    tracemalloc.start()
    for number in range(40_000):
        matrix.update("yes", f"{number:500}")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 40_000 * 500 / 2
    assert matrix.compute().coverage() == 1 / 40_001
