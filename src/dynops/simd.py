"""Vectors in registers, for kernels that arrange their own loops. `tl`'s maths works on them."""

from dynops.compiler.tiles.vectors import iota, lanes, load, shuffle, splat, store

__all__ = ["iota", "lanes", "load", "shuffle", "splat", "store"]
