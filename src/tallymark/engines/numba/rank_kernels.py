"""Ranks without a sort: for each relevant item, count the scores above it and equal to it."""

import math
from typing import Any

import numpy as np

from tallymark.engines.numba.intrinsics import as_reals
from tallymark.engines.numba.pair_kernels import Loop
from tallymark.engines.numba.simd import (
    count_flags,
    first_flag,
    flags_above,
    flags_at_least,
    flags_equal,
)
from tallymark.engines.rank_gains import (
    FLAGS,
    RankPosition,
    compute_first_relevant_probability,
    count_relevant_before,
)
from tallymark.ops import jitable

_ALL = (1 << FLAGS) - 1
_MOST_PASSES = 512
"""Over a query's scores. Past that a sort is quicker, and the query is left to one."""


@jitable
def _window(start: int, stop: int, word: int, length: int) -> tuple[int, int, int]:
    """Where to load a query's word so as to stay inside the array, its shift, and its items."""
    first = start + word * FLAGS
    at = min(first, length - FLAGS)
    return at, first - at, _ALL >> max(first + FLAGS - stop, 0)


def credits(
    credit: Loop, gain: Loop, has_ideal: bool, is_binary: bool, later_first: bool,
    are_short: bool,
) -> Loop:  # fmt: skip
    """`limits` are the relevance's 0, 1, least and most; `floors` the least score, then that below
    which nothing earns, if there is one. Queries that `are_short` fit one word, which stays in a
    register."""

    def loop(
        relevance: Any, scores: Any, starts: Any, stops: Any, k: int, limits: Any, floors: Any,
        discounts: Any, ideals: Any, out_words: Any, out: Any,
    ) -> None:  # fmt: skip
        queries, length, room = len(starts), len(scores), len(out_words) // 2
        marks, pending = out_words[:room], out_words[room:]
        zero, one, least, most = limits[0], limits[1], limits[2], limits[3]
        for query in range(queries):
            start, stop = starts[query], stops[query]
            words = 1 if are_short else (stop - start + FLAGS - 1) // FLAGS
            relevant, faults = 0, 0
            for word in range(words):
                at, shift, items = _window(start, stop, word, length)
                zeros = flags_equal(relevance, at, zero)
                if is_binary:
                    sound = zeros | flags_equal(relevance, at, one)
                else:
                    sound = flags_at_least(relevance, at, least) & ~flags_above(relevance, at, most)
                faults |= (~(sound & flags_at_least(scores, at, floors[0])) >> shift) & items
                marks[word] = pending[word] = (~zeros >> shift) & items
                relevant += count_flags(marks[word])
            out[2 * queries + query] = relevant
            if faults:
                out[query] = math.nan
                continue

            earned, work = 0.0, _MOST_PASSES * words if min(relevant, k) <= _MOST_PASSES else -1
            floor, has_floor = floors[-1], len(floors) > 1
            for word in range(words if k else 0):
                own_at, own_shift, _ = _window(start, stop, word, length)
                waiting = pending[word]
                if has_floor:
                    waiting &= flags_above(scores, own_at, floor) >> own_shift
                while waiting and work >= 0:
                    bit, waiting = first_flag(waiting), waiting & (waiting - 1)
                    item = np.uint64(start + word * FLAGS + bit)
                    score, above, tied, relevant_above, relevant_tied = scores[item], 0, 0, 0, 0
                    gains = gain(np.float64(relevance[item]))
                    for other in range(words):
                        at, shift, items = _window(start, stop, other, length)
                        higher = (flags_above(scores, at, score) >> shift) & items
                        same = (flags_equal(scores, at, score) >> shift) & items
                        itself = 1 << bit if are_short or other == word else 0
                        if later_first:
                            higher |= same & (_ALL if other > word else -2 * itself)
                            same = itself
                        fellows = same & marks[other]
                        above, tied = above + count_flags(higher), tied + count_flags(same)
                        relevant_above += count_flags(higher & marks[other])
                        relevant_tied += count_flags(fellows)
                        fellows &= ~itself
                        while fellows:  # Rare, so the next item need not wait for this one's count.
                            flag = first_flag(fellows)
                            gains += gain(np.float64(relevance[start + other * FLAGS + flag]))
                            pending[other] &= ~(1 << flag)
                            waiting &= pending[word]
                            fellows &= fellows - 1
                        if not are_short:
                            work -= 1
                            if above >= k:
                                break
                    if not are_short and above >= k:
                        if not later_first:  # Nor can anything lower earn.
                            floor, has_floor = score, True
                            waiting &= flags_above(scores, own_at, floor) >> own_shift
                        continue
                    is_first, counts = as_reals((relevant_above == 0, above < k))
                    share, ties, fellow_count = gains * counts, 1.0, 1.0
                    if tied > 1:
                        ties, fellow_count = float(tied), float(relevant_tied)
                        share /= ties
                    step = 0
                    while True:  # Once if nothing ties, with no branch on the rank to mispredict.
                        rank = above + step
                        before = relevant_above + 0.0
                        if step:
                            before = count_relevant_before(float(step), ties, before, fellow_count)
                        place = RankPosition(
                            rank + 1.0, discounts[np.uint64(min(rank, len(discounts) - 1))], before,
                            is_first, float(above + tied), float(relevant_above + relevant_tied),
                            fellow_count, float(relevant),
                        )  # fmt: skip
                        earned += share * credit(place)
                        step += 1
                        if step == tied or above + step >= k:
                            break
                        is_first *= compute_first_relevant_probability(
                            step - 1.0, ties, fellow_count
                        )
            out[query] = earned

            ideal = 0.0
            for word in range(words if has_ideal else 0):
                waiting = marks[word]
                while waiting and work >= 0:
                    level = relevance[np.uint64(start + word * FLAGS + first_flag(waiting))]
                    above, tied = 0, 0
                    for other in range(words):
                        at, shift, items = _window(start, stop, other, length)
                        same = (flags_equal(relevance, at, level) >> shift) & items
                        above += count_flags((flags_above(relevance, at, level) >> shift) & items)
                        tied += count_flags(same)
                        if are_short:
                            waiting &= ~same
                        else:
                            marks[other] &= ~same
                    if not are_short:
                        waiting, work = marks[word], work - words
                    top, bottom = np.uint64(min(above, k)), np.uint64(min(above + tied, k))
                    ideal += gain(np.float64(level)) * (ideals[bottom] - ideals[top])
            out[queries + query] = ideal
            if work < 0 and k:
                out[2 * queries + query] = -1

    return loop
