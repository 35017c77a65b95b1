"""What a notebook shows and completes."""

import collections
import re

import matplotlib.pyplot as plt
import numpy as np
import pytest
from IPython.core.completer import IPCompleter, provisionalcompleter

import streameval as se
from tests.streams import close, counted


def completions(subject, typed):
    completer = IPCompleter(namespace={"m": subject}, use_jedi=False)
    with provisionalcompleter():
        return {found.text for found in completer.completions(typed, len(typed))}


def test_tab_completes_what_can_be_looked_up():
    matrix = se.ConfusionMatrix(["cat", "dog"])
    m = se.evaluate(matrix, ["cat"], ["dog"])
    assert completions(m, 'm["f1') == {"f1_macro", "f1_micro", "f1_weighted", "f1/cat", "f1/dog"}
    assert completions(se.ConfusionMatrix(10**6).compute(), 'm["f1') == {
        "f1_macro",
        "f1_micro",
        "f1_weighted",
    }
    both = se.Collection(pets=matrix, top=se.TopK(2)).compute()
    assert {"pets", "pets/f1/cat"} <= completions(both, 'm["pe')
    groups = se.evaluate(se.Grouped(matrix), ["cat"] * 2, ["dog"] * 2, group=["fr", "de"])
    assert completions(groups, 'm["f') == {"fr"}


@pytest.mark.usefixtures("clock")
def test_an_accumulator_shows_its_count():
    assert re.fullmatch(r"TopK\(k=2.*\)", repr(se.TopK(2)))
    window = se.Window(se.Grouped(se.ConfusionMatrix(2)), span="1h", step="1m")
    assert repr(counted(window, [0, 1, 1], [0, 1, 0], group="a", sample_weight=5)).endswith(" count=3>")


def test_a_reliability_diagram_shows_the_rows_of_each_bin():
    scores = np.repeat([0.1, 0.6, 0.9], [2000, 500, 1])
    m = se.evaluate(se.Calibration(), scores > 0.5, scores)
    assert re.findall(r"\n(\S*) rows?</title>", m.to_html()) == ["2,000", "500", "1"]
    plt.switch_backend("agg")
    ax = m.plot()
    plt.close(ax.figure)
    assert [bar.get_height() / ax.patches[0].get_height() for bar in ax.patches] == close([1, 0.25, 0.0005])
    assert "up to 2,000" in ax.get_xlabel()


def test_the_page_of_a_vocabulary_has_its_commonest_mistakes_and_the_quick_interval():
    truth, guess = np.random.default_rng(0).zipf(1.1, (2, 100_000)) % 50_257
    m = se.evaluate(se.ConfusionMatrix(50_257), truth, guess)
    mistakes = collections.Counter(
        zip(truth[truth != guess].tolist(), guess[truth != guess].tolist(), strict=True)
    )
    expected = sorted(mistakes.items(), key=lambda item: (-item[1], item[0]))[:300]
    assert m.most_confused(300) == [(*pair, count) for pair, count in expected]
    page = m.to_html()
    assert f"{m.interval('accuracy').high:.4f}" in page and "call interval(" in page
    assert page.count("<small>95%:") == 1
