"""From an author's tiling to a plan's steps and regions on the host.

gather the inputs that cannot be reshaped in place -> the kernel -> scatter such outputs
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from dynops.compiler import pack_list
from dynops.compiler.register_tile import row_routines
from dynops.compiler.tiles.arguments import Arguments, Placement, split
from dynops.compiler.tiles.faults import NOTE_BYTES
from dynops.compiler.tiles.kernel import Compiled, TileKernel
from dynops.compiler.tiles.spans import count
from dynops.compiler.tiles.views import Memory
from dynops.core.device import Device
from dynops.core.operator import cost_of
from dynops.core.prototype import Call
from dynops.core.spec import Spec, c_strides
from dynops.core.tiling import Region, Step, Tiling, odd_lines
from dynops.kit import declarations
from dynops.kit.definition import Definition
from dynops.kit.devices import host_profile
from dynops.kit.reshaping import COPY_TILE_BYTES, copy_sides, copy_tile, strides_as
from dynops.runtime.pool import Launch

# Estimates. They size the team of threads, and never change a result.
BYTES_PER_NANOSECOND, FLOPS_PER_NANOSECOND, TILE_NANOSECONDS = 10, 30, 20
LEAST_PADDED_ROW = 512  # bytes; longer rows of a buffer are padded so as not to share cache sets


class _Stage(NamedTuple):
    step: Step
    compiled: Compiled
    words: list[int]


@dataclass(frozen=True)
class TileTiling(Tiling):
    operator: str
    stages: tuple[_Stage, ...]
    workspace_operand: int


class _Regions(list[Region]):
    def add(self, name: str, nbytes: int, *, per_thread: bool = False) -> int:
        """Returns the offset."""
        offset = sum(region.room for region in self if region.per_thread == per_thread)
        self.append(Region(name, nbytes, per_thread))
        return offset


def _stage(step: Step, kernel: TileKernel, arguments: Arguments, device: Device) -> _Stage:
    signature, words = split(arguments)
    return _Stage(step, kernel.compile(signature, device), words)


def _copy(title: str, source: Placement, target: Placement, device: Device) -> _Stage:
    sides = copy_sides(Spec(target.shape, target.memory.dtype))
    nanoseconds = 2 * COPY_TILE_BYTES / BYTES_PER_NANOSECOND
    shown = " x ".join(map(str, sides))
    step = Step(title, shown, count(target.shape, sides), nanoseconds, device.cores)
    operands = (
        source._replace(memory=Memory("source", source.memory.dtype, "input")),
        target._replace(memory=Memory("target", target.memory.dtype, "output")),
    )
    return _stage(step, copy_tile, Arguments({"sides": sides}, operands, ()), device)


def _place_buffer(name: str, buffer: declarations.Buffer, regions: _Regions) -> Placement:
    shape, itemsize = buffer.shape, buffer.dtype.itemsize
    padded = shape
    if len(shape) > 1 and shape[-1] * itemsize >= LEAST_PADDED_ROW:
        padded = (*shape[:-1], odd_lines(shape[-1] * itemsize) // itemsize)
    offset = regions.add(name, Spec(padded, buffer.dtype).nbytes, per_thread=True)
    return Placement(
        Memory(name, buffer.dtype, "local", is_double=buffer.double),
        0,
        offset,
        shape,
        c_strides(padded, itemsize),
    )


def kernel_data(call: Call, declared: declarations.Tiling) -> Mapping[str, Any]:
    return {**call.attributes, **declared.data}


def tile(
    definition: Definition, call: Call, outputs: tuple[Spec, ...], device: Device, **choices: Any
) -> TileTiling:
    declared = definition.tiling(call, outputs, host_profile(device), **choices)
    names = [o.name for o in (*definition.prototype.inputs, *definition.prototype.outputs)]
    specs = {**call.inputs, **definition.named(outputs)}
    regions, before, after = _Regions([Region("fault note", NOTE_BYTES)]), [], []

    def place(index: int, name: str) -> Placement:
        spec, is_input = specs[name], name in call.inputs
        memory = Memory(name, spec.dtype, "input" if is_input else "output")
        own = Placement(memory, index, 0, spec.shape, spec.strides)
        shape = declared.shapes.get(name, spec.shape)
        if (strides := strides_as(spec, shape)) is not None:
            return own._replace(shape=shape, strides=strides)
        itemsize, offset = spec.dtype.itemsize, regions.add(f"dense {name}", spec.nbytes)
        dense = Placement(memory, len(names), offset, spec.shape, c_strides(spec.shape, itemsize))
        if is_input:
            before.append(_copy(f"gather {name}", own, dense, device))
        else:
            after.append(_copy(f"scatter {name}", dense, own, device))
        return dense._replace(shape=shape, strides=c_strides(shape, itemsize))

    operands = tuple(place(*pair) if pair[1] in specs else None for pair in enumerate(names))
    local = tuple(_place_buffer(f"local.{n}", b, regions) for n, b in declared.local.items())
    flops, nbytes = cost_of(definition.flops(call), call, outputs)
    work = max(flops / FLOPS_PER_NANOSECOND, nbytes / BYTES_PER_NANOSECOND)
    step = Step(
        definition.kernel.function.__name__,
        tile=", ".join(f"{name}={value}" for name, value in declared.data.items()) or "its own",
        tiles=declared.tiles,
        tile_nanoseconds=TILE_NANOSECONDS + work / max(declared.tiles, 1),
        max_threads=device.cores,
        stages=tuple(f"local.{name}: {buffer}" for name, buffer in declared.local.items()),
    )
    arguments = Arguments(kernel_data(call, declared), operands, local)
    main = _stage(step, definition.kernel, arguments, device)
    packed = max((packing.nbytes for packing in main.compiled.packings), default=0)
    if packed:
        regions.add("gemm", packed, per_thread=True)
    stages = (*before, main, *after)
    return TileTiling(
        "tile kernel",
        f"{definition.name} is written in the tile language",
        tuple(stage.step for stage in stages),
        tuple(regions),
        definition.name,
        stages,
        len(names),
    )


@contextlib.contextmanager
def _monitor(compiled: Compiled, operator: str, _: bytes, workspace: int) -> Iterator[None]:
    compiled.faults.clear(workspace)
    yield
    compiled.faults.check(workspace, operator)


def kernels(tiling: TileTiling) -> list[Launch]:
    launches = []
    for _, compiled, words in tiling.stages:
        routines = [row_routines(packing.tile) for packing in compiled.packings]
        header = [tiling.workspace_operand, tiling.offset("gemm") if routines else 0, routines]
        monitor = functools.partial(_monitor, compiled, tiling.operator)
        launches.append(Launch(compiled.routine, pack_list([*header, *words]), monitor))
    return launches
