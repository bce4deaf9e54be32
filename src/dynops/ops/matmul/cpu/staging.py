"""A staged complex product: copies to and from the workspace, around a real product's own steps.

`matmul/complexes.py` describes the real product. Each copy converts its dtype and makes real
entries complex. The real product's kernels are called with these copies, the stand-ins, in place of
the operands.
"""

from dataclasses import dataclass

from dynops.compiler import Bytes, Pointer, Record, Value, kernel, pack_record, simd
from dynops.compiler.pointers import local_pointers
from dynops.compiler.simd import VectorType
from dynops.compiler.strided_loads import gather
from dynops.compiler.system import call
from dynops.core.batches import BatchAxis
from dynops.core.dtypes import DType, part_dtype, parts
from dynops.core.workspace import Region
from dynops.ops.matmul.complexes import Staging
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.ops.matmul.settings import OPERANDS, WORKSPACE
from dynops.runtime.cpu.planes import NO_AXIS, PlaneCopy, Planes, locate_tile
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling, Step

TILE_ENTRIES, LEAST_ROWS = 4096, 16  # a transposed operand's cache lines then serve several rows
ENTRY_NANOSECONDS = 1
RUN = 8  # entries that are stored at once


@dataclass(frozen=True)
class ComplexTiling(CpuTiling):
    real: MatmulTiling
    stagings: tuple[Staging, ...]


class OperandStart(Record):
    """An address, as the index of an operand and an offset into it."""

    operand: int
    offset: int


class StagingCopy(PlaneCopy):
    source: int  # the index of an operand, as is the next
    target: int
    second_row: int  # bytes from an entry of `b` to i times that entry; 0 for the other operands


class Redirection(Record):
    """A real product's kernel and record, and where each of its operands really starts."""

    routine: int
    arguments: Bytes
    starts: Pointer[OperandStart]


def gathered(vector: VectorType, stored: DType, is_complex: bool, start: Bytes, step: int) -> Value:
    """Gather real or complex entries, `step` bytes apart, as a vector of interleaved parts."""
    if is_complex:
        return gather(vector, stored, start, step, parts=2)
    reals = vector.with_lanes(vector.lanes // 2)
    return simd.interleave(gather(reals, stored, start, step), reals.splat(0))


def store_entries(vector: VectorType, at: Bytes, second_row: int, entries: Value) -> None:
    """Store complex entries, and i times them `second_row` bytes further on."""
    simd.store(at + second_row, simd.pick_in_pairs(entries, 1, 0) * vector.repeating(-1, 1))
    simd.store(at, entries)  # overwrites the first store, unless this is `b`


@kernel
def copy_entries(
    p: StagingCopy,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    stored: DType,
    is_complex: bool,
    real: DType,
) -> None:
    pair, run, step = VectorType(real, 2), VectorType(real, 2 * RUN), p.source_column
    for number in range(first, stop):
        read, written, rows, columns = locate_tile(p, number)
        whole = columns - columns % RUN if p.target_column == pair.nbytes else 0
        source, target = operands[p.source] + read, operands[p.target] + written
        for _ in range(rows):
            for column in range(0, whole, RUN):
                at = source + column * step
                if is_complex and step == 2 * stored.itemsize:
                    entries = run.load_from(at, stored)
                else:
                    entries = gathered(run, stored, is_complex, at, step)
                store_entries(run, target + column * pair.nbytes, p.second_row, entries)
            for column in range(whole, columns):
                entry = gathered(pair, stored, is_complex, source + column * step, step)
                store_entries(pair, target + column * p.target_column, p.second_row, entry)
            source, target = source + p.source_row, target + p.target_row


@kernel
def redirected(
    g: Redirection, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes
) -> None:
    """Call a real product's kernel on the stand-ins."""
    own = local_pointers(WORKSPACE + 1)
    for index in range(WORKSPACE + 1):
        own[index] = operands[g.starts[index].operand] + g.starts[index].offset
    call(g.routine, g.arguments, own, first, stop, scratch)


def _planes(s: Staging) -> Planes:
    order = -1 if s.operand == "out" else 1  # the source's strides come first
    axes = [BatchAxis(length, strides[::order]) for length, strides in s.axes]
    *outer, rows, columns = [NO_AXIS] * (2 - len(axes)) + axes
    width = min(columns.length, TILE_ENTRIES // min(rows.length, LEAST_ROWS))
    return Planes(outer, rows, columns, min(rows.length, TILE_ENTRIES // width), width)


def _step(s: Staging, cores: int) -> Step:
    p = _planes(s)
    return p.step(f"copy {s.operand}", ENTRY_NANOSECONDS * p.tile_rows * p.tile_columns, cores)


def with_staging(real: MatmulTiling, stagings: tuple[Staging, ...], cores: int) -> ComplexTiling:
    """Add the copies to a real product's tiling. Its regions stay first, so their offsets hold."""
    before = [_step(s, cores) for s in stagings if s.operand != "out"]
    after = [_step(s, cores) for s in stagings if s.operand == "out"]
    regions = *real.regions, *(Region(s.region, s.staged.nbytes) for s in stagings)
    steps = *before, *real.steps, *after
    return ComplexTiling(f"complex, {real.strategy}", real.why, steps, regions, real, stagings)


def _copy(t: ComplexTiling, s: Staging) -> Launch:
    given = OPERANDS.index(s.operand), 0, part_dtype(s.dtype)
    staged = WORKSPACE, t.offset(s.region), s.staged.dtype
    ends = (staged, given) if s.operand == "out" else (given, staged)
    (source, read, stored), (target, written, real) = ends
    arguments = _planes(s).pack(
        StagingCopy,
        source=source,
        source_offset=read,
        target=target,
        target_offset=written,
        second_row=s.second_row,
    )
    routine = copy_entries.compile(stored=stored, is_complex=parts(s.dtype) == 2, real=real)
    return Launch(routine, arguments)


def launches(t: ComplexTiling, real: list[Launch]) -> list[Launch]:
    starts = [pack_record(OperandStart, operand=index, offset=0) for index in range(WORKSPACE + 1)]
    for s in t.stagings:
        staged = pack_record(OperandStart, operand=WORKSPACE, offset=t.offset(s.region))
        starts[OPERANDS.index(s.operand)] = staged
    products = [
        Launch(
            redirected.compile(),
            pack_record(Redirection, routine=routine, arguments=arguments, starts=starts),
        )
        for routine, arguments, _ in real
    ]
    before = [_copy(t, s) for s in t.stagings if s.operand != "out"]
    return [*before, *products, *(_copy(t, s) for s in t.stagings if s.operand == "out")]
