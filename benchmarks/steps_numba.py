"""The whole steps in Numba, as scalar loops with an equal run of items for each thread.

Each kernel is a closure over its sizes and keeps its work arrays on the stack, so that LLVM can
unroll and vectorise the loops. Inputs come first among its arguments, and then the outputs.
"""

import math
from collections.abc import Callable

import numba
import numpy as np
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

import dynops
from benchmarks.peers import BUILDS
from benchmarks.rows import Task
from benchmarks.timing import Contender
from examples.gaussian_mixture import LEAST_EXPONENT, RIDGE

Kernel = Callable[..., None]
Matrix = np.ndarray

numba.config.CACHE_DIR = str(BUILDS / "numba")
numba.config.SLP_VECTORIZE = True  # it is off by default, and doubles the speed of unrolled loops
kernel = numba.njit(parallel=True, fastmath=True, error_model="numpy", cache=True)
inlined = numba.njit(inline="always")  # before LLVM optimises the loops for unknown sizes


@intrinsic(prefer_literal=True)
def local(_, like, rows, columns):
    """Make a matrix of constant shape on the stack, with the dtype of the array `like`."""
    shape, matrix = (rows.literal_value, columns.literal_value), types.Array(like.dtype, 2, "C")

    def generate(context, builder, *_):
        element = context.get_data_type(like.dtype)
        size, array = context.get_abi_sizeof(element), context.make_array(matrix)(context, builder)
        data = cgutils.alloca_once(builder, element, math.prod(shape))
        lengths, strides = (
            [context.get_constant(types.intp, each) for each in pair]
            for pair in (shape, (shape[1] * size, size))
        )
        return populate_array(array, data, lengths, strides, size, None)._getvalue()

    return matrix(like, rows, columns), generate


@inlined
def load(source: Matrix, out: Matrix) -> Matrix:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = source[i, j]
    return out


@inlined
def store(source: Matrix, out: Matrix) -> None:
    for i in range(source.shape[0]):
        for j in range(source.shape[1]):
            out[i, j] = source[i, j]


@inlined
def fill(out: Matrix, value: float) -> Matrix:
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = value
    return out


@inlined
def add_product(a: Matrix, b: Matrix, out: Matrix) -> None:
    for i in range(out.shape[0]):
        for k in range(b.shape[0]):
            for j in range(out.shape[1]):
                out[i, j] += a[i, k] * b[k, j]


@inlined
def cholesky(a: Matrix) -> None:
    """Replace the lower triangle by the factor, with the reciprocals of its diagonal."""
    for i in range(len(a)):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= a[i, k] * a[j, k].conjugate()
            a[i, j] = np.float32(1) / np.sqrt(rest.real) if i == j else rest * a[j, j].real


@inlined
def substitute(factor: Matrix, b: Matrix) -> None:
    """Replace b by the solution, for a factor as `cholesky` leaves it."""
    for i in range(b.shape[0]):
        for k in range(i):
            for j in range(b.shape[1]):
                b[i, j] -= factor[i, k] * b[k, j]
        for j in range(b.shape[1]):
            b[i, j] *= factor[i, i].real


def kalman_track(n: int, m: int, steps: int = 1) -> Kernel:
    @kernel
    def run(threads, xs, ps, zs, f_in, q_in, h_in, r_in, states, last_ps):
        for thread in prange(threads):
            f, f_t = load(f_in, local(xs, n, n)), load(f_in.T, local(xs, n, n))
            h, h_t = load(h_in, local(xs, m, n)), load(h_in.T, local(xs, n, m))
            q, r = load(q_in, local(xs, n, n)), load(r_in, local(xs, m, m))
            x, moved, innovation = local(xs, 1, n), local(xs, 1, n), local(xs, m, 1)
            p, fp, gain, s = local(xs, n, n), local(xs, n, n), local(xs, m, n), local(xs, m, m)
            for item in range(thread * len(xs) // threads, (thread + 1) * len(xs) // threads):
                load(xs[item : item + 1], x)
                load(ps[item], p)
                for step in range(item * steps, (item + 1) * steps):
                    add_product(x, f_t, fill(moved, 0))
                    add_product(f, p, fill(fp, 0))
                    add_product(fp, f_t, load(q, p))
                    for i in range(n):
                        for j in range(i):
                            p[j, i] = p[i, j]
                    add_product(h, p, fill(gain, 0))
                    add_product(gain, h_t, load(r, s))
                    for i in range(m):
                        innovation[i, 0] = zs[step, i]
                        for k in range(n):
                            innovation[i, 0] -= h[i, k] * moved[0, k]
                    cholesky(s)
                    substitute(s, gain)
                    substitute(s, innovation)
                    add_product(innovation.T, gain, load(moved, x))
                    for i in range(n):
                        states[step, i] = x[0, i]
                        for k in range(m):
                            for j in range(n):
                                p[i, j] -= gain[k, i] * gain[k, j]
                store(p, last_ps[item])

    def run_on_rows(threads, xs, ps, zs, f, q, h, r, states, last_ps):
        run(threads, xs, ps, zs.reshape(-1, m), f, q, h, r, states.reshape(-1, n), last_ps)

    return run_on_rows


kalman_step = kalman_track


def em_step(k: int, d: int, n: int) -> Kernel:
    """Make a kernel whose innermost loops run over the points."""

    @kernel
    def run(_, data, weights, means, covariances, likelihoods, new_weights, new_means, scatters):
        for item in prange(len(data)):
            real = data.dtype.type
            points, offsets = load(data[item].T, local(data, d, n)), local(data, d, n)
            factor, whitened, joint = local(data, d, d), local(data, d, n), local(data, k, n)
            for c in range(k):
                cholesky(load(covariances[item, c], factor))
                height = np.log(weights[item, c]) - real(d * math.log(2 * math.pi) / 2)
                for i in range(d):
                    height += np.log(factor[i, i])
                    for t in range(n):
                        whitened[i, t] = points[i, t] - means[item, c, i]
                substitute(factor, whitened)
                for t in range(n):
                    distance = real(0)
                    for i in range(d):
                        distance += whitened[i, t] * whitened[i, t]
                    joint[c, t] = height - real(0.5) * distance
            likelihood = real(0)
            for t in range(n):
                peak, total = joint[0, t], real(0)
                for c in range(1, k):
                    peak = max(peak, joint[c, t])
                for c in range(k):
                    joint[c, t] = np.exp(max(joint[c, t] - peak, real(LEAST_EXPONENT)))
                    total += joint[c, t]
                for c in range(k):
                    joint[c, t] /= total
                likelihood += peak + np.log(total)
            likelihoods[item] = likelihood
            for c in range(k):
                count = real(0)
                for t in range(n):
                    count += joint[c, t]
                new_weights[item, c] = count / real(n)
                for i in range(d):
                    mean = real(0)
                    for t in range(n):
                        mean += joint[c, t] * points[i, t]
                    new_means[item, c, i] = mean = mean / count
                    for t in range(n):
                        offsets[i, t] = points[i, t] - mean
                    for j in range(i + 1):
                        scatter = real(0)
                        for t in range(n):
                            scatter += joint[c, t] * offsets[i, t] * offsets[j, t]
                        scatters[item, c, i, j] = scatters[item, c, j, i] = scatter / count
                    scatters[item, c, i, i] += real(RIDGE)

    return run


def mvdr_weights(m: int) -> Kernel:
    @kernel
    def run(_, covariances, steering, weights):
        for item in prange(len(steering)):
            factor = load(covariances[item], local(steering, m, m))
            w = load(steering[item : item + 1].T, local(steering, m, 1))
            cholesky(factor)
            substitute(factor, w)
            power = np.float32(0)
            for i in range(m):
                power += w[i, 0].real * w[i, 0].real + w[i, 0].imag * w[i, 0].imag
            for i in range(m - 1, -1, -1):
                for k in range(i + 1, m):
                    w[i, 0] -= factor[k, i].conjugate() * w[k, 0]
                w[i, 0] *= factor[i, i].real
                weights[item, i] = w[i, 0] * (np.float32(1) / power)

    return run


def contender(task: Task) -> Contender:
    run, threads = globals()[task.name](*task.sizes), dynops.get_num_threads()
    numba.set_num_threads(threads)

    def call() -> tuple[np.ndarray, ...]:
        outputs = tuple(map(np.empty_like, task.expected))
        run(threads, *task.inputs, *outputs)
        return outputs

    return call
