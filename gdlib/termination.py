"""Turns SIGTERM and SIGHUP into SystemExit, so that `finally` blocks remove temporary files.

A Python signal handler alone can lose the signal in two ways. It runs only between bytecodes of
the main thread, so a signal that reaches another thread, or arrives just before a blocking system
call, waits until that call returns. And an exception that it raises inside a finalizer or a C
callback, as during Numba compilation, is discarded. A watchdog thread therefore resends the signal
to the main thread until the exception propagates.
"""

import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_RESEND_SECONDS = 0.2
_EXIT_CODE_BASE = 128  # a shell reports death by signal N as 128 + N


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Signals that are ignored or already handled, as under `nohup`, keep their handlers."""
    if sys.platform == "win32" or threading.current_thread() is not threading.main_thread():
        yield
        return
    signals = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    received: list[int] = []
    report_unraisable = sys.unraisablehook

    def raise_exit(signal_number: int, _: Any) -> None:
        received.append(signal_number)
        if not _is_exiting():  # a second exception would interrupt the cleanup
            sys.exit(_EXIT_CODE_BASE + signal_number)

    with ExitStack() as stack:
        stack.callback(setattr, sys, "unraisablehook", report_unraisable)
        sys.unraisablehook = lambda event: None if received else report_unraisable(event)
        for signal_number in signals:
            stack.callback(signal.signal, signal_number, signal.signal(signal_number, raise_exit))
        stack.enter_context(_resend_signals(signals))
        try:
            yield
        finally:
            if received:  # a library may have replaced SystemExit with an error of its own
                raise SystemExit(_EXIT_CODE_BASE + received[0]) from None


def _is_exiting() -> bool:
    error = sys.exception()
    while error is not None and not isinstance(error, SystemExit):
        error = error.__context__
    return error is not None


@contextmanager
def _resend_signals(signals: list[signal.Signals]) -> Iterator[None]:
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    main_thread_id, finished = threading.get_ident(), threading.Event()

    def watch_wakeup_socket() -> None:
        while data := reader.recv(1):
            while data[0] in signals and not finished.wait(_RESEND_SECONDS):
                signal.pthread_kill(main_thread_id, data[0])

    watchdog = threading.Thread(target=watch_wakeup_socket, daemon=True)
    previous_descriptor = signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False)
    with reader, writer:
        watchdog.start()
        try:
            yield
        finally:
            finished.set()
            signal.set_wakeup_fd(previous_descriptor)
            writer.shutdown(socket.SHUT_WR)
            watchdog.join()
