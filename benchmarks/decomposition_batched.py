"""The jobs of `decomposition_jobs` on whole batches, where `xp` is NumPy or PyTorch.

Each is written twice. One way calls the library's `eigh`, `svd` and `solve`, which loop over
LAPACK. The other uses closed forms on arrays whose last axis is the batch, so that every
operation runs along contiguous memory. That is faster, though less accurate for hard matrices.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from types import ModuleType

import numpy as np
import torch

from examples.diffusion_tensors import ENTRIES

Array = np.ndarray | torch.Tensor
Entries = Sequence[Array]  # of symmetric matrices: xx, yy, zz, xy, xz and yz
Way = Callable[..., Array | tuple[Array, ...]]

PAIRS = (0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2)
NEWTON_STEPS = 3  # the fewest that pass the check


def ordinary_coefficients(xp: ModuleType, signals: Array, design: Array) -> Array:
    return xp.linalg.pinv(design) @ xp.log(signals).T


def weighted_terms(xp: ModuleType, signals: Array, design: Array) -> tuple[Array, Array]:
    """Give the squared weights and the normal equations' right sides, with the batch last."""
    logs = xp.log(signals).T
    squares = xp.exp((2 * design) @ (xp.linalg.pinv(design) @ logs))
    return squares, design.T @ (squares * logs)


def weighted_by_lapack(xp: ModuleType, signals: Array, design: Array) -> Array:
    """Solve the normal equations, all of whose matrices come from one product."""
    squares, sides = weighted_terms(xp, signals, design)
    matrices = squares.T @ (design[:, :, None] * design[:, None, :]).reshape(len(design), -1)
    return xp.linalg.solve(matrices.reshape(-1, 7, 7), sides.T[..., None])[..., 0].T


def weighted_by_elimination(xp: ModuleType, signals: Array, design: Array) -> Array:
    """Solve the normal equations by elimination, a row of the upper triangle at a time."""
    squares, x = weighted_terms(xp, signals, design)
    products = xp.concatenate([design[:, i:] * design[:, i, None] for i in range(7)], axis=1)
    packed, starts = products.T @ squares, np.cumsum([0, *range(7, 0, -1)])
    rows = [packed[starts[i] : starts[i + 1]] for i in range(7)]
    for i, row in enumerate(rows[:-1]):
        ratios = row[1:] / row[0]
        for j, ratio in enumerate(ratios, 1):
            rows[i + j] -= ratio * row[j:]
        x[i + 1 :] -= ratios * x[i]
    for i in reversed(range(7)):
        x[i] = (x[i] - dots(xp, rows[i][1:], x[i + 1 :])) / rows[i][0]
    return x


def fit_by_lapack(fit: Way, xp: ModuleType, signals: Array, design: Array) -> tuple[Array, Array]:
    values, vectors = xp.linalg.eigh(fit(xp, signals, design).T[:, ENTRIES])
    ratio = values.sum(1) ** 2 / (values * values).sum(1)
    return xp.sqrt(1.5 - ratio / 2), vectors[:, :, 2]


def normal_by_lapack(xp: ModuleType, neighbours: Array) -> Array:
    centred = neighbours - means(xp, neighbours)
    return xp.linalg.eigh(centred.swapaxes(1, 2) @ centred)[1][:, :, 0]


def kabsch_by_lapack(xp: ModuleType, p: Array, q: Array) -> tuple[Array, Array]:
    p_mean, q_mean = means(xp, p), means(xp, q)
    u, _, vh = xp.linalg.svd(q.swapaxes(1, 2) @ (p - p_mean))
    u[:, :, 2] *= xp.sign(xp.linalg.det(u @ vh))[:, None]
    rotation = u @ vh
    return rotation, (q_mean - p_mean @ rotation.swapaxes(1, 2))[:, 0]


def means(xp: ModuleType, points: Array) -> Array:
    """Average each set of points by one product, which is faster than `mean` over a short axis."""
    count, k, _ = points.shape
    weights = xp.asarray(np.tile(np.eye(3) / k, (k, 1)), dtype=points.dtype)
    return (points.reshape(count, -1) @ weights)[:, None]


def dots(xp: ModuleType, a: Array, b: Array) -> Array:
    """Sum products over the first axis, in the library's faster way."""
    return np.einsum("kv,kv->v", a, b) if xp is np else (a * b).sum(0)


@cache
def centring(k: int) -> np.ndarray:
    """Make the matrix that takes k points to each coordinate's k offsets and its mean."""
    rows = np.vstack([np.eye(k) - 1 / k, np.full(k, 1 / k)])
    return np.einsum("ij,cd->cijd", rows, np.eye(3)).reshape(-1, 3 * k).astype("float32")


def offsets_and_means(xp: ModuleType, points: Array) -> tuple[Array, Array]:
    """Centre the points and move the batch last, by one product."""
    count, k, _ = points.shape
    both = (xp.asarray(centring(k)) @ points.reshape(count, -1).T).reshape(3, k + 1, count)
    return both[:, :k], both[:, k]


def extreme_axis(xp: ModuleType, entries: Entries, sign: int) -> tuple[Array, Array, Array]:
    """Give the eigenvalues' mean, half their variance, and the vector of the largest or the least.

    The value is a root of the cubic, by the cosine formula. The vector is a column of the
    adjugate of the shifted matrix.
    """
    xx, yy, zz, xy, xz, yz = entries
    mean = (xx + yy + zz) / 3
    xx, yy, zz, xy2, xz2, yz2 = xx - mean, yy - mean, zz - mean, xy * xy, xz * xz, yz * yz
    spread = (xx * xx + yy * yy + zz * zz) / 6 + (xy2 + xz2 + yz2) / 3
    det = xx * (yy * zz - yz2) - yy * xz2 - zz * xy2 + 2 * xy * xz * yz
    radius = 2 * sign * xp.sqrt(spread)
    value = radius * xp.cos(xp.arccos(xp.clip(det / (radius * spread), -1, 1)) / 3)
    xx, yy, zz = xx - value, yy - value, zz - value
    a, b, c = yy * zz - yz2, xx * zz - xz2, xx * yy - xy2
    ab, ac, bc = xz * yz - xy * zz, xy * yz - xz * yy, xy * xz - xx * yz
    # The columns are parallel. Adding them with matching signs is faster than choosing the longest.
    one = xp.ones_like(a)
    second = xp.copysign(one, ab)
    third = xp.copysign(one, ac + second * bc)
    rows = (a, ab, ac), (ab, b, bc), (ac, bc, c)
    vector = xp.stack([x + second * y + third * z for x, y, z in rows])
    return mean, spread, (vector / xp.sqrt(dots(xp, vector, vector))).T


def fit_closed(fit: Way, xp: ModuleType, signals: Array, design: Array) -> tuple[Array, Array]:
    mean, spread, direction = extreme_axis(xp, fit(xp, signals, design)[:6], 1)
    return xp.sqrt(3 * spread / (mean * mean + 2 * spread)), direction


def normal_closed(xp: ModuleType, neighbours: Array) -> Array:
    offsets, _ = offsets_and_means(xp, neighbours)
    return extreme_axis(xp, [dots(xp, offsets[i], offsets[j]) for i, j in PAIRS], -1)[2]


def kabsch_closed(xp: ModuleType, p: Array, q: Array) -> tuple[Array, Array]:
    """Align by Markley's formula, which needs only the largest root of a quartic."""

    def cofactor(i: int, j: int) -> Array:
        return b[i - 2, j - 2] * b[i - 1, j - 1] - b[i - 2, j - 1] * b[i - 1, j - 2]

    def product(left: Array, right: Array) -> Array:
        if xp is np:
            return np.einsum("ikv,jkv->ijv", left, right)
        return xp.stack([(row * right).sum(1) for row in left])

    (p, p_mean), (q, q_mean) = offsets_and_means(xp, p), offsets_and_means(xp, q)
    b = product(q, p)
    cofactors = xp.stack([cofactor(i, j) for i in range(3) for j in range(3)])
    det, flat = dots(xp, b[0], cofactors[:3]), b.reshape(9, -1)
    size, minors = dots(xp, flat, flat), dots(xp, cofactors, cofactors)
    root = xp.sqrt(size + 2 * math.sqrt(3) * xp.sqrt(minors))  # an upper bound
    for _ in range(NEWTON_STEPS):
        kappa = (root * root - size) / 2
        zeta = kappa * root - det
        root = root - (kappa * kappa - 2 * root * det - minors) / (2 * zeta)
    kappa = (root * root - size) / 2
    cubed = product(product(b, b), b.swapaxes(0, 1))
    rotation = ((kappa + size) * b + root * cofactors.reshape(b.shape) - cubed) / (
        kappa * root - det
    )
    return xp.moveaxis(rotation, 2, 0), (q_mean - (rotation * p_mean).sum(1)).T


BY_LAPACK: dict[str, Way] = {
    "ordinary_fit": partial(fit_by_lapack, ordinary_coefficients),
    "weighted_fit": partial(fit_by_lapack, weighted_by_lapack),
    "normal": normal_by_lapack,
    "kabsch": kabsch_by_lapack,
}
BY_CLOSED_FORMS: dict[str, Way] = {
    "ordinary_fit": partial(fit_closed, ordinary_coefficients),
    "weighted_fit": partial(fit_closed, weighted_by_elimination),
    "normal": normal_closed,
    "kabsch": kabsch_closed,
}
