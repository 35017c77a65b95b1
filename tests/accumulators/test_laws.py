"""The laws that every accumulator obeys, in every nesting."""

import copy
import pickle
import zlib

import numpy as np
import pytest

import streameval as se
from streameval.accumulators import merge_bytes
from tests.streams import LEAVES, NESTINGS, assert_alike, build, close, draw_rows, fed, figures, named, words

pytestmark = pytest.mark.usefixtures("clock")


@pytest.fixture
def batches(nesting, leaf, request):
    """Three batches in a random order, different for each test. Beside a long one, one may be empty."""
    random = np.random.default_rng(zlib.crc32(request.node.name.encode()))
    sizes = random.permutation([40, random.choice([2, 7, 40]), random.choice([0, 1, 7])])
    has_weights = getattr(request, "param", random.random() < 0.5)
    weighted = random.permutation([True, *(random.random(2) < 0.5)]) & has_weights
    return [
        draw_rows(nesting, leaf, *each)
        for each in zip(random.integers(2**32, size=3), sizes, weighted, strict=True)
    ]


def over(nestings):
    cases = [
        pytest.param(n, leaf, id=f"{named(n)}-{name}") for n in nestings for name, leaf in LEAVES.items()
    ]
    return pytest.mark.parametrize(("nesting", "leaf"), cases)


@over([nesting for nesting in NESTINGS if "rows" not in words(nesting)])
@pytest.mark.parametrize("batches", [False, True], ids=["unweighted", "weighted"], indirect=True)
def test_merging(nesting, leaf, batches):
    a, b, c = (fed(build(nesting, leaf), batch) for batch in batches)
    before = [each.to_bytes() for each in (a, b, c)]
    whole, empty = fed(build(nesting, leaf), *batches), build(nesting, leaf)
    in_place = a.copy()
    in_place += b
    assert in_place.merge(c) is in_place

    from_states = merge_bytes([*before, *[empty.to_bytes()] * 31])
    exact = not (leaf.sums_floats or any("sample_weight" in batch for batch in batches))
    for merged in (a + b) + c, a + (b + c), se.merge(iter([c, empty, a, b])), in_place, from_states:
        assert_alike(merged, whole, exact)
    assert (a + b).to_bytes() == (b + a).to_bytes()
    assert a + empty == empty + a == a
    assert a.copy().merge(a) == (doubled := a.copy()).merge(doubled)
    assert [each.to_bytes() for each in (a, b, c)] == before


@over(NESTINGS)
def test_copies_are_equal_independent_and_carry_on_alike(nesting, leaf, batches):
    *past, future = batches
    original = fed(build(nesting, leaf), *past)
    blob, snapshot = original.to_bytes(), original.compute()
    seen = figures(se.from_bytes(blob).compute())  # `snapshot` is first read after `original` has changed.
    onward = fed(build(nesting, leaf), *past, future)

    for twin in (
        se.from_bytes(blob),
        original.copy(),
        pickle.loads(pickle.dumps(original)),
        copy.deepcopy(original),
    ):
        assert type(twin) is type(original)
        assert twin == original
        assert twin.to_bytes() == blob
        assert_alike(fed(twin, future), onward, exact=False)
        assert (twin == original) == (future.count == 0)
    assert original.to_bytes() == blob

    assert original.drain().to_bytes() == blob
    onward.reset()
    assert original.to_bytes() == onward.to_bytes() == build(nesting, leaf).to_bytes()
    assert fed(original, future) == fed(onward, future) == fed(build(nesting, leaf), future)
    assert figures(snapshot) == close(seen, 0)


@over(NESTINGS)
def test_an_empty_accumulator_copies_merges_and_reads(nesting, leaf):
    empty = fed(build(nesting, leaf), draw_rows(nesting, leaf, 0, 0))
    twins = [se.from_bytes(empty.to_bytes()), empty.copy(), empty.drain()]
    if "rows" not in words(nesting):
        twins += [empty + empty, merge_bytes([empty.to_bytes()] * 34)]
    assert all(twin == build(nesting, leaf) for twin in twins)
    assert twins[0].compute().count == 0
    assert figures(twins[0].compute()) == close(figures(empty.compute()), 0)
