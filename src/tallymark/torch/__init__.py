"""PyTorch: a drop-in loss, metrics in checkpoints, and evaluation over several processes."""

from tallymark.errors import needs_extra

with needs_extra("torch"):
    from tallymark.torch.distributed import EvaluationSampler, all_ranks
    from tallymark.torch.loss import MSELoss, mse_loss
    from tallymark.torch.module import MetricModule

__all__ = ["EvaluationSampler", "MSELoss", "MetricModule", "all_ranks", "mse_loss"]
