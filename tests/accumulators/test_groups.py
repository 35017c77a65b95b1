"""`Grouped` and `Collection`, and the nestings that they make with `Window`."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import metrics as sk

import streameval as se
from tests import streams
from tests.streams import NOW, close, counted, refuses

pytestmark = pytest.mark.usefixtures("clock")
minutes = partial(se.Window, span="3m", step="1m")


def counts_by(group, rows=4):
    accumulator = counted(se.Grouped(se.ConfusionMatrix(2)), [1] * rows, [1] * rows, group=group)
    return {key: m.count for key, m in se.from_bytes(accumulator.to_bytes()).compute().items()}


@pytest.mark.parametrize(
    ("group", "expected"),
    [
        ("north", {"north": 4}),
        (np.int8(7), {7: 4}),
        (("north", 7), {("north", 7): 4}),
        ([5, -(2**62), 5, 2**62], {5: 2, -(2**62): 1, 2**62: 1}),
        ([1, 1.0, True, 0], {1: 3, 0: 1}),
        (["a", None, "None", "a"], {"a": 2, None: 1, "None": 1}),
        ([1, np.nan, None, 2], {1: 1, None: 2, 2: 1}),
        (np.array([1, np.nan, np.nan, 2]), {1: 1, None: 2, 2: 1}),
        (pd.Series([1, None, 1, 2], dtype="Int64"), {1: 2, None: 1, 2: 1}),
        (pd.Series(["a", None, "", "a"], dtype="category"), {"a": 2, None: 1, "": 1}),
        (pl.Series(["a", None, "", "a"]), {"a": 2, None: 1, "": 1}),
        (pa.array([2**53 + 1, None, 2**53, 0]), {2**53 + 1: 1, None: 1, 2**53: 1, 0: 1}),
        ((["a", "a", "b", None], np.array([1, 1, 1, 2])), {("a", 1): 2, ("b", 1): 1, (None, 2): 1}),
        (("v2", [1, 1, 1, 2]), {("v2", 1): 3, ("v2", 2): 1}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_keys(group, expected):
    assert counts_by(group) == expected


@pytest.mark.parametrize("classes", [3, 2000])
def test_each_of_many_groups_equals_scikit_learn(classes):
    random = np.random.default_rng(0)
    (truth, predicted), group = streams.labels(classes)(random, 20_000), random.integers(2000, size=20_000)
    accumulator = se.Grouped(se.ConfusionMatrix(classes))
    for rows in streams.uneven_batches(20_000, 30):
        accumulator.update(truth[rows], predicted[rows], group=group[rows])
    m = accumulator.compute()
    assert set(m) == set(group)
    assert m.total.f1(average="macro") == close(sk.f1_score(truth, predicted, average="macro"))
    for key in group[:20]:
        assert m[key].f1(average="macro") == close(
            sk.f1_score(truth[group == key], predicted[group == key], average="macro")
        )


def test_worst_follows_the_direction_and_does_not_crown_three_rows():
    accumulator = se.Grouped(se.ConfusionMatrix(2))
    for key, right, wrong in ("good", 950, 50), ("bad", 600, 400), ("middling", 800, 200), ("tiny", 1, 2):
        accumulator.update([1] * (right + wrong), [1] * right + [0] * wrong, group=key)
    m = accumulator.compute()
    assert (
        [entry[0] for entry in m.worst("accuracy", 2)]
        == [entry[0] for entry in m.worst("fnr", 2)]
        == ["bad", "middling"]
    )
    for frame in pd.DataFrame, pl.DataFrame:
        table = frame(m.to_rows())
        assert dict(zip(table["group"], table["accuracy"], strict=True))["bad"] == 0.6


def test_learnt_labels_are_shared_by_groups_and_kept_steps(clock):
    window = minutes(se.Grouped(se.ConfusionMatrix()))
    window.update(["a", "b"], ["a", "b"], group=[1, 2], sample_weight=[1, 0], time=NOW - 180)
    window.update("c", "c", group=3)
    assert list(window.compute()[3].labels) == ["a", "b", "c"]
    window.update(["c", "c"], ["c", "c"], group=3, time=[NOW - 60, NOW - 120])
    assert list(window.compute()[3].labels) == ["c"]


def test_the_order_of_window_and_grouped_says_whose_steps_are_kept():
    batch = {
        "y_true": [1] * 4,
        "y_pred": [1] * 4,
        "group": ["quiet", "busy", "busy", "busy"],
        "time": NOW - np.array([600, 120, 60, 0]),
    }
    shared = counted(minutes(se.Grouped(se.ConfusionMatrix(2))), **batch)
    own = counted(se.Grouped(minutes(se.ConfusionMatrix(2))), **batch)
    assert {key: m.count for key, m in shared.compute(end="latest").items()} == {"busy": 3}
    assert {key: m.count for key, m in own.compute(end="latest").items()} == {"busy": 3, "quiet": 0}
    assert shared.compute(end=NOW - 540).total.count == 0
    assert own.compute(end=NOW - 540)["quiet"].count == 1
    assert (
        [step.total.count for step in own.series()]
        == [step.total.count for step in shared.series()]
        == [1, 1, 1]
    )


def test_one_update_gives_a_recent_and_a_lifetime_view():
    template = se.ConfusionMatrix(2)
    both = se.Collection(recent=minutes(template), lifetime=template)
    both.update([1, 1], [0, 1], time=[NOW - 3600, NOW])
    assert both.compute().to_dict(["recent/accuracy", "lifetime/accuracy"]) == {
        "recent/accuracy": 1,
        "lifetime/accuracy": 0.5,
    }
    assert template.compute().count == 0
    template.update(1, 1)
    assert both.compute().value("lifetime/count") == 2


def test_members_read_one_batch_each_in_its_own_way():
    truth, scores = streams.probabilities(2)(np.random.default_rng(0), 50)
    members = {
        "argmax": se.ConfusionMatrix(2),
        "reversed": se.ConfusionMatrix([1, 0]),
        "ignoring": se.ConfusionMatrix(2, ignore_index=0),
        "strict": se.ConfusionMatrix(threshold=0.9),
        "top": se.TopK(1, labels=[1, 0]),
        "as_logits": se.Calibration(scores="logit"),
        "negative": se.Calibration(pos_label=0),
    }
    together = counted(se.Collection(**members), truth, scores).compute()
    for name, member in members.items():
        assert streams.figures(together[name]) == close(
            streams.figures(counted(member, truth, scores).compute())
        )


@pytest.mark.parametrize("order", [1, -1])
def test_a_batch_that_one_member_refuses_changes_nothing_anywhere(order):
    members = [
        ("learning", se.ConfusionMatrix()),
        ("recent", minutes(se.Grouped(se.ConfusionMatrix()))),
        ("few_groups", se.Grouped(se.ConfusionMatrix(), max_groups=3)),
        ("few_labels", se.ConfusionMatrix(max_labels=3)),
        ("declared", se.ConfusionMatrix(5)),
    ]
    accumulator, untroubled = (se.Collection(**dict(members[::order])) for _ in range(2))
    good = {"y_true": [0, 0, 0], "y_pred": [0, 0, 0], "group": "a", "time": NOW - np.array([60, 120, 180])}
    accumulator.update(**good)
    refuses(accumulator, ["9"], [1, 9], [1, 1], group="b", sample_weight=[1, 2])
    refuses(accumulator, ["max_groups"], [1, 1, 1], [1, 1, 1], group=["b", "c", "d"], sample_weight=[1, 2, 3])
    refuses(accumulator, ["max_labels"], [1, 2, 3], [1, 1, 1], group="e")
    refuses(accumulator, ["time"], [2, 2], [2, 2], group="f", time=[NOW, NOW + 10**6])

    # Nor have the refused labels and groups used up any room.
    last = {"y_true": [3, 4], "y_pred": [3, 4], "group": ["y", "z"]}
    assert counted(accumulator, **last) == streams.fed(untroubled, good, last)
