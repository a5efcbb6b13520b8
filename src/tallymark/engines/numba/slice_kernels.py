"""The box of three coded columns whose rows stand out most, for each of many sets of three."""

from typing import Any

import numpy as np

from tallymark.engines.numba.intrinsics import scratch
from tallymark.engines.numba.pair_kernels import Loop

_RUN = 2048


def best_boxes(surprise: Loop, count_bits: int) -> Loop:
    """A packed value is an effect above `count_bits` bits that count rows, so one sum gives both.

    Column `c` has `sizes[c]` codes, and may take the spans from `firsts[c]` to `firsts[c + 1]`.
    """

    def loop(
        codes: Any, packed: Any, sets: Any, sizes: Any, firsts: Any, starts: Any, stops: Any,
        costs: Any, least_rows: int, unit: float, skew: float, out_table: Any, out: Any,
    ) -> None:  # fmt: skip
        rows, table, places = len(packed), out_table, scratch(_RUN, np.uint16(0))
        for number in range(len(sets) // 3):
            a, b, c = sets[3 * number], sets[3 * number + 1], sets[3 * number + 2]
            # A border of zeros lets any box be a difference of running sums.
            line = sizes[c] + 1
            plane = line * (sizes[b] + 1)
            cells = plane * (sizes[a] + 1)
            table[:cells] = 0
            inside = table[plane + line + 1 :]
            first, second, third = codes[a * rows :], codes[b * rows :], codes[c * rows :]
            across, down = np.uint16(plane), np.uint16(line)
            for start in range(0, rows, _RUN):
                # Apart from the additions, the places are worked out in vectors.
                at, length = np.uint64(start), np.uint64(min(_RUN, rows - start))
                for i in range(length):
                    row = at + i
                    places[i] = first[row] * across + second[row] * down + third[row]
                for i in range(length):
                    inside[places[i]] += packed[at + i]
            for step, length in ((1, line), (line, plane), (plane, cells)):
                for start in range(0, cells, length):
                    for cell in range(start + step, start + length):
                        table[np.uint64(cell)] += table[np.uint64(cell - step)]
            best, edge = -np.inf, table[cells:]
            for i in range(firsts[a], firsts[a + 1]):
                near, far = starts[i] * plane, stops[i] * plane
                for j in range(firsts[b], firsts[b + 1]):
                    low, high = starts[j] * line, stops[j] * line
                    for k in range(line):
                        edge[k] = (table[far + high + k] - table[far + low + k]) - (
                            table[near + high + k] - table[near + low + k]
                        )
                    for k in range(firsts[c], firsts[c + 1]):
                        both = edge[np.uint64(stops[k])] - edge[np.uint64(starts[k])]
                        count, total = both & ((1 << count_bits) - 1), (both >> count_bits) * unit
                        cost, spread = costs[i] + costs[j] + costs[k], count * (1 - count / rows)
                        # The normal score is the higher, and takes no logarithm.
                        if (
                            total * abs(total) > max(best + cost, 0) * spread
                            and least_rows <= count < rows
                        ):
                            score = surprise(total, spread, skew) - cost
                            if score > best:
                                best = score
                                out[4 * number + 1], out[4 * number + 2] = i, j
                                out[4 * number + 3] = k
            out[4 * number] = best

    return loop


def bin_numbers() -> Loop:
    def loop(values: Any, edges: Any, missing: int, out: Any) -> None:
        """How many of 127 rising edges lie at or below each value, without a branch."""
        for i in range(len(values)):
            value, below = values[i], 0
            for step in (64, 32, 16, 8, 4, 2, 1):
                below += step * (edges[np.uint64(below + step - 1)] <= value)
            out[i] = below if value == value else missing

    return loop


def running_sums() -> Loop:
    def loop(codes: Any, rows: Any, effects: Any, out: Any) -> None:
        """The effects and the count of some rows, side by side, below each code."""
        for row in rows:
            cell = np.uint64(2 * codes[np.uint64(row)] + 2)
            out[cell] += effects[np.uint64(row)]
            out[cell + np.uint64(1)] += 1
        for later in range(2, len(out)):
            out[later] += out[later - 2]

    return loop


def residuals() -> Loop:
    def loop(
        effects: Any, mass: Any, cells: Any, rows: Any, least: float, out_means: Any, out: Any
    ) -> None:
        """Some rows' effects less their cell's mean, where that is above `least`."""
        count = len(out_means) // 2
        for row in rows:
            out_means[np.uint64(cells[row])] += effects[row]
            out_means[np.uint64(count + cells[row])] += mass[row]
        for cell in range(count):
            out_means[cell] = max(out_means[cell] / max(out_means[count + cell], 1e-300), least)
        for i, row in enumerate(rows):
            out[i] = effects[row] - out_means[np.uint64(cells[row])] * mass[row]

    return loop
