"""The column weights of `weights.py`, for a matrix that has been read into blocks.

Rows and columns here are the caller's. The rows have been scaled by then, so their exponents are
added back to compare the columns. A binade is a factor of two.
"""

from dynops.compiler import Bytes, Value, inline, kernel, simd
from dynops.ops.linalg.batch.cpu.field import Field
from dynops.ops.linalg.lu.cpu.resident import BlockLu, clear_weights, data_of, retry_of, start_of
from dynops.ops.linalg.lu.cpu.weights import clipped, weigh_line
from dynops.ops.linalg.lu.thresholds import LOG_BITS, NO_ENTRY, SLACK_BINADES


@inline
def panel_at(g: BlockLu, field: Field, state: Bytes, block: int, top: int) -> Bytes:
    """The address of the first column, in the vector of the caller's rows that starts at `top`."""
    across = (top - start_of(g, block)) // field.lanes * field.nbytes
    return data_of(g, state, block) + (across + (g.size - g.n) * g.factoring.pitch)


def row_exponents(g: BlockLu, field: Field, state: Bytes, top: int) -> Value:
    """The exponents that a vector of the caller's rows were scaled by."""
    return field.integers.load(state + (g.exponents + top * field.vector.itemsize))


def are_real(g: BlockLu, field: Field, top: int) -> Value:
    """Which of a vector of rows are the caller's, and not the zeros in front."""
    mask: Value = field.integers.counting() >= g.size - g.n - top
    return mask


@inline
def top_exponent(g: BlockLu, field: Field, state: Bytes) -> int:
    """The exponent of the matrix's largest entry."""
    largest = field.integers.splat(NO_ENTRY)
    for top in range(0, g.size, field.lanes):
        own = simd.select(are_real(g, field, top), row_exponents(g, field, state, top), NO_ENTRY)
        largest = simd.maximum(own, largest)
    exponent: int = simd.greatest(largest).astype("i8")
    return exponent


def exponents_of(g: BlockLu, field: Field, state: Bytes, entries: Bytes, top: int) -> Value:
    """The exponents that a vector of entries had before their rows were scaled."""
    size = field.magnitude(field.load(entries))
    own = field.exponent(size) + row_exponents(g, field, state, top)
    return simd.select(size == 0, NO_ENTRY, own)


@inline
def shortfall(g: BlockLu, field: Field, state: Bytes, column: int, level: int) -> int:
    """Count the binades by which a column's largest exponent is below a level, if it is."""
    offset, largest = column * g.factoring.pitch, field.integers.splat(NO_ENTRY)
    for block in range(g.blocks):
        start = start_of(g, block)
        entries = panel_at(g, field, state, block, start) + offset
        for top in range(start, start_of(g, block + 1), field.lanes):
            largest = simd.maximum(exponents_of(g, field, state, entries, top), largest)
            entries += field.nbytes
        if simd.lane_bits(largest >= level):
            return 0
    binades: int = level - simd.greatest(largest).astype("i8")
    return binades


@kernel
def weigh_columns(g: BlockLu, state: Bytes, is_retry: int, *, field: Field) -> None:
    """Fill in the weights, and the rows' sizes that pivot growth is measured against."""
    clear_weights(g, field, state)
    padding, pitch, scalar = g.size - g.n, g.factoring.pitch, field.real.single
    weights, shifts = scalar.at(state + g.weights, padding), retry_of(g, state)[2]
    level, is_weighted = top_exponent(g, field, state) - SLACK_BINADES, False
    lifts = scalar.integers.splat(0)
    for block in range(g.blocks):
        for top in range(start_of(g, block), start_of(g, block + 1), field.lanes):
            panel = panel_at(g, field, state, block, top)
            for column in range(max(top - padding, 0), top + field.lanes - padding):
                shift = shifts[column] if is_retry else 0
                # Most columns have a large enough entry near the diagonal.
                near = exponents_of(g, field, state, panel + column * pitch, top)
                if shift or not simd.lane_bits(near >= level):
                    binades = shortfall(g, field, state, column, level - shift) + shift
                    lift = clipped(scalar, scalar.integers.splat(binades))
                    simd.store(scalar.at(weights, column), scalar.power(lift))
                    lifts, is_weighted = lifts + lift, is_weighted or binades != 0
    if not is_weighted:
        return

    # The gain is the logarithm of how much the weights tighten Hadamard's bound.
    gain = simd.first_integer(lifts) << LOG_BITS
    for block in range(g.blocks):
        for top in range(start_of(g, block), start_of(g, block + 1), field.lanes):
            panel = panel_at(g, field, state, block, top)
            sizes, losses = weigh_line(field, panel, pitch, g.n, weights, is_one_matrix=True)
            sizes = simd.select(are_real(g, field, top), sizes, field.infinity)
            simd.store(scalar.at(state + g.row_sizes, top), sizes)
            gain -= simd.first_integer(scalar.integers.splat(simd.fold(losses, Value.__add__)))
    if gain < 0:
        clear_weights(g, field, state)
