"""The layers of the package, and what each kind of process has to import."""

import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import streameval as se
from tests.streams import LEAVES, NESTINGS, build, draw_rows, fed

PACKAGE = Path(se.__file__).parent
CLIENTS = ["__main__", "cli", "integrations", "join", "store"]
LAYERS = [
    "__init__",
    *CLIENTS,
    "kinds",
    "accumulators",
    "reports",
    "snapshots",
    "metrics",
    "inputs",
    "state",
    "kernels",
    "atomic",
    "durations",
    "errors",
    "forks",
    "lazy",
]
INTERNAL = {"metrics", "inputs", "state", "kernels"}


def imported_layers(source):
    for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{source} has a relative import"
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                top, layer, *_ = f"{prefix}{alias.name}.".split(".")
                if top == "streameval":
                    yield layer if layer in LAYERS else "__init__"


def test_imports_point_down():
    upward = []
    for source in PACKAGE.rglob("*.py"):
        layer = source.relative_to(PACKAGE).parts[0].removesuffix(".py")
        allowed = set(LAYERS[LAYERS.index(layer) :])
        if layer in CLIENTS:
            allowed = {"__init__", *allowed} - INTERNAL
        upward += [
            (str(source.relative_to(PACKAGE)), other)
            for other in imported_layers(source)
            if other not in allowed
        ]
    assert set(upward) == {("snapshots/html.py", "reports")}  # An address in the manual, and nothing more.


def test_snapshots_and_reports_form_no_cycle():
    assert not [
        source for source in PACKAGE.rglob("*.py") if "snapshots.html" in source.read_text(encoding="utf-8")
    ]
    shown = modules_after("import streameval as se; m = se.TopK(2).compute(); str(m), m.to_html()")
    assert "streameval.reports.html" in shown and "streameval.snapshots.html" not in shown


def test_reports_are_imported_on_first_use():
    loaded = modules_after("import streameval as se; se.TopK(2).compute().to_dict()")
    assert not [name for name in loaded if name.startswith("streameval.reports.")]


def test_late_imports_keep_forks_waiting():
    """An import inside a function goes through `forks.import_late`."""
    late = [
        f"{source.relative_to(PACKAGE)}:{node.lineno}"
        for source in PACKAGE.rglob("*.py")
        if source.relative_to(PACKAGE).parts[0] not in CLIENTS
        for function in ast.walk(ast.parse(source.read_text(encoding="utf-8")))
        if isinstance(function, ast.FunctionDef)
        for node in ast.walk(function)
        if isinstance(node, ast.Import | ast.ImportFrom)
    ]
    assert late == []


def test_a_class_name_means_one_thing():
    names = Counter(
        node.name
        for source in PACKAGE.rglob("*.py")
        for node in ast.parse(source.read_text(encoding="utf-8")).body
        if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
    )
    assert [name for name, uses in names.items() if uses > 1] == []


def modules_after(code, *arguments):
    script = f"import sys\n{code}\nprint(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).split())


HEAVY = {
    "numba",
    "llvmlite",
    "scipy",
    "pandas",
    "polars",
    "pyarrow",
    "torch",
    "matplotlib",
    "sklearn",
    "fsspec",
    "redis",
}
READ_EVERYTHING = """
import pathlib, streameval as se
for file in pathlib.Path(sys.argv[1]).iterdir():
    state = se.load(file)
    total = state if file.name.startswith("rows") else se.merge([state, state.copy().drain()])
    assert se.from_bytes(total.to_bytes()) == total
    str(total.compute()), total.compute().to_dict()
"""


@pytest.mark.usefixtures("clock")
def test_loading_merging_and_polling_import_only_numpy_and_msgpack(tmp_path):
    for nesting in NESTINGS:
        for name, leaf in LEAVES.items():
            kind = "rows" if "rows" in str(nesting) else "other"
            fed(build(nesting, leaf), draw_rows(nesting, leaf, 0, 30)).save(
                tmp_path / f"{kind}-{NESTINGS.index(nesting)}-{name}"
            )
    assert modules_after(READ_EVERYTHING, tmp_path) & HEAVY == set()


def test_updating_imports_no_optional_library():
    loaded = modules_after("import streameval as se; se.ConfusionMatrix().update(['a', 'b'], ['a', 'a'])")
    assert loaded & HEAVY <= {"numba", "llvmlite", "scipy"}  # numba looks for SciPy by itself.
