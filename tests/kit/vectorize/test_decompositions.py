"""`verify` on functions that call `np.linalg`'s decompositions, whose results are not unique."""

import numpy as np
import pytest

import dynops
from dynops import Spec
from dynops.core.operator import Case
from dynops.kit.verify.accuracy import ambiguous
from dynops.kit.verify.calls import call_of, random_inputs
from dynops.kit.verify.verifier import Verifier
from dynops.runtime.registry import find_operator

slow = pytest.mark.slow


@dynops.vectorize(signature="(3,3)->(3,3)")
def eigenvectors(a):
    return np.linalg.eigh(a, UPLO="U").eigenvectors


@dynops.vectorize(signature="(3)->(2)")
def from_scalars(x):
    corner = total = x.sum()
    total += 1
    matrix = np.stack([np.stack([x[0], corner]), np.stack([corner, total * x[2]])])
    return np.linalg.eigh(matrix)[1][:, 0]


@dynops.vectorize(signature="(4,2)->(4,4),(4,4),(4,4)")
def bases(a):
    u = np.linalg.svd(a).U
    return u, u[:, 2:] @ u[:, 2:].T, np.linalg.qr(a, "complete").Q


@dynops.vectorize(signature="(3,2),(3)->(2),(1),(),(2)")
def fit(a, b):
    return np.linalg.lstsq(a, b, rcond=1e-5)


def ambiguous_in(function, a):
    operator = find_operator(function)
    return ambiguous(operator, call_of(operator, Case((Spec(a.shape, a.dtype),))), {"a": a})


def test_only_the_vectors_of_repeated_values_or_tied_entries_are_ambiguous():
    a = np.array([np.diag([1.0, 2, 3]), np.diag([1, 1, 3]), [[0, 0, 0], [0, 5, 1], [0, 1, 5]]])
    (found,) = ambiguous_in(eigenvectors, a)
    assert found.any(-2).tolist() == [[0, 0, 0], [1, 1, 0], [0, 1, 1]]


def test_the_vectors_that_complete_a_basis_are_ambiguous_but_their_span_is_not():
    u, span, q = ambiguous_in(bases, np.array([[5.0, 1], [2, -7], [3, 1], [-1, 2]]))
    assert u.any(0).tolist() == q.any(0).tolist() == [0, 0, 1, 1]
    assert not span.any()


@slow
@pytest.mark.parametrize("function", [eigenvectors, from_scalars, bases, fit])
def test_a_right_function_passes_and_a_wrong_sign_fails(function):
    class Negating(Verifier):
        def results(self, case, inputs):
            first, *others = super().results(case, inputs)
            return -first, *others

    operator = find_operator(function)
    case, name = operator.samples.cases[0], operator.prototype.inputs[0].name
    assert Verifier(operator).check(case) is None
    for pattern in ("ties", "zeros"):
        assert Verifier(operator).check(Case(case.inputs, patterns={name: pattern})) is None
    assert Negating(operator).inaccuracy(case, random_inputs(operator, case, 0))
