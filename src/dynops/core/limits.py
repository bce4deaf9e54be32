"""The cores and memory that this process may use, affinity and container quotas included."""

import os
from collections.abc import Iterator
from pathlib import Path

from dynops.core.tiling import ceil_div

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
ASSUMED_MEMORY = 8 << 30  # where the system does not say


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        bounds = [len(os.sched_getaffinity(0))]
    else:
        bounds = [os.cpu_count() or 1]
    for group in _groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                bounds.append(ceil_div(quota, period))
    return min(bounds)


def usable_memory() -> int:
    try:
        bounds = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    except (AttributeError, ValueError, OSError):
        bounds = [ASSUMED_MEMORY]
    for group in _groups("memory"):
        bounds += _numbers(group, "memory.max", "memory.limit_in_bytes")
    return min(bounds)


def _groups(controller: str) -> Iterator[Path]:
    """The folders of our control group and its ancestors, in cgroup v1 and v2: each can limit."""
    for line in _read(MEMBERSHIP).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for level in (group, *group.parents):
                yield CGROUPS / (controller if controllers else "") / level


def _numbers(group: Path, *files: str) -> list[int]:
    """The positive numbers in those of the files that exist. "max" and -1 mean no limit."""
    words = " ".join(_read(group / name) for name in files).split()
    return [int(word) for word in words if word.isdigit() and int(word) > 0]


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
