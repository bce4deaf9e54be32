"""Vectorized functions on a GPU. They are the CPU's code, so they must give the CPU's results."""

import numpy as np
import pytest
import torch

import dynops
from dynops import Spec
from dynops.core.operator import Case
from dynops.core.spec import spec_of
from dynops.core.target import host_target
from dynops.kit.verify.calls import run_over, same_bits, spread_out
from dynops.kit.verify.guards import POISON
from dynops.runtime.devices import gpu_backend
from tests.cuda.emulator import gpu as emulator
from tests.cuda.support import GPU, IS_EMULATED
from tests.kit.vectorize import test_derivatives, test_linalg, test_loops, test_numpy
from tests.kit.vectorize.support import as_tuple, assert_close, definite, normal, signature_for
from tests.support import assert_same_bits

slow = pytest.mark.slow


def run(function, *arrays, strided=False):
    """Run with guard bands and a poisoned workspace, and on the emulator in both orders."""
    record, backend = function._record_for(arrays, {}), gpu_backend()
    arrays = [spread_out(x, backend) for x in arrays] if strided else arrays
    names = (operand.name for operand in record.prototype.inputs)
    call = record, Case(tuple(map(spec_of, arrays))), dict(zip(names, arrays, strict=True))
    options = {"backend": backend, "strided_outputs": strided}
    results = run_over(*call, old_workspace=POISON, old_outputs=POISON, **options)
    if IS_EMULATED:
        with emulator.backwards():
            assert same_bits(run_over(*call, **options), results)
    return results


def check(function, *arrays, strided=False):
    """Only the order of a sum over the batch differs from the CPU's, and the bits of a NaN."""
    expected = as_tuple(function(*arrays))
    for pair in zip(run(function, *arrays, strided=strided), expected, strict=True):
        assert_close(*pair, ulps=0 if host_target().has_fma else 256)


def kalman(x, p, z, h, r):
    gain = np.linalg.solve(h @ p @ h.T + r, h @ p).T
    return x + gain @ (z - h @ x), p - gain @ h @ p


update = dynops.vectorize(kalman, signature="(n),(n,n),(m),(m,n),(m,m)->(n),(n,n)")


def filters(batch, n):
    shapes = (*batch, n), (*batch[-1:], n // 2), (n // 2, n)
    x, z, h = (normal(shape, "float32", seed) for seed, shape in enumerate(shapes))
    return x, definite((*batch, n, n), "float32"), z, h, np.eye(n // 2, dtype="float32")


@pytest.mark.parametrize("n", [6, pytest.param(16, marks=slow)])
def test_a_kalman_step(n):
    check(update, *filters((200,), n))
    check(update, *filters((3, 50), n), strided=True)


@slow
@pytest.mark.usefixtures("each_architecture")
@pytest.mark.parametrize(
    ("function", "arrays", "dynamic"),
    [
        (
            test_derivatives.elements,
            [normal(150, "float32"), 1e6 * normal(150, "float32", 1)],
            None,
        ),
        (test_numpy.moves, [normal((5, 3, 4), "complex64"), normal((5, 4), "complex64", 1)], None),
        (test_numpy.assignments, [normal((5, 14, 14)), normal((5, 14), seed=1)], None),
        (
            test_linalg.algebra,
            [definite((5, 2, 2), "complex128"), normal((5, 2, 2), "complex128")],
            None,
        ),
        (test_loops.smoothed, [normal((40, 70, 2)), normal((40, 2, 2), seed=1)], 70),
        (test_loops.statistics, [normal((9, 70, 3)), normal((9, 3), seed=1)], 70),
        (test_loops.root, [abs(normal(150)) ** 3], None),
        (
            lambda i, m: (i // 3 + m, ~m, i.argmax()),
            [normal((9, 5), "int16"), normal((9, 5), "bool")],
            None,
        ),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_functions(function, arrays, dynamic):
    signature = signature_for(function, arrays, dynamic)
    check(dynops.vectorize(function, signature=signature, dynamic=["t"] * bool(dynamic)), *arrays)


@slow
def test_extreme_matrices_and_the_first_failure():
    a = np.array(test_linalg.EXTREME * 20, "float32")
    check(test_linalg.determinants, a)
    with pytest.raises(np.linalg.LinAlgError, match=r"item \[8\] has a singular matrix"):
        run(test_linalg.solve, a, a[..., :1])
    assert "on the host" in dynops.plan(test_linalg.solve, a, a, device="cuda").explain()
    assert "on the host" not in dynops.plan(test_linalg.determinants, a, device="cuda").explain()


@slow
@pytest.mark.parametrize("count", [0, 1, 40_000])
def test_summed_outputs(count):
    moments = dynops.vectorize(
        lambda x, y: (np.outer(x, x), x[0] > 0, y * x[1]),
        signature="(n),(t)->(n,n),(),(t)",
        summed=(0, 1, 2),
        dynamic="t",
    )
    arrays = normal((count, 2), "float32"), normal((count, 3), "float32", 1)
    found = run(moments, *arrays)
    for own, strided, expected in zip(
        found, run(moments, *arrays, strided=True), moments(*arrays), strict=True
    ):
        assert_close(own, expected, ulps=1)
        assert_same_bits(strided.copy(), own)


@slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("name", ["dynamic scan", "while"])
def test_gradients(name, request):
    function, leaves = test_derivatives.prepared(name)

    def gradients(device):
        given = [leaves[0][0].to(device), leaves[1].to(device)]
        return torch.autograd.grad(
            sum(x.square().sum() for x in as_tuple(function(*given))), leaves
        )

    expected = gradients("cpu")
    request.getfixturevalue("tensors_are_on_gpu")
    launches = request.getfixturevalue("launches")
    torch.testing.assert_close(gradients(GPU.device), expected, rtol=1e-13, atol=1e-13)
    assert {*launches} >= {"run_items", "add_threads"}


def test_an_item_that_is_too_large_for_local_memory():
    cube = dynops.vectorize(lambda a: a @ a @ a, signature="(n,n)->(n,n)")
    a = normal((3, 64, 64), "float32")
    assert dynops.plan(cube, spec_of(a), device="cuda").workspace_size > len(a) * (16 << 10)
    check(cube, a)


def test_an_item_past_the_limit_is_refused():
    square = dynops.vectorize(lambda a: a @ a @ a, signature="(n,n)->(n,n)")
    with pytest.raises(ValueError, match=r"but a GPU thread has 64\.0 KiB. Make a long axis"):
        dynops.plan(square, Spec((5, 96, 96), "float64"), device="cuda")
