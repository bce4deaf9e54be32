"""The STFT of a signal that comes in chunks."""

from dataclasses import replace

from dynops.ops.audio.framing.chunking import ENDLESS, check_call
from dynops.ops.audio.framing.parameters import WindowLike
from dynops.ops.audio.framing.settings import resolve
from dynops.ops.audio.framing.streaming import FrameStream
from dynops.ops.audio.stft.op import STFT


class StreamingStft(FrameStream):
    """The STFT of a signal that comes in chunks.

    However the signal is cut, the frames have the bits that one call of `stft` would give. The
    arguments are those of `stft`, but the padding cannot be circular. Kernels for `dtype` are
    compiled at once; other dtypes work too. It holds about one frame of samples. One thread at a
    time may use it.
    """

    _operator = STFT

    def __init__(
        self,
        n_fft: int,
        hop_length: int | None = None,
        win_length: int | None = None,
        window: WindowLike = None,
        center: bool = True,
        pad_mode: str = "reflect",
        normalized: bool = False,
        onesided: bool | None = None,
        return_complex: bool = True,
        *,
        align_to_window: bool | None = None,
        dtype: object = "float32",
    ) -> None:
        keywords = {
            name: value for name, value in locals().items() if name not in ("self", "dtype")
        }
        call, inputs = check_call(STFT, "StreamingStft", ENDLESS, keywords)
        self._open(resolve(replace(call, operator="StreamingStft")), call, inputs, dtype)
