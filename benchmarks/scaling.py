"""Ten times the rows.

The small job is run on each tenth of the large one's rows in turn, so that both read from memory.
"""

import re
import statistics
import tempfile

import numpy as np

from benchmarks import tables
from benchmarks.data import ROWS
from benchmarks.harness import median_times
from benchmarks.interfaces import INTERFACES, Job, jobs

MOST = 15
"""Sorting ten times the rows takes about 12 times as long."""


def _factor(interface, job):
    tenths = zip(np.split(job.truth, 10), np.split(job.pred, 10), strict=True)
    with tempfile.TemporaryDirectory() as folder:
        small = [interface(Job(job.entry, *pair, folder))[0] for pair in tenths]
        calls = {"large": interface(job)[0], "small": lambda: [call() for call in small]}
        for call in calls.values():
            call()
        times = median_times(calls)
    return 10 * times["large"] / times["small"]


def lines(only):
    """The adapters hand their batches to the streaming or traced code, so those stand for them."""
    factors = {interface: {} for interface in ("function", "streaming", "grouped", "file")}
    for job in jobs(ROWS):
        for interface, found in factors.items():
            if re.search(only, f"{job.entry.name}, {interface}"):
                found[job.entry.name] = _factor(INTERFACES[interface], job)
    yield tables.header(["interface", "metrics", "least", "median", "most", f"over {MOST}"])
    for interface, found in filter(lambda item: item[1], factors.items()):
        figures = [pick(found.values()) for pick in (min, statistics.median, max)]
        over = ", ".join(
            f"`{name}` {factor:.1f}" for name, factor in found.items() if factor > MOST
        )
        yield tables.line([interface, str(len(found)), *(f"{x:.1f}" for x in figures), over])
