"""Every kind of accumulator and nesting, with random rows to feed it.

An accumulator joins the law, model, size and damage tests by a line in `LEAVES` or `NESTINGS`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pytest

import streameval as se

NOW = 1_700_000_400
ANIMALS = np.array(["cat", "dog", "ému", "fox", ""])
TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]


def labels(classes, names=None):
    def draw(random, rows):
        truth, guess = random.integers(classes, size=(2, rows))
        predicted = np.where(random.random(rows) < 0.6, truth, guess)
        return (truth, predicted) if names is None else (names[truth], names[predicted])

    return draw


def logits(classes):
    def draw(random, rows):
        truth = random.integers(classes, size=rows)
        scores = random.normal(size=(rows, classes))
        scores[np.arange(rows), truth] += 1
        return truth, scores

    return draw


def probabilities(classes):
    def draw(random, rows):
        truth, scores = logits(classes)(random, rows)
        return truth, np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)

    return draw


def binary(*columns, decimals=16):
    def draw(random, rows):
        truth = random.integers(2, size=(rows, *columns))
        return truth, (0.3 * truth + 0.7 * random.random(truth.shape)).round(decimals)

    return draw


def tags(names):
    def draw(random, rows):
        truth, guess = random.integers(len(names), size=(2, rows, 6))
        return names[truth], names[np.where(random.random((rows, 6)) < 0.8, truth, guess)]

    return draw


def panel():
    return se.Collection(
        matrix=se.ConfusionMatrix(4),
        top=se.TopK(2),
        curves=se.Curves(4, scores="logit"),
        calibration=se.Calibration(4, scores="logit"),
    )


@cache
def reference(classes):
    draw = binary() if classes == 2 else logits(classes)
    scale = "probability" if classes == 2 else "logit"
    return se.evaluate(se.Curves(classes, scores=scale), *draw(np.random.default_rng(0), 12))


@dataclass
class Leaf:
    make: Callable
    draw: Callable
    sums_floats: bool = False


LEAVES = {
    "matrix": Leaf(partial(se.ConfusionMatrix, 3), labels(3)),
    "named": Leaf(partial(se.ConfusionMatrix, ANIMALS.tolist()), labels(5, ANIMALS)),
    "learnt-text": Leaf(se.ConfusionMatrix, labels(5, ANIMALS)),
    "learnt-numbers": Leaf(se.ConfusionMatrix, labels(4, np.array([7, -3, 2**40, 100]))),
    "abstaining": Leaf(
        partial(se.ConfusionMatrix, 3, unknown="miss"),
        lambda random, rows: (random.integers(3, size=rows), random.integers(-1, 4, size=rows)),
    ),
    "sparse": Leaf(partial(se.ConfusionMatrix, 3000), labels(4, np.array([0, 17, 1500, 2999]))),
    "argmax": Leaf(partial(se.ConfusionMatrix, 4), logits(4)),
    "threshold": Leaf(partial(se.ConfusionMatrix, threshold=0.5), binary(decimals=1)),
    "multilabel": Leaf(partial(se.MultilabelConfusionMatrix, 3, threshold=[0.3, 0.5, 0.6]), binary(3), True),
    "top-k": Leaf(partial(se.TopK, 3), logits(5)),
    "curves": Leaf(se.Curves, binary(decimals=2)),
    "coarse-curves": Leaf(partial(se.Curves, max_bins=8), binary()),
    "class-curves": Leaf(partial(se.Curves, 3, max_bins=16), probabilities(3)),
    "label-curves": Leaf(partial(se.Curves, 3, multilabel=True), binary(3, decimals=1)),
    "calibration": Leaf(partial(se.Calibration, bins=4), binary(), True),
    "class-calibration": Leaf(partial(se.Calibration, 3, scores="logit"), logits(3), True),
    "entities": Leaf(partial(se.Entities, dict(enumerate(TAGS)), scheme="IOB2"), tags(np.arange(len(TAGS)))),
    "learnt-entities": Leaf(se.Entities, tags(np.array([*TAGS, *["O"] * 20, "S-ému"]))),
    "estimated": Leaf(lambda: se.Estimated(reference(2)), binary()),
    "class-estimated": Leaf(lambda: se.Estimated(reference(3)), logits(3)),
    "panel": Leaf(panel, logits(4), True),
}

# A nesting is a word, then what it wraps. "minutes" keeps three steps of a minute, "rows" three of four rows.
LEAF = ("leaf",)
NESTINGS = [
    LEAF,
    ("minutes", LEAF),
    ("rows", LEAF),
    ("grouped", LEAF),
    ("minutes", ("grouped", LEAF)),
    ("grouped", ("minutes", LEAF)),
    ("rows", ("grouped", LEAF)),
    ("grouped", ("rows", LEAF)),
    ("collection", ("minutes", LEAF), LEAF),
    ("grouped", ("collection", ("minutes", LEAF), LEAF)),
    ("minutes", ("collection", ("grouped", LEAF), ("collection", LEAF))),
    ("clustered", ("minutes", ("grouped", LEAF))),
]


def words(nesting):
    return [nesting[0], *(word for inner in nesting[1:] for word in words(inner))]


def named(nesting):
    return "-".join(words(nesting))


def build(nesting, leaf):
    inner = [build(each, leaf) for each in nesting[1:]]
    match nesting[0]:
        case "minutes":
            return se.Window(*inner, span="3m", step="1m")
        case "rows":
            return se.Window(*inner, span=12, step=4)
        case "grouped":
            return se.Grouped(*inner)
        case "clustered":
            return se.Clustered(*inner, buckets=16)
        case "collection":
            return se.Collection(**dict(zip("ab", inner, strict=False)))
    return leaf.make()


class Rows(dict):
    """The arguments of `update`, by name."""

    @property
    def count(self):
        return len(self["y_true"])

    def take(self, index):
        return Rows({name: column[index] for name, column in self.items()})


def draw_rows(nesting, leaf, seed, count, weighted=False):
    random = np.random.default_rng(seed)
    rows = Rows(zip(("y_true", "y_pred"), leaf.draw(random, count), strict=True))
    if weighted:
        rows["sample_weight"] = random.choice([0, 1e-6, 0.5, 1, 3, 1e3], count)
    if "grouped" in words(nesting):
        rows["group"] = random.choice(["north", "south", "east"], count)
    if "minutes" in words(nesting):
        # Out of order, with gaps, and often on the very edge of a step.
        minutes = random.choice([0, 1, 2, 3, 7, 8][random.integers(4) :], count)
        rows["time"] = NOW - 60.0 * minutes - random.choice([0, 0.001, 30, 60], count)
    if "clustered" in words(nesting):
        rows["unit"] = random.integers(5, size=count)
    return rows


def fed(accumulator, *batches):
    for batch in batches:
        accumulator.update(**batch)
    return accumulator


def counted(accumulator, *batch, **options):
    accumulator.update(*batch, **options)
    return accumulator


def uneven_batches(count, batches, seed=0):
    """Indices that cut `count` rows at random places."""
    return np.split(
        np.arange(count), np.sort(np.random.default_rng(seed).integers(count + 1, size=batches - 1))
    )


def figures(snapshot, path=()):
    """All that a snapshot says, as one flat dict."""
    if isinstance(snapshot, Mapping):
        return {k: v for key in snapshot for k, v in figures(snapshot[key], (*path, key)).items()}
    values = snapshot.to_dict(per_class=len(getattr(snapshot, "labels", ())) <= 10)
    return {(*path, name): value for name, value in values.items()}


def close(expected, tolerance=1e-12):
    return pytest.approx(expected, rel=tolerance, abs=tolerance, nan_ok=True)


def assert_alike(a, b, exact):
    """Assert that two accumulators have the same bytes or, unless `exact`, differ only by rounding."""
    if a.to_bytes() == b.to_bytes():
        assert a == b
    else:
        assert figures(a.compute()) == close(figures(b.compute()), 1e-7)
        assert not exact, "the metrics agree, but the bytes do not"


def refuses(accumulator, words, *batch, error=se.InputError, **options):
    """Assert that the batch is refused with a message that holds each of `words`, and changes nothing."""
    before = accumulator.to_bytes()
    with pytest.raises(error) as refusal:
        accumulator.update(*batch, **options)
    assert [word for word in words if word.lower() not in str(refusal.value).lower()] == [], str(
        refusal.value
    )
    assert accumulator.to_bytes() == before
