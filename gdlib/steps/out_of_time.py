"""Scores a model on later rows, where a random split of a time series would hide its real error."""

from dataclasses import replace

import numpy as np

from gdlib.model.contributions import contributions, rows_at_a_time
from gdlib.model.model import Model
from gdlib.steps.job import Job
from gdlib.tables.store import chosen_rows
from gdlib.tables.subjects import is_period_name
from gdlib.terms.encoding import Encoding

_MAX_ROWS, _MIN_ROWS, _MAX_CONTRIBUTION_ROWS = 50_000, 50, 5000
_MIN_PERIODS = 5
_MIN_SORTED_FRACTION = 0.8  # of the steps between different times that go in one direction
_MIN_VARIANCE_FRACTION = 0.01  # of the scores, that the time column explains
_LATEST_FRACTION = 0.2


def build_out_of_time_job(job: Job, model: Model) -> tuple[str, Job] | None:
    """The time column, and the job of refitting `model` on all but the latest training rows.

    None unless the rows are sorted by a time column that matters, and the split ignores it.
    """
    table, info = job.table, job.table.info
    names = [
        number.name
        for number in model.encoding.numbers
        if number.type == "date" or (number.type == "number" and is_period_name(number.name))
    ]
    if not names or info.split in ("time", "group") or info.has_test_file or not info.test_rows:
        return None
    rows = chosen_rows(info.train_rows, _MAX_ROWS)
    batch = table.gathered("train", rows)
    for name in names if len(rows) >= _MIN_ROWS else ():
        times = model.encoding.get_number(name).get_measurements(batch.columns)
        if not (_is_sorted(times) and _has_effect(job, model, name)):
            continue
        first_tested = np.nanquantile(times, 1 - _LATEST_FRACTION, method="higher")
        is_earlier = times < first_tested
        class_count = len(np.unique(batch.y[is_earlier]))
        if is_earlier.sum() < _MIN_ROWS / 2 or class_count < len(info.labels or [0, 1]):
            continue
        earlier = table.resplit(rows[is_earlier], rows[times >= first_tested])
        params = job.params.model_copy(
            update={
                "effects": model.effects,
                "lambda_": model.penalty,
                "threshold": model.threshold or 0.5,
                "max_columns": None,
            }
        )
        encoding = Encoding.learn(earlier).only(model.encoding.columns)
        return name, replace(job, table=earlier, encoding=encoding, params=params)
    return None


def _is_sorted(times: np.ndarray) -> bool:
    steps = np.diff(times[~np.isnan(times)])
    steps = steps[steps != 0]
    if len(steps) < _MIN_PERIODS - 1:
        return False
    return bool(max((steps > 0).mean(), (steps < 0).mean()) >= _MIN_SORTED_FRACTION)


def _has_effect(job: Job, model: Model, name: str) -> bool:
    batch = job.table.sample("train", min(rows_at_a_time(model), _MAX_CONTRIBUTION_ROWS))
    values = contributions(model, batch.columns, len(batch))
    variance = values[model.encoding.columns.index(name)].var(0).sum()
    return bool(variance > _MIN_VARIANCE_FRACTION * values.sum(0).var(0).sum())
