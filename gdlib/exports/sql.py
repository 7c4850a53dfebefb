"""A model as one SELECT. Its subqueries, from the inside out: inputs, scores, outputs."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from sqlglot import exp

from gdlib.console import listed, quoted
from gdlib.errors import GdlibError
from gdlib.exports.dialects import DIALECTS
from gdlib.exports.formula import Formula
from gdlib.exports.sql_inputs import Stages, build_category, build_quantity, get_code_alias
from gdlib.exports.sql_names import (
    SOURCE,
    build_input_columns,
    build_source_column,
    shorten_outputs,
)
from gdlib.exports.sql_nodes import (
    MAX_OPERANDS,
    Sql,
    Syntax,
    build_case,
    build_membership,
    build_number,
    build_quotient,
    build_sum,
)
from gdlib.terms.expressions import Knots, Levels, Line, Points, node_count

_ALIASES = {"postgresql": "postgres"}
_LEAST_EXPONENT = -700  # below this, PostgreSQL's EXP is an error and not 0
_WEEKDAY = "FLOOR(:x) + 3 - 7 * FLOOR((FLOOR(:x) + 3) / 7e0)"  # 1970 began on a Thursday
_HOUR = "FLOOR(ROUND(:x * 864e2) / 36e2) - 24 * FLOOR(ROUND(:x * 864e2) / 864e2)"


def query(formula: Formula, dialect: str, table: str, keep: list[str]) -> str:
    dialect = _ALIASES.get(dialect.lower(), dialect.lower())
    if dialect not in DIALECTS:
        raise GdlibError(f"--dialect is {quoted(dialect)}, not one of {listed(list(DIALECTS))}.")
    if clashes := [name for name in keep if name in formula.outputs]:
        raise GdlibError(f"Cannot keep {listed(clashes)}: the output has a column of that name.")
    if len(path := table.split(".")) > 3 or not all(path):
        raise GdlibError(f"--table takes TABLE or SCHEMA.TABLE, not {quoted(table)}.")
    syntax = Syntax(dialect)
    parts = dict(zip(("this", "db", "catalog"), map(syntax.quote_name, path[::-1]), strict=False))
    source = exp.Table(**parts, alias=exp.TableAlias(this=exp.to_identifier(SOURCE, quoted=True)))
    select = _Query(formula, syntax, list(dict.fromkeys(keep))).of(source)
    return select.sql(dialect, pretty=True, copy=False) + "\n"


class _Query:
    def __init__(self, formula: Formula, syntax: Syntax, keep: list[str]) -> None:
        self._formula, self._syntax, self._dialect = formula, syntax, syntax.dialect
        self._kept = {f"kept_{n}": name for n, name in enumerate(keep, 1)}
        names = [*formula.quantities, *formula.categories]
        self._inputs = {name: f"x_{n}" for n, name in enumerate(names, 1)}
        self._scores = [f"score_{n}" for n in range(1, len(formula.intercept) + 1)]

    def of(self, source: Sql) -> Sql:
        formula, inputs = self._formula, self._inputs
        rows = self._select_inputs(source)
        own = {alias: build_sum(list(self._addends(n))) for n, alias in enumerate(self._scores)}
        if formula.exposure:
            own["exposure"] = exp.column(inputs[formula.exposure])
        rows = self._layer(own, rows, "inputs")
        if len(self._scores) > 1:
            top = {"top": _greatest(self._scores)}
            rows = self._layer(_columns(*self._scores) | top, rows, "scores")
            odds = {n: _exp(exp.column(n) - exp.column("top"), 0) for n in self._scores}
            rows = self._layer(odds | {"label": self._likeliest()}, rows, "ranked")
            total = {"total": build_sum(list(_columns(*self._scores).values()))}
            rows = self._layer(_columns(*self._scores, "label") | total, rows, "odds")
        own = {name: exp.column(alias) for alias, name in self._kept.items()}
        own |= zip(shorten_outputs(self._syntax, formula.outputs), self._outputs(), strict=True)
        named = [exp.Alias(this=x, alias=self._syntax.quote_name(name)) for name, x in own.items()]
        return exp.Select(expressions=named).from_(self._fenced(rows, "results"), copy=False)

    def _select_inputs(self, source: Sql) -> Sql:
        formula, syntax = self._formula, self._syntax
        columns = build_input_columns(syntax, self._inputs, formula.headers)
        inputs: list[Stages] = [
            build_quantity(syntax, columns[name], self._inputs[name], quantity)
            for name, quantity in formula.quantities.items()
        ]
        inputs += [
            build_category(syntax, columns[name], self._inputs[name], codes)
            for name, codes in formula.categories.items()
        ]
        rows = source
        for depth in range(max(map(len, inputs))):
            selected: dict[str, Sql] = {}
            for stages in inputs:
                selected |= stages[depth] if depth < len(stages) else _columns(*stages[-1])
            if depth:
                rows = self._layer(selected, rows, f"stage_{depth}")
            else:
                kept = {alias: build_source_column(syntax, n) for alias, n in self._kept.items()}
                rows = _select(kept | selected, rows)
        return rows

    def _layer(self, columns: dict[str, Sql], rows: Sql, name: str) -> Sql:
        return _select(_columns(*self._kept) | columns, self._fenced(rows, name))

    def _fenced(self, rows: Sql, name: str) -> Sql:
        rows = rows.offset(0, copy=False) if self._dialect.needs_fence else rows
        return rows.subquery(name, copy=False)

    def _addends(self, output: int) -> Iterator[Sql]:
        yield exp.cast(build_number(self._formula.intercept[output]), "double")
        for line in self._formula.lines:
            yield self._line(line, output)
        for points in self._formula.points:
            yield self._build_points(points, output)
        for grid in self._formula.grids:
            values = np.array(grid.values)[:, output].reshape(list(map(node_count, grid.axes)))
            yield self._grid(grid.axes, values)

    def _build_points(self, points: Points, output: int) -> Sql:
        x = exp.column(get_code_alias(self._inputs[points.column]))
        pairs = zip(points.codes, points.values, strict=True)
        cases = [(x.eq(build_number(code)), build_number(values[output])) for code, values in pairs]
        return build_case(cases, build_number(0))

    def _line(self, line: Line, output: int) -> Sql:
        x = exp.column(self._inputs[line.column])
        value = _sloped(x, line.origin, build_number(line.slope[output]))
        return exp.Coalesce(this=value, expressions=[build_number(line.blank[output])])

    def _grid(self, axes: list[Knots | Levels], values: np.ndarray) -> Sql:
        """Along the first axis, each value is itself a grid on any further axis."""
        if not axes:
            return build_number(float(values))
        (axis, *others), alias = axes, self._inputs[axes[0].column]
        if isinstance(axis, Levels):
            codes: dict[int, list[Sql]] = {}
            for code, node in enumerate(axis.nodes):
                codes.setdefault(node, []).append(exp.convert(code))
            del codes[len(values) - 1]
            cases = [
                (build_membership(exp.column(alias), own), self._grid(others, values[n]))
                for n, own in codes.items()
            ]
            return build_case(cases, self._grid(others, values[-1]))
        x: Sql = exp.column(alias)
        if axis.part:
            parts = {"weekday": _WEEKDAY, "hour": _HOUR, "month": self._dialect.month}
            x = exp.paren(self._syntax.fill_template(parts[axis.part], x))
        cases = [(exp.column(alias).is_(exp.null()), self._grid(others, values[-1]))]
        cases.append((x <= build_number(axis.knots[0]), self._grid(others, values[0])))
        for node, (low, high) in enumerate(pairwise(axis.knots)):
            slope = self._grid(others, (values[node + 1] - values[node]) / (high - low))
            # An end knot may lie far from the data, so start from the segment's inner knot.
            anchor = max(node, 1)
            change = _sloped(x.copy(), axis.knots[anchor], slope)
            value = build_sum([self._grid(others, values[anchor]), change])
            cases.append((x < build_number(high), value))
        return build_case(cases, self._grid(others, values[-2]))

    def _likeliest(self) -> Sql:
        pairs = zip(self._scores, self._formula.labels or [], strict=True)
        cases = [
            (exp.column(n).eq(exp.column("top")), self._syntax.quote_text(t)) for n, t in pairs
        ]
        return build_case(cases, exp.null())

    def _outputs(self) -> list[Sql]:
        formula, score = self._formula, exp.column(self._scores[0])
        if formula.link == "identity":
            return [score]
        if formula.link == "log":
            value, exposure = _exp(score, formula.largest_score), exp.column("exposure")
            return [
                build_case([(exposure >= 0, exposure * value)], exp.null())
                if formula.exposure
                else value
            ]
        if formula.cut is None:
            return [
                exp.column("label"),
                *(build_quotient(exp.column(n), exp.column("total")) for n in self._scores),
            ]
        negative, positive = map(self._syntax.quote_text, formula.labels or [])
        probability = build_quotient(
            build_number(1), exp.paren(build_number(1) + _exp(-score, -_LEAST_EXPONENT))
        )
        return [build_case([(score > build_number(formula.cut), positive)], negative), probability]


def _select(columns: dict[str, Sql], source: Sql) -> Sql:
    named = (
        value if value == exp.column(name) else exp.Alias(this=value, alias=exp.to_identifier(name))
        for name, value in columns.items()
    )
    return exp.Select(expressions=list(named)).from_(source, copy=False)


def _columns(*names: str) -> dict[str, Sql]:
    return {name: exp.column(name) for name in names}


def _sloped(x: Sql, origin: float, slope: Sql) -> Sql:
    return exp.Mul(
        this=slope, expression=exp.Paren(this=exp.Sub(this=x, expression=build_number(origin)))
    )


def _exp(x: Sql, most: float) -> Sql:
    cases = [
        (x < build_number(_LEAST_EXPONENT), build_number(_LEAST_EXPONENT)),
        (x > build_number(most), build_number(most)),
    ]
    return exp.Exp(this=build_case(cases, x.copy()))


def _greatest(names: list[str]) -> Sql:
    """In groups, as SQLite limits a function's arguments."""
    values: list[Sql] = list(_columns(*names).values())
    while len(values) > 1:
        group, values = values[:MAX_OPERANDS], values[MAX_OPERANDS:]
        values.append(exp.Greatest(this=group[0], expressions=group[1:], ignore_nulls=True))
    return values[0]
