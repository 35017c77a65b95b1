"""`ComputeMetrics` in a `Trainer` on two ranks. Run as a script, this file is one of them."""

import json
import os
import sys

import numpy as np
import pytest
import torch
import transformers
from sklearn import metrics as sk

import streameval as se
from streameval.integrations.transformers import ComputeMetrics
from tests.integrations.ranks import join, run_on_two_ranks
from tests.integrations.test_transformers import MODES, examples, logits_of, tiny, trainer


class Stream(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


class SizedStream(Stream):
    def __len__(self):
        return len(self.rows)


def sentences(count=11):
    return examples(lambda random, _: random.integers(3))[:count]


def tagged():
    return examples(lambda random, length: random.integers(3, size=length))[:11]


def even(rows):
    """Dispatched batches need one length."""
    return [row | {"input_ids": row["input_ids"][:2]} for row in rows]


SHARDED = {"accelerator_config": {"dispatch_batches": False}}
OBJECTS = {"eval_use_gather_object": True}
# The rows, their container, the arguments, and words of the refusal in each mode that has one.
CASES = {
    "a list": (sentences(), list, {}, {}),
    "a dispatched stream": (even(sentences()), Stream, {}, {}),
    "a sharded stream": (sentences(), Stream, SHARDED, {}),
    "a sharded stream of tokens": (tagged(), Stream, SHARDED, {}),
    "a sharded stream of known length": (sentences(), SizedStream, SHARDED, {}),
    "a sharded stream shorter than a batch": (sentences(3), Stream, SHARDED, {}),
    "a sharded stream of split batches": (
        sentences(),
        Stream,
        {"accelerator_config": {"dispatch_batches": False, "split_batches": True}},
        {},
    ),
    "a sharded stream that runs dry": (
        sentences(),
        lambda rows: Stream(iter(rows)),
        SHARDED,
        dict.fromkeys(MODES, "dispatch_batches"),
    ),
    "objects": (sentences(), list, OBJECTS, {"at the end": "eval_do_concat_batches=False"}),
    "objects in full batches": (sentences(16), list, OBJECTS, {}),
    "objects of tokens": (tagged(), list, OBJECTS, {"at the end": "eval_do_concat_batches=False"}),
    "out of order": (
        sentences(),
        list,
        {"dataloader_in_order": False, "dataloader_num_workers": 2},
        dict.fromkeys(MODES, "dataloader_in_order"),
    ),
}


def pack(rows):
    return {name: torch.cat([torch.as_tensor(row[name]) for row in rows])[None] for name in rows[0]}


def model_for(rows):
    is_tagged = np.ndim(rows[0]["labels"])
    kinds = transformers.DistilBertForSequenceClassification, transformers.DistilBertForTokenClassification
    return tiny(kinds[is_tagged])


def on_two_ranks(folder):
    rank, found = join(folder), {}
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    for name, (rows, container, arguments, _) in CASES.items():
        for mode, settings in MODES.items():
            metrics = ComputeMetrics(se.ConfusionMatrix(3, class_axis=-1))
            evaluator = trainer(
                model_for(rows), metrics, folder, json.loads(json.dumps(settings | arguments))
            )
            assert evaluator.args.world_size == 2
            try:
                evaluator.evaluate(container(rows))
                found[f"{name}, {mode}"] = metrics.total.compute().matrix.tolist()
            except se.InputError as error:
                found[f"{name}, {mode}"] = str(error)
    evaluator = trainer(model_for(tagged()), ComputeMetrics(se.ConfusionMatrix(3, class_axis=-1)), folder, {})
    evaluator.data_collator = pack
    with pytest.raises(se.InputError) as refusal:
        evaluator.evaluate(tagged())
    found["packed"] = str(refusal.value)
    with open(f"{folder}/rank-{rank}.json", "w") as file:
        json.dump(found, file)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainer")
    run_on_two_ranks("tests.integrations.test_transformers_ranks", folder)
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CASES)
def test_each_example_counts_once(ranks, name, mode):
    rows, _, _, refusals = CASES[name]
    first, second = (rank[f"{name}, {mode}"] for rank in ranks)
    assert first == second
    if mode in refusals:
        assert refusals[mode] in first
    else:
        truth, logits = (
            np.hstack([row["labels"] for row in rows]),
            np.vstack(logits_of(model_for(rows), rows)),
        )
        assert first == sk.confusion_matrix(truth, logits.argmax(1), labels=range(3)).tolist()


def test_repeats_packed_into_a_row_are_refused(ranks):
    assert "4 rows for 11 examples" in ranks[0]["packed"]


if __name__ == "__main__":
    on_two_ranks(sys.argv[1])
