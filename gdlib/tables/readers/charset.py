"""The encoding of a text file, as chardet detects it from the file's non-ASCII words."""

__lazy_modules__ = ["chardet"]

import codecs
from collections.abc import Iterable
from itertools import islice

import chardet

_UTF_16 = ["utf-16", "utf-16-le", "utf-16-be"]
_LATIN = ["cp1252", "cp1250", "cp1254"]
_OTHER_SCRIPTS = [
    *("cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc_jis_2004", "cp949", "gb18030", "big5hkscs"),
]
_MAX_SAMPLE_LINES, _MAX_SAMPLE_WORDS = 5000, 1000
_SEPARATORS_TO_SPACES = bytes.maketrans(b',;"', b"   ")
_AMOUNT_BYTES = "0123456789.+-()%'£¥€°\xa0\u2013".encode("cp1252")
_ASCII = bytes(range(0x80))


def detect_encoding(chunk: bytes, known_texts: Iterable[str]) -> str:
    """Return the encoding of `chunk`, or raise UnicodeError.

    A table has too few words for chardet to choose freely: it takes `Città` for Cyrillic. So it
    chooses among the code pages under which the most words are in `known_texts`, such as a model's
    levels, and among the Latin ones if the words have few non-ASCII bytes.
    """
    if 0 in chunk[:4] or chunk.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        sample, candidates = chunk, _UTF_16
    else:
        words = _sample_words(chunk)
        # With a stray byte of another encoding, UTF-8 fails to decode; a code page would garble it.
        if 2 * sum("\ufffd" not in word.decode(errors="replace") for word in words) > len(words):
            return "utf-8"
        words = [word for word in dict.fromkeys(words) if word.translate(None, _AMOUNT_BYTES)]
        if not words:  # amounts such as £5 are in no language
            return "Windows-1252"
        sample, candidates = b" ".join([*words, b""]), _list_candidates(words, known_texts)
    result = chardet.detect(sample, include_encodings=candidates, no_match_encoding=None)
    if result["encoding"] is None:
        raise UnicodeError("its encoding was not recognised")
    return result["encoding"]


def _split_words(line: bytes) -> list[bytes]:
    return [word for word in line.translate(_SEPARATORS_TO_SPACES).split() if not word.isascii()]


def _sample_words(chunk: bytes) -> list[bytes]:
    lines = islice((line for line in chunk.splitlines() if not line.isascii()), _MAX_SAMPLE_LINES)
    return list(islice((word for line in lines for word in _split_words(line)), _MAX_SAMPLE_WORDS))


def _list_candidates(words: list[bytes], known_texts: Iterable[str]) -> list[str]:
    known = {word.decode().casefold() for t in known_texts for word in _split_words(t.encode())}
    match_counts = {
        name: sum(word.decode(name, "replace").casefold() in known for word in words)
        for name in _LATIN + _OTHER_SCRIPTS
    }
    if best_count := max(match_counts.values()):
        return [name for name, count in match_counts.items() if count == best_count]
    text = b"".join(words).translate(None, _AMOUNT_BYTES)
    non_ascii_count = len(text.translate(None, _ASCII))
    is_latin = non_ascii_count < max(2 * len(words), len(text) / 2)
    return _LATIN if is_latin else _LATIN + _OTHER_SCRIPTS
