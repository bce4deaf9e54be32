"""The decompositions in Eigen, JAX, PyTorch, NumPy and SciPy.

Each gives its results in dynops' order. A result that a method does not find is an empty array.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from benchmarks.eigen import UNROLLING_LIMIT, on_eigen
from benchmarks.peers import jax_for_peers, optional
from benchmarks.rows import Arrays, Peers, Task
from benchmarks.timing import Contender

LONGEST_FIXED_SIDE = 16  # of Eigen's matrices
LONGEST_INLINED_SIDE = 8
LEAST_DIVIDED_SIDE = 16  # below this, BDCSVD only calls JacobiSVD
EXACT_MATH = "-fno-fast-math", "-fno-math-errno"  # with -ffast-math, BDCSVD gives NaN
SCALARS = {"f": "float", "d": "double", "F": "std::complex<float>", "D": "std::complex<double>"}


def eigen(method: str, task: Task) -> Contender:
    """Call a method of `decomposition_eigen.cpp`. BDCSVD allocates its memory at any size."""
    is_divided = method.endswith("divided")
    is_fixed = max(task.sizes) <= LONGEST_FIXED_SIDE and not is_divided
    rows, columns = task.sizes if is_fixed else ("Dynamic", "Dynamic")
    scalar = SCALARS[task.inputs[0].dtype.char]
    macros = {"METHOD": method, "SCALAR": scalar, "ROWS": rows, "COLUMNS": columns}
    if max(task.sizes) <= LONGEST_INLINED_SIDE:
        macros |= {"INLINED": 1, "EIGEN_UNROLLING_LIMIT": UNROLLING_LIMIT}
    if method == "lstsq_orthogonal":
        task = task._replace(expected=[*task.expected[:3], np.empty(0)])
    flags = EXACT_MATH if is_divided else ()
    if "complex" in scalar:
        flags += ("-Wno-psabi",)  # or GCC prints pages of notes on an old change
    return on_eigen("decomposition_eigen.cpp", macros, task, task.sizes, flags)


def eigen_methods(name: str, n: int) -> dict[str, str]:
    """Name the methods that may be Eigen's fastest for matrices of n columns."""
    if name not in ("svd", "lstsq"):
        is_direct = (name, n) == ("eigh", 3)
        return {"Eigen": name} | ({"Eigen, computeDirect": "eigh_direct"} if is_direct else {})
    methods = {}
    if n <= LONGEST_FIXED_SIDE:
        methods["Eigen, JacobiSVD"] = f"{name}_jacobi"
    if n >= LEAST_DIVIDED_SIDE:
        methods["Eigen, BDCSVD"] = f"{name}_divided"
    if name == "lstsq":
        methods["Eigen, COD"] = "lstsq_orthogonal"
    return methods


def lstsq_in_numpy(a: np.ndarray, b: np.ndarray) -> Arrays:
    """Solve a batch of full rank by QR, since NumPy's own `lstsq` takes only one matrix."""
    if a.ndim == 2:
        return np.linalg.lstsq(a, b, rcond=None)
    m, n = a.shape[1:]
    triangle = np.linalg.qr(np.concatenate([a, b], axis=2), mode="r")
    r, projected, rest = triangle[:, :n, :n], triangle[:, :n, n:], triangle[:, n:, n:]
    values = np.linalg.svd(r, compute_uv=False)
    rank = (values > m * np.finfo(a.dtype).eps * values[:, :1]).sum(axis=1)
    return np.linalg.solve(r, projected), (abs(rest) ** 2).sum(axis=1), rank, values


def numpy_function(name: str) -> Callable[..., object]:
    if name == "expm":
        return optional("scipy.linalg").expm
    return lstsq_in_numpy if name == "lstsq" else getattr(np.linalg, name)


def numpy(task: Task) -> Contender:
    return partial(numpy_function(task.name), *task.inputs)


def pytorch(task: Task, **options: str) -> Contender:
    function = getattr(torch.linalg, "matrix_exp" if task.name == "expm" else task.name)
    return partial(function, *map(torch.from_numpy, task.inputs), **options)


def jax(task: Task) -> Contender:
    jax = jax_for_peers()
    linalg = optional("jax.scipy.linalg") if task.name == "expm" else jax.numpy.linalg
    options = {"symmetrize_input": False} if task.name == "eigh" else {}
    if task.name == "expm":  # under vmap, every matrix pays for all the squarings allowed
        options = {"max_squarings": 4}
    function = jax.jit(jax.vmap(partial(getattr(linalg, task.name), **options)))
    inputs = [*map(jax.numpy.asarray, task.inputs)]
    return lambda: jax.block_until_ready(function(*inputs))


def peers_for(task: Task, words: set[str]) -> Peers:
    """Find the installed peers that can do a task, among those that the words name."""
    peers: Peers = {}
    if "eigen" in words:
        methods = eigen_methods(task.name, task.sizes[1])
        peers |= {name: partial(eigen, method) for name, method in methods.items()}
    if "jax" in words and optional("jax"):
        peers["JAX"] = jax
    if "pytorch" in words and task.name == "lstsq":
        peers |= {f"PyTorch, {each}": partial(pytorch, driver=each) for each in ("gelsd", "gelsy")}
    elif "pytorch" in words:
        peers["PyTorch"] = pytorch
    if "numpy" in words and task.name != "expm":
        peers["NumPy"] = numpy
    elif words & {"numpy", "scipy"} and task.name == "expm" and optional("scipy"):
        peers["SciPy"] = numpy
    return peers
