"""`Entities` on a pretrained tagger and on tensors, against seqeval."""

import runpy

import pytest
import torch
import transformers
from seqeval.metrics import classification_report, f1_score

import streameval as se
from streameval.integrations.transformers import ComputeMetrics
from tests.integrations.test_transformers import EXAMPLES, every_mode, logits_of, trainer
from tests.streams import close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXAMPLE = runpy.run_path(EXAMPLES / "inference_entities.py")


@pytest.fixture(scope="module")
def tagged():
    """The model, its inputs, and the true and predicted tags of the words."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(EXAMPLE["MODEL"])
    model = transformers.AutoModelForTokenClassification.from_pretrained(EXAMPLE["MODEL"]).eval()
    encoded = [EXAMPLE["encode"](own, tokenizer, model.config.label2id) for own in EXAMPLE["SENTENCES"]]
    rows = [{name: torch.tensor(row[name]) for name in ("input_ids", "labels")} for row in encoded]
    pred = [
        [model.config.id2label[best] for best in logits[row["labels"] >= 0].argmax(1)]
        for row, logits in zip(rows, logits_of(model, rows), strict=True)
    ]
    return model, rows, [[tag for _, tag in own] for own in EXAMPLE["SENTENCES"]], pred


@every_mode
def test_a_pretrained_tagger_in_a_trainer(tagged, mode, tmp_path):
    model, rows, true, pred = tagged
    metrics = ComputeMetrics(se.Entities(model.config.id2label), ["f1", "f1_macro", "recall/PER", "count"])
    logged = trainer(model, metrics, tmp_path, mode).evaluate(rows)
    report = classification_report(true, pred, output_dict=True)
    assert 0.5 < logged["eval_f1"] < 1
    assert [logged[f"eval_{name}"] for name in ("f1", "f1_macro", "recall/PER", "count")] == close(
        [report["micro avg"]["f1-score"], report["macro avg"]["f1-score"], report["PER"]["recall"], len(rows)]
    )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_list_of_tensors(tagged, dtype):
    model, rows, true, pred = tagged
    logits = [model(row["input_ids"][None]).logits[0].to(dtype) for row in rows]
    m = se.evaluate(
        se.Entities(model.config.id2label, ignore_index=-100), [row["labels"] for row in rows], logits
    )
    assert m.f1() == close(f1_score(true, pred))


def test_the_example_reads_a_conll_file(tagged, tmp_path):
    lines = ["\n".join(f"{word} NN {tag}" for word, tag in own) for own in EXAMPLE["SENTENCES"]]
    (tmp_path / "test.conll").write_text("\n\n".join(["-DOCSTART- -X- O", *lines, ""]))
    m = EXAMPLE["evaluate"](EXAMPLE["read_conll"](tmp_path / "test.conll"))
    assert m.f1() == close(f1_score(*tagged[2:]))
