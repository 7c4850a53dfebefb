"""Set a project up: check the table first, overwrite nothing, and be safe to run again."""

import filecmp
import os
import re
import shlex
import shutil
from pathlib import Path
from typing import Any

from gdlib.api import sorted_settings
from gdlib.console import listed
from gdlib.errors import GdlibError
from gdlib.files import replacing, write_text
from gdlib.leftovers import scratch_folder
from gdlib.project import template
from gdlib.project.params_file import params_text
from gdlib.project.repository import enclosing_repository, track
from gdlib.steps import constraints, messages
from gdlib.steps.advice import better_family
from gdlib.steps.notices import notices
from gdlib.steps.record import family_of
from gdlib.steps.split import split
from gdlib.tables.store import TableInfo
from gdlib.terms.encoding import Encoding


def create_project(folder: Path, table: Path, target: str, settings: dict[str, Any]) -> str:
    """Returns what to tell the user."""
    if not shutil.which("git"):
        raise GdlibError("A project needs git, which is not installed. `gdlib fit` does not.")
    root = folder.resolve()
    if root.exists() and not root.is_dir():
        raise GdlibError(f"{folder} is a file, not a folder.")
    dataset, model, memory = sorted_settings(str(table), target, settings)
    repository = enclosing_repository(root)
    files = {root / name: text for name, text in template.pipeline_files().items()}
    _refuse_clashes(files, {})

    with scratch_folder() as scratch:
        rows = split(dataset, scratch / "split", memory.bytes, finds_id=True)
        encoding = Encoding.learn(rows)
        info, remarks = rows.info, notices(rows, encoding)
        remarks += filter(None, [better_family(rows, model)])
    has_classes = family_of(model, info).has_classes
    constraints.check(encoding, model, info, len(info.labels or []) if has_classes else 0)
    if info.fold_problem and not isinstance(model.lambda_, float) and model.cv == "folds":
        raise GdlibError(f"Cannot cross-validate: {info.fold_problem}. Give --lambda a number.")

    places = {"path": f"data/{_safe(table.name)}"}
    tables = {root / places["path"]: table}
    if dataset.test_path is not None:
        name = _safe(Path(dataset.test_path).name)
        is_taken = root / "data" / name in tables
        places["test_path"] = f"data/test-{name}" if is_taken else f"data/{name}"
        tables[root / places["test_path"]] = Path(dataset.test_path)
    files[root / "params.yaml"] = params_text(
        dataset.model_copy(
            update=places | {"id": dataset.id or info.id} | _get_unit_settings(info)
        ),
        model,
        memory,
        info,
        encoding,
    )
    inside = root.relative_to(repository or root)
    workflow = (
        f".github/workflows/reproduce{''.join('-' + _safe(part) for part in inside.parts)}.yml"
    )
    files[(repository or root) / workflow] = template.workflow(_safe(root.name), inside)
    if (root / "requirements.txt").exists():
        remarks.append("requirements.txt is left as it was; CI needs it to name gdlib.")
    else:
        files[root / "requirements.txt"] = template.requirements()
    if not (root / ".gitignore").exists():
        files[root / ".gitignore"] = template.GITIGNORE
    _refuse_clashes(files, _table_files(tables))

    for path, source in _table_files(tables).items():
        if not path.exists():
            with source.open("rb") as original, replacing(path) as copy:
                shutil.copyfileobj(original, copy, 1 << 22)
    for path, text in files.items():
        if not path.exists():
            write_text(path, text)
    remarks += track(root, repository, list(files), list(tables))
    return "\n".join(
        [
            messages.decisions_table(encoding),
            "",
            messages.describe_rows(info),
            *remarks,
            "",
            f"These decisions are in {folder / 'params.yaml'}, where you can change them. Next:",
            f"  cd {shlex.quote(str(folder))} && dvc repro",
        ]
    )


def _get_unit_settings(info: TableInfo) -> dict[str, str]:
    """The inferred weight type, which must not change when the table grows."""
    return {"weight_type": info.weight_type} if info.weight_type else {}


def _table_files(tables: dict[Path, Path]) -> dict[Path, Path]:
    """Each copy and its original. A table may be a folder of Parquet parts."""
    return {
        place / file.relative_to(source): file
        for place, source in tables.items()
        for file in (source, *sorted(source.rglob("*")))
        if file.is_file()
    }


def _safe(name: str) -> str:
    """A file name that no shell, DVC template or ignore pattern reads as anything else."""
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).lstrip(".-") or "table"
    return f"{name}.table" if name in ("split", "encoding", "training", "report") else name


def _refuse_clashes(files: dict[Path, str], tables: dict[Path, Path]) -> None:
    """A file that is already what we would write is no clash, so an interrupted init can resume."""
    clashes = [
        path
        for path, text in files.items()
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == text.encode())
    ]
    clashes += [
        path
        for path, source in tables.items()
        if os.path.lexists(path)
        and not (path.is_file() and filecmp.cmp(path, source, shallow=False))
    ]
    if clashes:
        names = listed([os.path.relpath(path) for path in clashes])
        raise GdlibError(
            f"Nothing was written: init would overwrite {names}. Choose another folder."
        )
