"""The samples that the installed PyTorch tests its own operators on, beside those operators."""

import pytest
import torch

import dynops

pytestmark = pytest.mark.filterwarnings("ignore")
DTYPES = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]


def solve(a, b):
    """The manual's difference: as in NumPy, only a 1-D `b` is a vector."""
    if b.ndim > 1 and b.shape == a.shape[:-1]:
        return dynops.solve(a, b[..., None])[..., 0]
    return dynops.solve(a, b)


def solve_triangular(a, b, *, upper, left=True, unitriangular=False):
    """The manual's difference: there is no `left`."""
    if left:
        return dynops.solve_triangular(a, b, upper=upper, unitriangular=unitriangular)
    return dynops.solve_triangular(a.mT, b.mT, upper=not upper, unitriangular=unitriangular).mT


def is_a_stated_difference(name, sample):
    """Under a complex window, PyTorch's istft is not the least-squares inverse."""
    return name == "istft" and sample.kwargs.get("window", torch.ones(())).is_complex()


FUNCTIONS = {
    "linalg.cholesky": dynops.cholesky,
    "linalg.det": dynops.det,
    "linalg.inv": dynops.inv,
    "linalg.slogdet": dynops.slogdet,
    "linalg.solve": solve,
    "linalg.solve_triangular": solve_triangular,
    "logdet": dynops.logdet,
    "matmul": dynops.matmul,
    "stft": dynops.stft,
    "istft": dynops.istft,
}


@pytest.fixture(scope="module")
def database():
    from torch.testing._internal.common_methods_invocations import op_db  # it takes seconds

    return op_db


def with_gradients(function, sample):
    found = function(sample.input, *sample.args, **sample.kwargs)
    results = tuple(found) if isinstance(found, tuple) else (found,)
    leaves = [x for x in (sample.input, *sample.args) if torch.is_tensor(x) and x.requires_grad]
    if not leaves:
        return results
    loss = sum(y.sin().real.sum() for y in results if y.requires_grad)
    return *results, *torch.autograd.grad(loss, leaves, materialize_grads=True)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.slow
def test_every_sample(database, name):
    torch.manual_seed(0)
    checked = 0
    # Old versions have a "singular" variant, where their gradient is not the matrix of cofactors.
    for info in (i for i in database if i.name == name and i.variant_test_name != "singular"):
        for dtype in (getattr(torch, each) for each in DTYPES):
            is_double = dtype.to_real() == torch.float64
            tolerance = (
                1e-9 if is_double else 1e-4 if dtype.itemsize > 2 else torch.finfo(dtype).eps
            )
            samples = info.sample_inputs("cpu", dtype, requires_grad=is_double)
            for sample in samples if info.supports_dtype(dtype, "cpu") else ():
                if is_a_stated_difference(name, sample):
                    continue
                ours, theirs = (with_gradients(f, sample) for f in (FUNCTIONS[name], info.op))
                for found, expected in zip(ours, theirs, strict=True):
                    scale = expected.abs().nan_to_num(0, 0).max().item() if expected.numel() else 0
                    torch.testing.assert_close(
                        found, expected, rtol=0, atol=tolerance * max(scale, 1), equal_nan=True
                    )
                checked += 1
    assert checked
