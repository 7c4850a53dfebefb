"""Several processes, and rows on disk, give the model that one process gives in memory."""

import socket
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from helpers import ROOT, customers, frame, problem, project_for, set_params
from numpy.testing import assert_allclose

import gdlib
from gdlib import pipeline

pytestmark = pytest.mark.slow

TRAIN = ["python", "-m", "stages.train", "m"]


@pytest.fixture(autouse=True)
def stages_importable(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))


def taken():
    model = gdlib.load("models/m.json")
    Path("models/m.json").unlink()
    return model


def assert_same(found, expected):
    assert found.penalty == expected.penalty
    size = abs(expected.summary().standardized[1:]).max()
    assert_allclose(
        found.summary().standardized, expected.summary().standardized, rtol=0, atol=1e-8 * size
    )


@pytest.mark.parametrize(
    ("table", "dataset", "model", "workers"),
    [
        (customers(), {}, {"threshold": "f1"}, [2, 3]),
        (frame(*problem(100_000, 14)), {}, {"lambda": 1}, [2]),
        (frame(*problem(classes=0)).eval("x1 = 2 * x0"), {}, {"lambda": 0}, [2]),
        (frame(*problem(classes=0)), {}, {"cv": "loo"}, [2]),
        (
            frame([[1.0], [3.0]], [1.5, 4.0]),
            {"test_size": 0, "task": "regression"},
            {"lambda": 1},
            [3],
        ),
        (customers(), {}, {"l1_ratio": 0.7, "max_columns": 3, "unpenalised": ["age"]}, [2]),
    ],
    ids=["sweep", "sampled", "collinear", "leave-one-out", "an empty rank", "few columns"],
)
def test_the_number_of_ranks_changes_nothing(here, run, table, dataset, model, workers):
    project_for(table, dataset, model, last="train")
    alone = taken()
    for count in workers:
        set_params({"models.m.workers": count})
        run(*TRAIN)
        assert_same(taken(), alone)


def test_sgd_on_two_ranks_passes_verify(here, run):
    project_for(
        frame(*problem(1000)),
        model={"lambda": 5, "solver": "sgd", "workers": 2},
        last="standardize",
    )
    run(*TRAIN)
    pipeline.verify("m")
    assert gdlib.load("models/m.json").penalty == 5


def test_two_nodes_under_torchrun(here):
    project_for(customers(), last="train")
    alone = taken()
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    shared = [
        "torchrun",
        "--nnodes=2",
        "--nproc-per-node=1",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    nodes = [
        subprocess.Popen(
            ["env", f"GLOO_SOCKET_IFNAME={loopback}", *shared, f"--node-rank={node}", *TRAIN[1:]]
        )
        for node in range(2)
    ]
    assert [node.wait(300) for node in nodes] == [0, 0]
    assert_same(taken(), alone)


def test_a_killed_rank_fails_the_run_and_local_ranks_listen_on_loopback_only(here):
    settings = {"lambda": 1, "solver": "sgd", "epochs": 10**7, "workers": 2}
    project_for(frame(*problem()), model=settings, last="standardize")
    stage, ranks = psutil.Popen(TRAIN, stderr=subprocess.PIPE, text=True), []
    try:
        while len(ranks) < 2 and stage.poll() is None:
            time.sleep(0.1)
            ranks = [
                child
                for child in stage.children()
                if any(c.status == "ESTABLISHED" for c in child.net_connections())
            ]
        assert {link.laddr.ip for rank in ranks for link in rank.net_connections()} <= {
            "127.0.0.1",
            "::1",
        }
        ranks[1].kill()
        _, said = stage.communicate(timeout=120)
    finally:
        if stage.poll() is None:
            stage.kill()
    assert stage.returncode == 1
    assert "Error: Rank" in said
    assert "Traceback" not in said
    assert not any(rank.is_running() for rank in ranks)
    assert not Path("models").exists()


def test_a_table_beyond_memory_streams_to_the_same_model(here, monkeypatch):
    project_for(customers(5000))
    in_memory, mapped = taken(), []
    real = np.memmap
    monkeypatch.setattr(
        np, "memmap", lambda *given, **keys: mapped.append(1) or real(*given, **keys)
    )
    monkeypatch.setattr(pipeline.Params, "memory", 10_000)
    project_for(customers(5000))
    assert mapped
    assert_same(taken(), in_memory)
