"""The window as the kernels read it: as long as a frame, and in the signal's precision."""

import numpy as np
import triton
import triton.language as tl

from dynops.core.dtypes import Array, DType, parts
from dynops.core.spec import Spec, ceil_div
from dynops.core.tables import table
from dynops.ops.audio.framing.windows import named_window
from dynops.runtime.cuda.launch import Argument, GridLaunch, Scratch, address, element_strides
from dynops.runtime.cuda.tuples import load_number, store_number

BLOCK = 512


@triton.jit(do_not_specialize=("window", "stride", "win_length", "n_fft"))
def centre_window(
    window: tl.tensor,
    target: tl.tensor,
    stride: tl.int64,
    win_length: tl.int32,
    n_fft: tl.int32,
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Cast the caller's window, and put zeros on both sides of it to the length of a frame."""
    j = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    own = j - (n_fft - win_length) // 2
    weights = load_number(window, own * stride, PARTS, (own >= 0) & (own < win_length))
    store_number(target, j, [part.to(target.dtype.element_ty) for part in weights], j < n_fft)


@triton.jit(do_not_specialize=("n_fft",))
def normalise_window(target: tl.tensor, n_fft: tl.int32, BLOCK: tl.constexpr) -> None:
    """Divide a real window by its Euclidean norm, which one program sums in float64."""
    squares = tl.zeros((BLOCK,), tl.float64)
    for start in range(0, n_fft, BLOCK):
        j = start + tl.arange(0, BLOCK)
        weights = tl.load(target + j, j < n_fft, 0).to(tl.float64)
        squares += weights * weights
    norm = tl.sqrt(tl.sum(squares))
    for start in range(0, n_fft, BLOCK):
        j = start + tl.arange(0, BLOCK)
        weights = tl.load(target + j, j < n_fft, 0).to(tl.float64)
        tl.store(target + j, (weights / norm).to(target.dtype.element_ty), j < n_fft)


@table
def _centred(name: str, win_length: int, n_fft: int, real: DType, is_unit: bool) -> Array:
    """A named window, with zeros on both sides of it to the length of a frame."""
    before, weights = (n_fft - win_length) // 2, named_window(name, win_length)
    weights = weights / np.linalg.norm(weights) if is_unit else weights
    return np.pad(weights, (before, n_fft - win_length - before)).astype(real)


def frame_window(
    window: Spec | str, win_length: int, n_fft: int, real: DType, is_unit: bool = False
) -> tuple[list[GridLaunch], Array | Scratch]:
    """The launches that prepare a window, if any, and the table or region that then holds it."""
    if isinstance(window, str):
        return [], _centred(window, win_length, n_fft, real, is_unit)
    target = Scratch("window", real, n_fft * parts(window.dtype))
    arguments: dict[str, Argument] = {
        "window": address("window", window),
        "target": target,
        "stride": element_strides(window)[0],
        "win_length": win_length,
        "n_fft": n_fft,
        "PARTS": parts(window.dtype),
        "BLOCK": BLOCK,
    }
    launches = [GridLaunch(centre_window, ceil_div(n_fft, BLOCK), arguments)]
    return launches + [GridLaunch(normalise_window, 1, arguments)] * is_unit, target
