"""The resampler's filter, and the kernel that interpolates between its samples.

The filter is a sinc under a Gaussian, so its response is a brick wall that an error function has
smoothed. Both fall below rounding so quickly that blocks change nothing: a result is the sum of all
samples times `impulse_response`, however it is computed.

Frequencies are fractions of the lower Nyquist frequency, and times are samples at the lower rate.
Both come as whole numbers of `unit`-ths, since the steep slope would magnify their rounding.
"""

import math

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from dynops.core.dtypes import Array, DType
from dynops.core.tables import table

# They give a gain of -0.006 dB at 0.91, and -128 dB at 1. Their products with integers are exact.
SMOOTHING = 1 / 64
CUTOFF = 1 - 3.5 * SMOOTHING
BANDWIDTH = 1.04  # beyond it, the gain is under 1e-17
REACH = {4: 144, 8: 232}  # by the dtype's size: the time at which the filter has died away

# Interpolation is by a Kaiser-Bessel kernel, as in a non-uniform FFT. It reads samples at so many
# times the lower rate, and the filter makes up for its droop.
OVERSAMPLING = 2.5
TAPS, DEGREE = {4: 8, 8: 16}, {4: 8, 8: 15}  # by the dtype's size


def impulse_response(times: Array, unit: int) -> Array:
    """The filter's weights at these times."""
    sine = np.sin(np.pi * (CUTOFF * abs(times) % (2 * unit) / unit))
    angles = np.pi * abs(times) / unit
    sinc = np.divide(sine, angles, out=np.full(times.shape, CUTOFF), where=times != 0)
    return np.asarray(sinc * np.exp(-((SMOOTHING / 2 * angles) ** 2)))


def gains(frequencies: Array, unit: int) -> Array:
    """The filter's response at these frequencies."""
    distances = (abs(frequencies) - CUTOFF * unit) / (SMOOTHING * unit)
    found, is_sloping = np.ones(distances.shape), distances > -6
    found[is_sloping] = [math.erfc(distance) / 2 for distance in distances[is_sloping].tolist()]
    return found


def _beta(taps: int) -> float:
    """The Kaiser-Bessel parameter whose response has died away where the band's image begins."""
    return math.pi * taps * (1 - 0.5 / OVERSAMPLING)


def _scaled_bessel(beta: float, squares: Array) -> Array:
    """I0(beta sqrt(1 - squares)) / exp(beta), with no rounding that the exponential magnifies."""
    root = np.sqrt(1 - squares)
    return np.asarray(
        np.i0(beta * root) / np.exp(beta * root) * np.exp(-beta * squares / (1 + root))
    )


def interpolation_gains(cycles: Array, real: DType) -> Array:
    """The interpolating kernel's response, at frequencies in cycles for each of its samples."""
    beta = _beta(taps := TAPS[real.itemsize])
    squares = (np.pi * taps * cycles) ** 2
    root = np.sqrt(beta**2 - squares)
    return np.asarray(taps / (2 * root) * np.exp(-squares / (beta + root)))


@table
def interpolation_weights(real: DType) -> Array:
    """Each tap's weight as a polynomial, with a row for each power from the highest down.

    The variable runs from -1 to 1 as the point moves between the two middle taps.
    """
    taps, degree = TAPS[real.itemsize], DEGREE[real.itemsize]
    places = np.cos(np.pi * (np.arange(8 * degree) + 0.5) / (8 * degree))
    weights = [
        _scaled_bessel(_beta(taps), ((2 * tap - taps + 1 - places) / taps) ** 2)
        for tap in range(taps)
    ]
    fits = (Chebyshev.fit(places, each, degree, (-1, 1)) for each in weights)
    # NumPy drops a highest coefficient that happens to round to 0.
    powers = (fit.convert(kind=Polynomial).coef[::-1] for fit in fits)
    return np.stack([np.pad(x, (degree + 1 - len(x), 0)) for x in powers], 1).astype(real)
