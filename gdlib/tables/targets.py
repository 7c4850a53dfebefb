"""The target column: what kind of task it sets, its labels, and which of them is positive."""

import numpy as np
import pyarrow as pa

from gdlib.console import listed, quoted, suggestion
from gdlib.errors import GdlibError
from gdlib.params import ColumnParams, DatasetParams
from gdlib.tables import guesses
from gdlib.tables.cells import arrow, as_text, is_text
from gdlib.tables.levels import (
    MISSING,
    LevelBook,
    as_number,
    level_key,
    matched,
    natural_order,
    spelling,
)
from gdlib.tables.reading import Quantity, Reading
from gdlib.tables.survey import Survey

MAX_CLASSES = 1000
_YES = ("true", "yes", "y", "t", "positive", "pos", "ja", "oui", "si", "sí", "present", "success")
_NO = ("false", "no", "n", "f", "negative", "neg", "nein", "non", "absent", "none")


def quantity_of_target(survey: Survey, task: str, own: ColumnParams) -> Quantity | None:
    """What the target's cells are read as; None for labels, which are read as text."""
    kind = guesses.content(survey)
    if kind == "date" and task == "auto":
        raise GdlibError(
            f"The target {quoted(survey.name)} holds dates. Set `task` if that is meant."
        )
    if task == "regression":
        return "number" if kind == "category" else kind
    is_labels = own.type == "category" or (task == "classification" and survey.words)
    return None if is_labels or kind in ("category", "date") else kind


class Target:
    """Reads the target's cells as values, or as positions in `labels`; NaN where missing."""

    def __init__(
        self,
        survey: Survey,
        quantity: Quantity | None,
        reading: Reading | None,
        task: str,
        params: DatasetParams,
        own: ColumnParams,
    ) -> None:
        self.name, self._marks, self._survey = survey.name, params.missing, survey
        self._quantity, self._reading = quantity, reading
        self._two: dict[float, str] = {}  # two numbers that are classes, each with its first text
        self.is_text = False
        found = survey.extremes(reading.decimal).keys() - reading.missing_codes if reading else ()
        if task != "regression" and quantity == "number" and 1 <= len(found) <= 2:
            self._two = dict.fromkeys(sorted(found), "")
        self.has_labels = bool(self._two) or quantity is None or task == "classification"
        # With a weight as the number of trials, fractions are the observed rates of success.
        self.is_proportion = bool(
            task == "classification"
            and params.weight
            and found
            and 0 <= min(found) <= max(found) <= 1
            and set(found) - {0, 1}
        )
        texts = survey.texts[:MAX_CLASSES].to_pylist()
        self._book = LevelBook.of(texts, params.missing, own)

    def read(self, column: pa.Array) -> np.ndarray:
        kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
        self.is_text = is_text(pa.nulls(0, kind))
        if self.has_labels and not (self._two or self.is_proportion):
            codes = self._book.codes(column)
            if len(self._book) > MAX_CLASSES:
                raise GdlibError(
                    f"The target {quoted(self.name)} has over {MAX_CLASSES:,} different labels, "
                    f"such as {listed(self._book.levels(), 3)}; that is the limit for classes."
                )
            return np.where(codes == MISSING, np.nan, codes)
        assert self._quantity is not None
        assert self._reading is not None
        values = self._reading.read(self._quantity, column, self._marks)
        if self.is_proportion or not self._two:
            return values
        for value, text in self._two.items():
            if not text and (equal := values == value).any():
                self._two[value] = as_text(column.slice(equal.argmax(), 1))[0].as_py().strip()
        return np.where(np.isnan(values), np.nan, values > min(self._two))

    def texts(self) -> list[str]:
        """The labels so far, as they were written."""
        if self.is_proportion:
            return ["0", "1"]
        return list(self._two.values()) or self._book.texts()

    def merged(self) -> tuple[str, str] | None:
        return self._book.merged()

    def labels(self) -> list[str]:
        if self._two and not self.is_proportion and not self._survey.has_leading_zeros:
            return list(as_text(arrow(np.array(list(self._two)) + 0.0)).to_pylist())
        return list(map(spelling, self.texts()))


def reference_label(counts: dict[str, float], own: ColumnParams) -> str | None:
    if own.reference is None:
        return max(counts, key=counts.__getitem__) if len(counts) > 2 else None
    if len(counts) <= 2:
        raise GdlibError("A target's `reference` is for three classes or more. See `positive`.")
    for label in counts:
        if level_key(label, own.match_case) == level_key(own.reference, own.match_case):
            return label
    raise GdlibError(
        f"reference is {quoted(own.reference)}, but the labels are {listed(list(counts))}."
    )


def ordered_labels(counts: dict[str, float], params: DatasetParams) -> list[str]:
    """In natural order, except that of two labels the positive one comes second."""
    labels = sorted(counts, key=natural_order)
    if len(labels) < 2:
        raise GdlibError(
            f"The target {quoted(params.target)} is {listed(labels)} in every training row, "
            "so there is nothing to learn."
        )
    if len(labels) > 2:
        if params.positive is not None:
            raise GdlibError(f"`positive` is for two classes, but the labels are {listed(labels)}.")
        return labels
    positive = _positive(labels, counts, params.positive)
    return sorted(labels, key=lambda label: label == positive)


def _positive(labels: list[str], counts: dict[str, float], chosen: str | None) -> str:
    """The user's choice; else the one that means yes, the larger number, or the rarer."""
    if chosen is not None:
        if chosen in labels:
            return chosen
        if (found := matched(list(map(level_key, labels)))(level_key(chosen))) is not None:
            return labels[found]
        raise GdlibError(
            f"positive is {quoted(chosen)}, but the labels are {listed(labels)}."
            + suggestion(chosen, labels)
        )
    return _find_positive_by_name(labels) or min(reversed(labels), key=counts.__getitem__)


def _find_positive_by_name(labels: list[str]) -> str | None:
    if all(as_number(label) is not None for label in labels):
        return labels[1]
    if sorted(map(level_key, labels)) == ["f", "m"]:  # not "false"
        return None

    def score_affirmation(label: str) -> int:
        first_word = level_key(label).replace("_", " ").replace("-", " ").partition(" ")[0]
        return (first_word in _YES) - (first_word in (*_NO, "not"))

    scores = list(map(score_affirmation, labels))
    return None if scores[0] == scores[1] else labels[scores[1] > scores[0]]


def is_positive_by_count(labels: list[str] | None, params: DatasetParams) -> bool:
    """Whether the positive label of two is merely the rarer, so that other rows could swap it."""
    if labels is None or len(labels) != 2 or params.positive is not None:
        return False
    return _find_positive_by_name(labels) is None
