"""An item operator on the CPU: its steps and workspace, and its kernels' arguments."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dynops.compiler import Bytes, Packed, Pointer, Record, Routine, kernel, pack_record, simd
from dynops.compiler.items.stages import Arguments, CpuNotes, Stage, Transfer
from dynops.compiler.kernel import Trace, load_routine
from dynops.compiler.pointers import WORD
from dynops.compiler.simd import VectorType
from dynops.compiler.traced import Traced
from dynops.core.batches import merge_axes
from dynops.core.device import Device
from dynops.core.dtypes import Array, DType
from dynops.core.forking import LOADING, import_whole
from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div, round_up
from dynops.core.target import host_target
from dynops.core.workspace import Region
from dynops.kit.vectorize.copying import Copier, copy_items, pack_layout
from dynops.kit.vectorize.operands import Strided, shared_values
from dynops.kit.vectorize.operator import ItemOperator, Resolved, operations_in
from dynops.runtime.cpu.batches import Axis, locate, pack_axes
from dynops.runtime.cpu.failures import FIRST_FAILURE, FailureMonitor
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling, Step

NANOSECONDS_PER_OPERATION, NANOSECONDS_PER_NUMBER = (
    0.25,
    1.0,
)  # in a bundle; to compute, and to copy
LEAST_SUM_TILES, MOST_SUM_TILES, SUM_BYTES = 16, 1024, 4 << 20
ELEMENTS_PER_TILE = 64  # in the step that adds up the tiles' sums

_COMPILED: dict[str, tuple[Routine, CpuNotes]] = {}


def compiled(name: str, stage: Stage) -> tuple[Routine, CpuNotes]:
    """A stage's kernel: from memory, from the disk cache, or compiled now."""

    def trace() -> Trace:
        found: Trace = import_whole("dynops.compiler.items.cpu").trace_stage(stage, host_target())
        return found

    if (key := repr(stage)) not in _COMPILED:
        with LOADING:
            routine, notes = load_routine(Traced(Stage.lanes), name, key, 5, trace)
            _COMPILED.setdefault(key, (routine, CpuNotes(*notes)))
    return _COMPILED[key]


class Sums(Record):
    """The arguments of `add_tiles`, for one output."""

    workspace: int  # its place among the operands
    output: int
    axes: Pointer[Axis]  # of the output
    size: int
    start: int  # of the first tile's sums, in the workspace
    pitch: int
    tiles: int


@kernel
def add_tiles(
    g: Sums, operands: Pointer[Bytes], first: int, stop: int, _: Bytes, *, dtype: DType
) -> None:
    """Add up the tiles' sums of some elements, in the tiles' order."""
    word = VectorType(np.dtype("f8" if dtype.kind == "f" else dtype), 1)
    for element in range(first * ELEMENTS_PER_TILE, min(stop * ELEMENTS_PER_TILE, g.size)):
        total, sums = word.splat(0), operands[g.workspace] + (g.start + element * WORD)
        for tile in range(g.tiles):
            total += word.load(sums + tile * g.pitch)
        simd.store(operands[g.output] + locate(g.axes, element)[0], total.astype(dtype))


@dataclass(frozen=True)
class ItemTiling(CpuTiling):
    """The tiling of an item operator's call."""

    operator: ItemOperator
    own: Resolved
    inputs: Sequence[Strided]
    outputs: Sequence[Strided]
    tile_items: int

    @property
    def sum_sizes(self) -> list[int]:
        return [self.outputs[index].size for index in self.operator.summed]


def _tile_items(count: int, lanes: int, bundles: int, sum_size: int | None) -> int:
    """The items in a tile. With sums it decides their order, so it never depends on the threads."""
    if sum_size is None:
        return bundles * lanes
    by_memory = max(LEAST_SUM_TILES, SUM_BYTES // max(1, sum_size * WORD))
    tiles = min(MOST_SUM_TILES, by_memory, 2 ** (count.bit_length() // 2))
    return round_up(max(1, ceil_div(count, tiles)), lanes)


def tile(operator: ItemOperator, call: Call, specs: tuple[Spec, ...], device: Device) -> ItemTiling:
    own = operator.resolve(call)
    stages, function, rank = operator.stages(own), own.function, len(own.batch)
    inputs = [
        Strided.of(call.inputs[x], item, rank)
        for x, item in zip(operator.names, function.inputs, strict=True)
    ]
    outputs = [
        Strided.of(spec, item, rank) for spec, item in zip(specs, function.outputs, strict=True)
    ]
    last, notes = stages[-1][0], [compiled(operator.name, stage)[1] for stage, _ in stages]
    sum_size, lanes = (
        sum(outputs[index].size for index in operator.summed),
        last.lanes(host_target()),
    )
    tile_items = _tile_items(
        own.count, lanes, notes[-1].bundles, sum_size if operator.summed else None
    )
    tiles = ceil_div(own.count, tile_items)

    def nanoseconds(stage: Stage, moved: Sequence[Strided]) -> float:
        copied = sum(each.size for each in (*(inputs[n] for n in stage.operands), *moved))
        return (
            NANOSECONDS_PER_OPERATION * operations_in(stage.graph, own.lengths)
            + NANOSECONDS_PER_NUMBER * copied
        )

    shared = shared_values(stages, own)
    steps = [
        Step("shared", "what all items share", 1, nanoseconds(stage, shared))
        for stage, _ in stages[:-1]
    ]
    each = nanoseconds(last, outputs) * (tile_items // lanes)
    steps.append(Step("items", f"{tile_items} items", tiles, each, device.cores))
    for index in operator.summed:
        count = ceil_div(outputs[index].size, ELEMENTS_PER_TILE)
        steps.append(
            Step(
                "sum",
                f"{ELEMENTS_PER_TILE} numbers",
                count,
                ELEMENTS_PER_TILE * tiles,
                device.cores,
            )
        )
    tapes = (sum(own.lengths.get(axis, axis) * nbytes for axis, nbytes in x.tapes) for x in notes)  # type: ignore[call-overload]
    regions = (
        *[FIRST_FAILURE] * last.is_checked,
        *(Region(f"shared {n}", x.size * x.dtype.itemsize) for n, x in enumerate(shared)),
        *[Region("sums", tiles * sum_size * WORD)] * bool(operator.summed),
        Region("arrays", max(x.scratch_bytes for x in notes), per_thread=True),
        Region("tapes", max(tapes), per_thread=True),
    )
    why = f"each of a vector's {lanes} lanes computes an item"
    return ItemTiling("lanes", why, (*steps,), regions, operator, own, inputs, outputs, tile_items)


def _transfer(
    own: Strided, batch: Sequence[int], copier: Copier, chunk: int, operand: int, offset: int = 0
) -> Packed:
    def layout(steps: int | None) -> Packed:
        more = 0 if steps is None else 1
        shape, strides = (
            (*[steps or 0] * more, *own.shape),
            (*[own.step_stride] * more, *own.strides),
        )
        return pack_layout(copier, batch, own.batch_strides[: len(batch)], shape, strides)

    return pack_record(
        Transfer,
        routine=copy_items.compile(c=copier),
        operand=operand,
        offset=offset,
        layout=layout(None if own.steps is None else chunk),
        last_layout=None if own.steps is None else layout(own.steps % chunk),
        step_stride=own.step_stride,
    )


def _launch(
    t: ItemTiling, stage: Stage, constants: Array, shared: Sequence[Strided], is_last: bool
) -> Launch:
    (routine, notes), lanes = compiled(t.operator.name, stage), stage.lanes(host_target())
    batch, workspace = t.own.batch if is_last else (), len(t.inputs) + len(t.outputs)
    offsets = [t.offset(f"shared {n}") for n in range(len(shared))]
    moved = [(t.inputs[n], False, n, 0) for n in stage.operands]
    if is_last:
        moved += [
            (x, True, len(t.inputs) + n, 0)
            for n, x in enumerate(t.outputs)
            if n not in stage.summed
        ]
    else:
        moved += [(x, True, workspace, offset) for x, offset in zip(shared, offsets, strict=True)]
    failure = t.offset(FIRST_FAILURE.name) if stage.is_checked else 0
    arguments = t.pack(
        Arguments,
        count=math.prod(batch),
        tile_items=t.tile_items,
        transfers=[
            _transfer(x, batch, Copier.of(x.dtype, lanes, writes), notes.steps, *place)
            for x, writes, *place in moved
        ],
        lengths=[t.own.lengths[name] for name in stage.dynamic_axes],
        shared=offsets,
        constants=constants,
        workspace=workspace,
        sums=t.offset("sums") if stage.summed else 0,
        sums_pitch=sum(t.sum_sizes) * WORD,
        failure=failure,
    )
    error = functools.partial(t.operator.error, t.own.function, batch)
    return Launch(
        routine,
        arguments,
        functools.partial(FailureMonitor, error, failure) if stage.is_checked else None,
    )


def kernels(t: ItemTiling) -> list[Launch]:
    stages = t.operator.stages(t.own)
    shared = shared_values(stages, t.own)
    launches = [_launch(t, *stage, shared, stage is stages[-1]) for stage in stages]
    for number, index in enumerate(t.operator.summed):
        own = t.outputs[index]
        shape, strides = (
            (1 if own.steps is None else own.steps, *own.shape),
            (own.step_stride, *own.strides),
        )
        arguments = pack_record(
            Sums,
            workspace=len(t.inputs) + len(t.outputs),
            output=len(t.inputs) + index,
            axes=pack_axes(merge_axes(shape, strides)),
            size=own.size,
            start=t.offset("sums") + sum(t.sum_sizes[:number]) * WORD,
            pitch=sum(t.sum_sizes) * WORD,
            tiles=ceil_div(t.own.count, t.tile_items),
        )
        launches.append(Launch(add_tiles.compile(dtype=own.dtype), arguments))
    return launches


def implementation(operator: ItemOperator) -> Implementation:
    return Implementation(functools.partial(tile, operator), kernels)
