"""What a person should know about the rows and columns before trusting a model of them."""

from collections.abc import Iterator

from gdlib.console import listed, quoted
from gdlib.tables.leaks import giveaways
from gdlib.tables.store import SplitTable, TableInfo
from gdlib.terms.encoding import Encoding

UNCALIBRATED = (
    "With balanced classes, the probabilities are not calibrated: they overstate the rare classes. "
    "Test metrics count real rows."
)


def _guesses(table: SplitTable, encoding: Encoding) -> Iterator[str]:
    """Notices reach the report, so they quote only levels that are terms."""
    features = {feature.name: feature for feature in table.info.features}
    for number in encoding.numbers:
        if remarks := number.reading.remarks(number.type, only_risky=True):
            yield f"In {quoted(number.name)}, {'; '.join(remarks)}."
        if number.special_codes:
            yield (
                f"In {quoted(number.name)}, these are special codes, not measurements: "
                f"{number.format_codes()} (see `special_codes` and `missing_codes`)."
            )
    for each in encoding.categories:
        if pair := features[each.name].merged:
            which = listed(pair) if pair[0] in each.levels else "spellings that differ in case"
            yield f"In {quoted(each.name)}, {which} are one level; `match_case` would part them."
    if codes := [each.name for each in encoding.categories if features[each.name].holds_codes]:
        yield f"Read as levels, being named as codes: {listed(codes)}. A `type` overrules that."


def _describe_units(info: TableInfo) -> Iterator[str]:
    if info.weight:
        meaning = "that many observations" if info.weight_type == "frequency" else "one observation"
        yield (
            f"{quoted(info.weight.name)} holds {info.weight_type} weights: each row is {meaning} "
            "(see `weight_type`)."
        )
    if (units := info.units) and units.is_detected:
        subject = f"subjects, identified by {listed(units.columns)}"
        if units.kind == "duplicates":
            subject = "different rows and their duplicates"
        yield (
            f"The {units.row_count:,} rows are {units.count:,} {subject}. Each stays on one side "
            "of the split and in one fold; `group: none` treats all rows as independent."
        )


def notices(table: SplitTable, encoding: Encoding) -> list[str]:
    info = table.info
    return [
        *(f"Dropped {count:,} rows with {reason}." for reason, count in info.dropped_rows.items()),
        *_describe_units(info),
        *info.notices,
        *_guesses(table, encoding),
        *([UNCALIBRATED] if info.class_factors else []),
        *(
            f"{quoted(name)} all but gives {quoted(info.target)} away. If it would not be known "
            "at prediction time, drop it."
            for name in giveaways(table, encoding.columns)
        ),
    ]
