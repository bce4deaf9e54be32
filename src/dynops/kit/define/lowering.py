"""From an author's tiling to a plan's steps and regions on the host.

gather the inputs that cannot be reshaped in place -> the kernel -> scatter such outputs
"""

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from dynops.compiler import pack_list
from dynops.compiler.microkernel import row_routines
from dynops.compiler.tiles.arguments import Arguments, Namespace, Placement, split
from dynops.compiler.tiles.kernel import NOTE_BYTES, Compiled, TileKernel, kernel
from dynops.compiler.tiles.moves import block, count
from dynops.compiler.tiles.views import Memory, View
from dynops.core.device import Device
from dynops.core.operator import Choice, cost_of
from dynops.core.prototype import Call
from dynops.core.spec import Spec, c_strides, odd_lines
from dynops.kit.define import declarations
from dynops.kit.define.definition import Definition
from dynops.kit.define.devices import host_profile
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling, Region, Step

COPY_TILE_BYTES = 64 << 10


def strides_as(spec: Spec, shape: Sequence[int]) -> tuple[int, ...] | None:
    """The strides that reach the same elements in the same order, if there are any."""
    if not spec.size:
        return Spec(shape, spec.dtype).strides
    axes = [axis for axis in zip(spec.shape, spec.strides, strict=True) if axis[0] > 1]
    strides, left, stride = list[int](), 1, spec.dtype.itemsize  # of an evenly spaced run
    for length in reversed(shape):
        while left % length:
            outer_length, outer_stride = axes.pop()
            if left > 1 and outer_stride != left * stride:
                return None
            left, stride = left * outer_length, stride if left > 1 else outer_stride
        strides.insert(0, stride)
        left, stride = left // length, stride * length
    return tuple(strides)


def copy_sides(spec: Spec) -> tuple[int, ...]:
    room, sides = COPY_TILE_BYTES // spec.dtype.itemsize, list[int]()
    for length in reversed(spec.shape):
        sides.insert(0, max(1, min(length, room)))
        room //= sides[0]
    return tuple(sides)


@kernel
def copy_tile(tile: int, t: Namespace, source: View, target: View, local: Namespace) -> None:
    part = block(tile, target.shape, t.sides)
    target[part] = source[part]


# Estimates. They size the team of threads, and never change a result.
BYTES_PER_NANOSECOND, FLOPS_PER_NANOSECOND, TILE_NANOSECONDS = 10, 30, 20
LEAST_PADDED_ROW = 512  # bytes; longer rows of a buffer are padded so as not to share cache sets


class _Stage(NamedTuple):
    step: Step
    compiled: Compiled
    words: list[int]


@dataclass(frozen=True)
class TileTiling(CpuTiling):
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


def kernel_data(call: Call, declared: declarations.Tiling) -> Mapping[str, object]:
    return {**call.attributes, **declared.data}


def tile(
    definition: Definition, call: Call, outputs: tuple[Spec, ...], device: Device, **choices: Choice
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
