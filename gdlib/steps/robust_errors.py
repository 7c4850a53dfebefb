"""Standard errors of an unpenalised fit whose rows break the model's own variance assumption."""

__lazy_modules__ = ["scipy"]

import numpy as np
from scipy import sparse

from gdlib.model.model import Model
from gdlib.model.schema import Uncertainty
from gdlib.steps.job import Job, plain
from gdlib.tables.store import Batch

_MIN_DUPLICATE_FRACTION = 0.02  # of the rows; fewer change an error by under 2%
# A Poisson dispersion is far from 1 past both this ratio and this many of its standard errors.
_MAX_DISPERSION_RATIO, _MAX_DISPERSION_Z_SCORE = 1.2, 3.0
_MIN_MEAN = 0.01  # so that a few rows with a tiny expected count do not hide overdispersion


def adjust_standard_errors(job: Job, model: Model) -> None:
    uncertainty, info = model.uncertainty, job.table.info
    if uncertainty is None or uncertainty.kind != "standard error":
        return
    is_clustered = info.units is not None and (
        info.units.kind == "subjects"
        or (
            info.weight_type != "frequency"
            and info.units.count < (1 - _MIN_DUPLICATE_FRACTION) * info.units.row_count
        )
    )
    if is_clustered or info.weight_type == "sampling":
        model.uncertainty = _compute_sandwich_errors(job, model, is_clustered)
    elif not (job.family.is_dispersed or job.family.has_classes):
        model.uncertainty = _scale_by_dispersion(job, model, uncertainty)


def _scale_by_dispersion(job: Job, model: Model, uncertainty: Uncertainty) -> Uncertainty:
    """Quasi-likelihood errors, by Pearson's statistic over its degrees of freedom."""
    pearson = count = variance = 0.0  # the last is the statistic's, under a Poisson distribution
    for batch in job.table.batches("train"):
        y, weights = job.table.outcomes(batch, job.family)
        restated = job.family.restated(model.unit_scores(batch.columns, len(batch)), y)
        squares = weights / batch.counts * restated.slopes[:, 0] ** 2 / restated.curvatures
        pearson, count = pearson + batch.counts @ squares, count + batch.counts.sum()
        means = weights / batch.counts * restated.curvatures
        variance += batch.counts @ (2 + 1 / means.clip(_MIN_MEAN))
    freedom = count - sum(value is not None for value in uncertainty.values)
    dispersion = pearson / freedom
    error = variance**0.5 / count
    is_near = 1 / _MAX_DISPERSION_RATIO <= dispersion <= _MAX_DISPERSION_RATIO
    if is_near or abs(dispersion - 1) <= _MAX_DISPERSION_Z_SCORE * error:
        return uncertainty
    values = [v if v is None else float(np.sqrt(dispersion) * v) for v in uncertainty.values]
    method = f"scaled by dispersion {dispersion:.3g}"
    return uncertainty.model_copy(update={"values": values, "method": method})


def _compute_sandwich_errors(job: Job, model: Model, is_clustered: bool) -> Uncertainty | None:
    """c H^-1 (sum over units of g g^T) H^-1, for a unit's gradient g (Liang and Zeger 1986).

    c = G / (G - 1) x (n - 1) / (n - q), for G units, n rows and q coefficients.
    """
    table, encoding, intercept = job.table, model.encoding, model.fit_intercept
    is_free = np.r_[intercept, encoding.free_terms(False, intercept, model.aliased)]
    outputs, width, row_count = model.weights.shape[1], int(is_free.sum()), table.info.train_rows
    unit_count, size = row_count, outputs * width
    if is_clustered:
        codes = np.unique(
            np.concatenate([np.unique(_get_units(b)) for b in table.batches("train")])
        )
        unit_count, unit_gradients = len(codes), table.empty((len(codes), size), float)
        unit_gradients[:] = 0
    if min(unit_count - 1, row_count - width) < 1:
        return None
    hessian, meat = np.zeros((outputs, width, outputs, width)), np.zeros((size, size))
    for batch in table.batches("train"):
        X = encoding.encode(batch.columns, len(batch), intercept, is_free[1:]).matrix()
        X = sparse.hstack([np.ones((len(batch), int(intercept))), sparse.csr_array(X)], "csr")
        y, weights = table.outcomes(batch, job.family)
        restated = job.family.restated(model.unit_scores(batch.columns, len(batch)), y)
        for first, second in np.ndindex(outputs, outputs):
            curvatures, means = restated.curvatures, restated.predictions
            if outputs > 1:
                curvatures = means[:, first] * ((first == second) - means[:, second])
            hessian[first, :, second] += (X.T @ (X * (weights * curvatures)[:, None])).toarray()
        gradients = sparse.hstack([X * (weights * s)[:, None] for s in restated.slopes.T], "csr")
        if is_clustered:
            entries = gradients.tocoo()
            indices = codes.searchsorted(_get_units(batch))[entries.row]
            np.add.at(unit_gradients, (indices, entries.col), entries.data)
        else:
            meat += (gradients.T @ gradients).toarray()
    if is_clustered:
        meat = unit_gradients.T @ unit_gradients
    # From the standardized coefficients to the intercept and the weights in original units.
    transform = np.diag(np.r_[1, 1 / encoding.scales])
    transform[0, 1:] = -encoding.means / encoding.scales * encoding.is_centred(intercept)
    bread = np.linalg.pinv(hessian.reshape(size, size), 1e-12, hermitian=True)
    bread = np.kron(np.eye(outputs), transform[:, is_free]) @ bread
    correction = unit_count / (unit_count - 1) * (row_count - 1) / (row_count - width)
    errors = np.sqrt(correction * np.vecdot(bread @ meat, bread)).reshape(outputs, -1).T
    errors[~is_free] = np.nan
    return Uncertainty(
        kind="standard error",
        values=plain(errors),
        degrees_of_freedom=unit_count - 1 if is_clustered else row_count - width,
        method="cluster-robust" if is_clustered else "robust",
    )


def _get_units(batch: Batch) -> np.ndarray:
    assert batch.units is not None
    return batch.units
