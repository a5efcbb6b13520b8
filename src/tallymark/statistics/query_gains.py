"""What each query earns, from a row for each query or from flat rows with a group for each."""

import math

import numpy as np

from tallymark import ops
from tallymark.array_utils import Array, get_device, get_namespace
from tallymark.engines.numba import engine as numba_engine
from tallymark.engines.rank_gains import GainRule as GainRule
from tallymark.engines.rank_gains import QueryGains as QueryGains
from tallymark.engines.rank_gains import RankPosition as RankPosition
from tallymark.inputs.block import Block
from tallymark.inputs.spec import InputFormat
from tallymark.statistics.reductions import get_member_matrix
from tallymark.statistics.segments import Segments
from tallymark.threads import map_in_threads

_ROWS_IN_A_PIECE = 1 << 17


def compute_block_gains(rule: GainRule, block: Block) -> QueryGains:
    relevance, scores = block.truth, get_member_matrix(block)
    xp = get_namespace(scores)
    if block.form is InputFormat.SCORES:  # The truth names the one relevant item.
        columns = xp.arange(block.classes, device=get_device(scores))
        relevance = columns == ops.whole(relevance)[:, None]
    elif block.ignore is not None:
        is_padding = relevance == block.ignore
        scores = scores if scores.dtype == xp.float32 else ops.real(scores)
        scores = xp.where(is_padding, -math.inf, scores)
        relevance = xp.where(is_padding, xp.zeros_like(relevance), relevance)
    found = block.engine.score_queries(rule, relevance, scores)
    if (
        block.form is InputFormat.SCORES and block.keep is None
    ):  # NaN requests validation of the label.
        found.earned[(found.relevant == 0) | (block.truth % 1 != 0)] = math.nan
    return found


def compute_segment_gains(
    rule: GainRule, relevance: Array, scores: Array, runs: Segments
) -> QueryGains:
    def piece(own: slice) -> QueryGains:
        return numba_engine.query_credits(
            rule, relevance, scores, runs.starts[own], runs.stops[own]
        )

    count = len(runs.sizes)
    step = math.ceil(count / max(len(scores) // _ROWS_IN_A_PIECE, 1))
    pieces = map_in_threads(piece, [slice(k, k + step) for k in range(0, count, step)])
    return QueryGains(*map(np.concatenate, zip(*pieces, strict=True)))
