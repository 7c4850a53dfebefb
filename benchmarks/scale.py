"""The figures of docs/scale.md: a table larger than `memory`, and the cost of several ranks."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import torch
import typer
from scipy import special

import gdlib
from benchmarks import problems
from benchmarks.commands import environment
from benchmarks.race import timed
from gdlib.core.cluster import on_ranks
from gdlib.core.data import sums
from gdlib.core.data.rows import Ranks, make_rows
from gdlib.core.fit import Fitter
from gdlib.core.losses.logistic import Logistic
from gdlib.tables.splitting import fold_tables

app = typer.Typer()
COLUMNS, CAP = 100, "1.5GB"


def _write_table(path: Path, rows: int, columns: int = COLUMNS) -> None:
    random = np.random.default_rng(0)
    weights = random.standard_normal(columns) / 5
    names = [*(f"x{j}" for j in range(columns)), "y"]
    with pyarrow.csv.CSVWriter(path, pa.schema(dict.fromkeys(names, pa.float64()))) as writer:
        for _ in range(rows // 100_000):
            X = random.standard_normal((columns, 100_000)).round(6)
            y = random.random(100_000) < special.expit(weights @ X)
            writer.write(pa.table([*X, y.astype(float)], names))


def _watched(folder: Path, *arguments: str) -> tuple[float, int]:
    """Seconds, and the peak over the process tree of resident memory that no file backs."""
    start, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", *arguments]
    root = psutil.Popen(command, cwd=folder, env=environment(), stdout=subprocess.DEVNULL)
    while root.poll() is None:
        with suppress(psutil.NoSuchProcess):
            usage = [each.memory_info() for each in [root, *root.children(recursive=True)]]
            peak = max(peak, sum(each.rss - each.shared for each in usage))
        time.sleep(0.05)
    if root.returncode:
        sys.exit(f"{' '.join(arguments)} failed.")
    return time.perf_counter() - start, peak


@app.command()
def memory(rows: int = 8_000_000, roomy: str = "16GB") -> None:
    """`dvc repro` under a small `memory` and a roomy one. It needs 35 GB of temporary disk."""
    found = []
    for setting in (CAP, roomy):
        with tempfile.TemporaryDirectory() as name:
            folder, project = Path(name), Path(name, "project")
            _write_table(folder / "table.csv", rows)
            size = (folder / "table.csv").stat().st_size
            options = ("--data", "table.csv", "--target", "y", "--memory", setting)
            _, init_peak = _watched(folder, "gdlib", "init", "project", *options)
            (folder / "table.csv").unlink()
            seconds, peak = _watched(project, "dvc", "repro")
            checks = json.loads((project / "metrics/verify/baseline.json").read_text())
            found.append(gdlib.load(project / "models/baseline.json").weights)
        print(
            f"{size / 1e9:.1f} GB, memory {setting}: repro takes {seconds:.0f} s and "
            f"{peak / 1e9:.2f} GB, init {init_peak / 1e9:.2f} GB; verify {checks}",
            flush=True,
        )
    gap = np.abs(found[0] - found[1]).max() / np.abs(found[1]).max()
    print(f"The weights differ by {gap:.0e} of the largest.")


@app.command()
def tall(rows: int = 30_000_000, columns: int = 2, cap: str = "1GB") -> None:
    """The peak of each stage on a table whose rows, not its cells, are the load."""
    with tempfile.TemporaryDirectory() as name:
        folder, project = Path(name), Path(name, "project")
        _write_table(folder / "table.csv", rows, columns)
        options = ("--data", "table.csv", "--target", "y", "--memory", cap)
        commands: dict[str, tuple[Any, ...]] = {}
        commands["init"] = (folder, "gdlib", "init", "project", *options)
        for stage in ("split", "standardize", "train", "evaluate", "verify", "explain"):
            subject = "table" if stage in ("split", "standardize") else "baseline"
            commands[stage] = (project, f"stages.{stage}", subject)
        files = ("models/baseline.json", "data/table.csv", "-o", "predictions.csv")
        commands["predict"] = (project, "gdlib", "predict", *files)
        for stage, (where, *arguments) in commands.items():
            seconds, peak = _watched(where, *arguments)
            print(f"{stage}: {seconds:.0f} s, {peak / 1e9:.2f} GB", flush=True)


def _rank_costs(rows_each: str, ranks: Ranks) -> None:
    sent: list[int] = []

    def total(tensor: torch.Tensor) -> torch.Tensor:
        sent.append(tensor.nbytes)
        return ranks.total(tensor)

    whole = problems.dense(int(rows_each) * ranks.count, COLUMNS, 2, 0.5)
    X, y = (np.array_split(part, ranks.count)[ranks.index] for part in (whole.X, whole.y * 1.0))
    rows = make_rows(X, y, device=torch.device("cpu"), ranks=replace(ranks, total=total))
    folded = rows.with_folds(np.arange(len(y), dtype=np.int32) % 5, *fold_tables(False, 5))
    loss, at = Logistic(), torch.zeros(1, 1, COLUMNS + 1, dtype=torch.float64)
    alphas = torch.logspace(6, -2, 20, dtype=torch.float64)[:, None].expand(-1, 5)
    jobs = {
        "exchange": lambda: total(at),
        "pass": lambda: sums.loss_and_gradient(rows, loss, at),
        "fit": lambda: Fitter(rows, loss).fit(1.0),
        "sweep": lambda: Fitter(folded, loss).path(alphas),
    }
    for name, job in jobs.items():
        times = []
        for _ in range(5):
            sent.clear()
            times.append(timed(job)[0])
        if ranks.index == 0:
            print(f"{name}: {1000 * min(times):.4g} ms, {len(sent)} sums, {sum(sent):,} bytes")


@app.command()
def ranks(rows_each: int = 1_000_000, workers: int = 2) -> None:
    """The time of a pass, a fit and a sweep on local ranks, and what each rank sends."""
    on_ranks(_rank_costs, str(rows_each), workers, "cpu")


if __name__ == "__main__":
    app()
