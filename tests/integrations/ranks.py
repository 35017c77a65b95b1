"""Two real ranks of `torch.distributed`, which meet in a file: a TCP store would listen on every address."""

import os
import subprocess
import sys

import torch

from tests.integrations import local


def run_on_two_ranks(module, folder):
    """Run `python -m module folder` as each rank."""
    environment = os.environ | {"PYTHONPATH": str(local.ROOT), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", module, folder]
    ranks = [subprocess.Popen(command, env=environment | {"LOCAL_RANK": rank}, cwd=folder) for rank in "01"]
    try:
        assert [process.wait(200) for process in ranks] == [0, 0]
    finally:
        for process in ranks:
            process.kill()


def join(folder):
    rank = int(os.environ["LOCAL_RANK"])
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    return rank
