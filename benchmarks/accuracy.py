"""`python -m benchmarks.accuracy`: test skill and time on real tables, beside the peers.

Skill is the share of guessing's loss that a model removes: squared error, or log loss.
"""

import logging
import sys
import time
import warnings
from typing import Annotated

import numpy as np
import pandas as pd
import torch
import typer
from threadpoolctl import threadpool_limits

from benchmarks.accuracy_peers import CONTENDERS
from benchmarks.accuracy_tables import DEVELOPMENT, FRESH, Table

_MILLION = 1_000_000


def skill(predicted: np.ndarray, train_y: np.ndarray, y: np.ndarray, classes: int) -> float:
    if not classes:
        return 1 - np.mean((predicted - y) ** 2) / np.mean((train_y.mean() - y) ** 2)
    base_rates = np.bincount(train_y) / len(train_y)
    return 1 - np.log(predicted[np.arange(len(y)), y]).mean() / np.log(base_rates[y]).mean()


def race(train: pd.DataFrame, test: pd.DataFrame, target: str, names: list[str]) -> np.ndarray:
    """Each contender's skill and CPU seconds, (2, contenders)."""
    both = pd.concat([train[target], test[target]])
    has_classes = both.nunique() == 2 or not pd.api.types.is_numeric_dtype(both)
    classes = both.nunique() if has_classes else 0
    y = pd.factorize(both, sort=True)[0] if classes else both.to_numpy(float)
    X, train_y, found = train.drop(columns=target), y[: len(train)], []
    for name in names:
        start = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            predict = CONTENDERS[name](X, train_y, classes)
        seconds = time.process_time() - start
        predicted = predict(test.drop(columns=target))
        found.append([skill(predicted, train_y, y[len(train) :], classes), seconds])
    return np.array(found).T


def generated(rows: int, seed: int) -> pd.DataFrame:
    """Twenty columns: curves, three pairs, one effect of three columns, and some idle ones."""
    random = np.random.default_rng(seed)
    x = random.standard_normal((20, rows))
    z = np.sin(2 * x[0]) + np.abs(x[1]) + (x[2] > 0.5) + x[3:10].sum(0) / 4 - 1
    z += (
        x[0] * x[3] / 2 + (x[4] > 0) * np.tanh(x[10]) + np.cos(x[11] + x[12]) + x[13:16].prod(0) / 8
    )
    return pd.DataFrame(x.T).add_prefix("x").assign(y=1 * (z + random.logistic(size=rows) > 0))


def _line(title: str, values: np.ndarray, digits: int) -> None:
    print(f"| {title} | {' | '.join(f'{value:,.{digits}f}' for value in values)} |", flush=True)


def _tables(tables: list[Table], names: list[str]) -> None:
    found = []
    for table in tables:
        found.append(race(*table.split(), table.target, names))
        _line(f"{table.name}, {table.target}", found[-1][0], 3)
        print("CPU seconds:", *found[-1][1].round(2), file=sys.stderr)
    _line("Mean", np.mean(found, 0)[0], 3)
    _line("CPU seconds, all tables", np.sum(found, 0)[1], 1)


def main(
    group: Annotated[str, typer.Argument(help="development, fresh or million")],
    ebm: Annotated[bool, typer.Option(help="Run EBM too, which can take an hour.")] = True,
    threads: int = 1,
) -> None:
    names = [name for name in CONTENDERS if ebm or name != "EBM"]
    logging.getLogger("gdlib").setLevel(logging.ERROR)
    torch.set_num_threads(threads)
    with threadpool_limits(threads):
        warm = generated(30_000, 0).assign(kind=list("abcd") * 7500, code=lambda x: x.index % 99)
        for target in ("y", "x0", "kind"):  # loading and compiling are not timed
            race(warm[:2000], warm, target, names[:3])
            race(warm, warm, target, names[:2])
        print(f"| Table, target | {' | '.join(names)} |\n|---|{'--:|' * len(names)}")
        if group != "million":
            _tables({"development": DEVELOPMENT, "fresh": FRESH}[group], names)
            return
        skills, seconds = race(generated(_MILLION, 1), generated(_MILLION // 4, 2), "y", names)
        _line("Skill", skills, 3)
        _line("CPU seconds", seconds, 1)


if __name__ == "__main__":
    typer.run(main)
