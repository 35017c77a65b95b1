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
PACKAGES = ("numpy", "numba", "torch", "torchmetrics", "torcheval", "scikit-learn", "river", "pycm", "polars")
HEADLINES = (
    "256 labels, 10 classes",
    "16M labels, 10 classes",
    "Scores 1M × 10",
    "Image scores 2 × 19 × 512 × 1,024",
    "`Curves`, 1M two-class scores, update and AUROC",
    "`Grouped`, 4,096 rows over 1,000 integer keys",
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

    rows = [line for name in HEADLINES for line in text.splitlines() if line.startswith(f"| {name} |")]
    headlines = re.sub(r" \([^()]*\)( \*\*MISSED\*\*)?", "", "\n".join([HEADER, *rows]))
    readme.write_text(_replace(readme.read_text(encoding="utf-8"), "speed", headlines), encoding="utf-8")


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
