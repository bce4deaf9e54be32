"""What kernels are written in, and how they become machine code.

A kernel is compiled by tracing: its source is run once, with a `Value` standing for each number
that is known only at run time. Kernel source comes in three kinds of function:

- `@kernel`: compiled to a C function. Its keyword-only parameters are compile-time constants.
- `@inline`: a helper that is traced as a kernel is. In both, a `for` over a `range` stays a loop,
  and an `if` on a run-time value becomes a branch. A helper needs the decorator if it has such a
  loop or branch, applies `and`, `or`, `not`, `min` or `max` to run-time values, or calls another
  `@inline` helper.
- Any other function is called a generator, since it generates code. Python simply runs it while
  compiling, so its loops are unrolled and its `if`s can test only constants. What it does with
  run-time values becomes straight-line code at the call.

An operator runs as a list of steps, each cut into numbered tiles: units of work that threads share
out. A step's kernel is called as `kernel(g, operands, first, stop, scratch)`:

- `g`, or another letter, is the kernel's record of arguments: the sizes, strides, offsets and
  tables that were fixed when the call was planned. Its class derives from `Record`.
- `operands` holds this run's addresses: the inputs' in the prototype's order, with null for an
  absent one, then the outputs', and last the workspace's.
- `first` and `stop` say which tiles to compute: those in `range(first, stop)`.
- `scratch` is the start of the calling thread's own part of the workspace.

The tracer is imported only when the code cache misses.
"""

from dynops.compiler.kernel import Routine as Routine
from dynops.compiler.kernel import kernel as kernel
from dynops.compiler.kernel import steering_kernel as steering_kernel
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
