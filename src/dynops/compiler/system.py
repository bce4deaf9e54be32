"""What kernels need besides arithmetic: calls, atomics, prefetch and the floating-point mode."""

from typing import cast

from llvmlite import ir

from dynops.compiler.pointers import Bytes, Pointer, Record, field, load, local_pointers, store
from dynops.compiler.values import (
    BOOL,
    INT32,
    INT64,
    TARGET,
    WORD_TYPE,
    Value,
    as_integer,
    emit,
    intrinsic,
    lift,
    llvm_type,
)

CACHE_LINE = 64  # bytes

VOID = ir.VoidType()

# Round to nearest, keep subnormals, trap on nothing.
DEFAULT_MXCSR = 0x1F80
DEFAULT_FPCR = 0
FULL_BARRIER = 15  # the operand of Arm's ISB instruction


def _word(value: object) -> ir.Value:
    return value.ir if isinstance(value, Pointer | Record) else lift(value, INT64).ir


def call(routine: int, *arguments: object) -> int:
    """Call the C function at an address, with integers, pointers and records. It may be void."""
    words = [_word(argument) for argument in arguments]
    signature = ir.FunctionType(WORD_TYPE, [word.type for word in words])
    return as_integer(emit().call(emit().inttoptr(_word(routine), signature.as_pointer()), words))


def atomic_load(record: Record, name: str) -> int:
    """Read a record's field, with acquire ordering."""
    return as_integer(emit().load_atomic(field(record, name).ir, "acquire", 8, typ=WORD_TYPE))


def atomic_store(record: Record, name: str, value: int) -> None:
    """Write a record's field, with release ordering."""
    address = emit().gep(field(record, name).ir, [lift(0, INT64).ir], source_etype=WORD_TYPE)
    address.type = WORD_TYPE.as_pointer()  # llvmlite takes no opaque pointer here
    emit().store_atomic(_word(value), address, "release", align=8)


def atomic_add(record: Record, name: str, value: int) -> int:
    """Add to a record's field atomically, and return its old value."""
    return as_integer(emit().atomic_rmw("add", field(record, name).ir, _word(value), "acq_rel"))


def compare_and_swap(record: Record, name: str, expected: int, value: int) -> bool:
    """Set a record's field atomically if it holds `expected`, and return whether it did."""
    address = field(record, name).ir
    outcome = emit().cmpxchg(address, _word(expected), _word(value), "acq_rel", "acquire")
    return cast(bool, Value(emit().extract_value(outcome, 1), BOOL))


def pause() -> None:
    """Idle for some tens of cycles, in a spin loop."""
    if TARGET.get().is_x86:
        intrinsic("llvm.x86.sse2.pause", VOID)
    else:
        intrinsic("llvm.aarch64.isb", VOID, lift(FULL_BARRIER, INT32).ir)  # `yield` takes no time


def prefetch(address: Bytes, for_writing: bool = False, to_l1: bool = True) -> None:
    """Start loading a cache line, into L1 or else L2. Any address is safe."""
    locality, as_data = 2 + to_l1, 1  # LLVM's locality is 3 for L1, and 2 for L2
    flags = (lift(flag, INT32).ir for flag in (for_writing, locality, as_data))
    intrinsic("llvm.prefetch.p0", VOID, address.ir, *flags)


def set_float_mode(mode: int) -> None:
    """Set the thread's floating-point control register."""
    if TARGET.get().is_x86:
        slot = local_pointers(1).ir
        store(slot, lift(mode, INT32).ir, checked=False)
        intrinsic("llvm.x86.sse.ldmxcsr", VOID, slot)
    else:
        intrinsic("llvm.aarch64.set.fpcr", VOID, _word(mode))


def enter_default_float_mode() -> int:
    """Switch the thread to IEEE's default float mode, and return its previous mode."""
    if TARGET.get().is_x86:
        slot = local_pointers(1).ir
        intrinsic("llvm.x86.sse.stmxcsr", VOID, slot)
        previous = Value(load(slot, llvm_type(INT32), checked=False), INT32).astype(INT64).ir
        set_float_mode(DEFAULT_MXCSR)
    else:
        previous = intrinsic("llvm.aarch64.get.fpcr", WORD_TYPE)
        set_float_mode(DEFAULT_FPCR)
    return as_integer(previous)
