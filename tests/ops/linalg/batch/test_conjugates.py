"""PyTorch's lazy conjugates are read where they lie, and give the bits of stored ones."""

from functools import partial

import pytest
import torch

import dynops
from tests.support import assert_same_bits, random

CALLS = {
    "logdet": lambda a, b: dynops.logdet(a),
    "inv": lambda a, b: dynops.inv(a),
    "cholesky": lambda a, b: dynops.cholesky(a),
    "solve": dynops.solve,
    "solve_triangular": partial(dynops.solve_triangular, upper=True),
    "one column": lambda a, b: dynops.solve_triangular(a, b[..., :1], upper=False),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("n", [5, *(pytest.param(n, marks=pytest.mark.slow) for n in (60, 170))])
def test_a_lazy_conjugate_is_not_copied(name, n, monkeypatch):
    a, b = (torch.from_numpy(random((9, n, k), "complex64")) for k in (n, 11))
    a = (a + a.mH) / (40 * n) + torch.eye(n)
    faint = a * torch.logspace(-15, 0, n)[:, None] * torch.logspace(-15, 0, n)
    for matrices in a.conj(), a.mH, faint.conj():
        expected = CALLS[name](matrices.resolve_conj(), b.conj_physical())
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "resolve_conj", lambda x: pytest.fail("it was copied"))
            assert_same_bits(CALLS[name](matrices, b.conj()).numpy(), expected.numpy())
