"""The roles and the usual metrics of TREC runs."""

from dataclasses import replace

from tallymark.errors import InputError
from tallymark.evaluation.planning.columns import ColumnOptions
from tallymark.evaluation.planning.metric_request import parse_metric_requests
from tallymark.evaluation.planning.planner import EvaluationOptions
from tallymark.io.readers import trec_lines as trec
from tallymark.messages import mark_option
from tallymark.metrics.retrieval.ranked_lists import Retrieval

_USUAL = (
    "ndcg:k=10", "map", "mrr", "precision_at_k:k=10", "recall_at_k:k=100", "hit_rate:k=10", "ndcg",
)  # fmt: skip


def apply_trec_defaults(
    choices: ColumnOptions, request: EvaluationOptions
) -> tuple[ColumnOptions, EvaluationOptions]:
    if replace(choices, by=(), each=(), unit=None).named():
        raise InputError("The columns of TREC files have fixed roles, so name none of them.")
    if request.slices or request.worst:
        raise InputError(
            "A TREC run is scored by query: for each one's figures, pass "
            f"{mark_option('by', 'query')}."
        )
    metrics = request.metrics or _USUAL
    for each in parse_metric_requests([*metrics, *request.also], {}):
        if not isinstance(each.metric, Retrieval):
            raise InputError(f"A TREC run takes metrics such as ndcg and map, not {each.name}.")
    choices = replace(
        choices, truth=trec.RELEVANCE, pred=trec.SCORE, unit=choices.unit or trec.QUERY
    )
    return choices, request._replace(metrics=metrics, ties="trec")
