"""What kernels are written in, and how they become machine code.

Kernel source comes in three kinds of function:

- `@kernel`: loops in Numba's subset of Python, compiled to a C function. Its keyword-only
  parameters are compile-time constants.
- `@inline`: a helper in the same subset.
- `@generator`: unrestricted Python that runs while compiling. It receives symbolic values, and
  what it does with them becomes straight-line code at the call.

Numba is imported only when the compile cache misses.
"""

from dynops.lang.functions import Static, generator, inline
from dynops.lang.kernel import Routine, kernel
from dynops.lang.pointers import Bytes, Int32, Mutable, Pointer, Record
from dynops.lang.records import Packed, pack_list, pack_record
from dynops.lang.values import Value

__all__ = [
    "Bytes",
    "Int32",
    "Mutable",
    "Packed",
    "Pointer",
    "Record",
    "Routine",
    "Static",
    "Value",
    "generator",
    "inline",
    "kernel",
    "pack_list",
    "pack_record",
]
