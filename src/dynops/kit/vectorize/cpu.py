"""An item operator on the CPU: its steps and workspace, and its kernels' arguments."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from dynops.compiler import Bytes, Packed, Pointer, Record, Routine, kernel, pack_record, simd
from dynops.compiler.items.stages import (
    NOT_WATCHED,
    Arguments,
    Notes,
    Stage,
    Transfer,
    operations_in,
    sum_dtype,
)
from dynops.compiler.kernel import Trace, load_routine
from dynops.compiler.pointers import WORD
from dynops.compiler.simd import VectorType
from dynops.compiler.traced import Traced
from dynops.core.batches import merge_axes
from dynops.core.device import Device
from dynops.core.dtypes import DType
from dynops.core.forking import LOADING, import_whole
from dynops.core.operator import Implementation
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div, round_up
from dynops.core.target import host_target
from dynops.core.workspace import Region
from dynops.kit.vectorize.copying import Copier, copy_items, pack_layout
from dynops.kit.vectorize.jobs import Job, Planner, Strided
from dynops.kit.vectorize.operator import ItemOperator, Resolved
from dynops.runtime.cpu.batches import Axis, locate, pack_axes
from dynops.runtime.cpu.failures import FIRST_FAILURE, FailureMonitor
from dynops.runtime.cpu.steps import ABANDON, Launch
from dynops.runtime.cpu.tiling import CpuTiling, Step

NANOSECONDS_PER_OPERATION = 0.25  # for a whole bundle
NANOSECONDS_PER_NUMBER = 1.0  # to copy it in or out
LEAST_SUM_TILES, MOST_SUM_TILES, SUM_BYTES = 16, 1024, 4 << 20
MOST_UNWATCHED_NANOSECONDS = 5e8  # a tile that may take longer looks for Ctrl-C as it goes
SUM_ELEMENTS = 64  # in a tile of the step that adds up the tiles' sums

_COMPILED: dict[str, tuple[Routine, Notes]] = {}


def compiled(name: str, stage: Stage) -> tuple[Routine, Notes]:
    """A stage's kernel: from memory, from the disk cache, or compiled now."""

    def trace() -> Trace:
        found: Trace = import_whole("dynops.compiler.items.cpu").trace_stage(stage, host_target())
        return found

    if (key := stage.key) not in _COMPILED:
        with LOADING:
            routine, notes = load_routine(Traced(Stage.lanes), name, key, 5, trace)
            _COMPILED.setdefault(key, (routine, Notes(*notes)))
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
    word = VectorType(sum_dtype(dtype), 1)
    for element in range(first * SUM_ELEMENTS, min(stop * SUM_ELEMENTS, g.size)):
        total, sums = word.splat(0), operands[g.workspace] + (g.start + element * WORD)
        for tile in range(g.tiles):
            total += word.load(sums + tile * g.pitch)
        simd.store(operands[g.output] + locate(g.axes, element)[0], total.astype(dtype))


@dataclass(frozen=True)
class ItemTiling(CpuTiling):
    """The tiling of an item operator's call."""

    operator: ItemOperator
    own: Resolved
    jobs: Sequence[Job]
    tile_items: int
    workspace_place: int  # among the operands


def _tile_items(job: Job, notes: Notes) -> int:
    """The items in a tile. With sums it decides their order, so it never depends on the threads."""
    lanes = job.stage.lanes(host_target())
    if not job.summed:
        return notes.bundles * lanes
    by_memory = max(LEAST_SUM_TILES, SUM_BYTES // max(1, job.sum_size * WORD))
    tiles = min(MOST_SUM_TILES, by_memory, 2 ** (job.items.bit_length() // 2))
    return round_up(max(1, ceil_div(job.items, tiles)), lanes)


def _bundle_nanoseconds(job: Job, own: Resolved) -> float:
    """Roughly how long a bundle takes to copy and compute."""
    computing = NANOSECONDS_PER_OPERATION * operations_in(job.stage.graph, own.lengths)
    return computing + NANOSECONDS_PER_NUMBER * sum(x.size for x in (*job.inputs, *job.outputs))


def tile(planner: Planner, call: Call, specs: tuple[Spec, ...], device: Device) -> ItemTiling:
    """Plan the steps: what all items share, the items, and the total of each summed output."""
    operator, own, jobs = planner(call, specs)
    *before, last = jobs
    notes = [compiled(operator.name, job.stage)[1] for job in jobs]
    lanes, tile_items = last.stage.lanes(host_target()), _tile_items(last, notes[-1])
    tiles, nanoseconds = ceil_div(last.items, tile_items), _bundle_nanoseconds(last, own)
    steps = [Step("shared", "what all items share", 1, _bundle_nanoseconds(x, own)) for x in before]
    each = nanoseconds * (tile_items // lanes)
    steps.append(Step("items", f"{tile_items} items", tiles, each, device.cores))
    for output in last.summed:
        count, each = ceil_div(output.size, SUM_ELEMENTS), SUM_ELEMENTS * tiles
        steps.append(Step("sum", f"{SUM_ELEMENTS} numbers", count, each, device.cores))
    is_watched = any(step.tile_nanoseconds > MOST_UNWATCHED_NANOSECONDS for step in steps)
    regions = (
        *[ABANDON] * is_watched,
        *[FIRST_FAILURE] * last.stage.is_checked,
        *(Region(str(x.place), x.size * x.dtype.itemsize) for x in last.shared),
        *[Region("sums", tiles * last.sum_size * WORD)] * bool(last.summed),
        Region("arrays", max(each.scratch_bytes for each in notes), per_thread=True),
        Region("tapes", max(each.tape_bytes(own.lengths) for each in notes), per_thread=True),
    )
    why, place = f"each of a vector's {lanes} lanes computes an item", len(call.inputs) + len(specs)
    common = "lanes", why, (*steps,), regions
    return ItemTiling(*common, operator, own, jobs, tile_items, place, is_watched=is_watched)


def _transfer(t: ItemTiling, job: Job, array: Strided, chunk: int, writes: bool) -> Packed:
    """Describe how an operand is copied, in chunks of so many steps if it has a dynamic axis."""
    copier = Copier.of(array.dtype, job.stage.lanes(host_target()), writes)
    axes, nbytes = merge_axes(job.batch, array.batch_strides), array.size * array.dtype.itemsize

    def layout(*steps: int) -> Packed:
        shape = (*steps, *array.shape[len(steps) :])
        return pack_layout(copier, job.batch, array.batch_strides, shape, array.strides)

    return pack_record(
        Transfer,
        routine=copy_items.compile(c=copier),
        operand=t.workspace_place if isinstance(array.place, str) else array.place,
        offset=t.offset(array.place) if isinstance(array.place, str) else 0,
        layout=layout(chunk) if array.has_steps else layout(),
        last_layout=layout(array.shape[0] % chunk) if array.has_steps else None,
        item_stride=nbytes if [axis.strides for axis in axes] == [(nbytes,)] else 0,
        step_stride=array.strides[0] if array.has_steps else 0,
    )


def _launch(t: ItemTiling, job: Job) -> Launch:
    """A stage's kernel with its arguments, and a monitor if its items can fail."""
    routine, notes = compiled(t.operator.name, job.stage)
    transfers = [_transfer(t, job, array, notes.steps, False) for array in job.inputs]
    transfers += [_transfer(t, job, array, notes.steps, True) for array in job.outputs]
    failure = t.offset(FIRST_FAILURE.name) if job.stage.is_checked else 0
    arguments = t.pack(
        Arguments,
        count=job.items,
        tile_items=t.tile_items,
        transfers=transfers,
        lengths=[t.own.lengths[name] for name in job.stage.dynamic_axes],
        shared=[t.offset(str(array.place)) for array in job.shared],
        constants=job.constants,
        workspace=t.workspace_place,
        sums=t.offset("sums") if job.summed else 0,
        sums_pitch=job.sum_size * WORD,
        failure=failure,
        abandon=t.offset(ABANDON.name) if t.is_watched else NOT_WATCHED,
    )
    if not job.stage.is_checked:
        return Launch(routine, arguments)
    error = functools.partial(t.operator.error, t.own.function, job.batch)
    return Launch(routine, arguments, functools.partial(FailureMonitor, error, failure))


def kernels(t: ItemTiling) -> list[Launch]:
    """A launch for each of the tiling's steps."""
    launches, last, start = [_launch(t, job) for job in t.jobs], t.jobs[-1], 0
    for output in last.summed:
        arguments = pack_record(
            Sums,
            workspace=t.workspace_place,
            output=output.place,
            axes=pack_axes(merge_axes(output.shape, output.strides)),
            size=output.size,
            start=t.offset("sums") + start,
            pitch=last.sum_size * WORD,
            tiles=ceil_div(last.items, t.tile_items),
        )
        launches.append(Launch(add_tiles.compile(dtype=output.dtype), arguments))
        start += output.size * WORD
    return launches


def implementation(planner: Planner) -> Implementation:
    return Implementation(functools.partial(tile, planner), kernels)
