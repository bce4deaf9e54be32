import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dynops
from dynops import Spec, tl
from tests.kit_support import on_both_machines, run

RNG = np.random.default_rng(0)


def random(shape, dtype="c8"):
    return (RNG.normal(size=(*shape, 2)) @ [1, 1j]).astype(dtype)


def formulas(z, w, exp, where):
    return z * w - 2j, z / w + w.conj(), exp(z) * abs(w), where(z.real > w.imag, -z, 1) / 4


@dynops.kernel
def compute(tile, t, z, w, y, local):
    for index, value in enumerate(formulas(z, w, tl.exp, tl.where)):
        y[index] = value


@on_both_machines
@pytest.mark.parametrize(("dtype", "step"), [("c8", 1), ("c8", 2), ("c16", 1)])
def test_arithmetic_is_numpys(machine, dtype, step):
    z, w = random((2, 3, 37 * step), dtype)[..., ::step]
    found = run(machine, compute, [z, w], Spec((4, *z.shape), dtype))
    expected = formulas(z.astype(complex), w.astype(complex), np.exp, np.where)
    assert_allclose(found, expected, 0, 40 * np.finfo(dtype).eps)


@dynops.kernel
def divide(tile, t, z, quotient, size, local):
    quotient[...], size[...] = (z * 1j) / z, abs(z)


@on_both_machines
def test_no_square_overflows_or_underflows(machine):
    z = np.array([3e30 + 4e30j, 3e-30 - 4e-30j], "c8")
    quotient, size = run(machine, divide, [z], [Spec(2, "c8"), Spec(2, "f4")])
    assert_allclose(quotient, 1j, 1e-6)
    assert_allclose(size, [5e30, 5e-30], 1e-6)


@dynops.kernel
def reduce(tile, t, z, y, by_column, local):
    product = 1 + 0j
    for index in range(z.shape[0]):
        if z[index, 0] != 0:
            product *= z[index, 0]
    y[0], y[1] = product, tl.sum(z)
    tl.sum(z * z, axis=0, out=by_column)


@on_both_machines
def test_complex_numbers_pass_through_loops_and_sums(machine):
    z = random((9, 21), "c16")
    z[4, 0] = 0
    y, by_column = run(machine, reduce, [z], [Spec(2, "c16"), Spec(21, "c16")])
    assert_allclose(y, [np.delete(z[:, 0], 4).prod(), z.sum()], 1e-13)
    assert_allclose(by_column, (z * z).sum(0), 1e-13)


@dynops.kernel
def write_parts(tile, t, x, y, z, local):
    local.y.real, local.y.imag = x, x
    local.y.imag *= -1
    y[...] = local.y
    z[...] = tl.complex(x[:, None], x)


@on_both_machines
def test_each_part_can_be_written(machine):
    x = RNG.random(19, "f4")
    y, z = run(
        machine,
        write_parts,
        [x],
        [Spec(19, "c8"), Spec((19, 19), "c8")],
        local={"y": tl.Buffer(19, "c8")},
    )
    assert_array_equal(y, x - 1j * x)
    assert_array_equal(z, x[:, None] + 1j * x)


@dynops.kernel
def multiply(tile, t, a, b, c, local):
    tl.gemm(a, b, local.c, accumulate=False)
    c[...] = local.c


@on_both_machines
@pytest.mark.parametrize("is_real", [False, True])
def test_matrix_products(machine, is_real):
    a, b = random((7, 30)), random((30, 19))
    a, local = a.real if is_real else a, {"c": tl.Buffer((7, 19), "c8")}
    found = run(machine, multiply, [a, b], Spec((7, 19), "c8"), local=local)
    assert_allclose(found, a.astype(complex) @ b, 0, 1e-5)


@dynops.kernel
def drop_a_part(tile, t, z, y, local):
    y[...] = z


@dynops.kernel
def compare(tile, t, z, y, local):
    y[0] = tl.max(z)


@on_both_machines
@pytest.mark.parametrize(("kernel", "words"), [(drop_a_part, "y is real"), (compare, "no order")])
def test_what_has_no_meaning_is_refused(machine, kernel, words):
    with pytest.raises(dynops.Error, match=words):
        run(machine, kernel, [random((3,))], Spec(3, "f4"))
