"""Text, HTML and plots of snapshots. The modules that make them are imported on first use."""

from collections.abc import Mapping
from typing import Any

from streameval.forks import import_late
from streameval.snapshots.display import Displayable


class _LazyRenderer:
    def text(self, subject: Displayable) -> str:
        contents = _module("contents")
        return _module("text").render(contents.with_full_names(contents.report(subject, False)))

    def notebook(self, subject: Displayable) -> str:
        return f"<style>{_module('html').STYLE}</style>{_module('html').fragment(subject)}"

    def page(self, subject: Displayable, title: str | None, about: Mapping[str, object]) -> str:
        return _module("html").document(subject, title, about).encode("ascii", "xmlcharrefreplace").decode()

    def plot(self, subject: Displayable, ax: Any, *args: Any) -> Any:
        return _module("plots").plot(subject, ax, *args)


def _module(name: str) -> Any:
    return import_late(f"{__name__}.{name}")


Displayable._renderer = _LazyRenderer()
