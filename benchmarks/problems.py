"""The benchmark's data, and the one function that scores every contender."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from benchmarks.peers import Dataset
from gdlib.families import named


@dataclass
class Problem:
    X: Any  # an array, a CSR matrix, or a frame with categorical columns
    y: np.ndarray
    classes: int  # 0 for a quantity
    power: float = 0.0  # of its Tweedie deviance: 0 for ridge, 1 for Poisson, 2 for gamma
    weights: np.ndarray | None = None  # exposures, of which y is then the rate

    def take(self, rows: np.ndarray) -> "Problem":
        weights = None if self.weights is None else self.weights[rows]
        return Problem(self.matrix[rows], self.y[rows], self.classes, self.power, weights)

    def to_dataset(self) -> Dataset:
        """Return the data in a type that a peer's environment can unpickle."""
        return Dataset(self.X, self.y, self.classes, self.power, self.weights)

    @cached_property
    def matrix(self) -> Any:
        """X for contenders that take no categories. Its making is not timed."""
        if not isinstance(self.X, pd.DataFrame):
            return self.X
        from sklearn.preprocessing import OneHotEncoder

        categories = self.X.select_dtypes("category")
        levels = [list(column.cat.categories) for _, column in categories.items()]
        indicators = OneHotEncoder(categories=levels).fit_transform(categories)
        return sparse.hstack([self.X.select_dtypes("number").to_numpy(), indicators], "csr")

    @property
    def nbytes(self) -> int:
        if isinstance(self.X, pd.DataFrame):
            return int(self.X.memory_usage(index=False).sum())
        return (
            self.X.data.nbytes + self.X.indices.nbytes if sparse.issparse(self.X) else self.X.nbytes
        )

    def losses(self, weights: np.ndarray, intercept: Any) -> np.ndarray:
        z, y = self.matrix @ np.atleast_2d(weights).T.astype(np.float64) + intercept, self.y
        if self.power:
            return named("tweedie", self.power).restated(z, y).losses
        if self.classes > 2:
            return -special.log_softmax(z, 1)[np.arange(len(y)), y]
        return np.logaddexp(0, z[:, 0] * (1 - 2 * y)) if self.classes else (z[:, 0] - y) ** 2 / 2

    def objective(self, fitted: Any, alpha: float) -> float:
        penalty = alpha / 2 * np.square(fitted.coef_, dtype=np.float64).sum()
        return float(self.losses(fitted.coef_, fitted.intercept_).sum() + penalty)


def with_targets(X: Any, classes: int, signal: Any = None, positives: float = 0.5) -> Problem:
    random = np.random.default_rng(1)
    signal = X if signal is None else signal
    z = signal @ random.standard_normal((signal.shape[1], classes if classes > 2 else 1))
    z = (z - z.mean(0)) * (2 / z.std())
    if classes > 2:
        return Problem(X, (z + random.gumbel(size=z.shape)).argmax(1), classes)
    if not classes:
        return Problem(X, z[:, 0] + random.standard_normal(len(z)), 0)
    noisy = z[:, 0] + random.logistic(size=len(z))
    return Problem(X, (noisy > np.quantile(noisy, 1 - positives)).astype(np.int64), 2)


def gaussian(rows: int, columns: int, correlation: float = 0.0) -> np.ndarray:
    """Each column has this correlation with the next."""
    X = np.random.default_rng(0).standard_normal((columns, rows))
    for j in range(1, columns if correlation else 0):
        X[j] = correlation * X[j - 1] + (1 - correlation**2) ** 0.5 * X[j]
    return np.ascontiguousarray(X.T)


def dense(
    rows: int, columns: int, classes: int, correlation: float = 0.0, positives: float = 0.5
) -> Problem:
    return with_targets(gaussian(rows, columns, correlation), classes, positives=positives)


def clusters(rows: int, columns: int, classes: int) -> Problem:
    """Classes of equal size, each around its own centre."""
    y, centres = np.arange(rows) % classes, np.random.default_rng(1).normal(size=(classes, columns))
    return Problem((gaussian(rows, columns, 0.5) + centres[y]) / 2**0.5, y, classes)


def few_effects(make: Callable[[], Any], classes: int, count: int) -> Problem:
    """Only `count` of the columns matter, as L1 supposes."""
    X = make()
    return with_targets(X, classes, X[:, :: X.shape[1] // count])


def amounts(base: Problem, power: float) -> Problem:
    """With `base`'s columns: counts, amounts above 0, or claims for each unit of an exposure."""
    random, X = np.random.default_rng(2), base.matrix
    z = X @ random.standard_normal(X.shape[1])
    means = np.exp((z - z.mean()) / z.std() / 2)
    if power in (1, 2):
        y = 1.0 * random.poisson(means) if power == 1 else random.gamma(2, means / 2)
        return Problem(base.X, y, 0, power)
    exposures = random.uniform(0.1, 1, len(z))
    totals = random.gamma(random.poisson(means * exposures / 4), 2)
    return Problem(base.X, totals / exposures, 0, power, exposures)


def sorted_by_label(rows: int, columns: int) -> Problem:
    problem = dense(rows, columns, 2, 0.5)
    order = problem.y.argsort(kind="stable")
    return Problem(problem.X[order], problem.y[order], 2)


def heavy_and_rare(rows: int, columns: int) -> Problem:
    """Half of the columns are Student's t with 2 degrees of freedom; half are rare 0/1."""
    random, half = np.random.default_rng(0), columns // 2
    rare = random.random((rows, half)) < np.geomspace(1e-5, 1e-2, half)
    X = np.hstack([random.standard_t(2, (rows, half)), rare])
    return with_targets(X, 2, X * np.repeat([1, 10], half))


def unscaled(rows: int, columns: int, classes: int) -> Problem:
    X, scales = gaussian(rows, columns, 0.5), np.geomspace(1e-3, 1e4, columns)
    return with_targets((X + 5) * scales, classes, X)


def categorical(
    rows: int, levels: tuple[int, ...] = (3, 5, 10, 20, 50, 100, 300, 1000), classes: int = 2
) -> Problem:
    random = np.random.default_rng(0)
    frame = pd.DataFrame(gaussian(rows, 10), columns=[f"x{n}" for n in range(10)])
    for n, count in enumerate(levels):
        shares = 1 / np.arange(1, count + 1)  # Zipf's law
        codes = random.choice(count, rows, p=shares / shares.sum())
        frame[f"c{n}"] = pd.Categorical.from_codes(codes, range(count))
    return with_targets(frame, classes, Problem(frame, np.empty(0), 2).matrix)


def scattered(rows: int, columns: int, entries: int) -> Problem:
    random = np.random.default_rng(0)
    X = sparse.random_array((rows, columns), density=entries / columns, format="csr", rng=random)
    return with_targets(X, 2)


def real_table(path: Path, target: str) -> Problem:
    """Encoded the way that most people would, once, for every contender."""
    frame = pd.read_csv(path, sep=None, engine="python", na_values=[" "]).dropna()
    frame = frame.drop(columns=["customerID", "row.names", "id"], errors="ignore")
    y = frame.pop(target)
    numbers = frame.select_dtypes("number").columns
    frame[numbers] = (frame[numbers] - frame[numbers].mean()) / frame[numbers].std()
    X = np.ascontiguousarray(pd.get_dummies(frame).to_numpy(np.float64))
    if y.nunique() == 2:
        return Problem(X, pd.factorize(y, sort=True)[0], 2)
    return Problem(X, y.to_numpy(np.float64), 0)
