"""The window as the kernels read it: as long as a frame, and in the signal's precision."""

import numpy as np
import triton
import triton.language as tl

from dynops.core.dtypes import Array, DType, parts
from dynops.core.spec import Spec, ceil_div
from dynops.core.tables import table
from dynops.ops.stft.windows import named_window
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
    j = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    own = j - (n_fft - win_length) // 2
    weights = load_number(window, own * stride, PARTS, (own >= 0) & (own < win_length))
    store_number(target, j, [part.to(target.dtype.element_ty) for part in weights], j < n_fft)


@table
def _centred(name: str, win_length: int, n_fft: int, real: DType) -> Array:
    before = (n_fft - win_length) // 2
    return np.pad(named_window(name, win_length), (before, n_fft - win_length - before)).astype(
        real
    )


def window_parts(window: Spec | str) -> int:
    return 1 if isinstance(window, str) else parts(window.dtype)


def frame_window(
    window: Spec | str, win_length: int, n_fft: int, real: DType
) -> tuple[list[GridLaunch], Array | Scratch]:
    """The launches that prepare it, and where it then is."""
    if isinstance(window, str):
        return [], _centred(window, win_length, n_fft, real)
    target = Scratch("window", real, n_fft * window_parts(window))
    arguments: dict[str, Argument] = {
        "window": address("window", window),
        "target": target,
        "stride": element_strides(window)[0],
        "win_length": win_length,
        "n_fft": n_fft,
        "PARTS": window_parts(window),
        "BLOCK": BLOCK,
    }
    return [GridLaunch(centre_window, ceil_div(n_fft, BLOCK), arguments)], target
