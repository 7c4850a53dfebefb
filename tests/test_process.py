"""The short cuts that commands and stages take change nothing but the wait."""

import os
from pathlib import Path

import psutil
import pytest
from helpers import ROOT, customers

from gdlib.process import second_process


def test_a_call_is_made_in_the_second_process():
    with second_process("json") as call:
        assert call(os.getppid) == os.getpid()


@pytest.mark.parametrize("module", ["json", "gdlib.absent"])
def test_a_call_that_fails_there_raises_here(module):
    with second_process(module) as call, pytest.raises(ValueError, match="invalid literal"):
        call(int, "x" * 100_000)


def test_the_second_process_ends_with_the_block():
    before = set(psutil.Process().children())
    with second_process("json"):
        (child,) = set(psutil.Process().children()) - before
    assert not child.is_running()


@pytest.mark.parametrize("passes", [True, False])
@pytest.mark.slow
def test_fit_gets_its_verdict_from_the_second_process(here, run, cli, passes):
    customers().to_csv("table.csv", index=False)
    command = ["fit", "table.csv", "--target", "churn", "-o", "m.json", "--lambda", "0.1"]
    command += [] if passes else ["--solver", "sgd", "--epochs", "2"]
    said = run("python", "-X", "importtime", "-m", "gdlib", *command, ok=passes)
    assert "sklearn" not in said.split()
    assert Path("m.json").exists() == passes
    assert cli(*command, ok=passes).splitlines()[-1] in said


def test_a_stage_imports_only_what_it_needs(example, run):
    def stage(*command):
        return run("python", "-X", "importtime", "-m", *command, PYTHONPATH=str(ROOT)).split()

    stage("stages.generate", "line")
    for name in ("split", "standardize"):
        imported = stage(f"stages.{name}", "line")
        assert not {"typer", "torch", "pandas", "scipy", "matplotlib"} & set(imported)
    assert "Usage:" in stage("stages.split", "--help")


def test_an_edited_stage_script_ends_as_python_does(here, run):
    Path("mine.py").write_text(
        "from gdlib import pipeline\n"
        "unclosed = open('out.txt', 'w')\n"
        "def main(count: int):\n"
        "    unclosed.write('a' * count)\n"
        "pipeline.run(main)\n"
    )
    run("python", "mine.py", "3")
    assert Path("out.txt").read_text() == "aaa"
