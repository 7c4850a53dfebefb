"""A category: a term for each level, one for the pooled rare ones, and one for blanks."""

import re
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Annotated, Self, cast

import numpy as np
from pydantic import Field, model_validator

from gdlib.console import listed, quoted, suggestion
from gdlib.errors import GdlibError
from gdlib.tables.levels import (
    Coded,
    as_number,
    compute_matching_interval,
    level_key,
    list_padded_numbers,
    list_typed_forms,
    list_variants,
    matched,
    missing_keys,
    natural_order,
    without_full_stop,
)
from gdlib.tables.store import Columns, Feature, SplitTable
from gdlib.terms.base import Entries, Share, SparseTerms, Term
from gdlib.terms.expressions import NUMBER_PATTERN, Codes, Grid, Interval, Levels

NEUTRAL = -1  # the code of a value with no term, which counts as the average level


class Category(SparseTerms):
    levels: list[str]  # a term each
    rare: Annotated[int, Field(ge=0)]  # how many share the pooled term; they are not named
    rare_names: list[str] | None = None  # from format 1: then only these take the pooled term
    missing: bool  # whether missing values have a term
    shares: list[Share]  # each term's share of the training rows
    match_case: bool
    match_loosely: bool  # whether 1 can stand for yes, and 2134 for 02134
    reference: str | None  # the level to compare the others with, if the user named one
    spellings: dict[str, str] = {}  # from other texts in training to their level, or "" if missing

    @model_validator(mode="after")
    def _a_share_for_each_term(self) -> Self:
        if len(self.shares) != len(self.names):
            raise ValueError(
                f"{self.name} has {len(self.names)} terms but {len(self.shares)} shares"
            )
        if self.reference not in (None, *self.levels):
            raise ValueError(f"the reference of {self.name} is not one of its levels")
        if not set(self.spellings.values()) <= {"", *self.levels}:
            raise ValueError(f"a spelling of {self.name} is not of one of its levels")
        return self

    @classmethod
    def learn(cls, table: SplitTable) -> Iterator[Self | tuple[str, str]]:
        features = [feature for feature in table.info.features if feature.type == "category"]
        # For each level, and last for a missing value: its weight, and the rows that it stands for.
        tallies = [np.zeros((2, len(feature.levels) + 1)) for feature in features]
        for batch in table.batches("train"):
            for feature, tally in zip(features, tallies, strict=True):
                for totals, amounts in zip(tally, batch.tallies, strict=True):
                    np.add.at(totals, cast(Coded, batch.columns[feature.name]).codes, amounts)
        for feature, tally in zip(features, tallies, strict=True):
            found = cls._of(feature, tally, table.info.min_count)
            reason = "every level is rare" if found.rare else "constant"
            yield found if len(found.shares) > 1 or feature.forced else (feature.name, reason)

    @classmethod
    def _of(cls, feature: Feature, tally: np.ndarray, min_count: int) -> Self:
        """No term rests on fewer than `min_count` rows: no level's, nor the pool's or blanks'."""
        (weights, counts), levels = tally, feature.levels
        common = sorted(
            np.flatnonzero(counts[:-1] >= min_count).tolist(),
            key=lambda code: natural_order(levels[code]),
        )
        rare = (counts > 0) & (counts < min_count)
        has_pool = counts[rare].sum() >= min_count or (rare.any() and counts.max() < min_count)
        shares = list(weights[common])
        if has_pool:
            shares.append(weights[rare].sum())
        if counts[-1] >= min_count:
            shares.append(weights[-1])
        names = [levels[code] for code in common]
        find = matched([level_key(name, feature.match_case) for name in names])
        pooled = (level_key(levels[code], feature.match_case) for code in np.flatnonzero(rare[:-1]))
        listed_levels = {"", *names}  # the spellings of rare levels stay out of the model file
        spellings = sorted(pair for pair in feature.spellings.items() if pair[1] in listed_levels)
        return cls(
            name=feature.name,
            levels=names,
            rare=int(rare.sum()) if has_pool else 0,
            missing=bool(counts[-1] >= min_count),
            shares=(np.array(shares) / sum(shares)).tolist(),
            match_case=feature.match_case,
            # A level with no term must not pass for one that has.
            match_loosely=all(find(key) is None for key in pooled),
            reference=_reference(feature, names, min_count),
            spellings=dict(spellings),
        )

    @cached_property
    def names(self) -> list[str]:
        """Of its terms. A level's own spelling has no space at the end."""
        others = {"(rare)": self.rare, "(missing)": self.missing}
        return self.levels + [
            name + " " * (name in self.levels) for name, has_term in others.items() if has_term
        ]

    def terms(self) -> list[Term]:
        pairs = zip(self.names, self.shares, strict=True)
        return [
            Term(f"{self.name}={level.rstrip()}", share=share, level=level)
            for level, share in pairs
        ]

    def decision(self) -> tuple[str, str]:
        remarks = ["1 level" if len(self.levels) == 1 else f"{len(self.levels):,} levels"]
        if self.rare:
            remarks.append(f"{self.rare:,} rare ones pooled")
        if self.missing:
            remarks.append("some missing")
        return "category", ", ".join(remarks)

    def entries(self, columns: Columns, marks: list[str]) -> Entries:
        """The average level has every level at its share of the rows."""
        codes = self.codes(columns, marks)
        lengths, values = np.ones(len(codes), np.int64), np.ones(len(codes))
        if (neutral := codes == NEUTRAL).any():
            lengths[neutral], count = len(self.shares), neutral.sum()
            codes, values, spread = (
                codes.repeat(lengths),
                values.repeat(lengths),
                neutral.repeat(lengths),
            )
            codes[spread] = np.tile(np.arange(len(self.shares)), count)
            values[spread] = np.tile(self.shares, count)
        return Entries(lengths, codes, values)

    def scores(self, columns: Columns, marks: list[str], weights: np.ndarray) -> np.ndarray:
        return self._with_average(weights)[self.codes(columns, marks)]

    def _with_average(self, weights: np.ndarray) -> np.ndarray:
        return np.vstack([weights, np.array(self.shares) @ weights])

    def expression(self, weights: np.ndarray) -> Grid:
        values = self._with_average(weights)
        return Grid([Levels(self.name, list(range(len(values))))], values.tolist())

    def export_codes(self, marks: list[str]) -> Codes:
        """`lookup` as data: for every text that training saw, and its likely variants."""
        code_count = len(self.names) + 1

        def look_up(texts: list[str]) -> dict[str, int]:
            codes = self.lookup(tuple(texts), marks)[:-1] % code_count
            return dict(zip(texts, codes.tolist(), strict=True))

        blank, other = int(self.lookup((), marks)[0]) % code_count, self.unlisted % code_count
        of_number = self._list_intervals()
        seen = [*self.levels, *self.spellings, *(self.rare_names or []), *marks]
        seen += sorted(missing_keys(marks, True))
        texts = [*seen, *(variant for text in seen for variant in list_variants(text))]
        # Leave to `of_number` the texts that it gets right.
        of_text = {
            text: code
            for text, code in look_up(texts).items()
            if code != other and not _is_in_interval(text, of_number.get(code))
        }
        padded = look_up([form for text in of_text for form in list_padded_numbers(text)])
        of_text |= {text: code for text, code in padded.items() if code != other}
        for code, level in enumerate(self.levels):
            for form in list_typed_forms(level):
                if not _is_in_interval(form, of_number.get(code)):
                    of_text.setdefault(form, code)
        return Codes(of_text, list(of_number.values()), blank, other, self.match_case)

    def _list_intervals(self) -> dict[int, Interval]:
        """By code, for the levels that any spelling of their numeric value matches."""
        intervals = {}
        for code, level in enumerate(self.levels):
            number = as_number(level)
            if number is not None and self._find(f"{number:.17e}") == code:
                intervals[code] = Interval(*compute_matching_interval(number), code)
        return intervals

    def most_entries(self, rows: int, max_rare_rows: int) -> int:
        return rows if self.rare else rows + min(max_rare_rows, rows) * len(self.shares)

    def codes(self, columns: Columns, marks: list[str]) -> np.ndarray:
        """Each row's term, or NEUTRAL."""
        column = cast(Coded, columns[self.name])
        return self.lookup(column.levels, marks)[column.codes]

    @property
    def unlisted(self) -> int:
        """The term of a value that is not listed."""
        return len(self.levels) if self.rare and self.rare_names is None else NEUTRAL

    def reference_term(self, penalised: bool) -> int:
        """The user's choice; else the commonest level, or with no penalty, the first, as in R."""
        if self.reference is not None:
            return self.levels.index(self.reference)
        return int(np.argmax(self.shares[: len(self.levels)])) if penalised and self.levels else 0

    @cached_property
    def _find(self) -> Callable[[str], int | None]:
        keys = [level_key(level, self.match_case) for level in self.levels]
        if self.match_loosely:
            find = matched([without_full_stop(key, self.match_case) for key in keys])
            return lambda key: find(without_full_stop(key, self.match_case))
        pooled = {level_key(level, self.match_case): len(keys) for level in self.rare_names or []}
        return (pooled | {key: term for term, key in enumerate(keys)}).get

    @cached_property
    def _terms_by_spelling(self) -> dict[str, int]:
        """By key. Training merges some spellings that `_find` does not, such as y and yes."""
        terms = {level: term for term, level in enumerate(self.levels)}
        pairs = ((text, level) for text, level in self.spellings.items() if level)
        return {level_key(text, self.match_case): terms[level] for text, level in pairs}

    def lookup(self, levels: tuple[str, ...], marks: list[str]) -> np.ndarray:
        """The term of each of these levels, and last, that of a missing value."""
        known, terms = vars(self).get("_last_lookup", (None, None))
        if levels is known:  # stored batches share their levels
            return terms
        blank = len(self.shares) - 1 if self.missing else self.unlisted
        found, blanks = [], missing_keys(marks, True)
        for key in (level_key(level, self.match_case) for level in levels):
            if (term := self._terms_by_spelling.get(key)) is None and (
                term := self._find(key)
            ) is None:
                term = blank if key.casefold() in blanks else self.unlisted
            found.append(term)
        vars(self)["_last_lookup"] = levels, (terms := np.array([*found, blank], np.int32))
        return terms


def _is_in_interval(text: str, interval: Interval | None) -> bool:
    if interval is None or not re.fullmatch(NUMBER_PATTERN, text.lower()):
        return False
    return interval.low <= float(text) <= interval.high


def _reference(feature: Feature, levels: list[str], min_count: int) -> str | None:
    if feature.reference is None:
        return None
    for level in levels:
        if level_key(level, feature.match_case) == level_key(feature.reference, feature.match_case):
            return level
    raise GdlibError(
        f"The reference of {quoted(feature.name)} is {quoted(feature.reference)}, but its levels "
        f"with {min_count} training rows or more are {listed(levels)}."
        + suggestion(feature.reference, levels)
    )
