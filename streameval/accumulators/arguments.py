"""Checks of the constructors' arguments."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from streameval.errors import show
from streameval.kernels.rules import SCORE_RANGE
from streameval.state.score_keys import Scale


def whole_number(value: Any, name: str, least: int, most: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from {least:,} to {most:,}, not {show(value)}")
    return int(value)


def one_of(value: Any, name: str, *choices: Any) -> Any:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {show(value)}")
    return choices[choices.index(value)]


def axis_setting(class_axis: Any) -> int | None:
    return None if class_axis is None else whole_number(class_axis, "class_axis", -64, 64)


def threshold_setting(threshold: Any, scale: Scale) -> float:
    value = threshold.item() if getattr(threshold, "shape", None) == () else threshold
    if not isinstance(value, Real) or value != value:
        raise ValueError(f"threshold must be a number, not {show(threshold)}")
    low, high = (0, 1) if scale == "logit" else SCORE_RANGE[scale]
    if not (low <= float(value) <= high or (scale == "probability" and value == np.inf)):
        raise ValueError(
            f'threshold must be a probability, not {show(value)}; for other units, pass scores="raw"'
        )
    return float(value) + 0.0
