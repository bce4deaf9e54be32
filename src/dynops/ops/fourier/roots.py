"""Roots of unity and the tables made from them. All are computed in float64 and rounded once."""

import math

import numpy as np

import dynops
from dynops.core.dtypes import Array, DType, complex_dtype
from dynops.core.tables import table
from dynops.ops.fourier.radices import MAX_LENGTH, prime_factors

LEAST_COMPILED = 1 << 13


def unit_roots(k: Array, n: int) -> Array:
    """exp(-2 pi i k / n), with the angle reduced to the first octant in exact integers.

    So no error grows with the angle, symmetric roots agree to the bit, and 1 and -i are exact.
    """
    octant, rest = np.divmod(8 * (k % n), n)
    angle = np.where(octant % 2, n - rest, rest) / n * (np.pi / 4)
    near = np.cos(angle)
    far = np.where((rest == 0) & (octant % 2 == 1), near, np.sin(angle))  # equal on a diagonal
    steep = (octant + 1) & 2
    cosine, sine = np.where(steep, far, near), np.where(steep, near, far)
    roots = np.empty(np.shape(k), np.complex128)
    roots.real = np.where((octant + 2) & 4, -cosine, cosine)
    roots.imag = np.where(octant & 4, sine, -sine)
    return roots


@table
def twiddles(rows: int, columns: int, real: DType, first_column: int = 0) -> Array:
    """The twiddles exp(-2 pi i row column / n) of one Cooley-Tukey step, n = rows * columns."""
    exponents = np.outer(np.arange(rows), np.arange(first_column, columns))
    return unit_roots(exponents, rows * columns).astype(complex_dtype(real))


@table
def real_twiddles(n: int, real: DType) -> Array:
    """The twiddles of the real FFT's pre- and post-processing, for bins 0 to n / 4."""
    return unit_roots(np.arange(n // 4 + 1), n).astype(complex_dtype(real))


@table
def twist(n: int, real: DType) -> Array:
    """The right-angle transform's weights exp(pi i j / 2n), which turn from 1 towards i."""
    return unit_roots(-np.arange(n), 4 * n).astype(complex_dtype(real))


def _chirp(n: int) -> Array:
    """The chirp in float64. Each root is a coarse one turned by a small angle, which is quick."""
    step = math.isqrt(n) // 8 + 1
    coarse, fine = np.divmod(np.arange(n // 2 + 1, dtype=np.int64) ** 2 % (2 * n), step)
    roots = unit_roots(np.arange(0, 2 * n, step), 2 * n)[coarse]
    roots += roots * np.expm1(-1j * np.pi / n * np.arange(step))[fine]
    return np.concatenate([roots, (-1) ** n * roots[(n - 1) // 2 : 0 : -1]])


@table
def chirp(n: int, length: int, real: DType) -> Array:
    """Bluestein's c[j] = exp(-pi i j^2 / n), then zeros: X = c * convolve(x * c, conj(c))."""
    return np.pad(_chirp(n).astype(complex_dtype(real)), (0, length - n))


@table
def chirp_spectrum(n: int, kept: int, length: int, real: DType) -> Array:
    """The conjugated, scaled spectrum of conj(c), laid out for lags -(n - 1) to kept - 1."""
    taps, c = np.zeros(length, np.complex128), _chirp(n).conj()
    taps[:kept], taps[length - n + 1 :] = c[:kept], c[:0:-1]
    return np.conj(plain_fft(taps) * (1 / length), dtype=complex_dtype(real))


def plain_fft(x: Array) -> Array:
    """The FFT of a table in float64, of a smooth length. A short one is not worth a compile."""
    in_numpy = [*prime_factors(x.size)]  # the radices of the passes that are left to do
    done = x.reshape(1, -1)  # each column is the spectrum of one decimated sequence
    if x.size >= LEAST_COMPILED:
        # Bluestein's table may be twice as long as the longest transform.
        in_numpy = in_numpy[: (x.size - 1) // MAX_LENGTH]
        rows_of_samples = x.reshape(-1, math.prod(in_numpy)).T
        done = dynops.plan("fft", rows_of_samples, device="cpu").run(rows_of_samples).T
    for radix in in_numpy:
        rows, legs = len(done), np.arange(radix)
        rotation = unit_roots(np.outer(np.arange(rows), legs), rows * radix)
        rotated = done.reshape(rows, radix, -1) * rotation[..., None]
        butterfly = unit_roots(np.outer(legs, legs), radix)
        done = np.einsum("kj,rjc->krc", butterfly, rotated).reshape(rows * radix, -1)
    return done.ravel()
