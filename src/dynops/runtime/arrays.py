"""Users' arrays as NumPy views, and results as the user's kind of array."""

import functools
import sys
from typing import Any

import numpy as np

from dynops.core.dtypes import Array, as_dtype
from dynops.core.errors import Error, InvalidTypeError, InvalidValueError
from dynops.core.spec import Formatted
from dynops.runtime import dlpack


def is_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and type(value) is not np.ndarray and isinstance(value, torch.Tensor)


def is_compiling() -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_compiling())


def is_proxy(value: object) -> bool:
    """Whether it stands for a tensor or a length while `torch.fx` traces."""
    fx = sys.modules.get("torch.fx")
    return fx is not None and isinstance(value, fx.Proxy)


def is_traced(value: Any) -> bool:
    """Whether PyTorch must see its use: to record it, to batch it, or because it has no data."""
    if not is_tensor(value):
        return is_proxy(value)
    torch = sys.modules["torch"]
    return bool(
        torch.compiler.is_compiling()
        or (value.requires_grad and torch.is_grad_enabled())
        or torch._C._functorch.is_functorch_wrapped_tensor(value)
        or needs_dispatcher(value)
    )


def needs_dispatcher(tensor: Any) -> bool:
    """Whether only an operator that is registered with PyTorch can take it."""
    torch = sys.modules["torch"]
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or tensor.is_meta
        or has_own_dispatch(tensor)
    )


def has_own_dispatch(tensor: Any) -> bool:
    """Whether it is a subclass that only looks like a tensor, such as a fake or a quantised one."""
    return type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__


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
    except (
        AttributeError,
        TypeError,
        ValueError,
        RuntimeError,
        BufferError,
        OverflowError,
    ) as error:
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


def pin(*values: object) -> None:
    """Stop tensors from being resized, which would free memory that launched work still uses."""
    for tensor in filter(is_tensor, values):
        sys.modules["torch"].empty(0, device="cpu").set_(tensor.untyped_storage()).numpy()  # type: ignore[attr-defined]


def check_dense(tensor: Any, culprit: str) -> None:
    if tensor.is_nested:
        raise InvalidValueError(
            f"{culprit} is a nested tensor, which only dynops.nn.Linear takes. Pad it, or pass its "
            "parts one by one."
        )
    if tensor.layout is not sys.modules["torch"].strided:
        raise InvalidValueError(
            f"{culprit} has format {tensor.layout}, but must be dense. Pass it .to_dense()."
        )


def _view_tensor(tensor: Any, culprit: str, written: bool) -> Array:
    torch = sys.modules["torch"]
    if not tensor.is_cpu:
        raise InvalidValueError(
            f"{culprit} is on device {tensor.device}, but dynops runs on the CPU. Pass it .cpu()."
        )
    check_dense(tensor, culprit)
    if torch._C._is_tracing():
        raise InvalidValueError(
            f"{culprit} is traced by torch.jit, which would keep this call's result as a constant: "
            "only the one-call functions can be traced, and without out=."
        )
    backward = tensor.requires_grad and torch.is_grad_enabled()
    duals = torch.autograd.forward_ad
    if backward or (duals._current_level >= 0 and duals.unpack_dual(tensor).tangent is not None):
        raise InvalidValueError(
            f"{culprit} requires a gradient, which this call would not record: only the one-call "
            "functions do, in reverse mode and without out=. Pass it .detach()."
        )
    if tensor.is_conj() or tensor.is_neg():
        if written:
            raise TypeError("it is a lazy conjugate or negative view")
        tensor = tensor.resolve_conj().resolve_neg()
    return np.asarray(_TensorMemory(tensor)).view(_dtype_of(tensor.dtype))


_dtype_of = functools.cache(as_dtype)


class _TensorMemory:
    """`tensor.numpy()` would stop the tensor from ever being resized. This holds it for a call."""

    def __init__(self, tensor: Any) -> None:
        size, shape, start = tensor.itemsize, tensor.shape, tensor.data_ptr()
        if has_own_dispatch(tensor) or not (tensor.untyped_storage().data_ptr() or 0 in shape):
            raise TypeError("it has no memory of its own")
        self._tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (start or size, False),  # NumPy 1 takes no null, even with no elements
            "typestr": f"V{size}",
            "shape": tuple(shape),
            "strides": None if tensor.is_contiguous() else tuple(size * s for s in tensor.stride()),
        }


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
        if value.__dlpack_device__()[0] not in dlpack.HOST_DEVICES:
            raise InvalidValueError(f"{culprit} is not in CPU memory. Copy it to the CPU first.")
        try:
            return dlpack.view(value)
        except (BufferError, RuntimeError, TypeError):
            if not hasattr(value, "__array__"):
                raise
    array = np.asarray(value)
    if written and array.size and not np.may_share_memory(array, np.asarray(value)):
        raise TypeError("NumPy can only make a copy of it")
    while isinstance(value, list | tuple | range) and value:
        value = value[0]
    if type(value) is int and array.ndim and array.dtype.kind in "iu":
        return array.astype(np.float64)  # Python's numbers have no dtype to respect
    return array
