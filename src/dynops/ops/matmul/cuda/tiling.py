"""The launch of a matrix product, with its tile chosen from the shape."""

from typing import NamedTuple

from dynops.core.batches import BatchAxis
from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.matmul.cuda.blocked import matmul_blocked, matmul_described
from dynops.ops.matmul.settings import MatmulSettings, Matrix, resolve
from dynops.runtime.cuda.launch import (
    DESCRIPTOR_ALIGNMENT,
    Address,
    Argument,
    Descriptor,
    Gpu,
    GridLaunch,
)

# Rows and columns, by the bytes of an element in the product.
SHAPES = {
    2: ((128, 256), (128, 128), (64, 128), (64, 64), (64, 32), (16, 128), (16, 64), (16, 32)),
    4: ((128, 64), (64, 64), (16, 64), (16, 32)),
    8: ((64, 64), (16, 32)),
}
# What a multiprocessor does in a cycle with halves: multiply-adds, and elements fetched from L2.
PRODUCTS_PER_CYCLE, ELEMENTS_PER_CYCLE = 2048, 24
HALF_DEPTHS = (256, 128, 64, 32)
WIDE_DEPTH = 32  # fixed, because a float32 product's steps are rounded one by one
STAGES, SUMS_PER_WARP = 4, 2048
LARGEST_SIDE = 2**31 - 512  # a tile's indices have 32 bits


class BlockShape(NamedTuple):
    rows: int
    columns: int
    depth: int
    warps: int
    stages: int

    def count(self, s: MatmulSettings) -> int:
        return s.batch * ceil_div(s.m, self.rows) * ceil_div(s.n, self.columns)


def choose_tile(s: MatmulSettings, gpu: Gpu) -> BlockShape:
    """The one with which the busiest multiprocessor should finish first."""
    size = s.a.dtype.itemsize if s.a.dtype == s.b.dtype else s.real.itemsize

    def fitted(rows: int, columns: int) -> BlockShape:
        room = gpu.shared_bytes // ((rows + columns) * size)  # in steps along K
        depths = [d for d in HALF_DEPTHS if d * STAGES <= room and d < 2 * s.k] or HALF_DEPTHS[-1:]
        depth = depths[0] if size == 2 else WIDE_DEPTH
        stages = max(1, min(STAGES - (size > 2), room // depth, ceil_div(s.k, depth)))
        return BlockShape(
            rows, columns, depth, min(8, max(4, rows * columns // SUMS_PER_WARP)), stages
        )

    def cycles(tile: BlockShape) -> float:
        computing = tile.rows * tile.columns / PRODUCTS_PER_CYCLE
        fetching = (tile.rows + tile.columns) / ELEMENTS_PER_CYCLE
        return ceil_div(tile.count(s), gpu.multiprocessors) * max(computing, fetching)

    return min((fitted(*shape) for shape in SHAPES[size]), key=cycles)


def _in_elements(matrix: Matrix, axes: tuple[BatchAxis, ...]) -> tuple[int, ...]:
    strides = matrix.row_stride, matrix.column_stride, *(x.strides[matrix.operand] for x in axes)
    return tuple(stride // matrix.dtype.itemsize for stride in strides)


def _blocks(
    name: str, matrix: Matrix, axis: BatchAxis, shape: tuple[int, int], block: tuple[int, int]
) -> Descriptor | None:
    """None if a descriptor cannot express the operand. One that is stored by columns is turned."""
    if not matrix.has_dense_rows:
        matrix, shape, block = matrix.transposed, shape[::-1], block[::-1]
    step, size = axis.strides[matrix.operand], matrix.dtype.itemsize
    lengths = (axis.length if step else 1, *shape)
    given = zip(lengths, (step, matrix.row_stride), strict=False)
    strides = [stride if length > 1 else DESCRIPTOR_ALIGNMENT for length, stride in given]
    if not matrix.has_dense_rows or any(n <= 0 or n % DESCRIPTOR_ALIGNMENT for n in strides):
        return None
    elements = (*(stride // size for stride in strides), 1)
    return Descriptor(Address(name, matrix.dtype), lengths, elements, (1, *block))


def _described(s: MatmulSettings, chosen: BlockShape, plain: GridLaunch) -> GridLaunch:
    """The same launch through tensor descriptors, if they can express it."""
    (axis,) = s.axes or (BatchAxis(1, (0, 0, 0)),)
    a = _blocks("a", s.a, axis, (s.m, s.k), (chosen.rows, chosen.depth))
    b = _blocks("b", s.b, axis, (s.k, s.n), (chosen.depth, chosen.columns))
    if not (a and b):
        return plain
    offered = {
        **plain.arguments,
        "a": a,
        "b": b,
        "a_step": int(a.shape[0] > 1),
        "b_step": int(b.shape[0] > 1),
        "out_strides": _in_elements(s.c, (axis,)),
        "A_IS_TURNED": not s.a.has_dense_rows,
        "B_IS_TURNED": not s.b.has_dense_rows,
    }
    launch = GridLaunch.of(matmul_described, plain.programs, offered, plain.warps)
    return launch._replace(stages=plain.stages, unaligned=plain)


def tile(call: Call, outputs: tuple[Spec, ...], gpu: Gpu) -> list[GridLaunch]:
    s = resolve(call, outputs[0])
    if s.packed or max(s.m, s.n, s.k) > LARGEST_SIDE:
        raise InvalidValueError(
            f"matmul: a GPU takes no packed b, and no side above {LARGEST_SIDE}."
        )
    chosen, axes = choose_tile(s, gpu), s.axes[::-1]
    arguments: dict[str, Argument] = {
        "m": s.m,
        "n": s.n,
        "k": s.k,
        "inner_lengths": tuple(axis.length for axis in axes[:-1]),
        "ROWS": chosen.rows,
        "COLUMNS": chosen.columns,
        "DEPTH": chosen.depth,
        "PRECISION": gpu.dot_precision(s.real),
    }
    for name, matrix in {"a": s.a, "b": s.b, "out": s.c}.items():
        arguments[name] = Address(name, matrix.dtype)
        arguments[f"{name}_strides"] = _in_elements(matrix, axes)
    plain = GridLaunch(matmul_blocked, chosen.count(s), arguments, chosen.warps, chosen.stages)
    suits = (
        gpu.has_copy_engine and len(axes) < 2 and s.real.itemsize == 4 and s.k and plain.programs
    )
    return [_described(s, chosen, plain) if suits else plain]
