"""Files as people save them: the same result as a clean one, or a message that says why not."""

import gzip
import json
from datetime import UTC, datetime

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streameval as se
from streameval.cli.files import lines
from tests.command import refusal, report, run, spawn

CLEAN = """\
truth,pred,score,weight,when,note
cat,cat,0.9,1200.5,2024-03-01 10:00:00,a
dog,cat,0.625,2,2024-03-02 00:00:00,b
dog,dog,0.125,3,2024-03-14 13:30:00,c
cat,dog,0.25,1,2024-03-15 08:00:00,d
"""
HEADER, *ROWS = CLEAN.splitlines(keepends=True)
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
RECORDS = [dict(zip(HEADER.strip().split(","), row.strip().split(","), strict=True)) for row in ROWS]
TYPED = [record | {key: json.loads(record[key]) for key in ("score", "weight")} for record in RECORDS]
PRED = "--truth truth --pred pred"
TIMED = f"{PRED} --time when --step 1h"


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def write(tmp_path):
    def write(content, name="p.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.fixture
def state(tmp_path):
    def state(*parts):
        report("evaluate", *parts, "--save", tmp_path / "out.state")
        return se.load(tmp_path / "out.state")

    return state


def cells(accumulator):
    counts = accumulator.compute()
    pairs = zip(*counts.matrix.nonzero(), strict=True)
    return {(counts.labels[t], counts.labels[p]): counts.matrix[t, p] for t, p in pairs}


SAME = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled line ends": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN.strip(),
    "byte-order mark": "\ufeff" + CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1200,5", "1.200,5"),
    "thousands spaces": EUROPEAN.replace("1200,5", "1\u00a0200,5"),
    "thousands commas": CLEAN.replace("1200.5", '"1,200.5"'),
    "exponents": CLEAN.replace("0.125", "1.25E-01"),
    "titles": 'sep=,\n"Run 7, the truth\n\nModel,v2,a,b,c,d,e,f\n' + CLEAN,
    "header case": HEADER.upper().replace(",", " , ") + "".join(ROWS),
    "header on two lines": CLEAN.replace("note", '"long\nnote"'),
    "empty rows": HEADER + "\n".join(ROWS) + "   \n,,,,,\n\n",
    "rows of separators": CLEAN + ",,,,,\n",
    "spaces": CLEAN.replace(",", " , "),
    "space before quotes": CLEAN.replace(",cat,", ', "cat",'),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "spare separator": HEADER + "".join(ROWS).replace("\n", ",\n"),
    "line break in a field": CLEAN.replace(",b\n", ',"b\ndog,dog,0.5,1,2024-03-02,""x"""\n'),
    "inch mark": CLEAN.replace(",b\n", ',5" disk\n'),
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": json_lines(TYPED),
    "json lines, numbers as text": json_lines(RECORDS),
    "json lines, mixed": "\ufeff" + json_lines(TYPED[:2]) + "\r\n" + json_lines(RECORDS[2:]),
    "json lines, key case": json_lines(TYPED).replace("truth", "Truth", 2),
    "json array": json.dumps(TYPED),
    "json array, indented": json.dumps(RECORDS, indent=2),
    "identical columns": "".join(f"{line.split(',')[0]},{line}" for line in CLEAN.splitlines(keepends=True)),
    "write.table": '"truth" "pred" "score" "weight"\n'
    + "".join('"{}" "{}" "{}" {} {}\n'.format(n, *row.split(",")) for n, row in enumerate(ROWS, 1)),
    "tabs and a stray quote": CLEAN.replace(",b\n", ',"b\n').replace(",", "\t"),
    "json lines, gzip": gzip.compress(json_lines(TYPED).encode()),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_variants_give_the_same_counts(content, write, state):
    path = write(content)
    pairs = {("cat", "cat"): 1, ("dog", "cat"): 1, ("dog", "dog"): 1, ("cat", "dog"): 1}
    assert cells(state(path, PRED)) == pairs
    scored = report("evaluate", path, "--truth truth --score score --pos-label cat --weight weight")
    brier = (1200.5 * 0.1**2 + 2 * 0.625**2 + 3 * 0.125**2 + 0.75**2) / 1206.5
    assert scored["metrics"]["calibration/brier"] == pytest.approx(brier, rel=1e-12)


def test_parquet_of_any_column_types(tmp_path, state):
    truth = pd.Categorical(["b", "a", "b"], categories=["unused", "UNUSED", "b", "a"])
    times = pd.to_datetime(["2024-03-01 01:00"] * 3).tz_localize("Europe/Paris")
    frame = pd.DataFrame({"Truth": truth, "pred": ["b", "b", "b"], "when": times})
    frame.assign(flag=[True, False, True], whole=[1.0, 1.0, 2.0]).to_parquet(path := tmp_path / "p")
    assert cells(state(path, PRED)) == {("a", "b"): 1, ("b", "b"): 2}
    assert cells(state(path, "--truth flag --pred whole")) == {(0, 1): 1, (1, 1): 1, (1, 2): 1}
    assert report("evaluate", path, TIMED)["start"] == "2024-03-01T00:00:00+00:00"

    pl.DataFrame({"truth": ["a", "a", None], "pred": ["a", "b", "a"], "all": [[1]] * 3}).write_parquet(path)
    assert "row 3, column 'truth': the value is empty" in refusal("evaluate", path, PRED)
    assert cells(state(path, PRED, "--skip-empty")) == {("a", "a"): 1, ("a", "b"): 1}
    assert "not a single value" in refusal("evaluate", path, "--truth truth --pred all")


def test_float32_scores_meet_the_threshold_as_numpy_does(tmp_path):
    pq.write_table(pa.table({"y": [1, 0], "p": pa.array([0.7, 0.1], pa.float32())}), tmp_path / "p")
    result = report("evaluate", tmp_path / "p", "--truth y --score p --threshold 0.7")
    assert result["metrics"]["confusion/accuracy"] == 1


@pytest.mark.parametrize("block", range(12, 44))
def test_a_quoted_field_may_cross_blocks(block, write, state, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", block)
    text = "truth,pred,note\n" + 'a,a,x\nb,a,"one\nc,c,two\nc,c,three"\n' * 9 + '"a",a,"x, y"\n'
    assert cells(state(write(text), PRED)) == {("a", "a"): 10, ("b", "a"): 9}
    assert "row 39," in refusal("evaluate", write(text + "a,,x\n"), PRED)


LABELS = {
    "numbers": ("1,1.0\nTRUE,1e+00\nfalse,0.00\n-1,+1\n", "", {(1, 1): 2, (0, 0): 1, (-1, 1): 1}),
    "text": ("007,7\nNA,None\ncat,NA\n", "", {("007", "7"): 1, ("NA", "None"): 1, ("cat", "NA"): 1}),
    "full-width digits": ("１２,12\n", "", {(12, 12): 1}),
    "codes": ("007,7\n010,010\n", "", {("007", "7"): 1, ("010", "010"): 1}),
    "long ids": (f"{2**62},{2**62 + 1}\n", "", {(2**62, 2**62 + 1): 1}),
    "accents": ("caf\u00e9,cafe\u0301\n", "", {("café", "café"): 1}),
    "case joined": ("Cat,CAT\n", "--ignore-case", {("cat", "cat"): 1}),
    "case joined as declared": ("cat,CAT\n", "--ignore-case --labels Cat,Dog", {("Cat", "Cat"): 1}),
    "case declared": ("a,A\n", "--labels a,A", {("a", "A"): 1}),
    "comma declared": ('"a,b",c\n', """--labels '"a,b",c'""", {("a,b", "c"): 1}),
    "as text": ("1,1.0\n2.5,NA\n", "--as-text truth", {("1", "1.0"): 1, ("2.5", "NA"): 1}),
    "missing numbers skipped": ("1,1\nNA,1\n0,nan\nTotal,\n", "--skip-empty", {(1, 1): 1}),
}


@pytest.mark.parametrize(("rows", "options", "expected"), LABELS.values(), ids=LABELS)
def test_labels(rows, options, expected, write, state):
    assert cells(state(write("truth,pred\n" + rows), PRED, options)) == expected


def test_spellings_that_meet_after_a_million_rows(write, state):
    million = "truth,pred\n" + "1,1\n" * 1_000_000
    assert cells(state(write(million + "1.0,TRUE\n"), PRED)) == {(1, 1): 1_000_001}
    typed = json_lines([{"truth": 1, "pred": 1}]) * 150_000 + json_lines([{"truth": 1.0, "pred": True}])
    assert cells(state(write(typed), PRED)) == {(1, 1): 150_001}

    path = write(million + "cat,NA\n" * 20_000)
    assert cells(state(path, PRED)) == {("1", "1"): 1_000_000, ("cat", "NA"): 20_000}
    assert "row 1,000,002, column 'truth': 'cat' is no number" in run("evaluate", path, PRED).stdout
    piped = spawn("evaluate -", PRED, input=path.read_bytes())
    assert piped.returncode == 2
    assert b"standard input, row 1,000,002" in piped.stderr
    assert b"--as-text" in piped.stderr


def test_group_keys(write):
    path = write("truth,pred,n,code\na,a,1,007\na,b,1.0,7\nb,b,,7\nb,b,10,NA\n")

    def groups(by):
        return [(group["key"], group["count"]) for group in report("evaluate", path, PRED, by)["groups"]]

    assert dict(groups("--by n")) == {1: 2, 10: 1, None: 1}
    assert dict(groups("--by code")) == {"007": 1, "7": 2, "NA": 1}
    assert ([1, "007"], 1) in groups("--by n --by code")
    assert dict(groups("--by truth")) == {"a": 2, "b": 2}


SCORED = "--truth truth --score score --pos-label cat"
WEIGHED = f"{PRED} --weight weight"
REFUSED = {
    "wrong column": (
        "Title\n" + CLEAN,
        "--truth label --pred pred",
        "no column 'label'",
        "'score', 'weight'",
    ),
    "wrong key": (json_lines(TYPED), "--truth label --pred pred", "no column 'label'", "'score', 'weight'"),
    "column twice": ("truth,pred,pred\na,a,b\n", PRED, "more than one column 'pred'"),
    "empty file": ("", PRED, "is empty"),
    "empty truth": (
        "Title\n\n" + CLEAN.replace("dog,dog", ",dog"),
        PRED,
        "row 6, column 'truth'",
        "--skip-empty",
    ),
    "empty pair": (CLEAN.replace("dog,dog", ","), PRED, "row 4, column 'truth'", "--skip-empty"),
    "empty score": (CLEAN.replace("0.625", ""), SCORED, "row 3, column 'score'", "--skip-empty"),
    "nan score": (CLEAN.replace("0.625", "NaN"), SCORED, "row 3, column 'score'", "--skip-empty"),
    "missing key": (json_lines([{"pred": "a"}, *TYPED]), PRED, "row 1, column 'truth'", "--skip-empty"),
    "missing number": ("truth,pred\n1,1\n0,NA\n", PRED, "row 3, column 'pred'", "--skip-empty"),
    "case": (CLEAN.replace("dog,dog", "dog,Dog"), PRED, "row 4", "'Dog' and 'dog'", "--ignore-case"),
    "full stop": (CLEAN.replace("dog,dog", "dog,dog."), PRED, "row 4", "'dog.' and 'dog'", "--labels"),
    "undeclared": (CLEAN, f"{PRED} --labels cat,bird", "row 3, column 'truth'", "'dog'"),
    "scores as labels": ("truth,pred\n1,1\n0,0.25\n", PRED, "row 3, column 'pred'", "--score"),
    "numbers against names": ("truth,pred\n1,cat\n0,dog\n", PRED, "row 2", "'truth' holds numbers"),
    "total row": ("truth,pred\n1,1\n0,1\nTotal,2\n", PRED, "row 4", "'Total'", "--as-text"),
    "one number, two texts": ("truth,pred\n1,1.0\nx,y\n", PRED, "'1.0' and '1'", "'x' in row 3"),
    "header again": (CLEAN + CLEAN, PRED, "row 6", "repeats the header"),
    "third label": (CLEAN.replace("dog,dog", "bird,dog"), SCORED, "row 4", "'bird'"),
    "not a number": (CLEAN.replace("0.625", "#DIV/0!"), SCORED, "row 3, column 'score'", "'#DIV/0!'"),
    "not a probability": ("\n" + CLEAN.replace("0.625", "4.5"), SCORED, "row 4, column 'score'", "--logits"),
    "negative weight": (CLEAN.replace(",3,", ",-3,"), WEIGHED, "row 4, column 'weight'", "-3"),
    "thousands or decimals": (CLEAN.replace("1200.5", '"1,200"'), WEIGHED, "row 2", "--decimal"),
    "points and semicolons": (EUROPEAN.replace("1200,5", "1.200"), WEIGHED, "row 2", "--decimal"),
    "two decimal marks": (EUROPEAN.replace("0,25", "0.25"), SCORED, "row 5", "decimal mark is ','"),
    "long row": (CLEAN.replace("0.625", "0,625"), PRED, "row 3", "has 6 fields", "has 7"),
    "short row": (CLEAN + "cat,c", PRED, "row 6", "has 2"),
    "open quote": (CLEAN.replace(",b\n", ',"b\n'), PRED, "row 3", "quote"),
    "open quote at the end": (CLEAN.replace(",d\n", ',"d\n'), PRED, "row 5", "quote"),
    "stray quotes": (CLEAN.replace(",b\n", ',"b\n').replace(",d\n", ',"d\n'), PRED, "row 3", "quote"),
    "not utf-8": (CLEAN.replace(",c\n", ",é\n").encode("cp1252"), PRED, "row 4", "--encoding"),
    "utf-16": (CLEAN.encode("utf-16"), PRED, "row 1", "--encoding"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-12], PRED, "cannot be read"),
    "cut parquet": (b"PAR1" + bytes(50), PRED, "cannot be read"),
    "workbook": (b"PK\x03\x04" + bytes(50), PRED, "save it as CSV"),
    "cut json": (json_lines(TYPED)[:-9], PRED, "row 4", "JSON object"),
    "cut json array": (json.dumps(TYPED, indent=1)[:-9], PRED, "not valid JSON"),
    "json list value": (json_lines([{"truth": "a", "pred": ["a"]}] * 2), PRED, "row 1", "not a single value"),
    "day or month": ("truth,pred,when\na,a,01/02/2024\n", TIMED, "row 2", "--time-format '%d/%m/%Y'"),
    "day and month": ("truth,pred,when\na,a,13/02/2024\na,a,02/13/2024\n", TIMED, "row 3", "--time-format"),
    "no such day": (CLEAN.replace("03-14", "02-31"), TIMED, "row 4, column 'when'"),
    "date as a number": ("truth,pred,when\na,a,20240131\n", TIMED, "row 2", "--time-format"),
    "future": (CLEAN.replace("2024-03-14", "2224-03-14"), TIMED, "row 4, column 'when'", "future"),
}


@pytest.mark.parametrize("case", REFUSED.values(), ids=REFUSED)
def test_refusals_name_the_file_the_row_and_the_cause(case, write, tmp_path):
    content, options, *expected = case
    line = refusal("evaluate", write(content), options, "--save", tmp_path / "out")
    assert [text for text in ["p.csv", *expected] if text not in line] == [], line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings(encoding, write, state):
    path = write("truth,pred\r\ncafé,thé\r\n".encode(encoding))
    assert cells(state(path, PRED, "--encoding", encoding)) == {("café", "thé"): 1}


@pytest.mark.parametrize(("mark", "weight"), [(".", 1200), (",", 1.2)])
def test_decimal_settles_a_doubtful_number(mark, weight, write, state):
    path = write("truth;pred;weight\na;a;1,200\n")
    assert cells(state(path, WEIGHED, "--decimal", mark)) == {("a", "a"): weight}


def test_a_point_is_decimal_beside_commas(write, state):
    assert cells(state(write("truth, pred, weight\na, a, 1.125 \n"), WEIGHED)) == {("a", "a"): 1.125}


def test_an_endless_line_is_refused(write, monkeypatch):
    monkeypatch.setattr(lines, "BLOCK", 100)
    monkeypatch.setattr(lines, "LONGEST_ROW", 100)
    assert "one row per line" in refusal("evaluate", write(CLEAN.replace("\n", " " * 100)), PRED)


TIMES = [
    (["2024-02-01T13:00:00Z", "2024-02-13T10:00:00+02:00"], ""),
    (["2024-02-01 13:00", "2024-02-13T08:00:00.5Z"], ""),
    (["2024-02-01 13:00:00 UTC", "2024-02-13 08:00:00 UTC"], ""),
    (["01/02/2024 13:00", "13/02/2024 08:00:00"], ""),
    (["2/1/2024 1:00 PM", "2/13/2024 8:00 AM"], ""),
    (["01.02.2024 13:00", "13.02.2024 08:00"], ""),
    (["1 Feb 2024 13:00", "13 Feb 2024 08:00"], ""),
    (["01/02/24 13", "13/02/24 08"], "--time-format '%d/%m/%y %H'"),
    (["2024020113", "2024021308"], "--time-format %Y%m%d%H"),
    (["1706792400", "1707811200.25"], ""),
    (["1706792400000", "1707811200000"], "--time-format ms"),
    (["45323.5416666667", "45335.3333333333"], "--time-format excel"),
]


@pytest.mark.parametrize(("times", "options"), TIMES)
def test_times(times, options, write):
    path = write("truth,pred,when\n" + "".join(f"a,a,{time}\n" for time in times))
    starts = [
        datetime.fromisoformat(step["start"]) for step in report("evaluate", path, TIMED, options)["series"]
    ]
    assert starts == [datetime(2024, 2, 1, 13, tzinfo=UTC), datetime(2024, 2, 13, 8, tzinfo=UTC)]


def test_skipped_rows_are_counted_in_every_report(write, tmp_path):
    path = write(CLEAN.replace("0.625", "").replace("dog,dog", " ,dog") + "\n,,,,,\n")
    result = report("evaluate", path, SCORED, "--skip-empty --labels dog,cat --html", tmp_path / "r.html")
    assert (result["count"], result["skipped"]) == (2, 2)
    assert "skipped for an empty value: 2" in (tmp_path / "r.html").read_text(encoding="utf-8")
    assert "skipped for an empty value: 1" in run("evaluate", path, PRED, "--skip-empty").stdout


@pytest.mark.parametrize("name", ["decimal commas", "gzip", "json lines"])
def test_standard_input(name):
    content = SAME[name]
    result = spawn(
        "evaluate -", SCORED, "--json", input=content.encode() if isinstance(content, str) else content
    )
    assert json.loads(result.stdout)["metrics"]["curves/roc_auc"] == 0.75
