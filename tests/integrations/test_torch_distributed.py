"""`all_merge` and `padding_mask` on four real gloo ranks, which start once for all these tests."""

import multiprocessing
from datetime import timedelta

import pandas as pd
import pytest
import torch
import torch.distributed as dist
from sklearn.metrics import accuracy_score
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

import streameval as se
from streameval.integrations.torch import all_merge, padding_mask
from tests.integrations import local

RANKS = 4


def serve(rank, meeting, connection):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", meeting, timedelta(seconds=120), RANKS, rank)
    for task, arguments in iter(connection.recv, None):
        try:
            connection.send(task(rank, *arguments))
        except Exception as error:
            connection.send(error)
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def on_ranks(tmp_path_factory):
    """Run a function of the rank on every rank, and give what each returned or raised."""
    context, meeting = (
        multiprocessing.get_context("spawn"),
        (tmp_path_factory.mktemp("gloo") / "meet").as_uri(),
    )
    pipes = [context.Pipe() for _ in range(RANKS)]
    ranks = [context.Process(target=serve, args=(rank, meeting, pipes[rank][1])) for rank in range(RANKS)]
    for process in ranks:
        process.start()

    def on_ranks(task, *arguments):
        for ours, _ in pipes:
            ours.send((task, arguments))
        assert all(ours.poll(150) for ours, _ in pipes), "a rank hangs"
        return [ours.recv() for ours, _ in pipes]

    yield on_ranks
    for process in ranks:
        process.kill()
        process.join()


def counted(template, truth, predicted):
    accumulator = template.copy()
    accumulator.update(truth, predicted)
    return accumulator


def merge_thirds(rank, template, truth, predicted):
    """The last rank has no rows."""
    third = slice(rank * len(truth) // 3, (rank + 1) * len(truth) // 3)
    mine = counted(template, truth[third], predicted[third]) if rank < 3 else template
    before = mine.to_bytes()
    all_merge(mine)
    total = all_merge(mine)
    assert mine.to_bytes() == before
    return total.to_bytes()


@pytest.mark.parametrize("as_text", [False, True])
def test_imagenet(on_ranks, data, as_text):
    rows = pd.read_csv(data / "imagenet_resnext101.csv.gz", dtype=str if as_text else None)
    inputs = se.ConfusionMatrix(None if as_text else 1000), rows.true_label.tolist(), rows.pred_label.tolist()
    assert on_ranks(merge_thirds, *inputs) == [counted(*inputs).to_bytes()] * RANKS
    assert counted(*inputs).compute().accuracy() == accuracy_score(*inputs[1:])


def merge_thresholds(rank, odd_one):
    return all_merge(counted(se.ConfusionMatrix(threshold=0.7 if rank == odd_one else 0.3), [1], [0.5]))


def test_different_settings_raise_everywhere_and_the_ranks_go_on(on_ranks):
    for error in on_ranks(merge_thresholds, 2):
        assert isinstance(error, se.MergeError)
        assert "rank 0 does not merge with rank 2" in str(error) and "threshold" in str(error)
    assert [total.compute().count for total in on_ranks(merge_thresholds, None)] == [RANKS] * RANKS


def merge_odd_ranks(rank):
    return list(all_merge(counted(se.ConfusionMatrix(), rank, rank), dist.new_group([1, 3])).compute().labels)


def test_a_subgroup(on_ranks):
    results = on_ranks(merge_odd_ranks)
    assert results[1::2] == [[1, 3]] * 2
    assert [str(error) for error in results[::2]] == [f"rank {rank} is not in this group" for rank in (0, 2)]


def count_row_numbers(rank, rows):
    dataset = TensorDataset(torch.arange(rows), torch.arange(rows))
    loader = DataLoader(dataset, 2, sampler=DistributedSampler(dataset, shuffle=True))
    names = {"loader": loader, "model": torch.nn.Identity(), "matrix": se.ConfusionMatrix(rows)}
    exec(local.recipe("workers.md", "padding_mask"), names)
    return names["m"].matrix.diagonal().tolist()


@pytest.mark.parametrize("rows", [2, 3, 8, 13])
def test_padding_is_counted_once(on_ranks, rows):
    assert on_ranks(count_row_numbers, rows) == [[1] * rows] * RANKS


def test_padding_mask_takes_only_a_distributed_sampler():
    assert padding_mask(DistributedSampler(range(7), 3, 2, drop_last=True)).tolist() == [True, True]
    with pytest.raises(TypeError, match="not DataLoader"):
        padding_mask(DataLoader(range(7)))


def test_without_a_process_group(monkeypatch):
    matrix = counted(se.ConfusionMatrix(2), [1], [1])
    assert all_merge(matrix) == matrix and all_merge(matrix) is not matrix
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="init_process_group"):
        all_merge(matrix)
