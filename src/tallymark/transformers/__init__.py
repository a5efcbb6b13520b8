"""Any metric or suite as the `compute_metrics` of a Hugging Face `Trainer`."""

from tallymark.errors import needs_extra

with needs_extra("transformers"):
    from tallymark.transformers.callback import EvaluationCallback, register_callback
    from tallymark.transformers.compute_metrics import ComputeMetrics

__all__ = ["ComputeMetrics", "EvaluationCallback"]

register_callback()
