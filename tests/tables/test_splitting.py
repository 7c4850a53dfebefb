"""Working a chunk at a time, on arrays mapped from disk, changes no share and no measure."""

import numpy as np
import pytest
from helpers import customers, project_for, read_json

from gdlib.steps import split
from gdlib.tables import splitting, store
from gdlib.tables.splitting import TEST, UNUSED


def test_chunks_keep_the_share_of_each_class(monkeypatch):
    monkeypatch.setattr(splitting, "CHUNK_ROWS", 37)
    classes = np.random.default_rng(0).permutation(np.repeat([-1, 0, 1, 2], [90, 900, 50, 50]))
    parts = splitting.at_random(classes, 0.2, 5, seed=0)
    assert ((parts == UNUSED) == (classes < 0)).all()
    for label, size in enumerate([900, 50, 50]):
        shares = [np.sum(parts[classes == label] == part) for part in (TEST, *range(5))]
        assert shares == [size // 5, *[size * 4 // 25] * 5]


def test_a_class_of_one_reaches_training():
    for place in range(10):
        classes = np.repeat([0, 1, 2], [place, 1, 9 - place])
        assert splitting.at_random(classes, 0.5, 2, seed=0)[place] >= 0


@pytest.mark.parametrize("target", ["churn", "city", "spend"])
def test_small_chunks_on_disk_give_the_same_model_and_metrics(target, here, monkeypatch):
    table = customers().drop(columns="customer").iloc[np.r_[:240, :30]]
    table, results = table.assign(spend=table.spend.round(-3)), []
    for _ in range(2):
        project_for(table, {"target": target, "split": "time"}, {"lambda": 1}, "evaluate")
        results.append((read_json("models/m.json"), read_json("metrics/evaluate/m.json")))
        monkeypatch.setattr(splitting, "CHUNK_ROWS", 56)
        monkeypatch.setattr(split, "_ARRAY_SHARE", 0)
        monkeypatch.setattr(split, "_TABLE_SHARE", 0)
        monkeypatch.setattr(store, "_SCRATCH_BYTES", 0)
    assert results[0] == results[1]
    assert results[0][0]["encoding"]["numbers"]
