"""`se.evaluate`."""

import pytest

import streameval as se


def test_it_takes_the_keywords_of_update_and_leaves_the_template_empty():
    template = se.Grouped(se.ConfusionMatrix(2))
    keywords = {"group": ["a", "a", "b", "b"], "sample_weight": [3, 1, 1, 1], "mask": [1, 1, 1, 0]}
    for _ in range(2):
        groups = se.evaluate(template, [0, 1, 1, 1], [0, 0, 1, 0], **keywords)
        assert (groups.count, groups["a"].accuracy(), groups["b"].accuracy()) == (3, 0.75, 1)
    assert template.is_empty


def test_earlier_counts_are_neither_added_nor_dropped():
    matrix = se.ConfusionMatrix(2)
    matrix.update(0, 0)
    with pytest.raises(ValueError, match="holds counts"):
        se.evaluate(matrix, [1], [1])
