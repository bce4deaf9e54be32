"""The decompositions on a GPU. They are the CPU's code, so they must give the CPU's results."""

import numpy as np
import pytest
import torch

import dynops
from dynops import Spec
from dynops.core.target import host_target
from tests.cuda.support import GPU, run
from tests.kit.vectorize.support import as_tuple, assert_close
from tests.support import THOROUGH, random

# The shapes of the inputs, for a side n.
CALLS = {
    **{
        name: lambda n: [(5, n, n)] for name in ("eigh", "eigvalsh", "svd", "svdvals", "qr", "expm")
    },
    "lstsq with fixed columns": lambda n: [(5, n, n), (5, n, 2)],
    "lstsq with dynamic columns": lambda n: [(5, n, n - 1), (5, n, 9)],
    "lstsq with columns as items": lambda n: [(n - 1, n), (n - 1, 150)],
}
EVERY_CALL = [(title, n, dtype) for title in CALLS for n in (3, 8) for dtype in "fdFD"]


def calls(*usual):
    """The first call is quick, and the others are slow. THOROUGH=1 runs every size and dtype."""
    return pytest.mark.parametrize(
        ("title", "n", "dtype"),
        [
            pytest.param(*call, marks=[pytest.mark.slow] * (call != usual[0]))
            for call in (EVERY_CALL if THOROUGH else usual)
        ],
    )


def assert_same(found, expected):
    for pair in zip(found, expected, strict=True):
        assert_close(*map(np.asarray, pair), ulps=0 if host_target().has_fma else 4096)


def arrays_for(title, n, dtype):
    return [random(shape, dtype, seed) for seed, shape in enumerate(CALLS[title](n))]


@calls(
    ("svd", 3, "f"),
    ("lstsq with fixed columns", 8, "D"),  # too large for local memory
    ("lstsq with dynamic columns", 3, "f"),
    ("lstsq with columns as items", 3, "f"),
)
def test_results(title, n, dtype):
    name, arrays = title.split()[0], arrays_for(title, n, dtype)
    assert_same(as_tuple(run(name, *arrays)), as_tuple(getattr(dynops, name)(*arrays)))


@calls(("eigh", 3, "f"))
def test_gradients(request, title, n, dtype):
    function, arrays = getattr(dynops, title.split()[0]), arrays_for(title, n, dtype)

    def gradients(device):
        leaves = [torch.from_numpy(x).to(device).requires_grad_() for x in arrays]
        results = [y for y in as_tuple(function(*leaves)) if y.requires_grad]
        found = torch.autograd.grad(results, leaves, [torch.ones_like(y) for y in results])
        return [x.cpu() for x in found]

    expected = gradients("cpu")
    request.getfixturevalue("tensors_are_on_gpu")
    launches = request.getfixturevalue("launches")
    assert_same(gradients(GPU.device), expected)
    assert launches.count("run_items") >= 2


def test_a_matrix_that_is_not_finite_is_named():
    a = random((5, 3, 3))
    a[3, 1, 1] = np.inf
    with pytest.raises(np.linalg.LinAlgError, match=r"svd: a\[3\] is not finite"):
        run("svd", a)


@pytest.mark.parametrize(("name", "theirs"), [("qr", "qr"), ("expm", "matrix_exp")])
def test_a_matrix_past_the_limit_is_refused_with_the_function_to_use(name, theirs):
    with pytest.raises(dynops.Error, match=rf"{name}: .* Use torch\.linalg\.{theirs}, or run it"):
        dynops.plan(name, Spec((5, 64, 64), "float64"), device="cuda")
