"""Tensors of every library give what NumPy arrays give: on the host, and by the route of a GPU.

`gpu.py` runs `DeviceChecks` on a real GPU. Here, arrays on the CPU pretend to be on one.
"""

import array as stdlib_array
import gc
import os
import subprocess
import sys
import weakref
from contextlib import contextmanager
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from numba.core import event
from sklearn import metrics as sk

import streameval as se
from streameval.accumulators import on_device
from streameval.inputs import backends, device
from tests.streams import LEAF, LEAVES, NESTINGS, TAGS, build, close, counted, draw_rows, fed, figures, named

NUMERIC = [
    name for name in LEAVES if name not in ("named", "learnt-text", "learnt-numbers", "learnt-entities")
]
every_leaf = pytest.mark.parametrize("leaf", [LEAVES[name] for name in NUMERIC], ids=NUMERIC)


def assert_same(ours, expected):
    if "Calibration" in repr(ours):  # Its sums of floats may differ in their last digits.
        assert everything(ours) == close(everything(expected))
    else:
        assert ours == expected


def everything(accumulator):
    return figures(accumulator.compute())


def narrow(values):
    """As float32 or int32, which every library has."""
    return values.astype({"f": np.float32, "i": np.int32}.get(values.dtype.kind, values.dtype))


class OnlyDLPack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


def every_other(values):
    return torch.from_numpy(values.repeat(2, axis=-1))[..., ::2]


def with_gradient(values):
    tensor = torch.from_numpy(values)
    return tensor.requires_grad_() * 1 if tensor.is_floating_point() else tensor


def as_strict(values):
    import array_api_strict

    return array_api_strict.asarray(values)


HOST_FORMS = {
    "torch": torch.from_numpy,
    "requires_grad": with_gradient,
    "sliced": every_other,
    "transposed": lambda values: torch.from_numpy(np.asfortranarray(values)),
    "sparse": lambda values: torch.from_numpy(values).to_sparse(),
    "jax": jnp.asarray,
    "array API": as_strict,
    "DLPack": lambda values: OnlyDLPack(torch.from_numpy(values)),
}


@every_leaf
@pytest.mark.parametrize("form", HOST_FORMS.values(), ids=HOST_FORMS)
def test_arrays_on_the_host_count_as_numpy_and_are_not_kept(leaf, form):
    rows = {name: narrow(values) for name, values in draw_rows(LEAF, leaf, 0, 50, weighted=True).items()}
    rows["mask"] = np.arange(50) % 7 > 0
    ours, expected = leaf.make(), leaf.make()
    for names in (["y_true", "y_pred"], ["y_true", "y_pred"], rows):
        expected.update(**{name: rows[name] for name in names})
        batch = {name: form(rows[name].copy()) for name in names}
        with forgotten(batch):
            ours.update(**batch)
    assert ours == expected


@contextmanager
def forgotten(batch):
    """Once the caller lets go of the arrays they are freed, without the garbage collector's help."""
    references = [weakref.ref(array) for array in batch.values() if type(array).__weakrefoffset__]
    gc.disable()
    try:
        with event.install_recorder("numba:compiler_lock") as compiling:
            yield
        if compiling.buffer:  # numba's compiler leaves cycles that hold its callers' frames.
            gc.collect()
        batch.clear()
        assert [reference() for reference in references if reference() is not None] == []
    finally:
        gc.enable()


HALF_FLOATS = {
    "torch.bfloat16": lambda values: torch.tensor(values).bfloat16().requires_grad_(),
    "torch.float16": lambda values: torch.tensor(values).half(),
    "jax.bfloat16": partial(jnp.asarray, dtype=jnp.bfloat16),
    "jax.float16": partial(jnp.asarray, dtype=jnp.float16),
}


@pytest.mark.parametrize("form", HALF_FLOATS.values(), ids=HALF_FLOATS)
@pytest.mark.parametrize("name", [name for name in NUMERIC if name not in ("matrix", "abstaining", "sparse")])
def test_half_floats_count_as_the_numbers_they_hold(name, form):
    truth, scores = draw_rows(LEAF, LEAVES[name], 0, 200).values()
    scores = form(scores)
    ours = counted(LEAVES[name].make(), truth, scores)
    if name == "threshold":  # The user's own comparison rounds the threshold.
        expected = counted(se.ConfusionMatrix(2), truth, np.array((scores >= 0.5).tolist()))
    elif name == "multilabel":
        flags = [(scores[:, label] >= cut).tolist() for label, cut in enumerate([0.3, 0.5, 0.6])]
        expected = counted(se.MultilabelConfusionMatrix(3), truth, np.array(flags).T)
    else:
        expected = counted(LEAVES[name].make(), truth, np.array(scores.tolist()))
    assert everything(ours) == close(everything(expected))


def test_channels_last_images():
    truth, scores = map(torch.from_numpy, images(5))
    scores = scores.contiguous(memory_format=torch.channels_last)
    matrix = counted(se.ConfusionMatrix(5, class_axis=1), truth, scores).compute().matrix
    assert matrix.tolist() == sk.confusion_matrix(truth.ravel(), scores.argmax(1).ravel()).tolist()


def test_a_type_that_dlpack_cannot_bring_is_refused():
    with pytest.raises(se.InputError, match="y_pred: this OnlyDLPack cannot be read"):
        se.Curves().update([0, 1], OnlyDLPack(torch.rand(2).bfloat16()))


def test_a_traced_array_is_refused():
    matrix = counted(se.ConfusionMatrix(2), jnp.arange(2), jnp.arange(2))
    with pytest.raises(se.InputError, match="cannot be read as an array"):
        jax.jit(matrix.update)(jnp.arange(2), jnp.arange(2))


def test_no_framework_is_imported():
    code = "import sys, streameval as se; se.TopK(1).update([0], [[1.0, 2.0]]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"torch", "jax", "cupy"}.isdisjoint(modules)


def images(classes, shape=(3, 16, 20)):
    """Logits with many ties."""
    random = np.random.default_rng(0)
    truth = random.integers(classes, size=shape)
    scores = random.integers(-3, 3, size=(*shape, classes)) + 2 * np.eye(classes)[truth]
    return truth, np.ascontiguousarray(np.moveaxis(scores, -1, 1), np.float32)


def changed(values, at, value):
    values = values.copy()
    values[at] = value
    return values


def trio(labels=5, **settings):
    return se.Collection(
        matrix=se.ConfusionMatrix(labels, **settings),
        top=se.TopK(3, labels=labels, **settings),
        calibration=se.Calibration(labels, **{"scores": "logit", **settings}),
    )


TRUTH, LOGITS = images(5)
BEST, SHARES = LOGITS.argmax(1), torch.from_numpy(LOGITS).softmax(1).numpy()
VOID = changed(TRUTH, np.s_[:, :3], 255)
IDS = np.array([40, -7, 12, 300, 5])
FLAGS, ONE_SHARE = (TRUTH == 0).astype(np.float32), SHARES[:, 0].round(1)
ROW_TRUTH, ROW_LOGITS = TRUTH[0, 0], LOGITS[0, :, 0].T
HOT = np.moveaxis(np.eye(5, dtype=np.int8)[TRUTH], -1, 1)
PIXEL, CELL = (1, 9, 4), (1, 2, 9, 4)
CERTAIN = changed(changed(SHARES, np.s_[1, :, 9, 4], 0), CELL, 1.005)
matrix = partial(se.ConfusionMatrix, 5)
by_pixel = partial(se.ConfusionMatrix, 5, class_axis=1)
trio_by_pixel = partial(trio, class_axis=1)
binary = partial(se.ConfusionMatrix, threshold=0.7)
tags = partial(se.MultilabelConfusionMatrix, 5, threshold=[0.1, 0.2, 0.3, 0.4, 0.5], class_axis=1)

# Each is an accumulator, the truth, the prediction, and maybe other arguments.
COUNTED_THERE = {
    "image scores": (by_pixel, TRUTH, LOGITS),
    "learnt columns": (partial(se.ConfusionMatrix, class_axis=1), TRUTH.clip(0, 2), LOGITS),
    "truth with a channel": (by_pixel, TRUTH[:, None], LOGITS, {"mask": BEST[:, None] > 0}),
    "void pixels": (partial(by_pixel, ignore_index=255), VOID, changed(LOGITS, (0, 1, 0, 0), np.nan)),
    "an ignored class": (partial(by_pixel, ignore_index=0), TRUTH, LOGITS),
    "all void": (partial(by_pixel, ignore_index=255), np.full_like(TRUTH, 255), LOGITS),
    "bytes": (partial(matrix, ignore_index=255), VOID.astype(np.uint8), BEST.astype(np.uint8)),
    "ids": (partial(se.ConfusionMatrix, IDS), IDS[TRUTH], IDS[BEST]),
    "ids of columns": (partial(se.ConfusionMatrix, IDS, class_axis=1), IDS[TRUTH], LOGITS),
    "a mask of images": (by_pixel, changed(TRUTH, 1, 9), LOGITS, {"mask": np.array([1, 0, 1])}),
    "a threshold": (binary, FLAGS, ONE_SHARE),
    "a threshold for class 0": (partial(binary, pos_label=0), FLAGS > 0, ONE_SHARE),
    "a threshold on logits": (partial(binary, scores="logit", class_axis=1), FLAGS[:, None], LOGITS[:, :1]),
    "one group": (lambda: se.Grouped(by_pixel()), TRUTH, LOGITS, {"group": ("north", 3)}),
    "one time": (lambda: se.Window(by_pixel(), span="2m", step="1m"), TRUTH, LOGITS, {"time": 120}),
    "two matrices": (lambda: se.Collection(a=by_pixel(), b=by_pixel(ignore_index=1)), TRUTH, LOGITS),
}
REDUCED_THERE = {
    "rows": (matrix, ROW_TRUTH, ROW_LOGITS),
    "abstaining": (partial(matrix, unknown="miss"), ROW_TRUTH, ROW_LOGITS),
    "ties": (trio_by_pixel, TRUTH, LOGITS),
    "signed zeros": (trio, np.array([0, 1, 4]), np.array([[-0.0, 0, -1, -0.0, 0]] * 3, np.float32)),
    "infinities": (trio_by_pixel, TRUTH, np.where(abs(LOGITS) > 1, np.copysign(np.inf, LOGITS), LOGITS)),
    "nothing finite": (trio, ROW_TRUTH, np.full_like(ROW_LOGITS, -np.inf)),
    "probabilities": (partial(trio_by_pixel, scores="probability"), TRUTH, CERTAIN),
    "tokens": (
        partial(trio, class_axis=-1, ignore_index=-100),
        changed(TRUTH[0], np.s_[:, 15:], -100),
        changed(LOGITS[0].transpose(1, 2, 0), np.s_[:, 15:], np.nan),
    ),
    "entities": (
        partial(se.Entities, dict(enumerate(TAGS)), ignore_index=-100),
        changed(TRUTH[0], np.s_[:, 15:], -100),
        changed(LOGITS[0].transpose(1, 2, 0), np.s_[:, 15:], np.nan),
    ),
    "classes first": (partial(trio, class_axis=0), TRUTH[0], LOGITS[0]),
    "one-hot": (trio_by_pixel, HOT, LOGITS),
    "ids to rank": (partial(trio_by_pixel, IDS), IDS[TRUTH], LOGITS),
    "float labels": (trio_by_pixel, TRUTH.astype(np.float32), LOGITS),
    "two orders of labels": (
        lambda: se.Collection(a=se.TopK(2, labels=IDS), b=se.TopK(2, labels=IDS[::-1])),
        IDS[ROW_TRUTH],
        ROW_LOGITS,
    ),
    "weights": (by_pixel, TRUTH, LOGITS, {"sample_weight": np.float32([1, 0.5, 3]), "mask": BEST > 0}),
    "a group an image": (
        lambda: se.Grouped(by_pixel()),
        TRUTH,
        LOGITS,
        {"group": (np.array([4, 4, 2]), "a")},
    ),
    "a window of rows": (lambda: se.Window(by_pixel(), span=500, step=100), TRUTH, LOGITS),
    "tags": (partial(tags, ignore_index=-1), changed(HOT, CELL, -1), changed(SHARES, CELL, np.nan)),
}
REFUSED = {
    "NaN in a row": (matrix, ROW_TRUTH, changed(ROW_LOGITS, (3, 2), np.nan)),
    "NaN is no miss": (partial(matrix, unknown="miss"), ROW_TRUTH, changed(ROW_LOGITS, (3, 2), np.nan)),
    "NaN in a token": (
        partial(se.Entities, dict(enumerate(TAGS))),
        TRUTH[1],
        changed(LOGITS, CELL, np.nan)[1].transpose(1, 2, 0),
    ),
    "NaN in a pixel": (by_pixel, TRUTH, changed(LOGITS, CELL, np.nan)),
    "NaN to rank": (partial(se.TopK, 2, class_axis=1), TRUTH, changed(LOGITS, CELL, np.nan)),
    "a label too high": (by_pixel, changed(TRUTH, PIXEL, 6), LOGITS),
    "a label too high to rank": (trio_by_pixel, changed(TRUTH, PIXEL, 5), LOGITS),
    "a negative prediction": (matrix, TRUTH, changed(BEST, PIXEL, -1)),
    "a prediction that is ignored": (partial(matrix, ignore_index=255), TRUTH, changed(BEST, PIXEL, 255)),
    "a byte that wraps": (partial(matrix, ignore_index=-100), changed(TRUTH, PIXEL, 156).astype("B"), BEST),
    "an unknown id": (partial(se.ConfusionMatrix, IDS), changed(IDS[TRUTH], PIXEL, 6), IDS[BEST]),
    "a fraction": (binary, changed(FLAGS, PIXEL, 0.5), ONE_SHARE),
    "a missing label": (binary, changed(FLAGS, PIXEL, np.nan), ONE_SHARE),
    "just no probability": (binary, FLAGS, changed(ONE_SHARE, PIXEL, np.nextafter(np.float32(1.01), 2))),
    "logits as probabilities": (partial(trio_by_pixel, scores="probability"), TRUTH, LOGITS),
    "no distribution": (partial(trio_by_pixel, scores="probability"), TRUTH, changed(SHARES, CELL, 1)),
    "logits as tags": (tags, HOT, LOGITS),
    "a mask of 2": (partial(by_pixel, ignore_index=255), VOID, LOGITS, {"mask": changed(TRUTH * 0, 0, 2)}),
    "a short mask": (by_pixel, TRUTH, LOGITS, {"mask": np.array([True, False])}),
    "a negative weight": (trio_by_pixel, TRUTH, LOGITS, {"sample_weight": np.float32([1, -1, 1])}),
    "too few columns": (matrix, ROW_TRUTH.clip(0, 3), ROW_LOGITS[:, :4]),
    "too few planes": (trio_by_pixel, TRUTH, LOGITS[:, :4]),
    "swapped": (matrix, ROW_LOGITS, ROW_TRUTH),
    "no class_axis": (matrix, TRUTH, LOGITS),
    "not one-hot": (trio_by_pixel, changed(HOT, np.s_[1, :, 9, 4], 1), LOGITS),
    "a group with no use": (by_pixel, TRUTH, LOGITS, {"group": "north"}),
}


def cases(table):
    return pytest.mark.parametrize("case", table.values(), ids=table)


def arguments(case):
    _, truth, pred, *others = case
    return {"y_true": truth, "y_pred": pred, **(others[0] if others else {})}


def moved(batch, place):
    def move(value):
        if isinstance(value, tuple):
            return tuple(map(move, value))
        return place(value.copy()) if isinstance(value, np.ndarray) and value.dtype.kind != "U" else value

    return {name: move(value) for name, value in batch.items()}


class DeviceChecks:
    """A subclass has a fixture `place`, which takes a NumPy array to the device."""

    @pytest.fixture(autouse=True)
    def fetches(self, monkeypatch, place):
        """The shapes that crossed to the host: a list for each wait. Small batches stand in for large."""
        monkeypatch.setattr(on_device, "LEAST_ROWS_TO_COUNT", 500)
        monkeypatch.setattr(device, "_MOST_SCORES", 1000)
        backend, fetches = backends.backend_of(place(TRUTH)), []
        fetch = backend.fetch

        def record(self, arrays):
            fetches.append([tuple(array.shape) for array in arrays])
            return fetch(self, arrays)

        monkeypatch.setattr(backend, "fetch", record)
        return fetches

    @cases(COUNTED_THERE)
    def test_only_counts_cross(self, case, place, fetches):
        assert fed(case[0](), moved(arguments(case), place)) == fed(case[0](), arguments(case))
        [shapes] = fetches
        assert max(map(np.prod, shapes)) < 100

    @cases(REDUCED_THERE)
    def test_scores_do_not_cross(self, case, place, fetches):
        assert_same(fed(case[0](), moved(arguments(case), place)), fed(case[0](), arguments(case)))
        [shapes] = fetches
        # Multilabel cells cross as a byte each, and a one-hot truth as it is.
        assert shapes.count(case[2].shape) == (case[1].shape == case[2].shape) + ("Multi" in repr(case[0]()))

    @cases(REFUSED)
    def test_refusals_are_the_hosts(self, case, place):
        accumulator = case[0]()
        with pytest.raises(se.InputError) as expected:
            accumulator.update(**arguments(case))
        with pytest.raises(se.InputError) as refusal:
            accumulator.update(**moved(arguments(case), place))
        assert (str(refusal.value), refusal.value.position) == (str(expected.value), expected.value.position)
        assert accumulator.is_empty

    @every_leaf
    def test_every_accumulator_waits_once_and_keeps_nothing(self, leaf, place, fetches):
        ours, expected = leaf.make(), leaf.make()
        for size, weighted in ((20, False), (20, False), (0, False), (20, True)):
            rows = {name: narrow(values) for name, values in draw_rows(LEAF, leaf, 0, size, weighted).items()}
            expected.update(**rows)
            batch = moved(rows, place)
            with forgotten(batch):
                ours.update(**batch)
        assert_same(ours, expected)
        assert len(fetches) == 4

    @pytest.mark.usefixtures("clock")
    @pytest.mark.parametrize("nesting", NESTINGS, ids=named)
    def test_every_nesting(self, nesting, place):
        leaf = LEAVES["top-k"]
        rows = draw_rows(nesting, leaf, 0, 20)
        rows["y_pred"] = narrow(rows["y_pred"])
        on_device = rows | moved({name: rows[name] for name in ("y_true", "y_pred")}, place)
        assert fed(build(nesting, leaf), on_device) == fed(build(nesting, leaf), rows)

    @pytest.mark.parametrize("make", [trio_by_pixel, by_pixel])
    @pytest.mark.parametrize("labels", [np.arange(5), np.array(list("edcba"))], ids=["numbers", "text"])
    def test_the_truth_may_stay_on_the_host(self, make, labels, place, fetches):
        make = partial(make.func, labels, class_axis=1)
        assert_same(counted(make(), labels[TRUTH], place(LOGITS)), counted(make(), labels[TRUTH], LOGITS))
        assert LOGITS.shape not in fetches[0] and len(fetches) == 1

    def test_keys_by_row_need_no_shape(self, place):
        make, keys = lambda: se.Grouped(matrix()), stdlib_array.array("q", TRUTH.ravel() % 2)
        ours = counted(make(), place(TRUTH.ravel()), place(BEST.ravel()), group=keys)
        assert ours == counted(make(), TRUTH.ravel(), BEST.ravel(), group=keys)

    def test_the_prediction_may_be_on_the_host(self, place):
        assert counted(by_pixel(), place(TRUTH), LOGITS) == counted(by_pixel(), TRUTH, LOGITS)

    def test_against_scikit_learn(self, place):
        truth, shares = LEAVES["class-curves"].draw(np.random.default_rng(0), 600)
        shares = narrow(shares)
        m = counted(trio(3, scores="probability"), place(truth), place(shares)).compute()
        assert m["matrix"].matrix.tolist() == sk.confusion_matrix(truth, shares.argmax(1)).tolist()
        assert m["top"].accuracy(2) == close(sk.top_k_accuracy_score(truth, shares, k=2))
        assert m["calibration"].log_loss() == close(sk.log_loss(truth, shares), 1e-6)
        assert m["calibration"].brier() == close(sk.brier_score_loss(truth, shares), 1e-6)


class TorchChecks(DeviceChecks):
    @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
    @pytest.mark.parametrize("name", ["image scores", "a threshold", "ties", "probabilities", "tags"])
    def test_what_a_model_returns(self, name, dtype, place):
        make, truth, scores = (COUNTED_THERE | REDUCED_THERE)[name]
        given = place(scores).to(dtype).requires_grad_() * 1
        given = given.contiguous(memory_format=torch.channels_last) if given.ndim == 4 else given
        expected = counted(make(), truth[..., 1:], torch.from_numpy(scores).to(dtype)[..., 1:])
        assert_same(counted(make(), place(truth)[..., 1:], given[..., 1:]), expected)


class Elsewhere(torch.Tensor):
    """Acts like a tensor on a GPU: NumPy cannot read it, and nothing but a copy may wait for it."""

    is_cpu = False

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        name = function.__name__
        assert name not in ("numpy", "__array__", "item", "tolist", "__bool__", "__int__", "nonzero")
        result = super().__torch_function__(function, types, args, kwargs)
        to_host = name == "cpu" or (name == "to" and args[1:] == ("cpu",))
        return result.as_subclass(torch.Tensor) if to_host else result


class TestPretendedTorch(TorchChecks):
    @pytest.fixture
    def place(self):
        return lambda values: torch.from_numpy(values).as_subclass(Elsewhere)


class TestPretendedJax(DeviceChecks):
    @pytest.fixture
    def place(self, monkeypatch):
        monkeypatch.setattr(backends.Jax, "is_remote", lambda array: True)
        return jnp.asarray


class TestPretendedArrayApi(DeviceChecks):
    @pytest.fixture
    def place(self, monkeypatch):
        monkeypatch.setattr(backends.Backend, "is_remote", lambda array: True)
        with np.errstate(invalid="ignore"):  # NumPy does its arithmetic, and warns where no device would.
            yield as_strict


def test_a_distributed_tensor_is_read_if_it_is_whole(tmp_path):
    code = f"""
import pytest, torch, torch.distributed as dist, streameval as se
from torch.distributed.tensor import DeviceMesh, Replicate, Shard, distribute_tensor
dist.init_process_group("gloo", "file://{tmp_path}/ranks", rank=0, world_size=1)
matrix, mesh = se.ConfusionMatrix(3), DeviceMesh("cpu", [0])
matrix.update([0, 1, 1], distribute_tensor(torch.eye(3), mesh, [Replicate()]))
with pytest.raises(se.InputError, match="y_pred.*full_tensor.*to_local"):
    matrix.update([0, 1, 1], distribute_tensor(torch.eye(3), mesh, [Shard(1)]))
assert matrix.compute().accuracy() == 2 / 3
"""
    subprocess.run([sys.executable, "-c", code], check=True, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
