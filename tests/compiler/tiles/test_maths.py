"""Elementwise functions, casts and operators against NumPy."""

import math

import numpy as np
import pytest
import scipy.special

import dynops
from dynops import Spec, tl
from dynops.core.dtypes import as_dtype
from tests.kit_support import on_both_machines, run
from tests.support import assert_same_bits, random

SPECIAL = [
    0.0,
    -0.0,
    1,
    -1,
    math.inf,
    -math.inf,
    math.nan,
    1e-40,
    1e-310,
    88.7,
    89,
    -103,
    -104,
    709.7,
    710,
    -745,
    -746,
]
FUNCTIONS = {  # the reference, and the allowed error in ulp
    "exp": (np.exp, 1.5),
    "log": (np.log, 1.5),
    "sqrt": (np.sqrt, 0.51),
    "tanh": (np.tanh, 3),
    "erf": (lambda x: scipy.special.erf(x.astype(float)), 5),
    "sin": (np.sin, 1.5),
    "cos": (np.cos, 1.5),
    "floor": (np.floor, 0),
}


def elementwise(machine, function, *inputs, dtype=None):
    @dynops.kernel
    def kernel(tile, t, a, b, y, local):
        y[:] = function(*(a, b)[: len(inputs)])

    return run(
        machine, kernel, [*inputs, *inputs][:2], Spec(inputs[0].shape, dtype or inputs[0].dtype)
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_over_the_whole_range(name, dtype):
    rng, (exact, allowed) = np.random.default_rng(0), FUNCTIONS[name]
    with np.errstate(all="ignore"):
        wide = 10 ** rng.uniform(-45, 39, 20_000) * rng.choice([-1, 1], 20_000)
        x = np.concatenate(
            [SPECIAL, rng.uniform(-7, 7, 50_000), rng.uniform(-750, 750, 20_000), wide]
        ).astype(dtype)
        expected = exact(x.astype(np.longdouble))
        rounded = expected.astype(dtype)
    result, finite = elementwise("compiled", getattr(tl, name), x), np.isfinite(rounded)
    np.testing.assert_array_equal(result[~finite], rounded[~finite])
    assert (
        abs(result[finite] - expected[finite]) / np.spacing(abs(rounded[finite]))
    ).max() <= allowed
    np.testing.assert_array_equal(np.signbit(result[:2]), np.signbit(rounded[:2]))


@on_both_machines
def test_float_operators(machine):
    a, b = random(37), random(37, seed=1)

    def formula(a, b, where=tl.where):
        return where((a > b) & ~(b < -5) | (a == b), a**2 - 3 / b, -abs(a) * 0.1 + b // 2 + a % 4)

    np.testing.assert_allclose(
        elementwise(machine, formula, a, b), formula(a, b, np.where), rtol=1e-5, atol=1e-6
    )
    powers = elementwise(machine, lambda a, b: tl.fma(abs(a) ** b, 2, tl.sigmoid(a)), a, b)
    np.testing.assert_allclose(powers, 2 * abs(a) ** b + scipy.special.expit(a), rtol=1e-5)


@on_both_machines
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "int64"])
def test_integer_operators_even_where_the_instructions_trap(machine, dtype):
    limits = np.iinfo(dtype)
    numbers = np.array([0, 1, -1, 2, 7, -7, 33, 64, limits.min, limits.max]).astype(dtype)
    a, b = (x.ravel() for x in np.meshgrid(numbers, numbers))
    for formula in (lambda a, b: a // b + (a ^ ~b) * 3, lambda a, b: (a << b) - (a >> b) + abs(a)):
        with np.errstate(all="ignore"):
            assert_same_bits(elementwise(machine, formula, a, b), formula(a, b))


@on_both_machines
def test_nan_comes_through_minimum_and_maximum(machine):
    a, b = np.array([[1, np.nan, 3], [np.nan, 2, 4]], "float32")
    np.testing.assert_array_equal(elementwise(machine, tl.maximum, a, b), np.maximum(a, b))
    np.testing.assert_array_equal(elementwise(machine, tl.minimum, a, b), np.minimum(a, b))


@on_both_machines
def test_floats_become_integers_by_saturating(machine):
    x = np.array([1.9, -1.9, 300, -300, np.nan, np.inf], "float32")
    assert elementwise(machine, lambda x: x, x, dtype="int8").tolist() == [1, -1, 127, -128, 0, 127]
    assert elementwise(machine, lambda x: x, x, dtype="uint8").tolist() == [1, 0, 255, 0, 0, 255]


@on_both_machines
@pytest.mark.parametrize("half", ["float16", "bfloat16"])
def test_halves_are_computed_in_float32_and_rounded_once(machine, half):
    a, b = random(50, half), random(50, half, 1)
    wide = a.astype("f4") * b.astype("f4")
    assert_same_bits(
        elementwise(machine, lambda a, b: a * b + 0.1, a, b), (wide + 0.1).astype(as_dtype(half))
    )
    rounded = elementwise(machine, lambda a, b: tl.cast(a * b, half), a, b, dtype="float32")
    assert_same_bits(rounded, wide.astype(as_dtype(half)).astype("f4"))


def test_a_function_outside_a_kernel_says_so():
    with pytest.raises(dynops.Error, match="only inside a kernel"):
        tl.exp(1.0)


@on_both_machines
def test_the_remainder_of_floats_is_exact(machine):
    a, b = (
        np.float32([7e7, 1.5e7, 1, -1, 5, 5]),
        np.float32([6.2831853, 6.2831853, 0.1, 0.1, 0, np.inf]),
    )
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(elementwise(machine, lambda a, b: a % b, a, b), a % b)
        np.testing.assert_array_equal(
            elementwise(machine, lambda a, b: a // b, a, b)[2:], (a // b)[2:]
        )


@on_both_machines
def test_a_number_that_does_not_fit_the_tile(machine):
    x, numbers = np.uint8([0, 200]), np.int64([256, -7])
    assert elementwise(machine, lambda x, n: (x < n[0]) & (x > n[1]), x, numbers).tolist() == [1, 1]
    with pytest.raises(dynops.Error, match="256 does not fit uint8"):
        elementwise(machine, lambda x, n: tl.minimum(x, n[0]), x, numbers)
    with pytest.raises(dynops.Error, match="does not fit one"):
        elementwise(machine, lambda x: x[0], np.uint64([1 << 63]))
    assert_same_bits(
        elementwise(machine, lambda x: x**9, np.int32([99, -2])), np.int32([99, -2]) ** 9
    )
