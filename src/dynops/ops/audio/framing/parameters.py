"""The parameters that the audio operators have in common, with the rules of each."""

from collections.abc import Callable
from typing import Annotated

from dynops.core.dtypes import COMPLEXES, INTEGERS, REALS
from dynops.core.prototype import Attribute, Operand
from dynops.ops.audio.framing.settings import NUMPY_PAD_MODES, PAD_MODES
from dynops.ops.audio.framing.windows import WINDOWS, spelled
from dynops.ops.fourier.radices import MAX_LENGTH
from dynops.runtime.arrays import ArrayLike

PCM_HINT = "Convert it first; for 16-bit PCM, x.astype('float32') / 32768."
PEERS_SIGNALS = "input", "y", "waveform", "audio"
SIGNAL = Operand(REALS + COMPLEXES, min_rank=1, dtype_hint=PCM_HINT, known_as=PEERS_SIGNALS)
WINDOW = Operand(
    REALS + COMPLEXES,
    min_rank=1,
    max_rank=1,
    presets=(*WINDOWS,),
    spelling=spelled,
    known_as=("window_fn",),
)
RESULT = Operand(("float32", "float64", *COMPLEXES))
N_FFT = Attribute(minimum=1, maximum=MAX_LENGTH, known_as=("nfft", "fft_length"))
PAD_MODE = Attribute(
    choices=PAD_MODES,
    aliases=tuple((b, a) for a, b in NUMPY_PAD_MODES.items()),
    is_used=lambda given: any(map(given.get, ("center", "padding", "preset"))),
)

WindowLike = ArrayLike | str | tuple[str, *tuple[float, ...]] | Callable[[int], ArrayLike] | None
Window = Annotated[WindowLike, WINDOW]
# A list is read as float64.
Lengths = Annotated[ArrayLike | None, Operand((*INTEGERS, "float64"), may_be_on_host=True)]
Hop = Annotated[int | None, Attribute(minimum=1, known_as=("hop", "hop_size", "frame_step"))]
Padding = Annotated[int | None, Attribute(minimum=0, maximum=MAX_LENGTH)]
WinLength = Annotated[int | None, Attribute(minimum=1, known_as=("win_size", "nperseg"))]
