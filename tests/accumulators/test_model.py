"""Any sequence of verbs, on any nesting, agrees with a plain model that keeps its rows.

The model does its own windows and groups, and gives what remains to a fresh leaf in one batch. The leaves
themselves answer to scikit-learn in test_oracle.py.
"""

import math
import pickle

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

import streameval as se
from streameval.accumulators import as_of
from tests.streams import (
    LEAVES,
    NESTINGS,
    NOW,
    Rows,
    build,
    close,
    draw_rows,
    fed,
    figures,
    named,
    refuses,
    words,
)

batches = {
    "seed": st.integers(0, 2**32),
    "count": st.sampled_from([0, 1, 3, 5, 30]),
    "weighted": st.booleans(),
}


def modelled(nesting, leaf, rows, last_step, steps, path=()):
    """The figures of `rows`, for the `steps` minutes up to `last_step`."""
    word, *inner = nesting
    if word == "leaf":
        kept = {name: column for name, column in rows.items() if name not in ("time", "group", "unit")}
        return figures(fed(leaf.make(), kept).compute(), path)
    if word == "collection":
        parts = [(each, rows, (*path, name)) for name, each in zip("ab", inner, strict=False)]
    elif word == "clustered":
        parts = [(inner[0], rows, path)]
    elif word == "grouped":
        parts = [(inner[0], rows.take(rows["group"] == key), (*path, key)) for key in set(rows["group"])]
    elif word == "rows":
        parts = [(inner[0], rows.take(slice(max(0, math.ceil(rows.count / 4) - 3) * 4, None)), path)]
    else:
        step = rows["time"] // 60
        shown = np.isin(step, np.unique(step)[-3:]) & (last_step - steps < step) & (step <= last_step)
        parts = [(inner[0], rows.take(shown), path)]
    return {k: v for n, r, p in parts for k, v in modelled(n, leaf, r, last_step, steps, p).items()}


class Verbs(RuleBasedStateMachine):
    def __init__(self, nesting, clock, folder):
        super().__init__()
        self.nesting, self.clock, self.file = nesting, clock, folder / "state"
        self.words = words(nesting)
        clock.now = NOW

    @initialize(name=st.sampled_from(list(LEAVES)))
    def start(self, name):
        self.leaf, self.learns = LEAVES[name], name.startswith("learnt")
        self.accumulator = build(self.nesting, self.leaf)
        self.rows = self.draw(0, 0, True)

    def draw(self, seed, count, weighted):
        return draw_rows(self.nesting, self.leaf, seed, count, weighted)

    def keep(self, batch):
        batch = {"sample_weight": np.ones(batch.count), **batch}
        self.rows = Rows({name: np.concatenate([column, batch[name]]) for name, column in self.rows.items()})

    def agrees(self, snapshot, last_step=None, steps=3):
        last_step = self.clock.now // 60 if last_step is None else last_step
        actual, expected = figures(snapshot), modelled(self.nesting, self.leaf, self.rows, last_step, steps)
        if self.learns:
            # Learnt labels are shared, so a slice may list classes that it has no rows of.
            assert {k for k in actual if k[-1] == "count"} == {k for k in expected if k[-1] == "count"}
            expected = {k: v for k, v in expected.items() if k[-1] == "count" or expected[*k[:-1], "count"]}
            actual = {key: actual[key] for key in expected}
        assert actual == close(expected, 1e-6)

    @rule(**batches)
    def update(self, **drawn):
        batch = self.draw(**drawn)
        self.accumulator.update(**batch)
        self.keep(batch)

    @rule(**batches)
    def update_with_a_mask(self, **drawn):
        batch = self.draw(**drawn)
        mask = np.random.default_rng(drawn["seed"]).random(batch.count) < 0.6
        self.accumulator.update(**batch, mask=mask)
        self.keep(batch.take(mask))

    @precondition(lambda self: "minutes" in self.words)
    @rule(**batches)
    def update_on_arrival(self, **drawn):
        batch = self.draw(**drawn)
        self.accumulator.update(**{**batch, "time": None})
        self.keep(Rows(batch, time=np.full(batch.count, self.clock.now)))

    @precondition(lambda self: "grouped" in self.words)
    @rule(**batches)
    def update_one_group(self, **drawn):
        batch = self.draw(**drawn)
        self.accumulator.update(**{**batch, "group": "west"})
        self.keep(Rows(batch, group=np.full(batch.count, "west")))

    @rule(seed=batches["seed"], spoil=st.sampled_from(["y_true", "sample_weight"]))
    def refuse_a_batch(self, seed, spoil):
        if spoil == "y_true" and not self.accumulator._plan.needs_truth:
            spoil = "y_pred"
        batch = self.draw(seed, 9, True)
        batch[spoil] = batch[spoil].astype(object if batch[spoil].dtype.kind == "U" else float)
        batch[spoil][-1] = np.nan
        refuses(self.accumulator, [spoil], **batch)

    @rule(**batches, swapped=st.booleans())
    def merge(self, swapped, **drawn):
        batch = self.draw(**drawn)
        other = fed(build(self.nesting, self.leaf), batch)
        if "rows" in self.words:
            with pytest.raises(se.MergeError):
                self.accumulator.merge(other)
        else:
            self.accumulator = other + self.accumulator if swapped else self.accumulator.merge(other)
            self.keep(batch)

    @rule(how=st.sampled_from(["copy", "pickle", "file", "drain"]))
    def carry_on_with_a_twin(self, how):
        if how == "file":
            self.accumulator.save(self.file)
            self.accumulator = se.load(self.file)
        elif how == "pickle":
            self.accumulator = pickle.loads(pickle.dumps(self.accumulator))
        else:
            self.accumulator = getattr(self.accumulator, how)()

    @precondition(lambda self: self.rows.count > 40)
    @rule(how=st.sampled_from(["reset", "drain"]))
    def start_again(self, how):
        self.agrees(self.accumulator.copy().compute())
        getattr(self.accumulator, how)()
        self.rows = self.draw(0, 0, True)

    @precondition(lambda self: "minutes" in self.words)
    @rule(offset=st.sampled_from([-61, -1, 0, 59, 60, 130, 200]))
    def set_the_clock(self, offset):
        self.clock.now = NOW + offset

    @precondition(lambda self: "minutes" in self.words)
    @rule(ago=st.sampled_from([0, 30, 60, 119, 180, 420]), steps=st.integers(1, 3))
    def read_the_past(self, ago, steps):
        snapshot = self.accumulator.compute(end=NOW - ago, span=f"{steps}m")
        self.agrees(snapshot, math.ceil((NOW - ago) / 60) - 1, steps)

    @precondition(lambda self: "minutes" in self.words and self.rows.count)
    @rule()
    def read_the_latest(self):
        self.agrees(self.accumulator.compute(end="latest"), self.rows["time"].max() // 60)

    @rule()  # Not after every step: a read empties the logs, and the other verbs must also meet full ones.
    def read(self):
        self.agrees(self.accumulator.compute())

    def teardown(self):
        if hasattr(self, "rows"):
            self.read()


@pytest.mark.parametrize("nesting", NESTINGS, ids=named)
def test_verbs(nesting, clock, tmp_path):
    with as_of(NOW + 3600):  # No step is then in the future, which test_windows.py covers.
        run_state_machine_as_test(
            lambda: Verbs(nesting, clock, tmp_path),
            settings=settings(max_examples=16, stateful_step_count=15),
        )
