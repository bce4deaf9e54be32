"""When the bfloat16 pair instruction can be trusted.

It rounds just as two FMAs would, but flushes subnormal numbers to zero. So a paired kernel keeps
track of its least numbers. If they could make one, its plain twin does the tile instead.
"""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np

from dynops.compiler import Bytes, Packed, Pointer, Record, Value, inline, pack_record, simd
from dynops.compiler.register_tile import RegisterTile
from dynops.compiler.simd import Vector
from dynops.compiler.system import call
from dynops.ops.matmul.pairs import HALF
from dynops.runtime.pool import Launch

BIAS, FRACTION_BITS = 127, 7
# With biased exponents that add up to this, every product, and so every sum, is a multiple of
# the least normal float32.
LEAST_EXPONENTS = 2 * (BIAS + FRACTION_BITS) - 126
SCANNED = 8  # vectors at a time


class Twin(Record):
    routine: int
    arguments: Bytes


def twin(plain: Launch) -> Packed:
    return pack_record(Twin, routine=plain.routine, arguments=plain.arguments)


@inline
def run_twin(plain: Twin, operands: Pointer[Bytes], number: int, scratch: Bytes) -> None:
    call(plain.routine, plain.arguments, operands, number, number + 1, scratch)


def start_watching(tile: RegisterTile, least: Bytes) -> tuple[Bytes, Bytes]:
    """The places of a's least numbers and b's. In memory they take no register from the sums."""
    places = least, least + tile.vector.nbytes
    for place in places if tile.paired else ():
        simd.store(place, _halves(tile).splat(0xFFFF))
    return places


def _halves(tile: RegisterTile) -> Vector:
    return Vector(HALF, 2 * tile.vector.lanes)


def watch(tile: RegisterTile, least: Bytes, numbers: Iterable[Value]) -> None:
    """The shift drops the sign, and the subtraction turns a zero into the largest."""
    if tile.paired:
        sizes = ((simd.reinterpret(each, HALF) << 1) - 1 for each in numbers)
        simd.store(least, simd.minimum(_halves(tile).load(least), reduce(simd.minimum, sizes)))


def watch_stored(tile: RegisterTile, least: Bytes, count: int, at: Bytes, step: int) -> None:
    watch(tile, least, [tile.vector.load(at + index * step) for index in range(count)])


@inline
def scan(
    tile: RegisterTile, least: Bytes, buffer: Bytes, runs: int, pitch: int, nbytes: int
) -> None:
    size = tile.vector.nbytes
    for run in range(runs if tile.paired else 0):
        at = buffer + run * pitch
        for _ in range(nbytes // (SCANNED * size)):
            watch_stored(tile, least, SCANNED, at, size)
            at += SCANNED * size
        for offset in range(0, nbytes % (SCANNED * size), size):
            watch_stored(tile, least, 1, at + offset, size)


def may_flush(tile: RegisterTile, least_a: Bytes, least_b: Bytes) -> Any:
    if not tile.paired:
        return False
    sizes = (simd.least(_halves(tile).load(least)) for least in (least_a, least_b))
    a, b = (size.astype(np.int64) >> FRACTION_BITS + 1 for size in sizes)
    return (a == 0) | (b == 0) | (a + b < LEAST_EXPONENTS)
