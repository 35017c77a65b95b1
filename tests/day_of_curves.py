"""Count a day of 200 groups by the minute, with the given rows per group and minute; merge, read and save it.

Prints the megabytes of its bytes, how far the process's peak memory rose, and the error of its AUC.
"""

import re
import sys
from pathlib import Path

import numpy as np
from scipy.special import expit, ndtr

import streameval as se


def peak_megabytes():
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def counted(minutes, rows):
    window = se.Window(se.Grouped(se.Curves()), span="24h", step="1m")
    for minute in minutes:
        random = np.random.default_rng(minute)
        truth, groups = random.integers([[2], [200]], size=(2, rows))
        window.update(truth, expit(random.normal(1.5 * truth - 0.75)), time=60 * minute, group=groups)
    return window


if __name__ == "__main__":
    rows = 200 * int(sys.argv[1])
    counted([0], rows).compute(end="latest").total.roc_auc()  # The compiler's memory is not the state's.
    before = peak_megabytes()
    day = counted(range(0, 1440, 2), rows)
    day.merge(counted(range(1, 1440, 2), rows))
    groups = day.compute(end="latest")
    groups.worst("roc_auc")
    error = abs(groups.total.roc_auc() - ndtr(1.5 / 2**0.5))
    del groups
    print(len(day.to_bytes()) / 1e6, peak_megabytes() - before, error)
