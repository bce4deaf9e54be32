"""`dynops info`."""

from importlib.metadata import version

import dynops
from dynops.cli.terminal import show_facts
from dynops.core.device import host_device
from dynops.core.errors import show_bytes
from dynops.core.tables import TABLES
from dynops.core.target import host_target

NOTABLE_FEATURES = ("sse4.2", "avx", "avx2", "fma", "f16c", "avx512f", "neon")


def info() -> None:
    """Show the CPU that kernels are compiled for, and the limits in force."""
    target, device = host_target(), host_device()
    caches = (device.l1_bytes, device.l2_bytes, device.l3_bytes)
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "llvmlite"))
    show_facts(
        {
            "dynops": f"{dynops.__version__} ({libraries})",
            "cpu": f"{target.cpu} ({target.triple})",
            "features": " ".join(filter(target.has, NOTABLE_FEATURES)) or "baseline",
            "vectors": f"{device.vector_bits} bits",
            "caches": ", ".join(f"L{n} {show_bytes(size)}" for n, size in enumerate(caches, 1)),
            "cores": device.cores,
            "threads": dynops.get_num_threads(),
            "memory": show_bytes(device.memory_bytes),
            "table budget": show_bytes(TABLES.budget),
        }
    )
