"""The results as a table in docs/benchmarks.md, and as the README's chart."""

import math
import platform
import re
from functools import cache
from importlib import metadata
from pathlib import Path

import torch

from benchmarks.environments import LIBRARIES, describe_library
from benchmarks.race import PEER_TIMEOUT, Outcome, PeerResults
from benchmarks.workloads import WORKLOADS, Workload

_PAGE, _CHART = Path("docs/benchmarks.md"), Path("docs/speed.svg")
_FAILURE_LABEL = "**Failed:**"
_HEADER = (
    "| Workload | gdlib | Fastest peer | Speed-up | Error | Reads of X | Extra memory |\n"
    "|---|--:|---|--:|--:|--:|--:|"
)


def _duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.3g} ms"


def _format_speed_up(outcome: Outcome) -> str:
    """A lower bound needs a peer that reached the timeout; a failed peer bounds nothing."""
    if outcome.peers.timings:
        return f"{outcome.peers.timings[0].seconds / outcome.ours.seconds:.1f}x"
    return f">{PEER_TIMEOUT / outcome.ours.seconds:.1f}x" if outcome.peers.timed_out else ""


def _format_peers(peers: PeerResults) -> str:
    """Name the fastest peer, and every peer that failed."""
    sentences = []
    if peers.timings:
        fastest = peers.timings[0]
        tolerance = f", tol {fastest.tolerance:g}" if fastest.tolerance else ""
        sentences.append(f"{_duration(fastest.seconds)}: {fastest.name}{tolerance}")
    elif peers.timed_out:
        sentences.append(f"None got there in {PEER_TIMEOUT:g} s")
    if peers.failures:
        failures = ", ".join(f"{name} ({cause})" for name, cause in peers.failures.items())
        sentences.append(f"{_FAILURE_LABEL} {failures}")
    return ". ".join(sentences)


def row(workload: Workload, outcome: Outcome) -> str:
    ours, memory = outcome.ours, ""
    size = outcome.input_bytes or 0
    if size > 50e6 and ours.extra_bytes is not None:
        memory = f"{ours.extra_bytes / size:.0%}"
        if outcome.peers.timings:
            memory += f" ({(outcome.peers.timings[0].extra_bytes or 0) / size:.0%})"
    cells = [
        workload.title,
        _duration(ours.seconds),
        _format_peers(outcome.peers),
        _format_speed_up(outcome),
        "" if math.isnan(ours.error) else f"{ours.error:.0e}",
        f"{ours.seconds / outcome.read_seconds:.0f}"
        if outcome.read_seconds and size > 50e6
        else "",
        memory,
    ]
    return f"| {' | '.join(cells)} |"


def _parse_tables(text: str) -> dict[str, dict[str, str]]:
    """Return {set-up line: {workload title: row}}. Each table follows its set-up line."""
    tables = re.findall(rf"(.+)\n\n{re.escape(_HEADER)}\n((?:\|.*\n)+)", text)
    return {
        setup: {line[2:].split(" | ")[0]: line for line in rows.splitlines()}
        for setup, rows in tables
    }


def rewrite_docs(outcomes: dict[str, Outcome], first_call: dict[str, float]) -> None:
    """Workloads that were not run keep their rows, under the set-up on which they were measured."""
    before, _, rest = _PAGE.read_text().partition("<!-- results -->")
    old, _, after = rest.partition("<!-- end of results -->")
    new_rows = {
        WORKLOADS[name].title: row(WORKLOADS[name], outcome) for name, outcome in outcomes.items()
    }
    old_tables, current_setup = _parse_tables(old), _describe_setup()
    tables = {current_setup: old_tables.pop(current_setup, {}) | new_rows}
    for setup, rows in old_tables.items():
        if remaining_rows := {title: line for title, line in rows.items() if title not in new_rows}:
            tables[setup] = remaining_rows
    lines = []
    for setup, rows in tables.items():
        lines += [setup, "", _HEADER, *rows.values(), ""]
    lines += [
        f"A process pays {first_call['import']:.1f} s to import an estimator, and "
        f"{first_call['load kernels']:.1f} s at its first fit to load the compiled loops.",
        f"The first such fit after installing compiles for {first_call['compile']:.0f} s.",
    ]
    text = "\n".join(lines)
    _PAGE.write_text(f"{before}<!-- results -->\n{text}\n<!-- end of results -->{after}")
    speed_ups = {}
    for rows in tables.values():
        for title, line in rows.items():
            if speed_up := line.split(" | ")[3]:
                label = f"{title} (a peer failed)" if _FAILURE_LABEL in line else title
                speed_ups[label] = float(speed_up.strip(">x"))
    _draw(speed_ups)


@cache
def _describe_setup() -> str:
    cpu = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpu.read_text()) if cpu.exists() else []
    libraries = [f"Python {platform.python_version()}"]
    libraries += [f"{name} {metadata.version(name)}" for name in ("torch", "numba", "scikit-learn")]
    versions = ", ".join([*libraries, *map(describe_library, LIBRARIES)])
    processor = names[0] if names else platform.machine()
    return f"{torch.get_num_threads()} threads of {processor}; {versions}."


def _draw(speed_ups: dict[str, float]) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    titles = sorted(speed_ups, key=speed_ups.__getitem__)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure((7, 0.7 + 0.2 * len(titles)), layout="constrained")
        axes = figure.subplots()
        bars = axes.barh(
            titles, [speed_ups[title] - 1 for title in titles], left=1, color="#1f63a8"
        )
        axes.bar_label(bars, [f"{speed_ups[title]:.1f}x" for title in titles], padding=3)
        axes.set(xscale="log", xlabel="times faster than the fastest peer, at equal accuracy")
        axes.set_xlim(0.15, 2 * max(speed_ups.values()))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.margins(y=0.01)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(_CHART, metadata={"Date": None, "Creator": None})
