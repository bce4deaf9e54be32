"""What a tiling for a GPU consists of. It is plain data, and needs neither arrays nor a GPU."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeAlias

from dynops.core.batches import merge_axes
from dynops.core.dtypes import Array, DType
from dynops.core.spec import Spec

LEAST_DOT_SIDE = 16  # `tl.dot` takes no smaller tile
WIDEST_ACCESS = 16  # bytes. Such loads, and tensor descriptors, need addresses that are so aligned


class GpuProperties(NamedTuple):
    """What a tiling may know of the GPU."""

    backend: str  # "cuda" or "hip"
    architecture: int | str
    warp_size: int
    multiprocessors: int
    shared_bytes: int  # the shared memory that one program may use
    name: str = ""

    @property
    def kind(self) -> str:
        return "cuda"

    @property
    def label(self) -> str:
        return f"{self.name} ({'sm_' * (self.backend == 'cuda')}{self.architecture})"

    @property
    def cores(self) -> int:
        return self.multiprocessors

    @property
    def has_copy_engine(self) -> bool:
        """Whether tensor descriptors are more than pointers."""
        return isinstance(self.architecture, int) and self.architecture >= 90


@dataclass(frozen=True)
class Address:
    """A pointer into the input or output `name`. For complex numbers, it points to their parts."""

    name: str
    dtype: DType
    offset: int = 0  # in bytes


@dataclass(frozen=True)
class Scratch:
    """A pointer to the region `name` of the workspace."""

    name: str
    dtype: DType
    size: int  # in elements
    offset: int = 0  # in bytes


@dataclass(frozen=True)
class Descriptor:
    """An operand that is read in blocks, through a tensor descriptor. Strides count elements."""

    start: Address | Scratch
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block: tuple[int, ...]


@dataclass(frozen=True)
class Addresses:
    """Any number of pointers, which reach the kernel as a tuple of `opaque` integers."""

    pointers: tuple[Address | Scratch, ...]


class JitFunction(Protocol):
    """A function under `triton.jit`."""

    arg_names: list[str]
    __name__: str
    fn: Callable[..., None]

    def run(self, *arguments: object, **options: object) -> object: ...


# A NumPy array comes from a `table` function, and reaches the kernel as a pointer.
Buffer: TypeAlias = "Address | Descriptor | Scratch | Array"
Argument: TypeAlias = "Buffer | Addresses | JitFunction | tuple[Argument, ...] | float | str | None"


class GridLaunch(NamedTuple):
    """One run of a kernel. Its grid has one axis, because CUDA's other two stop at 65535."""

    kernel: JitFunction
    programs: int
    arguments: Mapping[str, Argument]  # those that the kernel does not take are ignored
    warps: int = 4
    stages: int = 1  # the depth of software pipelining
    registers: int | None = None  # a cap for each thread, where more programs at once pay
    unaligned: "GridLaunch | None" = None  # runs in its place if an input's address is unaligned
    library: tuple[str, str] | None = None  # the name and the file of LLVM IR that it calls


class ValueCheck(NamedTuple):
    """A step on the host: `check` sees an input's values, and raises if they are wrong.

    While a graph is captured, values on the GPU cannot be seen, and go unchecked.
    """

    name: str
    check: Callable[..., object]
    copy: Scratch | None = None  # gets the values, in C order
    bounds: tuple[int, int] = (0, 0)  # an unchecked value beyond them is copied as 0
    beside: str | None = None  # another input, whose values `check` gets after those


class Report(NamedTuple):
    """A step on the host: `check` sees what the kernels left in a region, and may raise.

    It waits for the GPU. While a graph is captured, it is left out.
    """

    region: Scratch
    check: Callable[[Array], None]

    @property
    def name(self) -> str:
        return self.region.name


Step: TypeAlias = GridLaunch | ValueCheck | Report


class GpuTiling(NamedTuple):
    """A call's steps on a GPU."""

    strategy: str
    why: str
    steps: Sequence[Step]
    # For each kernel whose tile depends on the lengths, a launch of every variant. They are
    # compiled together, so that a new length compiles nothing. Each tuple is made once.
    families: tuple[tuple[GridLaunch, ...], ...] = ()


class NeedsDense(Exception):
    """A tiling cannot walk this operand's strides. It is asked again, with a dense stand-in."""

    def __init__(self, name: str) -> None:
        self.name = name


def address(name: str, spec: Spec, offset: int = 0) -> Address:
    """A pointer into the operand `name`, with the dtype of its spec."""
    return Address(name, spec.dtype, offset)


def element_strides(spec: Spec) -> tuple[int, ...]:
    return tuple([stride // spec.dtype.itemsize for stride in spec.strides])


def power_of_two(least: int) -> int:
    """The smallest power of two from `least` up. Every side of a Triton tensor must be one."""
    return 1 << operator.index(max(least - 1, 0).bit_length())


def batch_stride(name: str, spec: Spec, core_axes: int) -> int:
    """The stride, in elements, of an operand's batch axes merged into one.

    The kernels walk one batch axis, so this raises `NeedsDense` if the axes do not merge.
    """
    rank = spec.ndim - core_axes
    axes = merge_axes(spec.shape[:rank], element_strides(spec)[:rank])
    if len(axes) > 1:
        raise NeedsDense(name)
    return axes[0].strides[0] if axes else 0
