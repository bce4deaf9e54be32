"""The cores, caches and memory that this process may use, container quotas included."""

import ctypes
import math
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
CACHE_FOLDER = Path("/sys/devices/system/cpu/cpu0/cache")
SYSTEM: str = sys.platform
ASSUMED_MEMORY = 8 << 30  # where the system does not say


def usable_cores() -> int:
    """How many cores the process's affinity and container quota allow."""
    if SYSTEM == "darwin":  # an efficiency core would hold up the end of each step
        return _sysctl("hw.perflevel0.logicalcpu") or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        bounds = [len(os.sched_getaffinity(0))]
    else:
        bounds = [os.cpu_count() or 1]
    for group in _groups("cpu"):
        match _numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                bounds.append(math.ceil(quota / period))
    return min(bounds)


def usable_memory() -> int:
    """The bytes of physical memory, or the container's limit if that is less."""
    if SYSTEM == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX: its size, then the physical bytes
        ctypes.CDLL("kernel32").GlobalMemoryStatusEx(status)
        return int(status[1]) or ASSUMED_MEMORY
    try:
        bounds = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    except (AttributeError, ValueError, OSError):
        bounds = [ASSUMED_MEMORY]
    for group in _groups("memory"):
        bounds += _numbers(group, "memory.max", "memory.limit_in_bytes")
    return min(bounds)


def data_caches() -> dict[int, int]:
    """The size in bytes of each cache level that the system reports.

    L1 and L2 are those of one core, and L3 is shared.
    """
    read = {"darwin": _macos_caches, "win32": _windows_caches}.get(SYSTEM, _linux_caches)
    return {level: nbytes for level, nbytes in read() if nbytes}


def _linux_caches() -> Iterator[tuple[int, int]]:
    for cache in CACHE_FOLDER.glob("index*"):
        kind, level, size = (_read(cache / name).strip() for name in ("type", "level", "size"))
        if kind != "Instruction" and level.isdigit() and size.removesuffix("K").isdigit():
            yield int(level), int(size.removesuffix("K")) << 10


def _macos_caches() -> Iterator[tuple[int, int]]:
    """The performance cores' caches. On Arm several cores share an L2, which then counts as L3."""
    l1, l2, l3 = (
        _sysctl(f"hw.perflevel0.{name}") or _sysctl(f"hw.{name}")
        for name in ("l1dcachesize", "l2cachesize", "l3cachesize")
    )
    sharing = 1 if l3 else _sysctl("hw.perflevel0.cpusperl2") or 1
    return enumerate((l1, l2 // sharing, l3 or l2), 1)


def _sysctl(name: str) -> int:
    """The value of one of macOS's system variables, or 0 if there is none of that name."""
    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    arguments = ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t(0)
    return 0 if ctypes.CDLL(None).sysctlbyname(name.encode(), *arguments) else value.value


def _windows_caches() -> Iterator[tuple[int, int]]:
    """The first core's caches, from an array of SYSTEM_LOGICAL_PROCESSOR_INFORMATION."""
    relation_cache, instruction_cache = 2, 1
    entries, size = ctypes.create_string_buffer(1 << 16), ctypes.c_uint32(1 << 16)
    if ctypes.CDLL("kernel32").GetLogicalProcessorInformation(entries, ctypes.byref(size)):
        fields = struct.iter_unpack("<QI4xB3xII4x", entries.raw[: size.value])
        for cores, relation, level, nbytes, kind in fields:
            if cores & 1 and relation == relation_cache and kind != instruction_cache:
                yield level, nbytes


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
    """A file's text, or "" if it cannot be read."""
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
