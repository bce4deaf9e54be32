"""`tl.Tiling` and `tl.Buffer`, which an author's tiling function returns."""

import math
import operator
from collections.abc import Mapping, Sequence

from dynops.compiler.places import calling_place
from dynops.compiler.tiles.arguments import plain_data
from dynops.compiler.tiles.arithmetic import element_type
from dynops.core.errors import InvalidTypeError, InvalidValueError
from dynops.core.spec import Spec


class Buffer:
    """Local memory for one tile. Nothing in it lasts from one tile to the next.

    A `double` buffer counts twice against a device's capacity, as it would where one copy is
    filled while the other is in use. The kernel sees one.
    """

    def __init__(self, shape: int | Sequence[int], dtype: object, *, double: bool = False) -> None:
        self.shape, self.dtype = Spec(shape, dtype).shape, element_type(dtype)
        self.double = bool(double)
        self._place = calling_place()

    @property
    def nbytes(self) -> int:
        """As counted against the capacity."""
        return math.prod(self.shape) * self.dtype.itemsize * (1 + self.double)

    def __repr__(self) -> str:
        return f"{self.dtype}[{','.join(map(str, self.shape))}]" + " x 2" * self.double


class Tiling:
    """How one call is cut up.

    Args:
        tiles: How many times the kernel runs. Tiles run in any order, on any core.
        data: Numbers for the kernel, which reads them from `t`. Another int or float compiles
            nothing; a bool, string, dtype or None is a constant in the code.
        local: The buffers, which the kernel reads from `local`.
        shapes: For an operand, another shape of the same size, in which the kernel sees it.
    """

    def __init__(
        self,
        tiles: int,
        *,
        data: Mapping[str, object] | None = None,
        local: Mapping[str, Buffer] | None = None,
        shapes: Mapping[str, int | Sequence[int]] | None = None,
    ) -> None:
        self.tiles = operator.index(tiles)
        self.data = {name: plain_data(name, value) for name, value in (data or {}).items()}
        self.local = dict(local or {})
        self.shapes = {name: Spec(shape, "u1").shape for name, shape in (shapes or {}).items()}
        if not 0 <= self.tiles < 1 << 62:
            raise InvalidValueError(f"a tiling cannot have {tiles} tiles.")
        for name, buffer in self.local.items():
            if not isinstance(buffer, Buffer):
                raise InvalidTypeError(f"local[{name!r}] must be a tl.Buffer, but is {buffer!r}.")
