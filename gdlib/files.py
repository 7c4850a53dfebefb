"""Writing files whole or not at all."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from gdlib.errors import GdlibError
from gdlib.leftovers import partial_file


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes take the place of `path` only if the block ends without an error."""
    if path.exists() and not path.is_file():  # a pipe or a device; a folder fails here
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with partial_file(target) as partial:
            with partial.open("wb") as stream:
                if target.exists():
                    partial.chmod(target.stat().st_mode)
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(target)
    except OSError as error:
        # The user knows the file by its own name.
        if error.errno and (error.filename is None or str(error.filename).endswith(".partial")):
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise


def write_text(path: Path, text: str) -> None:
    with replacing(path) as stream:
        stream.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def refuse_to_overwrite(output: Path | None, *inputs: Path | str | None) -> None:
    if output and output.exists():
        for source in filter(None, inputs):
            if Path(source).exists() and output.samefile(source):
                raise GdlibError(f"{output} is also an input. Choose another name for the output.")
