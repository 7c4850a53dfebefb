"""The benchmark names every peer that fails, and runs some peers in a subprocess."""

import operator
import os
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from benchmarks import environments, publish, race
from benchmarks.environments import Library
from benchmarks.race import Contender, Outcome, PeerResults, Timing, measure_peers
from benchmarks.worker import WorkerError, start_worker
from benchmarks.workloads import WORKLOADS

pytestmark = pytest.mark.timeout(300, method="thread")  # the benchmark uses SIGALRM


@pytest.fixture(params=[None, "3.14"], ids=["in process", "subprocess"])
def library(request, monkeypatch):
    monkeypatch.setattr(race, "prepare_interpreter", lambda library: Path(sys.executable))
    return Library("json", "json", request.param)


def test_every_failure_is_named_in_the_row(library, capsys):
    peers = [
        Contender("absent", abs, library=replace(library, module="gdlib_absent_module")),
        Contender("raises", partial(operator.getitem, {}), library=library),
        Contender("loose", abs, [0.5], library),
        Contender("accurate", abs, [1e-2, 1e-4, 1e-6], library),
    ]
    results = measure_peers(peers, abs, 1e-3)
    assert [(timing.name, timing.tolerance) for timing in results.timings] == [("accurate", 1e-4)]
    row = publish.row(WORKLOADS["small"], Outcome(Timing("gdlib", 1), results))
    assert "**Failed:** absent (not loaded), raises (error), loose (inaccurate)" in row
    output = capsys.readouterr().out
    assert "gdlib_absent_module" in output
    assert "KeyError" in output


def test_timeout_is_not_a_failure(monkeypatch, library):
    monkeypatch.setattr(race, "PEER_TIMEOUT", 0.01)
    results = measure_peers([Contender("slow", time.sleep, [200], library)], abs, 0)
    assert results == PeerResults(timed_out=["slow"])


def test_environment_that_cannot_be_created_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(environments, "ENVIRONMENTS_DIRECTORY", tmp_path)
    library = Library("peer", "peer", str(tmp_path / "absent" / "python"))
    results = measure_peers([Contender("peer", abs, library=library)], abs, 1)
    assert results.failures == {"peer": "not loaded"}
    assert environments.describe_library(library) == "peer not installed"


def test_worker_exit_reports_its_status():
    with start_worker(Path(sys.executable), 7) as call:
        assert call(operator.add, 1) == 8
        with pytest.raises(WorkerError, match="status 7"):
            call(os._exit)


def test_no_speed_up_is_claimed_when_every_peer_failed():
    outcome = Outcome(Timing("gdlib", 1), PeerResults(failures={"glum": "error"}))
    assert publish.row(WORKLOADS["small"], outcome).split(" | ")[3] == ""


def test_published_rows_stay_with_their_setup(here, monkeypatch):
    page = Path("docs/benchmarks.md")
    page.parent.mkdir()
    page.write_text("<!-- results -->\n<!-- end of results -->\n")
    outcome = Outcome(Timing("gdlib", 1), PeerResults([Timing("peer", 2)], {"glum": "not loaded"}))
    first_call = dict.fromkeys(["import", "load kernels", "compile"], 1.0)
    for setup, names in (("Old.", ["small", "ridge"]), ("New.", ["small"]), ("New.", ["sweep"])):
        monkeypatch.setattr(publish, "_describe_setup", partial(str, setup))
        publish.rewrite_docs(dict.fromkeys(names, outcome), first_call)
    tables = publish._parse_tables(page.read_text())
    assert {setup: list(rows) for setup, rows in tables.items()} == {
        "New.": [WORKLOADS["small"].title, WORKLOADS["sweep"].title],
        "Old.": [WORKLOADS["ridge"].title],
    }
    assert page.read_text().count("glum (not loaded)") == 3
    assert "(a peer failed)" in Path("docs/speed.svg").read_text()
