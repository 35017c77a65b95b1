"""What each metric declares about itself, and how a flat name finds it."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

Direction = Literal["higher", "lower"] | None
Method = TypeVar("Method", bound=Callable[..., Any])


class Metric(NamedTuple):
    name: str
    summary: str
    direction: Direction  # Which way is better; None where neither is.
    range: tuple[float, float]
    per_class: bool  # It takes `average=` and `label=`.
    has_interval: bool
    needs: str | None  # An argument without a default, which keeps it out of `to_dict`.
    variants: Mapping[str, Mapping[str, Any]]  # Suffixes of its flat name, and their arguments.


class Query(NamedTuple):
    """A flat name taken apart: the metric and the arguments of its method."""

    metric: Metric
    options: Mapping[str, Any]

    def __call__(self, snapshot: object) -> Any:
        member = getattr(snapshot, self.metric.name)
        return member(**self.options) if callable(member) else member


class UnknownName(KeyError, ValueError):
    """No metric, class or member has this name."""

    __str__ = ValueError.__str__


def metric(
    direction: Direction,
    range: tuple[float, float] = (0, 1),
    *,
    per_class: bool = False,
    has_interval: bool = True,
    needs: str | None = None,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
) -> Callable[[Method], Method]:
    """Enter a snapshot's method in the registry. Its docstring's first line describes it."""

    def declare(method: Method) -> Method:
        summary = (method.__doc__ or "").partition("\n")[0]
        vars(method)["metric"] = Metric(
            method.__name__, summary, direction, range, per_class, has_interval, needs, variants or {}
        )
        return method

    return declare


def declared_in(cls: type) -> dict[str, Metric]:
    members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
    methods = {name: getattr(member, "fget", member) for name, member in members.items()}
    return {name: method.metric for name, method in methods.items() if hasattr(method, "metric")}
