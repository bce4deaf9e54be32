"""The launches of linear systems. Only n and the dtype choose the kernel."""

from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.linalg.batch.cuda.tiling import (
    LARGEST_N,
    MatrixOperand,
    check_order,
    padded_side,
    tile_resident,
)
from dynops.ops.linalg.substitution.cuda.resident import solve_resident
from dynops.ops.linalg.substitution.settings import GIVEN, resolve
from dynops.runtime.cuda.launch import Argument, GpuProperties, GpuTiling

WIDEST = 16  # the most columns in a panel
PANELS_PER_PROGRAM = 16  # enough to outweigh the factoring, which each program repeats


def _reversed(array: MatrixOperand, n: int, sides: int) -> MatrixOperand:
    """Reverse an operand's rows, and with two sides its columns: a lower triangle becomes upper."""
    row, column = array.strides
    strides = -row, -column if sides == 2 else column
    return array._replace(strides=strides, offset=(n - 1) * sum(array.strides[:sides]))


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties) -> GpuTiling:
    check_order(call, LARGEST_N)
    a, (out,) = call.inputs["a"], outputs
    s = resolve(call, out)
    in_b, in_x = zip(s.rows.strides, s.columns.strides, strict=True)
    arrays = [
        MatrixOperand("a", a.dtype, 0, a.strides[-2:]),
        MatrixOperand("out", out.dtype, 2, in_x),
    ]
    if s.kind == GIVEN:
        arrays.append(MatrixOperand("b", call.inputs["b"].dtype, 1, in_b))
    if s.is_triangular and not s.is_upper:
        arrays = [_reversed(array, s.a.n, 2 if array.name == "a" else 1) for array in arrays]
    width = min(padded_side(s.a.n), WIDEST)
    given: dict[str, Argument] = {
        "b": None,
        "b_strides": None,
        "is_unit": int(s.is_unit),
        "WIDTH": width,
        "A_PARTS": s.a.stored.parts,
        "B_PARTS": s.stored.parts,
        "IS_UPPER": s.is_triangular,
    }
    columns = s.columns.length, width * PANELS_PER_PROGRAM
    return tile_resident(solve_resident, s.a, arrays, given, gpu, s.repeats, columns)
