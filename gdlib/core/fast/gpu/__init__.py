"""Triton kernels and CUDA graphs. Each module is imported on first use, as Triton loads slowly."""

__lazy_modules__ = ["gdlib.core.fast.gpu"]

from gdlib.core.fast.gpu import (
    batched_gradient,
    cuda_graphs,
    gradient,
    products,
    sgd,
    tiles,
    verification,
)

__all__ = [
    "batched_gradient",
    "cuda_graphs",
    "gradient",
    "products",
    "sgd",
    "tiles",
    "verification",
]
