"""How a model shows itself at a prompt, and in a notebook."""

from html import escape

from gdlib.console import metrics_in_words
from gdlib.model.schema import Fitted
from gdlib.model.summary import by_importance, coefficient_table

_MOST_ROWS = 20


def as_text(model: Fitted) -> str:
    counts = {"term": model.coefficients, "curve": model.curves, "pair": model.pairs}
    parts = "".join(
        f"{len(own):,} {name}{'s' * (len(own) > 1)}, " for name, own in counts.items() if own
    )
    return f"<{model.family} model of {model.target!r}: {parts}lambda {model.penalty:g}>"


def as_html(model: Fitted) -> str:
    table = by_importance(coefficient_table(model))
    lines = [f"<b>{escape(as_text(model)[1:-1])}</b>"]
    if model.positive is not None:
        lines.append(escape(f"Positive label {model.positive!r}, above {model.threshold:g}"))
    if model.metrics:
        lines.append(escape(f"Test rows: {metrics_in_words(model.metrics)}"))
    shown = table[:_MOST_ROWS].to_html(float_format="{:.4g}".format, na_rep="", index_names=False)
    if len(table) > _MOST_ROWS:
        shown += f"<p>{len(table) - _MOST_ROWS:,} more rows are in <code>summary()</code>.</p>"
    # Without these classes, a notebook would typeset a name such as $x$ as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{"<br>".join(lines)}</p>{shown}</div>'
