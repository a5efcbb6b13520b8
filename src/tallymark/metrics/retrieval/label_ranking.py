"""How well scores rank each row's true labels. Tied labels all take the worst of their ranks."""

import math
from typing import ClassVar

from tallymark import ops
from tallymark.array_utils import Array
from tallymark.metrics.registry import register
from tallymark.metrics.retrieval.query_metric import OfQueries
from tallymark.runtime.unit_means import QueryMeans
from tallymark.statistics.query_gains import GainRule, QueryGains, RankPosition


def _compute_coverage_credit(place: RankPosition) -> Array:
    is_last = place.relevant_so_far == place.relevant
    return ops.where(is_last, place.last_rank / place.relevant_tied, 0.0)


def _as_earned(queries: QueryGains, _: float) -> Array:
    return queries.earned


@register
class CoverageError(OfQueries):
    """How far down each row's ranking one must go to take in all its true labels.

    >>> tm.coverage_error([[1, 0, 0], [0, 0, 1]], [[0.75, 0.5, 1], [1, 0.2, 0.1]])
    2.5
    """

    higher_is_better: ClassVar[bool | None] = False
    bounds: ClassVar[tuple[float, float]] = (0.0, math.inf)

    def statistic(self) -> QueryMeans:
        return self.means_of(GainRule(_compute_coverage_credit, relevance="binary"), _as_earned)


def _compute_precision_credit(place: RankPosition) -> Array:
    return place.relevant_so_far / place.last_rank


def _normalize_by_label_count(queries: QueryGains, _: float) -> Array:
    return ops.where(queries.relevant > 0, queries.earned / queries.relevant, 1.0)


@register
class LabelRankingAveragePrecisionScore(OfQueries):
    """For each true label, the share of true ones among those scored as high. With none it is 1.

    >>> tm.label_ranking_average_precision_score([[1, 0, 0]], [[0.75, 0.5, 1]])
    0.5
    """

    def statistic(self) -> QueryMeans:
        return self.means_of(
            GainRule(_compute_precision_credit, relevance="binary"), _normalize_by_label_count
        )


def _count_false_labels_above(place: RankPosition) -> Array:
    return place.last_rank - place.relevant_so_far


def _normalize_by_pair_count(queries: QueryGains, _: float) -> Array:
    return queries.earned / ops.maximum(queries.relevant * (queries.items - queries.relevant), 1.0)


@register
class LabelRankingLoss(OfQueries):
    """The share of each row's pairs of a true and a false label that are not in the right order.

    >>> tm.label_ranking_loss([[1, 0, 0]], [[0.75, 0.5, 1]])
    0.5
    """

    higher_is_better: ClassVar[bool | None] = False

    def statistic(self) -> QueryMeans:
        return self.means_of(
            GainRule(_count_false_labels_above, relevance="binary"), _normalize_by_pair_count
        )
