"""The laws that every accumulator obeys, in every nesting."""

import copy
import pickle

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streameval as se
from streameval.accumulators import merge_bytes
from tests.streams import LEAVES, NESTINGS, build, close, draw_rows, fed, figures, named, words

pytestmark = pytest.mark.usefixtures("clock")
shards = st.tuples(st.integers(0, 2**32), st.sampled_from([0, 1, 2, 7, 40]), st.booleans())
three_shards = given(shards=st.tuples(shards, shards, shards))
few = settings(max_examples=6)


def over(nestings):
    cases = [
        pytest.param(n, leaf, id=f"{named(n)}-{name}") for n in nestings for name, leaf in LEAVES.items()
    ]
    return pytest.mark.parametrize(("nesting", "leaf"), cases)


@over([nesting for nesting in NESTINGS if "rows" not in words(nesting)])
@few
@three_shards
def test_merging(nesting, leaf, shards):
    batches = [draw_rows(nesting, leaf, *shard) for shard in shards]
    a, b, c = (fed(build(nesting, leaf), batch) for batch in batches)
    before = [each.to_bytes() for each in (a, b, c)]
    whole, empty = fed(build(nesting, leaf), *batches), build(nesting, leaf)
    in_place = a.copy()
    in_place += b
    assert in_place.merge(c) is in_place

    expected = close(figures(whole.compute()), 1e-6)
    from_states = merge_bytes([*before, *[empty.to_bytes()] * 31])
    for merged in (a + b) + c, a + (b + c), se.merge(iter([c, empty, a, b])), in_place, from_states:
        if leaf.sums_floats or any(weighted for *_, weighted in shards):
            assert figures(merged.compute()) == expected
        else:
            assert merged == whole
            assert merged.to_bytes() == whole.to_bytes()
    assert (a + b).to_bytes() == (b + a).to_bytes()
    assert a + empty == empty + a == a
    assert a.copy().merge(a) == (doubled := a.copy()).merge(doubled)
    assert [each.to_bytes() for each in (a, b, c)] == before


@over(NESTINGS)
@few
@three_shards
def test_copies_are_equal_independent_and_carry_on_alike(nesting, leaf, shards):
    *past, future = (draw_rows(nesting, leaf, *shard) for shard in shards)
    original = fed(build(nesting, leaf), *past)
    blob, snapshot = original.to_bytes(), original.compute()
    seen = figures(snapshot)
    onward = fed(build(nesting, leaf), *past, future)
    expected = close(figures(onward.compute()), 1e-6)

    for twin in (
        se.from_bytes(blob),
        original.copy(),
        pickle.loads(pickle.dumps(original)),
        copy.deepcopy(original),
    ):
        assert type(twin) is type(original)
        assert twin == original
        assert twin.to_bytes() == blob
        assert figures(fed(twin, future).compute()) == expected
        assert (twin == original) == (future.count == 0)
    assert original.to_bytes() == blob

    assert original.drain().to_bytes() == blob
    onward.reset()
    assert original.to_bytes() == onward.to_bytes() == build(nesting, leaf).to_bytes()
    assert fed(original, future) == fed(onward, future) == fed(build(nesting, leaf), future)
    assert figures(snapshot) == close(seen, 0)
