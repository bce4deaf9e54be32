"""A stage as a function that each thread of a GPU calls, with the thread's number and some words.

It is the CPU's code with one lane. A thread computes every item whose number it has, modulo the
number of threads, and reads and writes them where they lie.
"""

import re
from collections.abc import Iterator

from llvmlite import ir

from dynops.compiler import Bytes, Pointer, Value
from dynops.compiler.flow import loop, only_if
from dynops.compiler.items.graph import Axis, Node
from dynops.compiler.items.kernels import MANY, BundleCode, Tapes, note_failure
from dynops.compiler.items.lowering import Tape
from dynops.compiler.items.operations import Operations, unrolling_limit
from dynops.compiler.items.stages import Notes, Stage
from dynops.compiler.items.storage import BYTE, Memory, Scratch
from dynops.compiler.kernel import Trace
from dynops.compiler.pointers import ADDRESS, WORD, store
from dynops.compiler.values import INT64, WORD_TYPE, emit, emitting_to, lift
from dynops.core.target import Target

GPU = Target("nvptx64-nvidia-cuda", "", ("+fma",))
MOST_UNROLLED, BUDGET = 600, 8000  # instructions in one node, and in all
CHUNK = 4  # steps
# A GPU sets a kernel's local memory aside for every thread that it can hold. A larger scratch lies
# in the workspace, before the thread's tapes.
MOST_LOCAL_BYTES = 16 << 10
GLOBAL = ir.PointerType(addrspace=1)


def _pointer(word: Value) -> Bytes:
    """An address, with the knowledge that it is in global memory."""
    return Pointer(emit().addrspacecast(emit().inttoptr(word.ir, GLOBAL), ADDRESS), BYTE)


def _emit_thread(
    stage: Stage, rank: int, local: Bytes, words: Iterator[Value], spilled: int
) -> Notes:
    """Emit one thread's work. `kit/vectorize/cuda.py` gives the words, in the order taken here."""
    moved = stage.moved

    def taken(count: int) -> list[Value]:
        return [next(words) for _ in range(count)]

    (thread,), (constants, tapes, sums, failure) = taken(1), map(_pointer, taken(4))
    shared, starts = [*map(_pointer, taken(stage.shared))], [*map(_pointer, taken(len(moved)))]
    (count, threads, tape_bytes), batch = taken(3), taken(rank)
    lengths = {Axis(name): next(words) for name in stage.dynamic_axes}

    def operand(start: Bytes, node: Node, axis: Axis | None) -> Memory:
        shape = (*[MANY] * (rank + bool(axis)), *node.shape)
        return Memory(shape, node.dtype, start, taken(len(shape)), 1)

    arrays = [operand(start, *each) for start, each in zip(starts, moved, strict=True)]
    own_tapes = Tapes(tapes + thread * tape_bytes, 1, lengths, [(1, spilled)] * bool(spilled))
    scratch = Scratch(own_tapes.start if spilled else local, 1)
    operations = Operations(scratch, unrolling_limit(stage.graph, MOST_UNROLLED, BUDGET))
    code = BundleCode(stage, operations, own_tapes, CHUNK)
    with only_if(thread >= threads):  # the last program may have threads to spare
        emit().ret_void()
        emit().position_at_end(emit().append_basic_block())
    code.clear_sums()
    for item in loop(thread, count, threads):
        rest, index = lift(item, INT64), list[Value]()
        for length in batch[:0:-1]:
            rest, position = divmod(rest, length)
            index.insert(0, position)
        parts = (array.part(rest, *index) for array in arrays)
        views = [Tape(x) if axis else x for x, (_, axis) in zip(parts, moved, strict=True)]
        targets = dict(zip(stage.unsummed, views[len(stage.operands) :], strict=True))
        codes = code.emit(views[: len(stage.operands)], shared, constants, targets, None)
        if codes is not None:
            note_failure(failure, item, codes)
    sums += thread * WORD
    for flat, size in code.flat_sums():
        for element in loop(0, size):
            store((sums + element * threads * WORD).ir, flat.at([element], [0]).ir, align=WORD)
        sums += size * threads * WORD
    return Notes(1, 1, scratch.nbytes, own_tapes.sizes)


def _for_amd(text: str) -> str:
    """Put a module's variables and tables in the address spaces in which AMD's GPUs have them."""
    own = r'%"\1.own" = alloca \2, addrspace(5)'
    cast = r'%"\1" = addrspacecast ptr addrspace(5) %"\1.own" to ptr'
    text = re.sub(r'%"([^"]+)" = alloca (.*)', rf"{own}\n  {cast}", text)
    for name in re.findall(r'^(@"[^"]+") = private constant', text, re.MULTILINE):
        use = f"addrspacecast (ptr addrspace(4) {name} to ptr)"
        text = re.sub(f"(?<!\n){re.escape(name)}", use, text)
    return text.replace("= private constant", "= private addrspace(4) constant")


def trace_stage(
    stage: Stage, symbol: str, rank: int, word_count: int, is_amd: bool, spilled: int = 0
) -> Trace:
    """The function's LLVM IR, for a batch of `rank` axes, with what its tiling must know.

    `spilled` is the size of the scratch, once that is known to be too large for local memory.
    """
    module, words = ir.Module(symbol), [WORD_TYPE] * word_count
    work = ir.Function(module, ir.FunctionType(ir.VoidType(), [ADDRESS, *words]), "work")
    work.linkage = "internal"
    work.attributes.add("alwaysinline")
    with emitting_to(work, GPU):
        memory, *given = work.args
        values = (Value(x, INT64) for x in given)
        notes = _emit_thread(stage, rank, Pointer(memory, BYTE), values, spilled)
        emit().ret_void()
    if (local_bytes := notes.scratch_bytes - spilled) > MOST_LOCAL_BYTES:
        return trace_stage(stage, symbol, rank, word_count, is_amd, notes.scratch_bytes)
    entry = ir.Function(module, ir.FunctionType(WORD_TYPE, words), symbol)
    with emitting_to(entry, GPU):  # only now is the size of the scratch known
        memory = emit().alloca(ir.ArrayType(WORD_TYPE, local_bytes // WORD))
        memory.type = ADDRESS
        emit().call(work, [memory, *entry.args])
        emit().ret(lift(0, INT64).ir)
    text = re.sub(r"^target .*", "", str(module), flags=re.MULTILINE)
    return Trace(_for_amd(text) if is_amd else text, notes)
