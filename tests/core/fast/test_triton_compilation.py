"""The Triton kernels compile for an A100 and an H100 without register spills. It needs no GPU."""

import re
import subprocess
from types import SimpleNamespace

import pytest
import torch
from members import LOSSES, name_of

from gdlib.core.fast import gpu
from gdlib.core.losses.logistic import Logistic
from gdlib.core.losses.softmax import Softmax
from gdlib.core.losses.tweedie import Tweedie

triton = pytest.importorskip("triton")
pytestmark = pytest.mark.slow

ROW_COUNT = 70
MAX_SHARED_BYTES = 99 * 1024  # the lowest limit of any GPU from sm_80 on


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def compiled_kernels(request, tmp_path, monkeypatch):
    """A list to which each launch adds its kernel, compiled for this architecture and not run."""
    from triton.backends.compiler import GPUTarget

    kernels = []
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", request.param, 32),
        get_current_device=lambda: request.param,
        get_current_stream=lambda _: None,
    )

    def get_launcher(kernel, grid):
        return lambda **arguments: kernels.append(kernel.warmup(grid=grid, **arguments))

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(triton.JITFunction, "__getitem__", get_launcher)
    return kernels


def describe_matrix(width, dtype=torch.float32, is_column_major=False):
    dense = torch.zeros(ROW_COUNT, width, dtype=dtype)
    dense = dense.T.contiguous().T if is_column_major else dense
    return gpu.tiles.describe_matrix(dense, make_zeros(width), has_intercept=True)


def make_zeros(*shape):
    return torch.zeros(shape, dtype=torch.float64)


def launch_gradient_kernels(matrix, loss):
    width, y, weights = matrix["WIDTH"], make_zeros(ROW_COUNT, 1), make_zeros(ROW_COUNT)
    if loss.outputs == 1:
        gpu.gradient.compute_gradient(matrix, y, weights, loss, make_zeros(1, 1, width + 1))
    if width <= gpu.batched_gradient.MAX_WIDTH:
        folds = weights.int(), make_zeros(5, 5)
        coef = make_zeros(5, loss.outputs, width + 1)
        gpu.batched_gradient.compute_gradients(matrix, y, weights, folds, loss, coef)


def check_kernels(kernels, directory):
    assert kernels
    for kernel in kernels:
        path = directory / "kernel.cubin"
        path.write_bytes(kernel.asm["cubin"])
        command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", path]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert (kernel.name, re.findall(r"STACK:(\d+)", usage)) == (kernel.name, ["0"])
        assert kernel.metadata.shared <= MAX_SHARED_BYTES
        assert not re.search(r"\b(atom|red)\.", kernel.asm["ptx"])  # their order varies
        uses_tensor_cores = re.search(r"mma\.sync\S*\.f64", kernel.asm["ptx"]) is not None
        assert uses_tensor_cores == (kernel.name not in ("_gradient_kernel", "_epoch_kernel"))


@pytest.mark.parametrize("loss", [*LOSSES, Softmax(16)], ids=name_of)
def test_gradient_kernels_of_every_loss(loss, compiled_kernels, tmp_path):
    launch_gradient_kernels(describe_matrix(100), loss)
    check_kernels(compiled_kernels, tmp_path)


@pytest.mark.parametrize(
    "layout",
    [(5,), (101,), (255,), (2048,), (100, torch.float64), (100, torch.float32, True)],
    ids=str,
)
def test_gradient_kernels_for_other_layouts(layout, compiled_kernels, tmp_path):
    launch_gradient_kernels(describe_matrix(*layout), Logistic())
    check_kernels(compiled_kernels, tmp_path)


@pytest.mark.parametrize("row_indices", [None, torch.arange(ROW_COUNT)], ids=["all", "gathered"])
def test_product_kernels(row_indices, compiled_kernels, tmp_path):
    matrix = describe_matrix(100)
    gpu.products.multiply(matrix, row_indices, make_zeros(101, 50))
    gpu.products.multiply_transposed(matrix, row_indices, make_zeros(ROW_COUNT, 50))
    gpu.products.compute_gram(matrix, row_indices, make_zeros(ROW_COUNT, 5))
    check_kernels(compiled_kernels, tmp_path)


def test_sgd_kernel(compiled_kernels, tmp_path):
    data = describe_matrix(100), make_zeros(ROW_COUNT, 1), make_zeros(ROW_COUNT)
    vectors = make_zeros(3, 101)
    gpu.sgd.run_epoch(*data, Logistic(), *vectors, 10, 0.1, torch.arange(ROW_COUNT), 0)
    check_kernels(compiled_kernels, tmp_path)


def test_each_tweedie_power_has_its_own_kernel(compiled_kernels):
    y, coef = make_zeros(ROW_COUNT, 1), make_zeros(1, 1, 9)
    for power in (1.2, 1.3):
        gpu.gradient.compute_gradient(describe_matrix(8), y, None, Tweedie(power=power), coef)
    assert compiled_kernels[0].asm["ptx"] != compiled_kernels[1].asm["ptx"]
