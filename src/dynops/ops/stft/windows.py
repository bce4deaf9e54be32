"""Windows by name. All are periodic, as `torch.hann_window` and SciPy's `get_window` make them."""

from collections.abc import Callable

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.tables import table
from dynops.ops.fourier.roots import unit_roots


def _cosine_sum(*coefficients: float) -> Callable[[int], Array]:
    def window(n: int) -> Array:
        terms = (
            (-1) ** order * weight * unit_roots(order * np.arange(n), n).real
            for order, weight in enumerate(coefficients)
        )
        return np.asarray(sum(terms))

    return window


def _distance(n: int, half_width: float) -> Array:
    """Of each sample from the peak, in half-widths."""
    return np.asarray(np.abs(np.arange(n) - n / 2) / half_width)


def _bohman(n: int) -> Array:
    d = _distance(n, n / 2)
    return np.where(d < 1, (1 - d) * np.cos(np.pi * d) + np.sin(np.pi * d) / np.pi, 0)


def _parzen(n: int) -> Array:
    d = _distance(n, (n + 1) / 2)
    return np.asarray(np.where(d <= 0.5, 1 - 6 * d**2 * (1 - d), 2 * (1 - d) ** 3))


WINDOWS: dict[str, Callable[[int], Array]] = {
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
    "boxcar": np.ones,
    "rectangular": np.ones,
    "ones": np.ones,
}


@table
def named_window(name: str, length: int) -> Array:
    """In float64. A window of one sample is 1, whatever its name."""
    return np.ones(1) if length == 1 else WINDOWS[name](length)
