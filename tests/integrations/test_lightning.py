"""`PooledMetrics` in real Lightning runs. Run as a script, this file is the one on two ranks."""

import sys

import lightning
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from sklearn import metrics as sk
from torch.utils.data import BatchSampler, DataLoader, DistributedSampler, TensorDataset

import streameval as se
from streameval.integrations.lightning import PooledMetrics
from tests.integrations.manual import run_blocks
from tests.integrations.ranks import join, run_on_two_ranks
from tests.streams import close, counted

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
QUIET = {"accelerator": "cpu", "logger": False, "enable_progress_bar": False, "enable_model_summary": False}


def dataset(rows):
    features = torch.randn(rows, 3, generator=torch.Generator().manual_seed(rows))
    return TensorDataset(torch.arange(rows), features, (features + features.roll(1, 0) / 2).argmax(1))


class Classifier(lightning.LightningModule):
    """Keeps its predictions, by stage and epoch and then by row, so that a repeated row is kept once."""

    def __init__(self, step=dict):
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.step, self.kept = torch.nn.Linear(3, 3), step, {}

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.layer(batch[1]), batch[2])

    def validation_step(self, batch, batch_idx, dataloader_idx=0):
        rows, features, truth = batch
        logits = self.layer(features)
        kept = self.kept.setdefault((self.trainer.state.stage.value, self.current_epoch, dataloader_idx), {})
        kept.update(zip(rows.tolist(), torch.stack([truth, logits.argmax(1)], 1).tolist(), strict=True))
        return self.step(y_true=truth, y_pred=logits, loss=0, mask=rows != 1 if dataloader_idx else None)

    test_step = validation_step


class History(lightning.Callback):
    def __init__(self):
        self.logged = []

    def on_validation_end(self, trainer, module):
        self.logged.append({name: value.item() for name, value in trainer.callback_metrics.items()})


def on_two_ranks(folder):
    rank = join(folder)
    metrics, history, model = PooledMetrics(se.ConfusionMatrix(3)), History(), Classifier()
    best = ModelCheckpoint(folder, "best", monitor="val_f1_macro", mode="max")
    stop = EarlyStopping("val_count", mode="max", patience=2)  # It never rises, so there are three epochs.
    trainer = lightning.Trainer(
        devices=2, strategy="ddp", max_epochs=9, callbacks=[metrics, history, best, stop], **QUIET
    )
    trainer.fit(model, DataLoader(dataset(64), 8), DataLoader(dataset(37), 8))
    # The repeat is alone in its batch; in one with a mask; the rank's only row; and absent.
    loaders = [DataLoader(dataset(rows), 8) for rows in (17, 21, 1, 12)]
    tested = trainer.test(model, loaders, verbose=False)
    found = {"kept": model.kept, "logged": history.logged, "tested": tested, "best": best.best_model_score}
    torch.save(found, f"{folder}/rank-{rank}.pt")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lightning")
    run_on_two_ranks("tests.integrations.test_lightning", folder)
    return folder, [torch.load(folder / f"rank-{rank}.pt") for rank in range(2)]


def kept(ranks, *key, without=None):
    rows = ranks[0]["kept"][key] | ranks[1]["kept"][key]
    return zip(*(pair for row, pair in rows.items() if row != without), strict=True)


def test_each_epoch_on_two_ranks_equals_scikit_learn(run):
    _, ranks = run
    sanity_check, *epochs = ranks[0]["logged"]
    assert (sanity_check, len(epochs)) == ({}, 3)
    assert ranks[1]["logged"] == ranks[0]["logged"]
    for epoch, logged in enumerate(epochs):
        truth, predicted = kept(ranks, "validate", epoch, 0)
        assert logged["val_count"] == len(truth) == 37
        assert logged["val_f1_macro"] == close(sk.f1_score(truth, predicted, average="macro"), 1e-7)
        assert logged["val_mcc"] == close(sk.matthews_corrcoef(truth, predicted), 1e-7)


@pytest.mark.parametrize(("loader", "rows"), [(0, 17), (1, 20), (2, 1), (3, 11)])
def test_each_test_loader_is_pooled_by_itself(run, loader, rows):
    _, ranks = run
    truth, predicted = kept(ranks, "test", 3, loader, without=1 if loader else None)
    logged = ranks[0]["tested"][loader]
    assert logged[f"test_{loader}_count"] == len(truth) == rows
    assert logged[f"test_{loader}_accuracy"] == close(sk.accuracy_score(truth, predicted), 1e-7)


def test_the_best_checkpoint_holds_its_epochs_total(run):
    folder, ranks = run
    checkpoint, metrics = (
        torch.load(folder / "best.ckpt", weights_only=True),
        PooledMetrics(se.ConfusionMatrix(3)),
    )
    metrics.load_state_dict(checkpoint["callbacks"][metrics.state_key])
    assert metrics.totals["val"] == counted(
        se.ConfusionMatrix(3), *kept(ranks, "validate", checkpoint["epoch"], 0)
    )
    assert ranks[0]["best"] == max(logged["val_f1_macro"] for logged in ranks[0]["logged"][1:])


def validate(model, loader, *callbacks):
    trainer = lightning.Trainer(callbacks=list(callbacks), enable_checkpointing=False, **QUIET)
    return trainer.validate(model, loader, verbose=False)[0]


def test_two_callbacks_with_chosen_names():
    model = Classifier()
    logged = validate(
        model,
        DataLoader(dataset(30), 8),
        PooledMetrics(se.ConfusionMatrix({0: "cat", 1: "dog", 2: "fox"}), ["recall/dog"]),
        PooledMetrics(se.Collection(top=se.TopK(1)), ["top/top1_accuracy"], prefix="all_"),
    )
    truth, predicted = zip(*model.kept["validate", 0, 0].values(), strict=True)
    expected = {
        "val_recall/dog": sk.recall_score(truth, predicted, average=None)[1],
        "val_all_top/top1_accuracy": sk.accuracy_score(truth, predicted),
    }
    assert logged == close(expected, 1e-7)


class Plain(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 3)

    configure_optimizers = Classifier.configure_optimizers

    def forward(self, features):
        return self.layer(features)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.layer(batch[0]), batch[1])


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loader = DataLoader(TensorDataset(*dataset(37).tensors[1:]), 8)
    names = run_blocks("frameworks.md", "lightning", Classifier=Plain, train_loader=loader, val_loader=loader)
    m = names["metrics"].totals["val"].compute()
    assert (m.count, m["f1_macro"]) == close((37, names["best"].best_model_score.item()), 1e-7)
    assert names["training"].totals["train"].compute().count == 37


class Backwards(BatchSampler):
    def __iter__(self):
        return reversed(list(super().__iter__()))


def test_what_would_be_miscounted_is_refused():
    rows, metrics = dataset(21), PooledMetrics(se.ConfusionMatrix(3))
    sampler = DistributedSampler(rows, num_replicas=2, rank=1)
    with pytest.raises(se.InputError, match='dict with "y_true"'):
        validate(Classifier(lambda **_: None), DataLoader(rows, 8), metrics)
    with pytest.raises(se.InputError, match='dict with "y_true"'):
        validate(Classifier(lambda y_pred, **_: y_pred), DataLoader(rows, 8), metrics)
    filtered = Classifier(lambda y_true, y_pred, **_: {"y_true": y_true[1:], "y_pred": y_pred[1:]})
    with pytest.raises(se.InputError, match="7 rows for a batch of 8"):
        validate(filtered, DataLoader(rows, 8, sampler=sampler), metrics)
    with pytest.raises(ValueError, match="Backwards hides"):
        validate(Classifier(), DataLoader(rows, batch_sampler=Backwards(sampler, 8, False)), metrics)
    with pytest.raises(ValueError, match="template"):
        PooledMetrics(counted(se.ConfusionMatrix(3), 0, 0))
    assert validate(Classifier(), DataLoader(rows, 8, sampler=sampler), metrics)["val_count"] == 10


if __name__ == "__main__":
    on_two_ranks(sys.argv[1])


def test_a_step_gives_units_and_named_groups():
    def step(y_true, y_pred, **_):
        rows = torch.arange(len(y_true))
        return {"y_true": y_true, "y_pred": y_pred, "unit": rows // 2, "group": {"half": rows % 2}}

    template = se.Clustered(se.Grouped(se.ConfusionMatrix(3), by="half"))
    metrics, model = PooledMetrics(template, names=["gap/accuracy"]), Classifier(step)
    trainer = lightning.Trainer(callbacks=[metrics], **QUIET)
    (logged,) = trainer.validate(model, DataLoader(dataset(60), 60), verbose=False)
    truth, predicted = torch.tensor(list(model.kept["validate", 0, 0].values())).T
    even, odd = (sk.accuracy_score(truth[half::2], predicted[half::2]) for half in (0, 1))
    assert logged["val_gap/accuracy"] == close(abs(even - odd), 1e-6)
    assert list(metrics.totals.values()) == [counted(template, **step(truth, predicted))]
