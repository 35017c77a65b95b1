"""What `compute()` returns: immutable counts, with metrics as methods."""

from streameval.snapshots.base import Interval, Period, Snapshot
from streameval.snapshots.calibration import CalibrationSnapshot, ReliabilityCurve
from streameval.snapshots.confusion import Confusion, ConfusionSnapshot
from streameval.snapshots.curves import CurvesSnapshot, PrCurve, RocCurve
from streameval.snapshots.cuts import CutSnapshot
from streameval.snapshots.multilabel import MultilabelSnapshot
from streameval.snapshots.nested import CollectionSnapshot, GroupedSnapshot, Member, Ranked, Series, walk
from streameval.snapshots.registry import Metric, UnknownName
from streameval.snapshots.top_k import TopKSnapshot

__all__ = [
    "CalibrationSnapshot",
    "CollectionSnapshot",
    "Confusion",
    "ConfusionSnapshot",
    "CurvesSnapshot",
    "CutSnapshot",
    "GroupedSnapshot",
    "Interval",
    "Member",
    "Metric",
    "MultilabelSnapshot",
    "Period",
    "PrCurve",
    "Ranked",
    "ReliabilityCurve",
    "RocCurve",
    "Series",
    "Snapshot",
    "TopKSnapshot",
    "UnknownName",
    "walk",
]
