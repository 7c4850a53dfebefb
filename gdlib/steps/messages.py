"""What the commands say of a table and a model."""

from gdlib.console import aligned, listed, quoted
from gdlib.model.model import Model
from gdlib.tables.store import TableInfo
from gdlib.terms.encoding import Encoding

_MOST_LINES = 40


def column_decisions(encoding: Encoding) -> dict[str, tuple[str, str]]:
    """Each column's type and a remark, or "left out" and the reason."""
    decisions = {name: ("left out", reason) for name, reason in encoding.left_out.items()}
    if encoding.exposure:
        decisions[encoding.exposure.name] = "exposure", "multiplies the expected value"
    return decisions | {part.name: own for part in encoding.parts if (own := part.decision())}


def decisions_table(encoding: Encoding) -> str:
    decisions = [(quoted(name)[1:-1], *rest) for name, rest in column_decisions(encoding).items()]
    lines = [aligned([("column", "use", ""), *decisions[:_MOST_LINES]])]
    if len(decisions) > _MOST_LINES:
        lines.append(f"and {len(decisions) - _MOST_LINES:,} more")
    return "\n".join(lines)


def describe_rows(info: TableInfo) -> str:
    task = "a quantity" if info.labels is None else f"classes {listed(info.labels)}"
    if info.labels and len(info.labels) == 2:
        task += f", positive {quoted(info.labels[1])}"
    train_count, test_count = info.observation_counts
    return (
        f"Target {quoted(info.target)}: {task}. "
        f"{train_count:,} training and {test_count:,} test rows ({info.test_origin})."
    )


def describe_left_out(encoding: Encoding) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in encoding.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    return [f"Left out ({reason}): {listed(names, 50)}." for reason, names in by_reason.items()]


def describe_model(model: Model) -> str:
    text = f"{model.family.capitalize()} model"
    if model.effects == "linear":
        text += " with linear effects"
    else:
        text += (
            " with curves"
            + f" and {len(model.pairs)} pair{'s' * (len(model.pairs) > 1)}" * bool(model.pairs)
        )
    text += f", lambda {model.penalty:g}"
    if model.l1_ratio:
        text += f", {model.weights.any(1).sum():,} of {len(model.weights):,} terms not 0"
    if model.positive is not None:
        text += f", positive label {quoted(model.positive)}, threshold {model.threshold:g}"
    return text + "."
