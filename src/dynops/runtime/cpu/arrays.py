"""Users' arrays in host memory as NumPy views, and results as the user's kind of array."""

import ctypes
import sys
from typing import Any, Protocol

import numpy as np

from dynops.core.dtypes import Array, as_dtype
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.spec import Formatted
from dynops.runtime.arrays import (
    Tensor,
    conversion_errors,
    has_own_dispatch,
    is_lazy,
    is_tensor,
    plain_tensor,
    refuse_no_data,
    view_of_memory,
)
from dynops.runtime.cpu.pool import c_function


def as_array(value: object, operator: str, name: str, *, written: bool = False) -> Array:
    """A NumPy view of an argument's memory. An input with none, such as a list, is converted."""
    if type(value) is np.ndarray:
        return value
    culprit = f"{operator}: {name}"
    with conversion_errors(value, culprit, written):
        if is_tensor(value):
            return _view_tensor(value, culprit, written)
        return _view_other(value, culprit, written)


def as_input(value: object, operator: str, name: str) -> Array | Formatted:
    """View an argument as `as_array` does, but let a `Formatted` array through."""
    return value if isinstance(value, Formatted) else as_array(value, operator, name)


def like(example: object, array: Array) -> Any:
    """View an array as a tensor if `example` is a tensor, and otherwise return it as it is."""
    return as_tensor(array) if is_tensor(example) else array


def as_tensor(array: Array) -> Tensor:
    """A tensor over a NumPy array's memory. PyTorch must have been imported."""
    torch = sys.modules["torch"]
    if array.dtype.kind == "V":  # bfloat16, which NumPy and PyTorch cannot exchange
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def _view_tensor(tensor: Tensor, culprit: str, written: bool) -> Array:
    if tensor.is_meta:
        refuse_no_data(culprit)
    if not tensor.is_cpu:
        raise InvalidValueError(
            f"{culprit} is on device {tensor.device}, but this call runs on the CPU. "
            "Pass it .cpu()."
        )
    return view_of_memory(plain_tensor(tensor, culprit, written))


def _view_other(value: Any, culprit: str, written: bool) -> Array:
    if isinstance(value, np.ndarray):
        if hasattr(value, "mask") and np.ma.is_masked(value):
            raise InvalidValueError(f"{culprit} has masked elements. Pass it .filled(0).")
        return np.asarray(value)
    if is_lazy(value):
        raise InvalidValueError(
            f"{culprit} is a Dask array, which cannot go here. Compute it first."
        )
    if type(value).__module__.startswith("jax") and "Tracer" in type(value).__name__:
        raise InvalidTypeError(
            f"{culprit} is traced by JAX, so it has no data. Call dynops outside jit, grad and "
            "vmap, or through jax.pure_callback."
        )
    if hasattr(value, "__dlpack__"):
        if value.__dlpack_device__()[0] not in HOST_DEVICES:
            raise InvalidValueError(
                f"{culprit} is not in CPU memory. Copy it to the CPU, or on a GPU pass "
                "torch.from_dlpack of it."
            )
        try:
            return _view_dlpack(value)
        except (BufferError, RuntimeError, TypeError):
            if not hasattr(value, "__array__"):
                raise
    if isinstance(value, list | tuple) and "torch" in sys.modules:
        _check_tensors_in(value, culprit)
    array = np.asarray(value)
    if written and array.size and not np.may_share_memory(array, np.asarray(value)):
        raise TypeError("NumPy can only make a copy of it")
    while isinstance(value, list | tuple | range) and value:
        value = value[0]
    if type(value) is int and array.ndim and array.dtype.kind in "iu":
        return array.astype(np.float64)  # Python's numbers have no dtype to respect
    return array


def _check_tensors_in(items: list[object] | tuple[object, ...], culprit: str) -> None:
    """Refuse a listed tensor that has no memory, for which NumPy would make up some numbers."""
    if {*map(type, items)} <= {float, int, complex}:
        return
    for item in items:
        if isinstance(item, list | tuple):
            _check_tensors_in(item, culprit)
        elif is_tensor(item) and not has_own_dispatch(item):
            _view_tensor(item, f"{culprit} has an item that", written=False)


HOST_DEVICES = 1, 3, 11  # DLPack's codes for the CPU, and for CUDA's and ROCm's pinned memory
UNSIGNED, BFLOAT = 1, 4  # DLPack's type codes
# Where the type code lies, in bytes from the start of each kind of capsule's struct.
TYPE_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}

_name_of = c_function("PyCapsule_GetName", ctypes.c_char_p, ctypes.py_object)
_contents = c_function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)


def capsule_contents(capsule: object) -> int:
    """The address that a PyCapsule holds."""
    return int(_contents(capsule, _name_of(capsule)))


class Exporter(Protocol):
    def __dlpack__(self, **options: object) -> object: ...


class _AsIntegers:
    """A DLPack exporter that relabels another's bfloat16 as unsigned integers, for NumPy."""

    def __init__(self, exporter: Exporter) -> None:
        self._exporter, self.is_bfloat = exporter, False

    def __dlpack__(self, **options: object) -> object:
        capsule = self._exporter.__dlpack__(**options)
        offset = TYPE_CODE_OFFSETS[_name_of(capsule)]
        code = ctypes.c_uint8.from_address(capsule_contents(capsule) + offset)
        if code.value == BFLOAT:
            code.value, self.is_bfloat = UNSIGNED, True
        return capsule


def _view_dlpack(exporter: Exporter) -> Array:
    """A NumPy view of a DLPack exporter's memory, even in bfloat16."""
    array = np.from_dlpack(source := _AsIntegers(exporter))  # type: ignore[arg-type]
    return array.view(as_dtype("bfloat16")) if source.is_bfloat else array
