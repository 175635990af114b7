import sys

import pytest

from gpuseg._core import sizes

V1, V2 = "memory.limit_in_bytes", "memory.max"
CASES = {  # the process's groups, the mount's type and root, the files under it, and the limit
    "v2 container": ("0::/", "cgroup2", "/", {V2: 500}, 500),
    "v2 unlimited": ("0::/a", "cgroup2", "/", {f"a/{V2}": "max"}, sys.maxsize),
    "v2 parent": ("0::/a/b/c", "cgroup2", "/", {f"a/{V2}": 300, f"a/b/{V2}": 700, f"a/b/c/{V2}": "max"}, 300),
    "v2 own, not a sibling's": ("0::/a/b:c", "cgroup2", "/", {f"a/b:c/{V2}": 200, f"a/d/{V2}": 100}, 200),
    "v2 outside the namespace": ("0::/../b", "cgroup2", "/", {V2: 100}, sys.maxsize),
    "v1 nested": ("5:cpu:/x\n4:memory:/a/b\n0::/", "cgroup", "/", {f"a/{V1}": 400, f"x/{V1}": 1, V1: 2**63}, 400),
    "v1 container": ("4:cpu,memory:/docker/id/job", "cgroup", "/docker/id", {V1: 900, f"job/{V1}": 600}, 600),
    "v1 mount of another group": ("4:memory:/a", "cgroup", "/b", {V1: 100}, sys.maxsize),
    "malformed": ("nonsense", "cgroup2", "/", {V2: 100}, sys.maxsize),
}


@pytest.mark.parametrize(("groups", "kind", "root", "files", "limit"), CASES.values(), ids=CASES)
def test_the_limit_is_the_least_of_the_group_and_those_above(tmp_path, groups, kind, root, files, limit):
    for name, value in files.items():
        (file := tmp_path / "the groups" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{value}\n")
    (tmp_path / "cgroup").write_text(groups + "\n")
    (tmp_path / "mountinfo").write_text(
        f"1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:3 {root} {tmp_path}/the\\040groups rw shared:9 - {kind} none rw\n"
    )
    assert sizes.cgroup_bytes(tmp_path) == limit


def test_a_system_without_groups_has_no_limit(tmp_path):
    assert sizes.cgroup_bytes(tmp_path) == sys.maxsize


@pytest.mark.skipif(sys.platform == "win32", reason="it has no control groups")
def test_the_host_has_the_lesser_of_its_memory_and_the_limit_and_asks_once(monkeypatch):
    limits = [sys.maxsize, 1000]
    monkeypatch.setattr(sizes, "cgroup_bytes", lambda _: limits.pop())
    sizes.host_bytes.cache_clear()
    try:
        assert [sizes.host_bytes(), sizes.host_bytes()] == [1000, 1000]
        assert 1000 < sizes.host_bytes.__wrapped__() < sys.maxsize
    finally:
        sizes.host_bytes.cache_clear()
