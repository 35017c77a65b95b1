"""How a snapshot is printed and plotted, without this package importing the one that does it."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Renderer(Protocol):
    def text(self, subject: "Displayable") -> str: ...
    def notebook(self, subject: "Displayable") -> str: ...
    def page(self, subject: "Displayable", title: str | None, about: Mapping[str, object]) -> str: ...
    def plot(self, subject: "Displayable", ax: Any, *args: Any) -> Any: ...


class Displayable:
    """Text, HTML and plots of a snapshot or a series."""

    _renderer: ClassVar[Renderer]  # Set by `streameval.reports`, which `streameval` imports.

    def __str__(self) -> str:
        return self._renderer.text(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return self._renderer.notebook(self)

    def to_html(self, title: str | None = None, *, about: Mapping[str, object] | None = None) -> str:
        """The report as one self-contained page. It is ASCII, so any encoding will save it.

        It opens with `about`, such as `{"Model": "v7"}`, and the time at which it was made.
        """
        return self._renderer.page(self, title, about or {})

    def _draw(self, ax: "Axes | None", *args: Any) -> "Axes":
        return self._renderer.plot(self, ax, *args)
