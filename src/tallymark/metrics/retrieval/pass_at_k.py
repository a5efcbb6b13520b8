"""Several attempts at each question, as in the evaluation of generated code."""

from typing import ClassVar

from tallymark import ops
from tallymark.array_utils import Array
from tallymark.metrics.options import require
from tallymark.metrics.registry import register
from tallymark.metrics.retrieval.query_metric import OfQueries
from tallymark.runtime.unit_means import QueryMeans
from tallymark.statistics.query_gains import GainRule, QueryGains


def _compute_pass_probability(questions: QueryGains, k: int) -> Array:
    chance = 0 * questions.relevant
    for drawn in range(k):
        chance = chance + (1 - chance) * ops.minimum(
            questions.relevant / (questions.items - drawn), 1.0
        )
    return chance


@register
class PassAtK(OfQueries):
    """The chance that one of `k` samples of a question passes, estimated without bias from all.

    It takes a row of 0 and 1 for each question, or flat rows with `units=`. A question with fewer
    than `k` samples is an error.

    >>> tm.pass_at_k([1, 0, 0, 0, 0, 0], k=2, units=["a", "a", "a", "a", "b", "b"])
    0.25
    """

    k: int = 1

    arguments: ClassVar[tuple[str, ...]] = ("passed",)

    def statistic(self) -> QueryMeans:
        require(self.k >= 1, f"k must be at least 1, not {self.k}.")
        return self.means_of(
            GainRule(None, relevance="binary"), _compute_pass_probability, self.k, self.k
        )
