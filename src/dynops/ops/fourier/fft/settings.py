"""What a call of `fft`, `ifft`, `rfft` or `irfft` means, on any device."""

import math
from dataclasses import dataclass

import numpy as np

from dynops.core.batches import BatchAxis, merge_axes
from dynops.core.dtypes import DType, complex_dtype, compute_dtype
from dynops.core.errors import InvalidValueError
from dynops.core.prototype import Call
from dynops.core.spec import Spec, c_strides
from dynops.ops.fourier.radices import MAX_LENGTH

NORMS = "backward", "ortho", "forward"


@dataclass(frozen=True)
class Transform:
    """One call. A signal is a line of `x` along the axis."""

    operator: str
    x: Spec
    axis: int  # counted from the start
    n: int  # samples in the time domain
    norm: str

    @property
    def is_inverse(self) -> bool:
        return self.operator in ("ifft", "irfft")

    @property
    def is_real(self) -> bool:
        """Whether the time domain is real, so that only bins 0 to n // 2 are stored."""
        return self.operator in ("rfft", "irfft")

    @property
    def real(self) -> DType:
        """The real dtype in which the call is computed."""
        return np.dtype(np.float64) if self.x.dtype.kind in "biu" else compute_dtype(self.x.dtype)

    @property
    def taken(self) -> int:
        """The entries of a signal, once it is cut or padded with zeros."""
        return self.n // 2 + 1 if self.operator == "irfft" else self.n

    @property
    def present(self) -> int:
        """How many of those `x` has."""
        return min(self.taken, self.x.shape[self.axis])

    @property
    def count(self) -> int:
        """The results of a signal."""
        return self.n // 2 + 1 if self.operator == "rfft" else self.n

    @property
    def scale(self) -> float:
        """The factor that the norm puts on each result."""
        if self.norm == "ortho":
            return 1 / math.sqrt(self.n)
        return 1 / self.n if (self.norm == "backward") == self.is_inverse else 1.0

    @property
    def batch(self) -> tuple[int, ...]:
        return self._without_axis(self.x.shape)

    @property
    def result(self) -> Spec:
        """The result, stored signal by signal."""
        dtype = self.real if self.operator == "irfft" else complex_dtype(self.real)
        shape, strides = [*self.batch], [*c_strides((*self.batch, self.count), dtype.itemsize)]
        shape.insert(self.axis, self.count)
        strides.insert(self.axis, strides.pop())
        return Spec(shape, dtype, strides)

    def axes(self, out: Spec) -> tuple[BatchAxis, ...]:
        """The batch's axes, with their strides in `x` and in the output."""
        return merge_axes(self.batch, *(self._without_axis(x.strides) for x in (self.x, out)))

    def flops(self) -> int:
        return 5 * self.n * self.n.bit_length() * math.prod(self.batch) // (1 + self.is_real)

    def _without_axis(self, values: tuple[int, ...]) -> tuple[int, ...]:
        return values[: self.axis] + values[self.axis + 1 :]


def resolve(call: Call) -> Transform:
    """Check a call's axis and length, and fill in its defaults."""
    name, x, given = call.operator, call.inputs["x"], call.attributes
    axis, n = given["axis"], given["n"]
    if not -x.ndim <= axis < x.ndim:
        raise InvalidValueError(
            f"{name}: axis={axis} must be from {-x.ndim} to {x.ndim - 1}, for x of shape {x.shape}."
        )
    if n is None:
        n = 2 * (x.shape[axis] - 1) if name == "irfft" else x.shape[axis]
        if not 1 <= n <= MAX_LENGTH:
            raise InvalidValueError(
                f"{name}: axis {axis} of x, whose shape is {x.shape}, gives a transform of length "
                f"{max(n, 0)}, but that must be from 1 to {MAX_LENGTH}. Pass n= to pad or cut it."
            )
    return Transform(name, x, axis % x.ndim, n, given["norm"] or "backward")
