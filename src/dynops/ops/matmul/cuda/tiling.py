"""The launch of a matrix product, with its tile chosen from the shape."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import triton

from dynops.core.batches import BatchAxis
from dynops.core.dtypes import DType
from dynops.core.errors import DeviceLimitError
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.matmul.cuda.blocked import matmul_blocked, matmul_described
from dynops.ops.matmul.cuda.complexes import as_real
from dynops.ops.matmul.cuda.staging import with_staging
from dynops.ops.matmul.settings import MatmulSettings, Matrix, is_complex, resolve
from dynops.runtime.cuda.launch import (
    WIDEST_ACCESS,
    Address,
    Argument,
    Descriptor,
    GpuProperties,
    GpuTiling,
    GridLaunch,
)
from dynops.runtime.cuda.sizes import opaque, within_rank

# Rows, columns and depth, by the bytes of an element in the product.
TILES = {
    2: (
        *((128, 256, 64), (128, 128, 64), (64, 128, 64), (64, 64, 64), (64, 32, 128)),
        *((16, 128, 128), (16, 32, 256), (16, 32, 32)),
    ),
    4: ((128, 64, 16), (64, 64, 16), (16, 32, 32)),
    8: ((32, 64, 32), (16, 32, 32)),
}
# Where loads go element by element, their addresses take the registers of a larger tile.
UNALIGNED_TILES = {2: ((128, 64, 32), (16, 32, 64)), 4: ((64, 32, 16),), 8: ((32, 32, 32),)}
# The part of K after which the sums start again. That of wide dtypes is the CPU's. The matrix unit
# truncates its sums of halves, and over a chunk this costs under half an ulp of a float16.
CHUNKS = {2: 32768, 4: 256, 8: 256}
MOST_CARRIED_SUMS = 128 * 128  # a larger tile has no registers for those of the earlier chunks
MOST_BIASES = 4096  # in a tile, if each has an address of its own
CHOICES = {"tile_rank": (0, 1, 2, 3)}  # 0 is the tile that the cost model likes best
# What a multiprocessor does in a cycle: multiply-adds by an element's bytes, and bytes from L2.
PRODUCTS_PER_CYCLE, BYTES_PER_CYCLE = {2: 2048, 4: 128, 8: 128}, 48
STEP_CYCLES = 100  # for each turn of the loop, whatever its depth
STAGES, SUM_BYTES_PER_WARP = 4, 8192
REGISTERS = 255  # with no cap, the assembler spills to fit programs that shared memory cannot
BATCH_AXES = 2
IN_AXES = "a", "b", "out", "bias"  # the order of an axis's strides
LARGEST_SIDE = 2**31 - 512  # a tile's indices have 32 bits
LARGEST_DESCRIBED_STRIDE = 1 << 40
# From sm_100 on, drivers up to CUDA 13.1 encode the descriptor of a small array wrongly, and its
# loads can fault. Triton 3.9 mends such a descriptor, and 3.6 does not.
FAULTY_DESCRIPTORS_FROM, MENDING_TRITON = 100, (3, 9)


def has_sound_descriptors(gpu: GpuProperties) -> bool:
    """Whether a GPU has a copy engine that this Triton can be trusted to drive."""
    version = tuple(map(int, triton.__version__.split(".")[:2]))
    return gpu.has_copy_engine and (
        int(gpu.architecture) < FAULTY_DESCRIPTORS_FROM or version >= MENDING_TRITON
    )


class Variant(NamedTuple):
    """What a family of kernels is compiled for."""

    dtypes: tuple[DType, DType, DType]
    bias: DType | None
    bias_has_rows: bool
    along_k: tuple[bool, bool]
    real: DType
    gpu: GpuProperties

    @property
    def size(self) -> int:
        """The bytes of an element, as it is multiplied."""
        a, b, _ = self.dtypes
        return a.itemsize if a == b else self.real.itemsize

    @property
    def unit(self) -> int:
        """How many elements of the smaller input dtype one wide access holds."""
        return WIDEST_ACCESS // min(dtype.itemsize for dtype in self.dtypes[:2])

    @property
    def is_described(self) -> bool:
        """Whether aligned operands are loaded through tensor descriptors. Only halves gain."""
        return self.size == 2 and has_sound_descriptors(self.gpu)


class BlockShape(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int

    @property
    def carries_sums(self) -> bool:
        """Whether the tile can take a K of several chunks."""
        return self.rows * self.columns <= MOST_CARRIED_SUMS

    def programs(self, m: int, n: int, batch: int) -> int:
        return batch * ceil_div(m, self.rows) * ceil_div(n, self.columns)


@functools.cache
def _tiles(v: Variant, is_aligned: bool) -> tuple[BlockShape, ...]:
    """The tiles of a variant, with their depths and stages fitted to the GPU's shared memory."""

    def fitted(rows: int, columns: int, depth: int) -> BlockShape:
        room = v.gpu.shared_bytes // ((rows + columns) * v.size)  # in steps along K
        while v.size == 2 and 2 * depth > room:
            depth //= 2
        sum_bytes = 2 * rows * columns * v.real.itemsize  # this chunk's, and the earlier ones'
        warps = min(8, max(4, sum_bytes * (2 - is_aligned) // SUM_BYTES_PER_WARP))
        stages = max(1, min(STAGES - (v.size > 2), room // depth))
        return BlockShape(rows, columns, depth, warps, stages)

    tiles = (TILES if is_aligned else UNALIGNED_TILES)[v.size]
    return tuple(fitted(*t) for t in tiles if not v.bias_has_rows or t[0] * t[1] <= MOST_BIASES)


def choose_tile(s: MatmulSettings, v: Variant, is_aligned: bool, rank: int) -> BlockShape:
    """The tile of this rank. With that of rank 0, the busiest multiprocessor finishes first."""

    def cycles(tile: BlockShape) -> float:
        computing = tile.rows * tile.columns / PRODUCTS_PER_CYCLE[v.size]
        fetching = (tile.rows + tile.columns) * v.size / BYTES_PER_CYCLE
        steps = ceil_div(max(s.k, 1), tile.depth)
        waves = ceil_div(tile.programs(s.m, s.n, s.batch), v.gpu.multiprocessors)
        return waves * steps * (tile.depth * max(computing, fetching) + STEP_CYCLES)

    tiles = [tile for tile in _tiles(v, is_aligned) if tile.carries_sums or s.k <= CHUNKS[v.size]]
    return sorted(tiles, key=cycles)[min(rank, len(tiles) - 1)] if rank else min(tiles, key=cycles)


class Side(NamedTuple):
    """An operand by the two batch axes, M or N, and K (N for c). Strides count elements."""

    start: Address
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # 0 for an axis of length 1

    @classmethod
    def of(
        cls, name: str, matrix: Matrix, axes: Sequence[BatchAxis], offsets: list[int], *sides: int
    ) -> "Side":
        place = IN_AXES.index(name)
        start, size = Address(name, matrix.dtype, offsets[place]), matrix.dtype.itemsize
        shape = *(axis.length for axis in axes), *sides
        steps = *(axis.strides[place] for axis in axes), matrix.row_stride, matrix.column_stride
        strides = [0 if n == 1 else step // size for n, step in zip(shape, steps, strict=True)]
        return cls(start, shape, tuple(strides))

    def stored(self, along_k: bool) -> "Side":
        """The operand as it is stored, with the denser of its last two axes last."""
        if along_k:
            return self
        shape, strides = ((*own[:-2], own[-1], own[-2]) for own in (self.shape, self.strides))
        return Side(self.start, shape, strides)

    def is_aligned(self, v: Variant) -> bool:
        """Whether a `stored` operand allows wide loads. A descriptor allows ragged line ends."""
        *others, last = self.strides
        if self.start.offset % WIDEST_ACCESS:  # where the host loops over a batch axis
            return False
        if (last != 1 and self.shape[-1] != 1) or any(stride % v.unit for stride in others):
            return False
        if not v.is_described:
            return self.shape[-1] % v.unit == 0
        lines_differ = self.shape[-2] == 1 or others[-1] != 0
        return lines_differ and max(others) * self.start.dtype.itemsize < LARGEST_DESCRIBED_STRIDE

    def described(self, block: tuple[int, int], unit: int) -> tuple[Descriptor, int]:
        """A `stored` operand's descriptor, and a bit for each batch axis that it moves along."""
        pairs = [*zip(self.shape[:-1], self.strides, strict=False)]
        shape = *(n if stride else 1 for n, stride in pairs), self.shape[-1]
        strides = *(stride or unit for _, stride in pairs), 1
        moves = 2 * bool(self.strides[0]) + bool(self.strides[1])
        return Descriptor(self.start, shape, strides, (1, 1, *block)), moves


def _launch(v: Variant, sides: Sequence[Side], tile: BlockShape, is_aligned: bool) -> GridLaunch:
    a, b, out, *biases = sides
    outer, inner, m, n = out.shape
    arguments: dict[str, Argument] = {
        "out": out.start,
        "out_strides": opaque(out.strides),
        "bias": biases[0].start if biases else None,
        "bias_strides": opaque(biases[0].strides) if biases else None,
        "BIAS_ROWS": tile.rows if v.bias_has_rows else 1,
        "m": m,
        "n": n,
        "k": a.shape[-1],
        "inner_length": inner,
        "ROWS": tile.rows,
        "COLUMNS": tile.columns,
        "DEPTH": tile.depth,
        "UNIT": v.unit if is_aligned else 1,
        "CHUNK": CHUNKS[v.size] if tile.carries_sums else None,
    }
    is_described = is_aligned and v.is_described
    for name, side, length, along_k in zip("ab", (a, b), tile, v.along_k, strict=False):
        arguments[f"{name.upper()}_ALONG_K"] = along_k
        if is_described:
            block = (length, tile.depth) if along_k else (tile.depth, length)
            descriptor, moves = side.stored(along_k).described(block, v.unit)
            arguments[name], arguments[f"{name}_moves"] = descriptor, moves
        else:
            arguments[name], arguments[f"{name}_strides"] = side.start, opaque(side.strides)
    kernel = matmul_described if is_described else matmul_blocked
    programs = tile.programs(m, n, outer * inner)
    return GridLaunch(kernel, programs, arguments, tile.warps, tile.stages, REGISTERS)


@functools.cache
def _family(v: Variant) -> tuple[GridLaunch, ...]:
    """A launch of every kernel of a variant, so that they can all be compiled together."""
    dtypes = v.dtypes if v.bias is None else (*v.dtypes, v.bias)
    sides = [Side(Address("", dtype), (1,) * 4, (0,) * 4) for dtype in dtypes]
    kinds = ((tile, is_aligned) for is_aligned in (True, False) for tile in _tiles(v, is_aligned))
    return tuple(_launch(v, sides, *kind) for kind in kinds)


def _runs_along_k(matrix: Matrix, k: int, by_default: bool) -> bool:
    """Whether an operand, given with K last, is denser along K. One dense line along K is."""
    if k < 2 and matrix.row_stride == matrix.dtype.itemsize:
        return by_default
    return bool(matrix.column_stride <= matrix.row_stride or not matrix.row_stride)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties, *, tile_rank: int) -> GpuTiling:
    if is_complex(call):
        real = as_real(call, outputs[0])
        return with_staging(tile(real.call, (real.out,), gpu, tile_rank=tile_rank), real.stagings)
    s = resolve(call, outputs[0])
    if max(s.m, s.n, s.k) > LARGEST_SIDE:
        raise DeviceLimitError(
            f"matmul: M, N and K are {s.m}, {s.n} and {s.k}, "
            f"but a GPU takes no side above {LARGEST_SIDE}. The CPU takes any."
        )
    right, given = s.b.transposed, call.attributes
    along_k = (
        _runs_along_k(s.a, s.k, not given["transpose_a"]),
        _runs_along_k(right, s.k, given["transpose_b"]),
    )
    dtypes, launches = (s.a.dtype, s.b.dtype, s.c.dtype), list[GridLaunch]()
    bias_has_rows = bool(s.bias and s.m > 1 and s.bias.row_stride)
    v = Variant(dtypes, s.bias.dtype if s.bias else None, bias_has_rows, along_k, s.dtype, gpu)
    for axes, offsets in within_rank(s.axes, BATCH_AXES, len(IN_AXES)):
        sides = [
            Side.of("a", s.a, axes, offsets, s.m, s.k),
            Side.of("b", right, axes, offsets, s.n, s.k),
            Side.of("out", s.c, axes, offsets, s.m, s.n),
        ]
        sides += [Side.of("bias", s.bias, axes, offsets, s.m, s.n)] if s.bias else []
        launch = _launch(v, sides, choose_tile(s, v, False, tile_rank), False)
        if s.k and all(side.is_aligned(v) for side in map(Side.stored, sides, along_k)):
            aligned = _launch(v, sides, choose_tile(s, v, True, tile_rank), True)
            launch = aligned._replace(unaligned=launch)
        launches.append(launch)
    strategy, why = "narrow loads", "some lines are not aligned"
    if launches[0].unaligned:
        strategy, why = "wide loads", "the operands' lines are aligned"
    return GpuTiling(strategy, why, launches, (_family(v),))
