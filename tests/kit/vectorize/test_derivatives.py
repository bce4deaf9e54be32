"""Derivatives of vectorized functions against finite differences, in both modes and orders."""

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import dynops
from tests.kit.vectorize.support import definite, normal, signature_for
from tests.support import thorough

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")


def elements(x, y):
    x, y = 0.5 + 0.1 * np.tanh(x), 1.5 + 0.1 * np.sin(y)
    unary = """exp exp2 expm1 log log2 log10 log1p sqrt cbrt cos tan arcsin arccos arctan sinh cosh
        arcsinh arctanh floor negative absolute"""
    binary = "power divide arctan2 hypot minimum maximum remainder fmod copysign logaddexp"
    terms = [getattr(np, name)(x) for name in unary.split()] + [np.arccosh(y)]
    return np.stack(terms + [getattr(np, name)(y, x + 0.3) for name in binary.split()])


def arrays(a, v):
    b = a.copy()
    b[1] *= v
    b[b > 0.7] = 0
    return (
        b @ a.T,
        a.max(0) * v.prod(),
        np.tile(v, 2)[::-1],
        a[np.argmax(v)],
        np.linalg.norm(a) * np.sort(v),
    )


def complexes(z, w):
    return np.exp(z / w) * np.sqrt(z) @ w.conj(), abs(z), np.angle(w), np.log(z)


def systems(a, b):
    sign, log = np.linalg.slogdet(a)
    lower = np.linalg.cholesky(a @ a.conj().T)
    return (
        np.linalg.solve(a, b),
        sign * log,
        np.linalg.det(a),
        dynops.solve_triangular(lower, b, upper=False),
    )


def scanned(xs, a):
    def step(state, x):
        return (np.tanh(a @ state[0] + x), state[1] + state[0] @ x), state[0] ** 2

    (last, total), ys = dynops.scan(step, (a[0], 0.0), xs)
    return last, total, ys * ys.sum(0), ys.max(0)


def iterated(x, v):
    def body(state):
        return state[0] + 1, np.sqrt(state[1] ** 2 + v**2) * 0.9

    return dynops.while_loop(lambda state: state[0] < x, body, (0, v), max_steps=9)[1] * x


CASES = {
    "elements": (elements, [normal(3), normal(3, seed=1)], None),
    "arrays": (arrays, [normal((2, 3, 3)), normal((2, 3), seed=1)], None),
    "complex": (complexes, [normal((2, 2), "complex128", seed) for seed in (0, 1)], None),
    "systems": (systems, [definite((2, 3, 3)) + normal((3, 3)) / 9, normal((2, 3))], None),
    "complex systems": (
        systems,
        [definite((2, 2, 2), "complex128") + 0.1j, normal((2, 2), "complex128")],
        None,
    ),
    "scan": (scanned, [normal((2, 5, 2)), normal((2, 2, 2), seed=1)], None),
    "dynamic scan": (scanned, [normal((2, 5, 2)), normal((2, 2, 2), seed=1)], 5),
    "while": (iterated, [np.array([-0.5, 1.5, 4.5]), normal((3, 2))], None),
}


def prepared(name, **options):
    function, inputs, dynamic = CASES[name]
    signature = signature_for(function, inputs, dynamic)
    ours = dynops.vectorize(function, signature=signature, dynamic=["t"] * bool(dynamic), **options)
    return ours, [torch.tensor(x, requires_grad=True) for x in inputs]


@pytest.mark.parametrize("name", CASES)
def test_first_derivatives(name):
    assert gradcheck(*prepared(name), check_forward_ad=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", [thorough(x) if x == "complex systems" else x for x in CASES])
def test_second_derivatives(name):
    assert gradgradcheck(*prepared(name), check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.parametrize("name", ["arrays", "dynamic scan"])
def test_shared_and_broadcast_inputs_and_summed_outputs(name):
    function, (first, second) = prepared(name, summed=1)
    assert gradcheck(
        lambda a, b: function(a[0], b),
        (first, second),
        check_forward_ad=True,
        check_batched_grad=True,
    )
    assert gradcheck(lambda a, b: function(a[:, None], b), (first, second), fast_mode=True)


def test_a_finished_item_adds_nothing_to_a_gradient():
    """Another step from 0 would have an infinite derivative."""
    halve = dynops.vectorize(lambda x: dynops.while_loop(lambda y: y > 2, np.sqrt, x))
    x = torch.tensor([0.0, 16.0], requires_grad=True)
    halve(x).sum().backward()
    assert x.grad.tolist() == [1, 1 / 32]


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_the_determinant_of_a_singular_matrix_has_its_derivatives(rank):
    a = torch.tensor([[2.0, 1, 0], [1, 3, 1], [4, 1, 5]], dtype=torch.float64)
    a[rank:] = 0

    def expanded(m):
        return torch.dot(m[0], torch.linalg.cross(m[1], m[2]))

    det = dynops.vectorize(np.linalg.det, signature="(n,n)->()")
    for transform in (torch.func.grad, torch.func.hessian):
        torch.testing.assert_close(transform(det)(a), transform(expanded)(a))
