import json
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

ROOT = Path(__file__).parent.parent


def problem(rows=300, columns=5, classes=2, seed=0, correlation=0.3):
    """X and a noisy y; `classes=0` makes y a quantity."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, columns))
    X[:, 1:] += correlation * X[:, :-1]
    z = X @ random.standard_normal((columns, max(classes, 1))) / np.sqrt(columns) + 0.3
    if classes:
        return X, (z + random.gumbel(size=z.shape)).argmax(1)
    return X, z[:, 0] + 0.5 * random.standard_normal(rows)


def referee(C=1.0, **settings):
    return LogisticRegression(alpha=1 / C, **{"solver": "newton-cholesky", "tol": 1e-13} | settings)


def customers(rows=240, seed=0):
    """A small table with one column of each kind."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "customer": [f"C-{number:05d}" for number in random.permutation(rows)],
            "spend": (random.gamma(2, 900, rows) - 300).round(2),
            "age": random.integers(18, 80, rows).astype(float),
            "city": random.choice(["Köln", "Paris", "New York"], rows),
            "member": random.random(rows) < 0.4,
            "joined": pd.Timestamp("2021-01-01")
            + pd.to_timedelta(random.integers(0, 900, rows), "D"),
        }
    )
    z = table.spend / 900 - table.age / 30 + (table.city == "Paris") - table.member
    table.loc[::17, "age"] = np.nan
    return table.assign(churn=np.where(random.random(rows) < expit(z), "yes", "no"))


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def set_params(changes, path="params.yaml"):
    """`changes` maps dotted keys to values."""
    from ruamel.yaml import YAML

    yaml, path = YAML(), Path(path)
    content = yaml.load(path) if path.exists() else {}
    for dotted, value in changes.items():
        *parents, key = dotted.split(".")
        section = content
        for parent in parents:
            section = section.setdefault(parent, {})
        section[key] = value
    yaml.dump(content, path)


def run_stages(dataset, model=None, last="verify"):
    """In-process, in the working folder."""
    from gdlib import pipeline

    for stage in ("split", "standardize", "train", "evaluate", "verify"):
        getattr(pipeline, stage)(dataset if stage in ("split", "standardize") else model)
        if stage == last:
            return


def project_for(table, dataset=None, model=None, last="verify", **top):
    """Runs data set `d` and model `m` on a frame, in the working folder."""
    table.to_csv("table.csv", index=False)
    Path("params.yaml").unlink(missing_ok=True)
    set_params(
        {
            "datasets.d": {"path": "table.csv", "target": table.columns[-1]} | (dataset or {}),
            "models.m": {"dataset": "d"} | (model or {}),
            **top,
        }
    )
    run_stages("d", "m", last)


def frame(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)
