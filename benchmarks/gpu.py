"""`python -m benchmarks.gpu`: the GPU tests, then the GPU benchmark. It needs no DVC."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Annotated

os.environ["SCIPY_ARRAY_API"] = "1"  # before SciPy loads; lets scikit-learn take CUDA tensors

import torch
import typer

from benchmarks.gpu_workloads import COLUMN_COUNT, WORKLOADS, generate_problem
from gdlib.core.devices import resolve_device
from gdlib.errors import GdlibError

ROOT = Path(__file__).parent.parent
TEST_PATHS = ("tests/core", "tests/steps/test_effects.py")  # those with tests marked `gpu`
MAX_TEST_WORKERS = 12  # compiling the kernels takes most of the tests' time


def run_gpu_tests(device: torch.device) -> int:
    """Return pytest's exit code. Without a GPU, the tests are collected and skipped."""
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *TEST_PATHS]
    if device.type == "cuda":
        command += ["--numprocesses=auto", f"--maxprocesses={MAX_TEST_WORKERS}"]
    return subprocess.run(command, cwd=ROOT).returncode


def main(
    workloads: Annotated[list[str] | None, typer.Argument(help=", ".join(WORKLOADS))] = None,
    rows: Annotated[int, typer.Option(min=1000)] = 20_000_000,
    device: Annotated[str, typer.Option(help="cpu only tries this script out.")] = "cuda",
    tests: bool = True,
) -> None:
    """Run the GPU tests, then time each workload, or only those named."""
    if unknown := set(workloads or ()) - set(WORKLOADS):
        raise typer.BadParameter(
            f"Unknown workloads {sorted(unknown)}; choose from {[*WORKLOADS]}."
        )
    try:
        resolved_device = resolve_device(device)
    except GdlibError as error:
        raise typer.BadParameter(str(error)) from None
    exit_code = run_gpu_tests(resolved_device) if tests else 0
    problem = generate_problem(rows, resolved_device)
    name = torch.cuda.get_device_name(resolved_device) if problem.X.is_cuda else "CPU"
    print(f"{name}, torch {torch.__version__}, {rows:,} x {COLUMN_COUNT} float32", flush=True)
    for workload in workloads or WORKLOADS:
        for line in WORKLOADS[workload](problem):
            print(line, flush=True)
    raise typer.Exit(exit_code)


if __name__ == "__main__":
    typer.run(main)
