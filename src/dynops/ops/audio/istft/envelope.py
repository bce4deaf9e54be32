"""The check for nonzero overlap-add (NOLA): every kept sample needs some weight from the window."""

import functools

import numpy as np

from dynops.core.dtypes import Array, DType
from dynops.core.errors import InvalidValueError
from dynops.ops.audio.framing.settings import LengthRule, check_lengths
from dynops.ops.audio.framing.windows import named_window
from dynops.ops.audio.istft.settings import IstftSettings, Overlap

LEAST_WEIGHT = 1e-11  # as in PyTorch
MAX_REMEMBERED_BYTES = 1 << 16  # the largest window whose check is cached


def _first_gap(window: Array, o: Overlap) -> tuple[int, bool] | None:
    """Find the first sample with no weight, if any, and whether every hop has such a sample."""
    squares = np.zeros((o.depth + 1) * o.hop)
    squares[o.hop + o.window_start :][: o.win_length] = abs(window.astype(np.complex128)) ** 2
    # With a row for each hop, the envelope is a moving sum down the columns.
    running, hops = squares.reshape(-1, o.hop).cumsum(0), np.arange(o.frames - 1 + o.depth)
    weights = running[np.minimum(hops + 1, o.depth)] - running[np.maximum(hops + 1 - o.frames, 0)]
    lost = np.flatnonzero(weights.ravel()[o.start : o.span] < LEAST_WEIGHT)
    is_periodic = o.frames >= o.depth and (running[-1] < LEAST_WEIGHT).any()
    return (int(lost[0]), bool(is_periodic)) if lost.size else None


@functools.lru_cache(64)
def _remembered_gap(window: str | tuple[bytes, DType], o: Overlap) -> tuple[int, bool] | None:
    """`_first_gap` with a cache, for a window's name or its bytes and dtype."""
    if isinstance(window, str):
        return _first_gap(named_window(window, o.win_length), o)
    return _first_gap(np.frombuffer(*window), o)


def check(o: Overlap, window: str | Array) -> None:
    """Refuse a window that leaves a sample of the result with no weight.

    Between the first and the last few hops the weights repeat, so a short signal stands in.
    """
    short = Overlap(o.n_fft, o.hop, o.win_length, int(min(o.frames, 2 * o.depth + 1)), o.start, 0)
    if isinstance(window, str):
        gap = _remembered_gap(window, short)
    elif window.nbytes <= MAX_REMEMBERED_BYTES:
        gap = _remembered_gap((window.tobytes(), window.dtype), short)
    else:
        gap = _first_gap(window, short)
    if gap is None:
        return
    lost, is_periodic = gap
    if lost + o.start >= (short.frames - 1) * o.hop:  # in the last frame
        lost += o.span - short.span
    if lost >= o.length:
        return
    if is_periodic:
        way_out = f"The windows overlap too little: use a hop_length below {o.hop}"
    elif lost + o.start < o.n_fft // 2:
        way_out = "Use more padding" if o.start else "Use center=True in both directions"
    else:
        way_out = f"Pass length={lost}, or pad the signal before its STFT"
    raise InvalidValueError(
        f"istft: sample {lost} gets no weight from the window, so it cannot be recovered. "
        f"{way_out}, or use a window that is nowhere zero, such as 'hamming' of n_fft samples."
    )


def check_clips(s: IstftSettings, lengths: Array, window: str | Array | None = None) -> None:
    """Check the lengths, and then each clip's weights. A named window need not be passed."""
    o, way_out = s.overlap, "For a longer result, pass length."
    check_lengths(LengthRule("istft", 0, o.length, way_out), lengths)
    for length in np.unique(lengths).tolist():
        if (own := o.of_clip(int(length))).frames:
            check(own, str(s.window) if window is None else window)
