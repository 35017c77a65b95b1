"""The bins are those that docs/format.md specifies, and format 1's bins fit among them."""

import itertools
import zlib
from collections import Counter
from pathlib import Path

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import streameval as se
from streameval.state.score_keys import to_keys
from tests.score_shapes import ORDINARY, WITH_OUTLIERS
from tests.streams import counted


def bins_in(data):
    """The columns of a state's histogram table."""
    _, *columns = msgpack.unpackb(data)["tables"][0]["tables"][1]
    return [np.frombuffer(raw, f"<{name}").tolist() for name, raw in columns]


def least_shift(keys, most):
    return next((shift for shift in range(64) if len({key >> shift for key in keys}) <= most), 64)


def specified_bins(keys, max_bins, folded):
    precision = max_bins.bit_length() - 6
    narrowest = min(max(53 - precision, 44), 52) if folded else 52

    def region_of(key):
        distance = key if folded else max(key, ~key) - 2**62
        width = max(max(distance, ~distance).bit_length() - 1, narrowest)
        return width, key >> width

    core = least_shift([key for key in keys if region_of(key)[0] < 56], max_bins)
    even, bins = least_shift(keys, max_bins), Counter()
    for (width, _), own in itertools.groupby(sorted(keys), region_of):
        own = list(own)
        if max_bins < 16:
            shift = even
        elif width < 56:
            shift = min(core, width, min(width, 52) - precision)
        else:
            shift = min(even, least_shift(own, max_bins // 4))
        bins.update((key >> shift << shift, shift) for key in own)
    return bins


@settings(max_examples=150)
@given(
    st.sampled_from([*ORDINARY.values(), *WITH_OUTLIERS.values()]),
    st.sampled_from([2, 3, 16, 29, 64, 100, 400]),
    st.integers(2, 1500),
)
def test_the_bins_are_those_of_the_specification(shape, max_bins, rows):
    _, scores = shape._replace(outlier_share=0.3).draw(rows, seed=rows)
    curves = counted(se.Curves(scores=shape.scale, max_bins=max_bins), np.ones(rows, int), scores)
    *_, keys, shifts, counts = bins_in(curves.to_bytes())
    expected = specified_bins(to_keys(scores, shape.scale).tolist(), max_bins, shape.scale == "probability")
    assert dict(zip(zip(keys, shifts, strict=True), counts, strict=True)) == expected


# Written by release 0.1.0, for "scale/max_bins/seed": the bytes, the rows, and the bounds that it gave.
RELEASED = msgpack.unpackb(
    zlib.decompress((Path(__file__).parents[1] / "golden/format-1-curves.msgpack.z").read_bytes())
)


def released(name):
    data, truth, scores, _ = RELEASED[name]
    return se.from_bytes(data), np.frombuffer(truth, bool), np.frombuffer(scores, "<f4")


@pytest.mark.parametrize("name", RELEASED)
def test_a_format_1_state_keeps_its_bins_and_bounds(name):
    (data, *_, bounds), (curves, _, _) = RELEASED[name], released(name)
    assert bins_in(curves.to_bytes()) == bins_in(data)
    for metric, (lowest, highest) in ("roc_auc", bounds[:2]), ("average_precision", bounds[2:]):
        low, high = curves.compute().bounds(metric)
        assert lowest - 1e-12 <= low <= high <= highest + 1e-12


@pytest.mark.parametrize("name", [name for name in RELEASED if name.endswith("/0")])
def test_format_1_states_merge_with_new_ones_in_any_order(name):
    (scale, max_bins, _), random = name.split("/"), np.random.default_rng(0)
    parts = [released(name), released(f"{name[:-1]}1")]
    for width in 1e-4, 0.1:  # About the anchors, where a bin of format 1 spans many regions.
        truth = random.random(2000) < 0.5
        anchors = 0.5 if scale == "probability" else random.choice([-2, 2], 2000)
        scores = (anchors + width * np.tanh(random.normal(truth))).astype(np.float32)
        parts.append((counted(se.Curves(scores=scale, max_bins=int(max_bins)), truth, scores), truth, scores))
    states, truths, scores = zip(*parts, strict=True)
    total = se.merge(states)
    for a, b, c, d in itertools.permutations(states):
        assert a + b + c + d == (a + b) + (c + d) == total
    updated = se.merge(states[:2])
    updated.update(np.concatenate(truths[2:]), np.concatenate(scores[2:]))
    assert updated == total == se.from_bytes(total.to_bytes())
    low, high = total.compute().bounds("roc_auc")
    assert low <= roc_auc_score(np.concatenate(truths), np.concatenate(scores)) <= high


def test_outliers_do_not_coarsen_a_state_that_began_in_format_1():
    curves, *before = released("probability/256/0")
    shape = WITH_OUTLIERS["0.3 ± 0.01"]._replace(bulk=ORDINARY["ordinary"].bulk, outlier_share=0.2)
    curves.update(*(after := shape.draw(50_000)))
    exact = roc_auc_score(*map(np.concatenate, zip(before, after, strict=True)))
    assert abs(curves.compute().roc_auc() - exact) < 1e-3
