"""Real DVC, on this repository's pipeline and on projects that `gdlib init` makes."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from helpers import ROOT, customers, read_json, set_params
from ruamel.yaml import YAML

import gdlib
from gdlib.params import Params


def stages_run(output):
    return set(re.findall(r"Running stage '(.*)'", output)) - {"fingerprint"}


@pytest.mark.slow
def test_the_shipped_pipeline(example, run):
    for name in ("gdlib", "stages", "plots/templates"):
        shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
    Path(".dvc").mkdir()
    for name in ("dvc.yaml", ".gitignore", ".dvcignore", ".dvc/config", ".dvc/.gitignore"):
        shutil.copy(ROOT / name, name)
    text = Path("params.yaml").read_text()
    text = re.sub(r"(?s)\n  (line|ridge_tuned|least_squares):.*?(?=\n  \w|\n\n|\Z)", "", text)
    Path("params.yaml").write_text(text)
    run("git", "init", "-q")
    assert "Rebuilt the table" in run("dvc", "repro")
    assert not stages_run(run("dvc", "repro"))
    run("git", "add", ".")
    run("git", "commit", "-qm", "baseline")
    assert max(map(len, run("dvc", "metrics", "show", "metrics/evaluate").splitlines())) <= 120

    changed = stages_run(run("dvc", "exp", "run", "-S", "models.ridge.lambda=1e-3"))
    assert changed == {"train@ridge", "evaluate@ridge", "verify@ridge", "explain@ridge", "report"}
    assert re.search(r"models.ridge.lambda +10.0 +0.001", run("dvc", "params", "diff"))
    assert re.search(r"ridge.json +r2 +0.24\d* +0.78", run("dvc", "metrics", "diff"))
    assert "WARN" not in run("dvc", "plots", "diff")

    run("git", "clone", "-q", ".", "clone")
    assert {"verify@logistic", "verify@ridge"} <= stages_run(run("dvc", "repro", cwd="clone"))


@pytest.fixture
def no_git_identity(here, monkeypatch):
    for name in [name for name in os.environ if name.startswith("GIT_") or name == "EMAIL"]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("HOME", str(here))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    Path(".gitconfig").write_text("[user]\nuseConfigOnly = true\n")


def fetch_tables_as_the_workflow_does(run, project):
    workflow = YAML().load(Path(project, ".github/workflows/reproduce.yml"))
    steps = workflow["jobs"]["reproduce"]["steps"]
    (command,) = [step["run"] for step in steps if "dvc pull" in step.get("run", "")]
    run("bash", "-e", "-o", "pipefail", "-c", command, cwd=project)


@pytest.mark.slow
def test_an_experiment_straight_after_init(no_git_identity, cli, run):
    customers().to_csv("table.csv", index=False)
    assert "no user.email" in cli("init", "p", "--data", "table.csv", "--target", "churn")
    assert not run("git", "status", "--porcelain", cwd="p")
    run("dvc", "exp", "run", "-S", "models.baseline.lambda=3", cwd="p")
    assert gdlib.load("p/models/baseline.json").penalty == 3
    assert run("dvc", "plots", "show", cwd="p").splitlines() == [
        Path("p/dvc_plots/index.html").resolve().as_uri()
    ]
    # With changes in the workspace, DVC stashes them, which takes an identity too.
    run("dvc", "exp", "run", "-S", "datasets.table.seed=1", "split", cwd="p")


@pytest.mark.parametrize("has_history", [False, True])
@pytest.mark.slow
def test_init_commits_none_of_the_users_work(here, cli, run, has_history):
    run("git", "init", "-q")
    if has_history:
        run("git", "commit", "-qm", "mine", "--allow-empty")
    customers().to_csv("table.csv", index=False)
    Path("p").mkdir()
    Path("p/draft.txt").write_text("not ready")
    run("git", "add", "p/draft.txt")
    cli("init", "p", "--data", "table.csv", "--target", "churn")
    assert run("git", "rev-list", "--count", "HEAD") == "1\n"
    assert {"A  p/draft.txt", "?? table.csv"} <= set(run("git", "status", "-s").splitlines())
    run("dvc", "exp", "run", "--temp", "-S", "datasets.table.seed=1", "split", cwd="p")
    assert "[user]" not in Path(".git/config").read_text()
    assert "draft" not in run("git", "ls-tree", "-r", "HEAD")


@pytest.mark.slow
def test_a_clone_of_a_project(here, cli, run):
    customers(400)[:300].to_csv("table.csv", index=False)
    customers(400)[300:].to_csv("later.csv", index=False)
    cli("init", "p", "--data", "table.csv", "--target", "churn", "--test-path", "later.csv")
    run("dvc", "remote", "add", "-d", "store", here / "store", cwd="p")
    run("dvc", "repro", cwd="p")
    run("git", "add", ".", cwd="p")
    run("git", "commit", "-qm", "baseline", cwd="p")
    run("dvc", "push", cwd="p")
    assert not [path for path in Path("p").rglob("*") if path.is_symlink()]

    run("git", "clone", "-q", "p", "pulled")
    run("dvc", "pull", cwd="pulled")
    assert run("dvc", "status", cwd="pulled").split() == ["fingerprint:", "always", "changed"]
    assert not stages_run(run("dvc", "repro", cwd="pulled"))

    run("git", "clone", "-q", "p", "rebuilt")
    fetch_tables_as_the_workflow_does(run, "rebuilt")
    assert "passed True" in run("dvc", "repro", "verify", cwd="rebuilt")


@pytest.mark.slow
def test_the_workflow_when_git_tracks_the_table(here, cli, run):
    run("git", "init", "-q")
    Path("data").mkdir()
    customers().to_csv("data/table.csv", index=False)
    run("git", "add", "data")
    run("git", "commit", "-qm", "table")
    cli("init", ".", "--data", "data/table.csv", "--target", "churn")
    run("git", "commit", "-qm", "project")
    run("git", "clone", "-q", ".", "clone")
    fetch_tables_as_the_workflow_does(run, "clone")
    assert "split@table" in stages_run(run("dvc", "repro", "split", cwd="clone"))


@pytest.mark.slow
def test_a_test_file_that_is_named_later_is_watched(here, cli, run):
    table = customers(400)
    table[:300].to_csv("table.csv", index=False)
    cli("init", ".", "--data", "table.csv", "--target", "churn")
    run("dvc", "repro", "split")
    set_params({"datasets.table.test_path": str(here / "later.csv")})
    for first, count in ((300, 100), (350, 50), (300, 100)):
        table[first:].to_csv("later.csv", index=False)
        assert f"{count} test rows" in run("dvc", "repro", "split")
    assert not stages_run(run("dvc", "repro", "split"))


@pytest.mark.slow
def test_a_project_that_has_a_link_to_its_test_file(here, cli, run):
    """As version 0.1.0 left its projects."""
    table = customers(400)
    table[:300].to_csv("table.csv", index=False)
    table[300:].to_csv("later.csv", index=False)
    cli("init", ".", "--data", "table.csv", "--target", "churn", "--test-path", "later.csv")
    stages = Path("dvc.yaml").read_text()
    Path("dvc.yaml").write_text(stages.replace("{persist: true}", "{cache: false, persist: true}"))
    Path("data/split").mkdir()
    Path("data/split/table.test-file").symlink_to("../later.csv")
    run("dvc", "repro", "split")
    assert Path("data/later.csv").read_bytes() == Path("later.csv").read_bytes()
    table[350:].to_csv("data/later.csv", index=False)
    assert "50 test rows" in run("dvc", "repro", "split")


@pytest.mark.slow
def test_a_new_project(here, run):
    table = customers(400).rename(columns={"spend": "spend.$ {x}: no", "age": "2020-01-01"})
    table[:300].to_csv("my export (2).csv", sep=";", index=False)
    table[300:].to_csv("later.csv", index=False)
    before = Path("my export (2).csv").read_bytes()
    said = run(
        "gdlib",
        "init",
        "churn",
        "--data",
        "my export (2).csv",
        "--target",
        "churn",
        "--test-path",
        "later.csv",
    )
    assert re.search(r"customer +left out +unique id", said)
    assert "100 test rows (separate test file)" in said

    def dvc(*arguments):
        return run("dvc", *arguments, cwd="churn")

    # Kill the whole run while train is at work; the next one has to finish the job.
    running = psutil.Popen(
        ["dvc", "repro"], cwd="churn", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    while running.poll() is None and not Path("churn/data/encoding/table.json").exists():
        time.sleep(0.02)
    time.sleep(1)
    for process in [running, *running.children(recursive=True)]:
        process.kill()
    running.wait()
    dvc("repro")
    assert read_json("churn/metrics/verify/baseline.json")["passed"]
    assert Path("my export (2).csv").read_bytes() == before
    at_once = gdlib.fit("my export (2).csv", "churn", test_path="later.csv")
    assert gdlib.load("churn/models/baseline.json").coefficients == pytest.approx(
        at_once.coefficients
    )
    assert not stages_run(dvc("repro"))

    run("git", "add", ".", cwd="churn")
    run("git", "commit", "-qm", "baseline", cwd="churn")
    dvc("exp", "run", "--temp", "-S", "models.baseline.lambda=123")  # the queue's way of running
    assert "123" in dvc("exp", "show", "--csv")

    assert "test-file" not in run("git", "ls-files", cwd="churn")

    scores = read_json("churn/metrics/evaluate/baseline.json")
    table[350:].to_csv("churn/data/later.csv", index=False)
    assert "split@table" in stages_run(dvc("repro", "evaluate"))
    assert read_json("churn/metrics/evaluate/baseline.json") != scores
    assert Path("churn/data/later.csv").read_text() == table[350:].to_csv(index=False)


def test_init_inside_a_repository_overwrites_nothing(here, cli, run):
    run("git", "init", "-q")
    customers().to_csv("table.csv", index=False)
    command = ["init", "models/churn", "--data", "table.csv", "--target", "churn"]
    cli(*command)
    assert not Path("models/churn/.git").exists()
    assert Path("models/churn/data/table.csv.dvc").exists()
    assert '"models/churn"' in Path(".github/workflows/reproduce-models-churn.yml").read_text()
    assert "analytics = false" in Path("models/churn/.dvc/config").read_text().lower()
    cli(*command)  # as after an interruption

    set_params({"models.baseline.lambda": 7}, "models/churn/params.yaml")
    assert "would overwrite 'models/churn/params.yaml'" in cli(*command, ok=False)
    assert Params(Path("models/churn/params.yaml")).model("baseline").lambda_ == 7


def test_init_writes_nothing_for_a_table_that_cannot_work(here, cli):
    customers().to_csv("table.csv", index=False)
    assert "no column 'price'" in cli(
        "init", "p", "--data", "table.csv", "--target", "price", ok=False
    )
    assert not Path("p").exists()


def test_the_fingerprint_follows_the_installed_code(here, run):
    shutil.copytree(ROOT / "gdlib", "gdlib", ignore=shutil.ignore_patterns("__pycache__"))
    seen = []
    for addition in ("", "", "# upgraded\n"):
        with Path("gdlib/core/fit.py").open("a") as source:
            source.write(addition)
        run("python", "-c", "from gdlib import pipeline; pipeline.fingerprint()")
        seen.append(Path("data/gdlib.fingerprint").read_text())
    assert seen[0] == seen[1] != seen[2]


def test_init_prints_names_that_the_terminal_has_no_letters_for(here, run):
    customers().rename(columns={"city": "都市"}).to_csv("table.csv", index=False)
    command = ["-m", "gdlib", "init", "project", "--data", "table.csv", "--target", "churn"]
    assert r"\u90fd\u5e02" in run(sys.executable, *command, PYTHONIOENCODING="ascii")


@pytest.mark.slow
def test_a_project_that_version_0_1_0_made(here, run):
    """The files are as that version's init wrote them, and the figures as its stages did."""
    shutil.copytree(ROOT / "tests/formats/project-0.1.0", here, dirs_exist_ok=True)
    Path("data").mkdir()
    customers().to_csv("data/table.csv", index=False)
    run("git", "init", "-q")
    run("dvc", "init", "-q")
    run("dvc", "repro")
    assert read_json("metrics/verify/baseline.json")["passed"]
    assert read_json("metrics/train/baseline.json")["lambda"] == 5
    assert read_json("metrics/evaluate/baseline.json") == pytest.approx(
        {"log_loss": 0.5646456923, "accuracy": 0.75, "auc": 0.7657342657}
    )
    assert "baseline" in Path("reports/index.html").read_text("utf-8")
    assert not stages_run(run("dvc", "repro"))
