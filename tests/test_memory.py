import psutil
import pytest

from gdlib.memory import usable_bytes

GB = 10**9


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/", {"memory.max": GB}, GB),
        ("0::/a/b", {"a/memory.max": GB, "a/b/memory.max": "max"}, GB),
        ("0::/a/b", {"a/memory.max": GB, "a/b/memory.max": GB // 2, "c/memory.max": 1}, GB // 2),
        ("5:cpu:/x\n4:memory:/docker/x", {"memory/memory.limit_in_bytes": GB}, GB),
        ("4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": GB}, GB),
        ("4:memory:/", {"memory/memory.limit_in_bytes": 2**63 - 4096}, None),
        (None, {}, None),
    ],
)
def test_the_tightest_limit_above_the_process_counts(membership, limits, expected, tmp_path):
    files = {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    if membership:
        files["proc/self/cgroup"] = membership
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert usable_bytes(tmp_path) == (expected or psutil.virtual_memory().total)
