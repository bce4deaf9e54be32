"""The vector layer against NumPy, at each width. test_targets.py reruns it for other CPUs."""

import numpy as np
import pytest

from dynops.compiler import Bytes, kernel, simd
from dynops.compiler.simd import Product, VectorType
from dynops.core.dtypes import as_dtype
from dynops.core.target import host_target
from tests.support import assert_same_bits, random

VECTORS = [
    VectorType(np.dtype(dtype), bits // (8 * np.dtype(dtype).itemsize))
    for dtype in ("float32", "float64")
    for bits in (128, 256, 512)
]
each_vector = pytest.mark.parametrize("vector", VECTORS, ids=repr)


def run(function, source, shape, *numbers, **constants):
    target = np.zeros(shape, constants["vector"].dtype)
    function.compile(**constants).function(target.ctypes.data, source.ctypes.data, *numbers)
    return target


def store_rows(vector, target, rows):
    for index, row in enumerate(rows):
        simd.store(target + index * vector.nbytes, row)


@kernel
def arithmetic(target: Bytes, source: Bytes, *, vector) -> None:
    a, b = vector.load(source), vector.load(source + vector.nbytes)
    total = vector.splat(1)
    for _ in range(3):
        total += a
    rows = (a + b, a - b, a * b, a / b, -a, 2 - a, total, vector.broadcast(source), a * b + b)
    store_rows(vector, target, (*rows, simd.select(a < b, a, b), simd.select(a != a, 1.0, b)))


@each_vector
def test_arithmetic_is_ieee_and_never_contracted(vector):
    a, b = source = random((2, vector.lanes), vector.dtype)
    a[-1] = np.nan
    expected = [a + b, a - b, a * b, a / b, -a, 2 - a, 1 + a + a + a, np.full_like(a, a[0])]
    expected += [a * b + b, np.where(a < b, a, b), np.where(a != a, 1, b)]
    result = run(arithmetic, source, np.shape(expected), vector=vector)
    np.testing.assert_array_equal(result, expected)


@kernel
def raise_to(target: Bytes, source: Bytes, *, vector) -> None:
    old, new = vector.load(target), vector.load(source)
    simd.store(target, simd.amend(new > old, new, old))


@each_vector
def test_amending_selects_with_no_masked_store(vector):
    source = random(vector.lanes, vector.dtype)
    assert_same_bits(run(raise_to, source, vector.lanes, vector=vector), np.maximum(source, 0))
    assert "maskmov" not in raise_to.assembly(vector=vector)


def fused_forms(a, c):
    return simd.fma(a, a, -c), Product(a, a) - c, -(c - Product(a, a)), -c + Product(a, a)


@kernel
def fused(target: Bytes, source: Bytes, *, vector) -> None:
    store_rows(
        vector, target, fused_forms(vector.load(source), vector.load(source + vector.nbytes))
    )


@each_vector
def test_fma_rounds_once_where_the_cpu_can(vector):
    eps = np.finfo(vector.dtype).eps
    source = np.repeat([[1 + eps], [1 + 2 * eps]], vector.lanes, axis=1).astype(vector.dtype)
    result = run(fused, source, (4, vector.lanes), vector=vector)
    assert (result == (eps * eps if host_target().has_fma else 0)).all()


def shuffled(vector, source, count, unit):
    rows = [vector.load(source + index * vector.nbytes) for index in range(count)]
    return simd.transpose(rows, unit)


@kernel
def transposing(target: Bytes, source: Bytes, *, vector, count, unit) -> None:
    store_rows(vector, target, shuffled(vector, source, count, unit))


@each_vector
@pytest.mark.parametrize("unit", [1, 2])
def test_transposes(vector, unit):
    for count in {1, min(2, vector.lanes // unit), vector.lanes // unit}:
        source = random((count, vector.lanes), vector.dtype)
        expected = source.reshape(count, -1, count, unit).swapaxes(0, 2).reshape(source.shape)
        result = run(transposing, source, source.shape, vector=vector, count=count, unit=unit)
        assert_same_bits(result, expected)


@kernel
def permuting(target: Bytes, source: Bytes, *, vector) -> None:
    a, b = vector.load(source), vector.load(source + vector.nbytes)
    even, odd = simd.deinterleave(simd.concatenate((a, b)))
    middle = simd.take(simd.interleave(a, b), 1, vector.lanes)
    store_rows(vector, target, (simd.reverse(a), even, odd, middle, vector.repeating(1, -1)))


@each_vector
def test_permutations(vector):
    source = random((2, vector.lanes), vector.dtype)
    flat, lanes = source.ravel(), vector.lanes
    expected = [source[0, ::-1], flat[::2], flat[1::2], source.T.ravel()[1 : lanes + 1]]
    expected += [np.resize([1, -1], lanes)]
    np.testing.assert_array_equal(run(permuting, source, (5, lanes), vector=vector), expected)


@kernel
def converting(target: Bytes, source: Bytes, count: int, *, vector, stored) -> None:
    for first in range(0, count, vector.lanes):
        value = vector.load_from(source + first * stored.itemsize, stored)
        simd.store(target + first * vector.itemsize, value)


@each_vector
@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_every_half_converts_exactly(vector, half, swapped):
    values = np.arange(1 << 16, dtype=np.uint16).view(as_dtype(half))
    with np.errstate(invalid="ignore"):
        expected = values.astype(vector.dtype)
    if swapped:
        values = values.view(np.uint16).byteswap().view(values.dtype.newbyteorder())
    result = run(converting, values, values.shape, len(values), vector=vector, stored=values.dtype)
    numbers = ~np.isnan(expected)
    assert_same_bits(result[numbers], expected[numbers])
    assert np.isnan(result[~numbers]).all()


@kernel
def rounding(target: Bytes, source: Bytes, count: int, *, vector, stored) -> None:
    for first in range(0, count, vector.lanes):
        value = vector.load(source + first * vector.itemsize)
        simd.store_as(target + first * stored.itemsize, value, stored)


@each_vector
@pytest.mark.parametrize(("half", "infinity"), [("float16", 0x7C00), ("bfloat16", 0x7F80)])
def test_halves_round_once_to_nearest_even(vector, half, infinity):
    """At, just under and just over the midpoint between every two neighbours."""
    half, low = as_dtype(half), np.arange(infinity, dtype=np.uint16)
    exact = low.view(half).astype("float64")
    gaps = np.diff(exact)
    middle = (exact + np.append(gaps, gaps[-1]) / 2).astype(vector.dtype)
    values = [exact, np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf)]
    values += [np.full(64, value) for value in (np.finfo(vector.dtype).max, np.inf, np.nan)]
    values = np.concatenate(values).astype(vector.dtype)
    expected = np.concatenate([low, low, low + low % 2, low + 1, [infinity] * 128])
    for sign, source in [(0, values), (0x8000, -values)]:
        result = np.empty(len(source), half)
        routine = rounding.compile(vector=vector, stored=half)
        routine.function(result.ctypes.data, source.ctypes.data, len(source))
        np.testing.assert_array_equal(result.view(np.uint16)[:-64], expected | sign)
        assert np.isnan(result[-64:].astype("float32")).all()
