"""`python -m benchmarks.gpu` runs without a GPU, at a tiny size."""

import sys

import pytest
from helpers import ROOT


@pytest.mark.slow
def test_the_benchmark_collects_the_gpu_tests_and_prints_every_row(run):
    arguments = "-m", "benchmarks.gpu", "--device", "cpu", "--rows", 4000
    output = run(sys.executable, *arguments, cwd=ROOT, CUDA_VISIBLE_DEVICES="")
    assert " skipped" in output
    assert [
        line.split(",")[0].split(":")[0] for line in output.splitlines() if "target" in line
    ] == [
        "Gradient pass",
        "Logistic fit",
        "Logistic fit",
        "Ridge fit",
        "Ridge sweep",
        "Logistic sweep",
        "SGD epoch",
        "Default model",
    ]
