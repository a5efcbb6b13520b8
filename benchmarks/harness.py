"""Timing contestants in turn, after checking that they agree."""

import gc
import sys
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median
from typing import NamedTuple

import numpy as np

ROUNDS = 5
SECONDS_PER_SAMPLE = 0.003
SECONDS_PER_TURN = 0.03
SLOW_SECONDS, VERY_SLOW_SECONDS = 0.3, 30
# PyTorch's and XLA's threads spin for a while after their work, and would slow the next turn.
COOL_DOWN_SECONDS = 0.015


@dataclass
class Contest:
    work: str
    ours: Callable
    libraries: dict[str, Callable]
    target: float | None = None
    """How many times faster than the fastest library."""
    by_hand: dict[str, Callable] = field(default_factory=dict)
    inputs: tuple = ()
    """Large arrays, whose reading time and size we are held to."""
    tolerance: float = 1e-4
    value: Callable = lambda result: result
    """From what a contestant returns to the number that all must agree on."""


class Outcome(NamedTuple):
    work: str
    target: float | None
    times: dict[str, float]
    library: str
    """The fastest one."""

    @property
    def ratio(self):
        return self.times[self.library] / self.times["ours"]

    @property
    def seconds_lost(self):
        return self.times["ours"] - self.times[self.library]

    @property
    def is_missed(self):
        return self.target is not None and self.ratio < self.target


def updating(update, result, *batch):
    """A contestant that times the update alone, and gives its result when asked for a number."""

    def call():
        update(*batch)
        return result

    return call


def median_times(contestants):
    """The median time of each, over rounds in which all take a turn. Each has been called once.

    A slow one that is far behind two others cannot be the fastest peer, and is timed only once.
    """
    samples = {name: [timeit.timeit(call, number=1)] for name, call in contestants.items()}
    estimates = {name: times[0] for name, times in samples.items()}
    runner_up = sorted(estimates.values())[:2][-1]
    for round_number in range(ROUNDS):
        for name, call in contestants.items():
            estimate = estimates[name]
            if estimate > SLOW_SECONDS:
                is_wanted = round_number < 2 and estimate < min(3 * runner_up, VERY_SLOW_SECONDS)
                samples[name] += [timeit.timeit(call, number=1)] if is_wanted else []
                continue
            time.sleep(COOL_DOWN_SECONDS)
            # A sample holds many short calls, so that work which is put off is counted too.
            number = max(1, int(SECONDS_PER_SAMPLE / estimate))
            repeat = max(2, int(SECONDS_PER_TURN / (number * estimate)))
            turn = [each / number for each in timeit.repeat(call, number=number, repeat=repeat)]
            samples[name], estimates[name] = samples[name] + turn, median(turn)
    return {name: median(times) for name, times in samples.items()}


def race(contest, **also):
    """Time the contestants, and beside them the calls in `also`, which have no result to check.

    The outcome is None if no library can do the work.
    """
    peers = contest.libraries | contest.by_hand
    expected = np.asarray(contest.value(contest.ours()), float)
    able = {}
    for name, call in peers.items():
        try:
            result = call()
        except Exception as error:  # Each library refuses in its own way.
            print(f"{contest.work}: {name} cannot do this: {error}"[:200], file=sys.stderr)
            continue
        able[name] = call
        got, tolerance = np.asarray(contest.value(result), float), contest.tolerance
        if not np.allclose(got, expected, tolerance, tolerance / 100, equal_nan=True):
            raise SystemExit(f"{contest.work}: {name} gives {got}, Tallymark {expected}")
    if not able:
        return None
    for call in also.values():
        call()
    gc.collect(1)
    times = median_times({"ours": contest.ours} | able | also)
    fastest = min(contest.libraries.keys() & able.keys(), key=times.get)
    return Outcome(contest.work, contest.target, times, fastest)
