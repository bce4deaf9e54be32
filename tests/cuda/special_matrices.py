"""The linear algebra's rows of `test_special_values.py`."""

import numpy as np

from tests.cuda.special_values import Row, special_numbers, with_entry
from tests.support import random

MATRIX = (-2, -1)


def matrices(n, dtype):
    """Changes to one matrix that is Hermitian, positive definite and well conditioned."""
    noise = random((n, n), dtype) / (40 * n)
    a, numbers = (noise + noise.conj().T + np.eye(n) / 2).astype(dtype), special_numbers(dtype)
    cases = {"ordinary": a, "zeros": 0 * a}
    for name, value in numbers.items():
        cases[f"{name} on the diagonal"] = with_entry(a, (1, 1), value)
    for name in ("NaN", "inf", "subnormal"):
        cases[f"{name} below the diagonal"] = with_entry(a, (n - 1, 1), numbers[name])
    for name in ("largest", "subnormal"):
        cases[f"scaled to the {name}"] = a * numbers[name]
    cases["zero row"] = with_entry(a, n - 2, 0)
    cases["zero column"] = with_entry(a, (..., n - 2), 0)
    cases["equal rows"] = with_entry(a, n - 1, a[1])
    return cases


def rows(n, dtype):
    cases = matrices(n, dtype)
    a, b = np.stack([*cases.values()]), random((n, 2), dtype, 1) / 100
    unchecked, lower = {"check": False}, {"upper": False}

    def row(operator, inputs, attributes, pooled=(), ulps=8):
        return Row(operator, f"{n} {dtype}", [*cases], inputs, attributes, pooled, ulps)

    # Each pivot adds its own rounding to a determinant.
    yield from (row(name, (a,), {}, ulps=max(8, n)) for name in ("det", "logdet", "slogdet"))
    yield row("logdet_gradient", (a, np.ones(len(a), dtype)), {}, MATRIX)
    for operator, others, attributes in (
        ("inv", (), {}),
        ("cholesky", (), {}),
        ("solve", (b,), {}),
        ("solve_triangular", (b,), lower),
    ):
        yield row(operator, (a, *others), attributes | unchecked, MATRIX)
        for case, matrix in cases.items():  # one at a time, because the first failure raises
            inputs = (matrix[None], *others)
            yield Row(operator, f"{n} {dtype} checked, {case}", [case], inputs, attributes, MATRIX)


ROWS = [
    *rows(5, "float32"),
    *rows(5, "complex128"),
    *rows(70, "float32"),
]
