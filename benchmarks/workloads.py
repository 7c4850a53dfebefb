"""What is raced."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks import problems as make
from benchmarks.commands import fit_file, init_and_repro, predict_file, waiting
from benchmarks.fits import sgd_epochs, single_fit
from benchmarks.paths import l1_path, tweedie_sweep
from benchmarks.problems import Problem
from benchmarks.race import Outcome
from benchmarks.sweeps import logistic_sweep, ridge_sweep

M, K = 1_000_000, 1000


@dataclass(frozen=True)
class Workload:
    title: str
    race: Callable[[Problem, bool], Outcome]
    problem: Callable[[], Problem]


def _dense(
    rows: int, columns: int, classes: int, correlation: float = 0.0
) -> Callable[[], Problem]:
    return partial(make.dense, rows, columns, classes, correlation)


def _l1_paths() -> Iterator[tuple[str, Workload]]:
    """A path ends at the share of its first penalty that glmnet or scikit-learn would take."""
    shapes: dict[str, tuple[str, Callable[[], Any], int, float]] = {
        "": ("200k x 100", partial(make.gaussian, 200 * K, 100, 0.5), 20, 1e-3),
        "wide-": ("500 x 20,000", partial(make.gaussian, 500, 20 * K, 0.5), 20, 1e-2),
        "sparse-": ("sparse 100k x 50k", lambda: make.scattered(100 * K, 50 * K, 50).X, 500, 1e-2),
    }
    for prefix, (shape, X, count, lowest) in shapes.items():
        for key, title, classes in (("lasso", "Lasso", 0), ("l1", "L1 logistic", 2)):
            problem = partial(make.few_effects, X, classes, count)
            race = partial(l1_path, lowest=lowest)
            yield prefix + key, Workload(f"{title} path, {shape}", race, problem)


leave_one_out = partial(ridge_sweep, leave_one_out=True)
WORKLOADS = {
    "correlated": Workload("Logistic, 1M x 100, correlated", single_fit, _dense(M, 100, 2, 0.9)),
    "independent": Workload("Logistic, 1M x 100, independent", single_fit, _dense(M, 100, 2)),
    "ridge": Workload("Ridge, 1M x 100", single_fit, _dense(M, 100, 0, 0.5)),
    "sweep": Workload("Logistic sweep, 200k x 100", logistic_sweep, _dense(200 * K, 100, 2, 0.5)),
    "ridge-sweep": Workload("Ridge sweep, 200k x 100", ridge_sweep, _dense(200 * K, 100, 0, 0.5)),
    "loo": Workload("Ridge leave-one-out, 200k x 100", leave_one_out, _dense(200 * K, 100, 0, 0.5)),
    "sgd": Workload("SGD, 5 epochs, 200k x 100", sgd_epochs, _dense(200 * K, 100, 2)),
    "small": Workload("Logistic, 1,000 x 20", single_fit, _dense(K, 20, 2, 0.5)),
    "small-ridge": Workload("Ridge, 1,000 x 20", single_fit, _dense(K, 20, 0, 0.5)),
    "categories": Workload(
        "Logistic, 500k, 8 categories", single_fit, partial(make.categorical, 500 * K)
    ),
    "categories-sweep": Workload(
        "Logistic sweep, 500k, 8 categories", logistic_sweep, partial(make.categorical, 500 * K)
    ),
    "softmax": Workload(
        "Softmax, 200k x 100, 10 classes", single_fit, _dense(200 * K, 100, 10, 0.5)
    ),
    "sparse": Workload(
        "Sparse logistic, 100k x 50k", single_fit, partial(make.scattered, 100 * K, 50 * K, 50)
    ),
    "wide-sweep": Workload(
        "Logistic sweep, 500 x 20,000", logistic_sweep, _dense(500, 20 * K, 2, 0.5)
    ),
    "wide-ridge-sweep": Workload(
        "Ridge sweep, 500 x 20,000", ridge_sweep, _dense(500, 20 * K, 0, 0.5)
    ),
    "wide-loo": Workload(
        "Ridge leave-one-out, 500 x 20,000", leave_one_out, _dense(500, 20 * K, 0, 0.5)
    ),
    "classes": Workload(
        "Softmax sweep, 5,000 x 10, 100 classes",
        logistic_sweep,
        partial(make.clusters, 5 * K, 10, 100),
    ),
    "more-classes": Workload(
        "Softmax sweep, 5,000 x 10, 1,000 classes",
        logistic_sweep,
        partial(make.clusters, 5 * K, 10, K),
    ),
    "classes-levels": Workload(
        "Softmax sweep, 20k, 40 classes, 1,500 levels",
        logistic_sweep,
        partial(make.categorical, 20 * K, (1500,), 40),
    ),
    "poisson": Workload(
        "Poisson, 1M x 100, correlated",
        single_fit,
        lambda: make.amounts(make.dense(M, 100, 0, 0.9), 1),
    ),
    "gamma": Workload(
        "Gamma, 1M x 100, correlated",
        single_fit,
        lambda: make.amounts(make.dense(M, 100, 0, 0.9), 2),
    ),
    "tweedie": Workload(
        "Tweedie sweep with exposure, 500k, 8 categories",
        tweedie_sweep,
        lambda: make.amounts(make.categorical(500 * K), 1.5),
    ),
    **dict(_l1_paths()),
    "predict": Workload("Predict 1M x 20, file to file", predict_file, _dense(M, 20, 2)),
    "predict-100": Workload("Predict 1M x 100, file to file", predict_file, _dense(M, 100, 2)),
    "predict-polars": Workload(
        "Predict 1M x 100, against bare Polars",
        partial(predict_file, polars=True),
        _dense(M, 100, 2),
    ),
    "fit-file": Workload("gdlib fit, 1M x 100 CSV", fit_file, _dense(M, 100, 2, 0.9)),
    "pipeline": Workload("init + dvc repro, 1M x 100 CSV", init_and_repro, _dense(M, 100, 2, 0.9)),
    "tenth": Workload("Logistic, 100k x 100, correlated", single_fit, _dense(100 * K, 100, 2, 0.9)),
    "tall": Workload("Logistic, 5M x 10", single_fit, _dense(5 * M, 10, 2, 0.5)),
    "tall-ridge": Workload("Ridge, 5M x 10", single_fit, _dense(5 * M, 10, 0, 0.5)),
    "broad": Workload("Logistic, 50k x 1,000", single_fit, _dense(50 * K, K, 2, 0.5)),
    "broad-ridge": Workload("Ridge, 50k x 1,000", single_fit, _dense(50 * K, K, 0, 0.5)),
    "rare-class": Workload(
        "Logistic, 500k x 100, 1% positives",
        single_fit,
        partial(make.dense, 500 * K, 100, 2, 0.5, 0.01),
    ),
    "sorted": Workload(
        "Logistic, 500k x 100, sorted by label",
        single_fit,
        partial(make.sorted_by_label, 500 * K, 100),
    ),
    "heavy": Workload(
        "Logistic, 500k x 100, heavy tails, rare 0/1",
        single_fit,
        partial(make.heavy_and_rare, 500 * K, 100),
    ),
    "unscaled": Workload(
        "Logistic, 200k x 100, unscaled", single_fit, partial(make.unscaled, 200 * K, 100, 2)
    ),
}

if folder := os.environ.get("GDLIB_REFERENCE_DATA"):
    for key, file, target, race in (
        ("saheart", "SAheart.csv", "chd", logistic_sweep),
        ("telco", "Telco-Customer-Churn.csv", "Churn", logistic_sweep),
        ("bank", "bank-additional.csv", "y", logistic_sweep),
        ("adult", "adult.data", "target", logistic_sweep),
        ("wine", "winequality-red.csv", "quality", ridge_sweep),
        ("prostate", "prostate.csv", "lpsa", ridge_sweep),
    ):
        WORKLOADS[key] = Workload(
            f"Sweep on {file}", race, partial(make.real_table, Path(folder, file), target)
        )
    telco = Path(folder, "Telco-Customer-Churn.csv")
    for key, command, in_project in (
        ("telco-fit", "gdlib fit", False),
        ("telco-repro", "dvc repro", True),
    ):
        WORKLOADS[key] = Workload(
            f"{command} on {telco.name}",
            partial(
                waiting, table=telco, target="Churn", id_column="customerID", in_project=in_project
            ),
            WORKLOADS["telco"].problem,
        )
