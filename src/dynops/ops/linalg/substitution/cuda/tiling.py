"""The launches of linear systems. Only n and the dtype choose the kernels."""

from dynops.core.batches import BatchAxis
from dynops.core.prototype import Call
from dynops.core.spec import Spec, ceil_div
from dynops.ops.linalg.batch.cuda.tiling import (
    ALL_REGISTERS,
    Arguments,
    batch_arguments,
    failure_report,
    input_address,
    room_for,
)
from dynops.ops.linalg.lu.cuda import tiling as lu
from dynops.ops.linalg.lu.cuda.resident import factor_resident
from dynops.ops.linalg.substitution.cuda.kernels import solve_fallback, solve_small, solve_strips
from dynops.ops.linalg.substitution.settings import GIVEN, SCALED_IDENTITY, Systems, resolve
from dynops.runtime.cuda.launch import (
    GpuProperties,
    GpuTiling,
    GridLaunch,
    Scratch,
    Step,
    address,
    power_of_two,
)
from dynops.runtime.cuda.sizes import opaque

LARGEST_SMALL = {4: 32, 8: 16, 16: 16}  # n whose columns fit in a thread, by an entry's bytes
LEAST_SIDE, SMALL_WARPS, RESIDENT_WARPS = 4, 2, 1
STRIPS_PER_MULTIPROCESSOR = 8
LEAST_AXES = 5  # fewer are padded to this, so that they share one compiled kernel
LOWER, UPPER, NEITHER = 0, 1, -1


def _side_arguments(call: Call, s: Systems, out: Spec) -> Arguments:
    """The arguments that `sides_at` takes."""
    x = address("out", out)
    name = {GIVEN: "b", SCALED_IDENTITY: "scale"}.get(s.kind)
    axes = [*(BatchAxis(n, strides[1:]) for n, strides in s.a.axes), *s.repeats, s.columns]
    axes = [BatchAxis(1, (0, 0))] * (LEAST_AXES - len(axes)) + axes

    def in_entries(axis: BatchAxis) -> tuple[int, int]:
        return axis.strides[0] // s.stored.nbytes, axis.strides[1] // out.dtype.itemsize

    return {
        "b": input_address(call, name) if name else x,  # an identity is never read
        "out": x,
        "kind": s.kind,
        "columns": s.repeat_count * s.columns.length,
        "axes": opaque(size for axis in axes[::-1] for size in (axis.length, *in_entries(axis))),
        "row_strides": opaque(in_entries(s.rows)),
        "B_PARTS": s.stored.parts,
    }


def _triangles(first: int, last: int, unit: int) -> Arguments:
    """The arguments that say which triangles to go through, and which has a unit diagonal."""
    return {"first_triangle": first, "last_triangle": last, "unit_triangle": unit}


def _substitution(s: Systems, count: int, given: Arguments, gpu: GpuProperties) -> GridLaunch:
    """The launch that solves with `count` triangles, or with as many pairs of factors."""
    a, columns = s.a, s.repeat_count * s.columns.length
    if a.n <= LARGEST_SMALL[a.computed.nbytes]:
        lanes = SMALL_WARPS * gpu.warp_size
        given = given | {"SIDE": max(LEAST_SIDE, power_of_two(a.n)), "LANES": lanes}
        programs = ceil_div(count * columns, lanes)
        return GridLaunch(solve_small, programs, given, SMALL_WARPS, registers=ALL_REGISTERS)
    size, most = a.n * lu.TILE * a.parts, STRIPS_PER_MULTIPROCESSOR * gpu.multiprocessors
    programs = room_for(min(count * ceil_div(columns, lu.TILE), most), size * a.real.itemsize)
    strips = Scratch("strips", a.real, programs * size)  # the first chunk's are the most
    given = given | {"strips": strips, "TILE": lu.TILE}
    return GridLaunch(solve_strips, programs, given, registers=ALL_REGISTERS)


def _by_lu(call: Call, s: Systems, given: Arguments, gpu: GpuProperties) -> list[GridLaunch]:
    """Factor each chunk and solve with its factors. Then solve the flagged systems again."""
    a, steps = s.a, list[GridLaunch]()
    for count, own in lu.factor_chunks(call, a, given | _triangles(LOWER, UPPER, unit=LOWER)):
        factors: Arguments = {"a": own["factors"], "matrix_stride": a.n**2, "A_PARTS": a.parts}
        if lu.resident_side(a):
            steps.append(lu.resident_launch(factor_resident, a, count, own, gpu, RESIDENT_WARPS))
            factors |= {"row_stride": 1, "column_stride": a.n}
        else:
            steps += lu.blocked_launches(a, count, own, gpu)
            factors |= {"row_stride": a.n, "column_stride": 1}
        steps.append(_substitution(s, count, own | factors, gpu))
    return [*steps, lu.fallback_launch(solve_fallback, a, given, gpu)]


def tile(call: Call, outputs: tuple[Spec, ...], gpu: GpuProperties) -> GpuTiling:
    s = resolve(call, outputs[0])
    given = batch_arguments(call, s.a) | _side_arguments(call, s, outputs[0])
    if not s.is_triangular:
        return GpuTiling(*lu.strategy_of(s.a), [*_by_lu(call, s, given, gpu), *failure_report(s.a)])
    triangle = UPPER if s.is_upper else LOWER
    given |= {"orders": None} | _triangles(triangle, triangle, triangle if s.is_unit else NEITHER)
    launch = _substitution(s, s.a.batch, given, gpu)
    steps: list[Step] = [launch, *failure_report(s.a)]
    if launch.kernel is solve_small:
        return GpuTiling("resident", "a column fits in the registers of a thread", steps)
    return GpuTiling("blocked", f"n is above {LARGEST_SMALL[s.a.computed.nbytes]}", steps)
