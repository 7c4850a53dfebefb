"""How much memory this process may use: the machine's, or less inside a container."""

__lazy_modules__ = ["psutil"]

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil


def usable_bytes(root: Path = Path("/")) -> int:
    return int(min([psutil.virtual_memory().total, *_control_group_limits(root)]))


def _control_group_limits(root: Path) -> Iterator[int]:
    """Linux enforces the limit of the process's own group, and of every group above it."""
    membership = root / "proc/self/cgroup"
    if not membership.exists():
        return
    for line in membership.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # version 2
            mount, file = root / "sys/fs/cgroup", "memory.max"
        elif "memory" in controllers.split(","):
            mount, file = root / "sys/fs/cgroup/memory", "memory.limit_in_bytes"
        else:
            continue
        # A container often sees its own group at the top, where the named path does not exist.
        own = PurePosixPath(group.lstrip("/"))
        for limit in (mount / folder / file for folder in (own, *own.parents)):
            if os.access(limit, os.R_OK) and (text := limit.read_text().strip()).isdigit():
                yield int(text)
