"""`gdlib evaluate`: saved models' metrics on a labelled file, and whether they really differ."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from gdlib.console import aligned, quoted
from gdlib.errors import GdlibError
from gdlib.model.comparison import Difference, Judged, are_comparable, differences
from gdlib.model.labelled import scored_file
from gdlib.model.model import load
from gdlib.params import EvaluateParams, checked
from gdlib.tables.readers.source import key_of


def judge(files: list[Path], table: Path, as_json: bool, settings: dict[str, Any]) -> str:
    """Each model is compared with the first."""
    names, models = list(map(str, files)), list(map(load, files))
    for name, model in zip(names, models, strict=True):
        if key_of(model.target) != key_of(models[0].target) or not are_comparable(model, models[0]):
            raise GdlibError(
                f"{names[0]} and {name} cannot be compared: their targets, "
                f"{quoted(models[0].target)} and {quoted(model.target)}, differ in name or labels."
            )
    params = checked(EvaluateParams, settings)
    weighted = next((model for model in models if model.weight), models[0])
    judged = [Judged.of(model, scored_file(model, table, params, weighted)) for model in models]
    if len({len(each.rows.y) for each in judged}) > 1:
        raise GdlibError(f"The models leave out different rows of {table}. Evaluate each alone.")
    compared = [
        (name, found)
        for name, each in zip(names[1:], judged[1:], strict=True)
        for found in differences(each, judged[0])
    ]
    return (_as_json if as_json else _as_text)(names, judged, compared)


def _as_json(names: list[str], judged: list[Judged], compared: list[tuple[str, Difference]]) -> str:
    metrics: dict[str, dict[str, Any]] = {
        name: {key: float(v) if np.isfinite(v) else None for key, v in each.metrics.items()}
        for name, each in zip(names, judged, strict=True)
    }
    for own, each in zip(metrics.values(), judged, strict=True):
        own |= {"positive": each.model.positive} if each.model.positive else {}
    pairs = [{"model": name, "against": names[0], **found._asdict()} for name, found in compared]
    content = {"rows": len(judged[0].rows.y), "models": metrics, "differences": pairs}
    return json.dumps(content, indent=2)


def _kind(judged: Judged) -> str:
    """Deviances of different kinds cannot be compared."""
    return f"{judged.model.family} {judged.model.power or ''}".strip()


def _as_text(names: list[str], judged: list[Judged], compared: list[tuple[str, Difference]]) -> str:
    def shown(value: Any) -> str:
        return "" if value is None else f"{value:.5g}" if np.isfinite(value) else "undefined"

    keys = dict.fromkeys(key for each in judged for key in each.metrics)
    rows = [[key, *(shown(each.metrics.get(key)) for each in judged)] for key in keys]
    if len(set(kinds := list(map(_kind, judged)))) > 1:
        rows.insert(0, ["family", *kinds])
    if "precision" in keys:
        rows.append(["positive", *(quoted(each.model.positive) for each in judged)])
    parts = [aligned([[f"{len(judged[0].rows.y):,} rows", *names], *rows])]
    for name in dict.fromkeys(name for name, _ in compared):
        own = [found for other, found in compared if other == name]
        lines = [
            [d.metric, f"{d.difference:+.3g}", f"{d.low:+.3g} to {d.high:+.3g}", d.verdict]
            for d in own
        ]
        verdict = {
            "better": f"{name} is better than {names[0]}; the difference is real.",
            "worse": f"{name} is worse than {names[0]}; the difference is real.",
        }.get(own[0].verdict, f"{name} and {names[0]} differ by no more than chance.")
        table = aligned([["", "difference", "95% interval", ""], *lines])
        parts.append(f"By {own[0].metric}, {verdict}\n{table}")
    return "\n\n".join(parts)
