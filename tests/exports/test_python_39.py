"""The exported module under the oldest Python that it supports."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT
from numpy.testing import assert_allclose

import gdlib
from gdlib.exports import python
from gdlib.exports.formula import formula_of

FIXTURES = ROOT / "tests/formats/format-2"
SCRIPT = """
import json, sys
sys.path.insert(0, ".")
import scoring
print(json.dumps([scoring.predict(row) for row in json.load(sys.stdin)]))
"""


def is_python_39(path):
    command = [path, "-c", "import sys; print(sys.version_info[:2])"]
    try:
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() == "(3, 9)"
    except OSError:
        return False


@pytest.fixture(scope="module")
def python_39():
    if (path := os.environ.get("GDLIB_TEST_PYTHON39")) is not None:
        assert is_python_39(path), f"GDLIB_TEST_PYTHON39={path!r} is not a Python 3.9 interpreter"
        return path
    pyenv_root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
    candidates = [shutil.which("python3.9"), *sorted(pyenv_root.glob("versions/3.9*/bin/python"))]
    path = next(filter(is_python_39, filter(None, candidates)), None)
    return path or pytest.skip("no Python 3.9 was found; set GDLIB_TEST_PYTHON39")


@pytest.mark.parametrize("name", ["linear", "pairs", "classes", "poisson"])
def test_module_runs_on_python_39(name, python_39, tmp_path):
    model, table = gdlib.load(FIXTURES / f"{name}.json"), pd.read_csv(FIXTURES / "new-rows.csv")
    table.loc[:4, "seen"] = [
        "2022-05-06T14:30:00Z",
        "2022-05-06 14:30:00.5+0130",
        "2022-05-06T14:30-03",
        "2022-05-06 14:30:00.123456789 UTC",
        "20220506T143000Z",
    ]
    (tmp_path / "scoring.py").write_text(python.module(formula_of(model)), "utf-8")
    output = subprocess.check_output(
        [python_39, "-I", "-S", "-W", "error", "-c", SCRIPT],
        input=table.to_json(orient="records"),
        cwd=tmp_path,
        text=True,
    )
    predict = model.predict_proba if model.labels else model.predict
    expected = predict(table, allow_unusual=True).reshape(len(table), -1)[:, -1]
    assert_allclose(pd.DataFrame(json.loads(output)).iloc[:, -1], expected, rtol=1e-11)
