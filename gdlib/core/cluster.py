"""Ranks on `torch.distributed`: started here as local processes, or elsewhere by `torchrun`."""

import os
import signal
import socket
import tempfile
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.multiprocessing.spawn import ProcessExitedException, start_processes

from gdlib.console import reporting
from gdlib.core.data.rows import ALONE, Ranks
from gdlib.core.devices import why_unusable
from gdlib.errors import GdlibError

Work = Callable[[str, Ranks], None]
# How long a rank waits for the others at one sum. A dead rank is noticed at once; this is for
# one that hangs, or whose machine drops off the network.
TIMEOUT = timedelta(seconds=float(os.environ.get("GDLIB_RANK_TIMEOUT", "600")))
_GRACE_SECONDS = 2  # after one rank has failed, rank 0 may be about to name the cause


def on_ranks(work: Work, argument: str, workers: int, device: str) -> None:
    """Run `work` on every rank. `torchrun`, where it is in charge, decides how many there are."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        local, neighbours = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
        _as_rank(work, argument, device, local, neighbours)
    elif workers == 1:
        work(argument, ALONE)
    else:
        _on_local_ranks(work, argument, workers, device)


def _on_local_ranks(work: Work, argument: str, workers: int, device: str) -> None:
    threads = max(torch.get_num_threads() // workers, 1)
    with tempfile.TemporaryDirectory() as folder:  # ranks meet through a file, not a port
        shared = (work, argument, device, workers, threads, f"{folder}/store")
        ranks = start_processes(_local_rank, shared, workers, join=False, daemon=True)
        try:
            while not ranks.join(grace_period=_GRACE_SECONDS):
                pass
        except ProcessExitedException as end:
            raise GdlibError(
                f"Rank {end.error_index} ended with exit code {end.exit_code}."
            ) from None


def _local_rank(
    index: int, work: Work, argument: str, device: str, workers: int, threads: int, store: str
) -> None:
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = loopback
    torch.set_num_threads(threads)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # torch sends it when the parent dies
    with reporting():
        meeting = {"init_method": f"file://{store}", "rank": index, "world_size": workers}
        _as_rank(work, argument, device, index, workers, **meeting)


def _as_rank(
    work: Work, argument: str, device: str, local: int, neighbours: int, **meeting: Any
) -> None:
    dist.init_process_group(_backend(device, local, neighbours), timeout=TIMEOUT, **meeting)
    try:
        work(argument, Ranks(dist.get_world_size(), dist.get_rank(), _total, neighbours))
    finally:
        dist.destroy_process_group()


def _backend(device: str, local: int, neighbours: int) -> str:
    """Also gives this rank its card, if it is to use one."""
    cards = 0 if device == "cpu" else torch.cuda.device_count()
    if not cards or why_unusable(local % cards, os.getpid()):
        return "gloo"
    torch.cuda.set_device(local % cards)
    return "cpu:gloo,cuda:nccl" if cards >= neighbours else "gloo"  # NCCL needs a card each


def _total(tensor: Tensor) -> Tensor:
    total = tensor.clone(memory_format=torch.contiguous_format)
    try:
        dist.all_reduce(total)
    except RuntimeError as error:
        cause = str(error).splitlines()[0].rpartition("] ")[2]
        raise GdlibError(f"Rank {dist.get_rank()} lost touch with another rank: {cause}") from None
    return total
