"""The compiled loops in the kinds of process that users have."""

import multiprocessing
import sys

import numba
import pytest
from helpers import ROOT

from gdlib.core.fast.compiler import kernel

FIT = """
import numpy as np, gdlib
from helpers import problem
def fit(rows):
    X, y = problem(rows, 10)
    return gdlib.LogisticRegression(device="cpu").fit(X, y).coef_
"""
SETTINGS = {"PYTHONPATH": f"{ROOT}:{ROOT}/tests", "OMP_NUM_THREADS": "2", "NUMBA_NUM_THREADS": "2"}


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.slow
def test_a_forked_process_can_fit_after_its_parent_has(run):
    script = """
import multiprocessing, torch
expected = fit(50_000)
with multiprocessing.get_context("fork").Pool(2) as pool:
    found = pool.map_async(fit, [50_000] * 2).get(300)
print(np.allclose(found, expected, rtol=1e-8), torch.get_num_threads())
"""
    assert "True 2" in run(sys.executable, "-c", FIT + script, **SETTINGS)


@pytest.mark.slow
def test_a_fit_needs_no_writable_folder(run):
    """Permissions do not stop root, so the folders that Numba tries are refused here."""
    script = """
from numba.core import caching
def refuse(_):
    raise PermissionError
caching._CacheLocator.ensure_cache_path = refuse
print(fit(100).shape)
"""
    assert "(1, 10)" in run(sys.executable, "-c", FIT + script, **SETTINGS)


@pytest.mark.slow
def test_on_macos_numba_keeps_off_openmp(run):
    script = """
import sys, numba, torch
platform, sys.platform = sys.platform, "darwin"
get_num_threads, numba.get_num_threads = numba.get_num_threads, lambda: 1
import gdlib.core.fast.cpu
sys.platform, numba.get_num_threads = platform, get_num_threads
print(fit(50_000).shape, numba.threading_layer())
"""
    assert "(1, 10) workqueue" in run(sys.executable, "-c", FIT + script, **SETTINGS)


@pytest.mark.slow
def test_losses_that_separate_processes_compiled_are_not_confused(run, tmp_path):
    script = """
import sys, torch
from dataclasses import replace
from helpers import problem
from solving import loss_for
from gdlib.core.data.rows import make_rows
from gdlib.core.data.sums import loss_and_gradient
rows, w = make_rows(*problem(), always_compile=True), torch.ones(1, 1, 6).double()
in_torch = replace(rows, design=replace(rows.design, compiled=False))
for loss in map(loss_for, map(int, sys.argv[1:])):
    torch.testing.assert_close(*(loss_and_gradient(each, loss, w) for each in (rows, in_torch)))
    print("equal")
"""
    variables = SETTINGS | {"NUMBA_CACHE_DIR": str(tmp_path), "OMP_NUM_THREADS": "1"}
    variables["PYTHONHASHSEED"] = "0"  # Numba's names hold the order of a set, and must be alike
    for classes in ([0], [2], [0, 2]):
        printed = run(sys.executable, "-c", script, *classes, **variables)
        assert printed.count("equal") == len(classes)


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_a_truncated_cache_file_is_recompiled_and_replaced(
    suffix, kept_fraction, tmp_path, monkeypatch
):
    def double(value):
        return 2 * value

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert kernel(double)(2) == 4
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    for expected_hits in (0, 1):
        compiled = kernel(double)
        assert compiled(2) == 4
        assert compiled.stats.cache_hits.total() == expected_hits
