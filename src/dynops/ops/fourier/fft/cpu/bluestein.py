"""Bluestein's convolution for a long signal, by two four-step FFTs, so that threads can share it.

With the chirp c, the spectrum is c * convolve(x * c, conj(c)). The product x * c is padded in a row
of the signal's slot, and both FFTs run in place there. The second multiplies the conjugate of the
first's result by the chirp's spectrum as it loads, and so acts as the inverse.
"""

from dataclasses import dataclass

from dynops.compiler import Packed, kernel, simd
from dynops.compiler.simd import VectorType
from dynops.core.forking import cached_property
from dynops.ops.fourier import radices, roots
from dynops.ops.fourier.cpu.complexes import UNSCALED, Scale, Weighting
from dynops.ops.fourier.cpu.rows import (
    OF_THE_TILE,
    PostprocessRow,
    WeighRow,
    postprocess_pairs,
    weigh_run,
)
from dynops.ops.fourier.cpu.schedule import PackingSchedule
from dynops.ops.fourier.cpu.stages import stage
from dynops.ops.fourier.fft.cpu.four_step import (
    FourStepSchedule,
    four_step_schedule,
    four_step_stages,
)
from dynops.ops.fourier.fft.cpu.signals import Signals, share

HALVING = Scale(0.5, 0.5)  # a real FFT's post-processing doubles


@dataclass(frozen=True, eq=False)
class LongBluesteinSchedule(PackingSchedule):
    """A signal whose length has a large prime factor, as a convolution of a smooth length."""

    strategy = "fft, bluestein"
    why = "the length has a large prime factor, and the signal is long"
    frames_per_tile = 1
    bluestein = True

    @cached_property
    def inner(self) -> FourStepSchedule:
        """The schedule of the two FFTs."""
        length = radices.fast_length(self.points + self.kept - 1)
        found = four_step_schedule(length, False, self.vector, self.device)
        assert found
        return found

    @property
    def shared_steps(self) -> tuple[str, ...]:
        ffts = 2 * self.inner.shared_steps
        return "chirp", *ffts, "chirp", *["post-process"] * self.packed

    @property
    def slot_rows(self) -> dict[str, int]:
        return {"convolution": self.inner.n * self.entry_bytes, **self.inner.slot_rows}

    def buffers(self) -> dict[str, int]:
        return self.inner.buffers()

    def frame_nanoseconds(self) -> float:
        return 2 * self.inner.frame_nanoseconds()

    def describe(self) -> list[str]:
        return self.described_as(f"Bluestein's convolution by two four-step FFTs of {self.inner.n}")


class Chirping(WeighRow):
    """Here the source and the target are offsets in the slot, or OF_THE_TILE."""

    is_first_real: int  # whether the first entry is bin 0 of a real signal


@kernel
def apply_chirp(s: Chirping, tile: Signals, *, vector: VectorType, weighting: Weighting) -> None:
    """Multiply a row by the chirp, into another row that is then padded with zeros."""
    source = tile.sources[0] if s.source == OF_THE_TILE else tile.slots + s.source
    target = tile.targets[0] if s.target == OF_THE_TILE else tile.slots + s.target
    (low, high), size = share(s.count, tile), 2 * vector.itemsize
    start, nbytes = low * size, (high - low) * size
    weigh_run(vector, weighting, target + start, source + start, s.weights + start, nbytes)
    if s.is_first_real and low == 0:  # rounding leaves noise there
        simd.store(target + vector.itemsize, vector.with_lanes(1).splat(0))
    low, high = share(s.zeros, tile)
    for entry in range(s.count + low, s.count + high):
        simd.store(target + entry * size, vector.with_lanes(2).splat(0))


@kernel
def postprocess_share(s: PostprocessRow, tile: Signals, *, vector: VectorType) -> None:
    """Make a share of a real signal's bins, from the row that holds its half-length FFT."""
    low, high = share(s.points // 2 + 1, tile)
    postprocess_pairs(vector, s, tile.targets[0], tile.slots + s.source, low, high)


def long_bluestein_stages(
    f: LongBluesteinSchedule, buffer: int, rows: dict[str, int], is_conjugated: bool
) -> list[Packed]:
    """The stages, one for each of `f.shared_steps`. `rows` has the offsets in a slot."""
    vector, length, row = f.vector, f.inner.n, rows["convolution"]
    common = {"vector": vector, "weights": roots.chirp(f.points, f.points, vector.dtype)}
    spectrum = roots.chirp_spectrum(f.points, f.kept, length, vector.dtype)
    places = f.inner, buffer, rows["middle"], row
    stages = [
        stage(
            apply_chirp,
            Chirping,
            source=OF_THE_TILE,
            target=row,
            count=f.points,
            zeros=length - f.points,
            is_first_real=0,
            weighting=Weighting.CONJUGATE if is_conjugated else Weighting.COMPLEX,
            **common,
        ),
        *four_step_stages(*places, Weighting.NONE, UNSCALED),
        *four_step_stages(
            *places, Weighting.CONJUGATE, HALVING if f.packed else UNSCALED, spectrum
        ),
        stage(
            apply_chirp,
            Chirping,
            source=row,
            target=row if f.packed else OF_THE_TILE,
            count=f.kept,
            zeros=0,
            is_first_real=int(f.is_real and not f.packed),
            weighting=Weighting.CONJUGATE,
            **common,
        ),
    ]
    if not f.packed:
        return stages
    fields = {"source": row, "points": f.points, "twiddles": roots.real_twiddles(f.n, vector.dtype)}
    return [*stages, stage(postprocess_share, PostprocessRow, vector=vector, **fields)]
