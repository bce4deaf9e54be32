"""Stand-ins for the memory of a frozen weight, which has none in the order of its elements."""

from collections.abc import Sequence
from functools import partial
from typing import NoReturn, TypeVar, cast

import torch
from torch import Tensor

from dynops.core.errors import InvalidValueError
from dynops.core.spec import is_symbolic

T = TypeVar("T", bound=Tensor)


def refuse_memory(use: str) -> NoReturn:
    raise InvalidValueError(
        f"{use} needs the plain memory of a weight that swap_linears has frozen, and there is "
        "none. Use its .clone(), or the model's state_dict()."
    )


def new_wrapper(
    kind: type[T],
    shape: Sequence[int],
    strides: Sequence[int] | None,
    offset: int | None,
    dtype: torch.dtype,
    device: torch.device,
) -> T:
    """A tensor with no memory, on which C++ code that takes the memory unasked raises an error.

    A flag stops code that may write, such as `to_dlpack`. Code that reads, such as
    `torch.jit.save`, stops at a storage on the meta device. Growing the storage moves it there,
    because a wrapper's allocator is that device's.
    """
    make = partial(
        Tensor._make_wrapper_subclass, kind, shape, strides, offset, dtype=dtype, device=device
    )
    if device.type != "cpu" or any(map(is_symbolic, (*shape, *(strides or ()), offset))):
        return cast(T, make())
    made: T = make(storage_size=0)
    with torch._C.DisableTorchFunction():
        spans = ((n - 1) * step for n, step in zip(made.shape, made.stride(), strict=True))
        size = (made.storage_offset() + sum(spans) + 1) * made.itemsize if made.numel() else 0
        Tensor.untyped_storage(made).resize_(size)
    torch._C._set_throw_on_mutable_data_ptr(made)
    return made


class HiddenStorage:
    """A frozen weight's storage. It tells what PyTorch's tracers ask: its identity and its size."""

    _ANSWERED = frozenset(["_cdata", "_weak_ref", "element_size", "nbytes", "size"])

    def __init__(
        self, storage: torch.UntypedStorage, device: torch.device, snapshot: Tensor | None
    ) -> None:
        self._storage, self.device, self._snapshot = storage, device, snapshot

    def data_ptr(self) -> int:
        if self._snapshot is None:
            refuse_memory("The storage's data_ptr()")
        return int(self._snapshot.untyped_storage().data_ptr())

    def __getattr__(self, name: str) -> object:
        if name in self._ANSWERED:
            return getattr(self._storage, name)
        if name.startswith("_") or not hasattr(torch.UntypedStorage, name):
            raise AttributeError(name)
        refuse_memory(f"The storage's {name}")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, HiddenStorage) and self._storage is other._storage

    def __hash__(self) -> int:
        return id(self._storage)

    def __len__(self) -> int:
        return len(self._storage)

    def __getitem__(self, *_: object) -> NoReturn:
        refuse_memory("The storage")

    __setitem__ = __reduce_ex__ = __getitem__
