"""Numba, Triton and CUDA graphs: loops that torch would run too slowly.

Both compilers are slow to load, so each module here is imported when it is first named.
"""

__lazy_modules__ = ["gdlib.core.fast"]

from gdlib.core.fast import coordinates, cpu, gpu, grid_kernels, small

__all__ = ["coordinates", "cpu", "gpu", "grid_kernels", "small"]
