"""`frame_count`: the length of an STFT's result, without the signal."""

from dataclasses import replace
from typing import Any, cast

import numpy as np

from dynops.core.errors import InvalidValueError
from dynops.core.spec import check_fits
from dynops.ops.audio.framing.chunking import ENDLESS, check_call
from dynops.ops.audio.framing.settings import resolve
from dynops.ops.audio.stft.op import STFT
from dynops.runtime.arrays import ArrayLike, Tensor, is_tensor, scalar_if_0d
from dynops.runtime.cpu.arrays import as_array, like


def frame_count(
    lengths: ArrayLike | int,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    *,
    center: bool = True,
    align_to_window: bool | None = None,
) -> Any:
    """How many frames `stft` gives for a number of samples, or for each of an array of them."""
    framing = {"n_fft": n_fft, "hop_length": hop_length, "win_length": win_length}
    framing |= {"center": center, "align_to_window": align_to_window}
    call, _ = check_call(STFT, "frame_count", ENDLESS, framing)
    s = resolve(replace(call, operator="frame_count"))
    gpu = lengths.device if is_tensor(lengths) and lengths.is_cuda else None
    given = as_array(cast(Tensor, lengths).cpu() if gpu else lengths, "frame_count", "lengths")
    check_fits("frame_count: the counts need", given.size * np.dtype(np.int64).itemsize)
    is_real = given.dtype.kind in "iuf"
    if not (is_real and ((given >= 0) & (given < 2**62) & (np.floor(given) == given)).all()):
        raise InvalidValueError("frame_count: lengths must be whole numbers, from 0.")
    counts = like(lengths, s.count_frames(given.astype(np.int64)))
    return counts.to(gpu) if gpu else scalar_if_0d(counts)
