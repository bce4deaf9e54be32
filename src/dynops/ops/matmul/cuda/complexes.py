"""A complex product as a real one, with twice the K and twice the N.

`a` and the result are their own interleaved parts. Each entry of `b` becomes the 2 x 2 block that
multiplies by it. That takes the same four real products as any direct method.
"""

from typing import NamedTuple

from dynops.core.batches import BatchAxis, merge_axes
from dynops.core.dtypes import DType, complex_dtype
from dynops.core.prototype import Call
from dynops.core.spec import Spec, c_strides
from dynops.ops.matmul.settings import result_strides, sum_dtype, view_of

PLAIN = {"transpose_a": False, "transpose_b": False, "out_dtype": None}


class Staging(NamedTuple):
    """A copy between an operand and its dense stand-in in the workspace. Only `out` is written."""

    operand: str
    dtype: DType  # the operand's
    staged: Spec  # the stand-in, which is real
    axes: tuple[BatchAxis, ...]  # with strides in the operand, and in the stand-in
    second_row: int  # for b, the offset of a block's second row, i times its first; else 0

    @property
    def region(self) -> str:
        return f"real {self.operand}"


class RealProduct(NamedTuple):
    call: Call
    out: Spec
    stagings: tuple[Staging, ...]


def as_real(call: Call, out: Spec) -> RealProduct:
    """Restate a complex call as a real one, with the copies that its operands need."""
    real, a, b = sum_dtype(call), view_of(call, "a"), view_of(call, "b")
    in_out, whole = result_strides(call, out, out.ndim), complex_dtype(real)
    shape = *out.shape[: len(in_out) - 2], a.shape[-2], b.shape[-1]
    views = {"a": a, "b": b, "out": (shape, tuple(in_out))}
    if bias := call.inputs.get("bias"):
        steps = result_strides(call, bias, out.ndim)
        own = [length if step else 1 for length, step in zip(shape, steps, strict=True)]
        views["bias"] = (*own[:-1], shape[-1]), tuple(steps)
    specs, stagings = dict[str, Spec](), list[Staging]()
    for name, ((*batch, rows, columns), strides) in views.items():
        dtype, copies = call.inputs.get(name, out).dtype, 2 if name == "b" else 1
        specs[name] = Spec((*batch, copies * rows, 2 * columns), real)
        if name != "b" and dtype == whole and (strides[-1] == whole.itemsize or columns == 1):
            specs[name] = Spec(specs[name].shape, real, (*strides[:-1], real.itemsize))
        elif specs[name].size:
            *dense, _ = c_strides((*batch, rows, copies * columns), whole.itemsize)
            axes = merge_axes((*batch, rows, columns), strides, (*dense, whole.itemsize))
            second_row = (copies - 1) * columns * whole.itemsize
            stagings.append(Staging(name, dtype, specs[name], axes, second_row))
    result = specs.pop("out")
    return RealProduct(Call(call.operator, specs, PLAIN), result, tuple(stagings))
