"""The decompositions' derivatives, against finite differences."""

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck

import dynops
from tests.support import random, thorough

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:torch")
slow = pytest.mark.slow


def tensor(shape, dtype="float64", seed=0):
    return torch.from_numpy(random(shape, dtype, seed)).requires_grad_()


def span(basis):
    return basis @ basis.mH


def full_svd(a):
    """The vectors that complete a basis have a derivative only for the space that they span."""
    (u, s, vh), k = dynops.svd(a), min(a.shape[-2:])
    return u[..., :k], s, vh[..., :k, :], span(u[..., k:]), span(vh[..., k:, :].mH)


def complete_qr(a):
    (q, r), k = dynops.qr(a, "complete"), a.shape[-1]
    return q[..., :k], r, span(q[..., k:])


def of_rank_two(left, right, b):
    return dynops.lstsq(left[..., :2] @ right[..., :2, :], b, 1e-9)[:2]


def floats_of_lstsq(a, b):
    return tuple(x for x in dynops.lstsq(a, b) if x.dtype != torch.int64)


CASES = {
    "eigh": (lambda a: dynops.eigh(a + a.mH), (2, 3, 3)),
    "eigvalsh": (lambda a: dynops.eigvalsh(a + a.mH, "U"), (2, 3, 3)),
    "tall svd": (lambda a: dynops.svd(a, False), (2, 4, 2)),
    "square svd": (dynops.svd, (2, 3, 3)),
    "full wide svd": (full_svd, (2, 2, 4)),
    "svdvals": (dynops.svdvals, (2, 2, 3)),
    "tall qr": (dynops.qr, (2, 4, 2)),
    "wide qr": (dynops.qr, (2, 2, 4)),
    "complete qr": (complete_qr, (2, 4, 2)),
    "r": (lambda a: dynops.qr(a, "r"), (2, 3, 2)),
    "tall lstsq": (floats_of_lstsq, (2, 4, 2), (4,)),
    "shared wide lstsq": (floats_of_lstsq, (2, 3), (2, 2, 1)),
    "many columns": (floats_of_lstsq, (3, 2), (3, 9)),
    "lstsq of short rank": (of_rank_two, (4, 3), (3, 3), (4, 1)),
    "expm": (dynops.expm, (2, 3, 3)),
}
QUICK = "eigh", "tall svd", "tall qr", "tall lstsq", "expm"


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        thorough(name, dtype)
        if dtype == "D" and name in ("many columns", "lstsq of short rank", "shared wide lstsq")
        else pytest.param(name, dtype, marks=() if name in QUICK and dtype == "d" else slow)
        for name in CASES
        for dtype in "dD"
    ],
)
def test_both_modes(name, dtype):
    function, *shapes = CASES[name]
    inputs = [tensor(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    assert gradcheck(function, inputs, check_forward_ad=True, check_undefined_grad=False)


@slow
@pytest.mark.parametrize("name", ["eigvalsh", *QUICK])
def test_second_derivatives(name):
    function, *shapes = CASES[name]
    inputs = [tensor(shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert gradgradcheck(function, inputs, fast_mode=True, check_undefined_grad=False)


def test_a_symmetric_loss_of_repeated_values_has_its_gradient():
    a = torch.diag(torch.tensor([2.0, 2, 5], dtype=torch.float64)).requires_grad_()
    for values in (dynops.eigh(a)[0], dynops.eigvalsh(a), dynops.svd(a)[1]):
        (gradient,) = torch.autograd.grad((values**2).sum(), a)
        np.testing.assert_allclose(gradient, 2 * a.detach(), atol=1e-14)


def test_only_the_vectors_of_repeated_values_have_no_gradient():
    a = torch.diag(torch.tensor([2.0, 2, 5], dtype=torch.float64)).requires_grad_()
    vectors = dynops.eigh(a).eigenvectors
    (of_last,) = torch.autograd.grad(vectors[0, 2], a, retain_graph=True)
    np.testing.assert_allclose(of_last, [[0, 0, 1 / 6], [0, 0, 0], [1 / 6, 0, 0]], atol=1e-15)
    assert not torch.autograd.grad(vectors[0, 0], a)[0].isfinite().all()


def test_vmap_and_a_jacobian():
    a, b = tensor((5, 4, 2)), tensor((5, 4), seed=1)
    found = torch.vmap(lambda a, b: dynops.lstsq(a, b).solution)(a, b)
    assert torch.equal(found, dynops.lstsq(a, b[..., None]).solution[..., 0])
    jacobian = torch.func.jacrev(lambda b: dynops.lstsq(a[0], b).solution)(b[0])
    torch.testing.assert_close(jacobian, torch.linalg.pinv(a[0]))
