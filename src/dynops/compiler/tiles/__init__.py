"""The tile language, in which users write kernels.

One source runs on two machines. The compiler traces it to vector code for the host, and the
kit's simulator runs it as plain Python. Views, expressions and the public primitives are shared;
they reach whichever machine is at work through `machine()`.
"""
