import sys

import pytest

# Prints by how much each fit raises the process's peak resident memory, as a share of X.
MEASURE = """
import re, sys
from pathlib import Path
import numpy as np
import gdlib

def status(name):
    return 1024 * int(re.search(name + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

random = np.random.default_rng(0)
X = random.standard_normal((400_000, 100), sys.argv[1])
y = X[:, 0] + random.standard_normal(len(X)) > 0
for model in (gdlib.LogisticRegression(device="cpu"), gdlib.Ridge(device="cpu")):
    model.fit(X, y)  # loads libraries and compiled loops
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak to what is resident now
    before = status("VmRSS")
    model.fit(X, y)
    print((status("VmHWM") - before) / X.nbytes)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.slow
def test_a_fit_does_not_copy_x(run, dtype):
    logistic, ridge = map(float, run(sys.executable, "-c", MEASURE, dtype).split())
    assert logistic < 0.25
    assert ridge < 0.25
