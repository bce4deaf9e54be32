"""The DFT strategy: the frames times a DFT matrix, as a blocked matrix product.

A tile's frames are windowed a chunk at a time, straight into the rows that the compiler's
microkernel reads. Everything is real arithmetic: the matrix has a column for each part of each bin,
and for complex samples a row for each part.

A tile is a group of frames, except in `dft_matrix`, where it is the microkernel's shape.
`compiler/microkernel.py` explains chunks and panels.
"""

import numpy as np

from dynops.compiler import Bytes, Packed, Pointer, kernel, simd
from dynops.compiler.microkernel import CHUNK, Microkernel, next_rows, row_routines
from dynops.compiler.panels import chunks, empty_panels, fill_chunk
from dynops.compiler.system import call
from dynops.core.dtypes import Array
from dynops.core.tables import table
from dynops.ops.audio.framing.cpu.strategies import DftSchedule
from dynops.ops.fourier.cpu.columns import for_layout
from dynops.ops.fourier.cpu.complexes import Weighting
from dynops.ops.fourier.cpu.rows import weigh_run
from dynops.ops.fourier.cpu.stages import BinLayout, FrameTile, Offsets, Stage, stage
from dynops.ops.fourier.roots import unit_roots

# Products summed before they join the total. On a steady signal every rounding of a long sum errs
# the same way, and a whole chunk would be far less accurate than an FFT.
RUN = 32


@table
def dft_matrix(n: int, is_real: bool, tile: Microkernel) -> Array:
    """The DFT matrix, packed into the microkernel's panels. It serves any hop and window."""
    parts, bins = (1, n // 2 + 1) if is_real else (2, n)
    roots, shape = unit_roots(np.arange(n), n), (parts * n, 2 * bins, tile.columns)
    data = empty_panels(*shape, tile.vector.dtype)
    for rows, panels in chunks(data, *shape):
        sample, is_imaginary = np.divmod(np.arange(rows.start, rows.stop), parts)
        entries = roots[np.outer(sample, np.arange(bins)) % n]
        entries[is_imaginary == 1] *= 1j
        fill_chunk(panels, entries.view(np.float64))
    return data


class DftProduct(Stage):
    multiply: Pointer[int]  # the microkernel's routines, for 1 row, 2 rows and so on
    matrix: Bytes
    depth: int  # real numbers in a frame, which are the matrix's rows
    columns: int  # real numbers in a spectrum
    block_panels: int  # how many panels stay in cache while all the tile's frames pass
    frames: int  # offset in the scratch of the windowed chunks of the frames
    sums: int  # offset in the scratch of the spectra
    sums_pitch: int  # bytes from one spectrum to the next


@kernel
def multiply_frames(
    stage: DftProduct, tile: FrameTile, *, registers: Microkernel, weighting: Weighting
) -> None:
    """Window a tile's frames, multiply them by the DFT matrix, and store their spectra."""
    vector, size, pitch = registers.vector, registers.vector.itemsize, stage.sums_pitch
    frames, sums = tile.scratch + stage.frames, tile.scratch + stage.sums
    panels = (stage.columns + registers.columns - 1) // registers.columns
    for start in range(0, stage.depth, CHUNK):
        depth, weights = min(CHUNK, stage.depth - start), tile.weights + start * size
        for frame in range(tile.frames):
            row, samples = frames + frame * registers.row_pitch, tile.sources[frame] + start * size
            weigh_run(vector, weighting, row, samples, weights, depth * size)

        panel_pitch = depth * registers.panel_row_bytes
        chunk = stage.matrix + start * panels * registers.panel_row_bytes
        for panel in range(0, panels, stage.block_panels):
            block, count = chunk + panel * panel_pitch, min(stage.block_panels, panels - panel)
            frame = 0
            while frame < tile.frames:
                height, left = next_rows(tile.frames - frame), frames + frame * registers.row_pitch
                at = sums + (frame * pitch + panel * registers.panel_row_bytes)
                multiply = stage.multiply[height - 1]
                for first in range(0, depth, RUN):
                    a, b = left + first * size, block + first * registers.panel_row_bytes
                    length = min(RUN, depth - first)
                    # The last argument is `accumulate`, which is 0 only for the first run.
                    call(multiply, a, b, panel_pitch, count, length, at, pitch, start + first)
                frame += height

    nbytes, single = stage.columns * size, vector.with_lanes(2)
    whole = nbytes - nbytes % vector.nbytes
    for frame in range(tile.frames):
        target, row = tile.targets[frame], sums + frame * pitch
        for offset in range(0, whole, vector.nbytes):
            simd.store(target + offset, vector.load(row + offset))
        for offset in range(whole, nbytes, single.nbytes):
            simd.store(target + offset, single.load(row + offset))


def dft_stages(
    schedule: DftSchedule, offset: Offsets, weighting: Weighting, layout: BinLayout
) -> list[Packed]:
    """The stages of the DFT strategy, which stand in for those of an FFT."""
    registers = schedule.registers
    product = stage(
        multiply_frames,
        DftProduct,
        multiply=row_routines(registers),
        matrix=dft_matrix(schedule.n, schedule.is_real, registers),
        depth=schedule.depth,
        columns=2 * schedule.bins,
        block_panels=schedule.block_panels,
        frames=offset("frames"),
        sums=offset("sums"),
        sums_pitch=schedule.sums_pitch,
        registers=registers,
        weighting=weighting,
    )
    return for_layout(schedule, offset, [product], schedule.group, layout)
