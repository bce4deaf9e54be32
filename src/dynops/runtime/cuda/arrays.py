"""Tensors on a GPU as the run path sees them, and tensors over given bytes."""

import numpy as np
import torch
from torch import Tensor

from dynops.core.dtypes import DType, name_of
from dynops.core.errors import InvalidValueError
from dynops.core.spec import Spec
from dynops.runtime.cuda.launch import element_strides


class DeviceView(np.ndarray):
    """A tensor's shape, dtype, strides and address, for NumPy's checks. Never read its elements."""

    tensor: Tensor

    def __array_finalize__(self, parent: object) -> None:
        self.tensor = getattr(parent, "tensor", None)

    def __repr__(self) -> str:
        return f"<{self.dtype} {self.shape} on a GPU>"

    __str__ = __repr__


def torch_dtype(dtype: DType) -> torch.dtype:
    return getattr(torch, name_of(dtype))


def check_layout(culprit: str, spec: Spec) -> None:
    """Refuse a layout that no tensor could have, but that a `Spec` or a C program can describe."""
    size = spec.dtype.itemsize
    if not spec.dtype.isnative or any(stride < 0 or stride % size for stride in spec.strides):
        raise InvalidValueError(
            f"{culprit} is {spec}, but a GPU needs the native byte order, and strides that are "
            "whole elements and not negative."
        )


def tensor_over(memory: Tensor, spec: Spec, offset: int = 0) -> Tensor:
    """View part of a tensor of bytes as a spec. `offset` must suit the elements' alignment."""
    start, size = memory.storage_offset() + offset, spec.dtype.itemsize
    empty = memory.new_empty(0, dtype=torch_dtype(spec.dtype))
    return empty.set_(memory.untyped_storage(), start // size, spec.shape, element_strides(spec))
