"""Reports a `monotone` constraint that removes a strong effect."""

from collections.abc import Iterator

import numpy as np

from gdlib.console import quoted
from gdlib.model.model import Model
from gdlib.steps import constraints
from gdlib.steps.job import Job

_MAX_ROWS = 20_000
_MIN_Z_SCORE, _MIN_GAIN = 5.0, 0.02  # the gain is a fraction of the training loss
_CUT_QUANTILES = np.arange(1, 10) / 10


def describe_violations(job: Job, model: Model) -> Iterator[str]:
    """By a score test of a step in the forbidden direction, at each decile of the column."""
    if not job.params.monotone:
        return
    batch = job.table.sample("train", _MAX_ROWS)
    y, weights = job.table.outcomes(batch, job.family)
    restated = job.family.restated(model.unit_scores(batch.columns, len(batch)), y)
    slopes, curvatures = weights * restated.slopes[:, 0], weights * restated.curvatures
    loss = weights @ restated.losses
    for number in model.encoding.numbers:
        sign = constraints.sign_of(number.name, job.params)
        values = number.get_measurements(batch.columns)
        if not sign or np.isnan(values).all():
            continue
        steps = (values > np.nanquantile(values, _CUT_QUANTILES)[:, None]).astype(float)
        steps[:, np.isnan(values)] = 0.5
        steps -= (steps @ curvatures / curvatures.sum())[:, None]
        gradients = (sign * steps @ slopes).clip(0)
        gains = gradients**2 / (2 * steps**2 @ curvatures + 1e-300) / (loss + 1e-300)
        variances = steps**2 @ (slopes**2 / batch.observation_counts)
        if (
            gain := gains[gradients > _MIN_Z_SCORE * np.sqrt(variances)].max(initial=0)
        ) > _MIN_GAIN:
            direction, opposite = ("increasing", "falls") if sign > 0 else ("decreasing", "rises")
            outcome = quoted(model.target)
            if model.positive is not None:
                outcome = f"the probability of {quoted(model.positive)}"
            yield (
                f"`monotone` holds {quoted(number.name)} to {direction}, but in the training rows "
                f"{outcome} {opposite} with it. The constraint removes an effect worth about "
                f"{min(gain, 1):.0%} of the loss or more; check its direction."
            )
