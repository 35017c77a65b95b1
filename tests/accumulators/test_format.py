"""The formats are frozen: golden states open, say what they said, and keep their tables."""

import random

import msgpack
import numpy as np
import pytest

import streameval as se
from streameval.accumulators import merge_bytes
from tests.fuzz import golden, golden_states, mutated_state, sealed, use_state_or_refuse
from tests.streams import LEAVES, NESTINGS, close, fed, figures, named, words

GOLDEN = golden("format-1")
for added in "entities", "clustered", "estimated":
    GOLDEN |= golden(f"format-2-{added}")
MIGRATED = golden("format-1-migrated")
# Each state's bytes; what scikit-learn, seqeval or plain counting say of its rows; and those rows.
FORMAT_2 = golden("format-2")


def said_by(accumulator):
    snapshot = accumulator.compute(end="latest") if accumulator.windowed else accumulator.compute()
    return {repr(name): value for name, value in figures(snapshot).items()}


def assert_still_says(accumulator, said, *changed):
    # The first release's averages of these took an undefined class for a good one.
    changed = (
        *changed,
        *(f"{name}_{average}" for name in ("fnr", "fpr") for average in ("macro", "weighted", "samples")),
        *(f"{name}_micro" for name in ("specificity", "npv", "fpr") if "Multilabel" in repr(accumulator)),
    )
    said, now = (
        {key: value for key, value in said.items() if not any(name in key for name in changed)},
        said_by(accumulator),
    )
    assert {key: now[key] for key in said} == close(said, 1e-9)


def test_there_are_golden_states_of_every_kind_and_nesting():
    assert {f"{named(nesting)}/{leaf}" for nesting in NESTINGS for leaf in LEAVES} <= {*GOLDEN, *FORMAT_2}
    assert {word for nesting in NESTINGS for word in words(nesting)} >= {
        "minutes",
        "rows",
        "grouped",
        "collection",
    }


@pytest.mark.parametrize("name", GOLDEN)
def test_a_golden_state(name):
    data, said = GOLDEN[name]
    accumulator = se.from_bytes(data)
    assert_still_says(accumulator, said)
    assert se.from_bytes(accumulator.to_bytes()) == accumulator
    old, new = map(msgpack.unpackb, (data, accumulator.to_bytes()))
    assert new["settings"] == old["settings"]
    # Format 2 writes out the true negatives of weighted multilabel rows.
    assert new["tables"] == old["tables"] or name.endswith("/multilabel")


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize("name", FORMAT_2)
def test_a_state_of_format_2_is_read_and_written_as_it_was(name):
    data, said, batches = FORMAT_2[name]
    accumulator = se.from_bytes(data)
    assert accumulator.to_bytes() == data
    now = {repr(key): value for key, value in figures(accumulator.compute()).items()}
    assert {key: now[key] for key in said} == close(said, 1e-9)
    # A state may have coarser bins than its rows need, as this one has.
    for batch in () if name == "regions/budget" else batches:
        arguments = {key: np.array(value, dtype) if dtype else value for key, (dtype, value) in batch.items()}
        assert_same_cells(fed(accumulator.empty_copy(), arguments).to_bytes(), data, "panel" in name)


def assert_same_cells(data, expected, has_log_odds):
    """But for the last bits of floats, and of keys that come from a logarithm, which vary by processor."""
    ours, theirs = map(msgpack.unpackb, (data, expected))
    for state in ours, theirs:
        del state["checksum"]
    for part, other in zip(ours["tables"], theirs["tables"], strict=True):
        for table, others in zip(part["tables"], other["tables"], strict=True):
            for column, own in zip(table[1:], others[1:], strict=True):
                if column[0] == own[0] and own[0] in ("f8", "i8"):
                    numbers = [np.frombuffer(each.pop(), f"<{each[0]}") for each in (column, own)]
                    slack = 1e-12 * abs(numbers[1]).max() if own[0] == "f8" else 2**16 * has_log_odds
                    assert (abs(numbers[0] - numbers[1]) <= slack).all()
    assert ours == theirs


@pytest.mark.parametrize("name", MIGRATED)
def test_a_state_that_format_2_lays_out_differently(name):
    data, said = MIGRATED[name]
    accumulator = se.from_bytes(se.from_bytes(data).to_bytes())
    assert_still_says(accumulator, said, "kappa_")  # The weighted kappas depend on the order of the classes.


def test_a_migrated_state_merges_with_one_from_the_same_line_of_code():
    old, new = (
        se.from_bytes(MIGRATED["mapping/matrix"][0]),
        se.ConfusionMatrix({2: "c", 0: "a", 1: "b"}, unknown="miss"),
    )
    new.update(2, 2)
    assert (old + new).compute().tp(label="c") == MIGRATED["mapping/matrix"][1]["('tp/c',)"] + 1


def test_the_bytes_of_a_state_written_out_from_the_specification():
    window = se.Window(se.Grouped(se.ConfusionMatrix()), span="2m", step="60s")
    window.update(["b", "b", "a", "b"], ["a", "a", "a", "b"], time=[61, 62, 179, 5], group=[7, 7, None, 7])
    labels = dict.fromkeys(["labels", "names", "pos_label", "ignore_index", "threshold"])
    leaf = labels | {"unknown": "raise", "max_labels": 100_000, "scores": "probability", "class_axis": None}
    grouped = {"max_groups": 10_000, "members": {"": ["ConfusionMatrix", leaf]}}
    columns = [1, 2], [0, 1], [1, 0], [0, 0], [2, 1]  # Step, group, truth, prediction, rows.
    part = {
        "tables": [[4, *(["u1", bytes(column)] for column in columns)]],
        "labels": ["a", "b"],
        "groups": [7, None],
        "columns": 0,
        "expired": [1, ["u1", b"\0"], ["u1", b"\1"]],
    }
    settings = {"span": "2m", "step": "1m", "members": {"": ["Grouped", grouped]}}
    state = {"format": "streameval", "version": 2, "kind": "Window", "settings": settings, "tables": [part]}
    assert window.to_bytes() == sealed(msgpack.packb(state | {"checksum": bytes(4)}))


def test_the_keys_of_scores_are_those_of_the_specification():
    curves = se.Curves()
    curves.update([1] * 5, [-0.001, 0.0, 0.25, 0.75, 1.0])
    _, _, _, (_, keys), *_ = msgpack.unpackb(curves.to_bytes())["tables"][0]["tables"][1]
    slop, quarter, half = np.array([0.001, 0.25, 0.5]).view(np.int64).tolist()
    expected = [-slop - half - 2**53, -half - 2**53, quarter - half, half - quarter, half]
    assert np.frombuffer(keys, "<i8").tolist() == expected


def changed(change):
    state = msgpack.unpackb(se.ConfusionMatrix.from_counts([[3, 0], [1, 2]]).to_bytes())
    change(state, state["tables"][0]["tables"][0])
    return sealed(msgpack.packb(state))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda state, _: state.update(version=3), "upgrade"),
        (lambda state, _: state.update(kind="os.system"), "kind"),
        (lambda state, _: state["settings"].update(labels=10**9), "10,000,000"),
        (lambda state, _: state["settings"].update(labels=[0, 1]), "canonical"),
        (lambda state, _: state["tables"][0].update(labels=["a"]), "labels"),
        (lambda _, table: table.__setitem__(1, ["u1", bytes([0, 1, 2])]), "outside"),
        (lambda _, table: table.__setitem__(1, ["u1", bytes([1, 0, 1])]), "canonical"),
        (lambda _, table: table.__setitem__(3, ["u1", bytes([3, 0, 2])]), "count"),
        (lambda _, table: table.__setitem__(3, ["u1", bytes([3, 1])]), "columns"),
        (lambda _, table: table.__setitem__(3, ["i8", np.full(3, 2**61, "<i8").tobytes()]), "rows"),
    ],
)
def test_a_state_with_a_sound_checksum_is_still_checked(change, words):
    with pytest.raises(se.StateError, match=words):
        se.from_bytes(changed(change))


def test_changed_bytes_give_a_usable_state_or_a_state_error():
    chance = random.Random(0)
    loaded = [use_state_or_refuse(mutated_state(data, chance)) for data in golden_states()[::3]]
    assert 10 < sum(loaded) < len(loaded) / 2


def test_a_negative_count_cannot_hide_in_a_sum():
    forged = changed(lambda _, table: table.__setitem__(3, ["i8", np.array([-1, 1, 2], "<i8").tobytes()]))
    with pytest.raises(se.StateError, match="negative"):
        merge_bytes([changed(lambda *_: None), forged])


def test_a_sum_takes_no_memory_on_the_word_of_a_state():
    labels, groups = (msgpack.unpackb(FORMAT_2[name][0]) for name in ("field/columns", "grouped-leaf/curves"))
    labels["tables"][0]["columns"] = 2**40
    groups["tables"][0]["tables"][0][1] = ["i8", np.array([0, 1, 2**40], "<i8").tobytes()]
    for state, fault in (labels, "columns"), (groups, "outside"):
        with pytest.raises(se.StateError, match=fault):
            merge_bytes([sealed(msgpack.packb(state))] * 2)


@pytest.mark.parametrize("leaf", ["multilabel", "entities"])
def test_tables_must_agree_in_each_step(leaf):
    window = se.Window(LEAVES[leaf].make(), span="2d", step="1d")
    window.update(*LEAVES[leaf].draw(np.random.default_rng(0), 10), time=0)
    state = msgpack.unpackb(window.to_bytes())
    steps = state["tables"][0]["tables"][1][1]
    steps[1] = bytes([1] * len(steps[1]))
    with pytest.raises(se.StateError, match="contradict"):
        se.from_bytes(sealed(msgpack.packb(state)))
