"""The bounds-checked build, in which kernels call a checking routine before each access to memory.

The routine and the ranges that it allows are in `runtime/cpu/checking.py`. They are reached through
one block of memory, which the linker knows by name.
"""

import ctypes
import sys
from dataclasses import replace
from pathlib import Path

from llvmlite import ir

from dynops.compiler.values import INT64, TARGET, WORD_TYPE, emit, lift

SYMBOL = "dynops_bounds"
BLOCK = (ctypes.c_int64 * 16)()  # a `checking.Bounds`; its first word is the routine's address
PLUMBING = ("bounds", "frames", "pointers", "simd", "tracer")  # modules that a report never blames


def _site() -> ir.Value:
    """The address of a C string that names the kernel's line which is being traced."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals["__name__"].removeprefix("dynops.compiler.") in PLUMBING:
        frame = frame.f_back
    name = f"{frame.f_code.co_name} ({Path(frame.f_code.co_filename).name}:{frame.f_lineno})"
    module, text = emit().module, bytearray(f"{name}\0".encode())
    if not (string := module.globals.get(name + " ")):
        string = ir.GlobalVariable(module, ir.ArrayType(ir.IntType(8), len(text)), name + " ")
        string.initializer, string.linkage = ir.Constant(string.value_type, text), "internal"
    return emit().ptrtoint(string, WORD_TYPE)


def leave_unchecked() -> None:
    """Check nothing in the rest of this kernel, which runs outside any operator's ranges."""
    TARGET.set(replace(TARGET.get(), checks_bounds=False))


def guarded(address: ir.Value, type_: ir.Type, *, is_write: bool) -> ir.Value:
    """Check an access in the bounds-checked build, and return the address that it should use.

    That is the given address if the access is allowed, and otherwise a harmless one.
    """
    if not TARGET.get().checks_bounds:
        return address
    element = getattr(type_, "element", type_)
    bits = {"half": 16, "float": 32}.get(str(element)) or getattr(element, "width", 64)
    nbytes = bits // 8 * getattr(type_, "count", 1)
    builder, module = emit(), emit().module
    block = module.globals.get(SYMBOL) or ir.GlobalVariable(module, WORD_TYPE, SYMBOL)
    # The address is passed through a stack slot, so that the routine can replace it.
    with builder.goto_entry_block():
        slot = builder.alloca(WORD_TYPE)
    builder.store(builder.ptrtoint(address, WORD_TYPE), slot)
    arguments = [block, slot, lift(nbytes, INT64).ir, lift(is_write, INT64).ir, _site()]
    signature = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(builder.inttoptr(builder.load(block), signature.as_pointer()), arguments)
    return builder.inttoptr(builder.load(slot), address.type)
