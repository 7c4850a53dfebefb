"""Column names in a query, where a database folds their case or truncates them."""

import re
from collections import defaultdict
from collections.abc import Collection

from sqlglot import exp

from gdlib.console import listed, log, quoted
from gdlib.errors import GdlibError
from gdlib.exports.sql_nodes import Sql, Syntax

SOURCE = "source"  # the table's alias


def build_source_column(syntax: Syntax, header: str) -> Sql:
    # Unless its table is named, SQLite reads an absent column as text.
    return exp.Column(this=syntax.quote_name(header), table=exp.to_identifier(SOURCE, quoted=True))


def build_input_columns(
    syntax: Syntax, inputs: Collection[str], headers: dict[str, str]
) -> dict[str, Sql]:
    """A reference to each input. `headers` has every column of the training table, by name."""
    names_by_key = defaultdict(list)
    for name, header in headers.items():
        names_by_key[_fold_name(syntax, header)].append(name)
    columns = {}
    for name in inputs:
        header, clashing = headers[name], names_by_key[_fold_name(syntax, headers[name])]
        if syntax.name == "duckdb" and (len(clashing) > 1 or header != name):
            columns[name] = _match_duckdb_column(syntax, name, headers, len(clashing) > 1)
            continue
        # An SQLite table can hold only one of them, which is the input unless both are inputs.
        if len([n for n in clashing if n in inputs or syntax.name != "sqlite"]) > 1:
            raise _make_clash_error(syntax, clashing)
        columns[name] = build_source_column(syntax, header)
    return columns


def _match_duckdb_column(
    syntax: Syntax, name: str, headers: dict[str, str], is_clashing: bool
) -> Sql:
    """By a case-sensitive pattern. On import, DuckDB renames `X`, `x` to `X`, `x_1`, and its CSV
    reader trims the spaces around a name."""
    forms = dict.fromkeys([headers[name], headers[name].strip(), name])
    escaped = (re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", form) for form in forms)
    pattern = f"^({'|'.join(escaped)}){'(_[0-9]+)?' if is_clashing else ''}$"
    if len(matches := [n for n, header in headers.items() if re.fullmatch(pattern, header)]) > 1:
        raise _make_clash_error(syntax, matches)
    return exp.Columns(this=syntax.quote_text(pattern))


def _make_clash_error(syntax: Syntax, names: list[str]) -> GdlibError:
    limit = syntax.dialect.max_name_bytes
    reason = (
        f"keeps only the first {limit} bytes of names" if limit else "ignores the case of names"
    )
    return GdlibError(
        f"The dialect {syntax.name} {reason}, so a query cannot tell the columns {listed(names)} "
        "apart. Rename them and train again."
    )


def _fold_name(syntax: Syntax, name: str) -> str:
    """Equal for names that the database takes for the same."""
    if limit := syntax.dialect.max_name_bytes:
        return _truncate_name(name, limit)
    return name.encode().lower().decode()


def _truncate_name(name: str, max_bytes: int) -> str:
    return name.encode()[:max_bytes].decode(errors="ignore")


def shorten_outputs(syntax: Syntax, outputs: list[str]) -> list[str]:
    """The names to select. Each that the database would truncate ends in its label's number."""
    limit, names = syntax.dialect.max_name_bytes, list(outputs)
    for index, name in enumerate(outputs):
        if limit and len(name.encode()) > limit:
            suffix = f"_{index}"
            while (short := _truncate_name(name, limit - len(suffix)) + suffix) in names:
                suffix = f"_{suffix}"
            names[index] = short
            log.warning(
                f"The output {quoted(name)} is over {limit} bytes, so it is named {short!r}."
            )
    return names
