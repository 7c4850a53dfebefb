"""A text file, compressed or not, as chunks of UTF-8."""

import codecs
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO

from xopen import xopen

from gdlib.errors import GdlibError
from gdlib.tables.readers.charset import detect_encoding

MAX_LINE_BYTES = 1 << 24
_MAX_LINE_REST_BYTES = 1 << 16


class Text:
    def __init__(
        self, path: Path, member: str | None, encoding: str | None, known_texts: Iterable[str] = ()
    ) -> None:
        """`member` is the file to read, if `path` is a zip archive.

        `known_texts` are texts that the file is likely to hold; see `detect_encoding`.
        """
        self.path, self._member, self._known_texts = path, member, known_texts
        self._encoding, self._is_stated = encoding, encoding is not None

    @property
    def notices(self) -> list[str]:
        """The detected code page, once the file has been read."""
        if self._is_stated or self._encoding is None or self._encoding.lower().startswith("utf"):
            return []
        return [f"Read {self.path} as {self._encoding}. If its letters are wrong, set `encoding`."]

    def read_prefix(self, size: int) -> bytes:
        """Return the first `size` bytes, decompressed but not decoded."""
        with self._explained(), self._opened() as stream:
            return stream.read(size)

    def chunks(self, size: int) -> Iterator[bytes]:
        """Leading ASCII passes through: the first other byte may come gigabytes into the file."""
        with self._explained(), self._opened() as stream:
            chunks = iter(partial(stream.read, size), b"")
            for chunk in chunks:
                if not self._is_stated and chunk.isascii() and 0 not in chunk[:4]:
                    yield chunk
                    continue
                chunk += stream.readline(_MAX_LINE_REST_BYTES)
                self._encoding = self._encoding or detect_encoding(chunk, self._known_texts)
                for text in codecs.iterdecode(chain([chunk], chunks), self._encoding):
                    yield text.removeprefix("\ufeff").encode()

    def _opened(self) -> IO[bytes]:
        if self._member is None:
            return xopen(self.path, "rb", threads=0)
        with zipfile.ZipFile(self.path) as archive:
            return archive.open(self._member)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError) as error:
            raise GdlibError(
                f"{self.path} is not readable text: {error}. Save it as UTF-8, or set `encoding` "
                "to its code page, such as cp1251 or shift_jis."
            ) from None
        except MemoryError:
            raise
        except Exception as error:  # each unpacking library has errors of its own
            if getattr(error, "errno", None):  # the system's fault, not the file's
                raise
            raise GdlibError(
                f"{self.path} is a damaged gzip or other compressed file: {error}."
            ) from None
