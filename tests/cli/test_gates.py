"""Gates on values that binned scores leave uncertain."""

import json

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics as sk

import streameval as se
from tests.command import refusal, run
from tests.streams import counted

RANDOM = np.random.default_rng(0)
TRUTH = RANDOM.integers(0, 2, 3000)
SCORE = 1 / (1 + np.exp(-RANDOM.normal(TRUTH, 1)))
EXACT = {
    "roc_auc": sk.roc_auc_score(TRUTH, SCORE),
    "average_precision": sk.average_precision_score(TRUTH, SCORE),
    "ks": stats.ks_2samp(SCORE[TRUTH == 0], SCORE[TRUTH == 1]).statistic,
}
NESTINGS = [
    lambda curves: curves,
    lambda curves: se.Collection(scores=curves, matrix=se.ConfusionMatrix(threshold=0.5)),
    lambda curves: se.Window(se.Collection(scores=curves), span="1h", step="1m"),
]


def verdict(state, condition):
    result = run("show", state, f"--require '{condition}' --json")
    (found,) = json.loads(result.stdout)["gates"]
    assert result.exit_code == (not found["holds"])
    return found


@pytest.mark.parametrize("nesting", NESTINGS)
@pytest.mark.parametrize("name", EXACT)
def test_bounds_on_both_sides_of_the_limit_fail_either_way(name, nesting, tmp_path):
    state = tmp_path / "state"
    counted(nesting(se.Curves(max_bins=16)), TRUTH, SCORE).save(state)
    limit = EXACT[name] + 1e-6
    for comparison in ">=", "<=", ">", "<", "==":
        found = verdict(state, f"{name}{comparison}{limit}")
        assert not found["holds"]
        low, high = found["bounds"]
        assert low <= EXACT[name] <= high
    text = run("show", state, f"--require '{name}>={limit}'").stdout
    assert f"from {low} to {high}" in text and "max_bins=" in text
    assert verdict(state, f"{name}>={low}")["holds"] and verdict(state, f"{name}<={high}")["holds"]
    assert "bounds" not in verdict(state, f"{name}>{high}")


def test_a_users_metric_is_as_uncertain_as_what_it_reads(tmp_path, own_metrics):
    se.metric(se.Curves, direction="lower", name="misranked")(lambda m: 1 - m.roc_auc())
    counted(se.Curves(max_bins=16), TRUTH, SCORE).save(tmp_path / "state")
    low, high = verdict(tmp_path / "state", f"misranked<={1 - EXACT['roc_auc']}")["bounds"]
    assert low < 1 - EXACT["roc_auc"] < high


def test_more_bins_decide_it(tmp_path):
    file = tmp_path / "scores.csv"
    file.write_text("y,s\n" + "".join(f"{y},{s}\n" for y, s in zip(TRUTH, SCORE, strict=True)))
    command = "evaluate", file, f"--truth y --score s --require 'roc_auc>={EXACT['roc_auc'] - 1e-9}'"
    assert [run(*command, f"--max-bins {bins}").exit_code for bins in (16, 4096)] == [1, 0]


@pytest.mark.parametrize("average", ["macro", "weighted"])
@pytest.mark.parametrize("seed", range(5))
def test_the_bounds_of_ks_hold_the_exact_value(seed, average):
    random = np.random.default_rng(seed)
    truth = random.integers(0, 2, (500, 3))
    scores = random.normal(truth * random.normal(size=3), 1 + truth)
    exact = [stats.ks_2samp(s[t == 0], s[t == 1]).statistic for t, s in zip(truth.T, scores.T, strict=True)]
    m = counted(se.Curves(3, multilabel=True, scores="raw", max_bins=16), truth, scores).compute()
    low, high = m.bounds(f"ks_{average}")
    assert low <= np.average(exact, weights=truth.sum(0) if average == "weighted" else None) <= high < 1


def test_a_gate_on_groups_says_which_rows_it_judged(tmp_path):
    rows = "1,1,M\n" * 90 + "1,0,M\n" * 10 + "1,1,F\n" * 5 + "1,0,F\n" * 7 + "0,0,F\n"
    (file := tmp_path / "p.csv").write_text("y,p,sex\n" + rows)
    command = "evaluate", file, "--truth y --pred p --by sex"
    total = run(*command, "--require 'recall>=0.7'")
    assert total.exit_code == 0 and "recall>=0.7 on the total" in total.stdout

    each = run(*command, "--require-each 'recall>=0.7' --json")
    assert each.exit_code == 1
    assert json.loads(each.stdout)["gates"] == [
        {"require": "recall>=0.7", "value": 5 / 12, "holds": False, "scope": "in group 'F'"}
    ]
    passed = run(*command, "--require-each 'recall>=0.4' --require-each 'count>=13'")
    assert passed.exit_code == 0 and "in all 2 groups, and closest in group 'F'" in passed.stdout
    assert "FAILED  recall/0>=0 in group 'M'" in run(*command, "--require-each 'recall/0>=0'").stdout
    assert "--by" in refusal("evaluate", file, "--truth y --pred p --require-each 'recall>=0'")
    assert "recal" in refusal(*command, "--require-each 'recal>=0'")


def test_each_group_of_a_member_is_judged(tmp_path):
    both = se.Collection(all=se.Curves(), parts=se.Grouped(se.ConfusionMatrix(threshold=0.5)))
    both.update([1, 1, 1], [0.9, 0.9, 0.1], group=["a", "a", "b"])
    both.save(tmp_path / "state")
    result = run("show", tmp_path / "state", "--require-each 'recall>0.5'")
    assert result.exit_code == 1 and "FAILED  recall>0.5 in group 'b': it is 0.0" in result.stdout
