"""The last step of a deep product, whose chunks were multiplied apart: add their sums in turn."""

from dynops.compiler import Bytes, Pointer, Record, kernel, pack_record, simd
from dynops.compiler.pointers import address_of
from dynops.compiler.simd import VectorType
from dynops.ops.matmul.cpu.epilogue import Epilogue, Results, epilogue, moved, write_results
from dynops.ops.matmul.cpu.grid import bias_axes
from dynops.ops.matmul.cpu.tiling import MatmulTiling
from dynops.runtime.cpu.batches import Axis, locate, pack_axes
from dynops.runtime.cpu.steps import Launch


class MatmulOperands(Record):
    a: Bytes
    b: Bytes
    bias: Bytes
    out: Bytes
    workspace: Bytes


class SplitK(Record):
    axes: Pointer[Axis]
    bias_axes: Pointer[Axis]
    m: int
    n: int
    chunks: int
    epilogue: Epilogue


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
    pitch, single = r.epilogue.store.row_pitch, vector.with_lanes(1)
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
        in_bias = locate(r.bias_axes, item)[0] if address_of(r.bias_axes) else 0
        results = Results(operands.out + locate(r.axes, item)[2], operands.bias + in_bias)
        write_results(r.epilogue, sums, moved(r.epilogue, results, row, 0), 1, r.n)


def launch(tiling: MatmulTiling) -> Launch:
    p, tile = tiling.whole, tiling.microkernel
    arguments = pack_record(
        SplitK,
        axes=pack_axes(p.axes),
        bias_axes=bias_axes(p),
        m=p.m,
        n=p.n,
        chunks=tiling.chunks,
        epilogue=epilogue(p.c, p.bias, tile.vector, tiling.settings.c.row_stride),
    )
    return Launch(add_chunks.compile(vector=tile.vector), arguments)
