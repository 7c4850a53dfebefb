"""Score a saved model on the test rows."""

from typing import Any

import numpy as np

from gdlib.console import log
from gdlib.model.measures import Scored, measures
from gdlib.model.model import Model
from gdlib.model.surprises import Surprises
from gdlib.steps.guessing import worse_than_guessing
from gdlib.tables.duplicates import duplicated_in_training
from gdlib.tables.store import Part, SplitTable

UNDEFINED = "undefined"


def scored(model: Model, table: SplitTable, part: Part) -> Scored:
    as_classes, row = model.labels is not None, 0
    count = table.info.train_rows if part == "train" else table.info.test_rows
    scores = table.empty((count, model.weights.shape[1]), float)
    y, weights = table.empty(count, np.int64 if as_classes else float), table.empty(count, float)
    offsets = table.empty(count, float) if model.encoding.exposure else None
    units = table.empty(count, np.int64) if table.info.units else None
    for batch in table.batches(part):
        span = slice(row, row := row + len(batch))
        scores[span] = model.scores(batch.columns, len(batch))
        y[span], weights[span] = table.targets(batch, as_classes), batch.counts
        if offsets is not None:
            offsets[span] = model.encoding.offsets(batch.columns)
        if units is not None:
            units[span] = batch.units
    has_frequencies = table.info.weight_type == "frequency"
    return Scored(scores, y, weights, table.empty, offsets, units, has_frequencies)


def metrics_of(model: Model, table: SplitTable) -> dict[str, Any]:
    if not table.info.test_rows:
        return {"test_rows": 0}
    rows = scored(model, table, "test")
    found: dict[str, Any] = measures(model, rows)
    if table.info.has_test_file:  # a split of one file keeps duplicates on one side
        names = [feature.name for feature in table.info.features]
        if count := int(duplicated_in_training(table, names).sum()):
            found["duplicates"] = count
    return {key: rounded(value) for key, value in found.items()}


def warn_of_test_rows(model: Model, table: SplitTable) -> None:
    surprises = Surprises(model.encoding)
    for batch in table.batches("test"):
        surprises.add(batch.columns, len(batch))
    surprises.report(stop=False)
    if warning := worse_than_guessing(model, table):
        log.warning(warning)
    if count := model.metrics.get("duplicates"):
        total = table.info.test_rows
        log.warning("%s of %s test rows duplicate a training row.", f"{count:,}", f"{total:,}")


def rounded(value: float) -> float | str:
    """Past ten digits, machines differ."""
    if not np.isfinite(value):
        return UNDEFINED
    return value if isinstance(value, int) else float(f"{value:.10g}")
