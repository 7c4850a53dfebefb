"""A project's train stage: every rank trains, and the first writes the outputs."""

from pathlib import Path
from typing import Any

from gdlib.console import log
from gdlib.core.cluster import on_ranks
from gdlib.core.data.rows import Ranks
from gdlib.files import write_json, write_text
from gdlib.params import ModelParams, Params
from gdlib.steps import messages, plots
from gdlib.steps.stored import prepared
from gdlib.steps.train import train


def run(name: str, params: ModelParams) -> None:
    on_ranks(_train_rank, name, params.workers, params.device)


def _train_rank(name: str, ranks: Ranks) -> None:
    everything = Params()
    params = everything.model(name)
    model, record = train(*prepared(params.dataset), params, everything.memory, ranks)
    if ranks.index:
        return
    write_text(Path(f"data/training/{name}.json"), record.model_dump_json(by_alias=True) + "\n")
    plots.write(name, plots.training_plots(record))
    # `dvc metrics show` rounds numbers to five decimals, but leaves text alone.
    metrics: dict[str, Any] = {
        "lambda": f"{model.penalty:g}" if 0 < model.penalty < 1e-5 else model.penalty
    }
    if params.effects != "linear":
        metrics["effects"] = model.effects
    if record.cv_loss is not None:
        metrics["cv_loss"] = record.cv_loss
    if isinstance(params.threshold, str):
        metrics["threshold"] = model.threshold
    write_json(Path(f"metrics/train/{name}.json"), metrics)
    model.save(f"models/{name}.json")
    log.info(messages.describe_model(model))
