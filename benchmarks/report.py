"""Write results between the markers of docs/speed.md and README.md."""

import os
import platform
import re
from collections.abc import Iterable
from importlib.metadata import version
from pathlib import Path

from benchmarks.harness import Result

ROOT = Path(__file__).parent.parent
HEADER = "| Work | streameval | On one thread | Times faster than |\n|---|---|---|---|"
README_HEADER = (
    "| Work | streameval | Against the usual library | Against the fastest specialist |\n|---|---|---|---|"
)
USUAL_LIBRARIES = ("torchmetrics", "torcheval", "scikit-learn", "river", "PyCM")
PACKAGES = (
    "numpy", "numba", "torch", "torchmetrics", "torcheval", "scikit-learn", "river", "pycm", "seqeval",
    "boost-histogram", "scors", "fast-stats", "rapidstats", "polars", "duckdb",
)  # fmt: skip
HEADLINES = (
    "256 labels, 10 classes",
    "16M labels, 10 classes",
    "Scores 1M × 10",
    "Image scores 2 × 19 × 512 × 1,024",
    "AUC of 1,000 scores",
    "AUC of 100,000 scores",
    "AUC of 1M scores",
    "Macro AUC of 50,000 × 1,000 logits, in batches",
)


def row(result: Result) -> str:
    return f"| {result.name} | {result.figure} | {result.one_thread} | {result.verdict} |"


def table(results: Iterable[Result]) -> str:
    return "\n".join([HEADER, *map(row, results)])


def write_section(section: str, title: str, body: str) -> str:
    """Replace one section of the page, or add it. Returns the page."""
    page = ROOT / "docs/speed.md"
    text = page.read_text(encoding="utf-8")
    if f"<!-- {section} -->" not in text:
        text += f"\n## {title}\n\n<!-- {section} -->\n<!-- /{section} -->\n"
    text = _replace(text, section, body)
    page.write_text(text, encoding="utf-8")
    return text


def publish(section: str, title: str, body: str) -> None:
    """Replace one section's table, and refresh what is derived from the page."""
    write_section("machine", "Machine", _machine())
    text, readme = write_section(section, title, body), ROOT / "README.md"

    rows = [
        _headline(line) for name in HEADLINES for line in text.splitlines() if line.startswith(f"| {name} |")
    ]
    headlines = "\n".join([README_HEADER, *rows])
    readme.write_text(_replace(readme.read_text(encoding="utf-8"), "speed", headlines), encoding="utf-8")


def _headline(line: str) -> str:
    """A row without its targets: the usual library and the fastest specialist have a column each."""
    _, name, figure, _, verdict, _ = (cell.strip() for cell in line.split("|"))
    ratios = [re.sub(r" \([^()]*\)( \*\*MISSED\*\*)?$", "", ratio) for ratio in verdict.split("; ")][:2]
    usual, fastest = sorted(ratios, key=lambda ratio: not ratio.endswith(USUAL_LIBRARIES))
    return f"| {name} | {figure} | {usual} | {fastest} |"


def _replace(text: str, marker: str, body: str) -> str:
    start, end = f"<!-- {marker} -->", f"<!-- /{marker} -->"
    return re.sub(f"{start}.*?{end}", lambda _: f"{start}\n{body}\n{end}", text, flags=re.DOTALL)


def _machine() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    cpu = model[1] if model else platform.processor()
    packages = ", ".join(f"{name} {version(name)}" for name in PACKAGES)
    return (
        f"Measured on {os.cpu_count()} cores of {cpu}, with Python {platform.python_version()}, {packages}."
    )
