"""The tile language, in which users write kernels.

One source runs on two machines. The compiler traces it to vector code for the host, and the
kit's simulator runs it as plain Python. Views, expressions and the public primitives are shared;
they reach whichever machine is at work through `machine()`.

The word "tile" has two meanings here. A kernel's parameter `tile` is the number of a unit of work.
A `Tile` is an array that the kernel computes with: a view of memory, or an expression.
"""
