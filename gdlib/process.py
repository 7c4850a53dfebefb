"""Less waiting in a process that is gdlib's own: a command or a stage, never a user's program."""

import atexit
import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import Any

# Importing torch makes over 100,000 lasting objects. Python's default of 700 scans them many times.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
is_ours = False


def take_over() -> None:
    global is_ours
    is_ours = True
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # the system frees memory far sooner than the last collections do
    # Idle threads spin, which starves the working ones whenever a core is busy elsewhere.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # 2^16 cycles; its default is 2^28


@contextmanager
def second_process(*modules: str) -> Iterator[Callable[..., Any]]:
    """Import `modules` on another core, and yield a way to call one function there.

    If the call fails there, it is made again here, so that errors surface as usual.
    """
    command = [sys.executable, "-P", "-m", __name__, *modules]
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipe, nowhere = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=nowhere, env=variables) as other:

        def call(function: Callable[..., Any], *arguments: Any) -> Any:
            answer, _ = other.communicate(pickle.dumps((function, arguments)))
            with suppress(EOFError, pickle.UnpicklingError):
                return pickle.loads(answer)
            return function(*arguments)

        try:
            yield call
        finally:
            other.kill()
            other.wait()


if __name__ == "__main__":
    take_over()
    for module in sys.argv[1:]:
        import_module(module)
    function, arguments = pickle.load(sys.stdin.buffer)  # fails if the first process has died
    pickle.dump(function(*arguments), sys.stdout.buffer)
