"""Fit one model to a split table. This is the only step that imports torch."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from gdlib import steps
from gdlib.console import log, metrics_in_words, quoted
from gdlib.core.data.rows import ALONE, Ranks
from gdlib.core.devices import within_gpu_memory
from gdlib.errors import GdlibError
from gdlib.model.migration import FORMAT
from gdlib.model.model import Model
from gdlib.model.profile import profile_of
from gdlib.params import ModelParams
from gdlib.steps import constraints
from gdlib.steps.evaluate import metrics_of
from gdlib.steps.job import Fit, Job
from gdlib.steps.linear_fit import LinearFit
from gdlib.steps.monotone_check import describe_violations
from gdlib.steps.out_of_time import build_out_of_time_job
from gdlib.steps.record import (
    Stage,
    Training,
    rows_that_scikit_learn_can_hold,
    sample_of_rows,
)
from gdlib.tables.readers.source import key_of
from gdlib.tables.store import SplitTable
from gdlib.terms.encoding import Encoding

_NOT_CHOSEN = "not among the best `max_columns`"
_LAMBDA_OF_A_SAMPLE = 1e-3  # in place of 0: a sample may be separable where the whole table is not


@within_gpu_memory()
def train(
    table: SplitTable, encoding: Encoding, params: ModelParams, memory: int, ranks: Ranks = ALONE
) -> tuple[Model, Training]:
    job = Job(table, encoding.dropping(params.drop), params, memory, ranks)
    model, record = _trained(job)
    record.notices += describe_violations(job, model)
    _score_out_of_time(job, model, record)
    if params.refit and table.info.test_rows:
        model, record = _refitted(job, model, record)
    for notice in [] if ranks.index else record.notices:
        log.warning(notice)
    model.profile = profile_of(model, record.fitted_rows(table))
    return model, record


def _score_out_of_time(job: Job, model: Model, record: Training) -> None:
    try:
        if (found := build_out_of_time_job(job, model)) is None:
            return
        name, earlier_job = found
        metrics = metrics_of(_trained(earlier_job)[0], earlier_job.table)
    except GdlibError as error:  # the earlier rows alone may not support these settings
        record.notices.append(f"The rows are sorted by time, but no score out of time: {error}")
        return
    model.metrics = {f"{key}_out_of_time": value for key, value in metrics.items()}
    record.notices.append(
        f"The rows are sorted by {quoted(name)}, which matters, but the split is random, so the "
        f"test rows are no forecast. Refitted on the earlier training rows, the model scores "
        f"{metrics_in_words(metrics)} on the latest fifth. To predict later rows, set `time` to "
        f"{quoted(name)}."
    )


def _refitted(job: Job, first: Model, found: Training) -> tuple[Model, Training]:
    """On all rows, with the effects, lambda, threshold and `max_columns` of the first fit."""
    scores, table, params = metrics_of(first, job.table), job.table.whole(), job.params
    encoding = Encoding.learn(table).dropping(params.drop)
    if found.selection:
        encoding = encoding.only(first.encoding.columns, _NOT_CHOSEN)
    chosen: dict[str, object] = {
        "lambda_": first.penalty,
        "threshold": first.threshold or 0.5,
        "max_columns": None,
    }
    chosen["effects"] = first.effects if params.effects == "auto" else params.effects
    kept_keys = set(map(key_of, encoding.columns))
    chosen["monotone"] = {n: way for n, way in params.monotone.items() if key_of(n) in kept_keys}
    job = replace(job, table=table, encoding=encoding, params=params.model_copy(update=chosen))
    model, record = _trained(job)
    model.metrics = first.metrics = scores | first.metrics | {"scores_of": "the fit before refit"}
    kept = {
        key: getattr(found, key)
        for key in ("validation", "cv_loss", "stages", "selection", "notices")
    }
    return model, record.model_copy(update=kept | {"before_refit": first})


def _trained(job: Job) -> tuple[Model, Training]:
    table, params, ranks = job.table, job.params, job.ranks
    if params.threshold != 0.5 and job.loss.classes != 2:
        raise GdlibError("`threshold` is for a logistic model of two classes.")
    if job.loss.is_exponential and not job.totals[0]:
        raise GdlibError(f"Every training row's {quoted(table.info.target)} is 0.")
    is_plain = params.effects == "linear" and not params.pairs  # which then needs no Numba
    constraints.check(job.encoding, params, table.info, job.loss.classes)
    selection = None
    if len(job.encoding.columns) > (params.max_columns or math.inf):
        with_curves = not is_plain and not steps.effects.why_only_lines(job)
        selection = ranks.from_first(partial(steps.max_columns.choose, job, with_curves))
        kept = selection.order[: selection.kept]
        job = replace(job, encoding=job.encoding.only(kept, _NOT_CHOSEN))
    stages: dict[str, np.ndarray] = {}
    if is_plain or not steps.effects.is_to_search(job):
        fit = LinearFit(job).fit()
    else:
        fit, stages = _best_effects(job)
    record = _record(job, fit, stages)
    record.selection = selection
    if selection and record.cv_loss is not None:
        record.cv_loss += max(selection.optimism, 0)
    model = _model(job, fit)
    steps.robust_errors.adjust_standard_errors(job, model)
    return model, record


def _best_effects(job: Job) -> tuple[Fit, dict[str, np.ndarray]]:
    """Also each stage's scores in the folds, all on the search's rows."""
    if job.params.unpenalised and not job.loss.is_quadratic:
        LinearFit(job).fit()  # it can prove that such a column separates; a basis would hide that
    searched, lines = job.ranks.from_first(partial(steps.effects.search, job)), None
    stages = {name: found.trial.losses for name, found in searched.stages.items()}
    chosen = list(stages)[-1]
    if not job.table.info.fold_problem:
        lines = LinearFit(job)
        losses = lines.tuner.scores_on(lines.choice[0], searched.rows)
        stages = {"guessing": searched.guessing, "linear": losses} | stages
    if job.params.effects == "auto" and not job.params.pairs:
        names = list(stages)[1:] if steps.effects.may_be_linear(job) else list(searched.stages)
        best = min(
            map(stages.__getitem__, names), key=lambda own: np.nan_to_num(own.mean(), nan=np.inf)
        )
        chosen = next(n for n in names if not steps.effects.is_measurably_worse(stages[n], best))
    if lines is not None and chosen == "linear":
        return lines.fit(), stages
    del lines  # and its rows
    return steps.additive_fit.fit(job, searched, chosen), stages


def _model(job: Job, fit: Fit) -> Model:
    info, threshold = job.table.info, job.params.threshold
    is_binary = job.loss.classes == 2
    if isinstance(threshold, str):
        threshold = fit.threshold_for(threshold)
    fields = {
        "format": FORMAT,
        "family": job.family.name,
        "power": job.family.power,
        "l1_ratio": job.params.l1_ratio,
        "target": info.target,
        "labels": job.labels,
        "positive": job.labels[1] if job.labels and is_binary else None,
        "reference_label": info.reference_label if job.labels else None,
        "class_weight": "balanced" if info.class_factors else None,
        "threshold": threshold if is_binary else None,
        "lambda": fit.lambda_,
        "fit_intercept": job.params.intercept,
        "target_cells": info.target_cells,
        "relabel": info.relabel,
        "weight": info.weight,
        "weight_type": info.weight_type,
        "is_binomial": info.is_binomial,
        "units": info.units,
    }
    return Model.model_validate(fields | fit.fields)


def _record(job: Job, fit: Fit, stages: dict[str, np.ndarray]) -> Training:
    info, solution = job.table.info, fit.solution
    unit = job.family.scale(info.train_weight)
    record = Training(
        solver=job.params.solver,
        status=solution.status,
        passes=solution.passes,
        gradient=solution.gradient,
        objective=unit * solution.objective,
        history=[unit * value for value in solution.history],
        track=None if solution.track is None else solution.track.tolist(),
        validation=fit.validation,
        cv_loss=fit.cv_loss,
        stages={
            n: Stage.of(own) for n, own in stages.items() if own.size and np.isfinite(own).all()
        },
        basis=fit.basis,
    )
    # Verify imports no torch, so the fit that it needs of a huge table's sample is made here.
    count = rows_that_scikit_learn_can_hold(info, job.encoding, job.memory, fit.basis)
    if count < info.train_rows:
        record.sample_rows, record.sample_lambda = count, fit.lambda_ or _LAMBDA_OF_A_SAMPLE
        sample = sample_of_rows(job.table, count)
        record.sample_coefficients = fit.on_sample(sample, record.sample_lambda).tolist()
    return record
