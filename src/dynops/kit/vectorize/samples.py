"""Sample calls of a vectorized function, for the kit. They are found by trying the function.

Tracing tells which item sizes and dtypes it takes. A run in NumPy tells which data suits it.
"""

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from dynops.compiler.items.graph import Shape
from dynops.compiler.items.watching import Watch
from dynops.core.dtypes import Array
from dynops.core.errors import Error
from dynops.core.operator import Case, Data, Domain, Samples
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.kit.vectorize.operator import ItemOperator
from dynops.kit.vectorize.reference import ambiguous, looped
from dynops.kit.verify.accuracy import DOUBLES
from dynops.kit.verify.calls import call_of, drawn

Lengths = Mapping[str, int]  # of the signature's named axes
Choice = Mapping[str, Data]  # by input; one that is left out gets the usual random data

BATCH, STEPS = 37, 11  # the usual lengths of the batch and of a dynamic axis
SIZES = (3, 4, 5, 2, 6, 7, 8, 9, 1, 10, 12, 16)  # of item axes, in the order tried
MOST_TRACES, MOST_DTYPE_TRIALS = 600, 64
# The reference runs Python for each item, and perhaps for each of its steps.
MOST_ITEMS, MOST_ITEM_STEPS, TIMED_ITEM_STEPS, TIMED_STEPS = 300, 1500, 1 << 14, 32
TRIAL_ITEMS = 64  # each of which is run alone, to judge a choice of data
# Code that uses none of these is taken to be for real numbers: its `a.T` is then no adjoint.
COMPLEX_NAMES = {"conj", "conjugate", "vdot", "vecdot", "real", "imag", "angle"}
HERMITIAN = {"eigh", "eigvalsh"}
OTHER_BATCHES: tuple[list[Shape], ...] = [()], [(BATCH,), ()], [(3, 1), (7,)]


def _dominant(x: Array) -> Array:
    """Well-conditioned matrices that are not symmetric, from elements within ±1."""
    return np.asarray(x / (2 * x.shape[-1]) + np.eye(x.shape[-1]))


def _definite(x: Array) -> Array:
    """Well-conditioned positive definite matrices, from elements within ±1."""
    return np.asarray((_dominant(x) + _dominant(x).swapaxes(-1, -2).conj()) / 2)


DOMINANT, DEFINITE = Data((-1, 1), _dominant), Data((-1, 1), _definite)
NEGATED = Data((-1, 1), lambda x: -_dominant(x))
# The data that is tried for each kind of argument, the most general first.
FLOAT_SPANS = (0.25, 2), (0.1, 0.9), (1.25, 3), (0.01, 0.1), (10, 100), (-2, -0.25)
FOR_FLOATS = (None, *map(Data, FLOAT_SPANS))
FOR_INTEGERS = (*map(Data, [(-9, 9), (1, 9), (0, 2), (0, 1)]),)
FOR_SQUARES = (DOMINANT, DEFINITE, Data((0.1, 1), _definite))


def dtype_trials(count: int) -> list[tuple[str, ...]]:
    """Dtypes for so many arguments: all float32, and then with ever more of another kind."""

    def mixed() -> Iterator[tuple[str, ...]]:
        for others in range(1, count):
            for places in itertools.combinations(range(count), others):
                for other in ("int32", "bool"):
                    yield tuple(other if n in places else "float32" for n in range(count))

    alike = [(dtype,) * count for dtype in ("float32", "int32", "complex64", "bool")]
    return [alike[0], *itertools.islice(mixed(), MOST_DTYPE_TRIALS), *alike[1:]]


def _length_trials(operator: ItemOperator) -> list[Lengths]:
    """Lengths for the named axes: first all different, so that a mix-up of axes shows."""
    signature = operator.signature
    named = dict.fromkeys(axis for core in signature.inputs for axis in core)
    axes = [axis for axis in named if isinstance(axis, str) and axis not in signature.dynamic]
    apart = [itertools.islice(itertools.cycle(SIZES[:5]), n, n + len(axes)) for n in (0, 1)]
    alike = [[size] * len(axes) for size in SIZES]
    others = itertools.islice(itertools.product(SIZES, repeat=len(axes)), MOST_TRACES)
    steps = dict.fromkeys(signature.dynamic, STEPS)
    trials = dict.fromkeys(map(tuple, (*apart, *alike, *others)))
    return [dict(zip(axes, sizes, strict=True)) | steps for sizes in trials]


def _case(operator: ItemOperator, lengths: Lengths, dtypes: Sequence[str], *batches: Shape) -> Case:
    """A call in which the inputs have these batch axes. The last stand for all further ones."""
    specs = []
    for n, (core, dtype) in enumerate(zip(operator.signature.inputs, dtypes, strict=True)):
        item = [lengths[axis] if isinstance(axis, str) else axis for axis in core]
        specs.append(Spec([*batches[min(n, len(batches) - 1)], *item], dtype))
    return Case(tuple(specs))


def _accepted(operator: ItemOperator) -> tuple[Lengths, Sequence[str]]:
    """The first lengths and dtypes that the function takes. Raises its first error if none."""
    lengths, dtypes = _length_trials(operator), dtype_trials(len(operator.names))
    places = itertools.product(range(len(lengths)), range(len(dtypes)))
    errors = []
    for i, j in sorted(places, key=lambda place: (place[0] + 1) * (place[1] + 1))[:MOST_TRACES]:
        try:
            call_of(operator.record, _case(operator, lengths[i], dtypes[j], (BATCH,)))
        except Error as error:
            errors.append(error)
        else:
            return lengths[i], dtypes[j]
    raise type(errors[0])(
        f"{operator.name} refuses all the item sizes and dtypes that were tried. If others suit "
        f"it, give them with --case. For the first, it said:\n{errors[0]}"
    )


def _cases(operator: ItemOperator, lengths: Lengths, dtypes: Sequence[str]) -> list[Case]:
    """Calls in each precision, on one item, with shared or broadcast inputs, on larger items."""
    case = functools.partial(_case, operator)
    found = [case(lengths, dtypes, (BATCH,))]
    if not _is_worth_running(operator, found[0]):
        return found  # complex numbers must not hide that no real ones can be compared
    changes = [*DOUBLES.items()]
    if COMPLEX_NAMES & Watch(operator.source).names:
        changes.append(("float32", "complex64"))
    others = [
        case(lengths, [new if dtype == old else dtype for dtype in dtypes], (BATCH,))
        for old, new in changes
    ]
    others += [case(lengths, dtypes, *batches) for batches in OTHER_BATCHES]
    others.append(case({axis: n + 6 for axis, n in lengths.items()}, dtypes, (BATCH,)))
    for each in others:
        if each not in found and _is_worth_running(operator, each):
            found.append(each)
    return found


def _is_worth_running(operator: ItemOperator, case: Case) -> bool:
    """Whether the function takes a case, and in NumPy gives some finite result for it."""
    try:
        call = call_of(operator.record, case)
    except Error:
        return False
    return _best_data(operator, _one_item(operator, call))[0] > 0


def _one_item(operator: ItemOperator, call: Call) -> tuple[Spec, ...]:
    """The specs of one of a call's items, with the usual length for a dynamic axis."""
    items = operator.resolve(call).function.inputs
    return tuple(
        Spec([STEPS if isinstance(n, str) else n for n in x.shape], x.dtype) for x in items
    )


def _options(spec: Spec) -> Sequence[Data | None]:
    """The kinds of data to try for an item."""
    if spec.dtype.kind in "biu":
        return [None] if spec.dtype.kind == "b" else FOR_INTEGERS
    is_square = spec.ndim > 1 and spec.shape[-1] == spec.shape[-2] != STEPS
    return [*FOR_SQUARES * is_square, *FOR_FLOATS]


def _merit(operator: ItemOperator, specs: Sequence[Spec], data: Sequence[Data | None]) -> float:
    """The share of the function's results that are finite, on random items of this data."""
    rng, finite = np.random.default_rng(0), 0
    for _ in range(TRIAL_ITEMS):
        arrays = [drawn(spec, kind, rng) for spec, kind in zip(specs, data, strict=True)]
        with contextlib.suppress(Error), np.errstate(all="ignore"):
            results = looped(operator, dict(zip(operator.names, arrays, strict=True)))
            finite += sum(bool(np.isfinite(result).all()) for result in results)
    return finite / (TRIAL_ITEMS * len(operator.signature.outputs))


@functools.lru_cache(64)
def _best_data(operator: ItemOperator, specs: tuple[Spec, ...]) -> tuple[float, Choice]:
    """Search for data on which the function is finite and raises nothing. Returns its merit too."""
    options = [*map(_options, specs)]
    merit = functools.cache(lambda data: _merit(operator, specs, data))

    def fittest(trials: Iterable[tuple[Data | None, ...]]) -> tuple[Data | None, ...]:
        tried = [*trials]
        return next((each for each in tried if merit(each) == 1), None) or max(tried, key=merit)

    # First all inputs get the same rank of option, and then each in turn gets its most general.
    ranks = range(max(map(len, options)))
    best = fittest(tuple(own[min(n, len(own) - 1)] for own in options) for n in ranks)
    for n, own in [*enumerate(options)] * 2:
        best = fittest((*best[:n], option, *best[n + 1 :]) for option in own)
    # A function that needs a positive diagonal probably needs symmetry too, as Cholesky does.
    # The gradient of `eigh` holds only for a symmetric matrix.
    call = Call(operator.name, dict(zip(operator.names, specs, strict=True)), {})
    negated = tuple(NEGATED if data is DOMINANT else data for data in best)
    if HERMITIAN & operator.resolve(call).function.operators or merit(negated) < merit(best):
        best = tuple(DEFINITE if data is DOMINANT else data for data in best)
    pairs = zip(operator.names, best, strict=True)
    return merit(best), {name: data for name, data in pairs if data}


def _is_affordable(operator: ItemOperator, call: Call) -> bool:
    """Whether a call is small enough for the reference, which runs Python for each step."""
    own = operator.resolve(call)
    steps = max(own.lengths.values(), default=1)
    return own.count <= MOST_ITEMS and max(1, own.count) * steps <= MOST_ITEM_STEPS


def samples(operator: ItemOperator) -> Samples:
    """The cases to verify, and one to time."""
    lengths, dtypes = _accepted(operator)
    steps = dict.fromkeys(operator.signature.dynamic, TIMED_STEPS)
    count = TIMED_ITEM_STEPS // max(steps.values(), default=1)
    workload = _case(operator, {**lengths, **steps}, dtypes, (count,))
    return Samples(_cases(operator, lengths, dtypes), workloads=[workload])


def domain(operator: ItemOperator) -> Domain:
    """What `verify` may vary in a call, which data suits it, and what cannot be compared."""
    fixed = {
        name: [
            n for n, axis in enumerate(core, -len(core)) if axis not in operator.signature.dynamic
        ]
        for name, core in zip(operator.names, operator.signature.inputs, strict=True)
    }
    return Domain(
        fixed,
        lambda call: _best_data(operator, _one_item(operator, call))[1],
        functools.partial(_is_affordable, operator),
        functools.partial(ambiguous, operator),
    )
