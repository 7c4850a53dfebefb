"""The optional peer libraries, and virtual environments for those that need an older Python."""

import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path

REPOSITORY_DIRECTORY = Path(__file__).parent.parent
ENVIRONMENTS_DIRECTORY = REPOSITORY_DIRECTORY / ".venv" / "peers"
_VERSION_SCRIPT = """
import importlib.metadata, sys
print(importlib.metadata.version(sys.argv[1]), "on Python %d.%d" % sys.version_info[:2])
"""


class PeerLoadError(Exception):
    """A peer's environment could not be created, or its library could not be imported."""


@dataclass(frozen=True)
class Library:
    distribution: str
    module: str
    python: str | None = None  # a uv version request; None runs the peer in this process
    requirements: tuple[str, ...] = ()
    shared_distributions: tuple[str, ...] = ()  # installed at this environment's versions


# glum receives pickled data frames, so pandas and pyarrow must match on both sides.
GLUM = Library("glum", "glum", "3.14", shared_distributions=("pandas", "pyarrow"))
# Its LogisticRegression fails on scikit-learn 1.10.
INTELEX = Library("scikit-learn-intelex", "sklearnex.linear_model", "3.14", ("scikit-learn<1.10",))
ADELIE = Library("adelie", "adelie", ">=3.11,<3.13")  # needs NumPy 1
SKGLM = Library("skglm", "skglm")
LIBRARIES = (INTELEX, GLUM, SKGLM, ADELIE)


@cache
def prepare_interpreter(library: Library) -> Path:
    """Return the Python that runs `library`. Create or update its environment if it has one."""
    if library.python is None:
        return Path(sys.executable)
    directory = ENVIRONMENTS_DIRECTORY / library.distribution
    interpreter = directory / "bin" / "python"
    if not interpreter.exists():
        print(f"    Creating an environment for {library.distribution}", flush=True)
        _run_uv("venv", "--no-project", "--clear", "--python", library.python, str(directory))
    pins = [f"{name}=={metadata.version(name)}" for name in library.shared_distributions]
    requirements = (library.distribution, *library.requirements, *pins)
    _run_uv("pip", "install", "--python", str(interpreter), "--no-build", *requirements)
    return interpreter


def _run_uv(*arguments: str) -> None:
    command = [sys.executable, "-m", "uv", "--quiet", *arguments]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        raise PeerLoadError(f"uv {' '.join(arguments)} failed: {process.stderr.strip()}")


def describe_library(library: Library) -> str:
    """Return the library's name with its version and Python version, or with "not installed"."""
    try:
        command = [str(prepare_interpreter(library)), "-c", _VERSION_SCRIPT, library.distribution]
        version = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    except (PeerLoadError, subprocess.CalledProcessError):
        version = "not installed"
    return f"{library.distribution} {version.strip()}"
