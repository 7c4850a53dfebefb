"""From a table's columns to a model's inputs, in SQL.

Each input is computed in stages, one for each subquery. A stage maps aliases to expressions of the
stage before; the last gives the input under its own alias.
"""

import re
import string
from collections import defaultdict
from functools import reduce

import numpy as np
from sqlglot import exp

from gdlib.exports.formula import Quantity
from gdlib.exports.sql_nodes import (
    Sql,
    Syntax,
    build_case,
    build_membership,
    build_number,
    build_quotient,
)
from gdlib.tables.levels import as_number, level_key
from gdlib.tables.time_zones import SECONDS_PER_DAY, UNKNOWN_OFFSET, ZoneRule
from gdlib.terms.expressions import NUMBER_PATTERN, Codes

Stages = list[dict[str, Sql]]

_PADDING = " \t\r\n\x1a\xa0\u202f\u3000\ufeff"  # what `distinct` trims from a cell
_OTHER_SPACES = "\t\n\r\xa0\u2009\u202f\u3000"
_SPACE_HALVINGS = 4  # so that a run of up to 16 spaces becomes one
_UNQUOTE = """CASE WHEN SUBSTR(:x, 1, 1) = '"' AND LENGTH(:x) > 1
    AND {}(SUBSTR(:x, 2), '"') = LENGTH(:x) - 1 THEN REPLACE(:x, '"', '') ELSE :x END"""
_INSTANT_TYPE = "timestamp with time zone"
_WALL_CLOCK_TYPES = ("date", "timestamp", "timestamp without time zone", "timestamp_ns")


def get_code_alias(alias: str) -> str:
    """The alias of a number before its special codes are made NULL."""
    return f"{alias}_code"


def build_quantity(syntax: Syntax, column: Sql, alias: str, quantity: Quantity) -> Stages:
    if quantity.zone_rule:
        stages = _build_date(syntax, column, alias, quantity.zone_rule)
    elif quantity.type == "time":
        stages = [{alias: syntax.fill_template(syntax.dialect.time, column)}]
    else:
        stages = _build_number(syntax, column, alias, quantity)
    if codes := quantity.missing + quantity.special:
        x = exp.column(alias)
        is_code = build_membership(x, list(map(build_number, codes)))
        stages.append({alias: build_case([(is_code, exp.null())], x)})
        if quantity.special:
            stages[-1][get_code_alias(alias)] = exp.column(alias)
    return stages


def _build_number(syntax: Syntax, column: Sql, alias: str, quantity: Quantity) -> Stages:
    """With a code that float32 has rounded restored to its exact value."""
    dialect, codes = syntax.dialect, quantity.missing + quantity.special
    template = dialect.coded_number if codes else dialect.number
    value = syntax.fill_template(dialect.boolean if quantity.is_boolean else template, column)
    with np.errstate(over="ignore"):
        pairs = zip(np.array(codes, np.float32).tolist(), codes, strict=True)
    rounded = {single: code for single, code in pairs if single not in [*codes, np.inf, -np.inf]}
    if not dialect.type_name:  # an untyped whole number, such as 1e8 for 99999999, is itself
        rounded = {single: code for single, code in rounded.items() if not single.is_integer()}
    if not rounded:
        return [{alias: value}]
    x, first = exp.column(alias), {alias: value}
    restored = build_case([(x.eq(build_number(r)), build_number(c)) for r, c in rounded.items()], x)
    if dialect.type_name:
        first[f"{alias}_type"] = syntax.fill_template(dialect.type_name, column)
        is_float32 = exp.column(f"{alias}_type").eq(exp.Literal.string(dialect.float32_type))
        restored = build_case([(is_float32, restored)], x.copy())
    return [first, {alias: restored}]


def _build_date(syntax: Syntax, column: Sql, alias: str, rule: ZoneRule) -> Stages:
    """Days since 1970 in wall-clock time; `ZoneRule.compute_shifts` in SQL."""
    dialect, zone_alias, offset_alias = syntax.dialect, f"{alias}_zone", f"{alias}_offset"
    x, zone, offset = map(exp.column, (alias, zone_alias, offset_alias))
    text = exp.Trim(this=exp.cast(column.copy(), "text"))
    seconds = syntax.fill_template(dialect.text_date, text)
    written_zone = syntax.fill_template(dialect.zone, text)
    offset_seconds = syntax.fill_template(dialect.offset, zone)
    # An offset is NULL for a timestamp that is read as written.
    converted_offset = {
        "aware": offset_seconds,
        "utc": build_case([(offset_seconds.eq(0), exp.convert(0))], exp.null()),
        "typed": exp.cast(exp.null(), "int"),
    }[rule.scope]
    if dialect.type_name:
        type_name = syntax.fill_template(dialect.type_name, column)
        is_instant = type_name.eq(_INSTANT_TYPE)
        is_wall_clock = type_name.isin(*_WALL_CLOCK_TYPES)
        typed_seconds = [
            (is_wall_clock, syntax.fill_template(dialect.typed_date, column)),
            (is_instant, syntax.fill_template(dialect.instant, column)),
        ]
        seconds = build_case(typed_seconds, seconds)
        typed_zones = [
            (is_wall_clock.copy(), exp.null()),
            (is_instant.copy(), exp.convert("typed")),
        ]
        written_zone = build_case(typed_zones, written_zone)
        converted_offset = build_case([(zone.eq("typed"), exp.convert(0))], converted_offset)
    instant = x - offset
    converted = instant + _build_zone_offset(syntax, instant, rule)
    wall_clock = build_case([(offset.is_(exp.null()), x.copy())], converted)
    return [
        {alias: seconds, zone_alias: written_zone},
        {alias: x.copy(), offset_alias: converted_offset},
        {alias: build_quotient(wall_clock, build_number(SECONDS_PER_DAY))},
    ]


def _build_zone_offset(syntax: Syntax, instant: Sql, rule: ZoneRule) -> Sql:
    """The zone's offset at an instant, by binary search among its transitions."""

    def search(first: int, last: int) -> Sql:
        if first < last:
            middle = (first + last) // 2
            is_before = instant < build_number(rule.transitions[middle])
            return build_case([(is_before, search(first, middle))], search(middle + 1, last))
        if (offset := rule.offsets[first]) is not None:
            return exp.convert(offset)
        message = exp.Literal.string(f"A timestamp {UNKNOWN_OFFSET}. Its Unix time is ")
        return syntax.fill_template(syntax.dialect.fail, exp.paren(instant), message=message)

    return search(0, len(rule.transitions))


def build_category(syntax: Syntax, column: Sql, alias: str, codes: Codes) -> Stages:
    """The cell's text is trimmed, unquoted, normalized and then looked up."""
    dialect, x, number_alias = syntax.dialect, exp.column(alias), f"{alias}_number"
    if codes.of_number or any(as_number(spelling) is not None for spelling in codes.of_text):
        column = syntax.fill_template(dialect.widened, column)
    text = syntax.fill_template(dialect.text, column)
    trimmed = exp.Trim(this=text, expression=_build_characters(_PADDING))
    translation = _choose_translation(codes, dialect.has_translate)
    stages = [
        {alias: trimmed},
        {alias: syntax.fill_template(_UNQUOTE.format(dialect.position), x)},
        {alias: _build_normalized(syntax, x.copy(), translation)},
    ]
    code_by_key: dict[str, int] = {}
    for spelling, code in codes.of_text.items():
        if "\0" not in spelling:  # no database's text can hold that
            code_by_key.setdefault(_normalize_text(spelling, translation), code)
    keys_by_code = defaultdict(list)
    for key, code in code_by_key.items():
        keys_by_code[code].append(syntax.quote_text(key))
    cases: list[tuple[Sql, Sql]] = [(x.is_(exp.null()), exp.convert(codes.blank))]
    cases += [(build_membership(x, keys), exp.convert(code)) for code, keys in keys_by_code.items()]
    if codes.of_number:
        pattern = exp.Literal.string(NUMBER_PATTERN)
        parsed = syntax.fill_template(
            dialect.parse_number, exp.Lower(this=x.copy()), pattern=pattern
        )
        stages.append({alias: x.copy(), number_alias: parsed})
    for low, high, code in codes.of_number:
        number, bounds = exp.column(number_alias), (build_number(low), build_number(high))
        condition = number.eq(bounds[0]) if low == high else number.between(*bounds)
        cases.append((condition, exp.convert(code)))
    return [*stages, {alias: build_case(cases, exp.convert(codes.other))}]


def _choose_translation(codes: Codes, has_translate: bool) -> dict[str, str]:
    """The characters that a query replaces. LOWER would depend on the database's locale."""
    translation = dict.fromkeys(_OTHER_SPACES, " ")
    if codes.match_case:
        return translation
    letters = set(string.ascii_uppercase).union(*(codes.of_text if has_translate else []))
    for letter in sorted(letters):
        lower = letter.lower()
        if lower != letter and len(lower) == 1 and level_key(lower) == level_key(letter):
            translation[letter] = lower
    return translation


def _normalize_text(text: str, translation: dict[str, str]) -> str:
    """What `_build_normalized` computes."""
    text = "".join(translation.get(character, character) for character in text)
    for _ in range(_SPACE_HALVINGS):
        text = text.replace("  ", " ")
    return text.strip(" ")


def _build_normalized(syntax: Syntax, text: Sql, translation: dict[str, str]) -> Sql:
    def call(function: str, *arguments: Sql) -> Sql:
        return exp.Anonymous(this=function, expressions=list(arguments))

    if syntax.dialect.has_translate:
        new = exp.Literal.string("".join(translation.values()))
        text = call("TRANSLATE", text, _build_characters("".join(translation)), new)
    else:
        for space in _OTHER_SPACES:
            text = call("REPLACE", text, _build_characters(space), exp.convert(" "))
        text = exp.Lower(this=text) if "A" in translation else text  # SQLite's knows only ASCII
    for _ in range(_SPACE_HALVINGS):
        text = call("REPLACE", text, exp.convert("  "), exp.convert(" "))
    return exp.Trim(this=text)


def _build_characters(text: str) -> Sql:
    """A string of letters and spaces, with the invisible characters written as code points."""
    parts: list[Sql] = [
        exp.Literal.string(run)
        if run.isprintable()
        else exp.Chr(expressions=[exp.convert(ord(run))])
        for run in re.findall(r"(?s)[\w ]+|.", text)
    ]
    return reduce(lambda left, right: exp.DPipe(this=left, expression=right), parts)
