"""Names in reports: short, never alike, and with their full text at hand."""

import re

import matplotlib.pyplot as plt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streameval as se
from streameval.reports import contents, html
from streameval.reports.names import distinct

NORTH, SOUTH = (f"warehouse/europe/central/{side}/dock/inbound/cold-storage" for side in ("north", "south"))

pieces = st.sampled_from(
    ["a" * 20, "b", "1", ", ", "None", "(missing)", "(empty)", "'", " ", "\n", "\\n", "…"]
)
parts = st.one_of(st.none(), st.integers(0, 2), st.lists(pieces, max_size=6).map("".join))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.one_of(parts, st.tuples(parts, parts)), unique=True, max_size=12))
def test_different_keys_never_look_alike(keys):
    names = distinct(keys)
    assert len({name.strip() for name in names}) == len({name.full for name in names}) == len(keys)
    assert all(name.isprintable() and len(name) <= 36 for name in names)


def test_a_shortened_name_shows_where_it_differs_even_from_one_that_is_not_shown():
    assert "north" in distinct([NORTH], among=[NORTH, SOUTH])[0]


def test_the_full_text_is_in_every_form_of_a_report():
    m = se.evaluate(se.ConfusionMatrix(), [NORTH, SOUTH], [SOUTH, SOUTH])
    assert NORTH in str(m) and f"<dd>{NORTH}</dd>" in m.to_html() and f'title="{SOUTH}"' in m.to_html()


def test_a_missing_group_is_not_the_one_named_none():
    m = se.evaluate(se.Grouped(se.ConfusionMatrix(2)), [1, 1, 1], [1, 0, 0], group=["None", None, None])
    rows = [line.split()[:3] for line in str(m).splitlines()]
    assert ["None", "1", "1.0000"] in rows and ["(missing)", "2", "0.0000"] in rows


def test_classes_and_groups_can_be_links():
    m = se.evaluate(se.Grouped(se.ConfusionMatrix()), ["<a>", "b"], ["b", "b"], group=[None, 7])
    page = html.render(contents.report(m, True), lambda name: f'?{name.kind}="{name.key}"')
    assert set(re.findall(r'<a href="\?(\w+)=&quot;(.*?)&quot;">(.*?)</a>', page)) == {
        ("class", "&lt;a&gt;", "&lt;a&gt;"),
        ("class", "b", "b"),
        ("group", "None", "(missing)"),
        ("group", "7", "7"),
    }


@pytest.mark.filterwarnings("error:Glyph")
def test_a_plot_finds_a_font_for_characters_that_the_usual_one_lacks():
    plt.switch_backend("agg")
    label = "\N{MATHEMATICAL BOLD SCRIPT CAPITAL A}"  # matplotlib has it, but not in DejaVu Sans.
    ax = se.ConfusionMatrix.from_counts([[1, 0], [0, 1]], [label, "b"]).compute().plot()
    ax.figure.canvas.draw()
    plt.close(ax.figure)
    assert len(ax.get_yticklabels()[0].get_fontfamily()) == 2
