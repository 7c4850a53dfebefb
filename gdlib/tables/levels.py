"""Categories as integer codes. Texts that differ in case, width, spacing or a last . are one."""

import decimal
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from gdlib.params import ColumnParams
from gdlib.tables.cells import MISSING_MARKS, CellError, arrow, as_text, distinct, tidy

MISSING = -1
MAX_LEVELS = 1_000_000
_ANSWERS = {
    **dict.fromkeys(("yes", "y", "true", "t", "1"), "1"),
    **dict.fromkeys(("no", "n", "false", "f", "0"), "0"),
}
_WHOLE = re.compile(r"([+-]?\d+)[.,]0+")
_CLOCK = re.compile(r"(?i)(\d{4}-\d\d-\d\d[ t])?(\d\d?):(\d\d)(:\d\d)?(?:\.0+)?")
_FRACTIONAL_CLOCK = re.compile(r"(\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d\.\d*[1-9]0*")
_FLOAT32_DIGITS, _MAX_FLOAT32 = 7, 1e38
_MAX_ROUNDED_NUMBER = 1e6  # from here, rounding to _FLOAT32_DIGITS leaves no fraction
_MAX_PLAIN_INTEGER = 1e15  # from here, databases print a float with an exponent
_MAX_DECIMAL_SCALE = 20
_SHORT_CODE = re.compile(r"(?!(YES|NO|TRUE)$)[A-Z][A-Z0-9]{1,3}")


@dataclass(frozen=True)
class Coded:
    """A category column: each code is a position in `levels`, or MISSING."""

    codes: np.ndarray
    levels: tuple[str, ...]

    def __getitem__(self, rows: slice | np.ndarray) -> "Coded":
        return Coded(self.codes[rows], self.levels)


def spelling(text: str) -> str:
    text = tidy(text)
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    return text.lower() if text.lower() in ("true", "false") else text


def level_key(text: str, match_case: bool = False) -> str:
    if match_case:
        return spelling(text)
    return spelling(unicodedata.normalize("NFKC", text)).casefold()


def without_full_stop(key: str, match_case: bool) -> str:
    return key[:-1] if not match_case and key[-1:] == "." and key[-2:-1].isalpha() else key


def matched(keys: Sequence[str]) -> Callable[[str], int | None]:
    """Finds a key among these, or the only one of them that a spreadsheet could have saved so.

    Yes and no may then be TRUE and FALSE or 1 and 0, codes may lose their leading zeros, and
    times and numbers may be spelt anew.
    """
    are_answers = len(keys) == 2 and are_yes_and_no(keys)

    def loose(key: str) -> str:
        if are_answers:
            return _ANSWERS.get(key.casefold(), key)
        return _as_typed(key)

    exact = {key: position for position, key in enumerate(keys)}
    uses = Counter(map(loose, keys))
    near = {loose(key): position for key, position in exact.items() if uses[loose(key)] == 1}
    return lambda key: exact[key] if key in exact else near.get(loose(key))


def _as_typed(key: str) -> str:
    """The one spelling of a number or a time, after a program has stored it as such."""
    if key.isdecimal():
        return key.lstrip("0") or "0"
    if clock := _CLOCK.fullmatch(key):
        day, time = (clock[1] or "")[:10], f"{int(clock[2]):02d}:{clock[3]}{clock[4] or ':00'}"
        return day if day and time == "00:00:00" else f"{day} {time}".strip()
    if (number := as_number(key)) is None:
        return key
    return f"{number:.0f}" if number.is_integer() else f"{number:.{_FLOAT32_DIGITS}g}"


def list_variants(level: str) -> list[str]:
    """Texts that may mean this level, as people write them and as databases print typed values."""
    typed = _as_typed(level)
    texts = [
        level,
        level.removesuffix("."),
        level + ".",
        unicodedata.normalize("NFD", level),
        typed,
    ]
    if re.fullmatch(r"\d{4}-\d\d-\d\d", typed):
        texts.append(f"{typed} 00:00:00")
    if (number := as_number(level)) is not None and abs(number) < _MAX_FLOAT32:
        texts += _format_float(number) + _format_float(float(np.float32(number)))
    if answer := _ANSWERS.get(level.casefold()):
        texts += [word for word, meaning in _ANSWERS.items() if meaning == answer]
    cased = (case for text in texts for case in (text, text.lower(), text.title(), text.upper()))
    return list(dict.fromkeys(cased))


def list_padded_numbers(text: str) -> list[str]:
    """A whole number as DECIMAL columns of every usual scale print it."""
    if not re.fullmatch(r"[+-]?[0-9]+", text):
        return []
    return [f"{text}.{'0' * scale}" for scale in range(1, _MAX_DECIMAL_SCALE + 1)]


def list_typed_forms(level: str) -> list[str]:
    """Other texts that a database prints for the typed value that Arrow prints as `level`."""
    if level in ("true", "false"):
        return [_ANSWERS[level]]  # SQLite's booleans
    if _FRACTIONAL_CLOCK.fullmatch(level):
        digits = level.rstrip("0")
        return [digits.ljust(digits.index(".") + 1 + width, "0") for width in (0, 3, 6)]
    if (number := as_number(level)) is None:
        return []
    if level.lstrip("-").isdecimal() and abs(number) < _MAX_PLAIN_INTEGER:
        return []
    forms = []
    for float_type in (np.float64, np.float32) if abs(number) < _MAX_FLOAT32 else (np.float64,):
        value = float_type(number)
        if as_text(arrow(np.array([value])))[0].as_py() == level:
            forms += [form for form in _format_float(float(value)) if float_type(form) == value]
    return forms


def _format_float(value: float) -> list[str]:
    """As Python, DuckDB, PostgreSQL and the versions of SQLite print it."""
    forms = [repr(value), f"{value:.15g}", f"{value:.17g}"]
    return [*forms, *(re.sub(r"^(-?\d)e", r"\1.0e", form) for form in forms)]


def compute_matching_interval(number: float) -> tuple[float, float]:
    """The closed range of numbers that `matched` takes for this one."""
    if number.is_integer() or abs(number) >= _MAX_ROUNDED_NUMBER:
        return number, number
    context = decimal.Context(_FLOAT32_DIGITS)
    rounded = context.create_decimal_from_float(number)
    low, high = context.next_minus(rounded), context.next_plus(rounded)
    return float((low + rounded) / 2), float((rounded + high) / 2)


def are_yes_and_no(keys: Collection[str]) -> bool:
    """Whether these are spellings of two answers. T, F and N are three, and so are 0, 1 and N."""
    keys = {key.casefold() for key in keys}
    if {_ANSWERS.get(key) for key in keys} != {"0", "1"}:
        return False
    pairs = ({"0", "1"}, {"t", "f"}, {"y", "n"})
    letters = [pair & keys for pair in pairs if pair & keys]
    return len(letters) < 2 or all(len(pair) == 2 for pair in letters)


def as_number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def natural_order(level: str) -> tuple[float, str, str]:
    """Numbers by value, then words by the alphabet."""
    number = as_number(level)
    return (math.inf if number is None else number), level.casefold(), level


def coded(column: pa.Array) -> Coded:
    """One batch, with every distinct text a level; missing marks are left to the caller."""
    cells = distinct(column)
    return Coded(cells.index, tuple(cells.texts.to_pylist()))


def missing_keys(marks: Collection[str], na_is_missing: bool) -> set[str]:
    return {*MISSING_MARKS, *map(level_key, marks), *(["na"] if na_is_missing else [])}


def na_is_missing(texts: Collection[str], params: ColumnParams) -> bool:
    """`NA` is missing, unless the column's other values are short upper-case codes."""
    if params.na != "auto":
        return params.na == "missing"
    others = [text for text in texts if text.lower() not in MISSING_MARKS and text != "NA"]
    return not (others and all(map(_SHORT_CODE.fullmatch, others)))


class LevelBook:
    """Gives a column's levels their codes, consistently from batch to batch."""

    def __init__(
        self,
        missing: set[str],
        match_case: bool,
        most: int | None = MAX_LEVELS,
        yes_and_no: bool = False,
    ) -> None:
        self._missing, self._match_case, self._most = missing, match_case, most
        self._same = _ANSWERS if yes_and_no else {}
        self._by_text: dict[str, int] = {}
        self._by_key: dict[str, int] = {}
        self._uses: Counter[str] = Counter()

    @classmethod
    def of(cls, texts: Collection[str], marks: Collection[str], own: ColumnParams) -> Self:
        """For a column that holds `texts`, or starts with them."""
        missing = missing_keys(marks, na_is_missing(texts, own))
        keys = set(map(level_key, texts)) - missing
        return cls(missing, own.match_case, yes_and_no=not own.match_case and are_yes_and_no(keys))

    def __len__(self) -> int:
        return len(self._by_key)

    def codes(self, column: pa.Array) -> np.ndarray:
        cells = distinct(column)
        texts = cells.texts.to_pylist()
        for text, count in zip(texts, cells.counts.tolist(), strict=True):
            self._uses[text] += count
            if text not in self._by_text:
                self._by_text[text] = self._new_code(text)
        if self._most and len(self._by_key) > self._most:
            reason = f"takes the column past the limit of {self._most:,} levels. Drop the column"
            raise CellError(None, texts[-1], reason)
        return np.array([self._by_text[text] for text in texts], np.int32)[cells.index]

    def _new_code(self, text: str) -> int:
        key = level_key(text, self._match_case)
        if key.casefold() in self._missing:
            return MISSING
        key = without_full_stop(key, self._match_case)
        return self._by_key.setdefault(self._same.get(key, key), len(self._by_key))

    def texts(self) -> list[str]:
        """Each level as it is most often written."""
        names = {self._by_text[text]: text for text, _ in reversed(self._uses.most_common())}
        return [names[code] for code in range(len(self._by_key))]

    def levels(self) -> list[str]:
        return list(map(spelling, self.texts()))

    def get_spellings(self) -> dict[str, str]:
        """Maps each raw text to its level, or to "" if it is missing.

        Texts that differ from their level or missing mark only in ASCII case are left out, as every
        export matches those anyway.
        """
        levels, spellings = self.levels(), {}
        for text, code in self._by_text.items():
            level = "" if code == MISSING else levels[code]
            expected = level_key(text) if code == MISSING else level
            ignores_case = not self._match_case and (text + expected).isascii()
            if text != expected and not (ignores_case and text.lower() == expected.lower()):
                spellings[text] = level
        return spellings

    def merged(self) -> tuple[str, str] | None:
        """Two spellings that were taken for one level, if there are any."""
        usual = self.texts()
        for text, code in self._by_text.items():
            if code != MISSING and text != usual[code] and spelling(text) != spelling(usual[code]):
                return spelling(usual[code]), text
        return None
