"""Timing contenders at equal accuracy. Peer subprocesses import this, so no third-party imports."""

import ctypes
import gc
import math
import re
import signal
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from benchmarks.environments import Library, PeerLoadError, prepare_interpreter
from benchmarks.worker import PeerCall, start_worker

TOLERANCES = tuple(10.0**-power for power in range(2, 13))
PEER_TIMEOUT = 90.0  # seconds that one run of a peer may take
_STATUS = Path("/proc/self/status")


class OutOfTimeError(BaseException):
    """Raised inside a contender that can no longer win."""


@dataclass(frozen=True)
class Contender:
    name: str
    run: Callable[[float], Any]  # takes a tolerance
    tolerances: Sequence[float] = TOLERANCES  # from the loosest
    library: Library | None = None  # if it has its own Python, `run` and `warm_up` must pickle
    warm_up: Callable[[], Any] | None = None  # an untimed call that triggers compilation


@dataclass(frozen=True)
class Timing:
    name: str
    seconds: float
    error: float = math.nan
    tolerance: float | None = None
    extra_bytes: int | None = None  # the rise in peak resident memory; Linux only


@dataclass(frozen=True)
class PeerResults:
    timings: list[Timing] = field(default_factory=list)  # accurate enough; the fastest first
    failures: dict[str, str] = field(default_factory=dict)  # peer name to cause
    timed_out: list[str] = field(default_factory=list)  # names of peers stopped for being slow


@dataclass(frozen=True)
class Outcome:
    ours: Timing
    peers: PeerResults
    input_bytes: int | None = None
    read_seconds: float | None = None  # one plain read of X


def timed(run: Callable[[], Any]) -> tuple[float, Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        start = time.perf_counter()
        result = run()
        return time.perf_counter() - start, result


def best_time(run: Callable[[], Any], first: float) -> float:
    """The best of as many further runs as fit in about three seconds."""
    time.sleep(0.2)  # the last library's idle threads are still spinning
    return min([first, *(timed(run)[0] for _ in range(min(int(3 / first), 100)))])


def with_peak_memory(run: Callable[[], Any]) -> tuple[float, Any, int | None]:
    if not _STATUS.exists():
        return *timed(run), None

    def peak() -> int:
        return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", _STATUS.read_text())[0])

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    _STATUS.with_name("clear_refs").write_text("5")  # resets the peak
    before = peak()
    return *timed(run), peak() - before


def time_ours(run: Callable[[], Any], error_of: Callable[[Any], float]) -> Timing:
    run()  # compilation is reported on its own
    seconds, result, extra = with_peak_memory(run)
    return Timing("gdlib", best_time(run, seconds), error_of(result), None, extra)


def measure_peers(
    peers: Sequence[Contender], error_of: Callable[[Any], float], allowed: float
) -> PeerResults:
    """Time each peer at its loosest tolerance with an error within `allowed`, or record why not."""
    results = PeerResults()
    for peer in peers:
        fastest_seconds = results.timings[0].seconds if results.timings else math.inf
        try:
            with _load_peer(peer) as call:
                timing = _search_tolerances(peer, call, error_of, allowed, fastest_seconds)
        except OutOfTimeError:
            results.timed_out.append(peer.name)
        except Exception as error:
            cause = "not loaded" if isinstance(error, PeerLoadError) else "error"
            results.failures[peer.name] = cause
            print(f"    {peer.name}: {cause}: {type(error).__name__}: {error}", flush=True)
        else:
            if timing is None:
                results.failures[peer.name] = "inaccurate"
            else:
                results.timings.append(timing)
                results.timings.sort(key=lambda item: item.seconds)
    return results


def time_peers(
    peers: Sequence[Contender], error_of: Callable[[Any], float], allowed: float
) -> list[Timing]:
    """Return only the timings of `measure_peers`, which prints any failure."""
    return measure_peers(peers, error_of, allowed).timings


@contextmanager
def _load_peer(peer: Contender) -> Iterator[PeerCall]:
    """Yield a way to call functions on `peer`, in the process in which its library runs."""

    def call_in_process(function: Callable[..., Any], *arguments: Any) -> Any:
        return function(peer, *arguments)

    with ExitStack() as stack:
        call: PeerCall = call_in_process
        try:
            if peer.library and peer.library.python:
                call = stack.enter_context(start_worker(prepare_interpreter(peer.library), peer))
            call(_import_library)
        except PeerLoadError:
            raise
        except Exception as error:
            raise PeerLoadError(error) from error
        call(_warm_up)
        yield call


def _search_tolerances(
    peer: Contender,
    call: PeerCall,
    compute_error: Callable[[Any], float],
    max_error: float,
    fastest_seconds: float,
) -> Timing | None:
    """Return None if no tolerance is accurate enough. Raise OutOfTimeError if a run is too slow."""
    for attempt, tolerance in enumerate(peer.tolerances):
        label = f"    {peer.name}, tol {tolerance:g}"
        # A first run may load libraries.
        timeout = min(2 * fastest_seconds + (0.05 if attempt else 10), PEER_TIMEOUT)
        if (measurement := call(_measure_run, tolerance, timeout)) is None:
            print(f"{label}: stopped at {timeout:.3g} s", flush=True)
            raise OutOfTimeError
        seconds, result, extra_bytes = measurement
        error = compute_error(result)
        print(f"{label}: {seconds:.3g} s, error {error:.1e}", flush=True)
        if error <= max_error:
            seconds = call(_repeat_run, tolerance, seconds)
            reported_tolerance = tolerance if len(peer.tolerances) > 1 else None
            return Timing(peer.name, seconds, error, reported_tolerance, extra_bytes)
    return None


# The next four functions run in the peer's process, so no timing includes the transfer of data.


def _import_library(peer: Contender) -> None:
    if peer.library:
        import_module(peer.library.module)


def _warm_up(peer: Contender) -> None:
    if peer.warm_up:
        timed(peer.warm_up)


def _measure_run(
    peer: Contender, tolerance: float, timeout: float
) -> tuple[float, Any, int | None] | None:
    """Return (seconds, result, extra bytes), or None after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    try:
        with _stopping_after(timeout):
            return with_peak_memory(partial(peer.run, tolerance))
    except (OutOfTimeError, SystemError):  # Numba turns the first into the second
        if time.monotonic() < deadline:
            raise
        return None


def _repeat_run(peer: Contender, tolerance: float, first_seconds: float) -> float:
    return best_time(partial(peer.run, tolerance), first_seconds)


@contextmanager
def _stopping_after(seconds: float) -> Iterator[None]:
    def stop(*_: object) -> None:
        raise OutOfTimeError

    signal.signal(signal.SIGALRM, stop)
    end = time.monotonic() + seconds + 0.5  # measuring memory takes a moment
    signal.setitimer(signal.ITIMER_REAL, seconds + 0.5, 1)
    try:
        yield
        if time.monotonic() > end:  # adelie swallows the error, and returns part of a path
            raise OutOfTimeError
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
