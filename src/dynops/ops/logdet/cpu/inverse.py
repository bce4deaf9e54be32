"""The gradient of a log-determinant: `scale * inverse(a)^H`, from the lanes' own LU.

It writes only matrices in C order.
"""

from dataclasses import dataclass, replace

from dynops.compiler import Bytes, Pointer, Value, inline, kernel, pack_record, simd
from dynops.compiler.pointers import local_pointers
from dynops.core.device import Device
from dynops.core.prototype import Call
from dynops.core.spec import Spec
from dynops.ops.logdet.cpu import lanes
from dynops.ops.logdet.cpu.determinant import find_item
from dynops.ops.logdet.cpu.field import Field, Number
from dynops.ops.logdet.cpu.lanes import Lines, Numbers, group, group_size, load_all, select_all
from dynops.ops.logdet.cpu.tiling import lanes_step
from dynops.ops.logdet.settings import LogdetSettings, resolve
from dynops.runtime.cpu.steps import Launch
from dynops.runtime.cpu.tiling import CpuTiling, Region

WORK_PER_LU = 3


class Inverse(lanes.LanesLu):
    swaps: int  # in the scratch, as is the next
    result: int


def store_all(field: Field, lines: Lines, offset: int, numbers: Numbers) -> None:
    for line, number in zip(lines, numbers, strict=True):
        field.store(line + offset, number)


def amend_all(field: Field, mask: Value, new: Numbers, old: Numbers) -> Numbers:
    return tuple(field.amend(mask, *pair) for pair in zip(new, old, strict=True))


def units(field: Field, distance: int) -> Numbers:
    """One entry of each of a group's columns of the identity, this far below the first's 1."""
    one, zero = field.constant(1), field.constant(0)
    return tuple(field.select(distance == line, one, zero) for line in range(group_size(field)))  # type: ignore[arg-type]


def minus_products(field: Field, totals: Numbers, left: Number, rights: Numbers) -> Numbers:
    return tuple(field.minus_product(t, left, r) for t, r in zip(totals, rights, strict=True))


@inline
def solve(
    g: Inverse, field: Field, bundle: Bytes, swaps: Bytes, columns: Lines, first: int
) -> None:
    """A group of the inverse's columns: forward through L, then back through U and the swaps."""
    n, size = g.n, field.nbytes
    for k in range(n):
        totals, row = units(field, k - first), bundle + k * n * size
        for offset in range(first * size, k * size, size):
            totals = minus_products(
                field, totals, field.load(row + offset), load_all(field, columns, offset)
            )
        store_all(field, columns, k * size, totals)
    for k in range(n - 1, -1, -1):
        totals, row = load_all(field, columns, k * size), bundle + k * n * size
        for offset in range((k + 1) * size, n * size, size):
            totals = minus_products(
                field, totals, field.load(row + offset), load_all(field, columns, offset)
            )
        found = lanes.divide_all(field, totals, field.load(row + k * size))
        where, index = field.integers.load(swaps + k * field.vector.nbytes), field.integers.splat(0)
        chosen = found
        for offset in range((k + 1) * size, n * size, size):
            index += 1
            others = load_all(field, columns, offset)
            chosen = select_all(field, where == index, others, chosen)
            store_all(field, columns, offset, amend_all(field, where == index, found, others))
        store_all(field, columns, k * size, chosen)


def scale_entry(field: Field, at: Bytes, scale: Number) -> None:
    real, *imaginary = field.load(at)
    conjugate, zero = (real, *(-part for part in imaginary)), field.constant(0)
    product = field.minus_product(zero, tuple(-part for part in scale), conjugate)
    is_zero: Value = field.magnitude(scale) == 0
    field.store(at, field.select(is_zero, zero, product))


def write_square(field: Field, result: Bytes, targets: Pointer[Bytes], first: int) -> None:
    vector = field.vector
    square = [
        vector.load(result + (first + index) * vector.nbytes) for index in range(vector.lanes)
    ]
    for lane, numbers in enumerate(simd.transpose(square)):
        simd.store(targets[lane] + first * vector.itemsize, numbers)


@kernel
def invert(
    g: Inverse, operands: Pointer[Bytes], first: int, stop: int, scratch: Bytes, *, field: Field
) -> None:
    bundle, swaps = scratch + g.bundle, scratch + g.swaps
    result, scales = scratch + g.result, scratch + g.staging
    targets, one, size = local_pointers(field.lanes), field.single.vector, field.vector.itemsize
    pitch, numbers = g.n * field.nbytes, g.n * g.n * field.parts
    for number in range(first, stop):
        start = number * field.lanes
        count = min(field.lanes, g.count - start)
        lanes.read_bundle(g, field, operands, start, count, scratch)
        lanes.factor(g, field, bundle, find_item(g, operands, start)[0] + g.bundle_stride, swaps)
        for column in range(0, g.n, group_size(field)):
            solve(g, field, bundle, swaps, group(field, result + column * pitch, pitch), column)

        for lane in range(field.lanes):
            _, scale, targets[lane] = find_item(g, operands, start + min(lane, count - 1))
            field.single.store(scales + lane * size, field.single.read(scale, one.dtype))
        for entry in range(g.n * g.n):
            scale_entry(field, result + entry * field.nbytes, field.load(scales))
        whole = numbers - numbers % field.lanes
        for index in range(0, whole, field.lanes):
            write_square(field, result, targets, index)
        for index in range(whole, numbers):
            for lane in range(count):
                simd.store(
                    targets[lane] + index * size,
                    one.load(result + (index * field.lanes + lane) * size),
                )


@dataclass(frozen=True)
class InverseTiling(CpuTiling):
    settings: LogdetSettings
    field: Field


def tile(call: Call, outputs: tuple[Spec, ...], device: Device) -> InverseTiling:
    (out,), scale = outputs, call.inputs["scale"]
    assert (out, scale.shape, scale.dtype) == (
        Spec(out.shape, out.dtype),
        out.shape[:-2],
        out.dtype,
    )
    p = resolve(call, (scale, Spec(scale.shape, out.dtype, out.strides[:-2])))
    field = Field.of(p.real, device.lanes(p.real.itemsize), p.parts)
    (step,), regions = lanes_step(p, field, device)
    step = replace(step, name="invert", tile_nanoseconds=WORK_PER_LU * step.tile_nanoseconds)
    sizes = {"swaps": p.n * field.vector.nbytes, "result": (p.n + lanes.GROUP) * p.n * field.nbytes}
    regions += tuple(Region(name, nbytes, per_thread=True) for name, nbytes in sizes.items())
    return InverseTiling("lanes", "it is the only one", (step,), regions, p, field)


def kernels(t: InverseTiling) -> list[Launch]:
    places = {name: t.offset(name) for name in ("bundle", "staging", "swaps", "result")}
    arguments = pack_record(
        Inverse, **lanes.reading_fields(t.settings, t.field), results_are_dense=0, **places
    )
    return [Launch(invert.compile(field=t.field), arguments)]
