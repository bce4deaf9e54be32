import pickle

import pytest

import dynops
from tests.support import assert_same_bits, random


def test_a_packed_matrix_is_a_copy_that_keeps_its_dtype_and_pickles():
    a, b = random((3, 300)), random((300, 50), "float16")
    expected, packed = dynops.matmul(a, b), dynops.pack(b)
    b[...] = 0
    assert (packed.shape, packed.dtype) == (b.shape, b.dtype)
    assert packed.nbytes < 1.3 * b.nbytes
    assert_same_bits(dynops.matmul(a, pickle.loads(pickle.dumps(packed))), expected)
    plan = dynops.plan("matmul", a, packed)
    assert_same_bits(plan.run(a, packed), expected)
    for wrong_plan, operand in [(plan, b), (dynops.plan("matmul", a, b), packed)]:
        with pytest.raises(ValueError, match="the plan was made for"):
            wrong_plan.run(a, operand)


@pytest.mark.parametrize(
    ("misuse", "words"),
    [
        (lambda m, p: dynops.matmul(p, m), "a is packed"),
        (lambda m, p: dynops.stft(p, 2), "x is packed"),
        (lambda m, p: dynops.pack(p), "b is packed"),
        (lambda m, p: dynops.matmul(m, p, transpose_b=True), "transpose=True"),
        (lambda m, p: dynops.matmul(m.astype("float64"), p), "packed as float32"),
        (lambda m, p: dynops.matmul(m, m, out=p), "out"),
        (lambda m, p: dynops.matmul(m, m, out=m), "out overlaps a"),
        (lambda m, p: dynops.pack(m[0]), "must be 2-D"),
        (lambda m, p: dynops.pack(None), "b is required"),
    ],
)
def test_misuse(misuse, words):
    matrix = random((4, 4))
    with pytest.raises(dynops.Error, match=words):
        misuse(matrix, dynops.pack(matrix))
