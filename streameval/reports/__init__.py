"""Text, HTML and plots of snapshots. The modules that make them are imported on first use."""

from typing import Any

from streameval.snapshots.display import Displayable


class _LazyRenderer:
    def text(self, subject: Displayable) -> str:
        from streameval.reports import contents, text

        return text.render(contents.report(subject, False))

    def notebook(self, subject: Displayable) -> str:
        from streameval.reports import html

        return f"<style>{html.STYLE}</style>{html.fragment(subject)}"

    def page(self, subject: Displayable, title: str) -> str:
        from streameval.reports import html

        return html.page(html.fragment(subject), title).encode("ascii", "xmlcharrefreplace").decode()

    def plot(self, subject: Displayable, ax: Any, *args: Any) -> Any:
        from streameval.reports import plots

        return plots.plot(subject, ax, *args)


Displayable._renderer = _LazyRenderer()
