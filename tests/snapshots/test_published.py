"""Other people's predictions give their published figures, through uneven batches, workers and bytes."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn import metrics as sk

import streameval as se
from tests.streams import close, uneven_batches

FINDINGS = {"1dAVb": 0.124, "RBBB": 0.07, "LBBB": 0.05, "SB": 0.278, "AF": 0.390, "ST": 0.174}
JOB_LENGTHS = ["VF", "F", "M", "L"]
TWO_CLASSES = ["Class1", "Class2"]
# A file's labels, and its columns of truth, predictions and scores.
FILES = {
    "california_housing.csv.gz": (2, "clf_target", "y_pred", "y_pred_proba"),
    "hpc_cv.csv.gz": (JOB_LENGTHS, "obs", "pred", JOB_LENGTHS),
    "imagenet_resnext101.csv.gz": (1000, "true_label", "pred_label", "confidence"),
    "pathology.csv": (None, "pathology", "scan", None),
    "two_class_example.csv": (TWO_CLASSES, "truth", "predicted", TWO_CLASSES),
}


@cache
def read(path):
    return pd.read_csv(path)


def across_workers(template, truth, predicted, weights=None):
    workers = [template.copy() for _ in range(3)]
    for turn, rows in enumerate(uneven_batches(len(truth), 11)):
        share = None if weights is None else weights.iloc[rows]
        workers[turn % 3].update(truth.iloc[rows], predicted.iloc[rows], sample_weight=share)
    return se.merge(se.from_bytes(worker.to_bytes()) for worker in workers).compute()


def findings(frame, kind):
    return frame[[f"{kind}_{finding}" for finding in FINDINGS]]


def multilabel_figure(frame, metric, label):
    template = se.MultilabelConfusionMatrix(list(FINDINGS), threshold=list(FINDINGS.values()))
    m = across_workers(template, findings(frame, "true"), findings(frame, "score"))
    return getattr(m, metric)(label=label)


def confidence_figure(frame, metric, bins=15, bin=None):
    m = across_workers(se.Calibration(bins=int(bins)), frame.true_label == frame.pred_label, frame.confidence)
    if metric == "mean_confidence":
        return m.calibration_ratio() * (frame.true_label == frame.pred_label).mean()
    if bin is None:
        return m[metric]
    accuracy, confidence, count = m.reliability_curve()[:3]
    return {"bin_accuracy": accuracy, "bin_confidence": confidence, "bin_count": count}[metric][int(bin)]


def figure(frame, file, metric, **options):
    if file == "ecg_multilabel.csv":
        return multilabel_figure(frame, metric, **options)
    if "confidence" in frame and metric != "accuracy":
        return confidence_figure(frame, metric, **options)
    labels, truth, predicted, scores = FILES[file]
    kinds = {
        "roc_auc": se.Curves,
        "average_precision": se.Curves,
        "brier": se.Calibration,
        "log_loss": se.Calibration,
    }
    positive = options.pop("pos_label", "Class1" if labels == TWO_CLASSES else None)
    template = kinds.get(metric, se.ConfusionMatrix)(labels, pos_label=1 if positive == "1" else positive)
    weights = frame.get(options.pop("sample_weight", None))
    m = across_workers(template, frame[truth], frame[scores if metric in kinds else predicted], weights)
    scale = 0.5 if options.pop("scale", None) == "half" else 1
    beta = [float(options.pop("beta"))] if "beta" in options else []
    return scale * getattr(m, metric)(*beta, **options)


def test_every_published_figure(data):
    published = pd.read_csv(data / "published.csv", keep_default_na=False)
    wrong = []
    for row in published.itertuples():
        frame = read(data / row.file)
        if row.subset:
            column, values = row.subset.split("=")
            frame = frame[frame[column].isin(values.split("|"))]
        options = dict(option.split("=") for option in row.options.split(";") if option)
        value = figure(frame, row.file, row.metric, **options)
        if not abs(value - row.value) <= 0.5 * 10.0**-row.decimals:
            wrong.append((row.file, row.metric, row.options, row.value, value))
    assert len(published) > 150
    assert wrong == []


def test_probabilities_just_over_one_go_in_as_they_are(data):
    frame = read(data / "imdb.csv.gz")
    assert frame.p1.max() > 1
    template = se.Collection(
        curves=se.Curves(max_bins=25_000),
        calibration=se.Calibration(),
        matrix=se.ConfusionMatrix(threshold=0.5),
    )
    for scores in frame.p1, frame[["p0", "p1"]]:
        m = across_workers(template, frame.label, scores)
        assert m["curves"].roc_auc() == close(sk.roc_auc_score(frame.label, frame.p1))
        assert m["calibration"].brier() == close(sk.brier_score_loss(frame.label, frame.p1.clip(0, 1)))
        assert m["matrix"].f1() == close(sk.f1_score(frame.label, frame.p1 >= 0.5))


def test_tied_scores_and_a_class_of_one_row(data):
    frame = read(data / "soybean.csv")
    classes = list(frame.columns.drop(["truth", "response"]))
    m = across_workers(se.Curves(classes), frame.truth, frame[classes])
    present = sorted(set(frame.truth))
    assert m.roc_auc() == close(np.mean([sk.roc_auc_score(frame.truth == c, frame[c]) for c in present]))


def test_ten_classes_of_probabilities(data):
    frame = read(data / "cifar10_probabilities.csv.gz")
    scores = frame[[f"p{index}" for index in range(10)]]
    m = across_workers(
        se.Collection(matrix=se.ConfusionMatrix(), top=se.TopK(3), curves=se.Curves(10)), frame.label, scores
    )
    assert np.array_equal(m["matrix"].matrix, sk.confusion_matrix(frame.label, frame.predicted))
    assert m["top"].accuracy(3) == close(sk.top_k_accuracy_score(frame.label, scores, k=3))
    assert m["curves"].roc_auc() == close(sk.roc_auc_score(np.eye(10)[frame.label], scores))


@pytest.mark.parametrize("scores", ["probability", "logit"])
def test_confidences_of_exactly_one(data, scores):
    frame = read(data / "cifar10_resnet110.csv")
    right = frame.true_label == frame.pred_label
    m = across_workers(
        se.Curves(scores=scores), right, logit(frame.confidence) if scores == "logit" else frame.confidence
    )
    assert m.roc_auc() == close(sk.roc_auc_score(right, frame.confidence))
