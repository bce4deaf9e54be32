"""The linear algebra's rows of `test_special_values.py`."""

import numpy as np

from tests.cuda.special_values import Row, special_numbers, with_entry
from tests.support import THOROUGH, random

MATRIX = (-2, -1)


def matrices(n, dtype, phase=1):
    """Changes to a well-conditioned matrix that is positive definite, apart from its phase."""
    noise, numbers = random((n, n), dtype) / (40 * n), special_numbers(dtype)
    a = (phase * (noise + noise.conj().T + np.eye(n) / 2)).astype(dtype)
    cases = {"ordinary": a, "zeros": 0 * a}
    for name, value in numbers.items():
        cases[f"{name} on the diagonal"] = with_entry(a, (1, 1), value)
    for name in ("NaN", "inf", "largest", "subnormal"):
        cases[f"{name} below the diagonal"] = with_entry(a, (n - 1, 1), numbers[name])
        cases[f"{name} above the diagonal"] = with_entry(a, (1, n - 1), numbers[name])
        cases[f"{name} in an upper triangle"] = with_entry(np.triu(a), (1, n - 1), numbers[name])
        cases[f"{name} in a lower triangle"] = with_entry(np.tril(a), (n - 1, 1), numbers[name])
    for name in ("largest", "subnormal"):
        cases[f"scaled to the {name}"] = a * numbers[name]
    cases["zero row"] = with_entry(a, n - 2, 0)
    cases["zero column"] = with_entry(a, (..., n - 2), 0)
    cases["equal rows"] = with_entry(a, n - 1, a[1])
    cases["zero row and NaN"] = with_entry(cases["zero row"], (1, 0), np.nan)
    cases["zero row and inf"] = with_entry(cases["zero row"], (1, 0), np.inf)
    return cases


def rows(n, dtype):
    cases = matrices(n, dtype)
    a, b = np.stack([*cases.values()]), random((n, 2), dtype, 1) / 100
    unchecked, lower = {"check": False}, {"upper": False}

    def row(operator, inputs, attributes, pooled=(), ulps=8):
        return Row(operator, f"{n} {dtype}", [*cases], inputs, attributes, pooled, ulps)

    # Each pivot adds its own rounding to a determinant. That would be all of a Hermitian matrix's
    # imaginary part, whose sign an overflow shows.
    turned = np.stack([*matrices(n, dtype, np.exp(1j / n) if "complex" in dtype else 1).values()])
    yield from (row(name, (turned,), {}, ulps=max(8, n)) for name in ("det", "logdet", "slogdet"))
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


def decompositions(n, dtype):
    cases = matrices(n, dtype)
    a, b = np.stack([*cases.values()]), random((n, 1), dtype, 1)
    calls = [(name, (a,), {"check": False}) for name in ("eigh", "eigvalsh", "svd", "svdvals")]
    for name, inputs, attributes in (*calls, ("qr", (a,), {}), ("expm", (a,), {})):
        yield Row(name, f"{n} {dtype}", [*cases], inputs, attributes, (-1,))
    yield Row("lstsq", f"{n} {dtype}", [*cases], (a, b), {})


ROWS = [
    *decompositions(3, "float32"),
    *rows(5, "float32"),
    *rows(5, "complex128"),
    *rows(70, "float32"),
    *(rows(33, "complex128") if THOROUGH else ()),
]
