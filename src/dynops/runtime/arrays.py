"""The kinds of array that users pass, and what is true of them on any device."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import NoneType
from typing import (
    TYPE_CHECKING,
    Any,
    NoReturn,
    Protocol,
    Self,
    SupportsIndex,
    TypeAlias,
    TypeGuard,
    TypeVar,
)

import numpy as np

from dynops.core.dtypes import Array, as_dtype
from dynops.core.errors import Error, InvalidTypeError, InvalidValueError
from dynops.core.operator import OpDef
from dynops.core.prototype import Prototype


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


class SupportsArrayApi(Protocol):
    def __array_namespace__(self) -> object: ...


class SupportsToNumpy(Protocol):
    def to_numpy(self) -> Array: ...


class SupportsArray(Protocol):
    def __array__(self) -> Array: ...


class Ragged(list["Array | Tensor"]):
    """A list of arrays of different lengths, as a one-call function's first input.

    The function passes the whole call to `_call`, which a subclass implements.
    """

    _operators = "stft", "spectrogram", "log_mel", "fbank", "mfcc", "resample"  # those that take it

    def __getitem__(self, index: SupportsIndex | slice) -> object:  # type: ignore[override]
        found = super().__getitem__(index)
        return type(self)(found) if isinstance(index, slice) else found

    def __add__(self, others: list["Array | Tensor"]) -> Self:  # type: ignore[override]
        return type(self)([*self, *others])

    def copy(self) -> Self:
        return type(self)(self)

    def _call(
        self, operator: OpDef, inputs: Sequence[object], attributes: Sequence[object], out: object
    ) -> object:
        raise NotImplementedError


if TYPE_CHECKING:
    import typing_extensions
    from dask.array import Array as DaskArray
    from torch import Tensor as Tensor
    from typing_extensions import Buffer

    # The kind of array that a call gives: that of its first input, or else NumPy's.
    ArrayT = typing_extensions.TypeVar("ArrayT", Array, Tensor, DaskArray, Ragged, default=Array)
else:
    ArrayT, Buffer, Tensor = TypeVar("ArrayT"), memoryview, SupportsDLPack

# Beside `ArrayT`, a type that a tensor also has would hide the tensor from a type checker.
NumpyLike: TypeAlias = SupportsArrayApi | SupportsToNumpy | Buffer | Sequence[object]
ArrayLike: TypeAlias = NumpyLike | SupportsArray | SupportsDLPack
NO_TENSOR = np.ndarray, NoneType, str  # the types of plain inputs; PyTorch 2.6 compiles no set
FAILED_CONVERSIONS = AttributeError, TypeError, ValueError, RuntimeError, BufferError, OverflowError


def is_tensor(value: object) -> TypeGuard[Tensor]:
    """Whether a value is a PyTorch tensor. It never imports PyTorch."""
    torch = type(value) not in NO_TENSOR and sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.Tensor))


def is_conjugate(value: object) -> TypeGuard[Tensor]:
    """Whether a value is a lazy conjugate. Such a view of a parameter is a plain tensor too."""
    return is_tensor(value) and type(value) is sys.modules["torch"].Tensor and value.is_conj()


def is_compiling() -> bool:
    """Whether `torch.compile` or `torch.export` is tracing."""
    torch = sys.modules.get("torch")
    return torch is not None and bool(torch.compiler.is_compiling())


def is_proxy(value: object) -> bool:
    """Whether a value stands for a tensor or a length while `torch.fx` traces."""
    fx = sys.modules.get("torch.fx")
    return fx is not None and isinstance(value, fx.Proxy)


def is_traced(value: object) -> bool:
    """Whether PyTorch must see a value's use: to record it, to batch it, or for lack of data."""
    if not is_tensor(value):
        return is_proxy(value)
    torch = sys.modules["torch"]
    return bool(
        torch.compiler.is_compiling()
        or (value.requires_grad and torch.is_grad_enabled())
        or torch._C._functorch.is_functorch_wrapped_tensor(value)
        or needs_dispatcher(value)
        or has_tangent(value)
    )


def has_tangent(tensor: Tensor) -> bool:
    """Whether a tensor carries a forward-mode gradient.

    Below a dispatch mode PyTorch cannot be asked, and the answer is no.
    """
    torch = sys.modules["torch"]
    return bool(
        torch.autograd.forward_ad._current_level >= 0
        and not torch._C._dispatch_tls_is_dispatch_key_excluded(torch.DispatchKey.ADInplaceOrView)
        and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None
    )


def needs_dispatcher(tensor: Tensor) -> bool:
    """Whether only an operator that is registered with PyTorch can take a tensor."""
    torch = sys.modules["torch"]
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or tensor.is_meta
        or has_own_dispatch(tensor)
    )


def has_own_dispatch(tensor: Tensor) -> bool:
    """Whether a tensor is of a subclass that only looks like one, as a fake tensor does."""
    return type(tensor).__torch_dispatch__ is not sys.modules["torch"].Tensor.__torch_dispatch__


def is_lazy(value: object) -> bool:
    """Whether a value is a Dask array."""
    return type(value).__module__.startswith("dask.array")


def scalar_if_0d(result: object) -> Any:
    """Turn a NumPy array with no axes into a scalar, as NumPy's own functions do."""
    return result[()] if type(result) is np.ndarray and not result.ndim else result


def mark_written(*values: object) -> None:
    """Let autograd notice if it had saved a tensor that we overwrite."""
    if written := [*filter(is_tensor, values)]:
        sys.modules["torch"].autograd.graph.increment_version(written)


def check_dense(tensor: Tensor, culprit: str) -> None:
    """Refuse a tensor that is sparse, nested or uninitialised. `culprit` opens the message."""
    if isinstance(tensor, sys.modules["torch"].nn.parameter.UninitializedTensorMixin):
        refuse_no_data(culprit, "a lazy module's uninitialised tensor")
    if tensor.is_nested:
        raise InvalidValueError(
            f"{culprit} is a nested tensor, which only dynops.nn.Linear takes. Pad it, or pass its "
            "parts one by one."
        )
    if tensor.layout is not sys.modules["torch"].strided:
        raise InvalidValueError(
            f"{culprit} has format {tensor.layout}, but must be dense. Pass it .to_dense()."
        )


def refuse_no_data(culprit: str, kind: str = "on device meta") -> NoReturn:
    """Refuse a tensor that has no data. `culprit` opens the message."""
    raise InvalidValueError(
        f"{culprit} is {kind}, so it has no data, but this call computes real numbers. "
        "Pass a tensor that holds its values."
    )


def result_example(operator: str, inputs: Mapping[str, object]) -> Tensor:
    """The first tensor among a call's inputs, on whose device the result lies.

    If any tensor is on the meta device, PyTorch computes only the result's shape. A real result
    would then be memory that nothing has written, so that call is refused.
    """
    torch = sys.modules["torch"]
    given = {name: x for name, x in inputs.items() if is_tensor(x)}
    first = next(iter(given.values()))
    for name, x in given.items():
        if x.device.type == "meta" != first.device.type:
            refuse_no_data(f"{operator}: {name}")
    if not (torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack()):
        fakes = {n: x for n, x in given.items() if isinstance(x, torch._subclasses.FakeTensor)}
        for name, x in fakes.items():
            if len(fakes) < len(given) and not x.fake_mode.allow_non_fake_inputs:
                refuse_no_data(f"{operator}: {name}", "a fake tensor among real ones")
    return first


def check_memory(tensor: Tensor, culprit: str) -> None:
    """Refuse a dense tensor whose storage has been freed or shrunk, as sharded training does."""
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    needed = (tensor.storage_offset() + last + 1) * tensor.itemsize
    if tensor.numel() and (size := tensor.untyped_storage().nbytes()) < needed:
        raise InvalidTypeError(
            f"{culprit} spans {needed} bytes, but its storage was resized to {size}, so it has no "
            "memory of its own. Pass a tensor that holds its values."
        )


def check_joinable(operator: str, parts: Mapping[str, Tensor]) -> None:
    """Refuse tensors that PyTorch could not concatenate, or would crash on."""
    torch = sys.modules["torch"]
    result_example(operator, dict(sorted(parts.items(), key=lambda part: part[1].is_meta)))
    for name, x in parts.items():
        check_dense(x, culprit := f"{operator}: {name}")
        is_wrapped = torch._C._functorch.is_functorch_wrapped_tensor
        if not (torch.compiler.is_compiling() or needs_dispatcher(x) or is_wrapped(x)):
            with conversion_errors(x, culprit, written=False):
                check_memory(x, culprit)


@contextlib.contextmanager
def conversion_errors(value: object, culprit: str, written: bool) -> Iterator[None]:
    """Turn a library's failure to give an array into our error. `culprit` opens the message."""
    try:
        yield
    except Error:
        raise
    except FAILED_CONVERSIONS as error:
        use = "written in place" if written else "read as an array"
        reason = str(error).partition("\n")[0] or type(error).__name__
        if "inhomogeneous" in reason and culprit.removesuffix(": x") in Ragged._operators:
            reason = "its items differ in shape. For signals of any lengths, pass dynops.Clips(x)."
        raise InvalidTypeError(
            f"{culprit} (a {type(value).__name__}) cannot be {use}: {reason}"
        ) from error


def plain_tensor(tensor: Tensor, culprit: str, written: bool) -> Tensor:
    """Check that a tensor's memory can be used without PyTorch's knowledge, and return it.

    A lazy conjugate or negative input is first resolved into a copy.
    """
    torch = sys.modules["torch"]
    check_dense(tensor, culprit)
    if torch._C._is_tracing():
        raise InvalidValueError(
            f"{culprit} is traced by torch.jit, which would keep this call's result as a constant: "
            "only the one-call functions can be traced, and without out=."
        )
    if (tensor.requires_grad and torch.is_grad_enabled()) or has_tangent(tensor):
        raise InvalidValueError(
            f"{culprit} requires a gradient, which this call would not record: only the one-call "
            "functions do, without out=. Pass it .detach()."
        )
    if not has_own_dispatch(tensor):
        check_memory(tensor, culprit)
    if tensor.is_conj() or tensor.is_neg():
        if written:
            raise TypeError("it is a lazy conjugate or negative view")
        return tensor.resolve_conj().resolve_neg()
    return tensor


def view_of_memory(tensor: Tensor) -> Array:
    """A NumPy view at a tensor's own address, on whatever device that is."""
    return np.asarray(_TensorMemory(tensor)).view(_dtype_of(tensor.dtype))


def is_tensor_or_view(value: object) -> bool:
    """Whether a value is a tensor, or `view_of_memory` of one."""
    while type(value) is np.ndarray:
        value = value.base
    return is_tensor(value) or type(value) is _TensorMemory


_dtype_of = functools.cache(as_dtype)


class _TensorMemory:
    """Shows a tensor's memory to NumPy, and keeps the tensor alive.

    `tensor.numpy()` would stop the tensor from ever being resized.
    """

    def __init__(self, tensor: Tensor) -> None:
        size, shape = tensor.itemsize, tensor.shape
        if has_own_dispatch(tensor) or not (tensor.untyped_storage().data_ptr() or 0 in shape):
            raise TypeError(
                "it has no memory of its own, as a fake or frozen tensor has none. "
                "Pass a plain tensor, such as a frozen weight's .clone()."
            )
        start = tensor.data_ptr()
        self._tensor = tensor
        self.__array_interface__ = {
            "version": 3,
            "data": (start or size, False),  # NumPy 1 takes no null, even with no elements
            "typestr": f"V{size}",
            "shape": tuple(shape),
            "strides": None if tensor.is_contiguous() else tuple(size * s for s in tensor.stride()),
        }


def unwrap(results: Sequence[object]) -> Any:
    """A call's only result by itself, or several as a tuple."""
    return results[0] if len(results) == 1 else tuple(results)


def as_outs(prototype: Prototype, out: object) -> Sequence[object]:
    """Turn `out=` into a sequence: empty for None, and otherwise with an item for each output."""
    if out is None:
        return ()
    outs, count = out if isinstance(out, tuple) else (out,), len(prototype.outputs)
    if len(outs) != count:
        raise InvalidTypeError(
            f"{prototype.name}: out has {len(outs)} entries, but must have {count}."
        )
    return outs
