import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import dynops
from dynops import Spec, tl
from tests.kit_support import on_both_machines, run
from tests.support import assert_same_bits, random, relative_error, spread_out

SIDES = st.sampled_from([1, 2, 7, 16, 31, 32, 33, 100])


@dynops.kernel
def every_axis(tile, t, x, along_0, along_1, along_2, whole, local):
    reduce, options = getattr(tl, t.name), {"method": t.method} if t.method else {}
    for axis, out in enumerate((along_0, along_1, along_2)):
        reduce(x, axis, out=out, **options)
    whole[()] = reduce(x, **options)


def reduced(machine, x, name, method=None):
    specs = [Spec(np.sum(x, axis).shape, x.dtype) for axis in (0, 1, 2, None)]
    return run(machine, every_axis, [x], specs, data={"name": name, "method": method})


@on_both_machines
@pytest.mark.parametrize(
    ("name", "method"),
    [("max", None), ("sum", "plain"), ("sum", "pairwise"), ("sum", "compensated")],
)
@settings(max_examples=25)
@given(st.tuples(st.integers(1, 3), SIDES, SIDES))
def test_each_axis_and_the_same_bits_at_any_strides(machine, name, method, shape):
    x = abs(random(shape)) * (1 if method else -1)
    results = reduced(machine, x, name, method)
    for result, axis in zip(results, (0, 1, 2, None), strict=True):
        np.testing.assert_allclose(result, getattr(x.astype(float), name)(axis), rtol=2e-6)
    for pair in zip(results, reduced(machine, spread_out(x), name, method), strict=True):
        assert_same_bits(*pair)


@on_both_machines
@pytest.mark.parametrize(("name", "method"), [("min", None), ("sum", "compensated")])
def test_nan_infinity_and_integers(machine, name, method):
    x = random((2, 3, 70))
    x[0, 1, 5], x[1, 2, 40] = np.nan, -np.inf
    for array in (x, random((2, 3, 70), "int32")):
        for result, axis in zip(
            reduced(machine, array, name, method), (0, 1, 2, None), strict=True
        ):
            np.testing.assert_allclose(result, getattr(array, name)(axis), atol=1e-4)


@on_both_machines
def test_each_remedy_rescues_a_float16_sum(machine):
    @dynops.kernel
    def kernel(tile, t, x, y, local):
        y[0] = tl.sum(x, dtype="float16")
        y[1] = tl.sum(x, dtype="float16", method="pairwise")
        y[2] = tl.sum(x, dtype="float16", method="compensated")
        y[3] = tl.sum(x)
        local.b[:] = 0
        for span in tl.spans(x.shape[0], 64):
            tl.accumulate(local.b[0, ...], tl.sum(x[span]), error=local.b[1, ...])
        y[4] = local.b[0]

    x = np.full(200_000, 0.1, "float16")
    plain, *remedies = run(machine, kernel, [x], Spec(5, "f8"), local={"b": tl.Buffer(2, "f2")})
    exact = x.astype(float).sum()
    assert plain < exact / 2
    np.testing.assert_allclose(remedies, exact, rtol=2e-3)


@dynops.kernel
def product(tile, t, a, b, c, local):
    tl.fill(local.c, 1)
    tl.gemm(a, b.T, local.c)
    c[:] = local.c


@on_both_machines
@pytest.mark.parametrize(("dtype", "sums"), [("float16", "float32"), ("float64", "float64")])
@settings(max_examples=25)
@given(
    st.integers(1, 15),
    st.sampled_from([1, 17, 64, 65, 600]),
    st.sampled_from([0, 1, 5, 256, 257, 530]),
)
def test_gemm_adds_the_product(machine, dtype, sums, m, n, k):
    a, b = abs(random((m, k), dtype)), abs(random((n, k), dtype, 1))
    result = run(machine, product, [a, b], Spec((m, n), sums), local={"c": tl.Buffer((m, n), sums)})
    exact = 1 + a.astype(np.longdouble) @ b.astype(np.longdouble).T
    assert relative_error(result, exact) < 4 * np.finfo(sums).eps
