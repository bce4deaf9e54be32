"""Whether a window can be inverted: every sample that is kept must get some weight from it."""

import contextlib
import functools
from collections.abc import Iterator

import numpy as np

from dynops.core.dtypes import Array, DType
from dynops.core.errors import InvalidValueError
from dynops.core.spec import Spec, array_at
from dynops.ops.istft.settings import Overlap
from dynops.ops.stft.framing import WINDOW
from dynops.ops.stft.windows import named_window
from dynops.runtime.pool import operand_address

LEAST_WEIGHT = 1e-11  # PyTorch's
MAX_REMEMBERED_BYTES = 1 << 16


def check(window: Array, o: Overlap) -> None:
    """Between the first and the last few hops the weights repeat, so only those are looked at."""
    squares = np.zeros((o.depth + 1) * o.hop)
    squares[o.hop + o.window_start :][: o.win_length] = abs(window.astype(np.complex128)) ** 2
    running = squares.reshape(-1, o.hop).cumsum(0)
    hops = np.r_[: min(2 * o.depth, o.frames - 1), o.frames - 1 : o.frames - 1 + o.depth]
    weights = running[np.minimum(hops + 1, o.depth)] - running[np.maximum(hops + 1 - o.frames, 0)]
    samples = hops[:, None] * o.hop + np.arange(o.hop) - o.start
    is_kept = (samples >= 0) & (samples < min(o.length, o.span - o.start))
    if not (lost := samples[is_kept & (weights < LEAST_WEIGHT)]).size:
        return
    if o.frames >= o.depth and (running[-1] < LEAST_WEIGHT).any():
        way_out = f"The windows overlap too little: use a hop_length below {o.hop}"
    elif lost[0] + o.start < o.n_fft // 2:
        way_out = "Use center=True in both directions"
    else:
        way_out = f"Pass length={lost[0]}, or pad the signal before its STFT"
    raise InvalidValueError(
        f"istft: sample {lost[0]} gets no weight from the window, so it cannot be recovered. "
        f"{way_out}, or use a window that is nowhere zero, such as 'hamming' of n_fft samples."
    )


@functools.lru_cache(64)
def check_named(name: str, overlap: Overlap) -> None:
    check(named_window(name, overlap.win_length), overlap)


@functools.lru_cache(64)
def _check_bytes(contents: bytes, dtype: DType, overlap: Overlap) -> None:
    check(np.frombuffer(contents, dtype), overlap)


@contextlib.contextmanager
def checking(spec: Spec, overlap: Overlap, operands: bytes, _: int) -> Iterator[None]:
    """For a window that is data. Programs use one again and again, so the verdict is remembered."""
    window = array_at(operand_address(operands, WINDOW), spec)
    if window.nbytes <= MAX_REMEMBERED_BYTES:
        _check_bytes(window.tobytes(), spec.dtype, overlap)
    else:
        check(window, overlap)
    yield
