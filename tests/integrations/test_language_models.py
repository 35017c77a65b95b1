"""`ComputeMetrics` scores a language model's positions against the labels that its own loss uses."""

import math
import runpy

import pytest
import torch
import transformers

import streameval as se
from streameval.integrations.transformers import ComputeMetrics
from tests.integrations.manual import run_blocks
from tests.integrations.test_transformers import EXAMPLES, MODES, collate, every_mode, examples, trainer
from tests.streams import close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
MODEL = "distilbert/distilgpt2"
TEXTS = [
    "The train left the station at six, and by noon it had reached the coast.",
    "Thank you very much.",
    "One, two, three, four, five, six, seven, eight, nine, ten.",
    "Water boils at a lower temperature in the mountains.",
    "It was a dark and stormy night.",
]


def calibration(vocabulary):
    return se.Calibration(vocabulary, scores="logit", class_axis=-1)


def as_own_labels(rows):
    return [row | {"labels": row["input_ids"]} for row in rows]


@torch.no_grad()
def own_loss(model, rows):
    """Of all the rows as one batch, so that each token has the same weight."""
    return model(**collate(rows)).loss.item()


def tokenized(texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    return as_own_labels([{"input_ids": torch.tensor(tokenizer(text).input_ids)} for text in texts])


@pytest.fixture(scope="module")
def gpt():
    return transformers.AutoModelForCausalLM.from_pretrained(MODEL).eval(), tokenized(TEXTS)


@every_mode
def test_a_pretrained_model_against_its_own_loss(gpt, mode, tmp_path):
    model, rows = gpt
    both = se.Collection(loss=calibration(model.config.vocab_size), matrix=se.ConfusionMatrix(class_axis=-1))
    logged = trainer(model, ComputeMetrics(both, ["log_loss", "accuracy", "count"]), tmp_path, mode).evaluate(
        rows
    )
    hits = torch.cat(
        [model(row["labels"][None]).logits[0, :-1].argmax(1) == row["labels"][1:] for row in rows]
    )
    assert logged["eval_log_loss"] == close(own_loss(model, rows), 1e-5)
    assert (logged["eval_count"], logged["eval_accuracy"]) == close((len(hits), hits.double().mean().item()))
    assert logged["eval_accuracy"] > 0.25


def test_the_manual(gpt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, rows = gpt
    known = {"Trainer": transformers.Trainer, "TrainingArguments": transformers.TrainingArguments}
    known |= {
        "se": se,
        "ComputeMetrics": ComputeMetrics,
        "model": model,
        "collator": collate,
        "dataset": rows,
    }
    metrics = run_blocks("frameworks.md", "a language model", **known)["metrics"]
    assert metrics.total.compute().perplexity() == close(math.exp(own_loss(model.cpu(), rows)), 1e-4)


def test_the_example(gpt, capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["inference_language_model.py"])
    example = runpy.run_path(EXAMPLES / "inference_language_model.py", run_name="__main__")
    perplexity = example["found"]["eval_perplexity"]
    assert f"perplexity {perplexity:.2f}" in capsys.readouterr().out
    assert perplexity == close(math.exp(own_loss(gpt[0], tokenized(example["TEXTS"]))), 1e-4)


SIZES = {"vocab_size": 30, "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
BART = {"vocab_size": 30, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "init_std": 1.0}
TINY = {
    "llama": lambda: transformers.LlamaForCausalLM(transformers.LlamaConfig(**SIZES, initializer_range=1.0)),
    "masked": lambda: transformers.BertForMaskedLM(transformers.BertConfig(**SIZES, initializer_range=1.0)),
    "bert as a decoder": lambda: transformers.BertLMHeadModel(
        transformers.BertConfig(**SIZES, initializer_range=1.0, is_decoder=True)
    ),
    "encoder-decoder": lambda: transformers.BartForConditionalGeneration(transformers.BartConfig(**BART)),
    "tagger on a decoder": lambda: transformers.LlamaForTokenClassification(
        transformers.LlamaConfig(**SIZES, initializer_range=1.0, num_labels=30)
    ),
}
ROWS = as_own_labels(examples(lambda *_: None))


def log_loss(model, folder, classes=30, rows=ROWS, shift=None, **options):
    metrics = ComputeMetrics(calibration(classes), ["log_loss"], shift=shift)
    return trainer(model, metrics, folder, MODES["by batch"], **options).evaluate(rows)["eval_log_loss"]


@pytest.mark.parametrize("make", TINY.values(), ids=TINY)
def test_each_family_against_its_own_loss(make, tmp_path):
    torch.manual_seed(0)
    model = make().eval()
    assert log_loss(model, tmp_path) == close(own_loss(model, ROWS), 1e-4)


class HomeMade(torch.nn.Module):
    def __init__(self, classes, shift):
        super().__init__()
        self.tokens, self.places = torch.nn.Embedding(30, classes), torch.nn.Embedding(64, classes)
        self.shift = shift

    def forward(self, input_ids, labels, attention_mask):
        logits = self.tokens(input_ids) + self.places(torch.arange(input_ids.shape[1]))
        scored, targets = (logits[:, :-1], labels[:, 1:]) if self.shift else (logits, labels)
        loss = torch.nn.functional.cross_entropy(scored.movedim(-1, 1), targets)
        return transformers.modeling_outputs.CausalLMOutput(loss, logits)


@pytest.mark.parametrize(
    ("make", "shift"),
    [
        (lambda: HomeMade(30, True), True),
        (lambda: HomeMade(30, False), False),
        (lambda: transformers.BartForCausalLM(transformers.BartConfig(**BART)), False),
    ],
)
def test_a_model_that_does_not_tell_needs_the_argument(make, shift, tmp_path):
    torch.manual_seed(0)
    model = make().eval()
    with pytest.raises(se.InputError, match="shift=True"):
        log_loss(model, tmp_path)
    assert log_loss(model, tmp_path, shift=shift) == close(own_loss(model, ROWS), 1e-4)


def test_a_home_made_tagger_needs_no_argument(tmp_path):
    model, rows = HomeMade(3, False), examples(lambda random, length: random.integers(3, size=length))
    assert log_loss(model, tmp_path, 3, rows) == close(own_loss(model, rows), 1e-5)


def test_a_loss_of_the_users_own_needs_the_argument(tmp_path):
    with pytest.raises(se.InputError, match="shift=True"):
        log_loss(TINY["llama"](), tmp_path, compute_loss_func=lambda outputs, *_, **__: outputs.logits.mean())


def test_tokens_chosen_before_gathering(tmp_path):
    model, metrics = TINY["llama"]().eval(), ComputeMetrics(se.ConfusionMatrix(30))
    options = {"preprocess_logits_for_metrics": lambda logits, _: logits.argmax(-1)}
    logged = trainer(model, metrics, tmp_path, {}, **options).evaluate(ROWS)
    hits = torch.cat(
        [model(row["labels"][None]).logits[0, :-1].argmax(1) == row["labels"][1:] for row in ROWS]
    )
    assert (logged["eval_count"], logged["eval_accuracy"]) == close((len(hits), hits.double().mean().item()))


def test_outside_a_trainer_sequences_need_the_argument():
    tokens = torch.tensor([[0, 1, 2, -100]])
    prediction = transformers.EvalPrediction(torch.tensor([[1, 2, 0, 0]]), tokens)
    with pytest.raises(se.InputError, match="shift=False"):
        ComputeMetrics(se.ConfusionMatrix(3))(prediction)
    for shift, expected in [(True, {"accuracy": 1, "count": 2}), (False, {"accuracy": 0, "count": 3})]:
        assert ComputeMetrics(se.ConfusionMatrix(3), list(expected), shift=shift)(prediction) == expected
