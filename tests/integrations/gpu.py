"""The tests that need an NVIDIA GPU, and fail without one. `make test-gpu` runs them."""

import os
import warnings

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Three libraries share the card.

import cupy
import jax
import numpy as np
import pytest
import torch

import streameval as se
from streameval.integrations.torch import all_merge
from tests.integrations import test_tensors as checks
from tests.streams import counted


def on_cuda(values):
    return torch.from_numpy(values).cuda()


def waits(accumulator, batch):
    """How often PyTorch waits for the GPU in one update."""
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            accumulator.update(**batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return sum("called a synchronizing" in str(warning.message) for warning in caught)


class TestTorch(checks.TorchChecks):
    @pytest.fixture
    def place(self):
        return on_cuda

    @checks.cases(checks.COUNTED_THERE | checks.REDUCED_THERE)
    def test_one_synchronisation(self, case):
        batch = checks.arguments(case)
        assert waits(case[0](), checks.moved(batch, on_cuda)) == 1
        assert waits(case[0](), batch | {"y_pred": on_cuda(batch["y_pred"].copy())}) == 1

    @checks.cases(checks.COUNTED_THERE)
    def test_with_deterministic_algorithms_and_autocast(self, case):
        torch.use_deterministic_algorithms(True)
        try:
            with torch.autocast("cuda"):
                ours = checks.fed(case[0](), checks.moved(checks.arguments(case), on_cuda))
        finally:
            torch.use_deterministic_algorithms(False)
        assert ours == checks.fed(case[0](), checks.arguments(case))


class TestJax(checks.DeviceChecks):
    @pytest.fixture
    def place(self):
        return lambda values: jax.device_put(values, jax.devices("gpu")[0])


class TestCuPy(checks.DeviceChecks):
    @pytest.fixture
    def place(self):
        return cupy.asarray


PLACES = pytest.mark.parametrize(
    "place", [on_cuda, jax.numpy.asarray, cupy.asarray], ids=["torch", "jax", "cupy"]
)


@PLACES
@pytest.mark.parametrize(
    ("classes", "shape"), [(19, (3, 257, 513)), (150, (2, 128, 128)), (50_257, (2, 300))]
)
def test_large_batches_with_ties_and_nan(classes, shape, place):
    """Large reductions take other kernels, which must also pass NaN on and break ties alike."""
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=shape)
    scores = random.integers(8, size=(shape[0], classes, *shape[1:]), dtype=np.int8).astype(np.float32)
    for make in (se.ConfusionMatrix, checks.trio):
        ours = counted(make(classes, class_axis=1), place(truth), place(scores))
        checks.assert_same(ours, counted(make(classes, class_axis=1), truth, scores))
    scores[1, classes // 2].flat[7] = np.nan
    with pytest.raises(se.InputError, match=r"row 1 .*NaN"):
        se.ConfusionMatrix(classes, class_axis=1).update(place(truth), place(scores))


def test_scratch_space_on_the_gpu_does_not_grow_with_the_batch():
    logits = torch.randn(8, 2048, 50_257, device="cuda", dtype=torch.bfloat16)
    tokens = torch.randint(50_257, (8, 2048), device="cuda")
    torch.cuda.reset_peak_memory_stats()
    m = counted(checks.trio(50_257, class_axis=-1), tokens[:, 1:], logits[:, :-1]).compute()
    assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 2**30
    assert m["matrix"].count == 8 * 2047


def test_a_busy_side_stream_is_waited_for():
    with torch.cuda.stream(torch.cuda.Stream()):
        truth, scores = on_cuda(checks.TRUTH), on_cuda(checks.LOGITS)
        ours = counted(checks.trio_by_pixel(), truth, scores).empty_copy()
        torch.cuda._sleep(200_000_000)
        ours.update(truth.flip(0), scores + 0)
    checks.assert_same(ours, counted(checks.trio_by_pixel(), checks.TRUTH[::-1], checks.LOGITS))


def test_all_merge_over_nccl(tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        ours = counted(checks.by_pixel(), on_cuda(checks.TRUTH), on_cuda(checks.LOGITS))
        assert all_merge(ours) == counted(checks.by_pixel(), checks.TRUTH, checks.LOGITS)
    finally:
        torch.distributed.destroy_process_group()
