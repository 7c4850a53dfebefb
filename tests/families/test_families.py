"""The contract that every family passes."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import frame, problem, read_json
from members import scores_and_targets, targets_near
from numpy.testing import assert_allclose

import gdlib
from gdlib import families
from gdlib.errors import GdlibError

CASES = [
    (name, classes)
    for name in families.NAMES
    for classes in ([2, 3] if families.named(name).has_classes else [0])
]
each_family = pytest.mark.parametrize(("name", "classes"), CASES)


def table_for(name, classes, rows=400):
    loss, X = families.named(name).loss(classes), problem(rows, 3)[0]
    z = torch.tensor(X[:, : loss.outputs] + (np.arange(rows) % 3 == 0)[:, None]) / 2
    y = targets_near(loss, z, np.random.default_rng(0))[:, 0].numpy()
    return frame(X, y).assign(kind=np.array(list("abc"))[np.arange(rows) % 3])


@each_family
def test_the_referee_restates_the_loss(name, classes):
    family = families.named(name)
    loss = family.loss(classes)
    z, y = (each[:, 0] for each in scores_and_targets(loss, 0, 2.0))
    found = family.restated(z.numpy(), y[:, 0].numpy())
    assert family.name == name
    assert_allclose(found.predictions, loss.mean(z))
    assert_allclose(found.predictions, family.predictions(z.numpy())[:, -loss.outputs :])
    assert_allclose(found.losses, loss.of_rows(z, y))
    assert_allclose(found.slopes, loss.derivative(z, y))
    assert_allclose(found.curvatures, loss.coupling(z, y).diagonal(dim1=1, dim2=2).mean(1))


@each_family
@pytest.mark.parametrize("settings", [{"lambda_": 0}, {"lambda_": 3, "solver": "sgd"}, {}])
@pytest.mark.slow
def test_its_twin_in_scikit_learn_agrees(name, classes, settings, caplog):
    caplog.set_level("INFO")
    table = table_for(name, classes).assign(n=1 + np.arange(400) % 2)
    model = gdlib.fit(table, "y", family=name, weight="n", **settings)
    assert "passed True" in caplog.text
    assert "referee" not in caplog.text
    assert "worse than guessing" not in caplog.text
    assert ("std_error" in model.summary()) == (settings.get("lambda_") == 0)


@each_family
def test_it_goes_from_the_command_to_predictions_and_a_report(name, classes, cli):
    family, table = families.named(name), table_for(name, classes)
    table.to_csv("table.csv", index=False)
    options = ["--family", name, "--test-size", 0.01, "--report", "page.html"]
    printed = cli("fit", "table.csv", "--target", "y", *options, "-o", "model.json")
    assert all(f"{metric} " in printed for metric in family.metrics)
    assert read_json("model.json")["family"] == name
    assert family.score_name in Path("page.html").read_text("utf-8")
    cli("predict", "model.json", "table.csv", "-o", "out.csv")
    model, written = gdlib.load("model.json"), pd.read_csv("out.csv")
    assert_allclose(written.prediction, model.predict(table))
    mean = written.prediction.mean() if not classes else written.iloc[:, -1].mean()
    assert mean == pytest.approx((table.y == classes - 1 if classes else table.y).mean(), abs=0.02)
    assert family.ratio is None or family.ratio in model.summary()


@each_family
def test_a_target_of_the_other_task_is_refused(name, classes):
    other = table_for("ridge", 0) if classes else table_for("logistic", 2).astype({"y": str})
    other["y"] = other.y if classes else "label " + other.y
    task = "regression" if classes else "classification"
    with pytest.raises(GdlibError, match=f"family is {name}, but 'y'"):
        gdlib.fit(other, "y", family=name, task=task)
