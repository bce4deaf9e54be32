"""`tl.Tiling`, `tl.Buffer` and `tl.table`, from which an author's tiling function is written."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, ParamSpec, TypeAlias, get_args

import numpy as np
from numpy.typing import ArrayLike

from dynops.compiler.places import calling_place
from dynops.compiler.tiles.arguments import plain_data
from dynops.compiler.tiles.arithmetic import element_type
from dynops.compiler.tiles.kernel import TileKernel
from dynops.core import tables
from dynops.core.dtypes import Array
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.spec import Spec

P = ParamSpec("P")
OnChip: TypeAlias = Literal["ub", "l1"]


class Buffer:
    """Local memory for one tile, or a region of the workspace.

    Nothing in local memory lasts from one tile to the next. A `double` buffer counts twice against
    a device's capacity, as it would where one copy is filled while the other is in use. The kernel
    sees one. `at` says which of a device's on-chip buffers it lies in, where there are two.
    """

    def __init__(
        self, shape: int | Sequence[int], dtype: object, *, double: bool = False, at: OnChip = "ub"
    ) -> None:
        if at not in get_args(OnChip):
            raise InvalidValueError(f"a buffer lies at 'ub' or 'l1', not {at!r}.")
        self.shape, self.dtype = Spec(shape, dtype).shape, element_type(dtype)
        self.double, self.at = bool(double), at
        self._place = calling_place()

    @property
    def nbytes(self) -> int:
        """The bytes that count against a device's capacity: twice the size, if it is double."""
        return math.prod(self.shape) * self.dtype.itemsize * (1 + self.double)

    def __repr__(self) -> str:
        shape = ",".join(map(str, self.shape))
        return f"{self.dtype}[{shape}]" + " x 2" * self.double + " in L1" * (self.at == "l1")


def table(build: Callable[P, ArrayLike]) -> Callable[P, Array]:
    """Mark a function that builds a constant array from hashable arguments.

    Each result is built once, shared by all plans, and kept within the table budget.
    """

    @functools.wraps(build)
    def dense(*arguments: P.args, **keywords: P.kwargs) -> Array:
        return np.array(build(*arguments, **keywords), order="C")

    return tables.table(dense)


def _constant(name: str, array: object) -> Array:
    """A table in C order that its author cannot change: the array itself, or else a copy."""
    if not isinstance(array, np.ndarray):
        raise InvalidTypeError(f"tables[{name!r}] must be a NumPy array, but is {array!r}.")
    is_constant = not array.flags.writeable and array.base is None
    return array.astype(element_type(array.dtype), "C", copy=not is_constant)


class Tiling:
    """How one step of a call is cut up. A list of them runs in order.

    Args:
        tiles: How many times the kernel runs. Tiles run in any order, on any core.
        kernel: The step's `@dynops.kernel`. Default: the operator's.
        data: Numbers for the kernel, which reads them from `t`. Another int or float compiles
            nothing; a bool, string, dtype or None is a constant in the code.
        local: The buffers, which the kernel reads from `local`.
        shapes: For an operand, another shape of the same size, in which the kernel sees it.
        workspace: Regions that last for the call. This kernel and later ones take them by name.
        tables: Constant arrays, which they also take by name. See `tl.table`.
        sums: For an output, a dtype to sum it in. The kernel then gets zeros in its place, which
            each tile adds to. Afterwards these parts are summed, in an order that `tiles` fixes.
    """

    def __init__(
        self,
        tiles: int,
        *,
        kernel: TileKernel | None = None,
        data: Mapping[str, object] | None = None,
        local: Mapping[str, Buffer] | None = None,
        shapes: Mapping[str, int | Sequence[int]] | None = None,
        workspace: Mapping[str, Buffer] | None = None,
        tables: Mapping[str, Array] | None = None,
        sums: Mapping[str, object] | None = None,
    ) -> None:
        self.tiles, self.kernel = operator.index(tiles), kernel
        self.data = {name: plain_data(name, value) for name, value in (data or {}).items()}
        self.local, self.workspace = dict(local or {}), dict(workspace or {})
        self.shapes = {name: Spec(shape, "u1").shape for name, shape in (shapes or {}).items()}
        self.tables = {name: _constant(name, array) for name, array in (tables or {}).items()}
        self.sums = {name: element_type(dtype) for name, dtype in (sums or {}).items()}
        if not 0 <= self.tiles < 1 << 62:
            raise InvalidValueError(f"a tiling cannot have {tiles} tiles.")
        if not isinstance(kernel, TileKernel | None):
            raise InvalidTypeError(f"kernel={kernel!r} needs @dynops.kernel above it.")
        for part, buffers in {"local": self.local, "workspace": self.workspace}.items():
            for name, buffer in buffers.items():
                if not isinstance(buffer, Buffer):
                    raise InvalidTypeError(f"{part}[{name!r}] must be a tl.Buffer, not {buffer!r}.")
