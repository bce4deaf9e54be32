"""The machine that emits vector code, and the routine that it makes of a tile kernel."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from llvmlite import ir

from dynops.compiler import simd, values
from dynops.compiler.kernel import Trace
from dynops.compiler.places import Misuse
from dynops.compiler.pointers import WORD, as_int64, mark_invariant
from dynops.compiler.state import MAX_STATES, reachable_from
from dynops.compiler.tiles import assigning, multiplying, reduction_codegen
from dynops.compiler.tiles.arguments import PARAMETERS, Signature, members, rebuild, with_own_sums
from dynops.compiler.tiles.arithmetic import gemm_dtype
from dynops.compiler.tiles.faults import Faults
from dynops.compiler.tiles.flow import Variable, as_number, loop, pointer, value_of
from dynops.compiler.tiles.functions import FLOAT32, Function, to_bits, widened
from dynops.compiler.tiles.machine import Reduction, running_on
from dynops.compiler.tiles.multiplying import packing_for
from dynops.compiler.tiles.operands import Number, Tile, Vector, argument_dtypes
from dynops.compiler.tiles.prefetching import Prefetcher
from dynops.compiler.tiles.tracing import TileTracer
from dynops.compiler.tiles.vector_loop import element, single_vector
from dynops.compiler.tiles.views import Memory, View
from dynops.compiler.values import INT64, WORD_TYPE, Value
from dynops.core.device import Device
from dynops.core.dtypes import DType

# The first words of the arguments: the workspace's index among the operands, the offset in bytes of
# `tl.gemm`'s buffers in the scratch, and the address of a list of its routines for each dtype. Then
# come the words of `arguments.split`.
WORKSPACE_OPERAND, GEMM_SCRATCH, GEMM_ROUTINES, HEADER_WORDS = range(4)


def _word(base: Number, index: int | Number) -> Number:
    """Load a word from memory that does not change while the kernel runs."""
    value: Any = as_int64(pointer(base + index * WORD))[0]
    mark_invariant(value.ir)
    return Number(value)


class Compiler:
    """The `Machine` that emits vector code. See that class for what each method does."""

    clock = 0  # only the simulator keeps time

    def __init__(self, tracer: TileTracer, device: Device, parameters: Sequence[Number]) -> None:
        self.lanes = device.lanes(FLOAT32.itemsize)
        self.faults, self.gemm_dtypes = Faults([]), list[str]()
        self._tracer, self._device = tracer, device
        self._arguments, self._operands, self._first, self._stop, self._scratch = parameters

    def run(self, function: Callable[..., object], signature: Signature) -> None:
        """Emit the routine's body: unpack the arguments, and loop over a range of tiles."""

        def base(memory: Memory, operand: Number) -> Number | int:
            if memory.role == "table":
                return 0  # its offset is absolute
            return self._scratch if memory.role == "local" else _word(self._operands, operand)

        stream = (_word(self._arguments, index) for index in itertools.count(HEADER_WORDS))
        parameters = rebuild(signature, stream, lambda w: Number(w.value.view("f8")), base)
        self._workspace = _word(self._operands, _word(self._arguments, WORKSPACE_OPERAND))
        data, *operands, local = parameters
        self._prefetcher = Prefetcher(
            [view for view in operands if view is not None and view.memory.role == "output"],
            [view for view in members(local).values() if view.memory.is_double],
        )
        for tile in loop(self._first, self._stop):
            self._tile = tile
            own = with_own_sums(tile, operands)
            if self._tracer.trace(function, tile, data, *own, local) is not None:
                raise Misuse("a kernel returns nothing. Write the result to an output.")

    def require(self, holds: object, message: str, *numbers: int) -> None:
        if isinstance(holds, Number) or not holds:
            site = message, self._tracer.place
            self.faults.emit_check(holds, site, self._workspace, [self._tile, *numbers])

    def repeat(self, count: int) -> Iterable[Number]:
        return loop(0, count)

    def compute(self, function: Function, arguments: Sequence[object]) -> Any:
        dtypes = argument_dtypes(function, arguments)
        lanes = self.lanes if any(isinstance(item, Vector) for item in arguments) else None
        converted = [value_of(*pair, lanes) for pair in zip(arguments, dtypes, strict=True)]
        result = function.on_values(*converted)
        return Vector(result) if lanes else as_number(result)

    def read(self, tile: Tile) -> Any:
        return as_number(element().evaluate(tile)[0])

    def assign(self, *pairs: tuple[View, object]) -> None:
        assigning.assign(pairs, self.lanes, self._prefetcher)

    def reduce(self, how: Reduction, source: Tile | Vector) -> Any:
        if isinstance(source, Vector):
            return reduction_codegen.reduce_vector(how, source.value)
        return reduction_codegen.reduce_tile(how, source, self._prefetcher)

    def reduce_along(self, how: Reduction, source: Tile, axis: int, out: View) -> None:
        reduction_codegen.reduce_along(how, source, axis, out, self._prefetcher)

    def scan(self, dtype: DType, source: Tile, axis: int, out: View) -> None:
        reduction_codegen.scan(dtype, source, axis, out)

    def gemm(self, a: Tile, b: Tile, total: View, accumulate: bool) -> None:
        packing = packing_for(gemm_dtype(a, b, total), self._device)
        if (real := packing.tile.vector.dtype.name) not in self.gemm_dtypes:
            self.gemm_dtypes.append(real)
        scratch = self._scratch + _word(self._arguments, GEMM_SCRATCH)
        routines = _word(_word(self._arguments, GEMM_ROUTINES), self.gemm_dtypes.index(real))
        multiplying.gemm(a, b, total, accumulate, packing, scratch, routines)

    def load(self, source: View, fill: float) -> Vector:
        result = Variable(value_of(fill, widened(source.dtype), self.lanes))
        for part in single_vector(source, self.lanes):
            value = part.evaluate(source)
            is_whole = part.access == "whole"
            result.set(value if is_whole else values.select(part.mask, value, result.get()))
        return Vector(result.get())

    def store(self, target: View, vector: Vector) -> None:
        for part in single_vector(target, self.lanes):
            part.store_bits(target, to_bits(vector.value, target.dtype))

    def vector(self, numbers: Sequence[int], dtype: DType) -> Vector:
        return Vector(simd.VectorType(dtype, self.lanes).repeating(*numbers))

    def shuffle(self, a: Vector, b: Vector, picks: Sequence[int]) -> Vector:
        return Vector(values.shuffle(a.value, b.value, picks))


def _trace_once(tracer: TileTracer, signature: Signature, device: Device) -> Trace:
    compiler: Compiler  # the last one, if the tracer starts again

    def body(words: list[ir.Value]) -> None:
        nonlocal compiler
        compiler = Compiler(tracer, device, [Number(Value(word, INT64)) for word in words])
        with running_on(compiler):
            compiler.run(tracer.kernel, signature)

    text = tracer.module([WORD_TYPE] * PARAMETERS, body, has_result=False)
    return Trace(text, (compiler.faults.sites, compiler.gemm_dtypes))


def trace_kernel(tracer: TileTracer, signature: Signature, device: Device) -> Trace:
    """Trace a user's kernel. The notes are the sites of its checks, and the dtypes of its gemms."""
    first, changed = None, list[object]()
    # What outlives a tile may change, as a cache does, only if the next tiles' code does not.
    for _ in range(MAX_STATES):
        before = tracer.watcher.snapshot(reachable_from(tracer.kernel))
        latest = _trace_once(tracer, signature, device)
        if first and latest.text != first.text:
            with tracer.blaming():
                raise tracer.watcher.refusal(changed, tracer.place)
        first = first or latest
        if not (changed := tracer.watcher.changed_since(before)):
            break
    return latest
