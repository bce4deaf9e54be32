"""The DFT of frames that do not fit in registers, in passes through the workspace.

Each pass is one large radix of a Stockham FFT. Its butterflies are whole register FFTs, or products
with a DFT matrix. A length with a prime factor that has no butterfly becomes Bluestein's
convolution.

A leg is one of a butterfly's inputs. `columns` is the number of butterflies in a frame, and
`COLUMNS` the number in a program. To the FFT in `registers.py`, each butterfly is a frame, and
`p.column + p.row` is an index within it.
"""

import math
from typing import NamedTuple

import numpy as np
import triton
import triton.language as tl

from dynops.core.dtypes import Array, DType, complex_dtype
from dynops.core.spec import ceil_div
from dynops.core.tables import table
from dynops.ops.fourier import roots
from dynops.ops.fourier.cuda.registers import input_lanes, input_rows, product
from dynops.ops.fourier.cuda.schedule import (
    LEAST_THREADS,
    RegisterSchedule,
    Tables,
    choose_radices,
    real_twiddles,
    tables_for,
)
from dynops.ops.fourier.cuda.transform import complex_dft
from dynops.runtime.cuda.launch import (
    Argument,
    GpuProperties,
    GridLaunch,
    JitFunction,
    Scratch,
    power_of_two,
)
from dynops.runtime.cuda.tuples import Number, conjugate, dot, load_number, store_number, times

RADIX_BYTES = 2048  # of one part of a pass's longest butterfly
MATRIX_SIDE, MATRIX_COLUMNS = 32, 32  # of a DFT matrix, and the butterflies of one program
LEAST_COLUMNS = 8  # of one program: its accesses are runs of so many points
CHUNK_BYTES = 16 << 20  # of the frames in the workspace, so that both buffers stay in L2


@triton.jit
def block_of_frame(points: tl.tensor, BLOCK: tl.constexpr) -> "tuple[tl.tensor, tl.tensor]":
    """Find this program's frame in the workspace, and its block of the frame's first `points`."""
    blocks = tl.cdiv(points, BLOCK).to(tl.int32)
    index = tl.program_id(0) % blocks * BLOCK + tl.arange(0, BLOCK)
    return (tl.program_id(0) // blocks).to(tl.int64), index.to(tl.int64)


@triton.jit
def transformed(
    frame: tl.tensor, chirp: "tl.tensor | None", k: tl.tensor, mask: tl.tensor
) -> "Number":
    """Bin `k` of a frame that the passes have left in the workspace."""
    z = load_number(frame, k, 2, mask)
    if chirp is not None:
        # The convolution's second FFT stood in for an inverse, so it left the conjugate.
        z = times(conjugate(z), load_number(chirp, k, 2, mask))
    return z


@triton.jit
def _legs(
    source: tl.tensor,
    factors: "tl.tensor | None",
    twiddles: "tl.tensor | None",
    butterfly: tl.tensor,
    leg: tl.tensor,
    radix: tl.tensor,
    columns: tl.tensor,
    span: tl.tensor,
) -> "Number":
    """Load and twiddle the inputs of butterflies.

    If there are `factors`, the source is first conjugated and multiplied by them.
    """
    column = butterfly % columns
    z = load_number(source, (butterfly - column) * radix + leg * columns + column, 2)
    if factors is not None:
        z = times(conjugate(z), load_number(factors, leg * columns + column, 2))
    if twiddles is not None:
        z = times(z, load_number(twiddles, leg * span + column % span, 2))
    return z


@triton.jit(do_not_specialize=("count", "columns", "span"))
def fft_pass(
    source: tl.tensor,
    target: tl.tensor,
    factors: "tl.tensor | None",
    twiddles: "tl.tensor | None",
    tables: Tables,
    count: tl.int32,
    columns: tl.int32,
    span: tl.int32,
    RADICES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Join transforms of length `span`, in `count` frames that have `columns` butterflies each."""
    radix: tl.constexpr = product(RADICES, 0, len(RADICES))
    # `True` is `ACROSS`: neighbouring threads take neighbouring butterflies, whose legs adjoin.
    lanes, first = input_lanes(RADICES, COLUMNS, True), tl.program_id(0) * COLUMNS
    flat = tl.minimum(first + lanes.frame, count * columns - 1)
    leg = lanes.column + input_rows(RADICES)
    z = _legs(source, factors, twiddles, flat, leg, radix, columns, span)

    # In the first pass a butterfly's results are adjacent in memory, and later its neighbours' are.
    p = complex_dft(z, tables, RADICES, COLUMNS, 1 if twiddles is None else len(RADICES))
    own = first + p.frame
    index = (own // span * radix + p.column + p.row) * span + own % span
    store_number(target, index, p.value, p.is_used & (own < count * columns))


@triton.jit(do_not_specialize=("count", "columns", "span", "radix"))
def matrix_pass(
    source: tl.tensor,
    target: tl.tensor,
    factors: "tl.tensor | None",
    twiddles: "tl.tensor | None",
    matrix: tl.tensor,
    count: tl.int32,
    columns: tl.int32,
    span: tl.int32,
    radix: tl.int32,
    SIDE: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Do the work of `fft_pass` by a DFT matrix, padded with zeros, for any radix up to `SIDE`."""
    own, leg = (
        tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :],
        tl.arange(0, SIDE)[:, None],
    )
    last = tl.minimum(own, count * columns - 1)
    z = _legs(source, factors, twiddles, last, tl.minimum(leg, radix - 1), radix, columns, span)
    z = dot(load_number(matrix, leg * SIDE + tl.trans(leg), 2), z, "ieee")
    index = (own // span * radix + leg) * span + own % span
    store_number(target, index, z, (leg < radix) & (own < count * columns))


@table
def _dft_matrix(radix: int, real: DType) -> Array:
    matrix = roots.unit_roots(np.outer(np.arange(radix), np.arange(radix)), radix)
    return np.pad(matrix, (0, MATRIX_SIDE - radix)).astype(complex_dtype(real))


def _pass_radices(n: int, real: DType, by_matrix: bool) -> list[tuple[int, ...]] | None:
    """The radices of each pass's butterfly, or None if a prime factor of `n` has no butterfly."""
    passes = []
    while n > 1:
        longest = MATRIX_SIDE if by_matrix else RADIX_BYTES // real.itemsize
        divisors = (d for d in range(longest, 1, -1) if n % d == 0)
        options = ((d,) if by_matrix else choose_radices(d, real) for d in divisors)
        if not (radices := next(filter(None, options), None)):
            return None
        passes.append(radices)
        n //= math.prod(radices)
    return passes


class StagedPasses(NamedTuple):
    """The transform of `frames` frames of `points` complex points, which lie `length` apart.

    With a chirp, the frames are multiplied by it and padded with zeros before the passes. After
    them, they are conjugated and multiplied by it again.
    """

    points: int
    length: int
    real: DType
    frames: int
    is_packed: bool  # a real frame goes in as a complex one of half the length
    by_matrix: bool
    name: str = "frames"  # of its buffers

    @classmethod
    def of(
        cls, n: int, real: DType, frames: int, is_real: bool, by_matrix: bool = False
    ) -> "StagedPasses":
        """Choose the passes for frames of `n` samples: Bluestein's, if `n` has no radices."""
        is_packed = is_real and n % 2 == 0
        points = n // 2 if is_packed else n
        is_direct = _pass_radices(points, real, by_matrix) is not None
        length = points if is_direct else power_of_two(2 * points - 1)
        return cls(points, length, real, frames, is_packed, by_matrix)

    @property
    def arguments(self) -> dict[str, Argument]:
        """The arguments that the kernels before and after the passes share."""
        points, real = self.points, self.real
        return {
            "chirp": None if self.length == points else roots.chirp(points, self.length, real),
            "real_twiddles": real_twiddles(2 * points, real) if self.is_packed else None,
            "IS_PACKED": self.is_packed,
            "points": points,
            "pitch": self.length,
            "target": self._buffers[0],
        }

    @property
    def _chunk(self) -> int:
        """How many frames are in the workspace at once."""
        return max(1, min(self.frames, CHUNK_BYTES // (2 * self.real.itemsize * self.length)))

    def chunks(self) -> list[tuple[int, int]]:
        """The first frame and the number of frames of each chunk."""
        starts = range(0, self.frames, self._chunk)
        return [(first, min(self._chunk, self.frames - first)) for first in starts]

    @property
    def _buffers(self) -> tuple[Scratch, Scratch]:
        size = 2 * self._chunk * self.length
        return Scratch(self.name, self.real, size), Scratch(f"other {self.name}", self.real, size)

    def launches(self, count: int, gpu: GpuProperties) -> tuple[list[GridLaunch], Scratch]:
        """The passes over a chunk of `count` frames, and the buffer that the last one writes."""
        launches, (source, target) = [], self._buffers
        spectra: list[Array | None] = [None]
        if self.length != self.points:
            spectra.append(roots.chirp_spectrum(self.points, self.points, self.length, self.real))
        for spectrum in spectra:
            span = 1
            for radices in _pass_radices(self.length, self.real, self.by_matrix) or []:
                radix = math.prod(radices)
                arguments: dict[str, Argument] = {
                    "source": source,
                    "target": target,
                    "factors": spectrum if span == 1 else None,
                    "twiddles": None if span == 1 else roots.twiddles(radix, span, self.real),
                    "count": count,
                    "columns": self.length // radix,
                    "span": span,
                }
                launches.append(self._pass(radices, count * self.length // radix, arguments, gpu))
                source, target, span = target, source, span * radix
        return launches, source

    def _pass(
        self,
        radices: tuple[int, ...],
        butterflies: int,
        given: dict[str, Argument],
        gpu: GpuProperties,
    ) -> GridLaunch:
        """The launch of one pass, which has this many butterflies in all."""
        # A butterfly is a plain complex FFT: neither packed nor Bluestein's.
        radix, schedule = math.prod(radices), RegisterSchedule(radices, False, False)
        if self.by_matrix:
            given |= {"matrix": _dft_matrix(radix, self.real), "radix": radix, "SIDE": MATRIX_SIDE}
            given |= {"COLUMNS": MATRIX_COLUMNS}
            return GridLaunch(matrix_pass, ceil_div(butterflies, MATRIX_COLUMNS), given)
        threads = max(LEAST_THREADS, LEAST_COLUMNS * schedule.threads)
        columns = threads // schedule.threads
        given |= {
            "tables": tables_for(schedule, radix, self.real),
            "RADICES": radices,
            "COLUMNS": columns,
        }
        return GridLaunch(fft_pass, ceil_div(butterflies, columns), given, threads // gpu.warp_size)


def around_passes(
    passes: StagedPasses,
    before: JitFunction,
    after: JitFunction,
    outputs: int,
    block: int,
    given: dict[str, Argument],
    gpu: GpuProperties,
) -> list[GridLaunch]:
    """The FFT's passes on each chunk of frames, between the kernels `before` and `after`.

    Those two take `block` points for each program, and `after` handles `outputs` of each frame.
    """
    launches, given = [], given | passes.arguments | {"BLOCK": block}
    for first, count in passes.chunks():
        middle, result = passes.launches(count, gpu)
        own: dict[str, Argument] = given | {"first": first, "source": result}
        launches += [
            GridLaunch(before, count * ceil_div(passes.length, block), own),
            *middle,
            GridLaunch(after, count * ceil_div(outputs, block), own),
        ]
    return launches
