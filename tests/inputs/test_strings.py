"""Long columns of text are coded by a kernel that reads bytes. It must tell apart what Python does."""

from collections import Counter

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streameval as se
from streameval.inputs.strings import from_objects
from tests.streams import counted

HOLDERS = {
    "list": list,
    "NumPy": np.array,
    "Arrow": lambda texts: pa.array(["skipped", *texts]).slice(1),
    "Polars": lambda texts: pl.concat(
        [pl.Series(["skipped", *texts[:9]]), pl.Series(texts[9:])], rechunk=False
    )[1:],
}


def assert_counted_like_python(hold, labels):
    truth, predicted = (
        [labels[at] for at in row] for row in np.random.default_rng(0).integers(len(labels), size=(2, 3000))
    )
    m = counted(se.ConfusionMatrix(), hold(truth), hold(predicted)).compute()
    found = {(m.labels[t], m.labels[p]): m.matrix[t, p] for t, p in zip(*m.matrix.nonzero(), strict=True)}
    assert found == Counter(zip(truth, predicted, strict=True))


@pytest.mark.parametrize("lengths", [range(4), range(31)], ids=["short", "long"])
@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
def test_texts_that_differ_in_any_one_place(hold, lengths):
    assert_counted_like_python(
        hold,
        ["a" * before + "b" + "a" * after for before in lengths for after in (0, 1, 8)]
        + ["a" * length for length in lengths],
    )


@pytest.mark.parametrize("hold", HOLDERS.values(), ids=HOLDERS)
@settings(max_examples=20)
@given(st.lists(st.text("aá\0ā🙂", max_size=20).map(lambda text: text.rstrip("\0")), min_size=1, max_size=30))
def test_any_texts(hold, labels):
    assert_counted_like_python(hold, labels)


def test_equal_texts_get_one_code_whatever_follows_them():
    texts = [text for number in range(1000) for text in ("nine long", str(number))]
    assert len(from_objects(texts).keys) == 1001
