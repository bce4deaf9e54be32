"""The in-place complex strategy: a few rows of `a` times a `b` that is read once, unexpanded.

The products and their order are those of the real product in `complexes.py`. Real and imaginary
parts stay interleaved. A vector of `b` is multiplied by the real part of `a`; then each entry's two
parts are exchanged, and it is multiplied by (-1, 1) times the imaginary part. The sums wait in the
scratch, by panel and row.

A panel is `VECTORS` vectors of columns, and a slab is `SLAB` rows of a panel.
"""

import math
from dataclasses import dataclass

from dynops.compiler import Bytes, Offset, Pointer, inline, kernel, simd
from dynops.compiler.microkernel import CHUNK, FMA_NANOSECONDS, Sums, load_vectors, store_vectors
from dynops.compiler.simd import VectorType
from dynops.compiler.strided_loads import gather
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.core.device import Device
from dynops.core.dtypes import complex_dtype
from dynops.core.spec import ceil_div
from dynops.core.workspace import Region
from dynops.ops.matmul.cpu.epilogue import canonical_nan
from dynops.ops.matmul.cpu.grid import Product, product_fields
from dynops.ops.matmul.cpu.strategies import COPY_FMAS, MAX_TILE_NANOSECONDS
from dynops.ops.matmul.settings import OUT, A, B, MatmulSettings
from dynops.runtime.cpu.batches import locate
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling, Step

MOST_ROWS = 48  # above it, expanding `b` for the real microkernel pays
VECTORS = 4  # in a panel: enough sums to hide an FMA's latency
SLAB = 8  # rows of `b` that are read side by side
DEPTH = CHUNK // 2  # of a chunk, in complex numbers


@dataclass(frozen=True)
class ComplexRowsTiling(CpuTiling):
    settings: MatmulSettings
    vector: VectorType
    tile_panels: int


class ComplexRows(Product):
    c_row: int  # bytes between the result's rows
    tile_panels: int  # how many panels one unit of work has
    sums: Offset  # the finished chunks' sums, in the scratch; the current chunk's are at its start
    slab: Offset  # in the scratch: a dense copy of a slab, if the rows of `b` are not dense


def tile(p: MatmulSettings, device: Device) -> ComplexRowsTiling | None:
    """The tiling of this strategy, or None if it does not suit the product."""
    vector = VectorType(p.real, device.lanes(p.real.itemsize))
    panel_bytes, whole = VECTORS * vector.nbytes, complex_dtype(p.real)
    is_plain = not p.bias and p.a.dtype == p.b.dtype == p.c.dtype == whole
    if not (is_plain and p.c.has_dense_rows):
        return None
    if not p.k or p.m > MOST_ROWS or p.n * whole.itemsize < panel_bytes:
        return None
    nanoseconds = FMA_NANOSECONDS * VECTORS * (p.k + 1) * (3 * p.m + COPY_FMAS)  # for a panel
    if nanoseconds > MAX_TILE_NANOSECONDS:
        return None
    panels = ceil_div(p.n * whole.itemsize, panel_bytes)
    fitting = device.l2_bytes // 8 // (p.m * panel_bytes) if p.b.has_dense_rows else 1
    widest = max(1, min(fitting, math.floor(MAX_TILE_NANOSECONDS / nanoseconds)))
    width = ceil_div(panels, max(ceil_div(panels, widest), ceil_div(device.cores, p.batch)))
    sides = f"{p.m} x {width * panel_bytes // whole.itemsize} x {p.k}"
    tiles = p.batch * ceil_div(panels, width)
    step = Step("multiply", sides, tiles, width * nanoseconds, device.cores)
    sizes = {"partial": p.m * width, "sums": p.m * width, "slab": SLAB}
    regions = tuple(Region(name, count * panel_bytes, True) for name, count in sizes.items())
    why = f"with {p.m} x {p.k} on the left, b is read once, in its own order"
    return ComplexRowsTiling("complex in place", why, (step,), regions, p, vector, width)


def add_step(vector: VectorType, sums: Sums, a: Bytes, b: Bytes) -> Sums:
    """Add the entry at `a` times the panel's row at `b`."""
    real = vector.broadcast(a)
    imaginary = vector.broadcast(a + vector.itemsize) * vector.repeating(-1, 1)
    return tuple(
        simd.fma(imaginary, simd.pick_in_pairs(right, 1, 0), simd.fma(real, right, total))
        for right, total in zip(load_vectors(vector, b, VECTORS), sums, strict=True)
    )


@inline
def dense_slab(
    g: ComplexRows, vector: VectorType, buffer: Bytes, b: Bytes, depth: int
) -> tuple[Bytes, int]:
    """The start and the pitch of a slab's rows, which are gathered into `buffer` unless dense.

    Later slabs are prefetched.
    """
    size, pairs = VECTORS * vector.nbytes, vector.lanes // 2
    if g.b_column == 2 * vector.itemsize:
        for step in range(depth):
            for line in range(0, size, CACHE_LINE):
                prefetch(b + ((step + SLAB) * g.b_row + line), to_l1=False)
        return b, g.b_row
    for v in range(VECTORS):
        columns = b + v * pairs * g.b_column
        for column in range(pairs):
            prefetch(columns + (column * g.b_column + 2 * SLAB * g.b_row), to_l1=False)
        for step in range(depth):
            entries = gather(vector, vector.dtype, columns + step * g.b_row, g.b_column, parts=2)
            simd.store(buffer + (step * size + v * vector.nbytes), entries)
    return buffer, size


@inline
def add_slab(
    g: ComplexRows, vector: VectorType, partial: Bytes, a: Bytes, b: Bytes, pitch: int, depth: int
) -> None:
    """Add every row of `a` times one slab of a panel to the current chunk's sums."""
    for row in range(g.m):
        at = partial + row * VECTORS * vector.nbytes
        sums = load_vectors(vector, at, VECTORS)
        for step in range(depth):
            left = a + (row * g.a_row + step * g.a_column)
            sums = add_step(vector, sums, left, b + step * pitch)
        store_vectors(vector, at, sums)


@kernel
def complex_rows(
    g: ComplexRows,
    operands: Pointer[Bytes],
    first: int,
    stop: int,
    scratch: Bytes,
    *,
    vector: VectorType,
) -> None:
    size, sums = VECTORS * vector.nbytes, scratch + g.sums
    width = VECTORS * vector.lanes // 2
    all_panels = ceil_div(g.n, width)
    last = g.n - width  # a ragged end overlaps the panel before it; `tile` ensures there is one
    for number in range(first, stop):
        item, part = divmod(number, ceil_div(all_panels, g.tile_panels))
        in_a, in_b, in_c = locate(g.axes, item)
        origin = part * g.tile_panels
        panels = min(g.tile_panels, all_panels - origin)
        nbytes = panels * g.m * size
        simd.fill(vector, sums, nbytes, -0.0)  # adding to -0 changes no bit
        for chunk in range(0, g.k, DEPTH):
            simd.fill(vector, scratch, nbytes, 0.0)
            for step in range(chunk, min(chunk + DEPTH, g.k), SLAB):
                a, depth = operands[A] + (in_a + step * g.a_column), min(SLAB, g.k - step)
                for panel in range(panels):
                    column = min((origin + panel) * width, last)
                    b = operands[B] + (in_b + step * g.b_row + column * g.b_column)
                    b, pitch = dense_slab(g, vector, scratch + g.slab, b, depth)
                    add_slab(g, vector, scratch + panel * g.m * size, a, b, pitch, depth)
            for at in range(0, nbytes, vector.nbytes):
                simd.store(sums + at, vector.load(sums + at) + vector.load(scratch + at))
        for row in range(g.m):
            for panel in range(panels):
                column = min((origin + panel) * width, last)
                c = operands[OUT] + (in_c + row * g.c_row + column * 2 * vector.itemsize)
                totals = load_vectors(vector, sums + (panel * g.m + row) * size, VECTORS)
                store_vectors(vector, c, tuple(map(canonical_nan, totals)))


def launch(t: ComplexRowsTiling) -> Launch:
    p = t.settings
    arguments = t.pack(
        ComplexRows, **product_fields(p), c_row=p.c.row_stride, tile_panels=t.tile_panels
    )
    return Launch(complex_rows.compile(vector=t.vector), arguments)
