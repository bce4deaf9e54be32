"""The cost model: how long a product takes with a strategy's tiles.

It counts what the kernels will do, given the CPU's vectors, registers, caches and cores, and
`events.py` gives the time of each such event. `benchmarks/sweep_choices.py` checks the choices.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from dynops.compiler.microkernel import MIN_SUMS
from dynops.compiler.strided_loads import SQUARE_SIDE, Entries
from dynops.compiler.system import CACHE_LINE
from dynops.core.dtypes import name_of
from dynops.core.spec import ceil_div
from dynops.ops.matmul.cpu.events import NANOSECONDS
from dynops.ops.matmul.cpu.sizing.blocked import reach
from dynops.ops.matmul.cpu.sizing.direct import registers_in_line
from dynops.ops.matmul.cpu.sizing.lanes import are_dense_dots, are_interleaved, bundles, result_runs
from dynops.ops.matmul.cpu.sizing.tiles import Job, Tiles
from dynops.ops.matmul.settings import Matrix

PAGE_BYTES = 4096  # the processor's own prefetch needs runs of about this length
NEAR_PAGES = 64  # that the first level of address translation holds
WORD_BYTES = 4
# What is left of a copy's work if it makes bfloat16 pairs: half the vectors, each slower.
PAIRS_SHARE = 0.6
COLD = 0.2  # the chance that other work has pushed a matrix out of L3, as in a model's layers
LAG = 0.1  # how much of a tile's time the last thread is expected to be late


class Cost(NamedTuple):
    """What a product takes."""

    events: Mapping[str, float]  # of one item
    items: int
    tiles: int  # of all the items
    share: float  # of the work, that the busiest thread does
    work: float  # the nanoseconds on one thread

    @property
    def elapsed(self) -> float:
        return self.share * self.work


def count_tiles(job: Job, tiles: Tiles) -> int:
    """How many units of work a product has."""
    p = job.settings
    if tiles.strategy == "lanes":
        return p.batch // p.axes[-1].length * bundles(job)[1]
    return p.batch * ceil_div(p.m, tiles.tile_m) * ceil_div(p.n, tiles.tile_n)


def _power_of_two_below(number: int) -> int:
    return 1 << number.bit_length() - 1


def _words(x: Matrix) -> float:
    """What an entry counts for in a transposition. Halves are moved two at a time."""
    return min(1, x.dtype.itemsize / WORD_BYTES)


class Tally:
    """The events of one item of a product, by their names in `NANOSECONDS`."""

    def __init__(self, job: Job, tiles: Tiles) -> None:
        p, k, device = job.settings, ceil_div(job.settings.k, job.chunks), job.device
        self.p, self.k, self.tiles, self.full, self.device = p, max(k, 1), tiles, job.full, device
        self.events = defaultdict[str, float](float)
        self.units, self.per_vector = count_tiles(job, tiles), job.full.per_vector
        # The tiles down and across an item, and the sides of an average one.
        self.down, self.across = ceil_div(p.m, tiles.tile_m), ceil_div(p.n, tiles.tile_n)
        self.m, self.n = ceil_div(p.m, self.down), ceil_div(p.n, self.across)
        self.chunks = ceil_div(self.k, p.chunk)
        self.depth = ceil_div(self.k, self.chunks)
        nbytes = p.m * k * p.a.dtype.itemsize + k * p.n * p.b.dtype.itemsize
        nbytes = p.batch * (nbytes + p.m * p.n * p.c.dtype.itemsize)
        # The shares of the matrices that lie beyond L2, and beyond L3.
        self.past_l2 = nbytes / (nbytes + 2 * device.l2_bytes)
        overflowing = nbytes**2 / (nbytes**2 + (device.l3_bytes / 2) ** 2)
        self.past_l3 = max(overflowing, COLD * self.past_l2)

    def steps(self, times: float, lines: float, vectors: int, conversions: int = 0) -> None:
        """Count steps along K. Each waits for its FMAs, its loads, or the step before it."""
        busy = max(lines * vectors, lines + vectors)
        self.events["fma"] += times * busy
        self.events["stall"] += times * max(0, MIN_SUMS - busy)
        self.events["conversion"] += times * conversions

    def traffic(self, kind: str, x: Matrix, entries: float, run: float) -> None:
        """Count a pass over a matrix's memory, in runs of so many adjacent entries."""
        lines, run_bytes = entries * x.dtype.itemsize / CACHE_LINE, run * x.dtype.itemsize
        self.events[f"{kind} line past L2"] += lines * self.past_l2
        self.events[f"{kind} line past L3"] += lines * self.past_l3
        is_apart = run_bytes < min(PAGE_BYTES, max(abs(x.row_stride), abs(x.column_stride)) / 2)
        if is_apart and kind in ("strided", "written"):
            self.events["jump past L3"] += min(entries / run, 2 * lines) * self.past_l3

    def strip(self, x: Matrix) -> int:
        """How many entries of each line are transposed at once."""
        return Entries(self.full.vector, x.dtype, self.full.parts).steps

    def copy(self, times: float, x: Matrix, rows: int, columns: int, kind: str = "copied") -> None:
        """Count copies of a block of an operand to a buffer."""
        events, vectors = self.events, ceil_div(columns, self.per_vector)
        events["copy"] += times
        self.traffic(kind, x, times * rows * columns, columns if x.has_dense_rows else rows)
        times *= PAIRS_SHARE if self.tiles.registers.paired else 1
        if rows * vectors * self.full.vector.nbytes > self.device.l1_bytes // 2:
            events["copied vector past L1"] += times * rows * vectors
        if x.has_dense_rows:
            events["copied vector"] += times * rows * vectors
            events["copied row"] += times * rows * (1 + (columns % self.full.columns > 0))
        elif columns > 1 and x.transposed.has_dense_rows and rows >= (strip := self.strip(x)):
            moved = times * ceil_div(rows, strip) * strip * vectors
            events["transposed vector"] += moved
            events["transposed word"] += moved * self.per_vector * _words(x)
        else:
            gathered = vectors * self.per_vector if columns > 1 else 1
            events["gathered entry"] += times * rows * gathered

    def round(self, c: Matrix, vectors: float) -> None:
        self.events["rounding"] += vectors * (name_of(c.dtype) == "bfloat16")

    def write(self, times: float, c: Matrix, rows: int, columns: int) -> None:
        """Count calls of the epilogue."""
        if c.has_dense_rows and columns > 1:
            width = _power_of_two_below(min(columns, self.per_vector))
            vectors = times * rows * ceil_div(columns, width)
            self.events["written vector"] += vectors
        else:
            most = min(rows, columns, self.per_vector, SQUARE_SIDE)
            side = _power_of_two_below(most) if c.transposed.has_dense_rows else 1
            vectors = times * ceil_div(rows, side) * ceil_div(columns, side) * side
            self.events["turned vector"] += vectors * (1 + math.log2(side) / 4)
        self.round(c, vectors)
        self.traffic("written", c, times * rows * columns, columns if c.has_dense_rows else rows)

    def direct(self) -> None:
        """Count the direct strategy. A visit is one register tile's pass over one chunk of K."""
        p, tile, buffers, events = self.p, self.tiles.registers, self.tiles.buffers, self.events
        tiles, registers = self.down * self.across, registers_in_line(tile, self.full)
        blocks, is_deep = tiles * self.chunks, self.chunks > 1
        visits = blocks * ceil_div(self.m, tile.rows) * ceil_div(self.n, tile.columns)
        conversions = tile.vectors * (not buffers["b buffer"] and p.b.dtype != p.dtype)
        self.steps(steps := visits * self.depth, tile.lines, registers, conversions)
        if p.a.dtype != p.dtype and not buffers["a buffer"]:
            events["converted broadcast"] += steps * tile.lines
        events["direct visit"] += visits
        events["direct load"] += steps * (tile.lines + tile.vectors)
        events["direct store"] += visits * tile.lines * tile.vectors
        events["direct block"] += blocks * (tiles > 1 or any(buffers.values()))
        if self.depth * self.n * tile.itemsize > self.device.l1_bytes // 2:
            events["vector from L2"] += steps * tile.vectors
        if buffers["a buffer"]:
            self.copy(blocks if is_deep else self.down, p.a, self.m, self.depth)
        elif abs(p.a.row_stride) < abs(p.a.column_stride):
            run = min(p.m, CACHE_LINE / tile.itemsize)
            self.traffic("scattered", p.a, self.across * p.m * self.k, run)
            self.far_steps(steps, p.a.column_stride)
        else:
            self.traffic("prefetched", p.a, self.across * p.m * self.k, self.k)
        # A thread's run of tiles keeps `b`, if that is all one block.
        runs = ceil_div(2 * self.device.cores, p.batch)
        passes = self.down if is_deep or self.across > 1 else min(self.down, runs)
        if buffers["b buffer"]:
            self.copy(passes * self.across * self.chunks, p.b, self.depth, self.n)
        else:
            self.traffic("strided", p.b, passes * self.k * p.n, min(self.n, tile.columns))
            self.far_steps(steps, p.b.row_stride)
        if buffers["sums"]:
            events["added vector"] += (blocks - tiles) * self.m * ceil_div(self.n, self.per_vector)
            self.write(tiles, p.c, self.m, self.n)
        else:
            self.round(p.c, visits * tile.rows * registers)
            self.traffic("stored", p.c, p.m * p.n, self.n)

    def far_steps(self, steps: float, stride: int) -> None:
        """Count steps along K, as far as a chunk of them spans more pages than are near."""
        pages = abs(stride) * self.depth / PAGE_BYTES
        self.events["far step"] += steps * min(1, pages / NEAR_PAGES)

    def lanes(self) -> None:
        """Count the lanes strategy, where an item has only its share of a bundle's work."""
        p, tile, spans = self.p, self.tiles.registers, ceil_div(self.k, self.tiles.span)
        share = self.units / p.batch
        items = min(p.axes[-1].length, tile.columns)
        self.events["bundle"] += share
        if are_dense_dots(p) and items >= self.per_vector:
            self.events["streamed vector"] += share * 2 * self.k * tile.vectors
            self.events["streamed word"] += 2 * self.k * _words(p.a)
            self.traffic("prefetched", p.a, 2 * self.k, self.k)
        else:
            self.events["lanes fma"] += share * p.m * p.n * self.k * tile.parts * tile.vectors
            for x, lines in (p.a, p.m), (p.b.transposed, p.n):
                size, depth = x.dtype.itemsize, ceil_div(self.k, spans)
                is_interleaved = are_interleaved(x, lines)
                # Dense rows are taken to adjoin, since rounded lengths no longer match strides.
                runs = 1 if is_interleaved or (spans == 1 and x.has_dense_rows) else lines
                step = size if is_interleaved else x.column_stride
                run = Matrix(x.operand, x.dtype, step, lines * self.k * size)
                self.copy(share * spans * runs, run, depth * lines // runs, items, "scattered")
        runs, item_bytes = result_runs(p), p.m * p.n * p.c.dtype.itemsize
        results = p.c._replace(row_stride=p.c.column_stride, column_stride=item_bytes)
        self.write(share * runs, results, p.m * p.n // runs, items)

    def narrow(self) -> None:
        """Count the narrow strategy. A visit is one group of rows times one panel."""
        p, tile, spans = self.p, self.tiles.registers, ceil_div(self.k, self.tiles.span)
        rows = tile.interleaved * tile.rows
        visits = self.down * ceil_div(self.m, rows) * ceil_div(p.n, tile.columns)
        self.steps(visits * self.k / (1 + tile.paired), tile.rows, tile.vectors)
        self.events["narrow vector"] += visits * self.k * rows / self.per_vector  # pairs save none
        self.events["copied row"] += self.down * self.k * (tile.interleaved > 1)
        self.traffic("prefetched", p.a, p.m * self.k, self.k)
        self.copy(self.down * spans, p.b, ceil_div(self.k, spans), p.n)
        self.write(self.down, p.c, self.m, p.n)

    def blocked(self) -> None:
        """Count the blocked and the streaming strategies."""
        p, tiles, tile, events = self.p, self.tiles, self.tiles.registers, self.events
        count, slabs = self.down * self.across, ceil_div(self.k, tiles.slab)
        blocks, groups = ceil_div(self.n, tiles.block_n), ceil_div(self.m, tiles.heights[-1])
        in_place = not (p.packed or tiles.buffers["b buffer"])
        by_columns, panels = in_place and not p.b.has_dense_rows, ceil_div(self.n, tile.columns)
        height = next(each for each in tiles.heights if each * groups >= self.m)
        lines = tile.parts * (height if groups == 1 else (self.m + tiles.heights[0] / 2) / groups)
        # A few rows take several panels at once, as far as there are whole ones.
        together = 1 if by_columns else reach(tile, height)
        joint = min(self.n, tiles.block_n) // tile.columns // together * blocks
        steps = count * groups * self.k / (1 + tile.paired)
        converts = tile.stored != p.dtype and not tile.paired
        for visits, width in (joint, together), (max(0, panels - joint * together), 1):
            self.steps(steps * visits, lines, width * tile.vectors, converts * width * tile.vectors)
        events["slab sum"] += count * groups * slabs * panels * lines * tile.vectors
        events["slab combine"] += count * groups * self.chunks * panels * lines * (tile.parts - 1)
        events["slab step"] += steps * panels
        events["tile"] += count
        events["group"] += count * blocks * slabs * (groups + 1)
        if by_columns:
            entries = count * panels * tile.columns
            events["streamed vector"] += entries * self.k / self.per_vector
            events["streamed word"] += entries * self.k * _words(p.b)
            events["gathered entry"] += entries * (self.k % self.strip(p.b))
            self.traffic("prefetched", p.b, self.k * p.n, self.k)
        elif in_place or p.packed:
            events["row vector"] += steps * panels * tile.vectors * in_place
            self.traffic("prefetched", p.b, self.down * self.k * p.n, self.n)
        else:
            sides = ceil_div(self.k, slabs), ceil_div(self.n, blocks)
            self.copy(count * blocks * slabs, p.b, *sides, "prefetched")
        pieces = groups if p.a.has_dense_rows else 1
        self.copy(count * self.chunks * pieces, p.a, ceil_div(self.m, pieces), self.depth)
        self.write(count * blocks * groups, p.c, ceil_div(self.m, groups), ceil_div(self.n, blocks))


def cost_of(job: Job, tiles: Tiles) -> Cost:
    """Estimate what a product takes with a strategy's tiles."""
    p, chunks, threads, tally = job.settings, job.chunks, job.threads, Tally(job, tiles)
    counters = {"direct": tally.direct, "lanes": tally.lanes, "narrow": tally.narrow}
    counters.get(tiles.strategy, tally.blocked)()
    if chunks > 1:
        tally.events["chunk row"] += p.m * (1 + 2 / chunks)
        tally.events["added vector"] += p.m * (p.n // tally.per_vector)
    count = tally.units
    turns = ceil_div(count, threads) + LAG * (threads > 1)
    if count <= threads:  # then the largest tile decides
        turns *= min(tiles.tile_m, p.m) * min(tiles.tile_n, p.n) / (tally.m * tally.n)
    work = p.batch * sum(NANOSECONDS[name] * times for name, times in tally.events.items())
    return Cost(tally.events, p.batch, count, turns / count, work)
