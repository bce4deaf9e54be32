"""Matrices that stay in registers, laid out as for `solve`. Both triangles are kept up to date."""

import math

import triton
import triton.language as tl

from dynops.core.dtypes import parts
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.linalg.cholesky.settings import resolve
from dynops.ops.linalg.logdet.cuda.determinant import minus_product
from dynops.ops.linalg.logdet.cuda.tiling import check_order
from dynops.ops.linalg.solve.cuda.resident import COLUMN, ROW, divided, offsets, own_items, picked
from dynops.ops.linalg.solve.cuda.tiling import (
    LARGEST_N,
    REGISTERS,
    Residence,
    Walked,
    reported,
    walks,
)
from dynops.runtime.cuda.launch import GpuProperties, GpuTiling, GridLaunch
from dynops.runtime.cuda.sizes import opaque, revealed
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
    check_order("cholesky", a := call.inputs["a"], LARGEST_N)
    (p, (out_row, out_column), failure), (out,) = resolve(call, outputs[0]), outputs
    r, launches = Residence.of(p.n, gpu), []
    arrays = [
        Walked("a", "a", a.dtype, 0, (p.row_stride, p.column_stride)),
        Walked("out", "out", out.dtype, 2, (out_row, out_column)),
    ]
    for lengths, own in walks(p, arrays):
        own |= {"n": p.n, "shape": opaque(lengths), "PARTS": parts(a.dtype)}
        own |= {"SIDE": r.side, "MATRICES": r.matrices}
        programs = ceil_div(math.prod(lengths), r.matrices)
        launches.append(GridLaunch(cholesky_resident, programs, own, r.warps, registers=REGISTERS))
    return reported(p, launches, failure)
