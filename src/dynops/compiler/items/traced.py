"""`Traced`: what a vectorized function gets in place of an array, and the `Trace` that it is in.

Every element that a trace has computed has an id. A traced array is a NumPy array of such ids, so
NumPy itself carries out indexing, reshaping and assignment, with its own rules for what is a view.
The ids are floats, and a complex element has a complex id, so that even `.real` is a view. The id 0
stands for the number 0. A dynamic axis has a length of 1 among the ids.
"""

from __future__ import annotations

import contextlib
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from dynops.compiler.items import graph
from dynops.compiler.items.graph import Axis, Node, Shape
from dynops.compiler.places import Misuse, SourceLine, calling_place
from dynops.core.dtypes import Array, DType, complex_dtype, part_dtype
from dynops.core.errors import Error

F = TypeVar("F", bound=Callable[..., object])

MOST_ELEMENTS = 1 << 19  # in one array, counting both parts of a complex number
MOST_OPERATIONS = 5000
NO_FAILURE = 1 << 15  # above the number of any check
CODE = np.dtype(np.int32)
WEAK_TYPES: dict[str, type] = {"i": int, "f": float, "c": complex}

LINALG = "solve", "inv", "det", "slogdet", "cholesky"  # these mean our operators of the same names
# The stand-ins for NumPy's functions. The modules that define them fill this in.
FUNCTIONS: dict[object, Callable[..., Any]] = {}
_TRACE: ContextVar[Trace] = ContextVar("trace")


class Failure(NamedTuple):
    """A way in which an item can fail while the kernel runs."""

    error: type[Error]
    words: str
    place: SourceLine | None


class Trace:
    """One run of a function on traced arrays."""

    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._starts = [1]  # the first id of each node, and then the next id
        self.failures: list[Failure] = []
        self.failed = graph.constant(np.array(NO_FAILURE, CODE))  # the first failure's number
        self.refusal: Misuse | None = None  # kept, since NumPy and users may catch it
        self.nonempty: set[str] = set()  # the dynamic axes that must have a step
        self.loops = 0
        self.arrays: list[Array] = []  # the ids of every traced array, oldest first

    @contextlib.contextmanager
    def running(self) -> Iterator[Trace]:
        token = _TRACE.set(self)
        try:
            yield self
        finally:
            _TRACE.reset(token)

    @contextlib.contextmanager
    def in_loop(self) -> Iterator[None]:
        """Make all arrays read-only while a loop's step is traced, since it is traced only once."""
        writable = [ids for ids in self.arrays if ids.flags.writeable]
        for ids in writable:
            ids.flags.writeable = False
        yield
        for ids in writable:
            ids.flags.writeable = True

    def ids(self, node: Node) -> Array:
        """Give ids to a node's elements."""
        check_size(node.shape)
        if len(self._nodes) == MOST_OPERATIONS:
            refuse(
                f"the function has more than {MOST_OPERATIONS} operations. A Python loop is "
                "unrolled: write a long one with dynops.scan."
            )
        start = self._starts[-1]
        if node.size:
            self._nodes.append(node)
            self._starts.append(start + node.size)
        return np.arange(start, start + node.size, dtype=np.float64).reshape(node.shape)

    def node(self, ids: Array, dtype: DType) -> Node:
        """The node that holds the elements with these real ids."""
        check_size(ids.shape)
        table, zero = np.asarray(ids).astype(np.int64), graph.constant(np.zeros((), dtype))
        if not table.size:
            return graph.take([zero], table)
        starts = np.array([0, *self._starts[:-1]])
        return graph.take(*graph.used_sources([zero, *self._nodes], starts, table))

    def fail_if(self, mask: Traced, error: type[Error], words: str) -> None:
        """Make an item fail if any element of a mask is set."""
        self.failures.append(Failure(error, words, calling_place()))
        failed = np.any(mask).node()
        codes = (graph.constant(np.array(n, CODE)) for n in (len(self.failures) - 1, NO_FAILURE))
        self.failed = graph.apply("minimum", self.failed, graph.apply("where", failed, *codes))


def current_trace() -> Trace | None:
    return _TRACE.get(None)


def refuse(message: str) -> NoReturn:
    """Refuse what the function has just done. The message says what to write instead."""
    error = Misuse(message)
    if trace := current_trace():
        trace.refusal = error
    raise error


def check_size(shape: Shape) -> None:
    if (size := np.prod(shape, dtype=float)) > MOST_ELEMENTS:
        refuse(
            f"an array of one item has {size:.0f} numbers, but the limit is {MOST_ELEMENTS}. Make "
            "a long axis dynamic, or use dynops.matmul and its like for large matrices."
        )


def checked_dtype(dtype: object) -> DType:
    """A dtype in native byte order, if items can have it."""
    found: DType = np.dtype(dtype).newbyteorder("=")  # type: ignore[call-overload]
    if found.kind not in "biu" and found.char not in "fdFD":
        refuse(f"this gives {found} numbers. Convert with .astype(np.float32) or np.float64 first.")
    return found


class Dynamic(NamedTuple):
    """A traced array's dynamic axis, and which of its axes that is."""

    axis: Axis
    position: int


def _operator(ufunc: np.ufunc) -> tuple[Callable[..., Traced], ...]:
    """An operator's method, its reflection, and its form in place."""

    def forward(*operands: Any) -> Traced:
        result: Traced = FUNCTIONS[ufunc](*operands)
        # Python's own numbers stay Python's, and so weak, under its operators.
        result.is_weak = result.dtype.kind != "b" and all(map(is_weak, operands))
        return result

    def in_place(self: Traced, other: object) -> Traced:
        if isinstance(self.ids, np.ndarray):
            return self.__array_ufunc__(ufunc, "__call__", self, other, out=(self,))
        return forward(self, other)

    return forward, lambda self, other: forward(other, self), in_place


def _method(function: Callable[..., object]) -> Callable[..., Any]:
    return lambda self, *arguments, **keywords: FUNCTIONS[function](self, *arguments, **keywords)


def _refusing(message: str) -> Callable[..., NoReturn]:
    return lambda *_, **__: refuse(message)


class Traced:
    """An array or a scalar of one item. It has a shape and a dtype, but no values."""

    __array_priority__ = 1000
    __hash__ = None  # type: ignore[assignment]

    def __init__(
        self, ids: Array, dtype: DType, dynamic: Dynamic | None = None, is_weak: bool = False
    ) -> None:
        self.ids = ids  # a NumPy scalar for a scalar, which cannot be changed in place
        self.dtype, self.dynamic, self.is_weak, self._trace = dtype, dynamic, is_weak, _TRACE.get()
        if type(ids) is np.ndarray:
            self._trace.arrays.append(ids)

    @classmethod
    def of(cls, real: Node, imag: Node | None = None, dynamic: Dynamic | None = None) -> Traced:
        """The array that holds a node, or two as its real and imaginary parts."""
        ids, dtype = _TRACE.get().ids(real), real.dtype
        if imag is not None:
            ids, dtype = np.asarray(ids + 1j * _TRACE.get().ids(imag)), complex_dtype(dtype)
        return cls(ids[()], dtype, dynamic)

    def nodes(self) -> list[Node]:
        """The node of the real part, and that of the imaginary part if there is one."""
        if self._trace is not current_trace():
            refuse("this array belongs to another call of a vectorized function.")
        parts = (self.ids.real, self.ids.imag)[: 1 + self.is_complex]
        return [self._trace.node(part, part_dtype(self.dtype)) for part in parts]

    def node(self) -> Node:
        (node,) = self.nodes()
        return node

    def with_ids(self, ids: Array) -> Traced:
        """An array of the same elements, whose dynamic axis has not moved."""
        return Traced(ids, self.dtype, self.dynamic)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that `isinstance` answers as it would for the real thing
        if self.is_weak:
            return WEAK_TYPES[self.dtype.kind]
        return np.ndarray if isinstance(self.ids, np.ndarray) else self.dtype.type

    def __repr__(self) -> str:
        lengths = [*map(str, self.ids.shape)]
        if self.dynamic:
            lengths[self.dynamic.position] = self.dynamic.axis.name
        return f"<traced {self.dtype}[{', '.join(lengths)}]>"

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    @property
    def shape(self) -> tuple[Any, ...]:
        lengths: list[int | Traced] = [*self.ids.shape]
        if self.dynamic:
            lengths[self.dynamic.position] = Length(self.dynamic.axis)
        return tuple(lengths)

    @property
    def ndim(self) -> int:
        return self.ids.ndim

    @property
    def size(self) -> int | Traced:
        return self.ids.size * Length(self.dynamic.axis) if self.dynamic else self.ids.size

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

    def astype(self, dtype: object, copy: bool = True) -> Traced:
        if (dtype := checked_dtype(dtype)) == self.dtype:
            return self.with_ids(self.ids.copy()) if copy or self.is_weak else self
        if dtype.kind == "b":
            found: Traced = self != 0
            return found
        real, *imag = (graph.cast(part, part_dtype(dtype)) for part in self.nodes())
        if dtype.kind != "c":
            return Traced.of(real, None, self.dynamic)
        return Traced.of(real, imag[0] if imag else graph.filled(real, 0), self.dynamic)

    def __len__(self) -> int:
        if self.dynamic and self.dynamic.position == 0:
            refuse(
                f"the axis {self.dynamic.axis.name} is dynamic, so it has no len(), and Python "
                "cannot loop over it. Use x.shape[0], or dynops.scan."
            )
        return len(self.ids)

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: object, **keywords: Any
    ) -> Any:
        (target, *_), name = keywords.pop("out", [None]), ufunc.__name__
        if target is not None and type(target) is not Traced:
            refuse(NOT_A_CONTAINER)
        function = FUNCTIONS.get(ufunc if method == "__call__" else (ufunc, method))
        if not function:
            refuse_function(name if method == "__call__" else f"{name}.{method}")
        result = function(*inputs, **keywords)
        if target is None:
            return result
        if not np.can_cast(result.dtype, target.dtype, "same_kind"):
            raise TypeError(f"the {result.dtype} result of {name} does not fit in {target.dtype}.")
        target[...] = result
        return target

    def __array_function__(
        self, function: Callable[..., object], _: object, arguments: Any, keywords: Any
    ) -> Any:
        name = function.__name__
        keywords.pop("device", None)  # NumPy adds it to a call with like=
        if function not in FUNCTIONS and function.__module__ == "numpy.linalg" and name in LINALG:
            return getattr(sys.modules["dynops"], name)(*arguments, **keywords)
        if function not in FUNCTIONS:
            refuse_function(f"{function.__module__}.{function.__name__}")
        return FUNCTIONS[function](*arguments, **keywords)

    def __getattr__(self, name: str) -> NoReturn:
        if not name.startswith("_") and hasattr(np.ndarray, name):
            refuse_function(f"an array's .{name}")
        raise AttributeError(f"an array has no attribute {name!r}")

    def __getitem__(self, key: object) -> Traced:
        found: Traced = FUNCTIONS[operator.getitem](self, key)
        return found

    def __setitem__(self, key: object, value: object) -> None:
        FUNCTIONS[operator.setitem](self, key, value)

    def __divmod__(self, other: object) -> tuple[Traced, Traced]:
        return self // other, self % other

    def __round__(self, digits: int | None = None) -> Traced:
        return self.round().astype(np.int64) if digits is None else self.round(digits)  # type: ignore[no-any-return]

    def __copy__(self, *_: object) -> Traced:
        return self.with_ids(self.ids.copy())

    def reshape(self, *shape: object, **keywords: object) -> Traced:
        found: Traced = FUNCTIONS[np.reshape](
            self, shape[0] if len(shape) == 1 else shape, **keywords
        )
        return found

    def transpose(self, *axes: object) -> Traced:
        found: Traced = FUNCTIONS[np.transpose](self, axes[0] if len(axes) == 1 else axes or None)
        return found

    def flatten(self) -> Traced:
        return self.reshape(-1).__copy__()

    def fill(self, value: object) -> None:
        self[...] = value

    T, mT = property(transpose), property(lambda self: self.swapaxes(-1, -2))
    copy = __deepcopy__ = __copy__
    __add__, __radd__, __iadd__ = _operator(np.add)
    __sub__, __rsub__, __isub__ = _operator(np.subtract)
    __mul__, __rmul__, __imul__ = _operator(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _operator(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operator(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operator(np.remainder)
    __pow__, __rpow__, __ipow__ = _operator(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _operator(np.matmul)
    __and__, __rand__, __iand__ = _operator(np.bitwise_and)
    __or__, __ror__, __ior__ = _operator(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operator(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _operator(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operator(np.right_shift)
    __lt__, __le__ = _operator(np.less)[0], _operator(np.less_equal)[0]
    __gt__, __ge__ = _operator(np.greater)[0], _operator(np.greater_equal)[0]
    __eq__, __ne__ = _operator(np.equal)[0], _operator(np.not_equal)[0]
    __neg__, __pos__ = _operator(np.negative)[0], _operator(np.positive)[0]
    __abs__, __invert__ = _operator(np.absolute)[0], _operator(np.invert)[0]
    conj = conjugate = _operator(np.conjugate)[0]
    all, any, sum, prod, min, max = map(_method, (np.all, np.any, np.sum, np.prod, np.min, np.max))
    mean, var, std, cumsum, cumprod = map(_method, (np.mean, np.var, np.std, np.cumsum, np.cumprod))
    argmin, argmax, argsort, dot = map(_method, (np.argmin, np.argmax, np.argsort, np.dot))
    clip, round, trace, ravel = map(_method, (np.clip, np.round, np.trace, np.ravel))
    squeeze, swapaxes, diagonal = map(_method, (np.squeeze, np.swapaxes, np.diagonal))
    repeat, take = map(_method, (np.repeat, np.take))

    __bool__ = _refusing(
        "a value decides an `if`, `while`, `and`, `or`, `not`, `min` or `max`, but each item would "
        "go its own way. Use np.where, dynops.while_loop, &, |, ~, np.minimum or np.maximum."
    )
    __float__ = __int__ = __complex__ = __floor__ = __ceil__ = __trunc__ = item = tolist = (
        _refusing(
            "a value is needed as a Python number, but it differs between items. Use NumPy's functions "
            "in place of math's, and .astype in place of float() or int(). To store it, make the array "
            "with np.zeros_like(x) or np.zeros(shape, like=x)."
        )
    )
    __index__ = _refusing(
        "a value is needed as a Python integer, but it differs between items. For a loop, use "
        "dynops.while_loop. To index a constant table, use np.array(table, like=i)[i]."
    )
    __array__ = _refusing(
        "an item's values go to np.array, np.asarray or another library, such as SciPy, but they "
        "are not known while compiling. Use np.stack, np.array(..., like=x), or the NumPy "
        "functions that the manual lists. Make an array to fill with np.zeros(shape, like=x)."
    )


NOT_A_CONTAINER = (
    "an item's values are written to an ordinary array, which all items would share. Make it with "
    "np.zeros_like(x) or np.zeros(shape, like=x), or write a = a + b in place of a += b."
)


class Length(Traced):
    """The length of a dynamic axis: a number in arithmetic, and that axis in a shape."""

    def __init__(self, axis: Axis) -> None:
        super().__init__(Traced.of(graph.length(axis)).ids, graph.INT64, is_weak=True)
        self.axis = axis

    __index__ = _refusing("the length of a dynamic axis is needed as a Python integer.")


def refuse_function(name: str) -> NoReturn:
    refuse(
        f"{name} cannot be applied to an item's values. Write it with the NumPy functions that the "
        "manual lists, or apply it outside the function."
    )


def implements(*functions: object) -> Callable[[F], F]:
    """Register the stand-in for some of NumPy's functions. A None among them is skipped."""

    def register(stand_in: F) -> F:
        FUNCTIONS.update(dict.fromkeys(filter(None, functions), stand_in))
        return stand_in

    return register


def is_traced(value: object) -> bool:
    """Whether a value is traced, or is a list that holds such a one."""
    if type(value) in (list, tuple):
        return any(map(is_traced, value))  # type: ignore[call-overload]
    return isinstance(value, Traced)


def is_weak(value: object) -> bool:
    """Whether a value is a Python number, which takes the precision of the arrays that it meets."""
    return value.is_weak if isinstance(value, Traced) else type(value) in (int, float, complex)


def as_traced(value: object) -> Traced:
    """Any operand as a traced array: a constant, or a list that may hold traced arrays."""
    if isinstance(value, Traced):
        return value
    if is_traced(value):
        found: Traced = FUNCTIONS[np.stack](value)
        return found
    if type(value).__module__.partition(".")[0] == "torch":
        refuse("a tensor is captured, so it would get no gradient. Pass it as an argument.")
    array = np.asarray(value)
    array = array.astype(checked_dtype(array.dtype), order="C")
    parts = (array.real, array.imag) if array.dtype.kind == "c" else (array,)
    found = Traced.of(*(graph.constant(part.copy()) for part in parts))  # type: ignore[arg-type]
    found.is_weak = is_weak(value)
    return found


def result_type(*values: object) -> DType:
    """The dtype of a result, where Python's numbers are weak."""
    arrays = [x if isinstance(x, Traced) or is_weak(x) else as_traced(x) for x in values]
    strong = [x.dtype for x in arrays if not is_weak(x)]  # type: ignore[attr-defined]
    kinds = {np.dtype(x.__class__).kind for x in arrays if is_weak(x)}
    dtype = np.result_type(*strong) if strong else graph.BOOL
    for kind in sorted(kinds, key="ifc".index):
        if "buifc".index(kind) > max("buifc".index(dtype.kind), 2 * (dtype.kind == "u")):
            is_single = dtype == np.float32
            dtype = np.dtype(np.complex64 if is_single else WEAK_TYPES[kind])
    return checked_dtype(dtype)


def aligned(arrays: Sequence[Traced]) -> tuple[list[Traced], Dynamic | None]:
    """Give arrays one rank, as broadcasting does, and find the result's dynamic axis."""
    rank, lifted = max(array.ndim for array in arrays), []
    for array in arrays:
        extra, dynamic = rank - array.ndim, array.dynamic
        dynamic = dynamic and dynamic._replace(position=dynamic.position + extra)
        lifted.append(Traced(array.ids[(None,) * extra], array.dtype, dynamic) if extra else array)
    if not (found := {array.dynamic for array in lifted if array.dynamic}):
        return lifted, None
    dynamic = found.pop()
    if found or any(array.ids.shape[dynamic.position] != 1 for array in lifted):
        shapes = " and ".join(map(repr, arrays))
        refuse(f"{shapes} do not broadcast. A dynamic axis must meet itself or a length of 1.")
    return lifted, dynamic
