"""`PooledMetrics` under loaders that repeat, drop or reorder examples. As a script, this is one rank."""

import json
import os
import subprocess
import sys
import tempfile
import time

import lightning
import pytest
import torch
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import CombinedLoader
from sklearn import metrics as sk
from torch.utils import data
from torch.utils.data import DataLoader

import streameval as se
from streameval.integrations.lightning import PooledMetrics
from tests.integrations import local
from tests.integrations.ranks import join, run_on_two_ranks
from tests.integrations.test_lightning import QUIET
from tests.streams import close

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


class Echo(lightning.LightningModule):
    """An example is a number, and its own class. So the matrix's diagonal says how often each was counted."""

    def __init__(self, pick=torch.as_tensor):
        super().__init__()
        self.weight, self.pick, self.trained = torch.nn.Parameter(torch.zeros(())), pick, []

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        examples = self.pick(batch)
        return None if examples is None else {"y_true": examples, "y_pred": examples}

    test_step = validation_step

    def training_step(self, batch):
        self.trained.append(batch.tolist())
        return {"loss": self.weight * 0, "y_true": batch, "y_pred": batch * (batch % 3 > 0)}


class SlowAtFirst(data.Dataset):
    def __len__(self):
        return 15

    def __getitem__(self, index):
        time.sleep(0.5 if index == 1 else 0)  # In the first batch of the rank that has the repeat.
        return index


class Stream(data.IterableDataset):
    def __init__(self, examples):
        self.examples = examples

    def __iter__(self):
        return iter(self.examples)


class InBlocks(data.DistributedSampler):
    """Each rank gets a run of examples, and the repeat comes first."""

    def __iter__(self):
        return iter(range(self.rank * (self.num_samples - 1), len(self.dataset))[: self.num_samples])


class Prefetcher:
    def __init__(self, loader):
        self.loader = loader

    def __iter__(self):
        return iter(self.loader)


def sort(examples):
    return {"noise": torch.rand(len(examples)), "examples": torch.tensor(sorted(examples))}


def shuffled(seed):
    return data.SubsetRandomSampler(range(11), torch.Generator().manual_seed(seed))


def combined(mode, *sizes):
    return CombinedLoader([DataLoader(range(start, stop), 4) for start, stop in sizes], mode)


def together(batches):
    return torch.cat([batch for batch in batches if batch is not None])


ELEVEN = range(11)
# The loader for a rank; the examples to count once each, or words of the refusal; and the step's choice.
CASES = {
    "out of order": (lambda _: DataLoader(SlowAtFirst(), 4, num_workers=2, in_order=False), range(15)),
    "out of order, kept workers": (
        lambda _: DataLoader(SlowAtFirst(), 4, num_workers=2, in_order=False, persistent_workers=True),
        range(15),
    ),
    "shuffled": (lambda _: DataLoader(ELEVEN, 4, shuffle=True), ELEVEN),
    "a subset": (lambda _: DataLoader(range(30), 4, sampler=range(5, 16)), range(5, 16)),
    "a shuffled subset": (lambda _: DataLoader(range(30), 4, sampler=shuffled(0)), ELEVEN),
    "shuffled by each rank": (lambda rank: DataLoader(ELEVEN, 4, sampler=shuffled(rank)), "same seed"),
    "seeded by each rank": (
        lambda rank: DataLoader(ELEVEN, 4, sampler=data.DistributedSampler(ELEVEN, seed=rank)),
        "same seed",
    ),
    "split twice": (lambda rank: DataLoader(range(12), 4, sampler=range(rank, 12, 2)), "use_distributed"),
    "a sampler's subclass": (lambda _: DataLoader(ELEVEN, 4, sampler=InBlocks(ELEVEN)), ELEVEN),
    "a sorting collate": (lambda _: DataLoader(ELEVEN, 4, collate_fn=sort), ELEVEN, lambda x: x["examples"]),
    "a sorting collate in workers": (
        lambda _: DataLoader(ELEVEN, 8, collate_fn=sort, num_workers=1, sampler=shuffled(3)),
        ELEVEN,
        lambda batch: batch["examples"],
    ),
    "batches as samples": (
        lambda _: DataLoader(torch.arange(11), None, sampler=data.BatchSampler(ELEVEN, 4, False)),
        ELEVEN,
    ),
    "a wrapped loader": (
        lambda _: Prefetcher(DataLoader(ELEVEN, 4, sampler=data.DistributedSampler(ELEVEN))),
        "Prefetcher hides",
    ),
    "a stream for all": (lambda _: DataLoader(Stream(ELEVEN), 4), ELEVEN),
    "a stream for each": (lambda rank: DataLoader(Stream(range(rank, 11, 2)), 4), ELEVEN),
    "steps without a result": (
        lambda _: DataLoader(ELEVEN, 4),
        range(8, 11),
        lambda batch: None if batch[0] < 8 else batch,
    ),
    "a rank without a result": (
        lambda _: DataLoader(ELEVEN, 4),
        range(0, 11, 2),
        lambda batch: None if batch[0] % 2 else batch,
    ),
    "min_size, paired": (lambda _: combined("min_size", (0, 11), (11, 22)), range(11, 22), lambda x: x[1]),
    "min_size, together": (lambda _: combined("min_size", (0, 11), (11, 22)), range(22), together),
    "min_size, cut short": (lambda _: combined("min_size", (0, 8), (8, 25)), range(16), together),
    "max_size": (lambda _: combined("max_size", (0, 4), (4, 22)), range(22), together),
    "max_size, with a repeat": (lambda _: combined("max_size", (0, 4), (4, 21)), "sequential", together),
    "max_size_cycle": (lambda _: combined("max_size_cycle", (0, 4), (4, 22)), "sequential", together),
}
UNTOUCHED = {  # With use_distributed_sampler=False.
    "the whole set for all": (lambda _: DataLoader(ELEVEN, 4), ELEVEN),
    "distributed batches as samples": (
        lambda _: DataLoader(
            torch.arange(11), None, sampler=data.BatchSampler(data.DistributedSampler(ELEVEN), 4, False)
        ),
        ELEVEN,
    ),
}


def trainer_for(*callbacks, **options):
    return lightning.Trainer(callbacks=list(callbacks), enable_checkpointing=False, **QUIET | options)


def counted_examples(total):
    return torch.arange(30).repeat_interleave(torch.tensor(total.compute().matrix).sum(1)).tolist()


class Bar(lightning.Callback):
    def __init__(self):
        self.shown = []

    def on_train_batch_end(self, trainer, *_):
        self.shown.append(dict(trainer.progress_bar_metrics))


def on_two_ranks(folder):
    rank, found, ddp = join(folder), {}, {"devices": 2, "strategy": "ddp"}
    for name, (make_loader, _, *pick) in (CASES | UNTOUCHED).items():
        metrics = PooledMetrics(se.ConfusionMatrix(30), ["count"])
        trainer = trainer_for(metrics, use_distributed_sampler=name in CASES, **ddp)
        try:
            logged = trainer.validate(Echo(*pick), make_loader(rank), verbose=False)[0]
            found[name] = [logged, *map(counted_examples, metrics.totals.values())]
        except ValueError as error:
            found[name] = str(error)
    found["training"] = train(ddp)
    with open(f"{folder}/rank-{rank}.json", "w") as file:
        json.dump(found, file)


def train(options):
    metrics = PooledMetrics(se.Collection(matrix=se.ConfusionMatrix(30)), ["accuracy", "count"], recent=3)
    model, bar = Echo(), Bar()
    trainer = trainer_for(metrics, bar, max_epochs=2, log_every_n_steps=2, **options)
    trainer.fit(model, DataLoader(range(27), 3, shuffle=True), DataLoader(ELEVEN, 4))
    logged = {name: value.item() for name, value in trainer.callback_metrics.items()}
    return {"logged": logged, "shown": bar.shown, "trained": model.trained}


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("loaders")
    run_on_two_ranks("tests.integrations.test_lightning_loaders", folder)
    return [json.loads((folder / f"rank-{rank}.json").read_text()) for rank in range(2)]


@pytest.mark.parametrize("name", CASES | UNTOUCHED)
def test_each_example_counts_once_on_two_ranks(ranks, name):
    expected = (CASES | UNTOUCHED)[name][1]
    if isinstance(expected, str):
        assert expected in ranks[0][name] and expected in ranks[1][name]
    else:
        assert ranks[0][name] == ranks[1][name] == [{"val_count": len(expected)}, list(expected)]


def accuracy(examples):
    return sk.accuracy_score(examples, [example if example % 3 else 0 for example in examples])


def test_a_training_epoch_on_two_ranks(ranks):
    for rank in ranks:
        logged = rank["training"]["logged"]
        assert (logged["train_count"], logged["val_count"]) == (27, 11)
        assert logged["train_accuracy"] == close(accuracy(range(27)), 1e-7)


def test_the_progress_bar_shows_the_last_steps_of_both_ranks(ranks):
    first, second = (rank["training"] for rank in ranks)
    steps = [ours + theirs for ours, theirs in zip(first["trained"], second["trained"], strict=True)]
    for last in (4, 9):
        steps[last].pop()  # The sampler's repeat.
    assert first["shown"] == second["shown"]
    assert (len(steps), first["shown"][0]) == (10, {})
    for step in (1, 3, 4, 6, 8, 9):  # Every second one, and each epoch's last.
        examples = [example for batch in steps[max(step - 2, 0) : step + 1] for example in batch]
        expected = {"recent_accuracy": accuracy(examples), "recent_count": len(examples)}
        assert first["shown"][step] == close(expected, 1e-7)


def test_training_resumed_within_an_epoch(tmp_path):
    loader = DataLoader(range(27), 3)
    saver = lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "step", every_n_train_steps=4)
    lightning.Trainer(callbacks=[saver], max_steps=5, **QUIET).fit(Echo(), loader)
    metrics, model = PooledMetrics(se.ConfusionMatrix(30)), Echo()
    trainer_for(metrics, max_epochs=1).fit(model, loader, ckpt_path=tmp_path / "step.ckpt")
    assert counted_examples(metrics.totals["train"]) == [x for batch in model.trained for x in batch] != []


@pytest.mark.parametrize(
    ("accumulator", "name", "words"),
    [
        (se.ConfusionMatrix(3), "f1_marco", "no metric is named 'f1_marco'"),
        (se.ConfusionMatrix(), "recal/dog", "no metric is named"),
        (se.ConfusionMatrix(["cat", "dog"]), "recall/dgo", "no class is labelled 'dgo'"),
        (se.Collection(a=se.ConfusionMatrix(3), b=se.ConfusionMatrix()), "mcc", "a/mcc or b/mcc"),
    ],
)
def test_a_wrong_name_fails_at_once(accumulator, name, words):
    with pytest.raises(ValueError, match=words):
        PooledMetrics(accumulator, [name])


def test_a_label_that_is_yet_to_be_learnt_is_no_wrong_name():
    metrics = PooledMetrics(se.Collection(matrix=se.ConfusionMatrix()), ["recall/3", "matrix/support/4"])
    logged = trainer_for(metrics).validate(Echo(), DataLoader(ELEVEN, 4), verbose=False)
    assert logged == [{"val_recall/3": 1, "val_matrix/support/4": 1}]


class MeetingInAFile(DDPStrategy):
    def setup_distributed(self):
        if not torch.distributed.is_initialized():
            join(self.folder)
        super().setup_distributed()


class Reader(Echo):
    def on_validation_end(self):
        assert self.trainer.callbacks[0].totals["val"].compute().count == 7


def in_started_ranks(method):
    metrics, strategy = PooledMetrics(se.ConfusionMatrix(30)), MeetingInAFile(start_method=method)
    trainer = trainer_for(metrics, devices=2, strategy=strategy, max_epochs=1)
    strategy.folder = tempfile.mkdtemp()
    trainer.fit(Echo(), DataLoader(range(9), 4), DataLoader(ELEVEN, 4))
    strategy.folder = tempfile.mkdtemp()
    trainer.validate(Reader(), DataLoader(range(7), 4), verbose=False)
    print(json.dumps({name: counted_examples(total) for name, total in metrics.totals.items()}))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_totals_reach_the_process_that_started_the_ranks(method, tmp_path):
    environment = os.environ | {
        "PYTHONPATH": str(local.ROOT),
        "OMP_NUM_THREADS": "1",
        "TMPDIR": str(tmp_path),
    }
    command = [sys.executable, "-m", "tests.integrations.test_lightning_loaders", method]
    printed = subprocess.check_output(command, env=environment, cwd=tmp_path, timeout=200)
    expected = {"train": list(range(9)), "val": list(range(7))}
    assert json.loads(printed.splitlines()[-1]) == expected
    assert list(tmp_path.glob("streameval-*")) == []


if __name__ == "__main__":
    (in_started_ranks if sys.argv[1] in ("fork", "spawn") else on_two_ranks)(sys.argv[1])
