"""Kernel launches as plain data, so that a tiling needs neither arrays nor a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from dynops.core.dtypes import Array, DType, part_dtype
from dynops.core.errors import InvalidValueError
from dynops.core.spec import Spec

LEAST_DOT_SIDE = 16
DESCRIPTOR_ALIGNMENT = 16  # bytes, of the start and of every stride but the last


class Gpu(NamedTuple):
    """What a tiling may know of the card."""

    backend: str  # "cuda" or "hip"
    architecture: int | str
    warp_size: int
    multiprocessors: int
    shared_bytes: int  # for one program

    @property
    def has_copy_engine(self) -> bool:
        """Whether tensor descriptors are more than pointers."""
        return isinstance(self.architecture, int) and self.architecture >= 90

    def dot_precision(self, dtype: DType) -> str:
        """The mode of `tl.dot` that keeps the dtype's accuracy and uses the matrix unit."""
        return "tf32x3" if self.backend == "cuda" and dtype == np.float32 else "ieee"


@dataclass(frozen=True)
class Address:
    """A pointer into the input or output `name`. A complex number is two elements of `dtype`."""

    name: str
    dtype: DType
    offset: int = 0  # in bytes


@dataclass(frozen=True)
class Scratch:
    """A pointer to a region of the workspace. Equal ones are the same region."""

    name: str
    dtype: DType
    size: int  # in elements


@dataclass(frozen=True)
class Descriptor:
    """An operand that is read in blocks, through a tensor descriptor. Strides count elements."""

    start: Address
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: tuple[int, ...]


class JitFunction(Protocol):
    """A function under `triton.jit`."""

    arg_names: list[str]


# A NumPy array is a constant table, and reaches the kernel as a pointer.
Buffer: TypeAlias = "Address | Descriptor | Scratch | Array"
Argument: TypeAlias = "Buffer | JitFunction | tuple[Argument, ...] | float | str | None"


class GridLaunch(NamedTuple):
    """One run of a kernel over a one-dimensional grid, whose other axes would stop at 65535."""

    kernel: JitFunction
    programs: int
    arguments: Mapping[str, Argument]
    warps: int = 4
    stages: int = 1  # of software pipelining
    registers: int | None = None  # a cap for each thread, where more programs at once pay
    unaligned: "GridLaunch | None" = (
        None  # runs in its place if an operand in `Descriptor` is misaligned
    )

    @classmethod
    def of(
        cls, kernel: JitFunction, programs: int, offered: Mapping[str, Argument], warps: int = 4
    ) -> "GridLaunch":
        """With those of the offered arguments that the kernel takes."""
        return cls(kernel, programs, {name: offered[name] for name in kernel.arg_names}, warps)


def address(name: str, spec: Spec, offset: int = 0) -> Address:
    return Address(name, part_dtype(spec.dtype), offset)


def element_strides(spec: Spec) -> tuple[int, ...]:
    return tuple(stride // spec.dtype.itemsize for stride in spec.strides)


def power_of_two(least: int) -> int:
    """The next one up. Every side of a Triton tensor is one."""
    return 1 << max(least - 1, 0).bit_length()


def batch_stride(spec: Spec, core_axes: int) -> int:
    """In elements. The kernels walk one batch axis, so the array's must merge into one."""
    axes = zip(spec.shape[:-core_axes], element_strides(spec), strict=False)
    walked = [(length, stride) for length, stride in axes if length != 1]
    if any(outer != length * inner for (_, outer), (length, inner) in pairwise(walked)):
        raise InvalidValueError(f"On a GPU, the batch axes of {spec} must be evenly spaced.")
    return walked[-1][1] if walked else 0
