"""The choice between FFT and DFT matrix: a fixed rule on `n_fft`, the dtype and the machine."""

import functools
from dataclasses import dataclass

from dynops.compiler.microkernel import CHUNK, FMA_NANOSECONDS, ROWS, Microkernel, microkernel
from dynops.compiler.simd import VectorType
from dynops.core.device import Device
from dynops.core.dtypes import DType
from dynops.core.errors import OutOfMemoryError, show_bytes
from dynops.core.spec import ceil_div, odd_lines
from dynops.ops.fourier.cpu.schedule import Schedule, fft_schedule
from dynops.ops.fourier.cpu.stages import MAX_FRAMES

# Up to these lengths the product measured faster than Bluestein's method. It beat no other
# method steadily.
DFT_WINS_REAL, DFT_WINS_COMPLEX = 111, 53


@dataclass(frozen=True, eq=False)
class DftSchedule(Schedule):
    """The sizes and buffers of a transform by a product with the DFT matrix."""

    why: str

    strategy = "dft"
    frames_per_tile = group = MAX_FRAMES // ROWS * ROWS

    @property
    def registers(self) -> Microkernel:
        return microkernel(self.vector.dtype, self.device)

    @property
    def depth(self) -> int:
        """The real numbers in a frame."""
        return self.n if self.is_real else 2 * self.n

    @property
    def via_rows(self) -> bool:
        return not self.dense

    @property
    def row_bytes(self) -> int:
        """The size of a row of the matrix, or of the sums, in whole panels."""
        return ceil_div(2 * self.bins, self.registers.columns) * self.registers.panel_row_bytes

    @property
    def sums_pitch(self) -> int:
        return odd_lines(self.row_bytes)

    @property
    def block_panels(self) -> int:
        return max(1, self.device.l2_bytes // 2 // (CHUNK * self.registers.panel_row_bytes))

    def buffers(self) -> dict[str, int]:
        return {
            "frames": self.group * self.registers.row_pitch,
            "sums": self.group * self.sums_pitch,
        }

    def frame_nanoseconds(self) -> float:
        return FMA_NANOSECONDS * (self.depth + 16) * self.row_bytes / self.vector.nbytes

    def describe(self) -> list[str]:
        shape = f"{self.depth} x {2 * self.bins}"
        return [f"multiply by the {shape} DFT matrix, on a microkernel of {self.registers}"]


@functools.lru_cache(256)
def choose_schedule(
    strategy: str, n: int, is_real: bool, dtype: DType, device: Device, dense: bool
) -> Schedule:
    """Choose how frames of `n` samples are transformed. The signal's shape plays no part."""
    frames = (n, is_real, VectorType(dtype, device.lanes(dtype.itemsize)), device, dense)
    if strategy != "dft":
        fft = fft_schedule(*frames)
        if (
            strategy == "auto"
            and fft.bluestein
            and n <= (DFT_WINS_REAL if is_real else DFT_WINS_COMPLEX)
        ):
            return DftSchedule(*frames, why=f"{n} is short, and an FFT would need a convolution")
        return fft
    schedule = DftSchedule(*frames, why="it was asked for")
    if (nbytes := schedule.depth * schedule.row_bytes) > device.memory_bytes // 2:
        raise OutOfMemoryError(
            f"stft: strategy='dft' needs a matrix of {show_bytes(nbytes)} for n_fft={n}, and there "
            f"is only {show_bytes(device.memory_bytes)} of memory. Use strategy='fft'."
        )
    return schedule
