"""What a model has to beat: always answering with the training rows' mean, or base rates."""

import numpy as np

from gdlib.console import listed
from gdlib.model.model import Model
from gdlib.tables.store import SplitTable

_ROUNDING = 1e-9


def guessed_scores(model: Model, table: SplitTable) -> np.ndarray:
    """The scores (k,) of that answer, at an exposure of 1."""
    if model.labels is None:
        return model.loss.link(np.array([table.totals(model.kind)[0]]))
    totals = np.zeros(len(model.labels))
    for batch in table.batches("train"):
        totals += np.bincount(table.targets(batch, as_classes=True), batch.counts, len(totals))
    return model.loss.link(totals[-model.loss.outputs :] / table.info.train_weight)


def worse_than_guessing(model: Model, table: SplitTable) -> str | None:
    """What to tell the user, if the model's loss on the test rows is above that of guessing."""
    guess, balanced = guessed_scores(model, table), table.info.class_factors is not None
    if balanced:  # such a model is judged as it was trained, with every class weighing the same
        guess = np.zeros_like(guess)
    ours = theirs = 0.0
    for batch in table.batches("test"):
        y, weights = table.outcomes(batch, model.kind)
        scores = model.unit_scores(batch.columns, len(batch))
        ours += weights @ model.loss.held_out(scores, y[:, None])
        theirs += weights @ model.loss.of_rows(guess[None], y[:, None])
    if ours <= theirs * (1 + _ROUNDING) or not theirs:
        return None
    loss = model.kind.score_name
    answer = "the training mean" if model.labels is None else "the training base rates"
    if balanced:
        loss, answer = "balanced log loss", "even odds"
    excess = f"{ours / theirs - 1:,.1%}" if ours > 1.001 * theirs else "just"
    text = (
        f"This model does worse than guessing: on the test rows, its {loss} is "
        f"{excess} above that of always answering with {answer}."
    )
    if far := _far_out_columns(model, table):
        text += f" Some test values of {listed(far)} lie far outside the training rows' range."
    return text


def _far_out_columns(model: Model, table: SplitTable) -> list[str]:
    """The farthest first."""
    farthest: dict[str, float] = {}
    for batch in table.batches("test"):
        for number in model.encoding.numbers:
            values = number.get_measurements(batch.columns)
            if len(far := values[number.is_far_out(values)]):
                distance = np.abs(far - number.mean).max() / number.deviation
                farthest[number.name] = max(distance, farthest.get(number.name, 0))
    return sorted(farthest, key=farthest.__getitem__, reverse=True)
