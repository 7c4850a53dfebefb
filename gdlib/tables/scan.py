"""The first read of a table, which surveys its columns. Later reads replay it where they can."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import pyarrow as pa

from gdlib.console import listed, progress, quoted
from gdlib.errors import GdlibError
from gdlib.params import DatasetParams
from gdlib.tables import guesses, totals
from gdlib.tables.cells import arrow, distinct, is_text, strings
from gdlib.tables.levels import level_key
from gdlib.tables.readers.source import Source, marking_the_last
from gdlib.tables.reading import Reading, each_column
from gdlib.tables.survey import Survey


class Scan:
    """Up to `room` bytes of the table stay in memory. Columns in `as_text` keep their spelling."""

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        as_text: Collection[str],
        params: DatasetParams,
        room: int,
    ) -> None:
        self.source, self._params = source, params
        source.check_columns(names)
        for name in filter(None, [params.target, params.weight, params.exposure]):
            _check_role_is_unique(source, source.find(name) or name, names)
        self.surveys = new_surveys(source, names, params.missing)
        self._numbers = {
            name
            for name in names
            if not (name in as_text or guesses.is_named_as_code(name) or params.decimal == ",")
        }
        self._kept: list[pa.RecordBatch] | None = []
        self._types: dict[str, set[pa.DataType]] = {name: set() for name in names}
        self.rows = 0
        batches = progress(self._from_source(names, self._numbers), "Surveying", "batches")
        for batch, is_last in marking_the_last(batches):
            if is_last and params.summary_rows != "keep":
                surveys = filter(None, map(self.surveys.get, source.names[: totals.LABEL_COLUMNS]))
                levels = (level_key(word) for survey in surveys for word in survey.words)
                totals.refuse_labelled_end(source, batch, self.rows, levels)
            kept = each_column(source, batch.select(names), self.rows, self._surveyed_column)
            columns = [kept.get(name, batch[name]) for name in batch.schema.names]
            batch = pa.record_batch(columns, batch.schema.names)
            self.rows, room = self.rows + len(batch), room - batch.get_total_buffer_size()
            if room < 0:
                self._kept = None
            elif self._kept is not None:
                self._kept.append(batch)
        if not self.rows:
            raise GdlibError(f"{source.label} has a header but no rows.")
        source.notices.extend(_describe_status_flags(self.surveys.values()))

    def _surveyed_column(self, name: str, column: pa.Array) -> pa.Array:
        """What to keep of it. Parsing numbers is most of the work, so it is done only once."""
        survey = self.surveys[name]
        values = survey.add(column)
        if values is not None and is_text(column) and survey.votes["."] and name in self._numbers:
            column = arrow(values)
        self._types[name].add(column.type)
        return column

    def _from_source(
        self, names: Sequence[str], numbers: Collection[str]
    ) -> Iterator[pa.RecordBatch]:
        target = self.source.find(self._params.target)
        for batch in self.source.batches(with_labels(self.source, names), numbers):
            if self._params.relabel and target and target in names:
                with self.source.naming_the_cell(target):
                    column = _relabelled(batch[target], self._params.relabel)
                batch = batch.set_column(batch.schema.get_field_index(target), target, column)
            yield batch

    def batches(
        self, names: Sequence[str], readings: Mapping[str, Reading], is_final: bool = False
    ) -> Iterator[pa.RecordBatch]:
        """These columns again. Those with no reading are levels, and so need their text."""
        plain = {name for name in self._numbers.intersection(names) if name in readings}
        pointed = {name for name in plain if readings[name].decimal == "."}
        lossy = (
            name
            for name in self._numbers.intersection(names) - pointed
            if pa.float64() in self._types[name]
            or (pa.int64() in self._types[name] and name not in plain)
        )
        if self._kept is None or any(lossy):
            self._kept = None if is_final else self._kept
            yield from self._from_source(names, pointed)
        elif is_final:
            while self._kept:
                yield self._kept.pop(0)
        else:
            yield from self._kept


def new_surveys(source: Source, names: Iterable[str], marks: Collection[str]) -> dict[str, Survey]:
    surveys = {name: Survey(name, marks, guesses.could_be_id(name)) for name in names}
    for name, survey in surveys.items():
        survey.stated_type = source.types.get(name)
        survey.is_beside_table = name in source.side_columns
    return surveys


def _check_role_is_unique(source: Source, name: str, used_names: Collection[str]) -> None:
    """Reject a repeat of the target's or weight's name, which would otherwise be a feature."""
    if repeats := [repeat for repeat in source.list_repeats(name) if repeat in used_names]:
        raise GdlibError(
            f"{source.label} has more than one column named {quoted(name)}. To use the first, set "
            f"`drop` to {listed(repeats)}."
        )


def _describe_status_flags(surveys: Iterable[Survey]) -> list[str]:
    flagged = [survey for survey in surveys if survey.flagged]
    flagged = [survey for survey in flagged if guesses.content(survey) == "number"]
    if not flagged:
        return []
    names, example = [survey.name for survey in flagged], next(iter(flagged[0].flagged))
    return [f"In {listed(names)}, status flags after numbers are ignored, as in {quoted(example)}."]


def with_labels(source: Source, names: Sequence[str]) -> list[str]:
    """These columns, and those in which a row of totals would have its label."""
    return list(dict.fromkeys([*names, *source.names[: totals.LABEL_COLUMNS]]))


def _relabelled(column: pa.Array, changes: dict[str, str]) -> pa.Array:
    new, cells = {level_key(old): text for old, text in changes.items()}, distinct(column)
    texts = (new.get(level_key(text), text) for text in cells.texts.to_pylist())
    return strings(texts).take(arrow(cells.index))
