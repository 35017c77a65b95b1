"""A scorer for scikit-learn's `cross_validate` and searches, which gives many metrics from one pass."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

import streameval as se
from streameval.snapshots import Snapshot, UnknownName

# These are the same whichever of two classes is the positive one.
_SYMMETRIC = {"roc_auc", "log_loss", "perplexity", "normalized_entropy", "brier"}
_ORDINAL = {"kappa_linear", "kappa_quadratic"}
_MOST_BINS = 2**28


class Scorer:
    """Pass one as `scoring=`. `names` are flat names, and the classes are the estimator's.

    scikit-learn maximises scores, so a metric where lower is better is negated and named
    `neg_NAME`. The metrics of a confusion matrix are those of `predict`. The others are those of
    `predict_proba`, or of `decision_function` where there is none. Each is called once at most.
    """

    def __init__(self, names: Sequence[str], *, pos_label: int | str | None = None) -> None:
        listed = [names] if isinstance(names, str) else names
        self.names, self.pos_label = [name.removeprefix("neg_") for name in listed], pos_label
        self._kinds = {name: _kind_of(name) for name in self.names}

    def __call__(self, estimator: Any, X: Any, y_true: Any, sample_weight: Any = None) -> dict[str, float]:
        kinds = set(self._kinds.values())
        is_multilabel = np.shape(y_true)[1:] not in ((), (1,))
        labels = np.shape(y_true)[1] if is_multilabel else _labels(estimator, y_true)
        scores, scale = _scores(estimator, X, labels) if kinds - {se.ConfusionMatrix} else (None, "")
        snapshots: dict[type, Snapshot] = {}
        for kind in kinds:
            accumulator = self._accumulator(kind, labels, scale, rows=np.shape(y_true)[0])
            predictions = estimator.predict(X) if kind is se.ConfusionMatrix else scores
            snapshots[kind] = se.evaluate(accumulator, y_true, predictions, sample_weight=sample_weight)
        values = {}
        for name, kind in self._kinds.items():
            value, is_loss = snapshots[kind].value(name), snapshots[kind].describe(name).direction == "lower"
            values[f"neg_{name}" if is_loss else name] = -value if is_loss else value
        return values

    def __repr__(self) -> str:
        return f"Scorer({self.names}, pos_label={self.pos_label!r})"

    def _accumulator(self, kind: type, labels: Any, scale: Any, rows: int) -> se.Accumulator[Any]:
        """`labels` is a list of classes, or the number of labels that a row may have at once."""
        names = [name for name in self.names if self._kinds[name] is kind]
        bins = min(max(rows, 2), _MOST_BINS)  # One bin per score keeps the curves exact.
        if isinstance(labels, int):
            if kind is se.ConfusionMatrix:
                return se.MultilabelConfusionMatrix(labels)
            if kind is se.Curves:
                return se.Curves(labels, multilabel=True, max_bins=bins, scores=scale)
            raise ValueError(f"{names[0]} needs one true class per row, but the truth is multilabel")
        positive = self.pos_label
        if positive is None and len(labels) == 2 and set(names) <= _SYMMETRIC:
            positive = labels[1]
        if kind is se.ConfusionMatrix:
            if _ORDINAL.intersection(names) and len(labels) > 2 and isinstance(labels[0], str):
                raise ValueError("weighted kappa needs classes in order: number them in place of naming them")
            return se.ConfusionMatrix(labels, pos_label=positive)
        if kind is se.Curves:
            return se.Curves(labels, pos_label=positive, max_bins=bins, scores=scale)
        if kind is se.TopK:
            return se.TopK(max(_rank_in(name) or len(labels) for name in names), labels=labels, scores=scale)
        if scale != "probability":
            raise ValueError(f"{names[0]} needs probabilities, but the estimator has no predict_proba")
        return se.Calibration(labels, pos_label=positive)


def _kind_of(name: str) -> type:
    """The kind of accumulator that has this metric."""
    candidates: list[tuple[type, se.Accumulator[Any]]] = [
        (se.ConfusionMatrix, se.ConfusionMatrix(2)),
        (se.ConfusionMatrix, se.MultilabelConfusionMatrix(2)),
        (se.Curves, se.Curves()),
        (se.Calibration, se.Calibration()),
        (se.TopK, se.TopK(_rank_in(name) or 1)),
    ]
    for kind, accumulator in candidates:
        try:
            needs = accumulator.compute().describe(name).needs
        except UnknownName:
            continue
        if needs:
            raise ValueError(f"{name} needs its {needs}: give it in a function of your own, with se.metric")
        return kind
    raise UnknownName(f"no metric is named {name!r}; flat names are such as f1_macro, recall/cat or roc_auc")


def _rank_in(name: str) -> int | None:
    found = re.fullmatch(r"top(\d+)_accuracy", name)
    return int(found[1]) if found else None


def _labels(estimator: Any, y_true: Any) -> list[Any]:
    """The estimator's classes, and those that only this fold has, in order."""
    return sorted({*np.asarray(estimator.classes_).tolist(), *np.ravel(y_true).tolist()})


def _scores(estimator: Any, X: Any, labels: Any) -> tuple[Any, str]:
    """A column for each of `labels`, and the scale. A class that the estimator never saw scores lowest."""
    has_probabilities = hasattr(estimator, "predict_proba")
    scores = estimator.predict_proba(X) if has_probabilities else estimator.decision_function(X)
    scale, lowest = ("probability", 0) if has_probabilities else ("raw", np.finfo(np.float64).min)
    if isinstance(labels, int):
        if isinstance(scores, list):  # For each label, a column for 0 and one for 1, if both were seen.
            pairs = zip(scores, estimator.classes_, strict=True)
            scores = np.column_stack([columns @ (classes == 1) for columns, classes in pairs])
        return scores, scale
    if not has_probabilities and np.ndim(scores) == 2 and _is_one_versus_one(estimator):
        raise ValueError('these scores are for pairs of classes: set decision_function_shape="ovr"')
    scores = np.column_stack([-scores, scores]) if np.ndim(scores) == 1 else np.asarray(scores)
    positions = {label: position for position, label in enumerate(labels)}
    columns = np.full((len(scores), len(labels)), lowest, np.float64)
    columns[:, [positions[label] for label in np.asarray(estimator.classes_).tolist()]] = scores
    return columns, scale


def _is_one_versus_one(estimator: Any) -> bool:
    settings = getattr(estimator, "best_estimator_", estimator).get_params()
    return any(
        name.endswith("decision_function_shape") and value == "ovo" for name, value in settings.items()
    )
