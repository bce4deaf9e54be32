"""`verify` allows any signs and bases of a decomposition, and fails a result that is wrong."""

import numpy as np
import pytest

from dynops.kit.verify.calls import random_inputs
from dynops.kit.verify.verifier import Verifier
from dynops.runtime.registry import find_operator

NAMES = "eigh", "eigvalsh", "svd", "svdvals", "qr", "lstsq", "expm"


def complaint(name, number, change):
    """What `verify` says of a sample case, if every run's results are changed so."""

    class Changing(Verifier):
        def results(self, case, inputs):
            found = [x.copy() for x in super().results(case, inputs)]
            return tuple(change(*found) or found)

    operator = find_operator(name)
    case = operator.samples.cases[number]
    return Changing(operator).inaccuracy(case, random_inputs(operator, case, 0))


def slightly_scaled(x):
    x[...] = x * (1 + 256 * np.finfo(x.dtype).eps) if x.dtype.kind in "fc" else x - 1


def one_entry_off(x):
    x.flat[-1] = x.flat[-1] + 1 if x.dtype.kind in "fc" else x.flat[-1] - 1


def one_nan(x):
    x.flat[0] = np.nan if x.dtype.kind in "fc" else -1


@pytest.mark.parametrize("fault", [slightly_scaled, one_entry_off, one_nan])
@pytest.mark.parametrize(
    ("name", "output"),
    [(name, n) for name in NAMES for n in range(len(find_operator(name).prototype.outputs))],
)
def test_a_fault_in_any_output_fails(name, output, fault):
    assert complaint(name, 0, lambda *results: fault(results[output]))


def with_a_null_vector(x, *others):
    """A solution of the wide case that fits as well, but has not the least norm."""
    operator = find_operator("lstsq")
    a = random_inputs(operator, operator.samples.cases[2], 0)["a"]
    return x + np.linalg.svd(a)[2][..., -1, :, None].conj() / 100, *others


WRONG = {
    "descending eigenvalues": ("eigh", 0, lambda w, v: (w[..., ::-1], v[..., ::-1])),
    "conjugate eigenvectors": ("eigh", 1, lambda w, v: (w, v.conj())),
    "negative singular values": ("svd", 0, lambda u, s, vh: (-u, -s, vh)),
    "an incomplete U": ("svd", 1, lambda u, s, vh: (u * (np.arange(30) < 7), s, vh)),
    "a scaled Q": ("qr", 0, lambda q, r: (q * 2, r / 2)),
    "an R that is no triangle": ("qr", 0, lambda q, r: (q[..., ::-1], r[..., ::-1, :])),
    "a wrong R alone": ("qr", 2, lambda q, r: (q, np.triu(r[..., ::-1]))),
    "a longer solution": ("lstsq", 2, with_a_null_vector),
    "a residual with no rows": ("lstsq", 3, lambda x, squares, *rest: (x, squares + 1, *rest)),
    "a solution with no rows": ("lstsq", 3, lambda x, *rest: (x + 1, *rest)),
}
ALLOWED = {
    "other phases": ("eigh", 1, lambda w, v: (w, v * 1j)),
    "other signs": ("svd", 0, lambda u, s, vh: (-u, s, -vh)),
    "another complement": ("svd", 1, lambda u, s, vh: (u[..., np.r_[:7, 29:6:-1]], s, vh)),
    "a negative diagonal": ("qr", 0, lambda q, r: (-q, -r)),
    "a negative R alone": ("qr", 2, lambda q, r: (q, -r)),
}


@pytest.mark.parametrize("title", WRONG | ALLOWED)
def test_only_what_is_not_unique_may_differ(title):
    assert bool(complaint(*(WRONG | ALLOWED)[title])) == (title in WRONG)
