"""Why a value was refused, and what to do instead. Following the advice must not give a wrong number."""

import math
from typing import Any

import numpy as np

from streameval.errors import InputError, show
from streameval.inputs.arrays import Values
from streameval.inputs.label_values import NotALabel, to_key
from streameval.inputs.labels import Labels
from streameval.inputs.numbers import EXACT_FLOATS, is_number, to_float
from streameval.inputs.shapes import Shape, position_of
from streameval.kernels.rules import MAX_WEIGHT, SCORE_RANGE, is_score
from streameval.state.entries import Array
from streameval.state.keys import Column
from streameval.state.score_keys import Scale

_AS_A_MISS = 'if the model gave no answer, a ConfusionMatrix with unknown="miss" counts it as a miss'


def why_no_class(value: Any, labels: Labels, argument: str) -> str:
    key = to_key(value)
    if key is None:
        fix = _AS_A_MISS if argument == "y_pred" else "pass mask= to leave such rows out"
        return f"{show(value)} is a missing value, not a label; {fix}"
    if isinstance(key, NotALabel):
        if not isinstance(value, float | np.floating) or not math.isfinite(value):
            return key.reason
        if argument == "y_true":
            return f"{key.reason}; if these are scores, the arguments are swapped: the truth comes first"
        return f"{key.reason}; for scores, pass threshold= (one per row) or class_axis= (one per class)"
    assert labels.ids is not None
    reason = f"{show(key)} is not among the labels, {labels.describe()}"
    if labels.names is not None and key in labels.names:
        return f"{reason}: with a mapping, ids come in and names go out"
    if isinstance(key, str) != isinstance(labels.ids[0], str):
        return f"{reason}: text cannot be mixed with numbers"
    example = ", as the foreground of a 0/255 mask is," if key == 255 else ""
    reason += f"; if it is a class{example or ','} declare it in labels= or convert it to its label"
    if argument == "y_true":
        return f"{reason}; only if it marks rows to leave out, pass ignore_index={show(key)}"
    return f"{reason}; {_AS_A_MISS}"


def why_no_score(value: Any, scale: Scale) -> str | None:
    """Why the value is not a valid score, or None if it is one."""
    if value is not None and not is_number(value):
        return f"{show(value)} is not a number"
    score = to_float(value)
    if score != score:
        return "a score is NaN"
    if score != value or (isinstance(value, np.integer) and abs(score) > EXACT_FLOATS):
        return (
            f"{value} does not fit a float64: convert or rescale it"
            if isinstance(value, np.generic)
            else None
        )
    if is_score(score, *SCORE_RANGE[scale]):
        return None
    return (
        f'{show(value)} is not a probability; pass scores="logit" only if these are logits; for other'
        ' units, such as percentages or a risk scale, convert them, or where it is allowed pass scores="raw"'
    )


def why_no_weight(value: Any) -> str:
    if value is not None and not is_number(value):
        return f"{show(value)} is not a number"
    weight = to_float(value)
    rule = f"at most {MAX_WEIGHT}: scale them down" if 0 < weight < math.inf else "finite and not negative"
    return f"{show(weight)} is no weight: weights are {rule}"


def refuse_mixed(labels: Values, counted: Array, rows: Shape, argument: str) -> None:
    """Raise if some of the `counted` rows have text as their label, and others numbers."""
    if isinstance(labels, Column):
        codes = labels.codes.take(counted)
        is_text = np.array([isinstance(key, str) for key in labels.keys]).take(codes)
        if other := int((is_text != is_text[0]).argmax()):
            pair = f"{show(labels.keys[codes[other]])} comes after {show(labels.keys[codes[0]])}"
            raise InputError(
                f"{pair}: text cannot be mixed with numbers", argument, position_of(counted[other], rows)
            )
