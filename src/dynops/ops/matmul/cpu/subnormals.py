"""Detects subnormals, which vdpbf16ps flushes to zero.

Otherwise it rounds just as two FMAs would. A paired kernel keeps track of its least numbers, and
if they could make a subnormal, the FMA kernel does the tile instead.
"""

from collections.abc import Iterable
from functools import reduce

import numpy as np

from dynops.compiler import Bytes, Packed, Pointer, Record, Value, inline, pack_record, simd
from dynops.compiler.microkernel import Microkernel
from dynops.compiler.simd import VectorType
from dynops.compiler.system import call
from dynops.ops.matmul.cpu.pairs import HALF
from dynops.runtime.cpu.steps import Launch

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


def start_watching(tile: Microkernel, least: Bytes) -> tuple[Bytes, Bytes]:
    """The places of a's least numbers and b's. In memory they take no register from the sums."""
    places = least, least + tile.vector.nbytes
    for place in places if tile.paired else ():
        simd.store(place, _halves(tile).splat(0xFFFF))
    return places


def _halves(tile: Microkernel) -> VectorType:
    return VectorType(HALF, 2 * tile.vector.lanes)


def watch(tile: Microkernel, least: Bytes, numbers: Iterable[Value]) -> None:
    """The shift drops the sign, and the subtraction turns a zero into the largest."""
    if tile.paired:
        sizes = ((each.view(HALF) << 1) - 1 for each in numbers)
        simd.store(least, simd.minimum(_halves(tile).load(least), reduce(simd.minimum, sizes)))


def watch_stored(tile: Microkernel, least: Bytes, count: int, at: Bytes, step: int) -> None:
    watch(tile, least, [tile.vector.load(at + index * step) for index in range(count)])


@inline
def scan(
    tile: Microkernel, least: Bytes, buffer: Bytes, runs: int, pitch: int, nbytes: int
) -> None:
    size = tile.vector.nbytes
    for run in range(runs if tile.paired else 0):
        at = buffer + run * pitch
        for _ in range(nbytes // (SCANNED * size)):
            watch_stored(tile, least, SCANNED, at, size)
            at += SCANNED * size
        for offset in range(0, nbytes % (SCANNED * size), size):
            watch_stored(tile, least, 1, at + offset, size)


def may_flush(tile: Microkernel, least_a: Bytes, least_b: Bytes) -> object:
    if not tile.paired:
        return False
    sizes = (simd.least(_halves(tile).load(least)) for least in (least_a, least_b))
    a, b = (size.astype(np.int64) >> FRACTION_BITS + 1 for size in sizes)
    return (a == 0) | (b == 0) | (a + b < LEAST_EXPONENTS)
