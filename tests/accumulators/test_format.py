"""Format 1 is frozen: its golden states open, say what they said, and are written the same."""

import zlib
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streameval as se
from streameval.accumulators import merge_bytes
from tests.fuzz import sealed, use_or_refuse
from tests.streams import LEAVES, NESTINGS, close, figures, named, words

GOLDEN = msgpack.unpackb(
    zlib.decompress((Path(__file__).parents[1] / "golden/format-1.msgpack.z").read_bytes())
)


def said_by(accumulator):
    snapshot = accumulator.compute(end="latest") if accumulator.windowed else accumulator.compute()
    return {repr(name): value for name, value in figures(snapshot).items()}


def test_there_are_golden_states_of_every_kind_and_nesting():
    assert {f"{named(nesting)}/{leaf}" for nesting in NESTINGS for leaf in LEAVES} <= set(GOLDEN)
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
    now = said_by(accumulator)
    assert {key: now[key] for key in said} == close(said, 1e-9)
    assert accumulator.to_bytes() == data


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
    state = {"format": "streameval", "version": 1, "kind": "Window", "settings": settings, "tables": [part]}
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
        (lambda state, _: state.update(version=2), "upgrade"),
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


@given(st.sampled_from(sorted(GOLDEN)), st.lists(st.tuples(st.floats(0, 1), st.integers(0, 255)), max_size=3))
def test_changed_bytes_give_a_usable_state_or_a_state_error(name, changes):
    data = bytearray(GOLDEN[name][0])
    for where, byte in changes:
        data[int(where * (len(data) - 1))] = byte
    assert use_or_refuse(bytes(data)) or changes


def test_a_negative_count_cannot_hide_in_a_sum():
    forged = changed(lambda _, table: table.__setitem__(3, ["i8", np.array([-1, 1, 2], "<i8").tobytes()]))
    with pytest.raises(se.StateError, match="negative"):
        merge_bytes([changed(lambda *_: None), forged])
