"""The ranges that a kernel may touch in the bounds-checked build, and the report of a breach.

A kernel may read its inputs and its own constants, and write its outputs, the workspace's regions
and its stack. There is one table of ranges, so runs take turns.
"""

import contextlib
import ctypes
import struct
import threading
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from dynops.compiler import Mutable, Packed, Record, kernel, pack_record
from dynops.compiler.bounds import BLOCK
from dynops.compiler.pointers import WORD, address_of, fields, record_at
from dynops.compiler.records import address
from dynops.compiler.system import compare_and_swap
from dynops.core.errors import KernelError
from dynops.core.forking import hold_across_fork
from dynops.core.spec import Spec, extent
from dynops.runtime.cpu.objects import Word
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling, Step

STACK_REACH = 1 << 17  # bytes; an address this near to the checker's own stack slot is on the stack
HARMLESS = np.zeros(1 << 12, np.uint8)  # where a refused access goes instead

_TURN = hold_across_fork(threading.RLock())


class Span(NamedTuple):
    """A named range of addresses that a kernel may read, and perhaps write."""

    start: int
    stop: int
    is_writable: bool
    name: str


class Range(Record):
    """A `Span` without its name, as the checking routine reads it."""

    start: int
    stop: int
    is_writable: int


class Bounds(Mutable):
    """The block of memory through which checked kernels find the routine and the ranges."""

    routine: int  # the address of `check`
    ranges: int  # the address of an array of `count` ranges, sorted by their starts
    count: int
    harmless: int  # the address of `HARMLESS`
    # The last four describe the first breach. `site` is the address of a C string that names the
    # kernel's line, or 0 while there has been no breach.
    site: int
    address: int
    nbytes: int
    is_write: int


RANGE_BYTES = WORD * len(fields(Range))


@kernel
def check(bounds: Bounds, access: Word, nbytes: int, is_write: int, site: int) -> None:
    """Check one access by a binary search of the ranges. A breach is noted, and sent elsewhere.

    `access` holds the address, and lies on the checked kernel's stack. A breach replaces it.
    This kernel touches only records, which are never checked themselves.
    """
    start, low, high = access.value, 0, bounds.count
    while high - low > 1:
        middle = (low + high) >> 1
        if record_at(Range, bounds.ranges + middle * RANGE_BYTES).start <= start:
            low = middle
        else:
            high = middle
    near = record_at(Range, bounds.ranges + low * RANGE_BYTES)
    # The two flags are 0 or 1, so `<=` refuses only a write to a read-only range.
    if near.start <= start and start + nbytes <= near.stop and is_write <= near.is_writable:
        return
    if abs(start - address_of(access)) > STACK_REACH:
        access.value = bounds.harmless
        if compare_and_swap(bounds, "site", 0, site):
            bounds.address, bounds.nbytes, bounds.is_write = start, nbytes, is_write


def _constants(item: object) -> Iterator[Span]:
    """The spans of a packed record, and of all the records and tables that it points to."""
    if isinstance(item, np.ndarray):
        yield Span(address(item), address(item) + item.nbytes, False, "a table")
    elif isinstance(item, Packed):
        yield Span(item.address, item.address + WORD * len(item.words), False, "a record")
        for referent in item.referents:
            yield from _constants(referent)


def _regions(tiling: CpuTiling, workspace: int) -> Iterator[Span]:
    """The spans of a workspace's regions, with one for each thread where they are per thread."""
    layout = tiling.workspace
    scratches = [layout.shared_bytes + n * layout.scratch_bytes for n in range(tiling.threads)]
    for region in layout.regions:
        for base in scratches if region.per_thread else [0]:
            start = workspace + base + layout.offset(region.name)
            yield Span(start, start + region.nbytes, True, f"the region {region.name!r}")


def _disjoint(spans: list[Span]) -> list[Span]:
    """Sort spans, and merge those that overlap, as two columns of one array do."""
    merged: list[Span] = []
    for span in sorted(span for span in spans if span.start < span.stop):
        if merged and span.start < merged[-1].stop:
            last = merged.pop()
            is_writable = last.is_writable or span.is_writable
            span = last._replace(stop=max(last.stop, span.stop), is_writable=is_writable)
        merged.append(span)
    return merged


def _describe(start: int, spans: list[Span]) -> str:
    """Say where an address lies, relative to the nearest span."""
    used = (span for span in spans if span.start < span.stop)
    near = min(used, key=lambda span: max(span.start - start, start - span.stop + 1, 0))
    return f"at byte {start - near.start} of {near.name}, which has {near.stop - near.start}"


def checked_launch(
    operator: str,
    operands: Mapping[str, tuple[Spec | None, bool]],
    tiling: CpuTiling,
    step: Step,
    launch: Launch,
) -> Launch:
    """Add a monitor to a launch that sets up the allowed ranges, and raises after a breach.

    `operands` has each operand's spec, or None if it is absent, and whether it is an output.
    """
    routine, constants = check.compile(), [*_constants(launch.arguments)]

    @contextlib.contextmanager
    def monitor(addresses: bytes, workspace: int) -> Iterator[None]:
        table = address(np.frombuffer(addresses, np.uint8))
        spans = [
            *constants,
            *_regions(tiling, workspace),
            Span(table, table + len(addresses), False, "the operands"),
        ]
        starts = struct.unpack_from(f"{len(operands)}P", addresses)
        for start, (name, (spec, is_output)) in zip(starts, operands.items(), strict=True):
            low, high = extent(spec) if spec else (0, 0)
            spans.append(Span(start + low, start + high, is_output, name))
        ranges = np.array([span[:3] for span in _disjoint(spans)], np.int64)
        blank = dict.fromkeys(("site", "address", "nbytes", "is_write"), 0)
        block = pack_record(
            Bounds, routine=routine, ranges=ranges, count=len(ranges), harmless=HARMLESS, **blank
        )
        own = launch.monitor(addresses, workspace) if launch.monitor else contextlib.nullcontext()
        with _TURN, own:
            ctypes.memmove(BLOCK, block.address, WORD * len(block.words))
            yield
            found = dict(zip(fields(Bounds), BLOCK, strict=False))
        if found["site"]:
            site = ctypes.string_at(found["site"]).decode()
            raise KernelError(
                f"{operator}: step {step.name!r}: out of bounds: {site} "
                f"{'writes' if found['is_write'] else 'reads'} {found['nbytes']} bytes "
                f"{_describe(found['address'], spans)}."
            )

    return launch._replace(monitor=monitor)
