"""Temporary files and folders that a later run removes if their process was killed.

A temporary name holds its owner's process id. Ids mean nothing in another container or on
another machine that shares the folder, so the owner also holds a lock, which ends with it.
"""

__lazy_modules__ = ["psutil"]

import os
import re
import secrets
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

if sys.platform != "win32":
    import fcntl

_MAX_PREFIX_LENGTH = 50  # characters of up to 4 bytes; a file name is limited to 255 bytes
_PARTIAL_NAME = re.compile(r"\..+\.(?P<pid>[0-9]{1,10})\.partial", re.DOTALL)
_SCRATCH_NAME = re.compile(r"gdlib-(?P<pid>[0-9]{1,10})-\w+\.scratch")


@contextmanager
def partial_file(target: Path) -> Iterator[Path]:
    """An empty file beside `target`. It is removed afterwards, unless it has been renamed."""
    _remove_abandoned(target.parent, _PARTIAL_NAME)
    # The token separates concurrent writers with one process id: threads, or containers.
    prefix, token = target.name[:_MAX_PREFIX_LENGTH], secrets.token_hex(6)
    path = target.with_name(f".{prefix}.{token}.{os.getpid()}.partial")
    path.touch(exist_ok=False)
    try:
        with _locked(path, os.O_WRONLY):
            yield path
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A private folder in the system's temporary folder."""
    _remove_abandoned(Path(tempfile.gettempdir()), _SCRATCH_NAME)
    prefix = f"gdlib-{os.getpid()}-"
    with (
        tempfile.TemporaryDirectory(".scratch", prefix, ignore_cleanup_errors=True) as folder,
        _locked(Path(folder), os.O_RDONLY),
    ):
        yield Path(folder)


@contextmanager
def _locked(path: Path, access: int) -> Iterator[None]:
    with ExitStack() as stack:
        if sys.platform != "win32":
            with suppress(OSError):  # some file systems have no locks
                descriptor = os.open(path, access)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield


def _remove_abandoned(folder: Path, pattern: re.Pattern[str]) -> None:
    """What cannot be inspected or removed, such as another user's files, is left alone."""
    try:
        names = os.listdir(folder)
    except OSError:
        return
    for match in filter(None, map(pattern.fullmatch, names)):
        path = folder / match.string
        with suppress(OSError):
            if path.is_symlink() or _owner_is_running(path, int(match["pid"])) or _is_locked(path):
                continue
            if pattern is _SCRATCH_NAME:
                shutil.rmtree(path)
            else:
                path.unlink()


def _owner_is_running(path: Path, pid: int) -> bool:
    try:
        process = psutil.Process(pid)
        # Ids are used again, and in a container every run may have the same one.
        started_in_time = process.create_time() <= path.stat().st_mtime
        return started_in_time and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


def _is_locked(path: Path) -> bool:
    if sys.platform == "win32":
        return False
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False
