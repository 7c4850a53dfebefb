"""What a column is, and whether it is of use: one rule for each guess.

`columns` in params.yaml overrules them all. `spelling` holds the guesses about how cells are read.
"""

import re

from gdlib.tables.cells import CellError
from gdlib.tables.readers.layout import HEAD_ROWS
from gdlib.tables.reading import ColumnType
from gdlib.tables.survey import Survey

FEW = 12  # a column with no more distinct values than this can be a category of anything
_FEWEST_COUNTED_ROWS = 30  # 1, 2, 3 in a shorter table may well be a count of something
_HOURS_A_DAY = 24
_MIN_SERIAL_DENSITY = 0.9  # distinct values per row, and per integer in their range
_MAX_LEGEND_FILL = 0.8  # the fraction of the table's rows that a legend may fill

_WORDS_IN_ID = "a|b|k|m|l|.*pa|ac|(in)?val|gr|liqu|flu|sol|lip|cov|hum|rap|hybr|.*[ilrv]o"
# These name things, even where they repeat.
_CODE_NAME = re.compile(
    rf"(?i:(.*[\W_])?(uuid|(?!({_WORDS_IN_ID})id$)[a-z]?id|(?<!of[\W_])code|zip|plz|fips)\W?"
    r"|id[\W_].*|(.*[\W_])?(zip|post|postal)[\W_]?code"
    r"|(customer|user|client|account|record)[\W_]?(id|number))"
    r"|.*[a-z](Id|ID|Code|Zip)|I[Dd][A-Z][a-z].*|ID[a-z].*"
)
# These do so only where every value differs.
_ID_NAME = re.compile(
    rf"(?i:(.*[\W_])?(key|no|nr|idx|(?!({_WORDS_IN_ID})id$)[a-z]+id)\W?|#|index"
    r"|row([\W_]?(names?|num|number|index))?|unnamed.*|\(column \d+\)|__index_level_\d+__)"
    r"|.*[a-z]No"
)
# `PolNum` is an id and `rooms_number` is a count; only the values tell them apart.
_SERIAL_NAME = re.compile(r"(?i).*(num|number|nbr|nummer|numero|#)\W?|(num|number|nr|no)[\W_].*")
_DOCUMENT_NAME = re.compile(
    r"(?i)(pol(icy)?|order|invoice|claim|ticket|serial|case|contract|member|employee|patient|loan"
    r"|booking|transaction|reference|phone)[\W_]?(num|number|nbr)\W?"
)
_COUNTER_NAME = re.compile(
    r"(?i)n|seq(uence)?|obs(ervation)?|case|sample|subject|serial|line|student|patient|participant"
)
_MEASURE_NAME = re.compile(
    r"(?i)([a-hl-mo-z]\d*|.*(time|second|minute|hour|day|week|month|year|age|step|period|dose"
    r"|count(?![a-z])|size|quantity).*)"
)


def is_named_as_id(name: str) -> bool:
    return bool(_CODE_NAME.fullmatch(name) or _ID_NAME.fullmatch(name))


def is_named_as_code(name: str) -> bool:
    return bool(_CODE_NAME.fullmatch(name))


def could_be_id(name: str) -> bool:
    """Return whether `why_useless` needs the count of distinct whole numbers in this column."""
    return is_named_as_id(name) or bool(_SERIAL_NAME.fullmatch(name))


def _kinds(survey: Survey) -> int:
    """How many distinct values there are; exact up to `FEW`."""
    return max(len(survey.extremes(mark)) for mark in ".,") + len(survey.words)


def content(survey: Survey) -> ColumnType:
    """A few stray words among numbers leave it a number, so that reading names the cell."""
    if survey.stated_type:
        return "time" if survey.stated_type == "time" else "category"
    if survey.words and all(map(_is_season, survey.words)):
        return "category"
    if survey.dates + survey.are_compact_dates * survey.numbers > survey.filled / 2:
        return "date"
    if not survey.words:
        are_levels = min(survey.flagged.values(), default=0) >= 3  # such as classes 5 b and 5 c
        are_levels &= any(text.rpartition(" ")[2].strip("ep") for text in survey.flagged)
        return "category" if are_levels and _kinds(survey) <= FEW else "number"
    if survey.times > survey.filled / 2:  # a few that recur, such as the hours, are levels
        are_many = len(survey.words) > min(_HOURS_A_DAY, survey.filled / 2)
        return "time" if are_many or survey.has_durations else "category"
    is_few = _kinds(survey) <= FEW
    if is_few and min(survey.words.values()) >= 3:
        return "category"  # such as 0, 1, 2, 3+
    share = survey.numbers / survey.filled
    has_placeholders = len(survey.words) <= 5 and share > (0.5 if is_few else 0.02)
    return "number" if share > 0.95 or has_placeholders else "category"


def _is_season(text: str) -> bool:
    """2010/11 is not a month where 2011/12 and 2012/13 follow."""
    years = re.fullmatch(r"\d\d(\d\d)[/-](\d\d)", text)
    return years is not None and (int(years[1]) + 1) % 100 == int(years[2])


def holds_codes(survey: Survey) -> bool:
    """Whole numbers that name things, as zip codes do, are levels."""
    is_whole = content(survey) == "number" and survey.are_whole and not survey.signs
    return is_whole and is_named_as_code(survey.name) and _kinds(survey) > 2


def case_matters(survey: Survey) -> bool:
    """Letters that differ in nothing else, such as the genotypes AA, Aa and aa, are levels."""
    keys = {word.casefold() for word in survey.words}
    return len(survey.words) > len(keys) == 1 and len(keys.pop()) <= 2 and not survey.numbers


def refuse_units(survey: Survey) -> None:
    """Measurements with their unit would otherwise pass for a category, or for ids."""
    if survey.with_unit > 0.9 * survey.filled and _kinds(survey) > FEW:
        measurements = [*survey.words, *survey.flagged]
        units = {re.sub(r"^[^ ]*\d ?", "", text) for text in measurements}
        if len(units) <= 3 and not is_named_as_code(survey.name):
            reason = "is a number with a unit. Remove the units, or declare the column a category"
            raise CellError(None, measurements[0], reason)


def why_useless(survey: Survey, is_alone: bool) -> str | None:
    """Why this column says nothing about new rows, if it does not."""
    if survey.is_beside_table and 0 < survey.filled <= min(
        _MAX_LEGEND_FILL * survey.rows, HEAD_ROWS
    ):
        return "notes beside the table"
    kind = content(survey)
    if kind in ("date", "time"):
        return None
    kinds = len(survey.texts)
    all_differ = kinds == survey.seen_cells and kinds >= 5
    if kind == "number":
        if _counts_rows(survey, is_alone):
            return "row number"
        if _is_serial_number(survey):
            return "unique id" if all_differ else "serial number"
        if not holds_codes(survey):
            is_id_name = is_named_as_id(survey.name) or _DOCUMENT_NAME.fullmatch(survey.name)
            return "unique id" if is_id_name and survey.are_whole and all_differ else None
    if all_differ or (kinds >= 30 and kinds > survey.seen_cells / 2):
        if survey.spaces >= 2 * survey.filled:
            return "free text"
        return "unique id" if all_differ else "nearly unique text"
    return None


def _is_serial_number(survey: Survey) -> bool:
    """Return whether the column is named as a number and is nearly consecutive, in any order."""
    values, distinct_count = list(survey.extremes()), len(survey.texts)
    if not (could_be_id(survey.name) and survey.are_whole and values and distinct_count > FEW):
        return False
    is_dense = distinct_count >= _MIN_SERIAL_DENSITY * survey.seen_cells and (
        survey.filled >= _MIN_SERIAL_DENSITY * (values[-1] - values[0])
    )
    return is_dense and not _MEASURE_NAME.fullmatch(survey.name)


def _counts_rows(survey: Survey, is_alone: bool) -> bool:
    if survey.counts_from is None or survey.filled <= max(2, 0.9 * survey.rows):
        return False
    if is_named_as_id(survey.name):
        return True
    is_long = survey.filled >= _FEWEST_COUNTED_ROWS or _COUNTER_NAME.fullmatch(survey.name)
    return bool(is_long) and not (is_alone or _MEASURE_NAME.fullmatch(survey.name))
