"""The vector code for NumPy's ufuncs, against NumPy. test_targets.py reruns it without FMA."""

import ctypes
import functools
import math
import re

import numpy as np
import pytest

from dynops.compiler import backend, flow, pointers
from dynops.compiler.items.functions import FUNCTIONS, cast
from dynops.compiler.tiles.functions import POWER
from dynops.compiler.values import BOOL, INT64, WORD_TYPE, Value, emit, emitting_to, lift, llvm_type
from dynops.core.target import Target, host_target
from tests.support import assert_same_bits

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_float = pytest.mark.parametrize("dtype", ["float32", "float64"])
needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="the reference needs more bits than float64 has"
)

ULPS = {
    **dict.fromkeys(["sin", "cos", "cbrt", "power"], 1),
    **dict.fromkeys(["exp", "exp2", "log", "log1p", "hypot", "arccos"], 1.5),
    **dict.fromkeys(["expm1", "log2", "log10", "cosh", "arcsinh", "arctanh"], 2),
    **dict.fromkeys(["tan", "arcsin", "arctan", "arctan2", "sinh", "tanh", "arccosh"], 3),
}
ORDERED = ["minimum", "maximum", "less", "less_equal", "equal", "not_equal"]
REMAINDERS = ["fmod", "remainder", "floor_divide"]
NUMERIC = ["add", "subtract", "multiply", "negative", "absolute", *REMAINDERS]
FLOATING = ["divide", "sqrt", "floor", "ceil", "trunc", "rint", "copysign", "signbit"]
BITWISE = ["bitwise_and", "bitwise_or", "bitwise_xor", "invert"]
INTEGERS = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]


def module_for(function, dtypes, lanes, target):
    """A loop that applies a function to arrays, and the dtype of its results."""
    entry = backend.new_entry([WORD_TYPE, *[pointers.ADDRESS] * (len(dtypes) + 1)], WORD_TYPE)
    count, output, *inputs = entry.args

    def address(start, dtype):
        return (pointers.Pointer(start, dtype) + position).ir

    def load(start, dtype):
        stored = np.dtype("u1") if dtype == BOOL else dtype
        value = Value(pointers.load(address(start, dtype), llvm_type(stored, lanes), False), stored)
        return value != 0 if dtype == BOOL else value

    with emitting_to(entry, target):
        for position in flow.loop(0, Value(count, INT64), lanes or 1):  # noqa: B007
            result = function(*map(load, inputs, dtypes))
            stored = result.astype("u1") if result.dtype == BOOL else result
            pointers.store(address(output, result.dtype), stored.ir, False)
        emit().ret(count)
    return entry.module, result.dtype


@functools.cache
def compiled(function, dtypes, lanes):
    module, dtype = module_for(function, dtypes, lanes, target := host_target())
    code = backend.target_machine(target).emit_object(backend.optimised(str(module), target))
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(dtypes) + 2))(backend.load(code)), dtype


def apply(function, *arrays, lanes=8):
    routine, dtype = compiled(
        FUNCTIONS.get(function, function), tuple(x.dtype for x in arrays), lanes
    )
    count = len(arrays[0])
    padded, result = [np.resize(x, count + 16) for x in arrays], np.empty(count + 16, dtype)
    routine(count, result.ctypes.data, *[x.ctypes.data for x in padded])
    return result[:count]


def special(dtype):
    if dtype == "?":
        return np.array([False, True])
    if dtype in INTEGERS:
        limits, small = np.iinfo(dtype), np.array([0, 1, -1, 2, 3, 7, -7, 8, 31, 33, 64])
        return np.concatenate([small.astype(dtype), np.array([limits.min, limits.max], dtype)])
    info = np.finfo(dtype)
    sizes = [
        0,
        0.1,
        0.5,
        1 - info.epsneg,
        1,
        1 + info.eps,
        1.5,
        2,
        2.5,
        3,
        89,
        710,
        1 / info.eps + 1,
    ]
    sizes += [info.smallest_subnormal * n for n in (1, 2, 5)]
    sizes += [info.tiny, info.max / 2, info.max, math.inf, math.nan]
    return np.array([*sizes, *[-size for size in sizes]], dtype)


def arguments(name, dtype, count=4000):
    """Every combination of special values, and for floats random numbers of every size."""
    arity, rng = getattr(np, name).nin, np.random.default_rng(0)
    grids = [grid.ravel() for grid in np.meshgrid(*[special(dtype)] * arity)]
    if np.dtype(dtype).kind != "f":
        return grids

    def numbers():
        anything = np.frombuffer(rng.bytes(count * np.dtype(dtype).itemsize), dtype)
        signs = rng.choice([-1, 1], count)
        scattered = signs * 2 ** rng.uniform(-30, 30, count)
        near_one = signs + rng.uniform(-1, 1, count) ** 9
        even = [rng.uniform(-size, size, count) for size in (1, 7, 110, 750)]
        parts = np.concatenate([anything, scattered, near_one, *even], dtype=dtype)
        return np.concatenate([parts, rng.permutation(parts)])

    return [np.concatenate([grid, numbers()]) for grid in grids]


def worst_ulps(name, *arrays):
    """The largest error. Infinities, NaNs and signs must be right."""
    exact = getattr(np, name)(*[x.astype(np.longdouble) for x in arrays])
    result, rounded = apply(name, *arrays), exact.astype(arrays[0].dtype)
    is_finite, is_number = np.isfinite(rounded), rounded == rounded
    np.testing.assert_array_equal(result[~is_finite], rounded[~is_finite])
    np.testing.assert_array_equal(np.signbit(result[is_number]), np.signbit(rounded[is_number]))
    ulps = np.spacing(np.minimum(abs(rounded), np.finfo(rounded.dtype).max * 0.75))
    return (abs(result - exact) / ulps)[is_finite].max()


def assert_same(result, expected):
    """Check the bits, except those of a NaN."""
    assert_same_bits(
        *[
            np.where(x != x, x.dtype.type(np.nan), x) if x.dtype.kind == "f" else x
            for x in (result, expected)
        ]
    )


@needs_long_double
@each_float
@pytest.mark.parametrize("name", ULPS)
def test_accuracy_over_the_whole_range(name, dtype):
    assert worst_ulps(name, *arguments(name, dtype)) <= ULPS[name]


@needs_long_double
@each_float
def test_powers_up_to_overflow(dtype):
    rng = np.random.default_rng(0)
    x = rng.uniform(0.5, 2, 20_000)
    y = rng.uniform(-1.05, 1.05, 20_000) * np.log(np.finfo(dtype).max) / np.log(x)
    assert worst_ulps("power", x.astype(dtype), y.astype(dtype)) <= 1.5


@needs_long_double
@each_float
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_angles_next_to_multiples_of_half_pi(name, dtype):
    multiples = np.concatenate([np.arange(5000), 29 * 2 ** np.arange(40), [9206271]])
    closest = {"float32": 16367173 * 2.0**72, "float64": 6381956970095103 * 2.0**797}[dtype]
    x = np.append(multiples * np.arccos(np.longdouble(0)), closest).astype(dtype)
    assert worst_ulps(name, x) <= ULPS[name]


@each_float
@pytest.mark.parametrize("y", [-1, 0.5, 1, 2, 3])
def test_a_constant_power_agrees_with_a_variable_one(y, dtype):
    def power(x):
        return POWER.on_values(x, lift(y, x.dtype, x.lanes))

    x = special(dtype)
    expected = apply("power", x, np.full_like(x, y))
    for lanes in (None, 8):
        result = apply(power, x, lanes=lanes)
        np.testing.assert_allclose(result, expected, rtol=np.finfo(dtype).eps)
        assert_same(np.signbit(result[result == 0]), np.signbit(expected[result == 0]))


@each_float
def test_results_that_a_float_can_hold_are_exact(dtype):
    info = np.finfo(dtype)
    twos, tens = np.arange(info.minexp - info.nmant, info.maxexp), np.arange(-37, 39)
    powers = np.ldexp(np.ones(1, dtype), twos)
    assert_same_bits(apply("exp2", twos.astype(dtype)), powers)
    assert_same_bits(apply("log2", powers), twos.astype(dtype))
    assert_same_bits(apply("log10", np.array([f"1e{n}" for n in tens], dtype)), tens.astype(dtype))
    roots = np.arange(-255, 256, dtype=dtype)
    assert_same_bits(apply("cbrt", roots * roots * roots), roots)
    cases = [(x, y, x**y) for x in range(-300, 300) for y in range(53) if abs(x**y) < 2**info.nmant]
    x, y, expected = np.array(cases, dtype).T
    assert_same_bits(apply("power", x, y), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64", "?", *INTEGERS])
def test_exact_functions(dtype):
    integer = [*NUMERIC, *BITWISE, "left_shift", "right_shift", "power"]
    for name in ORDERED + {"f": NUMERIC + FLOATING, "b": BITWISE}.get(
        np.dtype(dtype).kind, integer
    ):
        arrays = arguments(name, dtype)
        if name == "power":
            arrays[1] = np.maximum(arrays[1], 0)
        result, expected = apply(name, *arrays), getattr(np, name)(*arrays)
        if name in ("minimum", "maximum"):  # NumPy may give either of two zeros
            np.testing.assert_array_equal(result, expected, strict=True)
        else:
            assert_same(result, expected)


@each_float
@pytest.mark.parametrize("name", [*ULPS, "fmod"])
def test_a_lane_has_the_bits_that_it_has_alone(name, dtype):
    arrays = arguments(name, dtype, 300)
    for lanes in (None, 1):
        assert_same(apply(name, *arrays, lanes=lanes), apply(name, *arrays))


@pytest.mark.parametrize("source", ["float32", "float64", "?", "i1", "u2", "i8", "u8"])
def test_casts_and_where(source):
    x = special(source)
    for dtype in map(np.dtype, ["f4", "f8", "?", "u1", "i4", "i8"]):
        expected = x.astype(dtype)
        if x.dtype.kind == "f" and dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            expected[:] = [int(min(max(n, low), high)) if n == n else 0 for n in x.tolist()]
        assert_same(apply(functools.partial(cast, dtype=dtype), x), expected)
    mask = np.arange(len(x)) % 3 == 0
    assert_same(apply("where", mask, x, x[::-1]), np.where(mask, x, x[::-1]))


@each_float
def test_nothing_calls_the_c_library(dtype):
    def everything(x, y):
        names = ULPS.keys() | REMAINDERS
        return sum(FUNCTIONS[name](*(x, y)[: getattr(np, name).nin]) for name in names)

    target = Target("nvptx64-nvidia-cuda", "sm_80", ("+fma",))
    text = str(module_for(everything, [np.dtype(dtype)] * 2, None, target)[0])
    called = set(re.findall(r'declare \w+ @"(?:llvm\.)?(\w+)', text))
    assert called == {"sqrt", "fma", "fabs", "copysign", "floor", "trunc", "roundeven"}
    assert "frem" not in text
