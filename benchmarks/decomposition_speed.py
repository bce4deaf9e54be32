"""eigh, svd, qr, lstsq and expm against Eigen, JAX, PyTorch, NumPy and SciPy.

`python -m benchmarks.decomposition_speed` times every row. Words choose the rows that have them
all, as in `svd 8 float32` or `lone`. Peers' names among the words, such as `eigen`, leave out the
other peers, and the figures are then printed but not kept.
"""

import math
from functools import partial

import numpy as np
import torch

import dynops
from benchmarks.decomposition_peers import numpy_function, peers_for
from benchmarks.figures import OURS
from benchmarks.rows import Arrays, Row, Seconds, Task, as_arrays, assert_close, race_on, run
from benchmarks.timing import Contender
from benchmarks.trial import sized

PEER_WORDS = {"eigen", "jax", "pytorch", "numpy", "scipy"}

# The lead that we aim for, up to each longer side.
TARGETS = {
    "eigh": {8: 6, 32: 2, 64: 1},
    "svd": {4: 12, 8: 6, 32: 2, 64: 1},
    **{name: {16: 4, 32: 2, 64: 1} for name in ("qr", "lstsq", "expm")},
}
COUNTS = {3: 100_000, 4: 50_000, 8: 10_000, 16: 2048, 32: 512, 64: 128}  # for each longer side
SQUARES = [(n, n) for n in COUNTS]
SHAPES = {
    "eigh": SQUARES,
    "svd": SQUARES,
    "qr": SQUARES[1:],
    "lstsq": [(8, 3), (16, 8), (16, 16), (32, 16), (64, 32)],
    "expm": SQUARES[1:],
}
IN_OTHER_DTYPES = [
    ("eigh", (3, 3), "float64"),
    ("eigh", (32, 32), "float64"),
    ("svd", (3, 3), "float64"),
    ("qr", (8, 8), "float64"),
    ("lstsq", (8, 3), "float64"),
    ("expm", (8, 8), "float64"),
    ("eigh", (8, 8), "complex64"),
    ("svd", (4, 4), "complex64"),
]
LONE = [(name, (n, n)) for name in SHAPES for n in (3, 16, 64)]
LONE += [("qr", (4096, 64)), ("lstsq", (4096, 64))]


def adjoint(a: np.ndarray) -> np.ndarray:
    return a.conj().swapaxes(-2, -1)


def draw(name: str, shape: tuple[int, ...], dtype: str) -> Arrays:
    """Draw Gaussian matrices whose singular values are about 1."""
    rng, (m, n) = np.random.default_rng(0), shape[-2:]
    real, imaginary = rng.standard_normal((2, *shape)) / math.sqrt(m)
    a = real + 1j * imaginary if np.dtype(dtype).kind == "c" else real
    if name == "eigh":
        a = (a + adjoint(a)) / 2
    if name != "lstsq":
        return [a.astype(dtype)]
    # The diagonal keeps the matrices far from a short rank, so all peers find the same solution.
    a, b = a + 3 * np.eye(m, n), rng.standard_normal((*shape[:-1], 1))
    return a.astype(dtype), b.astype(dtype)


def task_of(name: str, shape: tuple[int, ...], dtype: str) -> Task:
    """Draw the data, and find the right results by LAPACK or PyTorch in double precision."""
    inputs = draw(name, shape, dtype)
    wide = [x.astype(np.promote_types(dtype, "float64")) for x in inputs]
    if name == "expm":
        results = torch.linalg.matrix_exp(torch.from_numpy(wide[0]))
    else:
        results = numpy_function(name)(*wide)
    dtypes = {"c": dtype, "f": np.finfo(dtype).dtype, "i": "int64"}
    expected = [x.astype(dtypes[x.dtype.kind], order="C") for x in as_arrays(results)]
    return Task(name, shape[-2:], inputs, expected)


def check(who: str, task: Task, results: Arrays) -> None:
    """Judge factors by their product and by orthogonality, since signs and bases are free."""
    close, a = partial(assert_close, who), task.inputs[0]
    bases = []
    if task.name == "eigh":
        values, vectors = results
        close(values, task.expected[0])
        close(vectors * values[..., None, :] @ adjoint(vectors), a)
        bases = [vectors]
    elif task.name == "svd":
        u, values, vh = results
        close(values, task.expected[1])
        close(u * values[..., None, :] @ vh, a)
        bases = [u, vh]
    elif task.name == "qr":
        q, r = results
        assert not np.tril(r, -1).any(), who
        close(q @ r, a)
        bases = [q]
    elif task.name == "lstsq":
        (x, residuals, rank, values), b = results, task.inputs[1]
        close(x, task.expected[0])
        assert (rank == task.expected[2]).all(), who
        if residuals.size or who == OURS:
            close(residuals, (abs(b - a @ x) ** 2).sum(axis=-2), scale=1)
        if values.size or who == OURS:
            close(values, task.expected[3])
    else:
        close(*results, *task.expected)
    for basis in bases:
        gram = adjoint(basis) @ basis
        close(gram, np.broadcast_to(np.eye(gram.shape[-1], dtype=a.dtype), gram.shape))


def ours(task: Task) -> Contender:
    return partial(getattr(dynops, task.name), *task.inputs)


def measure_batch(name: str, shape: tuple[int, ...], dtype: str, words: set[str]) -> Seconds:
    peers = peers_for(task := task_of(name, shape, dtype), words)
    return race_on(task, {OURS: ours} | peers, check, sliced=peers)


def measure_lone(name: str, shape: tuple[int, int], words: set[str]) -> Seconds:
    peers = peers_for(task := task_of(name, shape, "float64"), words & {"numpy", "scipy"})
    return race_on(task, {OURS: ours} | peers, check)


def batch_row(name: str, shape: tuple[int, int], dtype: str) -> Row:
    (m, n), count = shape, sized(COUNTS[max(shape)], 40)
    table = "decompositions" if dtype == "float32" else "decompositions_wider"
    target = next(lead for side, lead in TARGETS[name].items() if max(shape) <= side)
    measure = partial(measure_batch, name, (count, m, n), dtype)
    return Row(table, f"`{name}`", f"{count:,} of {m} x {n}, {dtype}", target, measure)


def lone_row(name: str, shape: tuple[int, int]) -> Row:
    case = f"lone {shape[0]} x {shape[1]}"
    return Row("lone_matrix", f"`{name}`", case, None, partial(measure_lone, name, shape))


ROWS = [
    *(
        batch_row(name, shape, "float32")
        for name, shapes in SHAPES.items()
        for shape in sized(shapes, shapes[:1])
    ),
    *(batch_row(*each) for each in sized(IN_OTHER_DTYPES, [])),
    *(lone_row(*each) for each in sized(LONE, LONE[:1])),
]

if __name__ == "__main__":
    run(ROWS, PEER_WORDS)
