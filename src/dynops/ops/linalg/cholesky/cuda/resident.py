"""Right-looking Cholesky of matrices that stay in registers, indexed by matrix, row and column.

Both triangles are kept up to date, so that a step can pick its row as well as its column by a
masked sum, with no transpose.
"""

import triton
import triton.language as tl

from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.linalg.batch.cuda.resident import COLUMN, ROW, offsets, own_items, picked
from dynops.ops.linalg.batch.cuda.tiling import LARGEST_N, MatrixOperand, check_order, tile_resident
from dynops.ops.linalg.cholesky.settings import resolve
from dynops.ops.linalg.lu.cuda.pivoting import divided, minus_product
from dynops.runtime.cuda.launch import GpuProperties, GpuTiling
from dynops.runtime.cuda.sizes import revealed
from dynops.runtime.cuda.tuples import conjugate, converted, load_number, select, store_number


@triton.jit(do_not_specialize=("a", "out", "failed", "n"))
def cholesky_resident(
    a: tl.tensor,
    out: tl.tensor,
    failed: tl.tensor,
    n: tl.int32,
    shape: "tuple[tl.tensor, ...]",
    a_strides: "tuple[tl.tensor, ...]",
    out_strides: "tuple[tl.tensor, ...]",
    failed_strides: "tuple[tl.tensor, ...]",
    SIDE: tl.constexpr,
    MATRICES: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    dtype: tl.constexpr = out.dtype.element_ty
    outer, inner, exists = own_items(tl.program_id(0).to(tl.int64), revealed(shape), MATRICES)
    row, column = tl.arange(0, SIDE)[None, :, None], tl.arange(0, SIDE)[None, None, :]
    is_entry = exists & (row < n) & (column < n)
    places = offsets(a_strides, outer, inner, tl.maximum(row, column), tl.minimum(row, column))
    w = converted(load_number(a, places, PARTS, is_entry), dtype, PARTS)
    w, has_failed = select(row < column, conjugate(w), w), tl.zeros((MATRICES, 1, 1), tl.int8)
    for k in tl.range(n, loop_unroll_factor=1):
        left, top = picked(w, column == k, COLUMN), picked(w, row == k, ROW)
        square = picked(left, row == k, ROW)[0]
        has_failed |= (~(square > 0)).to(tl.int8)
        root = (tl.sqrt(square) if dtype == tl.float64 else tl.sqrt_rn(square),)
        left = select(row == k, converted(root, dtype, PARTS), divided(left, root))
        new = select(column == k, left, minus_product(w, left, divided(top, root)))
        w = select((row >= k) & (column >= k), new, w)
    w = [tl.where(has_failed != 0, float("nan"), tl.where(row < column, 0, part)) for part in w]
    store_number(out, offsets(out_strides, outer, inner, row, column), w, is_entry)
    tl.store(failed + offsets(failed_strides, outer, inner, 0, 0), has_failed, exists)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties) -> GpuTiling:
    check_order(call, LARGEST_N)
    a, out_strides = resolve(call, outputs)
    arrays = [
        MatrixOperand("a", call.inputs["a"].dtype, 0, (a.row_stride, a.column_stride)),
        MatrixOperand("out", outputs[0].dtype, 2, out_strides),
    ]
    return tile_resident(cholesky_resident, a, arrays, {"PARTS": a.parts}, gpu)
