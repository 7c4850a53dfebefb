"""A new project's place in git and DVC."""

import contextlib
import logging
import os
import subprocess
from pathlib import Path

lazy from dvc.exceptions import DvcException
lazy from dvc.repo import Repo

from gdlib.errors import GdlibError

_STAND_IN_IDENTITY = {"name": "gdlib user", "email": "user@localhost"}
_DVC_OWN_FILES = (".dvc/config", ".dvc/.gitignore", ".dvcignore", "data/.gitignore")


def enclosing_repository(root: Path) -> Path | None:
    """None also where that repository ignores the folder, as DVC could then not work in it."""
    existing = next(path for path in (root, *root.parents) if path.is_dir())
    top = _git(existing, "rev-parse", "--show-toplevel")
    if top is None or _git(existing, "check-ignore", "--", str(root / "dvc.yaml")):
        return None
    return Path(top).resolve()


def track(root: Path, repository: Path | None, files: list[Path], tables: list[Path]) -> list[str]:
    """Give the tables to DVC and the other files to git. Returns what to tell the user."""
    if repository is None:
        _git(root, "init", "--quiet", check=True)
    _set_up_dvc(root, tables, inside_another=root != (repository or root))
    made_by_dvc = [root / name for name in _DVC_OWN_FILES]
    made_by_dvc += [table.with_name(f"{table.name}.dvc") for table in tables]
    paths = [str(path) for path in (*files, *made_by_dvc) if path.exists()]
    # Queued experiments see only the files that git knows of.
    _git(root, "--literal-pathspecs", "add", "--force", "--", *paths, check=True)
    remarks = _ensure_identity(root)
    if _git(root, "rev-parse", "--verify", "HEAD"):
        return [*remarks, "The project's files are staged in git, for you to commit."]
    return remarks + _commit_first(root, paths)


def _ensure_identity(root: Path) -> list[str]:
    """An experiment is a commit, and DVC fails if git has no name and email to put on it."""
    remarks = []
    for key, stand_in in _STAND_IN_IDENTITY.items():
        variables = [f"GIT_{role}_{key.upper()}" for role in ("AUTHOR", "COMMITTER")]
        if not (_git(root, "config", f"user.{key}") or all(map(os.environ.get, variables))):
            _git(root, "config", "--local", f"user.{key}", stand_in, check=True)
            remarks.append(
                f"Git had no user.{key}, so in this repository it is now {stand_in!r}. "
                f"Set your own there with `git config user.{key}`."
            )
    return remarks


def _commit_first(root: Path, paths: list[str]) -> list[str]:
    """An experiment starts from a commit. Whatever else is staged stays out of this one."""
    commit = ("commit", "--quiet", "--only", "--message", "Start a gdlib project")
    try:
        _git(root, "--literal-pathspecs", *commit, "--", *paths, check=True)
    except GdlibError as error:  # a hook or a signing key, say
        return [str(error), "`dvc exp run` needs a first commit; `dvc repro` does not."]
    return ["The project's files are git's first commit."]


def _git(folder: Path, *arguments: str, check: bool = False) -> str | None:
    done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=False)
    if check and done.returncode:
        raise GdlibError(f"git failed: {os.fsdecode(done.stderr).strip()}")
    return None if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")


def _set_up_dvc(root: Path, tables: list[Path], inside_another: bool) -> None:
    logging.getLogger("dvc").setLevel(logging.ERROR)
    try:
        if not (root / ".dvc").is_dir():
            with Repo.init(str(root), subdir=inside_another) as repo, repo.config.edit() as config:
                config["core"].update(analytics=False, check_update=False)
        # A table that git already tracks is visible to queued experiments as it is.
        untracked = [str(path) for path in tables if not _git(root, "ls-files", "--", str(path))]
        with contextlib.chdir(root), Repo(str(root)) as repo, repo.scm_context(quiet=True):
            repo.add(untracked, relink=False)
    except DvcException as error:
        raise GdlibError(f"DVC could not set the project up: {error}") from None
