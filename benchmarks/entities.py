"""Entities.

Whole jobs: a new accumulator, its updates, and the micro F1. As in CoNLL-2003, a sentence has about 14
tokens, a sixth of which are in entities, and about one entity in ten is wrong.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from seqeval.metrics import f1_score

import streameval as se
from benchmarks.harness import Contender, Race

TAGS = ["O", *(f"{letter}-{name}" for name in ("PER", "LOC", "ORG", "MISC") for letter in "BI")]


def _ids(tokens: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """True and predicted ids, and where each sentence ends."""
    random = np.random.default_rng(0)
    true = np.where(random.random(tokens) < 0.115, 1 + 2 * random.integers(4, size=tokens), 0)
    for _ in range(2):
        goes_on = np.flatnonzero((true[:-1] > 0) & (true[1:] == 0) & (random.random(tokens - 1) < 0.25))
        true[goes_on + 1] = (true[goes_on] + 1) // 2 * 2
    is_wrong = random.random(tokens) < np.where(true > 0, 0.06, 0.003)
    ends = random.integers(1, 29, tokens // 10).cumsum()
    return true, np.where(is_wrong, random.integers(9, size=tokens), true), ends[ends < tokens]


def _padded(sentences: list[np.ndarray], fill: int) -> np.ndarray:
    lengths = np.array(list(map(len, sentences)))
    table = np.full((len(sentences), lengths.max()), fill)
    table[np.arange(lengths.max()) < lengths[:, None]] = np.concatenate(sentences)
    return table


def _contenders(tokens: int, form: str, batch: int | None) -> list[Contender]:
    *flat, ends = _ids(tokens)
    sentences = [np.split(ids, ends) for ids in flat]
    true, pred = text = [[[TAGS[code] for code in own] for own in side] for side in sentences]
    settings = {}
    if form == "padded ids":
        true, pred = _padded(sentences[0], -100), _padded(sentences[1], 0)
        settings = {"labels": dict(enumerate(TAGS)), "ignore_index": -100}
    step = batch or len(true)
    batches = [
        (true[start : start + step], pred[start : start + step]) for start in range(0, len(true), step)
    ]

    def ours() -> float:
        entities = se.Entities(**settings)
        for own in batches:
            entities.update(*own)
        return entities.compute().f1(average="micro")

    return [Contender("streameval", ours), Contender("seqeval", partial(f1_score, *text))]


def workloads() -> Iterator[Race]:
    for form, target in ("lists of text", 15), ("padded ids", 200):
        yield Race(
            f"`Entities`, 1M tokens, {form}", partial(_contenders, 10**6, form, None), {"seqeval": target}
        )
    for form in "lists of text", "padded ids":
        name = f"`Entities`, 50,000 tokens in batches of 32 sentences, {form}"
        yield Race(name, partial(_contenders, 50_000, form, 32))
