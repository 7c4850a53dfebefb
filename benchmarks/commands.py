"""Whole commands, from process start to exit, against the scripts that people would write."""

import os
import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
from sklearn.linear_model import LogisticRegression

import gdlib
from benchmarks.problems import Problem
from benchmarks.race import Outcome, PeerResults, Timing, timed

_LINES = ("--effects", "linear")  # as the peers fit
_PREDICT = """
import pickle, pandas as pd
model = pickle.load(open("model.pickle", "rb"))
table = pd.read_csv("table.csv")
probability = model.predict_proba(table[model.feature_names_in_])[:, 1]
out = {"prediction": (probability > 0.5).astype(int), "probability": probability}
pd.DataFrame(out).to_csv("theirs.csv", index=False)
"""
_POLARS = """
import pickle, polars as pl
weights, intercept = pickle.load(open("weights.pickle", "rb"))
score = pl.sum_horizontal(pl.col(name) * weight for name, weight in weights.items()) + intercept
rows = pl.scan_csv("table.csv").select(probability=1 / (1 + (-score).exp()))
label = (pl.col("probability") > 0.5).cast(pl.Int8).alias("prediction")
rows.select(label, "probability").sink_csv("theirs.csv")
"""
_FIT = """
import pickle, pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
X = pd.read_csv("table.csv")
y = X.pop("y")
X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
model = make_pipeline(StandardScaler(), LogisticRegression(alpha=1)).fit(X, y)
print(model.score(X_test, y_test))
pickle.dump(model, open("model.pickle", "wb"))
"""
_TRAIN = """
import sys, pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
X = pd.read_csv("table.csv")
y = X.pop("y")
X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
alphas = [float(value) for value in sys.argv[2:]]
model = LogisticRegressionCV(alphas=alphas, scoring="neg_log_loss", solver=sys.argv[1])
print(make_pipeline(StandardScaler(), model).fit(X, y).score(X_test, y_test))
"""
_SMALL_TABLE = """
import sys, pandas as pd
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
X = pd.read_csv(sys.argv[1], na_values=" ").dropna()
y = X.pop(sys.argv[2])
X = pd.get_dummies(X.drop(columns=sys.argv[3]))
X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, stratify=y, random_state=0)
model = LogisticRegressionCV(scoring="neg_log_loss")
print(make_pipeline(StandardScaler(), model).fit(X, y).score(X_test, y_test))
"""
_FIRST_CALL = """
import time, numpy as np
start = time.perf_counter()
from gdlib import LogisticRegression
imported = time.perf_counter()
X = np.random.default_rng(0).standard_normal((100_000, 50))
times = []
for _ in range(2):
    before = time.perf_counter()
    LogisticRegression(device="cpu").fit(X, X[:, 0] + X[::-1, 1] > 0)
    times.append(time.perf_counter() - before)
print(imported - start, times[0] - times[1])
"""


def environment() -> dict[str, str]:
    """So that the stages' `python` is this one."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": path, "DVC_NO_ANALYTICS": "1"}


def run(folder: Path, *arguments: str, **variables: str) -> str:
    command, variables = [sys.executable, *arguments], environment() | variables
    return subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, check=True, text=True
    ).stdout


def _write(problem: Problem, path: Path) -> pd.DataFrame:
    frame = pd.DataFrame(problem.X.round(6)).add_prefix("x").assign(y=problem.y)
    pyarrow.csv.write_csv(pa.table(frame), path)
    return frame


def _best_seconds(folder: Path, *commands: tuple[str, ...]) -> list[float]:
    """The commands take turns, so that a busy spell slows them alike."""
    rounds = [[timed(partial(run, folder, *each))[0] for each in commands] for _ in range(3)]
    return [min(each) for each in zip(*rounds, strict=True)]


def predict_file(problem: Problem, with_peers: bool, polars: bool = False) -> Outcome:
    """Against pandas and scikit-learn; or against one Polars expression, which checks nothing."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        head = _write(problem, folder / "table.csv")[:20_000]
        gdlib.fit(head, "y", lambda_=1, test_size=0, standardize=False).save(folder / "model.json")
        peer = LogisticRegression(solver="newton-cholesky", tol=1e-10).fit(
            head.drop(columns="y"), head.y
        )
        (folder / "model.pickle").write_bytes(pickle.dumps(peer))
        ours = ("-m", "gdlib", "predict", "model.json", "table.csv", "-o", "ours.csv")
        weights = dict(zip(peer.feature_names_in_, peer.coef_[0].tolist(), strict=True))
        (folder / "weights.pickle").write_bytes(pickle.dumps((weights, peer.intercept_.item())))
        seconds = _best_seconds(folder, ours, ("-c", _POLARS if polars else _PREDICT))
        mine, theirs = (
            pd.read_csv(folder / f"{who}.csv").probability for who in ("ours", "theirs")
        )
    error = float(np.abs(mine - theirs).max())
    peers = [Timing("Polars expression" if polars else "pandas + scikit-learn", seconds[1], error)]
    return Outcome(Timing("gdlib", seconds[0], error), PeerResults(peers))


def fit_file(problem: Problem, with_peers: bool) -> Outcome:
    """With lambda given and no verify. The script stops at scikit-learn's default tolerance."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write(problem, folder / "table.csv")
        options = ("--target", "y", "--lambda", "1", "--no-verify", "-o", "model.json")
        ours, theirs = _best_seconds(
            folder, ("-m", "gdlib", "fit", "table.csv", *options), ("-c", _FIT)
        )
    return Outcome(Timing("gdlib", ours), PeerResults([Timing("pandas + scikit-learn", theirs)]))


def init_and_repro(problem: Problem, with_peers: bool) -> Outcome:
    """The script tries gdlib's grid at scikit-learn's default tolerance, and verifies nothing."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write(problem, folder / "table.csv")
        init = ("-m", "gdlib", "init", "project", "--data", "table.csv", "--target", "y", *_LINES)
        seconds = timed(lambda: run(folder, *init))[0]
        print(f"    init: {seconds:.3g} s", flush=True)
        seconds += timed(lambda: run(folder / "project", "-m", "dvc", "repro"))[0]
        curve = pd.read_json(folder / "project/plots/validation/baseline.json")
        grid = [str(10**value) for value in curve.log10_lambda]
        peers = []
        for solver in ["lbfgs", "newton-cholesky"] * with_peers:
            theirs, _ = timed(partial(run, folder, "-c", _TRAIN, solver, *grid))
            peers.append(Timing(f"pandas + LogisticRegressionCV {solver}", theirs))
    peers.sort(key=lambda peer: peer.seconds)
    return Outcome(Timing("gdlib", seconds), PeerResults(peers))


def waiting(
    problem: Problem, with_peers: bool, table: Path, target: str, id_column: str, in_project: bool
) -> Outcome:
    """A small table, where imports are most of the time. Only gdlib verifies and reports."""
    with tempfile.TemporaryDirectory() as name:
        folder, file = Path(name), str(table.resolve())
        ours: tuple[str, ...] = (
            "-m",
            "gdlib",
            "fit",
            file,
            "--target",
            target,
            "-o",
            "model.json",
            *_LINES,
        )
        if in_project:
            run(folder, "-m", "gdlib", "init", ".", "--data", file, "--target", target, *_LINES)
            ours = ("-m", "dvc", "repro", "--force")
        seconds = _best_seconds(folder, ours, ("-c", _SMALL_TABLE, file, target, id_column))
    peer = Timing("pandas + LogisticRegressionCV", seconds[1])
    return Outcome(Timing("gdlib", seconds[0]), PeerResults([peer]))


def first_call_seconds() -> dict[str, float]:
    """What a process pays once, and what an installation pays once."""
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = (
            run(Path(), "-c", _FIRST_CALL, NUMBA_CACHE_DIR=cache).split() for _ in range(2)
        )
    return {"import": float(warm[0]), "load kernels": float(warm[1]), "compile": float(cold[1])}
