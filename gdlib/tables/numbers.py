"""Numbers as people spell them: decimal commas, thousands marks, currency signs, brackets."""

import contextlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdlib.tables.cells import (
    STATUS_FLAG,
    CellError,
    Distinct,
    arrow,
    distinct,
    flags,
    floats,
    is_text,
    matches,
    only,
    rewritten,
    strings,
)
from gdlib.tables.levels import are_yes_and_no, matched

Units = Literal["check", "percent", "as_written"]
BOOLEAN_WORDS = frozenset(["true", "false", "yes", "no"])
PLAIN_MISSING = ["", "NA", "N/A", "#N/A", "NaN", "null", "NULL", "?"]  # the commonest marks
TWO_WAY = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # its mark could be decimal, or part thousands
LARGEST = 1e150  # its square still fits a float

_FIRST_CELLS = 50
_INTEGER, _TWO_WAY = re.compile(r"-?[0-9]{1,18}"), re.compile(TWO_WAY)
_FLOAT = re.compile(r"[+-]?[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?")
_EXPONENT = r"(e[+-]?\d+)?"
_WITH_POINT = rf"[+-]?((\d+|[1-9]\d{{0,2}}(,\d{{2,3}})*,\d{{3}})(\.\d*)?|\.\d+){_EXPONENT}"
_WITH_COMMA = rf"[+-]?((\d+|[1-9]\d{{0,2}}(\.\d{{3}})+)(,\d*)?|,\d+){_EXPONENT}"
_INFINITE = r"[+-]?(inf|infinity)"
_GAP = r"[ '\x{2019}]"
_WITH_GAPS = rf"[+-]?\d{{1,3}}({_GAP}\d{{3}})+([.,]\d*)?"
# The less common ISO 4217 codes need a space beside the amount: COP26 and PHP7 are names.
_CURRENCY = (
    r"(?:(?:US|AU|CA|NZ|HK|MX|NT|[ACRS])\$|\p{Sc}|USD|EUR|GBP|CHF|JPY|\b(?:AED|ARS|AUD|BDT|BGN|BRL"
    r"|CAD|CLP|CNY|COP|CZK|DKK|EGP|HKD|HUF|IDR|ILS|INR|ISK|KES|KRW|MXN|MYR|NGN|NOK|NZD|PHP|PKR|PLN"
    r"|RMB|RON|RUB|SAR|SEK|SGD|THB|TRY|TWD|UAH|VND|ZAR)\b|\b(?:kr|Rs)\b\.?|zł|Kč)"
)
_REWRITES = (
    (r"[\x{2212}\x{2013}]", "-"),
    (rf"(\d){STATUS_FLAG}$", r"\1"),
    (rf"(?i)^([(+-]?) ?{_CURRENCY} ?| ?(?:%|{_CURRENCY})(\)?)$", r"\1\2"),
    (r"^\((.*)\)$", r"-\1"),
    (r"^([\d.,' ]+)-$", r"-\1"),
)


@dataclass(frozen=True)
class Spellings:
    """Which decimal marks each text could be using, and which signs it has."""

    bare: pa.Array  # with nothing left but a sign, digits, marks and an exponent
    with_point: np.ndarray
    with_comma: np.ndarray
    signs: dict[str, np.ndarray]  # only those that occur

    def values(self, decimal: str | None, wanted: np.ndarray) -> np.ndarray:
        bare = pc.replace_substring(only(self.bare, wanted), "." if decimal == "," else ",", "")
        values = floats(pc.replace_substring(bare, ",", "."))
        return np.where(self.signs.get("%", False), values / 100, values)


def could_be_numbers(texts: pa.Array) -> np.ndarray:
    """A quick test that spares most words the work of `spellings`."""
    rest = rf"e[^a-z]+|{_INFINITE}[^a-z]*|{STATUS_FLAG}|{_CURRENCY}[^a-z]*"
    return matches(texts, rf"[^a-z]*({rest})?")


def _find_signs(texts: pa.Array) -> dict[str, np.ndarray]:
    """Return a mask of `texts` for the percent sign, and for each currency that occurs."""
    currencies = pc.extract_regex(texts, f"(?i)(?P<currency>{_CURRENCY})").field("currency")
    encoded = pc.ascii_upper(currencies).dictionary_encode()
    indices = np.from_dlpack(encoded.indices)
    names = encoded.dictionary.to_pylist()
    masks = {name: indices == index for index, name in enumerate(names) if name}
    return {"%": flags(pc.match_substring(texts, "%"))} | masks


def spellings(texts: pa.Array) -> Spellings:
    signs = {}
    if not flags(pc.string_is_ascii(texts)).all():
        texts = pc.utf8_normalize(texts, "NFKC")
    if not matches(texts, r"[+-]?[\d.,]*(e[+-]?\d+)?").all():
        signs = _find_signs(texts)
        texts = rewritten(texts, _REWRITES)
        joined = pc.replace_substring_regex(texts, _GAP, "")
        texts = pc.if_else(arrow(matches(texts, _WITH_GAPS)), joined, texts)
    infinite = matches(texts, _INFINITE)
    point, comma = matches(texts, _WITH_POINT) | infinite, matches(texts, _WITH_COMMA) | infinite
    return Spellings(texts, point, comma, {sign: has for sign, has in signs.items() if has.any()})


def is_numeric(column: pa.Array) -> bool:
    kind = column.type
    return bool(
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    )


def plain_numbers(column: pa.Array) -> np.ndarray | None:
    """The quick way, for a column of typed numbers or of bare ones with a decimal point."""
    if is_numeric(column):
        return floats(column)
    # A cast that fails goes through every cell all the same, so try the first few first.
    if len(column) > _FIRST_CELLS and plain_numbers(column[:_FIRST_CELLS]) is None:
        return None
    if is_text(column):
        column = column.cast(pa.string())
        with contextlib.suppress(pa.ArrowInvalid):
            return floats(column)
        with contextlib.suppress(pa.ArrowInvalid):
            trimmed = pc.ascii_trim_whitespace(column)
            return floats(only(trimmed, ~flags(pc.is_in(trimmed, strings(PLAIN_MISSING)))))
    return None


def plain_type(texts: Iterable[str]) -> pa.DataType | None:
    """The type that would hold these texts, if their spelling leaves no doubt of their values."""
    filled = [text for text in map(str.strip, texts) if text not in PLAIN_MISSING]
    if all(map(_INTEGER.fullmatch, filled)):
        return pa.int64()
    is_telling = any("." in text and not _TWO_WAY.fullmatch(text) for text in filled)
    return pa.float64() if is_telling and all(map(_FLOAT.fullmatch, filled)) else None


def to_numbers(
    column: pa.Array,
    decimal: str | None,
    marks: Collection[str],
    sign: str = "",
    units: Units = "as_written",
) -> np.ndarray:
    """NaN where missing. With no `decimal`, a number that reads two ways is an error.

    `sign` is the column's percent or currency sign, and `units` what becomes of other cells.
    """
    codes, values = parse_missing_codes(marks, [column.type]), None
    if (decimal == "." or is_numeric(column)) and (sign != "%" or units == "as_written"):
        values = plain_numbers(column)
    if values is None:
        cells = _convert_booleans(distinct(column), marks)
        spelt = spellings(cells.texts)
        values = _spelt_numbers(cells, spelt, "." if is_numeric(column) else decimal, marks)
        has_no_unit = np.isnan(values) | (values == 0) | np.isin(values, codes)
        if sign == "%" and units == "percent":
            values = np.where(has_no_unit | spelt.signs.get("%", False), values, values / 100)
        elif units != "as_written":
            _refuse_other_units(cells, spelt, ~has_no_unit, sign)
        values = values[cells.index]
    if codes:
        values = np.where(np.isin(values, codes), np.nan, values)
    if len(values) and max(np.fmax.reduce(values), -np.fmin.reduce(values)) > LARGEST:
        row = int((np.abs(values) > LARGEST).argmax())
        reason = "is infinite, or too large to use. If it stands for no value, add it to `missing`"
        raise CellError(row, column[row].as_py(), reason)
    return values


def _convert_booleans(cells: Distinct, marks: Collection[str]) -> Distinct:
    """Rewrite true and false, or yes and no, as 1 and 0, if the cells hold nothing else."""
    keys = pc.utf8_lower(cells.texts)
    present = set(keys.filter(arrow(~cells.are_missing(marks)))[:_FIRST_CELLS].to_pylist())
    if not (present <= BOOLEAN_WORDS | {"0", "1"} or are_yes_and_no(present)):
        return cells
    find_digit = matched(["0", "1"])
    texts = cells.texts.to_pylist()
    digits = (find_digit(text) if text.lower() in present else None for text in texts)
    pairs = zip(texts, digits, strict=True)
    return Distinct(strings(text if d is None else str(d) for text, d in pairs), cells.index)


def _spelt_numbers(
    cells: Distinct, spelt: Spellings, decimal: str | None, marks: Collection[str]
) -> np.ndarray:
    present = ~cells.are_missing(marks)
    cells.refuse(
        present & ~spelt.with_point & ~spelt.with_comma,
        "is not a number. Correct it, add it to `missing`, or declare the column a category",
    )
    cells.refuse(
        present & ~(spelt.with_comma if decimal == "," else spelt.with_point),
        f"lacks the decimal mark {decimal or '.'!r} of the rest. Correct it, or set `decimal`",
    )
    if decimal is None:
        cells.refuse(
            present & matches(spelt.bare, ".*[.,].*"),
            "could have a decimal mark or a thousands mark. Set `decimal` to '.' or ','",
        )
    return spelt.values(decimal, present)


def _refuse_other_units(cells: Distinct, spelt: Spellings, counted: np.ndarray, sign: str) -> None:
    """An amount may lack its currency sign, but a percentage would change by a factor of 100."""
    if sign == "%":
        cells.refuse(
            counted & np.logical_not(spelt.signs.get("%", False)),
            "lacks the percent sign that this column has elsewhere, or had in training. Correct "
            "it, or set `units` to percent if it is a percentage, or to as_written if it is not",
        )
    for other, has in spelt.signs.items():
        if other != sign and (sign or other == "%"):
            cells.refuse(
                counted & has,
                f"is in {other}, but elsewhere or in training this column's unit is "
                f"{sign or 'a plain number'}. Convert it, or set `units` to as_written",
            )


def as_numbers(marks: Collection[str]) -> list[float]:
    """So that the mark -200 also covers -200.0 and -200,0."""
    numbers = []
    for mark in marks:
        with contextlib.suppress(ValueError):
            numbers.append(float(mark.replace(",", ".")))
    return numbers


def parse_missing_codes(marks: Collection[str], types: Iterable[pa.DataType]) -> list[float]:
    """Return the numeric `marks`, and the value that each has in a column of each of `types`.

    In a float32 column, -99.99 is -99.98999786.
    """
    codes = as_numbers(marks)
    return codes + [round_to_type(code, data_type) for data_type in types for code in codes]


def round_to_type(value: float, data_type: pa.DataType) -> float:
    """Return what `floats` reads for `value` stored as `data_type`, or `value` if it is not."""
    with contextlib.suppress(pa.ArrowException, FloatingPointError), np.errstate(all="raise"):
        if pa.types.is_floating(data_type):
            return float(np.dtype(f"float{data_type.bit_width}").type(value)) or value
        if pa.types.is_decimal(data_type):
            digits = f"{Decimal(repr(value)):f}"
            return float(floats(strings([digits]).cast(data_type))[0])
    return value
