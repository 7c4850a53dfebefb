from pathlib import Path

import numpy as np
import pandas as pd

import gdlib


def fit(table, target="y", **settings):
    """All but unpenalised, so that a slope can be read off."""
    return gdlib.fit(table, target, **{"lambda_": 1e-9, "test_size": 0, "verify": False} | settings)


def saved(content, name="table.csv"):
    if isinstance(content, pd.DataFrame):
        content = content.to_csv(index=False)
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def column(cells, y=None, name="table.csv", heading="x"):
    y = np.arange(len(cells)) * 1.5 if y is None else y
    return saved(pd.DataFrame({heading: cells, "y": y}), name)


def days(dates):
    return (pd.to_datetime(dates) - pd.Timestamp(0)) / pd.Timedelta(days=1)


def stores(rows=12):
    """y = 3 * floor + 10 * tills, and 5 more in the north."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "region": np.resize(["north", "south", "west"], rows),
            "floor": random.integers(40, 200, rows),
            "tills": random.integers(1, 9, rows),
        }
    )
    return table.assign(y=3 * table.floor + 10 * table.tills + 5 * (table.region == "north"))
