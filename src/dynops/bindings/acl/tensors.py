"""`aclTensor`: a view of device memory."""

import math
from dataclasses import dataclass

from dynops.bindings.acl.abi import not_null, read, signed
from dynops.bindings.acl.memory import Block, DeviceMemory, check_side
from dynops.core.dtypes import COMPLEXES, INTEGERS, as_dtype
from dynops.core.errors import InvalidValueError
from dynops.core.forking import cached_property
from dynops.core.spec import Spec, extent, in_format

# In the order of the enums in acl.h.
DTYPES = ("float32", "float16", "bfloat16", "float64", *COMPLEXES, "bool", *INTEGERS)
FORMATS = ("ND", "NCHW", "NHWC", "NC1HWC0")
MAX_RANK = 64  # NumPy's


@dataclass(eq=False)
class Tensor:
    """What `aclCreateTensor` makes: a spec, and the memory that it describes."""

    spec: Spec  # with its format
    data: int
    first: int  # the address of its first element
    storage_bytes: int
    block: Block | None  # as it was when the tensor was made
    memory: DeviceMemory

    def check_memory(self, name: str) -> None:
        """Refuse a tensor whose view or storage is not in live device memory."""
        if self.spec.size:
            not_null(**{f"the data of {name}": self.data})
            check_side(f"the data of {name}", self.data, self.block, on_device=True)
            assert self.block
            low, high = extent(self.spec)
            self.block.check(f"the view of {name}", self.first + low, self.first + high)
            self.block.check(f"the storage of {name}", self.data, self.data + self.storage_bytes)
            if self.block.is_on_gpu and self.first % (size := self.spec.dtype.itemsize):
                raise InvalidValueError(
                    f"on a GPU, the address of {name} must be a multiple of {size}."
                )

    @cached_property
    def array(self) -> object:
        """The tensor as an array of its device. Call `check_memory` first."""
        if not (self.spec.size and self.block):
            return self.memory.empty_array(self.spec)
        return self.block.view(self.spec, self.first - self.block.start)


def _shape(name: str, pointer: int, rank: int) -> tuple[int, ...]:
    if rank > MAX_RANK:
        raise InvalidValueError(f"{name} has {rank} axes, but can have at most {MAX_RANK}.")
    not_null(**{name: pointer or not rank})
    if min(shape := read(pointer, rank, "q"), default=0) < 0:
        raise InvalidValueError(f"{name} is {shape}, which has a negative length.")
    return shape


def make_tensor(
    memory: DeviceMemory,
    view_shape: int,
    view_rank: int,
    data_type: int,
    strides: int,
    offset: int,
    format: int,
    storage_shape: int,
    storage_rank: int,
    data: int,
) -> Tensor:
    """Make a tensor from the arguments of `aclCreateTensor`. Its memory is checked later."""
    shape = _shape("viewShape", view_shape, view_rank)
    storage = _shape("storageShape", storage_shape, storage_rank)
    for name, number, known in (("dataType", data_type, DTYPES), ("format", format, FORMATS)):
        if number >= len(known):
            raise InvalidValueError(f"{name}={signed(number)} is none of those in acl.h.")
    dtype = as_dtype(DTYPES[data_type])
    steps = [step * dtype.itemsize for step in read(strides, view_rank, "q")] if strides else None
    spec = in_format(Spec(shape, dtype, steps), FORMATS[format])
    first = data + signed(offset) * dtype.itemsize
    return Tensor(spec, data, first, math.prod(storage) * dtype.itemsize, memory.find(data), memory)
