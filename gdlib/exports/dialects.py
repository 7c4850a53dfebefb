"""The SQL that differs between databases. In each template, `:x` stands for a column."""

from typing import NamedTuple

_TEXT = "CAST(:x AS TEXT)"
# A query can raise an error only through an invalid cast or function argument.
_FAIL = "CAST(:message || CAST(:x AS TEXT) AS DOUBLE PRECISION)"
_SQLITE_FAIL = "JSON_EXTRACT('{}', :message || :x)"
_OR_FAIL = "WHEN TRIM(:x) <> '' THEN JSON_EXTRACT('{}', 'not of its type: ' || :x) END"
# These take a date as text. The offset starts after the minutes, at character 17 or later.
_ZONE = "UPPER(LTRIM(SUBSTR(:x, 17), '0123456789:. '))"
_IS_ISO_DATE = (
    "SUBSTR(:x, 5, 1) = '-' AND SUBSTR(:x, 8, 1) = '-'"
    f" AND RTRIM({_ZONE}, '0123456789:') IN ('', 'Z', 'UTC', 'GMT', '+', '-')"
)
_WITHOUT_ZONE = f"SUBSTR(:x, 1, LENGTH(:x) - LENGTH({_ZONE}))"
_OFFSET = """CASE WHEN :x IN ('Z', 'UTC', 'GMT') THEN 0 WHEN :x <> '' THEN
    CAST(SUBSTR(:x, 1, 1) || '1' AS INT) * (3600 * CAST(SUBSTR(:x, 2, 2) AS INT)
    + 60 * CAST('0' || SUBSTR(REPLACE(:x, ':', ''), 4, 2) AS INT)) END"""
_EPOCH = "CAST(EXTRACT(EPOCH FROM {}) AS DOUBLE PRECISION)"


class Dialect(NamedTuple):
    type_name: str | None  # of the column, in lower case; None where only values have types
    float32_type: str | None
    # To a double, or NULL.
    number: str = "NULLIF(CAST(:x AS DOUBLE PRECISION), CAST('NaN' AS DOUBLE PRECISION))"
    coded_number: str = number  # rounded correctly, so that it equals a code
    boolean: str = number  # also from a boolean, or from true or false as text
    time: str = _EPOCH.format(":x")
    month: str = "EXTRACT(MONTH FROM CAST('1970-01-01' AS DATE) + CAST(FLOOR(:x) AS INT))"
    # Seconds since 1970: of a typed instant, of another typed date, and of ISO 8601 text.
    instant: str = _EPOCH.format("CAST(:x AS TIMESTAMPTZ)")
    typed_date: str = _EPOCH.format("CAST(:x AS TIMESTAMP)")
    text_date: str = (
        f"CASE WHEN {_IS_ISO_DATE}"
        f" THEN {_EPOCH.format(f'CAST({_WITHOUT_ZONE} AS TIMESTAMP)')}"
        " WHEN :x <> '' THEN CAST('not an ISO 8601 date: ' || :x AS DOUBLE PRECISION) END"
    )
    zone: str = _ZONE  # the end of ISO 8601 text
    offset: str = _OFFSET  # in seconds, from that zone
    # Compared byte by byte, whatever the column's collation.
    text: str = f'{_TEXT} COLLATE "C"'
    widened: str = ":x"  # with a float32 as the text of its double, which has all of its digits
    position: str = "STRPOS"  # the function that finds a substring
    # From lower-case text that matches `:pattern` to a double; otherwise NULL.
    parse_number: str = "CASE WHEN :x ~ :pattern THEN CAST(:x AS DOUBLE PRECISION) END"
    fail: str = _FAIL
    has_translate: bool = True
    # Whether it would merge the subqueries, and so work a value out again at each use.
    needs_fence: bool = False
    max_name_bytes: int | None = None


_WIDENED = (
    "CASE WHEN {} THEN CAST(CAST(CAST(CAST(:x AS TEXT) AS REAL) AS DOUBLE PRECISION) AS TEXT)"
    " ELSE CAST(:x AS TEXT) END"
)
_POSTGRES_TYPE = "CAST(PG_TYPEOF(:x) AS TEXT)"
_SQLITE_NUMBER = f"WHEN CAST(:x AS REAL) = :x THEN CAST(:x AS REAL) {_OR_FAIL}"
_TRUE_OR_FALSE = f"WHEN LOWER({_TEXT}) = 'true' THEN 1 WHEN LOWER({_TEXT}) = 'false' THEN 0"
_BINARY_TRUE_OR_FALSE = _TRUE_OR_FALSE.replace(_TEXT, f'{_TEXT} COLLATE "C"')
_NUMBER_FROM_TEXT = f"NULLIF(CAST({_TEXT} AS DOUBLE PRECISION), CAST('NaN' AS DOUBLE PRECISION))"
_DUCKDB_CODED_NUMBER = (
    f"CASE WHEN STARTS_WITH(TYPEOF(:x), 'DECIMAL') THEN CAST({_TEXT} AS DOUBLE)"
    " ELSE NULLIF(CAST(:x AS DOUBLE), CAST('NaN' AS DOUBLE)) END"
)

DIALECTS = {
    "duckdb": Dialect(
        type_name="LOWER(TYPEOF(:x))",
        float32_type="float",
        widened=_WIDENED.format("TYPEOF(:x) = 'FLOAT'"),
        coded_number=_DUCKDB_CODED_NUMBER,
        boolean=f"CASE {_BINARY_TRUE_OR_FALSE} ELSE {_DUCKDB_CODED_NUMBER} END",
        parse_number="CASE WHEN REGEXP_MATCHES(:x, :pattern) THEN CAST(:x AS DOUBLE) END",
    ),
    # A cast that no value of the type allows, such as of a boolean to a double, fails even in a
    # branch that is never taken. Casts through text are allowed for every type.
    "postgres": Dialect(
        type_name=_POSTGRES_TYPE,
        float32_type="real",
        widened=_WIDENED.format(f"{_POSTGRES_TYPE} = 'real'"),
        boolean=(
            f"CASE {_BINARY_TRUE_OR_FALSE} WHEN {_POSTGRES_TYPE} = 'real' THEN"
            f" NULLIF(CAST({_TEXT} AS REAL), CAST('NaN' AS REAL)) ELSE {_NUMBER_FROM_TEXT} END"
        ),
        needs_fence=True,
        max_name_bytes=63,
    ),
    # It has no types for dates and times, imports a blank as empty text, and would read other text
    # as some number.
    "sqlite": Dialect(
        type_name=None,
        float32_type=None,
        number=f"CASE {_SQLITE_NUMBER}",
        coded_number=f"CASE {_SQLITE_NUMBER}",
        boolean=f"CASE {_TRUE_OR_FALSE} {_SQLITE_NUMBER}",
        time=(
            "CASE WHEN INSTR(:x, ':') > 0 THEN (1 - 2 * (SUBSTR(:x, 1, 1) = '-')) * ("
            "36e2 * ABS(CAST(:x AS INTEGER)) + 6e1 * SUBSTR(:x, INSTR(:x, ':') + 1, 2)"
            f" + SUBSTR(:x, INSTR(:x, ':') + 4)) {_SQLITE_NUMBER}"
        ),
        month="CAST(SUBSTR(DATE(FLOOR(:x) * 864e2, 'unixepoch'), 6, 2) AS REAL)",
        # Its date functions keep only milliseconds, so the seconds are added as a number.
        text_date=(
            f"CASE WHEN {_IS_ISO_DATE} AND DATE({_WITHOUT_ZONE}) <> '' THEN"
            " ROUND((JULIANDAY(SUBSTR(:x, 1, 16)) - 2440587.5) * 864e2) + CASE WHEN"
            f" SUBSTR(:x, 17, 1) = ':' THEN CAST(SUBSTR(:x, 18) AS REAL) ELSE 0 END {_OR_FAIL}"
        ),
        text=f"{_TEXT} COLLATE BINARY",
        position="INSTR",
        parse_number=(
            "CASE WHEN CAST(:x AS REAL) = :x AND (ABS(CAST(:x AS REAL)) < 1e15"
            " OR INSTR(:x, 'e') > 0) THEN CAST(:x AS REAL) END"
        ),
        fail=_SQLITE_FAIL,
        has_translate=False,
        needs_fence=True,
    ),
}
