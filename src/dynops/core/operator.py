"""`OpDef`: the one record that says everything about an operator."""

import importlib.util
import itertools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, NamedTuple, TypeAlias, TypeVar

from dynops.core.dtypes import Array
from dynops.core.errors import Error, InvalidValueError
from dynops.core.forking import LOADING, cached_property
from dynops.core.measures import rms_error
from dynops.core.prototype import Call, Operand, Prototype
from dynops.core.spec import Spec

Choice: TypeAlias = bool | int | float | str
Choices: TypeAlias = Mapping[str, Choice]
Reference: TypeAlias = Callable[[Call, Mapping[str, Array]], tuple[Array, ...]]
T = TypeVar("T")

_SERIALS = itertools.count()
BY_KEY: "weakref.WeakValueDictionary[str, OpDef]" = weakref.WeakValueDictionary()


class Cost(NamedTuple):
    """The nominal arithmetic of a call, and the bytes that it cannot avoid moving."""

    flops: int
    nbytes: int


@dataclass(frozen=True)
class Case:
    """A sample call. Specs stand for arrays of random data."""

    inputs: tuple[Spec | str | None, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # for each input's data
    patterns: Mapping[str, str] = field(default_factory=dict)  # in that data, such as "ties"


@dataclass(frozen=True)
class Refusal:
    """A call that phase one must refuse, with words that the message must hold."""

    case: Case
    error: type[Error]
    words: str


class Samples(NamedTuple):
    """The calls with which the kit verifies, profiles and tunes an operator."""

    cases: Sequence[Case] = ()  # between them, they reach every path
    refusals: Sequence[Refusal] = ()
    workloads: Sequence[Case] = ()  # calls of a realistic size, to profile and to tune
    reducing: Callable[[int], Case] | None = None  # a case for each length that is summed over


class Data(NamedTuple):
    """Random data for an input: the range of its elements, and a structure that is made of them."""

    span: tuple[float, float]
    generator: Callable[[Array], Array] | None = None


class Domain(NamedTuple):
    """The calls that the kit may make of an operator that is compiled for each size of item.

    fixed_axes:    for each input, the axes that are compiled in, counted from the end.
    data:          for a call, the data of those inputs that the usual data does not suit.
    is_affordable: whether the reference, a loop in Python, is quick enough on a call.
    ambiguous:     for a call and its inputs, each output's elements that have several right values.
    """

    fixed_axes: Mapping[str, Sequence[int]]
    data: Callable[[Call], Mapping[str, Data]]
    is_affordable: Callable[[Call], bool]
    ambiguous: Callable[[Call, Mapping[str, Array]], Sequence[Array]] | None = None


class Implementation(NamedTuple):
    """An operator on one kind of device.

    tiling:  a pure function of the call, the outputs as they will be laid out, and the device.
    kernels: compiles what a tiling needs; gives each step's kernel with its constant arguments.
    choices: keyword arguments of `tiling` that may be tuned. The first value is the default.
    """

    tiling: Callable[..., Any]
    kernels: Callable[[Any], Sequence[Any]] = list
    choices: Mapping[str, tuple[Choice, ...]] = {}


class Derivative(NamedTuple):
    """An operator's rules for PyTorch's autograd and vmap. `bindings/torch` has their arguments."""

    backward: Callable[..., Sequence[object]]
    saves_outputs: Callable[[Mapping[str, object]], bool] | None = None  # given the attributes
    # The inputs that share the result's leading axes, or a rule for vmap. By default it loops.
    batched: tuple[str, ...] | Callable[..., object] = ()
    # The outputs' tangents. By default `backward` is transposed, which costs one more pass of it.
    forward: Callable[..., Sequence[object]] | None = None
    skips_unused: bool = False  # whether `backward` takes None, not zeros, for an unused output


class InFolder(dict[str, T]):
    """Maps a module in an operator's folder, such as "cpu", to what `pick` takes from it.

    The module is imported on first use.
    """

    def __init__(self, folder: str, pick: Callable[[ModuleType], T]) -> None:
        self._folder, self._pick = folder, pick

    def __missing__(self, part: str) -> T:
        with LOADING:
            if not importlib.util.find_spec(module := f"{self._folder}.{part}"):
                raise KeyError(part)
            return self.setdefault(part, self._pick(importlib.import_module(module)))


@dataclass(frozen=True, eq=False)
class OpDef:
    """What is true of an operator on every device, and its implementation on each.

    infer:      the outputs of a call, in the layout that is fastest to write. It raises on the
                rules that join several arguments.
    reference:  plain NumPy, from the call and its input arrays by name. It keeps their precision:
                float64 gives the exact result, and float32 a baseline for the error.
    flops:      the nominal arithmetic of a call.
    bindings:   a `Derivative` for "torch", rules for "dask" and "onnx", a C entry for "acl".
    measure:    the relative error of a result, given the reference's.
    baseline:   stands in for the reference in float32, where that would compute in float64.
    own_measure: judges all the results together, as by a residual, in the place of `measure`. It
                takes the call, its inputs, the results and the exact ones.
    generators: for an input whose test data must have some structure: such data, from random data.
    definition: the author's own functions, for an operator written in the tile language.
    owner:      the user's object that it belongs to, if it is not built in.
    is_stale:   for a vectorized function, whether something that it captures has changed.
    registered: what a framework has made of it, by the framework's name.
    """

    prototype: Prototype
    infer: Callable[[Call], tuple[Spec, ...]]
    reference: Reference
    flops: Callable[[Call], int]
    implementations: Mapping[str, Implementation]
    bindings: Mapping[str, Any]
    make_samples: Callable[[], Samples] = Samples
    measure: Callable[[Array, Array], float] = rms_error
    baseline: Reference | None = None
    generators: Mapping[str, Callable[[Array], Array]] = field(default_factory=dict)
    own_measure: Callable[..., float] | None = None
    definition: Any = None
    owner: "Authored | None" = None
    is_stale: Callable[[], bool] | None = None
    make_domain: Callable[[], Domain] | None = None  # if it is compiled for each size of item
    runs_as_vectorized: bool = False  # whether it is built in, with `items.py` as its only source
    registered: dict[str, Any] = field(init=False, default_factory=dict)
    # PyTorch 2.6 cannot take an OpDef as a constant while it compiles, but it can take this string.
    key: str = field(init=False, default_factory=lambda: str(next(_SERIALS)))

    def __post_init__(self) -> None:
        BY_KEY[self.key] = self

    @classmethod
    def built_in(cls, function: Callable[..., object], *outputs: Operand, **parts: Any) -> "OpDef":
        """Define an operator from its public function.

        Its implementations and bindings are found beside that function's module, under its name in
        capitals.
        """
        folder, own = function.__module__.rpartition(".")[0], function.__name__.upper()
        parts |= {
            name: InFolder(folder, lambda module: vars(module)[own])
            for name in ("implementations", "bindings")
        }
        return cls(Prototype.of(function, *outputs), **parts)

    @property
    def name(self) -> str:
        return self.prototype.name

    @cached_property
    def samples(self) -> Samples:
        """The sample calls.

        They are made on demand, since naming bfloat16 imports ml_dtypes, which takes up to two
        seconds.
        """
        return self.make_samples()

    @property
    def is_vectorized(self) -> bool:
        """Whether it is a function under `dynops.vectorize`, or a derivative of one."""
        return self.make_domain is not None and not self.runs_as_vectorized

    @cached_property
    def domain(self) -> Domain | None:
        return self.make_domain() if self.make_domain else None

    def __repr__(self) -> str:
        return f"<Operator {self.name}>"

    def implementation(self, kind: str) -> Implementation:
        try:
            return self.implementations[kind]
        except KeyError:
            message = f"{self.name} has no kernel for a GPU. Give its Operator a cuda=."
            raise InvalidValueError(message) from None

    def retiled(self, device: str, tiling: Callable[..., object]) -> "OpDef":
        """A copy of the operator with another tiling for one device, and nothing to tune."""
        own = Implementation(tiling, self.implementations[device].kernels)
        return replace(self, implementations={device: own})

    def binding(self, name: str) -> Any:
        """The operator's part for "torch", "dask", "onnx" or "acl", or None if it has none."""
        try:
            return self.bindings[name]
        except KeyError:
            return None

    def refuse_if_stale(self) -> None:
        """Refuse to run a vectorized function with captured values that no longer hold."""
        if self.is_stale and self.is_stale():
            raise InvalidValueError(
                f"{self.name}: a global or an array that it captures has changed since this plan "
                "or graph was made. Make that again, or pass the value as an argument."
            )

    def cost(self, call: Call) -> Cost:
        return cost_of(self.flops(call), call, self.infer(call))


def cost_of(flops: int, call: Call, outputs: Sequence[Spec]) -> Cost:
    """A call's cost, if it reads each input and writes each output once."""
    return Cost(flops, sum(spec.nbytes for spec in (*call.inputs.values(), *outputs)))


class Authored:
    """The base of users' operators. They hold it, so that the record stays internal."""

    _record: OpDef  # of an `Operator`; a vectorized function has several
    _home: Callable[..., object]  # a function from the module that defines it

    @property
    def name(self) -> str:
        return self._record.name

    def _record_for(self, inputs: Sequence[object], keywords: Mapping[str, object]) -> OpDef:
        """The record that takes a call's arguments, or with none, the one for the kit."""
        return self._record

    def _recipe_for(self, record: OpDef) -> tuple[Callable[..., OpDef], tuple[object, ...]]:
        """How a pickle finds one of its records again."""
        return getattr, (self, "_record")

    def __repr__(self) -> str:
        return repr(self._record)
