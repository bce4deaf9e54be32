"""A complex product: copies to and from the workspace, around a real product's own steps."""

import math
from dataclasses import dataclass

from dynops.compiler import Bytes, Pointer, Record, Value, kernel, pack_record, simd
from dynops.compiler.pointers import local_pointers
from dynops.compiler.simd import VectorType
from dynops.compiler.system import call
from dynops.core.batches import BatchAxis
from dynops.core.dtypes import DType, part_dtype, parts
from dynops.core.spec import ceil_div
from dynops.core.workspace import Region
from dynops.ops.matmul.complexes import Staging
from dynops.ops.matmul.cpu.packing import gather
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.ops.matmul.settings import OPERANDS, WORKSPACE
from dynops.runtime.cpu.batches import Axis, locate, pack_axes
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling, Step

TILE_ENTRIES, LEAST_ROWS = 4096, 16  # a transposed operand's cache lines then serve several rows
ENTRY_NANOSECONDS = 1
RUN = 8  # entries that are stored at once


@dataclass(frozen=True)
class ComplexTiling(CpuTiling):
    real: MatmulTiling
    stagings: tuple[Staging, ...]


class Place(Record):
    operand: int
    offset: int


class Copy(Record):
    source: Place
    target: Place
    axes: Pointer[Axis]  # all have strides in the source, then in the target
    rows: Axis
    columns: Axis
    height: int  # of a tile
    width: int
    turned: int


class Redirection(Record):
    routine: int
    arguments: Bytes
    places: Pointer[Place]


def gathered(vector: VectorType, stored: DType, is_complex: bool, start: Bytes, step: int) -> Value:
    if is_complex:
        return gather(vector, stored, start, step, parts=2)
    reals = vector.with_lanes(vector.lanes // 2)
    return simd.interleave(gather(reals, stored, start, step), reals.splat(0))


def store_entries(vector: VectorType, place: Bytes, turned: int, entries: Value) -> None:
    simd.store(place + turned, simd.pick_in_pairs(entries, 1, 0) * vector.repeating(-1, 1))
    simd.store(place, entries)  # over the others, unless this is b


@kernel
def copy_entries(
    g: Copy,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    stored: DType,
    is_complex: bool,
    real: DType,
) -> None:
    rows, columns, pair = g.rows, g.columns, VectorType(real, 2)
    step, turned, run = columns.first, g.turned, pair.with_lanes(2 * RUN)
    down, across = ceil_div(rows.length, g.height), ceil_div(columns.length, g.width)
    for tile in range(first, stop):
        rest, left = divmod(tile, across)
        item, top = divmod(rest, down)
        read, written, _ = locate(g.axes, item)
        for row in range(top * g.height, min((top + 1) * g.height, rows.length)):
            source = operands[g.source.operand] + (g.source.offset + read + row * rows.first)
            target = operands[g.target.operand] + (g.target.offset + written + row * rows.second)
            start, end = left * g.width, min((left + 1) * g.width, columns.length)
            runs_end = end - (end - start) % RUN if columns.second == pair.nbytes else start
            for column in range(start, runs_end, RUN):
                at, place = source + column * step, target + column * pair.nbytes
                if is_complex and step == 2 * stored.itemsize:
                    entries = run.load_from(at, stored)
                else:
                    entries = gathered(run, stored, is_complex, at, step)
                store_entries(run, place, turned, entries)
            for column in range(runs_end, end):
                entry = gathered(pair, stored, is_complex, source + column * step, step)
                store_entries(pair, target + column * columns.second, turned, entry)


@kernel
def redirected(
    g: Redirection, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes
) -> None:
    own = local_pointers(WORKSPACE + 1)
    for index in range(WORKSPACE + 1):
        own[index] = operands[g.places[index].operand] + g.places[index].offset
    call(g.routine, g.arguments, own, first, stop, scratch)


def _walk(s: Staging) -> tuple[list[BatchAxis], int, int]:
    """At least two axes, with the source's strides first; and a tile's sides."""
    order = -1 if s.operand == "out" else 1
    axes = [BatchAxis(1, (0, 0))] * 2 + [BatchAxis(n, strides[::order]) for n, strides in s.axes]
    width = min(axes[-1].length, TILE_ENTRIES // min(axes[-2].length, LEAST_ROWS))
    return axes[min(2, len(s.axes)) :], min(axes[-2].length, TILE_ENTRIES // width), width


def _step(s: Staging, cores: int) -> Step:
    (*outer, rows, columns), height, width = _walk(s)
    tiles = ceil_div(rows.length, height) * ceil_div(columns.length, width)
    tiles *= math.prod(axis.length for axis in outer)
    nanoseconds = ENTRY_NANOSECONDS * height * width
    return Step(f"copy {s.operand}", f"{height} x {width}", tiles, nanoseconds, cores)


def around(real: MatmulTiling, stagings: tuple[Staging, ...], cores: int) -> ComplexTiling:
    """The stand-ins follow the product's own regions, whose offsets thus hold."""
    before = [_step(s, cores) for s in stagings if s.operand != "out"]
    after = [_step(s, cores) for s in stagings if s.operand == "out"]
    regions = *real.regions, *(Region(s.region, s.staged.nbytes) for s in stagings)
    steps = *before, *real.steps, *after
    return ComplexTiling(f"complex, {real.strategy}", real.why, steps, regions, real, stagings)


def _copy(t: ComplexTiling, s: Staging) -> Launch:
    (*outer, rows, columns), height, width = _walk(s)
    given = pack_record(Place, operand=OPERANDS.index(s.operand), offset=0)
    staged = pack_record(Place, operand=WORKSPACE, offset=t.offset(s.region))
    is_out, sides = s.operand == "out", pack_axes([columns, rows])
    arguments = pack_record(
        Copy,
        source=staged if is_out else given,
        target=given if is_out else staged,
        axes=pack_axes(outer),
        rows=sides[0],
        columns=sides[1],
        height=height,
        width=width,
        turned=s.turned,
    )
    stored, real = (part_dtype(s.dtype), s.staged.dtype)[:: -1 if is_out else 1]
    routine = copy_entries.compile(stored=stored, is_complex=parts(s.dtype) == 2, real=real)
    return Launch(routine, arguments)


def launches(t: ComplexTiling, real: list[Launch]) -> list[Launch]:
    staged = {s.operand: t.offset(s.region) for s in t.stagings}
    places = [
        pack_record(Place, operand=WORKSPACE, offset=staged[name])
        if name in staged
        else pack_record(Place, operand=index, offset=0)
        for index, name in enumerate((*OPERANDS, "workspace"))
    ]
    products = [
        Launch(
            redirected.compile(),
            pack_record(Redirection, routine=routine, arguments=arguments, places=places),
        )
        for routine, arguments, _ in real
    ]
    before = [_copy(t, s) for s in t.stagings if s.operand != "out"]
    return [*before, *products, *(_copy(t, s) for s in t.stagings if s.operand == "out")]
