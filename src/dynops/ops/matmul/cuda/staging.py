"""A complex product: copies to and from the workspace, around a real product's own launches."""

import math
from collections.abc import Mapping
from dataclasses import replace

import triton
import triton.language as tl

from dynops.core.dtypes import complex_dtype, parts
from dynops.core.spec import ceil_div
from dynops.ops.matmul.cuda.complexes import Staging
from dynops.runtime.cuda.launch import Address, Argument, Descriptor, GpuTiling, GridLaunch, Scratch
from dynops.runtime.cuda.sizes import opaque, revealed, within_rank
from dynops.runtime.cuda.tuples import converted, load_number, negated, store_number

BLOCK, AXES = 512, 4


@triton.jit(do_not_specialize=("source", "target", "second_row"))
def copy_entries(
    source: tl.tensor,
    target: tl.tensor,
    second_row: tl.int64,
    shape: "tuple[tl.tensor, ...]",
    source_strides: "tuple[tl.tensor, ...]",
    target_strides: "tuple[tl.tensor, ...]",
    PARTS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Copy entries as complex ones. Unless `second_row` is 0, i times each goes that far on.

    The innermost axis comes first in `shape` and the strides.
    """
    sides, reads, writes = revealed(shape), revealed(source_strides), revealed(target_strides)
    rest = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    read, written = tl.zeros_like(rest), tl.zeros_like(rest)
    for axis in tl.static_range(len(sides)):
        read += rest % sides[axis] * reads[axis]
        written += rest % sides[axis] * writes[axis]
        rest //= sides[axis]
    entry = converted(load_number(source, read, PARTS, rest == 0), target.dtype.element_ty, 2)
    store_number(target, written, entry, rest == 0)
    if second_row != 0:
        store_number(target, written + second_row, (negated(entry[1]), entry[0]), rest == 0)


def _copies(s: Staging, staged: Scratch) -> list[GridLaunch]:
    sizes, launches = (s.dtype.itemsize, complex_dtype(staged.dtype).itemsize), []
    order = -1 if s.operand == "out" else 1
    for axes, offsets in within_rank(s.axes, AXES, 2):
        starts = Address(s.operand, s.dtype, offsets[0]), replace(staged, offset=offsets[1])
        strides = [opaque(a.strides[n] // sizes[n] for a in axes[::-1]) for n in range(2)]
        arguments: dict[str, Argument] = {
            **dict(zip(("source", "target"), starts[::order], strict=True)),
            **dict(zip(("source_strides", "target_strides"), strides[::order], strict=True)),
            "shape": opaque(axis.length for axis in axes[::-1]),
            "second_row": s.second_row // sizes[1],
            "PARTS": parts(s.dtype),
            "BLOCK": BLOCK,
        }
        programs = ceil_div(math.prod(axis.length for axis in axes), BLOCK)
        launches.append(GridLaunch(copy_entries, programs, arguments))
    return launches


def _redirected(launch: GridLaunch, regions: Mapping[str, Scratch]) -> GridLaunch:
    """Point a launch at the stand-ins in place of the operands."""

    def in_workspace(start: Address | Scratch) -> Address | Scratch:
        return replace(regions[start.name], offset=start.offset) if start.name in regions else start

    def each(argument: Argument) -> Argument:
        if isinstance(argument, Descriptor):
            return replace(argument, start=in_workspace(argument.start))
        return in_workspace(argument) if isinstance(argument, Address) else argument

    return launch._replace(
        arguments={name: each(argument) for name, argument in launch.arguments.items()},
        unaligned=launch.unaligned and _redirected(launch.unaligned, regions),
    )


def with_staging(real: GpuTiling, stagings: tuple[Staging, ...]) -> GpuTiling:
    """Add the copies before and after a real product's launches."""
    regions = {s.operand: Scratch(s.region, s.staged.dtype, s.staged.size) for s in stagings}
    steps = [_redirected(step, regions) for step in real.steps if isinstance(step, GridLaunch)]
    for s in stagings:
        copies = _copies(s, regions[s.operand])
        steps = steps + copies if s.operand == "out" else copies + steps
    return real._replace(strategy=f"complex, {real.strategy}", steps=steps)
