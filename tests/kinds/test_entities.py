"""`Entities` against seqeval, and against a direct reading of what each error means."""

import collections
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from seqeval import scheme as schemes
from seqeval.metrics import classification_report, f1_score
from seqeval.metrics.sequence_labeling import get_entities

import streameval as se
from tests.streams import NOW, TAGS, close, counted, refuses

LETTERS = {None: "BIES", "IOB2": "BI", "IOE2": "IE", "IOBES": "BIES", "BILOU": "BILU"}
ID2LABEL = dict(enumerate(TAGS))
TRUE = [["B-PER", "I-PER", "O", "B-LOC"], ["B-LOC"], [], ["O", "B-PER", "O"]]
PRED = [["B-PER", "O", "O", "B-LOC"], ["B-PER"], [], ["B-LOC", "O", "O"]]


def tags_of(scheme):
    return ["O"] + [letter + name for letter in LETTERS[scheme] for name in ("-PER", "-work-of-art", "")]


def spans(sequences, scheme):
    if scheme is None:
        return {(at, *span) for at, tags in enumerate(sequences) for span in get_entities(tags)}
    found = schemes.Entities(sequences, getattr(schemes, scheme)).entities
    return {(one.sent_id, one.tag, one.start, one.end - 1) for own in found for one in own}


def errors(true, pred):
    def overlapping(span, others):
        return [o for o in others if o[0] == span[0] and o[2] <= span[3] and span[2] <= o[3]]

    found = collections.Counter(f"invented/{span[1]}" for span in pred if not overlapping(span, true))
    for span in true - pred:
        near = overlapping(span, pred)
        error = "missed" if not near else "wrong_type" if near[0][2:] == span[2:] else "wrong_boundary"
        found[f"{error}/{span[1]}"] += 1
    return found


def sentences(count, seed=0, longest=12):
    """Ids, with errors that come in bursts, as a tagger's do."""
    random = np.random.default_rng(seed)
    lengths = random.integers(1, longest, count)
    true = random.choice(5, lengths.sum(), p=[0.6, 0.15, 0.1, 0.1, 0.05])
    is_wrong = random.random(len(true)) < np.repeat(random.choice([0.02, 0.6], count, p=[0.8, 0.2]), lengths)
    pred = np.where(is_wrong, random.integers(5, size=len(true)), true)
    return [[own.tolist() for own in np.split(ids, lengths.cumsum()[:-1])] for ids in (true, pred)]


def text(sequences):
    return [[TAGS[code] for code in own] for own in sequences]


def padded(sequences, fill):
    width = max(map(len, sequences))
    return np.array([own + [fill] * (width - len(own)) for own in sequences])


@pytest.mark.parametrize("scheme", LETTERS)
@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_any_tags_give_what_seqeval_does(scheme, data):
    tag = st.sampled_from(tags_of(scheme))
    pair = st.one_of(st.tuples(tag, tag), tag.map(lambda same: (same, same)))
    rows = data.draw(st.lists(st.lists(pair, max_size=9), min_size=1, max_size=5))
    true, pred = ([[both[side] for both in row] for row in rows] for side in (0, 1))
    declared = data.draw(st.sampled_from([None, tags_of(scheme)]))
    m = se.evaluate(se.Entities(declared, scheme=scheme), true, pred)

    expected = errors(spans(true, scheme), spans(pred, scheme))
    names = m.to_dict(["wrong_type", "wrong_boundary", "missed", "invented"], per_class=True)
    assert {name: value for name, value in names.items() if "/" in name and value} == expected
    if not spans(true, scheme):  # seqeval says 0 where nothing is known.
        assert m.support() == 0 and m.fp() == len(spans(pred, scheme))
        return
    strict = {"mode": "strict", "scheme": getattr(schemes, scheme)} if scheme else {}
    with warnings.catch_warnings(action="ignore"):
        report = classification_report(true, pred, output_dict=True, zero_division=0, **strict)
    assert declared or sorted(m.labels) == sorted(name for name in report if not name.endswith(" avg"))
    for name, row in report.items():
        which = {"average": name.removesuffix(" avg")} if name.endswith(" avg") else {"label": name}
        ours = [metric(**which, zero_division=0) for metric in (m.precision, m.recall, m.f1)]
        assert [*ours, m.support(**which)] == close(list(row.values()))


def test_the_errors_of_a_worked_example():
    m = se.evaluate(se.Entities(), TRUE, PRED)
    assert (m.labels, m.count) == (("LOC", "PER"), 3)
    assert (m.tp(), m.wrong_type(), m.wrong_boundary(), m.missed(), m.invented()) == (1, 1, 1, 1, 1)
    assert m.f1() == m["f1_micro"] == f1_score(TRUE, PRED) == 0.25
    assert all(word in str(m) and word in m.to_html() for word in ("3 sequences", "wrong boundary", "PER"))
    ratios = {name for name, declared in m.metrics().items() if declared.range == (0, 1)}
    assert ratios == {"precision", "recall", "f1", "jaccard", "fnr", "fbeta"}  # None reads true negatives.
    with pytest.raises(AttributeError, match="true negatives"):
        m.specificity(average="micro")


FORMS = {
    "tuples": lambda rows: tuple(map(tuple, rows)),
    "arrays": lambda rows: [np.array(own) for own in rows],
    "objects": lambda rows: pd.Series(rows).to_numpy(),
    "pandas": pd.Series,
    "pandas from arrow": lambda rows: pa.array(rows).to_pandas(),
    "pandas on arrow": lambda rows: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(rows))),
    "arrow": lambda rows: pa.array([rows[0], *rows])[1:],
    "chunks": lambda rows: pa.chunked_array([rows[:7], rows[7:]]),
    "polars": pl.Series,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_container_of_sequences(form):
    true, pred = sentences(300)
    for make, rows in (se.Entities, (text(true), text(pred))), (lambda: se.Entities(ID2LABEL), (true, pred)):
        assert counted(make(), *map(form, rows)).compute().f1() == close(f1_score(text(true), text(pred)))
    for rows in (text(true), text(pred)), (true, pred):
        flat = [[token for own in side for token in own] for side in rows]
        assert counted(se.ConfusionMatrix(), *map(form, rows)) == counted(se.ConfusionMatrix(), *flat)


def test_padded_ids_and_scores_give_what_lists_do():
    true, pred = sentences(300)
    expected = counted(se.Entities(ID2LABEL, ignore_index=-100), true, pred)
    truth, ids = padded(true, -100), padded(pred, 0)
    scores = np.eye(5, dtype=np.float32)[ids]
    scores[truth < 0] = np.nan
    for batch in (truth, ids), (truth.astype(np.int8), padded(pred, -100)), (truth, scores):
        assert counted(expected.empty_copy(), *batch) == expected
    assert counted(expected.empty_copy(), padded(true, 77), ids, mask=truth >= 0) == expected
    assert counted(expected.empty_copy(), true, [np.eye(5)[own] for own in pred]) == expected


def test_ignored_tokens_are_removed_first_and_no_entity_crosses_sequences():
    ner = se.Entities(ID2LABEL, ignore_index=-100)
    ner.update([[1, -100, 2], [2, 2, -100], [-100] * 3], [[1, 3, 2], [2, 2, 0], [1, 1, 1]])
    assert ner.compute().to_dict(["count", "tp", "fp", "fn"]) == {"count": 2, "tp": 2, "fp": 0, "fn": 0}
    for options, mask in ({"ignore_index": "X"}, None), ({}, [[1, 0, 1], [1]]):
        ner = se.Entities(**options)
        ner.update([["B-PER", "X", "I-PER"], ["O"]], [["B-PER", "B-ORG", "I-PER"], ["O"]], mask=mask)
        assert (ner.compute().f1(), ner.compute().labels) == (1, ("PER",))
    ner = counted(se.Entities(["PAD", *TAGS], ignore_index="PAD"), [["B-PER", "PAD"]], [["PAD", "B-LOC"]])
    assert ner.compute().to_dict(["missed", "fp"]) == {"missed": 1, "fp": 0}


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize("count", [200, 150_000])
def test_each_sequence_has_a_weight_a_mask_a_group_and_a_time(count):
    true, pred = sentences(count, longest=4)
    random, lengths = np.random.default_rng(1), list(map(len, true))
    extras = {
        "sample_weight": random.integers(4, size=count),
        "mask": random.random(count) < 0.8,
        "group": random.choice(["a", "b"], count),
        "time": NOW - 60.0 * random.integers(3, size=count),
    }
    members = se.Collection(entities=se.Entities(ID2LABEL), tokens=se.ConfusionMatrix(5))
    window = counted(se.Window(se.Grouped(members), span="3m", step="1m"), true, pred, **extras)
    m = window.compute(span="1m", end="latest")["a"]

    weight = extras["sample_weight"] * extras["mask"] * (extras["group"] == "a") * (extras["time"] == NOW)
    repeated = [[side[row] for row in np.repeat(range(count), weight)] for side in (text(true), text(pred))]
    assert m["entities"].f1() == close(f1_score(*repeated))
    cells = np.concatenate(true) * 5 + np.concatenate(pred)
    assert m["tokens"].matrix.ravel().tolist() == np.bincount(cells, weight.repeat(lengths), 25).tolist()


@pytest.mark.parametrize("unit", [None, np.arange(300) // 7])
def test_units_hold_whole_sequences(unit):
    true, pred = sentences(300)
    members = {
        "entities": se.Entities(ID2LABEL, ignore_index=-100),
        "tokens": se.ConfusionMatrix(5, ignore_index=-100),
    }
    ragged, square = (se.Clustered(se.Collection(**members)) for _ in range(2))
    for some in slice(100), slice(100, 300):
        ragged.update(true[some], pred[some], unit=None if unit is None else unit[some])
    square.update(padded(true, -100), padded(pred, 0), unit=unit)
    assert se.from_bytes(ragged.to_bytes()) == square
    assert ragged.compute()["entities/f1"] == close(f1_score(text(true), text(pred)))
    assert np.diff(ragged.compute().interval("entities/f1")) < 0.15


@pytest.mark.usefixtures("clock")
def test_a_series_reads_all_steps_at_once_as_it_reads_each():
    true, pred = map(text, sentences(300))
    window = counted(se.Window(se.Entities(), span="5m", step="1m"), true, pred, time=NOW - np.arange(300.0))
    names, series = ["f1_micro", "f1_macro", "recall/PER", "missed"], window.series()
    rows = [{name: row[name] for name in names} for row in series.to_rows(names)]
    assert rows == [close(step.to_dict(names)) for step in series]
    assert series.changes("f1_micro") == []


@pytest.mark.parametrize("name", ["f1_micro", "f1_macro", "recall/PER"])
def test_intervals_are_as_wide_as_samples_of_sequences_vary(name):
    true, pred = sentences(40_000)
    samples = se.evaluate(se.Grouped(se.Entities(ID2LABEL)), true, pred, group=np.arange(40_000) // 200)
    spread = 2 * 1.96 * np.std([m[name] for m in samples.values()])
    width = np.mean([np.diff(samples[key].interval(name)) for key in range(10)])
    assert 0.9 < width / spread < 1.5


@pytest.mark.parametrize(
    ("settings", "true", "pred", "words"),
    [
        ({}, ["B-PER", "O"], ["B-PER", "O"], ["y_true", "put a single sequence in a list"]),
        ({}, [["O"], ["O", "O"]], [["O"], ["O"]], ["y_pred, row 1", "length is 1"]),
        ({}, [["O"], ["O", "O"]], [["O", "O"], ["O"]], ["y_pred, row 0", "length is 2"]),
        ({}, [["O"], ["O"]], [["O"]], ["1 sequences", "y_true has 2"]),
        ({}, [["O"], None], [["O"], ["O"]], ["y_true, row 1", "not a sequence"]),
        ({}, [["O"], ["O", "PER"]], [["O"], ["O", "O"]], ["y_true, row 1 (at [1, 1])", "'PER' is not a tag"]),
        ({}, [["O", "O"]], [["O", None]], ["y_pred", "[0, 1]", "None is not a tag"]),
        ({}, [["U-PER"]], [["O"]], ['scheme="BILOU"']),
        ({"scheme": "IOB2"}, [["O"]], [["S-PER"]], ["y_pred", "not a tag of IOB2"]),
        ({}, [[0, 1]], [[0, 1]], ["pass labels=", "id2label"]),
        ({}, [["O"]], [[[0.5, 0.5]]], ["scores need labels="]),
        ({"labels": TAGS}, [[0, 1]], [[0, 1]], ["dict(enumerate(tags))"]),
        ({"labels": ID2LABEL}, [[0, -100]], [[0, 1]], ["ignore_index=-100"]),
        ({"labels": ID2LABEL}, [[0, 1]], [[0, 5]], ["y_pred", "5 is not among the labels"]),
        ({"labels": ID2LABEL}, [[0, 1]], np.zeros((1, 2, 4)), ["5 tags", "last axis"]),
        ({"labels": ID2LABEL}, [[0, 1]], np.array([[[0] * 5, [np.nan] * 5]]), ["[0, 1]", "NaN"]),
        ({"labels": ID2LABEL}, *[np.zeros((1, 1_000_001), int)] * 2, ["at most 1,000,000 tokens"]),
        ({"max_labels": 2}, [["B-a", "B-b"]], [["B-a", "B-c"]], ["limit of 2 labels"]),
    ],
)
def test_refusals(settings, true, pred, words):
    refuses(se.Entities(**settings), words, true, pred)


def test_weights_are_for_whole_sequences():
    refuses(se.Entities(), ["sample_weight"], TRUE, PRED, sample_weight=[[1] * len(own) for own in TRUE])
    refuses(se.Entities(), ["sample_weight"], [["O", "O"]], [["O", "O"]], sample_weight=[[1, 2]])
    refuses(se.Entities(), ["sample_weight, row 3"], TRUE, PRED, sample_weight=[1, 1, 1, -1])


@pytest.mark.parametrize("labels", [5, {0: "LABEL_0", 1: "LABEL_1"}, ["O"], ["O", "B-PER", "L-PER"]])
def test_labels_must_be_tags(labels):
    with pytest.raises(ValueError, match=r"not a tag|entity types"):
        se.Entities(labels)


def test_a_sequence_at_the_limit_may_be_all_entities():
    ids = np.ones((1, 1_000_000), int)
    m = se.from_bytes(counted(se.Entities(ID2LABEL), ids, 3 * ids).to_bytes()).compute()
    assert (m.count, m.wrong_type(), m.fp(), m.tp()) == (1, 1_000_000, 1_000_000, 0)
