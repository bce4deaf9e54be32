"""What kernels are written in, and how they become machine code.

Kernel source comes in three kinds of function:

- `@kernel`: compiled to a C function. Its keyword-only parameters are compile-time constants.
- `@inline`: a helper. In both, a `range` is a loop and an `if` on a run-time value a branch.
- Any other function is a generator: it simply runs while compiling, and what it does with
  run-time values becomes straight-line code at the call.

The tracer is imported only when the code cache misses.
"""

from dynops.compiler.kernel import Routine as Routine
from dynops.compiler.kernel import kernel as kernel
from dynops.compiler.pointers import Bytes as Bytes
from dynops.compiler.pointers import Int32 as Int32
from dynops.compiler.pointers import Mutable as Mutable
from dynops.compiler.pointers import Offset as Offset
from dynops.compiler.pointers import Pointer as Pointer
from dynops.compiler.pointers import Record as Record
from dynops.compiler.records import Packed as Packed
from dynops.compiler.records import pack_list as pack_list
from dynops.compiler.records import pack_record as pack_record
from dynops.compiler.traced import inline as inline
from dynops.compiler.values import Value as Value
