"""The gradient of `det`, against cofactors in exact arithmetic."""

import itertools
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch.func import grad, hessian, jacfwd

import dynops

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


def exact_determinant(rows):
    if not rows:
        return 1
    return sum(
        (-1) ** j * entry * exact_determinant([row[:j] + row[j + 1 :] for row in rows[1:]])
        for j, entry in enumerate(rows[0])
        if entry
    )


def exact_cofactors(a):
    rows, result = [[Fraction(float(x)) for x in row] for row in a], np.empty(a.shape)
    for i, j in itertools.product(range(len(a)), repeat=2):
        minor = [row[:j] + row[j + 1 :] for row in rows[:i] + rows[i + 1 :]]
        result[i, j] = (-1) ** (i + j) * exact_determinant(minor)
    return result


def by_backward(a, function=dynops.det):
    a = a.clone().requires_grad_()
    return torch.autograd.grad(function(a).real.sum(), a)[0]


def compiled(a):
    return by_backward(a, torch.compile(dynops.det, backend="aot_eager", fullgraph=True))


def integer_matrices(n, rng):
    """Singular in each usual way, dense and sparse, and one that is regular."""
    for density in (1, 0.6, 0.6, 0.4):
        a = rng.integers(1, 9, (7, n, n)) * rng.choice([-1.0, 1], (7, n, n))
        a *= rng.random(a.shape) < density
        a[0, :, 1], a[1, -1], a[2, -1], a[3, :, 0] = 0, 0, a[2, 0], a[3, :, 1:].sum(-1)
        a[4, :2, 1:], a[5, 1:] = 0, a[5, 0]
        yield from a


@pytest.mark.parametrize("gradient", [by_backward, torch.vmap(jacfwd(dynops.det)), compiled])
def test_a_column_of_zeros_beside_columns_in_other_units(gradient):
    a = torch.tensor([[[1e3, 0, 1e-3], [2e3, 0, 5e-3], [1e3, 0, 3e-3]]])
    expected = torch.tensor([[[0.0, -1, 0], [0, 2, 0], [0, -3, 0]]])
    torch.testing.assert_close(gradient(a), expected, rtol=3e-7, atol=1e-15)


@pytest.mark.parametrize("gradient", [by_backward, torch.vmap(grad(dynops.det))])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [2, 3, 5])
@pytest.mark.parametrize("sides", [(0, 0), (1, 0), (0, 1), (0.5, 0.5)])
def test_cofactors_at_any_scaling(gradient, dtype, n, sides):
    rng, reach = np.random.default_rng(n), (np.finfo(dtype).maxexp - 20) // (n - 1)
    plain = np.stack([*integer_matrices(n, rng)])
    rows, columns = (
        (side * rng.integers(-reach, reach, (len(plain), n, 1))).astype(int) for side in sides
    )
    exponents = rows + columns.swapaxes(1, 2)
    found = gradient(torch.from_numpy(np.ldexp(plain, exponents).astype(dtype))).double().numpy()
    unscaled = np.ldexp(found, exponents - (rows + columns).sum(1, keepdims=True))
    exact = np.stack([*map(exact_cofactors, plain)])
    is_within = abs(unscaled - exact) <= 4 * n * 8.0 ** (n - 1) * np.finfo(dtype).eps
    assert is_within.all(), plain[~is_within.all((1, 2))]


@pytest.mark.parametrize("scale", [1e-18, 1e18])
def test_a_determinant_out_of_range_with_cofactors_within_it(scale):
    a = np.array([[2, 1, 0], [1, 3, 1], [5, 1, 4]], "float32") * np.float32(scale)
    np.testing.assert_allclose(by_backward(torch.from_numpy(a)), exact_cofactors(a), 3e-7)


def test_a_large_complex_matrix_with_a_repeated_row():
    rng = np.random.default_rng(0)
    a = rng.standard_normal((60, 60)) + 1j * rng.standard_normal((60, 60))
    a[7] = a[3]
    minors = [np.linalg.det(np.delete(np.delete(a, 7, 0), j, 1)) for j in range(60)]
    expected = np.zeros_like(a)
    expected[7] = -((-1) ** np.arange(60)) * np.conj(minors)
    expected[3] = -expected[7]
    found = by_backward(torch.from_numpy(a))
    np.testing.assert_allclose(found, expected, atol=1e-11 * abs(expected).max())


def test_second_derivatives_at_singular_matrices():
    def triple_product(a):
        return torch.linalg.cross(a[0], a[1]) @ a[2]

    for a in map(torch.from_numpy, integer_matrices(3, np.random.default_rng(0))):
        if dynops.det(a) == 0:
            expected = hessian(triple_product)(a)
            torch.testing.assert_close(hessian(dynops.det)(a), expected, rtol=0, atol=1e-3)
