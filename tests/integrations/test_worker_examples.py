"""Each engine's example prints what scikit-learn gives in one process."""

import os
import subprocess
import sys

import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import accuracy_score, f1_score

from tests.integrations import local


@pytest.mark.parametrize("pool", ["ProcessPoolExecutor", "multiprocessing.Pool"])
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_recipe_for_pools(method, pool, tmp_path):
    start = f"import multiprocessing; multiprocessing.set_start_method({method!r}, force=True)\n"
    code = local.recipe("../README.md", "ProcessPoolExecutor").replace("ProcessPoolExecutor(", f"{pool}(")
    (tmp_path / "pools.py").write_text(start + code)
    assert subprocess.check_output([sys.executable, tmp_path / "pools.py"], timeout=120) == b"8000 rows\n"


@pytest.mark.parametrize("engine", ["torch", "dask", "ray", "spark"])
def test_example(engine, tmp_path):
    images, digits = load_digits(return_X_y=True)
    pair = digits[1000:], RidgeClassifier().fit(images[:1000], digits[:1000]).predict(images[1000:])
    command = [sys.executable, local.ROOT / f"examples/workers_{engine}.py"]
    if engine == "torch":
        meeting = ["--master-addr=127.0.0.1", f"--master-port={local.free_port()}"]
        command[1:1] = ["-m", "torch.distributed.run", "--nproc-per-node=4", *meeting]
    with local.engine_environment():
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env={**os.environ, "RAY_ADDRESS": "local"},
            capture_output=True,
            text=True,
            timeout=240,
        )
    assert done.returncode == 0, done.stderr[-3000:]
    assert (
        f"797 rows, accuracy {accuracy_score(*pair):.4f}, macro F1 {f1_score(*pair, average='macro'):.4f}"
        in done.stdout
    )
