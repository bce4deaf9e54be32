"""`Device`: the numbers that a tiling may depend on, and their detection on the host."""

import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path

from dynops.core import limits
from dynops.core.errors import InvalidValueError
from dynops.core.tiling import CHECKS_BOUNDS

VECTOR_BITS = (128, 256, 512)
CACHE_FOLDER = Path("/sys/devices/system/cpu/cpu0/cache")
ASSUMED_CACHE_BYTES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}  # where the system does not say


@dataclass(frozen=True)
class Target:
    """What code is compiled for, in LLVM's terms."""

    triple: str
    cpu: str
    features: tuple[str, ...]  # "+avx2", "-avx512f", ...
    checks_bounds: bool = False

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features

    @property
    def vector_bits(self) -> int:
        return 512 if self.has("avx512f") else 256 if self.has("avx") else 128

    @property
    def vector_registers(self) -> int:
        return 32 if self.is_arm or self.has("avx512f") else 16

    @property
    def has_fma(self) -> bool:
        return self.is_arm or self.has("fma")

    @property
    def converts_float16(self) -> bool:
        return self.is_arm or self.has("f16c")


@dataclass(frozen=True)
class Device:
    name: str
    cores: int
    vector_bits: int
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int  # shared by the cores
    memory_bytes: int
    dots_bfloat16: bool = False  # whether two bfloat16 products take the time of one FMA

    def lanes(self, itemsize: int) -> int:
        return self.vector_bits // (8 * itemsize)


@functools.cache
def host_target() -> Target:
    """The running CPU, or the one that Numba's environment variables name."""
    import llvmlite.binding as llvm

    cpu = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        try:
            features = "" if cpu.lower() == "generic" else llvm.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM cannot list them on every system; the CPU's name implies them
            features = ""
    return Target(
        llvm.get_process_triple(), cpu, tuple(filter(None, features.split(","))), CHECKS_BOUNDS
    )


@functools.cache
def host_device(cores: int | None = None) -> Device:
    """This machine, with all the cores that the process may use or with the given number."""
    if cores is not None:
        return replace(host_device(), cores=cores)
    target, caches = host_target(), ASSUMED_CACHE_BYTES | _data_caches()
    bits = os.environ.get("DYNOPS_VECTOR_BITS") or str(target.vector_bits)
    if bits not in map(str, VECTOR_BITS):
        raise InvalidValueError(f"DYNOPS_VECTOR_BITS={bits!r} must be 128, 256 or 512.")
    return Device(
        name=target.cpu,
        cores=limits.usable_cores(),
        vector_bits=int(bits),
        l1_bytes=caches[1],
        l2_bytes=caches[2],
        l3_bytes=caches[3],
        vector_registers=32 if bits == "512" else target.vector_registers,
        memory_bytes=limits.usable_memory(),
        # Measured on Zen 4. Other makers' CPUs have the instruction too, but were not measured.
        dots_bfloat16=bits == "512" and target.has("avx512bf16") and target.cpu.startswith("znver"),
    )


@functools.cache
def with_scaled_caches(device: Device, l1: float, l2: float = 1, l3: float = 1) -> Device:
    """For tuning: the best tiles are sometimes those for a smaller or larger cache."""
    return replace(
        device,
        l1_bytes=int(l1 * device.l1_bytes),
        l2_bytes=int(l2 * device.l2_bytes),
        l3_bytes=int(l3 * device.l3_bytes),
    )


def _data_caches() -> dict[int, int]:
    """Bytes by level."""
    sizes = {}
    for cache in CACHE_FOLDER.glob("index*"):
        try:
            kind, level, size = (
                (cache / name).read_text().strip() for name in ("type", "level", "size")
            )
            if kind != "Instruction" and (kibibytes := int(size.removesuffix("K"))):
                sizes[int(level)] = kibibytes << 10
        except (OSError, ValueError):
            continue
    return sizes
