"""The package installs with only its base dependencies, and runs away from the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
USE = """
import importlib.resources, sys, streameval as se
assert se.__file__.startswith(sys.prefix), se.__file__
assert importlib.resources.files(se).joinpath("py.typed").is_file()
metrics = se.Collection(matrix=se.ConfusionMatrix(threshold=0.5), curves=se.Curves())
metrics.update([0, 1, 0, 1], [0.2, 0.6, 0.6, 0.9])
m = se.from_bytes(metrics.to_bytes()).compute()
print(m.value("matrix/accuracy"), m.value("curves/roc_auc"))
try:
    m["matrix"].plot()
except ImportError as error:
    print(error)
"""


def wheel(folder):
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    [built] = folder.glob("*.whl")
    return built


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_install(source, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "environment"], check=True)
    python = tmp_path / "environment/bin/python"
    subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-compile", source(tmp_path)], check=True)
    values, advice = subprocess.check_output([python, "-I", "-c", USE], cwd=tmp_path, text=True).splitlines()
    assert values == "0.75 0.875"
    assert ".[plot]" in advice
