"""Run by test_transformers.py: two processes, whose last batches Accelerate fills with repeats."""

import contextlib
import io
import os
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from transformers import Seq2SeqTrainer, Trainer

import tallymark as tm
from tallymark.transformers import ComputeMetrics

sys.path.insert(0, str(Path(__file__).parents[2]))
from tests.adapters.test_transformers import BY_LENGTH, WAYS, create_ragged_rows, create_trainer


class RowStream(torch.utils.data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


def check_evaluations(directory):
    for kind, options, count in product((Trainer, Seq2SeqTrainer), WAYS, (8, 9)):
        rows, groups = create_ragged_rows(count)
        trainer = create_trainer(ComputeMetrics("accuracy"), directory, kind, **options)
        assert trainer.args.world_size == 2
        for dataset in rows, RowStream(rows):
            assert trainer.evaluate(dataset)["eval_accuracy"] == np.mean(groups == "right")
        compute = ComputeMetrics(tm.Grouped(tm.Accuracy()), groups=groups)
        logs = create_trainer(compute, directory, kind, **options, **BY_LENGTH).evaluate(rows)
        assert (logs["eval_accuracy/right"], logs["eval_accuracy/wrong"]) == (1, 0)
    sharding = {"accelerator_config": {"dispatch_batches": False}}
    with pytest.raises(tm.InputError, match="dispatch_batches"):
        create_trainer(ComputeMetrics("accuracy"), directory, **sharding).evaluate(RowStream(rows))


def run_rank(rank, directory):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    dist.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=2)
    with contextlib.redirect_stdout(io.StringIO()):
        check_evaluations(directory)
    dist.barrier()
    os.write(1, b"ok\n")


if __name__ == "__main__":
    os.environ.update(GLOO_SOCKET_IFNAME="lo", MASTER_ADDR="127.0.0.1", OMP_NUM_THREADS="1")
    torch.multiprocessing.start_processes(run_rank, (sys.argv[1],), 2, start_method="fork")
