"""One model's part of the report. It is drawn on its own, so that other models do not redraw it."""

from typing import Any

import numpy as np
import pandas as pd

from gdlib.model.measures import Scored, bootstrap_intervals, measures
from gdlib.model.model import Model
from gdlib.model.summary import INTERCEPT, by_importance
from gdlib.report.drawing import ROUNDING_ERROR, as_svg
from gdlib.report.effect_charts import effect_charts
from gdlib.report.fit_charts import fit_charts
from gdlib.report.page import Measure, Section, render
from gdlib.report.plane_charts import plane_charts
from gdlib.report.score_charts import score_charts
from gdlib.report.selection_charts import selection_charts
from gdlib.steps.evaluate import scored
from gdlib.steps.guessing import guessed_scores, worse_than_guessing
from gdlib.steps.notices import notices
from gdlib.steps.record import Training
from gdlib.tables.store import SplitTable

MOST_TABLE_ROWS = 2500


def model_section(
    name: str,
    model: Model,
    record: Training,
    table: SplitTable,
    checks: dict[str, Any] | None,
) -> Section:
    """`checks` is what verify recorded."""
    tested, fitted = record.tested(model), record.fitted_rows(table)
    coefficients, optimum = _clear_rounding_errors(model.summary()), None
    if checks and isinstance(checks.get("gap"), float):
        optimum = record.objective / (1 + checks["gap"])
    effects = list(effect_charts(model, record, fitted)) if record.stages or record.basis else []
    if record.selection:
        effects[1:1] = selection_charts(model, record.selection, table.info.folds)
    charts = [
        *fit_charts(model, record, coefficients, optimum),
        *plane_charts(model, record, fitted),
    ]
    found, warning = [], None
    if table.info.test_rows:
        rows = scored(tested, table, "test")
        warning = worse_than_guessing(tested, table)
        charts += score_charts(tested, rows, table)
        intervals, guess = bootstrap_intervals(tested, rows), _guessing(tested, table, rows)
        found = [
            Measure(
                key=key,
                value=_finite(value),
                interval=intervals[key].tolist() if key in intervals else None,
                guess=_finite(guess[key]),
            )
            for key, value in measures(tested, rows, in_full=True).items()
        ]
    shown = by_importance(coefficients)[:MOST_TABLE_ROWS]
    html = render(
        "section.html",
        name=name,
        model=model,
        info=table.info,
        metrics=model.metrics,
        notices=notices(table, model.encoding) + record.notices,
        effects=[(chart, as_svg(chart, f"{name}-{n}")) for n, chart in enumerate(effects)],
        charts=[(chart, as_svg(chart, f"{name}{n}")) for n, chart in enumerate(charts)],
        columns=list(shown.columns),
        rows=shown.itertuples(name=None),
        hidden_rows=len(coefficients) - len(shown),
    )
    return Section(
        name=name,
        family=model.family,
        effects=model.effects,
        target=model.target,
        lambda_=model.penalty,
        tuned=record.validation is not None,
        solver=record.solver,
        is_refitted=tested is not model,
        measures=found,
        warning=warning,
        checks=checks,
        html=html,
    )


def _finite(value: Any) -> float | None:
    return float(value) if np.isfinite(value) else None


def _clear_rounding_errors(table: pd.DataFrame) -> pd.DataFrame:
    """Sets a term to 0 if its importance is only the rounding error of the largest."""
    is_zero = table["importance"] < ROUNDING_ERROR * table["importance"].max()
    is_zero &= table.index != INTERCEPT
    for name in table.columns.intersection(["coefficient", "standardized", "importance"]):
        table[name] = table[name].mask(is_zero & table[name].notna(), 0.0)
    return table


def _guessing(model: Model, table: SplitTable, rows: Scored) -> dict[str, np.ndarray]:
    return measures(model, rows.guessing(guessed_scores(model, table)), in_full=True)
