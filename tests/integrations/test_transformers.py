"""`ComputeMetrics` in a real `Trainer`, and the examples of inference loops."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from scipy.special import softmax
from sklearn import metrics as sk

import streameval as se
from streameval.integrations.transformers import ComputeMetrics
from tests.integrations.manual import run_blocks
from tests.streams import close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
EXAMPLES = Path(__file__).parents[2] / "examples"
TAGS = {0: "O", 1: "B-PER", 2: "I-PER"}
MODES = {
    "at the end": {},
    "by batch": {"batch_eval_metrics": True},
    "not concatenated": {"eval_do_concat_batches": False},
}
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def tiny(kind, **settings):
    torch.manual_seed(0)
    sizes = {
        "vocab_size": 30,
        "dim": 8,
        "n_layers": 1,
        "n_heads": 1,
        "hidden_dim": 8,
        "initializer_range": 1.0,
    }
    return kind(transformers.DistilBertConfig(id2label=TAGS, **sizes, **settings)).eval()


def examples(draw_labels):
    """Of several lengths, and 21 of them, which no batch size divides."""
    random = np.random.default_rng(0)
    return [
        {"input_ids": torch.tensor(random.integers(1, 30, length)), "labels": draw_labels(random, length)}
        for length in random.integers(2, 12, 21)
    ]


def collate(batch):
    def padded(name, value):
        rows = [torch.as_tensor(example[name]) for example in batch]
        return torch.nn.utils.rnn.pad_sequence(rows, True, value) if rows[0].ndim else torch.stack(rows)

    tokens = padded("input_ids", 0)
    return {"input_ids": tokens, "attention_mask": (tokens > 0).long(), "labels": padded("labels", -100)}


def trainer(model, metrics, folder, mode, **options):
    arguments = transformers.TrainingArguments(
        folder, per_device_eval_batch_size=4, use_cpu=True, report_to=[], disable_tqdm=True, **mode
    )
    return transformers.Trainer(model, arguments, collate, compute_metrics=metrics, **options)


@torch.no_grad()
def logits_of(model, rows):
    return [model(row["input_ids"][None]).logits[0].numpy() for row in rows]


@every_mode
def test_sequence_classification(mode, tmp_path):
    model = tiny(transformers.DistilBertForSequenceClassification, output_hidden_states=True)
    rows = examples(lambda random, _: random.integers(3))
    metrics = ComputeMetrics(
        se.Collection(matrix=se.ConfusionMatrix(TAGS), calibration=se.Calibration(TAGS, scores="logit"))
    )
    evaluator = trainer(model, metrics, tmp_path, mode)
    evaluator.evaluate(rows[:6])  # It must leave nothing behind.
    logged = evaluator.evaluate(rows)
    truth, logits = [row["labels"] for row in rows], np.array(logits_of(model, rows), np.float64)
    assert logged["eval_matrix/count"] == 21
    assert logged["eval_matrix/f1_macro"] == close(sk.f1_score(truth, logits.argmax(1), average="macro"))
    assert logged["eval_calibration/log_loss"] == close(sk.log_loss(truth, softmax(logits, 1)), 1e-5)


@every_mode
@pytest.mark.parametrize("reduced", [False, True], ids=["logits", "argmax first"])
def test_token_classification(mode, reduced, tmp_path):
    model = tiny(transformers.DistilBertForTokenClassification)
    rows = examples(lambda random, length: random.choice([0, 1, 2, -100], length))
    matrix = se.ConfusionMatrix() if reduced else se.ConfusionMatrix(TAGS, class_axis=-1)
    metrics = ComputeMetrics(matrix, ["accuracy", "f1_macro"])
    options = {"preprocess_logits_for_metrics": lambda logits, _: logits.argmax(-1)} if reduced else {}
    logged = trainer(model, metrics, tmp_path, mode, **options).evaluate(rows)
    truth, predicted = (
        np.concatenate([row["labels"] for row in rows]),
        np.vstack(logits_of(model, rows)).argmax(1),
    )
    truth, predicted = truth[truth >= 0], predicted[truth >= 0]
    assert logged["eval_f1_macro"] == close(sk.f1_score(truth, predicted, average="macro"))
    assert metrics.total.compute().matrix.tolist() == sk.confusion_matrix(truth, predicted).tolist()


@every_mode
def test_multilabel_classification(mode, tmp_path):
    model = tiny(transformers.DistilBertForSequenceClassification, problem_type="multi_label_classification")
    rows = examples(lambda random, _: random.integers(2, size=3).astype(np.float32))
    metrics = ComputeMetrics(se.MultilabelConfusionMatrix(TAGS, threshold=0.5, scores="logit"))
    logged = trainer(model, metrics, tmp_path, mode).evaluate(rows)
    truth, predicted = np.array([row["labels"] for row in rows]), np.array(logits_of(model, rows)) >= 0
    assert logged["eval_f1_micro"] == close(sk.f1_score(truth, predicted, average="micro"))


def test_a_refused_evaluation_leaves_nothing_behind(tmp_path):
    model = tiny(transformers.DistilBertForSequenceClassification)
    rows = examples(lambda random, _: random.integers(3))
    evaluator = trainer(model, ComputeMetrics(se.ConfusionMatrix(3)), tmp_path, MODES["by batch"])
    with torch.no_grad():
        model.distilbert.embeddings.position_embeddings.weight[15] = torch.nan
    with pytest.raises(se.InputError, match="NaN"):
        evaluator.evaluate([*rows, {"input_ids": torch.ones(16).long(), "labels": 0}])
    assert evaluator.evaluate(rows)["eval_count"] == 21


def test_an_interrupted_evaluation_leaves_nothing_behind(tmp_path):
    class Interrupt(transformers.TrainerCallback):
        steps = 0

        def on_prediction_step(self, *_, **__):
            self.steps += 1
            if self.steps == 3:
                raise KeyboardInterrupt

    model = tiny(transformers.DistilBertForSequenceClassification)
    rows = examples(lambda random, _: random.integers(3))
    metrics = ComputeMetrics(se.ConfusionMatrix(3))
    evaluator = trainer(model, metrics, tmp_path, MODES["by batch"], callbacks=[Interrupt])
    with pytest.raises(KeyboardInterrupt):
        evaluator.evaluate(rows)
    assert evaluator.evaluate(rows)["eval_count"] == 21


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = tiny(transformers.DistilBertForSequenceClassification)
    rows = examples(lambda random, _: random.integers(3))
    names = run_blocks("frameworks.md", "transformers", model=model, collator=collate, dataset=rows)
    expected = sk.accuracy_score([row["labels"] for row in rows], np.argmax(logits_of(model.cpu(), rows), 1))
    assert names["metrics"].total.compute().accuracy() == close(expected)


def test_the_sentiment_example(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["inference_sentiment.py"])
    example = runpy.run_path(EXAMPLES / "inference_sentiment.py", run_name="__main__")
    texts, truth = zip(*example["REVIEWS"], strict=True)
    answers = transformers.pipeline("text-classification", example["MODEL"], device="cpu")(list(texts))
    predicted = [answer["label"] for answer in answers]
    scores = [answer["score"] if answer["label"] == "POSITIVE" else 1 - answer["score"] for answer in answers]
    m = example["evaluate"](example["REVIEWS"])
    assert str(m) in capsys.readouterr().out
    assert m["matrix"].matrix.tolist() == sk.confusion_matrix(truth, predicted).tolist()
    assert m["curves"].roc_auc() == close(sk.roc_auc_score(truth, scores))


def test_the_segmentation_example(capsys):
    example = runpy.run_path(EXAMPLES / "inference_segmentation.py", run_name="__main__")
    assert f"mean IoU {example['m'].jaccard(average='macro'):.3f}" in capsys.readouterr().out
    model, batches = example["train"](), [example["draw"]() for _ in range(2)]
    pictures, masks = map(torch.cat, zip(*batches, strict=True))
    labelled = masks != example["VOID"]
    expected = sk.jaccard_score(
        masks[labelled].cpu(), model(pictures).argmax(1)[labelled].cpu(), average="macro"
    )
    assert example["evaluate"](model, batches).jaccard(average="macro") == close(expected)
    assert expected > 0.7
