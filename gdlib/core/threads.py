"""Keeping torch's and Numba's thread pools safe: after a fork, and beside each other."""

import os
import threading

import torch

# Held around each parallel Numba loop: its own pool aborts the process if it is entered twice.
numba_pool = threading.Lock()


def _in_forked_child() -> None:
    """A fork copies no threads, and OpenMP would wait for the parent's for ever."""
    global numba_pool
    numba_pool = threading.Lock()
    torch.set_num_threads(1)  # with one thread, neither library enters its pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
