"""A strided copy in tiles, read along one axis and written along another."""

import triton
import triton.language as tl


@triton.jit
def copy_tiles(
    source: "tl.tensor | None",
    target: tl.tensor,
    shape: "tuple[tl.tensor, ...]",
    source_strides: "tuple[tl.tensor, ...]",
    target_strides: "tuple[tl.tensor, ...]",
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A tile spans the first two axes. Without a source it writes zeros.

    Triton sees which strides are 1, and transposes through shared memory if they differ.
    """
    down, across = tl.cdiv(shape[0], ROWS), tl.cdiv(shape[1], COLUMNS)
    tile = tl.program_id(0)
    column = (tile % across).to(tl.int64) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    row = (tile // across % down).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    read = row * source_strides[0] + column * source_strides[1]
    written = row * target_strides[0] + column * target_strides[1]
    outer = tile // across // down
    for axis in tl.static_range(2, len(shape)):
        read += (outer % shape[axis]).to(tl.int64) * source_strides[axis]
        written += (outer % shape[axis]).to(tl.int64) * target_strides[axis]
        outer //= shape[axis]
    is_inside = (row < shape[0]) & (column < shape[1])
    tl.store(
        target + written, 0 if source is None else tl.load(source + read, is_inside), is_inside
    )
