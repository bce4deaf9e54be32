"""What kernels are written in, and how they become machine code.

Kernel source comes in three kinds of function:

- `@kernel`: compiled to a C function. Its keyword-only parameters are compile-time constants.
- `@inline`: a helper. In both, a `range` is a loop and an `if` on a run-time value a branch.
- Any other function is a generator: it simply runs while compiling, and what it does with
  run-time values becomes straight-line code at the call.

The tracer is imported only when the code cache misses.
"""

from dynops.compiler.kernel import Routine, inline, kernel
from dynops.compiler.pointers import Bytes, Int32, Mutable, Pointer, Record
from dynops.compiler.records import Packed, pack_list, pack_record
from dynops.compiler.values import Value

__all__ = [
    "Bytes",
    "Int32",
    "Mutable",
    "Packed",
    "Pointer",
    "Record",
    "Routine",
    "Value",
    "inline",
    "kernel",
    "pack_list",
    "pack_record",
]
