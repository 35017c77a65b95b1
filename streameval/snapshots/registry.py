"""The `metric` decorator: what each metric declares about itself, and which snapshots have it."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar

from streameval.forks import import_late

Direction = Literal["higher", "lower"] | None
Jackknife = bool | Literal["biased"]
Function = TypeVar("Function", bound=Callable[..., Any])
# From a snapshot, a query and a level to the two ends; None where the counts cannot give them.
IntervalMethod = Callable[[Any, "Query", float], tuple[float, float] | None]

SHARE = (0, 1)
NOT_NEGATIVE = (0, math.inf)


class Metric(NamedTuple):
    name: str
    summary: str
    direction: Direction  # Which way is better; None where neither is.
    range: tuple[float, float]
    per_class: bool  # It takes `average=` and `label=`.
    needs: str | None  # An argument without a default, which keeps it out of `to_dict`.
    variants: Mapping[str, Mapping[str, Any]]  # Suffixes of its flat name, and their arguments.
    function: Callable[..., Any]
    interval: IntervalMethod | bool  # In a registry, True has been replaced by the kind's resampling.
    vectorized: bool  # The function also takes a stack of snapshots.
    custom: bool  # It was added from outside its snapshot's class.
    jackknife: Jackknife  # Whether it has an interval over units.

    @property
    def has_interval(self) -> bool:
        return bool(self.interval)


class Query(NamedTuple):
    """A flat name taken apart: the metric and the arguments of its function."""

    metric: Metric
    options: Mapping[str, Any]

    def given(self, options: Mapping[str, Any]) -> "Query":
        return self._replace(options={**self.options, **options}) if options else self

    def __call__(self, snapshot: object) -> Any:
        try:
            return self.metric.function(snapshot, **self.options)
        except ZeroDivisionError:  # An empty group or step must not stop the others from being read.
            return math.nan


class UnknownName(KeyError, ValueError):
    """No metric, class or member has this name."""

    __str__ = ValueError.__str__


def nearest(name: object, known: Iterable[str]) -> str:
    """For the message about an unknown name."""
    found = import_late("difflib").get_close_matches(str(name)[:100], list(known), 1)
    return f" (did you mean {found[0]!r}?)" if found else ""


def metric(
    kind: type | None = None,
    *,
    direction: Direction = None,
    range: tuple[float, float] = (-math.inf, math.inf),
    name: str | None = None,
    per_class: bool = False,
    interval: IntervalMethod | bool = True,
    jackknife: Jackknife = True,
    vectorized: bool = False,
    variants: Mapping[str, Mapping[str, Any]] | None = None,
) -> Callable[[Function], Function]:
    """Make a function of one snapshot a metric of the accumulator class `kind`, under the function's name.

    In the body of a snapshot's class, leave `kind` out. The first line of the docstring describes the metric.

    `direction` says whether "higher" or "lower" is better, and `range` which values are possible. With
    `per_class`, the function takes `average=` and `label=`. With `vectorized`, it may be given a stack of
    snapshots, whose metrics have one more leading axis. Its interval comes from calling it on resampled
    counts, where the kind can resample; `interval` may also be False, or a method made for this metric.
    In a `Clustered` it comes from leaving units out, unless `jackknife` is False; "biased" says that noise
    raises the value, as it does a maximum.
    """
    snapshot_type = getattr(kind, "snapshot_type", None)
    if kind is not None and not (isinstance(kind, type) and snapshot_type):
        raise TypeError(
            "metric takes the class of the accumulator that holds the counts, as in"
            f' @se.metric(se.ConfusionMatrix, direction="higher"), not {kind!r}'
        )
    if direction not in ("higher", "lower", None):
        raise ValueError(f"direction must be 'higher', 'lower' or None, not {direction!r}")
    if len(range) != 2 or not range[0] < range[1]:
        raise ValueError(f"range must be the lowest and the highest value, such as (0, 1), not {range!r}")

    def declare(function: Function) -> Function:
        declared = Metric(
            name=name or getattr(function, "__name__", ""),
            summary=(inspect.getdoc(function) or "").partition("\n")[0],
            direction=direction,
            range=range,
            per_class=per_class,
            needs=_required_argument(function),
            variants=variants or {},
            function=function,
            interval=interval,
            vectorized=vectorized,
            custom=kind is not None,
            jackknife=interval is not False and jackknife,
        )
        if not (declared.name.isascii() and declared.name.isidentifier()):
            raise ValueError(f"give the metric a name= of ASCII letters, digits and _, not {declared.name!r}")
        if snapshot_type:
            snapshot_type._add_metric(declared)
        elif "." in function.__qualname__:
            vars(function)["metric"] = declared
        else:
            raise TypeError(f"say whose metric {declared.name} is, as in @se.metric(se.ConfusionMatrix)")
        return function

    return declare


def _required_argument(function: Callable[..., Any]) -> str | None:
    for parameter in list(inspect.signature(function).parameters.values())[1:]:
        gathers = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if parameter.default is parameter.empty and not gathers:
            return parameter.name
    return None


def registry_of(cls: Any) -> dict[str, Metric]:
    """The decorated methods of a snapshot's class, then what was added to it or to its bases."""
    bases = [vars(base) for base in reversed(cls.__mro__)]
    members = {name: member for base in bases for name, member in base.items()}
    methods = [getattr(member, "fget", member) for member in members.values()]
    found = [method.metric for method in methods if isinstance(getattr(method, "metric", None), Metric)]
    found += [declared for base in bases for declared in base.get("_custom_metrics", {}).values()]
    resampling = cls._resampled_interval or False
    return {one.name: one._replace(interval=resampling) if one.interval is True else one for one in found}
