"""The lanes strategy: the LU of a bundle of small matrices, one in each lane, stored row by row.

It is right-looking elimination with row exchanges, as in LAPACK. Every lane has its own pivot, so
rows are exchanged by selects, inside the elimination's own pass. At each step the corner is the
entry on the diagonal, and `where` says how many rows below it each lane's pivot lies.
"""

from dynops.compiler import Bytes, Offset, Value, inline, simd
from dynops.compiler.system import CACHE_LINE, prefetch
from dynops.ops.linalg.batch.cpu.bundles import Bundles, bundle_reader, group, group_size
from dynops.ops.linalg.batch.cpu.field import Field, Lines, Number, Numbers
from dynops.ops.linalg.batch.cpu.tiling import BatchTiling
from dynops.ops.linalg.lu.cpu.pivot_product import (
    Determinant,
    from_constant,
    from_pivot,
    has_grown,
    is_out_of_range,
    negated_if,
    product,
)
from dynops.ops.linalg.lu.cpu.weights import weigh_bundle, weighted


class LuBundles(Bundles):
    """The arguments of a kernel that factors bundles."""

    bundle_stride: int  # bytes from one bundle to the next, in the caller's array
    prefetch_step: int  # bytes between prefetches, which spreads them over a bundle's passes
    weights: Offset  # a vector for each row, in the scratch; see `weights.py`


@inline
def find_lower(field: Field, bundle: Bytes, n: int) -> Value:
    """Find the lanes whose matrices are lower triangular. Pivoting would only harm those."""
    above = field.integers.splat(0)
    for column in range(1, n):
        for row in range(column):
            above |= field.magnitude(field.load(bundle + (row * n + column) * field.nbytes))
        if not simd.lane_bits(above == 0):
            break
    is_lower: Value = above == 0
    return is_lower


def candidate_size(field: Field, number: Number, weights: Bytes | None, row: int) -> Value:
    """The magnitude by which a candidate for the pivot is compared."""
    size = field.rough_modulus(number)
    if weights is None:
        return size
    return weighted(field, size, field.vector.load(weights + row * field.vector.nbytes))


@inline
def exchange_weights(field: Field, weights: Bytes, count: int, where: Value) -> None:
    """Move each lane's first weight to the place of its pivot's."""
    top, index = field.vector.load(weights), field.integers.splat(0)
    for row in range(1, count):
        at, index = weights + row * field.vector.nbytes, index + 1
        simd.store(at, simd.amend(where == index, top, field.vector.load(at)))


@inline
def find_pivot(
    field: Field, corner: Bytes, pitch: int, count: int, stays: Value, weights: Bytes | None
) -> tuple[Number, Value, Value]:
    """Return the first largest number from the corner down, its index, and its weighted size.

    Lanes in the mask `stays` keep the corner as their pivot.
    """
    pivot, index, at = field.load(corner), field.integers.splat(0), corner
    best = simd.select(stays, field.infinity, candidate_size(field, pivot, weights, 0))
    where = index
    for row in range(1, count):
        at, index = at + pitch, index + 1
        number = field.load(at)
        size = candidate_size(field, number, weights, row)
        pivot = field.select(size > best, number, pivot)
        where = simd.select(size > best, index, where)
        best = simd.maximum(size, best)
    if weights is not None:
        exchange_weights(field, weights, count, where)
    return pivot, where, best


@inline
def make_multipliers(
    field: Field, corner: Bytes, pitch: int, count: int, pivot: Number, where: Value
) -> None:
    """Exchange the pivot with the corner, and divide what lies below by it."""
    top, index, at = field.load(corner), field.integers.splat(0), corner
    for _ in range(1, count):
        at, index = at + pitch, index + 1
        field.store(at, field.quotient(field.select(where == index, top, field.load(at)), pivot))


def select_all(field: Field, mask: Value, if_true: Numbers, if_false: Numbers) -> Numbers:
    return tuple(field.select(mask, *pair) for pair in zip(if_true, if_false, strict=True))


@inline
def reduce_lines(
    field: Field,
    lines: Lines,
    step: int,
    corner: Bytes,
    pitch: int,
    count: int,
    where: Value,
    keeps_top: bool,
    ahead: Bytes | None = None,
    prefetch_step: int = 0,
) -> None:
    """Exchange rows and eliminate below the pivot, in columns whose entries are `step` apart.

    The multipliers lie below the corner. A determinant need not keep the pivot's row at the top.
    """
    tops, index, offset = field.load_all(lines, 0), field.integers.splat(0), 0
    chosen = tops
    for _ in range(1, count):
        offset, index = offset + step, index + 1
        chosen = select_all(field, where == index, field.load_all(lines, offset), chosen)
    if keeps_top:
        field.store_all(lines, 0, chosen)
    index, offset = field.integers.splat(0), 0
    for _ in range(1, count):
        offset, corner, index = offset + step, corner + pitch, index + 1
        numbers = select_all(field, where == index, tops, field.load_all(lines, offset))
        field.store_all(lines, offset, field.minus_products(numbers, field.load(corner), chosen))
        if ahead is not None:
            prefetch(ahead)
            ahead += prefetch_step


@inline
def factor_bundle(
    g: LuBundles, field: Field, scratch: Bytes, ahead: Bytes, swaps: Bytes | None
) -> tuple[Determinant, int]:
    """Factor the bundle. Return the determinants, and a bit for each lane that needs the fallback.

    Given a buffer for the swaps, it also leaves the factors in the bundle. Meanwhile it prefetches
    the next bundle, which starts at `ahead`.
    """
    n, pitch, bundle, weights = g.n, g.n * field.nbytes, scratch + g.bundle, scratch + g.weights
    largest, is_weighted = weigh_bundle(field, bundle, n, weights)
    greatest = field.integers.splat(0)
    # The tracer orders variables by name, so even a rename here can move registers: time it.
    whole, is_lower = from_constant(field, 1), find_lower(field, bundle, n)
    for k in range(n):
        corner, count = bundle + k * (pitch + field.nbytes), n - k
        if is_weighted:
            own = weights + k * field.vector.nbytes
            pivot, where, size = find_pivot(field, corner, pitch, count, is_lower, own)
        else:
            pivot, where, size = find_pivot(field, corner, pitch, count, is_lower, None)
        make_multipliers(field, corner, pitch, count, pivot, where)
        if swaps is not None:
            field.store(corner, pivot)
            simd.store(swaps + k * field.vector.nbytes, where)
        greatest = simd.maximum(size, greatest)
        whole = product(field, whole, negated_if(field, where != 0, from_pivot(field, pivot, 0)))
        column = 1
        for together in sorted({group_size(field), 1}, reverse=True):  # then single columns
            while column + together <= count:
                lines = group(field, corner + column * field.nbytes, field.nbytes)[:together]
                step = corner, pitch, count, where, swaps is not None
                reduce_lines(field, lines, pitch, *step, ahead, g.prefetch_step)
                column, ahead = column + together, ahead + (count - 1) * g.prefetch_step
    is_unstable = has_grown(field, simd.select(is_lower, 0, greatest), largest, n)
    # A huge entry that reaches no pivot could still overflow in a substitution.
    widest = whole._replace(greatest=simd.maximum(whole.greatest, largest))
    return whole, simd.lane_bits(is_out_of_range(field, widest) | is_unstable)


def lu_bundle_fields(t: BatchTiling) -> dict[str, object]:
    """The values for the fields that `LuBundles` adds to a `Batch`."""
    stride = t.field.lanes * (t.a.axes[-1].strides[0] if t.a.axes else 0)
    # `reduce_lines` prefetches once for each row of each group of columns, or single column.
    prefetches = sum(rest * sum(divmod(rest, group_size(t.field))) for rest in range(t.a.n))
    step = min(CACHE_LINE, abs(stride) // max(prefetches, 1) + 1)
    return {"reader": bundle_reader(t), "bundle_stride": stride, "prefetch_step": step}
