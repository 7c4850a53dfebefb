"""A model of straight lines and levels: choosing its lambda, and fitting it."""

from contextlib import suppress
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from gdlib.console import listed, log
from gdlib.core.data.rows import Rows
from gdlib.core.fit import Fitter
from gdlib.core.penalties.base import Penalty
from gdlib.core.penalties.elastic_net import simplest
from gdlib.core.solvers.inference import standard_errors
from gdlib.core.solvers.rank import dependent_columns
from gdlib.core.solvers.selection import Curve
from gdlib.core.solvers.solution import Solution
from gdlib.errors import GdlibError, NoOptimumError
from gdlib.model.schema import Uncertainty
from gdlib.steps import constraints
from gdlib.steps.job import SEPARATED_BY_UNPENALISED, Fit, Job, plain, validation_of
from gdlib.steps.record import Validation
from gdlib.steps.tuning import Tuner

_PATH_TERMS = 12
_RARE_SHARE = 0.05  # of the rows; pooling commoner levels than that is no remedy


class LinearFit:
    def __init__(self, job: Job) -> None:
        self._job, self._encoding, self._params = job, job.encoding, job.params
        self._aliased: list[str] = []
        is_free = job.params.lambda_ == 0
        self._rows = self._unpenalised_rows() if is_free else job.rows(self._free(penalised=True))

    @cached_property
    def tuner(self) -> Tuner:
        job = self._job
        return Tuner(job, self._rows, self._penalty(self._params.lambda_ != 0))

    @cached_property
    def choice(self) -> tuple[float, Curve | None]:
        """Lambda, and the validation curve if it was chosen from one."""
        if isinstance(self._params.lambda_, float):
            return self._params.lambda_, None
        spreads = (self._encoding.deviations / self._encoding.scales) ** 2
        return self.tuner.choose(float(np.median(spreads)))

    def _cv_loss(self) -> float | None:
        lambda_, curve = self.choice
        if curve is not None:
            return float(curve.scores[curve.penalties == lambda_][0])
        with suppress(GdlibError):  # a lambda that was given needs no folds, and they may not work
            score = float(self.tuner.score([lambda_]).scores[0])
            return score if np.isfinite(score) else None
        return None

    def fit(self) -> Fit:
        job, params, (lambda_, curve) = self._job, self._params, self.choice
        rows = self._unpenalised_rows() if curve and not lambda_ else self._rows
        rows, folds = rows.without_folds(), None
        fitter = Fitter(rows, job.loss, params.method(job.family.scale), self._penalty(lambda_ > 0))
        if curve and lambda_:  # with no penalty, the rows have fewer terms than the folds had
            fitter = self.tuner.fitter
            folds = self.tuner.fold_coefficients([lambda_])[0] if params.cv == "folds" else None
        try:
            solution = fitter.fit(job.alpha(lambda_, rows), folds)
        except NoOptimumError as error:
            raise NoOptimumError(self._separation(error.growth, lambda_)) from None

        standardized = self._by_term(solution.weights, solution.intercept, lambda_ > 0)
        if params.l1_ratio and lambda_:
            self._encoding = self._encoding.with_references_at_zero(standardized[1:])
        uncertainty = None
        if not lambda_:
            uncertainty = self._standard_errors(rows, solution)
        elif folds is not None:
            each = self._in_original_units(self._by_term(*fitter.restore(folds), penalised=True))
            each = self._encoding.contrasts(each, True, params.intercept)
            uncertainty = Uncertainty(kind="fold deviation", values=plain(each.std(0, ddof=1)))
        original = self._in_original_units(standardized)
        centred = standardized[:1] + (self._encoding.means - self._offsets)[None] @ original[1:]
        intercept, *coefficients = plain(original)
        fields = {
            "intercept": intercept,
            "coefficients": dict(zip(self._encoding.terms, coefficients, strict=True)),
            "aliased": self._aliased,
            "centred_intercept": plain(centred)[0],
            "uncertainty": uncertainty,
            "encoding": self._encoding,
        }
        validation = self._validation(curve) if curve else None
        threshold_for = partial(self._threshold, lambda_)
        return Fit(
            lambda_, solution, fields, self._cv_loss(), validation, threshold_for, self._on_sample
        )

    def _threshold(self, lambda_: float, goal: str) -> float:
        return self.tuner.threshold(lambda_, goal)

    def _on_sample(self, only: np.ndarray, lambda_: float) -> np.ndarray:
        job = self._job
        rows = job.rows(self._free(penalised=True), only).without_folds()
        solution = Fitter(rows, job.loss, penalty=self._penalty(True)).fit(job.alpha(lambda_, rows))
        return self._by_term(solution.weights, solution.intercept, penalised=True)

    def _penalty(self, penalised: bool) -> Penalty:
        factors, signs = constraints.of_terms(self._encoding, self._params)
        if penalised:
            return simplest(factors, self._params.l1_ratio, signs)
        return simplest(signs=signs[self._free(penalised=False)])

    def _free(self, penalised: bool) -> np.ndarray:
        return self._encoding.free_terms(penalised, self._params.intercept, self._aliased)

    def _unpenalised_rows(self) -> Rows:
        """Without the terms that earlier ones determine, as no data could tell their effects."""
        rows = self._job.rows(self._free(penalised=False))
        dependent = dependent_columns(rows.without_folds())
        if not dependent.any():
            return rows
        self._aliased = np.array(self._encoding.terms)[self._free(False)][dependent].tolist()
        if not self._job.ranks.index:
            names = listed(self._aliased, 50)
            log.warning("Left out, as the other terms determine them: %s.", names)
        return self._job.rows(self._free(penalised=False))

    def _by_term(self, weights: Tensor, intercept: Tensor, penalised: bool) -> np.ndarray:
        """The core's (..., k, p) as (..., 1 + terms, k): the intercept, then 0 at any baseline."""
        free = np.concatenate([[True], self._free(penalised)])
        out = np.zeros((*weights.shape[:-2], len(free), weights.shape[-2]))
        out[..., free, :] = torch.cat([intercept[..., None], weights], -1).mT.cpu().numpy()
        return out

    @property
    def _offsets(self) -> np.ndarray:
        """What training subtracted from each term."""
        return self._encoding.means * self._encoding.is_centred(self._params.intercept)

    def _in_original_units(self, standardized: np.ndarray) -> np.ndarray:
        weights = standardized[..., 1:, :] / self._encoding.scales[:, None]
        intercept = standardized[..., :1, :] - self._offsets[None] @ weights
        return np.concatenate([intercept, weights], -2)

    def _separation(self, growth: list[float], lambda_: float) -> str:
        if lambda_:
            return SEPARATED_BY_UNPENALISED
        text = (
            "No finite optimum exists at lambda = 0: the columns separate the labels, in all rows "
            "or in some (such as a level with one outcome), so the weights would grow without "
            "end. Set `lambda` to auto, or to a number above 0"
        )
        encoding, free = self._encoding, np.flatnonzero(self._free(penalised=False))
        if len(growth) != len(free):  # a wide table is solved in other coordinates
            return f"{text}."
        fastest = free[np.array(growth) > max(growth) / 3]
        share = np.max([encoding.each_term[n].share for n in fastest])
        if share < _RARE_SHARE:
            enough = round(share * self._job.table.info.train_weight) + 1
            text += (
                f"; or `min_count` to {enough}, which leaves such rare values no term of their own"
            )
        return f"{text}. The fastest to grow: {listed([encoding.terms[n] for n in fastest])}."

    def _standard_errors(self, rows: Rows, solution: Solution) -> Uncertainty | None:
        job, free, scales = self._job, self._free(penalised=False), self._encoding.scales
        # Such weights are not counts of rows, and a bound makes an estimate far from normal.
        if job.table.info.class_factors or job.params.monotone:
            return None
        origin = torch.from_numpy((-self._offsets / scales)[free]).to(rows.y)
        count = job.table.info.train_weight
        errors = standard_errors(rows, job.loss, solution, origin, job.family.is_dispersed, count)
        if errors is None:
            log.warning("No standard errors: there are too many terms for these rows.")
            return None
        values = self._by_term(errors.weights, errors.intercept, penalised=False)
        values[1:] /= scales[:, None]
        values[~np.concatenate([[job.params.intercept], free])] = np.nan
        freedom = errors.degrees_of_freedom
        return Uncertainty(kind="standard error", values=plain(values), degrees_of_freedom=freedom)

    def _validation(self, curve: Curve) -> Validation:
        encoding, tuner = self._encoding, self.tuner
        path = tuner.fitter.restore(tuner.mean_path(curve.penalties.tolist()))
        effects = encoding.contrasts(self._by_term(*path, True), True, self._params.intercept)
        effects = effects[:, 1:] * (encoding.spreads / encoding.scales)[:, None]
        sizes = np.abs(np.nan_to_num(effects[curve.winner()]))
        labels, shown = self._job.table.info.labels or [], {}
        for flat in np.argsort(-sizes, axis=None, kind="stable")[:_PATH_TERMS].tolist():
            term, output = divmod(flat, sizes.shape[1])
            name = encoding.terms[term] + (f" [{labels[output]}]" if sizes.shape[1] > 1 else "")
            shown[name] = plain(effects[:, term, output, None])
        return validation_of(curve, shown)
