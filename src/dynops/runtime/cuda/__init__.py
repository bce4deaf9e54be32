"""Describing, compiling and running Triton kernels. Nothing imports this until a GPU is used."""
