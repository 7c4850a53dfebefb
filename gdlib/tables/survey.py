"""Evidence about a column, gathered from all of its cells. `guesses` draws the conclusions."""

from collections import Counter
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdlib.tables import dates, numbers, times
from gdlib.tables.cells import (
    STATUS_FLAG,
    Distinct,
    arrow,
    distinct,
    flags,
    is_text,
    matches,
    strings,
)
from gdlib.tables.levels import MAX_LEVELS
from gdlib.tables.time_zones import find_time_zones

ENDS = 7  # how many of the lowest and of the highest values are counted
_TEXT_BYTES = 1 << 25  # distinct texts are counted up to here
_UNMERGED_BATCHES = 16
_MOST_WORDS = 1000
_NO_TEXTS = strings([])
_WITH_UNIT = r"[+-]?[\d.,]*\d ?[\pL°/²³]{1,8}\.?"
_MASKED = r"\d+x{2,}"  # a code with its last digits hidden


class Extremes:
    """The lowest and the highest distinct values, and how often each occurs."""

    def __init__(self) -> None:
        self.counts: dict[float, int] = {}  # in rising order

    def add(self, values: np.ndarray, counts: np.ndarray | None = None) -> None:
        """With `counts`, the values are counted that many times each."""
        known = list(self.counts)
        if len(known) == 2 * ENDS:
            outer = np.flatnonzero((values <= known[ENDS - 1]) | (values >= known[ENDS]))
            values, counts = values[outer], None if counts is None else counts[outer]
        if counts is None:
            values, counts = np.unique(values, return_counts=True)
        else:
            values, position = np.unique(values, return_inverse=True)
            counts = np.bincount(position, counts).astype(int)
        found: dict[float, int] = {}
        for end in (slice(ENDS), slice(-ENDS, None)):
            found.update(zip(values[end].tolist(), counts[end].tolist(), strict=True))
        for value, count in self.counts.items():
            found[value] = found.get(value, 0) + count
        pairs = sorted(found.items())
        self.counts = dict(pairs[:ENDS] + pairs[-ENDS:])


class Survey:
    def __init__(self, name: str, marks: Collection[str], counts_kinds: bool = False) -> None:
        """With `counts_kinds`, distinct whole numbers are remembered, as distinct texts are."""
        self.name, self._marks, self._counts_kinds = name, marks, counts_kinds
        self.stated_type: str | None = None  # by the file itself
        self.is_beside_table = False  # whether the layout sets it apart, as a legend is
        self._types: set[pa.DataType] = set()
        # How many cells there are of each sort.
        self.rows = self.filled = self.numbers = self.dates = self.times = self.with_unit = 0
        self.spaces = 0
        self.words: Counter[str] = Counter()  # the first texts that are not numbers
        self.flagged: Counter[str] = Counter()  # the first numbers with a status flag: `2.0 e`
        self.signs: Counter[str] = Counter()  # of the numbers
        # Cells that can be read in only one way: "." or ",", "day" or "month".
        self.votes: Counter[str] = Counter()
        self.are_compact_dates = True  # whether every number is a date such as 20240131
        self.are_whole = True
        self.has_commas = self.has_two_way_dates = self.has_leading_zeros = False
        self.has_durations = False  # such as 1 day, 10:00:00
        self.has_padded_two_way = False  # such as 1.200, or 1,200
        self.largest_unmarked = 0.0  # of the whole numbers below 1000
        self.short_dates: set[dates.ShortDate] = set()
        self.time_zones: set[str] = set()
        self.counts_from: float | None = None  # the first value, while each next is one more
        # Of plain numbers, and of the others as read with each decimal mark.
        self._extremes = {"": Extremes(), ".": Extremes(), ",": Extremes()}
        self._texts, self._unmerged = _NO_TEXTS, list[pa.Array]()
        self.seen_cells = 0  # how many cells `texts` covers

    def add(self, column: pa.Array) -> np.ndarray | None:
        """Returns the cells' values if they are all plain numbers, read with a decimal point."""
        values, filled = None, len(column) - column.null_count
        self._types.add(column.type)
        if pa.types.is_dictionary(column.type):
            self.stated_type = "category"
        if pa.types.is_duration(column.type):
            self.stated_type, self.filled = "time", self.filled + filled
        elif dates.is_temporal(column):
            self.filled = self.dates = self.filled + filled
            self.time_zones |= find_time_zones(column)
        elif not self.words and (values := numbers.plain_numbers(column)) is not None:
            self._add_plain(column, values)
        else:
            self.counts_from = None
            self._add_texts(distinct(column))
        self.rows += len(column)
        return values

    def _add_plain(self, column: pa.Array, values: np.ndarray) -> None:
        if (blank := np.isnan(values)).any():
            column, values = column.filter(arrow(~blank)), values[~blank]
        if not len(values):
            return
        if not self.filled and values[0] in (0, 1):
            self.counts_from = values[0]
        if self.counts_from is not None:
            expected = self.counts_from + self.filled + np.arange(len(values))
            self.counts_from = self.counts_from if (values == expected).all() else None
        self.filled += len(values)
        self.numbers += len(values)
        self._extremes[""].add(values)
        self.are_compact_dates = (
            self.are_compact_dates and values.min() > 1e7 and dates.are_compact(column)
        )
        self.are_whole = self.are_whole and bool((values == np.floor(values)).all())
        if self._counts_kinds and self.are_whole:
            self._remember(distinct(column).texts, len(values))
        if self.votes["."]:
            return
        if is_text(column):
            texts = distinct(column).texts
            pointed = flags(pc.match_substring(texts, "."))
            self.votes["."] += int((pointed & ~matches(texts, numbers.TWO_WAY)).sum())
            self._add_forms(texts)
        elif pa.types.is_integer(column.type):
            self.largest_unmarked = values[values < 1000].max(initial=self.largest_unmarked)
        else:
            self.votes["."] += 1

    def _add_forms(self, bare: pa.Array) -> None:
        self.has_leading_zeros |= bool(matches(bare, r"0\d+").any())
        padded = bare.filter(pc.ends_with(bare, "0"))
        self.has_padded_two_way |= bool(matches(padded, numbers.TWO_WAY).any())
        unmarked = bare.filter(arrow(matches(bare, r"\d{1,3}"))).cast(pa.float64())
        self.largest_unmarked = max(self.largest_unmarked, pc.max(unmarked).as_py() or 0)

    def _add_texts(self, cells: Distinct) -> None:
        present = ~cells.are_missing(self._marks)
        texts, counts = cells.texts.filter(arrow(present)), cells.counts[present]
        self.filled += int(counts.sum())
        self._remember(texts, int(counts.sum()))
        numeric = numbers.could_be_numbers(texts)
        if numeric.any():
            numeric[numeric] = self._add_numbers(texts.filter(arrow(numeric)), counts[numeric])
        words, counts = texts.filter(arrow(~numeric)), counts[~numeric]
        self.spaces += int(counts @ np.from_dlpack(pc.count_substring(words, " ")))
        if len(self.words) < _MOST_WORDS:
            first = words[:_MOST_WORDS].to_pylist()
            self.words.update(dict(zip(first, counts.tolist(), strict=False)))
        # Dates, times and measurements have a digit near their start.
        has_digits = matches(words, r"\D{0,24}\d.*")
        if has_digits.any():
            self._add_words_with_digits(words.filter(arrow(has_digits)), counts[has_digits])

    def _add_words_with_digits(self, words: pa.Array, counts: np.ndarray) -> None:
        usual = dates.respelt(words)
        fits = dates.orders(usual)
        is_date = fits["day"] | fits["month"] | fits["year"]
        self.dates += int(counts[is_date].sum())
        self._vote(counts, {"day": fits["day"], "month": fits["month"]})
        found = usual.filter(arrow(is_date))
        self.has_two_way_dates |= bool(matches(found, r"\d\d?[./-]\d\d?[./-].*").any())
        self.short_dates |= dates.short_dates(found)
        self.time_zones |= find_time_zones(found)
        is_other = ~is_date & matches(words, r"[+-]?[\d.,].*")
        words, counts = words.filter(arrow(is_other)), counts[is_other]
        if (is_time := matches(words, times.TIME)).any():
            self.times += int(counts[is_time].sum())
            self.has_durations |= bool(matches(words, times.WITH_DAYS).any())
        is_other = ~is_time & ~matches(words, _MASKED)
        self.with_unit += int(
            counts[is_other][matches(words.filter(arrow(is_other)), _WITH_UNIT)].sum()
        )

    def _add_numbers(self, texts: pa.Array, counts: np.ndarray) -> np.ndarray:
        """Returns which of the texts are numbers."""
        spelt = numbers.spellings(texts)
        readings = {".": spelt.with_point, ",": spelt.with_comma}
        numeric = spelt.with_point | spelt.with_comma
        bare = spelt.bare.filter(arrow(numeric))
        self.numbers += int(counts[numeric].sum())
        self.signs.update(
            {sign: int(counts[has & numeric].sum()) for sign, has in spelt.signs.items()}
        )
        self.are_compact_dates = self.are_compact_dates and dates.are_compact(bare)
        self.are_whole = self.are_whole and bool(matches(bare, r"-?\d+([.,]0+)?").all())
        self.has_commas |= bool(flags(pc.match_substring(bare, ",")).any())
        self._add_flagged(texts.filter(arrow(numeric)), counts[numeric])
        self._vote(counts, readings)
        self._add_forms(bare)
        for mark, fits in readings.items():
            self._extremes[mark].add(spelt.values(mark, fits)[fits], counts[fits])
        return numeric

    def _add_flagged(self, texts: pa.Array, counts: np.ndarray) -> None:
        is_flagged = matches(texts, f".*{STATUS_FLAG}")
        texts, counts = texts.filter(arrow(is_flagged)), counts[is_flagged]
        if len(self.flagged) < _MOST_WORDS:
            first = texts[:_MOST_WORDS].to_pylist()
            self.flagged.update(dict(zip(first, counts.tolist(), strict=False)))
        # A whole column can be estimated or provisional. Any other letter throughout is a unit.
        self.with_unit += int(counts[~matches(texts, ".* [ep]+")].sum())

    def _vote(self, counts: np.ndarray, readings: dict[str, np.ndarray]) -> None:
        (first, fits_first), (second, fits_second) = readings.items()
        self.votes[first] += int(counts[fits_first & ~fits_second].sum())
        self.votes[second] += int(counts[fits_second & ~fits_first].sum())

    def _remember(self, texts: pa.Array, cells: int) -> None:
        is_due = len(self._unmerged) > _UNMERGED_BATCHES or not len(self._texts)
        known = self.texts if is_due else self._texts
        if len(known) <= MAX_LEVELS and known.nbytes < _TEXT_BYTES:
            self._unmerged.append(texts)
            self.seen_cells += cells

    @property
    def texts(self) -> pa.Array:
        """The distinct texts that are not missing."""
        if self._unmerged:
            self._texts = pc.unique(pa.chunked_array([self._texts, *self._unmerged]))
            self._unmerged = []
        return self._texts

    def extremes(self, decimal: str | None = ".") -> dict[float, int]:
        """The `ENDS` lowest and highest numbers, or all if there are no more, with their counts."""
        merged, left_out = Extremes(), numbers.parse_missing_codes(self._marks, self._types)
        for part in (self._extremes[""].counts, self._extremes[decimal or "."].counts):
            if not merged.counts:
                merged.counts = part
            elif part:
                merged.add(np.array(list(part)), np.array(list(part.values())))
        return {value: count for value, count in merged.counts.items() if value not in left_out}

    def winner(self, first: str, second: str) -> str | None:
        """The reading that more of the telling cells need."""
        if not (self.votes[first] or self.votes[second]):
            return None
        return first if self.votes[first] >= self.votes[second] else second
