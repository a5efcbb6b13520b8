"""One update for each kind of sink and tiling. `compile` builds them for sm_90; `run` runs them."""

import sys

import torch

import tallymark as tm
from tallymark.runtime import fused_launch
from tests.gpu.support import to_triton, update_fused


def list_updates():
    def create_labels(stop, *shape):
        return to_triton(torch.randint(-1, stop + 1, shape))  # Some are out of range.

    def create_values(*shape, dtype=torch.float32):
        return to_triton(torch.rand(shape), dtype)

    logits = {"from_logits": True, "ignore_index": -1}
    token_suite = [tm.Perplexity(**logits), tm.Accuracy(top_k=5), tm.CalibrationError(**logits)]
    values = create_values(1501), create_values(1501)
    matrices = create_values(37, 70), create_values(37, 70)
    return [
        (tm.Suite([tm.LogCoshError(), tm.MaxError(), tm.R2Score()]), *values, 2.0),
        (tm.Suite([tm.RootMeanSquaredError(), tm.R2Score()]), *matrices),
        (tm.Grouped(tm.MaxError(), n_groups=3), *values, None, create_labels(3, 1501)),
        (tm.F1Score(average="macro"), create_labels(1024, 1501), create_labels(1024, 1501)),
        (tm.ConfusionMatrix(), create_labels(128, 1501), create_labels(128, 1501), values[0]),
        (
            tm.Suite(token_suite),
            create_labels(5003, 9),
            create_values(9, 5003, dtype=torch.bfloat16),
        ),
        (tm.JaccardScore(class_axis=1), create_labels(21, 2, 700), create_values(2, 21, 700)),
        (tm.RocAucScore(labels=[5, 0, 2]), create_labels(5, 9, 4), create_values(9, 5, 3)[:, 1:]),
    ]


def compile_kernels():
    from triton.backends.compiler import GPUTarget

    from tallymark.engines.triton.compiler import compile_kernel

    def compile_source(source, device_index):
        kernel = compile_kernel(source, GPUTarget("cuda", 90, 32))
        print(kernel.metadata.target.arch, len(kernel.asm["cubin"]) > 0)

    fused_launch.is_triton_usable, fused_launch._load_launcher = lambda: True, compile_source
    for metric, *batch in list_updates():
        metric._stream._router.fused.route((*batch, None, None)[:4])


def run_kernels():
    for metric, *batch in list_updates():
        update_fused(metric, *batch)
    torch.cuda.synchronize()
    print("kernels ran")


if __name__ == "__main__":
    {"compile": compile_kernels, "run": run_kernels}[sys.argv[1]]()
