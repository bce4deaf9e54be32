"""The relative RMS error of dynops.matmul and torch.matmul against extended precision."""

import numpy as np
import torch

import dynops
from benchmarks.figures import state
from benchmarks.trial import sized

DTYPES = ("float16", "bfloat16", "float32", "float64")
SHAPES = [(32, 32, 32), (64, 64, 256), (1, 300, 4096), (50, 70, 1000), (16, 16, 65536)]
SHAPES = sized(SHAPES, SHAPES[:1])


def errors(shape: tuple[int, int, int], dtype: str, positive: bool) -> tuple[float, float]:
    """Ours and PyTorch's, on uniform numbers in [0, 1) or in [-1, 1)."""
    (m, n, k), rng = shape, np.random.default_rng(0)
    a, b = (
        torch.from_numpy(rng.uniform(positive - 1, 1, sides)).to(getattr(torch, dtype))
        for sides in ((m, k), (k, n))
    )
    exact = a.double().numpy().astype(np.longdouble) @ b.double().numpy().astype(np.longdouble)

    def error(result: torch.Tensor) -> float:
        return float(np.sqrt(((result.double().numpy() - exact) ** 2).sum() / (exact**2).sum()))

    return error(dynops.matmul(a, b)), error(a @ b)


def main() -> None:
    for dtype in DTYPES:
        found = [errors(shape, dtype, positive) for shape in SHAPES for positive in (False, True)]
        ours, theirs = np.max(found, axis=0) / torch.finfo(getattr(torch, dtype)).eps
        state("accuracy", f"`matmul`, {dtype}", f"{ours:.2g} ({theirs:.2g})")


if __name__ == "__main__":
    main()
