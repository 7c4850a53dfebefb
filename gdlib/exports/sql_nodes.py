"""Constructors for sqlglot expressions. Users' text enters a query only through `Syntax`."""

import re
from functools import cache
from typing import Any

import sqlglot
from sqlglot import exp

from gdlib.exports.dialects import DIALECTS

Sql = Any  # one of sqlglot's expressions
MAX_OPERANDS = 50  # in a row of a sum; databases limit how deep an expression is
# psycopg takes % for a parameter, and a server setting decides what a backslash means.
_POSTGRES_SPECIAL = re.compile(r"[%\\]")
_POSTGRES_ESCAPED = re.compile(r"""[%\\'"\x00-\x1f]""")


class Syntax:
    """One dialect's templates, string literals and identifiers."""

    def __init__(self, name: str) -> None:
        self.name, self.dialect = name, DIALECTS[name]

    def fill_template(self, template: str, x: Sql, **others: Sql) -> Sql:
        values = {"x": x, **others}
        return _parse_template(template, self.name).transform(
            lambda node: values[node.name].copy() if isinstance(node, exp.Placeholder) else node
        )

    def quote_text(self, text: str) -> Sql:
        if self.name == "postgres" and _POSTGRES_SPECIAL.search(text):
            return exp.Var(this="E'" + _escape_characters(text, r"\u") + "'")
        return exp.Literal.string(text)

    def quote_name(self, name: str) -> Sql:
        if self.name == "postgres" and "%" in name:
            return exp.Var(this='U&"' + _escape_characters(name, "\\") + '"')
        return exp.to_identifier(name, quoted=True)


@cache
def _parse_template(template: str, dialect: str) -> Sql:
    return sqlglot.parse_one(template, dialect)


def _escape_characters(text: str, prefix: str) -> str:
    return _POSTGRES_ESCAPED.sub(lambda match: f"{prefix}{ord(match[0]):04X}", text)


def build_number(value: float) -> Sql:
    """With an exponent, or DuckDB would read it as a decimal of fixed precision."""
    text = repr(abs(float(value)))
    number = exp.Literal(this=text if "e" in text else f"{text}e0", is_string=False)
    return exp.Neg(this=number) if value < 0 else number


def build_membership(x: Sql, values: list[Sql]) -> Sql:
    if len(values) == 1:
        return exp.EQ(this=x.copy(), expression=values[0])
    return exp.In(this=x.copy(), expressions=values)


def build_case(cases: list[tuple[Sql, Sql]], otherwise: Sql) -> Sql:
    ifs = [exp.If(this=condition, true=value) for condition, value in cases]
    return exp.Case(ifs=ifs, default=otherwise) if ifs else otherwise


def build_sum(terms: list[Sql]) -> Sql:
    if len(terms) > MAX_OPERANDS:
        starts = range(0, len(terms), MAX_OPERANDS)
        return build_sum([exp.Paren(this=build_sum(terms[n : n + MAX_OPERANDS])) for n in starts])
    total = terms[0]
    for term in terms[1:]:
        total = exp.Add(this=total, expression=term)
    return total


def build_quotient(numerator: Sql, denominator: Sql) -> Sql:
    return exp.Div(this=numerator, expression=denominator, typed=True)
