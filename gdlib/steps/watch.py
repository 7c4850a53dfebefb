"""`gdlib drift`: what has changed in a new file, in words."""

from pathlib import Path
from typing import Any

from gdlib.console import aligned, listed, quoted
from gdlib.model.drift import Finding, drift_of
from gdlib.model.model import load
from gdlib.params import PredictParams, checked

_MOST_LINES, _FEW_ROWS = 40, 20


def watch(model_file: Path, table: Path, settings: dict[str, Any]) -> tuple[str, bool]:
    """What to tell the user, and whether the file has drifted."""
    found = drift_of(load(model_file), table, checked(PredictParams, settings))
    lines = [("column", "drift", "effect", "largest change in a share of the rows")]
    lines += [_line(quoted(each.name)[1:-1], each) for each in found.columns[:_MOST_LINES]]
    text = aligned([*lines, _line("(scores)", found.scores)])
    if len(found.columns) > _MOST_LINES:
        text += f"\nand {len(found.columns) - _MOST_LINES:,} more columns"
    changed = [each.name for each in found.columns if each.has_drifted]
    places = [listed(changed)] * bool(changed) + ["the scores"] * bool(found.scores.has_drifted)
    verdict = "resemble the training rows"
    if found.rows < _FEW_ROWS:
        verdict = "show no drift, but so few could show only a gross change"
    if places:
        verdict = f"differ from the training rows in {', and in '.join(places)}"
    return f"{text}\n\nThe {found.rows:,} rows of {table} {verdict}.", bool(places)


def _line(name: str, finding: Finding) -> tuple[str, str, str, str]:
    share, effect = finding.change, f"{finding.effect:.2g}" if finding.name else ""
    change = f"{share.label}: {share.before:.1%} in training, {max(share.now, 0):.1%} now"
    return name, "yes" if finding.has_drifted else "no", effect, change
