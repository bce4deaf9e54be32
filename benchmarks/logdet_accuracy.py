"""The error of dynops.slogdet and torch.slogdet, against LU in extended precision."""

from collections.abc import Callable

import numpy as np
import torch

import dynops
from benchmarks.figures import state
from benchmarks.trial import sized

SIZES = ((3, 400), (8, 400), (24, 200), (60, 60), (150, 24), (260, 12))  # n, and the batch
DTYPES = "float32", "float64", "complex64", "complex128"


def uniform(rng: np.random.Generator, n: int, batch: int, dtype: np.dtype) -> np.ndarray:
    real, imaginary = rng.uniform(-100, 100, (2, batch, n, n))
    return real + 1j * imaginary if dtype.kind == "c" else real


def ill_conditioned(rng: np.random.Generator, n: int, batch: int, dtype: np.dtype) -> np.ndarray:
    """The singular values span two thirds of the dtype's digits."""
    left, right = (np.linalg.qr(uniform(rng, n, batch, dtype)).Q for _ in range(2))
    return left * np.geomspace(1, float(np.finfo(dtype).eps) ** (2 / 3), n) @ right


def scaled_rows(rng: np.random.Generator, n: int, batch: int, dtype: np.dtype) -> np.ndarray:
    return uniform(rng, n, batch, dtype) * 10 ** rng.uniform(-12, 12, (batch, n, 1))


def scaled_columns(rng: np.random.Generator, n: int, batch: int, dtype: np.dtype) -> np.ndarray:
    return np.ascontiguousarray(scaled_rows(rng, n, batch, dtype).swapaxes(-1, -2))


def permutations(rng: np.random.Generator, n: int, batch: int, dtype: np.dtype) -> np.ndarray:
    return np.eye(n)[[rng.permutation(n) for _ in range(batch)]] * uniform(rng, n, batch, dtype)


KINDS: dict[str, Callable[..., np.ndarray]] = {
    "uniform": uniform,
    "ill-conditioned": ill_conditioned,
    "scaled rows": scaled_rows,
    "scaled columns": scaled_columns,
    "weighted permutations": permutations,
}


def exact_log(a: np.ndarray) -> np.ndarray:
    """log |det|, by textbook elimination in long double."""
    a = a.astype(np.result_type(a, np.longdouble))
    total, batch = np.zeros(len(a), np.longdouble), np.arange(len(a))
    while a.shape[-1]:
        row = (abs(a[..., 0]) / abs(a).max(axis=-1)).argmax(axis=-1)
        top, a[batch, row] = a[batch, row], a[:, 0]
        total += np.log(abs(top[:, 0]))
        a = a[:, 1:, 1:] - a[:, 1:, :1] / top[:, None, :1] * top[:, None, 1:]
    return total


def errors(kind: str, n: int, batch: int, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Ours and PyTorch's for each matrix, in units of the last place of the result."""
    a = KINDS[kind](np.random.default_rng(n), n, batch, np.dtype(dtype)).astype(dtype)
    exact = exact_log(a)
    ulp = np.spacing(abs(exact).astype(a.real.dtype))
    # One by one: MKL can hang on a batch once torch.set_num_threads has been called.
    theirs = np.array([torch.slogdet(matrix).logabsdet.item() for matrix in torch.from_numpy(a)])
    return abs(dynops.slogdet(a).logabsdet - exact) / ulp, abs(theirs - exact) / ulp


def worst_medians(kind: str, dtype: str) -> str:
    """Our median error and PyTorch's, each at its worst size."""
    sizes = sized(SIZES, [(3, 20)])
    medians = [np.median(errors(kind, n, batch, dtype), axis=1) for n, batch in sizes]
    ours, theirs = np.max(medians, axis=0)
    return f"{ours:.3g} ({theirs:.3g})"


def main() -> None:
    for kind in KINDS:
        for dtype in DTYPES:
            state("logdet_accuracy", kind.capitalize(), worst_medians(kind, dtype), case=dtype)


if __name__ == "__main__":
    main()
