"""The last step of a deep product, whose chunks were multiplied apart: add their sums in turn."""

from dynops.compiler import Bytes, Pointer, Record, kernel, pack_record, simd
from dynops.compiler.simd import VectorType
from dynops.compiler.system import call
from dynops.ops.matmul.cpu.packing import Copier, from_rows
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.runtime.cpu.batches import Axis, locate, pack_axes
from dynops.runtime.cpu.steps import Launch


class MatmulOperands(Record):
    a: Bytes
    b: Bytes
    out: Bytes
    workspace: Bytes


class SplitK(Record):
    axes: Pointer[Axis]
    m: int
    n: int
    chunks: int
    copy_c: Copier


@kernel
def add_chunks(
    r: SplitK,
    operands: MatmulOperands,
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: VectorType,
) -> None:
    """A tile is one row of the result. It is summed in place, in the first chunk's row."""
    pitch, single = r.copy_c.row_pitch, vector.with_lanes(1)
    whole = (r.n - r.n % vector.lanes) * vector.itemsize
    for number in range(first, stop):
        item, row = divmod(number, r.m)
        sums = operands.workspace + (item * r.chunks * r.m + row) * pitch
        for chunk in range(1, r.chunks):
            more = sums + chunk * r.m * pitch
            for at in range(0, whole, vector.nbytes):
                simd.store(sums + at, vector.load(sums + at) + vector.load(more + at))
            for at in range(whole, pitch, vector.itemsize):
                simd.store(sums + at, single.load(sums + at) + single.load(more + at))
        target = operands.out + (locate(r.axes, item)[2] + row * r.copy_c.row_stride)
        call(r.copy_c.routine, r.copy_c, sums, target, 1, r.n)


def launch(tiling: MatmulTiling) -> Launch:
    p, tile = tiling.whole, tiling.microkernel
    copy_c = from_rows(p.c, tile, tiling.settings.c.row_stride)
    axes = pack_axes(p.axes)
    arguments = pack_record(SplitK, axes=axes, m=p.m, n=p.n, chunks=tiling.chunks, copy_c=copy_c)
    return Launch(add_chunks.compile(vector=tile.vector), arguments)
