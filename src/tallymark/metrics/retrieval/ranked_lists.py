"""How well scores rank each query's relevant items: search and recommendation."""

import math
from typing import ClassVar, Literal

from tallymark import ops
from tallymark.array_utils import Array
from tallymark.metrics.options import require
from tallymark.metrics.registry import register
from tallymark.metrics.retrieval.query_metric import OfQueries
from tallymark.runtime.unit_means import QueryMeans
from tallymark.statistics.query_gains import GainRule, QueryGains, RankPosition


class Retrieval(OfQueries):
    k: int | None = None
    ties: Literal["average", "trec"] = "average"
    ignore_index: int | float | None = None

    def rule(self, rule: GainRule) -> GainRule:
        require(self.k is None or self.k >= 1, f"k must be at least 1, not {self.k}.")
        return rule._replace(k=self.k, skips_unretrieved=True, later_first=self.ties == "trec")


def _scale_gains(queries: QueryGains, scale: float) -> Array:
    return queries.earned * scale


def _normalize_by_relevant_count(queries: QueryGains, _: float) -> Array:
    return queries.earned / ops.maximum(queries.relevant, 1.0)


def _normalize_by_ideal_gain(queries: QueryGains, _: float) -> Array:
    share = ops.where(queries.ideal > 0, queries.earned / queries.ideal, 0.0)
    return ops.where(share > 1 - 1e-14, 1.0, share)  # The two sums run in different orders.


def _get_discount(place: RankPosition) -> Array:
    return place.discount


def _compute_linear_gain(relevance: Array) -> Array:
    return relevance


def _compute_exponential_gain(relevance: Array) -> Array:
    return 2.0**relevance - 1


class Discounted(Retrieval):
    gain: Literal["linear", "exponential"] = "linear"
    ignore_ties: bool = False

    def discounted(self) -> GainRule:
        return self.rule(
            GainRule(
                _get_discount,
                gain=_compute_linear_gain if self.gain == "linear" else _compute_exponential_gain,
            )
        )


@register
class DcgScore(Discounted):
    """The discounted cumulative gain: the sum of `gain / log(rank + 1)` over the top `k`.

    The gain is the relevance, or with `gain="exponential"` `2 ** relevance - 1`.

    >>> tm.dcg_score([[3, 0, 2]], [[0.9, 0.5, 0.1]])
    4.0
    """

    log_base: float = 2.0

    bounds: ClassVar[tuple[float, float]] = (-math.inf, math.inf)

    def statistic(self) -> QueryMeans:
        require(self.log_base > 1, f"log_base must be above 1, not {self.log_base}.")
        rule = self.discounted()._replace(relevance="signed")
        return self.means_of(rule, _scale_gains, math.log2(self.log_base))


@register
class NdcgScore(Discounted):
    """Each query's DCG as a share of that of the best order.

    >>> tm.ndcg_score([[1, 0, 0]], [[0.1, 0.5, 0.9]])
    0.5
    >>> tm.ndcg_score([1, 0, 0, 1], [0.9, 0.1, 0.8, 0.2], k=1, units=["a", "a", "b", "b"])
    0.5
    """

    def statistic(self) -> QueryMeans:
        return self.means_of(self.discounted()._replace(has_ideal=True), _normalize_by_ideal_gain)


def _compute_reciprocal_rank(place: RankPosition) -> Array:
    return place.is_first / place.rank


@register
class MeanReciprocalRank(Retrieval):
    """1 over the rank of each query's first relevant item, or 0 if none is in the top `k`.

    >>> tm.mean_reciprocal_rank([[0, 1, 1]], [[0.9, 0.5, 0.1]])
    0.5
    """

    def statistic(self) -> QueryMeans:
        return self.means_of(self.rule(GainRule(_compute_reciprocal_rank)), _scale_gains, 1)


def _compute_precision_credit(place: RankPosition) -> Array:
    return (place.relevant_before + 1) / place.rank


@register
class MeanAveragePrecision(Retrieval):
    """The precision at each relevant item in the top `k`, summed and divided by all the relevant.

    >>> tm.mean_average_precision([[1, 0, 0, 1]], [[4, 3, 2, 1]])
    0.75
    """

    def statistic(self) -> QueryMeans:
        return self.means_of(
            self.rule(GainRule(_compute_precision_credit)), _normalize_by_relevant_count
        )


class AtK(Retrieval):
    k: int = 10


def _get_unit_credit(place: RankPosition) -> float:
    return 1.0


@register
class PrecisionAtK(AtK):
    """The relevant items in the top `k`, divided by `k` even if the query has fewer items.

    >>> tm.precision_at_k([[1, 0, 1]], [[0.9, 0.5, 0.1]], k=2)
    0.5
    """

    def statistic(self) -> QueryMeans:
        return self.means_of(self.rule(GainRule(_get_unit_credit)), _scale_gains, 1 / self.k)


@register
class RecallAtK(AtK):
    """The share of each query's relevant items that are in the top `k`.

    >>> tm.recall_at_k([[1, 0, 1]], [[0.9, 0.5, 0.1]], k=2)
    0.5
    """

    def statistic(self) -> QueryMeans:
        return self.means_of(self.rule(GainRule(_get_unit_credit)), _normalize_by_relevant_count)


def _is_first(place: RankPosition) -> Array:
    return place.is_first


@register
class HitRate(AtK):
    """The share of queries with a relevant item in the top `k`.

    >>> tm.hit_rate([0, 2], [[0.9, 0.5, 0.1], [0.9, 0.5, 0.1]], k=2)  # the one relevant column
    0.5
    """

    def statistic(self) -> QueryMeans:
        return self.means_of(self.rule(GainRule(_is_first)), _scale_gains, 1)
