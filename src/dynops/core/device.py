"""`Device`: the numbers that a tiling may depend on, and their detection on the host."""

import functools
import os
from dataclasses import dataclass, replace
from typing import Protocol

from dynops.core import limits
from dynops.core.errors import InvalidValueError
from dynops.core.target import host_target

VECTOR_BITS = (128, 256, 512)
ASSUMED_CACHE_BYTES = {1: 32 << 10, 2: 512 << 10, 3: 8 << 20}  # where the system does not say


class Processor(Protocol):
    """A CPU or a GPU, as tunings are filed under it."""

    @property
    def kind(self) -> str: ...

    @property
    def label(self) -> str: ...

    @property
    def cores(self) -> int: ...


@dataclass(frozen=True)
class Device:
    """A CPU, as a tiling sees it."""

    name: str
    cores: int
    vector_bits: int
    vector_registers: int
    l1_bytes: int
    l2_bytes: int
    l3_bytes: int  # shared by the cores
    memory_bytes: int
    dots_bfloat16: bool = False  # whether one instruction adds two bfloat16 products

    kind = "cpu"

    @property
    def label(self) -> str:
        """The name under which tunings for this CPU are filed."""
        return f"{self.name}, {self.vector_bits} bits, {self.l2_bytes >> 10} KiB of L2"

    def lanes(self, itemsize: int) -> int:
        return self.vector_bits // (8 * itemsize)


@functools.cache
def host_device(cores: int | None = None) -> Device:
    """Describe this machine, with all the cores that the process may use or the given number."""
    if cores is not None:
        return replace(host_device(), cores=cores)
    target, caches = host_target(), ASSUMED_CACHE_BYTES | limits.data_caches()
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
        dots_bfloat16=bits == "512" and target.has("avx512bf16"),
    )


@functools.cache
def with_scaled_caches(device: Device, l1: float, l2: float = 1, l3: float = 1) -> Device:
    """A device with other cache sizes, whose tiles sometimes turn out faster in tuning."""
    return replace(
        device,
        l1_bytes=int(l1 * device.l1_bytes),
        l2_bytes=int(l2 * device.l2_bytes),
        l3_bytes=int(l3 * device.l3_bytes),
    )
