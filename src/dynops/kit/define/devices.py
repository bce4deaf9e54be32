"""Device profiles: what a tiling may depend on, and what the simulator holds it to."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field

from dynops.core.device import Device, host_device
from dynops.core.documents import VERSION_KEY, Document, Model
from dynops.core.errors import InvalidValueError, show_bytes
from dynops.core.prototype import Prototype
from dynops.core.spec import ceil_div
from dynops.kit.define.declarations import Buffer
from dynops.runtime.cuda.launch import GpuProperties

FORMAT_VERSION = 2  # which added l1_buffer_bytes
HOST = "host"
SHIPPED = Path(__file__).with_name("profiles")


class Load(NamedTuple):
    """One of a device's on-chip memories, and the local buffers that lie in it."""

    name: str
    capacity: int
    buffers: Mapping[str, Buffer]

    @property
    def nbytes(self) -> int:
        return sum(buffer.nbytes for buffer in self.buffers.values())


class Profile(Model):
    """A device as a tiling sees it: its cores, its on-chip memory and its alignment."""

    name: Annotated[str, Field(min_length=1)]
    description: str = ""
    cores: Annotated[int, Field(ge=1, le=1 << 16)]
    local_buffer_bytes: Annotated[int, Field(ge=1, le=1 << 32)]  # for each core; its UB
    l1_buffer_bytes: Annotated[int | None, Field(ge=1, le=1 << 32)] = None
    tile_alignment: Annotated[int, Field(ge=1, le=1 << 16)] = 1  # in elements

    def align(self, length: int) -> int:
        """Round up to a multiple of the alignment, and to at least one."""
        return ceil_div(max(length, 1), self.tile_alignment) * self.tile_alignment

    def fit(self, bytes_per_element: int) -> int:
        """The longest aligned side whose buffers fit, at this many bytes for each step along it."""
        most = self.local_buffer_bytes // max(bytes_per_element, 1)
        return self.align(most - most % self.tile_alignment)

    def _loads(self, local: Mapping[str, Buffer]) -> list[Load]:
        """Sort local buffers into the on-chip memories. If there is only one, it has them all."""
        if self.l1_buffer_bytes is None:
            return [Load("local buffer", self.local_buffer_bytes, local)]
        return [
            Load(at.upper(), capacity, {name: b for name, b in local.items() if b.at == at})
            for at, capacity in (("ub", self.local_buffer_bytes), ("l1", self.l1_buffer_bytes))
        ]

    def holds(self, local: Mapping[str, Buffer]) -> bool:
        """Whether these buffers fit together."""
        return all(load.nbytes <= load.capacity for load in self._loads(local))

    def __str__(self) -> str:
        sizes = (f"{show_bytes(load.capacity)} of {load.name}" for load in self._loads({}))
        figures = (
            f"{self.name}: {self.cores} cores, {' and '.join(sizes)} each, "
            f"alignment {self.tile_alignment}."
        )
        return f"{figures} {self.description}".strip()


@functools.cache
def host_profile(host: Device) -> Profile:
    description = f"This machine ({host.name}); its local buffer is the L2 cache."
    return Profile(
        name=HOST, description=description, cores=host.cores, local_buffer_bytes=host.l2_bytes
    )


@functools.cache
def gpu_profile(gpu: GpuProperties) -> Profile:
    description = f"{gpu.label}; its local buffer is a program's shared memory."
    return Profile(
        name=gpu.kind, description=description, cores=gpu.cores, local_buffer_bytes=gpu.shared_bytes
    )


def find_profile(source: str, prototype: Prototype) -> Profile:
    """Find a profile by name or path. Any but the host must be one that the prototype supports."""
    if source == HOST:
        return host_profile(host_device())
    shipped = {path.stem: path for path in SHIPPED.glob("*.json")}
    path = shipped.get(source.lower(), Path(source))
    if path.suffix.lower() != ".json":
        raise InvalidValueError(
            f"there is no device profile {source!r}. Use {', '.join([HOST, 'cuda', *shipped])}, "
            "or the path of your own .json file."
        )
    profile = (document := Document.read(path)).parse(Profile, FORMAT_VERSION)
    if profile.l1_buffer_bytes and document.content.get(VERSION_KEY, 1) < 2:
        document.fail(("l1_buffer_bytes",), f'it needs "{VERSION_KEY}": 2')
    if prototype.devices and profile.name.lower() not in map(str.lower, prototype.devices):
        raise InvalidValueError(
            f"{prototype.name} supports {', '.join(prototype.devices)} and the host, but not "
            f"{profile.name}. Add it to the prototype's support_device."
        )
    return profile
