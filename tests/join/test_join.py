"""What a join counts, and when. These tests run on SQLite here, and on PostgreSQL among the integrations."""

import uuid
from datetime import UTC, datetime

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, recall_score

import streameval as se
from streameval.join import arrivals, ledger

DAY = 86_400


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a few rows fill many blocks and transactions."""
    monkeypatch.setattr(ledger, "BLOCK_ROWS", 8)
    monkeypatch.setattr(arrivals, "MOST_ROWS", 40)


def matrix(join, **options):
    return join.read(**options).compute().matrix.tolist()


def counts(join):
    return {name: count for name, count in join.status()._asdict().items() if count and name != "until"}


def test_only_rows_that_are_old_enough_count(database, clock):
    """Frauds that were caught get their label at once, and those that were missed after 20 days."""
    random = np.random.default_rng(0)
    truth = random.random(6000) < 0.1
    flagged = random.random(6000) < np.where(truth, 0.5, 0.02)
    age = random.uniform(0, 60, 6000)
    known = truth & (flagged | (age > 20))
    template = se.Window(se.ConfusionMatrix(2), span="14d", step="1d")
    with se.Join(template, database, wait="30d", default=0) as join:
        join.predictions(np.arange(6000), flagged, time=clock.now - age * DAY)
        join.labels(np.flatnonzero(known), 1)
        settled, early = join.read(), join.read(provisional=True)
        assert join.status().until == datetime.fromtimestamp(clock.now - 30 * DAY, UTC)

    days = (clock.now - age * DAY) // DAY
    inside = (age >= 30) & (days > clock.now // DAY - 44)
    assert settled.compute().count == inside.sum()
    assert settled.compute().recall() == pytest.approx(recall_score(truth[inside], flagged[inside]))
    assert settled.series()[-1].start.timestamp() == (clock.now // DAY - 30) * DAY
    assert settled.copy().compute().count == se.from_bytes(settled.to_bytes()).compute().count == inside.sum()
    assert early.compute().recall() == 1.0


def test_provisional_counts_say_so_wherever_they_are_shown(database):
    template = se.Collection(
        recent=se.Window(se.Grouped(se.ConfusionMatrix(2)), span="2h", step="1h"), all=se.Curves()
    )
    with se.Join(template, database, wait="1d") as join:
        join.predictions(["a", "b"], [1, 0], group="fr")
        join.labels(["a"], [1])
        early, settled = join.read(provisional=True), join.read()
    for same in early, early.copy(), se.from_bytes(early.to_bytes()), template + early:
        now, steps = same.compute(), same.series()
        assert now.count == 1
        for part in now, now["all"], now["recent"]["fr"], now["recent"].total, steps[-1]:
            assert part.provisional and "provisional" in str(part)
        assert "provisional" in now.to_html() and "provisional" in str(steps) and "provisional" in repr(now)
    assert early.member("all").compute().provisional
    assert not early.empty_copy().compute().provisional
    assert settled.compute().count == 0 and "provisional" not in str(settled.compute())


def test_replays_count_once_and_corrections_replace(database, clock):
    with se.Join(se.ConfusionMatrix(2), database, wait="1h") as join:
        join.labels(["a", "b", "b"], [1, 1, 0])
        assert counts(join) == {"unmatched": 2}
        join.predictions(["a", "b", "c"], [1, 1, 0])
        clock.now += 3599
        join.predictions(["a", "b", "c"], [1, 1, 0])  # Without a time, they keep their own.
        assert matrix(join) == [[0, 0], [0, 0]] and counts(join) == {"waiting": 3}
        clock.now += 1
        assert matrix(join) == [[0, 1], [0, 1]] and counts(join) == {"labelled": 2, "unlabelled": 1}
        join.labels(["a", "b", "c"], [True, 1.0, 1])
        assert matrix(join) == [[0, 0], [1, 2]] and counts(join) == {"labelled": 3}
        join.predictions("a", 0)
        assert matrix(join) == [[0, 0], [2, 1]]
        join.predictions("a", 0, time=clock.now)
        assert matrix(join) == [[0, 0], [1, 1]] and counts(join) == {"waiting": 1, "labelled": 2}


def test_rows_are_deleted_and_their_counts_stay(database, clock):
    start = clock.now
    with se.Join(se.ConfusionMatrix(2), database, wait="1d", default=0) as join:
        join.predictions(["a", "b"], [1, 0], time=start - 400 * DAY)  # A backfill has `keep` for its labels.
        join.predictions(["c"], [1])
        join.labels(["lost"], [1])
        assert matrix(join) == [[1, 1], [0, 0]]
        clock.now += 1.99 * DAY
        join.labels(["a"], [1])
        assert matrix(join) == [[1, 1], [0, 1]]
        assert counts(join) == {"labelled": 1, "unlabelled": 2, "unmatched": 1}

        clock.now = start + 2.13 * DAY
        assert counts(join) == {"labelled": 1, "unlabelled": 2, "expired": 1}
        join.predictions(["a", "b", "c"], [1, 0, 1], time=[start - 400 * DAY, start - 400 * DAY, start])
        join.labels(["a"], [0])
        assert matrix(join) == matrix(join, provisional=True) == [[1, 1], [0, 1]]
        assert counts(join) == {"labelled": 1, "unlabelled": 2, "expired": 1, "too_late": 3, "unmatched": 1}


@pytest.mark.parametrize("default", [None, 0])
@pytest.mark.usefixtures("small_blocks")
def test_any_history_gives_what_its_final_table_does(database, clock, default):
    random, wait = np.random.default_rng(1), 1000
    predicted, actual, times = {}, {}, {}

    def expected(provisional):
        truth = {key: actual.get(key, default) for key in predicted if times[key] <= clock.now - wait}
        if provisional:
            truth |= {key: actual[key] for key in predicted if key in actual}
        pairs = [(label, predicted[key]) for key, label in truth.items() if label is not None]
        return (
            confusion_matrix(*zip(*pairs, strict=True), labels=range(3)).tolist() if pairs else [[0] * 3] * 3
        )

    with se.Join(se.ConfusionMatrix(3), database, wait=f"{wait}s", keep="4000s", default=default) as join:
        for turn in range(70):  # An id is in use for under 2,500 s, so none changes after it is deleted.
            ids = [str(key) for key in random.integers(10 * turn, 10 * turn + 200, random.integers(1, 90))]
            values = random.integers(3, size=len(ids)).tolist()
            if random.random() < 0.5:
                moments = (clock.now - random.integers(0, 1500, len(ids))).tolist()
                join.predictions(ids, values, time=moments)
                predicted |= zip(ids, values, strict=True)
                times |= zip(ids, moments, strict=True)
            else:
                for key, value in zip(ids, values, strict=True):
                    join.labels(key, value)
                actual |= zip(ids, values, strict=True)
                join.flush()
            clock.now += random.integers(60, 120)
            if random.random() < 0.4:
                provisional = random.random() < 0.4
                assert matrix(join, provisional=provisional) == expected(provisional), turn
        assert matrix(join, provisional=True) == expected(True)
        clock.now += 5000
        assert matrix(join) == matrix(join, provisional=True) == expected(False)
        status = join.status()
        assert status.labelled == len(predicted.keys() & actual) == len(predicted) - status.unlabelled
        assert status.expired == len(actual.keys() - predicted) and status.waiting == status.unmatched == 0


@pytest.mark.usefixtures("small_blocks")
def test_rows_that_change_during_a_read_are_counted_once(database, clock, monkeypatch):
    ids, old = np.arange(200), clock.now - 100
    with se.Join(se.ConfusionMatrix(2), database, wait="1s") as join, se.Join.open(database) as writer:
        join.predictions(ids, np.zeros(200, int), time=old)
        join.labels(ids, 0)
        join.read()
        join.labels(ids[::2], 1)
        pauses = iter(np.array_split(ids, 10))

        def write_meanwhile(seconds):
            clock.now += 0.01
            some = next(pauses, [])
            writer.predictions(some, np.ones(len(some), int), time=old)

        with monkeypatch.context() as patch:
            patch.setattr("time.sleep", write_meanwhile)
            assert np.sum(matrix(join), axis=1).tolist() == [100, 100]
        for some in pauses:
            writer.predictions(some, np.ones(len(some), int), time=old)
        assert matrix(join) == [[0, 100], [0, 100]]


@pytest.mark.usefixtures("small_blocks")
def test_a_read_counts_only_what_is_new(database, clock, monkeypatch):
    from streameval.join.counting import RowCounter

    counted, count = [], RowCounter.count
    monkeypatch.setattr(RowCounter, "count", lambda *given: counted.extend(given[1]) or count(*given))

    def cost(**options):
        counted.clear()
        join.read(**options)
        return len(counted)

    with se.Join(se.ConfusionMatrix(2), database, wait="1h", default=0) as join:
        join.predictions(range(100), [1] * 100, time=clock.now - DAY)
        join.predictions(range(100, 200), [1] * 100)
        assert (cost(), cost()) == (100, 0)
        join.labels(range(50), 0)  # They confirm the default.
        assert cost() == 0
        join.labels([7], [1])
        assert cost() == ledger.BLOCK_ROWS
        cost(provisional=True)
        join.labels([150, 160], 1)
        assert (cost(provisional=True), cost(provisional=True)) == (2, 0)


def test_a_bad_label_blocks_no_other(database, clock):
    with se.Join(se.ConfusionMatrix(["cat", "dog"]), database, wait="1h", default="cat") as join:
        join.predictions(range(8), ["dog"] * 8)
        join.labels(range(7), ["dog", "cow", None, 1, 0.5, {"a": 1}, ["dog", "cat"]])
        assert join.status().refused == 6  # At once, and not an hour later.
        clock.now += 3600
        assert matrix(join) == [[0, 1], [0, 1]]
        assert counts(join) == {"labelled": 1, "unlabelled": 1, "refused": 6}
        assert join.refused()["1"].startswith("y_true: 'cow' is not among the labels")
        join.labels([0, 1], ["cow", "dog"])
        assert matrix(join) == [[0, 1], [0, 1]] and sorted(join.refused(3)) == ["0", "2", "3"]
        clock.now += DAY
        assert counts(join) == {"labelled": 1, "unlabelled": 1, "refused": 6} and not join.refused()


def test_writers_whose_keys_cannot_be_mixed_do_not_stop_the_reads(database, clock):
    template, old = se.Grouped(se.ConfusionMatrix(), max_groups=2), clock.now - DAY
    for ids, label, group in (
        (["a"], 1, None),
        (["b"], 1, "fr"),
        (["c"], 1, 7),
        (["d"], "x", "fr"),
        (["e"], 1, "de"),
    ):
        with se.Join(template, database, wait="1h") as join:
            join.predictions(ids, [label], group=group, time=old)
            join.labels(ids, label)
            groups = join.read().compute()
            refused = join.refused()
        clock.now += 500
    assert list(groups) == ["de", "fr", None] and groups.count == 3
    assert list(refused) == ["c", "d"] and "text cannot be mixed with numbers" in refused["c"]


def test_ids_keys_and_names_stay_text(database, clock):
    ids = [
        "007",
        "7",
        "7.0",
        "'); DROP TABLE streameval_joins; --",
        "%s %b ?",
        '{"a",b}\\',
        "é😀",
        "NULL",
        "",
        " ",
    ]
    name = "x'; -- %s?"
    with se.Join(se.Grouped(se.ConfusionMatrix(2)), database, wait="1s", name=name) as join:
        join.predictions(ids, [1] * len(ids), group=ids, time=clock.now - 5)
        join.labels([key for key in ids if key != "7"], 1)
        join.labels(7, 0)
        groups = join.read().compute()
        assert {key: groups[key].accuracy() for key in groups} == {key: key != "7" for key in ids}
        key = uuid.uuid4()
        join.predictions([key, "😀" * 500], [1, 1], group="\0")
        join.labels(np.array([str(key)]), [1])
        assert join.read(provisional=True).compute()["\0"].count == 1
    assert se.Join.names(database) == [name]


def test_joins_share_a_database_and_keep_their_settings(database, clock):
    with (
        se.Join(se.ConfusionMatrix(2), database, wait="1s", default=0, name="a") as first,
        se.Join(se.ConfusionMatrix(3), database, wait="1s", default=0, name="b") as second,
    ):
        first.predictions([1], [1], time=clock.now - 5)
        assert (first.read().compute().count, second.read().compute().count) == (1, 0)
    with se.Join.open(database, "a") as again:
        assert matrix(again) == [[0, 1], [0, 0]]
    with pytest.raises(ValueError, match="closed"):
        again.predictions("x", 1)
    with pytest.raises(KeyError, match="no join named 'c'"):
        se.Join.open(database, "c")
    for template, settings, message in [
        (se.ConfusionMatrix(3), {"wait": "1s", "default": 0}, "labels differs, 2 and 3"),
        (se.ConfusionMatrix(2), {"wait": "2s", "default": 0}, "wait differs, 1s and 2s"),
        (se.ConfusionMatrix(2), {"wait": "1s"}, "default differs, 0 and None"),
    ]:
        with pytest.raises(ValueError, match=message):
            se.Join(template, database, name="a", **settings)
