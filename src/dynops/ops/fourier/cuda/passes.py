"""The DFT of frames in the workspace, as products with small DFT matrices on the matrix unit.

Each pass is one radix of a Stockham FFT, so a long frame takes O(n log n). A length with a prime
factor above the largest radix becomes Bluestein's convolution.
"""

import math
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from dynops.core.dtypes import Array, DType, complex_dtype
from dynops.core.tables import table
from dynops.core.tiling import ceil_div
from dynops.ops.fourier import roots
from dynops.ops.fourier.cuda.schedule import stage_twiddles
from dynops.runtime.cuda.launch import LEAST_DOT_SIDE, Gpu, Launch, Scratch, power_of_two
from dynops.runtime.cuda.tuples import conjugate, load_number, negated, store_number, times

LARGEST_RADIX = 32
CHUNK_BYTES = 16 << 20  # of the frames in the workspace, so that both buffers stay in L2
COLUMNS = 64  # of one program


@triton.jit(do_not_specialize=("count", "columns", "span", "radix"))
def dft_pass(
    source: tl.tensor,
    target: tl.tensor,
    factors: "tl.tensor | None",
    twiddles: "tl.tensor | None",
    matrix: tl.tensor,
    count: tl.int64,
    columns: tl.int32,
    span: tl.int32,
    radix: tl.int32,
    SIDE: tl.constexpr,
    COLUMNS: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Join `radix` transforms of length `span`, in `count` frames of `radix` rows by `columns`.

    With `factors`, the source is first conjugated and multiplied by them.
    """
    flat = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[:, None]
    frame, column, leg = (flat // columns).to(tl.int64), flat % columns, tl.arange(0, SIDE)[None, :]
    start, is_used = frame * columns * radix, (frame < count) & (leg < radix)
    z = _load(source + 2 * start, leg * columns + column, is_used)
    if factors is not None:
        z = times(conjugate(z), _load(factors, leg * columns + column, is_used))
    if twiddles is not None:
        z = times(z, _load(twiddles, leg * span + column % span, is_used))
    cosines, sines = load_number(matrix, tl.arange(0, SIDE)[:, None] * SIDE + leg, 2)
    real = tl.dot(z[0], cosines, input_precision=PRECISION)
    real += tl.dot(z[1], negated(sines), input_precision=PRECISION)
    imaginary = tl.dot(z[0], sines, input_precision=PRECISION)
    imaginary += tl.dot(z[1], cosines, input_precision=PRECISION)
    index = start + (column // span * radix + leg) * span + column % span
    bins = tl.trans(real), tl.trans(imaginary)
    store_number(target, tl.trans(index), bins, tl.trans(is_used))


@triton.jit
def _load(base: tl.tensor, index: tl.tensor, mask: tl.tensor) -> "tuple[tl.tensor, tl.tensor]":
    """Transposed, so that neighbouring threads take neighbouring columns."""
    real, imaginary = load_number(tl.trans(base + 2 * index), 0, 2, tl.trans(mask))
    return tl.trans(real), tl.trans(imaginary)


@table
def _dft_matrix(radix: int, side: int, real: DType) -> Array:
    legs = np.arange(radix)
    matrix = roots.unit_roots(np.outer(legs, legs), radix).astype(complex_dtype(real))
    return np.pad(matrix, (0, side - radix))


def _radices(n: int) -> list[int] | None:
    radices: list[int] = []
    while n > 1 or not radices:
        radix = max(radix for radix in range(1, LARGEST_RADIX + 1) if n % radix == 0)
        if radix == 1 < n:
            return None
        radices.append(radix)
        n //= radix
    return radices


class Passes(NamedTuple):
    """The transform of frames of `n` complex points, which lie `length` apart.

    With a chirp, the frames are multiplied by it and padded with zeros before the passes. After
    them, they are conjugated and multiplied by it again.
    """

    n: int
    length: int
    real: DType
    frames: int

    @classmethod
    def of(cls, n: int, real: DType, frames: int) -> "Passes":
        return cls(n, n if _radices(n) else power_of_two(2 * n - 1), real, frames)

    @property
    def chirp(self) -> Array | None:
        return None if self.length == self.n else roots.chirp(self.n, self.length, self.real)

    @property
    def chunk(self) -> int:
        """How many frames are in the workspace at once."""
        return max(1, min(self.frames, CHUNK_BYTES // (2 * self.real.itemsize * self.length)))

    def chunks(self) -> list[tuple[int, int]]:
        """The first frame of each, and its number of frames."""
        starts = range(0, self.frames, self.chunk)
        return [(first, min(self.chunk, self.frames - first)) for first in starts]

    @property
    def buffers(self) -> tuple[Scratch, Scratch]:
        """The frames go into the first."""
        size = 2 * self.chunk * self.length
        return Scratch("frames", self.real, size), Scratch("other frames", self.real, size)

    def launches(self, count: int, gpu: Gpu) -> tuple[list[Launch], Scratch]:
        """For a chunk of `count` frames. Also returns the buffer that the last pass writes."""
        radices, launches, (source, target) = _radices(self.length) or [], [], self.buffers
        spectra: list[Array | None] = [None]
        if self.length != self.n:
            spectra.append(roots.chirp_spectrum(self.n, self.n, self.length, self.real))
        for spectrum in spectra:
            for done, radix in enumerate(radices):
                span, side = math.prod(radices[:done]), max(LEAST_DOT_SIDE, power_of_two(radix))
                arguments = {
                    "source": source,
                    "target": target,
                    "factors": None if done else spectrum,
                    "twiddles": stage_twiddles(radix, span, self.real) if done else None,
                    "matrix": _dft_matrix(radix, side, self.real),
                    "count": count,
                    "columns": self.length // radix,
                    "span": span,
                    "radix": radix,
                    "SIDE": side,
                    "COLUMNS": COLUMNS,
                    "PRECISION": gpu.dot_precision(self.real),
                }
                programs = ceil_div(count * self.length // radix, COLUMNS)
                launches.append(Launch(dft_pass, programs, arguments))
                source, target = target, source
        return launches, source
