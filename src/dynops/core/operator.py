"""`Operator`: the one record that says everything about an operator."""

import itertools
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dynops.core.dtypes import Array
from dynops.core.errors import Error
from dynops.core.measures import rms_error
from dynops.core.prototype import Call, Prototype
from dynops.core.spec import Spec
from dynops.core.tiling import Tiling

_SERIALS = itertools.count()
BY_KEY: "weakref.WeakValueDictionary[str, Operator]" = weakref.WeakValueDictionary()


class Cost(NamedTuple):
    """The nominal arithmetic of a call, and the bytes that it cannot avoid moving."""

    flops: int
    nbytes: int


@dataclass(frozen=True)
class Case:
    """A sample call. Specs stand for arrays of random data."""

    inputs: tuple[Spec | str | None, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of an input's data


@dataclass(frozen=True)
class Refusal:
    """A call that phase one must refuse, with words that the message must hold."""

    case: Case
    error: type[Error]
    words: str


@dataclass(frozen=True, eq=False)
class Operator:
    """prototype -> infer -> tiling -> kernels, with a reference and cases to hold them to.

    infer:      the outputs of a call, in the layout that is fastest to write. It raises on the
                rules that join several arguments.
    tiling:     a pure function of the call, the outputs as they will be laid out, and the device.
    kernels:    compiles what a tiling needs; gives each step's kernel with its constant arguments.
    reference:  plain NumPy, from the call and its input arrays by name. It keeps their precision:
                float64 gives the exact result, and float32 a baseline for the error.
    baseline:   stands in for the reference in float32, where that would compute in float64.
    flops:      the nominal arithmetic of a call.
    measure:    the relative error of a result, given the reference's.
    choices:    keyword arguments of `tiling` that may be tuned. The first value is the default.
    workloads:  calls of a realistic size, to profile and to tune.
    reducing:   the call that reduces a given length, where that is not one of the axes.
    definition: the author's own functions, for an operator written in the tile language.
    """

    prototype: Prototype
    infer: Callable[[Call], tuple[Spec, ...]]
    tiling: Callable[..., Tiling]
    kernels: Callable[[Any], Sequence[Any]]
    reference: Callable[[Call, Mapping[str, Array]], tuple[Array, ...]]
    flops: Callable[[Call], int]
    cases: Iterable[Case] = ()
    refusals: tuple[Refusal, ...] = ()
    measure: Callable[[Array, Array], float] = rms_error
    choices: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    workloads: tuple[Case, ...] = ()
    reducing: Callable[[int], Case] | None = None
    baseline: Callable[[Call, Mapping[str, Array]], tuple[Array, ...]] | None = None
    definition: Any = None
    # PyTorch 2.6 cannot take a record as a constant while it compiles, but it can take this.
    key: str = field(init=False, default_factory=lambda: str(next(_SERIALS)))

    def __post_init__(self) -> None:
        BY_KEY[self.key] = self

    @property
    def name(self) -> str:
        return self.prototype.name

    def __repr__(self) -> str:
        return f"<Operator {self.name}>"

    def cost(self, call: Call) -> Cost:
        return cost_of(self.flops(call), call, self.infer(call))


def cost_of(flops: int, call: Call, outputs: Sequence[Spec]) -> Cost:
    return Cost(flops, sum(spec.nbytes for spec in (*call.inputs.values(), *outputs)))


class Authored:
    """What users hold: the record is not theirs to depend on."""

    _record: Operator

    @property
    def name(self) -> str:
        return self._record.name

    def __repr__(self) -> str:
        return repr(self._record)
