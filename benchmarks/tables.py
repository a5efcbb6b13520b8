"""Outcomes as the lines of Markdown tables."""

import re
import sys
import tracemalloc

import numba
import numpy as np

import tallymark as tm
from benchmarks.harness import Contest, race
from tallymark.threads import map_in_threads

_COLUMNS = ["work", "Tallymark", "fastest library", "ratio", "target"]
_MEMORY_COLUMNS = ["by hand", "over reading", "scratch"]


def line(cells):
    return f"| {' | '.join(cells)} |"


def header(columns):
    return f"{line(columns)}\n{'|---' * len(columns)}|"


def duration(seconds):
    for unit, scale in (("s", 1), ("ms", 1e-3)):
        if seconds >= 0.9995 * scale:
            return f"{seconds / scale:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"


def _ratio(outcome):
    ratio = outcome.ratio
    return f"{ratio:,.0f}" if ratio >= 100 else f"{ratio:.3g}"


def cells_of(outcome):
    target = f"{outcome.target:.3g}x" if outcome.target else ""
    return [
        outcome.work,
        duration(outcome.times["ours"]),
        f"{outcome.library} {duration(outcome.times[outcome.library])}",
        f"{_ratio(outcome)}x",
        target + " **missed**" * outcome.is_missed,
    ]


@numba.njit(nogil=True)
def _read(words):
    """Eight streams at once, which is the fastest way that we know to read memory."""
    folded, eighth = 0, len(words) // 8
    for i in range(eighth):
        for stream in range(8):
            folded ^= words[np.uint64(stream * eighth + i)]
    return folded


def reader(arrays):
    words = [a.ravel("K").view(np.uint8)[: a.nbytes // 8 * 8].view(np.int64) for a in arrays]
    pieces = [piece for each in words for piece in np.array_split(each, tm.get_num_threads())]
    return lambda: map_in_threads(_read, pieces)


def _scratch_bytes(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def listing(contests, only, with_memory=False):
    """A line for each contest whose name matches `only`."""
    yield header(_COLUMNS + _MEMORY_COLUMNS * with_memory)
    for contest in contests:
        if not re.search(only, contest.work):
            continue
        outcome = race(contest, **({"read": reader(contest.inputs)} if contest.inputs else {}))
        times, more = outcome.times, ["", "", ""]
        if hand := min(contest.by_hand.keys() & times, key=times.get, default=None):
            more[0] = f"{hand} {duration(times[hand])}"
        if contest.inputs:
            more[1] = f"{times['ours'] / times['read']:.2f}x"
            more[2] = f"{_scratch_bytes(contest.ours) / 1e6:.1f} MB"
        yield line(cells_of(outcome) + more * with_memory)


def swept(work, ours, peers, value, **also):
    """The outcome of one case of a sweep, which is also shown as progress."""
    # The peers that sum in float32 drift this far on 10M rows.
    outcome = race(Contest(work, ours, peers, tolerance=2e-2, value=value), **also)
    print(line(cells_of(outcome)) if outcome else f"{work}: no peer", file=sys.stderr)
    return outcome


def grid(corner, found):
    """Ratios by row and column, then the losses to a peer, from the most time lost.

    `found` gives a row and a column, with an outcome, once for each size.
    """
    outcomes = {}
    for place, outcome in found:
        if outcome:
            outcomes.setdefault(place, []).append(outcome)
    rows, columns = (list(dict.fromkeys(key[axis] for key in outcomes)) for axis in (0, 1))
    yield header([corner, *columns])
    for row in rows:
        cells = [" / ".join(map(_marked, outcomes.get((row, column), ()))) for column in columns]
        yield line([row, *cells])
    every = [each for sizes in outcomes.values() for each in sizes]
    losses = sorted((each for each in every if each.ratio < 1), key=lambda each: -each.seconds_lost)
    yield "\n" + header(
        [f"{len(losses)} losses in {len(every)} cases", *_COLUMNS[1:4], "time lost"]
    )
    for each in losses:
        yield line([*cells_of(each)[:4], duration(each.seconds_lost)])


def _marked(outcome):
    ratio = outcome.ratio
    if ratio < 1:
        return f"**{min(ratio, 0.99):.2g}**"
    return f"{ratio:,.0f}" if ratio >= 9.95 else f"{ratio:.1f}"
