"""Arrays on any device, between bands of poison that show a stray write and spoil a stray read."""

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
    from dynops.runtime.cuda.card import Card

POISON = 0xFF  # NaN in every float type
BAND_BYTES = 4096


def card_of(backend: Backend) -> "Card | None":
    return None if backend is CPU else cast("CudaBackend", backend).card


class Guarded:
    """`array` has the given values and strides."""

    def __init__(self, values: Array, backend: Backend) -> None:
        self._spec, self._card = spec_of(values), card_of(backend)
        low, high = extent(self._spec)
        self._start = BAND_BYTES - low
        self._host = np.full(high - low + 2 * BAND_BYTES, POISON, np.uint8)
        self.array: object = self._view()
        self._view()[...] = values
        if self._card:
            self._memory = self._card.empty(len(self._host))
            self._card.copy(self._memory, self._host)
            tensor_over = import_whole("dynops.runtime.cuda.arrays").tensor_over
            self.array = tensor_over(self._memory, self._spec, self._start)

    def _view(self) -> Array:
        spec = self._spec
        return np.ndarray(spec.shape, spec.dtype, self._host, self._start, spec.strides)

    def read(self, culprit: str) -> Array:
        if self._card:
            self._card.copy(self._host, self._memory)
        for side, band in (
            ("before", self._host[:BAND_BYTES]),
            ("after", self._host[-BAND_BYTES:]),
        ):
            if (band != POISON).any():
                raise KernelError(f"{culprit}: a kernel wrote just {side} it.")
        return self._view()
