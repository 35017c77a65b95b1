"""A database of format 1 opens whole, and can be carried on. Its file is never made again."""

import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import streameval as se

GOLDEN = Path(__file__).parents[1] / "golden" / "join-1.db.z"
DAY, START = 86_400, 1_700_000_400
ROWS = np.arange(90)
# Thirty rows came on each of days 0, 2 and 3. It was last read on day 3.5, when the first had been deleted.
TIMES = START + np.repeat([0, 2, 3], 30) * DAY
SCORES, WEIGHTS = (ROWS * 37 % 100 / 100).astype(np.float32), 1 + ROWS % 3
GROUPS, TRUTH = np.array(["de", "fr"])[ROWS % 2], (ROWS % 5 < 2).astype(int)  # Only the 1s were sent.


@pytest.fixture
def golden(tmp_path, clock):
    clock.now = START + 3.5 * DAY
    (tmp_path / "golden.db").write_bytes(zlib.decompress(GOLDEN.read_bytes()))
    return tmp_path / "golden.db"


def check(counts, rows, truth=TRUTH):
    for group, snapshot in (groups := counts.compute()).items():
        own = rows & (group == GROUPS)
        expected = confusion_matrix(truth[own], SCORES[own] >= np.float32(0.7), sample_weight=WEIGHTS[own])
        assert snapshot.matrix.tolist() == expected.tolist()
    assert groups.count == rows.sum()


def test_the_golden_database(golden, clock):
    template = se.Window(se.Grouped(se.ConfusionMatrix(threshold=0.7)), span="30d", step="1d")
    with se.Join(template, golden, wait="1d", default=0, name="fraud") as join:
        assert join.status()[:7] == (30, 24, 35, 1, 0, 0, 1)
        check(join.read(), (ROWS < 60) & (ROWS != 44))  # That row's label was "yes".
        check(join.read(provisional=True), ((ROWS < 60) | (TRUTH == 1)) & (ROWS != 44))

        join.predictions(ROWS, SCORES, time=TIMES, group=GROUPS, sample_weight=WEIGHTS)
        join.labels([44, 47, 70], [0, 1, 0])
        corrected = TRUTH.copy()
        corrected[[47, 70]] = 1, 0
        for days in 1, 9:
            clock.now += days * DAY
            check(join.read(), ROWS >= 0, corrected)
        assert join.status()[:7] == (0, 38, 52, 0, 1, 30, 0)


def test_a_newer_format_is_refused(golden):
    with closing(sqlite3.connect(golden)) as connection, connection:
        connection.execute("UPDATE streameval_joins SET format = 2")
    with pytest.raises(se.StateError, match="upgrade streameval"):
        se.Join.open(golden, "fraud")
