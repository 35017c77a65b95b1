"""The forms in which people publish predictions, against published values and scikit-learn."""

import io
import json
import os
import uuid
import zipfile

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics
from sklearn.preprocessing import MultiLabelBinarizer

import streameval as se
from streameval.cli import counting
from streameval.cli.files import lines
from tests.command import refusal, report, run, spawn

RANDOM = np.random.default_rng(0)
NAMES = np.array(["bird", "cat", "dog"])
TRUTH = RANDOM.integers(3, size=200)
SCORES = RANDOM.dirichlet([1, 1, 1], 200) / 2 + np.eye(3)[TRUTH] * RANDOM.random((200, 1)) / 2
SCORES /= SCORES.sum(axis=1, keepdims=True)
GUESS = SCORES.argmax(axis=1)
ACCURACY, LOG_LOSS = metrics.accuracy_score(TRUTH, GUESS), metrics.log_loss(TRUTH, SCORES)
FRAME = pd.DataFrame({"id": range(200), "y": NAMES[TRUTH], "p": NAMES[GUESS], "part": np.arange(200) % 2})


@pytest.fixture(autouse=True)
def small_blocks_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(lines, "BLOCK", 700)


def write(name, text):
    with open(name, "w", encoding="utf-8") as file:
        file.write(text)


def write_lines(name, records):
    write(name, "".join(json.dumps(record) + "\n" for record in records))


def values(*parts):
    return report("evaluate", *parts)["metrics"]


def test_files_as_published(data):
    folder = data / "as-published"
    housing = values(
        folder / "california_housing_analysis.csv",
        "--truth-file",
        folder / "california_housing_analysis_gt.csv",
        "--on id --truth clf_target --score y_pred_proba",
    )
    assert housing["curves/roc_auc"] == pytest.approx(0.840246, abs=5e-7)
    mnist = values(
        folder / "mnist_test_set_pyx.npy", "--truth-file", folder / "mnist_test_set_original_labels.npy"
    )
    assert mnist["confusion/accuracy"] == 0.9913
    assert mnist["calibration/log_loss"] == pytest.approx(0.030282, abs=5e-7)
    snacks = values(
        folder / "snacks.csv", "--truth true_label --pred pred_label --confidence confidence --bins 10"
    )
    assert snacks["calibration/ece"] == pytest.approx(0.0244, abs=5e-5)
    frame = pd.read_csv(folder / "snacks.csv")
    assert snacks["confusion/accuracy"] == metrics.accuracy_score(frame.true_label, frame.pred_label)


def test_a_confidence_by_group_is_saved_whole():
    FRAME.assign(sure=SCORES.max(axis=1)).to_csv("p.csv")
    values("p.csv --truth y --pred p --confidence sure --by part --save s")
    odd = se.load("s").compute()[1]
    assert odd["confusion/accuracy"] == metrics.accuracy_score(TRUTH[1::2], GUESS[1::2])
    brier = metrics.brier_score_loss((TRUTH == GUESS)[1::2], SCORES.max(axis=1)[1::2])
    assert odd["calibration/brier"] == pytest.approx(brier)
    write("p.csv", "y,p,sure\na,a,93\n")
    assert "percentages" in refusal("evaluate p.csv --truth y --pred p --confidence sure")


def test_stray_quotes_in_a_tsv_never_swallow_rows():
    texts = ["plain"] * 1000
    texts[100], texts[990] = '"Best TV', 'it is 55"'
    write("p.tsv", "text\ty\tp\n" + "".join(f"{text}\t1\t{row % 2}\n" for row, text in enumerate(texts)))
    line = refusal("evaluate p.tsv --truth y --pred p")
    assert "row 102" in line and "row 992" in line and "--quotes no" in line
    assert report("evaluate p.tsv --truth y --pred p --quotes no")["count"] == 1000
    assert report("evaluate p.tsv --truth y --pred p --quotes yes")["count"] == 110

    texts[500] = 'a "so-called" bargain'  # Now only one reading is possible.
    write("p.tsv", "text\ty\tp\n" + "".join(f"{text}\t1\t{row % 2}\n" for row, text in enumerate(texts)))
    result = report("evaluate p.tsv --truth y --pred p")
    assert result["count"] == 1000 and "plain text" in result["notes"][0]
    with open("p.tsv", "rb") as piped:
        assert b"--quotes no" in spawn("evaluate - --truth y --pred p", stdin=piped).stderr


@pytest.mark.parametrize("separator", [",", "\t"])
def test_free_text_that_a_writer_quoted_is_never_refused(separator):
    pieces = ["word", " ", ",", "\t", '"', "\n", "\n\n"]
    texts = ["".join(RANDOM.choice(pieces, RANDOM.integers(8))) for _ in range(200)]
    FRAME.assign(text=texts).to_csv("p.csv", sep=separator, index=False)
    assert values("p.csv --truth y --pred p")["accuracy"] == ACCURACY


def test_what_is_passed_over_is_reported():
    write("p.csv", "a,b\ny,p\na,a\n,\n\nb,b\n")
    assert report("evaluate p.csv --truth y --pred p")["notes"] == [
        "Lines above a header, passed over: 1.",
        "Rows with nothing but separators, passed over: 1.",
    ]


@pytest.mark.parametrize("pattern", ["p_{}", "{}_prob", "P({})", "{}"])
def test_names_of_scores_are_never_overruled_by_position(pattern):
    pd.DataFrame(SCORES, columns=list(map(pattern.format, NAMES))).assign(y=NAMES[TRUTH]).to_csv("p.csv")
    scores = " ".join(f"--score '{pattern.format(name)}'" for name in ("cat", "dog", "bird"))
    for labels in "", "--labels bird,cat,dog":
        assert values("p.csv --truth y", scores, labels)["calibration/log_loss"] == pytest.approx(LOG_LOSS)
    assert "named after 'cat'" in refusal("evaluate p.csv --truth y", scores, "--labels bird,cat,puppy")


def test_a_lone_score_of_the_negative_class_is_refused():
    write("p.csv", "y,n,p0,p_cat,model_0\ncat,0,0.9,0.9,0.1\ndog,1,0.2,0.2,0.8\n")
    assert "--pos-label 'cat'" in refusal("evaluate p.csv --truth y --score p_cat --pos-label dog")
    assert "--pos-label 0" in refusal("evaluate p.csv --truth n --score p0")
    for options in "--score p0 --pos-label 0", "--score model_0":
        assert values("p.csv --truth n", options)["curves/roc_auc"] == 1


def test_raw_scores_have_a_matrix_only_with_a_threshold():
    truth, risk = [0, 0, 1, 0, 1, 1], [1, 3, 4, 6, 7, 10]
    pd.DataFrame({"y": truth, "risk": risk}).to_csv("p.csv")
    assert "--raw" in refusal("evaluate p.csv --truth y --score risk")
    found = values("p.csv --truth y --score risk --raw")
    assert {name.partition("/")[0] for name in found} == {"curves"}
    assert found["curves/roc_auc"] == pytest.approx(metrics.roc_auc_score(truth, risk))
    assert values("p.csv --truth y --score risk --raw --threshold 7")["confusion/recall"] == 2 / 3


def test_a_damaged_parquet_page_is_refused():
    table = pa.table({"y": [1234567] * 4, "p": [1234567] * 4})
    pq.write_table(
        table,
        buffer := io.BytesIO(),
        compression=None,
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )
    with open("p.parquet", "wb") as file:
        file.write(buffer.getvalue().replace(np.int64(1234567).tobytes(), bytes(8), 1))
    assert "checksum" in refusal("evaluate p.parquet --truth y --pred p")


@pytest.mark.parametrize("offset", [1 << 19, 1 << 20])
def test_a_null_line_is_refused_wherever_it_stands(offset):
    line = '{"y":1,"p":1}  \n'
    for before in offset // len(line), offset // len(line) + 1:
        write("p.jsonl", line * before + "null\n" + line * 9)
        result = spawn("evaluate p.jsonl --truth y --pred p")
        assert result.returncode == 2 and f"row {before + 1:,}".encode() in result.stderr


def test_a_saved_span_merges_with_a_live_window(clock):
    ages = np.array([40, 20, 1]) * 86_400
    pd.DataFrame({"y": [1, 1, 0], "p": [1, 0, 0], "t": clock.now - ages}).to_csv("p.csv")
    result = report("evaluate p.csv --truth y --pred p --labels 0,1 --time t --step 1d --span 30d --save s")
    assert result["notes"] == ["Rows older than --span, left out of the saved state: 1."]
    live = se.Window(se.ConfusionMatrix(2), span="30d", step="1d")
    live.update([1], [1])
    assert (live + se.load("s")).compute().matrix.tolist() == [[1, 0], [1, 1]]


def test_the_truth_row_by_row_in_any_two_formats():
    FRAME.rename(columns={"y": "label"})[["label", "part"]].to_parquet("truth.parquet")
    FRAME.rename(columns={"p": "label"})[["id", "label"]].to_csv("p.csv")
    result = report("evaluate p.csv --pred label --truth-file truth.parquet --truth label --by part")
    assert result["metrics"]["accuracy"] == ACCURACY
    assert [group["count"] for group in result["groups"]] == [100, 100]

    write("p.txt", "\n".join(FRAME.p) + "\n\n\n")
    write("y.txt", "\n".join(FRAME.y))
    assert values("p.txt --truth-file y.txt --no-header")["accuracy"] == ACCURACY
    assert values("p.txt --truth-file truth.parquet --truth label --no-header")["accuracy"] == ACCURACY
    assert "--no-header" in refusal("evaluate p.txt --truth-file y.txt")
    assert "'colour'" in refusal("evaluate p.txt --truth-file y.txt --no-header --by colour")
    write("y.txt", "\n".join(FRAME.y[1:]))
    assert "200 predictions and 199 rows" in refusal("evaluate p.txt --truth-file y.txt --no-header")


def test_a_blank_line_among_single_values_keeps_its_place():
    write("p.txt", "a\n\nNew York\nc\n")
    write("y.txt", "a\nNew York\n\nc\n")
    assert "y.txt, row 3" in refusal("evaluate p.txt --truth-file y.txt --no-header")
    result = report("evaluate p.txt --truth-file y.txt --no-header --skip-empty")
    assert (result["count"], result["skipped"], result["metrics"]["accuracy"]) == (2, 2, 1)


def test_the_truth_by_id_in_another_order():
    FRAME.sample(frac=1, random_state=0).rename(columns={"id": "key"}).drop(columns="p").to_parquet(
        "y.parquet"
    )
    FRAME.drop(columns="y").to_json("p.jsonl", orient="records", lines=True)
    assert (
        values("p.jsonl --pred p --truth-file y.parquet --truth y --on id=key --on part")["accuracy"]
        == ACCURACY
    )
    assert "share no id" in refusal("evaluate p.jsonl --pred p --truth-file y.parquet --truth y --on id=y")


def test_ids_that_do_not_pair_up_are_counted():
    write("y.csv", "id,y\n1,a\n2,b\n3,b\n4,a\n")
    write("p.csv", "id,p\n2,a\n1,a\n9,a\n2,b\n")
    command = "evaluate p.csv --pred p --truth-file y.csv --truth y --on id"
    line = refusal(command)
    assert "no prediction: 2, such as '3' in y.csv, row 4" in line
    assert "no truth: 1, such as '9' in p.csv, row 4" in line and "repeat an id: 1" in line
    for options, count, accuracy in [
        ("--missing-ids skip --repeated-ids first", 2, 1 / 2),
        ("--missing-ids skip --repeated-ids last", 2, 1),
        ("--missing-ids skip --repeated-ids all", 3, 2 / 3),
        ("--missing-ids miss --unknown miss --repeated-ids last", 4, 1 / 2),
    ]:
        result = report(command, "--extra-ids skip", options)
        assert (result["count"], result["metrics"]["accuracy"]) == (count, accuracy)
        assert "Predictions with no truth, left out: 1." in result["notes"]
    write("y.csv", "id,y\n1,a\n2,b\n9,b\n1,b\n")
    assert "truths that repeat an id: 1" in refusal(command, "--repeated-ids all")


@pytest.mark.parametrize("separator", [",", "\t", ";", " "])
def test_no_header(separator):
    table = pd.concat([pd.DataFrame(np.c_[TRUTH, GUESS]), pd.DataFrame(SCORES)], axis=1)
    table.to_csv("p", sep=separator, header=False, index=False, decimal="," if separator == ";" else ".")
    assert "--no-header" in refusal("evaluate p --truth y --pred p")
    assert values("p --no-header --truth 1 --pred 2")["accuracy"] == ACCURACY
    found = values("p --no-header --truth 1 --score 3 --score 4 --score 5")
    assert found["calibration/log_loss"] == pytest.approx(LOG_LOSS)


def test_row_names_without_quotes_are_asked_about():
    FRAME.to_csv("p.tsv", sep="\t", index_label=False)
    assert "--row-names" in refusal("evaluate p.tsv --truth y --pred p")
    assert values("p.tsv --truth y --pred p --row-names")["accuracy"] == ACCURACY


@pytest.mark.parametrize("scores", [SCORES, np.asfortranarray(SCORES), SCORES.astype(">f4")])
def test_numpy_files(scores):
    np.save("scores.npy", scores)
    np.save("y.npy", TRUTH[:, None].astype(np.uint8))
    np.savez_compressed("all.npz", y=NAMES[TRUTH], scores=scores, p=NAMES[GUESS])
    for command in "scores.npy --truth-file y.npy", "all.npz --truth y --score scores --labels bird,cat,dog":
        assert values(command)["calibration/log_loss"] == pytest.approx(LOG_LOSS)
    assert values("all.npz --truth y --pred p")["accuracy"] == ACCURACY
    np.save("p.npy", GUESS)
    assert values("p.npy --truth-file y.npy")["accuracy"] == ACCURACY


def test_numpy_files_that_are_refused():
    np.save("y.npy", TRUTH)
    for array, expected in (NAMES.astype(object), "pickled"), (np.zeros((2, 2, 2)), "(2, 2, 2)"):
        np.save("p.npy", array)
        assert expected in refusal("evaluate p.npy --truth-file y.npy")
    np.savez("p.npz", y=TRUTH, p=GUESS[1:])
    assert "differ in length" in refusal("evaluate p.npz --truth y --pred p")
    assert "'y', 'p'" in refusal("evaluate p.npz --truth-file y.npy")
    np.save("p.npy", SCORES)
    with open("p.npy", "r+b") as file:
        file.truncate(999)
    assert "ends before" in refusal("evaluate p.npy --truth-file y.npy")


def test_nested_fields_and_lists_of_scores():
    records = [
        {"gold": {"id": int(y)}, "out": {"all": list(row), "by": dict(zip("012", row, strict=True))}}
        for y, row in zip(TRUTH, SCORES, strict=True)
    ]
    write_lines("p.jsonl", records)
    write("p.json", json.dumps({"model": "m", "run": {"results": records}}))
    pq.write_table(pa.Table.from_pylist(records), "p.parquet")
    for file in "p.jsonl", "p.json --records run.results", "p.parquet":
        for scores in "--score out.all", "--score out.by.2 --score out.by.0 --score out.by.1":
            assert values(file, "--truth gold.id", scores)["calibration/log_loss"] == pytest.approx(LOG_LOSS)
    line = refusal("evaluate p.json --truth gold.id --score out.all")
    assert "'run.results'" in line and "--records" in line

    records[150]["out"]["all"][1] = None
    write_lines("p.jsonl", records)
    assert report("evaluate p.jsonl --truth gold.id --score out.all --skip-empty")["skipped"] == 1
    records[150]["out"]["all"] = [0.5, 0.5]
    write_lines("p.jsonl", records)
    assert "row 151, column 'out.all': it has 2 scores" in refusal(
        "evaluate p.jsonl --truth gold.id --score out.all"
    )


def test_columns_in_one_object_never_pass_for_one_row_of_tags():
    write("p.json", json.dumps(FRAME.to_dict("list")))
    assert "--records ." in refusal("evaluate p.json --truth y --pred p")
    assert values("p.json --truth y --pred p --records .")["accuracy"] == ACCURACY


def test_tags_and_indicators():
    truth, scores = RANDOM.random((200, 3)) < 0.4, RANDOM.random((200, 3))
    truth[:60, 2] = scores[:60, 2] = 0  # One tag comes late.
    tags = [[NAMES[row].tolist() for row in matrix] for matrix in (truth, scores >= 0.5)]
    frame = pd.DataFrame(
        {"y": tags[0], "p": tags[1], "s": scores.tolist(), "bits": truth.astype(int).tolist()}
    )
    frame.to_json("p.jsonl", orient="records", lines=True)
    frame.to_parquet("p.parquet")
    f1 = metrics.f1_score(*map(MultiLabelBinarizer(classes=NAMES).fit_transform, tags), average="macro")
    for file in "p.jsonl", "p.parquet":
        assert values(file, "--truth y --pred p")["f1_macro"] == pytest.approx(f1)
        for options in "--truth y --labels bird,cat,dog", "--truth bits --multilabel":
            found = values(file, "--score s", options)
            assert found["confusion/f1_macro"] == pytest.approx(f1)
            assert found["curves/roc_auc_macro"] == pytest.approx(metrics.roc_auc_score(truth, scores))
        assert "--multilabel" in refusal("evaluate", file, "--truth bits --score s")
    write_lines("p.jsonl", [{"y": [3, 7], "p": [7]}, {"y": [], "p": []}])
    assert values("p.jsonl --truth y --pred p --as-text y")["recall/7"] == 1


def test_answers_off_the_list_and_rows_to_ignore():
    write("p.csv", "y,p\nA,A\nB,I cannot say\nB,\nB,B\n?,A\n")
    line = refusal("evaluate p.csv --truth y --pred p --labels A,B --skip-empty")
    assert "--unknown miss" in line and "--ignore" not in line
    assert "--ignore" in refusal("evaluate p.csv --truth y --pred p --labels A,B --unknown miss")
    for labels in "", "--labels A,B":
        result = report("evaluate p.csv --truth y --pred p --unknown miss --ignore ?", labels)
        assert [result["metrics"][name] for name in ("accuracy", "recall/B", "precision/B")] == [
            0.5,
            1 / 3,
            1,
        ]
        assert len(result["notes"]) == 2
    write("p.csv", "y,p\n1,1.0\n0,unsure\n-100.0,1\n")
    assert values("p.csv --truth y --pred p --unknown miss --ignore -100")["accuracy"] == 0.5


def test_folders_patterns_and_urls(tmp_path):
    frame = FRAME.assign(city=np.where(FRAME.part, "São Paulo/SP", None))
    pq.write_to_dataset(pa.table(frame), "out", partition_cols=["city", "y"])
    write("out/_SUCCESS", "")
    write("out/.part-0.crc", "crc")
    fsspec.filesystem("memory").put("out", f"/{tmp_path.name}", recursive=True)
    for source in "out", "out/", "'out/city=*'", "'out/**/*.parquet'", f"memory://{tmp_path.name}":
        result = report("evaluate", source, "--truth y --pred p --by city")
        assert result["metrics"]["accuracy"] == ACCURACY
        assert {group["key"]: group["count"] for group in result["groups"]} == {
            "São Paulo/SP": 100,
            None: 100,
        }
    assert "twice" in refusal("evaluate out 'out/city=S*' --truth y --pred p")
    assert "no file" in refusal("evaluate 'out/*.csv' --truth y --pred p")
    assert "does not exist" in refusal("evaluate memory://nowhere --truth y --pred p")
    (tmp_path / "out" / "_delta_log").mkdir()
    write("out/_delta_log/0.json", "{}")
    assert "Delta" in refusal("evaluate out --truth y --pred p")


def test_workbooks():
    with pd.ExcelWriter("p.xlsx") as book:
        FRAME.assign(t=pd.Timestamp("2024-03-01 10:00")).to_excel(book, sheet_name="Run 1", startrow=2)
        pd.DataFrame({"y": ["a", "a"], "p": ["a", None]}).to_excel(book, sheet_name="Run 2", startrow=2)
    assert "'Run 1', 'Run 2'; pick one with --sheet" in refusal("evaluate p.xlsx --truth y --pred p")
    result = report("evaluate p.xlsx --truth y --pred p --sheet 'Run 1' --time t --step 1h")
    assert (result["metrics"]["accuracy"], result["start"]) == (ACCURACY, "2024-03-01T10:00:00+00:00")
    assert "row 5, column 'p'" in refusal("evaluate p.xlsx --truth y --pred p --sheet 'Run 2'")
    assert values("p.xlsx --truth y --pred p --by part")["accuracy"] == ACCURACY  # Only one sheet has these.
    with zipfile.ZipFile("p.zip", "w") as archive:
        archive.writestr("p.csv", "y,p\n")
    assert "unpack it" in refusal("evaluate p.zip --truth y --pred p")


def test_uuids_are_keys_and_ids():
    keys = [uuid.UUID(int=number) for number in (1, 2**127)]
    column = pa.array([key.bytes for key in keys], pa.binary(16)).cast(pa.uuid())
    pq.write_table(pa.table({"id": column, "p": [1, 0]}), "p.parquet")
    write("y.csv", f"id,y\n{keys[1]},1\n{keys[0]},1\n")
    groups = report("evaluate p.parquet --pred p --truth-file y.csv --truth y --on id --by id")["groups"]
    assert {group["key"]: group["metrics"]["accuracy"] for group in groups} == {
        str(keys[0]): 1,
        str(keys[1]): 0,
    }


def test_plain_labels_are_counted_without_the_compiler():
    FRAME.to_csv("p.csv")
    result = spawn("evaluate p.csv --truth y --pred p", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert result.returncode == 0 and b"pyarrow" in result.stderr and b"numba" not in result.stderr


def test_units_are_the_same_in_any_format_and_in_python():
    users = [user if user % 3 else f"guest {user}" for user in np.arange(200).tolist()[:50] * 4]
    expected = se.Clustered(se.ConfusionMatrix())
    expected.update(FRAME.y, FRAME.p, unit=users)
    frame = FRAME.assign(user=users)
    is_guest = frame.user.map(type) == str  # noqa: E721
    frame[:100].to_csv("a.csv")
    frame[100:][is_guest[100:]].to_json("b.json", orient="records")
    frame[100:][~is_guest[100:]].astype({"user": int}).to_parquet("c.parquet")
    values("a.csv b.json c.parquet --truth y --pred p --unit user --save s")
    assert se.load("s") == expected


def test_groups_are_named_and_merge_with_unnamed_ones():
    FRAME.to_csv("p.csv")
    values("p.csv --truth y --pred p --by part --by y --save s")
    assert se.load("s").compute().by("part")[1].count == 100
    unnamed = se.Grouped(se.ConfusionMatrix())
    unnamed.update(["cat"], ["cat"], group=(1, "cat"))
    unnamed.save("old")
    assert run("merge old s -o either").exit_code == 0
    assert run("merge s old -o both").exit_code == 0
    assert se.load("both").compute().by("part")[1].count == 101


# Of 4 true entities and 5 predicted ones, EU and Peter Black are right. Strictly, only EU is.
SENTENCES = [
    [("EU", "B-ORG", "B-ORG"), ("#", "O", "O"), ("German", "B-MISC", "B-LOC"), ("New", "B-LOC", "B-LOC")],
    [("Peter", "B-PER", "I-PER"), ("Black", "I-PER", "I-PER")],
]
SENTENCES[0] += [("York", "I-LOC", "B-LOC")]


@pytest.mark.parametrize("separator", [" ", "\t", "  "])
def test_conll(separator):
    def conll(*fields):
        sentences = [
            "".join(separator.join(token[at] for at in fields) + "\n" for token in own) for own in SENTENCES
        ]
        return "-DOCSTART- O O\n\n# id = 1\n" + "\n".join(sentences * 30)

    write("p.txt", conll(0, 1, 2))
    write("gold.txt", conll(0, 1))
    for options in "", "--truth 2 --pred 3", "--truth-file gold.txt":
        found = values("p.txt --entities", options)
        assert (found["precision_micro"], found["recall_micro"]) == (2 / 5, 2 / 4)
    strict = values("p.txt --entities --scheme IOB2")
    assert (strict["precision_micro"], strict["recall_micro"]) == (1 / 4, 1 / 4)
    write("p.txt", "EU B-ORG B-ORG\nrejects O\n")
    assert "row 2" in refusal("evaluate p.txt --entities")
    write("p.txt", "EU B-ORG B-ORG\n\nrejects VBZ O\n")
    line = refusal("evaluate p.txt --entities")
    assert "row 3" in line and "'VBZ'" in line


def test_entities_in_lists():
    tags = ["O", "B-ORG", "B-MISC", "B-LOC", "I-LOC", "B-PER", "I-PER"]
    truth, guess = ([[token[at] for token in own] for own in SENTENCES] for at in (1, 2))
    ids = [[[start, *map(tags.index, own)] for own in side] for side, start in ((truth, -100), (guess, 1))]
    frame = pd.DataFrame({"y": truth, "p": guess, "y_id": ids[0], "p_id": ids[1], "lang": ["de", "en"]})
    frame.to_json("p.json", orient="records")
    frame.to_parquet("p.parquet")
    by_id = "--entities --truth y_id --pred p_id --ignore -100"
    for file in "p.json", "p.parquet":
        for options in "--entities --truth y --pred p --by lang", f"{by_id} --labels {','.join(tags)}":
            found = values(file, options)
            assert (found["precision_micro"], found["recall_micro"]) == (2 / 5, 2 / 4)
        assert "--labels" in refusal("evaluate", file, by_id)


def test_a_second_model_is_compared_on_the_same_rows():
    worse = np.roll(SCORES, 1, axis=0) * 0.9 + SCORES * 0.1
    frame = FRAME.assign(old=NAMES[worse.argmax(axis=1)], user=np.arange(200) // 2)
    frame[[f"new_{name}" for name in NAMES]], frame[[f"old_{name}" for name in NAMES]] = SCORES, worse
    frame.to_csv("p.csv")
    gain = ACCURACY - metrics.accuracy_score(frame.y, frame.old)
    scores = "--score new_bird --score new_cat --score new_dog"
    scores += " --against old_dog --against old_bird --against old_cat"
    for options in "--pred p --against old", "--pred p --against old --unit user --by part", scores:
        (gate,) = report("evaluate p.csv --truth y", options, "--require 'accuracy>0'")["gates"]
        assert gate["value"] == pytest.approx(gain) and 0 < gate["interval"][0] < gain
    assert run("evaluate p.csv --truth y --pred old --against p --require 'accuracy>0'").exit_code == 1
    assert (
        run("evaluate p.csv --truth y --pred p --against old --by part --require-each 'accuracy>0'").exit_code
        == 0
    )
    assert "one for each --score" in refusal("evaluate p.csv --truth y", scores, "--against old")


@pytest.mark.parametrize("slices", ["--by part", "--time t --step 1m"])
def test_the_curves_of_many_slices_get_fewer_bins_and_still_merge(slices, monkeypatch):
    monkeypatch.setattr(counting, "MOST_BINS", 1_000)
    monkeypatch.setattr(lines, "BLOCK", 20_000)
    truth, parts = RANDOM.integers(2, size=3_000), np.arange(3_000) % 5
    scores = 1 / (1 + np.exp(-RANDOM.normal(truth)))
    pd.DataFrame({"y": truth, "s": scores, "part": parts, "t": 1.7e9 + 60 * parts}).to_csv("p.csv")
    coarse = report("evaluate p.csv --truth y --score s --save coarse", slices)
    assert "--max-bins" in coarse["notes"][0]
    exact = metrics.roc_auc_score(truth, scores)
    assert coarse["metrics"]["curves/roc_auc"] == pytest.approx(exact, abs=0.005)
    fine = report("evaluate p.csv --truth y --score s --save fine --max-bins 4000", slices)
    assert not fine["notes"] and fine["metrics"]["curves/roc_auc"] == pytest.approx(exact)
    assert run("merge fine coarse -o both").exit_code == 0
    assert report("show both", "--end latest" * ("time" in slices))["count"] == 6_000


def test_a_lone_column_with_commas_may_be_one_number_or_two():
    write("p.txt", "0,2\n0,9\n")
    write("y.txt", "0\n1\n")
    command = "p.txt --truth-file y.txt --no-header --score 1"
    assert "--decimal" in refusal("evaluate", command)
    assert [values(command, "--decimal", mark)["curves/roc_auc"] for mark in ",."] == [1, 0.5]


def test_lists_that_were_printed_into_a_csv_are_pointed_out():
    pd.DataFrame({"y": [["a", "b"]], "p": [["b", "a"]]}).to_csv("p.csv")
    assert "JSON or Parquet" in report("evaluate p.csv --truth y --pred p")["notes"][0]
