"""The memory limit of the process, and the check that refuses an allocation above it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from convexlearn.errors import TooLargeError

#: Smaller allocations are not checked, because the check makes system calls.
_MIN_CHECKED_BYTES = 2**26


def read_cgroup_limits(root: Path = Path("/")) -> Iterator[int]:
    """Yield the memory limits, in bytes, of the process's cgroups (v1 and v2) and of their ancestors."""
    with suppress(OSError):  # Only Linux has this file.
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            file_name = "memory.limit_in_bytes" if controllers else "memory.max"
            cgroup = Path(path.lstrip("/"))
            for directory in (cgroup, *cgroup.parents):
                # A container mounts only part of the hierarchy, and "max" means no limit.
                with suppress(OSError, ValueError):
                    yield int((root / "sys/fs/cgroup" / controllers / directory / file_name).read_text())


@cache
def _get_total_memory() -> int:
    return min([psutil.virtual_memory().total, *read_cgroup_limits()])


def get_usable_memory() -> int:
    """Return the least, in bytes, of physical memory, the cgroup limits and the remainder of `ulimit -v`."""
    if os.name == "posix":
        import resource

        address_space_limit = resource.getrlimit(resource.RLIMIT_AS)[0]
        if address_space_limit != resource.RLIM_INFINITY:
            return min(_get_total_memory(), address_space_limit - psutil.Process().memory_info().vms)
    return _get_total_memory()


def require_memory(size: float, job: str, remedy: str) -> None:
    """Raise `TooLargeError`, naming `job` and `remedy`, if `size` bytes exceed the usable memory."""
    if size > _MIN_CHECKED_BYTES and size > (usable := get_usable_memory()):
        raise TooLargeError(
            f"{job} needs about {size / 1e9:,.1f} GB, and {usable / 1e9:,.1f} GB is usable. {remedy}"
        )
