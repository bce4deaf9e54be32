"""PyTorch's part in the native path: how to look at a plain tensor, and how to allocate one."""

import ctypes
import operator
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from dynops.compiler import pack_record
from dynops.core.dtypes import name_of
from dynops.core.spec import SURE_TO_FIT, Spec, extent
from dynops.runtime.cpu import objects
from dynops.runtime.cpu.arrays import as_tensor, capsule_contents
from dynops.runtime.cpu.pool import c_function

PLAIN = (Tensor, torch.nn.Parameter)
_empty_strided = torch._C._dynamo.guards._empty_strided_cpu  # in half the time of `torch.empty`


def _to_dlpack(tensor: Tensor) -> object:
    """Export a tensor through DLPack, but first raise if it has no address.

    PyTorch 2.6 would look through the wrapper of a finished transform, which has none.
    """
    tensor.data_ptr()
    return torch._C._to_dlpack(tensor)


# The objects that `objects.Torch` has the addresses of, by the names of its fields.
_FOR_THE_ENTRY = {
    "tensor": Tensor,
    "parameter": torch.nn.Parameter,
    **{name: getattr(Tensor, name) for name in ("is_neg", "is_conj", "storage_offset", "data_ptr")},
    "requires_grad": operator.attrgetter("requires_grad"),
    "is_grad_enabled": torch.is_grad_enabled,
    "dispatch_modes": torch._C._len_torch_dispatch_stack,
    "is_tracing": torch._C._is_tracing,
    "forward_level": partial(getattr, torch.autograd.forward_ad, "_current_level"),
    "to_dlpack": _to_dlpack,
    "mark_written": lambda tensor: torch._C._increment_version((tensor,)),
}
c_function("Py_IncRef", None, ctypes.py_object)(_FOR_THE_ENTRY)  # never freed
FILL_VIEW = 5  # its place among the words of DLPack's exchange table
_addresses = {name: id(item) for name, item in _FOR_THE_ENTRY.items()} | {"fill_view": 0}
if _capsule := getattr(Tensor, "__dlpack_c_exchange_api__", None):
    _table = (ctypes.c_size_t * (FILL_VIEW + 1)).from_address(capsule_contents(_capsule))
    if _table[0] & objects.LOW_HALF == 1:  # the table's major version
        _addresses["fill_view"] = _table[FILL_VIEW]
objects.TORCH[:] = pack_record(objects.Torch, **_addresses).words


def allocator(spec: Spec) -> Callable[[], Tensor]:
    """A function that allocates a tensor for a spec.

    A large tensor is allocated by NumPy, which asks for huge pages.
    """
    size, (low, high) = spec.dtype.itemsize, extent(spec)
    if low or high > SURE_TO_FIT or any(s % size for s in spec.strides) or not spec.dtype.isnative:
        return lambda: as_tensor(spec.empty())
    strides = tuple([stride // size for stride in spec.strides])
    return partial(_empty_strided, spec.shape, strides, getattr(torch, name_of(spec.dtype)))
