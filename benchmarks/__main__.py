"""Print the benchmark's tables as Markdown. The sweeps also list every case on stderr."""

import argparse
import importlib
import logging
import warnings

import torch

import tallymark as tm

TABLES = [
    "core",
    "families",
    "units",
    "slices",
    "rows",
    "updates",
    "gpu",
    "startup",
    "frameworks",
    "files",
    "uncertainty",
    "interfaces",
    "inputs",
    "shapes",
    "scaling",
    "limits",
]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("tables", nargs="*", help=f"any of {', '.join(TABLES)} (default: all)")
    parser.add_argument("--only", default="", help="run the cases whose name matches this pattern")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.jit.script = torch.jit._script.script  # torcheval needs it, and PyTorch has hidden it.
    tm.accuracy([0], [0], sample_weight=1)  # Load Numba, as any long-running process has.
    for table in arguments.tables or TABLES:
        module = importlib.import_module(f"benchmarks.{table}")
        print(f"\n## {module.__doc__.splitlines()[0].rstrip('.')}\n")
        for line in module.lines(arguments.only):
            print(line, flush=True)


if __name__ == "__main__":
    main()
