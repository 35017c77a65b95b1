"""Replay a CSV of times, truths (0 or 1) and probabilities as a series with 95% intervals, in CSV.

python examples/replay.py log.csv.gz --time timestamp --truth label --score probability --step 7d
"""

import argparse
import csv
import gzip
import itertools
import sys
from datetime import datetime, timedelta

import streameval as se

BATCH = 10_000
METRICS = ["curves/roc_auc", "matrix/precision", "matrix/recall"]


def parse_time(text: str) -> float | datetime:
    """Unix seconds, or ISO 8601 (UTC unless it says otherwise)."""
    try:
        return float(text)
    except ValueError:
        return datetime.fromisoformat(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    for column in "time", "truth", "score":
        parser.add_argument(f"--{column}", default=column, help=f"the name of the {column} column")
    parser.add_argument("--step", default="1d", help="the length of a step (default: 1d)")
    parser.add_argument("--span", help="how far back from the last row (default: 10,000 steps or 100 years)")
    parser.add_argument("--threshold", type=float, default=0.5)
    options = parser.parse_args()

    metrics = se.Collection(curves=se.Curves(), matrix=se.ConfusionMatrix(threshold=options.threshold))
    step = se.Window(metrics, span=options.step, step=options.step).step
    window = se.Window(
        metrics, span=options.span or min(10_000, timedelta(days=36_500) // step) * step, step=step
    )

    total = 0
    opener = gzip.open if options.file.endswith(".gz") else open
    with opener(options.file, "rt", newline="", encoding="utf-8-sig") as file:
        reader = csv.DictReader(file)
        if missing := {options.time, options.truth, options.score} - set(reader.fieldnames or ()):
            parser.error(f"{options.file} has no column {', '.join(sorted(missing))}")
        while rows := list(itertools.islice(reader, BATCH)):
            total += len(rows)
            window.update(
                [float(row[options.truth]) for row in rows],
                [float(row[options.score]) for row in rows],
                time=[parse_time(row[options.time]) for row in rows],
            )

    table = window.series(span="occupied", end="latest").to_rows(METRICS, intervals=True)
    writer = csv.DictWriter(sys.stdout, table[0] if table else [], lineterminator="\n")
    writer.writeheader()
    writer.writerows(table)
    if left_out := total - sum(row["count"] for row in table):
        print(f"{left_out} rows lie before the span: pass a longer --span or --step", file=sys.stderr)


if __name__ == "__main__":
    main()
