"""Windows by name, with SciPy's names. They are periodic, unless the name ends in "_symmetric".

A name's parameters follow it, after spaces: `("kaiser", 8)` becomes "kaiser 8.0".
"""

from collections.abc import Callable, Mapping
from numbers import Real

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.tables import table
from dynops.ops.fourier.roots import unit_roots

Periodic = Callable[[int], Array]


def _cosine_sum(*coefficients: float) -> Periodic:
    """A generalised cosine window, whose terms alternate in sign."""

    def window(n: int) -> Array:
        terms = (
            (-1) ** order * weight * unit_roots(order * np.arange(n), n).real
            for order, weight in enumerate(coefficients)
        )
        return np.asarray(sum(terms))

    return window


def _distance(n: int, half_width: float) -> Array:
    """The distance of each sample from the window's peak, in half-widths."""
    return np.asarray(np.abs(np.arange(n) - n / 2) / half_width)


def _bohman(n: int) -> Array:
    d = _distance(n, n / 2)
    return np.where(d < 1, (1 - d) * np.cos(np.pi * d) + np.sin(np.pi * d) / np.pi, 0)


def _parzen(n: int) -> Array:
    d = _distance(n, (n + 1) / 2)
    return np.asarray(np.where(d <= 0.5, 1 - 6 * d**2 * (1 - d), 2 * (1 - d) ** 3))


def _kaiser(beta: float) -> Periodic:
    return lambda n: np.i0(beta * np.sqrt(1 - _distance(n, n / 2) ** 2)) / np.i0(beta)


def _gaussian(deviation: float) -> Periodic:
    return lambda n: np.exp(-0.5 * _distance(n, deviation) ** 2)


def _tukey(tapered: float) -> Periodic:
    def window(n: int) -> Array:
        edge = np.minimum((1 - _distance(n, n / 2)) / min(tapered, 1), 1)
        return np.asarray(np.sin(np.pi / 2 * edge) ** 2)

    return window if tapered > 0 else np.ones


def _sine_to(power: float) -> Periodic:
    return lambda n: np.sin(np.pi / 2 * (1 - _distance(n, n / 2))) ** power


WINDOWS: dict[str, Periodic] = {
    "hann": _cosine_sum(0.5, 0.5),
    "hamming": _cosine_sum(0.54, 0.46),
    "blackman": _cosine_sum(0.42, 0.5, 0.08),
    "blackmanharris": _cosine_sum(0.35875, 0.48829, 0.14128, 0.01168),
    "nuttall": _cosine_sum(0.3635819, 0.4891775, 0.1365995, 0.0106411),
    "flattop": _cosine_sum(0.21557895, 0.41663158, 0.277263158, 0.083578947, 0.006947368),
    "bartlett": lambda n: 1 - _distance(n, n / 2),
    "triang": lambda n: 1 - _distance(n, (n + 2 - n % 2) / 2),
    "cosine": lambda n: np.cos(np.pi / 2 * _distance(n, (n + 1) / 2)),
    "bohman": _bohman,
    "parzen": _parzen,
    "povey": _sine_to(1.7),
    "sine": _sine_to(1),
    "boxcar": np.ones,
    "rectangular": np.ones,
    "ones": np.ones,
}
FAMILIES: dict[str, Callable[..., Periodic]] = {
    "kaiser": _kaiser,
    "gaussian": _gaussian,
    "tukey": _tukey,
    "general_hamming": lambda alpha: _cosine_sum(alpha, 1 - alpha),
    "general_cosine": _cosine_sum,
}
LIMITS = {"kaiser": (0, 700), "gaussian": (1e-100, 1e100)}  # of a parameter


def _parsed(name: str) -> tuple[Periodic, bool]:
    """The periodic window that a name stands for, and whether the symmetric form is meant.

    A name may end in "_window", as PyTorch's functions do.
    """
    head, *words = name.split(" ")
    stem = head.removesuffix("_symmetric").removesuffix("_periodic").removesuffix("_window")
    if stem in WINDOWS and not words:
        return WINDOWS[stem], head.endswith("_symmetric")
    if stem not in FAMILIES:
        raise ValueError(
            f"must be {', '.join(map(repr, WINDOWS))}; or a tuple such as ('kaiser', 8), "
            f"with one of {', '.join(map(repr, FAMILIES))}. A name may end in '_symmetric'."
        )
    low, high = LIMITS.get(stem, (-1e100, 1e100))
    numbers = [*map(float, words)]
    if not numbers or (len(numbers) > 1 and stem != "general_cosine"):
        raise ValueError(f"needs one number, as in ({head!r}, 0.5).")
    if not all(low <= number <= high for number in numbers):
        raise ValueError(f"needs a number from {low:g} to {high:g}.")
    return FAMILIES[stem](*numbers), head.endswith("_symmetric")


def spelled(window: object, attributes: Mapping[str, object]) -> object:
    """Turn a tuple into a window's name and a callable into its array, and check any name."""
    if callable(window):
        length = attributes.get("win_length") or attributes.get("n_fft")
        # PyTorch 2.6 cannot compile a union of these types.
        return window(length) if isinstance(length, (int, np.integer)) and length > 0 else None
    if isinstance(window, tuple) and window and isinstance(window[0], str):
        numbers = window[1] if len(window) == 2 and isinstance(window[1], list) else window[1:]
        if not all(isinstance(each, Real) for each in numbers):
            raise ValueError("must be a name and then numbers.")
        window = " ".join([window[0], *(repr(float(each)) for each in numbers)])
    if isinstance(window, str):
        _parsed(window)
    return window


@table
def named_window(name: str, length: int) -> Array:
    """The weights of a named window, in float64. A window of one sample is always 1."""
    periodic, is_symmetric = _parsed(name)
    if length == 1:
        return np.ones(1)
    return np.resize(periodic(length - 1), length) if is_symmetric else periodic(length)
