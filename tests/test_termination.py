"""SIGTERM ends a command even where a plain Python handler would lose it."""

import signal
import subprocess
import sys

import pytest

SCRIPT = """
import os, signal, threading, time
from gdlib.console import reporting

def signal_other_thread():
    threading.Timer(0.1, lambda: signal.raise_signal(signal.SIGTERM)).start()

def signal_in_finalizer():
    class Finalizer:
        def __del__(self):
            signal.raise_signal(signal.SIGTERM)
    Finalizer()

def signal_in_wrapping_library():
    try:
        signal.raise_signal(signal.SIGTERM)
    except BaseException as error:
        raise RuntimeError("compilation failed") from error

with reporting():
    try:
        {function}()
        os.read(os.pipe()[0], 1)
    finally:
        time.sleep(0.5)
        print("cleaned up")
"""


@pytest.mark.parametrize(
    "function", ["signal_other_thread", "signal_in_finalizer", "signal_in_wrapping_library"]
)
def test_sigterm_exits_after_cleanup(function):
    command = [sys.executable, "-c", SCRIPT.format(function=function)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr) == ("cleaned up\n", "")
    assert result.returncode == 128 + signal.SIGTERM
