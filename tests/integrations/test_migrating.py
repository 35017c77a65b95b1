"""Every row of the tables of calls in docs/migrating.md, against the real libraries."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from torchmetrics import classification

pytestmark = pytest.mark.filterwarnings("ignore")  # The others warn of 0/0.
PAGE = (Path(__file__).parents[2] / "docs/migrating.md").read_text(encoding="utf-8")
CALLS, DIFFERENCES = (
    [
        [cell.strip(" `") for cell in row.split("|")[1:-1]]
        for row in re.findall(r"^\|.*`.*", part, re.MULTILINE)
    ]
    for part in PAGE.partition("\n## Calls")[2].split("\n## Where values differ")
)


@pytest.fixture(scope="module")
def names():
    found = {}
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], found)
    return found


def flat(value):
    return np.concatenate([np.ravel(part) for part in (value if isinstance(value, tuple) else [value])])


@pytest.mark.parametrize(("theirs", "on_tensors", "ours"), CALLS, ids=[row[2] for row in CALLS])
def test_calls_agree(theirs, on_tensors, ours, names):
    value = flat(eval(ours, names))
    assert theirs or on_tensors
    if theirs:
        np.testing.assert_allclose(value, flat(eval(theirs, names)), rtol=1e-12)
    if on_tensors:
        tensors = {
            name: torch.tensor(array) for name, array in names.items() if isinstance(array, np.ndarray)
        }
        np.testing.assert_allclose(value, flat(eval(on_tensors, vars(classification) | tensors)), rtol=1e-5)


@pytest.mark.parametrize("row", DIFFERENCES, ids=[row[0] for row in DIFFERENCES])
def test_differences_are_as_stated(row, names):
    for call, stated in (row[1:3], row[3:5]):
        if stated == "raises":
            with pytest.raises(ValueError):
                eval(call, names)
        else:
            assert eval(call, names) == pytest.approx(float(stated), abs=5e-5, nan_ok=True)


def test_what_the_page_says_of_torchmetrics():
    truth, half = torch.tensor([1, 1]), torch.tensor([0.5, 0.5])
    assert classification.BinaryRecall()(half, truth) == 0  # A score must exceed the threshold.
    assert classification.BinaryRecall()(torch.tensor([0.2, 2.0]), truth) == 1  # Now 0.2 is a logit.
    assert classification.BinaryRecall()(half, truth * 0) == 0
    # 0.5 shares a bin with 0.75, not with 0.25.
    assert classification.BinaryCalibrationError(2)(torch.tensor([0.25, 0.5]), torch.tensor([0, 1])) == 0.375
    with pytest.raises(RuntimeError):
        classification.MulticlassConfusionMatrix(2)(torch.tensor([0, 1, 4]), torch.tensor([0, 1, 1]))
