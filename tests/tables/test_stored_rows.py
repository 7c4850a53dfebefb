"""A split's own Arrow files are scored as the rows that they were made from."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import customers

import gdlib
from gdlib.errors import GdlibError
from gdlib.params import DatasetParams
from gdlib.steps.split import split

TABLE = customers().assign(
    rate=lambda table: [f"{n % 37}%" for n in range(len(table))],
    count=lambda table: np.arange(len(table)) % 3 + 0.5,
)
SETTINGS = {
    "labels": {"target": "churn"},
    "swapped labels": {"target": "churn", "relabel": {"yes": "no", "no": "yes"}},
    "weighted percentages": {"target": "rate", "weight": "count", "units": "percent"},
}


@pytest.mark.parametrize("kind", SETTINGS)
def test_evaluate_on_the_stored_test_rows_repeats_the_test_metrics(kind, cli):
    TABLE.to_csv("table.csv", index=False)
    model = gdlib.fit("table.csv", lambda_=1, verify=False, **SETTINGS[kind])
    model.save("model.json")
    table = split(DatasetParams(path="table.csv", **SETTINGS[kind]), Path("split"), 1 << 30)
    output = cli("evaluate", "model.json", "--data", "split/test.arrow", "--json")
    result = json.loads(output[output.index("{") :])
    metric = "log_loss" if model.labels else "rmse"
    assert result["rows"] == table.info.test_rows
    assert result["models"]["model.json"][metric] == pytest.approx(model.metrics[metric])


def test_stored_rows_without_their_description_are_refused(here):
    split(DatasetParams(path="unused.csv", target="churn"), Path("split"), 1 << 30, TABLE)
    model = gdlib.fit(TABLE, "churn", lambda_=1, verify=False)
    with pytest.raises(GdlibError, match=r"need a valid table\.json"):
        model.predict(shutil.copy("split/test.arrow", "test.arrow"))
