"""States waiting to be merged.

Merging a small batch into a large state costs as much as the large state. A pile puts that off
until the newer states are about as large, so a stream of batches costs n log n and not n squared.
"""

import numpy as np

from tallymark.statistics.base import Statistic, sort_groups
from tallymark.statistics.state import State, fetch, get_state_location

type MergeStack = tuple[State, ...]

_ALWAYS_MERGED_CELLS = 4096


def _compute_state_size(state: State) -> int:
    own = int(state.sums.size) + 64 * len(state.chunks)
    return own if state.units is None else own + _compute_state_size(state.units)


def push(statistic: Statistic, pile: MergeStack, state: State) -> MergeStack:
    """`pile` with `state` added. Its first states are on the host, then one for each device."""
    if not pile:
        return (state,)
    is_on_host = type(state.sums) is type(pile[0].sums) is np.ndarray
    if is_on_host and len(pile) == 1 and _compute_state_size(pile[0]) <= _ALWAYS_MERGED_CELLS:
        return (statistic.merge(pile[0], state),)
    location = get_state_location(state)
    here = [other for other in pile if get_state_location(other) == location]
    elsewhere = [other for other in pile if get_state_location(other) != location]
    for other in pile:
        statistic.check_mergeable(other, state)
    at_once = location or statistic.merges_at_once
    while here and (
        at_once
        or _compute_state_size(here[-1])
        <= max(_ALWAYS_MERGED_CELLS, 2 * _compute_state_size(state))
    ):
        state = statistic.merge(here.pop(), state)
    return (*elsewhere, *here, state) if location else (*here, state, *elsewhere)


def merge_on_host(
    statistics: tuple[Statistic, ...], piles: tuple[MergeStack, ...]
) -> list[State | None]:
    """Each pile as one state on the host, or None if it is empty."""
    if any(pile and get_state_location(pile[-1]) for pile in piles):
        owners = [
            statistic for statistic, pile in zip(statistics, piles, strict=True) for _ in pile
        ]
        fetched = fetch([state for pile in piles for state in pile], [o.reading for o in owners])
        tidied = (
            normalize_state(owner, state) for owner, state in zip(owners, fetched, strict=True)
        )
        piles = tuple(tuple(next(tidied) for _ in pile) for pile in piles)
    return [collapse(statistic, pile) for statistic, pile in zip(statistics, piles, strict=True)]


def normalize_state(statistic: Statistic, state: State) -> State:
    state = statistic.tidy(state)
    return state if state.groups is None else sort_groups(statistic, state)


def collapse(statistic: Statistic, pile: MergeStack) -> State | None:
    """A pile whose states lie together, as one state."""
    if not pile:
        return None
    state = pile[-1]
    for earlier in reversed(pile[:-1]):
        state = statistic.merge(earlier, state)
    return state
