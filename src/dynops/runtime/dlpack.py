"""DLPack arrays as NumPy views, bfloat16 included, which NumPy's own reader refuses."""

import ctypes
from typing import Protocol

import numpy as np

from dynops.core.dtypes import Array, as_dtype

CPU, CUDA_PINNED, ROCM_PINNED = HOST_DEVICES = 1, 3, 11
UNSIGNED, BFLOAT = 1, 4  # type codes
# Where the type code lies, in bytes from the start of each kind of capsule's struct.
TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_struct_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Exporter(Protocol):
    def __dlpack__(self, **options: object) -> object: ...


class _AsIntegers:
    """Hands bfloat16 on as unsigned integers, and all else as it is."""

    def __init__(self, exporter: Exporter) -> None:
        self._exporter, self.is_bfloat = exporter, False

    def __dlpack__(self, **options: object) -> object:
        capsule = self._exporter.__dlpack__(**options)
        name = _name_of(capsule)
        code = ctypes.c_uint8.from_address(_struct_of(capsule, name) + TYPE_CODE_OFFSETS[name])
        if code.value == BFLOAT:
            code.value, self.is_bfloat = UNSIGNED, True
        return capsule


def view(exporter: Exporter) -> Array:
    array = np.from_dlpack(source := _AsIntegers(exporter))  # type: ignore[arg-type]
    return array.view(as_dtype("bfloat16")) if source.is_bfloat else array
