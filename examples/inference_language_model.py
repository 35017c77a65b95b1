"""A language model's perplexity and accuracy: python examples/inference_language_model.py [texts.txt]

The file has one text per line. Needs the `transformers` extra.
"""

import sys
import tempfile
from pathlib import Path

import transformers

import streameval as se
from streameval.integrations.transformers import ComputeMetrics

MODEL = "distilbert/distilgpt2"
# Made up for this example.
TEXTS = [
    "The train left the station at six, and by noon it had reached the coast.",
    "Water boils at a lower temperature in the mountains.",
    "She opened the door, put down her bag, and turned on the light.",
    "One, two, three, four, five, six, seven, eight, nine, ten.",
    "Thank you very much for your help.",
]


def evaluate(texts):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    tokenizer.pad_token = tokenizer.eos_token
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    vocabulary = model.config.vocab_size
    accumulator = se.Collection(
        loss=se.Calibration(vocabulary, scores="logit", class_axis=-1), top=se.TopK(5, class_axis=-1)
    )
    metrics = ComputeMetrics(accumulator, ["count", "perplexity", "top1_accuracy", "top5_accuracy"])
    # The collator's labels are the inputs. ComputeMetrics scores each position against the next one.
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(
            folder, batch_eval_metrics=True, per_device_eval_batch_size=4, report_to=[]
        )
        trainer = transformers.Trainer(model, arguments, collator, compute_metrics=metrics)
        return trainer.evaluate([tokenizer(text, truncation=True) for text in texts])


if __name__ == "__main__":
    texts = Path(sys.argv[1]).read_text(encoding="utf-8").splitlines() if len(sys.argv) > 1 else TEXTS
    found = evaluate([text for text in texts if text.strip()])
    print(f"{found['eval_count']:,} tokens, perplexity {found['eval_perplexity']:.2f}")
    print(f"the next token is first {found['eval_top1_accuracy']:.1%} of the time", end=", ")
    print(f"and among the first five {found['eval_top5_accuracy']:.1%}")
