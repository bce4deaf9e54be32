"""The samples that the installed PyTorch tests its own operators on, beside those operators."""

from functools import partial

import pytest
import torch

import dynops
from tests.support import THOROUGH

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


def transform(name, x, n=None, dim=-1, norm=None):
    return getattr(dynops, name)(x, n, dim, norm)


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
    **{f"fft.{name}": partial(transform, name) for name in ("fft", "ifft", "rfft", "irfft")},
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


def assert_all_close(ours, theirs, tolerance):
    for found, expected in zip(ours, theirs, strict=True):
        scale = expected.abs().nan_to_num(0, 0).max().item() if expected.numel() else 0
        torch.testing.assert_close(
            found, expected, rtol=0, atol=tolerance * max(scale, 1), equal_nan=True
        )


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
                assert_all_close(ours, theirs, tolerance)
                checked += 1
    assert checked


def projectors(vectors):
    """The projector onto each column, which does not depend on the column's sign or phase."""
    return vectors[..., :, None, :] * vectors[..., None, :, :].conj()


def eigh(linalg, a, **options):
    values, vectors = linalg.eigh(a, **options)
    return values, projectors(vectors)


def svd(linalg, a, full_matrices):
    u, s, vh = linalg.svd(a, full_matrices=full_matrices)
    k = s.shape[-1]
    terms = u[..., :, None, :k] * vh.mT[..., None, :, :k]
    return s, terms, *((basis.mH @ basis).detach() for basis in (u, vh.mH))


def qr(linalg, a):
    q, r = linalg.qr(a)
    return q[..., :, None, :] * r.mT[..., None, :, :], projectors(q)


def lstsq(linalg, a, b, driver):
    """PyTorch gives residuals, rank and singular values only for some shapes and drivers."""
    if linalg is dynops:
        return dynops.lstsq(a, b)
    x = linalg.lstsq(a, b, driver=driver).solution
    return x, (b - a @ x).abs().square().sum(-2), linalg.matrix_rank(a), linalg.svdvals(a)


def expm(linalg, a):
    """Entries reach 1e7, where a sine keeps few of their digits. So the loss takes them scaled."""
    found = (dynops.expm if linalg is dynops else linalg.matrix_exp)(a)
    return found.detach(), found / found.detach().abs().max()


# Each gives, in either library, results that do not depend on the choice of signs and bases.
DECOMPOSITIONS = {
    "linalg.eigh": eigh,
    "linalg.eigvalsh": lambda linalg, a, **options: linalg.eigvalsh(a, **options),
    "linalg.svd": svd,
    "linalg.svdvals": lambda linalg, a: linalg.svdvals(a),
    "linalg.qr": qr,
    "linalg.lstsq": lstsq,
    "matrix_exp": expm,
}


@pytest.mark.parametrize("name", DECOMPOSITIONS)
@pytest.mark.parametrize("dtype", DTYPES[2:] if THOROUGH else ["float64"])
@pytest.mark.slow
def test_every_sample_of_a_decomposition(database, name, dtype):
    """Each size of matrix is compiled, so only THOROUGH=1 has every dtype and every gradient."""
    torch.manual_seed(0)
    dtype, checked = getattr(torch, dtype), 0
    is_double = dtype.to_real() == torch.float64
    for info in (i for i in database if i.name == name):
        for sample in info.sample_inputs("cpu", dtype, requires_grad=is_double and THOROUGH):
            ours, theirs = (
                with_gradients(partial(DECOMPOSITIONS[name], linalg), sample)
                for linalg in (dynops, torch.linalg)
            )
            assert_all_close(ours, theirs, 1e-9 if is_double else 1e-4)
            checked += 1
    assert checked
