"""Evaluate a pretrained sentiment model: python examples/inference_sentiment.py [reviews.csv]

The file has the columns `text` and `label`, NEGATIVE or POSITIVE. Needs the `transformers` extra.
"""

import csv
import sys

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import streameval as se

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
# Made up for this example, and model-labelled.
REVIEWS = [
    ("A warm, funny film that earns every one of its tears.", "POSITIVE"),
    ("Two hours that I will never get back.", "NEGATIVE"),
    ("The cast is superb and the ending lands.", "POSITIVE"),
    ("Flat jokes, flat lighting, flat everything.", "NEGATIVE"),
    ("I expected to hate it, and I was wrong.", "POSITIVE"),
    ("A perfect cure for insomnia.", "NEGATIVE"),
    ("Small, strange and quietly wonderful.", "POSITIVE"),
    ("The trailer was the best part.", "NEGATIVE"),
    ("Not a dull minute in it.", "POSITIVE"),
    ("The plot collapses long before the credits.", "NEGATIVE"),
    ("It should not work, yet it does.", "POSITIVE"),
    ("Great, another remake. Just what we needed.", "NEGATIVE"),
]


def evaluate(reviews, batch_size=8):
    device = "cuda" if torch.cuda.is_available() else "cpu"
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).to(device)
    labels = [model.config.id2label[column] for column in range(model.config.num_labels)]
    metrics = se.Collection(
        matrix=se.ConfusionMatrix(labels, pos_label="POSITIVE"),
        curves=se.Curves(labels, pos_label="POSITIVE", scores="logit"),
        calibration=se.Calibration(labels, pos_label="POSITIVE", scores="logit", bins=5),
    )
    for start in range(0, len(reviews), batch_size):
        texts, truth = zip(*reviews[start : start + batch_size], strict=True)
        tokens = tokenizer(list(texts), padding=True, truncation=True, return_tensors="pt").to(device)
        with torch.inference_mode():
            metrics.update(truth, model(**tokens).logits)
    return metrics.compute()


if __name__ == "__main__":
    reviews = REVIEWS
    if len(sys.argv) > 1:
        with open(sys.argv[1], newline="", encoding="utf-8") as file:
            reviews = [(row["text"], row["label"]) for row in csv.DictReader(file)]
    print(evaluate(reviews))
