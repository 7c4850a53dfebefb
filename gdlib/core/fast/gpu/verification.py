"""The check that each GPU fast path passes before its first use in a process."""

from collections.abc import Callable, Hashable, Sequence

import torch
from torch import Tensor

from gdlib.console import log

TOLERANCE = 1e-9  # relative to the largest entry of the expected result
Probe = Callable[[], Sequence[Tensor]]

_results: dict[Hashable, bool] = {}


def verify_fast_path(name: str, variant: Hashable, run_fast: Probe, run_plain: Probe) -> bool:
    """Return whether `run_fast` gives the tensors that `run_plain` gives, and warn if not.

    The result is cached for `name` and `variant`, which identifies the compiled code. If
    `run_plain` gives NaN or infinity, the data cannot tell: return False and cache nothing.
    """
    key = (name, variant)
    if key not in _results:
        expected = run_plain()
        if not all(tensor.isfinite().all() for tensor in expected):
            return False
        error = _find_error(run_fast, expected)
        if error is not None:
            log.warning("The GPU's %s failed its check (%s). Using plain torch.", name, error)
        _results[key] = error is None
    return _results[key]


def _find_error(run_fast: Probe, expected: Sequence[Tensor]) -> str | None:
    try:
        actual = run_fast()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # Triton's compiler, the C compiler and the driver share no type
        return f"{type(error).__name__}: {str(error).strip().rpartition('\n')[2]}"
    for result, reference in zip(actual, expected, strict=True):
        difference, scale = float((result - reference).abs().max()), float(reference.abs().max())
        if not difference <= TOLERANCE * scale:
            return f"it differs from torch by {difference:.1e} on values up to {scale:.1e}"
    return None
