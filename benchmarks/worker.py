"""A subprocess that holds one peer with its data, and calls functions on it on request.

Requests and responses are pickles on stdin and stdout. Both ends run this file, so its top level
imports only the standard library.
"""

import copy
import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from benchmarks.environments import REPOSITORY_DIRECTORY

PICKLE_PROTOCOL = 4  # NumPy 1 cannot load the arrays that NumPy 2 pickles with protocol 5
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

# call(function, *arguments) returns function(peer, *arguments).
PeerCall = Callable[..., Any]


class WorkerError(Exception):
    """A call raised an exception in the subprocess, or the subprocess exited."""


@contextmanager
def start_worker(interpreter: Path, peer: object) -> Iterator[PeerCall]:
    """Send `peer` once to a new subprocess, which has the thread limit of this process."""
    from threadpoolctl import threadpool_info

    thread_count = max((pool["num_threads"] for pool in threadpool_info()), default=1)
    process = subprocess.Popen(
        [str(interpreter), "-m", "benchmarks.worker"],
        cwd=REPOSITORY_DIRECTORY,
        env=os.environ | dict.fromkeys(THREAD_VARIABLES, str(thread_count)),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    requests, responses = process.stdin, process.stdout
    assert requests is not None
    assert responses is not None

    def send_request(request: object) -> Any:
        try:
            pickle.dump(request, requests, PICKLE_PROTOCOL)
            requests.flush()
            result, error_message = pickle.load(responses)
        except (BrokenPipeError, EOFError):
            raise WorkerError(f"The subprocess exited with status {process.wait()}.") from None
        if error_message:
            raise WorkerError(error_message)
        return result

    try:
        send_request(peer)
        yield lambda function, *arguments: send_request((function, arguments))
    finally:
        process.kill()
        process.wait()
        responses.close()
        with suppress(BrokenPipeError):
            requests.close()


def serve_requests() -> None:
    requests, responses = sys.stdin.buffer, os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a peer's output must not reach `responses`
    # Unpickled arrays are views of bytes objects. The copy has NumPy's alignment and huge pages,
    # as gdlib's input has.
    peer = copy.deepcopy(pickle.load(requests))
    response: tuple[Any, str | None] = (None, None)
    while True:
        pickle.dump(response, responses, PICKLE_PROTOCOL)
        responses.flush()
        function, arguments = pickle.load(requests)
        try:
            response = function(peer, *arguments), None
        except Exception as error:
            response = None, "".join(traceback.format_exception_only(error)).strip()


if __name__ == "__main__":
    serve_requests()
