"""A kernel that turns a gradient for magnitudes or their squares into one for the spectra.

It multiplies each complex bin by a real factor, in one pass over flat arrays. PyTorch would take
four, and multiplies a complex tensor by a real one slowly. The kernel records no gradient itself,
so it serves only where none is wanted.
"""

import dynops.simd as simd
import dynops.tl as tl
from dynops.compiler.tiles.kernel import kernel
from dynops.compiler.tiles.views import View
from dynops.core.dtypes import Array
from dynops.kit.define.operator import Operator
from dynops.ops.convert_layout.op import convert_layout
from dynops.runtime.arrays import Tensor

TILE_BINS = 4096


@kernel
def scale_spectra(
    tile: int, t: object, parts: View, grad: View, sizes: View | None, out: View, local: object
) -> None:
    """Multiply each pair of `parts` by `grad / sizes`, or with no sizes by `2 * grad`."""
    (own,), lanes = tl.block(tile, grad.shape, (TILE_BINS,)), simd.lanes()
    for start in range(own.start, own.stop, lanes):
        stop = min(start + lanes, own.stop)
        factor = simd.load(grad[start:stop])
        if sizes is None:  # The levels were squares.
            factor = 2 * factor
        else:
            size = simd.load(sizes[start:stop])
            factor = tl.where(size == 0, 0, factor / size)
        for half in (0, 1):
            first = min(2 * start + half * lanes, 2 * stop)
            span = slice(first, min(first + lanes, 2 * stop))
            twice = simd.shuffle(factor, factor, [(half * lanes + n) // 2 for n in range(lanes)])
            simd.store(out[span], simd.load(parts[span]) * twice)


def _operand(name: str, *, require: bool = True) -> dict[str, object]:
    return {"name": name, "data_type": "float32, float64", "dim_range": [-1], "require": require}


def _reference(parts: Array, grad: Array, sizes: Array | None) -> Array:
    return parts * (2 * grad if sizes is None else grad / sizes).repeat(2)


_INPUTS = [_operand("parts"), _operand("grad"), _operand("sizes", require=False)]
SCALE_SPECTRA = Operator(
    {"op_name": "scale_spectra", "input_desc": _INPUTS, "output_desc": [_operand("out")]},
    infer=lambda parts: parts,
    tiling=lambda grad: tl.Tiling(tl.count(grad.shape, (TILE_BINS,))),
    kernel=scale_spectra,
    reference=_reference,
)


def _by_frame(levels: Tensor) -> Tensor:
    """Flatten levels frame by frame.

    A loss often hands its gradient back in C order, and our transpose is faster than PyTorch's.
    """
    if levels.mT.is_contiguous():
        return levels.mT.reshape(-1)
    images = levels.reshape(-1, *levels.shape[-2:], 1)
    return convert_layout(images, "NCHW", "NHWC").view(-1)


def scaled(spectra: Tensor, grad: Tensor, sizes: Tensor | None) -> Tensor:
    """`spectra * grad / sizes`, or with no sizes `spectra * 2 * grad`."""
    by_frame = spectra.mT.contiguous()
    flat = [None if each is None else _by_frame(each) for each in (grad, sizes)]
    parts = by_frame.view(-1).view(spectra.dtype.to_real())
    return SCALE_SPECTRA(parts, *flat).view(spectra.dtype).view(by_frame.shape).mT
