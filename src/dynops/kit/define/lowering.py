"""Turning an author's tiling into a plan's steps and workspace regions on the CPU.

Operands are used in place, at any strides. Where a tiling asks for a shape that the strides cannot
give, a step before the kernels gathers the input, or one after them scatters the output.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dynops.compiler import pack_list
from dynops.compiler.microkernel import row_routines
from dynops.compiler.tiles.arguments import Arguments, Namespace, Placement, split
from dynops.compiler.tiles.faults import NOTE_BYTES
from dynops.compiler.tiles.kernel import Compiled, TileKernel, kernel
from dynops.compiler.tiles.moves import block, count
from dynops.compiler.tiles.views import Memory, Role, View
from dynops.core.device import Device
from dynops.core.dtypes import Array
from dynops.core.operator import Choice, cost_of
from dynops.core.prototype import Call
from dynops.core.spec import Spec, c_strides, odd_lines
from dynops.core.workspace import Layout, Region
from dynops.kit.define import declarations
from dynops.kit.define.chain import Chain, Stage, sides_within
from dynops.kit.define.definition import Definition
from dynops.kit.define.devices import host_profile
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling, Step, host_layout

COPY_TILE_BYTES = 64 << 10
# Estimates. They decide how many threads are used, and never change a result.
BYTES_PER_NANOSECOND, FLOPS_PER_NANOSECOND, TILE_NANOSECONDS = 10, 30, 20
LEAST_PADDED_ROW = 512  # bytes; longer rows of a buffer are padded so as not to share cache sets


def strides_as(spec: Spec, shape: Sequence[int]) -> tuple[int, ...] | None:
    """The strides with which `shape` reaches the same elements in the same order, or None."""
    if not spec.size:
        return Spec(shape, spec.dtype).strides
    axes = [axis for axis in zip(spec.shape, spec.strides, strict=True) if axis[0] > 1]
    # The axes taken so far make an evenly spaced run, of which `left` elements are not yet used.
    strides, left, stride = list[int](), 1, spec.dtype.itemsize
    for length in reversed(shape):
        while left % length:
            outer_length, outer_stride = axes.pop()
            if left > 1 and outer_stride != left * stride:
                return None
            left, stride = left * outer_length, stride if left > 1 else outer_stride
        strides.insert(0, stride)
        left, stride = left // length, stride * length
    return tuple(strides)


@kernel
def copy_tile(tile: int, t: Namespace, source: View, target: View, local: Namespace) -> None:
    """Copy one tile of an operand, to or from its dense buffer."""
    part = block(tile, target.shape, t.sides)
    target[part] = source[part]


_Copy = tuple[str, Placement, Placement]  # a title, the source and the target


class _CompiledStep(NamedTuple):
    """A step with its compiled kernel, and the numbers and tables that the kernel is passed."""

    step: Step
    compiled: Compiled
    words: list[int | Array]


@dataclass(frozen=True)
class TileTiling(CpuTiling):
    """The CPU's plan for a user's operator."""

    operator: str
    stages: tuple[_CompiledStep, ...]
    workspace_operand: int


def _compile(step: Step, kernel: TileKernel, arguments: Arguments, device: Device) -> _CompiledStep:
    signature, words = split(arguments)
    return _CompiledStep(step, kernel.compile(signature, device), words)


def _copy(title: str, source: Placement, target: Placement, device: Device) -> _CompiledStep:
    """Make the step that copies an array from one placement to another."""
    sides = sides_within(target.shape, COPY_TILE_BYTES // target.memory.dtype.itemsize)
    nanoseconds = 2 * COPY_TILE_BYTES / BYTES_PER_NANOSECOND
    shown = " x ".join(map(str, sides))
    step = Step(title, shown, count(target.shape, sides), nanoseconds, device.cores)
    operands = (
        source._replace(memory=Memory("source", source.memory.dtype, "input")),
        target._replace(memory=Memory("target", target.memory.dtype, "output")),
    )
    return _compile(step, copy_tile, Arguments({"sides": sides}, operands, ()), device)


def _place_buffer(
    name: str, buffer: declarations.Buffer, layout: Layout, role: Role, operand: int = 0
) -> Placement:
    """Add a buffer to a layout, with long rows padded, and say where it lies."""
    shape, itemsize = buffer.shape, buffer.dtype.itemsize
    padded = shape
    if len(shape) > 1 and shape[-1] * itemsize >= LEAST_PADDED_ROW:
        padded = (*shape[:-1], odd_lines(shape[-1] * itemsize) // itemsize)
    memory = Memory(name, buffer.dtype, role, is_double=buffer.double)
    offset = layout.add(Region(name, Spec(padded, buffer.dtype).nbytes))
    return Placement(memory, operand, offset, shape, c_strides(padded, itemsize))


def kernel_data(call: Call, declared: declarations.Tiling) -> Mapping[str, object]:
    """The values that a kernel reads from `t`: the attributes, and the tiling's data."""
    return {**call.attributes, **declared.data}


class _Placements:
    """Records where each array lies, and which operands must be copied to a dense buffer."""

    def __init__(self, names: list[str], specs: Mapping[str, Spec], call: Call, chain: Chain):
        self.workspace = host_layout(Region("fault note", NOTE_BYTES))
        self.gathers, self.scatters = list[_Copy](), list[_Copy]()
        self._placements = {
            name: _place_buffer(name, buffer, self.workspace, "workspace", len(names))
            for name, buffer in chain.workspace.items()
        }
        for name, x in chain.tables.items():
            strides = c_strides(x.shape, x.itemsize)
            memory = Memory(name, x.dtype, "table")
            self._placements[name] = Placement(memory, 0, x, x.shape, strides)
        for name, spec in specs.items():
            memory = Memory(name, spec.dtype, "input" if name in call.inputs else "output")
            own = Placement(memory, names.index(name), 0, spec.shape, spec.strides)
            shapes = (stage.tiling.shapes.get(name, spec.shape) for stage in chain.stages)
            is_reached = all(strides_as(spec, shape) is not None for shape in shapes)
            self._placements[name] = own if is_reached else self._dense(own, spec, len(names))

    def _dense(self, own: Placement, spec: Spec, workspace: int) -> Placement:
        """Give an operand a dense buffer in the workspace, and note the copy that this needs."""
        name, strides = own.memory.name, c_strides(spec.shape, spec.dtype.itemsize)
        offset = self.workspace.add(Region(f"dense {name}", spec.nbytes))
        dense = own._replace(operand=workspace, offset=offset, strides=strides)
        if own.memory.role == "input":
            self.gathers.append((f"gather {name}", own, dense))
        else:
            self.scatters.append((f"scatter {name}", dense, own))
        return dense

    def seen_by(self, stage: Stage, name: str, role: Role) -> Placement:
        """An array's placement, in the shape and role that one step's kernel sees it in."""
        own = self._placements[name]
        if (shape := stage.tiling.shapes.get(name)) is not None:
            strides = strides_as(Spec(own.shape, own.memory.dtype, own.strides), shape)
            own = own._replace(shape=shape, strides=strides or ())
        return own._replace(memory=replace(own.memory, role=role))


def _step(stage: Stage, nanoseconds: float, device: Device) -> Step:
    """Describe a stage for the scheduler and for `plan.explain`."""
    declared = stage.tiling
    return Step(
        stage.kernel.function.__name__,
        tile=", ".join(f"{name}={value}" for name, value in declared.data.items()) or "its own",
        tiles=declared.tiles,
        tile_nanoseconds=TILE_NANOSECONDS + nanoseconds / max(declared.tiles, 1),
        max_threads=device.cores,
        stages=tuple(f"local.{name}: {buffer}" for name, buffer in declared.local.items()),
    )


def tile(
    definition: Definition,
    call: Call,
    outputs: tuple[Spec, ...],
    device: Device,
    /,
    **choices: Choice,
) -> TileTiling:
    """Plan a user's operator on the CPU, and compile its kernels."""
    chain = definition.chain(call, outputs, host_profile(device), **choices)
    return lowered(definition, chain, call, outputs, device)


def lowered(
    definition: Definition, chain: Chain, call: Call, outputs: tuple[Spec, ...], device: Device
) -> TileTiling:
    """Turn a call's chain of tilings into steps and regions."""
    names = [o.name for o in (*definition.prototype.inputs, *definition.prototype.outputs)]
    placements = _Placements(names, {**call.inputs, **definition.named(outputs)}, call, chain)
    flops, nbytes = cost_of(definition.flops(call), call, outputs)
    work = max(flops / FLOPS_PER_NANOSECOND, nbytes / BYTES_PER_NANOSECOND) / len(chain.stages)
    stages, local_bytes = [_copy(*copy, device) for copy in placements.gathers], 0
    for stage in chain.stages:
        arrays = tuple(array and placements.seen_by(stage, *array) for array in stage.arrays)
        scratch, buffers = host_layout(), stage.tiling.local.items()  # every step starts it anew
        local = tuple(_place_buffer(f"local.{n}", b, scratch, "local") for n, b in buffers)
        local_bytes = max(local_bytes, scratch.shared_bytes)
        arguments = Arguments(kernel_data(call, stage.tiling), arrays, local)
        stages.append(_compile(_step(stage, work, device), stage.kernel, arguments, device))
    stages += [_copy(*copy, device) for copy in placements.scatters]
    packings = [packing.nbytes for stage in stages for packing in stage.compiled.packings]
    scratch_bytes = {"local buffers": local_bytes, "gemm": max(packings, default=0)}
    per_thread = (Region(name, size, True) for name, size in scratch_bytes.items() if size)
    steps, regions = tuple(s.step for s in stages), (*placements.workspace.regions, *per_thread)
    why = f"{definition.name} is written in the tile language"
    return TileTiling(
        "tile kernel", why, steps, regions, definition.name, tuple(stages), len(names)
    )


def kernels(tiling: TileTiling) -> list[Launch]:
    """Each step's routine with its words, after the header that `tiles/compiler.py` describes."""
    launches = []
    for _, compiled, words in tiling.stages:
        routines = [row_routines(packing.tile, is_strided=True) for packing in compiled.packings]
        header = [tiling.workspace_operand, tiling.offset("gemm") if routines else 0, routines]
        monitor = functools.partial(compiled.faults.monitor, tiling.operator)
        launches.append(Launch(compiled.routine, pack_list([*header, *words]), monitor))
    return launches
