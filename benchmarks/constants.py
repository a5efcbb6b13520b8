"""What each constant without a derivation adds to the coverage of the data that it is for.

Run `python -m benchmarks.constants`.
"""

import argparse
import math
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from unittest import mock

from threadpoolctl import threadpool_limits

import tallymark as tm
from benchmarks import coverage
from tallymark.uncertainty import closed_form, intervals


def create_sparse_errors(rng, rows):
    """Most predictions are exact."""
    errors = (rng.random((2, rows)) < 0.1) * rng.exponential(size=(2, rows))
    return errors[0] * 0, *errors


def find_setting(name, spec):
    return next(x for x in coverage.SETTINGS if (x.name, x.spec) == (name, spec))


ABLATIONS = [
    (closed_form, "_PRIOR_ROWS", 0, find_setting("five positives", "roc_auc_score")),
    (intervals, "_UNSEEN_BIAS", 0, find_setting("1,000 Zipf classes", "f1:average=macro")),
    (intervals, "_MIN_EXPANSION_FREEDOM", math.inf, find_setting("lognormal weights", "mse")),
    (
        intervals, "_MIN_RESAMPLE_VARIANCE", 1e-12,
        coverage.Setting("nine in ten exact", create_sparse_errors, "mae", (25,)),
    ),
]  # fmt: skip


def format_row(index, trials):
    module, name, neutral, setting = ABLATIONS[index]
    tm.set_num_threads(1)
    cells = []
    for value in getattr(module, name), neutral:
        with mock.patch.object(module, name, value), threadpool_limits(1):
            rates = coverage.simulate(setting, setting.rows[0], trials, compares=False)[0]
        cells.append(f"{rates.coverage:.1%}, {rates.width:.2g} wide")
    return f"| `{name}` | {setting.name} | `{setting.spec}` | {' | '.join(cells)} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=400)
    print("| constant | data | metric | with it | without |\n|---|---|---|---|---|", flush=True)
    with ProcessPoolExecutor() as pool:
        trials = parser.parse_args().trials
        for row in pool.map(partial(format_row, trials=trials), range(len(ABLATIONS))):
            print(row, flush=True)
