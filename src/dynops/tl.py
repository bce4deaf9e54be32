"""The tile language: what an operator's tiling declares, and what its kernel is written in."""

from dynops.compiler.tiles.arithmetic import (
    accumulate,
    cast,
    cos,
    erf,
    exp,
    floor,
    fma,
    gemm,
    log,
    max,
    maximum,
    min,
    minimum,
    round,
    sigmoid,
    sin,
    sqrt,
    sum,
    tanh,
)
from dynops.compiler.tiles.moves import copy_in, copy_out, fill
from dynops.compiler.tiles.operands import where
from dynops.compiler.tiles.spans import block, count, spans
from dynops.kit.declarations import Buffer, Tiling

__all__ = [
    "Buffer",
    "Tiling",
    "accumulate",
    "block",
    "cast",
    "copy_in",
    "copy_out",
    "cos",
    "count",
    "erf",
    "exp",
    "fill",
    "floor",
    "fma",
    "gemm",
    "log",
    "max",
    "maximum",
    "min",
    "minimum",
    "round",
    "sigmoid",
    "sin",
    "spans",
    "sqrt",
    "sum",
    "tanh",
    "where",
]
