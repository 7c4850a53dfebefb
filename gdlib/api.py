"""`gdlib.fit`: the pipeline's steps at once, with no project."""

import operator
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from gdlib import families, process, steps
from gdlib import report as reports
from gdlib.console import log, metrics_in_words, quoted, suggestion
from gdlib.errors import GdlibError
from gdlib.files import refuse_to_overwrite
from gdlib.leftovers import scratch_folder
from gdlib.model.model import Model
from gdlib.params import DatasetParams, Kind, MemoryParams, ModelParams, checked
from gdlib.steps import messages
from gdlib.steps.advice import better_family
from gdlib.steps.evaluate import metrics_of, warn_of_test_rows
from gdlib.steps.split import split
from gdlib.steps.standardize import standardize
from gdlib.tables.store import SplitTable

MODEL_NAME = "baseline"
_SLOW_FILE_BYTES = 100_000_000


def fit(
    table: Any,
    target: str,
    *,
    verify: bool = True,
    report: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> Model:
    """Fit a model of column `target` to a file or data frame.

    `settings` are the keys of a data set and of a model in params.yaml, with `lambda_` for
    `lambda`; and `categorical`, a list of columns, and `memory`. With `verify`, a model that
    scikit-learn disagrees with is an error. `report` names an HTML file to write.
    """
    is_path = isinstance(table, str | os.PathLike)
    dataset, params, memory = sorted_settings(
        os.fspath(table) if is_path else "table", target, settings
    )
    if params.workers > 1:
        raise GdlibError("`workers` is for the train stage of a project: see `gdlib init`.")
    page = None if report is None else Path(report)
    refuse_to_overwrite(page, dataset.path, dataset.test_path)
    with scratch_folder() as folder, _importing_ahead(table, verify) as call:
        rows = split(dataset, folder / "split", memory.bytes, table)
        log.info(messages.describe_rows(rows.info))
        encoding = standardize(rows)
        if advice := better_family(rows, params):
            log.warning(advice)
        model, record = steps.train.train(rows, encoding, params, memory.bytes)
        log.info(messages.describe_model(model))
        if not record.before_refit:  # a refit has the scores of the fit before it
            model.metrics = metrics_of(model, rows) | model.metrics
        warn_of_test_rows(record.tested(model), rows)
        log.info("Test rows: %s", metrics_in_words(model.metrics))
        checks = None
        if verify:
            verdict = call(steps.verify.verify, model, record, SplitTable(rows.folder), params)
            if verdict.complaint:
                raise GdlibError(verdict.complaint)
            checks = verdict.metrics
            judge = (
                "By the optimality conditions" if "referee" in checks else "Against scikit-learn"
            )
            log.info("%s: %s", judge, metrics_in_words(checks))
        if page is not None:
            section = reports.section.model_section(MODEL_NAME, model, record, rows, checks)
            reports.page.write_page(page, [section])
    return model


@contextmanager
def _importing_ahead(table: Any, verify: bool) -> Iterator[Callable[..., Any]]:
    """Torch and scikit-learn each take a second to import. Yields the way to call verify."""
    is_file = isinstance(table, str | os.PathLike) and os.path.isfile(table)
    if is_file and os.path.getsize(table) > _SLOW_FILE_BYTES:
        with ThreadPoolExecutor(1) as pool:  # reading the file hides the wait
            pool.submit(import_module, "torch")
            yield operator.call
    elif verify and process.is_ours:
        with process.second_process("gdlib.steps.verify", "sklearn.linear_model") as call:
            yield call
    else:
        yield operator.call


def sorted_settings(
    path: str, target: str, settings: dict[str, Any]
) -> tuple[DatasetParams, ModelParams, MemoryParams]:
    """One flat set of settings, as the sections of params.yaml that they belong to."""
    settings = {
        key.rstrip("_"): _plain(value) for key, value in settings.items() if value is not None
    }
    categorical = settings.pop("categorical", [])
    categorical = [categorical] if isinstance(categorical, str) else categorical
    settings["columns"] = dict.fromkeys(categorical, "category") | settings.get("columns", {})
    if settings.get("task") == "auto":  # the default, which follows the settings below
        del settings["task"]
    if settings.get("family") in families.NAMES:
        settings.setdefault("task", families.named(settings["family"]).task)
    if "exposure" in settings:
        settings.setdefault("task", "regression")
    if "positive" in settings:
        settings.setdefault("task", "classification")
    # A number for lambda, or SGD, asks for the textbook objective.
    if settings.get("lambda", "auto") == "auto" and settings.get("solver") != "sgd":
        settings.setdefault("effects", "auto")
    elif settings.get("pairs"):
        settings.setdefault("effects", "curves")
    kinds = (DatasetParams, ModelParams, MemoryParams)
    known = {key for kind in kinds for key in kind.by_key()} - {"path", "target", "dataset"}
    if key := min(settings.keys() - known, default=None):
        raise GdlibError(f"There is no setting {quoted(key)}.{suggestion(key, known)}")
    settings |= {"path": path, "target": target, "dataset": "table"}

    def section(kind: type[Kind]) -> Kind:
        return checked(kind, {key: settings[key] for key in settings if key in kind.by_key()})

    dataset = section(DatasetParams)
    settings.pop("drop", None)  # the data set has done that
    return dataset, section(ModelParams), section(MemoryParams)


def _plain(value: Any) -> Any:
    """NumPy's and pandas' arrays and numbers as Python's."""
    return value.tolist() if hasattr(value, "tolist") else value
