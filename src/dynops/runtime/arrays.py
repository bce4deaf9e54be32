"""Users' arrays as NumPy views, and results as the user's kind of array."""

import sys
from typing import Any

import numpy as np

from dynops.core.dtypes import Array, as_dtype
from dynops.core.errors import Error, InvalidTypeError, InvalidValueError
from dynops.core.spec import Formatted

DLPACK_CPU = 1


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and type(value) is not np.ndarray and isinstance(value, torch.Tensor)


def is_traced(value: Any) -> bool:
    """Whether it is a tensor whose use PyTorch must record: for autograd, vmap or compiling."""
    if not is_tensor(value):
        return False
    torch = sys.modules["torch"]
    return bool(
        torch.compiler.is_compiling()
        or (value.requires_grad and torch.is_grad_enabled())
        or torch._C._functorch.is_functorch_wrapped_tensor(value)
        or torch._C._len_torch_dispatch_stack()
    )


def is_lazy(value: Any) -> bool:
    return type(value).__module__.startswith("dask.array")


def as_array(value: Any, operator: str, name: str, *, written: bool = False) -> Array:
    """A view of the same memory. An input that has none, such as a list, is converted."""
    if type(value) is np.ndarray:
        return value
    culprit = f"{operator}: {name}"
    try:
        if is_tensor(value):
            return _view_tensor(value, culprit, written)
        return _view_other(value, culprit, written)
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError, BufferError, OverflowError) as error:
        use = "written in place" if written else "read as an array"
        raise InvalidTypeError(
            f"{culprit} (a {type(value).__name__}) cannot be {use}: {str(error).splitlines()[0]}"
        ) from error


def as_input(value: Any, operator: str, name: str) -> Array | Formatted:
    return value if isinstance(value, Formatted) else as_array(value, operator, name)


def like(example: Any, array: Array) -> Any:
    """`array` as a tensor over the same memory if `example` is a tensor, else as it is."""
    if not is_tensor(example):
        return array
    torch = sys.modules["torch"]
    if array.dtype.kind == "V":  # bfloat16, which NumPy and PyTorch cannot exchange
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def scalar_if_0d(result: Any) -> Any:
    """As NumPy's own functions return it. A tensor stays a tensor."""
    return result[()] if type(result) is np.ndarray and not result.ndim else result


def mark_written(value: Any) -> None:
    """Let autograd notice if it had saved the tensor that we overwrite."""
    if is_tensor(value):
        sys.modules["torch"].autograd.graph.increment_version(value)


def _view_tensor(tensor: Any, culprit: str, written: bool) -> Array:
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise InvalidValueError(
            f"{culprit} is on device {tensor.device}, but dynops runs on the CPU. Pass it .cpu()."
        )
    if tensor.layout is not torch.strided:
        raise InvalidValueError(
            f"{culprit} has format {tensor.layout}, but must be dense. Pass it .to_dense()."
        )
    backward = tensor.requires_grad and torch.is_grad_enabled()
    duals = torch.autograd.forward_ad
    if backward or (duals._current_level >= 0 and duals.unpack_dual(tensor).tangent is not None):
        raise InvalidValueError(
            f"{culprit} requires a gradient, which this call would not record: only the one-call "
            "functions do, in reverse mode and without out=. Pass it .detach()."
        )
    if not written and (tensor.is_conj() or tensor.is_neg()):
        tensor = tensor.resolve_conj().resolve_neg()
    if tensor.dtype is torch.bfloat16:
        array: Array = tensor.view(torch.int16).numpy().view(as_dtype("bfloat16"))
    else:
        array = tensor.numpy()
    return array


def _view_other(value: Any, culprit: str, written: bool) -> Array:
    if isinstance(value, np.ndarray):
        if hasattr(value, "mask") and np.ma.is_masked(value):
            raise InvalidValueError(f"{culprit} has masked elements. Pass it .filled(0).")
        return np.asarray(value)
    if is_lazy(value):
        raise InvalidValueError(
            f"{culprit} is a Dask array, which cannot go here. Compute it first."
        )
    if hasattr(value, "__dlpack__"):
        if value.__dlpack_device__()[0] != DLPACK_CPU:
            raise InvalidValueError(f"{culprit} is not in CPU memory. Copy it to the CPU first.")
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError):  # bfloat16, for one
            if not hasattr(value, "__array__"):
                raise
    array = np.asarray(value, copy=False if written else None)
    while isinstance(value, list | tuple | range) and value:
        value = value[0]
    if type(value) is int and array.ndim and array.dtype.kind in "iu":
        return array.astype(np.float64)  # Python's numbers have no dtype to respect
    return array
