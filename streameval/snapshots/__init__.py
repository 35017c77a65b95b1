"""What `compute()` returns: immutable counts, with metrics as methods."""

from streameval.snapshots.base import Interval, KindSnapshot, Period, Snapshot
from streameval.snapshots.calibration import CalibrationSnapshot, ReliabilityCurve
from streameval.snapshots.comparison import Comparison, Comparisons, compare
from streameval.snapshots.confusion import Confusion, ConfusionSnapshot
from streameval.snapshots.curves import CurvesSnapshot, PrCurve, RocCurve
from streameval.snapshots.cuts import CutSnapshot
from streameval.snapshots.entities import EntitiesSnapshot
from streameval.snapshots.estimated import EstimatedSnapshot
from streameval.snapshots.multilabel import MultilabelSnapshot
from streameval.snapshots.nested import CollectionSnapshot, GroupedSnapshot, Member, Ranked, walk
from streameval.snapshots.per_class import PerClassSnapshot
from streameval.snapshots.registry import Metric, UnknownName, metric
from streameval.snapshots.series import Change, Series
from streameval.snapshots.table import TableSnapshot
from streameval.snapshots.top_k import TopKSnapshot

__all__ = [
    "CalibrationSnapshot",
    "Change",
    "CollectionSnapshot",
    "Comparison",
    "Comparisons",
    "Confusion",
    "ConfusionSnapshot",
    "CurvesSnapshot",
    "CutSnapshot",
    "EntitiesSnapshot",
    "EstimatedSnapshot",
    "GroupedSnapshot",
    "Interval",
    "KindSnapshot",
    "Member",
    "Metric",
    "MultilabelSnapshot",
    "PerClassSnapshot",
    "Period",
    "PrCurve",
    "Ranked",
    "ReliabilityCurve",
    "RocCurve",
    "Series",
    "Snapshot",
    "TableSnapshot",
    "TopKSnapshot",
    "UnknownName",
    "compare",
    "metric",
    "walk",
]
