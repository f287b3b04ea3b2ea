"""Reading cgroup memory limits from a copy of the relevant files."""

import pytest

from convexlearn.runtime.memory import read_cgroup_limits


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        pytest.param("0::/", {"memory.max": "100"}, [100], id="v2 container"),
        pytest.param("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "200"}, [200], id="v2 parent"),
        pytest.param("0::/a", {"a/memory.max": "300", "b/memory.max": "1"}, [300], id="v2 sibling"),
        pytest.param(
            "5:cpu:/b\n4:memory:/a\n0::/",
            {"memory/a/memory.limit_in_bytes": "400", "memory/b/memory.limit_in_bytes": "1"},
            [400],
            id="v1",
        ),
        pytest.param(
            "4:memory:/docker/id", {"memory/memory.limit_in_bytes": "500"}, [500], id="v1 container"
        ),
    ],
)
def test_limits_of_own_cgroup_and_ancestors_are_read(tmp_path, membership, files, expected):
    contents = {"proc/self/cgroup": membership} | {
        f"sys/fs/cgroup/{name}": text for name, text in files.items()
    }
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(read_cgroup_limits(tmp_path)) == expected


def test_system_without_cgroups_has_no_limit(tmp_path):
    assert list(read_cgroup_limits(tmp_path)) == []
