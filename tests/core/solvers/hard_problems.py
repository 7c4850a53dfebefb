"""Random problems of the kinds that trip solvers up, and their optima in extended precision.

The solver here shares nothing with gdlib's. To try many problems: python hard_problems.py 0 2000
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.linalg
import scipy.sparse

import gdlib

LONG = np.longdouble
TRAPS = ["outlier", "wild row", "heavy tails", "rare", "scales", "offsets", "twins"]
TRAPS += ["zero weights", "extreme weights", "rare class"]
STORAGES = ["dense", "float32", "column-major", "sparse", "categories"]
# Compiled whole; in torch calls; solved in the rows' span; started from a diagonal; sampled.
SHAPES = {
    "small": (400, 5),
    "medium": (5000, 30),
    "wide": (30, 60),
    "broad": (2500, 260),
    "large": (100_000, 10),
}


@dataclass
class Hard:
    given: object  # X as the estimator gets it
    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    classes: int  # 0 for ridge
    alpha: float
    intercept: bool
    description: str


def hard_problem(seed, size=None):
    random = np.random.default_rng(seed)
    size = size or random.choice(list(SHAPES), p=[0.5, 0.27, 0.1, 0.04, 0.09])
    rows, columns = (int(each * random.uniform(1, 1.5)) for each in SHAPES[size])
    classes = int(random.choice([0, 2] if size == "broad" else [0, 2, 2, 3]))
    traps, storage = (
        list(random.choice(TRAPS, random.integers(1, 4), False)),
        random.choice(STORAGES),
    )
    X = random.standard_normal((rows, columns))
    X[:, 1:] += random.choice([0, 0.5, 1]) * X[:, :-1]
    some = random.choice(columns, max(columns // 4, 2), False)
    if storage == "sparse":
        X *= random.random(X.shape) < 0.3
    if "heavy tails" in traps:
        X[:, some] *= np.abs(random.standard_cauchy((rows, len(some))))
    if "rare" in traps:
        X[:, some] = random.random((rows, len(some))) < random.uniform(1, 8, len(some)) / rows
    if "twins" in traps:
        X[:, 0] = X[:, 1] + 10 ** random.uniform(-4, -1) * X[:, 0]
    z = X @ random.standard_normal((columns, max(classes, 1))) * random.choice([0.3, 1, 3])
    z = z / columns**0.5 + ("rare class" in traps) * 4 * np.eye(max(classes, 1))[0]
    y = (z + random.gumbel(size=z.shape)).argmax(1)
    y[:classes] = range(classes)
    y = y if classes else z[:, 0] + random.standard_normal(rows)

    weights = np.ones(rows)
    if "extreme weights" in traps:
        weights = 10 ** random.uniform(-6, 6, rows)
        if random.random() < 0.5:
            weights = np.where(random.random(rows) < 3 / rows, 1e8, 1.0)
    for _ in range(random.integers(1, 4) * ("outlier" in traps)):
        outlier = random.choice([-1, 1]) * 10 ** random.uniform(2, 12)
        X[random.integers(rows), random.integers(columns)] = outlier
    if "wild row" in traps:
        X[random.integers(rows)] *= 10 ** random.uniform(2, 7)
    intercept = "offsets" in traps or random.random() < 0.8
    if "offsets" in traps:
        X[:, some] += 10 ** random.uniform(
            1, 4 if storage in ("sparse", "float32") else 9, len(some)
        )
    if "scales" in traps:
        X *= 10 ** random.uniform(-6, 6, columns)
    if "zero weights" in traps:
        ignored = (random.random(rows) < 0.05) & (np.arange(rows) >= classes)
        weights[ignored], X[ignored, some[0]] = 0, 1e20
        y = y if classes else np.where(ignored, 1e15, y)

    given = X = X.astype(np.float32) if storage == "float32" else X
    if storage == "column-major":
        given = np.asfortranarray(X)
    elif storage == "sparse":
        given = scipy.sparse.csr_array(X)
    elif storage == "categories":
        levels = np.minimum(random.geometric(0.4, rows), 12)
        given = pd.DataFrame(X).add_prefix("x").assign(kind=pd.Categorical(levels))
        X = pd.get_dummies(given).to_numpy(float)
    alpha = 10 ** random.uniform(-4, 3)
    is_determined = not {"rare", "extreme weights", "rare class"} & set(traps)
    if is_determined and storage != "categories" and size != "wide" and random.random() < 0.3:
        alpha = 0.0
    text = f"{seed}: {X.shape} {storage}, {classes} classes, alpha {alpha:.1e}, {', '.join(traps)}"
    return Hard(given, X.astype(float), y, weights, classes, alpha, intercept, text)


def probabilities(z, classes):
    """Of every class; with two, the first has the score 0."""
    z = np.c_[np.zeros_like(z), z] if classes == 2 else z
    powers = np.exp((z - z.max(1, keepdims=True)).astype(float))
    return powers / powers.sum(1, keepdims=True)


def slopes(z, y, classes):
    if not classes:
        return z - y[:, None]
    p, own = probabilities(z, classes), np.eye(classes, dtype=bool)[y]
    others = np.where(own, 0, p)
    return np.where(own, -others.sum(1, keepdims=True), others)[:, -z.shape[1] :]


def hessian_root(X, z, weights, classes):
    """A tall matrix whose Gram matrix is the loss's Hessian."""
    if classes < 3:
        curvature = probabilities(z, 2).prod(1) if classes else 1
        return (X * np.sqrt(weights * curvature)[:, None]).astype(float)
    p, unit = probabilities(z, classes), np.eye(classes)
    pairs = [(a, b) for a in range(classes) for b in range(a)]
    parts = ((X * np.sqrt(weights * p[:, a] * p[:, b])[:, None]).astype(float) for a, b in pairs)
    return np.vstack(
        [np.kron(unit[a] - unit[b], x) for (a, b), x in zip(pairs, parts, strict=True)]
    )


def optimum(X, y, weights, classes, alpha, intercept, start=None):
    """Weights (p, k) and intercepts (k,), by Newton's method with an exact line search.

    `start`, a fitted estimator, only saves iterations: the optimum is unique, and is not accepted
    until a step is negligible for every row. None where even this precision cannot pin it down.
    """
    X, y, weights = X[weights > 0], y[weights > 0], weights[weights > 0]
    centre = np.median(X, 0).astype(LONG) * intercept
    X = np.c_[np.ones((len(X), int(intercept))), X - centre]
    k, q = classes if classes > 2 else 1, X.shape[1]
    penalty = np.r_[[0] * intercept, [alpha] * len(centre)][:, None]
    fixed = np.diag(np.tile(np.sqrt(penalty[:, 0]), k))
    if k > 1:  # a common shift of the classes' scores is free, so pin it
        typical = np.sqrt(weights.mean()) * np.median(np.abs(X), 0).astype(float)
        fixed = np.vstack([fixed, np.tile(np.diag(typical + 1e-8), k)])
    w, sizes = np.zeros((q, k), LONG), np.abs(X)
    if start is not None:
        w[int(intercept) :] = np.atleast_2d(start.coef_).T
        w[: int(intercept)] = start.intercept_ + centre @ w[int(intercept) :]
    for _ in range(150):
        z = X @ w
        gradient = X.T @ (weights[:, None] * slopes(z, y, classes)) + penalty * w
        root = np.vstack([hessian_root(X, z, weights, classes), fixed])
        factor = np.linalg.qr(root[np.argsort(-np.abs(root).max(1))], "r")
        step = -scipy.linalg.cho_solve((factor, False), gradient.T.ravel().astype(float))
        step = step.reshape(k, q).T.astype(LONG)
        step -= (k > 1) * step.mean(1, keepdims=True)
        change = X @ step
        small = np.abs(change) <= 1e-9 * (1 + sizes @ np.abs(w))
        if k > 1:  # large scores can still be tied, and then their difference must have settled
            in_play, leader = probabilities(z, k) > 1e-300, z.argmax(1)[:, None]
            small &= ~in_play | (np.abs(change - np.take_along_axis(change, leader, 1)) < 0.01)
        if small.all() and abs(step).max() <= 1e-9 * abs(w).max():
            w += step
            return w[int(intercept) :], w[0] * intercept - centre @ w[int(intercept) :]

        def slope_at(t, z=z, change=change, w=w, step=step):
            along = weights @ (slopes(z + t * change, y, classes) * change).sum(1)
            return along + (penalty * (w + t * step) * step).sum()

        low, high, t, first = 0, np.inf, LONG(1), slope_at(0)
        for _ in range(80 * (np.abs(change).max() > 1e-3 and classes > 0)):
            if abs(slope := slope_at(t)) <= 0.1 * abs(first):
                break
            low, high = (t, high) if slope < 0 else (low, t)
            t = 2 * t if high == np.inf else (low + high) / 2
        w = w + t * step
    return None


def error(problem, fitted, best):
    """The largest relative error: in the weights as they are, in units of their columns, and in
    the scores. A score counts relative to the terms that sum to it, as rounding does."""
    (weights, intercept), X = best, problem.X[problem.weights > 0]
    wrong = np.atleast_2d(fitted.coef_).T - weights
    centre = np.median(X, 0) * problem.intercept
    spread = np.median(np.abs(X - centre), 0)[:, None]
    offset = fitted.intercept_ - intercept + centre @ wrong
    scores = (X - centre) @ wrong + offset - (offset.mean() if problem.classes > 2 else 0)
    return float(
        max(
            np.abs(wrong).max() / np.abs(weights).max(),
            np.abs(wrong * spread).max() / max(np.abs(weights * spread).max(), 1e-2),
            (np.abs(scores) / (1 + np.abs(X - centre) @ np.abs(weights))).max(),
        )
    )


def fit(problem, **settings):
    settings["fit_intercept"] = problem.intercept
    estimator = gdlib.Ridge(problem.alpha, **settings)
    if problem.classes:
        estimator = gdlib.LogisticRegression(
            C=1 / problem.alpha if problem.alpha else np.inf, **settings
        )
    weights = None if (problem.weights == 1).all() else problem.weights
    return estimator.fit(problem.given, problem.y, weights)


def best_of(problem, start=None):
    p = problem
    return optimum(p.X, p.y, p.weights, p.classes, p.alpha, p.intercept, start)


def error_of_fit(problem):
    """Tables of many rows spare the reference its first steps. None if it finds no optimum."""
    try:
        fitted = fit(problem)
    except gdlib.FitError:
        return None if best_of(problem) is None else np.inf
    best = best_of(problem, fitted if len(problem.y) > 1000 else None)
    return None if best is None else error(problem, fitted, best)


if __name__ == "__main__":
    errors = []
    for problem in map(hard_problem, range(int(sys.argv[1]), int(sys.argv[2]))):
        found = error_of_fit(problem)
        if found is None or not found <= 1e-6:
            print(f"{problem.description}: off by {found}", flush=True)
        errors += [] if found is None else [found]
    print(f"{len(errors)} problems with a reference; the worst is off by {max(errors):.1e}.")
