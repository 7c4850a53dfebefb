"""Fails if the rebuilt metrics differ from the committed ones by more than rounding."""

import math
import sys
from typing import Any

from dvc.repo import Repo

# These measure rounding itself. `passed` says whether they are good enough.
ROUNDING = ("digits", "coef_digits", "sample_digits")


def agree(key: str, old: Any, new: Any) -> bool:
    if isinstance(old, float) and isinstance(new, float):
        share = 0.02 if key == "gap" else 1e-6  # the gap is stored to three digits
        return key in ROUNDING or math.isclose(old, new, rel_tol=share, abs_tol=1e-9)
    return bool(old == new)


def flat(found: Any) -> dict[tuple[str, str], Any]:
    return {
        (file, key): value
        for file, content in found["data"].items()
        for key, value in content.get("data", {}).items()
    }


with Repo() as repo:
    revisions = repo.metrics.show(revs=["HEAD"])
committed, rebuilt = flat(revisions["HEAD"]), flat(revisions["workspace"])
changes = [
    f"{file}: {key} was {committed.get((file, key))}, and is now {rebuilt.get((file, key))}"
    for file, key in sorted(committed.keys() | rebuilt.keys())
    if not agree(key, committed.get((file, key)), rebuilt.get((file, key)))
]
if changes:
    sys.exit("\n".join([*changes, "If that is meant, commit metrics/ and dvc.lock."]))
print(f"All {len(rebuilt)} metrics match the committed ones.")
