"""The rows of each DVC plot. A plot that a model does not have is an empty list."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gdlib.files import write_json
from gdlib.model.measures import Scored, confusion, ranking_curves
from gdlib.model.model import Model
from gdlib.steps.record import Training
from gdlib.tables.binning import choose_bin_starts
from gdlib.tables.splitting import chunks
from gdlib.tables.store import chosen_rows

Plots = dict[str, list[dict[str, Any]]]
_MAX_THRESHOLDS, _MAX_THRESHOLD_ROWS = 2000, 200_000


def write(name: str, plots: Plots) -> None:
    for kind, rows in plots.items():
        write_json(Path(f"plots/{kind}/{name}.json"), rows)


def training_plots(record: Training) -> Plots:
    plots: Plots = {"validation": [], "path": []}
    plots["loss"] = [{"step": n, "objective": value} for n, value in enumerate(record.history, 1)]
    if found := record.validation:
        for position, (penalty, score) in enumerate(zip(found.lambdas, found.scores, strict=True)):
            if penalty and score is not None:  # a log axis has no place for 0
                point = {"log10_lambda": float(np.log10(penalty))}
                plots["validation"].append(point | {"score": score})
                plots["path"] += [
                    point | {"term": term, "weight": weights[position]}
                    for term, weights in found.path.items()
                ]
    return plots


def compute_binned_curves(
    rows: Scored, label: int, ranking: np.ndarray, min_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """`ranking_curves`, in steps of at least `min_count` rows: one row's would show its label."""
    sample = chosen_rows(len(ranking), _MAX_THRESHOLD_ROWS)
    observations = rows.weights[sample] if rows.has_frequencies else np.ones(len(sample))
    starts = choose_bin_starts(ranking[sample], observations, min_count, _MAX_THRESHOLDS)
    bins = rows.empty(len(ranking), float)
    for span in chunks(len(ranking)):
        bins[span] = starts[1:].searchsorted(ranking[span], "right")
    return ranking_curves(rows, label, bins)


def count_confusion(model: Model, rows: Scored, min_count: int) -> np.ndarray:
    """`confusion`. In a cell of under `min_count` rows, each has the other cells' mean weight."""
    totals = confusion(model, rows)
    if model.weight_type != "sampling":
        return totals
    counts = confusion(model, replace(rows, weights=np.broadcast_to(1.0, len(rows.y))))
    is_large = counts >= min_count
    mean_weight = totals[is_large].sum() / counts[is_large].sum() if is_large.any() else 1.0
    return np.where(is_large, totals, counts * mean_weight)


def evaluation_plots(model: Model, rows: Scored | None, min_count: int) -> Plots:
    plots: Plots = {"roc": [], "precision_recall": [], "confusion": []}
    if rows is None or model.labels is None:
        return plots
    counts = count_confusion(model, rows, min_count)
    plots["confusion"] = [
        {"actual": model.labels[a], "predicted": model.labels[p], "rows": float(counts[a, p])}
        for a, p in zip(*np.nonzero(counts), strict=True)
    ]
    if len(model.labels) == 2 and np.ptp(rows.y):
        roc, precision_recall = compute_binned_curves(rows, 1, rows.scores[:, 0], min_count)
        plots["roc"] = [
            {"false_positive_rate": x, "true_positive_rate": y} for x, y in roc.T.tolist()
        ]
        plots["precision_recall"] = [
            {"recall": x, "precision": y} for x, y in precision_recall.T.tolist()
        ]
    return plots
