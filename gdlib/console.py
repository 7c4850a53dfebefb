"""What people see: notices, progress bars, and errors without tracebacks."""

__lazy_modules__ = ["tqdm"]

import difflib
import logging
import os
import signal
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

from gdlib.errors import GdlibError
from gdlib.termination import exit_on_termination

log = logging.getLogger("gdlib")
Item = TypeVar("Item")


@contextmanager
def reporting(error_code: int = 1) -> Iterator[None]:
    """For commands: print notices, and turn expected failures into a message and `error_code`."""
    handler = logging.StreamHandler(sys.stderr)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        with exit_on_termination():
            yield
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except (GdlibError, OSError, MemoryError) as error:
        log.error("Error: %s", _described(error))
        sys.exit(error_code)
    finally:
        log.removeHandler(handler)


def _described(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory. Set `memory` lower, so that more of the work streams from disk."
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def progress[Item](items: Iterable[Item], what: str, unit: str) -> Iterable[Item]:
    """A bar that appears after a second of work, on a terminal only."""
    if not (sys.stderr and sys.stderr.isatty()):
        return items
    bar: Iterable[Item] = tqdm(items, what, unit=f" {unit}", delay=1, leave=False)
    return bar


def quoted(text: object) -> str:
    """A user's text for a message: short, and with control characters spelt out."""
    text = str(text)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(texts: Sequence[object], most: int = 12) -> str:
    more = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(map(quoted, texts[:most])) + more


def metrics_in_words(metrics: Mapping[str, object]) -> str:
    return ", ".join(
        f"{key} {value:.5g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in metrics.items()
    )


def aligned(rows: Sequence[Sequence[str]]) -> str:
    """A table as lines of text."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def show(text: str) -> None:
    """Print, though standard output's encoding may lack the letters of a column's name."""
    encoding = sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def suggestion(wrong: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(wrong, list(known), n=1)
    return f" Did you mean {quoted(close[0])}?" if close else ""
