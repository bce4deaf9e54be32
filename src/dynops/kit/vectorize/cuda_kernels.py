"""The Triton kernels of an item operator. The items' own only calls a function in LLVM IR."""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path

import triton
import triton.language as tl
from triton.language import core

from dynops.compiler import backend
from dynops.core.target import host_target
from dynops.runtime.cuda.sizes import revealed

LIBRARIES: dict[str, str] = {}  # the file of each function, by its symbol


@core.extern
def _call_on_gpu(
    symbol: tl.constexpr, *groups: Sequence[tl.tensor], _semantic: object = None
) -> tl.tensor:
    words = [word for group in groups for word in group]
    types = {(tl.int64,) * len(words): (symbol.value, tl.int64)}
    return core.extern_elementwise("", "", words, types, is_pure=False, _semantic=_semantic)


@functools.cache
def _on_host(symbol: str) -> int:
    target, text = host_target(), Path(LIBRARIES[symbol]).read_text().replace(symbol, backend.ENTRY)
    return backend.load(backend.target_machine(target).emit_object(backend.optimised(text, target)))


def _call_in_interpreter(symbol: str, *groups: Sequence[tl.tensor]) -> None:
    """Triton's interpreter cannot run LLVM IR, so the host does."""
    threads, *others = (word for group in groups for word in group)
    kind = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * (1 + len(others)))
    function = kind(_on_host(getattr(symbol, "value", symbol)))
    for thread in threads.handle.data.tolist():
        function(thread, *(word.handle.data.item() for word in others))


_call = _call_in_interpreter if triton.knobs.runtime.interpret else _call_on_gpu


@triton.jit(do_not_specialize=("constants",))
def run_items(
    constants: tl.tensor,
    addresses: "tuple[tl.tensor, ...]",
    sizes: "tuple[tl.tensor, ...]",
    SYMBOL: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """Call a stage's function once in each thread."""
    thread = tl.program_id(0).to(tl.int64) * THREADS + tl.arange(0, THREADS)
    _call(SYMBOL, (thread, constants.to(tl.int64)), revealed(addresses), revealed(sizes))


@triton.jit(do_not_specialize=("value",))
def set_word(word: tl.tensor, value: tl.int64) -> None:
    tl.store(word, value)


@triton.jit(do_not_specialize=("sums", "out", "threads"))
def add_threads(
    sums: tl.tensor,
    out: tl.tensor,
    threads: tl.int64,
    shape: "tuple[tl.tensor, ...]",
    strides: "tuple[tl.tensor, ...]",
    BLOCK: tl.constexpr,
) -> None:
    """Add up the threads' sums of one element. The innermost axis comes first in `shape`."""
    rest, lengths, steps = tl.program_id(0).to(tl.int64), revealed(shape), revealed(strides)
    sums += rest * threads
    for axis in tl.static_range(len(lengths)):
        out += rest % lengths[axis] * steps[axis]
        rest //= lengths[axis]
    total = tl.zeros((BLOCK,), sums.dtype.element_ty)
    for first in range(0, threads, BLOCK):
        thread = first + tl.arange(0, BLOCK)
        total += tl.load(sums + thread, thread < threads, 0)
    tl.store(out, tl.sum(total))
