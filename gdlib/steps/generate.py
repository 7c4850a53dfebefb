"""Synthetic tables, for the examples and for trying gdlib at any size."""

__lazy_modules__ = ["sklearn.datasets"]

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from sklearn.datasets import make_classification

from gdlib.errors import GdlibError
from gdlib.files import replacing
from gdlib.params import GenerateParams


def generate(params: GenerateParams, path: Path) -> None:
    kinds = {"classification": _classification, "line": _line, "customers": _customers}
    columns = kinds[params.kind](params)
    with replacing(path) as stream:
        stream.write((",".join(columns) + "\n").encode())
        pyarrow.csv.write_csv(
            pa.table(columns), stream, pyarrow.csv.WriteOptions(include_header=False)
        )


def _classification(params: GenerateParams) -> dict[str, np.ndarray]:
    try:
        X, y = make_classification(
            n_samples=params.rows,
            n_features=params.features,
            n_informative=params.informative,
            n_redundant=0,
            n_classes=params.classes,
            random_state=params.seed,
        )
    except ValueError as error:
        raise GdlibError(f"`features`, `informative` and `classes` do not fit: {error}") from None
    columns, rho = list(np.ascontiguousarray(X.T)), params.correlation
    for before, column in zip(columns, columns[1:] if rho else [], strict=False):
        column *= (1 - rho**2) ** 0.5
        column += rho * before
    # Ten decimals hide the last-bit differences between machines, so the file's hash is stable.
    return {f"x{n}": column.round(10) for n, column in enumerate(columns, 1)} | {"y": y}


def _line(params: GenerateParams) -> dict[str, np.ndarray]:
    """`rows` points on a noisy line through the origin, then `test_rows` more."""
    random, xs, ys = np.random.RandomState(params.seed), [], []
    for count in (params.rows, params.test_rows):
        xs.append(random.standard_normal(count))
        ys.append(params.slope * xs[-1] + params.noise * random.standard_normal(count))
    return {"x": np.concatenate(xs).round(10), "y": np.concatenate(ys).round(10)}


def _customers(params: GenerateParams) -> dict[str, Any]:
    """Who leaves: with categories, blanks, a U in age, a step in calls, and one pair."""
    random, rows = np.random.RandomState(params.seed), params.rows
    age, calls = random.randint(18, 85, rows), random.poisson(1.8, rows)
    months = random.gamma(1.5, 18, rows).round().astype(int)
    bill = random.lognormal(4, 0.35, rows).round(2)
    plan = random.choice(["monthly", "yearly", "family"], rows, p=[0.5, 0.3, 0.2])
    region = random.choice(["north", "south", "east", "west"], rows)
    odds = ((age - 48) / 22) ** 2 + 2.5 * np.exp(-months / 10) + 1.8 * (calls > 3) - 3.2
    odds += (plan == "monthly") * (0.8 + (bill - 55) / 14) + 0.4 * (region == "south")
    return {
        "customer_id": [f"C{params.seed}-{number:06d}" for number in range(rows)],
        "age": pa.array(age, mask=random.random(rows) < 0.06),
        "months": months,
        "bill": bill,
        "calls": calls,
        "plan": plan,
        "region": pa.array(region, mask=random.random(rows) < 0.03),
        "churn": np.where(odds + random.logistic(size=rows) > 0, "yes", "no"),
    }
