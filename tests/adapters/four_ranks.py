"""Run by test_torch.py: real processes, with uneven and empty shards that see different labels."""

import os
import sys
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch.distributed import checkpoint
from torch.distributed.tensor import Replicate, Shard, distribute_tensor, init_device_mesh
from torch.utils.data import DataLoader, TensorDataset

import tallymark as tm
from tallymark.lightning import as_lightning
from tallymark.torch import EvaluationSampler, MetricModule, all_ranks

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.cases import CASES


def resume_from_rank_0(rank):
    module, resumed = MetricModule("accuracy"), MetricModule("accuracy")
    module.update_state([1] * (rank + 1), [rank % 2] * (rank + 1))

    def resume():
        dist.broadcast_object_list(saved := [module.state_dict()])
        resumed.load_state_dict(saved[0])
        return all_ranks(resumed)

    with pytest.warns(match="only rank 0's rows") if rank else nullcontext():
        assert resume().count == 1
    module.gather()
    with warnings.catch_warnings(action="error"):
        assert (resume().total, all_ranks(module).count) == (6, 10)


def resume_from_distributed_checkpoint(rank, directory):
    """With several entries, the checkpoint would spread the writes over the ranks."""
    modules, resumed = (
        torch.nn.ModuleList(MetricModule("accuracy") for _ in range(4)) for _ in range(2)
    )
    for module in modules:
        module.update_state([1] * (rank + 1), [rank % 2] * (rank + 1))
        module.gather()
    checkpoint.save({"model": modules}, checkpoint_id=directory)
    checkpoint.load({"model": resumed}, checkpoint_id=directory)
    assert [all_ranks(module).result() for module in resumed] == [0.6] * 4


def score_distributed_tensors():
    mesh, truth = init_device_mesh("cpu", (4,)), torch.arange(8.0)
    sharded = distribute_tensor(truth * 2, mesh, [Shard(0)])
    with pytest.raises(tm.InputError, match="full_tensor"):
        tm.mean_absolute_error(truth, sharded)
    for pred in sharded.full_tensor(), sharded.redistribute(placements=[Replicate()]):
        assert tm.mean_absolute_error(truth, pred) == 3.5


def log_every_statistic(rank):
    for case in {type(c.metric().statistics[0]): c for c in CASES if c.metric().is_scalar}.values():
        truth, pred = case.data(np.random.default_rng(0), 100)
        metric = as_lightning(case.metric())
        metric.update(y_true=truth[rank::4], y_pred=pred[rank::4])
        assert metric.compute().item() == pytest.approx(case.oracle(truth, pred))


def run(rank, store):
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=4)
    data, metric = (
        TensorDataset(torch.tensor([0, 1, 1, 0, 1]), torch.tensor([1, 1, 1, 0, 1])),
        tm.Accuracy(),
    )
    for batch in DataLoader(data, sampler=EvaluationSampler(data)):
        metric.update_state(*batch)
    once = all_ranks(metric)
    for gathered in (once, all_ranks(metric), all_ranks(once)):
        assert (gathered.result(), gathered.count) == (0.8, 5)
    assert metric.count == (2 if rank == 0 else 1)
    if rank == 2:
        once.update_state([1], [1])
    with pytest.raises(tm.InputError, match="On rank 2"):
        all_ranks(once)

    shards = [
        (["a", "b"], ["a", "a"]),
        ([], []),
        (["c"], ["c"]),
        (["b", "d", "d"], ["b", "d", "c"]),
    ]
    matrix = tm.ConfusionMatrix()
    matrix.update_state(*shards[rank])
    assert all_ranks(matrix).result().tolist() == [
        [1, 0, 0, 0],
        [1, 1, 0, 0],
        [0, 0, 1, 0],
        [0, 0, 1, 1],
    ]
    resume_from_rank_0(rank)
    resume_from_distributed_checkpoint(rank, Path(store).parent / "checkpoint")
    score_distributed_tensors()
    log_every_statistic(rank)
    dist.barrier()  # The group ends with the process: PyTorch 2.7 can hang while destroying it.
    os.write(1, b"ok\n")


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.multiprocessing.start_processes(run, (sys.argv[1],), 4, start_method="fork")
