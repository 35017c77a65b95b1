"""Metrics that users define with `se.metric`."""

import math
import pickle

import numpy as np
import pytest
from prometheus_client import CollectorRegistry
from scipy import stats
from sklearn import metrics as sk

import streameval as se
from streameval.integrations.prometheus import Collector
from streameval.snapshots.short_names import checked_names, named_values
from tests.command import refusal, report, run, spawn
from tests.streams import close, counted

pytestmark = pytest.mark.usefixtures("own_metrics")
RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.integers(0, 4, 400)
PREDICTED = np.where(RANDOM.random(400) < 0.7, TRUTH, RANDOM.integers(0, 4, 400))
FLAG = RANDOM.integers(0, 2, 300)
SCORE = (RANDOM.random(300) * 0.7 + 0.3 * FLAG).round(2)


def foreground_dice(m):
    """The mean F1 of all but the background."""
    return m.select(exclude=[0]).f1(average="macro")


def dice(rows=slice(None)):
    return sk.f1_score(TRUTH[rows], PREDICTED[rows], labels=[1, 2, 3], average="macro")


def define(function, kind=se.ConfusionMatrix, **options):
    return se.metric(kind, **{"direction": "higher", **options})(function)


def clopper_pearson(hits, rows):
    return pytest.approx(tuple(stats.binomtest(hits, rows).proportion_ci()), abs=0.025)


def test_it_is_a_flat_name_through_any_nesting():
    define(foreground_dice)
    halves = np.arange(400) // 200
    nested = se.Window(se.Grouped(se.Collection(masks=se.ConfusionMatrix(4))), span="1h", step="1m")
    nested.update(TRUTH, PREDICTED, group=halves, time=np.full(400, 60))
    m, name = nested.compute(end="latest"), "masks/foreground_dice"
    by_half = [dice(halves == half) for half in (0, 1)]
    assert m.to_dict([name]) == close({name: dice()})
    assert name not in m.to_dict() and name in m.names(custom=True)
    assert [row[name] for row in m.to_rows([name])] == close(by_half)
    assert [row[name] for row in nested.series("occupied", end="latest").to_rows([name])] == close(by_half)
    assert m.worst(name, 1)[0].group == np.argmin(by_half)
    assert pickle.loads(pickle.dumps(m)).value(name) == close(dice())
    assert m.describe(name).summary == foreground_dice.__doc__
    assert named_values(m, ["foreground_dice"]) == close({"foreground_dice": dice()})
    assert checked_names(se.ConfusionMatrix().compute(), ["foreground_dice"]) == ["foreground_dice"]


def test_fbeta_and_cost_get_flat_names():
    costs = np.arange(16).reshape(4, 4) % 5
    define(lambda m, **which: m.fbeta(2, **which), name="f2", per_class=True)
    define(lambda m: m.cost(costs), name="price", direction="lower")
    m = counted(se.ConfusionMatrix(4), TRUTH, PREDICTED).compute()
    each = sk.fbeta_score(TRUTH, PREDICTED, beta=2, average=None)
    expected = {"f2_macro": each.mean(), "price": costs[TRUTH, PREDICTED].mean()}
    expected |= {f"f2/{label}": each[label] for label in range(4)}
    assert m.to_dict(["f2_macro", "price"], per_class=True) == close(expected)
    assert m.interval("f2/1") == pytest.approx(m.interval("fbeta", beta=2, label=1), abs=0.015)
    assert m.interval("price") == pytest.approx(m.interval("cost", matrix=costs), abs=0.04)


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(
    ("function", "hits", "rows"),
    [
        (lambda m: m.recall(label=2), 20, 20),
        (lambda m: m.precision(label=0), 30, 35),
        (lambda m: m.fp(label=0) / m.count, 5, 100),
        (lambda m: m.matrix[..., 2, 1] / m.support(label=2), 0, 20),
        (lambda m: m.normalized("true")[..., 1, 0], 5, 25),
        (lambda m: m.select([0, 1]).recall(average="micro"), 45, 60),
        (lambda m: m.recall(average=None)[..., 0], 30, 35),
        (lambda m: m.coverage(), 95, 100),
    ],
)
def test_the_interval_of_a_proportion_is_clopper_and_pearsons(function, hits, rows, vectorized):
    define(function, name="share", vectorized=vectorized, range=(0, 1))
    cells = {(0, 0): 30, (0, 1): 5, (1, 0): 5, (1, 1): 15, (1, 9): 5, (2, 2): 20, (3, 3): 20}
    truth, predicted = np.repeat(list(cells), list(cells.values()), axis=0).T
    m = counted(se.ConfusionMatrix(4, unknown="miss"), truth, predicted).compute()
    assert m["share"] == close(hits / rows)
    assert m.interval("share") == clopper_pearson(hits, rows)


def test_the_interval_of_one_perfect_class_among_many():
    define(lambda m: m.recall(label=37), name="share", vectorized=True)
    m = se.ConfusionMatrix.from_counts(20 * np.eye(100, dtype=int)).compute()
    assert m.interval("share") == clopper_pearson(20, 20)


def test_intervals_of_the_other_kinds_come_from_the_function_too():
    define(lambda m: 1 - m.accuracy(1), se.TopK, name="top1_error")
    m = counted(se.TopK(2), [0] * 30 + [1] * 10, np.tile([0.5, 0.3, 0.2], (40, 1))).compute()
    assert m.interval("top1_error") == clopper_pearson(10, 40)

    define(lambda m: m.recall(label=0), se.MultilabelConfusionMatrix, name="first_found")
    define(lambda m: 1 - m.exact_match(), se.MultilabelConfusionMatrix, name="any_wrong")
    tags = counted(se.MultilabelConfusionMatrix(2), [[1, 0]] * 40, [[1, 0]] * 30 + [[0, 0]] * 10).compute()
    assert tags.interval("first_found") == clopper_pearson(30, 40)
    assert tags.interval("any_wrong") == clopper_pearson(10, 40)


@pytest.mark.parametrize(
    ("empty", "rows"),
    [
        (se.ConfusionMatrix(2), ([0], [1])),
        (se.MultilabelConfusionMatrix(2), ([[0, 1]], [[1, 1]])),
        (se.TopK(1), ([0], [[0.4, 0.6]])),
    ],
)
def test_no_weight_gives_no_interval(empty, rows):
    define(lambda m: m.count, type(empty), name="size")
    for accumulator in empty, counted(empty.copy(), *rows, sample_weight=[0.0]):
        assert np.isnan(accumulator.compute().interval("size")).all()


def test_the_interval_covers_the_true_value():
    define(foreground_dice, vectorized=True)
    random = np.random.default_rng(1)
    chances = (3 * np.eye(10) + random.random((10, 10)) / 5) * np.linspace(3, 1, 10)[:, None]
    chances /= chances.sum()
    true = np.mean((2 * chances.diagonal() / (chances.sum(0) + chances.sum(1)))[1:])
    tables = random.multinomial(300, chances.ravel(), 200).reshape(-1, 10, 10)
    ends = [se.ConfusionMatrix.from_counts(table).compute().interval("foreground_dice") for table in tables]
    assert 0.93 <= np.mean([low <= true <= high for low, high in ends]) < 1


@pytest.mark.parametrize("kind", [se.Curves, se.Calibration])
def test_a_kind_that_cannot_resample_lends_no_other_metrics_interval(kind):
    define(lambda m: m.count / 2, kind, name="half")
    m = counted(kind(), FLAG, SCORE).compute()
    assert m["half"] == 150 and not m.describe("half").has_interval
    with pytest.raises(ValueError, match="no interval from rows alone"):
        m.interval("half")


@pytest.mark.parametrize("vectorized", [False, True])
def test_the_best_threshold(vectorized):
    define(lambda m: (3 * m.tp() - 2 * m.fp()) / m.count, name="profit", vectorized=vectorized)
    define(lambda m: m.tp() / (m.tp() + m.fp()), name="trust", vectorized=vectorized)
    alarms = [cut <= SCORE for cut in np.unique(SCORE)]
    profits = np.array([np.where(FLAG, 3, -2)[alarm].sum() / 300 for alarm in alarms])
    trusted = [FLAG[alarm].mean() >= 0.9 for alarm in alarms]
    curves = counted(se.Curves(), FLAG, SCORE).compute()
    assert curves.best("profit")["profit"] == close(profits.max())
    assert curves.best("profit", min_trust=0.9)["profit"] == close(profits[trusted].max())


def test_the_worst_groups_of_a_metric_that_may_be_negative():
    define(lambda m: m.tp() - 5 * m.fp(), name="profit")
    groups = se.Grouped(se.ConfusionMatrix(2))
    for name, false_alarms in ("a", 3), ("b", 12), ("c", 0), ("d", 6):
        groups.update([1] * 10 + [0] * false_alarms, [1] * (10 + false_alarms), group=name)
    assert [one[:2] for one in groups.compute().worst("profit")] == [
        ("b", -50),
        ("d", -20),
        ("a", -5),
        ("c", 10),
    ]


def test_a_name_is_replaced_and_belongs_to_one_kind():
    m = se.ConfusionMatrix(2).compute()
    for value in np.float32(1), np.int64(2):
        define(lambda m, value=value: value, name="mine")
        assert m["mine"] == value and type(m["mine"]) is type(value.item())
    assert "mine" not in se.MultilabelConfusionMatrix(2).compute()
    define(lambda m: m.tp() / m.count, name="mine")
    assert math.isnan(m["mine"])
    define(lambda m: m.recall(average=None), name="mine")
    with pytest.raises(TypeError, match="mine must return one number"):
        m["mine"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"name": name}, "built-in name") for name in ("f1", "f1_macro", "kappa_linear", "count", "group")),
        ({"name": "top3_accuracy", "kind": se.TopK}, "built-in name"),
        ({"name": "a/b"}, "ASCII letters"),
        ({"direction": "up"}, "direction must be"),
        ({"range": (1, 0)}, "range must be"),
        ({"per_class": True, "kind": se.TopK}, "no per-class"),
        ({"kind": se.Grouped}, "class of the accumulator"),
        ({"kind": se.ConfusionMatrix(2)}, "class of the accumulator"),
        ({"kind": foreground_dice}, "class of the accumulator"),
        ({"kind": None}, "say whose"),
    ],
)
def test_refusals(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        define(foreground_dice, **options)


def test_prometheus_exports_it_and_survives_it():
    define(foreground_dice)
    define(lambda m: m.matrix[9, 9], name="broken")
    define(lambda m: 7, name="rows")
    groups, registry = se.Grouped(se.ConfusionMatrix(4)), CollectorRegistry()
    groups.update(TRUTH, PREDICTED, group="all")
    registry.register(Collector(groups))

    def scraped(name, **labels):
        return registry.get_sample_value(f"streameval_{name}", {"name": "model", **labels})

    assert [scraped("foreground_dice"), scraped("group_foreground_dice", group="all")] == close([dice()] * 2)
    assert math.isnan(scraped("broken"))
    assert (scraped("rows"), scraped("metric_rows_value")) == (400, 7)


def test_a_gate_in_the_command(tmp_path):
    state, code = tmp_path / "state", tmp_path / "mine.py"
    counted(se.Collection(masks=se.ConfusionMatrix(4)), TRUTH, PREDICTED).save(state)
    assert "no metric is named" in refusal("show", state, "--require 'own_dice>=0.5'")
    code.write_text(
        "import streameval as se\n@se.metric(se.ConfusionMatrix, direction='higher')\n"
        "def own_dice(m):\n    return m.select(exclude=[0]).f1(average='macro')\n"
    )
    (verdict,) = report("show", state, "--require 'own_dice>=0.5' --metrics", code)["gates"]
    assert verdict["value"] == close(dice())
    assert run("show", state, "--require 'own_dice>=0.99' --metrics", code).exit_code == 1
    code.write_text("import nowhere")
    assert "nowhere" in run("show", state, "--metrics", code).stderr


def test_the_command_lets_a_metric_use_pandas_and_scipy(tmp_path):
    rows, code = tmp_path / "rows.csv", tmp_path / "mine.py"
    rows.write_text("y,p\n0,0\n0,1\n1,1\n")
    code.write_text(
        "import streameval as se\n@se.metric(se.ConfusionMatrix, interval=False)\ndef hits(m):\n"
        "    import pandas, scipy\n    return pandas.DataFrame(m.matrix).to_numpy().trace()\n"
    )
    done = spawn("evaluate", rows, "--truth y --pred p --require hits==2 --metrics", code)
    assert done.returncode == 0, done.stderr
