"""The machine that emits vector code, and the routine that it makes of a tile kernel."""

import contextlib
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from llvmlite import ir

from dynops.core.device import Device, host_target
from dynops.core.dtypes import DType
from dynops.core.errors import CompileError
from dynops.lang import backend, simd, values
from dynops.lang.fingerprint import fingerprint
from dynops.lang.kernel import Routine, load_routine
from dynops.lang.pointers import WORD, words
from dynops.lang.tiles import assigning, multiplying, reducing
from dynops.lang.tiles.arguments import Signature, members, rebuild
from dynops.lang.tiles.arithmetic import gemm_dtype
from dynops.lang.tiles.faults import Faults
from dynops.lang.tiles.flow import Variable, as_number, loop, pointer, value_of
from dynops.lang.tiles.functions import Function, widened
from dynops.lang.tiles.joins import Retrace
from dynops.lang.tiles.machine import Reduction, running_on
from dynops.lang.tiles.multiplying import Packing, packing_for
from dynops.lang.tiles.operands import Number, Tile, Vector, dtype_or_sample
from dynops.lang.tiles.pieces import element, single_piece, to_bits
from dynops.lang.tiles.places import Misuse, describe, located
from dynops.lang.tiles.prefetching import Prefetcher
from dynops.lang.tiles.state import Changing, reachable_from
from dynops.lang.tiles.tracer import MAX_STATES, Tracer
from dynops.lang.tiles.views import Memory, View
from dynops.lang.values import INT64, TARGET, Value, emit, emitting_to, llvm_type

# The first words of the arguments; then come those of `arguments.split`.
WORKSPACE_OPERAND, GEMM_SCRATCH, GEMM_ROUTINES, HEADER_WORDS = range(4)
PARAMETERS = 5  # of a step's routine: arguments, operands, first tile, stop tile, scratch


def _word(base: Number, index: Any) -> Number:
    """From memory that stays as it is while the kernel runs."""
    value: Any = words(pointer(base + index * WORD))[0]
    value.ir.set_metadata("invariant.load", emit().module.add_metadata([]))
    return Number(value)


class Compiler:
    def __init__(self, tracer: Tracer, device: Device, parameters: Sequence[Number]) -> None:
        self.lanes, self.faults = device.lanes(4), Faults()
        self.packings: list[Packing] = []
        self._tracer, self._device = tracer, device
        self._arguments, self._operands, self._first, self._stop, self._scratch = parameters

    def run(self, function: Callable[..., None], signature: Signature) -> None:
        def base(memory: Memory, operand: Number) -> Number:
            return self._scratch if memory.role == "local" else _word(self._operands, operand)

        stream = (_word(self._arguments, index) for index in itertools.count(HEADER_WORDS))
        parameters = rebuild(signature, stream, lambda w: Number(w.value.view("f8")), base)
        self._workspace = _word(self._operands, _word(self._arguments, WORKSPACE_OPERAND))
        _, *operands, local = parameters
        self._ahead = Prefetcher(
            [view for view in operands if view is not None and view.memory.role == "output"],
            [view for view in members(local).values() if view.memory.is_double],
        )
        for tile in loop(self._first, self._stop):
            self._tile = tile
            if self._tracer.trace(function, tile, *parameters) is not None:
                raise Misuse("a kernel returns nothing. Write the result to an output.")
        emit().ret_void()

    def require(self, holds: Any, message: str, *numbers: Any) -> None:
        if isinstance(holds, Number) or not holds:
            site = message, self._tracer.place
            self.faults.emit_check(holds, site, self._workspace, [self._tile, *numbers])

    def repeat(self, count: Any) -> Iterable[Any]:
        return loop(0, count)

    def compute(self, function: Function, arguments: Sequence[Any]) -> Any:
        dtypes = function.argument_dtypes([*map(dtype_or_sample, arguments)])
        lanes = self.lanes if any(isinstance(item, Vector) for item in arguments) else None
        converted = [value_of(*pair, lanes) for pair in zip(arguments, dtypes, strict=True)]
        result = function.on_values(*converted)
        return Vector(result) if lanes else as_number(result)

    def read(self, view: View) -> Any:
        return as_number(element().evaluate(view)[0])

    def assign(self, *pairs: tuple[View, Any]) -> None:
        assigning.assign(pairs, self.lanes, self._ahead)

    def reduce(self, how: Reduction, source: Tile | Vector) -> Any:
        if isinstance(source, Vector):
            return reducing.reduce_vector(how, source.value)
        return reducing.reduce_tile(how, source, self.lanes, self._ahead)

    def reduce_along(self, how: Reduction, source: Tile, axis: int, out: View) -> None:
        reducing.reduce_along(how, source, axis, out, self.lanes, self._ahead)

    def gemm(self, a: View, b: View, total: View) -> None:
        packing = packing_for(gemm_dtype(a, b, total), self._device)
        if packing not in self.packings:
            self.packings.append(packing)
        scratch = self._scratch + _word(self._arguments, GEMM_SCRATCH)
        routines = _word(_word(self._arguments, GEMM_ROUTINES), self.packings.index(packing))
        multiplying.gemm(a, b, total, packing, scratch, routines)

    def load(self, source: View, fill: Any) -> Vector:
        result = Variable(value_of(fill, widened(source.dtype), self.lanes))
        for piece in single_piece(source, self.lanes):
            value = piece.evaluate(source)
            is_whole = piece.reach == "whole"
            result.set(value if is_whole else values.select(piece.mask, value, result.get()))
        return Vector(result.get())

    def store(self, target: View, vector: Vector) -> None:
        for piece in single_piece(target, self.lanes):
            piece.store_bits(target, to_bits(vector.value, target.dtype))

    def vector(self, numbers: Sequence[int], dtype: DType) -> Vector:
        return Vector(simd.Vector(dtype, self.lanes).repeating(*numbers))

    def shuffle(self, a: Vector, b: Vector, picks: Sequence[int]) -> Vector:
        return Vector(values.shuffle(a.value, b.value, picks))


class Compiled(NamedTuple):
    routine: Routine
    faults: Faults
    packings: list[Packing]  # one for each dtype that it multiplies matrices in


def compile_kernel(function: Callable[..., None], signature: Signature, device: Device) -> Compiled:
    """Every process traces the kernel, and the trace is the cache's key: it cannot go stale."""
    tracer, token = Tracer(function), TARGET.set(host_target())
    try:
        before = tracer.watcher.snapshot(reachable_from(function))
        text, compiler = _trace(tracer, function, signature, device)
        # What outlives a tile may change, as a cache does, only if the next tiles' code does not.
        for _ in range(MAX_STATES):
            if not (changed := tracer.watcher.changed_since(before)):
                break
            before = tracer.watcher.snapshot(reachable_from(function))
            if _trace(tracer, function, signature, device)[0] != text:
                raise tracer.watcher.refusal(changed, tracer.place)
    except Exception as error:
        message = f"the kernel {function.__name__} does not compile: {describe(error)}"
        raise CompileError(
            located(message, error.place if isinstance(error, Changing) else tracer.place)
        ) from error
    finally:
        TARGET.reset(token)

    def optimised() -> llvm.ModuleRef:
        module = llvm.parse_assembly(text)
        backend.optimise(module, host_target())
        return module

    dtypes = ", ".join(str(form.memory.dtype) for form in signature.operands if form)
    digest = fingerprint(text, host_target())
    routine = load_routine(function.__name__, dtypes, digest, PARAMETERS, optimised)
    return Compiled(routine, compiler.faults, compiler.packings)


def _trace(
    tracer: Tracer, function: Callable[..., None], signature: Signature, device: Device
) -> tuple[str, Compiler]:
    while True:
        tracer.restart()
        entry = backend.new_entry([llvm_type(INT64)] * PARAMETERS)
        compiler = Compiler(tracer, device, [Number(Value(word, INT64)) for word in entry.args])
        with (
            contextlib.suppress(Retrace),
            emitting_to(ir.IRBuilder(entry.append_basic_block())),
            running_on(compiler),
        ):
            compiler.run(function, signature)
            return str(entry.module), compiler
