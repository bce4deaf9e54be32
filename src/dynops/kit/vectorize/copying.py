"""Copies between an operand's items and bundles in the scratch, where each item has a lane.

One routine serves all strides. A table, made while planning, lists each element's offset in the
item and in the bundle. Elements that are neighbours in the item go a 128-bit granule at a time, and
are transposed in registers. In a ragged last bundle, the spare lanes repeat the last item.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dynops.compiler import Bytes, Packed, Pointer, Record, Value, inline, kernel, pack_record, simd
from dynops.compiler.items.graph import Shape, offsets_of
from dynops.compiler.pointers import local_pointers
from dynops.compiler.simd import VectorType
from dynops.compiler.values import shuffle
from dynops.core.batches import merge_axes
from dynops.core.dtypes import Array, DType
from dynops.core.replay import opaque
from dynops.runtime.cpu.batches import Axis, locate, pack_axes


class Layout(Record):
    """Where an operand's items and their elements lie. Offsets and strides count bytes."""

    axes: Pointer[Axis]  # of the batch
    row_items: int  # so many items in a row are evenly spaced
    item_stride: int
    packed: int  # the elements of an item, if items are shorter than a granule and have no gaps
    bundle_bytes: int
    granules: Pointer[int]  # for each: its offset in the item, and each element's in the bundle
    granule_words: int
    singles: Pointer[int]  # for each other element, its two offsets
    single_words: int
    elements: Pointer[int]  # the same for all the elements
    element_words: int


@dataclass(frozen=True)
class Copier:
    """The direction of a copy, and the size of its elements. Their bits are all that matters."""

    vector: VectorType
    writes: bool  # whether it copies to the operand
    swaps: bool  # whether the operand has the other byte order

    @classmethod
    def of(cls, dtype: DType, lanes: int, writes: bool) -> "Copier":
        kind = "f" if dtype.itemsize >= 4 and dtype.isnative else "u"
        element = np.dtype(f"{kind}{dtype.itemsize}")
        return cls(VectorType(element, lanes), writes, not dtype.isnative)

    def __repr__(self) -> str:
        return f"{self.vector} {'out' if self.writes else 'in'}{' swapped' * self.swaps}"

    @property
    def granule(self) -> int:
        """The elements that are transposed together. Small ones go singly."""
        return self.vector.granule if self.vector.itemsize >= 4 else 1

    def read(self, address: Bytes, count: int) -> Value:
        value = self.vector.with_lanes(count).load(address)
        return value.call("llvm.bswap") if self.swaps else value

    def packed(self, items: Bytes, bundle: Bytes, size: int) -> None:
        """Copy a bundle of items that lie side by side, each of `size` elements."""
        lanes, slots = self.vector.lanes, [bundle + n * self.vector.nbytes for n in range(size)]
        if self.writes:
            vectors = [self.vector.load(slot) for slot in slots]
            whole = simd.concatenate((vectors * 2)[: 1 << (size - 1).bit_length()])
            picks = [n % size * lanes + n // size for n in range(size * lanes)]
            simd.store(items, shuffle(whole, whole, picks))
            return
        whole = self.read(items, size * lanes)
        for first, slot in enumerate(slots):
            simd.store(slot, shuffle(whole, whole, range(first, size * lanes, size)))

    def single(self, items: Sequence[Bytes], offset: int, slot: Bytes) -> None:
        """Copy one element of each item."""
        if not self.writes:
            simd.store(slot, simd.concatenate([self.read(item + offset, 1) for item in items]))
            return
        vector = self.vector.load(slot)
        for lane, item in enumerate(items):
            simd.store(item + offset, simd.take(vector, lane, 1))

    def granules(self, items: Sequence[Bytes], entry: Pointer[int], bundle: Bytes) -> None:
        """Copy one granule of each item. Loads or stores then do most of the transpose."""
        offset, size = entry[0], self.granule
        slots = [bundle + entry[1 + n] for n in range(size)]
        if not self.writes:
            loaded = [self.read(item + offset, size) for item in items]
            rows = simd.transpose([simd.concatenate(loaded[n::size]) for n in range(size)])
            for slot, row in zip(slots, rows, strict=True):
                simd.store(slot, row)
            return
        rows = simd.transpose([self.vector.load(slot) for slot in slots])
        for lane, item in enumerate(items):
            simd.store(item + offset, simd.take(rows[lane % size], lane - lane % size, size))


@inline
def copy_packed(c: Copier, m: Layout, items: Bytes, bundles: int, buffer: Bytes, size: int) -> None:
    """Copy whole bundles of items that lie side by side, each of `size` elements."""
    for bundle in range(bundles):
        c.packed(items + bundle * size * c.vector.nbytes, buffer + bundle * m.bundle_bytes, size)


@inline
def copy_bundle(c: Copier, m: Layout, lanes: Pointer[Bytes], bundle: Bytes) -> None:
    """Copy one bundle, given the address of each lane's item."""
    items = [lanes[lane] for lane in range(c.vector.lanes)]
    if c.granule > 1:
        for word in range(0, m.granule_words, 1 + c.granule):
            c.granules(items, m.granules + word, bundle)
    for word in range(0, m.single_words, 2):
        c.single(items, m.singles[word], bundle + m.singles[word + 1])


@kernel
def copy_items(
    m: Layout, start: Bytes, first: int, count: int, buffer: Bytes, *, c: Copier
) -> None:
    """Copy `count` items, from item `first` on, to or from consecutive bundles."""
    lanes, addresses, done = c.vector.lanes, local_pointers(c.vector.lanes), 0
    for size in [*range(1, max(2, c.granule))]:
        if m.packed == size:
            copy_packed(c, m, start + first * m.item_stride, count // lanes, buffer, size)
            done = count // lanes * lanes
    for item in range(first + done, first + count, lanes):
        bundle = buffer + (item - first) // lanes * m.bundle_bytes
        at, present = start + locate(m.axes, item)[0], min(lanes, first + count - item)
        is_even = item + present <= m.row_items or item % m.row_items + present <= m.row_items
        if is_even and present == lanes and m.item_stride == c.vector.itemsize:
            for word in range(0, m.element_words, 2):
                c.packed(at + m.elements[word], bundle + m.elements[word + 1], 1)
            continue
        if is_even:
            for lane in [*range(lanes)]:
                addresses[lane] = at + min(lane, present - 1) * m.item_stride
        else:
            for lane in range(lanes):
                addresses[lane] = start + locate(m.axes, item + min(lane, present - 1))[0]
        copy_bundle(c, m, addresses, bundle)


class Tables(NamedTuple):
    """The lists of a `Layout`, for one shape and its strides."""

    granules: Array
    singles: Array
    elements: Array
    is_short_and_dense: bool  # whether the item is less than a granule, in C order with no gaps


@functools.lru_cache(256)
def _tables(c: Copier, shape: Shape, strides: Shape) -> Tables:
    """List an item's elements by their addresses."""
    offsets, size, itemsize = np.ravel(offsets_of(shape, strides)), c.granule, c.vector.itemsize
    order = np.argsort(offsets, kind="stable")
    elements = np.stack([offsets[order], order * c.vector.nbytes], -1)
    starts = np.flatnonzero(np.diff(elements[:, 0], prepend=-1 << 62) != itemsize)
    lengths = np.diff(starts, append=len(order))
    run_start, run_length = np.repeat(starts, lengths), np.repeat(lengths, lengths)
    within, is_in_granule = np.arange(len(order)) - run_start, (run_length >= size) & (size > 1)
    # A run's last granule moves back over the one before, so that it is whole.
    firsts = run_start + np.minimum(within, run_length - size)
    firsts = firsts[is_in_granule & (within % size == 0), None]
    granules = np.hstack([elements[firsts, 0], elements[firsts + np.arange(size), 1]])
    is_dense = np.array_equal(offsets, itemsize * np.arange(len(order)))
    singles, is_short = elements[~is_in_granule], len(order) < max(2, size)
    return Tables(granules.ravel(), singles.ravel(), elements.ravel(), is_short and is_dense)


@opaque
def pack_layout(
    c: Copier, batch: Shape, batch_strides: Sequence[int], shape: Shape, strides: Shape
) -> Packed:
    """Describe an operand whose items have a shape and strides."""
    tables, axes = _tables(c, shape, strides), merge_axes(batch, batch_strides)
    row_items, item_stride = (axes[-1].length, axes[-1].strides[0]) if axes else (1, 0)
    size = math.prod(shape)
    has_no_gaps = len(axes) == 1 and item_stride == size * c.vector.itemsize
    return pack_record(
        Layout,
        axes=pack_axes(axes),
        row_items=row_items,
        item_stride=item_stride,
        packed=size if tables.is_short_and_dense and has_no_gaps else 0,
        bundle_bytes=size * c.vector.nbytes,
        granules=tables.granules,
        granule_words=len(tables.granules),
        singles=tables.singles,
        single_words=len(tables.singles),
        elements=tables.elements,
        element_words=len(tables.elements),
    )
