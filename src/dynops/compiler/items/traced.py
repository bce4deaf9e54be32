"""`Traced`: what a vectorized function gets in place of an array.

A traced array is a NumPy array of the ids that `recording.py` gives to elements, so NumPy itself
carries out indexing, reshaping and assignment, with its own rules for what is a view. The ids are
floats, and a complex element has a complex id, so that even `.real` is a view. A dynamic axis has a
length of 1 among the ids.
"""

from __future__ import annotations

import inspect
import math
import operator
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, NoReturn, cast

import numpy as np
from numpy.typing import DTypeLike

from dynops.compiler.items import graph
from dynops.compiler.items.graph import Axis, Node, Shape
from dynops.compiler.items.recording import (
    ANOTHER_CALL,
    check_size,
    checked_dtype,
    current_trace,
    refuse,
    refuse_function,
    running_trace,
)
from dynops.compiler.items.stand_ins import STAND_INS, Rule, xp
from dynops.core.dtypes import Array, DType, complex_dtype, part_dtype

WEAK_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
MAKE_IT_TRACED = "Make an array to fill with np.zeros_like(x), which also takes shape=."


def _call(
    function: object, name: str, arguments: Sequence[object], keywords: dict[str, object]
) -> Traced:
    """Run the stand-in for one of NumPy's functions, and see to its `out=`."""
    stand_in, target = STAND_INS.get(function) or refuse_function(name), keywords.pop("out", None)
    if not isinstance(target, Traced | None):
        refuse(
            "an item's values are written to an ordinary array, which all items would share. "
            f"{MAKE_IT_TRACED} Or write a = a + b in place of a += b."
        )
    takes_mask = isinstance(function, np.ufunc) and target is not None
    mask = keywords.pop("where", None) if takes_mask else None
    if mask is not None:  # what is left out must neither fail nor put NaNs in a gradient
        arguments = [x if is_weak(x) else xp.where(mask, x, True) for x in arguments]
    try:
        result = stand_in(*arguments, **keywords)
    except TypeError:
        try:
            inspect.signature(stand_in).bind(*arguments, **keywords)
        except TypeError as error:
            refuse(f"{name} takes fewer options here: {error}. Use np.where, or a separate step.")
        raise
    if target is None:
        return result
    if not np.can_cast(result.dtype, target.dtype, "same_kind"):
        raise TypeError(f"the {result.dtype} result of {name} does not fit in {target.dtype}.")
    target[...] = result if mask is None else xp.where(mask, result, target)
    return target


def _operator(ufunc: np.ufunc) -> tuple[Rule, Rule, Rule]:
    """An operator's method, its reflection, and its form in place."""

    def forward(*operands: object) -> Traced:
        if not all(isinstance(x, OPERANDS) or hasattr(x, "__array__") for x in operands):
            return cast(Traced, NotImplemented)  # the user's own class may have the operator
        # Python's own numbers stay Python's, and so weak, under its operators.
        are_weak = all(is_weak(x) or type(x) is bool for x in operands)
        if are_weak and ufunc in (np.add, np.subtract, np.multiply, np.negative):
            operands = tuple(
                x.astype(int) if x.dtype == bool else x for x in map(as_traced, operands)
            )
        result = STAND_INS[ufunc](*operands)
        result.is_weak = are_weak
        return result

    def in_place(self: Traced, other: object) -> Traced:
        if isinstance(self.ids, np.ndarray):
            return self.__array_ufunc__(ufunc, "__call__", self, other, out=(self,))
        return forward(self, other)

    return forward, lambda self, other: forward(other, self), in_place


def _methods(names: str) -> list[Rule]:
    """The methods that do what NumPy's functions of the same names do."""

    def method(name: str) -> Rule:
        function = getattr(np, name)
        return lambda *arguments, **keywords: _call(function, f".{name}", arguments, keywords)

    return [*map(method, names.split())]


def _refusing(message: str) -> Callable[..., NoReturn]:
    """A method that refuses every call, with this message."""
    return lambda *_, **__: refuse(message)


class Dynamic(NamedTuple):
    """A traced array's dynamic axis, and which of its axes that is."""

    axis: Axis
    position: int


class Traced:
    """An array or a scalar of one item. It has a shape and a dtype, but no values."""

    __array_priority__ = 1000

    def __init__(
        self, ids: Array, dtype: DType, dynamic: Dynamic | None = None, is_weak: bool = False
    ) -> None:
        self._ids = ids  # a NumPy scalar for a scalar, which cannot be changed in place
        self.dtype, self.dynamic, self._trace = dtype, dynamic, running_trace()
        self.is_weak = is_weak  # whether it stands for a Python number
        if type(ids) is np.ndarray:
            self._trace.arrays.append(weakref.ref(ids))

    @staticmethod
    def of(real: Node, imag: Node | None = None, dynamic: Dynamic | None = None) -> Traced:
        """The array that holds a node, or two as its real and imaginary parts."""
        trace = running_trace()
        ids, dtype = trace.ids(real), real.dtype
        if imag is not None:
            ids, dtype = np.asarray(ids + 1j * trace.ids(imag)), complex_dtype(dtype)
        return Traced(ids[()], dtype, dynamic)

    @staticmethod
    def of_next(nodes: Iterator[Node], dtype: DType, dynamic: Dynamic | None = None) -> Traced:
        """The array that holds the next node, or the next two if the dtype is complex."""
        return Traced.of(next(nodes), next(nodes) if dtype.kind == "c" else None, dynamic)

    @property
    def ids(self) -> Array:
        """The id of each element. They mean nothing in another trace."""
        return self._ids if self._trace is current_trace() else refuse(ANOTHER_CALL)

    def nodes(self) -> list[Node]:
        """The node of the real part, and that of the imaginary part if there is one."""
        if not self.is_complex:
            return [self._trace.node(self.ids, self.dtype)]
        return [self._trace.node(x, part_dtype(self.dtype)) for x in (self.ids.real, self.ids.imag)]

    def node(self) -> Node:
        """The node of a real array."""
        (node,) = self.nodes()
        return node

    def with_ids(self, ids: Array) -> Traced:
        """An array of the same elements, whose dynamic axis has not moved."""
        return Traced(ids, self.dtype, self.dynamic)

    def read_only(self) -> Traced:
        """A view that refuses writes. An array with no axes becomes a scalar."""
        ids = np.broadcast_to(self.ids, self.ids.shape)[()]
        return Traced(ids, self.dtype, self.dynamic, self.is_weak)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that `isinstance` answers as it would for the real thing
        if self.is_weak:
            return WEAK_TYPES[self.dtype.kind]
        return np.ndarray if isinstance(self._ids, np.ndarray) else self.dtype.type

    def __repr__(self) -> str:
        return f"<traced {self.dtype}[{', '.join(map(str, self.lengths))}]>"

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def lengths(self) -> tuple[int | str, ...]:
        """The shape, with a dynamic axis's name in place of its length."""
        lengths: list[int | str] = [*self._ids.shape]
        if self.dynamic:
            lengths[self.dynamic.position] = self.dynamic.axis.name
        return tuple(lengths)

    @property
    def shape(self) -> Shape:
        """The shape as the user's code sees it, where a `Length` passes for an integer."""
        return tuple(cast(int, Length(Axis(n))) if isinstance(n, str) else n for n in self.lengths)

    @property
    def ndim(self) -> int:
        return self.ids.ndim

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def real(self) -> Traced:
        return Traced(self.ids.real, part_dtype(self.dtype), self.dynamic, self.is_weak)

    @real.setter
    def real(self, value: object) -> None:
        self.real[...] = value

    @property
    def imag(self) -> Traced:
        return Traced(self.ids.imag, part_dtype(self.dtype), self.dynamic, self.is_weak)

    @imag.setter
    def imag(self, value: object) -> None:
        self.imag[...] = value

    @property
    def T(self) -> Traced:
        return self.transpose()

    @property
    def mT(self) -> Traced:
        return self.swapaxes(-1, -2)

    def astype(self, dtype: DTypeLike, copy: bool = True) -> Traced:
        if (dtype := checked_dtype(dtype)) == self.dtype:
            return self.copy() if copy or self.is_weak else self
        if dtype.kind == "b":
            return xp.not_equal(self, 0)
        real, *imag = (graph.cast(part, part_dtype(dtype)) for part in self.nodes())
        if dtype.kind != "c":
            return Traced.of(real, None, self.dynamic)
        return Traced.of(real, imag[0] if imag else graph.filled(real, 0), self.dynamic)

    def copy(self, order: str = "C") -> Traced:
        return self.with_ids(self.ids.copy())

    def conj(self) -> Traced:
        return xp.conjugate(self) if self.is_complex else self  # NumPy makes no copy either

    def reshape(self, *shape: object, order: str = "C") -> Traced:
        return xp.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: object) -> Traced:
        return xp.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def flatten(self, order: str = "C") -> Traced:
        return self.ravel(order).copy()

    def fill(self, value: object) -> None:
        self[...] = value

    def sort(self, axis: int = -1) -> None:
        self[...] = xp.sort(self, axis)

    def __len__(self) -> int:
        if self.dynamic and self.dynamic.position == 0:
            refuse(
                f"the axis {self.dynamic.axis.name} is dynamic, so it has no len(), and Python "
                "cannot loop over it. Use x.shape[0], or dynops.scan."
            )
        return len(self.ids)

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: object) -> Traced:
        return STAND_INS[operator.getitem](self, key)

    def __setitem__(self, key: object, value: object) -> None:
        STAND_INS[operator.setitem](self, key, value)

    def __pow__(self, other: object) -> Traced:
        is_square = self.ndim and type(other) is int and other == 2  # which keeps booleans in int8
        return xp.square(self) if is_square else _operator(np.power)[0](self, other)

    def __divmod__(self, other: object) -> tuple[Traced, Traced]:
        return self // other, self % other

    def __rdivmod__(self, other: object) -> tuple[Traced, Traced]:
        return self.__rfloordiv__(other), self.__rmod__(other)

    def __round__(self, digits: int | None = None) -> Traced:
        found = self.round().astype(np.int64) if digits is None else self.round(digits)
        found.is_weak = self.is_weak or digits is None
        return found

    def __array_ufunc__(
        self,
        ufunc: np.ufunc,
        method: str,
        *inputs: object,
        out: Sequence[object] = (None,),
        **keywords: object,
    ) -> Traced:
        name, keywords["out"] = f"the ufunc {ufunc.__name__}", out[0]
        if method == "__call__":
            return _call(ufunc, name, inputs, keywords)
        return _call((ufunc, method), f"{name}.{method}", inputs, keywords)

    def __array_function__(
        self,
        function: Callable[..., object],
        _: object,
        arguments: Sequence[object],
        keywords: dict[str, object],
    ) -> object:
        module, name = function.__module__, function.__name__
        keywords = {key: x for key, x in keywords.items() if key != "device"}  # like= adds it
        return _call(function, f"{module}.{name}".replace("numpy.", "np."), arguments, keywords)

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            refuse_function(f"an array's .{name}")
        raise AttributeError(f"an array has no attribute {name!r}")

    conjugate, __copy__, __deepcopy__ = conj, copy, copy
    __add__, __radd__, __iadd__ = _operator(np.add)
    __sub__, __rsub__, __isub__ = _operator(np.subtract)
    __mul__, __rmul__, __imul__ = _operator(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operator(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operator(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operator(np.remainder)
    __rpow__, __ipow__ = _operator(np.power)[1:]
    __matmul__, __rmatmul__, __imatmul__ = _operator(np.matmul)
    __and__, __rand__, __iand__ = _operator(np.bitwise_and)
    __or__, __ror__, __ior__ = _operator(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operator(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operator(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operator(np.right_shift)
    __lt__, __le__ = _operator(np.less)[0], _operator(np.less_equal)[0]
    __gt__, __ge__ = _operator(np.greater)[0], _operator(np.greater_equal)[0]
    __eq__, __ne__ = _operator(np.equal)[0], _operator(np.not_equal)[0]  # type: ignore[assignment]
    __neg__, __pos__ = _operator(np.negative)[0], _operator(np.positive)[0]
    __abs__, __invert__ = _operator(np.absolute)[0], _operator(np.invert)[0]
    all, any, sum, prod, min, max = _methods("all any sum prod min max")
    mean, var, std = _methods("mean var std")
    cumsum, cumprod, argmin, argmax, argsort = _methods("cumsum cumprod argmin argmax argsort")
    clip, round, dot, trace, repeat, take = _methods("clip round dot trace repeat take")
    ravel, squeeze, swapaxes, diagonal = _methods("ravel squeeze swapaxes diagonal")

    __bool__ = _refusing(
        "a value decides an `if`, `while`, `and`, `or`, `not`, `min` or `max`, but each item would "
        "go its own way. Use np.where, dynops.while_loop, &, |, ~, np.minimum or np.maximum."
    )
    __float__ = _refusing(
        "a value is needed as a Python number, but it differs between items. Use NumPy's functions "
        f"in place of math's, and .astype in place of float() or int(). {MAKE_IT_TRACED}"
    )
    __int__ = __complex__ = __floor__ = __ceil__ = __trunc__ = item = tolist = __float__
    __index__ = __hash__ = _refusing(
        "a value is needed as a Python integer or key, but it differs between items. For a loop, "
        "use dynops.while_loop. To index a constant table, use np.array(table, like=i[...])[i]."
    )
    __array__ = _refusing(
        "an item's values go to np.array, np.asarray, an ordinary array's method or another "
        "library, such as SciPy, but they are not known while compiling. Use np.stack, "
        "np.array(..., like=an_array), .astype, a @ b in place of a.dot(b), or the NumPy functions "
        f"that the manual lists. {MAKE_IT_TRACED}"
    )


OPERANDS = Traced, int, float, complex, list, tuple, range  # with whatever has an `__array__`


class Length(Traced):
    """The length of a dynamic axis: a number in arithmetic, and that axis in a shape."""

    def __init__(self, axis: Axis) -> None:
        super().__init__(Traced.of(graph.length(axis)).ids, graph.INT64, is_weak=True)
        self.axis = axis

    def __eq__(self, other: object) -> Traced | bool:  # type: ignore[override]
        """An axis is as long as itself, so that code may assert that shapes agree."""
        return (isinstance(other, Length) and other.axis == self.axis) or super().__eq__(other)

    def __ne__(self, other: object) -> Traced | bool:  # type: ignore[override]
        return (self == other) is not True and super().__ne__(other)

    __index__ = __hash__ = _refusing(
        "the length of a dynamic axis is needed as a Python integer, but it differs between calls. "
        "Use np.zeros_like(x, shape=...) or np.arange(length, like=x), and loop with dynops.scan."
    )


def is_traced(value: object) -> bool:
    """Whether a value is traced, or is a list that holds such a one."""
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    return isinstance(value, Traced)


def is_weak(value: object) -> bool:
    """Whether a value is a Python number, which takes the precision of the arrays that it meets."""
    return value.is_weak if isinstance(value, Traced) else type(value) in (int, float, complex)


def as_traced(value: object) -> Traced:
    """Any operand as a traced array: a constant, or a list that may hold traced arrays."""
    if isinstance(value, Traced):
        return value
    if is_traced(value):
        return xp.stack(value)
    if hasattr(value, "requires_grad"):
        refuse("a tensor is captured, so it would get no gradient. Pass it as an argument.")
    if hasattr(value, "__array_ufunc__") and type(value) not in (np.ndarray, np.memmap):
        refuse(f"a {type(value).__name__} has its own arithmetic. Convert it with np.asarray.")
    check_size((array := np.asarray(value)).shape)
    if type(value) is int and array.dtype == object:  # such as 10**23
        array = array.astype(float)
    array = array.astype(checked_dtype(array.dtype), order="C")
    if array.dtype.kind == "c":
        found = Traced.of(graph.constant(array.real.copy()), graph.constant(array.imag.copy()))
    else:
        found = Traced.of(graph.constant(array))
    found.is_weak = is_weak(value)
    return found
