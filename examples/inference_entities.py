"""A pretrained tagger's entity F1 and its errors: python examples/inference_entities.py [file.conll]

The file has a word and its tag on each line, and an empty line after each sentence. Needs the `transformers`
extra.
"""

import sys
import tempfile
from pathlib import Path

import transformers

import streameval as se
from streameval.integrations.transformers import ComputeMetrics

MODEL = "dslim/bert-base-NER"
# Made up for this example, and model-labelled.
SENTENCES = [
    [(word.partition("/")[0], word.partition("/")[2] or "O") for word in sentence.split()]
    for sentence in (
        "Ada/B-PER Lovelace/I-PER wrote to Babbage/B-PER from London/B-LOC .",
        "The Bank/B-ORG of/I-ORG England/I-ORG raised its rates on Thursday .",
        "Liverpool/B-ORG beat Porto/B-ORG in the Champions/B-MISC League/I-MISC .",
        "Wanjiru/B-PER Kariuki/I-PER left Nairobi/B-LOC for the University/B-ORG of/I-ORG Oslo/I-ORG .",
        "we met maria/B-PER near lake/B-LOC garda/I-LOC .",
        "A Dutch/B-MISC firm bought Morgan/B-ORG and renamed it Amazon/B-ORG River/I-ORG Tours/I-ORG .",
        "Paris/B-PER told Jordan/B-PER about the Grand/B-LOC Canyon/I-LOC Skywalk/I-LOC .",
    )
]


def read_conll(path):
    blocks = Path(path).read_text(encoding="utf-8").split("\n\n")
    sentences = [[line.split() for line in block.splitlines() if line.strip()] for block in blocks]
    return [[(line[0], line[-1]) for line in own] for own in sentences if own and own[0][0] != "-DOCSTART-"]


def encode(sentence, tokenizer, label2id):
    """Only a word's first piece has a label. The others get -100, and are left out."""
    words, tags = zip(*sentence, strict=True)
    row = tokenizer(list(words), is_split_into_words=True, truncation=True)
    owners = row.word_ids()
    are_first = [
        word is not None and word != before for word, before in zip(owners, [None, *owners], strict=False)
    ]
    row["labels"] = [
        label2id[tags[word]] if first else -100 for word, first in zip(owners, are_first, strict=True)
    ]
    return row


def evaluate(sentences):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = transformers.AutoModelForTokenClassification.from_pretrained(MODEL)
    metrics = ComputeMetrics(se.Entities(model.config.id2label), ["f1", "precision", "recall"])
    collator = transformers.DataCollatorForTokenClassification(tokenizer)
    with tempfile.TemporaryDirectory() as folder:
        arguments = transformers.TrainingArguments(folder, batch_eval_metrics=True, report_to=[])
        trainer = transformers.Trainer(model, arguments, collator, compute_metrics=metrics)
        trainer.evaluate([encode(sentence, tokenizer, model.config.label2id) for sentence in sentences])
    return metrics.total.compute()


if __name__ == "__main__":
    print(evaluate(read_conll(sys.argv[1]) if len(sys.argv) > 1 else SENTENCES))
