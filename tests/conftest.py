import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.update(GDLIB_OFFLINE="1", DVC_NO_ANALYTICS="1")
os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
for role in ("AUTHOR", "COMMITTER"):
    os.environ.update({f"GIT_{role}_NAME": "tests", f"GIT_{role}_EMAIL": "tests@example.invalid"})
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parent.parent


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA card")


@pytest.fixture
def pretend():
    """A pretend GPU, for the length of the test."""
    from pretend_gpu import pretend_gpu

    with pretend_gpu() as gpu:
        yield gpu


@pytest.fixture(params=["cpu", "pretend", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    from gdlib.core.devices import resolve_device

    if request.param == "pretend":
        request.getfixturevalue("pretend")
    return resolve_device("cpu" if request.param == "cpu" else "cuda")


@pytest.fixture(scope="session")
def reference():
    """The folder of public tables, which is not part of this repository."""
    folder = os.environ.get("GDLIB_REFERENCE_DATA")
    if not folder:
        pytest.skip("GDLIB_REFERENCE_DATA is not set")
    return Path(folder).resolve()


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def example(here):
    """A working folder with this repository's params.yaml, for calling stages in-process."""
    shutil.copy(ROOT / "params.yaml", here)
    return here


@pytest.fixture(scope="session")
def run():
    def run(*command, cwd=None, ok=True, **variables):
        done = subprocess.run(
            list(map(str, command)),
            cwd=cwd,
            env=os.environ | variables,
            capture_output=True,
            text=True,
            timeout=900,
        )
        output = done.stdout + done.stderr
        assert (done.returncode == 0) == ok, output
        assert "Traceback" not in output
        return output

    return run


@pytest.fixture
def cli(here):
    """Runs `gdlib` in-process, and returns what it printed."""
    from typer.testing import CliRunner

    from gdlib.cli import app

    def cli(*arguments, ok=True):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert (result.exit_code == 0) == ok, result.output
        return result.output

    return cli
