"""What the DVC stages call. Each function reads params.yaml and writes its stage's outputs.

Projects made by `gdlib init` hold scripts that call these, so their names and files are stable.
Steps load on first use, so a stage imports only the libraries that it needs.
"""

__lazy_modules__ = ["typer"]

import hashlib
import json
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import typer

from gdlib import process, steps
from gdlib import report as reports
from gdlib.console import log, metrics_in_words, reporting
from gdlib.errors import GdlibError
from gdlib.files import write_json, write_text
from gdlib.params import DownloadParams, GenerateParams, Params

FINGERPRINT_FILE = Path("data/gdlib.fingerprint")


def run(main: Callable[..., None]) -> None:
    """Run a stage script's `main` as a command."""
    names = sys.argv[1:]
    has_options = any(name.startswith("-") for name in names)
    # A script that its user has added to may need typer, or leave a file for Python to close.
    is_unedited = {name for name in main.__globals__ if name[:2] != "__"} == {"pipeline", "main"}
    with reporting():
        if is_unedited and not has_options and len(names) == main.__code__.co_argcount:
            process.take_over()
            main(*names)
            return
        app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)
        app.command()(main)
        app()


def fingerprint() -> None:
    """Record what DVC cannot watch for itself: which gdlib is installed, and the test files."""
    package, digest = Path(__file__).parent, hashlib.sha256()
    for path in sorted(path for suffix in ("py", "html") for path in package.rglob(f"*.{suffix}")):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    write_text(FINGERPRINT_FILE, digest.hexdigest() + "\n")
    with suppress(GdlibError, OSError):  # the stage that reads a bad setting reports it
        params = Params()
        for name in params.names("datasets"):
            with suppress(GdlibError, OSError):
                _record_test_file(name, params.dataset(name).test_path)


def _record_test_file(name: str, test_path: str | None) -> None:
    """Write the checksum of a data set's test file to one of split's outputs.

    DVC has no optional dependency, but it does rerun a stage whose output has changed.
    """
    record = Path(f"data/split/{name}.test-file")
    record.unlink(missing_ok=True)  # were it a link, writing would change the file behind it
    if test_path is None:
        write_text(record, "This data set has no test_path.\n")
        return
    source, lines = Path(test_path), []
    for path in filter(Path.is_file, [source, *sorted(source.rglob("*"))]):
        with path.open("rb") as stream:
            lines.append(hashlib.file_digest(stream, "sha256").hexdigest() + "\n")
    write_text(record, "".join(lines))


def generate(name: str) -> None:
    params = Params().entry(GenerateParams, "generate", name)
    steps.generate.generate(params, Path(f"data/raw/{name}.csv"))


def download(name: str) -> None:
    params = Params().entry(DownloadParams, "download", name)
    steps.download.download(params, Path(f"data/raw/{name}.csv"))


def split(name: str) -> None:
    params = Params()
    dataset = params.dataset(name)
    _record_test_file(name, dataset.test_path)
    table = steps.split.split(dataset, Path(f"data/split/{name}"), params.memory)
    log.info(steps.messages.describe_rows(table.info))


def standardize(name: str) -> None:
    encoding = steps.standardize.standardize(steps.stored.table(name))
    write_text(Path(f"data/encoding/{name}.json"), encoding.model_dump_json(indent=1) + "\n")


def train(name: str) -> None:
    params = Params().model(name)  # first, so that a bad setting need not wait for torch
    steps.train_stage.run(name, params)


def evaluate(name: str) -> None:
    model, table = steps.stored.tested(name)
    model.metrics = steps.evaluate.metrics_of(model, table) | model.metrics
    steps.evaluate.warn_of_test_rows(model, table)
    rows = steps.evaluate.scored(model, table, "test") if table.info.test_rows else None
    steps.plots.write(name, steps.plots.evaluation_plots(model, rows, table.info.min_count))
    write_json(Path(f"metrics/evaluate/{name}.json"), model.metrics)
    log.info(metrics_in_words(model.metrics))


def verify(name: str) -> None:
    model, table = steps.stored.trained(name)
    verdict = steps.verify.verify(model, steps.stored.record(name), table, Params().model(name))
    write_json(Path(f"metrics/verify/{name}.json"), verdict.metrics)
    # Metrics are committed. This file is not, so a fresh clone lacks it and verifies again.
    figures = metrics_in_words(verdict.metrics)
    passed = "is at its optimum" if "referee" in verdict.metrics else "agrees with scikit-learn"
    outcome = verdict.complaint or f"The model {name} {passed}."
    write_text(Path(f"reports/{name}-verify.txt"), f"{outcome}\n{figures}\n")
    if verdict.complaint:
        raise GdlibError(f"{verdict.complaint} The report has not been updated.")
    log.info(figures)


def explain(name: str) -> None:
    model, table = steps.stored.trained(name)
    model.metrics, checks = (
        json.loads(Path(f"metrics/{stage}/{name}.json").read_bytes())
        for stage in ("evaluate", "verify")
    )
    record = steps.stored.record(name)
    section = reports.section.model_section(name, model, record, table, checks)
    write_text(Path(f"data/report/{name}.json"), section.model_dump_json() + "\n")
    reports.coefficients.write_coefficients(model, Path(f"reports/{name}-coefficients.csv"))


def report() -> None:
    stored = (Path(f"data/report/{name}.json").read_bytes() for name in Params().names("models"))
    sections = list(map(reports.page.Section.model_validate_json, stored))
    reports.page.write_page(Path("reports/index.html"), sections, _comparisons())
    log.info("The report is reports/index.html.")


def _comparisons() -> list[Any]:
    """Each model against the first of its data set."""
    params, first, found = Params(), dict[str, str](), []
    for name in params.names("models"):
        if (rival := first.setdefault(params.model(name).dataset, name)) != name:
            found.append((name, rival, steps.stored.differences_of(name, rival)))
    return found
