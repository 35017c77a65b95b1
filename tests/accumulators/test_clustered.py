import pickle
import zlib

import msgpack
import numpy as np
import pytest

import streameval as se

RANDOM = np.random.default_rng(0)
Y, SCORES = RANDOM.integers(0, 3, 3000), RANDOM.dirichlet([1, 1, 1], 3000)
UNITS, GROUPS, WEIGHTS = (
    RANDOM.integers(-50, 500, 3000),
    RANDOM.integers(0, 3, 3000),
    RANDOM.integers(1, 4, 3000),
)
TIMES = 1.7e9 + 60 * RANDOM.integers(0, 8, 3000)


def every_kind():
    return se.Collection(
        learnt=se.ConfusionMatrix(),
        top=se.TopK(2, labels=3),
        curves=se.Curves(3, max_bins=16),
        fit=se.Calibration(3),
    )


def window(inner):
    return se.Window(inner, span="5m", step="1m")


def counted(accumulator, *arguments, **options):
    accumulator.update(*arguments, **options)
    return accumulator


@pytest.mark.parametrize(
    "nest",
    [
        lambda cluster: cluster(window(se.Grouped(every_kind()))),
        lambda cluster: se.Grouped(window(cluster(every_kind()))),
        lambda cluster: window(se.Collection(a=cluster(every_kind()), b=se.Grouped(cluster(se.Curves(3))))),
    ],
)
def test_values_are_the_plain_ones_through_merges_and_bytes(nest):
    def count(accumulator, rows, **unit):
        options = {"group": GROUPS[rows], "time": TIMES[rows], "sample_weight": WEIGHTS[rows]}
        return counted(accumulator, Y[rows], SCORES[rows], **options, **unit)

    plain = count(nest(lambda inner: inner), slice(None))
    total = nest(se.Clustered)
    for rows in np.array_split(np.arange(3000), 3):
        total = se.from_bytes(count(total, rows[:500], unit=UNITS[rows[:500]]).to_bytes())
        total += count(nest(se.Clustered), rows[500:], unit=UNITS[rows[500:]])
    ours, theirs = (own.compute(end="latest") for own in (total, plain))
    assert ours.to_dict() == pytest.approx(theirs.to_dict())
    for our_step, their_step in zip(total.series(end="latest"), plain.series(end="latest"), strict=True):
        assert our_step.to_dict() == pytest.approx(their_step.to_dict())


def bucket_of(unit):
    """As docs/format.md has it."""
    x = (zlib.crc32(unit.encode()) if isinstance(unit, str) else unit) + 0x9E3779B97F4A7C15
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x %= 2**64
        x = (x ^ x >> shift) * factor
    return (x % 2**64 >> 32) * 64 >> 32


@pytest.mark.parametrize("unit", [0, -7, 2**64 - 1, "Zoë", ""])
@pytest.mark.parametrize("rows", [1, 100_000])
def test_the_hash_is_the_documented_one(unit, rows):
    counts = counted(se.Clustered(se.ConfusionMatrix(2)), np.ones(rows, int), np.ones(rows, int), unit=unit)
    assert list(msgpack.unpackb(counts.to_bytes())["tables"][0]["tables"][0][1][1]) == [bucket_of(unit)]


def test_units_are_numbered_across_drains_refusals_and_pickles():
    counts, drained = se.Clustered(se.ConfusionMatrix(3)), []
    counts.update(Y[:7], SCORES[:7])
    counts = pickle.loads(pickle.dumps(counts))
    for rows in np.array_split(np.arange(7, 3000), 5):
        with pytest.raises(se.InputError):
            counts.update([9], [9])
        drained.append(counted(counts, Y[rows], SCORES[rows]).drain())
    expected = counted(counts.empty_copy(), Y, SCORES, unit=np.arange(3000))
    assert se.merge(drained) == expected
    counts.reset()
    assert counted(counts, Y, SCORES) == expected


@pytest.mark.parametrize("side", [4, 300])
def test_an_image_is_one_unit(side):
    truth, pred = RANDOM.integers(0, 3, (2, 20, side, side))
    images = counted(se.Clustered(se.ConfusionMatrix(3)), truth, pred)
    assert images == counted(
        images.empty_copy(), truth.ravel(), pred.ravel(), unit=np.arange(20).repeat(side**2)
    )


def test_large_images_keep_their_own_keys():
    truth, pred = RANDOM.integers(0, 3, (2, 12, 300, 300), np.uint8)
    keys = {"unit": np.array([*"abcabcabcabd"]), "group": np.array([*"xy" * 6]), "time": TIMES[:12]}
    images = counted(se.Clustered(window(se.Grouped(se.ConfusionMatrix(3)))), truth, pred, **keys)
    assert images == counted(images.empty_copy(), truth, pred, mask=np.ones(12, bool), **keys)
    with pytest.raises(se.InputError, match=r"unit.*missing"):
        images.update(truth, pred, **keys | {"unit": [*"abcabcabcab", None]})


def test_a_bad_unit_is_refused_where_its_row_counts():
    counts = se.Clustered(se.ConfusionMatrix(2))
    for units, says in (
        (["a", None], "unit, row 1: it is missing"),
        ([1, 0.5], "whole"),
        ([1, 2, 3], "line up"),
    ):
        with pytest.raises(se.InputError, match=says):
            counts.update([0, 1], [0, 1], unit=units)
    assert counted(counts, [0, 1], [0, 1], unit=["a", None], mask=[1, 0]).compute().count == 1
    with pytest.raises(se.InputError, match="Clustered"):
        se.ConfusionMatrix(2).update(0, 1, unit=3)
    with pytest.raises(se.MergeError, match="buckets differs"):
        counts + se.Clustered(se.ConfusionMatrix(2), buckets=32)


def test_a_published_accumulator_reads_back_whole(tmp_path):
    counts, store = se.Clustered(se.ConfusionMatrix(3)), se.Store(tmp_path)
    with store.publish("model", counts):
        counts.update(Y, SCORES)
    assert store.read("model") == counted(counts.empty_copy(), Y, SCORES, unit=np.arange(3000))
