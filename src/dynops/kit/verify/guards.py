"""Arrays on any device, between guard bands that reveal a stray write and poison a stray read."""

from typing import TYPE_CHECKING, cast

import numpy as np

from dynops.core.dtypes import Array
from dynops.core.errors import KernelError
from dynops.core.forking import import_whole
from dynops.core.spec import extent, spec_of
from dynops.runtime.backend import Backend
from dynops.runtime.cpu.program import CPU

if TYPE_CHECKING:
    from dynops.runtime.cuda.backend import CudaBackend
    from dynops.runtime.cuda.gpu import Gpu

POISON = 0xFF  # NaN in every float type
BAND_BYTES = 4096


def gpu_of(backend: Backend) -> "Gpu | None":
    return None if backend is CPU else cast("CudaBackend", backend).gpu


class Guarded:
    """A copy of some values, with their strides, between guard bands. The copy is `array`."""

    def __init__(self, values: Array, backend: Backend) -> None:
        self._spec, self._gpu = spec_of(values), gpu_of(backend)
        low, high = extent(self._spec)
        self._start = BAND_BYTES - low
        self._host = np.full(high - low + 2 * BAND_BYTES, POISON, np.uint8)
        self.array: object = self._view()
        self._view()[...] = values
        if self._gpu:
            self._memory = self._gpu.empty(len(self._host))
            self._gpu.copy(self._memory, self._host)
            tensor_over = import_whole("dynops.runtime.cuda.arrays").tensor_over
            self.array = tensor_over(self._memory, self._spec, self._start)

    def _view(self) -> Array:
        spec = self._spec
        return np.ndarray(spec.shape, spec.dtype, self._host, self._start, spec.strides)

    def read(self, culprit: str) -> Array:
        """Fetch the values, and raise if a kernel has written to either band.

        `culprit` names the array in the error.
        """
        if self._gpu:
            self._gpu.copy(self._host, self._memory)
        bands = {"before": self._host[:BAND_BYTES], "after": self._host[-BAND_BYTES:]}
        for side, band in bands.items():
            if (band != POISON).any():
                raise KernelError(f"{culprit}: a kernel wrote just {side} it.")
        return self._view()
